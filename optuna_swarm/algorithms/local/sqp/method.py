"""SQP as a local method: a descent of the floats, and then moves of the integers."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

from optuna_swarm.algorithms.base import Mask, Observation
from optuna_swarm.algorithms.local import noise
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.method import Lattice, Result, Steps, Surroundings
from optuna_swarm.algorithms.local.sqp.descent import SQPState
from optuna_swarm.algorithms.local.sqp.integers import Neighbourhood
from optuna_swarm.algorithms.local.sqp.program import NonlinearProgram
from optuna_swarm.algorithms.local.stopping import FINEST, StoppingRule
from optuna_swarm.algorithms.notes import StopReason

_BOLDNESS = 5  # times BFGS's first step: constraints cut a long step short at no cost
_COMPARING = 1e-5  # the tolerance of descents that only compare integers
_MOST_INTEGERS = 30  # each costs eight quadratic programmes a move
_MOST_MISSES = 5  # moves of the integers in a row that turn out worse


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
                outcome = yield from descent.run(noise.SmoothnessTest(True))
        return Result(outcome, descent.best)


class _Descents:
    """What the descents of one search share."""

    def __init__(self, method: SQP, start: Observation, free: Mask, around: Surroundings) -> None:
        self._evaluator, self._around = Evaluator(free, around.known_constraints), around
        self.program = NonlinearProgram(start, self._evaluator, around.goal)
        self._probes = Differences(self.program, self._evaluator, around.width)
        self._first_step = min(_BOLDNESS * method.initial_step, 10.0)
        self._tried: set[bytes] = set()

    def test_smoothness(self, start: Observation) -> Steps[noise.SmoothnessTest]:
        spread = self._around.spread
        if spread is None or not self._probes.missing(start).any():
            return noise.SmoothnessTest(True)
        test = yield from noise.test_smoothness(self._evaluator, start, spread, self._around.goal)
        seen = test.probe
        # An objective may be level for good reason, as when any feasible point will do.
        is_restorable = seen and seen.values == start.values and seen.violation != start.violation
        return test._replace(is_smooth=True) if is_restorable else test

    def descent(self, start: Observation, tolerance: float, ceiling: float = math.inf) -> SQPState:
        program = self.program
        known = [seen for seen in self._around.known if program.read(seen) is not None]
        rule = StoppingRule(max(tolerance, FINEST), known, lambda seen: program.rank(seen)[1])
        return SQPState(program, self._probes, rule, start, self._first_step, ceiling)

    def move_integers(self, last: SQPState, lattice: Lattice) -> Steps[SQPState | None]:
        """Return a descent with other integers that ends better, if one is found."""
        here, program, misses = last.best, self.program, 0
        if last.model is None:
            return None
        self._tried.add(here.x[lattice.coordinates].round(9).tobytes())
        around = Neighbourhood(last.model, here, self._evaluator, lattice)
        yield from around.probe()
        for point in around.candidates():
            if (key := point[lattice.coordinates].round(9).tobytes()) in self._tried:
                continue
            self._tried.add(key)
            seen = yield from around.visit(point)
            if seen and program.read(seen) is not None and (seen.active == here.active).all():
                descent = self.descent(seen, _COMPARING, math.inf if here.violation else here.merit)
                yield from descent.run(noise.SmoothnessTest(True))
                if program.rank(descent.best) < program.rank(here):
                    return descent
            if (misses := misses + 1) == _MOST_MISSES:
                break
        return None
