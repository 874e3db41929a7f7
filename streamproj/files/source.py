"""What every format is turned into: blocks of Arrow columns that know where they came from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.layout import Layout

BLOCK_CELLS = 2**20
_PYTHON_CELLS = 2**17  # Each takes some 60 bytes as a Python string.


@dataclass(frozen=True)
class Block:
    table: pa.RecordBatch  # Blank cells are null.
    place: Callable[[int], str]  # Of a row, for messages: "Line 7".

    @classmethod
    def counted(cls, table: pa.RecordBatch, start: int) -> Self:
        """A block of a format without lines, after `start` earlier rows."""
        return cls(table, lambda row: f"Row {start + row + 1}")

    def text(self, column: int) -> pa.Array:
        import pyarrow.compute as pc  # Slow to import, and a regular CSV file needs none of it.

        return pc.utf8_trim_whitespace(self.table[column].cast(pa.string()))

    def cells(self, column: int) -> list[str]:
        return cells_of(self.table[column])

    def filled_rows(self) -> np.ndarray:
        """Tell which rows have a cell that is not blank."""
        if not all(self.table[i].null_count for i in range(self.table.num_columns)):
            return np.ones(len(self.table), bool)
        return np.any([cells.is_valid().to_numpy(False) for cells in self.table.columns], axis=0)

    def head(self, rows: int) -> "Block":
        return Block(self.table[:rows], self.place)


@dataclass(frozen=True)
class Source:
    names: list[str] | None
    width: int
    # Reads from the start. Given columns of numbers and their decimal mark, it may parse those.
    blocks: Callable[[Collection[int], str], Iterator[Block]]
    facts: dict[str, Any]
    is_typed: bool = False  # Then a row of nulls is a row of missing values, not a spacer.
    roles: dict[str, list[int]] = field(default_factory=dict)  # Targets, time and group, if marked.

    def as_written(self) -> Iterator[Block]:
        """Read from the start, and parse no numbers."""
        return self.blocks((), ".")

    @cached_property
    def first(self) -> Block:
        if not self.width or (block := next(self.as_written(), None)) is None:
            raise InputError("It has no rows of numbers.")
        return block


def cells_of(array: pa.Array) -> list[str]:
    text = array if array.type == pa.string() else array.cast(pa.string())
    return [cell.strip() if cell else "" for cell in text.to_pylist()]


def numpy_of(array: pa.Array) -> np.ndarray:
    """View numbers without nulls. Arrow's `to_numpy` would import pandas, which is slow."""
    return np.from_dlpack(array)


def table_of(columns: Sequence[pa.Array]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(columns, names=[""] * len(columns))


def layout_facts(layout: Layout) -> dict[str, Any]:
    return {"lines_skipped": layout.start - (layout.names is not None), "units": layout.units}


def fitted(
    rows: Iterable[tuple[int, list[str]]], layout: Layout
) -> Iterator[tuple[int, list[str]]]:
    """The rows that hold data, with their line numbers."""
    for line, cells in rows:
        try:
            if row := layout.fit(cells):
                yield line, row
        except ValueError as error:
            raise InputError(f"Line {line} {error}. Mend or remove that line.") from None


def blocks_of(rows: Iterable[tuple[int, list[str]]]) -> Iterator[Block]:
    """Gather numbered rows of text."""
    held: list[tuple[int, list[str]]] = []
    for row in rows:
        held.append(row)
        if len(held) * len(row[1]) >= _PYTHON_CELLS:
            yield _block(held)
            held = []
    if held:
        yield _block(held)


def _block(held: list[tuple[int, list[str]]]) -> Block:
    lines, rows = zip(*held, strict=True)
    columns = [
        pa.array([c or None for c in cells], pa.string()) for cells in zip(*rows, strict=True)
    ]
    return Block(table_of(columns), lambda row: f"Line {lines[row]}")
