"""Parquet files, with structs as dotted names and durations as seconds."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow.parquet import ParquetFile, read_metadata

from streamproj.files.layout import check_width
from streamproj.files.source import BLOCK_CELLS, Block, Source, table_of

_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


def open_parquet(path: Path) -> Source:
    metadata = read_metadata(path)
    check_width(metadata.num_columns)
    schema = metadata.schema.to_arrow_schema()
    flat = _flat(pa.Table.from_batches([], schema)).schema
    is_plain = all(pa.types.is_primitive(t) and not pa.types.is_duration(t) for t in schema.types)

    def blocks(*_: Any) -> Iterator[Block]:
        start = 0
        with ParquetFile(path, metadata=metadata, buffer_size=2**16, pre_buffer=False) as file:
            # With threads, each column of each block is a task, which costs more than it gains.
            for batch in file.iter_batches(max(BLOCK_CELLS // len(flat), 1), use_threads=False):
                yield Block.counted(batch if is_plain else _plain_table(batch), start)
                start += len(batch)

    return Source(flat.names, len(flat), blocks, {"format": "parquet"}, is_typed=True)


def _flat(table: pa.Table) -> pa.Table:
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def _plain_table(batch: pa.RecordBatch) -> pa.RecordBatch:
    columns = _flat(pa.Table.from_batches([batch])).columns
    return table_of([_plain(column.chunk(0)) for column in columns])


def _plain(column: pa.Array) -> pa.Array:
    kind = column.type
    if pa.types.is_duration(kind):
        return pa.array(column.cast(pa.int64()).to_numpy(False) / _PER_SECOND[kind.unit])
    if pa.types.is_dictionary(kind):
        return column.dictionary_decode()
    if pa.types.is_nested(kind) or "binary" in str(kind) or "extension" in str(kind):
        return pa.repeat("(not a number)", len(column))
    return column
