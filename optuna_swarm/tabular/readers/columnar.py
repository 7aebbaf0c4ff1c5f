"""Parquet and Feather, whose columns have types and whose gaps are nulls."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow import dataset

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.frames import as_table
from optuna_swarm.tabular.messages import FileError, LimitError, count, first_line
from optuna_swarm.tabular.readers.base import check_bytes
from optuna_swarm.tabular.table import Table, Text, check_size


def read_columnar(name: str, path: Path, form: str, most_rows: int | None) -> Table:
    """Read a file, or a folder of parts as Spark writes it."""
    try:
        source = dataset.dataset(path, format=form, partitioning="hive")
        rows, schema = source.count_rows(), source.schema
        if most_rows and rows > most_rows:
            raise LimitError.of_rows(name, count(rows, "row"), most_rows)
        check_size(name, rows, len(schema))
        if not rows:
            raise FileError(f"{name} has no rows of data")
        batches, size = [], 0
        for batch in source.to_batches(batch_size=10_000, batch_readahead=0, use_threads=False):
            batches.append(batch)
            check_bytes(name, size := size + batch.nbytes)
        fields = [field.with_type(_plain_type(field.type)) for field in schema]
        frame = pa.Table.from_batches(batches).cast(pa.schema(fields, schema.metadata)).to_pandas()
    except pa.ArrowException as error:
        raise FileError(f"{name} is not a readable {form} file: {first_line(error)}") from None
    # Parquet keeps only categories of text. The others are named in pandas' own notes.
    for column in (schema.pandas_metadata or {}).get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(levels).reset_index(drop=True)
    table = as_table(frame)
    texts = (column.distinct()[1] for column in table.cells.values() if isinstance(column, Text))
    return replace(
        table,
        source=name,
        index=table.index + 1,
        from_frame=False,
        not_missing=cells.like_missing(text for column in texts for text in column),
        typed={column: frame.iloc[:, i] for i, column in enumerate(table.cells)},
    )


def _plain_type(stored: pa.DataType) -> pa.DataType:
    """Decimals and days would become Python objects."""
    if pa.types.is_decimal(stored):
        return pa.float64()
    return pa.timestamp("ms") if pa.types.is_date(stored) else stored
