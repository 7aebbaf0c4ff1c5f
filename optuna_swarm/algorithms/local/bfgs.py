"""Box-constrained BFGS that asks for its evaluations instead of making them.

A descent is a generator. It yields a batch of points and is sent their observations, so it is a
pure function of its start and of stored trials, and any worker can replay it.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.hessian import Hessian
from optuna_swarm.algorithms.line_search import Sample, next_step
from optuna_swarm.algorithms.probes import Prober, Steps

_SHORTEST_STEP = 1e-11
_LINE_TRIALS = 8
_PATIENCE = 0.1  # of a line search; shared out over the trials that the next gradient will cost
_NUDGE = 0.02  # a descent this near to a known optimum has joined it
_RUNNER_UP_TOLERANCE = 1e-4  # of the distance in value to the best known optimum


class Outcome(StrEnum):
    """Why a descent ended. The values are stored."""

    CONVERGED = "converged"
    FLAT = "flat"  # in the same valley or plateau as a known optimum
    KNOWN = "known"  # at a known optimum
    STALLED = "stalled"  # before failing or infeasible trials, or at a ridge
    ROUGH = "rough"  # the objective is noisy or piecewise constant


@dataclass(frozen=True)
class BFGSSettings:
    tolerance: float
    initial_step: float


class Descent(Prober):
    """One local search from ``start`` over the coordinates ``free``.

    ``spread`` is the typical difference between values across the box; if it is not None, the
    descent first tests whether the objective is smooth. ``known`` are optima to keep away from.
    """

    def __init__(
        self,
        settings: BFGSSettings,
        start: Observation,
        free: Mask,
        spread: float | None = None,
        known: Sequence[Observation] = (),
    ) -> None:
        super().__init__(start, free)
        self._settings = settings
        self._spread = spread
        self._known = known
        self._joining = _NUDGE
        self._radius = 1.0  # caps the first step of a line search
        self._blocked = False

    def run(self) -> Steps[Outcome]:
        if not (self.here.usable and self._free.any()):  # the space has changed under the search
            return Outcome.STALLED
        first = self.here.merit
        if self._restoring:
            outcome = yield from self._descend()
            if self.here.violation > 0:
                return outcome
            self._restoring, self._hessian, self._spread = False, None, None
        outcome = yield from self._descend()
        has_stopped = outcome in (Outcome.CONVERGED, Outcome.STALLED)
        if has_stopped and (yield from self._is_misled(self._settings.tolerance)):
            self._trusted, self._hessian = False, None
            outcome = yield from self._descend()
        if outcome is Outcome.CONVERGED and (yield from self._is_in_known_valley(first)):
            return Outcome.FLAT
        return outcome

    def _descend(self) -> Steps[Outcome]:
        if not (yield from self._is_smooth(self._spread)):
            return Outcome.ROUGH
        g = yield from self._gradient()
        scales = np.ones(len(self._oblique)) if g is None else (yield from self._scales(g))
        moved, fresh, slow = math.inf, self._hessian is None, 0
        while g is not None:
            before, x = self.here, self.here.x[self._free]
            pull = np.where(((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0)), 0.0, g)
            if not g.any() and moved == math.inf and np.isnan(self._reported(before)).all():
                return Outcome.ROUGH
            if not pull.any():
                return Outcome.CONVERGED
            if self._hessian is None:
                length = min(self._settings.initial_step, 10 * moved)
                self._hessian = Hessian(scales * math.hypot(*pull / scales) / length)
            p = self._hessian.step(x, g)
            negligible = self._negligible()
            if not fresh and max(-float(g @ p), self._gain * 0.01) <= negligible:
                return Outcome.CONVERGED

            yield from self._line_search(p, g)
            if self.here is before:
                if fresh or self._blocked or moved < 1e-8:
                    near = moved < 1e-4 or -(g @ p) <= negligible
                    return Outcome.CONVERGED if near and not self._blocked else Outcome.STALLED
                self._hessian, fresh = None, True
                continue
            s = self.here.x[self._free] - x
            moved, self._gain = np.abs(s).max(), self._value(before) - self._value(self.here)
            self._radius = min(max(3 * moved, min(0.5 * self._radius, 0.15)), 0.5)
            if self._restoring and self.here.violation == 0:
                return Outcome.CONVERGED
            if any(self._has_joined(optimum) for optimum in self._known):
                return Outcome.KNOWN
            slow = slow + 1 if self._gain <= negligible or moved < 1e-9 else 0
            if slow >= 3:
                return Outcome.STALLED if self._blocked else Outcome.CONVERGED

            previous, g = g, (yield from self._gradient())
            if g is not None:
                y = g - previous
                if fresh and s @ y > 0:
                    # The first step meets the highest curvature. Taking the others as lower
                    # saves iterations and costs line steps, which pays if gradients are dear.
                    share = 0.1 if np.isnan(self._reported(self.here)).any() else 1.0
                    self._hessian = Hessian(scales * share * (s @ y) / (scales * s @ s))
                self._hessian.update(s, y)
                fresh = False
        return Outcome.STALLED

    def _line_search(self, p: Array, g: Array) -> Steps[None]:
        """Move ``here`` to the best point found along ``p``."""
        origin, x = self.here, self.here.x[self._free]
        reach = float(np.abs(p).max())
        self._blocked = False
        if not reach > 0:
            return
        room = np.where(p > 0, 1 - x, x)[p != 0] / np.abs(p[p != 0])
        longest = max(float(np.minimum(room, 1e12).max()), 1.0)
        samples = [Sample(0.0, self._value(origin), float(g @ p))]
        probes = np.isnan(self._reported(origin)).sum()
        step: float | None = min(1.0, self._radius / reach)
        while step is not None and step * reach > _SHORTEST_STEP and len(samples) <= _LINE_TRIALS:
            (seen,) = yield self._batch("line", [(x + step * p).clip(0.0, 1.0)])
            if seen is None or (seen.violation > 0 and not self._restoring):
                self._blocked = True
                samples.append(Sample(step, math.inf))
            else:
                slope = self._reported(seen) @ np.where(np.abs(x + step * p - 0.5) > 0.5, 0, p)
                samples.append(Sample(step, self._value(seen), float(slope)))
                if self._value(seen) < self._value(self.here):
                    self.here = seen
                if self._restoring and seen.violation == 0:
                    return
            step = next_step(samples, longest, _PATIENCE / (1 + probes))
            if self.here is origin and step and -step * samples[0].slope < self._rounding():
                return

    def _is_in_known_valley(self, first: float) -> Steps[bool]:
        """Where a known optimum is as good, step toward it and see if a descent comes back."""
        end, free = self.here, self._free
        margin = 10 * self._negligible() + 1e-6 * abs(first - end.merit)
        peers = [known for known in self._known if abs(known.merit - end.merit) <= margin]
        if not peers:
            return False
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= _NUDGE:
            return True
        (seen,) = yield self._batch("line", [end.x[free] + offset * _NUDGE / distance])
        if seen is None or seen.violation > 0:
            return False
        back = Descent(self._settings, seen, free, known=[end])
        back._trusted, back._joining = self._trusted, 0.2 * _NUDGE
        if seen.merit > end.merit + margin and (yield from back._descend()) is Outcome.KNOWN:
            return False
        return back.here.merit <= end.merit + margin

    def _has_joined(self, optimum: Observation) -> bool:
        shared = self.here.active & optimum.active
        distance = math.hypot(*(self.here.x - optimum.x)[shared])
        return distance < self._joining and optimum.merit <= self.here.merit

    def _negligible(self) -> float:
        """Return the gain that is not worth another iteration."""
        value = self._value(self.here)
        behind = value - min((known.merit for known in self._known), default=value)
        gap = 0.0 if self._restoring else _RUNNER_UP_TOLERANCE * behind
        return max(self._settings.tolerance * abs(value), gap, 1e-30)
