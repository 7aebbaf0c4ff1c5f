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

# An integer's neighbour is found at the shortest of these distances that changes the integer.
_NEIGHBOUR_DISTANCES = np.geomspace(1e-7, 1, 60)
# Dives are tried within these shares of the integers' ranges, and then single steps.
_DIVE_RADII = (0.5, 0.15, 0.04)
# A curvature of this share of the slope makes the linear programme's solution unique.
_REGULARISATION = 1e-3

Score = tuple[float, float]
"""The violation and the value."""


class Neighbourhood:
    """A linear model in the floats and the integers, around the end of a descent."""

    def __init__(
        self, model: QPModel, here: Observation, evaluator: Evaluator, lattice: Lattice
    ) -> None:
        self._program = model.program
        self._here = here
        self._snap = lattice.snap
        self._integers: list[int] = np.flatnonzero(lattice.coordinates).tolist()
        self._evaluator, self._free = evaluator, evaluator.free
        self._values = self._program.at(here)
        self._jacobian = np.zeros((len(self._values), len(here.x)))
        self._jacobian[:, self._free] = model.jacobian

    def probe(self) -> Steps[None]:
        """Difference the integers. One whose neighbour gives no values is held."""
        here = self._here
        points = []
        for i in self._integers:
            first = 1 if here.x[i] < 0.5 else -1
            sides = [_with(here.x, i, self._beside(here.x, i, side)) for side in (first, -first)]
            allowed = (z for z in sides if self._evaluator.region(z).allows(z[self._free]))
            points.append(next(allowed, here.x))
        answers = yield from self._evaluator.evaluate("line", here, points)
        for i, trial in zip(self._integers, answers, strict=True):
            if trial is None or (trial.active != here.active).any() or trial.x[i] == here.x[i]:
                continue
            if (values := self._program.read(trial)) is not None:
                self._jacobian[:, i] = (values - self._values) / (trial.x[i] - here.x[i])
        self._integers = [i for i in self._integers if self._jacobian[:, i].any()]

    def visit(self, point: Array) -> Steps[Observation | None]:
        """Evaluate a candidate, with its floats moved inside the known constraints."""
        region = self._evaluator.region(np.where(self._free, self._here.x, point))
        allowed = region.whole(region.nearest(point[self._free]))
        (trial,) = yield from self._evaluator.evaluate("line", self._here, [allowed])
        return trial

    def candidates(self) -> Iterator[Array]:
        """Yield points with other integers that the model expects to be better, farthest first."""
        x, present = self._here.x, self._score(self._here.x)
        for radius in _DIVE_RADII:
            point = self._dive(radius)
            if (point != x)[self._integers].any() and self._score(point) < present:
                yield point
        singles = []
        for i in self._integers:
            for target in {self._beside(x, i, 1), self._beside(x, i, -1)} - {x[i]}:
                singles.append(self._solve(_with(x, i, target), [], 0.0))
        yield from (p for p in sorted(singles, key=self._score) if self._score(p) < present)

    def _dive(self, radius: float) -> Array:
        """Solve the relaxation, then round each integer in turn to the better of two values."""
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
        hessian = np.eye(columns.sum()) * _REGULARISATION * (np.abs(self._jacobian[0]).max() or 1.0)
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
        points = np.tile(x, (len(_NEIGHBOUR_DISTANCES), 1))
        points[:, i] = (x[i] + direction * _NEIGHBOUR_DISTANCES).clip(0, 1)
        others = [u for u in self._snap(points)[:, i] if abs(u - x[i]) > 1e-12]
        return float(others[0] if others else x[i])


def _with(x: Array, i: int, value: float) -> Array:
    point = x.copy()
    point[i] = value
    return point
