"""Dates as days since 1970, and durations as hours."""

from __future__ import annotations

import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.messages import AmbiguityError, CellError, Option, TableWarning, count
from optuna_swarm.tabular.table import Floats, Indices

CLOCK = re.compile(r"-?\d+:\d\d(?::\d\d(?:\.\d+)?)?")
_DAY = 86_400
_NEVER = "0000-00-00", "0001-01-01", "9999-"  # as databases write it
_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}")
# Periods that pandas does not read, as it does read them.
_PERIODS = {
    re.compile(r"(?i)Q([1-4])[- ](\d{4})$"): r"\2Q\1",
    re.compile(r"(?i)(\d{4}) Q([1-4])$"): r"\1Q\2",
    re.compile(r"(?i)([a-z]{3})[a-z.]*[- ](\d\d)$"): r"1 \1 \2",
}
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d)")
_DIGITS = re.compile(r"(\d{6})(\d\d)?(\d{4}|\d{6})?")  # 202001, 20200131, 202001311200


class DateForm(NamedTuple):
    """How a column's dates were written in training, so that later ones are read alike."""

    day_first: bool | None = None  # For 01/02/2020. None if no date was like that.
    offset: float | None = None  # The seconds from UTC to its clock. None if no date had a zone.

    @classmethod
    def of(cls, source: Columns, name: str) -> DateForm:
        """Summer time stands for the whole year: it leaves each midnight on its own day."""
        offsets = (date.utcoffset() for date in map(_parsed, _texts(source, name)[1]) if date)
        seconds = (offset.total_seconds() for offset in offsets if offset is not None)
        return cls(day_comes_first(source, name), max(seconds, default=None))


def read_dates(source: Columns, name: str, form: DateForm, *, is_strict: bool = False) -> Floats:
    """Return a column of dates, with NaN where missing."""
    (codes, texts), day_first = _texts(source, name), form.day_first
    if day_first is None or _orders(texts) == [not day_first]:
        day_first = day_comes_first(source, name)
    days = to_days(texts, day_first=bool(day_first), offset=form.offset)[codes]
    return _checked(source, name, days, "date", is_strict=is_strict)


def read_durations(source: Columns, name: str) -> Floats:
    """Return a column of durations or of times of day, with NaN where missing."""
    codes, texts = _texts(source, name)
    return _checked(source, name, np.array(list(map(to_hours, texts)))[codes], "duration")


def day_comes_first(source: Columns, name: str) -> bool | None:
    """Tell how to read 01/02/2020 in this column, or return None if it has no such date."""
    codes, texts = _texts(source, name)
    if not any(map(_DAY_AND_MONTH.match, texts)):
        return None
    if len(orders := _orders(texts)) == 1:
        return orders[0]
    ranks = [pd.Series(to_days(texts, day_first=order)[codes]).rank() for order in orders]
    if ranks[0].equals(ranks[1]):
        return True
    in_order = [rank.dropna().diff().pipe(lambda d: d.min() * d.max() >= 0) for rank in ranks]
    if sum(in_order) == 1:
        first = "day" if in_order[0] else "month"
        message = f"In column {name!r} the {first} comes first, by the order of the rows."
        if message not in map(str, source.table.notices):
            source.table.note(message)
        return bool(in_order[0])
    raise AmbiguityError(
        f"{source.table.source}: in column {name!r}, {next(filter(None, texts))!r} could have the "
        "day or the month first: write the dates as 2024-12-31"
    )


def to_days(texts: list[str], *, day_first: bool, offset: float | None = 0.0) -> Floats:
    """Read dates, with NaN for other texts."""
    days = np.array([from_iso(text, offset) for text in texts])
    if rest := [i for i in np.flatnonzero(np.isnan(days)).tolist() if texts[i]]:
        with warnings.catch_warnings(action="ignore"):  # about the order, which is settled here
            for order, is_pair in (day_first, True), (False, False):
                own = [i for i in rest if bool(_DAY_AND_MONTH.match(texts[i])) == is_pair]
                given = [_respelled(texts[i]) for i in own]
                dates = pd.to_datetime(
                    given, format="mixed", dayfirst=order, errors="coerce", utc=True
                )
                days[own] = (dates - pd.Timestamp(0, tz="UTC")).total_seconds() / _DAY
    return days


def to_hours(text: str) -> float:
    """Read a duration or a time of day, with NaN for another text. A bare number has no unit."""
    with suppress(ValueError):
        if text and not cells.is_number(text):
            seconds = ":00" * (text.count(":") == 1)
            return pd.Timedelta(text + seconds).total_seconds() / 3600
    return np.nan


def from_iso(text: str, offset: float | None) -> float:
    """Read a date in the standard form, or return NaN. With a zone, it moves to ``offset``."""
    if (date := _parsed(text)) is None:
        return np.nan
    if offset is None or date.tzinfo is None:
        return date.replace(tzinfo=UTC).timestamp() / _DAY
    return (date.timestamp() + offset) / _DAY


def _parsed(text: str) -> datetime | None:
    if digits := _DIGITS.fullmatch(text):
        text = f"{digits[1]}{digits[2] or '01'}T{digits[3] or '00'}"
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def is_gap(text: str) -> bool:
    """Tell whether a cell stands for no date."""
    return cells.is_missing_number(text) or text == "NaT" or text.startswith(_NEVER)


def _texts(source: Columns, name: str) -> tuple[Indices, list[str]]:
    codes, texts = source.texts(name)
    return codes, ["" if is_gap(text) else text for text in texts]


def _checked(
    source: Columns, name: str, values: Floats, kind: str, *, is_strict: bool = False
) -> Floats:
    """Warn of cells that could not be read, and refuse a column of them."""
    if not np.isnan(values).any():
        return values
    codes, texts = _texts(source, name)
    is_filled = np.array([bool(text) for text in texts])[codes]
    if len(failed := np.flatnonzero(np.isnan(values) & is_filled)):
        cell = f"{source.table.where(failed[0], name)}: {source.cell(failed[0], name)!r}"
        if is_strict:
            raise CellError(f"{cell} is neither a number nor a date, as ", Option("time"), " needs")
        if 2 * len(failed) > is_filled.sum():
            raise CellError(f"{cell} is no {kind}")
        message = (
            f"{cell} is no {kind}. Such cells count as missing, in {count(len(failed), 'row')}."
        )
        source.table.notices.append(TableWarning(message))
    return values


def _orders(texts: list[str]) -> list[bool]:
    """Return whether the day comes first: one answer if the cells tell, or else both."""
    pairs = [match.groups() for match in map(_DAY_AND_MONTH.match, texts) if match]
    day_first, month_first = (any(int(pair[k]) > 12 for pair in pairs) for k in (0, 1))
    return [day_first] if day_first != month_first or not pairs else [True, False]


def _respelled(text: str) -> str:
    if week := _WEEK.fullmatch(text):
        return str(np.datetime64(week[1], "D") + 7 * int(week[2]))
    return next((m.expand(new) for old, new in _PERIODS.items() if (m := old.match(text))), text)
