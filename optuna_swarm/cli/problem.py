"""From the data flags to training and test arrays, with an account of what was read."""

from __future__ import annotations

import argparse
import hashlib
import json
import re
import shlex
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.cli import cells
from optuna_swarm.cli.columns import CATEGORICAL, NUMERIC, Columns
from optuna_swarm.cli.errors import UserError, count, listing
from optuna_swarm.cli.files import read_training_table
from optuna_swarm.cli.options import Reading
from optuna_swarm.cli.preprocessing import Preprocessor
from optuna_swarm.cli.schema import Schema
from optuna_swarm.cli.table import Table, find_column

MAX_CLASSES = 100


@dataclass(frozen=True)
class Problem:
    """A classification problem, preprocessed with what the training rows alone tell.

    Labels are positions in ``classes``. A test row of any other class has the label -1.
    """

    name: str  # the file's stem, safe in a study's name
    rows: int  # the labelled rows of DATA
    schema: Schema
    classes: list[str]
    preprocessor: Preprocessor
    X_train: NDArray[np.float64]
    y_train: NDArray[np.int64]
    X_test: NDArray[np.float64]
    y_test: NDArray[np.int64]
    test_file: str | None  # None where the test rows are a hold-out of DATA
    description: list[str]  # what was read, in lines for the user

    @property
    def input_names(self) -> list[str]:
        """The names of the columns of ``X_train``."""
        return [name for name, _ in self.preprocessor.inputs]

    def study_name(self, *settings: object) -> str:
        """Return a name that changes with the training rows and with ``settings``."""
        digest = hashlib.sha256(json.dumps([self.input_names, settings]).encode())
        digest.update(self.X_train.astype("<f8").tobytes())
        digest.update(self.y_train.astype("<i8").tobytes())
        return f"{self.name}-{digest.hexdigest()[:10]}"


def load_problem(args: argparse.Namespace, seed: int = 0) -> Problem:
    """Read the data that ``options.add_data_arguments`` names. ``seed`` draws the hold-out."""
    reading = Reading.from_arguments(args)
    table = read_training_table(args.data, reading)
    source = Columns(table, reading.decimal, reading.missing, args.keep_case)
    target = _choose_target(table, args.target)
    chosen = _chosen_kinds(table, args)
    if chosen.get(target, CATEGORICAL) is None:
        raise UserError(f"--drop names the target {target!r}: name another with --target")
    keys = _keep_labelled(source, target)
    spellings = source.spellings(target, keys)
    _check_classes(table, target, keys, spellings, trusted=chosen.get(target) == CATEGORICAL)
    order = sorted(spellings, key=lambda key: (cells.to_number(key, ".") or 0, key))
    classes, y = [spellings[key] for key in order], _encode(keys, order)

    found = {n: chosen[n] if n in chosen else source.kind(n) for n in table.columns if n != target}
    kinds = {name: kind for name, kind in found.items() if kind}
    if not kinds:
        raise UserError(f"{table.source} has no column to learn from. " + " ".join(table.notes))
    schema = Schema(table.columns, table.named, target, kinds, [*reading.missing], args.keep_case)
    features = schema.features(source, may_retype=True)

    if args.test is None:
        held = _hold_out(table, y, args.holdout, seed)
        train, y_train, test, y_test = features[~held], y[~held], features[held], y[held]
        split = [
            f"The search sees {count(len(train), 'row')}; {len(test):,}, drawn from each class in "
            "proportion, are held out for the error estimate."
        ]
    else:
        train, y_train = features, y
        test, y_test, split = _read_test(args.test, reading, schema, order)
    preprocessor = Preprocessor.fit(train, kinds)
    table.notes += preprocessor.unseen(train)
    X_train, X_test = preprocessor.transform(train), preprocessor.transform(test)
    split += _about_copies(X_train, X_test)
    is_default = args.target is None and table.target is None
    return Problem(
        name=re.sub(r"[^A-Za-z0-9_.]+", "-", Path(args.data).stem).strip("-")[:40] or "data",
        rows=len(y),
        schema=schema,
        classes=classes,
        preprocessor=preprocessor,
        X_train=X_train,
        y_train=y_train,
        X_test=X_test,
        y_test=y_test,
        test_file=args.test,
        description=[*_describe(table, schema, classes, y, is_default), *split],
    )


def _resolve(table: Table, flag: str, name: str) -> str:
    """Return the column that the user means by a name, or by a number from 1."""
    if column := find_column(name, table.columns):
        return column
    if name.isdecimal() and 1 <= int(name) <= len(table.columns):
        return table.columns[int(name) - 1]
    raise UserError(
        f"{flag}: {table.source} has no column {name!r}; "
        f"its columns are {listing(map(repr, table.columns), 20)}"
    )


def _choose_target(table: Table, name: str | None) -> str:
    if len(table.columns) < 2:
        raise UserError(
            f"{table.source} has one column only, and needs features and labels; "
            "if they are there, name what parts them with --separator"
        )
    if name is not None:
        return _resolve(table, "--target", name)
    if table.target is None and not table.named and table.columns[0].startswith("feature "):
        raise UserError(f"{table.source} has no labels; --target names a column to use as such")
    return table.target or table.columns[-1]


def _chosen_kinds(table: Table, args: argparse.Namespace) -> dict[str, str | None]:
    """Return the kinds that the flags set; None stands for a dropped column."""
    chosen: dict[str, str | None] = {}
    for flag, kind in (("numeric", NUMERIC), ("categorical", CATEGORICAL), ("drop", None)):
        for value in getattr(args, flag):
            for name in [value] if find_column(value, table.columns) else value.split(","):
                column = _resolve(table, f"--{flag}", name.strip())
                if chosen.setdefault(column, kind) != kind:
                    raise UserError(f"--{flag} and --{chosen[column]} both name {column!r}")
    if dropped := [name for name, kind in chosen.items() if kind is None]:
        table.notes.append(f"Left out, as --drop asks: {listing(dropped)}.")
    return chosen


def _keep_labelled(source: Columns, target: str) -> list[str]:
    """Remove the rows without a label from the table, and return the others' keys."""
    table, keys = source.table, source.categories(target)
    labelled = np.array([bool(key) for key in keys])
    if not labelled.any():
        raise UserError(f"{table.source} has no labels in column {target!r}; see --target")
    if not labelled.all():
        lines = table.frame.index[~labelled]
        table.notes.append(
            f"Left out {count(len(lines), 'row')} with no label: {table.unit} {listing(lines, 5)}."
        )
        table.frame = table.frame[labelled]
    return [key for key in keys if key]


def _check_classes(
    table: Table, target: str, keys: Sequence[str], spellings: dict[str, str], trusted: bool
) -> None:
    subject, labels = f"{table.source}: the target {target!r}", list(spellings.values())[::-1]
    likely = [n for n in table.columns if n != target and 1 < table.frame[n].nunique() <= 10]
    remedy = "--target names the column of labels" + (
        f" (perhaps {listing(map(repr, likely), 3)})" if likely else ""
    )
    if len(labels) == 1:
        raise UserError(f"{subject} has only one class, {labels[0]!r}; {remedy}")
    mostly_unique = len(labels) > max(len(keys) / 2, 2)
    numbers = [key for key in spellings if cells.is_number(key)]
    most = 30 if all(re.fullmatch(r"-?\d+", key) for key in numbers) else 10
    if 2 * len(numbers) > len(labels) and (len(labels) > most or mostly_unique) and not trusted:
        raise UserError(
            f"{subject} looks continuous ({len(labels):,} distinct numbers, such as "
            f"{', '.join(labels[:3])}), and this is a classifier; {remedy}, and "
            f"--categorical {shlex.quote(target)} insists that these are classes"
        )
    if len(labels) > MAX_CLASSES or mostly_unique:
        raise UserError(
            f"{subject} has {len(labels):,} classes in {len(keys):,} rows; the limit is "
            f"{MAX_CLASSES}, and one for every two rows; {remedy}"
        )
    if single := [repr(spellings[key]) for key, rows in Counter(keys).items() if rows == 1]:
        table.notes.append(f"Only one row has the label {listing(single)}: a slip of the pen?")


def _encode(keys: Collection[str], order: list[str]) -> NDArray[np.int64]:
    return pd.Index(order).get_indexer(pd.Index(list(keys))).astype(np.int64)


def _hold_out(table: Table, y: NDArray[np.int64], share: float, seed: int) -> NDArray[np.bool_]:
    """Draw ``share`` of each class, leaving it at least two rows.

    Unlike scikit-learn's stratified split this takes classes of one row, and its draw does not
    depend on that library's version, which would change the study's name.
    """
    rng = np.random.RandomState(seed)
    held = np.zeros(len(y), dtype=bool)
    for label in np.unique(y):
        rows = rng.permutation(np.flatnonzero(y == label))
        held[rows[: max(0, min(round(share * len(rows)), len(rows) - 2))]] = True
    if not held.any():
        raise UserError(
            f"{table.source} has too few rows ({len(y)}) to hold any out: "
            "add rows, raise --holdout or pass --test"
        )
    return held


def _read_test(
    name: str, reading: Reading, schema: Schema, order: list[str]
) -> tuple[pd.DataFrame, NDArray[np.int64], list[str]]:
    # Line numbers and sheet names belong to DATA alone.
    source = schema.read(name, replace(reading, skip_lines=(), sheet=None))
    table = source.table
    if schema.target not in table.columns:
        raise UserError(f"--test: {table.source} lacks the target column {schema.target!r}")
    keys = _keep_labelled(source, schema.target)
    y = _encode(keys, order)
    if unknown := sorted(set(keys) - set(order)):
        problem = f"labels that the training data lacks ({listing(map(repr, unknown), 4)})"
        if (y < 0).all():
            raise UserError(f"--test: {table.source} has only {problem}")
        table.notes.append(f"Counted as errors: {count(int((y < 0).sum()), 'row')} with {problem}.")
    features = schema.features(source)
    head = f"Read {table.source}: {count(len(y), 'row')} for the error estimate."
    return features, y, [head, *(f"  {note}" for note in table.notes)]


def _about_copies(X_train: NDArray[np.float64], X_test: NDArray[np.float64]) -> list[str]:
    """Point out test rows that the search will have seen after all, if they are 5% or more."""
    seen = {hash(row.tobytes()) for row in X_train}
    copies = sum(hash(row.tobytes()) in seen for row in X_test)
    if 20 * copies < len(X_test):
        return []
    return [
        f"  {copies:,} of these equal a training row. If they are copies, and not cases that "
        "happen to be alike, the estimate is optimistic."
    ]


def _describe(
    table: Table, schema: Schema, classes: list[str], y: NDArray[np.int64], is_default: bool
) -> list[str]:
    sizes = [f"{label} ({rows:,})" for label, rows in zip(classes, np.bincount(y), strict=True)]
    hint = " (the last column; --target names another)" if is_default else ""
    lines = [f"Target: {schema.target}{hint}", f"Classes: {listing(sizes, 12)}"]
    for kind in (NUMERIC, CATEGORICAL):
        if names := [name for name in schema.kinds if schema.kinds[name] == kind]:
            lines.append(f"{kind.capitalize()} ({len(names):,}): {listing(names, 12)}")
    head = (
        f"Read {table.source}: {count(len(y), 'row')}, {count(len(schema.kinds), 'feature')}, "
        f"{count(len(classes), 'class')}."
    )
    return [head, *(f"  {line}" for line in lines + table.notes)]
