"""Finds the best setting, tried or not, where some parameters cannot be chosen."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.stats import qmc

from optuna_swarm.advice.constraints import MARGIN
from optuna_swarm.advice.failures import failing_regions
from optuna_swarm.advice.model import CAUTION, FEWEST_TRIALS, StudyModel
from optuna_swarm.advice.result import (
    Recommendation,
    choose_best,
    format_estimates,
    overall_noise_kind,
    result_at,
)
from optuna_swarm.advice.trials import Rows, setting_keys
from optuna_swarm.algorithms.base import Array, Mask
from optuna_swarm.algorithms.gp.surrogate import single_threaded

# The search starts from this many points all over the space, and from as many of the best trials.
_STARTS = 256
# Then it draws this many steps from its best point, for each of these radii on the unit cube.
_STEPS = 96
_RADII = (0.3, 0.2, 0.1, 0.1, 0.05, 0.03, 0.01, 0.003)
# A step moves about this many coordinates, so that it can gain in a large space too.
_MOVED = 3


def best_given(
    model: StudyModel, given: Mapping[str, Any], weights: Array | None, limits: Array | None
) -> Recommendation:
    """Return the best feasible setting that has the ``given`` values, or raise ``ValueError``."""
    trials = model.trials
    held = trials.encode(given)
    for name, value in given.items():
        _check_value(model, name, value, held)
    trials.mixtures.check(given)
    rows = _tried(model, held)
    if obstacle := _obstacle(model):
        if not len(rows):
            raise ValueError(
                f"No feasible trial has {dict(given)}, and an untried setting cannot be offered: "
                f"{obstacle}. Enqueue these values, and let the sampler choose the others."
            )
        return result_at(
            model, int(rows[choose_best(model, model.cautious_values[rows], weights, limits)])
        )

    with single_threaded():
        untried = _Untried(model, held)
        untried.search(weights)
    if not len(rows) + len(untried.x):
        raise ValueError(f"No setting with {dict(given)} is expected to be feasible.")
    best = choose_best(
        model, np.vstack([model.cautious_values[rows], untried.merits]), weights, limits
    )
    if best < len(rows):
        return result_at(model, int(rows[best]))
    return untried.recommendation(best - len(rows), given)


def _check_value(model: StudyModel, name: str, value: Any, held: Array) -> None:
    """Refuse an empty value, and another than the only one that a parameter has ever had."""
    trials, names = model.trials, list(model.trials.space.axes)
    if name in names:
        is_known = not np.isnan(held[names.index(name)])
    else:
        is_known = any(t.params[name] == value for t in trials.stored.values() if name in t.params)
    if not is_known:
        raise ValueError(f"{name!r} is given as {value!r}, which the study knows nothing of.")


def _tried(model: StudyModel, held: Array) -> Rows:
    """Return the rows of the feasible trials that have the held values, or do not use them."""
    trials = model.trials
    is_match = ~(np.abs(trials.x - held) > 1e-12).any(axis=1)
    is_met = [trials.mixtures.are_met(trials.params(row)) for row in range(len(trials.x))]
    is_match = np.logical_and(is_match, is_met)
    return np.flatnonzero(is_match & model.feasibility.is_safe & (model.tiers == model.tiers.min()))


def _obstacle(model: StudyModel) -> str | None:
    """Return why no untried setting can be offered, if that is so."""
    if model.trials.has_known_constraints:
        return "it could break the study's known_constraints, which are not stored"
    if dependent := sorted(model.trials.space.dependent):
        return f"the range of {dependent[0]!r} depends on other parameters"
    if not model.is_possible:
        return f"a model needs {FEWEST_TRIALS} complete trials"
    return None


class _Untried:
    """Settings with the held values that are expected to be feasible, and their merits."""

    def __init__(self, model: StudyModel, held: Array) -> None:
        self._model, trials = model, model.trials
        fixed = trials.space.encode(trials.space.fixed)
        self._held = np.where(np.isnan(held), fixed, held)
        self._seen = set(setting_keys(trials.x))
        self._failing = list(failing_regions(trials))
        self.x = np.empty((0, len(held)))
        self.merits = np.empty((0, len(trials.signs)))

    def search(self, weights: Array | None) -> None:
        """Try points all over the space, and then steps that shrink from the best of them."""
        model, size, rng = self._model, len(self._held), np.random.default_rng(0)
        good = model.trials.x[model.ranking(0)[:_STARTS]].clip(0, 1)
        used = ~np.isnan(good)
        self._add(np.where(used, good, 0.5), used)
        self._add(
            qmc.Sobol(size, seed=0).random(_STARTS), used[rng.integers(len(used), size=_STARTS)]
        )
        for radius in _RADII if len(self.x) else ():
            best = self.x[choose_best(model, self.merits, weights, None)]
            is_moved = rng.random((_STEPS, size)) < _MOVED / size
            steps = is_moved * rng.normal(0, radius, (_STEPS, size))
            moved = (np.nan_to_num(best, nan=0.5) + steps).clip(0, 1)
            self._add(moved, np.tile(~np.isnan(best), (_STEPS, 1)))

    def recommendation(self, row: int, given: Mapping[str, Any]) -> Recommendation:
        model, trials = self._model, self._model.trials
        x = self.x[row]
        mean, error = (each[0] for each in self._predict(x[None]))
        # Parameters that have only ever had one value are no coordinates.
        used = ~np.isnan(x)
        alike = np.argmin((~np.isnan(trials.x) != used).sum(axis=1))
        params = {n: v for n, v in trials.params(int(alike)).items() if n not in trials.space.axes}
        for (name, axis), u in zip(trials.space.axes.items(), x.tolist(), strict=True):
            if not np.isnan(u):
                params[name] = axis.decode(u) if axis.step else given.get(name, axis.decode(u))
        text = (
            f"No trial has run this setting. Expect {format_estimates(trials.signs * mean, error)}."
        )
        value, error = trials.float_or_tuple(trials.signs * mean), trials.float_or_tuple(error)
        return Recommendation(params, value, error, None, overall_noise_kind(model), text=text)

    def _add(self, x: Array, used: Mask) -> None:
        surrogate = self._model.objectives[0].surrogate
        is_held = ~np.isnan(self._held)
        whole = surrogate.cube.balanced(np.where(is_held, self._held, x), is_held)
        x = surrogate.as_suggested(whole, used)
        is_kept = self._model.feasibility.untried_margins(x) >= MARGIN
        is_kept &= surrogate.cube.is_balanced(whole)
        is_kept &= [key not in self._seen for key in setting_keys(x)]
        for region in self._failing:
            is_kept &= ~region.contains(x)
        if is_kept.any():
            mean, deviation = self._predict(x[is_kept])
            self.x = np.vstack([self.x, x[is_kept]])
            self.merits = np.vstack([self.merits, mean + CAUTION * deviation])

    def _predict(self, x: Array) -> Array:
        """Return the means and the deviations, each with a column for each objective."""
        places = range(len(self._model.trials.signs))
        return np.stack([self._model.predict_untried(x, place) for place in places], axis=-1)
