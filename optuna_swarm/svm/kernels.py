"""The kernels and their derivatives, behind one interface. No other module knows their formulas.

gamma is scikit-learn's: 1 / (2 sigma^2) in the notation of Li and Tan (2010). D stands for the
weighted squared distance, sum_k gamma_k (x_k - z_k)^2.
"""

from __future__ import annotations

import abc
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, Literal, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from scipy.stats import rankdata

from optuna_swarm.data.arrays import BLOCK_CELLS, Floats, Gamma, Mask, Singles, blocks

# Beside the diagonal, exp(-60) is zero in double precision, and exp(-20) in single. Smaller entries
# would lead to subnormal numbers, on which exp and BLAS are many times slower.
_LEAST_EXPONENT = -60.0
_LEAST_SINGLE_EXPONENT = -20.0


class RowBlocks(Protocol):
    """A matrix that gives a run of its rows on request. An array is one."""

    def __getitem__(self, rows: slice, /) -> Floats: ...


@dataclass(frozen=True)
class OuterProducts:
    """The matrix sum_v weight_v v v', with one v in each row of ``vectors``, never held whole."""

    vectors: Floats
    weights: Floats

    def __getitem__(self, rows: slice) -> Floats:
        return (self.vectors[:, rows].T * self.weights) @ self.vectors


@dataclass(frozen=True, eq=False)
class Kernel(abc.ABC):
    """A kernel with one gamma, or with one for each feature. Its diagonal does not depend on them.

    Where a method takes ``distances``, a caller that has kept ``squared_distances(X)`` may pass
    them to save time. They change no result.
    """

    gamma: Gamma

    @abc.abstractmethod
    def matrix(
        self, X: Floats, Z: Floats | None = None, *, distances: Floats | None = None
    ) -> Floats:
        """Return the kernel between the rows of X and those of Z, or of X itself."""

    @abc.abstractmethod
    def single_matrix(self, X: Floats, Z: Floats | None = None) -> Singles:
        """Return ``matrix(X, Z)`` in single precision, in which exponentials are much faster."""

    @abc.abstractmethod
    def diag(self, X: Floats) -> Floats:
        """Return the diagonal of ``matrix(X)``."""

    @abc.abstractmethod
    def times(self, X: Floats, Z: Floats, weights: Floats) -> Floats:
        """Return ``matrix(X, Z) @ weights`` without holding the matrix."""

    @abc.abstractmethod
    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """Return the derivative of sum(M * K) by gamma, for K = matrix(X) and a symmetric M."""

    def operator(self, X: Floats, allowed_error: float) -> Callable[[Floats], Floats]:
        """Return a function for ``matrix(X) @ x``. That matrix may err by so much, in norm."""
        return lambda x: self.times(X, X, x)

    def for_libsvm(self, X: Floats) -> tuple[Floats, dict[str, Any]]:
        """Return the data and the options with which LIBSVM has this kernel."""
        return self.matrix(X), {"kernel": "precomputed"}


def distance_factors(X: Floats, Z: Floats) -> tuple[Floats, Floats]:
    """Return A and B such that A B' holds minus the squared distances."""
    centre = Z.mean(axis=0)  # Far from the origin, |x|^2 + |z|^2 - 2 x.z would cancel.
    X, Z = X - centre, Z - centre
    return (
        np.column_stack([2 * X, -np.einsum("ij,ij->i", X, X), np.ones(len(X))]),
        np.column_stack([Z, np.ones(len(Z)), -np.einsum("ij,ij->i", Z, Z)]),
    )


def squared_distances(X: Floats) -> Floats:
    """Return the squared distance of every pair of rows."""
    A, B = distance_factors(X, X)
    distances: Floats = -A @ B.T
    np.maximum(distances, 0.0, out=distances)
    np.fill_diagonal(distances, 0.0)
    return distances


Entries: TypeAlias = Callable[[slice, int], NDArray[Any]]
"""A function that returns some rows of a matrix, from a given column on."""


class Blockwise(Kernel):
    """A kernel with a diagonal of 1, whose matrices are made of cache-sized blocks of rows.

    Of a symmetric matrix, only half is computed.
    """

    @abc.abstractmethod
    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        """Prepare the rows, and return a function for the blocks of ``matrix(X, Z)``."""

    def row(self, x: Floats, Z: Floats) -> Floats | None:
        """Return ``matrix(x, Z)`` for one row, if there is a way that need not prepare Z."""
        return None

    def matrix(
        self, X: Floats, Z: Floats | None = None, *, distances: Floats | None = None
    ) -> Floats:
        return self._matrix(X, Z, np.float64)

    def single_matrix(self, X: Floats, Z: Floats | None = None) -> Singles:
        return self._matrix(X, Z, np.float32)

    def diag(self, X: Floats) -> Floats:
        return np.ones(len(X))

    def times(self, X: Floats, Z: Floats, weights: Floats) -> Floats:
        if len(X) == 1 and (row := self.row(X, Z)) is not None:
            return row @ weights
        product = np.zeros((len(X), *weights.shape[1:]))
        if len(Z):
            entries = self.entries(X, Z, np.float64)
            for rows in blocks(len(X), len(Z)):
                product[rows] = entries(rows, 0) @ weights
        return product

    def _matrix(self, X: Floats, Z: Floats | None, dtype: type) -> NDArray[Any]:
        other = X if Z is None else Z
        entries = self.entries(X, other, dtype)
        K: NDArray[Any] = np.empty((len(X), len(other)), dtype)
        for rows in blocks(len(K), 2 * len(other)):
            start = rows.start if Z is None else 0
            K[rows, start:] = part = entries(rows, start)
            if Z is None:
                K[start:, rows] = part.T
        if Z is None:
            np.fill_diagonal(K, 1.0)
        return K


def _least_exponent(dtype: Any) -> float:
    return _LEAST_EXPONENT if dtype == np.float64 else _LEAST_SINGLE_EXPONENT


def _exponentiate(exponents: Floats) -> Floats:
    np.clip(exponents, _LEAST_EXPONENT, 0.0, out=exponents)
    return np.exp(exponents, out=exponents)


class Gaussian(Kernel):
    """K = exp(-D), which scikit-learn calls "rbf"."""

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
            np.exp(np.clip(K[rows], _LEAST_SINGLE_EXPONENT, 0.0, out=K[rows]), out=K[rows])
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
        """Compute only half the matrix, and in single precision if that is precise enough."""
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


def _matern_distances(squares: NDArray[Any]) -> NDArray[Any]:
    """Return r, in place of the given r^2."""
    farthest = -_least_exponent(squares.dtype)
    np.clip(squares, 0.0, farthest**2, out=squares)
    np.sqrt(squares, out=squares)
    return squares


def _matern_entries(squares: NDArray[Any]) -> NDArray[Any]:
    """Return the kernel's values, and destroy the given r^2."""
    r = _matern_distances(squares)
    K: NDArray[Any] = np.negative(r)
    np.exp(K, out=K)
    r += 1
    K *= r
    return K


class Matern(Blockwise):
    """K = (1 + r) exp(-r) with r = sqrt(3 D), so that dK/dD = -3 exp(-r) / 2.

    It is scikit-learn's ``Matern(length_scale=gamma**-0.5, nu=1.5)``. Its fits can be
    differentiated once, where the Gaussian kernel's are infinitely smooth (C. Rasmussen and
    C. Williams, "Gaussian Processes for Machine Learning", 2006, Section 4.2).
    """

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """With P = M * K / (1 + r) it is -3/2 sum_ij P_ij (x_ik - x_jk)^2: one matrix product."""
        A, B = self._factors(X, X)
        X, gradient = X - X[0], np.zeros(X.shape[1])
        for rows in blocks(len(X), 2 * len(X)):
            P = _matern_distances(A[rows] @ B)
            P += 1
            np.divide(K[rows], P, out=P)
            P *= M[rows]
            np.fill_diagonal(P[:, rows], 0.0)  # It adds nothing but rounding error.
            gradient += 3 * (np.einsum("ij,ij->j", X[rows], P @ X) - P.sum(axis=1) @ X[rows] ** 2)
        return gradient if np.ndim(self.gamma) else float(gradient.sum())

    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        """The squared distances are always summed as doubles, since their terms cancel."""
        A, B = self._factors(X, Z)
        return lambda rows, start: _matern_entries(
            (A[rows] @ B[:, start:]).astype(dtype, copy=False)
        )

    def row(self, x: Floats, Z: Floats) -> Floats:
        return _matern_entries(cdist(x, Z, "sqeuclidean", w=np.full(x.size, 3 * self.gamma)))

    def _factors(self, X: Floats, Z: Floats) -> tuple[Floats, Floats]:
        """Return A and B such that A B holds r^2."""
        root = np.sqrt(3 * self.gamma)
        A, B = distance_factors(X * root, Z * root)
        return -A, np.ascontiguousarray(B.T)


# In a column with two values, |x - z| is a polynomial. Encoded categories make many such columns,
# and one matrix product then serves them all. With fewer than this, it costs more than it saves.
_FEWEST_FLAGS = 8


def _two_valued(X: Floats) -> tuple[Mask, Floats, Floats]:
    """Return the two-valued columns, their cells as 0 or 1, and the gaps between their values."""
    low, high = X.min(axis=0), X.max(axis=0)
    is_high = high == X
    is_flag = (is_high | (low == X)).all(axis=0)
    is_flag &= is_flag.sum() >= _FEWEST_FLAGS
    return is_flag, is_high[:, is_flag].astype(float), (high - low)[is_flag]


class Laplace(Blockwise):
    """K = exp(-sum_k rate_k |x_k - z_k|), which scikit-learn calls "laplacian".

    It is a product over the d features, so its fits have kinks along the axes, as those of trees
    do. With rate_k = sqrt(gamma_k / d), a gamma means about the same as in the other kernels.
    """

    def gradient(
        self, X: Floats, K: Floats, M: RowBlocks, *, distances: Floats | None = None
    ) -> Gamma:
        """With P = M * K it is -sum_ij P_ij |x_ik - x_jk| by rate_k: twice the sum over i < j."""
        is_flag, flags, gaps = _two_valued(X)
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
        is_flag, flags, gaps = _two_valued(both)
        X, Z = np.split(np.ascontiguousarray(both[:, ~is_flag]), [len(X)])
        F, G = np.split(flags, [len(X)])
        A = np.column_stack([F * gaps, np.ones(len(F))])
        B = np.column_stack([1 - 2 * G, G @ gaps])
        least = _least_exponent(dtype)

        def entries(rows: slice, start: int) -> NDArray[Any]:
            lengths = cdist(X[rows], Z[start:], "cityblock") if X.shape[1] else 0.0
            if len(gaps):
                lengths += A[rows] @ B[start:].T
            K: NDArray[Any] = np.negative(lengths, dtype=dtype)
            np.exp(np.clip(K, least, 0.0, out=K), out=K)
            return K

        return entries


# The s of the additive kernel. With 1, it would be the Gaussian kernel.
_INTERACTION = 0.15


def _bump(x: NDArray[Any], z: NDArray[Any], out: NDArray[Any]) -> NDArray[Any]:
    """Return s g for all pairs of two scaled columns."""
    np.square(np.subtract(x[:, None], z, out=out), out=out)
    np.subtract(float(np.log(_INTERACTION)), out, out=out)
    least = _least_exponent(out.dtype)
    if (max(x.max(), z.max()) - min(x.min(), z.min())) ** 2 > -least:
        np.maximum(out, least, out=out)
    np.exp(out, out=out)
    return out


class Additive(Blockwise):
    """K = prod_k (1 - s + s g_k), where g_k = exp(-gamma_k (x_k - z_k)^2 / s).

    Multiplied out, it has a Gaussian kernel for every set of features, whose weight falls by
    s / (1 - s) with each feature (D. Duvenaud, H. Nickisch and C. Rasmussen, "Additive Gaussian
    processes", 2011). So it favours sums of functions of few features, and far fewer centres
    describe such a sum. No matrix product gives it, so its time is proportional to the features.
    """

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
                bump /= bump + (1 - _INTERACTION)
                bump *= np.square(column[rows, None] - column[later])
                sums[k] -= 2 / _INTERACTION * np.vdot(bump, P)
        return sums if np.ndim(self.gamma) else float(sums.sum())

    def entries(self, X: Floats, Z: Floats, dtype: type) -> Entries:
        A, B = (self._columns(each, Z.mean(axis=0), dtype) for each in (X, Z))

        def entries(rows: slice, start: int) -> NDArray[Any]:
            K: NDArray[Any] = np.ones((len(X[rows]), len(Z) - start), dtype)
            work = np.empty_like(K)
            for x, z in zip(A, B, strict=True):
                K *= np.add(_bump(x[rows], z[start:], work), 1 - _INTERACTION, out=work)
            return K

        return entries

    def _columns(self, X: Floats, centre: Floats, dtype: type) -> NDArray[Any]:
        return np.ascontiguousarray(
            ((X - centre) * np.sqrt(self.gamma / _INTERACTION)).T, dtype=dtype
        )


KernelName: TypeAlias = Literal["rbf", "matern", "laplace", "additive"]
InputKind: TypeAlias = Literal["values", "ranks"]

KERNELS: dict[str, type[Kernel]] = {
    "rbf": Gaussian,
    "matern": Matern,
    "laplace": Laplace,
    "additive": Additive,
}
INPUTS = ("values", "ranks")
_NAMES = {"rbf": "Gaussian", "matern": "Matérn", "laplace": "Laplace", "additive": "additive"}


class Candidate(NamedTuple):
    """A kind of member that a search tries: a kernel, and what it is applied to."""

    kernel: KernelName
    inputs: InputKind

    @property
    def suffix(self) -> str:
        """What its studies' names end with."""
        return f":{self.kernel}" + ("-ranks" if self.inputs == "ranks" else "")

    def __str__(self) -> str:
        return f"{_NAMES[self.kernel]} kernel on {self.inputs}"


# Ranks are interpolated between this many quantiles, which more rows would hardly move.
_KNOTS = 256
_MOST_ROWS_FOR_KNOTS = 100_000


@dataclass(frozen=True, eq=False)
class Ranks:
    """A piecewise linear map of each feature onto a uniform one with variance 1.

    It evens out skewed features and disarms outliers.
    Equal values get the middle of their ranks. Beyond the known values the map is flat.
    """

    knots: Floats  # Evenly spaced quantiles, with a column for each feature.

    @classmethod
    def learn(cls, X: Floats) -> Self:
        """Take the quantiles of X."""
        ordered = np.sort(X[:: 1 + len(X) // _MOST_ROWS_FOR_KNOTS], axis=0)
        knots = ordered[np.linspace(0, len(ordered) - 1, _KNOTS).round().astype(int)]
        knots[0], knots[-1] = X.min(axis=0), X.max(axis=0)
        return cls(knots)

    def __call__(self, X: Floats) -> Floats:
        if len(X) > 1:
            return _interpolated(X, self.knots, self._levels)
        columns = np.arange(X.shape[1])  # One row is quicker without a loop over them.
        above = np.sum(self.knots <= X, axis=0)
        ends = np.clip([above - 1, above], 0, len(self.knots) - 1)
        (low, high), (first, second) = self.knots[ends, columns], self._levels[ends, columns]
        return np.asarray(
            first + (second - first) * (X - low) / np.where(high > low, high - low, 1)
        )

    def inverse(self, ranks: Floats) -> Floats:
        """Return the values that have these ranks."""
        return _interpolated(ranks, self._levels, self.knots)

    @cached_property
    def _levels(self) -> Floats:
        """The rank of each knot."""
        middles = (rankdata(self.knots, axis=0) - 0.5) / len(self.knots)
        return np.asarray(np.sqrt(12) * (middles - 0.5))


def _interpolated(X: Floats, knots: Floats, levels: Floats) -> Floats:
    return np.column_stack(
        [np.interp(*parts) for parts in zip(X.T, knots.T, levels.T, strict=True)]
    )
