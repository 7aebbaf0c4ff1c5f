"""Two-class SVMs and smallest enclosing balls: LIBSVM where it is good, else the exact solver.

An SVM's solution holds x_i = alpha_i y_i, and its decision function is K x + b.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.svm import _libsvm

from optuna_swarm.svm.kernel import Floats, Gamma
from optuna_swarm.svm.qp import (
    Program,
    Solution,
    midpoint,
    newton,
    solve_with_ridge,
    solve_without_ridge,
)
from optuna_swarm.svm.systems import DenseSystem, StreamedSystem

_EXACT = 1e-10  # The tolerances are in units of the margin.
_GOOD_FOR_GRADIENTS = 1e-6
_GOOD_FOR_PREDICTION = 1e-3  # SVC's default


def _margin_program(signs: Floats, costs: Floats | float) -> Program:
    return Program(signs, np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0), 0.0)


def _ball_program(diagonal: Floats) -> Program:
    return Program(diagonal / 2, np.zeros(len(diagonal)), np.full(len(diagonal), np.inf), 1.0)


def _libsvm_fit(data: Floats, labels: Floats, **options: Any) -> tuple[Solution, bool]:
    """Run LIBSVM, and say whether it converged.

    ``SVC`` reports a reached iteration limit by a warning, which threads cannot silence safely,
    and on small problems its checks take longer than the solver. So this is the call beneath it.
    """
    _libsvm.set_verbosity_wrap(0)
    fitted = _libsvm.fit(data, labels, **{"kernel": "precomputed", "cache_size": 200, **options})
    support, _, _, coefficients, intercept, _, _, status, _ = fitted
    x = np.zeros(len(labels))
    x[support] = coefficients[0]
    return Solution(x, float(intercept[0])), status == 0


def _iteration_limit(n_rows: int) -> int:
    """Return the number of LIBSVM iterations that take about as long as an exact solution."""
    return 10_000 + 20 * n_rows


def squared_hinge(system: DenseSystem, signs: Floats, start: Floats | None = None) -> Solution:
    """Solve the L2-SVM, whose ridge is 1/C."""
    start = signs if start is None else start
    return solve_with_ridge(system, _margin_program(signs, np.inf), start, _EXACT)


def squared_hinge_streamed(X: Floats, gamma: Gamma, signs: Floats, costs: Floats) -> Solution:
    """Solve the L2-SVM without a kernel matrix."""
    system = StreamedSystem(X, gamma, 1 / costs, 0.1 * _GOOD_FOR_PREDICTION)
    return newton(system, _margin_program(signs, np.inf), signs, _GOOD_FOR_PREDICTION)


def hinge_like_svc(K: Floats, signs: Floats, costs: Floats) -> tuple[Solution, bool]:
    """Run LIBSVM as ``SVC`` does, for a limited time, and say whether it converged."""
    return _libsvm_fit(
        K, -signs, sample_weight=costs, tol=_GOOD_FOR_PREDICTION, max_iter=_iteration_limit(len(K))
    )


def hinge_from(K: Floats, signs: Floats, costs: Floats, start: Floats) -> Solution:
    """Solve the L1-SVM exactly, from a rough and perhaps infeasible solution."""
    program = _margin_program(signs, costs)
    start = program.clip(start)
    ridge = 3.0 / max(np.abs(start).max(), min(1.0, costs.max()))
    return solve_without_ridge(K, program, start, ridge, 0.1 * _GOOD_FOR_GRADIENTS)


def hinge(K: Floats, signs: Floats, costs: Floats) -> Solution:
    """Solve the L1-SVM precisely enough for the bound's gradient."""
    # A constant added to K changes nothing, and LIBSVM's float32 cache keeps more digits of K - 1.
    (x, _), _ = _libsvm_fit(
        K - 1 if K[0].min() > 0.5 else K,
        -signs,
        sample_weight=costs,
        tol=0.1 * _GOOD_FOR_GRADIENTS,
        max_iter=_iteration_limit(len(K)) // 2,
    )
    low, high = _margin_program(signs, costs).bias_range(x, K @ x)
    if low - high <= 10 * _GOOD_FOR_GRADIENTS:
        return Solution(x, midpoint(low, high))
    return hinge_from(K, signs, costs, x)


def hinge_streamed(X: Floats, gamma: Gamma, signs: Floats, costs: Floats) -> Solution:
    """Solve the L1-SVM without a kernel matrix."""
    scaled = np.ascontiguousarray((X - X.mean(axis=0)) * np.sqrt(gamma))
    return _libsvm_fit(scaled, -signs, kernel="rbf", gamma=1.0, sample_weight=costs)[0]


def ball_with_ridge(system: DenseSystem, diagonal: Floats, start: Floats | None = None) -> Floats:
    """Return the beta of Eq. 10 for the L2-SVM's kernel, which has the given diagonal."""
    start = np.ones(len(diagonal)) if start is None else start
    return solve_with_ridge(system, _ball_program(diagonal), start, 0.01 * _EXACT).x


def ball(K: Floats) -> Floats:
    """Return the beta of Eq. 10: the weights of the rows in the smallest ball's centre."""
    n = len(K)
    spread = 1 - float(K[0].min())
    if spread == 0:
        return np.full(n, 1 / n)
    (beta, _), _ = _libsvm_fit(
        (K - 1) / spread if spread < 0.5 else K,
        np.ones(n),
        svm_type=2,
        nu=1 / n,
        sample_weight=np.ones(n),
        tol=0.01 * _GOOD_FOR_GRADIENTS,
        max_iter=_iteration_limit(n) // 2,
    )
    beta /= beta.sum()
    program = _ball_program(np.ones(n))
    low, high = program.bias_range(beta, K @ beta)
    if low - high <= _GOOD_FOR_GRADIENTS * spread:
        return beta
    return solve_without_ridge(K, program, beta, 1e-3 * spread, 1e-8 * spread).x
