"""What every format is turned into: blocks of Arrow columns that know where they came from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
import pyarrow.compute as pc

from streamproj.errors import InputError
from streamproj.files.layout import Layout

BLOCK_CELLS = 2**20
_PYTHON_CELLS = 2**17  # Each takes some 60 bytes as a Python string.


@dataclass(frozen=True)
class Block:
    columns: Sequence[pa.Array]  # Blank cells are null.
    place: Callable[[int], str]  # Of a row, for messages: "Line 7".

    @classmethod
    def counted(cls, columns: Sequence[pa.Array], start: int) -> Self:
        """A block of a format without lines, after `start` earlier rows."""
        return cls(columns, lambda row: f"Row {start + row + 1}")

    def __len__(self) -> int:
        return len(self.columns[0])

    def text(self, column: int) -> pa.Array:
        return pc.utf8_trim_whitespace(self.columns[column].cast(pa.string()))

    def cells(self, column: int) -> list[str]:
        return [cell or "" for cell in self.text(column).to_pylist()]


@dataclass(frozen=True)
class Source:
    names: list[str] | None
    width: int
    # Reads from the start. Given columns of numbers and their decimal mark, it may parse those.
    blocks: Callable[[Collection[int], str], Iterator[Block]]
    facts: dict[str, Any]
    is_typed: bool = False  # Then a row of nulls is a row of missing values, not a spacer.
    roles: dict[str, list[int]] = field(default_factory=dict)  # Targets, time and group, if marked.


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
    return Block(columns, lambda row: f"Line {lines[row]}")
