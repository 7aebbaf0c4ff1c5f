"""Bounded Levenberg-Marquardt, for objectives that report their residuals.

r   the residuals at x, J their Jacobian, and f = |r|² the cost
p   the step, from ``damping``
e   the surprise of its trial: r(x + p) - r - J p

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

from optuna_swarm.algorithms.base import Array, Fit, Mask, Observation
from optuna_swarm.algorithms.local.base import (
    FINEST,
    LocalMethod,
    Result,
    Steps,
    StoppingRule,
    Surroundings,
)
from optuna_swarm.algorithms.local.damping import GOOD, POOR, LinearModel
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.local.noisy_fit import StochasticFit
from optuna_swarm.algorithms.notes import StopReason

_BENDS = 3  # the most trials spent on bending one step
_WORTH_BENDING = 0.15  # the share of the predicted gain that a bend must promise
_SHARPEST_BEND = 0.75  # of the step's length; beyond it, e is not the curvature alone
_WILD = 20  # a step that loses this many times its predicted gain would spoil J
_SUSPICIOUS = 4  # failed or poor steps in a row, after which J is checked
_JOINED = 0.002  # narrow valleys put the optima of a fit closer together than others
_WINDOW, _CATCHING_UP = 3, 0.3  # a runner-up must close this share of its gap in so many Jacobians
_SPARE_RADII = (0.4, 2.5, 0.15)  # multiples of the step's length, for spare workers


@dataclass(frozen=True)
class LevenbergMarquardt:
    name: ClassVar[str] = "levenberg-marquardt/2"
    tolerance: float
    initial_step: float
    fallback: LocalMethod
    """Goes on where the trials' values turn out not to rise and fall with the cost."""

    def suits(self, start: Observation) -> bool:
        return start.fit is not None and not start.constraints and len(start.values) <= 1

    def run(self, start: Observation, free: Mask, surroundings: Surroundings) -> Steps[Result]:
        descent = LMState(self, start, free, surroundings)
        outcome = yield from descent.run(check_first=surroundings.spread is not None)
        if descent.residuals.explain_values():
            return Result(outcome, descent.here)
        best = min(descent.residuals.costs, key=lambda seen: seen.merit)
        result = yield from self.fallback.run(best, free, surroundings._replace(spread=None))
        return Result(outcome, best) if result.end is best else result


class _Residuals:
    """Reads residuals, keeping only the last few in memory."""

    def __init__(self, start: Observation) -> None:
        self._fit = lru_cache(maxsize=4)(lambda seen: seen.fit() if seen.fit else Fit(np.empty(0)))
        self._size = len(self.of(start))
        self.costs: dict[Observation, float] = {}

    def of(self, seen: Observation) -> Array:
        return self._fit(seen).residuals

    def cost(self, seen: Observation | None) -> float:
        if seen is None or (seen not in self.costs and self.read(seen) is None):
            return math.inf
        return self.costs[seen]

    def read(self, seen: Observation) -> Array | None:
        if len(r := self.of(seen)) != self._size:
            return None
        self.costs[seen] = float(r @ r)
        return r

    def reported(self, seen: Observation) -> Array | None:
        return self._fit(seen).jacobian

    def sizes(self, rows: Array) -> Array:
        return np.array([np.linalg.norm(rows)])

    def explain_values(self) -> bool:
        """Tell whether the values rise with the costs, as a root or a mean of them would."""
        merits = np.array([seen.merit for seen in sorted(self.costs, key=self.costs.__getitem__)])
        return bool((np.diff(merits) >= -1e-11 * np.abs(merits[1:])).all())


class LMState:
    """The state of the iterations. ``here`` is the trial of least cost so far."""

    def __init__(
        self, method: LevenbergMarquardt, start: Observation, free: Mask, around: Surroundings
    ) -> None:
        self.here, self.residuals = start, _Residuals(start)
        self._free, self._width = free, around.width
        self._evaluator = Evaluator(free, around.known_constraints)
        self._differences = Differences(self.residuals, self._evaluator, around.width)
        self._radius = self._first_radius = 2 * method.initial_step
        self._known = around.known
        tolerance = max(method.tolerance, FINEST)
        self._rule = StoppingRule(tolerance, around.known, _Residuals(start).cost, _JOINED)

    def run(self, *, check_first: bool) -> Steps[StopReason]:
        differences, costs, poor = self._differences, [], 0
        while not differences.lengths.is_loud:
            if (jacobian := (yield from differences.jacobian(self.here))) is None:
                return StopReason.STALLED
            before, is_checked = self.here, False
            if check_first and self._width == 1:
                check_first = False
                if (yield from differences.check(before, jacobian)):
                    continue
            radius, failures = self._radius, 0
            while (ratio := (yield from self._advance(jacobian))) is not None and ratio <= 0:
                if (failures := failures + 1) == _SUSPICIOUS and not is_checked:
                    if (yield from differences.check(before, jacobian, has_failed=True)):
                        break
                    is_checked = True
            poor = poor + 1 if ratio is not None and ratio < POOR else 0
            is_doubtful = poor == _SUSPICIOUS and not differences.missing(before).all()
            if is_doubtful and (yield from differences.check(before, jacobian, has_failed=True)):
                self._radius = self._first_radius
            if self.here is before:
                if ratio is None and (
                    is_checked or not (yield from differences.check(before, jacobian))
                ):
                    return self._verdict(jacobian)
                self._radius = max(radius, 0.01)
                continue
            costs.append(self.residuals.cost(self.here))
            if self._rule.has_joined(self.here, costs[-1]):
                return StopReason.KNOWN
            behind = self._rule.behind(costs[-1])
            if len(costs) > _WINDOW and costs[-1 - _WINDOW] - costs[-1] < _CATCHING_UP * behind:
                return StopReason.STALLED
        stochastic = StochasticFit(differences, self.here, self._first_radius)
        outcome = yield from stochastic.run(self._known)
        self.here = stochastic.here
        return outcome

    def _advance(self, jacobian: Array) -> Steps[float | None]:
        """Step with a true J, then with its updates while they gain more per trial than it did."""
        price, first = self._differences.cost(self.here), self.residuals.cost(self.here)
        ratio, jacobian = yield from self._step(jacobian, is_exact=True)
        if ratio is None or ratio <= 0:
            return ratio
        trials, misses = price + 1, 0
        while price and misses <= price // 4 and (cost := self.residuals.cost(self.here)) > 0:
            share, jacobian = yield from self._step(jacobian, is_exact=False)
            if share is None or share < -_WILD:
                break
            trials, misses = trials + 1, misses + (share <= 0)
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
        steps = [
            p,
            *(model.step(r, share * length)[0] for share in _SPARE_RADII[: self._width - 1]),
        ]
        steps = [p, *(other for other in steps[1:] if model.length(other - p) > 0.1 * length)]
        answers = yield from self._differences.visit(here, [(x + q).clip(0, 1) for q in steps])
        place = min(range(len(answers)), key=lambda i: residuals.cost(answers[i]))
        seen, surprise = answers[place], np.zeros_like(r)
        if residuals.cost(answers[0]) < f - POOR * predicted or residuals.cost(seen) >= f:
            seen = answers[0]  # probes have gone ahead to this one
        elif place:
            p, damping = model.step(r, length := model.length(steps[place]))
            predicted, self._radius = f - model.cost(r, steps[place]), length

        for bends in range(_BENDS + 1):
            if seen is None:
                break
            p = seen.x[self._free] - x
            surprise, cost = residuals.of(seen) - r - jacobian @ p, residuals.cost(seen)
            if bends == _BENDS or f - cost > (GOOD if self._width == 1 else 0) * predicted:
                break
            bent = model.damped(r + surprise, damping)
            promise = min(cost, f) - model.cost(r + surprise, bent)
            is_gentle = model.length(bent - p) < _SHARPEST_BEND * length
            if not (is_gentle and promise > _WORTH_BENDING * predicted):
                break
            (other,) = yield from self._differences.visit(here, [(x + bent).clip(0, 1)])
            if not residuals.cost(other) < cost:
                break
            seen = other

        ratio = (f - residuals.cost(seen)) / predicted
        if ratio > GOOD:
            self._radius = min(max(self._radius, 2 * length), 1.0)
        elif ratio < POOR and is_exact:
            self._radius = length * (0.5 if ratio > -1 else 0.25)
        if seen and ratio > 0:
            self.here = seen
        return ratio, model.updated(p, surprise)

    def _negligible(self) -> float:
        """Return the gain that is not worth a trial."""
        f, r = self.residuals.cost(self.here), self.residuals.of(self.here)
        return self._rule.negligible(f, math.hypot(*r * self._differences.lengths.noise))

    def _verdict(self, jacobian: Array) -> StopReason:
        """Tell a minimum from a place where steps fail although J promises much more."""
        if not jacobian.any():
            return StopReason.ROUGH
        r, f = self.residuals.of(self.here), self.residuals.cost(self.here)
        model = LinearModel(jacobian, self._evaluator.region(self.here.x))
        p, _ = model.step(r, 0.01)
        is_level = f - model.cost(r, p) < 1e-4 * f + 10 * self._negligible()
        return StopReason.CONVERGED if is_level or np.abs(p).max() < 1e-6 else StopReason.STALLED
