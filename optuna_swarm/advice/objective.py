"""One objective of a study as the surrogate has it, in the objective's own units.

v    a value, minimised
k    the softness of the warp y = log(1 + (v - min v) / k), which the surrogate is fitted to

A search only needs to rank, so its warp cuts off bad values. This one can be undone, and k is
chosen by the evidence: a warp that is too hard makes much of the noise among the best trials.
"""

from __future__ import annotations

from collections.abc import Sequence
from copy import copy

import numpy as np

from optuna_swarm.advice.noise import Measurement, largest_possible, likely_deviation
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
# One trial in this many counts as a leader, around which noisy trials are kept.
_TRIALS_PER_LEADER = 50
# The choices of k, in distances from the best value to a typical one.
_SOFTNESSES = (0.05, 0.3, 2.0, 20.0)
# Logarithms are cut off here, so that no prediction overflows.
_LARGEST_LOGARITHM = 50.0
# A reliable model's left-out predictions beat chance by this many standard errors.
_SIGNIFICANCE = 2.5

_UNKNOWN = Measurement()


class ObjectiveModel:
    """``trials`` have values or were pruned. Points are as :class:`Surrogate` takes them."""

    def __init__(
        self,
        cube: Cube,
        trials: Sequence[Observation],
        place: int,
        measured: Measurement = _UNKNOWN,
    ) -> None:
        complete = [trial for trial in trials if trial.usable]
        x, values = points(complete), np.array([trial.values[place] for trial in complete])
        violations = np.array([trial.violation for trial in complete])
        self._cube, self._place, self._low = cube, place, values.min()
        self.scale = typical_gap(cube, x, values)
        """The distance from the best value to a typical one."""
        self.spread = self.scale * float(np.std((values / 2 - self._low / 2) / (self.scale / 2)))
        """The deviation of the values."""

        order = np.lexsort((values, violations))
        rows = rows_to_model(cube, x, order, is_exact=measured.kind == "exact")
        pruned = [trial for trial in reversed(trials) if trial.pruned]
        chosen = [*(complete[row] for row in rows), *pruned][:_MOST_MODELLED]
        self._fit(Targets(chosen, len(complete[0].values)))
        self._validate()

        feasible = x[violations == violations.min()]
        slope = self.smooth(feasible).mean.min() - self._low + self._softness
        self.unfitted = float(slope * self._unit * np.sqrt(self.surrogate.processes[0].noise))
        """The deviation of the best trials from the model: their noise and their roughness."""
        most = largest_possible(cube, x, values, order[0])
        self.noise = likely_deviation(measured, self.unfitted, most)
        """The deviation of the noise among the best trials. If unknown, the most it may be."""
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
        warped = self._centre + self._unit * self.surrogate.predict(x)[0].mean
        values = self._unwarp(warped, np.zeros(len(x))).mean
        slopes = (values - self._low + self._softness) / self.scale
        covariance = self.surrogate.processes[0].covariance(features) * np.outer(slopes, slopes)
        variance = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        deviation = self.scale * self._unit * np.sqrt(variance.clip(min=0.0))
        return Prediction(values - values[0], deviation)

    def total_effects(self) -> Array:
        """Return each coordinate's total effect, under a warp that is the same for any sampler."""
        return total_effects(Surrogate(self._cube, self._targets(self.scale)[0]))

    def _targets(self, softness: float) -> tuple[Targets, Array]:
        """Return the targets under a warp, and the warped values before they were standardised."""
        y = np.log1p(self._half_gaps / (softness / 2))
        unit, column = y.std() or 1.0, self._all.columns[self._place]
        errors = None
        if column.errors is not None:
            told = np.array(
                [t.errors[self._place] if t.errors else np.nan for t in self._all.trials]
            )
            told = np.nan_to_num(told, nan=np.nanmedian(told))
            errors = np.log1p(told / 2 / (self._half_gaps + softness / 2)) / unit
        standardised = Column((y - y.mean()) / unit, column.estimated, errors=errors)
        return with_column(self._all, standardised), y

    def _fit(self, targets: Targets) -> None:
        self._all = targets
        # The estimate for a pruned trial is no evidence of a new best.
        self._half_gaps = np.maximum(targets.values[:, self._place] / 2 - self._low / 2, 0.0)

        def evidence(softness: float) -> float:
            warped, y = self._targets(softness)
            log_jacobian = -y.sum() - len(y) * np.log(softness * (y.std() or 1.0))
            return Surrogate(self._cube, warped, stored=()).processes[0].evidence + float(
                log_jacobian
            )

        self._softness = max((self.scale * k for k in _SOFTNESSES), key=evidence)
        warped, y = self._targets(self._softness)
        self._centre, self._unit = y.mean(), y.std() or 1.0
        self.surrogate = Surrogate(self._cube, warped)

    def _validate(self) -> None:
        column = self.surrogate.targets.columns[0]
        mean, deviation = self.surrogate.processes[0].leave_one_out()
        measured = ~column.estimated
        y, misses = column.y[measured], (column.y - mean)[measured]
        self.score = float(1 - np.mean(misses**2) / y.var()) if y.var() else 0.0
        """The share of the variance of left-out trials that is predicted."""
        self.is_reliable = self.score * len(y) > _SIGNIFICANCE**2
        self._inflation = max(1.0, float(np.mean((misses / deviation[measured]) ** 2)) ** 0.5)

    def _predict(self, x: Array, rough_share: float) -> Prediction:
        """Of the unfitted variance, ``rough_share`` adds to the doubt, and the rest is averaged."""
        mean, deviation = self.surrogate.predict(x)[0]
        unfitted = self._unit**2 * self.surrogate.processes[0].noise
        mean = self._centre + self._unit * mean + (1 - rough_share) * unfitted / 2
        variance = (self._unit * self._inflation * deviation) ** 2 + rough_share * unfitted
        return self._unwarp(mean, variance)

    def _unwarp(self, mean: Array, variance: Array) -> Prediction:
        """Return the moments of the value, which is a shifted log-normal."""
        variance = np.minimum(variance, _LARGEST_LOGARITHM)
        growth = np.expm1(np.minimum(mean + variance / 2, _LARGEST_LOGARITHM))
        spread = (1 + growth) * np.sqrt(np.expm1(variance))
        with np.errstate(over="ignore"):
            return Prediction(self._low + self._softness * growth, self._softness * spread)


def typical_gap(cube: Cube, x: Array, values: Array) -> float:
    """Return the distance from the best value to a typical one, or 1 if all are equal."""
    apart = spread_out(cube, x, int(values.argmin()), _APART_DISTANCE, _MOST_MODELLED)
    gaps = values / 2 - values.min() / 2  # halved, so that no difference overflows
    return float(2 * (np.median(gaps[apart]) or gaps.max()) or 1.0)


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
    # The others are chosen by place, since a choice by value would keep only the lucky ones.
    leaders = x[order[: 1 + len(x) // _TRIALS_PER_LEADER]]
    nearness = np.mean([distances(cube, x, leader) for leader in leaders], axis=0)
    rows = list(dict.fromkeys([*rows, *nearness.argsort(kind="stable").tolist()]))
    return sorted(rows[:_MOST_MODELLED])


def with_column(targets: Targets, column: Column) -> Targets:
    """Return targets of the same trials, with ``column`` as their only output."""
    alone = copy(targets)
    alone.columns = {0: column}
    return alone
