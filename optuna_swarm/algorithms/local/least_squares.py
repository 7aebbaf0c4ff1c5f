"""Bounded Levenberg-Marquardt, for objectives that report their residuals.

r   the residuals at x, J their Jacobian, and f = |r|² the cost
p   the step, from ``damping``
e   the miss of the linear model: r(x + p) - r - J p

A Jacobian costs a trial for each parameter, so e is used twice first. Solving again for r + e
bends the step along a curved valley, as in Transtrum and Sethna's geodesic acceleration
(arXiv 1201.5885), and Broyden's update of J by e allows further steps.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar

import numpy as np

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.base import (
    FINEST,
    LocalMethod,
    Result,
    Steps,
    StoppingRule,
    Surroundings,
)
from optuna_swarm.algorithms.local.damping import GOOD_RATIO, POOR_RATIO, LinearModel
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.noisy_fit import StochasticFit, read_fit
from optuna_swarm.algorithms.notes import StopReason

_MOST_BENDS = 3
# A bend is tried only if it promises this share of the step's predicted gain.
_LEAST_BEND_GAIN = 0.15
# If a bend changes the step by more than this share, e is not due to curvature alone.
_SHARPEST_BEND = 0.75
# A step that loses this many times its predicted gain would spoil Broyden's update.
_MOST_LOSS_RATIO = 20
_BAD_STEPS_BEFORE_CHECK = 4
# Narrow valleys put the optima of a fit closer together than those of other objectives.
_JOINED_DISTANCE = 0.002
# A search that is behind a known optimum must close this share of the gap in so many Jacobians.
_CATCH_UP_SHARE, _CATCH_UP_JACOBIANS = 0.3, 3
# Spare workers try these multiples of the step's length.
_SPARE_RADII = (0.4, 2.5, 0.15)


@dataclass(frozen=True)
class LevenbergMarquardt:
    name: ClassVar[str] = "levenberg-marquardt/2"
    tolerance: float
    initial_step: float
    fallback: LocalMethod
    """The method that takes over if the trials' values do not rise and fall with the cost."""

    def suits(self, start: Observation) -> bool:
        return start.fit is not None and not start.constraints and len(start.values) <= 1

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        descent = LMState(self, start, free, surroundings)
        outcome = yield from descent.run(check_first=surroundings.spread is not None)
        if descent.residuals.explain_values():
            return Result(outcome, descent.here)
        best = min(descent.residuals.costs, key=lambda trial: trial.merit)
        result = yield from self.fallback.run(best, free, surroundings._replace(spread=None))
        return Result(outcome, best) if result.end is best else result


class _Residuals:
    """Reads residuals, keeping only the last few in memory."""

    def __init__(self, start: Observation) -> None:
        self._fit = lru_cache(maxsize=4)(read_fit)
        self._size = len(self.of(start))
        self.costs: dict[Observation, float] = {}

    def of(self, trial: Observation) -> Array:
        return self._fit(trial).residuals

    def cost(self, trial: Observation | None) -> float:
        if trial is None or (trial not in self.costs and self.read(trial) is None):
            return math.inf
        return self.costs[trial]

    def read(self, trial: Observation) -> Array | None:
        if len(r := self.of(trial)) != self._size:
            return None
        self.costs[trial] = float(r @ r)
        return r

    def reported(self, trial: Observation) -> Array | None:
        return self._fit(trial).jacobian

    def sizes(self, rows: Array) -> Array:
        return np.array([np.linalg.norm(rows)])

    def explain_values(self) -> bool:
        """Tell whether the values rise with the costs, as a root or a mean of them would."""
        merits = np.array([trial.merit for trial in sorted(self.costs, key=self.costs.__getitem__)])
        return bool((np.diff(merits) >= -1e-11 * np.abs(merits[1:])).all())


class LMState:
    """The state of the iterations. ``here`` is the trial of least cost so far."""

    def __init__(
        self, method: LevenbergMarquardt, start: Observation, free: Mask, around: Surroundings
    ) -> None:
        self.here = start
        self.residuals = _Residuals(start)
        self._free = free
        self._width = around.width
        self._evaluator = Evaluator(free, around.known_constraints)
        self._differences = Differences(self.residuals, self._evaluator, around.width)
        self._radius = self._first_radius = 2 * method.initial_step
        self._known = around.known
        tolerance = max(method.tolerance, FINEST)
        self._rule = StoppingRule(tolerance, around.known, _Residuals(start).cost, _JOINED_DISTANCE)

    def run(self, *, check_first: bool) -> Steps[StopReason]:
        differences = self._differences
        costs = []
        poor = 0
        while not differences.lengths.is_loud:
            if (jacobian := (yield from differences.jacobian(self.here))) is None:
                return StopReason.STALLED
            before = self.here
            if check_first and self._width == 1:
                check_first = False
                if (yield from differences.check(before, jacobian)):
                    continue
            radius = self._radius
            failures, is_checked = 0, False
            while (ratio := (yield from self._advance(jacobian))) is not None and ratio <= 0:
                if (failures := failures + 1) == _BAD_STEPS_BEFORE_CHECK and not is_checked:
                    if (yield from differences.check(before, jacobian, has_failed=True)):
                        break
                    is_checked = True
            poor = poor + 1 if ratio is not None and ratio < POOR_RATIO else 0
            is_doubtful = poor == _BAD_STEPS_BEFORE_CHECK and not differences.missing(before).all()
            if is_doubtful and (yield from differences.check(before, jacobian, has_failed=True)):
                self._radius = self._first_radius
            if self.here is before:
                if ratio is None and (
                    is_checked or not (yield from differences.check(before, jacobian))
                ):
                    return self._stop_reason(jacobian)
                self._radius = max(radius, 0.01)
                continue
            costs.append(self.residuals.cost(self.here))
            if self._rule.has_joined(self.here, costs[-1]):
                return StopReason.KNOWN
            behind = self._rule.behind(costs[-1])
            earlier = costs[:-_CATCH_UP_JACOBIANS]
            if earlier and earlier[-1] - costs[-1] < _CATCH_UP_SHARE * behind:
                return StopReason.STALLED
        stochastic = StochasticFit(differences, self.here, self._first_radius)
        outcome = yield from stochastic.run(self._known)
        self.here = stochastic.here
        return outcome

    def _advance(self, jacobian: Array) -> Steps[float | None]:
        """Step with a fresh J, then with Broyden's updates while they raise the gain per trial."""
        rounds = self._differences.rounds_needed(self.here)
        first = self.residuals.cost(self.here)
        ratio, jacobian = yield from self._step(jacobian, is_exact=True)
        if ratio is None or ratio <= 0:
            return ratio
        trials, failures = rounds + 1, 0
        while rounds and failures <= rounds // 4 and (cost := self.residuals.cost(self.here)) > 0:
            share, jacobian = yield from self._step(jacobian, is_exact=False)
            if share is None or share < -_MOST_LOSS_RATIO:
                break
            trials, failures = trials + 1, failures + (share <= 0)
            now = max(self.residuals.cost(self.here), 1e-300)
            if share > 0 and math.log(cost / now) < math.log(first / now) / trials:
                break
        return ratio

    def _step(self, jacobian: Array, *, is_exact: bool) -> Steps[tuple[float | None, Array]]:
        """Return a step's share of its predicted gain, or None if none is worth trying, and J."""
        here, residuals = self.here, self.residuals
        x, r, f = here.x[self._free], residuals.of(here), residuals.cost(here)
        model = LinearModel(jacobian, self._evaluator.region(here.x))
        p, damping = model.step(r, self._radius)
        predicted, length = f - model.cost(r, p), model.length(p)
        if not predicted > self._negligible() or np.abs(p).max() < 1e-15:
            return None, jacobian
        spares = [model.step(r, share * length)[0] for share in _SPARE_RADII[: self._width - 1]]
        steps = [p, *(other for other in spares if model.length(other - p) > 0.1 * length)]
        answers = yield from self._differences.visit(here, [(x + q).clip(0, 1) for q in steps])
        place = min(range(len(answers)), key=lambda i: residuals.cost(answers[i]))
        trial = answers[place]
        if residuals.cost(answers[0]) < f - POOR_RATIO * predicted or residuals.cost(trial) >= f:
            trial = answers[0]  # the probes around this step have been made already
        elif place:
            p, damping = model.step(r, length := model.length(steps[place]))
            predicted = f - model.cost(r, steps[place])
            self._radius = length

        miss = np.zeros_like(r)
        for bends in range(_MOST_BENDS + 1):
            if trial is None:
                break
            p = trial.x[self._free] - x
            miss = residuals.of(trial) - r - jacobian @ p
            cost = residuals.cost(trial)
            enough = (GOOD_RATIO if self._width == 1 else 0) * predicted
            if bends == _MOST_BENDS or f - cost > enough:
                break
            bent = model.damped(r + miss, damping)
            expected = min(cost, f) - model.cost(r + miss, bent)
            is_gentle = model.length(bent - p) < _SHARPEST_BEND * length
            if not (is_gentle and expected > _LEAST_BEND_GAIN * predicted):
                break
            (other,) = yield from self._differences.visit(here, [(x + bent).clip(0, 1)])
            if not residuals.cost(other) < cost:
                break
            trial = other

        ratio = (f - residuals.cost(trial)) / predicted
        if ratio > GOOD_RATIO:
            self._radius = min(max(self._radius, 2 * length), 1.0)
        elif ratio < POOR_RATIO and is_exact:
            self._radius = length * (0.5 if ratio > -1 else 0.25)
        if trial and ratio > 0:
            self.here = trial
        return ratio, model.updated(p, miss)

    def _negligible(self) -> float:
        """Return the gain that is not worth a trial."""
        f, r = self.residuals.cost(self.here), self.residuals.of(self.here)
        return self._rule.negligible(f, math.hypot(*r * self._differences.lengths.noise))

    def _stop_reason(self, jacobian: Array) -> StopReason:
        """Tell a minimum from a place where steps fail although J promises much more."""
        if not jacobian.any():
            return StopReason.ROUGH
        r, f = self.residuals.of(self.here), self.residuals.cost(self.here)
        model = LinearModel(jacobian, self._evaluator.region(self.here.x))
        p, _ = model.step(r, 0.01)
        is_level = f - model.cost(r, p) < 1e-4 * f + 10 * self._negligible()
        return StopReason.CONVERGED if is_level or np.abs(p).max() < 1e-6 else StopReason.STALLED
