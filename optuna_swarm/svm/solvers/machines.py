"""Two-class SVMs and smallest enclosing balls: LIBSVM where it is good, else the exact solver.

Notation (Li and Tan, 2010): K is the kernel matrix, y the signs and C each row's cost. An SVM's
solution holds x_i = alpha_i y_i, and its decision function is K x + b. A ball's centre is the mean
of the rows in the kernel's space, weighted by beta (their Eq. 10).
"""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.svm import _libsvm

from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.kernels import Kernel
from optuna_swarm.svm.solvers.qp import (
    QuadraticProgram,
    Solution,
    midpoint,
    newton,
    solve_with_ridge,
    solve_without_ridge,
)
from optuna_swarm.svm.solvers.systems import DenseSystem, StreamedSystem

# Tolerances, in units of the margin. The last is that of `SVC`.
_EXACT = 1e-10
_GOOD_FOR_GRADIENTS = 1e-6
_GOOD_FOR_PREDICTION = 1e-3


def _run_libsvm(data: Floats, labels: Floats, **options: Any) -> tuple[Solution, bool]:
    """Run LIBSVM, by default on a kernel matrix, and say whether it converged.

    This is scikit-learn's private binding. ``SVC`` reports a reached iteration limit by a warning,
    which threads cannot silence safely, and on small problems its checks outlast the solver.
    """
    _libsvm.set_verbosity_wrap(0)
    fitted = _libsvm.fit(data, labels, **{"kernel": "precomputed", "cache_size": 200, **options})
    # Before scikit-learn 1.11, two arrays for probabilities stand between these two ends.
    support, _, _, coefficients, intercept, *_, status, _ = fitted
    x = np.zeros(len(labels))
    x[support] = coefficients[0]
    return Solution(x, float(intercept[0])), status == 0


def _margin_program(signs: Floats, costs: Floats | float) -> QuadraticProgram:
    return QuadraticProgram(
        signs, np.where(signs > 0, 0.0, -costs), np.where(signs > 0, costs, 0.0), 0.0
    )


def _ball_program(diagonal: Floats) -> QuadraticProgram:
    return QuadraticProgram(
        diagonal / 2, np.zeros(len(diagonal)), np.full(len(diagonal), np.inf), 1.0
    )


def _iteration_limit(n_rows: int) -> int:
    """Return the number of LIBSVM iterations that take about as long as an exact solution."""
    return 10_000 + 20 * n_rows


def squared_hinge(system: DenseSystem, signs: Floats, start: Floats | None = None) -> Solution:
    """Solve the L2-SVM, whose ridge is 1/C."""
    start = signs if start is None else start
    return solve_with_ridge(system, _margin_program(signs, np.inf), start, _EXACT)


def squared_hinge_streamed(X: Floats, kernel: Kernel, signs: Floats, costs: Floats) -> Solution:
    """Solve the L2-SVM without a kernel matrix."""
    system = StreamedSystem(X, kernel, 1 / costs, 0.1 * _GOOD_FOR_PREDICTION)
    return newton(system, _margin_program(signs, np.inf), signs, _GOOD_FOR_PREDICTION)


def hinge_like_svc(K: Floats, signs: Floats, costs: Floats) -> tuple[Solution, bool]:
    """Run LIBSVM as ``SVC`` does, for a limited time, and say whether it converged."""
    return _run_libsvm(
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
    # A constant in K changes nothing, and LIBSVM's float32 cache keeps more digits without it.
    (x, _), _ = _run_libsvm(
        K - K[0, 0] if K[0].min() > K[0, 0] / 2 else K,
        -signs,
        sample_weight=costs,
        tol=0.1 * _GOOD_FOR_GRADIENTS,
        max_iter=_iteration_limit(len(K)) // 2,
    )
    low, high = _margin_program(signs, costs).bias_range(x, K @ x)
    if low - high <= 10 * _GOOD_FOR_GRADIENTS:
        return Solution(x, midpoint(low, high))
    return hinge_from(K, signs, costs, x)


def hinge_streamed(X: Floats, kernel: Kernel, signs: Floats, costs: Floats) -> Solution:
    """Solve the L1-SVM without a kernel matrix."""
    data, options = kernel.for_libsvm(X)
    return _run_libsvm(data, -signs, sample_weight=costs, **options)[0]


def ball_with_ridge(system: DenseSystem, diagonal: Floats, start: Floats | None = None) -> Floats:
    """Return the beta of Eq. 10 for the L2-SVM's kernel, which has the given diagonal."""
    start = np.ones(len(diagonal)) if start is None else start
    return solve_with_ridge(system, _ball_program(diagonal), start, 0.01 * _EXACT).x


def ball(K: Floats) -> Floats:
    """Return the beta of Eq. 10: the weights of the rows in the smallest ball's centre."""
    n = len(K)
    depth = float(K[0, 0] - K[0].min())
    if depth == 0:
        return np.full(n, 1 / n)
    (beta, _), _ = _run_libsvm(
        (K - K[0, 0]) / depth if depth < K[0, 0] / 2 else K,
        np.ones(n),
        svm_type=2,
        nu=1 / n,
        sample_weight=np.ones(n),
        tol=0.01 * _GOOD_FOR_GRADIENTS,
        max_iter=_iteration_limit(n) // 2,
    )
    beta /= beta.sum()
    program = _ball_program(K.diagonal())
    low, high = program.bias_range(beta, K @ beta)
    if low - high <= _GOOD_FOR_GRADIENTS * depth:
        return beta
    return solve_without_ridge(K, program, beta, 1e-3 * depth, 1e-8 * depth).x
