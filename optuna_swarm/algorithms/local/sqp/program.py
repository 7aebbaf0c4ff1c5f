"""A nonlinear programme, as read from trials: objectives to minimise, under constraints.

F   the outputs: first the objectives, of which the largest counts, and then the constraints
"""

from __future__ import annotations

from typing import cast

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.notes import Goal

_OPPOSED = 1e-4  # two unit normals whose sum is shorter than this bound one quantity


class Program:
    def __init__(self, start: Observation, goal: Goal | None) -> None:
        self._goal, self._names = goal, sorted(start.constraints)
        self.objectives = len(goal.weights) if goal else 1
        self.overlooks = not start.violation
        """Whether to spare the probes for constraints that no trial has broken yet, if the
        objectives need none."""

    def read(self, seen: Observation) -> Array | None:
        if sorted(seen.constraints) != self._names:
            return None
        goal, constraints = self._goal, [seen.constraints[name] for name in self._names]
        tops = np.subtract(seen.values, goal.ideal) * goal.weights if goal else [seen.merit]
        values = np.array([*tops, *constraints])
        return values if np.isfinite(values).all() else None

    def at(self, seen: Observation) -> Array:
        """Return F of a trial that is known to have it."""
        return cast(Array, self.read(seen))

    def reported(self, seen: Observation) -> Array | None:
        unknown = np.full(len(seen.x), np.nan)
        if goal := self._goal:
            tops = [w * seen.gradients.get(i, unknown) for i, w in enumerate(goal.weights)]
        else:
            tops = [unknown if seen.gradient is None else seen.gradient]
        if np.isnan(tops).all():
            return None
        absent = np.zeros(len(seen.x)) if self.overlooks else unknown
        return np.array([*tops, *(seen.constraint_gradients.get(n, absent) for n in self._names)])

    def rank(self, seen: Observation) -> tuple[float, float]:
        return seen.violation, self.value(self.at(seen))

    def sizes(self, rows: Array) -> Array:
        return np.asarray(np.linalg.norm(rows, axis=1))

    def value(self, values: Array) -> float:
        return float(values[: self.objectives].max())

    def merit(self, values: Array, penalties: Array) -> float:
        """Return the exact penalty function, Nocedal and Wright's (18.27) with several weights."""
        return self.value(values) + float(penalties @ np.maximum(values[self.objectives :], 0))

    def tightened(self, values: Array, jacobian: Array, margins: Array) -> Array:
        """Return F with the constraints raised by ``margins``, so that a step aims inside them.

        Two that face each other, as an equality's do, get only a part of the room between them.
        """
        first = self.objectives
        norms = np.maximum(self.sizes(jacobian[first:]), 1e-300)
        normals, distances = jacobian[first:] / norms[:, None], values[first:] / norms
        opposed = normals @ normals.T < _OPPOSED**2 / 2 - 1
        room = np.where(opposed, -(distances[:, None] + distances), np.inf)
        most = 0.5 * room.min(axis=1, initial=np.inf) * norms
        return np.append(values[:first], values[first:] + np.minimum(margins[first:], most))
