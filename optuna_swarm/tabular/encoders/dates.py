"""Dates, as their place in time and in the calendar."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from optuna_swarm.data.arrays import Floats
from optuna_swarm.tabular.encoders.base import ColumnEncoder, Rows, check_numbers, standardised
from optuna_swarm.tabular.encoders.numbers import FEWEST_GAPS

_YEAR = 365.2425
_TREND, _GAP, _DISTANCE = "trend", "missing", "days from "


def _day_of_month(days: Floats) -> Floats:
    dates = np.floor(np.nan_to_num(days)).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(float))


# Of the days since Thursday, 1 January 1970. Each has the span from which it is worth an input:
# within one turn of its cycle it repeats the trend, and misleads beyond the training rows.
_CALENDAR: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "season (sine)": (330, lambda days: np.sin(2 * np.pi * days / _YEAR)),
    "season (cosine)": (330, lambda days: np.cos(2 * np.pi * days / _YEAR)),
    "day of month": (55, _day_of_month),
    "weekday": (10, lambda days: (np.floor(days) + 3) % 7),
    "weekend": (10, lambda days: (np.floor(days) + 3) % 7 // 5),
    "time of day": (1.5, lambda days: days % 1),
}


class Part(NamedTuple):
    """One input that is made from a date."""

    name: str
    low: float  # A kernel forgets all beyond its rows, so later dates count as the latest.
    high: float
    fill: float
    mean: float
    scale: float


@dataclass(frozen=True)
class Dates(ColumnEncoder):
    """A trend, the cycles that the training rows cover, and the distance from the first column."""

    key = "dates"

    parts: dict[str, list[Part]]

    @classmethod
    def fit(cls, rows: Rows, dates: list[str], time: str | None) -> Self:
        """``time`` names the rows' order. It may hold plain numbers, and a gap in it means now."""
        parts: dict[str, list[Part]] = {}
        for column in (name for name in rows if name in dates or name == time):
            days = rows[column].dropna()
            names = [_TREND] + [_GAP] * (len(rows) - len(days) >= FEWEST_GAPS)
            if column in dates:
                names += [
                    k for k, (span, _) in _CALENDAR.items() if days.max() - days.min() >= span
                ]
                names += [_DISTANCE + dates[0]] * (column != dates[0])
            parts[column] = []
            for name in names:
                values = _values(rows, column, name)
                values = values[~np.isnan(values)]
                if name == _TREND or (len(values) and values.std() > 1e-6):
                    low, middle, high = np.quantile(values if len(values) else 0.0, [0, 0.5, 1])
                    fill = high if (column, name) == (time, _TREND) else middle
                    scale = 1.0 if name == _GAP or low == high else values.std()
                    parts[column].append(Part(name, low, high, fill, middle, scale))
        return cls(parts)

    def reaching(self, rows: Rows) -> Dates:
        """Return the same inputs and scales, with ranges that hold these rows too."""

        def widened(column: str, part: Part) -> Part:
            values = np.append(_values(rows, column, part.name), [part.low, part.high])
            low, high = np.nanmin(values), np.nanmax(values)
            return part._replace(
                low=low, high=high, fill=high if part.fill == part.high else part.fill
            )

        return Dates({n: [widened(n, part) for part in parts] for n, parts in self.parts.items()})

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [(n, f"{n}: {part.name}") for n, parts in self.parts.items() for part in parts]

    def transform(self, rows: Rows, n_rows: int) -> Floats:
        pairs = [(column, part) for column, parts in self.parts.items() for part in parts]
        values = np.column_stack([_values(rows, column, part.name) for column, part in pairs])
        low, high, fill, mean, scale = np.array([part[1:] for _, part in pairs]).T
        return standardised(np.where(np.isnan(values), fill, values.clip(low, high)), mean, scale)

    def uses(self) -> dict[str, str]:
        return {
            column: ", ".join(dict.fromkeys(part.name.partition(" (")[0] for part in parts))
            for column, parts in self.parts.items()
        }

    def to_json(self) -> dict[str, Any]:
        return {self.key: {n: [part._asdict() for part in ps] for n, ps in self.parts.items()}}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        stored = state[cls.key]
        parts = {n: [Part(**part) for part in stored[n]] for n in columns if n in stored}
        known = {_TREND, _GAP, *_CALENDAR, *(_DISTANCE + name for name in parts)}
        for part in (part for found in parts.values() for part in found):
            check_numbers(part[1:], part.scale)
            if part.name not in known:
                raise ValueError(f"it has no way to make {part.name!r} of a date")
        return cls(parts)


def _values(rows: Rows, column: str, part: str) -> Floats:
    days: Floats = np.asarray(rows[column], dtype=float)
    if part == _GAP:
        return np.isnan(days).astype(float)
    if part.startswith(_DISTANCE):
        return days - _values(rows, part.removeprefix(_DISTANCE), _TREND)
    return days if part == _TREND else _CALENDAR[part][1](days)


@dataclass(frozen=True)
class Latest(ColumnEncoder):
    """The trend of times that were given beside the table. New rows have none, and count as now."""

    key = "latest"

    value: float

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [("", _TREND)]

    def transform(self, rows: Rows, n_rows: int) -> Floats:
        return np.full((n_rows, 1), self.value)

    def to_json(self) -> dict[str, Any]:
        return {self.key: self.value}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        check_numbers(state[cls.key], 1.0)
        return cls(float(state[cls.key]))
