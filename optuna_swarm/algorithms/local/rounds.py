"""BFGS for several workers, in which each iteration is one round of parallel trials.

z   the lead: the end of the quasi-Newton step p. It is probed before it is known to be good.
s   the step to z, and y the change of the gradient g over it

The probes around z give the gradient or, if that is reported, the curvature at z, up to the whole
Hessian (Byrd, Schnabel and Shultz, Math. Programming 42, 1988). The remaining workers try other
lengths of p. With the whole Hessian, a lead that is no better may still be stepped from, as the
next step often returns to a curved valley (the watchdog of Nocedal and Wright, Section 15.6).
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

# In longer rounds, probing around a bad lead wastes more than it saves.
_MOST_TRIALS_PER_WORKER = 3
# Spare workers try these multiples of p.
_SPARE_LENGTHS = (0.4, 2.0)
# This is long enough for a gradient in float32.
_CURVATURE_PROBE = 1e-4
_MOST_WATCHDOG_STEPS = 3
# The lead has been probed already, so it wins with only this share of a spare step's gain.
_LEAST_LEAD_SHARE = 0.5
_REMEMBERED_STEPS_PER_PARAMETER = 6


class Iterate(NamedTuple):
    trial: Observation
    g: Array


def is_worthwhile(objective: LocalObjective, here: Observation, width: int) -> bool:
    """Tell whether rounds of ``width`` workers are faster than line searches."""
    fits_in_round = objective.probe_count(here) < _MOST_TRIALS_PER_WORKER * width
    return width > 1 and fits_in_round and not objective.restoring


class Rounds:
    """``best`` is the best trial that has a gradient. The next step is from ``base``.

    ``shape`` is the Hessian up to a factor, which the ``length`` of the first step sets.
    """

    def __init__(
        self, objective: LocalObjective, start: Iterate, shape: Array, length: float, width: int
    ) -> None:
        self.best = self._base = start
        self.failures = 0
        """Rounds in a row without a gain."""
        self._objective = objective
        self._shape = shape
        self._radius = length
        self._hessian = Hessian(shape * math.hypot(*np.linalg.solve(shape, start.g)) / length)
        self._updates = self._watchdog_steps = 0
        n, spare = len(shape), width - 1
        self._pairs: deque[tuple[Array, Array]] = deque(maxlen=_REMEMBERED_STEPS_PER_PARAMETER * n)
        self._missing = objective.probe_count(start.trial)
        self._curvatures = 0 if self._missing else n if n <= spare else max(spare - 1, 1)
        self._lengths = () if self._missing else _SPARE_LENGTHS[: spare - self._curvatures]

    def expected_gain(self) -> float:
        if not self._updates or self._base is not self.best:
            return math.inf
        p = self._step(self.best)
        return -float(self.best.g @ p) if min(np.abs(p).max(), self._radius) > ROUNDING else 0.0

    def take(self, gain: float) -> Steps[bool]:
        """Spend one round. Tell whether the probes could be evaluated."""
        objective = self._objective
        x = self._x(self._base.trial)
        p = self._step(self._base)
        if not (reach := float(np.abs(p).max())) > 0:
            return False
        p *= min(1.0, self._radius / reach)
        z = (x + p).clip(0, 1)
        others = ((x + length * p).clip(0, 1) for length in self._lengths)
        steps = [z, *(other for other in others if (other != z).any())]
        answers, around = yield from objective.evaluator.step_and_probe(
            self.best.trial, steps, [self._offsets(z, gain)]
        )
        first, *rest = (trial if trial and not trial.violation else None for trial in answers)
        lead = None
        if first:
            probed = around.get(first, [])
            slopes, curvatures = (probed, []) if self._missing else (None, probed)
            g = yield from objective.gradient(first, self._learnt(), gain, slopes)
            if g is None:
                return False
            self._learn(lead := Iterate(first, g), list(filter(None, curvatures)))
        spares = (Iterate(trial, objective.slopes(trial)) for trial in rest if trial)
        usable = (iterate for iterate in spares if np.isfinite(iterate.g).all())
        self._choose(lead, min(usable, key=self._value, default=None), min(reach, self._radius))
        return True

    def _step(self, iterate: Iterate) -> Array:
        region = self._objective.evaluator.region(iterate.trial.x)
        return self._hessian.step_within(region, iterate.g)

    def _offsets(self, z: Array, gain: float) -> Array:
        if self._missing:
            return self._objective.stencil(self._base.trial, z, self._learnt(), gain)
        rows = self._hessian.directions(np.abs(z - 0.5) < 0.5 - _CURVATURE_PROBE)
        rows = rows[(self._updates * self._curvatures + np.arange(self._curvatures)) % len(z)]
        return np.asarray(_CURVATURE_PROBE * rows / np.abs(rows).max(axis=1, keepdims=True))

    def _learn(self, lead: Iterate, probes: Sequence[Observation]) -> None:
        base, shape = self._base, self._shape
        s, y = self._x(lead.trial) - self._x(base.trial), lead.g - base.g
        fall = self._value(base) - self._value(lead)
        if s @ y > 0 and fall > 1e4 * self._objective.error(lead.trial):
            # The cubic through both values and slopes has this curvature at z, not halfway there.
            y = y * (1 + np.clip(3 * (2 * fall + (lead.g + base.g) @ s) / (s @ y), -0.7, 2.0))
        if s @ y > 0 and (self._missing or not self._updates):
            # With no line search, steps must have the right length. So, as in L-BFGS, the matrix
            # is built anew on the scale of the newest step.
            self._pairs.append((s, y))
            guess = math.sqrt(abs(y @ np.linalg.solve(shape, y) / (s @ shape @ s)))
            self._hessian = Hessian(shape * guess, self._pairs)
        else:
            self._hessian.update(s, y, self_scaling=self._updates < len(s))
        self._updates += 1
        if probes:
            changes = np.array([self._objective.slopes(trial) for trial in probes]) - lead.g
            offsets = (positions(probes) - lead.trial.x)[:, self._objective.free]
            self._hessian.adopt(offsets, changes)

    def _choose(self, lead: Iterate | None, spare: Iterate | None, length: float) -> None:
        """Move ``best`` and ``base``, and adapt the radius."""
        before = self.best
        gain, spare_gain = (self._value(before) - self._value(iterate) for iterate in (lead, spare))
        if lead and gain > max(0.0, _LEAST_LEAD_SHARE * spare_gain):
            self.best = lead
        elif spare and spare_gain > 0:
            self.best = spare
        is_better = self.best is not before
        self.failures = 0 if is_better else self.failures + 1
        has_whole_hessian = self._curvatures == len(self._shape)
        if lead and gain <= 0 and has_whole_hessian and self._watchdog_steps < _MOST_WATCHDOG_STEPS:
            self._base = lead
            self._watchdog_steps += 1
            return
        if gain > 0:
            self._radius = min(max(self._radius, 3 * length), 0.5)
        else:
            self._radius = length if is_better else 0.3 * length
        self._base = self.best
        if is_better:
            self._watchdog_steps = 0

    def _learnt(self) -> Hessian | None:
        return self._hessian if self._updates else None

    def _value(self, iterate: Iterate | None) -> float:
        return self._objective.value(iterate.trial) if iterate else math.inf

    def _x(self, trial: Observation) -> Array:
        return trial.x[self._objective.free]
