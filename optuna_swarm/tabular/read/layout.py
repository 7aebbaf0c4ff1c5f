"""Finding the table in rows of text: titles above it, its header, a total below it."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import check_size, column_names
from optuna_swarm.tabular.messages import FileError, Notice, Option, count, listing
from optuna_swarm.tabular.read.files import Reading, check_bytes
from optuna_swarm.tabular.read.header import Rows, find_top, has_row_names, joined_names

_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?|summe|gesamt|average:?", re.IGNORECASE)
_PADDING = " \t\n\xa0\0\ufeff\u200b'"
# Rows become columns a batch at a time, since Python's strings take far more memory than Arrow's.
_BATCH_ROWS = 20_000
_BATCH_CELLS = 1_000_000
# The first batch must hold the titles, and the last the totals.
_FEWEST_BATCH_ROWS = 200


def find_table(
    source: str,
    rows: Iterable[tuple[int, int, list[str]]],
    reading: Reading,
    notices: list[Notice],
    known: Collection[str] = (),
    comments: Collection[int] = (),
) -> pd.DataFrame:
    """Return the table in ``rows``, each of which is its first line, its last and its cells.

    The layout is judged by the first batch of rows. ``known`` holds the names to expect, if any,
    and ``comments`` the lines to pass over, which may be added as the rows are drawn.
    """
    empty_runs: list[range] = []
    stream = batches(_with_content(rows, reading.skip_lines, comments, empty_runs))
    first_batch, is_only_batch = next(stream)
    if not (head := _cleaned(first_batch)):
        raise FileError(f"{source} is empty")
    length = usual_length(list(head.values()))
    check_size(source, 0, length)
    full = [row for row in head.values() if len(row) == length]
    used = [i for i in range(length) if any(row[i] for row in full)]
    row_names = reading.header is not False and has_row_names(list(head.values()))
    if row_names:
        next(iter(head.values())).insert(0, "")

    header_lines, titles = find_top(source, head, used, row_names or reading.header, known)
    header = [""] * length
    if header_lines:
        *upper, lower = header_lines
        _even_out(source, {lower: head[lower]}, used[-1], length)
        header = head[lower]
        if upper:
            header = joined_names((head[upper[0]] + [""] * length)[:length], header)
        below = next((line for line in head if line > lower and line not in titles), None)
        if below and _is_rule(head[below]):
            titles.append(below)
    for line in [*header_lines, *titles]:
        del first_batch[line], head[line]

    footers: list[int] = []

    def body() -> Iterator[Rows]:
        for batch, is_last in chain([(first_batch, is_only_batch)], stream):
            if is_last:
                cleaned = head if is_only_batch else _cleaned(batch)
                footers.extend(_remove_footers(cleaned, used))
                batch = {line: batch[line] for line in cleaned}
            _even_out(source, batch, used[-1], length)
            yield batch

    frame = text_frame(source, body(), length)
    # Blank margins go. Without names an empty column stays, since positions are all there is.
    kept = [
        i
        for i in range(row_names, length)
        if header[i] or (frame[i].str.strip(_PADDING) != "").any()
    ]
    if not header_lines:
        kept = list(range(kept[0], kept[-1] + 1))
    frame = frame[kept].set_axis(column_names(header[i] for i in kept), axis=1)
    frame.attrs = {"named": bool(header_lines), "unit": "line"}

    first_line, last_line = frame.index[[0, -1]]
    if not header_lines:
        notices.append(
            Notice(f"No header: line {first_line} is data, and the columns are numbered.")
        )
    elif len(header_lines) == 2:
        notices.append(Notice("Lines {} and {} hold the column names.".format(*header_lines)))
    elif not set(map(cells.name_key, known)) & set(map(cells.name_key, header)):
        notices.append(Notice(f"Line {header_lines[0]} holds the column names."))
    if row_names:
        message = "Left out the first column: it has no name, so it holds row names, as in R."
        notices.append(Notice(message))
    within = [run for run in empty_runs if first_line < run.start < last_line]
    notices += _about_skipped([titles], "line", "above")
    notices += _about_skipped(within, "empty line", "within")
    notices += _about_skipped([footers], "line", "below")
    notices += _about_skipped([sorted(comments)], "comment", "beside")
    return frame


def batches(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[Rows, bool]]:
    """Yield the rows some thousands at a time, each batch with whether it is the last."""
    full: Rows = {}
    batch: Rows = {}
    size = 0
    for line, row in rows:
        batch[line] = row
        size += len(row)
        if len(batch) == _BATCH_ROWS or (size > _BATCH_CELLS and len(batch) >= _FEWEST_BATCH_ROWS):
            if full:
                yield full, False
            full = batch
            batch = {}
            size = 0
    yield full | batch, True


def text_frame(source: str, row_batches: Iterable[Rows], width: int) -> pd.DataFrame:
    """Collect rows of equal length as numbered columns of text, with their lines as the index."""
    import pyarrow as pa

    chunks: list[list[pa.Array]] = [[] for _ in range(width)]
    lines = []
    size = 0
    for rows in filter(None, row_batches):
        lines.append(np.fromiter(rows, np.intp))
        check_size(source, sum(map(len, lines)), width)
        for column, texts in zip(chunks, zip(*rows.values(), strict=True), strict=True):
            # A workbook or a sparse ARFF file may store a long text once for many rows.
            size += sum(map(len, texts))
            check_bytes(source, size)
            column.append(pa.array(texts, pa.large_string()))
    if not lines:
        raise FileError(f"{source} has column names but no rows of data")
    columns = [pd.arrays.ArrowStringArray(pa.chunked_array(column)) for column in chunks]
    return pd.DataFrame(dict(enumerate(columns)), index=np.concatenate(lines))


def _about_skipped(runs: Sequence[Sequence[int]], noun: str, place: str) -> list[Notice]:
    if not (total := sum(map(len, runs))):
        return []
    lines = listing([*islice(chain(*runs), 8)], 8, total)
    return [Notice(f"Skipped {count(total, noun)} {place} the data: {lines}.")]


def usual_length(rows: Sequence[list[str]]) -> int:
    """Return the number of fields of the rows that hold most of the cells."""
    lengths = Counter(map(len, rows))
    return max(lengths, key=lambda length: (lengths[length] * min(length, 3), length), default=0)


def _with_content(
    rows: Iterable[tuple[int, int, list[str]]],
    skipped: Sequence[range],
    comments: Collection[int],
    empty_runs: list[range],
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are neither empty nor to be skipped, and list the runs of empty lines."""
    expected = 1
    for first, last, row in rows:
        if not "".join(row).strip(_PADDING):
            continue
        if first > expected:
            empty_runs.append(range(expected, first))
        expected = last + 1
        if not (first in comments or (skipped and any(first in span for span in skipped))):
            yield first, row


def _cleaned(rows: Rows) -> Rows:
    cleaned = ((line, list(map(cells.clean, row))) for line, row in rows.items())
    return {line: row for line, row in cleaned if any(row)}


def _even_out(source: str, rows: Rows, last_used: int, length: int) -> None:
    """Give every row ``length`` fields, if that adds and removes only blank margins."""
    for line, row in rows.items():
        if len(row) == length:
            continue
        if len(row) <= last_used or any(map(cells.clean, row[length:])):
            is_quoted = any("\n" in cell for cell in row)
            cause = ", and a quote that spans lines" if is_quoted else ""
            raise FileError(
                f"{source}, line {line} has {count(len(row), 'field')} where most lines have "
                f"{length}{cause}: mend it, or pass ",
                Option("quotes", False) if is_quoted else Option("skip_lines", line),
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
    while len(rows) > 1:
        line = next(reversed(rows))
        i, first = next((i, cell) for i, cell in enumerate(rows[line]) if cell)
        is_remark = len(rows[line]) == 1 < len(used) and not cells.is_number(first)
        is_total = i == used[0] and _TOTAL.fullmatch(first)
        if not (is_remark or is_total):
            break
        if sum(row[i : i + 1] == [first] for row in rows.values()) > 1:  # It is a category.
            break
        del rows[line]
        removed.insert(0, line)
    return removed
