"""The order in time of a column's cells."""

from __future__ import annotations

import re
import warnings

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.kinds import Content, content
from optuna_swarm.tabular.messages import AmbiguityError, CellError, Option
from optuna_swarm.tabular.table import Floats

_DAY_AND_MONTH = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]\d{2,4}")
# Periods that pandas does not read, as it does read them.
_PERIODS = {
    re.compile(r"(?i)Q([1-4])[- ](\d{4})$"): r"\2Q\1",
    re.compile(r"(?i)(\d{4}) Q([1-4])$"): r"\1Q\2",
    re.compile(r"(?i)([a-z]{3})[a-z.]*[- ](\d\d)$"): r"1 \1 \2",
}
_WEEK = re.compile(r"(\d{4})[- ]?W(\d\d)")


def read_times(source: Columns, name: str) -> Floats:
    """Return numbers in the order of the column's numbers or dates, with NaN where missing."""
    if source.plain(name) is not None or content(source, name) is Content.NUMBERS:
        return source.numbers(name)
    codes, texts = source.texts(name)
    texts = ["" if cells.is_missing_number(text) else text for text in texts]
    readings = [_parse(texts, day_first)[codes] for day_first in _orders(texts)]
    failed = np.isnan(readings[0]) & np.array([bool(text) for text in texts])[codes]
    for i in np.flatnonzero(failed)[:1]:
        cell = f"{source.table.where(i, name)}: {source.cell(i, name)!r}"
        raise CellError(f"{cell} is neither a number nor a date, as ", Option("time"), " needs")
    ranks = [pd.Series(times).rank() for times in readings]
    if len(readings) == 1 or ranks[0].equals(ranks[1]):
        return readings[0]
    in_order = [rank.dropna().diff().pipe(lambda d: d.min() * d.max() >= 0) for rank in ranks]
    if sum(in_order) == 1:
        first = "day" if in_order[0] else "month"
        source.table.note(f"In column {name!r} the {first} comes first, by the order of the rows.")
        return readings[in_order.index(True)]
    raise AmbiguityError(
        f"{source.table.source}: in column {name!r}, {next(filter(None, texts))!r} could have the "
        "day or the month first: write the dates as 2024-12-31"
    )


def _orders(texts: list[str]) -> list[bool]:
    """Return whether the day comes first: one answer if the cells tell, or else both."""
    pairs = [match.groups() for match in map(_DAY_AND_MONTH.match, texts) if match]
    day_first, month_first = (any(int(pair[k]) > 12 for pair in pairs) for k in (0, 1))
    return [day_first] if day_first != month_first or not pairs else [True, False]


def _parse(texts: list[str], day_first: bool) -> Floats:
    dates = pd.to_datetime(pd.Series(texts), format="ISO8601", errors="coerce", utc=True)
    if rest := [i for i in np.flatnonzero(dates.isna()).tolist() if texts[i]]:
        with warnings.catch_warnings(action="ignore"):  # about the order, which is settled here
            dates.iloc[rest] = pd.to_datetime(
                [_respelled(texts[i]) for i in rest],
                format="mixed",
                dayfirst=day_first,
                errors="coerce",
                utc=True,
            )
    return np.asarray((dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds(), dtype=np.float64)


def _respelled(text: str) -> str:
    if week := _WEEK.fullmatch(text):
        return str(np.datetime64(week[1], "D") + 7 * int(week[2]))
    return next((m.expand(new) for old, new in _PERIODS.items() if (m := old.match(text))), text)
