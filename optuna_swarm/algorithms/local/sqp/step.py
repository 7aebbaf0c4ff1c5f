"""From the linearised programme to a trial that is better.

F   the outputs at x, and J their Jacobian
s   a step that has been tried, and F(x + s) - F - J s its surprise

A Jacobian costs a trial for each parameter, so a surprise is used first. Solving again with it
brings the step back onto curved constraints: the second-order correction of Nocedal and Wright,
Numerical Optimization, (18.52). It also gives the true curvature along s, by which a step that
was too timid is stretched.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.method import Steps
from optuna_swarm.algorithms.local.sqp import subproblem
from optuna_swarm.algorithms.local.sqp.program import NonlinearProgram
from optuna_swarm.algorithms.local.sqp.subproblem import QPStep

_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant
_GOOD = 0.1  # with this share of its predicted gain, a step needs no correction to be accepted
_MOST_TRIALS, _MOST_CORRECTIONS = 8, 3
_SHARPEST_BEND = 0.7  # of the step's length; beyond it, the surprise is not the curvature alone
_LANDING = 0.1  # a correction this slight is likely to make the trial feasible
_WORTH_CORRECTING = 0.5  # of the predicted gain, shared out over the trials of an iteration
_TIMID = 0.3  # a step is stretched if the true curvature is below this share of the assumed one
_SOFTEST = 0.2  # of the Hessian, for one stretch
_WORTH_STRETCHING = 0.2  # the least change of the step
_SPARE_LENGTHS = (0.4, 0.15, 0.7, 0.04)  # of the step, for spare workers


@dataclass(frozen=True)
class QPModel:
    """The programme as it looks from ``x``: linear, with one Hessian for its Lagrangian."""

    program: NonlinearProgram
    x: Array
    values: Array
    jacobian: Array
    hessian: Array
    radius: float
    margins: Array
    """How far inside its constraints a step aims."""

    def solve(self) -> QPStep | None:
        values = self.program.tightened(self.values, self.jacobian, self.margins)
        low, high = np.maximum(-self.x, -self.radius), np.minimum(1 - self.x, self.radius)
        objectives = self.program.objectives
        step = subproblem.solve(values, self.jacobian, objectives, self.hessian, low, high)
        if step is None:
            return None
        return step._replace(multipliers=self.program.netted(step.multipliers, self.jacobian))

    def predict(self, p: Array) -> Array:
        return self.values + self.jacobian @ p

    def through(self, s: Array, values: Array) -> QPModel:
        """Return the model, shifted to have the given values after the step ``s``."""
        return replace(self, values=values - self.jacobian @ s)

    def tilted(self, s: Array, values: Array, last: Array) -> QPModel:
        """Return Broyden's update of a model that is exact after the step ``last``."""
        d = s - last
        change = np.outer(values - self.predict(s), d / (d @ d + 1e-300))
        change[0] *= self.program.objectives > 1  # one objective's bend is in the Hessian
        return replace(self, jacobian=self.jacobian + change)


class StepSearch:
    """Tries a step, and variations of it, until the merit falls."""

    def __init__(
        self, model: QPModel, step: QPStep, penalties: Array, here: Observation, probes: Differences
    ) -> None:
        self._model, self._step, self._penalties = model, step, penalties
        self._here, self._probes, self._program = here, probes, model.program
        self._arc = np.zeros_like(step.p)  # the bend of the whole step; it grows as the square
        self._merit = self.merit(here)
        self.predicted = self._merit - self._program.merit(model.predict(step.p), penalties)
        self.visited: list[Observation] = []
        self.is_blocked = False
        """Whether a trial failed, or broke a constraint that shows no slope."""
        self.is_whole = True
        """Whether the step was accepted without being shortened."""

    def merit(self, seen: Observation | None) -> float:
        return self._program.merit(self._program.at(seen), self._penalties) if seen else math.inf

    def run(self, negligible: float, blur: float) -> Steps[Observation | None]:
        """A trial may be worse by ``blur``, lest one that was lucky block all others."""
        p, t = self._step.p, 1.0
        for _ in range(_MOST_TRIALS):
            lengths = [t, *(t * share for share in _SPARE_LENGTHS)]
            seen, *shorter = yield from self._visit([u * p + u * u * self._arc for u in lengths])
            if self.is_blocked and self._program.overlooked.any():
                return None
            has_spare = any(self.merit(other) < self._merit for other in shorter)
            if seen and t == 1 and self._step.is_consistent and not has_spare:
                seen = yield from self._refine(seen)
            for length, trial in zip(lengths, (seen, *shorter), strict=False):
                if (
                    self.merit(trial)
                    < self._merit + blur - _SUFFICIENT_DECREASE * length * self.predicted
                ):
                    self.is_whole = length == 1
                    return trial
            t, seen = min(zip(lengths, (seen, *shorter), strict=False), key=lambda pair: pair[0])
            excess = self.merit(seen) - self._merit + t * self.predicted
            share = t * self.predicted / (2 * excess) if 0 < excess < math.inf else 0.3
            t *= min(max(share, 0.1), 0.5)  # the vertex of a parabola, within safeguards
            if t * self.predicted < 0.1 * negligible:
                break
        return None

    def _refine(self, seen: Observation) -> Steps[Observation]:
        """Stretch the whole step while it is timid, and then correct it while that pays."""
        model, price = self._model, self._probes.cost(self._here)
        while price > 1 and (bolder := self._stretched(model, seen)):
            (other,) = yield from self._visit([bolder[1]])
            if other is None or not self.merit(other) < self.merit(seen):
                break
            model, seen = bolder[0], other

        last = None
        for _ in range(_MOST_CORRECTIONS):
            s, values = self._offset(seen), self._program.at(seen)
            is_good = self.merit(seen) < self._merit - _GOOD * self.predicted
            if is_good and price < 2:
                break
            model = (model if last is None else model.tilted(s, values, last)).through(s, values)
            corrected = self._corrected(model, seen, price if is_good else 0)
            if corrected is None:
                break
            (other,) = yield from self._visit([corrected])
            has_landed = other and not other.violation and self.merit(other) < self._merit
            if other is None or not (has_landed or self.merit(other) < self.merit(seen)):
                break
            seen, last = other, s
        return seen

    def _stretched(self, model: QPModel, seen: Observation) -> tuple[QPModel, Array] | None:
        """Return a model of lower curvature and its step, if the trial calls for one."""
        s, values = self._offset(seen), self._program.at(seen)
        expected = model.predict(s)
        setback = self.merit(seen) - self._program.merit(expected, self._penalties)
        curvature = 2 * max(float(self._step.multipliers @ (values - expected)), setback)
        share = float(curvature / (s @ model.hessian @ s))
        if not (share < _TIMID and self.merit(seen) < self._merit):
            return None
        model = replace(model, hessian=model.hessian * max(share, _SOFTEST), radius=1.0)
        step = model.through(s, values).solve()
        if step and np.linalg.norm(step.p - s) > _WORTH_STRETCHING * np.linalg.norm(s):
            return model, step.p
        return None

    def _corrected(self, model: QPModel, seen: Observation, price: int) -> Array | None:
        s, step = self._offset(seen), model.solve()
        if step is None or not step.is_consistent:
            return None
        bend = np.abs(step.p - s).max() / np.abs(s).max()
        if bend < 2 and not self._arc.any():
            self._arc = step.p - self._step.p
        if not bend < _SHARPEST_BEND:
            return None
        if seen.violation:  # the correction errs in turn, by about this much
            error = bend * np.abs(model.jacobian @ (step.p - s))
            step = replace(model, margins=model.margins + error).solve() or step
        hope = min(self.merit(seen), self._merit)
        hope -= self._program.merit(model.predict(step.p), self._penalties)
        is_landing = seen.violation and bend < _LANDING
        is_worthwhile = hope >= _WORTH_CORRECTING * self.predicted / (1 + price)
        return step.p if is_landing or is_worthwhile else None

    def _offset(self, seen: Observation) -> Array:
        return seen.x[self._probes.free] - self._model.x

    def _visit(self, steps: list[Array]) -> Steps[list[Observation | None]]:
        model, first = self._model, self._program.objectives
        answers = yield from self._probes.visit(
            self._here, [(model.x + p).clip(0, 1) for p in steps]
        )
        self.visited += filter(None, answers)
        unseen = ~model.jacobian[first:].any(axis=1) & (model.values[first:] <= 0)
        for i, seen in enumerate(answers):
            if seen is None or (self._program.at(seen)[first:][unseen] > 0).any():
                answers[i], self.is_blocked = None, True
        return answers
