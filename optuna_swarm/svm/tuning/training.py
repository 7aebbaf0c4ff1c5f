"""The rows that an estimator tunes and fits on, with their weights and their dependence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.model_selection import TimeSeriesSplit

from optuna_swarm.svm.arrays import Floats, Indices, Split
from optuna_swarm.svm.data import check_weights
from optuna_swarm.svm.dependence import Dependence, first_rows, row_ids
from optuna_swarm.svm.errors import LeakWarning, NearCopyWarning, OptionError, warn
from optuna_swarm.svm.near_copies import near_copies
from optuna_swarm.svm.objectives.folds import make_splits
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.tuning.inputs import Inputs


@dataclass(frozen=True)
class Given:
    """The checked arguments of ``fit``. X is encoded, but not yet tamed or scaled."""

    inputs: Inputs
    X: Floats
    y: NDArray[Any]
    targets: NDArray[Any]  # y as numbers: a classifier's codes.
    groups: ArrayLike | None = None
    sample_weight: ArrayLike | None = None
    times: ArrayLike | None = None


def _with_near_copies(dependence: Dependence, X: Floats) -> Dependence:
    if (groups := near_copies(X)) is None:
        return dependence
    warn(
        f"{np.count_nonzero(np.bincount(groups)[groups] > 1):,} of the {len(X):,} distinct rows "
        "are near copies of others, so each set of them is validated as one group. If you know "
        "which rows belong together, pass groups; groups=range(len(X)) makes all independent.",
        NearCopyWarning,
    )
    return replace(dependence, groups=groups)


@dataclass(frozen=True)
class Training:
    """Scaled rows, in their given order. Copies of a row are one row with their summed weight."""

    given: Given
    inputs: Inputs
    X: Floats
    rows: Indices  # Where each row first stands among the given ones.
    raw_weights: Floats
    dependence: Dependence
    is_as_released: bool = False

    @classmethod
    def of(
        cls, given: Given, *, standardize: bool, inputs: Inputs | None = None, cv: Any = None
    ) -> Training:
        """Prepare the rows, with the ranges and scales of ``inputs`` or else with their own.

        ``cv=TimeSeriesSplit()`` says that the rows are in the order of time.
        """
        times = given.times
        if times is None and isinstance(cv, TimeSeriesSplit):
            times = np.arange(len(given.X))
        weights = check_weights(given.sample_weight, len(given.X))
        kept = np.flatnonzero(weights)
        dependence = Dependence.of(given.X, given.groups, times).take(kept)
        keys = dependence.copies, given.targets[kept], dependence.groups, dependence.steps
        ids = row_ids(np.column_stack([key for key in keys if key is not None]))
        first, weights = first_rows(ids), np.bincount(ids, weights[kept]).astype(float)
        X = given.X if len(first) == len(given.X) else given.X[kept[first]]
        if inputs is None:
            unequal = weights if np.ptp(weights) else None
            inputs = given.inputs.learn(X, unequal, standardize=standardize, tame=True)
        X, dependence = inputs.scale(X), dependence.take(first)
        if given.groups is None and times is None:
            dependence = _with_near_copies(dependence, X)
        return cls(given, inputs, X, kept[first], weights, dependence)

    @classmethod
    def as_released(cls, given: Given, *, standardize: bool) -> Training:
        """Prepare the rows as the first release did: all of them, untamed, as if independent."""
        inputs = given.inputs.learn(given.X, None, standardize=standardize, tame=False)
        rows = np.arange(len(given.X))
        return cls(
            given, inputs, inputs.scale(given.X), rows, np.ones(len(rows)), Dependence(rows), True
        )

    @property
    def y(self) -> NDArray[Any]:
        return self.given.y[self.rows]

    @property
    def names(self) -> list[str]:
        """For each column of X, the name under which its relevance is reported."""
        return self.inputs.columns

    @property
    def mean_weight(self) -> float:
        """A C that was tuned with `weights` is divided by this, to go with ``raw_weights``."""
        return float(self.raw_weights.mean())

    @property
    def weights(self) -> Floats | None:
        """The weights scaled to a mean of 1, or None if they are equal."""
        return self.raw_weights / self.mean_weight if np.ptp(self.raw_weights) else None

    @property
    def data(self) -> str:
        """A fingerprint of the rows as given, which no machine's rounding changes."""
        return fingerprint(self.given.X, self.given.targets)

    @property
    def departures(self) -> list[Any]:
        """For fingerprints: all that sets these rows apart from those of `as_released`."""
        found: list[Any] = []
        if len(self.rows) < len(self.given.X) or self.weights is not None:
            found += ["weights", self.rows, (self.raw_weights / self.mean_weight).round(9)]
        if self.inputs.ranges and (wild := self.inputs.ranges.wild(self.given.X)).any():
            found += ["tamed", np.flatnonzero(wild)]
        for name in ("groups", "steps"):
            if (ids := getattr(self.dependence, name)) is not None:
                found += [name, ids]
        return found

    def splits(
        self, rows: Indices, cv: Any, seed: int, strata: Indices | None = None
    ) -> list[Split]:
        """Return folds of some rows, as positions in ``rows``. ``cv`` is a number or a splitter.

        A splitter sees all given rows, since it may know their indices. A row's copies follow the
        first of them, and a row that is a copy or a near copy of a test row does not train.
        """
        dependence = self.dependence.take(rows)
        if isinstance(cv, Integral):
            return dependence.folds(int(cv), strata, seed)
        given, splits = self.given, []
        is_guessed = given.groups is None and dependence.has_groups
        copies = dependence.units if is_guessed else dependence.copies
        place = np.full(len(given.X), -1)
        place[self.rows[rows]] = np.arange(len(rows))
        for parts in make_splits(cv, given.X, given.y, given.groups, seed):
            train, test = (place[part][place[part] >= 0] for part in parts)
            train = train[~np.isin(copies[train], copies[test])]
            if len(train) and len(test):
                splits.append((train, test))
        if not splits:
            raise OptionError(
                "cv", None, "has no split whose test rows differ from its training rows."
            )
        if leak := next(filter(None, map(dependence.leak, splits)), None):
            warn(
                f"cv has a split that {leak}, so the search may favour a model that memorises. "
                "Leave cv out, or give it as a number.",
                LeakWarning,
            )
        return splits
