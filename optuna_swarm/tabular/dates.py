"""Dates as days since 1970, and durations as hours.

What a date's text leaves open is decided once, by the training rows, and kept in a `DateForm`.
A cell's value depends on that form alone: never on other new rows, and never on today's date.
"""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import cache
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from dateutil import parser

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import distinct_texts
from optuna_swarm.tabular.frames import DATE_ORDERS, Column, Notation
from optuna_swarm.tabular.messages import (
    AmbiguityError,
    CellError,
    Notice,
    Option,
    TableWarning,
    count,
)

_HOUR = 3600
_DAY = 86_400
# Databases write "never" as a date in the year 1 or the year 9999, or as zeros.
_FIRST_DAY = (date(2, 1, 1) - date(1970, 1, 1)).days
_LAST_DAY = (date(9999, 1, 1) - date(1970, 1, 1)).days
_ZEROS = re.compile(r"00[-/.0]{6,}[ :0]*")
# Two-digit years are taken to lie around a middle year, from this one to 99 years later.
_EARLIEST_MIDDLE_YEAR = 1940
# No real date falls in the century from this year, so a trial reading shows the two-digit years.
_TRIAL_YEAR = 400
_SAMPLE_DATES = 2000

_YEAR_LAST = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.](\d{4}|\d\d)(?!\d)")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?!\d)")
_DIGITS = re.compile(r"(\d{6})(\d\d)?(\d{4}|\d{6})?")  # 202001, 20200131, 202001311200
_QUARTER = re.compile(r"(?i)Q(?P<q>[1-4])[- ](?P<y>\d{4})|(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])")
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d)")
_MONTH_AND_YEAR = re.compile(r"(?i)([a-z]{3})[a-z.]*[- ](\d\d)")


@dataclass(frozen=True)
class DateForm:
    """How a column's dates were written in training, so that later ones are read alike."""

    # How to read 01/02/03: "dmy", "mdy" or "ymd". It is "" if no training date was like that, and
    # None while the cells are still to decide.
    order: str | None = None
    # A two-digit year lies from this year to 99 years later.
    first_year: int = _TRIAL_YEAR
    # The time zone's name, if the training dates had one.
    zone: str | None = None
    # Otherwise their largest offset from UTC, in seconds. None if they had none.
    offset: float | None = None
    # Whether a date that is an hour from that offset keeps its own clock, as summer time needs.
    follows_summer_time: bool = True

    def __post_init__(self) -> None:
        if self.order not in (None, "", *DATE_ORDERS) or not np.isfinite(self.offset or 0):
            raise ValueError("its dates have an unknown form")
        date(self.first_year, 1, 1)
        if self.zone:
            ZoneInfo(self.zone)

    @classmethod
    def learn(cls, column: Column, notation: Notation) -> DateForm:
        """Decide the form, or raise `AmbiguityError` if the cells allow several."""
        zone = None
        if column.dtype.kind == "M":
            order = notation.date_order or ""
            zone = getattr(column.dt.tz, "key", None) or getattr(column.dt.tz, "zone", None)
            known = column.dropna()
            sample = known.iloc[:: 1 + len(known) // _SAMPLE_DATES].tolist()
        else:
            order = _order(column, notation, None)
            texts = _texts(column, notation)[1]
            texts = texts[:: 1 + len(texts) // _SAMPLE_DATES]
            sample = [moment for text in texts if (moment := _parse(text, cls(order)))]
        offsets = [moment.utcoffset().total_seconds() for moment in sample if moment.tzinfo]
        years = [moment.year for moment in sample if 1 < moment.year < 9999]
        first_year = int(notation.first_year or _first_year(years, column, notation))
        return cls(order, first_year, zone, None if zone else max(offsets, default=None))

    def clock(self, own_offset: float) -> float:
        """Return the offset from UTC at which to tell the day of a date with this offset."""
        if self.offset is None:
            return own_offset
        # UTC has no summer time, so an hour from it is another zone.
        is_same_zone = own_offset and self.offset and abs(own_offset - self.offset) <= _HOUR
        return own_offset if is_same_zone and self.follows_summer_time else self.offset


def to_days(
    column: Column,
    form: DateForm,
    notation: Notation,
    notices: list[Notice],
    *,
    is_strict: bool = False,
) -> Floats:
    """Return a column of dates, with NaN for gaps. ``is_strict`` refuses any other cell."""
    if column.dtype.kind == "M":
        days = _typed_days(column, form)
    else:
        order = _order(column, notation, form.order)
        form = replace(form, order=order, first_year=notation.first_year or form.first_year)
        codes, texts = _texts(column, notation)
        days = np.array([to_day(text, form) for text in texts])[codes]
        _check_read(column, days, "date", notation, notices, is_strict=is_strict)
    return np.where((days >= _FIRST_DAY) & (days < _LAST_DAY), days, np.nan)


def to_hours(column: Column, notation: Notation, notices: list[Notice]) -> Floats:
    """Return a column of durations or of times of day, with NaN for gaps."""
    if column.dtype.kind == "m":
        return np.asarray(column.dt.total_seconds() / _HOUR)
    codes, texts = _texts(column, notation)
    hours = np.array([hours_of(text) for text in texts])[codes]
    _check_read(column, hours, "duration", notation, notices)
    return hours


def hours_of(text: str) -> float:
    """Read a duration or a time of day, or return NaN. A bare number has no unit."""
    if not text or cells.is_number(text):
        return np.nan
    try:
        return pd.Timedelta(f"{text}:00" if text.count(":") == 1 else text).total_seconds() / _HOUR
    except (ValueError, OverflowError):
        return np.nan


def to_day(text: str, form: DateForm) -> float:
    """Read one date, or return NaN."""
    moment = _parse(text, form)
    if moment is None:
        return np.nan
    if (own_offset := moment.utcoffset()) is None:
        return moment.replace(tzinfo=UTC).timestamp() / _DAY
    if form.zone and 1 < moment.year < 9999:
        return moment.astimezone(ZoneInfo(form.zone)).replace(tzinfo=UTC).timestamp() / _DAY
    if not form.follows_summer_time and not _from_iso(text):  # Formats up to 3 read these in UTC.
        return moment.timestamp() / _DAY
    return (moment.timestamp() + form.clock(own_offset.total_seconds())) / _DAY


def ordinary_day(text: str, form: DateForm) -> float | None:
    """Read one date of a new row, or return None if it needs the checks of `to_days`."""
    if not form.order and _YEAR_LAST.match(text):
        return None
    day = to_day(text, form)
    return day if _FIRST_DAY <= day < _LAST_DAY else None


def _typed_days(column: Column, form: DateForm) -> Floats:
    def seconds(moments: Column) -> Floats:
        since_1970 = moments.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")
        return np.asarray(since_1970 / np.timedelta64(1, "s"))

    if column.dt.tz is None:
        return seconds(column) / _DAY
    if form.zone:
        return seconds(column.dt.tz_convert(form.zone)) / _DAY
    instants = seconds(column.dt.tz_convert("UTC"))
    offsets, codes = np.unique((seconds(column) - instants).round(), return_inverse=True)
    return np.asarray((instants + np.array([form.clock(own) for own in offsets])[codes]) / _DAY)


def is_gap(text: str) -> bool:
    """Tell whether a cell says that there is no date."""
    return cells.is_missing_number(text) or text == "NaT" or bool(_ZEROS.fullmatch(text))


def _texts(column: Column, notation: Notation) -> tuple[Indices, list[str]]:
    codes, texts = distinct_texts(column, notation.missing)
    return codes, ["" if is_gap(text) else text for text in texts]


def _check_read(
    column: Column,
    values: Floats,
    kind: str,
    notation: Notation,
    notices: list[Notice],
    *,
    is_strict: bool = False,
) -> None:
    """Warn of cells that could not be read, and refuse a column in which most could not."""
    if not np.isnan(values).any():
        return
    codes, texts = _texts(column, notation)
    is_filled = np.array([bool(text) for text in texts])[codes]
    failed = np.flatnonzero(np.isnan(values) & is_filled)
    if not len(failed):
        return
    cell = notation.cell(column, failed[0])
    if is_strict:
        raise CellError(f"{cell} is neither a number nor a date, as ", Option("times"), " needs")
    if 2 * len(failed) > is_filled.sum():
        raise CellError(f"{cell} is no {kind}")
    rows = count(len(failed), "row")
    notices.append(TableWarning(f"{cell} is no {kind}. Such cells count as missing, in {rows}."))


def _order(column: Column, notation: Notation, trained: str | None) -> str:
    """Return the order of day, month and year in which to read a column, or refuse to guess."""
    if notation.date_order:
        return notation.date_order
    codes, texts = _texts(column, notation)
    first_codes: dict[tuple[str, ...], int] = {}
    for code, text in enumerate(texts):
        if match := _YEAR_LAST.match(text):
            first_codes.setdefault(match.groups(), code)
    readings = {parts: _readings(parts, _TRIAL_YEAR) for parts in first_codes}

    # Most dates such as 15/03/21 could also begin with the year. That is likely only if the first
    # part varies less than the last, or if several dates cannot be read in another way.
    orders = {"dmy", "mdy"}
    varies_less = len({parts[0] for parts in readings}) < len({parts[2] for parts in readings})
    n_year_first = sum(list(found) == ["ymd"] for found in readings.values())
    if trained == "ymd" or n_year_first > 1 or (varies_less and trained is None):
        orders.add("ymd")
    fitting, unclear = set(orders), []
    for parts, found in readings.items():
        if valid := orders & found.keys():
            fitting &= valid
        if len({found[order] for order in valid}) > 1:
            unclear.append(first_codes[parts])

    if trained == "" and unclear and all("." in texts[code][:3] for code in unclear):
        trained = "dmy"  # Where dates have points, the day comes first.
    if trained and (trained in fitting or not unclear):
        return trained
    if len(fitting) == 1 and (trained is None or not unclear):
        return fitting.pop()
    if not unclear:
        return ""
    cell = notation.cell(column, np.argmax(codes == unclear[0]))
    choices = sorted(fitting if len(fitting) > 1 else orders)
    firsts = [{"d": "the day", "m": "the month", "y": "the year"}[order[0]] for order in choices]
    cause = ", and other cells are not written as in training" if trained else ""
    remedies = [part for order in choices for part in (Option("date_order", order), " or ")]
    raise AmbiguityError(
        f"{cell} could have {' or '.join(firsts)} first{cause}: say which with ",
        *remedies[:-1],
        ", or write the dates as 2024-12-31",
    )


def _readings(parts: tuple[str, ...], first_year: int) -> dict[str, date]:
    """Return the date that three numbers stand for, in each order in which they are one."""
    found = {}
    for order in DATE_ORDERS:
        day, month, year = (parts[order.index(letter)] for letter in "dmy")
        with suppress(ValueError):
            if len(year) > 1:
                full_year = int(year) if len(year) == 4 else _full_year(int(year), first_year)
                found[order] = date(full_year, int(month), int(day))
    return found


def _full_year(two_digits: int, first_year: int) -> int:
    return first_year + (two_digits - first_year) % 100


def _first_year(years: list[int], column: Column, notation: Notation) -> int:
    """Choose the hundred years for two-digit years, so that the training years are in the middle.

    On a circle of 00 to 99, the training years begin after the widest gap between them.
    """
    short = sorted({year - _TRIAL_YEAR for year in years if 0 <= year - _TRIAL_YEAR < 100})
    if not short:
        return max(1000, int(np.median(years or [2000])) - 50)
    gaps = np.diff(short, prepend=short[-1] - 100)
    widest = int(gaps.max())
    if widest <= 50 and widest < 2 * np.sort(gaps)[-2]:
        raise AmbiguityError(
            f"{notation.source}: the two-digit years of column {column.name!r} do not show where "
            "their century begins: name the earliest possible year, as with ",
            Option("first_year", 1930),
        )
    half_span = (100 - widest) // 2
    middle = _full_year(short[gaps.argmax()] + half_span, _EARLIEST_MIDDLE_YEAR)
    return middle - half_span - widest // 2


def _from_iso(text: str) -> datetime | None:
    if digits := _DIGITS.fullmatch(text):
        text = f"{digits[1]}{digits[2] or '01'}T{digits[3] or '00'}"
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return None


def _parse(text: str, form: DateForm) -> datetime | None:
    """Read a date, with its offset from UTC if it has one. A zone's abbreviation is ignored."""
    if moment := _from_iso(text):
        return moment
    try:
        text = _respelled(text, form)
        if moment := _from_iso(text):
            return moment
        # The year 2 shows that the text had no year.
        moment = _parser(form.first_year).parse(text, datetime(2, 1, 1), tzinfos=_offset)
        moment.utcoffset()  # It raises if the offset is a day or more.
    except (ValueError, OverflowError):
        return None
    return None if moment.year == 2 or (len(text) != 4 and cells.is_number(text)) else moment


def _respelled(text: str, form: DateForm) -> str:
    """Rewrite what dateutil would have to guess at, or does not know."""
    if match := _YEAR_LAST.match(text):
        readings = _readings(match.groups(), form.first_year)
        if not readings:
            raise ValueError(f"{text!r} is no date in any order")
        day = readings.get(form.order or "") or next(iter(readings.values()))
        return day.isoformat() + text[match.end() :]
    if match := _YEAR_FIRST.match(text):
        return date(*map(int, match.groups())).isoformat() + text[match.end() :]
    if match := _QUARTER.fullmatch(text):
        month = 3 * int(match["q"] or match["quarter"]) - 2
        return f"{match['y'] or match['year']}-{month:02}-01"
    if match := _WEEK.fullmatch(text):
        return str(np.datetime64(match[1], "D") + 7 * int(match[2]))
    if match := _MONTH_AND_YEAR.fullmatch(text):
        return f"1 {match[1]} {match[2]}"
    return text


def _offset(abbreviation: str | None, seconds: int | None) -> int | None:
    return seconds


@cache
def _parser(first_year: int) -> Any:
    """Return dateutil's parser with a fixed century. Its own follows today's date."""

    def convertyear(year: int, century_specified: bool = False) -> int:
        return year if century_specified or year >= 100 else _full_year(year, first_year)

    info = parser.parserinfo()
    info.convertyear = convertyear
    return parser.parser(info)
