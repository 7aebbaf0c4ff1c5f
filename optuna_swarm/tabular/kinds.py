"""Deciding what each column holds, and whether a model may learn from it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from enum import Enum, auto
from typing import TypeAlias

import numpy as np
import pandas as pd

from optuna_swarm.data.arrays import Floats
from optuna_swarm.tabular import cells, dates
from optuna_swarm.tabular.columns import (
    decimal_marks,
    distinct_texts,
    plain_numbers,
    text_counts,
    to_numbers,
)
from optuna_swarm.tabular.frames import Column, Notation, resolve_columns
from optuna_swarm.tabular.messages import ColumnError, Notice, Option, TableWarning, listing

NUMERIC = "numeric"
CATEGORICAL = "categorical"
DATE = "date"
DURATION = "duration"
KINDS = (NUMERIC, CATEGORICAL, DATE, DURATION)

Names: TypeAlias = str | Iterable[str | int] | None

_SAMPLE = 500
# A column that mixes numbers and text is categorical only with at most so many distinct cells.
_MOST_MIXED_LEVELS = 12
_IDENTIFIER = re.compile(r"(?i:(.*[\W_])?id|id[\W_].*|index|row|no\.?|nr\.?|#)|.*[a-z]I[dD]")
# Unlike an identifier's, such a name may be a count's ("number", "visit no"): the order must tell.
_SERIAL = re.compile(
    r"(?i:(.*[\W_])?(number|num|no\.?|nr\.?|#|serial|sample|record|case|seq|idx|index|key|code))"
    r"|.*[a-z](Number|Num|No|Nr)|(?i:unnamed: \d+|(sample|serial|record|case|row).*)"
)
_DATED = re.compile(r"(?i).*(date|month|period|time|yyyy).*")


class Content(Enum):
    """What the cells of a column look like."""

    EMPTY = auto()
    NUMBERS = auto()
    DATES = auto()
    DURATIONS = auto()
    MIXED = auto()  # a few levels, some of which are numbers
    UNIQUE = auto()  # names or free text
    CATEGORIES = auto()


def content(column: Column, notation: Notation) -> Content:
    """Judge a column by its cells alone."""
    if (plain := plain_numbers(column, notation)) is not None:
        return Content.EMPTY if np.isnan(plain).all() else Content.NUMBERS
    if column.dtype.kind in "Mm":
        if column.isna().all():
            return Content.EMPTY
        return Content.DATES if column.dtype.kind == "M" else Content.DURATIONS
    if not (counts := text_counts(column, notation)):
        return Content.EMPTY
    sample = [text for text, _ in counts.most_common(_SAMPLE)]
    sample = [text for text in sample if not cells.is_missing_number(text)]

    def shares(texts: Iterable[str]) -> tuple[float, float]:
        """Return the texts' share of the sample's distinct values, and their share of its cells."""
        hits = [counts[text] for text in texts]
        n_cells = sum(counts[text] for text in sample)
        return len(hits) / max(len(sample), 1), sum(hits) / max(n_cells, 1)

    if shares(filter(cells.is_duration, sample))[1] > 0.5:
        return Content.DURATIONS
    if max(shares(filter(cells.is_date, sample))) > 0.5:
        return Content.DATES
    if isinstance(column.dtype, pd.CategoricalDtype):
        return Content.CATEGORIES
    numbers = shares(filter(cells.is_number, sample))
    if min(numbers) == 1:
        return Content.NUMBERS
    if max(shares(filter(cells.resembles_number, sample))) >= 0.5:
        is_varied = len(counts) > _MOST_MIXED_LEVELS or 2 * len(counts) > counts.total()
        # Reading it as numbers will name the first cell that is none.
        return Content.NUMBERS if is_varied or numbers[1] > 0.8 else Content.MIXED
    return _text_content(len(set(map(cells.key, counts))), counts.total())


def _text_content(n_distinct: int, n_cells: int) -> Content:
    return Content.UNIQUE if n_distinct > max(0.8 * n_cells, 4) else Content.CATEGORIES


def chosen_kinds(
    frame: pd.DataFrame,
    source: str,
    notices: list[Notice],
    numeric: Names,
    categorical: Names,
    drop: Names,
) -> dict[str, str | None]:
    """Return the kinds that the user sets. None stands for a dropped column."""
    chosen: dict[str, str | None] = {}
    for kind, names in ((NUMERIC, numeric), (CATEGORICAL, categorical), (None, drop)):
        option = kind or "drop"
        for column in resolve_columns(frame, source, option, names):
            if (other := chosen.setdefault(column, kind)) != kind:
                clash = f" both name {column!r}"
                raise ColumnError(Option(option), " and ", Option(str(other)), clash)
    if dropped := [name for name, kind in chosen.items() if kind is None]:
        notices.append(Notice("Left out, as ", Option("drop"), f" asks: {listing(dropped)}."))
    return chosen


def feature_kinds(frame: pd.DataFrame, notation: Notation, notices: list[Notice]) -> dict[str, str]:
    """Return the kind of each column to learn from, in the table's order."""
    kinds = {}
    for name in frame.columns:
        if name in notation.kinds:
            kind = notation.kinds[name]
        else:
            kind = _kind(frame[name], notation, notices, has_others=frame.shape[1] > 1)
        if kind:
            kinds[name] = kind
    return kinds


def _kind(
    column: Column, notation: Notation, notices: list[Notice], *, has_others: bool
) -> str | None:
    name = str(column.name)

    def leave_out(reason: str, keeping_kind: str | None = None) -> None:
        remedy = [" ", Option(keeping_kind, name), " keeps it."] if keeping_kind else []
        notices.append(TableWarning(f"Left out column {name!r}: {reason}.", *remedy))

    found = content(column, notation)
    if found is Content.NUMBERS:
        values = _numbers_or_gaps(column, notation)
        if are_dates(name, values):
            return DATE
        if n_codes := count_long_codes(column, values, notation):
            found = _text_content(n_codes, int(np.count_nonzero(~np.isnan(values))))
        elif has_others and _identifies_rows(name, values):
            leave_out("it looks like a row identifier", NUMERIC)
            return None
        else:
            return NUMERIC

    if found is Content.DURATIONS:
        return DURATION
    if found is Content.DATES and _are_readable_dates(column, notation):
        return DATE
    if found is Content.MIXED:
        examples = listing(text_counts(column, notation), 5)
        mixture = (
            f"Column {name!r} mixes numbers and text ({examples}): it is taken as categorical. "
        )
        remedy = Option(NUMERIC), " with ", Option("missing"), " would make it numeric."
        notices.append(TableWarning(mixture, *remedy))
    if found in (Content.MIXED, Content.CATEGORIES):
        return CATEGORICAL

    if found is Content.EMPTY:
        leave_out("it is empty")
    elif found is Content.DATES:
        leave_out("it holds dates or times that cannot be read", CATEGORICAL)
    else:
        leave_out("nearly every row has its own text", CATEGORICAL)
    return None


def _numbers_or_gaps(column: Column, notation: Notation) -> Floats:
    """Return the numbers, with NaN for every other cell. Whole numbers are all that is judged."""
    if (plain := plain_numbers(column, notation)) is not None:
        return plain
    codes, texts = distinct_texts(column, notation.missing)
    return np.array([float(text) if text.isdecimal() else np.nan for text in texts])[codes]


def count_long_codes(column: Column, values: Floats, notation: Notation) -> int:
    """Return the number of distinct cells if, as floats, long whole numbers merge; otherwise 0."""
    if column.dtype.kind == "f" or not (np.abs(values) > cells.LARGEST_EXACT_INTEGER).any():
        return 0
    counts = text_counts(column, notation)
    are_whole = all(text.lstrip("-").isdecimal() for text in counts)
    return len(counts) if are_whole and len(counts) > pd.Series(values).nunique() else 0


def _are_readable_dates(column: Column, notation: Notation) -> bool:
    if column.dtype.kind == "M":
        return True
    sample = text_counts(column, notation).most_common(_SAMPLE)
    form = dates.DateForm()
    readable = sum(rows for text, rows in sample if not np.isnan(dates.to_day(text, form)))
    unreadable = sum(rows for text, rows in sample if not dates.is_gap(text)) - readable
    return readable > 0 and readable >= unreadable


def are_dates(name: str, values: Floats) -> bool:
    """Whether numbers are dates such as 20200131, with a time or, if so named, without the day."""
    known = values[~np.isnan(values) & (values != 9999_12_31)]
    if not len(known) or not 1900e2 < known[0] < 2100e10 or (known % 1).any():
        return False
    digits = len(str(int(known[0])))
    if digits not in (8, 12, 14) and not (digits == 6 and _DATED.fullmatch(name)):
        return False
    days = known * 100 + 1 if digits == 6 else known // 10 ** (digits - 8)
    parts = ((days // 10_000, 1900, 2099), (days // 100 % 100, 1, 12), (days % 100, 1, 31))
    return all(low <= part.min() and part.max() <= high for part, low, high in parts)


def is_named_as_identifier(name: str) -> bool:
    return _IDENTIFIER.fullmatch(name) is not None


def is_named_as_serial(name: str) -> bool:
    return _SERIAL.fullmatch(name) is not None


def _identifies_rows(name: str, values: Floats) -> bool:
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    if is_named_as_identifier(name) and len(np.unique(values)) > 0.8 * len(values):
        return True
    steps = np.diff(values)
    counts_up = values[0] in (0, 1) and (steps == 1).all()
    is_serial = is_named_as_serial(name) and ((steps > 0).all() or (steps < 0).all())
    return len(values) >= 10 and bool(counts_up or is_serial)


def time_kind(column: Column, notation: Notation) -> str:
    """Return the kind of a column that orders the rows."""
    found = content(column, notation)
    if found is Content.DURATIONS:
        return DURATION
    if found in (Content.NUMBERS, Content.EMPTY):
        return DATE if are_dates(str(column.name), _numbers_or_gaps(column, notation)) else NUMERIC
    return DATE


def read_times(
    frame: pd.DataFrame, name: str, notation: Notation, *, is_strict: bool = True
) -> Floats:
    """Return numbers in the order of a column's numbers or dates, with NaN for gaps."""
    column = frame[name]
    kind = time_kind(column, notation)
    if kind == NUMERIC:
        return to_numbers(column, decimal_marks(frame, [name], notation, {})[name], notation, [])
    if kind == DURATION:
        return dates.to_hours(column, notation, [])
    if notation.schema and name in notation.schema["dates"]:
        form = dates.DateForm(**notation.schema["dates"][name])
    else:
        form = dates.DateForm.learn(column, notation)
    return dates.to_days(column, form, notation, [], is_strict=is_strict)
