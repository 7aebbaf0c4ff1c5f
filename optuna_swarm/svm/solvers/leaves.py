"""The linear system of `low_rank`: a block for each leaf, plus a matrix of low rank.

======  =====================================================================================
W       an upper triangle with W W' = K(centres)^-1
F       [K(X, centres) W, 1], the features that all leaves share; the last is for the bias
R       K - F F' + diag(ridge) inside a leaf (F without its ones), and zero between leaves
V       a lower triangle for each leaf, with V' V = R^-1
A       diag(1, ..., 1, 0) + F' R^-1 F, so that the features' weights are w = A^-1 F' R^-1 Y
alpha   R^-1 (Y - F w), the rows' multipliers
======  =====================================================================================

The first pass over the rows sums A, and the second finds alpha. Nearly all the work is in NumPy's
matrix products, which release the interpreter's lock, so threads can take a run of leaves each.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray
from scipy.linalg import cho_solve, get_lapack_funcs, lapack, solve_triangular
from threadpoolctl import threadpool_limits

from optuna_swarm.data.arrays import Floats, Indices, Mask
from optuna_swarm.data.errors import SolverError
from optuna_swarm.svm.kernels import Kernel
from optuna_swarm.svm.solvers.least_squares import JITTER, SINGULAR

Matrix: TypeAlias = NDArray[Any]  # In single or double precision.
Progress: TypeAlias = Callable[[int], object]

# A thread takes leaves with this many rows at a time. With fewer, adding their part to A would cost
# as much as computing it.
_RUN_ROWS = 4096
# A triangle is multiplied in strips of this many rows.
_STRIP = 256
# On this many rows or fewer, single precision saves no time that is worth its rounding.
_FEW_ROWS = 1500
# Single precision perturbs R by about 1e-4 in norm. It is safe where 1 / diag(R^-1), the variance
# of a row given its leaf's other rows, is well above that.
_SAFE_VARIANCE = 1e-3


def _lower_times(V: Matrix, B: Matrix, out: Matrix) -> None:
    """Compute V B for a lower triangle V, in strips that skip most of its zeros."""
    for start in range(0, len(V), _STRIP):
        stop = start + _STRIP
        np.matmul(V[start:stop, :stop], B[:stop], out=out[start:stop])


def _inverse_factor(R: Matrix) -> Matrix | None:
    """Return V and destroy R, or return None if R is too near to singular for its precision."""
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (R,))
    factor, failed = potrf(R.T, overwrite_a=True)
    is_single = R.dtype == np.float32
    if failed or (is_single and factor.diagonal().min() ** 2 < _SAFE_VARIANCE):
        return None
    V: Matrix = trtri(factor, overwrite_c=True)[0].T
    return None if is_single and np.einsum("ij,ij->j", V, V).max() * _SAFE_VARIANCE > 1 else V


@dataclass
class LeafSystem:
    """Rows that are sorted by leaf. The result does not depend on the number of threads."""

    kernel: Kernel
    X: Floats
    Y: Floats
    ridge: Floats
    edges: Indices
    centres: Floats
    W: Floats
    n_jobs: int

    def __post_init__(self) -> None:
        leaves = [slice(*ends) for ends in pairwise(self.edges)]
        step = math.ceil(_RUN_ROWS / self.edges[1]) if len(leaves) > 8 else 1
        self._runs = [leaves[k : k + step] for k in range(0, len(leaves), step)]
        self._factors: dict[int, Matrix] = {}  # V, packed, by the leaf's first row.
        self._lower = {t: np.ascontiguousarray(self.W.T, dtype=t) for t in (np.float32, np.float64)}

    def solve(self, validated: Mask, progress: Progress) -> tuple[Floats, Floats, Floats, Floats]:
        """Return alpha, the coefficients, the bias, and the validated rows' left-out residuals."""
        solved = len(self.X) > _FEW_ROWS and self._weights(np.float32, progress)
        solved = solved or self._weights(np.float64, progress)
        if not solved:
            raise SolverError(SINGULAR)
        factor, w = solved
        shared, bias = self.W @ w[:-1], w[-1]

        def finish(run: Sequence[slice]) -> tuple[Floats, ...]:
            found = (self._finish(leaf, shared, bias, validated[leaf]) for leaf in run)
            alphas, overlaps, diagonal, reach = map(np.concatenate, zip(*found, strict=True))
            # By Woodbury's identity, diag(P) = diag(R^-1) - diag(R^-1 F A^-1 F' R^-1).
            reach[:, :-1] = reach[:, :-1] @ self.W
            reach = solve_triangular(factor, reach.T, lower=True, check_finite=False)
            return alphas, overlaps, diagonal - (reach**2).sum(axis=0)

        parts = list(self._map(finish, self._runs))
        alphas, overlaps, diagonal = map(np.concatenate, zip(*parts, strict=True))
        # A leaf's rows already hold the part of the low-rank kernel that they themselves cause.
        own = (overlaps @ self.W @ self.W.T).reshape(len(self.edges) - 1, len(bias), len(self.W))
        residuals = np.zeros_like(alphas)
        if len(alphas) > 1:
            residuals[validated] = alphas[validated] / diagonal[:, None]
        return alphas, shared - own.transpose(0, 2, 1), bias, residuals

    def _weights(self, dtype: type, progress: Progress) -> tuple[Floats, Floats] | None:
        """Return A's Cholesky factor and w, or None if the precision is too low for them.

        If it suits the first leaf, the odd run that it does not suit is done in double precision.
        """

        def gram(run: Sequence[slice]) -> Matrix | None:
            for precision in dict.fromkeys([dtype, np.float64]):
                if (whitened := self._whiten(run, precision)) is not None:
                    return np.asarray(whitened.T @ whitened)
            return None

        if (first := self._whiten(self._runs[0][:1], dtype)) is None:
            return None
        m, sums = len(self.W), (first.T @ first).astype(float)
        progress(done := len(first))
        runs = [run for run in (self._runs[0][1:], *self._runs[1:]) if run]
        for run, part in zip(runs, self._map(gram, runs), strict=True):
            if part is None:
                raise SolverError(SINGULAR)
            sums += part
            progress(run[-1].stop - done)
            done = run[-1].stop
        A = sums[: m + 1, : m + 1] + np.diag(np.arange(m + 1) < m)
        factor, failed = lapack.dpotrf(A, lower=True)
        if failed:
            progress(-done)
            return None
        return factor, cho_solve((factor, True), sums[: m + 1, m + 1 :])

    def _map(self, work: Callable[[Any], Any], runs: Sequence[Sequence[slice]]) -> Iterator[Any]:
        n_jobs = max(1, min(self.n_jobs, len(runs)))
        with threadpool_limits(1, "blas") if n_jobs > 1 else nullcontext():
            parallel = Parallel(n_jobs, backend="threading", return_as="generator", batch_size=1)
            yield from parallel(map(delayed(work), runs))

    def _matrix(self, dtype: Any, X: Floats, Z: Floats | None = None) -> Matrix:
        if Z is not None and not len(Z):
            return np.empty((len(X), 0), dtype)
        return (self.kernel.single_matrix if dtype == np.float32 else self.kernel.matrix)(X, Z)

    def _whiten(self, run: Sequence[slice], dtype: Any) -> Matrix | None:
        """Return V [F, Y] for a run of leaves and keep their V, if the precision is safe."""
        rows, m = slice(run[0].start, run[-1].stop), len(self.W)
        columns = np.empty((m + 1 + self.Y.shape[1], rows.stop - rows.start), dtype)
        to_centres = self._matrix(dtype, self.X[rows], self.centres)
        _lower_times(self._lower[dtype], to_centres.T, columns[:m])
        columns[m], columns[m + 1 :] = 1.0, self.Y[rows].T
        whitened = np.empty(columns.shape[::-1], dtype)
        for leaf in run:
            own = slice(leaf.start - rows.start, leaf.stop - rows.start)
            R = self._matrix(dtype, self.X[leaf])
            if m:
                R -= columns[:m, own].T @ columns[:m, own]
            R.flat[:: len(R) + 1] += self.ridge[leaf] + JITTER * (len(R) + m)
            if (V := _inverse_factor(R)) is None:
                return None
            _lower_times(V, columns[:, own].T, whitened[own])
            self._factors[leaf.start] = get_lapack_funcs("trttp", (V,))(V.T)[0]
        return whitened

    def _finish(
        self, leaf: slice, shared: Floats, bias: Floats, validated: Mask
    ) -> tuple[Floats, ...]:
        """Return alpha, alpha' K(leaf, centres), and the validated diag(R^-1) and R^-1 [K, 1]."""
        packed = self._factors.pop(leaf.start)
        V = get_lapack_funcs("tpttr", (packed,))(len(validated), packed)[0].T
        K = self._matrix(V.dtype, self.X[leaf], self.centres)
        wide = K.astype(float, copy=False)  # The centres' weights are large, and cancel.
        errors = (self.Y[leaf] - wide @ shared - bias).astype(V.dtype)
        alphas = (V.T @ (V @ errors)).astype(float)
        chosen = V[:, validated]
        to_centres = np.linalg.multi_dot([chosen.T, V, K])
        reach = np.column_stack([to_centres, chosen.T @ V.sum(axis=1)]).astype(float)
        return alphas, alphas.T @ wide, np.einsum("ij,ij->j", chosen, chosen, dtype=float), reach
