"""CSV and its relatives."""

from __future__ import annotations

import csv
from collections.abc import Collection, Iterator
from dataclasses import replace
from itertools import islice

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import AmbiguityError, FileError, LimitError, Option
from optuna_swarm.tabular.readers.base import Lines, Reading
from optuna_swarm.tabular.readers.layout import find_table, usual_length
from optuna_swarm.tabular.table import MAX_CELLS, Table

_NO_QUOTES = (": mend it, or pass ", Option("quotes", False), " if quotes are plain text here")


def read_delimited(name: str, lines: Lines, reading: Reading, known: Collection[str]) -> Table:
    """Read text whose fields are parted by one character, and perhaps quoted."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        separator = reading.separator or _find_separator(lines)
        # A table of far too many cells is refused before it is parsed.
        if separator != " " and sum(block.count(separator) for block in lines.blocks) > MAX_CELLS:
            raise LimitError(f"{name} is past the limit of {MAX_CELLS:,} cells: use a part of it")
        table = find_table(name, _rows(name, lines, separator, reading.quotes), reading, known)
    finally:
        csv.field_size_limit(limit)
    return replace(table, separator=separator)


def _rows(
    name: str, lines: Lines, separator: str, quotes: bool | None
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each row's first line, its last line and its cells."""
    reader = csv.reader(
        (line.replace("\t", " ") for line in lines) if separator == " " else lines,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    read = 0
    try:
        for row in reader:
            first, last = read + 1 + lines.skipped, reader.line_num + lines.skipped
            read = reader.line_num
            if last > first and quotes is None and _swallows_rows(row, separator):
                raise AmbiguityError(
                    f"{name}, line {first} opens a quote that makes one cell of the rows up to "
                    f"line {last}",
                    *(*_NO_QUOTES, ", or ", Option("quotes", True), " if it is one cell"),
                )
            yield first, last, row
    except csv.Error as error:
        line = read + 1 + lines.skipped
        problem = f"{name}, line {line} has a stray or unclosed quote ({error})"
        raise FileError(problem, *_NO_QUOTES) from None


def _swallows_rows(row: list[str], separator: str) -> bool:
    """Whether the lines of one row would be rows themselves: as long, with numbers alike."""
    parts = [line.split(separator) for line in separator.join(row).split("\n") if line.strip()]
    if len(parts) < 2 or any(len(part) != len(parts[0]) or len(part) < 2 for part in parts):
        return False
    quoted = next(i for i, cell in enumerate(row) if "\n" in cell)
    return len(parts) > 3 or all(
        len({cells.is_number(c.strip()) for c in column if not cells.is_missing(c.strip())}) < 2
        for i, column in enumerate(zip(*parts, strict=True))
        if i != quoted
    )


def _find_separator(lines: Lines) -> str:
    """Return the separator that splits most of the first lines into equally many fields."""
    head = [line[:1_000_000].rstrip("\n") for _, line in islice(lines.numbered(), 200)]

    def agreement(separator: str) -> float:
        rows = list(csv.reader(head, delimiter=separator, skipinitialspace=True))
        length = usual_length(rows) if rows else 0
        return sum(len(row) == length > 1 for row in rows) / max(len(rows), 1)

    best = max("\t;|,", key=agreement)  # of equals the first: commas may be decimal marks
    return " " if agreement(best) < 0.5 < agreement(" ") else best if agreement(best) else ","
