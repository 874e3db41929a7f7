"""Columns of cells into float64, counting what becomes missing."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.cells import Kind, kind_of, to_number
from streamproj.files.source import Block, numpy_of, table_of

_MOST_WORDS = 20
_PLAIN = r"^[-+]?(\d+([{0}]\d+)?|[{0}]\d+)([eE][-+]?\d+)?$"


def is_numeric(column: pa.Array) -> bool:
    kinds = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal)
    return any(is_kind(column.type) for is_kind in kinds)


class Numbers:
    def __init__(self, decimal: str, missing: Sequence[str], labels: Sequence[str]) -> None:
        self._decimal, self._labels = decimal, labels
        self._texts = {marker.strip().casefold(): marker for marker in missing}
        self._values: dict[float, str] = {}
        for marker in missing:
            for mark in (".", ","):
                if (value := to_number(marker.strip(), mark)) is not None:
                    self._values[value] = marker
                    break
        self.markers = Counter(dict.fromkeys(missing, 0))
        self.words: Counter[str] = Counter()

    def read(self, block: Block, columns: Sequence[int]) -> np.ndarray:
        """Return (rows, columns)."""
        table = block.table.select(columns)
        if set(table.schema.types) != {pa.float64()}:
            table = table_of([self._column(block, column) for column in columns])
        values = table.to_tensor(null_to_nan=True).to_numpy()  # Unlike to_numpy, needs no pandas.
        if not values.flags.writeable:
            values = values.copy()
        for value, marker in self._values.items():
            found = values == value
            self.markers[marker] += int(found.sum())
            values[found] = np.nan
        if (found := np.isinf(values)).any():
            self.words["inf"] += int(found.sum())
            values[found] = np.nan
        return values

    def _column(self, block: Block, column: int) -> pa.Array:
        array = block.table[column]
        if is_numeric(array) and not pa.types.is_decimal(array.type):  # Only text rounds exactly.
            return array.cast(pa.float64(), safe=False)
        with suppress(pa.ArrowInvalid):  # A status word in one column need not slow the others.
            return self._plain(array.cast(pa.string()))
        values = self._mixed(block, column)
        # Unlike pa.array, this imports no pandas.
        return pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])

    def _plain(self, text: pa.Array) -> pa.Array:
        """Raise ArrowInvalid unless each cell is blank, or a number without thousands."""
        import pyarrow.compute as pc

        if self._decimal == ",":
            text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
        return text.cast(pa.float64())

    def _mixed(self, block: Block, column: int) -> np.ndarray:
        import pyarrow.compute as pc

        text = block.text(column)
        is_plain = pc.match_substring_regex(text, _PLAIN.format(self._decimal))
        plain, others = pc.indices_nonzero(is_plain), pc.indices_nonzero(pc.invert(is_plain))
        cells, meanings = text.take(others).dictionary_encode(), []
        rows, codes = numpy_of(others), numpy_of(cells.indices)
        counts = np.bincount(codes).tolist()
        for code, cell in enumerate(cells.dictionary.to_pylist()):
            if (value := self._unusual(cell, counts[code])) is None:
                raise InputError(
                    f"{block.place(int(rows[codes == code][0]))} has {cell[:60]!r} in column "
                    f"{self._labels[column]}, which is not a number with the decimal mark "
                    f"{self._decimal!r}. Mend it, or pass --decimal, or name it with --missing."
                )
            meanings.append(value)
        values = np.full(len(text), np.nan)
        values[numpy_of(plain)] = numpy_of(self._plain(text.take(plain)))
        values[rows] = np.array(meanings)[codes]
        return values

    def _unusual(self, cell: str, count: int) -> float | None:
        if (marker := self._texts.get(cell.casefold())) is not None:
            self.markers[marker] += count
        elif (value := to_number(cell, self._decimal)) is not None:
            return value
        elif kind_of(cell) == Kind.WORD:
            has_room = cell[:60] in self.words or len(self.words) < _MOST_WORDS
            self.words[cell[:60] if has_room else "(others)"] += count
        elif cell:
            return None
        return np.nan
