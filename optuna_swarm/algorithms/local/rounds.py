"""The iterations of a descent that has several workers: one round of trials each.

z   the lead: the end of the quasi-Newton step p. It is probed before it is known to be good.
s   the step to z, and y the change of the gradient g over it

Without a gradient, the probes around z give that. With one, they give the curvature at z, up to
the whole Hessian (Byrd, Schnabel and Shultz, Math. Programming 42, 1988), and the remaining
workers try other lengths of p. With the whole Hessian, a lead that is no better may still be
stepped from, as the next step often returns to a curved valley further down (the watchdog of
Nocedal and Wright, Section 15.6).
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.base import ROUNDING, Steps
from optuna_swarm.algorithms.local.hessian import Hessian
from optuna_swarm.algorithms.local.line_search import LocalObjective

_LONGEST_ROUND = 3  # trials to a worker; beyond it, probing a bad lead wastes more than it saves
_SPARE_LENGTHS = (0.4, 2.0)
_CURVATURE_PROBE = 1e-4  # long enough for a gradient in float32
_DETOUR = 3  # rounds that may step from leads that are no better
_ENOUGH = 0.5  # of a spare step's gain, with which the lead is preferred for its probes
_MEMORY = 6  # steps for each parameter


class Station(NamedTuple):
    seen: Observation
    g: Array


def is_worthwhile(objective: LocalObjective, here: Observation, width: int) -> bool:
    return width > 1 and objective.price(here) < _LONGEST_ROUND * width and not objective.restoring


class Rounds:
    """``best`` is the best trial that has a gradient. The next step is from ``base``.

    ``shape`` is the Hessian up to a factor, which the ``length`` of the first step sets.
    """

    def __init__(
        self, objective: LocalObjective, start: Station, shape: Array, length: float, width: int
    ) -> None:
        self.best = self._base = start
        self.failures = 0
        """Rounds in a row without a gain."""
        self._objective, self._shape, self._radius = objective, shape, length
        self._hessian = Hessian(shape * math.hypot(*np.linalg.solve(shape, start.g)) / length)
        self._updates = self._detour = 0
        n, spare = len(shape), width - 1
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY * n)
        self._missing = objective.price(start.seen)
        self._curvatures = 0 if self._missing else n if n <= spare else max(spare - 1, 1)
        self._lengths = () if self._missing else _SPARE_LENGTHS[: spare - self._curvatures]

    def expected_gain(self) -> float:
        if not self._updates or self._base is not self.best:
            return math.inf
        p = self._step(self.best)
        return -float(self.best.g @ p) if min(np.abs(p).max(), self._radius) > ROUNDING else 0.0

    def take(self, gain: float) -> Steps[bool]:
        """Spend one round. Tell whether the probes could be evaluated."""
        objective, x = self._objective, self._x(self._base.seen)
        p = self._step(self._base)
        if not (reach := float(np.abs(p).max())) > 0:
            return False
        p *= min(1.0, self._radius / reach)
        z = (x + p).clip(0, 1)
        others = ((x + length * p).clip(0, 1) for length in self._lengths)
        steps = [z, *(other for other in others if (other != z).any())]
        answers, around = yield from objective.evaluator.step_and_probe(
            self.best.seen, steps, [self._offsets(z, gain)]
        )
        first, *rest = (seen if seen and not seen.violation else None for seen in answers)
        lead = None
        if first:
            got = around.get(first, [])
            slopes, curvatures = (got, []) if self._missing else (None, got)
            g = yield from objective.gradient(first, self._learnt(), gain, slopes)
            if g is None:
                return False
            self._learn(lead := Station(first, g), list(filter(None, curvatures)))
        spares = (Station(seen, objective.slopes(seen)) for seen in rest if seen)
        usable = (station for station in spares if np.isfinite(station.g).all())
        self._choose(lead, min(usable, key=self._value, default=None), min(reach, self._radius))
        return True

    def _step(self, station: Station) -> Array:
        return self._hessian.step_within(
            self._objective.evaluator.region(station.seen.x), station.g
        )

    def _offsets(self, z: Array, gain: float) -> Array:
        if self._missing:
            return self._objective.stencil(self._base.seen, z, self._learnt(), gain)
        rows = self._hessian.directions(np.abs(z - 0.5) < 0.5 - _CURVATURE_PROBE)
        rows = rows[(self._updates * self._curvatures + np.arange(self._curvatures)) % len(z)]
        return np.asarray(_CURVATURE_PROBE * rows / np.abs(rows).max(axis=1, keepdims=True))

    def _learn(self, lead: Station, probes: Sequence[Observation]) -> None:
        base = self._base
        s, y = self._x(lead.seen) - self._x(base.seen), lead.g - base.g
        shape, fall = self._shape, self._value(base) - self._value(lead)
        if s @ y > 0 and fall > 1e4 * self._objective.rounding(lead.seen):
            # The cubic through both values and slopes has this curvature at z, not halfway there.
            y = y * (1 + np.clip(3 * (2 * fall + (lead.g + base.g) @ s) / (s @ y), -0.7, 2.0))
        if s @ y > 0 and (self._missing or not self._updates):
            # With no line search, steps must have the right length. So, as in L-BFGS, the matrix
            # is built anew on the scale of the newest step.
            self._pairs.append((s, y))
            guess = math.sqrt(abs(y @ np.linalg.solve(shape, y) / (s @ shape @ s)))
            self._hessian = Hessian(shape * guess, self._pairs)
        else:
            self._hessian.update(s, y, gives_way=self._updates < len(s))
        self._updates += 1
        if probes:
            changes = np.array([self._objective.slopes(seen) for seen in probes]) - lead.g
            self._hessian.adopt((positions(probes) - lead.seen.x)[:, self._objective.free], changes)

    def _choose(self, lead: Station | None, spare: Station | None, length: float) -> None:
        """Move ``best`` and ``base``, and adapt the radius."""
        before = self.best
        gain, rival = (self._value(before) - self._value(station) for station in (lead, spare))
        if lead and gain > max(0.0, _ENOUGH * rival):
            self.best = lead
        elif spare and rival > 0:
            self.best = spare
        is_better = self.best is not before
        self.failures = 0 if is_better else self.failures + 1
        may_stray = self._curvatures == len(self._shape) and self._detour < _DETOUR
        if lead and gain <= 0 and may_stray:
            self._base, self._detour = lead, self._detour + 1
            return
        if gain > 0:
            self._radius = min(max(self._radius, 3 * length), 0.5)
        else:
            self._radius = length if is_better else 0.3 * length
        self._base, self._detour = self.best, 0 if is_better else self._detour

    def _learnt(self) -> Hessian | None:
        return self._hessian if self._updates else None

    def _value(self, station: Station | None) -> float:
        return self._objective.value(station.seen) if station else math.inf

    def _x(self, seen: Observation) -> Array:
        return seen.x[self._objective.free]
