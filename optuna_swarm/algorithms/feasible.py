"""Keeps points inside the constraints that are known without a trial."""

from __future__ import annotations

import math
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from optuna_swarm.algorithms.base import Array, Cube

# A first allowed point is sought among random points, and then by descents from the best of them.
_RANDOM_POINTS = 500
_DESCENTS = 3
_DESCENT_EVALUATIONS = 3000
# The centre of the region is the mean of a random walk, of this many sweeps over the coordinates.
_WALK_SWEEPS = 24
# Each search for the border along a line shrinks its interval this often.
_HALVINGS = 14


class EmptyRegionError(ValueError):
    """No point was found that the known constraints allow."""


class FeasibleRegion:
    """The points of a cube that are allowed, with the coordinates ``fixed`` (NaN if free) held.

    The constructor raises ``EmptyRegionError`` if it finds none.
    """

    def __init__(self, cube: Cube, fixed: Array | None = None) -> None:
        self._cube = cube
        self._fixed = np.full(cube.size, np.nan) if fixed is None else fixed
        self._free = np.flatnonzero(np.isnan(self._fixed))
        self._rng = np.random.default_rng(0)  # so that every worker finds the same centre
        self._first = self._first_point(self._rng)

    def pull_in(self, x: Array, rng: np.random.Generator) -> Array:
        """Return an allowed point near the border, on the line from the centre to ``x``."""
        allows = self._cube.allows
        with_choices = np.where(self._cube.ordered, self._centre, x)
        centre = with_choices if allows(with_choices) else self._centre
        inside, outside = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            is_allowed = allows(centre + middle * (x - centre))
            inside, outside = (middle, outside) if is_allowed else (inside, middle)
        short = centre + inside * (1 - rng.random() ** 2 * (1 - inside)) * (x - centre)
        return short if allows(short) else centre + inside * (x - centre)

    def _with_fixed(self, free: Array) -> Array:
        x = self._fixed.copy()
        x[self._free] = free.clip(0.0, 1.0)
        return x

    def _excess(self, free: Array) -> float:
        function = self._cube.known_constraints
        values = function(self._with_fixed(free)) if function else np.zeros(0)
        return float(np.nan_to_num(values, nan=1e100).clip(0.0, 1e100).sum())

    def _first_point(self, rng: np.random.Generator) -> Array:
        size = len(self._free)
        tried = []
        for free in rng.random((_RANDOM_POINTS if size else 1, size)):
            if not (excess := self._excess(free)):
                return self._with_fixed(free)
            tried.append((excess, free))
        tried.sort(key=lambda pair: pair[0])
        least = tried[0][0]
        options = {"maxfev": max(_DESCENT_EVALUATIONS, 30 * size), "xtol": 1e-8}
        for _, free in tried[:_DESCENTS] if size else ():
            found = minimize(
                self._excess, free, method="Powell", bounds=[(0, 1)] * size, options=options
            )
            if not (least := min(least, found.fun)):
                return self._with_fixed(found.x)
        raise EmptyRegionError(
            "No setting in search_space was found that known_constraints allows"
            + (", with the parameters that are fixed" if size < self._cube.size else "")
            + f": the best breaks them by {least:.3g}. Each value must be at most 0. For an "
            "equality, compute one parameter from the others instead."
        )

    @cached_property
    def _centre(self) -> Array:
        """Walk along one coordinate at a time, shrinking the stretch on each miss (Neal, 2003)."""
        x = self._first
        walk = []
        for _ in range(math.ceil(_WALK_SWEEPS / max(len(self._free) / 50, 1))):
            for i in self._rng.permutation(self._free):
                low, high = 0.0, 1.0
                moved = x.copy()
                for _ in range(_HALVINGS):
                    moved[i] = self._rng.uniform(low, high)
                    if self._cube.allows(moved):
                        x = moved
                        break
                    miss = float(moved[i])
                    low, high = (miss, high) if miss < x[i] else (low, miss)
            walk.append(x)
        mean = self._with_fixed(np.mean(walk, axis=0)[self._free])
        return mean if self._cube.allows(mean) else x
