"""Numbers and durations: outliers replaced, gaps filled and marked, and all standardised."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.preprocessing import StandardScaler

from optuna_swarm.data import errors
from optuna_swarm.data.arrays import Floats, Mask
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular.encoders.base import (
    ColumnEncoder,
    Rows,
    check_numbers,
    matrix,
    standardised,
)
from optuna_swarm.tabular.messages import Notice, Option, TableWarning, listing

FEWEST_GAPS = 5  # From fewer, a model cannot learn what a gap means.


class WildCellWarning(TableWarning, errors.WildCellWarning):
    """Some cells are so far from the rest of their column that they were replaced."""


class OutOfRangeWarning(TableWarning, errors.OutOfRangeWarning):
    """A column's values are unlike those of the training rows."""


class Scale(NamedTuple):
    """What a numeric column's gaps are filled with, and how it is then standardised."""

    median: float
    mean: float
    scale: float


@dataclass(frozen=True)
class Numbers(ColumnEncoder):
    """An input for each column, and then a 0/1 input for each that is often missing."""

    key = "numbers"

    scales: dict[str, Scale]
    ranges: Ranges
    gappy: list[str] = field(default_factory=list)

    @classmethod
    def fit(
        cls, rows: Rows, names: list[str], *, replaces_outliers: bool, marks_gaps: bool
    ) -> Self:
        values = matrix(rows, names, len(rows))
        ranges = Ranges.learn(values)
        ranges = ranges if replaces_outliers else replace(ranges, reach=0 * ranges.reach)
        scales = _scales(np.asfortranarray(ranges.replace_outliers(values))) if names else []
        counts = _gaps(values, ranges).sum(axis=0) * marks_gaps
        gappy = [name for name, n in zip(names, counts, strict=True) if n >= FEWEST_GAPS]
        return cls(dict(zip(names, scales, strict=True)), ranges, gappy)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [(n, n) for n in self.scales] + [(n, f"{n}=(missing)") for n in self.gappy]

    def transform(self, rows: Rows, n_rows: int) -> Floats:
        given, (median, mean, scale) = matrix(rows, list(self.scales), n_rows), self._figures
        values = self.ranges.replace_outliers(given)
        np.copyto(values, median, where=np.isnan(values))
        values = standardised(values, mean, scale)
        if not self.gappy:
            return values
        marked = [k for k, name in enumerate(self.scales) if name in self.gappy]
        return np.hstack([values, _gaps(given, self.ranges)[:, marked]])

    def uses(self) -> dict[str, str]:
        return {
            n: "its value" + ", and whether it is missing" * (n in self.gappy) for n in self.scales
        }

    def remarks(self, rows: Rows, index: Any, unit: str, *, are_new: bool) -> list[Notice]:
        """Name outliers and, in new rows, shifted columns."""
        names = list(self.scales)
        values = matrix(rows, names, len(index))
        shifted = self.ranges.shifted(values).tolist() if are_new else []
        outliers = self.ranges.outliers(values)
        outliers[:, shifted] = False
        notices: list[Notice] = []
        if shifted:
            found = [
                f"{names[k]!r} is around {np.nanmedian(values[:, k]):.4g} ({self._span(k)})"
                for k in shifted
            ]
            message = (
                "Columns are far outside what training saw, so the predictions may be wrong: "
                f"{listing(found, 12)}. Are the units the same?"
            )
            notices.append(OutOfRangeWarning(message))
        if outliers.any():
            found = []
            for k in np.flatnonzero(outliers.any(axis=0)).tolist():
                where = np.flatnonzero(outliers[:, k])
                first = [f"{values[i, k]:.12g} on {unit} {index[i]}" for i in where[:3]]
                found.append(f"{names[k]!r} has {listing(first, 3, len(where))} ({self._span(k)})")
            message = (
                "Cells far from the rest of their column, as typos and codes are, count as missing "
                f"or as just outside its range: {listing(found, 6)}."
            )
            keep = " ", Option("keep_wild", True), " takes them as they are."
            notices.append(
                OutOfRangeWarning(message) if are_new else WildCellWarning(message, *keep)
            )
        return notices

    def to_json(self) -> dict[str, Any]:
        scales = {name: scale._asdict() for name, scale in self.scales.items()}
        return {self.key: scales, "ranges": self.ranges.to_json(), "gaps": self.gappy}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        scales = {name: Scale(**state[cls.key][name]) for name in columns if name in state[cls.key]}
        check_numbers(list(scales.values()), [each.scale for each in scales.values()])
        ranges = Ranges.from_json(state["ranges"]) if "ranges" in state else usual(scales)
        if len(ranges.low) != len(scales):
            raise ValueError("its ranges do not fit its columns")
        return cls(scales, ranges, [name for name in scales if name in state.get("gaps", ())])

    @cached_property
    def _figures(self) -> Floats:
        return np.array(list(self.scales.values())).reshape(-1, 3).T

    def _span(self, k: int) -> str:
        return f"usually {self.ranges.low[k]:.4g} to {self.ranges.high[k]:.4g}"


def usual(scales: Mapping[str, Scale]) -> Ranges:
    """For a model that kept no ranges: two standard deviations each way, and no outliers."""
    _, mean, scale = np.array(list(scales.values())).reshape(-1, 3).T
    return Ranges.spanning(np.array([mean - 2 * scale, mean + 2 * scale]))


def _gaps(values: Floats, ranges: Ranges) -> Mask:
    """A code such as -999 is a gap too."""
    return np.isnan(values) | ranges.mistaken(values)


def _scales(values: Floats) -> list[Scale]:
    gaps = np.isnan(values)
    medians = np.nanmedian(np.where(gaps.all(axis=0), 0.0, values), axis=0)
    scaler = StandardScaler().fit(np.where(gaps, medians, values))
    return [Scale(*row) for row in np.c_[medians, scaler.mean_, scaler.scale_].tolist()]
