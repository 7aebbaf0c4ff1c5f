"""A file's labelled rows, with every choice about their columns made."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.arrays import MAX_ROWS
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.kinds import (
    CATEGORICAL,
    NUMERIC,
    chosen_kinds,
    feature_kinds,
    read_times,
    time_kind,
)
from optuna_swarm.tabular.messages import (
    ColumnError,
    DependentRowsWarning,
    LimitError,
    Notice,
    Option,
    count,
    listing,
)
from optuna_swarm.tabular.readers import Reading, read_file
from optuna_swarm.tabular.schema import Schema
from optuna_swarm.tabular.table import Floats
from optuna_swarm.tabular.training import clues
from optuna_swarm.tabular.training.targets import CLASSIFY, TargetColumn, find_target, target_column

MAX_TRAINING_ROWS = MAX_ROWS


@dataclass(frozen=True)
class Roles:
    """What the user says about the columns. Each is a name, or a number from 1."""

    target: str | None = None
    task: str | None = None
    group: str | None = None
    time: str | None = None
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    drop: Sequence[str] = ()
    keep_case: bool = False
    keep_wild: bool = False
    not_missing: Sequence[str] = ()


@dataclass(frozen=True)
class Dataset:
    """Labelled rows. Nothing has been learnt from them yet but the kinds of their columns."""

    path: str
    source: str  # the path, and the sheet if there are several
    unit: str  # what the index of ``features`` counts
    roles: Roles  # with the group and the time as the table spells them
    schema: Schema
    target: TargetColumn
    features: pd.DataFrame  # from `Schema.features`
    y: NDArray[Any]
    notices: list[Notice]
    groups: NDArray[Any] | None = None  # each row's key, or its own number if it has none
    times: Floats | None = None

    @property
    def name(self) -> str:
        """The file's stem, safe in a study's name."""
        return re.sub(r"[^A-Za-z0-9_.]+", "-", Path(self.path).stem).strip("-")[:40] or "data"

    def read_alike(self, path: str, reading: Reading) -> Dataset:
        """Read other labelled rows, for the error estimate."""
        # Line numbers and sheet names belong to the first file alone.
        table = read_file(path, replace(reading, skip_lines=(), sheet=None), self.schema.columns)
        source = self.schema.align(table, reading.decimal)
        if self.target.name not in source.table.cells:
            lack = f": {table.source} lacks the target column {self.target.name!r}"
            raise ColumnError(Option("test"), lack)
        source, y = self.target.read(source, replaces_outliers=not self.roles.keep_wild)
        groups = None
        if self.groups is not None and self.roles.group in source.table.cells:
            groups = _groups(source, str(self.roles.group))
            if shared := sorted(key for key in {*groups} & {*self.groups} if isinstance(key, str)):
                message = f"Groups that the training rows have too: {listing(shared, 5)}."
                table.notices.append(DependentRowsWarning(message))
        features = self.schema.features(source)
        parts = self.roles, self.schema, self.target, features, y, table.notices, groups
        return Dataset(path, table.source, table.unit, *parts)


def read_dataset(
    path: str, reading: Reading, roles: Roles, *, as_format_2: bool = False
) -> Dataset:
    """Read the rows to learn from. For model format 2, dates and times were no features."""
    table = read_file(path, reading, most_rows=MAX_TRAINING_ROWS)
    if len(table) > MAX_TRAINING_ROWS:
        raise LimitError.of_rows(path, count(len(table), "row"), MAX_TRAINING_ROWS)
    roles = replace(roles, not_missing=[*roles.not_missing, *table.not_missing])
    source = Columns(table, reading.decimal, reading.missing, roles.not_missing, roles.keep_case)
    name = target_column(table, roles.target)
    group = roles.group and table.resolve("group", roles.group)
    time = roles.time and table.resolve("time", roles.time)
    chosen = chosen_kinds(table, roles.numeric, roles.categorical, roles.drop)
    dropped = name if chosen.get(name, CATEGORICAL) is None else None
    for option, column in (("drop", dropped), ("group", group), ("time", time)):
        if column == name:
            clash = f" names the target {name!r}: name another with "
            raise ColumnError(Option(option), clash, Option("target"))

    task = roles.task or (CLASSIFY if chosen.get(name) == CATEGORICAL else None)
    source, times = _dated(source, time) if time else (source, None)
    target, dated = find_target(source, name, task), source.table.index
    source, y = target.read(source, replaces_outliers=not roles.keep_wild)
    own: dict[str, str | None] = dict.fromkeys(filter(None, [group, time]))
    trend = None if as_format_2 or time == group or time in chosen else time
    if trend:
        own[trend] = time_kind(source, trend) or NUMERIC
    kinds = feature_kinds(source, own | chosen | {name: None}, reads_times=not as_format_2)
    schema = Schema.of(source, name, kinds, trend)
    features = schema.features(source, may_retype=True)

    plain = features[[n for n in kinds if kinds[n] in (NUMERIC, CATEGORICAL) and n != trend]]
    table.notices.extend([] if group else clues.about_groups(source, plain, y, name))
    table.notices.extend([] if time else clues.about_time(source, plain, y, name))
    table.notices.extend(clues.about_serials(plain, y))
    return Dataset(
        path,
        table.source,
        table.unit,
        replace(roles, target=roles.target or table.target, group=group, time=time),
        schema,
        target,
        features,
        y,
        table.notices,
        groups=_groups(source, group) if group else None,
        times=None if times is None else times[np.isin(dated, source.table.index)],
    )


def _groups(source: Columns, name: str) -> NDArray[Any]:
    keys = np.asarray(source.categories(name).keys, dtype=object)
    if len(blank := np.flatnonzero(keys == "")):
        keys[blank] = blank
        source.table.note(f"Taken as groups of one: {count(len(blank), 'row')} with no {name!r}.")
    return keys


def _dated(source: Columns, name: str) -> tuple[Columns, Floats]:
    """Return the rows that have a time, and their times."""
    table, times = source.table, read_times(source, name)
    known = np.flatnonzero(~np.isnan(times))
    if not len(known):
        raise ColumnError(Option("time"), f": column {name!r} of {table.source} is empty")
    if len(lines := table.index[np.isnan(times)]):
        where = f"{table.unit} {listing(lines[:5], 5, len(lines))}"
        table.note(f"Left out {count(len(lines), 'row')} with no {name!r}: {where}.")
        source = replace(source, table=table.take(known))
    return source, times[known]
