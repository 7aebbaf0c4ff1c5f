"""The Laplace kernel, K = exp(-sum_k rate_k |x_k - z_k|), and its derivatives.

It is a product over the d features, so its fits have kinks along the axes, as those of trees do.
With rate_k = sqrt(gamma_k / d), a gamma means about the same as in the other kernels.

In a column with two values, |x - z| is a polynomial. Encoded categories make many such columns, and
one matrix product then serves them all.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from optuna_swarm.data.arrays import Floats, Gamma, Mask, blocks
from optuna_swarm.svm.kernels.base import LEAST_SINGLE_EXPONENT, RowBlocks
from optuna_swarm.svm.kernels.blockwise import Blockwise, Entries

_LEAST_EXPONENT = -60.0  # As for the Gaussian kernel, it keeps subnormal numbers away.
_FEWEST_FLAGS = 8  # With fewer two-valued columns, the product costs more than it saves.


def _flags(X: Floats) -> tuple[Mask, Floats, Floats]:
    """Return the two-valued columns, their cells as 0 or 1, and the gaps between their values."""
    low, high = X.min(axis=0), X.max(axis=0)
    is_high = high == X
    is_flag = (is_high | (low == X)).all(axis=0)
    is_flag &= is_flag.sum() >= _FEWEST_FLAGS
    return is_flag, is_high[:, is_flag].astype(float), (high - low)[is_flag]


class Laplace(Blockwise):
    """The kernel that scikit-learn calls "laplacian", with another scale for gamma."""

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """With P = M * K it is -sum_ij P_ij |x_ik - x_jk| by rate_k: twice the sum over i < j."""
        is_flag, flags, gaps = _flags(X)
        columns, sums = np.ascontiguousarray(X.T), np.zeros(X.shape[1])
        for rows in blocks(len(X), 4 * len(X)):
            later = slice(rows.start, None)
            P = np.triu(M[rows][:, later] * K[rows, later], 1)
            if len(gaps):
                high = P @ flags[later]
                differing = np.where(flags[rows], P.sum(axis=1)[:, None] - high, high)
                sums[is_flag] += gaps * differing.sum(axis=0)
            lengths = np.empty_like(P)
            for k in np.flatnonzero(~is_flag):
                np.subtract(columns[k, rows, None], columns[k, later], out=lengths)
                sums[k] += np.vdot(np.abs(lengths, out=lengths), P)
        with np.errstate(divide="ignore", invalid="ignore"):  # At gamma = 0 it has no slope.
            gradient: Floats = -sums / np.sqrt(self.gamma * X.shape[1])
        return gradient if np.ndim(self.gamma) else float(gradient.sum())

    def row(self, x: Floats, Z: Floats) -> Floats:
        lengths = cdist(x, Z, "cityblock", w=np.full(x.size, np.sqrt(self.gamma / x.size)))
        return np.asarray(np.exp(np.maximum(-lengths, _LEAST_EXPONENT)))

    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        both = np.vstack([X, Z]) * np.sqrt(self.gamma / X.shape[1])
        is_flag, flags, gaps = _flags(both)
        X, Z = np.split(np.ascontiguousarray(both[:, ~is_flag]), [len(X)])
        F, G = np.split(flags, [len(X)])
        A = np.column_stack([F * gaps, np.ones(len(F))])
        B = np.column_stack([1 - 2 * G, G @ gaps])
        least = _LEAST_EXPONENT if dtype == np.float64 else LEAST_SINGLE_EXPONENT

        def entries(rows: slice, start: int) -> NDArray[Any]:
            lengths = cdist(X[rows], Z[start:], "cityblock") if X.shape[1] else 0.0
            if len(gaps):
                lengths += A[rows] @ B[start:].T
            K: NDArray[Any] = np.negative(lengths, dtype=dtype)
            np.exp(np.clip(K, least, 0.0, out=K), out=K)
            return K

        return entries
