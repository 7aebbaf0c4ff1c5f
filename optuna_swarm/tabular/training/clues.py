"""Signs that rows are not independent, or that a column gives the labels away.

Each makes an estimate from a random hold-out too good. None can be sure, so they only warn.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.tabular import kinds
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.frames import as_table
from optuna_swarm.tabular.messages import DependentRowsWarning, Notice, Option, TableError
from optuna_swarm.tabular.table import Floats, Indices

_SUBJECT = re.compile(
    r"(?i)(patient|subject|subj|participant|person|customer|client|user|account|animal|mouse|device"
    r"|machine|speaker|writer|household|family|session|batch|site|specimen|donor|student|player)"
    r"[\W_]?(id|no\.?|nr\.?|num|number|code|name|key|#)?|usubjid|mrn|[psu]id"
)
_TIMED = re.compile(r"(?i)(.*[\W_])?(date|time|timestamp|datetime|year|month|week|day|period)")
_MOST_ROWS = 50_000  # that are looked at
_FEWEST_NAMED_GROUPS, _FEWEST_GROUPS = 5, 15  # A column with fewer values is a category.
_REPEATED = 0.15  # the share of rows that must repeat an earlier row's value
_ALIKE = 0.15  # how little the labels of one value may differ, beside those of neighbouring values
_FEWEST_DIFFERENCES = 10  # that those rows would show by chance
_Z = 3.0  # standard errors by which neighbours' labels must be more alike than chance


def about_frame(X: Any, y: NDArray[Any]) -> list[Notice]:
    """Find repeated identifiers and serial numbers in a frame, and say so in ``fit``'s words.

    ``y`` holds floats for a measurement, and the classes' numbers otherwise.
    """
    source = Columns(as_table(X.head(_MOST_ROWS)))
    names = source.table.columns
    features = pd.DataFrame({name: _values(source, name) for name in names})
    found = [*about_groups(source, features, y, ""), *about_serials(features, y)]
    words = {"group": "groups={0!r}", "time": "times={0!r}", "drop": "X without {0!r}"}
    return [
        type(notice)(notice.worded(lambda option: words[option.name].format(option.value)))
        for notice in found
    ]


def about_groups(
    source: Columns, features: pd.DataFrame, y: NDArray[Any], target: str
) -> list[Notice]:
    """Find a column that names a subject with several rows, by its name or by the labels."""
    # Equal rows are kept together anyway, and would make any column look like an identifier.
    rows = np.flatnonzero(~features[:_MOST_ROWS].duplicated())
    found = []
    for name in (name for name in source.table.columns if name != target and len(rows)):
        column = features[name].to_numpy() if name in features else _values(source, name)
        values = (
            pd.Series(column[rows]).replace("", None) if column.dtype == object else column[rows]
        )
        codes, levels = pd.factorize(values, sort=True)
        known = codes >= 0
        if len(levels) < _FEWEST_NAMED_GROUPS or len(levels) > (1 - _REPEATED) * known.sum():
            continue
        is_whole = column.dtype == object or not (np.asarray(levels) % 1).any()
        is_named = is_whole and bool(kinds.is_named_as_identifier(name) or _SUBJECT.fullmatch(name))
        if _decides_label(codes[known], y[rows][known]) or is_named:
            found.append((is_named, len(levels), name))
    if not found:
        return []
    is_named, size, name = max(found)
    sign = "looks like an identifier" if is_named else "gives the target away"
    message = (
        f"Column {name!r} {sign}, and its {size:,} values come in several rows each. If such rows "
        "are of one patient, device or site, they vouch for each other: pass "
    )
    return [DependentRowsWarning(message, Option("group", name), ".")]


def about_time(
    source: Columns, features: pd.DataFrame, y: NDArray[Any], target: str
) -> list[Notice]:
    """Find a column of dates, and warn if rows that are close in time have like labels."""
    hints: list[Notice] = []
    for name, times in _time_columns(source, features, target):
        remedy = Option("time", name), " tests on the latest rows, and tunes for later ones."
        if _neighbours_agree(times, y):
            message = (
                f"Rows that are close in {name!r} have like targets, and vouch for each other. "
            )
            return [DependentRowsWarning(message, *remedy)]
        hints.append(Notice("If the model is for the future, ", *remedy))
    return hints[:1]


def about_serials(features: pd.DataFrame, y: NDArray[Any]) -> list[Notice]:
    """Find features that only count the rows, and so predict a file that is sorted by label."""
    notices: list[Notice] = []
    for name, column in features[:_MOST_ROWS].select_dtypes(float).items():
        values = column.to_numpy()
        if (values % 1).any() or len(np.unique(values)) < 0.9 * len(values):
            continue
        rising = np.mean(np.diff(values) > 0)
        is_serial = kinds.is_named_as_serial(str(name)) or max(rising, 1 - rising) > 0.95
        if is_serial and _neighbours_agree(values, y):
            message = (
                f"Column {name!r} looks like a serial number, and follows the target. Unless new "
                "rows will be numbered by their target too, pass "
            )
            remedies = Option("drop", name), " or, if it tells the time, ", Option("time", name)
            notices.append(DependentRowsWarning(message, *remedies, "."))
    return notices


def _values(source: Columns, name: str) -> NDArray[Any]:
    if (plain := source.plain(name)) is not None:
        return plain
    codes, texts = source.texts(name)
    return np.array(texts, dtype=object)[codes]


def _time_columns(
    source: Columns, features: pd.DataFrame, target: str
) -> Iterator[tuple[str, Floats]]:
    """Yield columns of dates, then those named as times by which the rows are sorted."""
    for name in (name for name in source.table.columns if name not in features and name != target):
        plain = source.plain(name)
        if plain is not None and kinds.are_dates(name, plain):
            yield name, plain
        elif plain is None and kinds.content(source, name) is kinds.Content.DATES:
            try:
                yield name, kinds.read_times(source.head(_MOST_ROWS), name)
            except TableError:  # Only whoever passes the option needs to hear why.
                yield name, np.arange(len(features), dtype=float)
    for name in filter(_TIMED.fullmatch, source.table.columns):
        plain = source.plain(name)
        if name != target and plain is not None and np.ptp(plain) > 0 <= np.diff(plain).min():
            yield name, plain


def _differences(y: NDArray[Any]) -> Floats:
    """How much each row's label, or the rank of its value, differs from the next row's."""
    if y.dtype.kind == "f":
        return np.asarray(np.diff(pd.Series(y).rank(pct=True)) ** 2)
    return np.asarray(y[1:] != y[:-1], dtype=float)


def _by_chance(y: NDArray[Any]) -> Floats:
    return _differences(np.random.default_rng(0).permutation(y))


def _neighbours_agree(order: Floats, y: NDArray[Any]) -> bool:
    rows = np.random.default_rng(0).permutation(min(len(order), _MOST_ROWS))  # to break ties
    y = y[rows[np.argsort(order[rows], kind="stable")]]
    chance = np.concatenate([_by_chance(np.roll(y, shift)) for shift in range(5)])
    return bool(chance.mean() - _differences(y).mean() > _Z * chance.std() / np.sqrt(len(y)))


def _decides_label(codes: Indices, y: NDArray[Any]) -> bool:
    """Whether equal values have equal labels, while, unlike with a cause, near ones differ."""
    if codes.max() < _FEWEST_GROUPS - 1:
        return False
    # Shuffled, since in a sorted file each row is like the next for that reason.
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    differences, is_within = _differences(y[order]), np.diff(codes[order]) == 0
    within, between = differences[is_within].mean(), differences[~is_within].mean()
    has_evidence = between * is_within.sum() >= _FEWEST_DIFFERENCES * differences.max() > 0
    return bool(has_evidence and within < _ALIKE * between and 2 * between > _by_chance(y).mean())
