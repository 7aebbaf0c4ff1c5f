"""How much each coordinate matters over the whole cube, as a Gaussian process of the trials has it.

f      the process's mean
a, b   random points, and a_i is a with its coordinate i taken from b

A coordinate's total effect is half the mean of (f(a) - f(a_i))^2 (Jansen, Comput. Phys. Commun.
117, 1999). It includes the coordinate's interactions with others.
"""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.surrogates import gaussian_process as gp
from optuna_swarm.algorithms.surrogates.conditions import Conditions
from optuna_swarm.algorithms.surrogates.targets import Warp

_MODELLED = 200  # trials; the bound keeps the cost flat
_CROWDED = 0.05  # a trial this near to another says nothing new about the whole cube
_EFFORT = 40
_WAVY = 10.0  # a second fit starts with shorter lengths, or waves would be taken for noise
_POINTS = 256


def total_effects(cube: Cube, x: Array, values: Array) -> Array:
    """``x`` holds a trial in each row, with NaN for what it lacks. Lower values are better."""
    conditions = Conditions(cube, x)
    kept = _spread_out(cube, x, int(values.argmin()))
    x, y = x[kept], Warp(values[kept], kept=values.max()).y
    inputs, prior = gp.FeatureMap(cube, x), gp.prior(cube, x, conditions.dependants > 0)
    data = gp.Data(inputs.features(x), y, np.zeros(len(y), dtype=bool))
    starts = prior.mean, prior.mean + np.log([*[_WAVY] * cube.size, 1.0, 1 / _WAVY, 1 / _WAVY, 1.0])
    thetas = (gp.fit(inputs, data, prior, start, _EFFORT) for start in starts)
    models = (gp.GaussianProcess(inputs, theta, data) for theta in thetas)
    model = max(models, key=lambda model: model.evidence)

    def f(points: Array) -> Array:
        points = cube.snap(points)
        active = conditions.active(points, np.ones(points.shape, dtype=bool))
        return model.predict(inputs.features(np.where(active, points, np.nan)))[0]

    a, b = np.hsplit(qmc.Sobol(2 * cube.size, seed=0).random(_POINTS), 2)
    at_a, changes = f(a), np.eye(cube.size, dtype=bool)
    return np.array([np.mean((f(np.where(i, b, a)) - at_a) ** 2) / 2 for i in changes])


def _spread_out(cube: Cube, x: Array, first: int) -> list[int]:
    """Return rows that are each as far as can be from those before, so that a crowd counts once."""
    x, kept, nearest = np.nan_to_num(x, nan=0.5), [first], np.full(len(x), np.inf)
    while len(kept) < _MODELLED:
        offsets = np.where(cube.ordered, x - x[kept[-1]], x != x[kept[-1]])
        nearest = np.minimum(nearest, np.linalg.norm(offsets, axis=1))
        if nearest.max() < _CROWDED:
            break
        kept.append(int(nearest.argmax()))
    return kept
