"""The Gaussian kernel, K_ij = exp(-sum_k gamma_k (x_ik - x_jk)^2), and its derivatives.

gamma is scikit-learn's: 1 / (2 sigma^2) in the notation of Li and Tan (2010).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from optuna_swarm.data.arrays import BLOCK_CELLS, Floats, Gamma, Singles, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, Kernel, RowBlocks, distance_factors

# exp(-60) is zero beside the diagonal. Smaller entries would lead to subnormal numbers, on which
# exp and Cholesky are many times slower.
_LEAST_EXPONENT = -60.0


def _exponentiate(exponents: Floats) -> Floats:
    np.clip(exponents, _LEAST_EXPONENT, 0.0, out=exponents)
    return np.exp(exponents, out=exponents)


class Gaussian(Kernel):
    """The kernel that scikit-learn calls "rbf"."""

    def matrix(
        self, X: Floats, Z: Floats | None = None, *, distances: Floats | None = None
    ) -> Floats:
        if distances is not None and np.ndim(self.gamma) == 0:
            K = np.empty_like(distances)
            for rows in blocks(*K.shape):
                _exponentiate(np.multiply(distances[rows], -self.gamma, out=K[rows]))
            return K
        A, B = self._factors(X, X if Z is None else Z)
        K = A @ B.T
        for rows in blocks(*K.shape):
            _exponentiate(K[rows])
        if Z is None:
            np.fill_diagonal(K, 1.0)
        return K

    def single_matrix(self, X: Floats, Z: Floats | None = None) -> Singles:
        A, B = self._factors(X, X if Z is None else Z)
        K = np.empty((len(A), len(B)), np.float32)
        for rows in blocks(*K.shape):
            K[rows] = A[rows] @ B.T
            np.exp(np.clip(K[rows], LEAST_SINGLE_EXPONENT, 0.0, out=K[rows]), out=K[rows])
        return K

    def diag(self, X: Floats) -> Floats:
        return np.ones(len(X))

    def times(self, X: Floats, Z: Floats, weights: Floats) -> Floats:
        if len(X) == 1:  # For one row, preparing Z would take most of the time.
            squares = cdist(X, Z, "sqeuclidean", w=np.full(X.size, self.gamma))
            return _exponentiate(-squares) @ weights
        product = np.zeros((len(X), *weights.shape[1:]))
        if len(Z):
            A, B = self._factors(X, Z)
            for columns in blocks(len(Z), 64):
                for rows in blocks(len(X), len(B[columns])):
                    product[rows] += _exponentiate(A[rows] @ B[columns].T) @ weights[columns]
        return product

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """With P = M * K it is -sum_ij P_ij (x_ik - x_jk)^2: expanded, one matrix product."""
        is_shared = np.ndim(self.gamma) == 0
        if distances is not None and is_shared:
            return -float(sum(np.vdot(M[r], K[r] * distances[r]) for r in blocks(*K.shape)))
        X, gradient = X - X[0], np.zeros(X.shape[1])
        for rows in blocks(*K.shape):
            P = M[rows] * K[rows]
            np.fill_diagonal(P[:, rows], 0.0)  # It adds nothing but rounding error.
            gradient += 2 * (np.einsum("ij,ij->j", X[rows], P @ X) - P.sum(axis=1) @ X[rows] ** 2)
        return float(gradient.sum()) if is_shared else gradient

    def operator(self, X: Floats, allowed_error: float) -> Callable[[Floats], Floats]:
        """It computes half the matrix, and if it may, in single precision, which is much faster."""
        A, B = self._factors(X, X)
        if np.finfo(np.float32).eps * (1 - B[:, -1].min()) * np.sqrt(len(X)) < allowed_error:
            A, B = A.astype(np.float32), B.astype(np.float32)
        runs = list(blocks(len(X), math.isqrt(BLOCK_CELLS)))

        def times(x: Floats) -> Floats:
            x, product = x.astype(A.dtype), np.zeros(len(x))
            for rows, columns in combinations_with_replacement(runs, 2):
                block = _exponentiate(A[rows] @ B[columns].T)
                product[rows] += block @ x[columns]
                if rows != columns:
                    product[columns] += x[rows] @ block
            return product

        return times

    def for_libsvm(self, X: Floats) -> tuple[Floats, dict[str, Any]]:
        scaled = np.ascontiguousarray((X - X.mean(axis=0)) * np.sqrt(self.gamma))
        return scaled, {"kernel": "rbf", "gamma": 1.0}

    def _factors(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        root = np.sqrt(self.gamma)
        return distance_factors(X * root, Z * root)
