"""A file's or a frame's content, before anything is decided about its columns."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import ColumnError, LimitError, Notice, Option, listing

MAX_CELLS = 100_000_000
MAX_COLUMNS = 10_000

Floats: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]


@dataclass(frozen=True)
class Text:
    """A column of text, joined into a few long strings: one string a cell takes far more memory."""

    pieces: Sequence[str]  # from ``pack``
    positions: Indices | None = None  # each row's place among the packed cells

    @staticmethod
    def pack(texts: Sequence[str]) -> str:
        piece = "\0".join(texts)
        if piece.count("\0") >= len(texts):
            return "\0".join(text.replace("\0", "") for text in texts)
        return piece

    @classmethod
    def of(cls, values: NDArray[Any] | pd.Series[Any]) -> Text:
        """Write typed values as text."""
        codes, distinct = pd.factorize(values)
        texts = ["", *map(cells.from_value, distinct.tolist())]
        return cls([cls.pack(texts)], codes + 1)

    def __getitem__(self, rows: Indices) -> Text:
        return Text(self.pieces, rows if self.positions is None else self.positions[rows])

    def __contains__(self, part: str) -> bool:
        return any(part in piece for piece in self.pieces)

    def sample(self) -> list[str]:
        """Return some of the first cells."""
        return [cells.clean(text) for text in self.pieces[0].split("\0", 1000)[:1000]]

    def distinct(self) -> tuple[Indices, list[str]]:
        """Return each row's code, and the cleaned texts in the order in which they first come."""
        codes, raw = pd.factorize(np.array("\0".join(self.pieces).split("\0"), dtype=object))
        merged, texts = pd.factorize(np.array(list(map(cells.clean, raw)), dtype=object))
        if self.positions is None:
            return merged[codes], texts.tolist()
        codes, used = pd.factorize(merged[codes][self.positions])
        return codes, texts[used].tolist()

    @cached_property
    def plain(self) -> Floats | None:
        """The numbers, if the column has nothing but gaps and numbers as Python writes them."""
        if "_" in self:
            return None
        try:
            parts = [
                np.array([text or "nan" for text in piece.split("\0")], dtype=float)
                for piece in self.pieces
            ]
        except ValueError:
            return None
        values = np.concatenate(parts)
        return values if self.positions is None else values[self.positions]


@dataclass(frozen=True)
class Table:
    """Columns of text, or of floats where the format has types."""

    source: str
    cells: dict[str, Text | Floats]
    index: NDArray[Any]  # each row's number in the file, or its label in the frame
    named: bool = True  # False where the column names are made up
    unit: str = "row"  # what the index counts
    target: str | None = None  # where the format itself says which column holds the labels
    nominal: frozenset[str] = frozenset()  # columns that the format declares categorical
    sparse: bool = False  # an absent column is a column of zeros
    separator: str | None = None
    from_frame: bool = False  # another reader has been at it
    not_missing: tuple[str, ...] = ()  # words such as "NA" that the format declares to be values
    typed: dict[str, pd.Series[Any]] = field(default_factory=dict)  # as stored, for `read_table`
    notices: list[Notice] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.index)

    @property
    def columns(self) -> list[str]:
        return list(self.cells)

    def take(self, rows: Indices) -> Table:
        """Return these rows. The notices are shared."""
        taken = {name: column[rows] for name, column in self.cells.items()}
        return replace(self, cells=taken, index=self.index[rows])

    def note(self, *parts: str | Option) -> None:
        self.notices.append(Notice(*parts))

    def where(self, position: int | np.intp, column: str) -> str:
        """Name one cell, for a message."""
        return f"{self.source}, {self.unit} {self.index[position]}, column {column!r}"

    def resolve(self, option: str, name: str | int) -> str:
        """Return the column that an option means by a name, or by a number from 1."""
        name = str(name)
        if column := find_column(name, self.columns):
            return column
        if name.isdecimal() and 1 <= int(name) <= len(self.cells):
            return self.columns[int(name) - 1]
        raise ColumnError(
            Option(option),
            f": {self.source} has no column {name!r}; "
            f"its columns are {listing(map(repr, self.columns), 20)}",
        )


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column of this name, or else the only one that is spelled nearly like it."""
    if name in columns:
        return name
    wanted = name_key(name)
    matches = [column for column in columns if name_key(column) == wanted]
    return matches[0] if len(matches) == 1 else None


def name_key(name: str) -> str:
    """Return the form under which two spellings of a column's name are equal."""
    return re.sub(r"^#(?=.)|[ _]", "", cells.key(name))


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
        raise LimitError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise LimitError(
            f"{source} has {rows:,} rows or more of {columns:,} columns; "
            f"the limit is {MAX_CELLS:,} cells, so use a part of it"
        )
