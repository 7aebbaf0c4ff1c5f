"""Box-constrained BFGS (Nocedal and Wright, Numerical Optimization, Algorithm 6.1).

x   the free coordinates of the current point, and g the gradient there
p   the direction, from ``hessian``; its length comes from ``line_search``
s   the step that was taken, and y the change of g over it
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local import differences
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.line_search import search_line
from optuna_swarm.algorithms.local.method import Result, Steps, Surroundings
from optuna_swarm.algorithms.local.target import Target
from optuna_swarm.algorithms.notes import Outcome

_JOINED = 0.02  # a descent this near to a known optimum has joined it
_RUNNER_UP_TOLERANCE = 1e-4  # of the distance in value to the best known optimum


@dataclass(frozen=True)
class BFGS:
    name: ClassVar[str] = "bfgs/1"
    tolerance: float
    initial_step: float

    def suits(self, start: Observation) -> bool:
        return True

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        spread, known = surroundings.spread, surroundings.known
        descent = _Descent(self, Target(free, restoring=start.violation > 0), start, known)
        if descent.target.restoring:
            outcome = yield from descent.run(spread)
            if descent.here.violation > 0:
                return Result(outcome, descent.here)
            descent.target, spread = Target(free), None
        outcome = yield from descent.run(spread)
        if outcome in (Outcome.CONVERGED, Outcome.STALLED) and (
            yield from differences.is_misled(descent.target, descent.here, self.tolerance)
        ):
            descent.target = replace(descent.target, trusted=False)
            outcome = yield from descent.run(spread)
        if outcome is Outcome.CONVERGED and (yield from self._is_in_known_valley(descent, start)):
            outcome = Outcome.FLAT
        return Result(outcome, descent.here)

    def _is_in_known_valley(self, descent: _Descent, start: Observation) -> Steps[bool]:
        """Where a known optimum is as good, step toward it and see if a descent comes back."""
        target, end, free = descent.target, descent.here, descent.target.free
        margin = 10 * descent.negligible() + 1e-6 * abs(start.merit - end.merit)
        peers = [known for known in descent.known if abs(known.merit - end.merit) <= margin]
        if not peers:
            return False
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= _JOINED:
            return True
        (seen,) = yield target.batch("line", end, [end.x[free] + offset * _JOINED / distance])
        if seen is None or seen.violation > 0:
            return False
        back = _Descent(self, target, seen, [end], joined=0.2 * _JOINED)
        if seen.merit > end.merit + margin and (yield from back.run(None)) is Outcome.KNOWN:
            return False
        return back.here.merit <= end.merit + margin


@dataclass
class _Descent:
    """The state of the iterations. ``here`` is the best trial so far."""

    method: BFGS
    target: Target
    here: Observation
    known: Sequence[Observation]
    joined: float = _JOINED
    radius: float = 1.0
    """Caps the first step of a line search."""
    gain: float = 0.0
    """Of the last iteration."""

    def run(self, spread: float | None) -> Steps[Outcome]:
        if not (yield from differences.is_smooth(self.target, self.here, spread)):
            return Outcome.ROUGH
        g = yield from differences.gradient(self.target, self.here, None, self.gain)
        if g is None:
            return Outcome.STALLED
        scales = yield from differences.relative_curvatures(self.target, self.here, g)
        if not g.any() and np.isnan(self.target.reported(self.here)).all():
            return Outcome.ROUGH
        return (yield from self._iterate(g, scales))

    def _iterate(self, g: Array, scales: Array) -> Steps[Outcome]:
        target, hessian = self.target, None
        moved, fresh, slow = math.inf, True, 0  # a fresh Hessian has not been updated yet
        while (slope := _unblocked(x := self.here.x[target.free], g)).any():
            if hessian is None:
                length = min(self.method.initial_step, 10 * moved)
                hessian = Hessian(scales * math.hypot(*slope / scales) / length)
            before, p, negligible = self.here, hessian.step(x, g), self.negligible()
            if not fresh and max(-float(g @ p), self.gain * 0.01) <= negligible:
                break

            self.here, blocked = yield from search_line(target, before, p, g, self.radius)
            if self.here is before:
                if fresh or blocked or moved < 1e-8:
                    near = moved < 1e-4 or -(g @ p) <= negligible
                    return Outcome.CONVERGED if near and not blocked else Outcome.STALLED
                hessian, fresh = None, True
                continue
            s = self.here.x[target.free] - x
            moved, self.gain = np.abs(s).max(), target.value(before) - target.value(self.here)
            self.radius = min(max(3 * moved, min(0.5 * self.radius, 0.15)), 0.5)
            slow = slow + 1 if self.gain <= negligible or moved < 1e-9 else 0
            if outcome := self._outcome(slow, blocked):
                return outcome

            following = yield from differences.gradient(target, self.here, hessian, self.gain)
            if following is None:
                return Outcome.STALLED
            y, g = following - g, following
            if fresh and s @ y > 0:
                hessian = self._first_hessian(scales, s, y)
            hessian.update(s, y)
            fresh = False
        return Outcome.CONVERGED

    def _first_hessian(self, scales: Array, s: Array, y: Array) -> Hessian:
        # The first step meets the highest curvature. Taking the others as lower saves
        # iterations and costs line steps, which pays if gradients are dear.
        share = 0.1 if np.isnan(self.target.reported(self.here)).any() else 1.0
        return Hessian(scales * share * (s @ y) / (scales * s @ s))

    def _outcome(self, slow: int, blocked: bool) -> Outcome | None:
        """Return why to stop after a step, if at all. ``slow`` counts steps that hardly gained."""
        if self.target.restoring and self.here.violation == 0:
            return Outcome.CONVERGED
        if any(self._has_joined(optimum) for optimum in self.known):
            return Outcome.KNOWN
        if slow >= 3:
            return Outcome.STALLED if blocked else Outcome.CONVERGED
        return None

    def _has_joined(self, optimum: Observation) -> bool:
        shared = self.here.active & optimum.active
        distance = math.hypot(*(self.here.x - optimum.x)[shared])
        return distance < self.joined and optimum.merit <= self.here.merit

    def negligible(self) -> float:
        """Return the gain that is not worth another iteration."""
        value = self.target.value(self.here)
        behind = value - min((known.merit for known in self.known), default=value)
        # A loose tolerance may stop beside a saddle, so it is kept for where iterations are dear.
        is_dear = np.isnan(self.target.reported(self.here)).any()
        gap = 0.0 if self.target.restoring else _RUNNER_UP_TOLERANCE ** (2 - is_dear) * behind
        return max(self.method.tolerance * abs(value), gap, 1e-30)


def _unblocked(x: Array, g: Array) -> Array:
    """Return the gradient without the coordinates in which a wall stops the descent."""
    return np.where(((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0)), 0.0, g)
