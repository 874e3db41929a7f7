"""Telling formats apart by their first bytes, and reading those that are not delimited text."""

import json
import re
import warnings
import zipfile
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.arrays import open_arrays
from streamproj.files.delimited import open_delimited
from streamproj.files.dialect import HEAD_LINES
from streamproj.files.layout import check_width, find_layout
from streamproj.files.options import Reading
from streamproj.files.source import BLOCK_CELLS, Block, Source, blocks_of, fitted, layout_facts
from streamproj.files.text import TextFile

_MOST_GROWTH = 200  # Of a workbook on unpacking. Real ones grow about tenfold.


def open_source(path: Path, reading: Reading) -> Source:
    with path.open("rb") as file:
        magic = file.read(4)
    if magic == b"PAR1":
        return _open_parquet(path)
    if magic == b"\x93NUM":
        return open_arrays(path, None)
    if magic == b"\xd0\xcf\x11\xe0":
        raise InputError("It is an old or encrypted Excel workbook. Save it as .xlsx or CSV.")
    if magic == b"PK\x03\x04":
        with zipfile.ZipFile(path) as archive:
            members, size = archive.namelist(), sum(i.file_size for i in archive.infolist())
        if all(member.endswith(".npy") for member in members):
            return open_arrays(path, members)
        if "[Content_Types].xml" not in members:
            raise InputError("It is a zip archive, but neither .xlsx nor .npz. Unpack it first.")
        if size > 2**24 + _MOST_GROWTH * path.stat().st_size:
            raise InputError(
                f"It would unpack to {size:,} bytes, over {_MOST_GROWTH} times its size."
            )
        return _open_workbook(path, reading)
    text = TextFile(path, reading)
    start = next(text.pieces(), (1, b""))[1]
    if re.match(rb"\s*\[\s*[{\[]", start):
        raise InputError("It is a JSON array. Write one object on each line (JSON Lines).")
    return (
        _open_json(text)
        if re.match(rb'(.*\n)?\s*\{\s*["}]', start)
        else open_delimited(text, reading)
    )


def _open_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    def flat(table: pa.Table) -> pa.Table:
        while any(map(pa.types.is_struct, table.schema.types)):
            table = table.flatten()
        return table

    def plain(column: pa.Array) -> pa.Array:
        if pa.types.is_duration(column.type):
            per_second = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}[column.type.unit]
            return pa.array(column.cast(pa.int64()).to_numpy(False) / per_second)
        if pa.types.is_dictionary(column.type):
            return column.dictionary_decode()
        if (
            pa.types.is_nested(column.type)
            or "binary" in str(column.type)
            or "extension" in str(column.type)
        ):
            return pa.repeat("(not a number)", len(column))
        return column

    def blocks(*_: Any) -> Iterator[Block]:
        start = 0
        with ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
            for batch in file.iter_batches(max(BLOCK_CELLS // len(names), 1)):
                columns = flat(pa.Table.from_batches([batch])).columns
                yield Block.counted([plain(column.chunk(0)) for column in columns], start)
                start += len(batch)

    with ParquetFile(path) as file:
        check_width(file.metadata.num_columns)
        names = flat(pa.Table.from_batches([], file.schema_arrow)).column_names
    return Source(names, len(names), blocks, {"format": "parquet"}, is_typed=True)


def _open_json(file: TextFile) -> Source:
    # Numbers stay text, so that they take the same path as a CSV's and epoch times stay exact.
    decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode

    def records() -> Iterator[tuple[int, dict[str, str]]]:
        for line, text in enumerate(file.lines(), 1):
            if text.strip():
                try:
                    record = decode(text)
                    if not isinstance(record, dict):
                        raise ValueError("it is another kind of value")
                    yield line, _flattened(record, "", {})
                except (ValueError, RecursionError) as error:
                    reason = getattr(error, "msg", error)
                    raise InputError(f"Line {line} is not one JSON object: {reason}.") from None

    def blocks(*_: Any) -> Iterator[Block]:
        return blocks_of((line, [row.get(name, "") for name in names]) for line, row in records())

    names: dict[str, str] = {}
    for _, record in records():  # A field may first appear on the last line.
        names.update(record)
        check_width(len(names))
    return Source(list(names), len(names), blocks, {"format": "jsonl", **file.facts})


def _flattened(
    record: dict[str, Any] | list[Any], prefix: str, cells: dict[str, str]
) -> dict[str, str]:
    for key, value in record.items() if isinstance(record, dict) else enumerate(record):
        if isinstance(value, dict | list):
            _flattened(value, f"{prefix}{key}.", cells)
        else:
            cells[f"{prefix}{key}"] = "" if value is None else str(value)
    return cells


def _open_workbook(path: Path, reading: Reading) -> Source:
    from openpyxl import load_workbook

    def sheets() -> Iterator[Any]:
        with path.open("rb") as file:
            with warnings.catch_warnings(action="ignore"):  # About styles and extensions.
                book = load_workbook(file, read_only=True, data_only=True)
            yield from book.worksheets

    def rows(sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # Writers often state them wrongly.
        return ([_cell_text(cell) for cell in row] for row in sheet.values)

    def blocks(*_: Any) -> Iterator[Block]:
        assert layout is not None
        for sheet in sheets():
            if sheet.title == titles[-1]:
                padded = enumerate((row + [""] * layout.width for row in rows(sheet)), 1)
                yield from blocks_of(fitted(islice(padded, layout.start, None), layout))

    titles, layout = [], None
    for number, sheet in enumerate(sheets()):
        titles.append(sheet.title)
        if reading.sheet is None or reading.sheet.casefold() in (
            sheet.title.casefold(),
            str(number),
        ):
            head = list(islice(rows(sheet), HEAD_LINES))
            width = max(map(len, head), default=0)
            layout = find_layout([row + [""] * (width - len(row)) for row in head], reading.header)
            if layout:
                facts = {"format": "xlsx", "sheet": sheet.title, **layout_facts(layout)}
                return Source(layout.names, layout.width, blocks, facts)
    which = f" {reading.sheet!r}" if reading.sheet else ""
    raise InputError(f"It has no sheet{which} with numbers. Its sheets are {', '.join(titles)}.")


def _cell_text(cell: Any) -> str:
    if isinstance(cell, datetime) and cell.time() == time():
        cell = cell.date()  # So that it can be joined to a column of clock times.
    return "" if cell is None else str(cell).strip()
