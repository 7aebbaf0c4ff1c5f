"""Opening a file: the options for reading it, the limits on its size, and its lines of text."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from optuna_swarm.tabular.frames import MAX_COLUMNS
from optuna_swarm.tabular.messages import FileError, LimitError, Option, count, first_line, listing

MAX_BYTES = 1_000_000_000
# bzip2 unpacks several times slower than the others.
_MAX_BZ2_BYTES = 250_000_000

_BLOCK_CHARACTERS = 2**20
# Besides its rows, a file may have so many lines of titles or of ARFF's attributes.
_SPARE_LINES = 20_000
_LINE_WITH_CONTENT = re.compile(r"(\w).*")
_BLANK_LINES = re.compile(r"\n([ \t\n,;]{64,}\n)")
_QUOTED = re.compile(r'"[^"]*"?')


@dataclass(frozen=True)
class Reading:
    """How to read a file; ``None`` leaves the matter to its content. See `read_table`."""

    encoding: str = "utf-8"
    separator: str | None = None
    header: bool | None = None
    quotes: bool | None = None
    skip_lines: Sequence[range] = ()
    sheet: str | None = None
    hidden: bool = False
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    missing: Sequence[str] = ()


def check_archive(name: str, path: Path, limit: int = MAX_BYTES) -> None:
    """Refuse a file that is no zip archive, or too large once unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except (zipfile.BadZipFile, NotImplementedError):
        raise FileError(f"{name} is damaged, or is not what its name says") from None
    check_bytes(name, size, limit)


def check_bytes(name: str, size: int, limit: int = MAX_BYTES, verb: str = "unpacks to") -> None:
    """Refuse a file of this size, if that is past the limit."""
    if size > limit:
        raise LimitError(
            f"{name} {verb} {size / 1e6:,.1f} MB or more; the limit is {limit / 1e6:,.0f} MB, "
            "so use a part of it"
        )


def _open_zip(path: Path) -> IO[bytes]:
    check_archive(str(path), path)
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        names = [n for n in archive.namelist() if n[-1:] != "/" and Path(n).name[:1] != "."]
        if len(names) != 1:
            held = f"{count(len(names), 'file')} ({listing(names, 4)})"
            raise FileError(f"{path} holds {held}: unpack the one to read")
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda path: import_module("pyarrow").input_stream(path, compression="zstd"),
}


@contextmanager
def unpacked(name: str, path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the suffix and the bytes of the file, or of the one inside it."""
    suffix = path.suffix.lower()
    inner = path.name
    if suffix in COMPRESSED:
        try:
            with COMPRESSED[suffix](path) as file:  # Only measured, so that it takes no memory.
                inner = file.name if suffix == ".zip" else path.stem
                size = 0
                while block := file.read(2**22):
                    size += len(block)
                    check_bytes(name, size, _MAX_BZ2_BYTES if suffix == ".bz2" else MAX_BYTES)
        except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise FileError(f"cannot unpack {name}: {first_line(error)}") from None
    with COMPRESSED[suffix](path) if suffix in COMPRESSED else path.open("rb") as file:
        yield Path(inner).suffix.lower(), file


class Lines:
    """A text file's lines. Long runs of blank ones are passed over, and counted in ``skipped``."""

    def __init__(self, name: str, file: IO[bytes], reading: Reading, most_rows: int | None) -> None:
        try:
            text = io.TextIOWrapper(file, reading.encoding)
        except LookupError:
            option = Option("encoding", reading.encoding)
            raise FileError(option, " is not a known text encoding") from None
        self.skipped = 0
        self._blocks: list[str] = []
        n_filled = 0
        with text:  # It is read only once, as it may be a pipe.
            while block := text.read(_BLOCK_CHARACTERS):
                rest = text.readline(2 * _BLOCK_CHARACTERS)
                if len(rest) == 2 * _BLOCK_CHARACTERS and not rest.endswith("\n"):
                    self._check_long_line(name, block, rest, reading)
                    rest += text.readline()
                self._blocks.append(block + rest)
                if most_rows:
                    n_filled += len(_LINE_WITH_CONTENT.findall(self._blocks[-1]))
                    if n_filled > most_rows + _SPARE_LINES:
                        size = f"{count(n_filled, 'line')} or more"
                        raise LimitError.of_rows(name, size, most_rows)
        if self._blocks:
            self._blocks[0] = self._blocks[0].removeprefix("\ufeff")

    def __iter__(self) -> Iterator[str]:
        self.skipped = 0
        for block in self._blocks:
            *parts, last = _BLANK_LINES.split(block)
            for text, blank in zip(parts[::2], parts[1::2], strict=True):
                yield from io.StringIO(text + "\n")
                self.skipped += blank.count("\n")
            yield from io.StringIO(last)

    def numbered(self) -> Iterator[tuple[int, str]]:
        """Yield each line that is not blank, with its number."""
        return ((i + self.skipped, line) for i, line in enumerate(self, 1) if not line.isspace())

    def count(self, text: str) -> int:
        """Return how often the file has this text."""
        return sum(block.count(text) for block in self._blocks)

    def _check_long_line(self, name: str, block: str, rest: str, reading: Reading) -> None:
        """Refuse a line of far too many cells by its start. Its cells would take gigabytes."""
        start = block.rpartition("\n")[2] + rest
        if reading.quotes is not False:
            start = _QUOTED.sub("", start)
        separators = reading.separator or ",;\t| "
        if max(map(start.count, separators)) > 10 * MAX_COLUMNS:
            line = self.count("\n") + block.count("\n") + 1
            raise LimitError(
                f"{name}, line {line} has over {10 * MAX_COLUMNS:,} fields; the limit is "
                f"{MAX_COLUMNS:,} columns"
            )
