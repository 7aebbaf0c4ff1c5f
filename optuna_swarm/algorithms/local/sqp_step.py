"""One step of SQP: the programme, its quadratic model, and the search for a better trial.

F      the outputs at x: first the objectives f, of which the largest is minimised, and then the
       constraints c, the reported ones before the known ones
J      their Jacobian, with the rows g of the objectives and A of the constraints
B      the Hessian of the Lagrangian
s      a step that has been tried, and F(x + s) - F - J s the miss of the linear model

The step p solves this quadratic programme, by PIQP:

    minimise    max(f + g p) + p B p / 2 + penalty sum(v)
    subject to  c + A p <= v,  v >= 0,  low <= p <= high

The slacks v keep it solvable where the linearised constraints contradict each other (18.12). PIQP's
tolerances are absolute, so the rows are scaled to unit length, and p by its expected length.

A Jacobian costs a trial for each parameter, so the miss is used first. Solving again with it brings
the step back onto curved constraints: the second-order correction (18.52). The miss also gives the
true curvature along s, by which a step that was too short is stretched.

Equation numbers are those of Nocedal and Wright, Numerical Optimization.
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

_ARMIJO_CONSTANT = 1e-4
_MOST_TRIALS, _MOST_CORRECTIONS = 8, 3
# A step that makes this share of its predicted gain is acceptable without a correction.
_GOOD_RATIO = 0.1
# If a correction changes the step by more than this share, the miss is not curvature alone.
_SHARPEST_BEND = 0.7
# A correction that changes the step by less than this share is likely to make the trial feasible.
_SLIGHT_BEND = 0.1
# A correction must promise this share of the predicted gain, divided by an iteration's rounds.
_LEAST_CORRECTION_GAIN = 0.5
# A step is stretched if the true curvature is below the first share of the assumed one. A stretch
# lowers B to no less than the second share, and must change the step by the third.
_STRETCH_BELOW, _LEAST_HESSIAN_SHARE, _LEAST_STRETCH = 0.3, 0.2, 0.2
# Spare workers try these multiples of the step.
_SPARE_LENGTHS = (0.4, 0.15, 0.7, 0.04)

# Two constraints whose unit normals sum to less than this bound one quantity from both sides.
_OPPOSED_TOLERANCE = 1e-4
# Breaking a constraint costs at least this share of the objective's slope.
_LEAST_PRICE = 0.5

# This exceeds the multipliers, unless constraints meet at an angle below its inverse.
_SLACK_PENALTY = 1e4
# Constraints and walls that are more than so many step lengths away cannot matter.
_FARTHEST_LIMIT = 1e4
# An interior-point method stops about this far short of a bound.
_WALL_TOLERANCE = 1e-7


@dataclass(frozen=True)
class QPModel:
    """The programme linearised at ``x``, with the Hessian of its Lagrangian."""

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

    def shifted(self, s: Array, values: Array) -> QPModel:
        """Return the model, shifted to have the given values after the step ``s``."""
        return replace(self, values=values - self.jacobian @ s)

    def updated(self, s: Array, values: Array, last: Array) -> QPModel:
        """Return Broyden's update of a model that is exact after the step ``last``."""
        d = s - last
        change = np.outer(values - self.predict(s), d / (d @ d + 1e-300))
        change[0] *= self.program.objectives > 1  # B holds a single objective's curvature
        return replace(self, jacobian=self.jacobian + change)


class StepSearch:
    """Tries a step, and variations of it, until the merit falls."""

    def __init__(
        self, model: QPModel, step: QPStep, penalties: Array, here: Observation, probes: Differences
    ) -> None:
        self._model, self._program = model, model.program
        self._step = step
        self._penalties = penalties
        self._here = here
        self._probes = probes
        self._arc = np.zeros_like(step.p)
        """The correction of the whole step. A share t of the step gets t² of it."""
        self._merit = self.merit(here)
        self.predicted = self._merit - self._program.merit(model.predict(step.p), penalties)
        self.visited: list[Observation] = []
        self.is_blocked = False
        """Whether a trial failed, or broke a constraint that shows no slope."""
        self.is_whole = True
        """Whether the step was accepted without being shortened."""

    def merit(self, trial: Observation | None) -> float:
        return self._program.merit(self._program.at(trial), self._penalties) if trial else math.inf

    def run(self, negligible: float, merit_noise: float) -> Steps[Observation | None]:
        """Return an acceptable trial. It may be worse by ``merit_noise``, as x may be lucky."""
        p, t = self._step.p, 1.0
        for _ in range(_MOST_TRIALS):
            lengths = [t, *(t * share for share in _SPARE_LENGTHS)]
            trial, *shorter = yield from self._visit([u * p + u * u * self._arc for u in lengths])
            if self.is_blocked and self._program.overlooked.any():
                return None
            has_spare = any(self.merit(other) < self._merit for other in shorter)
            if trial and t == 1 and self._step.is_consistent and not has_spare:
                trial = yield from self._refine(trial)
            tried = list(zip(lengths, (trial, *shorter), strict=False))
            for length, other in tried:
                required = _ARMIJO_CONSTANT * length * self.predicted
                if self.merit(other) < self._merit + merit_noise - required:
                    self.is_whole = length == 1
                    return other
            t, trial = min(tried, key=lambda pair: pair[0])
            excess = self.merit(trial) - self._merit + t * self.predicted
            share = t * self.predicted / (2 * excess) if 0 < excess < math.inf else 0.3
            t *= min(max(share, 0.1), 0.5)  # the vertex of a parabola, within safeguards
            if t * self.predicted < 0.1 * negligible:
                break
        return None

    def _refine(self, trial: Observation) -> Steps[Observation]:
        """Stretch the whole step while it is too short, and then correct it while that pays."""
        model = self._model
        rounds = self._probes.rounds_needed(self._here)
        while rounds > 1 and (stretched := self._stretched(model, trial)):
            (other,) = yield from self._visit([stretched[1]])
            if other is None or not self.merit(other) < self.merit(trial):
                break
            model, trial = stretched[0], other

        last = None
        for _ in range(_MOST_CORRECTIONS):
            s, values = self._offset(trial), self._program.at(trial)
            is_good = self.merit(trial) < self._merit - _GOOD_RATIO * self.predicted
            if is_good and rounds < 2:
                break
            model = (model if last is None else model.updated(s, values, last)).shifted(s, values)
            corrected = self._corrected(model, trial, rounds if is_good else 0)
            if corrected is None:
                break
            (other,) = yield from self._visit([corrected])
            is_feasible_gain = other and not other.violation and self.merit(other) < self._merit
            if other is None or not (is_feasible_gain or self.merit(other) < self.merit(trial)):
                break
            trial, last = other, s
        return trial

    def _stretched(self, model: QPModel, trial: Observation) -> tuple[QPModel, Array] | None:
        """Return a model of lower curvature and its step, if the trial calls for one."""
        s, values = self._offset(trial), self._program.at(trial)
        expected = model.predict(s)
        setback = self.merit(trial) - self._program.merit(expected, self._penalties)
        curvature = 2 * max(float(self._step.multipliers @ (values - expected)), setback)
        share = float(curvature / (s @ model.hessian @ s))
        if not (share < _STRETCH_BELOW and self.merit(trial) < self._merit):
            return None
        model = replace(model, hessian=model.hessian * max(share, _LEAST_HESSIAN_SHARE), radius=1.0)
        step = model.shifted(s, values).solve()
        if step and np.linalg.norm(step.p - s) > _LEAST_STRETCH * np.linalg.norm(s):
            return model, step.p
        return None

    def _corrected(self, model: QPModel, trial: Observation, rounds: int) -> Array | None:
        """Return the second-order correction of a trial's step, if it is worth a trial."""
        s = self._offset(trial)
        step = model.solve()
        if step is None or not step.is_consistent:
            return None
        bend = np.abs(step.p - s).max() / np.abs(s).max()
        if bend < 2 and not self._arc.any():
            self._arc = step.p - self._step.p
        if not bend < _SHARPEST_BEND:
            return None
        if trial.violation:  # the correction errs in turn, by about this much
            error = bend * np.abs(model.jacobian @ (step.p - s))
            step = replace(model, margins=model.margins + error).solve() or step
        expected_gain = min(self.merit(trial), self._merit)
        expected_gain -= self._program.merit(model.predict(step.p), self._penalties)
        may_become_feasible = trial.violation and bend < _SLIGHT_BEND
        is_worthwhile = expected_gain >= _LEAST_CORRECTION_GAIN * self.predicted / (1 + rounds)
        return step.p if may_become_feasible or is_worthwhile else None

    def _offset(self, trial: Observation) -> Array:
        return trial.x[self._probes.free] - self._model.x

    def _visit(self, steps: list[Array]) -> Steps[list[Observation | None]]:
        model, first = self._model, self._program.objectives
        points = [(model.x + p).clip(0, 1) for p in steps]
        answers = yield from self._probes.visit(self._here, points)
        self.visited += filter(None, answers)
        level = ~model.jacobian[first:].any(axis=1) & (model.values[first:] <= 0)
        for i, trial in enumerate(answers):
            if trial is None or (self._program.at(trial)[first:][level] > 0).any():
                answers[i], self.is_blocked = None, True
        return answers


class NonlinearProgram:
    """Reads F and J from trials."""

    def __init__(
        self, start: Observation, evaluator: Evaluator, goal: Scalarization | None
    ) -> None:
        self._goal = goal
        self._names = sorted(start.constraints)
        self.objectives = len(goal.weights) if goal else 1
        self._region = evaluator.region
        self.constraints = len(self._names) + len(self._known(start))
        self.overlooked: Mask = np.zeros(self.objectives + self.constraints, dtype=bool)
        """Constraints that are taken as level, to spare probes, for as long as no trial breaks one.
        That is only where the objectives need no probes either."""
        if not start.violation and (reported := self.reported(start)) is not None:
            unknown = np.isnan(reported[:, evaluator.free].sum(axis=1))
            self.overlooked = unknown & ~unknown[: self.objectives].any()

    def read(self, trial: Observation) -> Array | None:
        if sorted(trial.constraints) != self._names:
            return None
        goal, constraints = self._goal, [trial.constraints[name] for name in self._names]
        tops = np.subtract(trial.values, goal.ideal) * goal.weights if goal else [trial.merit]
        # A limit that does not apply is met, and shows no slope, as any negative constant does.
        constraints = [-1.0 if value == -np.inf else value for value in constraints]
        values = np.array([*tops, *constraints, *self._known(trial)])
        return values if np.isfinite(values).all() else None

    def at(self, trial: Observation) -> Array:
        """Return F of a trial that is known to have it."""
        return cast(Array, self.read(trial))

    def reported(self, trial: Observation) -> Array | None:
        unknown = np.full(len(trial.x), np.nan)
        if goal := self._goal:
            tops = [w * trial.gradients.get(i, unknown) for i, w in enumerate(goal.weights)]
        else:
            tops = [unknown if trial.gradient is None else trial.gradient]
        if np.isnan(tops).all():
            return None
        normals = [
            np.zeros(len(trial.x))
            if trial.constraints.get(name) == -np.inf
            else trial.constraint_gradients.get(name, unknown)
            for name in self._names
        ]
        known = np.zeros((self.constraints - len(normals), len(trial.x)))
        if len(known):
            region = self._region(trial.x)
            known[:, region.free] = region.slopes(region.x)
        return np.where(self.overlooked[:, None], 0.0, np.array([*tops, *normals, *known]))

    def _known(self, trial: Observation) -> Array:
        region = self._region(trial.x)
        return region.constraints(region.x)

    def rank(self, trial: Observation) -> tuple[float, float]:
        return trial.violation, self.value(self.at(trial))

    def sizes(self, rows: Array) -> Array:
        return np.where(self.overlooked, 0.0, np.linalg.norm(rows, axis=1))

    def value(self, values: Array) -> float:
        return float(values[: self.objectives].max())

    def merit(self, values: Array, penalties: Array) -> float:
        """Return the exact penalty function, (18.27) with several weights."""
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
        least = _LEAST_PRICE * norms[: self.objectives].max() * (norms > 1e-300)
        return np.asarray(np.maximum(forces, least) / norms)[self.objectives :]

    def _opposed(self, jacobian: Array) -> tuple[Array, Mask]:
        """Return the lengths of the rows, and which pairs of constraints face each other."""
        norms = np.maximum(self.sizes(jacobian), 1e-300)
        normals = jacobian / norms[:, None]
        normals[: self.objectives] = normals[self.overlooked] = 0.0
        return norms, normals @ normals.T < _OPPOSED_TOLERANCE**2 / 2 - 1


class QPStep(NamedTuple):
    p: Array
    multipliers: Array
    """Those of the objectives, which add up to 1, and then those of the constraints."""
    is_consistent: bool
    """Whether the step satisfies the linearised constraints."""


def solve_subproblem(
    values: Array, jacobian: Array, objectives: int, hessian: Array, low: Array, high: Array
) -> QPStep | None:
    """Return the step. The first ``objectives`` values and rows are f and g; the rest, c and A."""
    step = None
    # A step far shorter than its unit is imprecise, so it is solved again in a smaller unit.
    unit = float(max(-low.min(), high.max()))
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
    near = np.flatnonzero((norms > 0) & (levels > -_FARTHEST_LIMIT * unit * norms))
    tops = int((near < objectives).sum())
    slacks = len(near) - tops

    # The variables are p / unit, the level of the largest objective, and v.
    quadratic = np.zeros((n + 1 + slacks,) * 2, order="F")
    quadratic[:n, :n] = hessian * (unit / scale)
    linear = np.r_[np.zeros(n), 1.0, np.full(slacks, _SLACK_PENALTY)]
    rows = np.zeros((len(near), len(linear)), order="F")
    rows[:, :n] = jacobian[near] / norms[near, None]
    rows[:tops, n], rows[tops:, n + 1 :] = -1.0, -np.eye(slacks)
    limits = np.maximum(-levels[near] / norms[near] / unit, -_FARTHEST_LIMIT)
    lower = np.r_[np.maximum(low / unit, -_FARTHEST_LIMIT), -np.inf, np.zeros(slacks)]
    upper = np.r_[np.minimum(high / unit, _FARTHEST_LIMIT), np.full(1 + slacks, np.inf)]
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
    gap = _WALL_TOLERANCE * unit
    p = np.where(p < low + gap, low, np.where(p > high - gap, high, p))
    multipliers = np.zeros(len(values))
    multipliers[near] = result.z_u * scale / norms[near]
    return QPStep(p, multipliers, bool(result.x[n + 1 :].max(initial=0.0) < 1e-6))
