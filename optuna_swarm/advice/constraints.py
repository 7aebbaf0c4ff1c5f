"""Judges which settings meet a study's constraints, with a margin for those that are noisy.

A constraint is met if its value is at most 0. A setting's *margin* is the number of standard errors
by which its value is below 0. It is infinite, or minus that, where there is no doubt.
"""

from __future__ import annotations

from functools import cached_property
from typing import NamedTuple

import numpy as np

from optuna_swarm.advice.noise import (
    MeasuredNoise,
    estimate_noise,
    measure_noise,
    noise_upper_bound,
    remove_noise,
)
from optuna_swarm.advice.objective import fit_surrogate, rows_to_model
from optuna_swarm.advice.trials import Trials
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.gp.surrogate import Prediction, Surrogate, single_threaded

MARGIN = 2.0
"""The margin that a setting needs under a noisy constraint. The best of many such settings is
likely to be one whose constraint was lucky, so it meets the constraint in about 95% and not 98%."""

# With fewer trials, a model's misses say nothing of noise that has not been measured.
_FEWEST_FOR_UNKNOWN_NOISE = 20
# Unmeasured noise gets a margin only if it may exceed this share of the constraint's deviation.
# Below that, an exact constraint would lose its best trial to the model's own imprecision.
_NEGLIGIBLE_NOISE_SHARE = 0.02
# Values are cut off here, so that no square overflows.
_LARGEST_VALUE = 1e150
# Values that are further from 0 than this many widths of the warp all count as equally far.
_MOST_WIDTHS = 1e6


class Feasibility:
    """Which of a study's complete trials meet all its constraints. Arrays have a row for each.

    ``has_model`` tells whether the trials are enough to fit a model. With ``is_exact``, constraints
    whose noise is unknown are taken to have none.
    """

    def __init__(self, trials: Trials, *, has_model: bool, is_exact: bool = False) -> None:
        names = sorted({name for trial in trials.complete for name in trial.constraints})
        self._constraints = [_Constraint(trials, name, is_exact=is_exact) for name in names]
        margins = np.full(len(trials.complete), np.inf)
        for constraint in self._constraints:
            margins = np.minimum(margins, constraint.margins(has_model=has_model))
        self.is_feasible: Mask = (margins >= 0) & (trials.violations == 0)
        """Whether a trial met the constraints, and its setting is more likely than not to do so."""
        self.has_margin: Mask = margins >= MARGIN
        widest = margins[self.is_feasible].max(initial=0.0)
        self.is_safe: Mask = self.is_feasible & (margins >= min(MARGIN, widest))
        """Whether it is feasible and has ``MARGIN`` or, if no trial has that, the widest margin."""

    def untried_margins(self, x: Array) -> Array:
        """Return the expected margin of some points under their tightest constraint."""
        margins = np.full(len(x), np.inf)
        for constraint in self._constraints:
            margins = np.minimum(margins, constraint.untried_margins(x))
        return margins


class _WarpedModel(NamedTuple):
    """A surrogate of y = arcsinh(value / width). The warp compresses values that are far from 0."""

    surrogate: Surrogate
    width: float
    y_mean: float
    y_deviation: float

    def predict(self, x: Array) -> Prediction:
        standardised, deviation = self.surrogate.predict(x)[0]
        y = self.y_mean + self.y_deviation * standardised
        slope = self.width * np.cosh(y)
        return Prediction(self.width * np.sinh(y), slope * self.y_deviation * deviation)

    @property
    def unfitted(self) -> float:
        """The deviation of the trials from the model, where the value is near 0."""
        return float(self.width * self.y_deviation * self.surrogate.processes[0].noise ** 0.5)


class _Constraint:
    """One constraint of a study."""

    def __init__(self, trials: Trials, name: str, *, is_exact: bool) -> None:
        self._trials = trials
        values = [trial.constraints.get(name, 0.0) for trial in trials.complete]
        self._values = np.nan_to_num(values).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        self._best_first = np.lexsort((trials.values[:, 0], trials.violations))
        self._measured = measure_noise(trials.noise, name, trials.x, self._values)
        if is_exact and self._measured.kind == "unknown":
            self._measured = MeasuredNoise("exact")
        self._was_violated = bool((self._values > 0).any())
        # A yes-or-no constraint, or one that is cut off at 0, does not show how far inside it is.
        self._has_slack = bool((self._values < 0).any()) and len(np.unique(self._values)) > 2

    def margins(self, *, has_model: bool) -> Array:
        """Return the margin of each complete trial's setting."""
        trials = self._trials
        is_violated = np.isin(trials.settings, trials.settings[self._values > 0])
        if_exact = np.where(is_violated, -np.inf, np.inf)
        if self._measured.kind == "exact" or not self._has_slack:
            return if_exact
        if self._measured.kind == "noisy":
            if has_model:
                return self._modelled_margins()
            means = trials.setting_means(self._values)
            return np.asarray(-means.mean / means.errors(self._measured.deviation))

        if not (has_model and self._may_be_noisy()):
            return if_exact
        # The constraint may yet be exact, so a setting that was seen to meet it stays feasible.
        return np.asarray(np.minimum(if_exact, self._modelled_margins().clip(min=0.0)))

    def untried_margins(self, x: Array) -> Array:
        """Return the expected margin of some points."""
        if not (self._was_violated or self._has_slack):
            return np.full(len(x), np.inf)
        mean, deviation = self._model.predict(x)
        if not self._has_slack:
            # The border lies halfway between the values that met the constraint and the others.
            least_violation = self._values[self._values > 0].min()
            mean = mean - (least_violation + min(self._values.min(), 0)) / 2
        if self._measured.kind != "noisy":
            deviation = np.hypot(deviation, self._model.unfitted)
        return np.asarray(-mean / deviation)

    def _may_be_noisy(self) -> bool:
        """Tell whether the values of a constraint with unknown noise scatter enough to matter."""
        if not self._was_violated or len(self._values) < _FEWEST_FOR_UNKNOWN_NOISE:
            return False
        negligible = _NEGLIGIBLE_NOISE_SHARE * self._values.std()
        # The bound is tested first, since it needs no model.
        return bool(self._noise_upper_bound() > negligible and self._noise() > negligible)

    def _noise_upper_bound(self) -> float:
        trials = self._trials
        return noise_upper_bound(trials.space.cube, trials.x, self._values, self._best_first[0])

    def _noise(self) -> float:
        return estimate_noise(self._measured, self._model.unfitted, self._noise_upper_bound())

    def _modelled_margins(self) -> Array:
        means = self._trials.setting_means(self._values)
        smooth = self._model.predict(self._trials.x)
        mean, deviation = remove_noise(means, smooth, self._model.unfitted, self._noise())
        return -mean / deviation

    @cached_property
    def _model(self) -> _WarpedModel:
        trials = self._trials
        cube = trials.space.cube
        is_exact = self._measured.kind == "exact"
        rows = rows_to_model(cube, trials.x, self._best_first, is_exact=is_exact)
        # Trials crowd near 0, so a width from their median would bend a straight constraint.
        width = 2 * float(np.quantile(np.abs(self._values[self._values != 0]), 0.9))
        y = np.arcsinh(self._values[rows].clip(-_MOST_WIDTHS * width, _MOST_WIDTHS * width) / width)
        with single_threaded():
            surrogate = fit_surrogate(cube, [trials.complete[row] for row in rows], y)
        return _WarpedModel(surrogate, width, float(y.mean()), float(y.std()) or 1.0)
