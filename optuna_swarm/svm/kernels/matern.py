"""Matérn's kernel of order 3/2, K = (1 + r) exp(-r), and its derivatives.

Here r = sqrt(3 D) and D = sum_k gamma_k (x_k - z_k)^2, so that dK/dD = -3 exp(-r) / 2. Its fits can
be differentiated once, where the Gaussian kernel's are endlessly smooth.

Source: C. Rasmussen and C. Williams, "Gaussian Processes for Machine Learning", 2006, Section 4.2.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from optuna_swarm.data.arrays import Floats, Gamma, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, RowBlocks, distance_factors
from optuna_swarm.svm.kernels.blockwise import Blockwise, Entries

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


class Matern(Blockwise):
    """The kernel of scikit-learn's ``Matern(length_scale=gamma**-0.5, nu=1.5)``."""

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

    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        """The squared distances are always summed as doubles, since their terms cancel."""
        A, B = self._factors(X, Z)
        return lambda rows, start: _entries((A[rows] @ B[:, start:]).astype(dtype, copy=False))

    def row(self, x: Floats, Z: Floats) -> Floats:
        return _entries(cdist(x, Z, "sqeuclidean", w=np.full(x.size, 3 * self.gamma)))

    def _factors(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Return A and B such that A B holds r^2."""
        root = np.sqrt(3 * self.gamma)
        A, B = distance_factors(X * root, Z * root)
        return -A, np.ascontiguousarray(B.T)
