"""Sequential quadratic programming (Nocedal and Wright, Numerical Optimization, Algorithm 18.3).

A search descends in the floats. It then tries other integers, each with a descent of its own.

F   the outputs at x: objectives and constraints. J is their Jacobian.
l   the multipliers, so that l J is the gradient of the Lagrangian
s   the step that was taken, and y the change of l J over it
"""

from __future__ import annotations

import math
from collections import deque
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.base import (
    FINEST,
    Lattice,
    Result,
    Steps,
    StoppingRule,
    Surroundings,
)
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.noise import SmoothnessTest, test_smoothness
from optuna_swarm.algorithms.local.sqp_integers import Neighbourhood
from optuna_swarm.algorithms.local.sqp_step import NonlinearProgram, QPModel, QPStep, StepSearch
from optuna_swarm.algorithms.notes import StopReason

# The first step is longer than that of BFGS, because constraints cut it short at no cost.
_FIRST_STEP_FACTOR = 5
_INTEGER_COMPARISON_TOLERANCE = 1e-5
# Each integer costs eight quadratic programmes a move.
_MOST_INTEGERS = 30
_MOST_FAILED_INTEGER_MOVES = 5

# Optuna allows no violation, so a step aims inside the constraints: by a share of the last step's
# length, by a least distance, and by some deviations of the noise (fewer if that is loud).
_MARGIN_SHARE, _LEAST_MARGIN = 1e-7, 1e-14
_MARGIN_DEVIATIONS, _LOUD_MARGIN_DEVIATIONS = 3, 1.5
# With penalties above the multipliers, the minimum of the merit solves the programme.
_PENALTY_FACTOR = 1.2
# A descent stalls if its step can remove less than this share of the violation.
_LEAST_VIOLATION_REMOVED = 1e-3
# All further steps together are assumed to gain this many times what the next one will.
_REMAINING_GAIN_FACTOR = 3
# Under loud noise, any one stop may be chance.
_STOPS_UNDER_LOUD_NOISE = 3
_REMEMBERED_STEPS_PER_PARAMETER = 3
# Directions that no step has tried get this share of the last step's curvature.
_GUESS_SHARE = 0.5
# Noisy probes cannot resolve a curvature below this share of the largest.
_LEAST_CURVATURE_SHARE = 1e-3
# The Hessian is multiplied by this after a step that met no curvature.
_SOFTENING = 0.2


@dataclass(frozen=True)
class SQP:
    name: ClassVar[str] = "sqp/2"
    tolerance: float
    initial_step: float

    def suits(self, start: Observation) -> bool:
        return bool(start.constraints) or len(start.values) > 1

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        search = _Descents(self, start, free, surroundings)
        if search.program.read(start) is None:
            return Result(StopReason.STALLED, start)
        test = yield from search.test_smoothness(start)
        if not test.is_smooth:
            return Result(StopReason.ROUGH, start)
        descent = search.descent(start, self.tolerance)
        outcome = yield from descent.run(test)
        lattice = None if surroundings.goal or outcome is StopReason.KNOWN else surroundings.lattice
        if lattice and lattice.coordinates.sum() <= _MOST_INTEGERS:
            first = descent
            while better := (yield from search.move_integers(descent, lattice)):
                descent = better
            if descent is not first:
                descent = search.descent(descent.best, self.tolerance)
                outcome = yield from descent.run(SmoothnessTest(True))
        return Result(outcome, descent.best)


class _Descents:
    """What the descents of one search share."""

    def __init__(self, method: SQP, start: Observation, free: Mask, around: Surroundings) -> None:
        self._around = around
        self._evaluator = Evaluator(free, around.known_constraints)
        self.program = NonlinearProgram(start, self._evaluator, around.goal)
        self._probes = Differences(self.program, self._evaluator, around.width)
        self._first_step = min(_FIRST_STEP_FACTOR * method.initial_step, 10.0)
        self._tried: set[bytes] = set()

    def test_smoothness(self, start: Observation) -> Steps[SmoothnessTest]:
        spread = self._around.spread
        if spread is None or not self._probes.missing(start).any():
            return SmoothnessTest(True)
        test = yield from test_smoothness(self._evaluator, start, spread, self._around.goal)
        trial = test.probe
        # An objective may be level for good reason, as when any feasible point will do.
        if trial and trial.values == start.values and trial.violation != start.violation:
            return test._replace(is_smooth=True)
        return test

    def descent(self, start: Observation, tolerance: float, ceiling: float = math.inf) -> SQPState:
        program = self.program
        known = [trial for trial in self._around.known if program.read(trial) is not None]
        rule = StoppingRule(max(tolerance, FINEST), known, lambda trial: program.rank(trial)[1])
        return SQPState(program, self._probes, rule, start, self._first_step, ceiling)

    def move_integers(self, last: SQPState, lattice: Lattice) -> Steps[SQPState | None]:
        """Return a descent with other integers that ends better, if one is found."""
        here, program = last.best, self.program
        if last.model is None:
            return None
        self._tried.add(here.x[lattice.coordinates].round(9).tobytes())
        around = Neighbourhood(last.model, here, self._evaluator, lattice)
        yield from around.probe()
        failures = 0
        for point in around.candidates():
            if (key := point[lattice.coordinates].round(9).tobytes()) in self._tried:
                continue
            self._tried.add(key)
            trial = yield from around.visit(point)
            if trial and program.read(trial) is not None and (trial.active == here.active).all():
                ceiling = math.inf if here.violation else here.merit
                descent = self.descent(trial, _INTEGER_COMPARISON_TOLERANCE, ceiling)
                yield from descent.run(SmoothnessTest(True))
                if program.rank(descent.best) < program.rank(here):
                    return descent
            if (failures := failures + 1) == _MOST_FAILED_INTEGER_MOVES:
                break
        return None


class SQPState:
    """The state of the iterations. ``here`` may be infeasible after ``best`` has been feasible.

    The descent gives up, as at a known optimum, once it is unlikely to end below ``ceiling``.
    """

    def __init__(
        self,
        program: NonlinearProgram,
        probes: Differences,
        rule: StoppingRule,
        start: Observation,
        first_step: float,
        ceiling: float = math.inf,
    ) -> None:
        self.here = self.best = self._start = start
        self.model: QPModel | None = None
        """The last quadratic programme that was solved."""
        self._program = program
        self._probes = probes
        self._rule = rule
        self._penalties = np.zeros(program.constraints)
        self._hessian: Hessian | None = None
        memory = _REMEMBERED_STEPS_PER_PARAMETER * int(probes.free.sum())
        self._steps: deque[tuple[Array, Array]] = deque(maxlen=memory)
        """s and the change of J over it, since the Hessian was last guessed."""
        self._first_step = first_step
        self._radius = self._moved = 1.0
        self._ceiling = ceiling
        self._stops = 0

    def run(self, test: SmoothnessTest) -> Steps[StopReason]:
        probes = self._probes
        settled = None
        jacobian = yield from probes.first_jacobian(self.here, test)
        while jacobian is not None:
            before = self.here
            result = yield from self._iterate(jacobian)
            if isinstance(result, StopReason):
                if result is StopReason.STALLED and self.here is settled:
                    result = StopReason.CONVERGED  # a better J has found nothing better either
                if not (yield from self._retry_with_better_jacobian(jacobian, result)):
                    is_infeasible = result is StopReason.CONVERGED and self.best.violation
                    return StopReason.STALLED if is_infeasible else result
                is_settled = result is StopReason.CONVERGED and not probes.lengths.is_loud
                settled = self.here if is_settled else None
                self._hessian = None
                self._rule.slow_steps = 0
                self._radius = max(self._radius, 0.1)
                self._moved = max(self._moved, 1e-3)
                jacobian = yield from probes.jacobian(self.here)
            elif self.here is not before:
                merit = self._program.merit(self._program.at(self.here), self._penalties)
                if self._rule.has_joined(self.here, merit):
                    return StopReason.KNOWN
                following = yield from probes.jacobian(self.here)
                if following is not None and result.is_consistent:
                    s = (self.here.x - before.x)[probes.free]
                    self._learn(s, following - jacobian, result.multipliers)
                jacobian = following
        return StopReason.STALLED

    def _iterate(self, jacobian: Array) -> Steps[QPStep | StopReason]:
        """Return the step, or why none is left. If ``here`` stays, call again with the same J."""
        program, here = self._program, self.here
        self.model = model = self._model(jacobian)
        is_level = ~jacobian.any(axis=1) & (model.values > 0)
        if is_level[program.objectives :].any():  # a violated constraint has no slope
            return StopReason.ROUGH
        if (step := model.solve()) is None:
            return StopReason.STALLED
        length = float(np.abs(step.p).max())
        is_loud = self._probes.lengths.is_loud
        merit_noise = math.hypot(*step.multipliers * self._probes.lengths.noise)
        negligible = self._negligible(jacobian, merit_noise / 2)
        if length < 1e-4 * self._moved and self._moved > _LEAST_MARGIN / _MARGIN_SHARE:
            self._moved = length  # the margins were those of a far longer step
            return step
        value = program.value(model.values)
        fall = max(value - program.value(model.predict(step.p)), 0.0)
        if value - _REMAINING_GAIN_FACTOR * fall > self._ceiling:
            return StopReason.KNOWN
        wanted = _PENALTY_FACTOR * program.prices(step.multipliers, jacobian)
        self._penalties = np.maximum(wanted, (wanted + self._penalties) / 2)  # Powell's rule
        search = StepSearch(model, step, self._penalties, here, self._probes)
        if not step.is_consistent:
            self._penalties = np.zeros_like(wanted)  # the multipliers only price the slacks
            penalty = search.merit(here) - value
            if search.predicted < _LEAST_VIOLATION_REMOVED * penalty:
                return StopReason.STALLED
        if search.predicted <= negligible and self._steps and not here.violation:
            return StopReason.CONVERGED
        if length < _LEAST_MARGIN or self._rule.has_slowed:
            is_over = not is_loud or search.predicted <= 3 * merit_noise
            return StopReason.CONVERGED if is_over else StopReason.STALLED

        found = yield from search.run(negligible, merit_noise * is_loud)
        self.best = min([self.best, *search.visited], key=program.rank)
        if found is None:
            if self._steps and not search.is_blocked and self._moved >= 1e-6:
                self._hessian = None
                return step
            is_near = self._moved < 1e-4 or search.predicted <= 100 * negligible
            is_over = is_near and not (search.is_blocked or is_loud)
            return StopReason.CONVERGED if is_over else StopReason.STALLED
        self.here = found
        self._moved = float(np.abs(found.x - here.x)[self._probes.free].max())
        self._radius = min(max(3 * self._moved, 0.5 * self._radius * search.is_whole), 1.0)
        if is_loud:  # J is then so expensive that the full step is always worth a trial
            self._radius = 1.0
        gain = search.merit(here) - search.merit(found)
        self._rule.count(is_slow=gain <= negligible)
        return step

    def _retry_with_better_jacobian(self, jacobian: Array, outcome: StopReason) -> Steps[bool]:
        """Tell whether J was at fault for the stop, and a better one can be had."""
        if outcome is StopReason.KNOWN:
            return False
        overlooked = self._program.overlooked
        if overlooked.any() and outcome is StopReason.STALLED:
            overlooked[:] = False
            return True
        if self._probes.lengths.is_loud and self.here is not self._start:
            self._stops += 1
            return self._stops < _STOPS_UNDER_LOUD_NOISE
        is_verified = self._probes.checked and self._probes.missing(self.here).all()
        if outcome is StopReason.CONVERGED and is_verified:
            return False
        has_failed = outcome is StopReason.STALLED
        is_faulty = yield from self._probes.check(self.here, jacobian, has_failed=has_failed)
        overlooked &= not is_faulty
        return is_faulty

    def _model(self, jacobian: Array) -> QPModel:
        program, x = self._program, self.here.x[self._probes.free]
        norms = program.sizes(jacobian)
        if self._hessian is None:
            slope = norms[: program.objectives].max() or 1.0
            length = min(self._first_step, max(10 * self._moved, 1e-6))
            self._hessian = Hessian(np.full(len(x), slope / length))
            self._steps.clear()
        lengths = self._probes.lengths
        margins = norms * (_MARGIN_SHARE * self._moved + _LEAST_MARGIN)
        deviations = _LOUD_MARGIN_DEVIATIONS if lengths.is_loud else _MARGIN_DEVIATIONS
        margins += deviations * lengths.noise
        values, curvature = program.at(self.here), self._hessian.matrix
        return QPModel(program, x, values, jacobian, curvature, self._radius, margins)

    def _learn(self, s: Array, change: Array, multipliers: Array) -> None:
        """Build the Hessian anew for the current multipliers.

        Earlier ones may have been far off, or 0. Where all curvature is the constraints', a matrix
        that keeps them is too flat, and the steps zigzag along the boundary.
        """
        if self._hessian is None:
            return
        y = multipliers @ change
        assumed = s @ self._hessian.matrix @ s
        error = 2 * self._probes.lengths.slope_error(s, multipliers)
        is_noise = abs(s @ y) < error
        self._steps.append((s, change * (not is_noise)))
        if is_noise:  # all that is known is that the curvature is no higher
            self._hessian.matrix *= np.clip(error / assumed, _SOFTENING, 1.0)
        elif s @ y > 0 and self._probes.axis_curvatures is not None:
            # Central differences measure the curvature better than older, noisy steps do.
            diagonal = np.abs(multipliers @ self._probes.axis_curvatures)
            diagonal = diagonal.clip(_LEAST_CURVATURE_SHARE * diagonal.max() + 1e-300)
            self._hessian = Hessian(diagonal * min(1.0, s @ y / (diagonal * s @ s)), [(s, y)])
        elif s @ y > 1e-4 * assumed:
            pairs = ((s, multipliers @ change) for s, change in self._steps)
            guess = np.full(len(s), _GUESS_SHARE * (s @ y) / (s @ s))
            self._hessian = Hessian(guess, ((s, y) for s, y in pairs if s @ y > 0))
        else:  # optima often lie at vertices, to which a linear programme goes in one step
            self._hessian.matrix *= _SOFTENING

    def _negligible(self, jacobian: Array, merit_noise: float) -> float:
        """Return the gain that is not worth another iteration."""
        program = self._program
        floor = 1e-16 * program.sizes(jacobian)[0] + merit_noise
        return self._rule.negligible(program.value(program.at(self.here)), float(floor))
