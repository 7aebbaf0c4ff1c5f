"""What solvers, models and objectives may ask of a kernel."""

from __future__ import annotations

import abc
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from optuna_swarm.data.arrays import Floats, Gamma, Singles

# In single precision exp(-20) is zero beside the diagonal. Smaller entries would lead to subnormal
# numbers, on which BLAS is many times slower.
LEAST_SINGLE_EXPONENT = -20.0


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
