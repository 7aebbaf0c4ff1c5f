"""Matérn's kernel of order 3/2, K = (1 + r) exp(-r), and its derivatives.

Here r = sqrt(3 D) and D = sum_k gamma_k (x_k - z_k)^2, so that dK/dD = -3 exp(-r) / 2. Its fits can
be differentiated once, where the Gaussian kernel's are endlessly smooth.

Source: C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", 2006, Section 4.2.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.svm.arrays import Floats, Gamma, Singles, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, Kernel, RowBlocks, distance_factors

_FARTHEST = 60.0  # As for the Gaussian kernel, it keeps subnormal numbers away.


def _root(squares: NDArray[Any]) -> NDArray[Any]:
    farthest = _FARTHEST if squares.dtype == np.float64 else -LEAST_SINGLE_EXPONENT
    np.clip(squares, 0.0, farthest**2, out=squares)
    np.sqrt(squares, out=squares)
    return squares


def _entries(squares: NDArray[Any]) -> NDArray[Any]:
    """Return the kernel's values, and destroy the given r^2."""
    r = _root(squares)
    K: NDArray[Any] = np.negative(r)
    np.exp(K, out=K)
    r += 1
    K *= r
    return K


class Matern(Kernel):
    """The kernel of scikit-learn's ``Matern(length_scale=gamma**-0.5, nu=1.5)``."""

    def matrix(
        self, X: Floats, Z: Floats | None = None, *, distances: Floats | None = None
    ) -> Floats:
        return self._matrix(X, Z, np.float64)

    def single_matrix(self, X: Floats, Z: Floats | None = None) -> Singles:
        return self._matrix(X, Z, np.float32)

    def diag(self, X: Floats) -> Floats:
        return np.ones(len(X))

    def times(self, X: Floats, Z: Floats, weights: Floats) -> Floats:
        product = np.zeros((len(X), *weights.shape[1:]))
        if len(Z):
            A, B = self._factors(X, Z)
            for rows in blocks(len(X), len(Z)):
                product[rows] = _entries(A[rows] @ B) @ weights
        return product

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """With P = M * K / (1 + r) it is -3/2 sum_ij P_ij (x_ik - x_jk)^2: one matrix product."""
        A, B = self._factors(X, X)
        X, gradient = X - X[0], np.zeros(X.shape[1])
        for rows in blocks(len(X), 2 * len(X)):
            P = _root(A[rows] @ B)
            P += 1
            np.divide(K[rows], P, out=P)
            P *= M[rows]
            np.fill_diagonal(P[:, rows], 0.0)  # It adds nothing but rounding error.
            gradient += 3 * (np.einsum("ij,ij->j", X[rows], P @ X) - P.sum(axis=1) @ X[rows] ** 2)
        return gradient if np.ndim(self.gamma) else float(gradient.sum())

    def _matrix(self, X: Floats, Z: Floats | None, dtype: type) -> NDArray[Any]:
        """The squared distances are always summed as doubles, since their terms cancel."""
        A, B = self._factors(X, X if Z is None else Z)
        K: NDArray[Any] = np.empty((len(A), B.shape[1]), dtype)
        for rows in blocks(len(K), 2 * K.shape[1]):
            start = rows.start if Z is None else 0
            K[rows, start:] = part = _entries((A[rows] @ B[:, start:]).astype(dtype, copy=False))
            if Z is None:
                K[start:, rows] = part.T
        if Z is None:
            np.fill_diagonal(K, 1.0)
        return K

    def _factors(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Return A and B such that A B holds r^2."""
        root = np.sqrt(3 * self.gamma)
        A, B = distance_factors(X * root, Z * root)
        return -A, np.ascontiguousarray(B.T)
