"""Finding the header, if there is one, among the first rows of a table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeAlias

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import AmbiguityError, Option, listing

Rows: TypeAlias = dict[int, list[str]]
"""Cells by line number."""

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
    """Whether the first row is plainly a header."""
    return bool(_Evidence.of(rows[0], rows[1:]).is_header())


class Top(NamedTuple):
    """The lines above the data."""

    # No line, one line of names, or a line of groups and one of the names within them.
    header: list[int]
    # Titles and units.
    skipped: list[int]


def find_top(
    source: str, rows: Rows, used: list[int], has_header: bool | None, known: Collection[str]
) -> Top:
    """Tell the header and the titles from the data. ``used`` holds the table's columns."""
    lines = list(rows)
    grid = list(rows.values())
    if any(len(row) != len(used) for row in grid):
        grid = [[row[i] if i < len(row) else "" for i in used] for row in grid]
    is_wide = [2 * sum(map(bool, row)) > len(used) for row in grid[:_MOST_TITLE_ROWS]]
    top = is_wide.index(True) if any(is_wide) else 0

    if has_header is not False and (span := _known_header(grid[: top + 2], known)):
        if len(span) == 2:
            return Top(lines[span.start : span.stop], lines[: span.start])
        top = span.start
        has_header = True
    if has_header is None:
        has_header = _Evidence.of(grid[top], grid[top + 1 :]).is_header()
        if (len(grid) == top + 1 or len(used) == 1) and not known:  # There is little to compare.
            has_header = not any(map(_is_quantity, grid[top]))
        if has_header is None and not known:
            raise AmbiguityError(
                f"{source}, line {lines[top]} ({listing(grid[top], 4)}) could be column names "
                "or data: pass ",
                Option("header", True),
                " or ",
                Option("header", False),
            )
    if not has_header:
        # A row with few cells is data too, unless it is a lone text that its column never repeats.
        return Top(
            [], [line for i, line in enumerate(lines[:top]) if _is_title(grid[i], grid[top:])]
        )

    if len(grid) > top + 2:
        second = _Evidence.of(grid[top + 1], grid[top + 2 :])
        if second.texts > 1 and second.is_header():
            return _of_two_headers(source, lines[: top + 2], grid[top], grid[top + 1])
    has_groups_above = top > 0 and sum(map(bool, grid[top - 1])) > 1 and not known
    if has_groups_above and not _names_all(grid[top], grid[top - 1]):
        joined = joined_names(grid[top - 1], grid[top])
        if lines[top] == lines[top - 1] + 1 and _names_all(joined, grid[top]):
            return Top(lines[top - 1 : top + 1], lines[: top - 1])
    return Top([lines[top]], lines[:top])


def joined_names(groups: list[str], names: list[str]) -> list[str]:
    """Name each column by both rows of a header.

    Unless the groups' names are repeated, each stands for the blank cells to its right too.
    """
    filled = [group for group in groups if group]
    are_repeated = len(set(filled)) < len(filled)
    joined = []
    current = ""
    for group, name in zip(groups, names, strict=True):
        if group or are_repeated or not name:
            current = group
        joined.append(f"{current} {name}".strip())
        if not name:
            current = ""
    return joined


def _known_header(grid: list[list[str]], known: Collection[str]) -> range | None:
    """Return the one or two rows that have most of the known names, if any rows do."""
    if not known:
        return None
    keys = set(map(cells.name_key, known))
    candidates = {range(i, i + 1): row for i, row in enumerate(grid)}
    candidates |= {range(i, i + 2): joined_names(*grid[i : i + 2]) for i in range(len(grid) - 1)}
    hits = {
        span: len(keys.intersection(map(cells.name_key, filter(None, names))))
        for span, names in candidates.items()
    }
    best = max(hits, key=hits.__getitem__)
    return best if 2 * hits[best] > min(len(keys), len(grid[0])) else None


def _of_two_headers(source: str, lines: list[int], upper: list[str], lower: list[str]) -> Top:
    """Take the row that names every column, or else both. ``lines`` ends with those two."""
    *titles, first, second = lines
    if _names_all(upper, lower) and _names_all(lower, upper):
        raise AmbiguityError(
            f"{source}, lines {first} and {second} both look like headers (names and units?): "
            "pass ",
            Option("skip_lines"),
            " with the one that does not hold the column names",
        )
    if _names_all(upper, lower):
        return Top([first], [*titles, second])
    if _names_all(lower, upper):
        return Top([second], [*titles, first])
    return Top([first, second], titles)


def _names_all(row: list[str], other: list[str]) -> bool:
    """Whether the row has a name of its own for each column in which either row has a cell."""
    names = [name for name, cell in zip(row, other, strict=True) if name or cell]
    return all(names) and len(set(names)) == len(names)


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
    return cells.is_number(cells.without_limit_sign(text)) or cells.is_date(text)


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    filled = [(i, cell) for i, cell in enumerate(row) if cell]
    return not filled or (
        len(filled) <= 2
        and not _is_quantity(filled[0][1])
        and all(other[i] != cell for i, cell in filled for other in below)
    )
