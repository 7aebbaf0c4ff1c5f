"""From the flags to labelled rows for training and for testing, and lines that describe them."""

from __future__ import annotations

import argparse
import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.cli import options
from optuna_swarm.cli.errors import worded
from optuna_swarm.cli.target import CLASSIFY, Target, find_target, target_name
from optuna_swarm.data.arrays import MAX_ROWS, Floats, Indices, Split
from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.near_copies import find_dependence
from optuna_swarm.tabular import kinds
from optuna_swarm.tabular.checks import about_frame
from optuna_swarm.tabular.columns import to_categories
from optuna_swarm.tabular.encoder import TableEncoder
from optuna_swarm.tabular.frames import Column, Notation, as_frame, resolve_column
from optuna_swarm.tabular.messages import (
    ColumnError,
    DependentRowsWarning,
    LimitError,
    Notice,
    Option,
    TableWarning,
    count,
    listing,
)
from optuna_swarm.tabular.read import read_cells, with_numbers

# If a smaller share of the test rows equal training rows, the estimate hardly moves.
_FEW_COPIES = 0.05
_MOST_USES = 20


class Examples(NamedTuple):
    """Labelled rows, as an estimator's ``fit`` takes them."""

    X: pd.DataFrame
    y: Column
    groups: Indices | None = None
    # Each row's step in time, and the column of X that holds the times if that is a feature.
    steps: Indices | None = None
    time_feature: str | None = None

    def take(self, rows: Indices) -> Examples:
        groups = None if self.groups is None else self.groups[rows]
        steps = None if self.steps is None else self.steps[rows]
        return Examples(self.X.iloc[rows], self.y.iloc[rows], groups, steps, self.time_feature)

    @property
    def arguments(self) -> dict[str, Any]:
        times = self.time_feature or self.steps
        return {"X": self.X, "y": self.y, "groups": self.groups, "times": times}


@dataclass
class Data:
    """The labelled rows of DATA, those of them that the search sees, and the rows that test it."""

    path: str
    # The path, and the sheet if there are several.
    source: str
    target: Target
    # The columns that --group and --time name.
    group: str | None
    time: str | None
    # The kind of each feature.
    kinds: dict[str, str]
    examples: Examples
    dependence: Dependence
    notices: list[Notice]
    # A digest of all that the rows tell a model.
    digest: str
    train_rows: Indices
    test: Examples
    # The file of --test, as it was given and as it is named in messages, and what was said of it.
    test_path: str | None = None
    test_source: str | None = None
    test_notices: list[Notice] = field(default_factory=list)

    @property
    def train(self) -> Examples:
        return self.examples.take(self.train_rows)

    @property
    def strata(self) -> Indices | None:
        return self.examples.y.to_numpy() if self.target.classes else None

    def folds(self, n_folds: int, seed: int) -> list[Split]:
        """Return the splits of ``--cross-validate``."""
        return [
            _checked(self, split) for split in self.dependence.folds(n_folds, self.strata, seed)
        ]

    def study_name(self, *settings: object) -> str:
        """Return a name that changes with the rows, with their split and with ``settings``."""
        stem = re.sub(r"[^A-Za-z0-9_.]+", "-", Path(self.path).stem).strip("-")[:40]
        return f"{stem or 'data'}-{_digest([self.digest, settings], self.train_rows)[:10]}"


def load(args: argparse.Namespace, *, holds_out: bool = True) -> Data:
    """Read and split the data that ``options.add_data_arguments`` names."""
    notices: list[Notice] = []
    file = read_cells(args.data, options.reading(args), notices, most_rows=MAX_ROWS)
    if len(file) > MAX_ROWS:
        raise LimitError.of_rows(args.data, count(len(file), "row"), MAX_ROWS)
    file.attrs["not_missing"] = [*args.not_missing, *file.attrs["not_missing"]]
    file.attrs |= {"keep_case": args.keep_case, "keep_wild": args.keep_wild}
    frame, notation = as_frame(file)

    # What each column is for.
    source = notation.source
    name = target_name(frame, notation, args.target)
    group = args.group and resolve_column(frame, source, "group", args.group)
    time = args.time and resolve_column(frame, source, "time", args.time)
    chosen = kinds.chosen_kinds(frame, source, notices, args.numeric, args.categorical, args.drop)
    target_kind = chosen.pop(name, "")
    for flag, is_clash in (
        ("drop", target_kind is None),
        ("group", group == name),
        ("time", time == name),
    ):
        if is_clash:
            clash = f" names the target {name!r}: name another with "
            raise ColumnError(Option(flag), clash, Option("target"))
    time_feature = None if time == group or time in chosen else time
    if group:
        chosen.setdefault(group, None)

    # The rows that have a time and a target.
    times = None
    if time:
        times = _times(frame, time, notation, notices)
        frame = frame.loc[times.index]
    task = args.task or (CLASSIFY if target_kind == kinds.CATEGORICAL else None)
    target = find_target(frame, name, task, notation, notices)
    has_target, y = target.read(frame, notation, notices)
    frame = frame[has_target]
    if times is not None:
        times = times[has_target]
    groups = _group_keys(frame[group], notation, notices) if group else None

    # Kinds, and the spellings of numbers and dates, are decided on all rows: a part may not show
    # them. That tells a model nothing of the test rows' targets.
    X = frame.drop(columns=name)
    X.attrs = file.attrs | {"kinds": chosen}
    X = with_numbers(X, chosen, notices)
    encoder = TableEncoder()
    inputs = encoder.learn(X, y.to_numpy(), time=time_feature, groups=groups, times=times)
    X.attrs["schema"] = encoder.schema_.to_json()
    notices += encoder.notices_
    notices += about_frame(X, y.to_numpy(), has_groups=bool(group), has_times=bool(time))

    # Mean targets would hide equal rows, and make unlike ones look alike.
    has_categories = kinds.CATEGORICAL in encoder.kinds_.values()
    plain_inputs = TableEncoder().learn(X, None) if has_categories else inputs
    dependence = find_dependence(plain_inputs, y.to_numpy(), groups, times)
    group_ids = dependence.groups
    if group and group_ids is None:  # Each row is a group, so no near copies are to be guessed.
        group_ids = np.arange(len(y))
    elif not group and group_ids is not None:
        notices.append(_about_near_copies(group_ids))
    examples = Examples(X, y, group_ids, dependence.steps, time_feature)

    described = [encoder.get_feature_names_out().tolist(), encoder.kinds_, args.keep_wild]
    data = Data(
        path=args.data,
        source=source,
        target=target,
        group=group,
        time=time,
        kinds=encoder.kinds_,
        examples=examples,
        dependence=dependence,
        notices=notices,
        digest=_digest(described, inputs, y.to_numpy(), group_ids, dependence.steps),
        train_rows=np.arange(len(y)),
        test=examples.take(np.arange(0)),
    )
    if args.test:
        _read_test_file(data, args, encoder, groups)
    elif holds_out:
        data.train_rows, test_rows = _checked(data, _hold_out(data, args.holdout, args.seed))
        data.test = examples.take(test_rows)
    return data


def _times(frame: pd.DataFrame, name: str, notation: Notation, notices: list[Notice]) -> Column:
    """Return the times of the rows that have one."""
    times = pd.Series(kinds.read_times(frame, name, notation), frame.index)
    if times.isna().all():
        raise ColumnError(Option("time"), f": column {name!r} of {notation.source} is empty")
    if len(rows := frame.index[times.isna()]):
        message = f"Left out {count(len(rows), 'row')} with no {name!r}: {notation.rows(rows)}."
        notices.append(Notice(message))
    return times.dropna()


def _group_keys(column: Column, notation: Notation, notices: list[Notice]) -> NDArray[Any]:
    """Return each row's group as text or, if it has none, the row's own position."""
    keys = np.asarray(to_categories(column, notation, notices).keys, dtype=object)
    if len(blank := np.flatnonzero(keys == "")):
        keys[blank] = blank
        rows = count(len(blank), "row")
        notices.append(Notice(f"Taken as groups of one: {rows} with no {column.name!r}."))
    return keys


def _about_near_copies(groups: Indices) -> Notice:
    message = (
        f"{np.mean(np.bincount(groups)[groups] > 1):.0%} of the rows have near copies, as repeated "
        f"measurements do. They are kept together, in {groups.max() + 1:,} groups. If a column "
        "says which rows belong together, name it with "
    )
    return TableWarning(message, Option("group"), ".")


def _digest(description: object, *arrays: NDArray[Any] | None) -> str:
    digest = hashlib.sha256(json.dumps(description).encode())
    for array in arrays:
        digest.update(b"-" if array is None else np.ascontiguousarray(array, "<f8").data)
    return digest.hexdigest()


def _hold_out(data: Data, share: float, seed: int) -> Split:
    """Draw ``share`` of the rows, or of each class, which keeps at least two.

    Unlike scikit-learn's stratified split this takes classes of one row, and its draw does not
    depend on that library's version, which would change the study's name.
    """
    if not data.dependence.is_plain:
        return data.dependence.hold_out(share, data.strata, seed)
    strata = np.zeros(len(data.examples.y)) if data.strata is None else data.strata
    rng = np.random.RandomState(seed)
    is_held = np.zeros(len(strata), dtype=bool)
    for label in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == label))
        is_held[rows[: max(0, min(round(share * len(rows)), len(rows) - 2))]] = True
    if not is_held.any():
        raise ColumnError(
            f"{data.source} has too few rows ({len(strata)}) to hold any out: add rows, raise ",
            Option("holdout"),
            " or pass ",
            Option("test"),
        )
    return np.flatnonzero(~is_held), np.flatnonzero(is_held)


def _checked(data: Data, split: Split) -> Split:
    """Refuse a split that leaves nothing to learn."""
    train = split[0]
    if data.examples.y.iloc[train].nunique() < 2:
        raise ColumnError(
            f"{data.source}: the rows that are left for training all have the same "
            f"{data.target.name!r}, once groups and times are kept apart: add rows, or pass ",
            Option("test"),
        )
    if data.dependence.groups is not None and not np.ptp(data.dependence.groups[train]):
        raise ColumnError(
            Option("group"),
            f" leaves one group of {data.source} to tune on, and the search needs two or more, "
            "besides those for the estimate",
        )
    return split


def _read_test_file(
    data: Data, args: argparse.Namespace, encoder: TableEncoder, train_groups: NDArray[Any] | None
) -> None:
    """Make the rows of ``--test`` the test rows. ``encoder`` has seen all rows of DATA."""
    notices = data.test_notices
    schema = encoder.schema_.with_target(data.target.name, encoder.header_)
    # Line numbers and sheet names belong to the first file alone.
    reading = replace(options.reading(args), skip_lines=(), sheet=None)
    file = read_cells(args.test, reading, notices, schema.columns)
    frame, notation = as_frame(file)
    frame = schema.align(frame, notation, notices)
    if data.target.name not in frame:
        lack = f": {notation.source} lacks the target column {data.target.name!r}"
        raise ColumnError(Option("test"), lack)
    notation = replace(schema.notation_for(notation), keep_wild=args.keep_wild)
    has_target, y = data.target.read(frame, notation, notices)
    frame = frame[has_target]

    groups = None
    if train_groups is not None and data.group in frame:
        keys = _group_keys(frame[data.group], notation, notices)
        if shared := sorted(key for key in {*keys} & {*train_groups} if isinstance(key, str)):
            message = f"Groups that the training rows have too: {listing(shared, 5)}."
            notices.append(DependentRowsWarning(message))
        groups = pd.factorize(keys)[0]

    X = frame.reindex(columns=data.examples.X.columns)
    X.attrs = file.attrs | {"named": schema.named, "target": None, "sparse": False}
    inputs, about_rows = encoder.inputs_of(X)
    notices += about_rows
    notices += _about_copies(encoder.inputs_of(data.examples.X)[0], inputs)
    data.test = Examples(X, y, groups)
    data.test_path = args.test
    data.test_source = notation.source


def _about_copies(train: Floats, test: Floats) -> list[Notice]:
    # `Dependence` passes over tables so coarse that rows are equal by chance.
    copies = Dependence.of(np.vstack([train, test])).copies
    n_seen = np.isin(copies[len(train) :], copies[: len(train)]).sum()
    if n_seen < _FEW_COPIES * len(test):
        return []
    message = f"{n_seen:,} of these equal a training row, and the search will have seen them."
    return [DependentRowsWarning(message)]


def lines_of(notices: Iterable[Notice]) -> list[str]:
    return [
        f"Warning: {worded(notice)}" if isinstance(notice, TableWarning) else worded(notice)
        for notice in notices
    ]


def describe(data: Data, args: argparse.Namespace) -> list[str]:
    """Say what was read, and how it is split."""
    classes = data.target.classes
    y = data.examples.y
    details = [f"Target: {data.target.name}"]
    if not (args.target or data.examples.X.attrs["target"]):
        details[0] += " (the last column; --target names another)"
    if classes:
        sizes = [f"{label} ({n:,})" for label, n in zip(classes, np.bincount(y), strict=True)]
        details.append(f"Classes: {listing(sizes, 12)}")
    else:
        details.append(f"Values: {y.min():.6g} to {y.max():.6g}, with a mean of {y.mean():.6g}")
    for kind in kinds.KINDS:
        if names := [name for name in data.kinds if data.kinds[name] == kind]:
            details.append(f"{kind.capitalize()} ({len(names):,}): {listing(names, 12)}")
    details += lines_of(data.notices)
    dated = [name for name, kind in data.kinds.items() if kind == kinds.DATE]
    if dated and not data.time and not any("--time" in line for line in details):
        hint = Notice(
            Option("time", dated[0]), " tests on the latest rows, and tunes for later ones."
        )
        details.append(f"If the model is for the future, {worded(hint)}")

    what = count(len(classes), "class") if classes else "a numeric target"
    head = (
        f"Read {data.source}: {count(len(y), 'row')}, {count(len(data.kinds), 'feature')}, {what}."
    )
    return [head, *(f"  {line}" for line in details), *_describe_split(data)]


def _describe_split(data: Data) -> list[str]:
    n_seen = len(data.train_rows)
    n_tested = len(data.test.y)
    if data.test_source:
        head = f"Read {data.test_source}: {count(n_tested, 'row')} for the error estimate."
        return [head, *(f"  {line}" for line in lines_of(data.test_notices))]
    if not n_tested:
        return [f"The search sees all {n_seen:,} rows; the estimate repeats it in each fold."]

    ways = []
    if data.time:
        ways.append(f"the latest by {data.time!r}")
    if data.dependence.has_groups and data.test.groups is not None:
        ways.append(f"in {count(len(np.unique(data.test.groups)), 'group')} that it does not see")
    if not ways:
        way = "drawn from each class in proportion" if data.target.classes else "drawn at random"
        ways.append(f"{way} with all their copies" if data.dependence.has_copies else way)
    lines = [
        f"The search sees {count(n_seen, 'row')}; {n_tested:,}, {' and '.join(ways)}, are held out "
        "for the error estimate."
    ]
    if unused := len(data.examples.y) - n_seen - n_tested:
        lines.append(f"  Too close to those in time or group, so not used: {count(unused, 'row')}.")
    return lines


def describe_uses(uses: Mapping[str, str]) -> list[str]:
    """Say what is made of the columns that are more than a number or a few categories."""
    plain = re.compile(r"its value|\d+ indicators?")
    lines = [f"  Made of {name}: {use}." for name, use in uses.items() if not plain.fullmatch(use)]
    if len(lines) > _MOST_USES:
        return [*lines[:_MOST_USES], "  --json says the same of the others."]
    return lines
