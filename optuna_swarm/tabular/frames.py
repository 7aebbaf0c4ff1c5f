"""Between a `Table` and the frames of pandas and polars."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from optuna_swarm.data.arrays import is_frame, unmasked
from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.kinds import NUMERIC, Content, content
from optuna_swarm.tabular.messages import ColumnError, FileError
from optuna_swarm.tabular.table import Floats, Table, Text, column_names

SOURCE = "the table"


def from_records(X: Any) -> Any:
    """Return a frame for one row as a dict, a list of such, or a dict of columns; else X itself."""
    if isinstance(X, Mapping) and not sparse.issparse(X):
        return pd.DataFrame(dict(X) if all(map(np.ndim, X.values())) else [dict(X)])
    return pd.DataFrame(X) if isinstance(X, list) and X and isinstance(X[0], Mapping) else X


def as_table(X: Any) -> Table:
    """Return a frame or a matrix as a table. It is not changed."""
    X = from_records(X)
    if not is_frame(X):
        matrix = X.toarray() if sparse.issparse(X) else np.asarray(unmasked(X))
        if matrix.ndim != 2:
            raise ColumnError(f"Expected a frame or a matrix, not {matrix.ndim}D data.")
        return replace(from_arrays(SOURCE, matrix), index=np.arange(len(matrix)))
    if not isinstance(X, pd.DataFrame):
        X = pd.DataFrame({name: _from_polars(X[name]) for name in X.columns})
    named = any(isinstance(label, str) for label in X.columns)
    names = column_names(cells.from_value(label) if named else "" for label in X.columns)
    series = {name: X.iloc[:, i] for i, name in enumerate(names)}
    target = X.attrs.get("target")
    return Table(
        SOURCE,
        {name: _cells(column) for name, column in series.items()},
        X.index.to_numpy(),
        named=named and X.attrs.get("named", True),
        target=target if target in series else None,
        nominal=frozenset(n for n in names if isinstance(series[n].dtype, pd.CategoricalDtype)),
        sparse=X.attrs.get("sparse", False),
        from_frame=True,
        not_missing=tuple(X.attrs.get("not_missing", ())),
    )


def from_arrays(
    source: str,
    X: NDArray[Any],
    y: NDArray[Any] | None = None,
    names: NDArray[Any] | None = None,
    first: int = 1,
) -> Table:
    """Return a matrix as a table, with the labels as a last column."""
    if not X.size:
        raise FileError(f"{source} has no data")
    if names is None:
        header = [f"feature {first + i}" for i in range(X.shape[1])]
    else:
        header = [cells.from_value(name) for name in names.ravel().tolist()]
    *header, target = column_names([*header, "label"])
    columns: dict[str, Text | Floats] = {
        name: column.astype(float, copy=False) if X.dtype.kind in "biuf" else Text.of(column)
        for name, column in zip(header, X.T, strict=True)
    }
    table = Table(source, columns, np.arange(1, len(X) + 1), named=names is not None)
    if y is None:
        return table
    columns[target] = y.ravel().astype(float) if y.dtype.kind == "f" else Text.of(y.ravel())
    return replace(table, target=target)


def as_frame(source: Columns, chosen: Mapping[str, str | None]) -> pd.DataFrame:
    """Return columns of numbers as numbers and the others as text, with NaN where missing."""
    table = source.table
    kinds = {name: chosen.get(name, "") for name in table.columns}
    frame = pd.DataFrame({n: _values(source, n, k) for n, k in kinds.items() if k is not None})
    notices = [str(notice) for notice in table.notices]
    frame.attrs = {"notices": notices, "target": table.target}
    frame.attrs |= {"named": table.named, "sparse": table.sparse}
    return frame


def _from_polars(column: Any) -> Any:
    """Convert without pyarrow, which polars' own ``to_pandas`` needs."""
    if column.dtype.is_numeric():
        return column.cast(float).to_numpy()
    is_category = type(column.dtype).__name__ in ("Categorical", "Enum")
    return pd.Series(column.to_list(), dtype="category" if is_category else object)


def _cells(column: pd.Series[Any]) -> Text | Floats:
    if column.dtype.kind in "iuf":
        values = column.to_numpy(float, na_value=np.nan)
        if column.dtype.kind == "f" or not (np.abs(values) > 2**53).any():
            return values
    try:
        return Text.of(column)
    except TypeError:  # Lists and dicts cannot be hashed.
        return Text.of(column.map(str, na_action="ignore"))


def _values(source: Columns, name: str, kind: str) -> Any:
    if kind == NUMERIC or (not kind and content(source, name) in (Content.NUMBERS, Content.EMPTY)):
        numbers = source.numbers(name, may_retype=True)
        is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
        return numbers.astype(np.int64) if is_whole else numbers
    found = source.categories(name, quiet=True)
    codes, texts = source.texts(name)
    values = np.where(found.keys == "", np.nan, np.array(texts, dtype=object)[codes])
    return pd.Categorical(values) if kind or name in source.table.nominal else values
