"""Reading each file format into a ``Table``."""

from __future__ import annotations

import csv
import io
import re
import warnings
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.io import arff
from sklearn import datasets

from optuna_swarm.cli import cells
from optuna_swarm.cli.errors import UserError, count, first_line, listing
from optuna_swarm.cli.layout import Rows, find_table, usual_length
from optuna_swarm.cli.options import BUNDLED, Reading
from optuna_swarm.cli.table import Table, check_size, column_names, find_column

MAX_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 400_000_000
MAX_WORKBOOK_BYTES = 100_000_000  # unpacked; openpyxl reads a few MB a second
MAX_TRAINING_ROWS = 100_000  # the time of an SVM's fit grows with their square, or faster

_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".feather", ".json", ".jsonl"}
_OTHER_FORMATS |= {".npy", ".mat", ".pkl", ".sav", ".dta", ".h5", ".pdf", ".docx", ".db"}
_ARCHIVES = {".gz", ".bz2", ".xz", ".zip", ".7z", ".zst"}
_LINE_WITH_CONTENT = re.compile(r"(\w).*")
_LIBSVM_LINE = re.compile(r"(?:[^\s:,;]+\s+)?(?:qid:\d+\s+)?(?:\d+:[-+.\w]+(?:\s+|$))+")


def read_training_table(name: str, reading: Reading) -> Table:
    """Read the rows to learn from, of which there may be fewer than of rows to label."""
    table = read_table(name, reading, most_lines=2 * MAX_TRAINING_ROWS)
    if len(table.frame) > MAX_TRAINING_ROWS:
        raise _too_long(name, count(len(table.frame), "row"))
    return table


def _too_long(name: str, size: str) -> UserError:
    return UserError(
        f"{name} has {size}; the limit for learning is {MAX_TRAINING_ROWS:,} rows, "
        "so use a random part of it"
    )


def read_table(
    name: str, reading: Reading, known: Collection[str] = (), most_lines: int | None = None
) -> Table:
    """Read a file or a bundled set. ``known`` holds the column names to expect, if any.

    A text file with more than ``most_lines`` lines of content is refused before it is parsed.
    """
    path = Path(name).expanduser()
    if name in BUNDLED and not path.is_file():
        return _read_bundled(name)
    suffix = path.suffix.lower()
    try:
        _check_file(name, path)
        if suffix in (".xlsx", ".xlsm"):
            return _read_workbook(name, path, reading, known)
        if suffix == ".npz":
            return _read_npz(name, path)
        text = path.read_text(encoding=reading.encoding).removeprefix("\ufeff")
    except FileNotFoundError:
        raise UserError(f"{name}: no such file (bundled sets: {listing(BUNDLED)})") from None
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror or error}") from None
    except UnicodeError:
        raise UserError(
            f"{name} is not {reading.encoding} text: name its encoding, such as --encoding cp1252 "
            "(Windows, western languages) or --encoding utf-16 (Excel's Unicode text)"
        ) from None
    except LookupError:
        raise UserError(f"--encoding {reading.encoding} is not a known text encoding") from None
    if most_lines and text.count("\n") > most_lines:
        lines = len(_LINE_WITH_CONTENT.findall(text))
        if lines > most_lines:
            raise _too_long(name, count(lines, "line"))

    head = [line.partition("#")[0].strip() for line in text[:1_000_000].split("\n", 100)[:100]]
    head = [line for line in head if line]
    if suffix == ".arff" or any(line.lower().startswith("@relation") for line in head):
        return _read_arff(name, text)
    pairs = [line for line in head[:10] if len(line.split()) > 1 or ":" in line]
    if suffix in (".libsvm", ".svm") or (pairs and _LIBSVM_LINE.fullmatch(pairs[0])):
        return _read_libsvm(name, text)
    return _read_delimited(name, text, reading, known)


def _check_file(name: str, path: Path) -> None:
    size, suffix = path.stat().st_size, path.suffix.lower()
    if size > MAX_BYTES:
        raise UserError(
            f"{name} is {size / 1e6:,.1f} MB; the limit is {MAX_BYTES / 1e6:.0f} MB, "
            "so use a part of it"
        )
    if suffix in _ARCHIVES:
        raise UserError(f"{name} is compressed: unpack it first")
    if suffix in _OTHER_FORMATS:
        raise UserError(f"{name}: {suffix} files are not read; save the table as CSV or xlsx")


def check_archive(name: str, path: Path, limit: int = MAX_UNPACKED_BYTES) -> None:
    """Refuse an xlsx or npz file that is no zip archive, or too large once unpacked."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        raise UserError(f"{name} is damaged, or is not what its name says") from None
    if size > limit:
        raise UserError(
            f"{name} unpacks to {size / 1e6:,.1f} MB; the limit is {limit / 1e6:,.0f} MB"
        )


def _read_delimited(name: str, text: str, reading: Reading, known: Collection[str]) -> Table:
    separator = reading.separator or _find_separator(text)
    rows = _split(name, text.replace("\t", " ") if separator == " " else text, delimiter=separator)
    table = find_table(name, rows, reading, known)
    table.separator = separator
    return table


def _split(name: str, text: str, **dialect: Any) -> Rows:
    reader = csv.reader(io.StringIO(text), skipinitialspace=True, strict=True, **dialect)
    rows: Rows = {}
    line = 1
    try:
        for row in reader:
            rows[line] = [cells.clean(cell) for cell in row]
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line} has a stray or unclosed quote: {error}") from None
    return rows


def _find_separator(text: str) -> str:
    """Return the separator that splits most of the first lines into equally many fields."""
    lines = [line for line in text.split("\n", 200)[:200] if line.strip()]

    def agreement(separator: str) -> float:
        try:
            rows = list(csv.reader(lines, delimiter=separator, skipinitialspace=True))
        except csv.Error:
            return 0.0
        length = usual_length(rows) if rows else 0
        return sum(len(row) == length > 1 for row in rows) / max(len(rows), 1)

    best = max("\t;|,", key=agreement)  # of equals the first: commas may be decimal marks
    return " " if agreement(best) < 0.5 < agreement(" ") else best if agreement(best) else ","


def _read_workbook(name: str, path: Path, reading: Reading, known: Collection[str]) -> Table:
    check_archive(name, path, MAX_WORKBOOK_BYTES)
    try:
        with warnings.catch_warnings(), pd.ExcelFile(path, engine="openpyxl") as book:
            warnings.simplefilter("ignore")  # about styles and extensions, never about values
            sheets = [str(sheet) for sheet in book.sheet_names]
            wanted = find_column(reading.sheet, sheets) if reading.sheet else None
            if reading.sheet and not wanted:
                raise UserError(f"{name} has no sheet {reading.sheet!r}, only {listing(sheets)}")
            grids = {}
            for sheet in [wanted] if wanted else sheets:
                grid = book.parse(sheet, header=None, dtype=object, na_filter=False)
                grids[sheet] = [list(map(cells.from_value, row)) for row in grid.to_numpy()]
                if sum(sum(map(bool, row)) > 1 for row in grids[sheet]) > 1:
                    break
            else:
                sheet = next(iter(grids))
    except (UserError, ImportError, MemoryError):
        raise
    except Exception as error:  # openpyxl has no exception of its own for a broken workbook
        raise UserError(f"{name} is not a readable workbook: {first_line(error)}") from None
    source = f"{name} (sheet {sheet!r})" if len(sheets) > 1 else name
    table = find_table(source, dict(enumerate(grids[sheet], 1)), reading, known)
    if len(sheets) > 1 and not wanted:
        others = listing(other for other in sheets if other != sheet)
        table.notes.append(f"--sheet chooses another sheet: {others}.")
    return table


def _read_libsvm(name: str, text: str) -> Table:
    labels, bodies = {}, []
    for number, line in enumerate(text.split("\n"), 1):
        fields = line.partition("#")[0].split()
        if fields:  # scikit-learn would turn labels into floats, and insists on having them
            labels[number] = "" if ":" in fields[0] else fields.pop(0)
            bodies.append(" ".join(["0", *fields]))
    try:
        stream = io.BytesIO("\n".join(bodies).encode())
        X, _ = datasets.load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise UserError(f"{name} is not valid LIBSVM data: {first_line(error)}") from None
    first = 0 if 0 in X.indices else 1
    check_size(name, X.shape[0], X.shape[1] - first)
    y = np.array(list(labels.values())) if any(labels.values()) else None
    table = _from_arrays(name, X[:, first:].toarray(), y, first=first)
    table.frame.index = pd.Index(list(labels))
    table.sparse, table.unit = True, "line"
    return table


def _read_arff(name: str, text: str) -> Table:
    """SciPy reads the attributes, and csv the rows: SciPy's are ASCII, all quoted as the first."""
    text = re.sub(r"(?m)^[ \t]*(%.*)?", "", text)
    head, *body = re.split(r"(?im)^@data\b.*", text, maxsplit=1)
    texts = re.sub(r"(?im)^(@attribute\s+(?:'.*?'|\S+)\s+)(string|date)\b.*", r"\1{text}", head)
    try:
        _, meta = arff.loadarff(io.StringIO(texts + "@data\n"))
    except (arff.ArffError, ValueError, csv.Error) as error:
        raise UserError(f"{name} is not valid ARFF: {first_line(error)}") from None
    if "relational" in meta.types():
        raise UserError(f"{name} has relational attributes, which are not read")
    data = "\n" * head.count("\n") + "".join(body)
    if re.search(r"(?m)^\{", data):
        raise UserError(f"{name} is sparse ARFF, which is not read: save it as LIBSVM or CSV")
    quote = '"' if re.search(r'(?m)(^|,)[ \t]*"', data) else "'"
    delimiter = "," if "," in data else "\t"
    rows = _split(name, data, delimiter=delimiter, quotechar=quote, escapechar="\\")
    rows = {line: row for line, row in rows.items() if any(row)}
    names = column_names(cells.clean(column).strip('"') for column in meta.names())
    if not rows:
        raise UserError(f"{name} has no rows of data")
    for line, row in rows.items():
        if len(row) != len(names):
            raise UserError(f"{name}, line {line} has {len(row)} values, not {len(names)}")
    check_size(name, len(rows), len(names))
    nominal = frozenset(
        column
        for column, attribute in zip(names, meta.names(), strict=True)
        if len(meta[attribute][1] or ()) > 1
    )
    frame = pd.DataFrame(list(rows.values()), list(rows), names, dtype=object)
    return Table(name, frame, unit="line", nominal=nominal)


def _read_npz(name: str, path: Path) -> Table:
    check_archive(name, path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            keys = [find_column(key, archive.files) for key in ("X", "y", "feature_names")]
            if keys[0] is None:
                raise UserError(f"{name} needs arrays X and y, but has {listing(archive.files)}")
            X, y, names = (None if key is None else archive[key] for key in keys)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(
            f"{name} must hold plain arrays of numbers or text: {first_line(error)}"
        ) from None
    assert X is not None
    if X.ndim != 2 or X.dtype.kind not in "biufUS":
        raise UserError(f"{name}: X must be a matrix, not {X.dtype} of shape {X.shape}")
    for key, array, size in (("y", y, X.shape[0]), ("feature_names", names, X.shape[1])):
        if array is not None and array.shape not in ((size,), (size, 1)):
            raise UserError(f"{name}: X has shape {X.shape}, but {key} has shape {array.shape}")
    check_size(name, *X.shape)
    return _from_arrays(name, X, y, names)


def _read_bundled(name: str) -> Table:
    bunch = getattr(datasets, f"load_{name}")()
    labels = np.asarray(bunch.target_names)[bunch.target]
    return _from_arrays(name, bunch.data, labels, np.asarray(bunch.feature_names))


def _from_arrays(
    source: str,
    X: NDArray[Any],
    y: NDArray[Any] | None,
    names: NDArray[Any] | None = None,
    first: int = 1,
) -> Table:
    if not X.size:
        raise UserError(f"{source} has no data")
    if names is None:
        header = [f"feature {first + i}" for i in range(X.shape[1])]
    else:
        header = [cells.from_value(name) for name in names.ravel().tolist()]
    *header, target = column_names([*header, "label"])
    index = range(1, len(X) + 1)
    if X.dtype.kind in "US":
        frame = pd.DataFrame(X.tolist(), index, header, dtype=object).map(cells.from_value)
    else:
        frame = pd.DataFrame(X.astype(float, copy=False), index, header)
    if y is None:
        return Table(source, frame, named=names is not None)
    frame[target] = [cells.from_value(label) for label in y.ravel().tolist()]
    return Table(source, frame, named=names is not None, target=target)
