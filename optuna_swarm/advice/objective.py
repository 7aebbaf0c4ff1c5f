"""A Gaussian process for one objective of a study, which predicts in the objective's own units.

v    a value, minimised
k    the softness of the warp y = log(1 + (v - min v) / k), which the surrogate is fitted to

A sampler only needs to rank, so its warp cuts off bad values. This one can be undone, and k is
chosen by the evidence: with too small a k, the warp magnifies the noise among the best trials.
Values are halved before they are subtracted, so that no difference overflows.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np

from optuna_swarm.advice.noise import MeasuredNoise, estimate_noise, noise_upper_bound
from optuna_swarm.advice.trials import Rows
from optuna_swarm.algorithms.base import Array, Cube, Observation
from optuna_swarm.algorithms.gp.surrogate import (
    Prediction,
    Surrogate,
    distances,
    points,
    spread_out,
    total_effects,
)
from optuna_swarm.algorithms.gp.targets import Column, Targets

# At most this many trials are modelled, so that the cost does not grow with the study.
_MOST_MODELLED = 250
# Without noise, a trial this near to a better one on the unit cube says nothing new.
_CROWDED_DISTANCE = 0.02
# Trials this far from each other show what a typical value is, wherever the search has crowded.
_APART_DISTANCE = 0.15
# This many trials are placed before a search knows where to go.
_FIRST_TRIALS = 10
# Under noise, the model keeps the trials around the best ones. One trial in this many is such.
_TRIALS_PER_LEADER = 50
# The choices of k, as multiples of the distance from the best value to a typical one.
_SOFTNESSES = (0.05, 0.3, 2.0, 20.0)
# Logarithms are cut off here, so that no prediction overflows.
_LARGEST_LOGARITHM = 50.0
# A reliable model's left-out predictions beat chance by this many standard errors.
_SIGNIFICANCE = 2.5
# The model's error among the good trials is measured on this share of all, and at least this many.
_GOOD_SHARE = 0.25
_FEWEST_GOOD = 6

_UNKNOWN_NOISE = MeasuredNoise("unknown")


class ObjectiveModel:
    """The model of one objective, fitted to ``trials`` that have values or were pruned."""

    def __init__(
        self,
        cube: Cube,
        trials: Sequence[Observation],
        objective: int,
        measured: MeasuredNoise = _UNKNOWN_NOISE,
    ) -> None:
        complete = [trial for trial in trials if trial.usable]
        x = points(complete)
        values = np.array([trial.values[objective] for trial in complete])
        violations = np.array([trial.violation for trial in complete])
        self._cube = cube
        self._objective = objective
        self._lowest = values.min()
        self.scale = typical_gap(cube, x, values)
        """The distance from the best value to a typical one."""
        self.spread = self.scale * float(np.std((values / 2 - self._lowest / 2) / (self.scale / 2)))
        """The deviation of the values."""

        order = np.lexsort((values, violations))
        rows = rows_to_model(cube, x, order, is_exact=measured.kind == "exact")
        pruned = [trial for trial in reversed(trials) if trial.pruned]
        modelled = [*(complete[row] for row in rows), *pruned][:_MOST_MODELLED]
        self._targets = Targets(modelled, len(complete[0].values))
        # The estimate for a pruned trial is no evidence of a new best.
        self._half_gaps = np.maximum(self._targets.values[:, objective] / 2 - self._lowest / 2, 0.0)
        self._softness = max((self.scale * k for k in _SOFTNESSES), key=self._log_evidence)
        warped_targets, y = self._warped(self._softness)
        self._y_mean = y.mean()
        self._y_deviation = y.std() or 1.0
        self.surrogate = Surrogate(cube, warped_targets)
        self._validate()

        feasible = x[violations == violations.min()]
        slope = self._unwarp_slope(self.smooth(feasible).mean.min())
        self.unfitted = float(slope * self._y_deviation * np.sqrt(self._unfitted_variance))
        """The deviation of the best trials from the model: their noise and their roughness."""
        upper_bound = noise_upper_bound(cube, x, values, order[0])
        self.noise = estimate_noise(measured, self.unfitted, upper_bound)
        """The deviation of the noise among the best trials. If unknown, what it would be."""
        self.largest_noise = min(self._left_out_error(), upper_bound)
        """The most that the noise can plausibly be. From few trials ``noise`` may be far less, as
        the model fits some of the noise; but it cannot fit that of a trial which is left out."""
        # The share of the unfitted variance that is roughness, and not noise.
        self._rough_share = 1.0
        if measured.kind == "noisy" and measured.freedom < np.inf:
            self._rough_share -= min(self.noise / self.unfitted, 1.0) ** 2

    def predict(self, x: Array) -> Prediction:
        """Return the noise-free value of settings that have not been tried."""
        return self._predict(x, self._rough_share)

    def smooth(self, x: Array) -> Prediction:
        """Return the value without noise and without the roughness that the model cannot fit."""
        return self._predict(x, 0.0)

    def differences(self, x: Array) -> Prediction:
        """Return how much higher the model's value is at each point than at the first."""
        features = self.surrogate.inputs.features(x)
        y = self._y_mean + self._y_deviation * self.surrogate.predict(x)[0].mean
        values = self._unwarp(y, np.zeros(len(x))).mean
        slopes = self._unwarp_slope(values) / self.scale
        covariance = self.surrogate.processes[0].covariance(features) * np.outer(slopes, slopes)
        variance = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        deviation = self.scale * self._y_deviation * np.sqrt(variance.clip(min=0.0))
        return Prediction(values - values[0], deviation)

    def total_effects(self) -> Array:
        """Return each coordinate's total effect, under a warp that is the same for any sampler."""
        warped_targets, _ = self._warped(self.scale)
        return total_effects(Surrogate(self._cube, warped_targets))

    @property
    def _unfitted_variance(self) -> float:
        """The variance that the Gaussian process treats as noise, in units of standardised y."""
        return self.surrogate.processes[0].noise

    def _warped(self, softness: float) -> tuple[Targets, Array]:
        """Return the standardised targets under a warp, and y before it was standardised."""
        y = np.log1p(self._half_gaps / (softness / 2))
        y_deviation = y.std() or 1.0
        column = self._targets.columns[self._objective]
        errors = None
        if column.errors is not None:
            trials = self._targets.trials
            reported = np.array([t.errors[self._objective] if t.errors else np.nan for t in trials])
            reported = np.nan_to_num(reported, nan=np.nanmedian(reported))
            errors = np.log1p(reported / 2 / (self._half_gaps + softness / 2)) / y_deviation
        standardised = Column((y - y.mean()) / y_deviation, column.estimated, errors=errors)
        return with_column(self._targets, standardised), y

    def _log_evidence(self, softness: float) -> float:
        """Return the log marginal likelihood of the values under a warp, from a quick fit."""
        warped_targets, y = self._warped(softness)
        log_jacobian = -y.sum() - len(y) * np.log(softness * (y.std() or 1.0))
        process = Surrogate(self._cube, warped_targets, stored=()).processes[0]
        return process.evidence + float(log_jacobian)

    def _validate(self) -> None:
        """Score the model by leave-one-out, and find by what factor it understates its errors."""
        column = self.surrogate.targets.columns[0]
        mean, deviation = self.surrogate.processes[0].leave_one_out()
        is_complete = ~column.estimated
        y = column.y[is_complete]
        misses = y - mean[is_complete]
        self.score = float(1 - np.mean(misses**2) / y.var()) if y.var() else 0.0
        """The share of the variance of left-out trials that is predicted."""
        self.is_reliable = self.score * len(y) > _SIGNIFICANCE**2
        self._inflation = max(1.0, float(np.mean((misses / deviation[is_complete]) ** 2)) ** 0.5)

    def _left_out_error(self) -> float:
        """Return the root mean square by which the good trials are missed when left out."""
        column = self.surrogate.targets.columns[0]
        left_out, _ = self.surrogate.processes[0].leave_one_out()
        rows = np.flatnonzero(~column.estimated)
        n_good = max(_FEWEST_GOOD, int(_GOOD_SHARE * len(rows)))
        good = rows[np.argsort(column.y[rows], kind="stable")[:n_good]]

        def gaps(standardised: Array) -> Array:
            """Undo the warp, to v - min v in units of k."""
            y = self._y_mean + self._y_deviation * standardised[good]
            return np.asarray(np.expm1(np.minimum(y, _LARGEST_LOGARITHM)))

        misses = gaps(left_out) - gaps(column.y)
        return self._softness * float(np.sqrt(np.mean(misses**2)))

    def _predict(self, x: Array, rough_share: float) -> Prediction:
        """Predict values, with ``rough_share`` of the unfitted variance added to the uncertainty.

        The rest of that variance is noise, over which the prediction is the mean.
        """
        mean, deviation = self.surrogate.predict(x)[0]
        unfitted = self._y_deviation**2 * self._unfitted_variance
        mean = self._y_mean + self._y_deviation * mean + (1 - rough_share) * unfitted / 2
        variance = (self._y_deviation * self._inflation * deviation) ** 2 + rough_share * unfitted
        return self._unwarp(mean, variance)

    def _unwarp(self, mean: Array, variance: Array) -> Prediction:
        """Turn the mean and the variance of a normal y into the moments of the log-normal v."""
        variance = np.minimum(variance, _LARGEST_LOGARITHM)
        gap = np.expm1(np.minimum(mean + variance / 2, _LARGEST_LOGARITHM))
        deviation = (1 + gap) * np.sqrt(np.expm1(variance))
        with np.errstate(over="ignore"):
            return Prediction(self._lowest + self._softness * gap, self._softness * deviation)

    def _unwarp_slope(self, values: Array) -> Array:
        """Return dv/dy at some values."""
        return np.asarray(values - self._lowest + self._softness)


def typical_gap(cube: Cube, x: Array, values: Array) -> float:
    """Return the distance from the best value to a typical one, or 1 if all are equal."""
    apart = spread_out(cube, x, int(values.argmin()), _APART_DISTANCE, _MOST_MODELLED)
    half_gaps = values / 2 - values.min() / 2
    half_gap = np.median(half_gaps[apart]) or half_gaps.max()
    return float(2 * half_gap) or 1.0


def gap_to_first_trials(values: Array) -> float:
    """Return the distance from the best value to the median of the first, scattered, trials."""
    return float(np.median(values[:_FIRST_TRIALS])) - float(values.min())


def rows_to_model(cube: Cube, x: Array, order: Rows, *, is_exact: bool) -> list[int]:
    """Return rows that cover the space and, to average noise out, those around the best.

    ``order`` has the rows, best first.
    """
    if is_exact:
        return sorted(spread_out(cube, x, int(order[0]), _CROWDED_DISTANCE, _MOST_MODELLED))
    rows = spread_out(cube, x, int(order[0]), _CROWDED_DISTANCE, _MOST_MODELLED // 2)
    # The others are chosen by distance, since a choice by value would keep only the lucky ones.
    leaders = x[order[: 1 + len(x) // _TRIALS_PER_LEADER]]
    to_leaders = np.mean([distances(cube, x, leader) for leader in leaders], axis=0)
    rows = list(dict.fromkeys([*rows, *to_leaders.argsort(kind="stable").tolist()]))
    return sorted(rows[:_MOST_MODELLED])


def with_column(targets: Targets, column: Column) -> Targets:
    """Return targets of the same trials, with ``column`` as their only output."""
    replaced = copy(targets)
    replaced.columns = {0: column}
    return replaced


def fit_surrogate(cube: Cube, trials: list[Observation], y: Array) -> Surrogate:
    """Return a surrogate of some complete trials, whose one output is the standardised ``y``."""
    column = Column((y - y.mean()) / (y.std() or 1.0), estimated=np.zeros(len(y), dtype=bool))
    return Surrogate(cube, with_column(Targets(trials, len(trials[0].values)), column))
