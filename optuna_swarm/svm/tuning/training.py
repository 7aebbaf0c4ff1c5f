"""The rows that an estimator tunes and fits on, with their weights and their dependence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import TimeSeriesSplit

from optuna_swarm.data.arrays import Floats, Indices, Split
from optuna_swarm.data.dependence import Dependence, first_rows, row_ids
from optuna_swarm.data.errors import LeakWarning, NearCopyWarning, warn
from optuna_swarm.data.near_copies import group_means, near_copies
from optuna_swarm.svm.data import check_weights
from optuna_swarm.svm.objectives.folds import make_splits
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.tuning.inputs import LATEST, Preprocessor

_PERIODS, _DRIFT_CHANCE, _DRIFT_ROWS = 5, 1e-3, 5000  # for the test of a drift
_DISSENT = 0.05  # the share of replicates whose target may differ from that of their group


@dataclass(frozen=True)
class Given:
    """The checked arguments of ``fit``. X is encoded, but not yet scaled."""

    inputs: Preprocessor
    X: Floats
    y: NDArray[Any]
    targets: NDArray[Any]  # y as numbers: a classifier's codes.
    groups: ArrayLike | None = None
    sample_weight: ArrayLike | None = None
    times: ArrayLike | None = None


def _merged(
    given: Given, rows: Indices, weights: Floats, dependence: Dependence
) -> tuple[Indices, Floats, Dependence]:
    """Keep the first of the copies that agree in target, group and time, with their weight."""
    keys = dependence.copies, given.targets[rows], dependence.groups, dependence.steps
    ids = row_ids(np.column_stack([key for key in keys if key is not None]))
    first = first_rows(ids)
    return rows[first], np.bincount(ids, weights).astype(float), dependence.take(first)


def _with_near_copies(dependence: Dependence, X: Floats, given: Given, rows: Indices) -> Dependence:
    encoder = given.inputs.encoder
    if encoder is not None and encoder.has_means:  # Those would make unlike rows look alike.
        groups = None if encoder.near_copies_ is None else row_ids(encoder.near_copies_[rows, None])
    else:
        groups = near_copies(X, given.targets[rows])
    if groups is None:
        return dependence
    warn(
        f"{np.count_nonzero(np.bincount(groups)[groups] > 1):,} of the {len(X):,} distinct rows "
        "are near copies of others, so each set of them counts as one group. If you know "
        "which rows belong together, pass groups; groups=range(len(X)) makes all independent.",
        NearCopyWarning,
    )
    return replace(dependence, groups=groups)


def _trend(dependence: Dependence) -> Floats:
    """Return each row's place in time, as an input. Without times, all rows are of now."""
    steps = dependence.steps
    if steps is None or not steps.any():
        return np.full(len(dependence.copies), LATEST)
    return np.asarray(LATEST * (2 * steps / steps.max() - 1))


def _drifts(X: Floats, y: NDArray[Any], trend: Floats) -> bool:
    """Tell whether the targets' level changes with time, and no input is the time already."""
    rows = np.argsort(trend, kind="stable")[:: 1 + len(y) // _DRIFT_ROWS]
    X, y = X[rows], y[rows].astype(float)
    if len(y) < 2 * _PERIODS or not np.ptp(y) or not np.ptp(trend):
        return False
    if np.any(
        (np.diff(X, axis=0) >= 0).all(axis=0) & (np.mean(np.diff(X, axis=0) > 0, axis=0) > 0.1)
    ):
        return False
    if 4 * X.shape[1] < len(y):  # What the inputs explain would hide a slow drift.
        y = y - LinearRegression().fit(X, y).predict(X)
    return bool(np.ptp(y) and stats.f_oneway(*np.array_split(y, _PERIODS)).pvalue < _DRIFT_CHANCE)


def _as_replicates(
    dependence: Dependence, X: Floats, y: NDArray[Any], weights: Floats
) -> Floats | None:
    """Return each row as its group's mean, if a group is one case that was measured again."""
    if (groups := dependence.groups) is None or dependence.is_ordered:
        return None
    n_others, n_dissenting = len(y) - groups.max() - 1, np.sum(y != y[first_rows(groups)][groups])
    return None if n_dissenting > _DISSENT * n_others else group_means(X, groups, weights)


@dataclass(frozen=True)
class Training:
    """Scaled rows, in their given order. Copies of a row are one row with their summed weight."""

    given: Given
    inputs: Preprocessor
    X: Floats
    rows: Indices  # Where each row first stands among the given ones.
    raw_weights: Floats
    dependence: Dependence
    is_as_released: bool = False
    replicates: Indices | None = None  # The groups, if each was replaced by its mean.

    @classmethod
    def of(
        cls,
        given: Given,
        *,
        standardize: bool,
        inputs: Preprocessor | None = None,
        cv: Any = None,
        finds_trend: bool = False,
    ) -> Training:
        """Prepare the rows, with the ranges and scales of ``inputs`` or else with their own.

        ``cv=TimeSeriesSplit()`` says that the rows are in the order of time.
        """
        times = given.times
        if times is None and isinstance(cv, TimeSeriesSplit):
            times = np.arange(len(given.X))
        weights = check_weights(given.sample_weight, len(given.X))
        rows = np.flatnonzero(weights)
        dependence = Dependence.of(given.X, given.groups, times).take(rows)
        rows, weights, dependence = _merged(given, rows, weights[rows], dependence)
        X = given.X if len(rows) == len(given.X) else given.X[rows]
        if inputs is None:
            unequal = weights if np.ptp(weights) else None
            inputs = given.inputs.learn(X, unequal, standardize=standardize, replaces_outliers=True)
        X, trend = inputs.scale(X), _trend(dependence)
        if finds_trend and given.times is not None and _drifts(X, given.targets[rows], trend):
            inputs = inputs.with_trend()
        X = np.column_stack([X, trend]) if inputs.has_trend else X
        if given.groups is None and times is None:
            dependence = _with_near_copies(dependence, X, given, rows)
        if (means := _as_replicates(dependence, X, given.targets[rows], weights)) is None:
            return cls(given, inputs, X, rows, weights, dependence)
        # Replicates become copies, which are tuned as quickly and as well as independent rows.
        merged = _merged(given, rows, weights, Dependence.of(means, dependence.groups))
        X = means[rows.searchsorted(merged[0])]
        return cls(given, inputs, X, *merged, replicates=dependence.groups)

    @classmethod
    def as_released(cls, given: Given, *, standardize: bool) -> Training:
        """Prepare the rows as the first release did: all, unchanged, and as if independent."""
        inputs = given.inputs.learn(given.X, None, standardize=standardize, replaces_outliers=False)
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
        return [name or "(trend)" for name in self.inputs.columns]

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
        if self.inputs.ranges and (outliers := self.inputs.ranges.outliers(self.given.X)).any():
            found += ["tamed", np.flatnonzero(outliers)]
        found += ["trend"] * self.inputs.has_trend
        if self.replicates is not None:
            found += ["replicates", self.replicates]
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
        asked = make_splits(cv, given.X, given.y, given.groups, seed)
        for parts in asked:
            train, test = (place[part][place[part] >= 0] for part in parts)
            train = train[~np.isin(copies[train], copies[test])]
            if len(train) and len(test):
                splits.append((train, test))
        if not splits:  # As when a table is given twice, and the splitter cuts between the two.
            return dependence.folds(max(2, len(asked)), strata, seed)
        if leak := next(filter(None, map(dependence.leak, splits)), None):
            warn(
                f"cv has a split that {leak}, so the search may favour a model that memorises. "
                "Leave cv out, or give it as a number.",
                LeakWarning,
            )
        return splits
