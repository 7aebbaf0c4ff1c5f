"""What the readers share: their options, a text file's lines, and packing rows into columns."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeAlias

import numpy as np

from optuna_swarm.tabular.messages import FileError, LimitError, Option, count
from optuna_swarm.tabular.table import Indices, Text, check_size

Rows: TypeAlias = dict[int, list[str]]
"""Cells by line number."""

MAX_BYTES = 1_000_000_000

_SPARE_LINES = 20_000  # for titles, or ARFF's attributes
_LINE_WITH_CONTENT = re.compile(r"(\w).*")
_BLOCK = 2**20  # characters
_BATCH_ROWS = 20_000
_BATCH_CELLS = 1_000_000
_FEWEST_ROWS = 200  # in a batch: the first must hold the titles, and the last the totals
_BLANK_LINES = re.compile(r"\n([ \t\n,;]{64,}\n)")


@dataclass(frozen=True)
class Reading:
    """How to read a file; ``None`` leaves the matter to its content. See `read_table`."""

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    skip_lines: Sequence[range] = ()
    sheet: str | None = None
    hidden: bool = False
    missing: Sequence[str] = ()


class Lines:
    """A text file's lines. Long runs of blank ones are passed over, and counted in ``skipped``."""

    def __init__(self, name: str, file: IO[bytes], encoding: str, most_rows: int | None) -> None:
        try:
            text = io.TextIOWrapper(file, encoding)
        except LookupError:
            raise FileError(Option("encoding", encoding), " is not a known text encoding") from None
        self.blocks: list[str] = []
        size = 0
        with text:
            while block := text.read(_BLOCK) + text.readline():  # once, as it may be a pipe
                self.blocks.append(block)
                size += len(_LINE_WITH_CONTENT.findall(block)) if most_rows else 0
                if most_rows and size > most_rows + _SPARE_LINES:
                    raise LimitError.of_rows(name, f"{count(size, 'line')} or more", most_rows)
        self.blocks[:1] = [block.removeprefix("\ufeff") for block in self.blocks[:1]]
        self.skipped = 0

    def __iter__(self) -> Iterator[str]:
        self.skipped = 0
        for block in self.blocks:
            *parts, last = _BLANK_LINES.split(block)
            for text, blank in zip(parts[::2], parts[1::2], strict=True):
                yield from io.StringIO(text + "\n")
                self.skipped += blank.count("\n")
            yield from io.StringIO(last)

    def numbered(self) -> Iterator[tuple[int, str]]:
        """Yield each line that is not blank, with its number."""
        return ((i + self.skipped, line) for i, line in enumerate(self, 1) if not line.isspace())


def batches(rows: Iterable[tuple[int, list[str]]]) -> Iterator[tuple[Rows, bool]]:
    """Yield the rows some thousands at a time, each batch with whether it is the last."""
    full: Rows = {}
    batch: Rows = {}
    size = 0
    for line, row in rows:
        batch[line] = row
        size += len(row)
        if len(batch) == _BATCH_ROWS or (size > _BATCH_CELLS and len(batch) >= _FEWEST_ROWS):
            if full:
                yield full, False
            full, batch, size = batch, {}, 0
    yield full | batch, True


class Packer:
    """Collects rows of equal length as columns."""

    def __init__(self, source: str, width: int) -> None:
        check_size(source, 0, width)
        self._source = source
        self._pieces: list[list[str]] = [[] for _ in range(width)]
        self._lines: list[Indices] = []

    def add(self, rows: Rows) -> None:
        if not rows:
            return
        self._lines.append(np.fromiter(rows, np.intp))
        check_size(self._source, sum(map(len, self._lines)), len(self._pieces))
        for pieces, column in zip(self._pieces, zip(*rows.values(), strict=True), strict=True):
            pieces.append(Text.pack(column))

    def finish(self) -> tuple[list[Text], Indices]:
        """Return the columns, and each row's line."""
        if not self._lines:
            raise FileError(f"{self._source} has column names but no rows of data")
        return [Text(pieces) for pieces in self._pieces], np.concatenate(self._lines)


def check_archive(name: str, path: Path, limit: int = MAX_BYTES) -> None:
    """Refuse a file that is no zip archive, or too large once unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError):
        raise FileError(f"{name} is damaged, or is not what its name says") from None
    check_bytes(name, size, limit)


def check_bytes(name: str, size: int, limit: int = MAX_BYTES, verb: str = "unpacks to") -> None:
    if size > limit:
        raise LimitError(
            f"{name} {verb} {size / 1e6:,.1f} MB or more; the limit is {limit / 1e6:,.0f} MB, "
            "so use a part of it"
        )
