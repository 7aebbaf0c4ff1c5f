"""Signs that rows are not independent, or that a column gives the labels away.

Each makes an estimate from a random hold-out too good. None can be sure, so they only warn.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats, Indices
from optuna_swarm.tabular import kinds
from optuna_swarm.tabular.columns import distinct_texts, plain_numbers
from optuna_swarm.tabular.frames import Column, Notation, as_frame
from optuna_swarm.tabular.messages import DependentRowsWarning, Notice, Option, TableError

_SUBJECT = re.compile(
    r"(?i)(patient|subject|subj|participant|person|customer|client|user|account|animal|mouse|device"
    r"|machine|speaker|writer|household|family|session|batch|site|specimen|donor|student|player)"
    r"[\W_]?(id|no\.?|nr\.?|num|number|code|name|key|#)?|usubjid|mrn|[psu]id"
)
_TIMED = re.compile(r"(?i)(.*[\W_])?(date|time|timestamp|datetime|year|month|week|day|period)")
# Only the first rows of a large table are looked at, and a very wide one is not checked.
_MOST_ROWS = 50_000
_MOST_COLUMNS = 499
# A column with fewer distinct values is a category. Its name can make up for some of them.
_FEWEST_GROUPS = 15
_FEWEST_NAMED_GROUPS = 5
# In a column of groups, at least this share of the rows repeat an earlier row's value.
_REPEATED_SHARE = 0.15
# Targets differ less than this within a group, as a share of how much they do between groups.
_WITHIN_SHARE = 0.15
# That is evidence only if chance would have given so many differences within the groups.
_FEWEST_DIFFERENCES = 10
# Neighbours' targets must be more alike than chance by so many standard errors.
_Z = 3.0


def about_frame(
    X: Any, targets: NDArray[Any], *, has_groups: bool, has_times: bool
) -> list[Notice]:
    """Return warnings of groups, times and serial numbers that a frame seems to have.

    ``targets`` holds floats for a measurement, and the classes' numbers otherwise. The warnings
    read as advice to the user of an estimator.
    """
    if X.shape[1] > _MOST_COLUMNS:
        return []
    frame, notation = as_frame(X.head(_MOST_ROWS))
    y = targets[:_MOST_ROWS]
    values = pd.DataFrame({name: _values(frame[name], notation) for name in frame.columns})
    features = _feature_kinds(frame, notation)
    plain = [name for name, kind in features.items() if kind in (kinds.NUMERIC, kinds.CATEGORICAL)]

    notices = []
    if not has_groups and frame.shape[1] > 1:
        # Equal rows are kept together anyway, and would make any column look like an identifier.
        is_first = ~values[plain].duplicated().to_numpy() if plain else np.full(len(y), True)
        notices += _about_groups(values[is_first], y[is_first])
    if not has_times:
        in_time = _about_times(frame, notation, features, y)
        notices += in_time or _about_serials(values[plain], y)
    return [notice.for_fit() for notice in notices]


def _feature_kinds(frame: pd.DataFrame, notation: Notation) -> dict[str, str]:
    """Return the kinds of the columns that a model of this frame learns from."""
    if notation.schema:
        return dict(notation.schema["kinds"])
    are_numbers = all(dtype.kind in "biuf" for dtype in frame.dtypes)
    if are_numbers and not notation.read_from and not frame.isna().any(axis=None):
        return dict.fromkeys(frame.columns, kinds.NUMERIC)
    return kinds.feature_kinds(frame, notation, [])


def _values(column: Column, notation: Notation) -> NDArray[Any]:
    """Return floats if those keep the cells apart, and otherwise texts, with None for gaps."""
    plain = plain_numbers(column, notation)
    if plain is not None and not kinds.count_long_codes(column, plain, notation):
        return plain
    codes, texts = distinct_texts(column, notation.missing)
    return np.array([text or None for text in texts], dtype=object)[codes]


def _about_groups(values: pd.DataFrame, y: NDArray[Any]) -> list[Notice]:
    """Find a column that names a subject with several rows, by its name or by the targets."""
    found = []
    for name in values.columns:
        codes, levels = pd.factorize(values[name], sort=True)
        known = codes >= 0
        if not _FEWEST_NAMED_GROUPS <= len(levels) <= (1 - _REPEATED_SHARE) * known.sum():
            continue
        is_whole = levels.dtype.kind != "f" or not (np.asarray(levels) % 1).any()
        is_named = is_whole and bool(kinds.is_named_as_identifier(name) or _SUBJECT.fullmatch(name))
        if is_named or _decides_label(codes[known], y[known]):
            found.append((is_named, len(levels), name))
    if not found:
        return []
    is_named, size, name = max(found)
    sign = "looks like an identifier" if is_named else "gives the target away"
    message = (
        f"Column {name!r} {sign}, and its {size:,} values come in several rows each. If such rows "
        "are of one patient, device or site, they vouch for each other: pass "
    )
    return [DependentRowsWarning(message, Option("groups", name), ".")]


def _about_times(
    frame: pd.DataFrame, notation: Notation, features: dict[str, str], y: NDArray[Any]
) -> list[Notice]:
    """Find dates, or sorted numbers named as times, whose neighbouring rows have like targets."""
    for name in frame.columns:
        times = plain_numbers(frame[name], notation)
        if times is not None:
            is_sorted = len(times) > 1 and np.ptp(times) > 0 and np.diff(times).min() >= 0
            if not (kinds.are_dates(name, times) or (is_sorted and _TIMED.fullmatch(name))):
                continue
        elif features.get(name) == kinds.DATE:
            try:
                times = kinds.read_times(frame, name, notation, is_strict=False)
            except TableError:  # The first rows alone may not show how the dates are written.
                continue
        else:
            continue
        if _neighbours_agree(times, y):
            message = (
                f"Rows that are close in {name!r} have like targets, and vouch for each other. "
            )
            remedy = Option("times", name), " tests on the latest rows, and tunes for later ones."
            return [DependentRowsWarning(message, *remedy)]
    return []


def _about_serials(features: pd.DataFrame, y: NDArray[Any]) -> list[Notice]:
    """Find features that only count the rows, and so predict a file that is sorted by label."""
    notices: list[Notice] = []
    for name, column in features.select_dtypes(float).items():
        values = column.to_numpy()
        if len(values) < 2 or (values % 1).any() or len(np.unique(values)) < 0.9 * len(values):
            continue
        rising = np.mean(np.diff(values) > 0)
        is_serial = kinds.is_named_as_serial(str(name)) or max(rising, 1 - rising) > 0.95
        if is_serial and _neighbours_agree(values, y):
            message = (
                f"Column {name!r} looks like a serial number, and follows the target. Unless new "
                "rows will be numbered by their target too, pass "
            )
            remedies = Option("drop", name), " or, if it tells the time, ", Option("times", name)
            notices.append(DependentRowsWarning(message, *remedies, "."))
    return notices


def _differences(y: NDArray[Any]) -> Floats:
    """How much each row's label, or the rank of its value, differs from the next row's."""
    if y.dtype.kind == "f":
        return np.asarray(np.diff(pd.Series(y).rank(pct=True)) ** 2)
    return np.asarray(y[1:] != y[:-1], dtype=float)


def _by_chance(y: NDArray[Any]) -> Floats:
    """Return the `_differences` of the rows in a random order."""
    return _differences(np.random.default_rng(0).permutation(y))


def _neighbours_agree(order: Floats, y: NDArray[Any]) -> bool:
    """Whether rows that follow each other in this order have like targets."""
    rows = np.random.default_rng(0).permutation(len(order))  # This breaks ties.
    y = y[rows[np.argsort(order[rows], kind="stable")]]
    chance = np.concatenate([_by_chance(np.roll(y, shift)) for shift in range(5)])
    return bool(chance.mean() - _differences(y).mean() > _Z * chance.std() / np.sqrt(len(y)))


def _decides_label(codes: Indices, y: NDArray[Any]) -> bool:
    """Whether equal values have equal labels, while, unlike with a cause, near ones differ."""
    if codes.max() < _FEWEST_GROUPS - 1:
        return False
    # Shuffled, since in a sorted file each row is like the next for that reason.
    order = np.lexsort([np.random.default_rng(0).random(len(codes)), codes])
    differences = _differences(y[order])
    is_within = np.diff(codes[order]) == 0
    within = differences[is_within].mean()
    between = differences[~is_within].mean()
    has_evidence = between * is_within.sum() >= _FEWEST_DIFFERENCES * differences.max() > 0
    neighbours_differ = 2 * between > _by_chance(y).mean()
    return bool(has_evidence and neighbours_differ and within < _WITHIN_SHARE * between)
