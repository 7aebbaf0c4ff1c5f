"""BFGS as a local method: it gets feasible, descends, and checks where it has ended."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Mask, Observation
from optuna_swarm.algorithms.local.bfgs.descent import BFGSState
from optuna_swarm.algorithms.local.bfgs.objective import LocalObjective
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.hessian import definite
from optuna_swarm.algorithms.local.method import Result, Steps, Surroundings
from optuna_swarm.algorithms.local.stopping import JOINED, StoppingRule
from optuna_swarm.algorithms.notes import StopReason


@dataclass(frozen=True)
class BFGS:
    tolerance: float
    initial_step: float
    renews: bool = False
    """Whether the guess at the curvature is renewed, which the published method does not do."""

    @property
    def name(self) -> str:
        return "renewed-bfgs/2" if self.renews else "bfgs/3"

    def suits(self, start: Observation) -> bool:
        return True

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        spread, known = surroundings.spread, surroundings.known
        evaluator = Evaluator(free, surroundings.known_constraints)
        objective = LocalObjective(evaluator, restoring=start.violation > 0)
        rule = StoppingRule(self.tolerance, known, _merit)
        state = BFGSState(
            objective, rule, start, self.initial_step, surroundings.width, self.renews
        )
        if objective.restoring:
            outcome = yield from state.run(spread)
            if state.here.violation > 0:
                return Result(outcome, state.here)
            state.objective, spread = (objective := LocalObjective(evaluator)), None
        elif surroundings.curvature is not None:
            state.estimate = definite(surroundings.curvature[np.ix_(free, free)])
        outcome = yield from state.run(spread)
        if outcome in (StopReason.CONVERGED, StopReason.STALLED) and (
            yield from objective.is_misled(state.here, self.tolerance)
        ):
            objective.differences.trusted = False
            outcome = yield from state.run(spread)
        margin = 10 * state.negligible() + 1e-6 * abs(start.merit - state.here.merit)
        peers = [optimum for optimum in known if abs(optimum.merit - state.here.merit) <= margin]
        if outcome is StopReason.CONVERGED and (yield from self._is_flat(state, peers, margin)):
            outcome = StopReason.FLAT
        return Result(outcome, state.here)

    def _is_flat(self, state: BFGSState, peers: list[Observation], margin: float) -> Steps[bool]:
        """Where a known optimum is as good, step toward it and see if a descent comes back."""
        if not peers:
            return False
        objective, end, free = state.objective, state.here, state.objective.free
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= JOINED:
            return True
        seen = yield from objective.evaluator.step(end, end.x[free] + offset * JOINED / distance)
        if seen is None or seen.violation > 0:
            return False
        rule = StoppingRule(self.tolerance, [end], _merit, 0.2 * JOINED)
        back = BFGSState(objective, rule, seen, self.initial_step, state.width)
        if seen.merit > end.merit + margin and (yield from back.run(None)) is StopReason.KNOWN:
            return False
        return back.here.merit <= end.merit + margin


def _merit(seen: Observation) -> float:
    return seen.merit
