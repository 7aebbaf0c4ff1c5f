"""An exact solver for the quadratic programs of SVMs and enclosing balls.

All of them read: minimise x'(K + D)x / 2 - p'x, with lower <= x <= upper and sum(x) = total.

With a positive diagonal D, the Lagrange dual is an unconstrained, piecewise quadratic function,
which Newton's method with a line search minimises in finitely many steps (for the L2-SVM, this is
Keerthi and DeCoste's method). A step solves for the free variables with the others at their
bounds, so a good guess of the free set gives the solution in one factorisation. With D = 0,
proximal steps turn the problem into a short series of such problems.
"""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import piqp
from scipy.linalg import LinAlgError
from scipy.optimize import brentq

from optuna_swarm.data.arrays import Floats
from optuna_swarm.data.errors import SolverError, SolverWarning
from optuna_swarm.svm.solvers.systems import DenseSystem, System

_EPS = float(np.finfo(float).eps)
_USABLE = 1e-2  # The most that the optimality conditions may be violated, in units of the margin.


@dataclass(frozen=True)
class QuadraticProgram:
    """The linear term and the constraints."""

    linear: Floats
    lower: Floats
    upper: Floats
    total: float

    def clip(self, x: Floats) -> Floats:
        return np.minimum(np.maximum(x, self.lower), self.upper)

    def bias_range(self, x: Floats, product: Floats) -> tuple[float, float]:
        """Return the least and the greatest b that the optimality conditions allow.

        ``product`` is (K + D) x. At the optimum, the least does not exceed the greatest.
        """
        residual = self.linear - product
        return (
            float(residual.max(where=x < self.upper, initial=-np.inf)),
            float(residual.min(where=x > self.lower, initial=np.inf)),
        )


class Solution(NamedTuple):
    """The variables, and b, the multiplier of the sum."""

    x: Floats
    bias: float


class _Point(NamedTuple):
    """A point of the dual function."""

    x: Floats
    product: Floats  # K x
    bias: float


def newton(
    system: System, program: QuadraticProgram, start: Floats, tolerance: float, max_steps: int = 200
) -> Solution:
    """Solve a program with a ridge. Of ``start``, only its place within the bounds matters.

    Raises ``LinAlgError`` if rounding keeps it from the solution.
    """
    ridge, lower, upper = system.ridge, program.lower, program.upper
    x = program.clip(start)
    point: _Point | None = None
    for _ in range(max_steps):
        is_free = (x > lower) & (x < upper)
        free = np.flatnonzero(is_free)
        x[free] = 0.0
        bias = point.bias if point else 0.0
        if len(free):
            rhs = program.linear - system.times(x) if x.any() else program.linear
            x[free], bias = system.solve(free, rhs[free], program.total - x.sum())
        target = _Point(x, system.times(x), bias)
        # True up to rounding, which a tiny ridge would magnify into a wrong free set.
        target.product[free] = (program.linear - bias - ridge * x)[free]

        size = np.abs(x).sum()
        slack = tolerance + _EPS * size
        residual = program.linear - target.product - bias - ridge * x
        violated = np.where(x == lower, residual, -residual) > slack
        outside = np.abs(x - program.clip(x)) * (1 + ridge) > slack
        feasible = len(free) or abs(x.sum() - program.total) <= 1e-12 * size
        if feasible and not np.where(is_free, outside, violated).any():
            return Solution(program.clip(x), bias)

        point = _line_search(program, ridge, point, target) if point else target
        x = program.clip((program.linear - point.product - point.bias) / ridge)
        if not ((x > lower) & (x < upper)).any():
            point = point._replace(bias=_best_bias(program, ridge, point.product))
            x = program.clip((program.linear - point.product - point.bias) / ridge)
    raise LinAlgError("Newton's method did not converge.")


def _line_search(program: QuadraticProgram, ridge: Floats, point: _Point, target: _Point) -> _Point:
    """Return the least point of the dual function on a segment."""
    step = _Point(target.x - point.x, target.product - point.product, target.bias - point.bias)
    change = step.product + step.bias
    u, du = (program.linear - point.product - point.bias) / ridge, change / ridge
    constant = point.x @ step.product + step.bias * program.total
    curvature = step.x @ step.product

    def slope(t: float) -> float:
        return float(constant + t * curvature - program.clip(u - t * du) @ change)

    if slope(1.0) <= 0 or slope(0.0) >= 0:
        return target
    t = brentq(slope, 0.0, 1.0, xtol=1e-14, rtol=1e-3, disp=False)
    return _Point(
        point.x + t * step.x, point.product + t * step.product, point.bias + t * step.bias
    )


def _best_bias(program: QuadraticProgram, ridge: Floats, product: Floats) -> float:
    """Return the b at which the variables have the right sum."""
    residual = program.linear - product
    reach = 1.0 + ridge.max() * abs(program.total)

    def excess(bias: float) -> float:
        return float(program.clip((residual - bias) / ridge).sum() - program.total)

    low, high = residual.min() - reach, residual.max() + reach
    return float(brentq(excess, low, high, xtol=1e-15, disp=False))


def solve_with_ridge(
    system: DenseSystem, program: QuadraticProgram, start: Floats, tolerance: float
) -> Solution:
    """Solve a program with a ridge, however small."""
    try:
        return newton(system, program, start, tolerance)
    except LinAlgError:
        return interior_point(system.K + np.diag(system.ridge), program)


def solve_without_ridge(
    K: Floats, program: QuadraticProgram, start: Floats, ridge: float, tolerance: float
) -> Solution:
    """Solve a program whose matrix may be singular, by proximal steps from ``start``.

    ``ridge`` weighs the first step: about the error of ``start`` in K x over its error in x.
    """
    least_ridge = 10 * _EPS * len(K)
    x, error = start, np.inf
    system = DenseSystem(K, np.full(len(K), max(ridge, least_ridge)))
    try:
        for _ in range(40):
            near = replace(program, linear=program.linear + system.ridge * x)
            centre, x = x, newton(system, near, x, 0.1 * tolerance).x
            last_error, error = error, system.ridge[0] * np.abs(x - centre).max()
            if error <= tolerance + _EPS * np.abs(x).sum():
                return Solution(x, midpoint(*program.bias_range(x, system.times(x))))
            if error > 0.03 * last_error or last_error == np.inf:
                system = DenseSystem(K, np.maximum(system.ridge / 10, least_ridge))
    except LinAlgError:
        pass
    return interior_point(K, program)


def midpoint(low: float, high: float) -> float:
    """Return the middle of a range, or its finite end."""
    return float(np.mean([end for end in (low, high) if np.isfinite(end)]))


def interior_point(H: Floats, program: QuadraticProgram) -> Solution:
    """Solve by PIQP, which is slower than Newton's method but needs no good conditioning.

    If it stops short, this warns, or raises `SolverError` where the result is of no use.
    """
    solver = piqp.DenseSolver()
    solver.settings.eps_abs = solver.settings.eps_duality_gap_abs = 1e-10
    # Moving variables onto their bounds, below, magnifies what error is left.
    solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = 1e-12
    solver.settings.max_iter = 100
    ones = np.ones((1, len(H)), order="F")
    solver.setup(
        np.asfortranarray(H),
        -program.linear,
        ones,
        np.array([program.total]),
        x_l=program.lower,
        x_u=program.upper,
    )
    status = solver.solve()
    result = solver.result
    # Iterates never reach a bound. A variable is on it if the multiplier exceeds the distance.
    x = program.clip(result.x)
    scale = max(float(np.abs(x).max()), _EPS)
    x = np.where(result.z_bl * scale > 1e3 * (x - program.lower), program.lower, x)
    x = np.where(result.z_bu * scale > 1e3 * (program.upper - x), program.upper, x)
    if status != piqp.PIQP_SOLVED:
        low, high = program.bias_range(x, H @ x)
        remedy = "C is probably too large for this kernel; try a smaller one."
        if not low - high <= _USABLE or not abs(x.sum() - program.total) <= _USABLE * scale:
            raise SolverError(f"The SVM could not be solved ({status.name}). {remedy}")
        message = f"The SVM was solved only roughly ({status.name}). {remedy}"
        warnings.warn(message, SolverWarning, stacklevel=2)
    return Solution(x, float(result.y[0]))
