"""Finding the table in rows of text: titles above it, its header, a total below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import FileError, Option, count, listing
from optuna_swarm.tabular.readers.base import Packer, Reading, Rows, batches
from optuna_swarm.tabular.readers.header import find_top, has_row_names
from optuna_swarm.tabular.table import Table, Text, column_names, name_key

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?", re.IGNORECASE)
_PADDING = " \t\n\xa0\0\ufeff\u200b'"


def find_table(
    source: str,
    rows: Iterable[tuple[int, int, list[str]]],
    reading: Reading,
    known: Collection[str] = (),
    comments: Collection[int] = (),
) -> Table:
    """Return the table in ``rows``, each of which is its first line, its last and its cells.

    The layout is judged by the first batch of rows. ``known`` holds the names to expect, if any,
    and ``comments`` the lines to pass over, which may be added as the rows are drawn.
    """
    gaps: list[range] = []
    stream = batches(_with_content(rows, reading.skip_lines, comments, gaps))
    head, is_last = next(stream)
    if not (head := _cleaned(head)):
        raise FileError(f"{source} is empty")
    length = usual_length(list(head.values()))
    packer = Packer(source, length)
    full = [row for row in head.values() if len(row) == length]
    used = [i for i in range(length) if any(row[i] for row in full)]
    row_names = reading.header is not False and has_row_names(list(head.values()))
    if row_names:
        next(iter(head.values())).insert(0, "")

    header_line, titles = find_top(source, head, used, row_names or reading.header, known)
    below = [line for line in head if header_line and line > header_line]
    titles += [line for line in below[:1] if _is_rule(head[line])]
    for line in titles:
        del head[line]
    footers: list[int] = []
    header = [""] * length
    for batch, is_end in chain([(head, is_last)], stream):
        if is_end:
            batch = _cleaned(batch)
            footers = _remove_footers(batch, used)
        _even_out(source, batch, used[-1], length)
        header = batch.pop(header_line or 0, header)
        packer.add(batch)
    columns, index = packer.finish()

    # Blank margins go. Without names an empty column stays, since positions are all there is.
    kept = [i for i in range(row_names, length) if header[i] or _has_content(columns[i])]
    kept = kept if header_line else list(range(kept[0], kept[-1] + 1))
    names = column_names(header[i] for i in kept)
    content = zip(names, (columns[i] for i in kept), strict=True)
    table = Table(source, dict(content), index, named=bool(header_line), unit="line")
    if not header_line:
        table.note(f"No header: line {index[0]} is data, and the columns are numbered.")
    elif not set(map(name_key, known)) & set(map(name_key, header)):
        table.note(f"Line {header_line} holds the column names.")
    if row_names:
        table.note("Left out the first column: it has no name, so it holds row names, as in R.")
    gaps = [gap for gap in gaps if index[0] < gap.start < index[-1]]
    _note_skipped(table, [titles], "line", "above")
    _note_skipped(table, gaps, "empty line", "within")
    _note_skipped(table, [footers], "line", "below")
    _note_skipped(table, [sorted(comments)], "comment", "beside")
    return table


def _note_skipped(table: Table, runs: Sequence[Sequence[int]], noun: str, place: str) -> None:
    if total := sum(map(len, runs)):
        lines = listing([*islice(chain(*runs), 8)], 8, total)
        table.note(f"Skipped {count(total, noun)} {place} the data: {lines}.")


def usual_length(rows: Sequence[list[str]]) -> int:
    """Return the number of fields of the rows that hold most of the cells."""
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length] * min(length, 3), length), default=0)


def _with_content(
    rows: Iterable[tuple[int, int, list[str]]],
    skipped: Sequence[range],
    comments: Collection[int],
    gaps: list[range],
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are neither empty nor to be skipped, and list the runs of empty lines."""
    expected = 1
    for first, last, row in rows:
        if not "".join(row).strip(_PADDING):
            continue
        if first > expected:
            gaps.append(range(expected, first))
        expected = last + 1
        if not (first in comments or (skipped and any(first in span for span in skipped))):
            yield first, row


def _cleaned(rows: Rows) -> Rows:
    cleaned = ((line, list(map(cells.clean, row))) for line, row in rows.items())
    return {line: row for line, row in cleaned if any(row)}


def _has_content(column: Text) -> bool:
    return any(piece.strip(_PADDING) for piece in column.pieces)


def _even_out(source: str, rows: Rows, last_used: int, length: int) -> None:
    """Give every row ``length`` fields, if that adds and removes only blank margins."""
    for line, row in rows.items():
        if len(row) == length:
            continue
        if len(row) <= last_used or any(map(cells.clean, row[length:])):
            quoted = any("\n" in cell for cell in row)
            raise FileError(
                f"{source}, line {line} has {count(len(row), 'field')} where most lines have "
                f"{length}{', and a quote that spans lines' * quoted}: mend it, or pass ",
                Option("quotes", False) if quoted else Option("skip_lines", line),
                ", or the right ",
                Option("separator"),
            )
        row[:] = (row + [""] * length)[:length]


def _is_rule(row: list[str]) -> bool:
    """Whether the row is only dashes, as under a header or for columns that have no unit."""
    return not "".join(row).strip("-=:")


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
