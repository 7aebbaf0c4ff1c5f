"""Prepares the rows that an estimator is fitted on: scaled, merged, and with their dependence."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import stats
from sklearn.linear_model import LinearRegression

from optuna_swarm.data.arrays import Floats, Indices, Split
from optuna_swarm.data.dependence import Dependence, first_rows, row_ids
from optuna_swarm.data.errors import LeakWarning, NearCopyWarning, SVMWarning, warn
from optuna_swarm.data.near_copies import group_means, near_copies
from optuna_swarm.svm.objectives.cross_validation import make_splits
from optuna_swarm.svm.objectives.identity import fingerprint
from optuna_swarm.svm.tuning.inputs import LATEST, Preprocessor

# The test for a drift is an analysis of variance between this many periods, on this many rows.
_DRIFT_PERIODS = 5
_DRIFT_ROWS = 5000
_DRIFT_SIGNIFICANCE = 1e-3
# An input is the time already if it never falls, and rises in more than this share of the steps.
_RISING_SHARE = 0.1
# Groups count as replicates only if at most this share of their rows differ in the target.
_MOST_DISAGREEMENT = 0.05
# Among fewer rows, one target may outweigh all the others by chance.
_FEWEST_ROWS_TO_OUTWEIGH = 20


class FitArguments(NamedTuple):
    """The checked arguments of ``fit``. X is encoded, but not yet scaled."""

    X: Floats
    y: NDArray[Any]
    numeric_y: NDArray[Any]  # For a classifier, the classes' numbers.
    weights: Floats
    groups: ArrayLike | None
    times: ArrayLike | None


@dataclass(frozen=True)
class TrainingData:
    """Scaled rows, in their given order. Copies of a row are one row with their summed weight."""

    given: FitArguments
    preprocessor: Preprocessor
    X: Floats
    positions: Indices  # Where each row first stands among the given ones.
    weights: Floats
    dependence: Dependence
    replicates: Indices | None = None  # The groups, if each was replaced by its mean.

    @property
    def y(self) -> NDArray[Any]:
        return self.given.y[self.positions]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the rows as given, which no machine's rounding changes."""
        return fingerprint(self.given.X, self.given.numeric_y)

    @cached_property
    def preparation(self) -> list[Any]:
        """All that was done to the given rows besides scaling, for a study's fingerprint."""
        steps: list[Any] = []
        if len(self.X) < len(self.given.X) or np.ptp(self.weights):
            steps += ["weights", self.positions, (self.weights / self.weights.mean()).round(9)]
        ranges = self.preprocessor.ranges
        if ranges and (outliers := ranges.outliers(self.given.X)).any():
            steps += ["tamed", np.flatnonzero(outliers)]
        if self.preprocessor.has_trend:
            steps += ["trend"]
        if self.replicates is not None:
            steps += ["replicates", self.replicates]
        if self.dependence.groups is not None:
            steps += ["groups", self.dependence.groups]
        if self.dependence.steps is not None:
            steps += ["steps", self.dependence.steps]
        return steps

    def without_dominant_row(self) -> TrainingData:
        """Leave out a row whose numeric target has more of the variance than all others together.

        Least squares would tune the widths to that row alone, and rank the columns by it.
        """
        y = self.y
        squares = (y - y.mean()) ** 2
        row = int(squares.argmax())
        others = np.delete(np.arange(len(y)), row)
        if len(y) < _FEWEST_ROWS_TO_OUTWEIGH or squares[row] <= squares[others].sum():
            return self
        if not np.ptp(y[others]):
            return self
        warn(
            f"One target, {y[row]:g}, outweighs all the others together. The model is fitted with "
            "its row, but the search and the columns' relevances do without it. If it is a "
            "mistake, leave it out.",
            SVMWarning,
        )
        return replace(
            self,
            X=self.X[others],
            positions=self.positions[others],
            weights=self.weights[others],
            dependence=self.dependence.take(others),
        )

    def users_splits(self, rows: Indices, cv: Any, seed: int, codes: Indices | None) -> list[Split]:
        """Return a splitter's folds of some rows, as positions in ``rows``.

        The splitter sees all given rows, since it may know their indices. A row's copies follow the
        first of them, and a row that is a copy or a near copy of a test row does not train.
        """
        given = self.given
        dependence = self.dependence.take(rows)
        has_near_copies = given.groups is None and dependence.has_groups
        copies = dependence.units if has_near_copies else dependence.copies
        place = np.full(len(given.X), -1)
        place[self.positions[rows]] = np.arange(len(rows))

        asked = make_splits(cv, given.X, given.y, given.groups, seed)
        splits = []
        for parts in asked:
            train, test = (place[part][place[part] >= 0] for part in parts)
            train = train[~np.isin(copies[train], copies[test])]
            if len(train) and len(test):
                splits.append((train, test))
        if not splits:  # As when a table is given twice, and the splitter cuts between the two.
            return dependence.folds(max(2, len(asked)), codes, seed)
        if leak := next(filter(None, map(dependence.leak, splits)), None):
            warn(
                f"cv has a split that {leak}, so the search may favour a model that memorises. "
                "Leave cv out, or give it as a number.",
                LeakWarning,
            )
        return splits


def prepare_rows(
    given: FitArguments, preprocessor: Preprocessor, *, may_add_trend: bool = False
) -> TrainingData:
    """Merge equal rows, scale them, and find the rows that depend on each other.

    The preprocessor learns its ranges and scales from these rows, unless it has them already.
    """
    positions = np.flatnonzero(given.weights)
    dependence = Dependence.of(given.X, given.groups, given.times).take(positions)
    kept, weights = _merge_copies(given.numeric_y[positions], given.weights[positions], dependence)
    positions = positions[kept]
    dependence = dependence.take(kept)
    X = given.X if len(positions) == len(given.X) else given.X[positions]
    y = given.numeric_y[positions]

    preprocessor = preprocessor.fitted(X, weights)
    X = preprocessor.scale(X)
    trend = _trend(dependence)
    if may_add_trend and _drifts(X, y, trend):
        preprocessor = preprocessor.with_trend()
    if preprocessor.has_trend:
        X = np.column_stack([X, trend])

    if given.groups is None and given.times is None:
        dependence = _with_near_copies(dependence, X, y, preprocessor.encoder, positions)
    means = _means_of_replicates(dependence, X, y, weights)
    if means is None:
        return TrainingData(given, preprocessor, X, positions, weights, dependence)
    # Replicates become copies, which are tuned as quickly and as well as independent rows.
    replicates = dependence.groups
    dependence = Dependence.of(means, replicates)
    kept, weights = _merge_copies(y, weights, dependence)
    return TrainingData(
        given,
        preprocessor,
        means[kept],
        positions[kept],
        weights,
        dependence.take(kept),
        replicates,
    )


def _merge_copies(
    y: NDArray[Any], weights: Floats, dependence: Dependence
) -> tuple[Indices, Floats]:
    """Return the first of the copies that agree in target, group and time, and their weight."""
    keys = dependence.copies, y, dependence.groups, dependence.steps
    ids = row_ids(np.column_stack([key for key in keys if key is not None]))
    return first_rows(ids), np.bincount(ids, weights).astype(float)


def _with_near_copies(
    dependence: Dependence, X: Floats, y: NDArray[Any], encoder: Any, positions: Indices
) -> Dependence:
    """Take near copies for groups, with a warning, if there are many."""
    if encoder is None or not encoder.has_means:
        groups = near_copies(X, y)
    elif encoder.near_copies_ is None:
        groups = None
    else:  # Mean targets would make unlike rows look alike, so the encoder looked without them.
        groups = row_ids(encoder.near_copies_[positions, None])
    if groups is None:
        return dependence
    warn(
        f"{np.count_nonzero(np.bincount(groups)[groups] > 1):,} of the {len(X):,} distinct rows "
        "are near copies of others, so each set of them counts as one group. If you know "
        "which rows belong together, pass groups; groups=range(len(X)) makes all independent.",
        NearCopyWarning,
    )
    return replace(dependence, groups=groups)


def _means_of_replicates(
    dependence: Dependence, X: Floats, y: NDArray[Any], weights: Floats
) -> Floats | None:
    """Return each row as its group's mean, if a group is one case that was measured again."""
    groups = dependence.groups
    if groups is None or dependence.is_ordered:
        return None
    n_repeats = len(y) - groups.max() - 1
    n_disagreeing = np.sum(y != y[first_rows(groups)][groups])
    if n_disagreeing > _MOST_DISAGREEMENT * n_repeats:
        return None
    return group_means(X, groups, weights)


def _trend(dependence: Dependence) -> Floats:
    """Return each row's place in time, as an input. Without times, all rows are the latest."""
    steps = dependence.steps
    if steps is None or not steps.any():
        return np.full(len(dependence.copies), LATEST)
    return np.asarray(LATEST * (2 * steps / steps.max() - 1))


def _drifts(X: Floats, y: NDArray[Any], trend: Floats) -> bool:
    """Tell whether the targets' level changes with time, and no input is the time already."""
    rows = np.argsort(trend, kind="stable")[:: 1 + len(y) // _DRIFT_ROWS]
    X = X[rows]
    y = y[rows].astype(float)
    if len(y) < 2 * _DRIFT_PERIODS or not np.ptp(y) or not np.ptp(trend):
        return False
    changes = np.diff(X, axis=0)
    is_time = (changes >= 0).all(axis=0) & (np.mean(changes > 0, axis=0) > _RISING_SHARE)
    if is_time.any():
        return False
    if 4 * X.shape[1] < len(y):  # What the inputs explain would hide a slow drift.
        y = y - LinearRegression().fit(X, y).predict(X)
    periods = np.array_split(y, _DRIFT_PERIODS)
    return bool(np.ptp(y) and stats.f_oneway(*periods).pvalue < _DRIFT_SIGNIFICANCE)
