"""Array types, and cache-sized pieces of large matrices."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Singles: TypeAlias = NDArray[np.float32]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Gamma: TypeAlias = float | Floats
Split: TypeAlias = tuple[Indices, Indices]  # Training rows and test rows.

# The most rows that a model learns from.
MAX_ROWS = 2_000_000
# A block of this many doubles takes a megabyte.
BLOCK_CELLS = 2**17
# Integer targets with at most this many values are classes, unless the user says otherwise.
_MOST_INTEGER_CLASSES = 20


def blocks(n_rows: int, n_columns: int) -> Iterator[slice]:
    """Cut the rows of a matrix into runs of about a megabyte, which stay in the CPU's cache."""
    step = max(32, BLOCK_CELLS // max(1, n_columns))
    return (slice(start, start + step) for start in range(0, n_rows, step))


def submatrix(K: Floats, rows: NDArray[Any]) -> Floats:
    """Return a copy of the given rows and columns."""
    part = np.empty((len(rows), len(rows)))
    for run in blocks(len(rows), len(K)):
        K.take(rows[run], axis=0).take(rows, axis=1, out=part[run], mode="clip")
    return part


def unmasked(values: Any) -> Any:
    """Return a masked array with missing values in place of the masked ones; else what is given."""
    if not np.ma.is_masked(values):
        return values
    return values.astype(float if values.dtype.kind in "biuf" else object).filled(np.nan)


def is_frame(X: object) -> bool:
    """Tell a frame of pandas or polars, without importing either."""
    return hasattr(type(X), "columns") and hasattr(X, "shape")


def is_measurement(y: NDArray[Any]) -> bool:
    """Tell whether targets are floats, or integers with too many values to be classes."""
    if y.dtype.kind in "iu":
        return len(np.unique(y)) > _MOST_INTEGER_CLASSES
    return y.dtype.kind == "f"
