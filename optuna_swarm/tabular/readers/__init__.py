"""Reading each file format into a `Table`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from optuna_swarm.tabular.messages import FileError, LimitError, Option, count, listing
from optuna_swarm.tabular.readers.arff import read_arff
from optuna_swarm.tabular.readers.arrays import BUNDLED, read_bundled, read_libsvm, read_npz
from optuna_swarm.tabular.readers.base import Lines, Reading
from optuna_swarm.tabular.readers.delimited import read_delimited
from optuna_swarm.tabular.table import Table

__all__ = ["Reading", "read_file"]

MAX_BYTES = 1_000_000_000

_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".json", ".jsonl"}
_OTHER_FORMATS |= {".npy", ".mat", ".pkl", ".sav", ".dta", ".h5", ".pdf", ".docx", ".db"}
_ARCHIVES = {".gz", ".bz2", ".xz", ".zip", ".7z", ".zst"}
_SPARE_LINES = 20_000  # for titles, or ARFF's attributes
_LINE_WITH_CONTENT = re.compile(r"(\w).*")
_LIBSVM_LINE = re.compile(
    r"(?:(?:[^\s:,;]+|\d+(?:,\d+)+)\s+)?(?:qid:\d+\s+)?(?:\d+:[-+.\w]+(?:\s+|$))+"
)


def read_file(
    file: str | os.PathLike[str],
    reading: Reading,
    known: Collection[str] = (),
    most_rows: int | None = None,
) -> Table:
    """Read a file or a bundled set. ``known`` holds the column names to expect, if any.

    Text with far more than ``most_rows`` lines of content is refused before it is parsed.
    """
    name, path = os.fspath(file), Path(file).expanduser()
    if name in BUNDLED and not path.is_file():
        return read_bundled(name)
    try:
        _check_file(name, path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            from optuna_swarm.tabular.readers.workbook import read_workbook  # It needs openpyxl.

            return read_workbook(name, path, reading, known)
        if path.suffix.lower() == ".npz":
            return read_npz(name, path)
        return _read_text(name, path, reading, known, most_rows)
    except FileNotFoundError:
        raise FileError(f"{name}: no such file (bundled sets: {listing(BUNDLED)})") from None
    except OSError as error:
        raise FileError(f"cannot read {name}: {error.strerror or error}") from None
    except UnicodeError:
        raise FileError(
            f"{name} is not {reading.encoding} text: name its encoding, such as ",
            Option("encoding", "cp1252"),
            " (Windows, western languages) or ",
            Option("encoding", "utf-16"),
            " (Excel's Unicode text)",
        ) from None


def _read_text(
    name: str, path: Path, reading: Reading, known: Collection[str], most_rows: int | None
) -> Table:
    try:
        lines = Lines(path, reading.encoding)
    except LookupError:
        unknown = Option("encoding", reading.encoding)
        raise FileError(unknown, " is not a known text encoding") from None
    if most_rows and sum(block.count("\n") for block in lines.blocks) > most_rows + _SPARE_LINES:
        size = sum(len(_LINE_WITH_CONTENT.findall(block)) for block in lines.blocks)
        if size > most_rows + _SPARE_LINES:
            raise LimitError.of_rows(name, count(size, "line"), most_rows)
    content = (line for _, line in lines.numbered() if not line.lstrip().startswith(("#", "%")))
    head = [line[:1_000_000].partition("#")[0].strip() for line in islice(content, 10)]
    suffix = path.suffix.lower()
    if suffix == ".arff" or any(line.lower().startswith("@relation") for line in head):
        return read_arff(name, lines)
    pairs = [line for line in head if len(line.split()) > 1 or ":" in line]
    if suffix in (".libsvm", ".svm") or (pairs and _LIBSVM_LINE.fullmatch(pairs[0])):
        return read_libsvm(name, lines)
    return read_delimited(name, lines, reading, known)


def _check_file(name: str, path: Path) -> None:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if size > MAX_BYTES:
        raise LimitError(
            f"{name} is {size / 1e6:,.1f} MB; the limit is {MAX_BYTES / 1e6:,.0f} MB, "
            "so use a part of it"
        )
    if suffix in _ARCHIVES:
        raise FileError(f"{name} is compressed: unpack it first")
    if suffix in _OTHER_FORMATS:
        raise FileError(f"{name}: {suffix} files are not read; save the table as CSV or xlsx")
