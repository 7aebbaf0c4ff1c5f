"""Training and test arrays, encoded with what the training rows alone tell."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.dependence import Dependence
from optuna_swarm.data.near_copies import find_dependence
from optuna_swarm.tabular.encoders.target_means import Supervision, TargetMeans
from optuna_swarm.tabular.encoding import Encoding
from optuna_swarm.tabular.messages import (
    ColumnError,
    DependentRowsWarning,
    Notice,
    Option,
    TableWarning,
)
from optuna_swarm.tabular.table import Floats, Indices
from optuna_swarm.tabular.training.dataset import Dataset
from optuna_swarm.tabular.training.targets import CLASSIFY

_FEW_COPIES = 0.05  # A smaller share of the rows hardly moves an estimate.


class EncodedRows(NamedTuple):
    """Encoded rows, as an estimator's ``fit`` takes them."""

    X: Floats
    y: NDArray[Any]
    groups: Indices | None = None
    times: Indices | None = None

    def take(self, rows: Indices) -> EncodedRows:
        return EncodedRows._make(None if part is None else part[rows] for part in self)


@dataclass(frozen=True)
class Problem:
    """What a search sees, and the rows that then test its model."""

    data: Dataset
    test_data: Dataset | None  # None where the test rows are a part of ``data``
    dependence: Dependence  # of all rows of ``data``
    encoding: Encoding
    train: EncodedRows
    test: EncodedRows
    notices: list[Notice]
    as_format_2: bool = False  # without marks of gaps, and without mean targets

    @classmethod
    def of(
        cls, data: Dataset, test: Dataset | float, seed: int = 0, *, as_format_2: bool = False
    ) -> Problem:
        """Test on another file, or on a share of the rows that ``seed`` draws, which may be 0."""
        kinds, time = data.schema.kinds, data.schema.time
        encoding = Encoding.learn(data.features, kinds, time=time, marks_gaps=not as_format_2)
        dependence = find_dependence(encoding.apply(data.features), data.y, data.groups, data.times)
        problem = _Splitter(data, dependence, not data.roles.keep_wild, as_format_2).drawn(
            test, seed
        )
        near = dependence.groups if data.groups is None else None
        return replace(problem, notices=[*_about_near_copies(near), *problem.notices])

    def as_first_released(self, share: float, seed: int) -> Problem:
        """Return the problem of a study that took all rows as independent and all cells as true."""
        plain = Dependence(np.arange(len(self.data.y)))
        problem = _Splitter(self.data, plain, False, True).drawn(self.test_data or share, seed)
        is_misled = self.dependence.units.max() + 1 < (1 - _FEW_COPIES) * len(self.data.y)
        warning = (DependentRowsWarning if is_misled else TableWarning)(
            "The stored study is continued on the rows that it began with, where copies may vouch "
            "for each other and wild cells count. Another ",
            *(Option("study_name"), " starts one without these faults."),
        )
        return replace(problem, notices=[*problem.notices, warning])

    @property
    def strata(self) -> Indices | None:
        return self.data.y if self.data.target.task == CLASSIFY else None

    def folds(self, n_folds: int, seed: int) -> Iterator[Problem]:
        """Yield problems that each test on another part of the rows."""
        splitter = _Splitter(
            self.data, self.dependence, not self.data.roles.keep_wild, self.as_format_2
        )
        return (
            splitter.split(*parts) for parts in self.dependence.folds(n_folds, self.strata, seed)
        )

    def everything(self) -> tuple[Encoding, EncodedRows]:
        """Return all rows, held-out ones too, with the training rows' inputs and their scales."""
        data, ties = self.data, (self.dependence.groups, self.dependence.steps)
        encoding = self.encoding.reaching(data.features)
        if not encoding.get(TargetMeans):
            return encoding, EncodedRows(encoding.apply(data.features), data.y, *ties)
        target = Supervision(data.y, np.ones(len(data.y)), self.dependence)
        encoding, X = encoding.supervised(data.features, target)
        return encoding, EncodedRows(X, data.y, *ties)

    def study_name(self, *settings: object) -> str:
        """Return a name that changes with the training rows and with ``settings``."""
        digest = hashlib.sha256(json.dumps([self.encoding.input_names, settings]).encode())
        for part in self.train:
            if part is not None:
                digest.update(np.ascontiguousarray(part, f"<{part.dtype.kind}8").data)
        digest.update(b"times" * (self.train.times is not None))
        return f"{self.data.name}-{digest.hexdigest()[:10]}"


class _Splitter(NamedTuple):
    """Makes problems of a data set."""

    data: Dataset
    dependence: Dependence
    replaces_outliers: bool
    as_format_2: bool

    def drawn(self, test: Dataset | float, seed: int) -> Problem:
        rows = np.arange(len(self.data.y))
        strata = self.data.y if self.data.target.task == CLASSIFY else None
        if isinstance(test, Dataset) or not test:
            problem = self.split(rows, rows[:0])
            return _tested_on(problem, test) if isinstance(test, Dataset) else problem
        if self.dependence.is_plain:
            held = _hold_out(self.data, 0 * rows if strata is None else strata, test, seed)
            return self.split(rows[~held], rows[held])
        return self.split(*self.dependence.hold_out(test, strata, seed))

    def split(self, train: Indices, test: Indices) -> Problem:
        data, dependence, replaces_outliers, as_format_2 = self
        if len(np.unique(data.y[train])) < 2:
            raise ColumnError(
                f"{data.source}: the rows that are left for training all have the same "
                f"{data.target.name!r}, once groups and times are kept apart: add rows, or pass ",
                Option("test"),
            )
        if dependence.groups is not None and not np.ptp(dependence.groups[train]):
            raise ColumnError(
                Option("group"),
                f" leaves one group of {data.source} to tune on, and the search needs two or more, "
                "besides those for the estimate",
            )
        rows = data.features.iloc[train]
        encoding = Encoding.learn(
            rows,
            data.schema.kinds,
            time=data.schema.time,
            replaces_outliers=replaces_outliers,
            marks_gaps=not as_format_2,
        )
        target = Supervision(data.y[train], np.ones(len(train)), dependence.take(train))
        encoding, X = (
            (encoding, encoding.apply(rows)) if as_format_2 else encoding.supervised(rows, target)
        )
        whole = EncodedRows(np.empty((len(data.y), 0)), data.y, dependence.groups, dependence.steps)
        tested = whole.take(test)._replace(X=encoding.apply(data.features.iloc[test]))
        notices = encoding.remarks(data.features, data.unit, are_new=False)
        parts = encoding, whole.take(train)._replace(X=X), tested, notices, as_format_2
        return Problem(data, None, dependence, *parts)


def _tested_on(problem: Problem, test: Dataset) -> Problem:
    X = problem.encoding.apply(test.features)
    notices = problem.encoding.remarks(test.features, test.unit, are_new=True)
    # As `Dependence` does, this passes over tables so coarse that rows are equal by chance.
    copies = Dependence.of(np.vstack([problem.train.X, X])).copies
    seen = np.isin(copies[-len(X) :], copies[: -len(X)]).sum()
    if seen >= _FEW_COPIES * len(X):
        message = f"{seen:,} of these equal a training row, and the search will have seen them."
        notices.append(DependentRowsWarning(message))
    groups = None if test.groups is None else pd.factorize(test.groups)[0]
    test = replace(test, notices=[*test.notices, *notices])
    return replace(problem, test_data=test, test=EncodedRows(X, test.y, groups))


def _hold_out(data: Dataset, strata: Indices, share: float, seed: int) -> NDArray[np.bool_]:
    """Draw ``share`` of each stratum, leaving it at least two rows.

    Unlike scikit-learn's stratified split this takes classes of one row, and its draw does not
    depend on that library's version, which would change the study's name.
    """
    rng = np.random.RandomState(seed)
    held = np.zeros(len(strata), dtype=bool)
    for label in np.unique(strata):
        rows = rng.permutation(np.flatnonzero(strata == label))
        held[rows[: max(0, min(round(share * len(rows)), len(rows) - 2))]] = True
    if not held.any():
        raise ColumnError(
            f"{data.source} has too few rows ({len(strata)}) to hold any out: add rows, raise ",
            *(Option("holdout"), " or pass ", Option("test")),
        )
    return held


def _about_near_copies(groups: Indices | None) -> list[Notice]:
    if groups is None:
        return []
    message = (
        f"{np.mean(np.bincount(groups)[groups] > 1):.0%} of the rows have near copies, as repeated "
        f"measurements do. They are kept together, in {groups.max() + 1:,} groups. If a column "
        "says which rows belong together, name it with "
    )
    return [TableWarning(message, Option("group"), ".")]
