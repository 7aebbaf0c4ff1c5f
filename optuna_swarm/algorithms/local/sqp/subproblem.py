"""The quadratic programme of an SQP step, solved by PIQP.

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

from typing import NamedTuple

import numpy as np
import piqp

from optuna_swarm.algorithms.base import Array

_PENALTY = 1e4  # exceeds the multipliers, unless constraints meet at an angle below its inverse
_FAR = 1e4  # in lengths of the step; what is farther cannot matter
_ON_WALL = 1e-7  # an interior-point method stops this short of a bound


class QPStep(NamedTuple):
    p: Array
    multipliers: Array
    """Of the objectives, which add up to 1, and then of the constraints."""
    is_consistent: bool
    """Whether the step satisfies the linearised constraints."""


def solve(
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
