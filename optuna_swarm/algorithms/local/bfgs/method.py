"""BFGS as a local method: it gets feasible, descends, and checks where it has ended."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from optuna_swarm.algorithms.base import Mask, Observation
from optuna_swarm.algorithms.local.bfgs import differences
from optuna_swarm.algorithms.local.bfgs.descent import JOINED, Descent
from optuna_swarm.algorithms.local.bfgs.target import Target
from optuna_swarm.algorithms.local.method import Result, Steps, Surroundings
from optuna_swarm.algorithms.notes import StopReason


@dataclass(frozen=True)
class BFGS:
    tolerance: float
    initial_step: float
    renews: bool = False
    """Whether the guess at the curvature is renewed, which the published method does not do."""

    @property
    def name(self) -> str:
        return "renewed-bfgs/1" if self.renews else "bfgs/2"

    def suits(self, start: Observation) -> bool:
        return True

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        spread, known = surroundings.spread, surroundings.known
        target, width = Target(free, restoring=start.violation > 0), surroundings.width
        descent = Descent(
            self.tolerance, self.initial_step, target, start, known, JOINED, width, self.renews
        )
        if descent.target.restoring:
            outcome = yield from descent.run(spread)
            if descent.here.violation > 0:
                return Result(outcome, descent.here)
            descent.target, spread = Target(free), None
        outcome = yield from descent.run(spread)
        if outcome in (StopReason.CONVERGED, StopReason.STALLED) and (
            yield from differences.is_misled(descent.target, descent.here, self.tolerance)
        ):
            descent.target = replace(descent.target, trusted=False)
            outcome = yield from descent.run(spread)
        if outcome is StopReason.CONVERGED and (
            yield from self._is_in_known_valley(descent, start)
        ):
            outcome = StopReason.FLAT
        return Result(outcome, descent.here)

    def _is_in_known_valley(self, descent: Descent, start: Observation) -> Steps[bool]:
        """Where a known optimum is as good, step toward it and see if a descent comes back."""
        target, end, free = descent.target, descent.here, descent.target.free
        margin = 10 * descent.negligible() + 1e-6 * abs(start.merit - end.merit)
        peers = [known for known in descent.known if abs(known.merit - end.merit) <= margin]
        if not peers:
            return False
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= JOINED:
            return True
        (seen,) = yield target.batch("line", end, [end.x[free] + offset * JOINED / distance])
        if seen is None or seen.violation > 0:
            return False
        back = Descent(
            self.tolerance, self.initial_step, target, seen, [end], 0.2 * JOINED, descent.width
        )
        if seen.merit > end.merit + margin and (yield from back.run(None)) is StopReason.KNOWN:
            return False
        return back.here.merit <= end.merit + margin
