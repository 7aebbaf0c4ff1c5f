"""Keeps points inside the mixtures, and the constraints that are known without a trial."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.optimize import minimize

from optuna_swarm.algorithms.base import Array, Cube

# An allowed point is sought among this many random points, by descents, and on the cube's walls.
_RANDOM_POINTS = 100
_PROJECTION_STEPS = 30
_DESCENT_EVALUATIONS = 3000
# The region counts as empty after this many random points, and descents from so many of the best.
_MOST_RANDOM_POINTS, _MOST_DESCENTS = 500, 2
# This many allowed points outline the region. Their mean is its centre.
_OUTLINE_POINTS = 8
# A random walk moves each coordinate this many times, but no more than so many in all.
_WALK_SWEEPS, _MOST_MOVES = 4, 300
# Each search along a line shrinks its interval this often.
_HALVINGS = 14
# No side of a box is shorter than this, or a trial outside it would seem absurdly far away.
_NARROWEST = 0.02


class EmptyRegionError(ValueError):
    """No point was found that the mixtures and the known constraints allow."""


def with_box(cube: Cube) -> Cube:
    """Return the cube with the box in which most of its allowed points lie."""
    if not cube.is_limited:
        return cube
    low, high = np.zeros(cube.size), np.ones(cube.size)
    if cube.known_constraints:
        low, high = FeasibleRegion(cube).box()
    else:
        for mixture in cube.mixtures:
            high[mixture.coordinates] = mixture.usual_ends()
    return replace(cube, box=(low, np.maximum(high, low + _NARROWEST)))


class FeasibleRegion:
    """The points of a cube that are allowed, with the coordinates ``fixed`` (NaN if free) held.

    The constructor raises ``EmptyRegionError`` if it finds none.
    """

    def __init__(self, cube: Cube, fixed: Array | None = None) -> None:
        self._cube = cube
        self._fixed = np.full(cube.size, np.nan) if fixed is None else fixed
        self._held = ~np.isnan(self._fixed)
        self._free = np.flatnonzero(~self._held)
        self._least = math.inf  # the least excess that was seen
        self._rng = np.random.default_rng(0)  # so that every worker finds the same outline
        self._first = self._first_point()

    def draw(self, x: Array, rng: np.random.Generator) -> Array:
        """Return a random allowed point. It differs from the random ``x`` only where it must."""
        x = self._balanced(self._cube.with_random_amounts(x[None], self._held, rng)[0])
        if self._cube.allows(x):
            return x
        points = list(self._random_points(rng))
        if (start := next(filter(self._cube.allows, points), None)) is not None:
            return start
        if (start := self._descend(points[:_MOST_DESCENTS], rng)) is None:
            start = self._starts[rng.integers(len(self._starts))]
        # A descent ends on the border, where a walk has little room.
        inward = self._placed(start + rng.uniform(0.0, 0.5) * (self._starts.mean(axis=0) - start))
        return self._walk(inward if self._cube.allows(inward) else start, rng)[-1]

    def box(self) -> tuple[Array, Array]:
        """Return the corners of a box with the mean and the mean deviation of some random walks.

        Their least and greatest coordinates would vary far more by chance.
        """
        visited = np.vstack(self._walks)
        mean = visited.mean(axis=0)
        half_width = 2 * np.abs(visited - mean).mean(axis=0)
        return mean - half_width, mean + half_width

    def pull_in(self, x: Array, rng: np.random.Generator) -> Array:
        """Return an allowed point near to ``x``, on the line from the centre if there is room."""
        allows = self._cube.allows
        if allows(x := self._balanced(x)):
            return x
        with_choices = np.where(self._cube.ordered, self._centre, x)
        centre = with_choices if allows(with_choices) else self._centre

        def at(share: float) -> Array:
            return self._placed(centre + share * (x - centre))

        inside, outside = 0.0, 1.0
        for _ in range(_HALVINGS):
            middle = (inside + outside) / 2
            inside, outside = (middle, outside) if allows(at(middle)) else (inside, middle)
        if not inside:
            return self._adopt(x, rng)
        short = at(inside * (1 - rng.random() ** 2 * (1 - inside)))
        return short if allows(short) else at(inside)

    def _adopt(self, x: Array, rng: np.random.Generator) -> Array:
        """Move the nearest point of the outline to ``x``, in each coordinate that allows it."""
        point = self._outline[np.abs(self._outline - x).sum(axis=1).argmin()]
        for i in rng.permutation(self._free):
            moved = self._placed(np.where(np.arange(len(x)) == i, x, point))
            if self._cube.allows(moved):
                point = moved
        return np.array(point)

    def _placed(self, x: Array) -> Array:
        """Return a point in the cube, with the fixed coordinates, and most likely balanced."""
        x = np.where(self._held, self._fixed, x.clip(0.0, 1.0))
        return np.asarray(self._cube.balanced(x[None], self._held)[0])

    def _balanced(self, x: Array) -> Array:
        """Like ``_placed``, but spend more time if that fails."""
        x = np.where(self._held, self._fixed, x)
        for mixture in self._cube.mixtures:
            if (nearest := mixture.nearest(x, self._held)) is not None:
                x = nearest
        return x

    def _first_point(self) -> Array:
        x = self._balanced(self._rng.random(self._cube.size))
        if not self._cube.is_balanced(x):
            raise EmptyRegionError("No amounts meet the mixtures.")
        if not self._excess(x):
            return x
        found = self._find(_MOST_RANDOM_POINTS, _MOST_DESCENTS) if len(self._free) else None
        if found is not None:
            return found
        raise EmptyRegionError(
            "No setting in search_space was found that known_constraints allows"
            + (", within the mixtures" if self._cube.mixtures else "")
            + (", with the parameters that are fixed" if self._held.any() else "")
            + f": the best breaks them by {self._least:.3g}. Each value must be at most 0. For a "
            "fixed sum, use a Mixture. For another equality, compute one parameter from the others."
        )

    def _random_points(
        self, rng: np.random.Generator, count: int = _RANDOM_POINTS
    ) -> Iterator[Array]:
        x = np.where(self._held, self._fixed, rng.random((count, self._cube.size)))
        return iter(self._cube.with_random_amounts(x, self._held, rng))

    def _find(self, draws: int, descents: int) -> Array | None:
        tried = []
        for x in self._random_points(self._rng, draws):
            if not (excess := self._excess(x)):
                return x
            tried.append((excess, x))
        tried.sort(key=lambda pair: pair[0])
        return self._descend([x for _, x in tried[:descents]], self._rng)

    def _descend(self, starts: list[Array], rng: np.random.Generator) -> Array | None:
        """Return an allowed point of a region that random points miss."""
        points = (self._placed(point) for x in starts for point in self._rare_points(x, rng))
        return next((point for point in points if not self._excess(point)), None)

    def _rare_points(self, x: Array, rng: np.random.Generator) -> Iterator[Array]:
        def whole(free: Array) -> Array:
            point = x.copy()
            point[self._free] = free
            return self._placed(point)

        start, bounds = x[self._free], [(0, 1)] * len(self._free)
        # A smooth region, however thin, has a point that is nearest.
        margins = 1e-7 * np.abs(self._values(x))
        yield whole(
            minimize(
                lambda free: (np.square(free - start).sum() / 2, free - start),
                start,
                jac=True,
                method="SLSQP",
                bounds=bounds,
                constraints={"type": "ineq", "fun": lambda z: -self._values(whole(z)) - margins},
                options={"maxiter": _PROJECTION_STEPS, "ftol": 1e-9},
            ).x
        )
        # A limit on the parameters in use is met only where the others are at an end.
        for point in self._random_points(rng):
            is_moved = self._cube.ordered & (rng.random(len(x)) < rng.random())
            yield np.where(is_moved, rng.integers(2), point)
        # Among whole numbers and choices there are no slopes.
        options = {
            "maxfev": max(_DESCENT_EVALUATIONS, 30 * len(start)),
            "xtol": 1e-8,
            "direc": rng.permutation(np.eye(len(start))),
        }
        yield whole(
            minimize(
                lambda z: self._excess(whole(z)),
                start,
                method="Powell",
                bounds=bounds,
                options=options,
            ).x
        )

    def _values(self, x: Array) -> Array:
        function = self._cube.known_constraints
        return np.nan_to_num(function(x) if function else [], nan=1e100).clip(-1e100, 1e100)

    def _excess(self, x: Array) -> float:
        excess = float(self._values(x).clip(0.0).sum()) if self._cube.is_balanced(x) else 1e100
        self._least = min(self._least, excess)
        return excess

    @cached_property
    def _starts(self) -> Array:
        found = [self._find(_RANDOM_POINTS, 1) for _ in range(_OUTLINE_POINTS - 1)]
        return np.array([self._first, *(self._first if x is None else x for x in found)])

    @cached_property
    def _walks(self) -> list[list[Array]]:
        return [self._walk(x, self._rng) for x in self._starts]

    @cached_property
    def _outline(self) -> Array:
        return np.array([walk[-1] for walk in self._walks])

    @cached_property
    def _centre(self) -> Array:
        mean = self._placed(self._outline.mean(axis=0))
        return mean if self._cube.allows(mean) else np.asarray(self._outline[0])

    def _walk(self, x: Array, rng: np.random.Generator) -> list[Array]:
        """Hit-and-run, along the axes and along the lines between allowed points.

        Those lines stay within a thin region that lies across the axes. The first steps, which
        still depend on the start, are not returned.
        """
        moves = np.concatenate([rng.permutation(self._free) for _ in range(_WALK_SWEEPS)])
        walk = [x]
        for i in moves[:_MOST_MOVES]:
            x = self._hit(x, np.asarray(np.arange(len(x)) == i, dtype=float), rng)
            if rng.random() < 0.5:
                one, other = rng.choice(self._starts, 2, replace=False)
                x = self._hit(x, one - other, rng)
            walk.append(x)
        return walk[len(walk) // 4 :]

    def _hit(self, x: Array, direction: Array, rng: np.random.Generator) -> Array:
        """Draw a point on a line through ``x``, shrinking the stretch on each miss (Neal, 2003)."""
        if not (moves := np.abs(direction) > 1e-12).any():
            return x
        to_walls = np.array([-x, 1 - x])[:, moves] / direction[moves]
        low, high = to_walls.min(axis=0).max(), to_walls.max(axis=0).min()
        for _ in range(_HALVINGS):
            length = low + rng.random() * (high - low)
            if self._cube.allows(moved := self._placed(x + length * direction)):
                return moved
            low, high = (length, high) if length < 0 else (low, length)
        return x
