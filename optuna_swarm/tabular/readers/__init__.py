"""Reading each file format into a `Table`."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from optuna_swarm.tabular.messages import FileError, Option, listing
from optuna_swarm.tabular.readers.arff import read_arff
from optuna_swarm.tabular.readers.arrays import BUNDLED, read_bundled, read_libsvm, read_npz
from optuna_swarm.tabular.readers.base import MAX_BYTES, Lines, Reading, check_bytes
from optuna_swarm.tabular.readers.compressed import COMPRESSED, unpacked
from optuna_swarm.tabular.readers.delimited import read_delimited
from optuna_swarm.tabular.table import Table

__all__ = ["MAX_BYTES", "Reading", "read_file"]

_COLUMNAR = dict.fromkeys([".parquet", ".parq", ".pq"], "parquet")
_COLUMNAR |= dict.fromkeys([".feather", ".arrow"], "feather")
_WORKBOOKS = {".xlsx", ".xlsm"}
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".npy", ".mat", ".pkl"}
_OTHER_FORMATS |= {".sav", ".dta", ".h5", ".pdf", ".docx", ".db"}
_PACKED = {".7z", ".rar", ".tar", ".tgz", ".npz", *_WORKBOOKS, *_COLUMNAR, *COMPRESSED}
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

    A file with far more than ``most_rows`` rows is refused before it is parsed.
    """
    name, path = os.fspath(file), Path(file).expanduser()
    if name in BUNDLED and not path.is_file():
        return read_bundled(name)
    suffix = path.suffix.lower()
    # In a name such as data.parquet.gzip, the compression is inside the file.
    form = _COLUMNAR.get(Path(path.stem).suffix.lower() if suffix in COMPRESSED else suffix)
    try:
        check_bytes(name, path.stat().st_size, verb="is")
        # These two are imported here, as they need pyarrow and openpyxl.
        if form:
            from optuna_swarm.tabular.readers.columnar import read_columnar

            return read_columnar(name, path, form, most_rows)
        if suffix in _WORKBOOKS:
            from optuna_swarm.tabular.readers.workbook import read_workbook

            return read_workbook(name, path, reading, known)
        if suffix == ".npz":
            return read_npz(name, path)
        return _read_text(name, path, reading, known, most_rows)
    except ModuleNotFoundError as error:
        raise FileError(f"reading {name} needs {error.name}: pip install {error.name}") from None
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
    with unpacked(name, path) as (suffix, file):
        if suffix in _PACKED:
            raise FileError(f"{name} is an archive that is not read: unpack it first")
        if suffix in _OTHER_FORMATS:
            raise FileError(f"{name}: {suffix} files are not read; save the table as CSV or xlsx")
        lines = Lines(name, file, reading.encoding, most_rows)
    content = (line for _, line in lines.numbered() if not line.lstrip().startswith(("#", "%")))
    head = [line[:1_000_000].partition("#")[0].strip() for line in islice(content, 10)]
    if suffix == ".arff" or any(line.lower().startswith("@relation") for line in head):
        return read_arff(name, lines)
    pairs = [line for line in head if len(line.split()) > 1 or ":" in line]
    if suffix in (".libsvm", ".svm") or (pairs and _LIBSVM_LINE.fullmatch(pairs[0])):
        return read_libsvm(name, lines)
    return read_delimited(name, lines, reading, known)
