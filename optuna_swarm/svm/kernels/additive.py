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

from optuna_swarm.data.arrays import Floats, Gamma, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, RowBlocks
from optuna_swarm.svm.kernels.blockwise import Blockwise, Entries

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


class Additive(Blockwise):
    """Its time is proportional to the features, as no matrix product gives it."""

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

    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        A, B = (self._columns(each, Z.mean(axis=0), dtype) for each in (X, Z))

        def entries(rows: slice, start: int) -> NDArray[Any]:
            K: NDArray[Any] = np.ones((len(X[rows]), len(Z) - start), dtype)
            work = np.empty_like(K)
            for x, z in zip(A, B, strict=True):
                K *= np.add(_bump(x[rows], z[start:], work), 1 - _SHARE, out=work)
            return K

        return entries

    def _columns(self, X: Floats, centre: Floats, dtype: type) -> NDArray[Any]:
        return np.ascontiguousarray(((X - centre) * np.sqrt(self.gamma / _SHARE)).T, dtype=dtype)
