"""A file's labelled rows, with every choice about their columns made."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.kinds import CATEGORICAL, chosen_kinds, feature_kinds
from optuna_swarm.tabular.messages import ColumnError, LimitError, Notice, Option
from optuna_swarm.tabular.readers import Reading, read_file
from optuna_swarm.tabular.schema import Schema
from optuna_swarm.tabular.training.targets import Target, find_target, target_column

MAX_TRAINING_ROWS = 100_000


@dataclass(frozen=True)
class Roles:
    """What the user says about the columns. Each is a name, or a number from 1."""

    target: str | None = None
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep_case: bool = False
    not_missing: Sequence[str] = ()


@dataclass(frozen=True)
class Dataset:
    """Labelled rows. Nothing has been learnt from them yet but the kinds of their columns."""

    path: str
    source: str  # the path, and the sheet if there are several
    schema: Schema
    target: Target
    features: pd.DataFrame  # from `Schema.features`
    y: NDArray[Any]
    notices: list[Notice]
    is_target_guessed: bool = False

    @property
    def name(self) -> str:
        """The file's stem, safe in a study's name."""
        return re.sub(r"[^A-Za-z0-9_.]+", "-", Path(self.path).stem).strip("-")[:40] or "data"

    def read_alike(self, path: str, reading: Reading) -> Dataset:
        """Read other labelled rows, such as those for the error estimate."""
        # Line numbers and sheet names belong to the first file alone.
        table = read_file(path, replace(reading, skip_lines=(), sheet=None), self.schema.columns)
        source = self.schema.align(table, reading.decimal)
        if self.target.name not in source.table.cells:
            lack = f": {table.source} lacks the target column {self.target.name!r}"
            raise ColumnError(Option("test"), lack)
        source, y = self.target.read(source)
        features = self.schema.features(source)
        return Dataset(path, table.source, self.schema, self.target, features, y, table.notices)


def read_dataset(path: str, reading: Reading, roles: Roles) -> Dataset:
    """Read the rows to learn from."""
    table = read_file(path, reading)
    if len(table) > MAX_TRAINING_ROWS:
        raise LimitError(
            f"{path} has {len(table):,} rows; the limit for learning is {MAX_TRAINING_ROWS:,} "
            "rows, so use a random part of it"
        )
    source = Columns(table, reading.decimal, reading.missing, roles.not_missing, roles.keep_case)
    name = target_column(table, roles.target)
    chosen = chosen_kinds(table, roles.numeric, roles.categorical, roles.drop)
    if chosen.get(name, CATEGORICAL) is None:
        raise ColumnError(
            Option("drop"), f" names the target {name!r}: name another with ", Option("target")
        )
    target = find_target(source, name, trusted=chosen.get(name) == CATEGORICAL)
    source, y = target.read(source)
    kinds = feature_kinds(source, chosen | {name: None})
    marks = [*reading.missing], roles.keep_case, [*roles.not_missing]
    schema = Schema(table.columns, table.named, name, kinds, *marks)
    features = schema.features(source, may_retype=True)
    is_guessed = roles.target is None and table.target is None
    return Dataset(path, table.source, schema, target, features, y, table.notices, is_guessed)
