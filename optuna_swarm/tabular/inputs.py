"""The inputs of a model that are made of numbers, of categories and of dates."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.preprocessing import StandardScaler

from optuna_swarm.data.arrays import Floats, Mask
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular.columns import Levels
from optuna_swarm.tabular.messages import Notice, Option, TableWarning, count
from optuna_swarm.tabular.schema import Features

# Inputs are rounded, so that all machines agree on a study's fingerprint.
_DIGITS = 9
# From fewer gaps in a column, a model cannot learn what a gap means.
_FEWEST_GAPS = 5


class ColumnEncoder(abc.ABC):
    """Turns all columns of one kind into inputs of a model. A subclass has its own ``fit``."""

    # The name of its entry in a model file.
    key: ClassVar[str]

    @property
    @abc.abstractmethod
    def inputs(self) -> list[tuple[str, str]]:
        """For each input, its column and its own name."""

    @abc.abstractmethod
    def transform(self, features: Features) -> Floats:
        """Return the inputs."""

    @abc.abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return its entries of a model file."""

    @classmethod
    @abc.abstractmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        """Rebuild it in the order of ``columns``: that of a JSON object's keys means nothing."""

    def uses(self) -> dict[str, str]:
        """Say in a few words what is made of each column."""
        return {}


def n_rows(features: Features) -> int:
    return len(next(iter(features.values())))


def standardised(values: Floats, mean: Any, scale: Any) -> Floats:
    result: Floats = ((values - mean) / scale).round(_DIGITS)
    return result + 0.0  # This turns -0.0 into 0.0.


def check_stored_numbers(values: Any, scales: Any) -> None:
    """Refuse a model file's numbers that would turn inputs into NaN."""
    if not (
        np.isfinite(values).all() and np.isfinite(scales).all() and np.greater(scales, 0).all()
    ):
        raise ValueError("its means and scales are not all usable numbers")


class Scale(NamedTuple):
    """What a numeric column's gaps are filled with, and how it is then standardised."""

    median: float
    mean: float
    scale: float


@dataclass(frozen=True)
class Numbers(ColumnEncoder):
    """An input for each column of numbers or durations, then one for each that is often missing."""

    key = "numbers"

    scales: dict[str, Scale]
    ranges: Ranges
    often_missing: list[str] = field(default_factory=list)

    @classmethod
    def fit(cls, features: Features, names: list[str], *, keep_wild: bool) -> Self:
        values = _matrix(features, names)
        ranges = Ranges.learn(values)
        if keep_wild:
            ranges = replace(ranges, reach=np.zeros(len(names)))
        scales = _scales(np.asfortranarray(ranges.replace_outliers(values))) if names else []
        n_gaps = _gaps(values, ranges).sum(axis=0)
        often_missing = [name for name, n in zip(names, n_gaps, strict=True) if n >= _FEWEST_GAPS]
        return cls(dict(zip(names, scales, strict=True)), ranges, often_missing)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        marks = [(name, f"{name}=(missing)") for name in self.often_missing]
        return [(name, name) for name in self.scales] + marks

    def transform(self, features: Features) -> Floats:
        given = _matrix(features, list(self.scales))
        median, mean, scale = self._scale_table
        values = self.ranges.replace_outliers(given)
        np.copyto(values, median, where=np.isnan(values))
        values = standardised(values, mean, scale)
        if not self.often_missing:
            return values
        marked = [k for k, name in enumerate(self.scales) if name in self.often_missing]
        return np.hstack([values, _gaps(given, self.ranges)[:, marked]])

    def uses(self) -> dict[str, str]:
        marked = dict.fromkeys(self.often_missing, "its value, and whether it is missing")
        return dict.fromkeys(self.scales, "its value") | marked

    def about_ranges(
        self, features: Features, name_row: Callable[[int], str], *, is_new: bool
    ) -> list[Notice]:
        """Name wild cells and, in new rows, columns that seem to be in another unit."""
        names = list(self.scales)
        values = _matrix(features, names)

        def place(row: int) -> str:
            return f"on {name_row(row)}"

        if is_new:
            return self.ranges.about_new_rows(values, names, place)
        return self.ranges.about_training_rows(values, names, Option("keep_wild", True), place)

    def to_json(self) -> dict[str, Any]:
        scales = {name: scale._asdict() for name, scale in self.scales.items()}
        return {self.key: scales, "ranges": self.ranges.to_json(), "gaps": self.often_missing}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        scales = {name: Scale(**state[cls.key][name]) for name in columns if name in state[cls.key]}
        check_stored_numbers(list(scales.values()), [each.scale for each in scales.values()])
        ranges = Ranges.from_json(state["ranges"])
        if len(ranges.low) != len(scales):
            raise ValueError("its ranges do not fit its columns")
        return cls(scales, ranges, [name for name in scales if name in state["gaps"]])

    @cached_property
    def _scale_table(self) -> Floats:
        return np.array(list(self.scales.values())).reshape(-1, 3).T


def _matrix(features: Features, names: Sequence[str]) -> Floats:
    columns = np.array([features[name] for name in names], dtype=float)
    return columns.reshape(len(names), n_rows(features)).T


def _gaps(values: Floats, ranges: Ranges) -> Mask:
    """Mark the gaps. A code such as -999 is one too."""
    return np.isnan(values) | ranges.mistaken(values)


def _scales(values: Floats) -> list[Scale]:
    gaps = np.isnan(values)
    medians = np.nanmedian(np.where(gaps.all(axis=0), 0.0, values), axis=0)
    scaler = StandardScaler().fit(np.where(gaps, medians, values))
    return [Scale(*row) for row in np.c_[medians, scaler.mean_, scaler.scale_].tolist()]


@dataclass(frozen=True)
class Indicators(ColumnEncoder):
    """A 0/1 input for each of a column's commonest categories. A gap is the category ""."""

    key = "categories"

    keys: dict[str, list[str]]

    @classmethod
    def fit(cls, features: Features, names: Sequence[str], most: int) -> Self:
        """Keep at most so many categories of each named column."""
        keys = {}
        for name in names:
            codes, found = pd.factorize(features[name])
            keys[name] = sorted(found[np.argsort(-np.bincount(codes), kind="stable")[:most]])
        return cls(keys)

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [(n, f"{n}={key or '(missing)'}") for n, keys in self.keys.items() for key in keys]

    def transform(self, features: Features) -> Floats:
        sizes = np.array([len(keys) for keys in self.keys.values()], dtype=np.intp)
        places = np.array([levels.places(features[name]) for name, levels in self.levels.items()])
        columns, rows = np.nonzero(places >= 0)
        X = np.zeros((n_rows(features), sizes.sum()))
        X[rows, (sizes.cumsum() - sizes)[columns] + places[columns, rows]] = 1.0
        return X

    def uses(self) -> dict[str, str]:
        return {name: count(len(keys), "indicator") for name, keys in self.keys.items()}

    def restore_words(self, features: Features) -> list[Notice]:
        """Undo ``pandas.read_csv``, which reads the categories None and NA as gaps."""
        notices: list[Notice] = []
        for name, word in self._words_like_gaps.items():
            if "" in features[name]:
                features[name] = pd.Categorical([key or word for key in features[name]])
                message = (
                    f"Column {name!r} had no gaps in training, but the category {word!r}, "
                    "which pandas reads as one. Its gaps are taken for that category."
                )
                notices.append(TableWarning(message))
        return notices

    def to_json(self) -> dict[str, Any]:
        return {self.key: self.keys}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        found = {name: state[cls.key][name] for name in columns if name in state[cls.key]}
        if any(keys != sorted(set(map(str, keys))) for keys in found.values()):
            raise ValueError("its categories are not distinct texts in order")
        return cls(found)

    @cached_property
    def levels(self) -> dict[str, Levels]:
        return {name: Levels(keys) for name, keys in self.keys.items()}

    @cached_property
    def _words_like_gaps(self) -> dict[str, str]:
        """For each column without gaps, its one category that pandas would read as a gap."""
        words = {
            name: [key for key in keys if key.casefold() in ("none", "na", "null", "n/a")]
            for name, keys in self.keys.items()
            if "" not in keys
        }
        return {name: found[0] for name, found in words.items() if len(found) == 1}


_DAYS_A_YEAR = 365.2425
_TREND = "trend"
_GAP = "missing"
_DISTANCE = "days from "


def _day_of_month(days: Floats) -> Floats:
    dates = np.floor(np.nan_to_num(days)).astype("datetime64[D]")
    return np.where(np.isnan(days), np.nan, (dates - dates.astype("datetime64[M]")).astype(float))


# Each cycle has the span of training days from which it is worth an input, and a function of the
# days since Thursday, 1 January 1970. Within one turn, a cycle would only repeat the trend.
_CYCLES: dict[str, tuple[float, Callable[[Floats], Floats]]] = {
    "season (sine)": (330, lambda days: np.sin(2 * np.pi * days / _DAYS_A_YEAR)),
    "season (cosine)": (330, lambda days: np.cos(2 * np.pi * days / _DAYS_A_YEAR)),
    "day of month": (55, _day_of_month),
    "weekday": (10, lambda days: (np.floor(days) + 3) % 7),
    "weekend": (10, lambda days: (np.floor(days) + 3) % 7 // 5),
    "time of day": (1.5, lambda days: days % 1),
}


class DatePart(NamedTuple):
    """One input that is made from a date."""

    name: str
    # A kernel knows nothing beyond its rows, so new values are clipped to the training range.
    low: float
    high: float
    fill: float
    mean: float
    scale: float


@dataclass(frozen=True)
class Dates(ColumnEncoder):
    """A trend, the cycles that the training rows cover, and the distance from the first column."""

    key = "dates"

    parts: dict[str, list[DatePart]]

    @classmethod
    def fit(cls, features: Features, dates: list[str], time: str | None) -> Self:
        """``time`` names the rows' order. It may hold plain numbers, and a gap in it means now."""
        parts: dict[str, list[DatePart]] = {}
        for column in (name for name in features if name in dates or name == time):
            days: Floats = features[column]
            known = days[~np.isnan(days)]
            names = [_TREND]
            if len(days) - len(known) >= _FEWEST_GAPS:
                names.append(_GAP)
            if column in dates:
                span = np.ptp(known) if len(known) else 0.0
                names += [name for name, (least, _) in _CYCLES.items() if span >= least]
                if column != dates[0]:
                    names.append(_DISTANCE + dates[0])
            parts[column] = []
            for name in names:
                values = _date_part(features, column, name)
                values = values[~np.isnan(values)]
                if name == _TREND or (len(values) and values.std() > 1e-6):
                    low, middle, high = np.quantile(values if len(values) else 0.0, [0, 0.5, 1])
                    fill = high if column == time and name == _TREND else middle
                    scale = 1.0 if name == _GAP or low == high else values.std()
                    parts[column].append(DatePart(name, low, high, fill, middle, scale))
        return cls(parts)

    def widened(self, features: Features) -> Dates:
        """Return the same inputs and scales, with ranges that hold these rows too."""

        def widen(column: str, part: DatePart) -> DatePart:
            values = np.append(_date_part(features, column, part.name), [part.low, part.high])
            low, high = np.nanmin(values), np.nanmax(values)
            fill = high if part.fill == part.high else part.fill
            return part._replace(low=low, high=high, fill=fill)

        return Dates({n: [widen(n, part) for part in parts] for n, parts in self.parts.items()})

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [(n, f"{n}: {part.name}") for n, parts in self.parts.items() for part in parts]

    def transform(self, features: Features) -> Floats:
        pairs = [(column, part) for column, parts in self.parts.items() for part in parts]
        values = np.column_stack([_date_part(features, column, p.name) for column, p in pairs])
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
        parts = {n: [DatePart(**part) for part in stored[n]] for n in columns if n in stored}
        known = {_TREND, _GAP, *_CYCLES, *(_DISTANCE + name for name in parts)}
        for part in (part for found in parts.values() for part in found):
            check_stored_numbers(part[1:], part.scale)
            if part.name not in known:
                raise ValueError(f"it has no way to make {part.name!r} of a date")
        return cls(parts)


def _date_part(features: Features, column: str, part: str) -> Floats:
    days: Floats = np.asarray(features[column], dtype=float)
    if part == _GAP:
        return np.isnan(days).astype(float)
    if part.startswith(_DISTANCE):
        return days - _date_part(features, part.removeprefix(_DISTANCE), _TREND)
    return days if part == _TREND else _CYCLES[part][1](days)


@dataclass(frozen=True)
class Latest(ColumnEncoder):
    """The trend of times that were given beside the table. New rows have none, and count as now."""

    key = "latest"

    value: float

    @property
    def inputs(self) -> list[tuple[str, str]]:
        return [("", _TREND)]

    def transform(self, features: Features) -> Floats:
        return np.full((n_rows(features), 1), self.value)

    def to_json(self) -> dict[str, Any]:
        return {self.key: self.value}

    @classmethod
    def from_json(cls, state: Mapping[str, Any], columns: Sequence[str]) -> Self:
        check_stored_numbers(state[cls.key], 1.0)
        return cls(float(state[cls.key]))
