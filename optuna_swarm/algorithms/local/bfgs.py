"""BFGS in a box (Nocedal and Wright, Numerical Optimization, Algorithm 6.1).

A search first descends the violation, if its start is infeasible, and then the merit. Where it
stops, it checks whether a wrong gradient or noise was to blame, and whether the optimum is flat.

x   the free coordinates of the current point, and g the gradient there
p   the direction, from ``hessian``; its length comes from ``line_search``
s   the step that was taken, and y the change of g over it
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local import noise
from optuna_swarm.algorithms.local.base import (
    JOINED,
    RUNNER_UP,
    Result,
    Steps,
    StoppingRule,
    Surroundings,
)
from optuna_swarm.algorithms.local.differences import NOISE_ERROR
from optuna_swarm.algorithms.local.evaluator import Evaluator, blocked_by_wall
from optuna_swarm.algorithms.local.hessian import Hessian, HessianLearner, definite
from optuna_swarm.algorithms.local.line_search import LocalObjective, search_line
from optuna_swarm.algorithms.local.rounds import Iterate, Rounds, is_worthwhile
from optuna_swarm.algorithms.notes import StopReason

# This allows for the watchdog's steps, and then for steps a hundred times shorter.
_MOST_FAILED_ROUNDS = 7
# Under noise, a line search that fails after a step this short marks an optimum.
_SHORT_NOISY_STEP = 3e-3
# An error counts as noise from this many times float64's rounding. A long sum errs by less.
_LEAST_NOISE_RATIO = 1e3
# Four trials measure noise only roughly, so an estimate is revised only if off by this factor.
_NOISE_REVISION_RATIO = 10
# Noise above this share of the values' scale is left to the surrogate models.
_MOST_NOISE_SHARE = 1e-4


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
            state.objective = objective = LocalObjective(evaluator)
            spread = None
        elif surroundings.curvature is not None:
            state.estimate = definite(surroundings.curvature[np.ix_(free, free)])
        outcome = yield from state.run(spread)
        if outcome in (StopReason.CONVERGED, StopReason.STALLED) and (
            yield from objective.has_wrong_gradient(state.here, self.tolerance)
        ):
            objective.differences.trusted = False
            outcome = yield from state.run(spread)
        margin = 10 * state.negligible() + 1e-6 * abs(start.merit - state.here.merit)
        peers = [optimum for optimum in known if abs(optimum.merit - state.here.merit) <= margin]
        if outcome is StopReason.CONVERGED and (yield from self._is_flat(state, peers, margin)):
            outcome = StopReason.FLAT
        return Result(outcome, state.here)

    def _is_flat(self, state: BFGSState, peers: list[Observation], margin: float) -> Steps[bool]:
        """Tell whether a valley leads toward an equally good optimum, by a step and a descent."""
        if not peers:
            return False
        objective, end, free = state.objective, state.here, state.objective.free
        offset = min((peer.x[free] - end.x[free] for peer in peers), key=lambda d: d @ d)
        distance = math.hypot(*offset)
        if distance <= JOINED:
            return True
        trial = yield from objective.evaluator.step(end, end.x[free] + offset * JOINED / distance)
        if trial is None or trial.violation > 0:
            return False
        rule = StoppingRule(self.tolerance, [end], _merit, 0.2 * JOINED)
        back = BFGSState(objective, rule, trial, self.initial_step, state.width)
        if trial.merit > end.merit + margin and (yield from back.run(None)) is StopReason.KNOWN:
            return False
        return back.here.merit <= end.merit + margin


def _merit(trial: Observation) -> float:
    return trial.merit


@dataclass
class BFGSState:
    """The state of the iterations. ``here`` is the best trial so far."""

    objective: LocalObjective
    rule: StoppingRule
    here: Observation
    initial_step: float
    width: int = 1
    renews: bool = False
    estimate: Array | None = None
    """The Hessian that earlier trials suggest, until a step has been taken with it."""
    radius: float = 1.0
    """Caps the first step of a line search."""
    gain: float = 0.0
    """The gain of the last iteration."""
    expected_gain: float = math.inf
    """The gain that the last step was expected to make."""
    moved: float = math.inf
    """The length of the last step that was taken in rounds."""
    is_settled: bool = False
    """Whether the descent stopped because it expected no gain, and not because a step failed."""
    is_rough: bool = False
    """Whether the noise has been found too loud for differences."""

    def run(self, spread: float | None) -> Steps[StopReason]:
        """Descend, and do so again if a false estimate or misjudged noise may be to blame."""
        first = self.objective.value(self.here)
        scale = max(spread or 0.0, abs(first)) or 1.0
        test = yield from self._test_smoothness(spread, scale)
        if not test.is_smooth:
            return StopReason.ROUGH
        is_estimated = self.estimate is not None
        outcome = yield from self._descend(test.probe, scale)
        is_stuck = outcome in (StopReason.CONVERGED, StopReason.STALLED) and not self.is_settled
        if is_estimated and is_stuck and self.expected_gain > self._vanishing_gain(first):
            outcome = yield from self._descend_again(outcome, scale)
        while self._suspects_noise(outcome, first) and (yield from self._measure_noise(scale)):
            outcome = yield from self._descend_again(outcome, scale)
        return StopReason.ROUGH if self.is_rough else outcome

    def _descend_again(self, outcome: StopReason, scale: float) -> Steps[StopReason]:
        self.gain = 0.0
        self.radius = max(self.radius, 0.1)
        before = self.here
        again = yield from self._descend(None, scale)
        has_moved = np.abs(self.here.x - before.x).max() > _SHORT_NOISY_STEP
        return again if again is not StopReason.STALLED or has_moved else outcome

    def _test_smoothness(self, spread: float | None, scale: float) -> Steps[noise.SmoothnessTest]:
        objective, here = self.objective, self.here
        if spread is None and not objective.noise and noise.resolution(here.merit):
            spread = scale
        if spread is None or objective.restoring or not objective.probe_count(here):
            return noise.SmoothnessTest(True)
        test = yield from noise.test_smoothness(objective.evaluator, here, spread, None)
        if test.grid:
            objective.noise = noise.ValueNoise(test.grid, abs(here.merit), scale, is_grid=True)
        return test

    def _descend(self, probe: Observation | None, scale: float) -> Steps[StopReason]:
        objective, here = self.objective, self.here
        hessian = None if self.estimate is None else Hessian(self.estimate)
        g = yield from objective.gradient(here, hessian, self.gain)
        if g is not None and probe:
            floor = 100 * objective.error(here)
            discrepancy = objective.differences.discrepancy(here, g[None], probe, floor)
            if discrepancy > NOISE_ERROR and (yield from self._measure_noise(scale)):
                g = yield from objective.gradient(here, None, self.gain)
        if g is None:
            return StopReason.STALLED
        if self.is_rough or (not g.any() and objective.probe_count(here) == len(g)):
            return StopReason.ROUGH
        scales = np.ones(len(g))
        if self.estimate is None:
            scales = yield from objective.relative_curvatures(here, g)
        self.is_settled = False
        self.expected_gain = self.moved = math.inf
        if g.any() and is_worthwhile(objective, here, self.width):
            return (yield from self._iterate_in_rounds(g, scales))
        return (yield from self._iterate(g, scales))

    def _iterate_in_rounds(self, g: Array, scales: Array) -> Steps[StopReason]:
        """Iterate in parallel rounds. Once they stop gaining, go on with line searches."""
        value, rule = self.objective.value, self.rule
        shape, length = np.diag(scales), self.initial_step
        if self.estimate is not None:  # take the estimate's Newton step, within limits
            shape = self.estimate
            length = min(max(math.hypot(*np.linalg.solve(shape, g)), 1e-3 * length), 1.0)
        rounds = Rounds(self.objective, Iterate(self.here, g), shape, length, self.width)
        rule.slow_steps = 0
        self.estimate = None
        while rounds.failures < _MOST_FAILED_ROUNDS and not rule.has_slowed:
            self.expected_gain = expected = rounds.expected_gain()
            if expected <= 0 or max(expected, self.gain * 0.01) <= self.negligible():
                self.is_settled = True
                return StopReason.CONVERGED
            before = self.here
            is_evaluated = yield from rounds.take(self.gain)
            self.here = rounds.best.trial
            if not is_evaluated:
                break
            if self.here is not before:
                self.moved = float(np.abs(self.here.x - before.x)[self.objective.free].max())
                self.gain = value(before) - value(self.here)
                rule.count(is_slow=self.gain <= self.negligible())
                if rule.has_joined(self.here, self.here.merit):
                    return StopReason.KNOWN
        return (yield from self._iterate(rounds.best.g, scales))

    def _suspects_noise(self, outcome: StopReason, first: float) -> bool:
        """Tell whether the descent stopped abruptly. With exact values, its gains fade first."""
        objective, here = self.objective, self.here
        if outcome in (StopReason.KNOWN, StopReason.ROUGH) or objective.restoring:
            return False
        if here is objective.differences.measured or not objective.probe_count(here):
            return False
        if self.is_settled:
            return objective.noise is not None and self.negligible() == objective.error(here)
        last = min(self.gain or math.inf, self.expected_gain)
        return objective.noise is not None or last > self._vanishing_gain(first)

    def _vanishing_gain(self, first: float) -> float:
        """Return the largest gain that counts as none, after a descent from ``first``."""
        return max(100 * self.negligible(), 1e-14 * (first - self.objective.value(self.here)))

    def _measure_noise(self, scale: float) -> Steps[bool]:
        """Tell whether the noise is so unlike what was assumed that the probes must change."""
        objective, here, assumed = self.objective, self.here, self.objective.noise
        found = yield from objective.differences.measure(here)
        self.is_rough = found is not None and found[0] > _MOST_NOISE_SHARE * scale
        if found is None or self.is_rough:
            return False
        deviation = max(float(found[0]), noise.resolution(here.merit) * (assumed is not None))
        ratio = deviation / max(objective.error(here), 1e-300)
        is_as_assumed = 1 / _NOISE_REVISION_RATIO < ratio < _NOISE_REVISION_RATIO
        if is_as_assumed if assumed else ratio < _LEAST_NOISE_RATIO:
            return False
        objective.noise = noise.ValueNoise(deviation, abs(here.merit), scale)
        return True

    def _iterate(self, g: Array, scales: Array) -> Steps[StopReason]:
        """Iterate by line searches. ``scales`` are the relative curvatures along the axes."""
        objective, rule, moved = self.objective, self.rule, self.moved
        learner = None
        rule.slow_steps = 0
        x = self.here.x[objective.free]
        while (slope := np.where(blocked_by_wall(x, g), 0.0, g)).any():
            if learner is None:
                guess = math.hypot(*slope / scales) / min(self.initial_step, 10 * moved)
                expensive = objective.probe_count(self.here) > 0
                estimate, self.estimate = self.estimate, None
                prior = (np.diag(scales), guess) if estimate is None else (estimate, None)
                learner = HessianLearner(*prior, expensive=expensive, renews=self.renews)
            hessian, fresh = learner.hessian, learner.is_fresh
            before, negligible = self.here, self.negligible()
            p = hessian.step_within(objective.evaluator.region(before.x), g, exact=self.renews)
            self.expected_gain = self.expected_gain if fresh else -float(g @ p)
            if not fresh and max(self.expected_gain, self.gain * 0.01) <= negligible:
                self.is_settled = True
                break

            self.here, blocked = yield from search_line(objective, before, p, g, self.radius)
            if self.here is before:
                if (fresh and estimate is None) or blocked or moved < 1e-8:
                    short = _SHORT_NOISY_STEP if objective.noise else 1e-4
                    near = moved < short or -(g @ p) <= negligible
                    return StopReason.CONVERGED if near and not blocked else StopReason.STALLED
                learner = None
                continue
            s = self.here.x[objective.free] - x
            moved = np.abs(s).max()
            self.gain = objective.value(before) - objective.value(self.here)
            self.radius = min(max(3 * moved, min(0.5 * self.radius, 0.15)), 0.5)
            rule.count(is_slow=self.gain <= negligible or moved < 1e-9)
            if objective.restoring and self.here.violation == 0:
                return StopReason.CONVERGED
            if rule.has_joined(self.here, self.here.merit):
                return StopReason.KNOWN
            if rule.has_slowed:
                return StopReason.STALLED if blocked else StopReason.CONVERGED

            # An estimate that has not been scaled yet cannot correct long probes for curvature.
            gain = 0.0 if fresh and estimate is not None else self.gain
            following = yield from objective.gradient(self.here, hessian, gain)
            if following is None:
                return StopReason.STALLED
            learner.update(s, following - g)
            x, g = self.here.x[objective.free], following
        else:
            # Either the walls block every coordinate, or no probe changed the value.
            self.expected_gain = 0.0 if g.any() else math.inf
        return StopReason.CONVERGED

    def negligible(self) -> float:
        objective, here = self.objective, self.here
        # A loose tolerance may stop beside a saddle, so it is only for expensive gradients.
        runner_up = RUNNER_UP if objective.probe_count(here) else RUNNER_UP**2
        if objective.restoring:
            runner_up = 0.0
        error = max(objective.error(here) if objective.noise else 0.0, 1e-30)
        return self.rule.negligible(objective.value(here), error, runner_up)
