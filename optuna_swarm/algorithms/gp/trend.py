"""Cheap model steps, which follow a quadratic fitted to the best trials.

Finite differences see only noise, a plateau or the nearest dent. A fit over the region in which
the best trials lie sees the trend instead, and that region shrinks as the trials agree. When it has
nothing more to give, it restarts from no trials, so that it can settle on another region.
"""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.spatial.distance import cdist

from optuna_swarm.algorithms.base import (
    Array,
    Cube,
    Elite,
    Observation,
    Running,
    Status,
    positions,
    reflect,
)

# Failed and infeasible trials among this many latest ones bar a step, even across restarts.
_LATEST = 60
# A region with a smaller radius than this has nothing more to give.
_COLLAPSED = 1e-6
# A region this small around a known optimum would only find it again.
_CLOSING_IN = 0.03
# A step is the best of this many candidates, drawn from the region widened by this factor.
_CANDIDATES, _WIDENING = 30, 1.2
_RIDGE = 0.05
# If the median is this near to the best value, a few bad trials would decide a fit of the values.
_SKEW = 0.01


class Trend:
    def __init__(self, cube: Cube) -> None:
        self._cube = cube
        self._dimension = int(cube.ordered.sum())
        self._latest: list[Observation] = []
        self._fit: tuple[list[Observation], Quadratic] | None = None  # only a cache
        self._restart_at(0)

    def _restart_at(self, number: int) -> None:
        self.restart = number
        """The trial at which it last restarted."""
        self._sample = Elite(sample_size(self._dimension))
        self._numbers: list[int] = []
        for observation in self._latest:
            self._admit(observation)

    @property
    def sample(self) -> list[Observation]:
        """The best trials since the restart, best first."""
        return self._sample.members

    def tell(self, observation: Observation) -> None:
        note = observation.note
        if note.restart > self.restart:
            self._restart_at(note.restart)
        # Trials around the best one would draw the trend back to it after every restart.
        if note.is_local or note.parent is not None or observation.status is Status.OUT_OF_RANGE:
            return
        self._admit(observation)
        bisect.insort(self._latest, observation, key=lambda trial: trial.number)
        del self._latest[:-_LATEST]

    def _admit(self, observation: Observation) -> None:
        note = observation.note
        is_current = note.restart == self.restart
        is_current |= note.is_external and observation.number > self.restart
        if is_current and observation.informative:
            bisect.insort(self._numbers, observation.number)
            self._sample.add(observation)

    def is_ready(self, running: Running, least: int) -> bool:
        """Tell whether it has ``least`` trials to fit, and no running trial has restarted it."""
        is_current = all(note.restart <= self.restart for note in running.values())
        return is_current and self._dimension > 0 and len(self.sample) >= least

    def step(
        self, known: Callable[[], Sequence[Observation]], rng: np.random.Generator
    ) -> Array | None:
        """Return None if it is time to restart. ``known`` returns the optima found so far."""
        sample, ordered = self.sample, self._cube.ordered
        if self._fit is None or self._fit[0] != sample:
            x = positions(sample)[:, ordered]
            self._fit = sample.copy(), Quadratic(x, targets(sample))
        fit = self._fit[1]
        if self._has_stagnated() or self._has_shrunk(fit, known):
            return None
        limit = sample[len(sample) // 2].violation
        barred = [s.x[ordered] for s in self._latest if s.violation > limit and not s.pruned]
        x = rng.random(self._cube.size)
        x[ordered] = fit.step(barred, rng)
        return x

    def _has_stagnated(self) -> bool:
        newest = max(trial.number for trial in self.sample[: region_size(self._dimension)])
        since = len(self._numbers) - bisect.bisect(self._numbers, newest)
        return since >= 20 + 8 * self._dimension

    def _has_shrunk(self, fit: Quadratic, known: Callable[[], Sequence[Observation]]) -> bool:
        radius = fit.radius
        if radius < _COLLAPSED:
            return True
        if radius > _CLOSING_IN * math.sqrt(self._dimension) or not self._cube.continuous.all():
            return False
        as_good = (optimum for optimum in known() if optimum.merit <= self.sample[0].merit)
        centre = fit.region.centre.tolist()
        return any(math.dist(optimum.x.tolist(), centre) < radius for optimum in as_good)


class BestRegion(NamedTuple):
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
    values = np.array([trial.value for trial in best]) / 2  # so that no difference overflows
    values -= values[0]
    if values[len(best) // 2] < _SKEW * values[-1]:
        return ranks
    return np.asarray(values / (values[-1] or 1.0))


def region(x: Array) -> BestRegion:
    top = x[: region_size(x.shape[1])]
    weights = np.log((len(top) + 0.5) / np.arange(1, len(top) + 1)) ** 1.5
    centre = weights @ top / weights.sum()
    return BestRegion(centre, (top - centre) / math.sqrt(len(top)))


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
