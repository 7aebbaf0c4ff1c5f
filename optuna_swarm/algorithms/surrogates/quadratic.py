"""Steps that follow a quadratic fitted to the best trials.

Finite differences see only noise, a plateau or the nearest dent. A fit over the region in which
the best trials lie sees the trend instead, and that region shrinks as the trials agree.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import Array, Observation, reflect

_CANDIDATES = 30
_WIDENING = 1.2  # of the region, from which the candidates are drawn
_RIDGE = 0.05
_SKEW = 0.01  # a median this near to the best value leaves a few bad trials to decide the fit


class Region(NamedTuple):
    """Where the best points lie."""

    centre: Array
    deviations: Array
    """Rows whose products sum to their covariance."""


def sample_size(dimension: int) -> int:
    """Return how many of the best trials the quadratic is fitted to."""
    return min(10 + 12 * dimension, 120)


def region_size(dimension: int) -> int:
    """Return how many of the best trials outline the region."""
    return min(5 + round(2.5 * dimension), 40)


def targets(best: Sequence[Observation]) -> Array:
    """Return what to fit: the values, or the ranks if values are missing or very skewed."""
    ranks = np.linspace(0.0, 1.0, len(best))
    if best[-1].violation > 0:
        return ranks
    values = np.array([seen.value for seen in best]) / 2  # so that no difference overflows
    values -= values[0]
    if values[len(best) // 2] < _SKEW * values[-1]:
        return ranks
    return np.asarray(values / (values[-1] or 1.0))


def region(x: Array) -> Region:
    top = x[: region_size(x.shape[1])]
    weights = np.log((len(top) + 0.5) / np.arange(1, len(top) + 1)) ** 1.5
    centre = weights @ top / weights.sum()
    return Region(centre, (top - centre) / math.sqrt(len(top)))


class Quadratic:
    """``x`` holds the points, best first, and ``y`` their targets."""

    def __init__(self, x: Array, y: Array) -> None:
        self._x, self.region = x, region(x)
        variance = (self.region.deviations**2).sum(axis=0)
        self.radius = math.sqrt(variance.sum())
        self._scale = np.sqrt(0.7 * variance + 0.3 * variance.mean()) + 1e-12

        # Ridge regression in kernel form, whose cost does not grow with the number of coefficients.
        # The spherical and separable terms are penalised least, so few points already give a bowl.
        z, features = self._features(x)
        kernel = (z @ z.T) ** 2 + features @ features.T
        kernel.flat[:: len(x) + 1] += _RIDGE * (1 + 0.5 * features[:, -1] ** 2)  # far counts less
        _, weights, failed = lapack.dposv(kernel, y)
        self._z, self._weights = z, np.zeros(len(x)) if failed else weights
        self._slopes = self._weights @ features

    def _features(self, x: Array) -> tuple[Array, Array]:
        z = (x - self.region.centre) / (self._scale * math.sqrt(x.shape[1]))
        squares = z * z
        radii = squares.sum(axis=1, keepdims=True)
        return z, np.concatenate([np.full(radii.shape, 3.0), z, squares, radii], axis=1)

    def step(self, barred: Sequence[Array], rng: np.random.Generator) -> Array:
        """Return the best, by the quadratic, of some random points of the region.

        ``barred`` holds failed and infeasible points. A candidate that is nearer to one of them
        than to any of ``x`` comes last.
        """
        centre, deviations = self.region
        n, dimension = deviations.shape
        shrinkage = dimension / (dimension + n)
        steps = math.sqrt(1 - shrinkage) * rng.standard_normal((_CANDIDATES, n)) @ deviations
        steps += math.sqrt(shrinkage) * self._scale * rng.standard_normal((_CANDIDATES, dimension))
        candidates = reflect(centre + _WIDENING * steps)
        z, features = self._features(candidates)
        predicted = (z @ self._z.T) ** 2 @ self._weights + features @ self._slopes
        if not barred:
            return np.asarray(candidates[predicted.argmin()])
        is_barred = cdist(candidates, barred).min(axis=1) < cdist(candidates, self._x).min(axis=1)
        return np.asarray(candidates[np.lexsort((predicted, is_barred))[0]])
