"""From a table's features to the numbers that a kernel machine sees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from optuna_swarm.data import errors
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.kinds import NUMERIC
from optuna_swarm.tabular.messages import Notice, Option, TableWarning, count, listing
from optuna_swarm.tabular.table import Floats, Indices, check_size, column_names

MAX_CATEGORIES = 50
_DIGITS = 9  # Inputs are rounded, so that all machines agree on a study's fingerprint.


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
class Encoding:
    """Tames, fills and standardises numbers, and gives each category a 0/1 input.

    It works on the frames of `Schema.features`. The inputs are the numbers, then the categories.
    """

    numbers: dict[str, Scale]
    categories: dict[str, list[str]]
    ranges: Ranges  # of the numbers

    @classmethod
    def learn(
        cls, rows: pd.DataFrame, kinds: Mapping[str, str], *, replaces_outliers: bool = True
    ) -> Encoding:
        """Learn from training rows. A column's rarest categories beyond the limit get no input."""
        numeric = [name for name, kind in kinds.items() if kind == NUMERIC]
        categories = {name: _commonest(rows[name]) for name in kinds if kinds[name] != NUMERIC}
        width = len(numeric) + sum(map(len, categories.values()))
        check_size("the data, with a column for each category,", len(rows), width)
        values = rows[numeric].to_numpy(float)
        ranges = Ranges.learn(values)
        ranges = ranges if replaces_outliers else replace(ranges, reach=0 * ranges.reach)
        scales = _scales(np.asfortranarray(ranges.replace_outliers(values))) if numeric else []
        return cls(dict(zip(numeric, scales, strict=True)), categories, ranges)

    @property
    def input_columns(self) -> list[str]:
        """The table's column that each input comes from."""
        return [*self.numbers, *(name for name, keys in self.categories.items() for _ in keys)]

    @property
    def input_names(self) -> list[str]:
        levels = (
            f"{name}={key or '(missing)'}" for name, keys in self.categories.items() for key in keys
        )
        return column_names([*self.numbers, *levels])

    def apply(self, rows: pd.DataFrame) -> Floats:
        X = np.zeros((len(rows), len(self.input_columns)))
        start = len(self.numbers)
        if self.numbers:
            median, mean, scale = np.array(list(self.numbers.values())).T
            values = self.ranges.replace_outliers(rows[list(self.numbers)].to_numpy(float))
            np.copyto(values, median, where=np.isnan(values))
            values -= mean
            values /= scale
            X[:, :start] = values.round(_DIGITS, out=values)
            X += 0.0  # no negative zero
        for name, keys in self.categories.items():
            places = _places(rows[name], keys)
            known = np.flatnonzero(places >= 0)
            X[known, start + places[known]] = 1.0
            start += len(keys)
        return X

    def remarks(self, rows: pd.DataFrame, unit: str, *, are_new: bool) -> list[Notice]:
        """Name wild cells, categories that have no input and, in new rows, shifted columns."""
        names, values = list(self.numbers), rows[list(self.numbers)].to_numpy(float)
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
                first = [f"{values[i, k]:.12g} on {unit} {rows.index[i]}" for i in where[:3]]
                found.append(f"{names[k]!r} has {listing(first, 3, len(where))} ({self._span(k)})")
            message = (
                "Cells far from the rest of their column, as typos and codes are, count as missing "
                f"or as just outside its range: {listing(found, 6)}."
            )
            keep = " ", Option("keep_wild", True), " takes them as they are."
            notices.append(
                OutOfRangeWarning(message) if are_new else WildCellWarning(message, *keep)
            )
        for name, keys in self.categories.items():
            others = rows[name][(_places(rows[name], keys) < 0) & (rows[name] != "")]
            if len(others):
                kind = TableWarning if are_new and 2 * len(others) > len(rows) else Notice
                message = (
                    f"In column {name!r}, rare or new categories count as none of the known ones "
                    f"in {count(len(others), 'row')}: {listing(map(repr, others.unique()), 4)}."
                )
                notices.append(kind(message))
        return notices

    def to_json(self) -> dict[str, Any]:
        numbers = {name: scale._asdict() for name, scale in self.numbers.items()}
        return {"numbers": numbers, "categories": self.categories, "ranges": self.ranges.to_json()}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], kinds: Mapping[str, str]) -> Encoding:
        """Rebuild it in the order of ``kinds``: that of a JSON object's keys means nothing."""
        numbers = {n: Scale(**state["numbers"][n]) for n in kinds if kinds[n] == NUMERIC}
        categories = {n: state["categories"][n] for n in kinds if kinds[n] != NUMERIC}
        if not all(np.isfinite(scale).all() and scale.scale > 0 for scale in numbers.values()):
            raise ValueError("its means and scales are not all usable numbers")
        for keys in categories.values():
            if keys != sorted(set(map(str, keys))):
                raise ValueError("its categories are not distinct texts in order")
        ranges = Ranges.from_json(state["ranges"]) if "ranges" in state else usual(numbers)
        if len(ranges.low) != len(numbers):
            raise ValueError("its ranges do not fit its columns")
        return cls(numbers, categories, ranges)

    def _span(self, k: int) -> str:
        return f"usually {self.ranges.low[k]:.4g} to {self.ranges.high[k]:.4g}"


def usual(numbers: Mapping[str, Scale]) -> Ranges:
    """For a model that kept no ranges: two standard deviations each way, and nothing is tamed."""
    _, mean, scale = np.array(list(numbers.values())).reshape(-1, 3).T
    return Ranges.spanning(np.array([mean - 2 * scale, mean + 2 * scale]))


def _scales(values: Floats) -> list[Scale]:
    gaps = np.isnan(values)
    medians = np.nanmedian(np.where(gaps.all(axis=0), 0.0, values), axis=0)
    scaler = StandardScaler().fit(np.where(gaps, medians, values))
    return [Scale(*row) for row in np.c_[medians, scaler.mean_, scaler.scale_].tolist()]


def _commonest(column: pd.Series[Any]) -> list[str]:
    codes, keys = pd.factorize(column)
    return sorted(keys[np.argsort(-np.bincount(codes), kind="stable")[:MAX_CATEGORIES]])


def _places(column: pd.Series[Any], keys: list[str]) -> Indices:
    """Return each cell's place among the keys, or -1. A frame may spell 1.50 as 1.5."""
    codes, found = pd.factorize(column)
    places: dict[object, int] = {cells.to_number(key, "."): i for i, key in enumerate(keys)}
    places = places | {None: -1} | {key: i for i, key in enumerate(keys)}
    matches = [places.get(key, places.get(cells.to_number(key, "."), -1)) for key in found]
    return np.array(matches, dtype=np.intp)[codes]
