"""The iterations of BFGS in a box (Nocedal and Wright, Numerical Optimization, Algorithm 6.1).

x   the free coordinates of the current point, and g the gradient there
p   the direction, from ``curvature``; its length comes from ``line_search``
s   the step that was taken, and y the change of g over it
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.local import noise
from optuna_swarm.algorithms.local.bfgs import differences, wide
from optuna_swarm.algorithms.local.bfgs.curvature import Curvature
from optuna_swarm.algorithms.local.bfgs.line_search import search_line
from optuna_swarm.algorithms.local.bfgs.target import Target
from optuna_swarm.algorithms.local.method import Steps
from optuna_swarm.algorithms.notes import StopReason

JOINED = 0.02  # a descent this near to a known optimum has joined it
_MOST_FAILURES = 7  # rounds in a row: a detour, and then steps a hundred times shorter
_BLURRED = 3e-3  # with noise, steps that fail this near to the last one mark an optimum
_INEXACT = 1e3  # times float64's rounding; a long sum errs by less
_MISJUDGED = 10  # four trials measure noise only roughly
_LOUDEST = 1e-4  # of the values' scale; louder noise is left to the models
_RUNNER_UP_TOLERANCE = 1e-4  # of the distance in value to the best known optimum


@dataclass
class Descent:
    """The state of the iterations. ``here`` is the best trial so far."""

    tolerance: float
    initial_step: float
    target: Target
    here: Observation
    known: Sequence[Observation]
    joined: float = JOINED
    width: int = 1
    renews: bool = False
    radius: float = 1.0
    """Caps the first step of a line search."""
    gain: float = 0.0
    """Of the last iteration."""
    promise: float = math.inf
    """The gain that the last step was expected to make."""
    moved: float = math.inf
    """The length of the last step that was taken in rounds."""
    is_settled: bool = False
    """Whether it stopped because it expected no gain, and not because a step failed."""
    measured: Observation | None = None
    """Where the noise was last measured."""

    def run(self, spread: float | None) -> Steps[StopReason]:
        """Descend, and do so again for as long as the stop can be blamed on misjudged noise."""
        first = self.target.value(self.here)
        scale = max(spread or 0.0, abs(first)) or 1.0
        sounding = yield from self._sound(spread, scale)
        if not sounding.is_smooth:
            return StopReason.ROUGH
        outcome = yield from self._descend(sounding.probe, scale)
        while self._suspects_noise(outcome, first) and (yield from self._measure_noise(scale)):
            self.gain, self.radius = 0.0, max(self.radius, 0.1)
            before, again = self.here, (yield from self._descend(None, scale))
            if again is not StopReason.STALLED or np.abs(self.here.x - before.x).max() > _BLURRED:
                outcome = again
        return outcome

    def _sound(self, spread: float | None, scale: float) -> Steps[noise.Sounding]:
        target, here = self.target, self.here
        if spread is None and not target.noise and noise.resolution(here.merit):
            spread = scale
        if spread is None or target.restoring or not np.isnan(target.reported(here)).any():
            return noise.Sounding(True)
        sounding = yield from noise.sound(target.free, here, spread)
        if sounding.grid:
            found = noise.Noise(sounding.grid, abs(here.merit), scale, is_grid=True)
            self.target = replace(target, noise=found)
        return sounding

    def _descend(self, probe: Observation | None, scale: float) -> Steps[StopReason]:
        g = yield from differences.gradient(self.target, self.here, None, self.gain)
        is_doubtful = (
            g is not None and probe and differences.contradicts(self.target, self.here, g, probe)
        )
        if is_doubtful and (yield from self._measure_noise(scale)):
            g = yield from differences.gradient(self.target, self.here, None, self.gain)
        if g is None:
            return StopReason.STALLED
        scales = yield from differences.relative_curvatures(self.target, self.here, g)
        if not g.any() and np.isnan(self.target.reported(self.here)).all():
            return StopReason.ROUGH
        self.is_settled, self.promise, self.moved = False, math.inf, math.inf
        if g.any() and wide.is_worthwhile(self.target, self.here, self.width):
            return (yield from self._iterate_wide(g, scales))
        return (yield from self._iterate(g, scales))

    def _iterate_wide(self, g: Array, scales: Array) -> Steps[StopReason]:
        """Go by rounds. Where they stop gaining, line searches find out why."""
        start, value = wide.Station(self.here, g), self.target.value
        rounds = wide.Rounds(self.target, start, scales, self.initial_step, self.width)
        slow = 0
        while rounds.failures < _MOST_FAILURES and slow < 3:
            self.promise = expected = rounds.expected_gain()
            if expected <= 0 or max(expected, self.gain * 0.01) <= self.negligible():
                self.is_settled = True
                return StopReason.CONVERGED
            before, is_evaluated = self.here, (yield from rounds.take(self.gain))
            self.here = rounds.best.seen
            if not is_evaluated:
                break
            if self.here is not before:
                self.moved = float(np.abs(self.here.x - before.x)[self.target.free].max())
                self.gain = value(before) - value(self.here)
                slow = slow + 1 if self.gain <= self.negligible() else 0
                if outcome := self._outcome(0, blocked=False):
                    return outcome
        return (yield from self._iterate(rounds.best.g, scales))

    def _suspects_noise(self, outcome: StopReason, first: float) -> bool:
        """With exact values, the gains dwindle to nothing before a descent stops."""
        target, value = self.target, self.target.value(self.here)
        if outcome in (StopReason.KNOWN, StopReason.ROUGH) or target.restoring:
            return False
        if self.here is self.measured or not np.isnan(target.reported(self.here)).any():
            return False
        if self.is_settled:
            return target.noise is not None and self.negligible() == target.rounding(self.here)
        dwindled = max(100 * self.negligible(), 1e-14 * (first - value))
        return target.noise is not None or min(self.gain or math.inf, self.promise) > dwindled

    def _measure_noise(self, scale: float) -> Steps[bool]:
        """Tell whether the noise is so unlike what was assumed that the probes must change."""
        target, here = self.target, self.here
        self.measured = here
        found = yield from noise.measure(target.free, here, lambda seen: np.array([seen.merit]))
        if found is None or found[0] > _LOUDEST * scale:
            return False
        deviation = max(float(found[0]), noise.resolution(here.merit) * (target.noise is not None))
        ratio = deviation / max(target.rounding(here), 1e-300)
        is_as_assumed = 1 / _MISJUDGED < ratio < _MISJUDGED if target.noise else ratio < _INEXACT
        if is_as_assumed:
            return False
        self.target = replace(target, noise=noise.Noise(deviation, abs(here.merit), scale))
        return True

    def _iterate(self, g: Array, scales: Array) -> Steps[StopReason]:
        target, learned, moved, slow = self.target, None, self.moved, 0
        while (slope := _unblocked(x := self.here.x[target.free], g)).any():
            if learned is None:
                guess = math.hypot(*slope / scales) / min(self.initial_step, 10 * moved)
                is_dear = bool(np.isnan(target.reported(self.here)).any())
                learned = Curvature(scales, guess, is_dear=is_dear, renews=self.renews)
            hessian, fresh = learned.hessian, learned.is_fresh
            before, p, negligible = self.here, hessian.step(x, g), self.negligible()
            self.promise = self.promise if fresh else -float(g @ p)
            if not fresh and max(self.promise, self.gain * 0.01) <= negligible:
                self.is_settled = True
                break

            self.here, blocked = yield from search_line(target, before, p, g, self.radius)
            if self.here is before:
                if fresh or blocked or moved < 1e-8:
                    near = moved < (_BLURRED if target.noise else 1e-4) or -(g @ p) <= negligible
                    return StopReason.CONVERGED if near and not blocked else StopReason.STALLED
                learned = None
                continue
            s = self.here.x[target.free] - x
            moved, self.gain = np.abs(s).max(), target.value(before) - target.value(self.here)
            self.radius = min(max(3 * moved, min(0.5 * self.radius, 0.15)), 0.5)
            slow = slow + 1 if self.gain <= negligible or moved < 1e-9 else 0
            if outcome := self._outcome(slow, blocked):
                return outcome

            following = yield from differences.gradient(target, self.here, hessian, self.gain)
            if following is None:
                return StopReason.STALLED
            learned.update(s, following - g)
            g = following
        else:
            self.promise = 0.0 if g.any() else math.inf  # at the walls, or no probe changed a value
        return StopReason.CONVERGED

    def _outcome(self, slow: int, blocked: bool) -> StopReason | None:
        """Return why to stop after a step, if at all. ``slow`` counts steps that hardly gained."""
        if self.target.restoring and self.here.violation == 0:
            return StopReason.CONVERGED
        if any(self._has_joined(optimum) for optimum in self.known):
            return StopReason.KNOWN
        if slow >= 3:
            return StopReason.STALLED if blocked else StopReason.CONVERGED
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
        blur = self.target.rounding(self.here) if self.target.noise else 0.0
        return max(self.tolerance * abs(value), gap, blur, 1e-30)


def _unblocked(x: Array, g: Array) -> Array:
    """Return the gradient without the coordinates in which a wall stops the descent."""
    return np.where(((x <= 0) & (g > 0)) | ((x >= 1) & (g < 0)), 0.0, g)
