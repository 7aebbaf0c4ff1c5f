"""A nonlinear programme, as read from trials: objectives to minimise, under constraints.

F   the outputs: first the objectives, of which the largest counts, and then the constraints,
    the reported ones before the known ones
"""

from __future__ import annotations

from typing import cast

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.notes import Scalarization

_OPPOSED = 1e-4  # two unit normals whose sum is shorter than this bound one quantity
_LEAST_PRICE = 0.5  # of the objective's slope, so that no constraint is broken for free


class NonlinearProgram:
    def __init__(
        self, start: Observation, evaluator: Evaluator, goal: Scalarization | None
    ) -> None:
        self._goal, self._names = goal, sorted(start.constraints)
        self.objectives = len(goal.weights) if goal else 1
        self._region, free = evaluator.region, evaluator.free
        self.constraints = len(self._names) + len(self._known(start))
        self.overlooked: Mask = np.zeros(self.objectives + self.constraints, dtype=bool)
        """Constraints that are taken as level, to spare probes, for as long as no trial breaks one.
        That is only where the objectives need no probes either."""
        if not start.violation and (reported := self.reported(start)) is not None:
            unknown = np.isnan(reported[:, free].sum(axis=1))
            self.overlooked = unknown & ~unknown[: self.objectives].any()

    def read(self, seen: Observation) -> Array | None:
        if sorted(seen.constraints) != self._names:
            return None
        goal, constraints = self._goal, [seen.constraints[name] for name in self._names]
        tops = np.subtract(seen.values, goal.ideal) * goal.weights if goal else [seen.merit]
        # A limit that does not apply is met, and shows no slope, as any negative constant does.
        constraints = [-1.0 if value == -np.inf else value for value in constraints]
        values = np.array([*tops, *constraints, *self._known(seen)])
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
        normals = [
            np.zeros(len(seen.x))
            if seen.constraints.get(name) == -np.inf
            else seen.constraint_gradients.get(name, unknown)
            for name in self._names
        ]
        known, region = (
            np.zeros((self.constraints - len(normals), len(seen.x))),
            self._region(seen.x),
        )
        if len(known):
            known[:, region.free] = region.slopes(region.x)
        return np.where(self.overlooked[:, None], 0.0, np.array([*tops, *normals, *known]))

    def _known(self, seen: Observation) -> Array:
        region = self._region(seen.x)
        return region.constraints(region.x)

    def rank(self, seen: Observation) -> tuple[float, float]:
        return seen.violation, self.value(self.at(seen))

    def sizes(self, rows: Array) -> Array:
        return np.where(self.overlooked, 0.0, np.linalg.norm(rows, axis=1))

    def value(self, values: Array) -> float:
        return float(values[: self.objectives].max())

    def merit(self, values: Array, penalties: Array) -> float:
        """Return the exact penalty function, Nocedal and Wright's (18.27) with several weights."""
        return self.value(values) + float(penalties @ np.maximum(values[self.objectives :], 0))

    def tightened(self, values: Array, jacobian: Array, margins: Array) -> Array:
        """Return F with the constraints raised by ``margins``, so that a step aims inside them.

        Two that face each other, as an equality's do, get only a part of the room between them.
        """
        norms, opposed = self._opposed(jacobian)
        distances = values / norms
        room = np.where(opposed, -(distances[:, None] + distances), np.inf)
        margins = np.minimum(margins, 0.5 * room.min(axis=1) * norms)
        margins[: self.objectives] = 0.0
        return np.asarray(values + margins)

    def netted(self, multipliers: Array, jacobian: Array) -> Array:
        """Return multipliers without the part by which two constraints only push at each other."""
        norms, opposed = self._opposed(jacobian)
        forces = multipliers * norms
        return np.asarray(np.maximum(forces - (opposed * forces).max(axis=1), 0.0) / norms)

    def prices(self, multipliers: Array, jacobian: Array) -> Array:
        """Return what it costs the objective to mend each constraint, or the one that faces it."""
        norms, opposed = self._opposed(jacobian)
        forces = multipliers * norms
        forces = np.maximum(forces, (opposed * forces).max(axis=1))
        forces = np.maximum(
            forces, _LEAST_PRICE * norms[: self.objectives].max() * (norms > 1e-300)
        )
        return np.asarray(forces / norms)[self.objectives :]

    def _opposed(self, jacobian: Array) -> tuple[Array, Mask]:
        """Return the lengths of the rows, and which pairs of constraints face each other."""
        norms = np.maximum(self.sizes(jacobian), 1e-300)
        normals = jacobian / norms[:, None]
        normals[: self.objectives] = normals[self.overlooked] = 0.0
        return norms, normals @ normals.T < _OPPOSED**2 / 2 - 1
