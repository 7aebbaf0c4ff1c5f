"""Reading a file of any format as a data frame."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from optuna_swarm.data.arrays import Floats
from optuna_swarm.tabular import cells, columns, kinds
from optuna_swarm.tabular.frames import Column, Notation, as_frame, whole_numbers
from optuna_swarm.tabular.kinds import CATEGORICAL, NUMERIC, Content, Names
from optuna_swarm.tabular.messages import FileError, Notice, Option, listing, warn_of
from optuna_swarm.tabular.read.arff import read_arff
from optuna_swarm.tabular.read.arrays import BUNDLED, read_bundled, read_libsvm, read_npz
from optuna_swarm.tabular.read.delimited import read_delimited
from optuna_swarm.tabular.read.files import COMPRESSED, Lines, Reading, check_bytes, unpacked

__all__ = ["Reading", "read_cells", "read_table", "with_numbers"]

_COLUMNAR = dict.fromkeys([".parquet", ".parq", ".pq"], "parquet")
_COLUMNAR |= dict.fromkeys([".feather", ".arrow"], "feather")
_WORKBOOKS = {".xlsx", ".xlsm"}
_OTHER_FORMATS = {".xls", ".xlsb", ".ods", ".numbers", ".json", ".jsonl", ".npy", ".mat", ".pkl"}
_OTHER_FORMATS |= {".sav", ".dta", ".h5", ".pdf", ".docx", ".db"}
_PACKED = {".7z", ".rar", ".tar", ".tgz", ".npz", *_WORKBOOKS, *_COLUMNAR, *COMPRESSED}
_LIBSVM_LINE = re.compile(
    r"(?:(?:[^\s:,;]+|\d+(?:,\d+)+)\s+)?(?:qid:\d+\s+)?(?:\d+:[-+.\w]+(?:\s+|$))+"
)


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    date_order: str | None = None,
    first_year: int | None = None,
    header: bool | None = None,
    quotes: bool | None = None,
    skip_lines: int | Iterable[int] = (),
    sheet: str | None = None,
    hidden: bool = False,
    missing: Iterable[object] | None = None,
    not_missing: Iterable[str] | None = None,
    numeric: Names = None,
    categorical: Names = None,
    drop: Names = None,
    keep_case: bool = False,
    keep_wild: bool = False,
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet, Feather, ARFF, LIBSVM or npz file as ``optuna-swarm`` does.

    No option is needed until a `TableError` asks for it. The options about cells stay in the
    frame's ``attrs``, from which an estimator or a `TableEncoder` takes them into its model.

    Parameters
    ----------
    path : str or path
        A file, or "breast_cancer", "digits", "iris" or "wine". Text may be compressed.
    encoding : str, default="utf-8"
        The text's encoding, such as "cp1252" or "utf-16".
    separator : str, optional
        The one character between cells. By default it is found.
    decimal : {".", ","}, optional
        The decimal mark, if the numbers are all like 1,234 and could have decimals or thousands.
    date_order : {"dmy", "mdy", "ymd"}, optional
        How to read dates such as 01/02/03.
    first_year : int, optional
        The earliest year that a two-digit year can mean.
    header : bool, optional
        Whether the table's first row holds column names.
    quotes : bool, optional
        False if double quotes are plain text; True if a quoted cell may hold what looks like rows.
    skip_lines : int or list of int
        The numbers, from 1, of lines or spreadsheet rows to ignore.
    sheet : str, optional
        The name of a workbook's sheet. By default it is the first visible one that holds a table.
    hidden : bool, default=False
        Whether to read a sheet's hidden rows and columns.
    missing : list of str, optional
        Further marks of a missing value, such as "unknown" or "-1".
    not_missing : list of str, optional
        Words such as "null" that are labels or categories in this file.
    numeric, categorical, drop : list of str, optional
        Columns to read as numbers, to read as text, and to leave out.
    keep_case, keep_wild : bool, default=False
        As for `TableEncoder`, and for the labels too.

    Returns
    -------
    pandas.DataFrame
        Numbers and text, with NaN where missing; Parquet and Feather keep their own types.
        ``attrs["notices"]`` says what was skipped, and ``attrs["target"]`` names the column of
        labels if the format has one.

    Examples
    --------
    >>> read_table("iris").shape
    (150, 5)
    """
    if separator is not None and len(separator) != 1:
        raise ValueError(f"separator must be one character, not {separator!r}.")
    lines = [skip_lines] if isinstance(skip_lines, int) else skip_lines
    reading = Reading(
        encoding=encoding,
        separator=separator,
        header=header,
        quotes=quotes,
        skip_lines=[range(line, line + 1) for line in lines],
        sheet=sheet,
        hidden=hidden,
        decimal=decimal,
        date_order=date_order,
        first_year=first_year,
        missing=cells.as_texts(missing),
    )
    notices: list[Notice] = []
    frame = read_cells(path, reading, notices)
    frame.attrs["not_missing"] = [*cells.as_texts(not_missing), *frame.attrs["not_missing"]]
    frame.attrs |= {"keep_case": keep_case, "keep_wild": keep_wild}
    chosen = kinds.chosen_kinds(
        frame, frame.attrs["read_from"], notices, numeric, categorical, drop
    )
    frame = frame[[name for name in frame.columns if chosen.get(name, True)]]

    has_types = _columnar_format(Path(path)) is not None
    unchosen = [name for name in frame.columns if name not in chosen]
    frame = with_numbers(frame, chosen, notices, skip=unchosen if has_types else ())
    attrs = frame.attrs
    frame, notation = as_frame(frame)
    for name in frame.columns:
        column = frame[name]
        if chosen.get(name) == CATEGORICAL:
            frame[name] = _as_text(column, notation).astype("category")
        elif has_types and notation.missing and name not in chosen:
            codes, texts = columns.distinct_texts(column, notation.missing)
            frame[name] = column.mask(np.array([not text for text in texts])[codes])
        elif not has_types and column.dtype.kind == "O":
            text = _as_text(column, notation)
            frame[name] = text.astype("category") if column.dtype == "category" else text

    frame = frame.reset_index(drop=True)
    frame.attrs = attrs | {
        "unit": None,
        "kinds": {name: kind for name, kind in chosen.items() if kind},
        "notices": [str(notice) for notice in notices],
    }
    warn_of(notices)
    return frame


def read_cells(
    file: str | os.PathLike[str],
    reading: Reading,
    notices: list[Notice],
    known: Collection[str] = (),
    most_rows: int | None = None,
) -> pd.DataFrame:
    """Return a file's cells as they are written or, where the format has types, as they are stored.

    The index holds each row's line or number in the file, and ``attrs`` the keys of `Notation`.
    ``known`` holds the column names to expect, if any. A file with far more than ``most_rows``
    rows is refused before it is parsed.
    """
    options = ("decimal", "date_order", "first_year", "missing")
    told = {option: getattr(reading, option) for option in options}
    Notation.of(told)  # It refuses wrong values, before the file is read.
    name = os.fspath(file)
    try:
        frame = _read_format(name, Path(file).expanduser(), reading, notices, known, most_rows)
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
    defaults = {"read_from": name, "unit": "row", "named": True, "target": None, "not_missing": []}
    frame.attrs = defaults | frame.attrs | told | {"header": "\n".join(frame.columns)}
    return frame


def with_numbers(
    frame: pd.DataFrame,
    chosen: Mapping[str, str | None],
    notices: list[Notice],
    skip: Collection[str] = (),
) -> pd.DataFrame:
    """Return a frame of `read_cells` in which the columns of numbers have the type of numbers."""
    attrs = frame.attrs
    frame, notation = as_frame(frame)

    def holds_numbers(name: str) -> bool:
        if name in chosen:
            return chosen[name] == NUMERIC
        return kinds.content(frame[name], notation) in (Content.NUMBERS, Content.EMPTY)

    names = [name for name in frame.columns if name not in skip and holds_numbers(name)]
    marks = columns.decimal_marks(frame, names, notation, {})
    typed = dict(frame.items())
    for name in names:
        values = columns.to_numbers(frame[name], marks[name], notation, notices)
        typed[name] = _as_numbers(frame[name], values)
    frame = pd.DataFrame(typed)
    frame.attrs = attrs | {"decimals": {name: mark for name, mark in marks.items() if mark}}
    return frame


def _as_numbers(column: Column, values: Floats) -> Column:
    """Return the values as integers if all are whole. Long ones keep all their digits."""
    numbers = pd.Series(values, column.index)
    is_long = numbers.abs() >= cells.LARGEST_EXACT_INTEGER
    if not is_long.any():
        return numbers if (values % 1).any() else numbers.astype(np.int64)
    texts = column.astype(object).map(cells.from_value).where(numbers.notna())
    if not texts.dropna().str.fullmatch(r"-?\d+").all():
        return numbers
    integers = [None if pd.isna(text) else int(text) for text in texts]
    whole = whole_numbers(pd.Series(integers, column.index, dtype=object))
    return texts if whole.dtype == object else whole


def _as_text(column: Column, notation: Notation) -> Column:
    """Return the cells without their padding, and with NaN for every mark of a missing value."""
    codes, texts = columns.distinct_texts(column)
    is_gap = columns.to_categories(column, notation, []).keys == ""
    values: Any = np.where(is_gap, np.nan, np.array(texts, dtype=object)[codes])
    return pd.Series(values, column.index)


def _columnar_format(path: Path) -> str | None:
    # In a name such as data.parquet.gzip, the compression is inside the file.
    inner = Path(path.stem) if path.suffix.lower() in COMPRESSED else path
    return _COLUMNAR.get(inner.suffix.lower())


def _read_format(
    name: str,
    path: Path,
    reading: Reading,
    notices: list[Notice],
    known: Collection[str],
    most_rows: int | None,
) -> pd.DataFrame:
    if name in BUNDLED and not path.is_file():
        return read_bundled(name)
    check_bytes(name, path.stat().st_size, verb="is")
    # The readers of these two formats are slow to import.
    if form := _columnar_format(path):
        from optuna_swarm.tabular.read.columnar import read_columnar

        return read_columnar(name, path, form, most_rows)
    if path.suffix.lower() in _WORKBOOKS:
        from optuna_swarm.tabular.read.workbook import read_workbook

        return read_workbook(name, path, reading, notices, known)
    if path.suffix.lower() == ".npz":
        return read_npz(name, path)

    with unpacked(name, path) as (suffix, file):
        if suffix in _PACKED:
            raise FileError(f"{name} is an archive that is not read: unpack it first")
        if suffix in _OTHER_FORMATS:
            raise FileError(f"{name}: {suffix} files are not read; save the table as CSV or xlsx")
        lines = Lines(name, file, reading, most_rows)
    content = (line for _, line in lines.numbered() if not line.lstrip().startswith(("#", "%")))
    head = [line[:1_000_000].partition("#")[0].strip() for line in islice(content, 10)]
    if suffix == ".arff" or any(line.lower().startswith("@relation") for line in head):
        return read_arff(name, lines, notices)
    pairs = [line for line in head if len(line.split()) > 1 or ":" in line]
    if suffix in (".libsvm", ".svm") or (pairs and _LIBSVM_LINE.fullmatch(pairs[0])):
        return read_libsvm(name, lines)
    return read_delimited(name, lines, reading, notices, known)
