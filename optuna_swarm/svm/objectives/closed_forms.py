"""The least-squares SVM's evidence and leave-one-out error, with exact gradients.

H, P and alpha are as in `solvers.least_squares`. Since dP = -P dH P and d alpha = -P dH alpha,
either quantity moves by sum(M * dH) for a symmetric M. The kernel turns M into the derivatives
by all widths. Blocks of rows count as independent tables that share C and the widths.

Sources: C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", 2006, Section 5.4;
G. Cawley and N. Talbot, "Preventing over-fitting during model selection via Bayesian regularisation
of the hyper-parameters", 2007.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.svm.kernels.base import Kernel
from optuna_swarm.svm.solvers.least_squares import bordered_inverse, by_size, solve_units
from optuna_swarm.svm.targets import Targets

_TINY = 1e-24  # Of targets with variance 1. It keeps a perfect fit's logarithm finite.


@dataclass(frozen=True)
class ErrorResult:
    """An error at one point, and its derivatives by ``"C"`` and by ``"gamma"``."""

    value: float
    gradient: dict[str, Any]

    def times(self, factor: float) -> ErrorResult:
        return ErrorResult(factor * self.value, {k: factor * d for k, d in self.gradient.items()})


def _slopes(block: Targets, kernel: Kernel, C: float, K: Floats, M: Floats) -> Floats:
    """Return the derivatives of sum(M * H) by C, and then by the widths."""
    by_C = -M.diagonal() @ (1 / block.weights) / C**2
    return np.append(by_C, kernel.gradient(block.X, K, M))


def _root(square: float, log_slopes: Floats, kernel: Kernel) -> ErrorResult:
    """Return the root of a square, given the derivatives of the square's logarithm."""
    slopes = math.sqrt(square) / 2 * log_slopes
    by_gamma = slopes[1:] if np.ndim(kernel.gamma) else float(slopes[1])
    return ErrorResult(math.sqrt(square), {"C": float(slopes[0]), "gamma": by_gamma})


def evidence(blocks: Sequence[Targets], kernel: Kernel, C: float) -> ErrorResult:
    """Return sqrt(Y' P Y / m) (det(H) sum(H^-1))^(1 / 2m), where m is one less than the rows.

    At the best amplitude, each output's marginal likelihood is proportional to its power -m.
    """
    solved, fit, log_determinant = [], _TINY, 0.0
    for block in blocks:
        K = kernel.matrix(block.X)
        P, own = bordered_inverse(K, 1 / (C * block.weights))
        alphas = P @ block.Y
        fit += max(float(np.vdot(alphas, block.Y)), 0.0)
        log_determinant += own
        solved.append((block, K, P, alphas))
    m, slopes = sum(len(block) - 1 for block in blocks), np.zeros(1 + np.size(kernel.gamma))
    for block, K, M, alphas in solved:
        M -= np.dot(alphas, alphas.T * (m / fit))
        slopes += _slopes(block, kernel, C, K, M) / m
    return _root(fit / m * math.exp(log_determinant / m), slopes, kernel)


def leave_one_out(blocks: Sequence[Targets], kernel: Kernel, C: float) -> ErrorResult:
    """Return the root of the weighted mean of |r|^2, where r_G = (P_GG)^-1 alpha_G for each unit.

    With s_G = (P_GG)^-1 (weight r)_G and D the blocks s_G r_G' + r_G s_G' along a diagonal, the sum
    has M = P D P - P s alpha' - alpha s' P.
    """
    total, slopes = _TINY, np.zeros(1 + np.size(kernel.gamma))
    for block in blocks:
        K = kernel.matrix(block.X)
        P = bordered_inverse(K, 1 / (C * block.weights))[0]
        alphas = P @ block.Y
        r = solve_units(P, block.units, alphas)
        s = solve_units(P, block.units, block.weights[:, None] * r)
        total += float(block.weights @ (r**2).sum(axis=1))
        Ps = P @ s
        if block.units is None:  # D is not negative, so half the product suffices.
            P *= np.sqrt(2 * np.abs(s * r).sum(axis=1))
            M = P @ P.T
        else:
            DP = np.empty_like(P)
            for G in by_size(block.units):
                half = s[G] @ r[G].transpose(0, 2, 1)
                DP[G] = (half + half.transpose(0, 2, 1)) @ P[G]
            M = P @ DP
        M -= np.hstack([Ps, alphas]) @ np.hstack([alphas, Ps]).T
        slopes += _slopes(block, kernel, C, K, M)
    return _root(total / sum(block.weights.sum() for block in blocks), slopes / total, kernel)
