"""How much each coordinate matters over the whole cube, as a surrogate has it.

f      the surrogate's mean
a, b   random points, and a_i is a with its coordinate i taken from b

A coordinate's total effect is half the mean of (f(a) - f(a_i))^2 (Jansen, Comput. Phys. Commun.
117, 1999). It includes the coordinate's interactions with others.
"""

from __future__ import annotations

import numpy as np
from scipy.stats import qmc

from optuna_swarm.algorithms.base import Array, Cube
from optuna_swarm.algorithms.surrogates.surrogate import Surrogate

_POINTS = 256


def total_effects(surrogate: Surrogate) -> Array:
    """Return each coordinate's total effect on the first objective."""

    def f(x: Array) -> Array:
        return surrogate.predict(surrogate.as_suggested(x))[0].mean

    size = surrogate.cube.size
    a, b = np.hsplit(qmc.Sobol(2 * size, seed=0).random(_POINTS), 2)
    at_a, changes = f(a), np.eye(size, dtype=bool)
    return np.array([np.mean((f(np.where(i, b, a)) - at_a) ** 2) / 2 for i in changes])


def spread_out(cube: Cube, x: Array, first: int, least: float, most: int) -> list[int]:
    """Return rows that are each as far as can be from those before, so that a crowd counts once.

    There are at most ``most``, and they lie more than ``least`` apart.
    """
    kept, nearest = [first], distances(cube, x, x[first])
    while len(kept) < most and nearest.max() > least:
        kept.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distances(cube, x, x[kept[-1]]))
    return kept


def distances(cube: Cube, x: Array, origin: Array) -> Array:
    """Return how far each row is from a point. Unequal choices are 1 apart."""
    x, origin = np.nan_to_num(x, nan=0.5), np.nan_to_num(origin, nan=0.5)
    return np.asarray(np.linalg.norm(np.where(cube.ordered, x - origin, x != origin), axis=1))
