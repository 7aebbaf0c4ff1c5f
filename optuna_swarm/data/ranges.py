"""The range of each column in training: it finds outliers, and shows when new rows leave it.

One cell of 37800 among values near 40 inflates the column's standard deviation so much that a
kernel no longer sees the column. The *span* of a column is the width of its range without them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from optuna_swarm.data.arrays import Floats, Indices, Mask
from optuna_swarm.data.errors import OutOfRangeWarning, WildCellWarning
from optuna_swarm.data.messages import Notice, Option, listing

# The usual codes for a missing value: 99, 999, ..., of either sign. Such a cell is a code if it is
# this many spans outside the range, or negative among values that are not.
_CODES = np.array([10.0**digits - 1 for digits in range(2, 11)])
_CODE_GAP = 1.0
# Other outliers are at most this share of a column's cells, on each side.
_MOST_OUTLIERS = 0.05
# They lie beyond a gap of this many spans. A slipped decimal point is usually further out.
_GAP = 4.0
# In a column with fewer distinct values than this, the span says little, and the gap must be wider.
_FEW_VALUES = 5
_COARSE_GAP = 20.0
# Far cells may be real if the span is this many interquartile ranges (about 5 for normal values),
# or if there are more of them than this.
_LONG_TAIL = 8.0
_MOST_TYPOS = 2
# Such cells are put this many spans outside the range, where they still stand apart.
_MARGIN = 0.25
# A column of new rows has moved if a quarter of its cells are this many spans outside the range.
_SHIFT = 0.5
# It is in a larger unit if it has this many distinct cells, all below this share of the median.
_FEW_CELLS = 20
_SHRUNK = 0.1
# A median is taken from at most this many rows.
_MEDIAN_ROWS = 10_000
# The reach of a column in which only codes are outliers. Unlike infinity, it can be stored as JSON.
_ENDLESS = 1e300
# A warning names at most this many columns, and this many cells of each.
_NAMED_COLUMNS = 6
_NAMED_CELLS = 3
_REPLACED = (
    "Cells far from the rest of their column, as typos and codes are, count as missing or as just "
    "outside its range"
)

Place: TypeAlias = Callable[[int], str]  # It says where a row is, as "on line 7".


def at_position(row: int) -> str:
    return f"at position {row}"


def _is_code(values: Floats, low: Any, high: Any) -> Mask:
    gap = np.maximum(low - values, values - high)
    stands_apart = (gap > _CODE_GAP * (high - low)) | ((values < 0) & (low >= 0))
    is_code: Mask = stands_apart & (high > low)
    if is_code.any():
        is_code[is_code] = np.isin(np.abs(values[is_code]), _CODES)
    return is_code


def _last_inlier(ordered: Floats, other_end: float, start: int) -> float:
    """Go up the sorted values from ``start``, and return the last before a wide gap."""
    spans, gaps = ordered[start:-1] - other_end, np.diff(ordered[start:])
    for k in np.flatnonzero(gaps > _GAP * spans) + start:
        is_coarse = np.count_nonzero(np.diff(ordered[: k + 1])) < _FEW_VALUES - 1
        if not is_coarse or gaps[k - start] > _COARSE_GAP * spans[k - start]:
            return float(ordered[k])
    return float(ordered[-1])


def _describe(column: Floats) -> tuple[float, float, float, float, bool]:
    """Return the fields of `Ranges` for one column."""
    values = np.sort(column[np.isfinite(column)])
    if not len(values):
        return 0.0, 0.0, 0.0, 0.0, False
    if np.isin(np.abs(values[[0, -1]]), _CODES).any():
        others = values[~np.isin(np.abs(values), _CODES)]
        if len(others):
            values = values[~_is_code(values, others[0], others[-1])]
    n = len(values)
    tail = min(max(1, int(_MOST_OUTLIERS * n)), (n - 1) // 4)
    if values[tail] == values[n - 1 - tail]:  # Its rare values are all that such a column says.
        reach = _ENDLESS if values[0] < values[-1] else 0.0
        return values[0], values[-1], values[tail], reach, True
    high = _last_inlier(values, values[tail], n - 1 - tail)
    low = -_last_inlier(-values[::-1], -values[n - 1 - tail], n - 1 - tail)
    inliers = values[(values >= low) & (values <= high)]
    lower, middle, upper = (inliers[len(inliers) * k // 4] for k in (1, 2, 3))
    is_coarse = np.count_nonzero(np.diff(inliers)) < _FEW_VALUES - 1
    reach = (_COARSE_GAP if is_coarse else _GAP) * (high - low)
    if n > len(inliers):  # The gaps were measured against a narrower span.
        beyond = np.maximum(low - values, values - high)
        reach = min(reach, 0.9 * beyond[beyond > 0].min())
    has_tail = high - low > _LONG_TAIL * (upper - lower) or n - len(inliers) > _MOST_TYPOS
    return low, high, middle, reach, has_tail


@dataclass(frozen=True, eq=False)
class Ranges:
    """An entry for each column. Missing cells are NaN, and stay so."""

    low: Floats
    high: Floats
    middle: Floats
    reach: Floats  # A cell that is further outside the range is an outlier. With 0, none is.
    has_tail: Mask  # Whether far cells may be real.

    @classmethod
    def learn(cls, X: Floats) -> Ranges:
        """Find each column's range, leaving out codes such as -999 and cells beyond a wide gap."""
        low, high, middle, reach, tail = np.array([_describe(c) for c in X.T]).reshape(-1, 5).T
        return cls(low, high, middle, reach, tail.astype(bool))

    @classmethod
    def spanning(cls, X: Floats) -> Ranges:
        """Return the whole ranges, with which only `shifted` finds anything."""
        low, high, none = X.min(axis=0), X.max(axis=0), np.zeros(X.shape[1])
        middle = np.median(X[:: 1 + len(X) // _MEDIAN_ROWS], axis=0)
        return cls(low, high, middle, none, none > 0)

    def outliers(self, X: Floats) -> Mask:
        """Mark the cells that `replace_outliers` replaces."""
        is_far = (self.low - self.reach > X) | (self.high + self.reach < X)
        return (is_far | _is_code(X, self.low, self.high)) & (self.reach > 0)

    def mistaken(self, X: Floats) -> Mask:
        """Mark the outliers that cannot be real, which are put at the median."""
        return self.outliers(X) & (~self.has_tail | _is_code(X, self.low, self.high))

    def replace_outliers(self, X: Floats) -> Floats:
        """Return a copy with outliers at the median or, if they may be real, just outside."""
        rows, columns = np.nonzero(self.outliers(X))
        if not len(rows):
            return X.copy()
        cells, low, high = X[rows, columns], self.low[columns], self.high[columns]
        may_be_real = self.has_tail[columns] & ~_is_code(cells, low, high)
        near = np.clip(cells, low - _MARGIN * (high - low), high + _MARGIN * (high - low))
        replaced = X.copy()
        replaced[rows, columns] = np.where(may_be_real, near, self.middle[columns])
        return replaced

    def shifted(self, X: Floats) -> Indices:
        """Return the columns that seem to be in another unit: well outside, or shrunk toward 0."""
        margin = _SHIFT * (self.high - self.low)
        is_out = (self.low - margin > X) | (self.high + margin < X)
        is_out &= ~_is_code(X, self.low, self.high)
        has_moved = 4 * is_out.sum(axis=0) > np.isfinite(X).sum(axis=0)
        has_shrunk = np.sum(np.abs(X) >= _SHRUNK * np.abs(self.middle), axis=0) == 0
        has_shrunk &= len(X) >= _FEW_CELLS
        for k in np.flatnonzero(has_shrunk):
            has_shrunk[k] = len(np.unique(X[:, k])) >= _FEW_CELLS
        return np.flatnonzero((has_moved | has_shrunk) & (margin > 0))

    def name_cells(
        self, X: Floats, marked: Mask, names: Sequence[str], place: Place = at_position
    ) -> str:
        """Describe the first few marked cells of each column."""
        items = []
        for k in np.flatnonzero(marked.any(axis=0)).tolist():
            rows = np.flatnonzero(marked[:, k])
            cells = [f"{X[row, k]:.12g} {place(row)}" for row in rows[:_NAMED_CELLS]]
            listed = listing(cells, _NAMED_CELLS, len(rows))
            items.append(f"{names[k]!r} has {listed} ({self._usual_range(k)})")
        return listing(items, _NAMED_COLUMNS)

    def about_training_rows(
        self, X: Floats, names: Sequence[str], remedy: Option, place: Place = at_position
    ) -> list[Notice]:
        """Name the cells that `replace_outliers` replaces, and the option that keeps them."""
        if not (outliers := self.outliers(X)).any():
            return []
        cells = self.name_cells(X, outliers, names, place)
        return [WildCellWarning(f"{_REPLACED}: {cells}. ", remedy, " takes them as they are.")]

    def about_new_rows(
        self,
        X: Floats,
        names: Sequence[str],
        place: Place = at_position,
        hint: str = "Are the units the same?",
    ) -> list[Notice]:
        """Name the columns that seem to be in another unit, and the other columns' outliers."""
        if len(X) == 1 and not ((self.low > X) | (self.high < X)).any():
            return []  # This is the usual case when rows are predicted one at a time.
        notices: list[Notice] = []
        shifted = self.shifted(X).tolist()
        if shifted:
            items = [
                f"{names[k]!r} is around {np.nanmedian(X[:, k]):.4g} ({self._usual_range(k)})"
                for k in shifted
            ]
            message = (
                "Columns are far outside what training saw, so the predictions may be wrong: "
                f"{listing(items, 2 * _NAMED_COLUMNS)}. {hint}"
            )
            notices.append(OutOfRangeWarning(message))
        outliers = self.outliers(X)
        outliers[:, shifted] = False
        if outliers.any():
            cells = self.name_cells(X, outliers, names, place)
            notices.append(OutOfRangeWarning(f"{_REPLACED}: {cells}."))
        return notices

    def _usual_range(self, column: int) -> str:
        return f"usually {self.low[column]:.4g} to {self.high[column]:.4g}"

    def to_json(self) -> dict[str, list[Any]]:
        """Return lists in the order of the columns."""
        return {field.name: getattr(self, field.name).tolist() for field in fields(self)}

    @classmethod
    def from_json(cls, state: Mapping[str, Any]) -> Ranges:
        """Return the ranges that `to_json` described, or raise ``ValueError``."""
        table = np.array([state[field.name] for field in fields(cls)], dtype=float)
        if table.ndim != 2 or not np.isfinite(table).all() or (table[0] > table[1]).any():
            raise ValueError("The columns' ranges are not all usable numbers.")
        low, high, middle, reach, tail = table
        return cls(low, high, middle, reach, tail.astype(bool))
