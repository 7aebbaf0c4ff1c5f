"""The Gaussian kernel, exp(-sum_k gamma_k (x_k - z_k)^2), and its derivatives."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Gamma: TypeAlias = float | Floats

# exp(-60) is zero beside the diagonal. Smaller entries would lead to subnormal numbers, on which
# exp and Cholesky are many times slower.
_LEAST_EXPONENT = -60.0
_BLOCK_CELLS = 2**17


def blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Cut the rows of a matrix into runs of about a megabyte, which stay in the CPU's cache."""
    step = max(32, _BLOCK_CELLS // max(1, n_columns))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def _factors(X: Floats, Z: Floats) -> tuple[Floats, Floats]:
    """Return A and B such that A B' holds minus the squared distances."""
    centre = Z.mean(axis=0)  # Far from the origin, |x|^2 + |z|^2 - 2 x.z would cancel.
    X, Z = X - centre, Z - centre
    return (
        np.column_stack([2 * X, -np.einsum("ij,ij->i", X, X), np.ones(len(X))]),
        np.column_stack([Z, np.ones(len(Z)), -np.einsum("ij,ij->i", Z, Z)]),
    )


def _exponentiate(exponents: Floats) -> Floats:
    np.clip(exponents, _LEAST_EXPONENT, 0.0, out=exponents)
    return np.exp(exponents, out=exponents)


def squared_distances(X: Floats) -> Floats:
    """Return the squared distance of every pair of rows."""
    A, B = _factors(X, X)
    distances: Floats = -A @ B.T
    np.maximum(distances, 0.0, out=distances)
    np.fill_diagonal(distances, 0.0)
    return distances


def kernel_from_distances(distances: Floats, gamma: float) -> Floats:
    """Return the kernel matrix for one width."""
    K = np.empty_like(distances)
    for rows in blocks(*K.shape):
        _exponentiate(np.multiply(distances[rows], -gamma, out=K[rows]))
    return K


def kernel(X: Floats, gamma: Gamma, Z: Floats | None = None) -> Floats:
    """Return the kernel between the rows of X and those of Z, or of X itself."""
    root = np.sqrt(gamma)
    A, B = _factors(X * root, (X if Z is None else Z) * root)
    K: Floats = A @ B.T
    for rows in blocks(*K.shape):
        _exponentiate(K[rows])
    if Z is None:
        np.fill_diagonal(K, 1.0)
    return K


def kernel_times(X: Floats, gamma: Gamma, Z: Floats, weights: Floats) -> Floats:
    """Return ``kernel(X, gamma, Z) @ weights`` without holding the kernel."""
    product = np.zeros((len(X), *weights.shape[1:]))
    if len(Z):
        root = np.sqrt(gamma)
        A, B = _factors(X * root, Z * root)
        for columns in blocks(len(Z), 64):
            for rows in blocks(len(X), len(B[columns])):
                product[rows] += _exponentiate(A[rows] @ B[columns].T) @ weights[columns]
    return product


def symmetric_product(X: Floats, gamma: Gamma, allowed_error: float) -> Callable[[Floats], Floats]:
    """Return a function for ``kernel(X, gamma) @ x`` that computes half the kernel and holds none.

    It works in single precision, which is several times as fast, if the kernel's error then has a
    norm below ``allowed_error``.
    """
    scaled = X * np.sqrt(gamma)
    A, B = _factors(scaled, scaled)
    if np.finfo(np.float32).eps * (1 - B[:, -1].min()) * np.sqrt(len(X)) < allowed_error:
        A, B = A.astype(np.float32), B.astype(np.float32)
    runs = list(blocks(len(X), math.isqrt(_BLOCK_CELLS)))

    def times(x: Floats) -> Floats:
        x, product = x.astype(A.dtype), np.zeros(len(x))
        for rows, columns in combinations_with_replacement(runs, 2):
            block = _exponentiate(A[rows] @ B[columns].T)
            product[rows] += block @ x[columns]
            if rows != columns:
                product[columns] += x[rows] @ block
        return product

    return times


def submatrix(K: Floats, rows: NDArray[Any]) -> Floats:
    """Return a copy of the given rows and columns."""
    part = np.empty((len(rows), len(rows)))
    for run in blocks(len(rows), len(K)):
        K.take(rows[run], axis=0).take(rows, axis=1, out=part[run], mode="clip")
    return part


def width_gradient(K: Floats, X: Floats, vectors: Floats, weights: Floats) -> Floats:
    """Return the derivative of sum_v weight_v v'Kv by each feature's gamma.

    ``vectors`` has one v in each row. With M = K * sum_v weight_v v v', the derivative is
    -sum_ij M_ij (x_ik - x_jk)^2, and expanding the square leaves one matrix product.
    """
    gradient = np.zeros(X.shape[1])
    weighted = vectors.T * weights
    for rows in blocks(*K.shape):
        M = weighted[rows] @ vectors
        M *= K[rows]
        np.fill_diagonal(M[:, rows], 0.0)  # It adds nothing but rounding error.
        gradient += 2 * (np.einsum("ij,ij->j", X[rows], M @ X) - M.sum(axis=1) @ X[rows] ** 2)
    return gradient


def shared_width_gradient(K: Floats, distances: Floats, vectors: Floats, weights: Floats) -> float:
    """Return the derivative of sum_v weight_v v'Kv by the one gamma."""
    forms = np.zeros(len(vectors))
    for rows in blocks(*K.shape):
        forms += np.einsum("vi,iv->v", vectors[:, rows], (K[rows] * distances[rows]) @ vectors.T)
    return -float(forms @ weights)
