"""The command's reader, for programs."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import Columns
from optuna_swarm.tabular.frames import as_frame
from optuna_swarm.tabular.kinds import Names, chosen_kinds
from optuna_swarm.tabular.messages import warn_of
from optuna_swarm.tabular.readers import Reading, read_file


def read_table(
    path: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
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
) -> pd.DataFrame:
    """Read a CSV, TSV, xlsx, Parquet, Feather, ARFF, LIBSVM or npz file as ``optuna-swarm`` does.

    No option is needed until a `TableError` asks for it.

    Parameters
    ----------
    path : str or path
        A file, or "breast_cancer", "digits", "iris" or "wine". Text may be compressed.
    encoding : str, default="utf-8"
    separator : str, optional
        One character.
    decimal : {".", ","}, optional
    header : bool, optional
        Whether the table's first row holds column names.
    quotes : bool, optional
        False if double quotes are plain text; True if a quoted cell may hold what looks like rows.
    skip_lines : int or list of int
        The numbers, from 1, of lines or spreadsheet rows to ignore.
    sheet : str, optional
        By default the first visible one that holds a table.
    hidden : bool, default=False
        Whether to read a sheet's hidden rows and columns.
    missing, not_missing : list of str, optional
        Further marks of a missing value; words such as "null" that are none.
    numeric, categorical, drop : list of str, optional
        Columns to read as numbers, to read as text, and to leave out.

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
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator is not None and len(separator) != 1:
        raise ValueError(f"separator must be one character, not {separator!r}.")
    lines = [skip_lines] if isinstance(skip_lines, int) else skip_lines
    spans = [range(line, line + 1) for line in lines]
    table = read_file(
        path, Reading(encoding, separator, decimal, header, quotes, spans, sheet, hidden)
    )
    words = [*cells.marks(not_missing), *table.not_missing]
    source = Columns(table, decimal, cells.marks(missing), words)
    chosen = chosen_kinds(table, numeric, categorical, drop)
    frame = as_frame(source, dict.fromkeys(table.typed) | chosen)
    attrs = frame.attrs | {"not_missing": words}
    if table.typed:
        kept = [name for name in table.columns if chosen.get(name, True)]
        frame = pd.DataFrame({n: frame[n] if n in chosen else _stored(source, n) for n in kept})
    frame.attrs = attrs
    warn_of(table.notices)
    return frame


def _stored(source: Columns, name: str) -> pd.Series[Any]:
    """Return a column in its stored type, with gaps for the user's marks of a missing value."""
    column = source.table.typed[name]
    if not source.missing:
        return column
    codes, texts = source.texts(name)
    return column.mask(np.array([not text for text in texts])[codes])
