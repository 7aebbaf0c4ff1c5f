"""Deciding what each column holds, and whether a model may learn from it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from enum import Enum, auto
from typing import TypeAlias

import numpy as np

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.messages import ColumnError, Option, TableError, TableWarning, listing
from optuna_swarm.tabular.table import Floats, Table, find_column
from optuna_swarm.tabular.times import CLOCK, DateForm, read_dates

NUMERIC, CATEGORICAL, DATE, DURATION = KINDS = "numeric", "categorical", "date", "duration"

Names: TypeAlias = str | Iterable[str | int] | None

_SAMPLE = 500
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
    MIXED = auto()  # a few levels, some of which are numbers
    UNIQUE = auto()  # names or free text
    CATEGORIES = auto()


def content(source: Columns, name: str) -> Content:
    """Judge a column by its cells alone."""
    if name in source.table.nominal:
        return Content.CATEGORIES
    if (plain := source.plain(name)) is not None:
        return Content.EMPTY if np.isnan(plain).all() else Content.NUMBERS
    if not (counts := source.counts(name)):
        return Content.EMPTY
    sample = [text for text, _ in counts.most_common(_SAMPLE)]
    sample = [text for text in sample if not cells.is_missing_number(text)]

    def share(texts: Iterable[str]) -> tuple[float, float]:
        """Of the distinct values and of the cells."""
        hits = [counts[text] for text in texts]
        cell_count = sum(counts[text] for text in sample)
        return len(hits) / max(len(sample), 1), sum(hits) / max(cell_count, 1)

    numbers = share(filter(cells.is_number, sample))
    if min(numbers) == 1:
        return Content.NUMBERS
    if max(share(filter(cells.is_date, sample))) > 0.5:
        return Content.DATES
    if max(share(filter(cells.resembles_number, sample))) >= 0.5:
        if len(counts) > 12 or numbers[1] > 0.8 or 2 * len(counts) > counts.total():
            return Content.NUMBERS  # so that reading it names the first cell that is no number
        return Content.MIXED
    if len(set(map(cells.key, counts))) > max(0.8 * counts.total(), 4):
        return Content.UNIQUE
    return Content.CATEGORIES


def are_dates(name: str, values: Floats) -> bool:
    """Whether numbers are dates such as 20200131, with a time or, if so named, without the day."""
    known = values[~np.isnan(values)]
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


def chosen_kinds(
    table: Table, numeric: Names, categorical: Names, drop: Names
) -> dict[str, str | None]:
    """Return the kinds that the user sets; None stands for a dropped column."""
    chosen: dict[str, str | None] = {}
    for kind, names in ((NUMERIC, numeric), (CATEGORICAL, categorical), (None, drop)):
        for value in cells.marks(names):
            for name in [value] if find_column(value, table.columns) else value.split(","):
                column = table.resolve(kind or "drop", name.strip())
                if (other := chosen.setdefault(column, kind)) != kind:
                    both = Option(kind or "drop"), " and ", Option(str(other))
                    raise ColumnError(*both, f" both name {column!r}")
    if dropped := [name for name, kind in chosen.items() if kind is None]:
        table.note("Left out, as ", Option("drop"), f" asks: {listing(dropped)}.")
    return chosen


def read_times(source: Columns, name: str) -> Floats:
    """Return numbers in the order of the column's numbers or dates, with NaN where missing."""
    if source.plain(name) is not None or content(source, name) is Content.NUMBERS:
        return source.numbers(name)
    return read_dates(source, name, DateForm(offset=0.0), is_strict=True)


def feature_kinds(
    source: Columns, chosen: Mapping[str, str | None], *, reads_times: bool = True
) -> dict[str, str]:
    """Return the kind of each column to learn from, in the table's order.

    Without ``reads_times``, dates and durations are judged as they were for model format 2.
    """
    table = source.table
    found = {
        name: chosen[name]
        if name in chosen
        else (reads_times and time_kind(source, name)) or _kind(source, name)
        for name in table.cells
    }
    kinds = {name: kind for name, kind in found.items() if kind}
    if not kinds:
        reasons = [part for notice in table.notices for part in (" ", *notice.args)]
        raise ColumnError(f"{table.source} has no column to learn from.", *reasons)
    return kinds


def time_kind(source: Columns, name: str) -> str | None:
    """Return the kind of a column of readable dates or durations, and None for any other."""
    if (plain := source.plain(name)) is not None:
        return DATE if name not in source.table.nominal and are_dates(name, plain) else None
    sample = source.head(_SAMPLE).counts(name) or source.counts(name)
    lengths = sum(n for t, n in sample.items() if cells.is_duration(t) or CLOCK.fullmatch(t))
    if 2 * lengths > sample.total():
        return DURATION
    if 2 * sum(n for text, n in sample.items() if cells.is_date(text)) <= sample.total():
        return None
    try:
        read_dates(source.head(len(source.table)), name, DateForm())
    except TableError as error:
        source.table.notices.append(TableWarning(*error.args, "."))
        return None
    return DATE


def _kind(source: Columns, name: str) -> str | None:
    def leave_out(reason: str, kind: str | None = None) -> None:
        remedy = (" ", Option(kind, name), " keeps it.") if kind else ()
        source.table.note(f"Left out column {name!r}: {reason}.", *remedy)

    found = content(source, name)
    if found is Content.EMPTY:
        leave_out("it is empty")
    elif found is Content.DATES:
        leave_out("it holds dates or times that cannot be read", CATEGORICAL)
    elif found is Content.UNIQUE:
        leave_out("nearly every row has its own text", CATEGORICAL)
    elif found is Content.NUMBERS:
        plain = source.plain(name)
        values = source.numbers(name, may_retype=True) if plain is None else plain
        if are_dates(name, values):
            leave_out("it holds dates or times", NUMERIC)
        elif len(source.table.cells) > 2 and _identifies_rows(name, values):
            leave_out("it looks like a row identifier", NUMERIC)
        else:
            return NUMERIC
    else:
        if found is Content.MIXED:
            source.table.note(
                f"Column {name!r} mixes numbers and text ({listing(source.counts(name), 5)}): it "
                "is taken as categorical. ",
                *(Option(NUMERIC), " with ", Option("missing"), " would make it numeric."),
            )
        return CATEGORICAL
    return None


def _identifies_rows(name: str, values: Floats) -> bool:
    if not np.isfinite(values).all() or (values % 1).any():
        return False
    if is_named_as_identifier(name) and len(np.unique(values)) > 0.8 * len(values):
        return True
    steps = np.diff(values)
    counts_up = values[0] in (0, 1) and (steps == 1).all()
    is_serial = is_named_as_serial(name) and ((steps > 0).all() or (steps < 0).all())
    return len(values) >= 10 and bool(counts_up or is_serial)
