"""The column to predict: which it is, and its labels."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Categories, Columns
from optuna_swarm.tabular.messages import ColumnError, Option, TableWarning, count, listing
from optuna_swarm.tabular.table import Table

MAX_CLASSES = 100
_MOST_WHOLE_CLASSES, _MOST_FRACTIONAL_CLASSES = 30, 10  # More distinct numbers are a measurement.


@dataclass(frozen=True)
class Target:
    """What is predicted. A label is coded as its place in ``classes``, and any other as -1."""

    name: str
    keys: list[str]  # the classes under `cells.key`
    classes: list[str]

    def read(self, source: Columns) -> tuple[Columns, NDArray[Any]]:
        """Return the rows that have a label, and their codes."""
        found = source.categories(self.name)
        table, known = source.table, found.keys != ""
        if not known.any():
            raise ColumnError(
                f"{table.source} has no labels in column {self.name!r}; see ", Option("target")
            )
        if not known.all():
            _note_unlabelled(table, known, found.blanked)
            source = replace(source, table=table.take(np.flatnonzero(known)))
        places = pd.Index(self.keys, dtype=object).get_indexer(found.keys.categories)
        y = places[found.keys.codes[known]].astype(np.int64)
        if unknown := sorted(set(found.spellings) - set(self.keys)):
            what = f"labels that the training data lacks ({listing(map(repr, unknown), 4)})"
            if (y < 0).all():
                raise ColumnError(Option("test"), f": {table.source} has only {what}")
            table.note(f"Counted as errors: {count(int((y < 0).sum()), 'row')} with {what}.")
        return source, y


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


def find_target(source: Columns, name: str, *, trusted: bool) -> Target:
    """Return the classes of a column. ``trusted`` says that even many numbers are classes."""
    found = source.categories(name, quiet=True)
    if found.spellings:
        _check_classes(source, name, found, trusted)
    keys = sorted(found.spellings, key=lambda key: (cells.to_number(key, ".") or 0, key))
    return Target(name, keys, [found.spellings[key] for key in keys])


def _note_unlabelled(table: Table, known: NDArray[np.bool_], words: list[str]) -> None:
    lines = table.index[~known]
    where = f"{table.unit} {listing(lines[:5], 5, len(lines))}"
    message = f"Left out {count(len(lines), 'row')} with no label: {where}."
    if word := next((word for word in words if word[0].isalpha()), None):
        remedy = f" If {word!r} is a class, pass ", Option("not_missing", word), "."
        table.notices.append(TableWarning(message, *remedy))
    else:
        table.note(message)


def _check_classes(source: Columns, name: str, found: Categories, trusted: bool) -> None:
    subject, labels = f"{source.table.source}: the target {name!r}", list(found.spellings.values())
    sizes = found.keys.value_counts().drop("", errors="ignore")
    rows = int(sizes.sum())
    if len(labels) == 1:
        spellings = list(source.counts(name))
        if len({cells.key(text, keep_case=True) for text in spellings}) > 1:
            raise ColumnError(
                f"{subject} has labels that differ only in letter case ({listing(spellings, 4)}): ",
                *(Option("keep_case", True), " tells them apart"),
            )
        if word := next((word for word in found.blanked if word[0].isalpha()), None):
            raise ColumnError(
                f"{subject} has only one class, {labels[0]!r}, as {word!r} marks a missing value: ",
                *(Option("not_missing", word), " makes it a class"),
            )
        raise ColumnError(f"{subject} has only one class, {labels[0]!r}; ", *_others(source, name))
    mostly_unique = len(labels) > max(rows / 2, 2)
    numbers = [key for key in found.spellings if cells.is_number(key)]
    is_whole = all(re.fullmatch(r"-?\d+", key) for key in numbers)
    most = _MOST_WHOLE_CLASSES if is_whole else _MOST_FRACTIONAL_CLASSES
    if 2 * len(numbers) > len(labels) and (len(labels) > most or mostly_unique) and not trusted:
        raise ColumnError(
            f"{subject} looks continuous ({len(labels):,} distinct numbers, such as "
            f"{', '.join(labels[:3])}), and this is a classifier; ",
            *(*_others(source, name), ", and ", Option("categorical", name)),
            " insists that these are classes",
        )
    if len(labels) > MAX_CLASSES or mostly_unique:
        raise ColumnError(
            f"{subject} has {len(labels):,} classes in {rows:,} rows; the limit is "
            f"{MAX_CLASSES}, and one for every two rows; ",
            *_others(source, name),
        )
    if single := [repr(found.spellings[key]) for key in sizes.index[sizes == 1]]:
        source.table.note(f"Only one row has the label {listing(single)}: a slip of the pen?")


def _others(source: Columns, target: str) -> tuple[Option, str]:
    """Suggest the columns with a few distinct values."""
    others = (name for name in source.table.columns if name != target)
    likely = [name for name in others if 1 < len(source.texts(name)[1]) <= 10]
    perhaps = f" (perhaps {listing(map(repr, likely), 3)})" if likely else ""
    return Option("target"), f" names the column of labels{perhaps}"
