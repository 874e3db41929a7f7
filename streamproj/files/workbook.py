"""The sheet of an .xlsx workbook that holds the table."""

import warnings
from collections.abc import Iterator
from datetime import datetime, time
from itertools import islice
from pathlib import Path
from typing import Any

from openpyxl import load_workbook

from streamproj.errors import InputError
from streamproj.files.dialect import HEAD_LINES
from streamproj.files.layout import find_layout
from streamproj.files.options import Reading
from streamproj.files.source import Block, Source, blocks_of, fitted, layout_facts


def open_workbook(path: Path, reading: Reading) -> Source:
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
