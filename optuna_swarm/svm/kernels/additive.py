"""A kernel that favours sums of functions of few features, and its derivatives.

K = prod_k (1 - s + s g_k), where g_k = exp(-gamma_k (x_k - z_k)^2 / s). Multiplied out, it has a
Gaussian kernel for every set of features, whose weight falls by s / (1 - s) with each feature. Near
the diagonal it is the Gaussian kernel with the same gamma. Where a target is such a sum, far fewer
centres describe it.

Source: D. Duvenaud, H. Nickisch and C. Rasmussen, "Additive Gaussian processes", 2011.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.svm.arrays import Floats, Gamma, Singles, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, Kernel, RowBlocks

_SHARE = 0.15  # s. With 1, this is the Gaussian kernel.
_LEAST_EXPONENT = -60.0  # As for that, it keeps subnormal numbers away.


def _bump(x: NDArray[Any], z: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Return s g for all pairs of two scaled columns."""
    np.square(np.subtract(x[:, None], z, out=out), out=out)
    np.subtract(float(np.log(_SHARE)), out, out=out)
    least = _LEAST_EXPONENT if out.dtype == np.float64 else LEAST_SINGLE_EXPONENT
    if (max(x.max(), z.max()) - min(x.min(), z.min())) ** 2 > -least:
        np.maximum(out, least, out=out)
    np.exp(out, out=out)
    return out


class Additive(Kernel):
    """Its time is proportional to the features, as no matrix product gives it."""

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
            for rows in blocks(len(X), len(Z) // 8):
                product[rows] = self.matrix(X[rows], Z) @ weights
        return product

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """It is -sum_ij M_ij K_ij (x_ik - x_jk)^2 g_k / (1 - s + s g_k): twice that over i < j."""
        scaled, columns = self._columns(X, X[0], np.float64), np.ascontiguousarray(X.T)
        sums = np.zeros(X.shape[1])
        for rows in blocks(len(X), 4 * len(X)):
            later = slice(rows.start, None)
            P = np.triu(M[rows][:, later] * K[rows, later], 1)
            work = np.empty_like(P)
            for k, (x, column) in enumerate(zip(scaled, columns, strict=True)):
                bump = _bump(x[rows], x[later], work)
                bump /= bump + (1 - _SHARE)
                bump *= np.square(column[rows, None] - column[later])
                sums[k] -= 2 / _SHARE * np.vdot(bump, P)
        return sums if np.ndim(self.gamma) else float(sums.sum())

    def _columns(self, X: Floats, centre: Floats, dtype: type) -> NDArray[Any]:
        return np.ascontiguousarray(((X - centre) * np.sqrt(self.gamma / _SHARE)).T, dtype=dtype)

    def _matrix(self, X: Floats, Z: Floats | None, dtype: type) -> NDArray[Any]:
        other = X if Z is None else Z
        A, B = (self._columns(each, other.mean(axis=0), dtype) for each in (X, other))
        K: NDArray[Any] = np.empty((len(X), len(other)), dtype)
        for rows in blocks(len(K), 2 * K.shape[1]):
            start = rows.start if Z is None else 0
            part: NDArray[Any] = np.ones(K[rows, start:].shape, dtype)
            work = np.empty_like(part)
            for x, z in zip(A, B, strict=True):
                part *= np.add(_bump(x[rows], z[start:], work), 1 - _SHARE, out=work)
            K[rows, start:] = part
            if Z is None:
                K[start:, rows] = part.T
        return K
