"""From the linearised programme to a trial that is better.

F   the outputs at x, and J their Jacobian
s   a step that has been tried, and F(x + s) - F - J s its surprise

A Jacobian costs a trial for each parameter, so a surprise is used first. Solving again with it
brings the step back onto curved constraints: the second-order correction of Nocedal and Wright,
Numerical Optimization, (18.52). It also gives the true curvature along s, by which a step that
was too timid is stretched.

A nonlinear programme, as read from trials: objectives to minimise, under constraints.

F   the outputs: first the objectives, of which the largest counts, and then the constraints,
    the reported ones before the known ones

The quadratic programme of an SQP step, solved by PIQP.

f, g   the objectives' values and gradients, of which the largest is minimised
c, A   the constraints' values and gradients
B      the Hessian of the Lagrangian

    minimise    max(f + g p) + p B p / 2 + penalty sum(v)
    subject to  c + A p <= v,  v >= 0,  low <= p <= high

The slacks v keep it solvable where the linearised constraints contradict each other (Nocedal and
Wright, Numerical Optimization, (18.12)). PIQP's tolerances are absolute, so the rows are scaled to
unit length, and p by its expected length.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import piqp

from optuna_swarm.algorithms.base import Array, Mask, Observation
from optuna_swarm.algorithms.local.base import Steps
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.evaluator import Evaluator
from optuna_swarm.algorithms.notes import Scalarization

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
        step = solve_subproblem(values, self.jacobian, objectives, self.hessian, low, high)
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


_OPPOSED = 1e-4  # two unit normals whose sum is shorter than this bound one quantity
_LEAST_PRICE = 0.5  # of the objective's slope, so that no constraint is broken for free


class NonlinearProgram:
    def __init__(
        self, start: Observation, evaluator: Evaluator, goal: Scalarization | None
    ) -> None:
        self._goal, self._names = goal, sorted(start.constraints)
        self.objectives = len(goal.weights) if goal else 1
        self._region, free = evaluator.region, evaluator.free
        self.constraints = len(self._names) + len(self._known(start))
        self.overlooked: Mask = np.zeros(self.objectives + self.constraints, dtype=bool)
        """Constraints that are taken as level, to spare probes, for as long as no trial breaks one.
        That is only where the objectives need no probes either."""
        if not start.violation and (reported := self.reported(start)) is not None:
            unknown = np.isnan(reported[:, free].sum(axis=1))
            self.overlooked = unknown & ~unknown[: self.objectives].any()

    def read(self, seen: Observation) -> Array | None:
        if sorted(seen.constraints) != self._names:
            return None
        goal, constraints = self._goal, [seen.constraints[name] for name in self._names]
        tops = np.subtract(seen.values, goal.ideal) * goal.weights if goal else [seen.merit]
        # A limit that does not apply is met, and shows no slope, as any negative constant does.
        constraints = [-1.0 if value == -np.inf else value for value in constraints]
        values = np.array([*tops, *constraints, *self._known(seen)])
        return values if np.isfinite(values).all() else None

    def at(self, seen: Observation) -> Array:
        """Return F of a trial that is known to have it."""
        return cast(Array, self.read(seen))

    def reported(self, seen: Observation) -> Array | None:
        unknown = np.full(len(seen.x), np.nan)
        if goal := self._goal:
            tops = [w * seen.gradients.get(i, unknown) for i, w in enumerate(goal.weights)]
        else:
            tops = [unknown if seen.gradient is None else seen.gradient]
        if np.isnan(tops).all():
            return None
        normals = [
            np.zeros(len(seen.x))
            if seen.constraints.get(name) == -np.inf
            else seen.constraint_gradients.get(name, unknown)
            for name in self._names
        ]
        known, region = (
            np.zeros((self.constraints - len(normals), len(seen.x))),
            self._region(seen.x),
        )
        if len(known):
            known[:, region.free] = region.slopes(region.x)
        return np.where(self.overlooked[:, None], 0.0, np.array([*tops, *normals, *known]))

    def _known(self, seen: Observation) -> Array:
        region = self._region(seen.x)
        return region.constraints(region.x)

    def rank(self, seen: Observation) -> tuple[float, float]:
        return seen.violation, self.value(self.at(seen))

    def sizes(self, rows: Array) -> Array:
        return np.where(self.overlooked, 0.0, np.linalg.norm(rows, axis=1))

    def value(self, values: Array) -> float:
        return float(values[: self.objectives].max())

    def merit(self, values: Array, penalties: Array) -> float:
        """Return the exact penalty function, Nocedal and Wright's (18.27) with several weights."""
        return self.value(values) + float(penalties @ np.maximum(values[self.objectives :], 0))

    def tightened(self, values: Array, jacobian: Array, margins: Array) -> Array:
        """Return F with the constraints raised by ``margins``, so that a step aims inside them.

        Two that face each other, as an equality's do, get only a part of the room between them.
        """
        norms, opposed = self._opposed(jacobian)
        distances = values / norms
        room = np.where(opposed, -(distances[:, None] + distances), np.inf)
        margins = np.minimum(margins, 0.5 * room.min(axis=1) * norms)
        margins[: self.objectives] = 0.0
        return np.asarray(values + margins)

    def netted(self, multipliers: Array, jacobian: Array) -> Array:
        """Return multipliers without the part by which two constraints only push at each other."""
        norms, opposed = self._opposed(jacobian)
        forces = multipliers * norms
        return np.asarray(np.maximum(forces - (opposed * forces).max(axis=1), 0.0) / norms)

    def prices(self, multipliers: Array, jacobian: Array) -> Array:
        """Return what it costs the objective to mend each constraint, or the one that faces it."""
        norms, opposed = self._opposed(jacobian)
        forces = multipliers * norms
        forces = np.maximum(forces, (opposed * forces).max(axis=1))
        forces = np.maximum(
            forces, _LEAST_PRICE * norms[: self.objectives].max() * (norms > 1e-300)
        )
        return np.asarray(forces / norms)[self.objectives :]

    def _opposed(self, jacobian: Array) -> tuple[Array, Mask]:
        """Return the lengths of the rows, and which pairs of constraints face each other."""
        norms = np.maximum(self.sizes(jacobian), 1e-300)
        normals = jacobian / norms[:, None]
        normals[: self.objectives] = normals[self.overlooked] = 0.0
        return norms, normals @ normals.T < _OPPOSED**2 / 2 - 1


_PENALTY = 1e4  # exceeds the multipliers, unless constraints meet at an angle below its inverse
_FAR = 1e4  # in lengths of the step; what is farther cannot matter
_ON_WALL = 1e-7  # an interior-point method stops this short of a bound


class QPStep(NamedTuple):
    p: Array
    multipliers: Array
    """Of the objectives, which add up to 1, and then of the constraints."""
    is_consistent: bool
    """Whether the step satisfies the linearised constraints."""


def solve_subproblem(
    values: Array, jacobian: Array, objectives: int, hessian: Array, low: Array, high: Array
) -> QPStep | None:
    """Return the step. The first ``objectives`` values and rows are f and g; the rest, c and A."""
    unit, step = float(max(-low.min(), high.max())), None
    while unit > 1e-16:
        closer = _solve(values, jacobian, objectives, hessian, low, high, unit)
        if closer is None:
            return step
        step, length = closer, float(np.abs(closer.p).max())
        if length > 1e-3 * unit or unit < 1e-12:
            break
        unit = max(10 * length, 1e-4 * unit)
    return step


def _solve(
    values: Array,
    jacobian: Array,
    objectives: int,
    hessian: Array,
    low: Array,
    high: Array,
    unit: float,
) -> QPStep | None:
    n, norms = len(low), np.linalg.norm(jacobian, axis=1)
    scale = max(norms[:objectives].max(), unit * hessian.diagonal().max())
    norms[:objectives] = scale
    levels = np.r_[values[:objectives] - values[:objectives].max(), values[objectives:]]
    near = np.flatnonzero((norms > 0) & (levels > -_FAR * unit * norms))
    tops = int((near < objectives).sum())
    slacks = len(near) - tops

    # The variables are p / unit, the level of the largest objective, and v.
    quadratic = np.zeros((n + 1 + slacks,) * 2, order="F")
    quadratic[:n, :n] = hessian * (unit / scale)
    linear = np.r_[np.zeros(n), 1.0, np.full(slacks, _PENALTY)]
    rows = np.zeros((len(near), len(linear)), order="F")
    rows[:, :n] = jacobian[near] / norms[near, None]
    rows[:tops, n], rows[tops:, n + 1 :] = -1.0, -np.eye(slacks)
    limits = np.maximum(-levels[near] / norms[near] / unit, -_FAR)
    lower = np.r_[np.maximum(low / unit, -_FAR), -np.inf, np.zeros(slacks)]
    upper = np.r_[np.minimum(high / unit, _FAR), np.full(1 + slacks, np.inf)]
    if not all(np.isfinite(part).all() for part in (quadratic, rows, limits)):
        return None

    solver = piqp.DenseSolver()
    settings = solver.settings
    settings.eps_abs = settings.eps_duality_gap_abs = 1e-10
    settings.eps_rel = settings.eps_duality_gap_rel = 1e-12
    settings.max_iter = 60
    solver.setup(quadratic, linear, G=rows, h_u=limits, x_l=lower, x_u=upper)
    status, result = solver.solve(), solver.result
    is_close = status == piqp.PIQP_MAX_ITER_REACHED and result.info.primal_res < 1e-6
    if not (status == piqp.PIQP_SOLVED or is_close):
        return None
    p = result.x[:n] * unit
    p = np.where(p < low + _ON_WALL * unit, low, np.where(p > high - _ON_WALL * unit, high, p))
    multipliers = np.zeros(len(values))
    multipliers[near] = result.z_u * scale / norms[near]
    return QPStep(p, multipliers, bool(result.x[n + 1 :].max(initial=0.0) < 1e-6))
