"""Linear algebra for the quadratic programs: products with K, and solves with parts of K + D.

Notation: K is the kernel matrix, D a positive diagonal, the *ridge*, and b the multiplier of the
constraint on sum(x). The *free* rows are those whose x is not on a bound.
"""

from __future__ import annotations

import warnings
from typing import Protocol

import numpy as np
from scipy.linalg import LinAlgError, blas, cho_factor, cho_solve, lapack, solve_triangular
from scipy.sparse.linalg import LinearOperator, cg

from optuna_swarm.data.arrays import Floats, Indices, submatrix
from optuna_swarm.data.errors import SolverWarning
from optuna_swarm.svm.kernels import Kernel


class System(Protocol):
    """What the Newton method needs of a kernel."""

    ridge: Floats

    def times(self, x: Floats) -> Floats:
        """Return K x."""

    def solve(self, free: Indices, rhs: Floats, total: float) -> tuple[Floats, float]:
        """Return x and b with (K + D)[free, free] x + b = rhs and sum(x) = total."""


class DenseSystem:
    """A kernel in memory. One Cholesky factor serves all free sets that are near its own."""

    def __init__(self, K: Floats, ridge: Floats) -> None:
        self.K = K
        self.ridge = ridge
        self._base = np.empty(0, dtype=np.intp)
        self._in_base = np.zeros(len(K), dtype=bool)
        self._factor = np.empty((0, 0))
        self._borders: dict[int, Floats] = {}

    def times(self, x: Floats) -> Floats:
        product: Floats = blas.dsymv(1.0, self.K.T, x)
        return product

    def solve(self, free: Indices, rhs: Floats, total: float) -> tuple[Floats, float]:
        is_free = np.zeros(len(self.K), dtype=bool)
        is_free[free] = True
        changed = np.flatnonzero(self._in_base != is_free)
        # A complement pays for few changes to a large factor, and loses digits with a tiny ridge.
        update = len(free) >= 100 and len(changed) <= len(free) // 6 and self.ridge.min() > 2e-5
        if len(changed) and not update:
            self._factorise(free)
            changed = changed[:0]
        sides = np.zeros((len(self.K), 2))
        shift = float(rhs.mean())  # It can be huge, and belongs to b.
        sides[free, 0], sides[free, 1] = rhs - shift, 1.0
        u, v = self._solve_bordered(sides, changed)[free].T
        bias = float((u.sum() - total) / v.sum())
        return u - bias * v, bias + shift

    def inverse(self, free: Indices) -> Floats:
        """Return the matrix that `solve` applies to the right-hand side when the total is zero."""
        if not np.array_equal(free, self._base):
            self._factorise(free)
        lower = np.tril(lapack.dpotri(self._factor, lower=True)[0])
        A: Floats = lower + lower.T
        np.fill_diagonal(A, lower.diagonal())
        v = A.sum(axis=0)
        A = blas.dger(-1 / v.sum(), v, v, a=A.T, overwrite_a=True).T
        return A

    def _factorise(self, free: Indices) -> None:
        H = submatrix(self.K, free)
        H.flat[:: len(free) + 1] += self.ridge[free]
        factor, failed = lapack.dpotrf(H.T, lower=True, clean=False, overwrite_a=True)
        if failed:
            raise LinAlgError("The kernel is singular to working precision.")
        self._base, self._factor, self._borders = free, factor, {}
        self._in_base[:] = False
        self._in_base[free] = True

    def _forward(self, sides: Floats, *, transposed: bool = False) -> Floats:
        solution: Floats = lapack.dtrtrs(self._factor, sides, lower=True, trans=transposed)[0]
        return solution

    def _solve_bordered(self, sides: Floats, changed: Indices) -> Floats:
        """Solve by a Schur complement, with a border for each row that joined or left the base.

        A row that joined brings its kernel column. One that left brings the constraint x_i = 0.
        """
        solution = np.zeros_like(sides)
        y = self._forward(sides[self._base])
        if len(changed):
            new = np.array([i for i in changed.tolist() if i not in self._borders], dtype=np.intp)
            if len(new):
                columns = self.K[new].take(self._base, axis=1)
                left = self._in_base[new]
                columns[left] = new[left, None] == self._base
                self._borders.update(zip(new.tolist(), self._forward(columns.T).T, strict=True))
            W = np.array([self._borders[i] for i in changed.tolist()])
            joined = ~self._in_base[changed]
            corner = self.K[changed[:, None], changed] + np.diag(self.ridge[changed])
            corner *= np.outer(joined, joined)
            solution[changed] = np.linalg.solve(corner - W @ W.T, sides[changed] - W @ y)
            y -= W.T @ solution[changed]
        solution[self._base] = self._forward(y, transposed=True)
        return solution


class StreamedSystem:
    """A kernel that is recomputed in blocks, so that memory is linear in the rows.

    It solves by conjugate gradients, preconditioned by a Nystrom approximation of the kernel.
    """

    _RANK = 1000
    _MOST_DIRECT = 5000

    def __init__(self, X: Floats, kernel: Kernel, ridge: Floats, tolerance: float) -> None:
        self.ridge = ridge
        self._X, self._kernel, self._tolerance = X, kernel, tolerance
        landmarks = X[np.random.default_rng(0).permutation(len(X))[: self._RANK]]
        factor = np.linalg.cholesky(kernel.matrix(landmarks) + 1e-8 * np.eye(len(landmarks)))
        columns = kernel.matrix(X, landmarks).T
        self._F = solve_triangular(factor, columns, lower=True, overwrite_b=True).T  # K ~ F F'
        missed = kernel.diag(X) - np.einsum("ij,ij->i", self._F, self._F)
        self._diagonal = ridge + np.maximum(missed, 0.0)
        self._last = np.zeros(len(X))

    def times(self, x: Floats) -> Floats:
        return self._kernel.times(self._X, self._X[x != 0], x[x != 0])

    def solve(self, free: Indices, rhs: Floats, total: float) -> tuple[Floats, float]:
        # Few support vectors go with a large C, on which conjugate gradients are slowest.
        is_small = len(free) <= min(self._MOST_DIRECT, len(self._X) // 2)
        x, bias = (self._solve_directly if is_small else self._iterate)(free, rhs, total)
        self._last[:] = 0.0
        self._last[free] = x
        return x, bias

    def _solve_directly(self, free: Indices, rhs: Floats, total: float) -> tuple[Floats, float]:
        H = self._kernel.matrix(self._X[free])
        H.flat[:: len(free) + 1] += self.ridge[free]
        factor = cho_factor(H.T, lower=True, overwrite_a=True, check_finite=False)
        u, v = cho_solve(factor, np.column_stack([rhs, np.ones(len(free))]), check_finite=False).T
        bias = float((u.sum() - total) / v.sum())
        return u - bias * v, bias

    def _iterate(self, free: Indices, rhs: Floats, total: float) -> tuple[Floats, float]:
        X, root = self._X[free], np.sqrt(self._diagonal[free])
        F = self._F[free]
        F /= root[:, None]
        core = cho_factor(F.T @ F + np.eye(F.shape[1]), check_finite=False)

        # The start's residual must be exact. For the correction, a rough kernel will do.
        ridge = self.ridge[free]
        exact = self._kernel.operator(X, 0.0)
        rough = self._kernel.operator(X, 0.05 * ridge.min())

        def times(x: Floats) -> Floats:
            return rough(x) + ridge * x

        def woodbury(r: Floats) -> Floats:
            r = r / root
            x: Floats = (r - F @ cho_solve(core, F.T @ r, check_finite=False)) / root
            return x

        v = woodbury(np.ones(len(free)))
        v /= v.sum()

        def restore(x: Floats, total: float = 0.0) -> Floats:
            return x + v * (total - float(x.sum()))

        def centre(r: Floats) -> Floats:  # The mean of a residual belongs to b.
            return r - float(r.mean())

        shape = (len(free), len(free))
        x = restore(self._last[free], total)
        residual = rhs - ridge * x - (exact(x) if x.any() else 0.0)
        step, unfinished = cg(
            LinearOperator(shape, lambda x: centre(times(x)), dtype=float),
            centre(residual),
            M=LinearOperator(shape, lambda r: restore(woodbury(r)), dtype=float),
            rtol=0.0,
            atol=self._tolerance * np.sqrt(len(free)),
            maxiter=500,
        )
        if unfinished:
            message = "The SVM was solved only roughly: conjugate gradients did not converge."
            warnings.warn(f"{message} Try a smaller C.", SolverWarning, stacklevel=2)
        return x + step, float(np.mean(residual - times(step)))
