"""Moves of the integers beside the floats.

At a constrained optimum, a change of one integer is infeasible or worse until the floats have
followed it. So the integers are differenced too, over one step each, and the linear programme is
solved over all parameters. Its integers are then rounded one after another, as in the diving
heuristics of mixed-integer solvers, with the rest solved again each time.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.local.base import Lattice, Steps
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.sqp_step import QPModel, solve_subproblem

_REACHES = np.geomspace(1e-7, 1, 60)  # the first that changes an integer leads to its neighbour
_RADII = (0.5, 0.15, 0.04)  # of the integers' ranges; after these, single steps are tried
_FLAT = 1e-3  # of the slope: a curvature that only makes the linear programme's solution unique

Score = tuple[float, float]
"""The violation and the value."""


class Neighbourhood:
    """A linear model of all that can move, around the end of a descent."""

    def __init__(
        self, model: QPModel, here: Observation, evaluator: Evaluator, lattice: Lattice
    ) -> None:
        self._program, self._here, self._snap = model.program, here, lattice.snap
        self._integers: list[int] = np.flatnonzero(lattice.coordinates).tolist()
        self._evaluator, self._free = evaluator, evaluator.free
        self._values = self._program.at(here)
        self._jacobian = np.zeros((len(self._values), len(here.x)))
        self._jacobian[:, self._free] = model.jacobian

    def probe(self) -> Steps[None]:
        """Difference the integers. One whose neighbour gives no values is held."""
        here, points = self._here, []
        for i in self._integers:
            first = 1 if here.x[i] < 0.5 else -1
            sides = [_with(here.x, i, self._beside(here.x, i, side)) for side in (first, -first)]
            allowed = (z for z in sides if self._evaluator.region(z).allows(z[self._free]))
            points.append(next(allowed, here.x))
        answers = yield from self._evaluator.evaluate("line", here, points)
        for i, seen in zip(self._integers, answers, strict=True):
            values = self._program.read(seen) if seen else None
            if (
                seen
                and values is not None
                and (seen.active == here.active).all()
                and seen.x[i] != here.x[i]
            ):
                self._jacobian[:, i] = (values - self._values) / (seen.x[i] - here.x[i])
        self._integers = [i for i in self._integers if self._jacobian[:, i].any()]

    def visit(self, point: Array) -> Steps[Observation | None]:
        """Evaluate a candidate, with its floats moved inside the known constraints."""
        region = self._evaluator.region(np.where(self._free, self._here.x, point))
        allowed = region.whole(region.nearest(point[self._free]))
        (seen,) = yield from self._evaluator.evaluate("line", self._here, [allowed])
        return seen

    def candidates(self) -> Iterator[Array]:
        """Yield points with other integers that the model expects to be better, boldest first."""
        x, present = self._here.x, self._score(self._here.x)
        for radius in _RADII:
            point = self._dive(radius)
            if (point != x)[self._integers].any() and self._score(point) < present:
                yield point
        singles = []
        for i in self._integers:
            for target in {self._beside(x, i, 1), self._beside(x, i, -1)} - {x[i]}:
                singles.append(self._solve(_with(x, i, target), [], 0.0))
        yield from (p for p in sorted(singles, key=self._score) if self._score(p) < present)

    def _dive(self, radius: float) -> Array:
        loose = list(self._integers)
        point = self._solve(self._here.x, loose, radius)
        while loose:
            i = loose.pop()
            nearest = self._snap(point[None])[0, i]
            other = self._beside(_with(point, i, nearest), i, 1 if point[i] > nearest else -1)
            options = (self._solve(_with(point, i, u), loose, radius) for u in (nearest, other))
            point = min(options, key=self._score)
        return point

    def _solve(self, point: Array, loose: list[int], radius: float) -> Array:
        """Return the model's best point, with the integers that are not ``loose`` as given."""
        x, columns = self._here.x, self._free.copy()
        columns[loose] = True
        point = np.where(columns, x, point)
        reach = np.where(self._free, 1.0, radius)
        first, last = self._snap(np.array([np.zeros_like(x), np.ones_like(x)]))
        low, high = np.maximum(first - x, -reach)[columns], np.minimum(last - x, reach)[columns]
        jacobian = self._jacobian[:, columns]
        hessian = np.eye(columns.sum()) * _FLAT * (np.abs(self._jacobian[0]).max() or 1.0)
        objectives = self._program.objectives
        if step := solve_subproblem(self._predict(point), jacobian, objectives, hessian, low, high):
            point[columns] += step.p
        return point.clip(0, 1)

    def _predict(self, point: Array) -> Array:
        return self._values + self._jacobian @ (point - self._here.x)

    def _score(self, point: Array) -> Score:
        values, first = self._predict(point), self._program.objectives
        distances = (values / np.maximum(np.linalg.norm(self._jacobian, axis=1), 1e-300))[first:]
        violation = math.fsum(distances[distances > 1e-6])
        return violation, self._program.value(values)

    def _beside(self, x: Array, i: int, direction: int) -> float:
        """Return the next value of an integer, or its present one at the end of its range."""
        points = np.tile(x, (len(_REACHES), 1))
        points[:, i] = (x[i] + direction * _REACHES).clip(0, 1)
        others = [u for u in self._snap(points)[:, i] if abs(u - x[i]) > 1e-12]
        return float(others[0] if others else x[i])


def _with(x: Array, i: int, value: float) -> Array:
    point = x.copy()
    point[i] = value
    return point
