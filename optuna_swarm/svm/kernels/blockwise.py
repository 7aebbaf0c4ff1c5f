"""A kernel whose matrices are put together from cache-sized blocks of rows."""

from __future__ import annotations

import abc
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats, Singles, blocks
from optuna_swarm.svm.kernels.base import Kernel

Entries: TypeAlias = Callable[[slice, int], NDArray[Any]]
"""It returns some rows of a matrix, from a given column on."""


class Blockwise(Kernel):
    """Its diagonal is 1. Of a symmetric matrix, only half is computed."""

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
