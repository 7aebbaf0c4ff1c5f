"""The column to predict: which it is, and whether it holds classes or measurements."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.arrays import Floats, Mask
from optuna_swarm.data.errors import WildCellWarning
from optuna_swarm.data.ranges import Ranges
from optuna_swarm.svm.checks import MAX_CLASSES
from optuna_swarm.tabular import cells, columns, kinds
from optuna_swarm.tabular.columns import Categories, Levels
from optuna_swarm.tabular.frames import Column, Notation, resolve_column
from optuna_swarm.tabular.messages import ColumnError, Notice, Option, TableWarning, count, listing

CLASSIFY = "classify"
REGRESS = "regress"
# A file does not tell floats from integers. More distinct numbers than these are a measurement.
_MOST_WHOLE_CLASSES = 30
_MOST_FRACTIONAL_CLASSES = 10
# Fewer distinct whole numbers are seldom a scale.
_FEWEST_GRADES = 4


@dataclass(frozen=True)
class Target:
    """What is predicted. A label is coded as its place in ``classes``, and any other as -1."""

    name: str
    # Each class's commonest spelling, and its `cells.key`. A measurement has none.
    classes: list[str]
    keys: list[str]

    @property
    def task(self) -> str:
        return CLASSIFY if self.classes else REGRESS

    def read(
        self, frame: pd.DataFrame, notation: Notation, notices: list[Notice]
    ) -> tuple[Mask, Column]:
        """Return which rows have a usable label or value, and their codes or values."""
        column = frame[self.name]
        y: NDArray[Any]
        if self.task == REGRESS:
            y = _numbers(frame, self.name, notation, notices)
            is_usable = ~np.isnan(y)
            notices += _about_gaps(column, is_usable, [], notation)
            if not notation.keep_wild:
                is_usable &= ~_wild_values(column, y, notation, notices)
        else:
            found = columns.to_categories(column, notation, notices)
            is_usable = np.asarray(found.keys != "")
            notices += _about_gaps(column, is_usable, found.blanked, notation)
            y = Levels(self.keys).places(found.keys).astype(np.int64)
            notices += self._about_new_labels(found, y[is_usable], notation.source)
        values = pd.Series(y[is_usable], column.index[is_usable], name=self.name)
        # Codes keep the classes in the order in which they are listed; the model gets their names.
        values.attrs = {"labels_by_code": self.classes, "keep_wild": notation.keep_wild}
        return is_usable, values

    def _about_new_labels(self, found: Categories, y: NDArray[Any], source: str) -> list[Notice]:
        levels = Levels(self.keys)
        if not (unknown := sorted(key for key in found.spellings if levels.place(key) < 0)):
            return []
        what = f"labels that the training data lacks ({listing(map(repr, unknown), 4)})"
        if (y < 0).all():
            raise ColumnError(Option("test"), f": {source} has only {what}")
        return [Notice(f"Counted as errors: {count(int((y < 0).sum()), 'row')} with {what}.")]


def target_name(frame: pd.DataFrame, notation: Notation, name: str | None) -> str:
    """Return the column that ``--target`` names, or else the format's own or the last."""
    if frame.shape[1] < 2:
        raise ColumnError(
            f"{notation.source} has one column only, and needs features and labels; "
            "if they are there, name what parts them with ",
            Option("separator"),
        )
    if name is not None:
        return resolve_column(frame, notation.source, "target", name)
    if notation.target is None and not notation.named and frame.columns[0].startswith("feature "):
        remedy = Option("target"), " names a column to use as such"
        raise ColumnError(f"{notation.source} has no labels; ", *remedy)
    return notation.target or str(frame.columns[-1])


def find_target(
    frame: pd.DataFrame, name: str, task: str | None, notation: Notation, notices: list[Notice]
) -> Target:
    """Return the target of this task. Without one, only many distinct numbers are a measurement."""
    subject = f"{notation.source}: the target {name!r}"
    if task == REGRESS:
        is_coded = frame[name].dtype == "category"
        held = kinds.content(frame[name].astype(object) if is_coded else frame[name], notation)
        if held not in (kinds.Content.NUMBERS, kinds.Content.EMPTY):
            cause = f"{subject} holds no numbers, as ", Option("task", task), " needs; "
            raise ColumnError(*cause, *_suggest_others(frame, name))
        distinct = pd.Series(_numbers(frame, name, notation, [])).dropna().unique()
        if len(distinct) == 1:
            raise ColumnError(f"{subject} is {distinct[0]:g} in every row")
        return Target(name, [], [])
    if task is None and _holds_measurements(frame[name], notation):
        message = "The target has many distinct numbers, so it is predicted as a measurement. "
        notices.append(Notice(message, Option("task", CLASSIFY), " takes them as classes."))
        return Target(name, [], [])

    found = columns.to_categories(frame[name], notation, [])
    sizes = found.keys.value_counts().drop("", errors="ignore")
    if not len(sizes):
        raise _no_labels(name, notation)
    if len(sizes) == 1:
        raise ColumnError(subject, *_why_one_class(frame, name, found, notation))
    if len(sizes) > min(MAX_CLASSES, max(sizes.sum() / 2, 2)):
        raise ColumnError(
            f"{subject} has {len(sizes):,} classes in {sizes.sum():,} rows; the limit is "
            f"{MAX_CLASSES}, and one for every two rows; ",
            *_suggest_others(frame, name),
        )
    if single := [repr(found.spellings[key]) for key in sizes.index[sizes == 1]]:
        notices.append(Notice(f"Only one row has the label {listing(single)}: a slip of the pen?"))

    keys = sorted(found.spellings, key=lambda key: (cells.to_number(key, ".") or 0, key))
    are_whole = all(key.lstrip("-").isdecimal() for key in keys)
    is_scale = all(map(cells.is_number, keys)) and len(keys) >= (_FEWEST_GRADES if are_whole else 3)
    if is_scale and task is None and frame[name].dtype != "category":
        message = (
            f"The target's {len(keys)} numbers are taken as classes. If they measure something, "
        )
        remedy = Option("task", REGRESS), " uses their order and their distances."
        notices.append(Notice(message, *remedy))
    return Target(name, [found.spellings[key] for key in keys], keys)


def _holds_measurements(column: Column, notation: Notation) -> bool:
    """Judge by the cells that are numbers, if most of the distinct cells are."""
    values = columns.plain_numbers(column, notation)
    if values is None:
        counts = columns.text_counts(column, notation)
        numbers = {}
        for text in counts:
            readings = (cells.to_number(cells.without_limit_sign(text), mark) for mark in ".,")
            numbers[text] = next((each for each in readings if each is not None), np.nan)
        if 2 * np.isnan(list(numbers.values())).sum() >= len(numbers):
            return False
        values = np.repeat(list(numbers.values()), list(counts.values()))
    values = values[~np.isnan(values)]
    most = _MOST_FRACTIONAL_CLASSES if np.modf(values)[0].any() else _MOST_WHOLE_CLASSES
    return len(np.unique(values)) > min(most, max(len(values) / 2, 2))


def _numbers(frame: pd.DataFrame, name: str, notation: Notation, notices: list[Notice]) -> Floats:
    decimal = columns.decimal_marks(frame, [name], notation, {})[name]
    return columns.to_numbers(frame[name], decimal, notation, notices, is_new=True)


def _no_labels(name: object, notation: Notation) -> ColumnError:
    return ColumnError(
        f"{notation.source} has no labels in column {name!r}; see ", Option("target")
    )


def _about_gaps(
    column: Column, is_known: Mask, blanked: list[str], notation: Notation
) -> list[Notice]:
    """Say which rows have no label. ``blanked`` holds the words that were taken for gaps."""
    if not is_known.any():
        raise _no_labels(column.name, notation)
    if not len(rows := column.index[~is_known]):
        return []
    message = f"Left out {count(len(rows), 'row')} with no label: {notation.rows(rows)}."
    if word := next((word for word in blanked if word[0].isalpha()), None):
        remedy = f" If {word!r} is a class, pass ", Option("not_missing", word), "."
        return [TableWarning(message, *remedy)]
    return [Notice(message)]


def _wild_values(column: Column, y: Floats, notation: Notation, notices: list[Notice]) -> Mask:
    """Mark and name the values that are typos or codes. Far ones that may be real stay."""
    ranges = Ranges.learn(y[:, None])
    is_wild: Mask = ranges.mistaken(y[:, None])[:, 0]
    if len(rows := np.flatnonzero(is_wild)):
        found = [f"{y[i]:.12g} on {notation.row(column.index[i])}" for i in rows[:3]]
        message = (
            f"Left out {count(len(rows), 'row')} where {column.name!r}, otherwise "
            f"{ranges.low[0]:g} to {ranges.high[0]:g}, looks like a typo or a code: "
            f"{listing(found, 3, len(rows))}. "
        )
        notices.append(WildCellWarning(message, Option("keep_wild", True), " keeps them."))
    return is_wild


def _why_one_class(
    frame: pd.DataFrame, name: str, found: Categories, notation: Notation
) -> tuple[str | Option, ...]:
    spellings = list(columns.text_counts(frame[name], notation))
    if len({cells.key(text, keep_case=True) for text in spellings}) > 1:
        cause = f" has labels that differ only in letter case ({listing(spellings, 4)}): "
        return cause, Option("keep_case", True), " tells them apart"
    one = f" has only one class, {spellings[0]!r}"
    if word := next((word for word in found.blanked if word[0].isalpha()), None):
        cause = f"{one}, as {word!r} marks a missing value: "
        return cause, Option("not_missing", word), " makes it a class"
    return f"{one}; ", *_suggest_others(frame, name)


def _suggest_others(frame: pd.DataFrame, target: str) -> tuple[Option, str]:
    """Suggest the columns with a few distinct values."""
    others = (name for name in frame.columns if name != target)
    likely = [name for name in others if 1 < len(columns.distinct_texts(frame[name])[1]) <= 10]
    perhaps = f" (perhaps {listing(map(repr, likely), 3)})" if likely else ""
    return Option("target"), f" names the column to predict{perhaps}"
