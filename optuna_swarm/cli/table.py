"""A file's content before anything is decided about its columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import pandas as pd

from optuna_swarm.cli import cells
from optuna_swarm.cli.errors import UserError

MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000


@dataclass
class Table:
    """Columns of text, or of floats where the format has types, indexed by line or row number."""

    source: str
    frame: pd.DataFrame
    named: bool = True  # False where the column names are made up
    unit: str = "row"  # what the index counts
    target: str | None = None  # where the format itself says which column holds the labels
    nominal: frozenset[str] = frozenset()  # columns that the format declares categorical
    sparse: bool = False  # an absent column is a column of zeros
    separator: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def where(self, number: object, column: str) -> str:
        """Name one cell, for a message."""
        return f"{self.source}, {self.unit} {number}, column {column!r}"


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column of this name, or else the only one that is spelled nearly like it."""
    if name in columns:
        return name
    wanted = name_key(name)
    matches = [column for column in columns if name_key(column) == wanted]
    return matches[0] if len(matches) == 1 else None


def name_key(name: str) -> str:
    """Return the form under which two spellings of a column's name are equal."""
    return re.sub(r"[ _]", "", cells.key(name))


def column_names(header: Iterable[str]) -> list[str]:
    """Make a header's names single-line and distinct, and name the blank ones by position."""
    seen: Counter[str] = Counter()
    names = []
    for position, text in enumerate(header, 1):
        name = " ".join(text.split()) or f"column {position}"
        seen[name] += 1
        while seen[name] > 1:
            name = f"{name} ({seen[name]})"
            seen[name] += 1
        names.append(name)
    return names


def check_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table that is past the limits, before it is built."""
    if columns > MAX_COLUMNS:
        raise UserError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise UserError(
            f"{source} has {rows:,} rows of {columns:,} columns; "
            f"the limit is {MAX_CELLS:,} cells, so use a part of it"
        )
