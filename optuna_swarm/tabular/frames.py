"""Every table is a pandas frame here, and its ``attrs`` say how its cells are written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.data.arrays import is_frame, unmasked
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.messages import ColumnError, FileError, LimitError, Option, listing

MAX_CELLS = 100_000_000
MAX_COLUMNS = 10_000
DATE_ORDERS = ("dmy", "mdy", "ymd")

_KEYS_OF_ANY_FRAME = ["decimal", "date_order", "first_year", "not_missing", "named"]

Column: TypeAlias = "pd.Series[Any]"


@dataclass(frozen=True)
class Notation:
    """How a table's cells are written, and what else is known of it: the keys of its ``attrs``."""

    # What the user says. None leaves the matter to the cells.
    decimal: str | None = None
    date_order: str | None = None
    first_year: int | None = None
    missing: Sequence[str] = ()
    not_missing: Sequence[str] = ()
    keep_case: bool = False
    keep_wild: bool = False
    # The kind that the user chose for some columns. None drops a column.
    kinds: Mapping[str, str | None] = field(default_factory=dict)

    # What a reader found.
    read_from: str | None = None
    # "line" or "row", while the frame's index counts those of the file.
    unit: str | None = None
    separator: str | None = None
    # The decimal mark that each column had, before its text became numbers.
    decimals: Mapping[str, str] = field(default_factory=dict)
    # False if the columns' names are made up.
    named: bool = True
    # All names in the file, one on each line. It tells where the target stood.
    header: str = ""
    # The column of labels, if the format has one.
    target: str | None = None
    # Whether an absent column is a column of zeros.
    sparse: bool = False
    # A `Schema` as JSON, if that was decided on more rows than the frame has.
    schema: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        if self.date_order not in (None, *DATE_ORDERS):
            raise ValueError(f"date_order must be 'dmy', 'mdy' or 'ymd', not {self.date_order!r}.")
        year = self.first_year
        if year is not None and not (isinstance(year, Integral) and 1000 <= int(year) <= 9000):
            raise ValueError(f"first_year must be a year such as 1950, not {year!r}.")

    @classmethod
    def of(cls, attrs: Mapping[Any, Any]) -> Notation:
        """Take the known keys of a frame's ``attrs``."""
        # Other programs leave keys such as "unit" and "header" too, with meanings of their own.
        keys = [each.name for each in fields(cls)] if "read_from" in attrs else _KEYS_OF_ANY_FRAME
        known = {key: attrs[key] for key in keys if key in attrs}
        for name in known.keys() & {"missing", "not_missing"}:
            known[name] = cells.as_texts(known[name])
        return cls(**known)

    @property
    def source(self) -> str:
        """The table's name in a message."""
        return self.read_from if self.read_from and self.unit else "the table"

    def row(self, label: object) -> str:
        """Name the row that has this label in the frame's index."""
        return f"{self.unit or 'row'} {label}"

    def rows(self, labels: pd.Index[Any]) -> str:
        """Name the first few of some rows."""
        return self.row(listing(labels[:5], 5, len(labels)))

    def cell(self, column: Column, position: int | np.intp) -> str:
        """Name one cell, and quote it."""
        place = f"{self.source}, {self.row(column.index[int(position)])}, column {column.name!r}"
        return f"{place}: {cells.from_value(column.iloc[position])!r}"


def as_frame(X: Any) -> tuple[pd.DataFrame, Notation]:
    """Return any kind of table as a pandas frame with distinct names. X is not changed.

    The frame has no ``attrs``, which pandas would copy for every column that is looked at.
    """
    X = from_records(X)
    if not is_frame(X):
        matrix = X.toarray() if hasattr(X, "toarray") else np.asarray(unmasked(X))
        if matrix.ndim != 2:
            raise ColumnError(f"Expected a frame or a matrix, not {matrix.ndim}D data.")
        X = from_matrix("the table", matrix)
    elif not isinstance(X, pd.DataFrame):
        X = _from_polars(X)

    attrs = dict(X.attrs)
    frame = X.copy(deep=False)
    frame.attrs = {}
    if any(isinstance(label, str) for label in frame.columns):
        frame.columns = column_names(map(cells.from_value, frame.columns))
    else:
        frame.columns = column_names([""] * frame.shape[1])
        attrs["named"] = False
    if attrs.get("target") not in list(frame.columns):
        attrs["target"] = None
    for name, dtype in frame.dtypes.items():
        if dtype.kind not in "biuf" and not isinstance(dtype, pd.StringDtype):
            frame[name] = _with_plain_type(frame[name])
    return frame, Notation.of(attrs)


def from_records(X: Any) -> Any:
    """Return a frame for one row as a dict, a list of such, or a dict of columns; else X itself."""
    # Left to itself, pandas would turn long integers beside a None into floats.
    if isinstance(X, Mapping) and not hasattr(X, "toarray"):
        if not all(map(np.ndim, X.values())):
            return pd.DataFrame([dict(X)])
        columns = {k: pd.array(v, dtype=object) if isinstance(v, list) else v for k, v in X.items()}
        return pd.DataFrame(columns)
    if isinstance(X, list) and X and isinstance(X[0], Mapping):
        return pd.DataFrame(X, dtype=object if len(X) > 1 else None)
    return X


def from_matrix(
    source: str, X: NDArray[Any], names: Iterable[object] | None = None, first: int = 1
) -> pd.DataFrame:
    """Return a matrix as a frame. Without names, its features are numbered from ``first``."""
    if not X.size:
        raise FileError(f"{source} has no data")
    if names is None:
        header = [f"feature {first + i}" for i in range(X.shape[1])]
    else:
        header = column_names(map(cells.from_value, names))
    if X.dtype.kind in "bf":
        X = X.astype(float, copy=False)
    frame = pd.DataFrame(X.astype(object) if X.dtype.kind == "S" else X, columns=header, copy=False)
    frame.attrs["named"] = names is not None
    return frame


def _from_polars(X: Any) -> pd.DataFrame:
    """Convert column by column, since polars' own ``to_pandas`` needs pyarrow."""
    import narwhals as nw

    columns: dict[str, Any] = {}
    for series in nw.from_native(X, eager_only=True).iter_columns():
        dtype = series.dtype
        if isinstance(dtype, nw.Datetime) and dtype.time_zone:
            instants = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
            column = pd.Series(instants).dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
        elif dtype.is_float() or dtype in (nw.Datetime, nw.Date, nw.Duration):
            column = pd.Series(series.to_numpy())
        elif dtype in (nw.Categorical, nw.Enum):
            column = pd.Series(series.to_list(), dtype="category")
        else:
            column = pd.Series(series.to_list(), dtype=object)
        columns[series.name] = column
    return pd.DataFrame(columns)


def _with_plain_type(column: Column) -> Column:
    """Give numbers, dates and durations their usual types, however pandas holds them."""
    if isinstance(column.dtype, pd.ArrowDtype):
        import pyarrow as pa

        column = pa.array(column).to_pandas(date_as_object=False).set_axis(column.index)
    if isinstance(column.dtype, pd.PeriodDtype):
        return pd.Series(column.dt.to_timestamp())
    if isinstance(column.dtype, pd.CategoricalDtype):
        inner = column.dtype.categories.dtype
        return column.astype(inner) if inner.kind in "Mm" else column
    if column.dtype != object:
        return column
    content = pd.api.types.infer_dtype(column)
    if content == "decimal" and all(cell == cell.to_integral() for cell in column.dropna()):
        integers = [None if pd.isna(cell) else int(cell) for cell in column]
        return whole_numbers(pd.Series(integers, column.index, dtype=object))
    if content in ("floating", "mixed-integer-float", "decimal"):
        return pd.Series(column.to_numpy(float, na_value=np.nan), column.index)
    if content == "integer":
        return whole_numbers(column)
    return column.infer_objects() if content in ("datetime", "timedelta") else column


def whole_numbers(column: Column) -> Column:
    """Return Python's integers as 64-bit ones, with their gaps, unless they are too long."""
    try:
        return column.astype("Int64")
    except (OverflowError, TypeError):
        return column


def find_column(name: str, columns: Iterable[str]) -> str | None:
    """Return the column of this name, or else the only one that is spelled nearly like it."""
    columns = list(columns)
    if name in columns:
        return name
    matches = [column for column in columns if cells.name_key(column) == cells.name_key(name)]
    return matches[0] if len(matches) == 1 else None


def resolve_column(frame: pd.DataFrame, source: str, option: str, name: str) -> str:
    """Return the column that an option means by a name, or by a number from 1."""
    if column := find_column(name, frame.columns):
        return column
    if name.isdecimal() and 1 <= int(name) <= frame.shape[1]:
        return str(frame.columns[int(name) - 1])
    raise ColumnError(
        Option(option),
        f": {source} has no column {name!r}; "
        f"its columns are {listing(map(repr, frame.columns), 20)}",
    )


def resolve_columns(frame: pd.DataFrame, source: str, option: str, names: Any) -> list[str]:
    """As `resolve_column`, for one name or several, which commas may join."""
    found = []
    for value in cells.as_texts(names):
        parts = [value] if find_column(value, frame.columns) else value.split(",")
        found += [resolve_column(frame, source, option, part.strip()) for part in parts]
    return found


def column_names(header: Iterable[str]) -> list[str]:
    """Make a header's names single-line and distinct, and name the blank ones by position."""
    seen: Counter[str] = Counter()
    names = []
    for position, text in enumerate(header, 1):
        name = " ".join(text.split()) or f"column {position}"
        seen[name] += 1
        while seen[name] > 1:
            name = f"{name} ({seen[name]})"
            seen[name] += 1
        names.append(name)
    return names


def check_size(source: str, rows: int, columns: int) -> None:
    """Refuse a table that is past the limits, before it is built."""
    if columns > MAX_COLUMNS:
        raise LimitError(f"{source} has {columns:,} columns; the limit is {MAX_COLUMNS:,}")
    if rows * columns > MAX_CELLS:
        raise LimitError(
            f"{source} has {rows:,} rows or more of {columns:,} columns; "
            f"the limit is {MAX_CELLS:,} cells, so use a part of it"
        )
