"""The column to predict: which it is, and whether it holds classes or measurements."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.ranges import Ranges
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Categories, Columns
from optuna_swarm.tabular.encoders.categories import Levels
from optuna_swarm.tabular.encoding import WildCellWarning
from optuna_swarm.tabular.kinds import Content, content
from optuna_swarm.tabular.messages import ColumnError, Option, TableWarning, count, listing
from optuna_swarm.tabular.table import Floats, Table

CLASSIFY, REGRESS = "classify", "regress"
MAX_CLASSES = 100
_MOST_WHOLE_CLASSES, _MOST_FRACTIONAL_CLASSES = 30, 10  # More distinct numbers are a measurement.
_FEWEST_GRADES = 4  # Fewer distinct whole numbers are seldom a scale.


@dataclass(frozen=True)
class TargetColumn:
    """What is predicted. A label is coded as its place in ``classes``, and any other as -1."""

    name: str
    keys: list[str]  # the classes under `cells.key`; none for a measurement
    classes: list[str]

    @property
    def task(self) -> str:
        return CLASSIFY if self.classes else REGRESS

    def read(self, source: Columns, *, replaces_outliers: bool) -> tuple[Columns, NDArray[Any]]:
        """Return the rows that have a label or a value, and their codes or values."""
        y: NDArray[Any]
        if self.task == REGRESS:
            y = source.numbers(self.name)
            known = _with_target(source.table, self.name, ~np.isnan(y), [])
            known &= ~_outliers(source.table, self.name, y) if replaces_outliers else True
        else:
            found = source.categories(self.name)
            known = _with_target(source.table, self.name, found.keys != "", found.blanked)
            places = Levels(self.keys)(list(found.keys.categories))
            y = places[found.keys.codes].astype(np.int64)
            self._check_known(source.table, found, y[known])
        if not known.all():
            source = replace(source, table=source.table.take(np.flatnonzero(known)))
        return source, y[known]

    def _check_known(self, table: Table, found: Categories, y: NDArray[Any]) -> None:
        levels = Levels(self.keys)
        if unknown := sorted(key for key in found.spellings if levels.place(key) < 0):
            what = f"labels that the training data lacks ({listing(map(repr, unknown), 4)})"
            if (y < 0).all():
                raise ColumnError(Option("test"), f": {table.source} has only {what}")
            table.note(f"Counted as errors: {count(int((y < 0).sum()), 'row')} with {what}.")


def target_column(table: Table, name: str | None) -> str:
    if len(table.columns) < 2:
        raise ColumnError(
            f"{table.source} has one column only, and needs features and labels; "
            "if they are there, name what parts them with ",
            Option("separator"),
        )
    if name is not None:
        return table.resolve("target", name)
    if table.target is None and not table.named and table.columns[0].startswith("feature "):
        raise ColumnError(
            f"{table.source} has no labels; ", Option("target"), " names a column to use as such"
        )
    return table.target or table.columns[-1]


def find_target(source: Columns, name: str, task: str | None) -> TargetColumn:
    """Return the target of this task. Without one, only many distinct numbers are a measurement."""
    if task == REGRESS:
        subject = f"{source.table.source}: the target {name!r}"
        if source.plain(name) is None and content(source, name) is not Content.NUMBERS:
            cause = f"{subject} holds no numbers, as ", Option("task", task), " needs; "
            raise ColumnError(*cause, *_others(source, name))
        if len(distinct := pd.unique(pd.Series(source.numbers(name)).dropna())) == 1:
            raise ColumnError(f"{subject} is {distinct[0]:g} in every row")
        return TargetColumn(name, [], [])
    plain = source.plain(name)
    # The first test spares a long column of measurements the slow reading as categories.
    if task or plain is None or pd.Series(plain).nunique() <= 10 * _MOST_WHOLE_CLASSES:
        found = source.categories(name, quiet=True)
        if task or not _is_continuous(found):
            return _classes(source, name, found, hint=task is None)
    source.table.note(
        "The target has many distinct numbers, so it is predicted as a measurement. ",
        *(Option("task", CLASSIFY), " takes them as classes."),
    )
    return TargetColumn(name, [], [])


def _no_labels(table: Table, name: str) -> ColumnError:
    return ColumnError(f"{table.source} has no labels in column {name!r}; see ", Option("target"))


def _with_target(table: Table, name: str, known: Any, words: list[str]) -> NDArray[np.bool_]:
    """Say which rows are not among the ``known`` ones, and return those."""
    if not known.any():
        raise _no_labels(table, name)
    if len(lines := table.index[~known]):
        where = f"{table.unit} {listing(lines[:5], 5, len(lines))}"
        message = f"Left out {count(len(lines), 'row')} with no label: {where}."
        if word := next((word for word in words if word[0].isalpha()), None):
            remedy = f" If {word!r} is a class, pass ", Option("not_missing", word), "."
            table.notices.append(TableWarning(message, *remedy))
        else:
            table.note(message)
    return np.array(known)


def _outliers(table: Table, name: str, y: Floats) -> NDArray[np.bool_]:
    """Mark and name the values that are typos or codes. Far ones that may be real stay."""
    ranges = Ranges.learn(y[:, None])
    outliers: NDArray[np.bool_] = ranges.mistaken(y[:, None])[:, 0]
    if outliers.any():
        first = np.flatnonzero(outliers)[:3]
        found = [f"{y[i]:.12g} on {table.unit} {table.index[i]}" for i in first]
        message = (
            f"Left out {count(int(outliers.sum()), 'row')} where {name!r}, otherwise "
            f"{ranges.low[0]:g} to {ranges.high[0]:g}, looks like a typo or a code: "
            f"{listing(found, 3, int(outliers.sum()))}. "
        )
        table.notices.append(WildCellWarning(message, Option("keep_wild", True), " keeps them."))
    return outliers


def _is_continuous(found: Categories) -> bool:
    numbers = [key for key in found.spellings if cells.is_number(key)]
    most = _MOST_WHOLE_CLASSES if _are_whole(numbers) else _MOST_FRACTIONAL_CLASSES
    many = len(found.spellings) > most or _is_mostly_unique(found)
    return many and 2 * len(numbers) > len(found.spellings)


def _are_whole(keys: list[str]) -> bool:
    return all(re.fullmatch(r"-?\d+", key) for key in keys)


def _is_mostly_unique(found: Categories) -> bool:
    return len(found.spellings) > max(int(np.sum(found.keys != "")) / 2, 2)


def _classes(source: Columns, name: str, found: Categories, *, hint: bool) -> TargetColumn:
    table, subject = source.table, f"{source.table.source}: the target {name!r}"
    sizes = found.keys.value_counts().drop("", errors="ignore")
    if not len(sizes):
        raise _no_labels(table, name)
    if len(sizes) == 1:
        raise ColumnError(subject, *_why_one_class(source, name, found))
    if len(sizes) > MAX_CLASSES or _is_mostly_unique(found):
        raise ColumnError(
            f"{subject} has {len(sizes):,} classes in {sizes.sum():,} rows; the limit is "
            f"{MAX_CLASSES}, and one for every two rows; ",
            *_others(source, name),
        )
    if single := [repr(found.spellings[key]) for key in sizes.index[sizes == 1]]:
        table.note(f"Only one row has the label {listing(single)}: a slip of the pen?")
    keys = sorted(found.spellings, key=lambda key: (cells.to_number(key, ".") or 0, key))
    is_scale = len(keys) >= (_FEWEST_GRADES if _are_whole(keys) else 3)
    if hint and is_scale and all(map(cells.is_number, keys)) and name not in table.nominal:
        table.note(
            f"The target's {len(keys)} numbers are taken as classes. If they measure something, ",
            *(Option("task", REGRESS), " uses their order and their distances."),
        )
    return TargetColumn(name, keys, [found.spellings[key] for key in keys])


def _why_one_class(source: Columns, name: str, found: Categories) -> tuple[str | Option, ...]:
    spellings = list(source.counts(name))
    if len({cells.key(text, keep_case=True) for text in spellings}) > 1:
        cause = f" has labels that differ only in letter case ({listing(spellings, 4)}): "
        return cause, Option("keep_case", True), " tells them apart"
    one = f" has only one class, {spellings[0]!r}"
    if word := next((word for word in found.blanked if word[0].isalpha()), None):
        cause = f"{one}, as {word!r} marks a missing value: "
        return cause, Option("not_missing", word), " makes it a class"
    return f"{one}; ", *_others(source, name)


def _others(source: Columns, target: str) -> tuple[Option, str]:
    """Suggest the columns with a few distinct values."""
    others = (name for name in source.table.columns if name != target)
    likely = [name for name in others if 1 < len(source.texts(name)[1]) <= 10]
    perhaps = f" (perhaps {listing(map(repr, likely), 3)})" if likely else ""
    return Option("target"), f" names the column to predict{perhaps}"
