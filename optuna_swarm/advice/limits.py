"""Judges which settings meet a study's constraints, with a margin for those that are noisy."""

from __future__ import annotations

from functools import cached_property

import numpy as np

from optuna_swarm.advice.noise import (
    Measurement,
    largest_possible,
    likely_deviation,
    measure,
    without_noise,
)
from optuna_swarm.advice.objective import rows_to_model, with_column
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.gp.surrogate import Prediction, Surrogate, single_threaded
from optuna_swarm.algorithms.gp.targets import Column, Targets

MARGIN = 2.0
"""Standard errors by which a setting must be inside a noisy limit. The best of many such settings
is likely to be one whose constraint was lucky, so this gives about 95% and not 98%."""

# With fewer trials, a model's misses say nothing of noise that has not been measured.
_FEWEST_FOR_UNKNOWN = 20
# Unmeasured noise gets a margin only if it may exceed this share of the constraint's deviation.
# Below that, an exact constraint would lose its best trial to the model's own imprecision.
_SLIGHT_NOISE = 0.02
# Values are cut off here, so that no square overflows.
_HUGE = 1e150
# Values further from the limit than this many widths all count as equally far.
_WIDEST = 1e6


class Limit:
    """One constraint. Its model squeezes the values that are far from the limit, which is 0."""

    def __init__(self, trials: Trials, name: str, *, is_exact: bool) -> None:
        self._trials = trials
        values = [trial.constraints.get(name, 0.0) for trial in trials.complete]
        self._values = np.nan_to_num(values).clip(-_HUGE, _HUGE)
        self._order = np.lexsort((trials.values[:, 0], trials.violations))
        self.measured: Measurement = measure(trials.noise, name, trials.x, self._values)
        if is_exact and self.measured.kind == "unknown":
            self.measured = Measurement("exact")
        self.is_broken = bool((self._values > 0).any())
        # A flag, or a violation that is cut off at 0, shows no distance to the limit.
        self._has_slack = bool((self._values < 0).any()) and len(np.unique(self._values)) > 2

    def margins(self, *, has_model: bool) -> Array:
        """Return by how many standard errors each trial's setting is inside the limit."""
        trials, measured = self._trials, self.measured
        is_broken = np.isin(trials.settings, trials.settings[self._values > 0])
        as_seen = np.where(is_broken, -np.inf, np.inf)
        if measured.kind == "exact" or not self._has_slack:
            return as_seen
        runs = trials.runs(self._values)
        if measured.kind == "noisy" and not has_model:
            return -runs.mean / runs.errors(measured.deviation)
        most = largest_possible(trials.space.cube, trials.x, self._values, self._order[0])
        slight = _SLIGHT_NOISE * self._values.std()
        is_unknown = measured.kind == "unknown"
        is_modelled = has_model and self.is_broken and len(self._values) >= _FEWEST_FOR_UNKNOWN
        if is_unknown and not (is_modelled and most > slight):
            return as_seen
        smooth, unfitted = self._predict(trials.x)
        noise = likely_deviation(measured, unfitted, most)
        if is_unknown and noise <= slight:
            return as_seen
        mean, deviation = without_noise(runs, smooth, unfitted, noise)
        margins = -mean / deviation
        # If the constraint may be exact, what was seen to meet it may well meet it.
        return np.minimum(as_seen, margins.clip(min=0.0)) if is_unknown else margins

    def untried_margins(self, x: Array) -> Array:
        """Return by how many standard errors some settings are expected to be inside the limit."""
        if not (self.is_broken or self._has_slack):
            return np.full(len(x), np.inf)
        (mean, deviation), unfitted = self._predict(x)
        if not self._has_slack:  # the limit lies halfway between the values that were seen
            mean = mean - (self._values[self._values > 0].min() + min(self._values.min(), 0)) / 2
        if self.measured.kind != "noisy":
            deviation = np.hypot(deviation, unfitted)
        return np.asarray(-mean / deviation)

    def _predict(self, x: Array) -> tuple[Prediction, float]:
        """Return the model's values, and the deviation of trials from it near the limit."""
        surrogate, width, centre, unit = self._model
        mean, deviation = surrogate.predict(x)[0]
        mean = centre + unit * mean
        smooth = Prediction(width * np.sinh(mean), width * np.cosh(mean) * unit * deviation)
        return smooth, width * unit * surrogate.processes[0].noise ** 0.5

    @cached_property
    def _model(self) -> tuple[Surrogate, float, float, float]:
        """The surrogate of y, and the three numbers in value = width sinh(centre + unit y)."""
        trials, cube = self._trials, self._trials.space.cube
        rows = rows_to_model(cube, trials.x, self._order, is_exact=self.measured.kind == "exact")
        # Trials crowd at the limit, so their median distance would bend a straight constraint.
        width = 2 * float(np.quantile(np.abs(self._values[self._values != 0]), 0.9))
        y = np.arcsinh(self._values[rows].clip(-_WIDEST * width, _WIDEST * width) / width)
        centre, unit = float(y.mean()), float(y.std()) or 1.0
        column = Column((y - centre) / unit, np.zeros(len(y), dtype=bool))
        targets = Targets([trials.complete[row] for row in rows], len(trials.signs))
        with single_threaded():
            return Surrogate(cube, with_column(targets, column)), width, centre, unit


class Limits:
    """All constraints of a study. With ``is_exact``, those whose noise is unknown have none."""

    def __init__(self, trials: Trials, *, has_model: bool, is_exact: bool = False) -> None:
        names = sorted({name for trial in trials.complete for name in trial.constraints})
        self.each = [Limit(trials, name, is_exact=is_exact) for name in names]
        self.margins = np.full(len(trials.complete), np.inf)
        """For each trial, the least margin of its setting, in standard errors."""
        for limit in self.each:
            self.margins = np.minimum(self.margins, limit.margins(has_model=has_model))
        self.is_feasible: Mask = (self.margins >= 0) & (trials.violations == 0)
        """Whether a trial met the constraints, and its setting is more likely than not to do so."""
        self.has_margin: Mask = self.margins >= MARGIN
        widest = self.margins[self.is_feasible].max(initial=0.0)
        self.is_safe: Mask = self.is_feasible & (self.margins >= min(MARGIN, widest))
        """Whether it also has the margin or, if no trial has that, the widest one."""

    def untried_margins(self, x: Array) -> Array:
        margins = [limit.untried_margins(x) for limit in self.each]
        return np.asarray(np.min([np.full(len(x), np.inf), *margins], axis=0))
