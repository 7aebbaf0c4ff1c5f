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

from optuna_swarm.advice import noise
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

_MODELLED = 250  # trials; the bound keeps the cost flat
_CROWDED = 0.02  # without noise, a trial this near to a better one says nothing new
_APART = 0.15  # trials this far from each other show what a typical value is
_SOFTNESS = (0.05, 0.3, 2.0, 20.0)  # choices of k, in distances from the best to a typical value
_FURTHEST = 50.0  # in the logarithm, so that no prediction overflows
_SIGNIFICANT = 2.5  # standard errors by which left-out predictions must beat chance


class ObjectiveModel:
    """``trials`` have values or were pruned. Points are as :class:`Surrogate` takes them."""

    def __init__(
        self, cube: Cube, trials: Sequence[Observation], place: int, is_noisy: bool | None = None
    ) -> None:
        complete = [seen for seen in trials if seen.usable]
        self._x, self._values = points(complete), np.array([s.values[place] for s in complete])
        self._cube, self._low = cube, self._values.min()
        apart = spread_out(cube, self._x, int(self._values.argmin()), _APART, _MODELLED)
        gaps = self._values / 2 - self._low / 2  # halved, so that no difference overflows
        self.scale = float(2 * (np.median(gaps[apart]) or gaps.max()) or 1.0)
        """The distance from the best value to a typical one."""
        self.spread = self.scale * float(np.std(gaps / (self.scale / 2)))
        """The deviation of the values."""

        if is_noisy is None:
            is_noisy = noise.shown_by_repeats(cube, self._x, self._values, self.scale)
        chosen = self._choose(trials, complete, has_crowds=is_noisy is not False)
        self._fit(Targets(chosen, len(complete[0].values)), place)
        self._validate()
        if is_noisy is None:
            is_noisy = noise.shown_by_model(self.surrogate)
        self.is_noisy = is_noisy
        self.noise = self._noise() if is_noisy else 0.0
        """The deviation of the noise among the best trials."""

    def predict(self, x: Array, *, as_tried: bool = True) -> Prediction:
        """Return the noise-free value. An exact one is ``as_tried`` where there was a trial."""
        mean, deviation = self._unwarp(*self._warped(x))
        if as_tried and not self.is_noisy:
            known = dict(zip(noise.keys(self._x), self._values, strict=True))
            seen = np.array([known.get(key, np.nan) for key in noise.keys(x)])
            is_new = np.isnan(seen)
            mean, deviation = np.where(is_new, mean, seen), np.where(is_new, deviation, 0.0)
        return Prediction(mean, deviation)

    def differences(self, x: Array) -> Prediction:
        """Return how much higher the model's value is at each point than at the first."""
        features = self.surrogate.inputs.features(x)
        values = self._unwarp(self._warped(x)[0], np.zeros(len(x)))[0]
        slopes = values - self._low + self._softness
        covariance = self.surrogate.processes[0].covariance(features) * np.outer(slopes, slopes)
        variance = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
        return Prediction(values - values[0], self._unit * np.sqrt(variance.clip(min=0.0)))

    def _choose(
        self, trials: Sequence[Observation], complete: list[Observation], *, has_crowds: bool
    ) -> list[Observation]:
        """Take trials that cover the space and, as they average noise out, those round the best."""
        best = int(self._values.argmin())
        rows = spread_out(self._cube, self._x, best, _CROWDED, _MODELLED // (1 + has_crowds))
        if has_crowds:  # by place, since a choice by value would keep only the lucky ones
            leaders = self._x[np.argsort(self._values)[: 1 + len(complete) // 50]]
            nearness = np.mean([distances(self._cube, self._x, x) for x in leaders], axis=0)
            rows = list(dict.fromkeys([*rows, *nearness.argsort(kind="stable").tolist()]))
        pruned = [seen for seen in reversed(trials) if seen.pruned]
        return [*(complete[row] for row in sorted(rows[:_MODELLED])), *pruned][:_MODELLED]

    def total_effects(self) -> Array:
        """Return each coordinate's, under a warp that does not depend on where trials crowd."""
        return total_effects(Surrogate(self._cube, self._targets(self.scale)[0]))

    def _targets(self, softness: float) -> tuple[Targets, Array]:
        alone, y = copy(self._all), np.log1p(self._gaps / (softness / 2))
        alone.columns = {0: Column((y - y.mean()) / (y.std() or 1.0), self._estimated)}
        return alone, y

    def _fit(self, targets: Targets, place: int) -> None:
        # The estimate for a pruned trial is no evidence of a new best.
        self._gaps = np.maximum(targets.values[:, place] / 2 - self._low / 2, 0.0)
        self._all, self._estimated = targets, targets.columns[place].estimated

        def evidence(softness: float) -> float:
            alone, y = self._targets(softness)
            stretch = -y.sum() - len(y) * np.log(softness * (y.std() or 1.0))  # its Jacobian
            return float(Surrogate(self._cube, alone, stored=()).processes[0].evidence + stretch)

        self._softness = max((self.scale * k for k in _SOFTNESS), key=evidence)
        alone, y = self._targets(self._softness)
        self._centre, self._unit = y.mean(), y.std() or 1.0
        self.surrogate = Surrogate(self._cube, alone)

    def _validate(self) -> None:
        column = self.surrogate.targets.columns[0]
        mean, deviation = self.surrogate.processes[0].leave_one_out()
        measured = ~column.estimated
        y, misses = column.y[measured], (column.y - mean)[measured]
        self.score = float(1 - np.mean(misses**2) / y.var()) if y.var() else 0.0
        """The share of the variance of left-out trials that is predicted."""
        self.is_reliable = self.score * len(y) > _SIGNIFICANT**2
        self._inflation = max(1.0, float(np.mean((misses / deviation[measured]) ** 2)) ** 0.5)

    def _noise(self) -> float:
        best = self._unwarp(*self._warped(self.surrogate.x, rough=False))[0].min()
        deviation = self._unit * np.sqrt(self.surrogate.processes[0].noise)
        return float((best - self._low + self._softness) * deviation)

    def _warped(self, x: Array, *, rough: bool | None = None) -> tuple[Array, Array]:
        """What is fitted as noise is part of an exact objective, and else is averaged over."""
        (mean, deviation), rest = self.surrogate.predict(x)[0], self.surrogate.processes[0].noise
        mean, deviation = self._centre + self._unit * mean, self._inflation * deviation
        if not self.is_noisy if rough is None else rough:
            return mean, self._unit * np.sqrt(deviation**2 + rest)
        return mean + self._unit**2 * rest / 2, self._unit * deviation

    def _unwarp(self, mean: Array, deviation: Array) -> tuple[Array, Array]:
        """Return the moments of the value, which is a shifted log-normal."""
        variance = np.minimum(deviation**2, _FURTHEST)
        growth = np.expm1(np.minimum(mean + variance / 2, _FURTHEST))
        spread = (1 + growth) * np.sqrt(np.expm1(variance))
        with np.errstate(over="ignore"):
            return self._low + self._softness * growth, self._softness * spread
