"""Finding the header, if there is one, among the first rows of a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import AmbiguityError, Option, listing
from optuna_swarm.tabular.readers.base import Rows
from optuna_swarm.tabular.table import name_key

_MOST_TITLE_ROWS = 50


def has_row_names(rows: list[list[str]]) -> bool:
    """Whether the first row names all columns but a first one of row names, as R writes them."""
    names, *data = rows
    first = [row[0] for row in data]
    return (
        len(names) > 1
        and all(names)
        and not any(map(cells.is_number, names))
        and {len(row) for row in data} == {len(names) + 1}
        and any(row[-1] for row in data)
        and len(set(first)) == len(first)
        and all(name.isdecimal() or not cells.is_number(name) for name in first)
        and not starts_with_names([row[1:] for row in data])
    )


def starts_with_names(rows: list[list[str]]) -> bool:
    return bool(_Evidence.of(rows[0], rows[1:]).is_header())


def find_top(
    source: str, rows: Rows, used: list[int], header: bool | None, known: Collection[str]
) -> tuple[int | None, list[int]]:
    """Return the header's line, if there is one, and the lines of titles above the table."""
    lines = list(rows)
    grid = [rows[line] for line in lines]
    if any(len(row) != len(used) for row in grid):
        grid = [[row[i] if i < len(row) else "" for i in used] for row in grid]
    wide = [2 * sum(map(bool, row)) > len(used) for row in grid[:_MOST_TITLE_ROWS]]
    top = wide.index(True) if any(wide) else 0

    if header is not False and known:
        names = {name_key(name) for name in known}
        hits = [len(names.intersection(map(name_key, row))) for row in grid[: top + 2]]
        if 2 * max(hits) > min(len(names), len(used)):
            top, header = hits.index(max(hits)), True
    if header is None:
        header = _Evidence.of(grid[top], grid[top + 1 :]).is_header()
        if (len(grid) == top + 1 or len(used) == 1) and not known:  # refused further on
            header = not any(map(_is_quantity, grid[top]))
        if header is None and not known:
            raise AmbiguityError(
                f"{source}, line {lines[top]} ({listing(grid[top], 4)}) could be column names "
                "or data: pass ",
                *(Option("header", True), " or ", Option("header", False)),
            )
    if not header:
        # A row with few cells is data too, unless it is a lone text that its column never repeats.
        return None, [line for i, line in enumerate(lines[:top]) if _is_title(grid[i], grid[top:])]
    if len(grid) > top + 2:
        second = _Evidence.of(grid[top + 1], grid[top + 2 :])
        if second.texts > 1 and second.is_header():
            raise AmbiguityError(
                f"{source}, lines {lines[top]} and {lines[top + 1]} both look like headers (names "
                "and units?): pass ",
                Option("skip_lines"),
                " with the one that does not hold the column names",
            )
    return lines[top], lines[:top]


@dataclass
class _Evidence:
    """How a row's cells compare with the columns below them."""

    texts: int = 0  # texts above numbers
    numbers: int = 0  # numbers above numbers
    novel: int = 0  # a value that never comes again, above categories that all do
    repeated: int = 0  # a category that comes again
    counts_up: bool = False  # 0, 1, 2, ...: the names that pandas gives

    @classmethod
    def of(cls, row: list[str], below: list[list[str]]) -> _Evidence:
        evidence = cls(counts_up=len(row) > 3 and row[:-1] == list(map(str, range(len(row) - 1))))
        for i, cell in enumerate(row):
            filled = (other[i] for other in below if not cells.is_missing_number(other[i]))
            column = list(islice(filled, 30))
            if cells.is_missing_number(cell) or not column:
                continue
            if 2 * sum(map(_is_quantity, column)) > len(column):
                evidence.numbers += _is_quantity(cell)
                evidence.texts += not _is_quantity(cell)
                continue
            column += filled
            frequencies = Counter(map(cells.key, column))
            if cells.key(cell) in frequencies:
                evidence.repeated += 1
            elif 2 * len(frequencies) <= len(column):
                evidence.novel += 1
        return evidence

    def is_header(self) -> bool | None:
        """Return the verdict, or None if the cells disagree."""
        if self.counts_up and not self.repeated:
            return True
        if self.texts:
            return True if not self.numbers and self.texts > self.repeated else None
        if self.repeated > self.novel or (self.numbers and not self.novel):
            return False
        return True if self.novel > 1 and not (self.numbers or self.repeated) else None


def _is_quantity(text: str) -> bool:
    return cells.is_number(text) or cells.is_date(text)


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    filled = [(i, cell) for i, cell in enumerate(row) if cell]
    return not filled or (
        len(filled) <= 2
        and not _is_quantity(filled[0][1])
        and all(other[i] != cell for i, cell in filled for other in below)
    )
