"""The iterations of SQP (Nocedal and Wright, Numerical Optimization, Algorithm 18.3).

F   the outputs at x: objectives and constraints. J is their Jacobian.
l   the multipliers, so that l J is the gradient of the Lagrangian
s   the step that was taken, and y the change of l J over it
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.jacobian import Differences
from optuna_swarm.algorithms.local.method import Steps
from optuna_swarm.algorithms.local.noise import Sounding
from optuna_swarm.algorithms.local.sqp.program import Program
from optuna_swarm.algorithms.local.sqp.step import Model, StepSearch
from optuna_swarm.algorithms.local.sqp.subproblem import Step
from optuna_swarm.algorithms.notes import StopReason

_MARGIN, _LEAST_MARGIN = 1e-7, 1e-14  # Optuna allows no violation: of the step, and on the cube
_PENALTY = 1.2  # times its multiplier; above 1, the merit's minimum is the programme's
_JOINED = 0.02  # a descent this near to a known optimum has joined it
_RUNNER_UP_TOLERANCE = 1e-4  # of the distance in value to the best known optimum
_HOPELESS = 1e-3  # a step that can remove only this share of the violation
_STEPS_LEFT = 3  # all further steps are taken to gain this many times what the next one will
_SOFTENING = 0.2  # of the Hessian, after a step that met no curvature


class Descent:
    """The state of the iterations. ``here`` may be infeasible after ``best`` has been feasible.

    It gives up, as at a known optimum, once it is unlikely to end below ``ceiling``.
    """

    def __init__(
        self,
        program: Program,
        probes: Differences,
        start: Observation,
        known: Sequence[Observation],
        tolerance: float,
        first_step: float,
        ceiling: float = math.inf,
    ) -> None:
        self.here = self.best = start
        self.model: Model | None = None
        """The last one that was solved."""
        self._program, self._probes, self._tolerance = program, probes, tolerance
        self._known = [seen for seen in known if program.read(seen) is not None]
        self._penalties = np.zeros(len(start.constraints))
        self._hessian: Hessian | None = None
        self._is_fresh = True  # the Hessian has not been updated yet
        self._first_step, self._radius, self._moved = first_step, 1.0, 1.0
        self._ceiling = ceiling
        self._slow = 0  # steps in a row that hardly gained

    def run(self, sounding: Sounding) -> Steps[StopReason]:
        probes = self._probes
        jacobian = yield from probes.first(self.here, sounding)
        while jacobian is not None:
            before = self.here
            result = yield from self._iterate(jacobian)
            if isinstance(result, StopReason):
                if result is StopReason.KNOWN or not (
                    yield from self._has_excuse(jacobian, result)
                ):
                    is_false = result is StopReason.CONVERGED and self.best.violation
                    return StopReason.STALLED if is_false else result
                self._hessian, self._slow, self._radius = None, 0, max(self._radius, 0.1)
                self._moved = max(self._moved, 1e-3)
                jacobian = yield from probes.jacobian(self.here)
            elif self.here is not before:
                if self._has_joined():
                    return StopReason.KNOWN
                following = yield from probes.jacobian(self.here)
                if following is not None and result.is_consistent:
                    s = (self.here.x - before.x)[probes.free]
                    self._learn(s, result.multipliers @ (following - jacobian))
                jacobian = following
        return StopReason.STALLED

    def _iterate(self, jacobian: Array) -> Steps[Step | StopReason]:
        """Take a step and return it, or say why none is left. A failed one may be tried anew."""
        program, here, negligible = self._program, self.here, self._negligible(jacobian)
        self.model = model = self._model(jacobian)
        is_level = ~jacobian.any(axis=1) & (model.values > 0)
        if is_level[program.objectives :].any():  # it is broken, and shows no way to mend it
            return StopReason.ROUGH
        if (step := model.solve()) is None:
            return StopReason.STALLED
        length = float(np.abs(step.p).max())
        if length < 1e-4 * self._moved and self._moved > _LEAST_MARGIN / _MARGIN:
            self._moved = length  # the margins were those of a far longer step
            return step
        value = program.value(model.values)
        fall = max(value - program.value(model.predict(step.p)), 0.0)
        if value - _STEPS_LEFT * fall > self._ceiling:
            return StopReason.KNOWN
        wanted = _PENALTY * program.prices(step.multipliers, jacobian)
        self._penalties = np.maximum(wanted, (wanted + self._penalties) / 2)  # Powell's rule
        search = StepSearch(model, step, self._penalties, here, self._probes)
        if not step.is_consistent:
            self._penalties = np.zeros_like(wanted)  # those multipliers are the slacks' price
            owed = search.merit(here) - value
            if search.predicted < _HOPELESS * owed:
                return StopReason.STALLED
        is_settled = search.predicted <= negligible and not (here.violation or self._is_fresh)
        if is_settled or length < _LEAST_MARGIN or self._slow >= 3:
            return StopReason.CONVERGED

        found = yield from search.run(negligible)
        self.best = min([self.best, *search.visited], key=program.rank)
        if found is None:
            if self._is_fresh or search.is_blocked or self._moved < 1e-6:
                is_near = self._moved < 1e-4 or search.predicted <= 100 * negligible
                return (
                    StopReason.CONVERGED
                    if is_near and not search.is_blocked
                    else StopReason.STALLED
                )
            self._hessian = None
            return step
        self.here, self._moved = found, float(np.abs(found.x - here.x)[self._probes.free].max())
        self._radius = min(max(3 * self._moved, 0.5 * self._radius * search.is_whole), 1.0)
        gain = search.merit(here) - search.merit(found)
        self._slow = self._slow + 1 if gain <= negligible else 0
        return step

    def _has_excuse(self, jacobian: Array, outcome: StopReason) -> Steps[bool]:
        """Tell whether J was at fault for the stop, and a better one can be had."""
        overlooked = self._program.overlooked
        if overlooked.any() and outcome is StopReason.STALLED:
            overlooked[:] = False
            return True
        is_reported = len(self._probes.missing(self.here)) < jacobian.shape[1]
        if outcome is StopReason.CONVERGED and not is_reported:
            return False
        is_faulty = yield from self._probes.check(self.here, jacobian)
        overlooked &= not is_faulty
        return is_faulty

    def _model(self, jacobian: Array) -> Model:
        program, x = self._program, self.here.x[self._probes.free]
        norms = program.sizes(jacobian)
        if self._hessian is None:
            slope = norms[: program.objectives].max() or 1.0
            length = min(self._first_step, max(10 * self._moved, 1e-6))
            self._hessian, self._is_fresh = Hessian(np.full(len(x), slope / length)), True
        margins = norms * (_MARGIN * self._moved + _LEAST_MARGIN) + 3 * self._probes.noise
        values, curvature = program.at(self.here), self._hessian.matrix
        return Model(program, x, values, jacobian, curvature, self._radius, margins)

    def _learn(self, s: Array, y: Array) -> None:
        if self._hessian is None:
            return
        if self._is_fresh and s @ y > 0:
            self._hessian = Hessian(np.full(len(s), 0.5 * (s @ y) / (s @ s)))
        if s @ y > 1e-4 * s @ self._hessian.matrix @ s:
            self._hessian.update(s, y)
        else:  # optima often lie at vertices, to which a linear programme goes in one step
            self._hessian.matrix *= _SOFTENING
        self._is_fresh = False

    def _negligible(self, jacobian: Array) -> float:
        """Return the gain that is not worth another iteration."""
        program = self._program
        value = program.value(program.at(self.here))
        behind = value - min((program.rank(seen)[1] for seen in self._known), default=value)
        floor = 1e-16 * program.sizes(jacobian)[0] + self._probes.noise[0]
        return float(max(self._tolerance * abs(value), _RUNNER_UP_TOLERANCE * behind, floor))

    def _has_joined(self) -> bool:
        here, program = self.here, self._program
        merit = program.merit(program.at(here), self._penalties)
        return any(
            math.hypot(*(here.x - seen.x)[here.active & seen.active]) < _JOINED
            and program.rank(seen)[1] <= merit
            for seen in self._known
        )
