"""Parquet and Feather, whose columns have types and whose gaps are nulls."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute, dataset, parquet

from optuna_swarm.tabular import cells
from optuna_swarm.tabular.columns import holds_text
from optuna_swarm.tabular.frames import check_size, column_names, whole_numbers
from optuna_swarm.tabular.messages import FileError, LimitError, count, first_line
from optuna_swarm.tabular.read.files import check_bytes

_BATCH_ROWS = 1_000_000
# Text that is stored as differences cannot be measured before it is unpacked, so fewer rows are.
_DELTA_BATCH_ROWS = 64
_PARQUET_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "BYTE_ARRAY": 4, "INT96": 12}
# The first four bytes of data that LZ4 or Zstandard has compressed, as a little-endian number.
_COMPRESSION_MAGICS = [0x184D2204, 0xFD2FB528]
_LARGEST_COMPRESSION = 100_000


def read_columnar(name: str, path: Path, form: str, most_rows: int | None) -> pd.DataFrame:
    """Read a file, or a folder of parts as Spark writes it."""
    try:
        source = _open(path, form)
        n_rows = source.count_rows()
        if most_rows and n_rows > most_rows:
            raise LimitError.of_rows(name, count(n_rows, "row"), most_rows)
        check_size(name, n_rows, len(source.schema))
        if not n_rows:
            raise FileError(f"{name} has no rows of data")
        total = 0
        for file in source.files:
            for size in _parquet_sizes(file) if form == "parquet" else _feather_sizes(file):
                total += size
                check_bytes(name, total)
        frame = _to_pandas(source.to_table(use_threads=False))
    except pa.ArrowException as error:
        raise FileError(f"{name} is not a readable {form} file: {first_line(error)}") from None

    levels = [level for level in frame.index.names if level is not None and level not in frame]
    frame = frame.reset_index(levels)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    named = any(isinstance(label, str) for label in frame.columns)
    frame.columns = column_names(
        cells.from_value(label) if named else "" for label in frame.columns
    )
    # Only a null is a gap here, so words such as "NA" are values.
    texts = [column for _, column in frame.items() if holds_text(column)]
    words = (text.strip() for column in texts for text in column.dropna().unique())
    frame.attrs = {"named": named, "not_missing": cells.like_missing(words)}
    return frame


def _open(path: Path, form: str) -> dataset.Dataset:
    """Open a file, or all parts in a folder with all the columns that any of them has.

    Folders such as year=2020 make a column only if they lie within the one that is read, and the
    parts do not store that column themselves.
    """
    parts = dataset.dataset(path, format=form)
    if not path.is_dir():
        return parts
    schemas = [parts.schema, *(fragment.physical_schema for fragment in parts.get_fragments())]
    schema = pa.unify_schemas(schemas, promote_options="permissive")
    folders = {
        name for file in parts.files for name in Path(os.path.relpath(file, path)).parts[:-1]
    }
    keys = {name.partition("=")[0] for name in folders if "=" in name}
    if keys <= set(schema.names):
        return dataset.dataset(path, schema, format=form)
    with_keys = dataset.dataset(path, format=form, partitioning="hive").schema
    schema = pa.unify_schemas([schema, with_keys], promote_options="permissive")
    return dataset.dataset(path, schema, format=form, partitioning="hive")


def _parquet_sizes(file: str) -> Iterator[int]:
    """Yield parts of the size that a file has once unpacked, without taking that memory."""
    metadata = parquet.read_metadata(file)
    stored_text: Counter[str] = Counter()
    delta_coded = set()
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for i in range(group.num_columns):
            chunk = group.column(i)
            width = metadata.schema.column(i).length or _PARQUET_WIDTHS.get(chunk.physical_type, 8)
            yield max(chunk.num_values * width, chunk.total_uncompressed_size)
            if chunk.physical_type == "BYTE_ARRAY":
                stored_text[chunk.path_in_schema] += chunk.total_uncompressed_size
                if any(encoding.startswith("DELTA") for encoding in chunk.encodings):
                    delta_coded.add(chunk.path_in_schema)

    # A text may be stored once for all the rows that have it. Read as a dictionary, it stays so.
    with parquet.ParquetFile(
        file, read_dictionary=list(stored_text.keys() - delta_coded)
    ) as reader:
        for column, stored_size in stored_text.items():
            yield -stored_size  # The column's real size takes its place.
            batch_rows = _DELTA_BATCH_ROWS if column in delta_coded else _BATCH_ROWS
            for batch in reader.iter_batches(batch_rows, columns=[column], use_threads=False):
                yield sum(map(_expanded_size, batch.columns))


def _expanded_size(array: pa.Array) -> int:
    """Return the bytes of an array in which every row has its own copy of its text."""
    if pa.types.is_dictionary(array.type):
        lengths = compute.binary_length(array.dictionary).take(array.indices)
        return int(compute.sum(lengths).as_py() or 0)
    if pa.types.is_struct(array.type):
        return sum(map(_expanded_size, array.flatten()))
    return _expanded_size(array.values) if pa.types.is_nested(array.type) else int(array.nbytes)


def _feather_sizes(file: str) -> Iterator[int]:
    """Yield the file's size, and that of each compressed buffer in it once unpacked.

    pyarrow tells those only by unpacking. In the file, each stands in the 8 bytes before its data.
    """
    size = Path(file).stat().st_size
    words = np.memmap(file, "<i8", mode="r", shape=size // 8)
    is_before_data = np.isin(words.view("<u4")[2::2], _COMPRESSION_MAGICS)
    sizes = words[:-1][is_before_data]
    compressed = sizes[(sizes > 0) & (sizes < _LARGEST_COMPRESSION * size)]
    yield max(size, int(compressed.sum()))


def _to_pandas(table: pa.Table) -> pd.DataFrame:
    """Convert decimals to floats and days to datetimes. Long whole numbers keep their digits."""
    fields = [field.with_type(_plain_type(field.type)) for field in table.schema]
    frame: pd.DataFrame = table.cast(pa.schema(fields, table.schema.metadata)).to_pandas()
    for field, column in zip(table.schema, table.columns, strict=True):
        is_whole = pa.types.is_integer(field.type) or getattr(field.type, "scale", None) == 0
        values = frame.get(field.name)
        if not (is_whole and isinstance(values, pd.Series) and values.dtype.kind == "f"):
            continue
        if values.abs().max() >= cells.LARGEST_EXACT_INTEGER:
            integers = [None if value is None else int(value) for value in column.to_pylist()]
            frame[field.name] = whole_numbers(pd.Series(integers, frame.index, dtype=object))
    # Parquet keeps only categories of text. The others are named in pandas' own notes.
    for column in (table.schema.pandas_metadata or {}).get("columns", []):
        if column["pandas_type"] == "categorical" and column["name"] in frame:
            frame[column["name"]] = frame[column["name"]].astype("category")
    return frame


def _plain_type(stored: pa.DataType) -> pa.DataType:
    if pa.types.is_decimal(stored):
        return pa.float64()
    return pa.timestamp("ms") if pa.types.is_date(stored) else stored
