"""CSV and its relatives."""

from __future__ import annotations

import csv
import re
from collections.abc import Collection, Iterator
from itertools import islice, takewhile

import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import MAX_CELLS, column_names
from optuna_swarm.tabular.messages import AmbiguityError, FileError, LimitError, Notice, Option
from optuna_swarm.tabular.read.files import Lines, Reading
from optuna_swarm.tabular.read.header import Rows, starts_with_names
from optuna_swarm.tabular.read.layout import find_table, usual_length

_COMMENT = re.compile(r"\s*[#%]+(?: (?!of |\s*[,;|])|\s*$)")  # but "# of rooms" is a name
# A header and titles do not count toward the limit.
_SPARE_CELLS = 100_000
_NO_QUOTES = (": mend it, or pass ", Option("quotes", False), " if quotes are plain text here")


def read_delimited(
    name: str, lines: Lines, reading: Reading, notices: list[Notice], known: Collection[str]
) -> pd.DataFrame:
    """Read text whose fields are parted by one character, and perhaps quoted."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        top = dict(takewhile(lambda line: _COMMENT.match(line[1]), lines.numbered()))
        body = islice(lines.numbered(), len(top), len(top) + 200)
        head = [line[:1_000_000].strip(" \n") for _, line in body]
        separator = reading.separator or _find_separator(head)
        # A table of far too many cells is refused before it is parsed.
        n_separators = 0 if separator == " " else lines.count(separator)
        if n_separators + lines.count("\n") > MAX_CELLS + _SPARE_CELLS:
            raise LimitError(f"{name} is past the limit of {MAX_CELLS:,} cells: use a part of it")
        grid = _split(head, separator)
        names = {} if reading.header is False else _names_in_comments(top, grid, separator)
        comments = top.keys() - names.keys()
        width = usual_length(grid)

        def rows() -> Iterator[tuple[int, int, list[str]]]:
            yield from ((line, line, row) for line, row in names.items())
            for first, last, row in _rows(name, lines, separator, reading.quotes, len(top)):
                is_odd = len(row) != width or (top and separator == " ")
                if is_odd and _COMMENT.match(" ".join(row[:2])):
                    comments.add(first)
                yield first, last, row

        frame = find_table(name, rows(), reading, notices, known, comments)
    finally:
        csv.field_size_limit(limit)
    first, *others = frame.columns
    if re.match(r"#[^\W\d]", first) and "#" not in "".join(others):  # as in "#x,y,z"
        frame.columns = column_names([first[1:], *others])
    frame.attrs["separator"] = separator
    return frame


def _names_in_comments(comments: dict[int, str], below: list[list[str]], separator: str) -> Rows:
    """Return the comments that name the columns below, as those of ``numpy.savetxt`` may."""
    width = usual_length(below)
    below = [row for row in below if len(row) == width]
    if not below or starts_with_names(below):
        return {}
    # The mark is part of a name in "% fat,weight", in "# beds,# baths" and above row numbers.
    marks = "#%" if separator == " " else "#"
    bare = [
        text if "#" in (rest := text.lstrip(marks + " ")) else rest for text in comments.values()
    ]
    ways = [(bare, mark) for mark in (separator.strip(" ") or ",", ",", " ")]
    if all(row[0] == str(i) for i, row in enumerate(below, 1)):
        ways.append((list(comments.values()), separator))
    for texts, mark in ways:
        rows = {i: _split([text.strip()], mark)[0] for i, text in zip(comments, texts, strict=True)}
        if names := {
            line: row
            for line, row in rows.items()
            if len(row) == width and not all(map(cells.is_number, row))
        }:
            return names
    return {}


def _rows(
    name: str, lines: Lines, separator: str, quotes: bool | None, comments: int
) -> Iterator[tuple[int, int, list[str]]]:
    """Yield each row's first line, its last line and its cells, after so many comments."""
    source = iter(lines)
    read = 0
    while comments:
        comments -= not next(source).isspace()
        read += 1
    start = read
    reader = csv.reader(
        (line.replace("\t", " ") for line in source) if separator == " " else source,
        delimiter=separator,
        quoting=csv.QUOTE_NONE if quotes is False else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
        strict=True,
    )
    try:
        for row in reader:
            first = read + 1 + lines.skipped
            read = start + reader.line_num
            last = read + lines.skipped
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


def _split(lines: list[str], separator: str) -> list[list[str]]:
    texts = (line.replace("\t", " ") for line in lines) if separator == " " else lines
    return list(csv.reader(texts, delimiter=separator, skipinitialspace=True))


def _find_separator(head: list[str]) -> str:
    """Return the separator that splits most of the first lines into equally many fields."""

    def agreement(separator: str) -> float:
        rows = _split(head, separator)
        length = usual_length(rows)
        return sum(len(row) == length > 1 for row in rows) / max(len(rows), 1)

    best = max("\t;|,", key=agreement)  # Commas lose a tie, since they may be decimal marks.
    if agreement(best) < 0.5 < agreement(" "):
        return " "
    return best if agreement(best) else ","
