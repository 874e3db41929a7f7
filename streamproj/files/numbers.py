"""Columns of cells into float64, counting what becomes missing."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.cells import Kind, kind_of, to_number
from streamproj.files.source import Block, table_of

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
        import pyarrow.compute as pc

        array = block.table[column]
        if array.type == pa.float64():
            return array
        if is_numeric(array) and not pa.types.is_decimal(array.type):  # Only text rounds exactly.
            return array.cast(pa.float64(), safe=False)
        text = block.text(column)
        is_plain = pc.match_substring_regex(text, _PLAIN.format(self._decimal))
        plain = pc.if_else(is_plain, text, None)
        if self._decimal == ",":
            plain = pc.replace_substring(plain, ",", ".")
        counts = pc.value_counts(text.filter(pc.invert(is_plain)))
        cells, values = counts.field("values"), []
        for cell, count in zip(cells.to_pylist(), counts.field("counts").to_pylist(), strict=True):
            if (value := self._unusual(cell, count)) is None:
                raise InputError(
                    f"{block.place(pc.index(text, cell).as_py())} has {cell[:60]!r} in column "
                    f"{self._labels[column]}, which is not a number with the decimal mark "
                    f"{self._decimal!r}. Mend it, or pass --decimal, or name it with --missing."
                )
            values.append(value)
        others = pa.array(values, pa.float64()).take(pc.index_in(text, cells))
        return pc.coalesce(plain.cast(pa.float64()), others)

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
