"""Finding the table in rows of text: titles above it, its header, a total below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import islice

import pandas as pd

from optuna_swarm.cli import cells
from optuna_swarm.cli.errors import UserError, count, listing
from optuna_swarm.cli.options import Reading
from optuna_swarm.cli.table import Table, check_size, column_names, name_key

Rows = dict[int, list[str]]
"""Cleaned cells by line number."""

_MOST_TITLE_ROWS = 50
_SAMPLE_ROWS = 20_000
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?", re.IGNORECASE)


def find_table(source: str, rows: Rows, reading: Reading, known: Collection[str] = ()) -> Table:
    """Return the table in ``rows``. ``known`` holds the column names to expect, if any."""
    empty = [line for line, row in rows.items() if not any(row)]
    rows = {
        line: row
        for line, row in rows.items()
        if any(row) and not any(line in span for span in reading.skip_lines)
    }
    if not rows:
        raise UserError(f"{source} is empty")
    length = usual_length(list(rows.values()))
    check_size(source, len(rows), length)
    full = [row for row in rows.values() if len(row) == length]
    used = [i for i in range(length) if any(row[i] for row in full)]

    header_line, titles = _find_top(source, rows, used, reading.header, known)
    for line in titles:
        del rows[line]
    rules = [line for line in list(rows)[1:2] if header_line and _is_rule(rows[line])]
    for line in rules:
        del rows[line]
    footers = _remove_footers(rows, used)
    for line, row in rows.items():
        if len(row) <= used[-1] or any(row[length:]):
            raise UserError(
                f"{source}, line {line} has {count(len(row), 'field')} where most lines have "
                f"{length}: mend it, or pass --skip-lines {line}, or the right --separator"
            )
    header = rows.pop(header_line) if header_line else [""] * length
    if not rows:
        raise UserError(f"{source} has column names but no rows of data")
    # Blank margins go. Without names an empty column stays, since positions are all there is.
    kept = [i for i in used if header[i] or any(row[i] for row in rows.values())]
    kept = kept if header_line else list(range(used[0], used[-1] + 1))
    frame = pd.DataFrame(
        [[row[i] for i in kept] for row in rows.values()],
        index=list(rows),
        columns=column_names(header[i] for i in kept),
        dtype=object,
    )
    notes = []
    if not header_line:
        notes.append(f"No header: line {next(iter(rows))} is data, and the columns are numbered.")
    elif not {name_key(name) for name in known} & set(map(name_key, header)):
        notes.append(f"Line {header_line} holds the column names.")
    gaps = [line for line in empty if frame.index[0] < line < frame.index[-1]]
    for lines, noun, place in (
        (titles + rules, "line", "above"),
        (gaps, "empty line", "within"),
        (footers, "line", "below"),
    ):
        if lines:
            notes.append(f"Skipped {count(len(lines), noun)} {place} the data: {listing(lines)}.")
    return Table(source, frame, named=bool(header_line), unit="line", notes=notes)


def usual_length(rows: Sequence[list[str]]) -> int:
    """Return the number of fields of the rows that hold most of the cells."""
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length] * min(length, 3), length))


def _find_top(
    source: str, rows: Rows, used: list[int], header: bool | None, known: Collection[str]
) -> tuple[int | None, list[int]]:
    """Return the header's line, if there is one, and the lines of titles above the table."""
    lines = list(rows)[: _MOST_TITLE_ROWS + _SAMPLE_ROWS]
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
            raise UserError(
                f"{source}, line {lines[top]} ({listing(grid[top], 4)}) could be column names "
                "or data: pass --header or --no-header"
            )
    if not header:
        # A row with few cells is data too, unless it is a lone text that its column never repeats.
        return None, [line for i, line in enumerate(lines[:top]) if _is_title(grid[i], grid[top:])]
    if len(grid) > top + 2:
        second = _Evidence.of(grid[top + 1], grid[top + 2 :])
        if second.texts > 1 and second.is_header():
            raise UserError(
                f"{source}, lines {lines[top]} and {lines[top + 1]} both look like headers (names "
                "and units?): pass --skip-lines with the one that does not hold the column names"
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


def _is_rule(row: list[str]) -> bool:
    """Whether the row is only dashes, as under a header or for columns that have no unit."""
    return not "".join(row).strip("-=:")


def _is_title(row: list[str], below: list[list[str]]) -> bool:
    filled = [(i, cell) for i, cell in enumerate(row) if cell]
    return not filled or (
        len(filled) <= 2
        and not _is_quantity(filled[0][1])
        and all(other[i] != cell for i, cell in filled for other in below)
    )


def _remove_footers(rows: Rows, used: list[int]) -> list[int]:
    """Remove the totals and one-field remarks that end the rows, and return their lines."""
    removed: list[int] = []
    while len(rows) > 2:
        line = next(reversed(rows))
        i, first = next((i, cell) for i, cell in enumerate(rows[line]) if cell)
        is_remark = len(rows[line]) == 1 < len(used) and not cells.is_number(first)
        is_total = i == used[0] and _TOTAL.fullmatch(first)
        if not (is_remark or is_total):
            break
        if sum(row[i : i + 1] == [first] for row in rows.values()) > 1:  # a category, then
            break
        del rows[line]
        removed.insert(0, line)
    return removed
