"""A file's time column: the order of its days and months, and its daylight saving."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.cells import Kind, kind_of
from streamproj.files.source import Block, Source, numpy_of
from streamproj.files.times import in_nanoseconds, possible_orders, read_clocks, spelling, to_utc

# As epoch numbers, these would fall in 1970 or after 2500.
COMPACT = re.compile(r"((?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)(\d{6})?")


@dataclass
class _Repeat:
    """Consecutive rows within an hour that the clocks show twice."""

    complaint: str
    last: np.datetime64
    tags: set[Any] = field(default_factory=set)  # Seen at the last time.
    steps_back: int = 0


class Clock:
    """Reads blocks in order, since only the order tells a repeated hour's two passes apart."""

    def __init__(self, columns: Sequence[int], timezone: str, date_order: str | None) -> None:
        self._columns, self._timezone, self._order = columns, timezone, date_order
        self._repeat: _Repeat | None = None

    def texts(self, block: Block) -> list[str]:
        texts, *clocks = (block.cells(column) for column in self._columns)
        example = next(filter(None, texts), "")
        if clocks:  # A date may come with a needless midnight, as Parquet's and pandas' do.
            days = (
                (re.sub(r"[ T]00:00:00[.0]*$", "", t) for t in texts) if ":" in example else texts
            )
            pairs = zip(days, clocks[0], strict=True)
            return [f"{day} {clock}" if day and clock else "" for day, clock in pairs]
        if COMPACT.fullmatch(example):
            return [f"{m[1]}T{m[2] or '00'}" if (m := COMPACT.fullmatch(t)) else t for t in texts]
        if kind_of(example) == Kind.NUMBER:
            return [text.replace(",", ".") for text in texts]
        return texts

    def find_order(self, source: Source) -> str | None:
        """Read on until only one order of day and month fits the dates."""
        match = next(filter(None, map(spelling, self.texts(source.first.head(100)))), None)
        orders: Sequence[str] = possible_orders(match) if match else ()
        doubt = None
        for block in source.as_written() if orders else ():
            texts = self.texts(block)
            times = {order: read_clocks(texts, order)[0] for order in orders}
            faults = {order: np.isnat(times[order]).sum() for order in orders}
            orders = [order for order in orders if faults[order] == min(faults.values())]
            if len(orders) == 1:
                return orders[0]
            differs = times[orders[0]].view(np.int64) != times[orders[-1]].view(np.int64)
            if doubt is None and differs.any():
                doubt = f"{block.place(row := int(differs.argmax()))} has the date {texts[row]!r}"
        if doubt:
            raise InputError(
                f"{doubt}, and no date in the file shows whether the day or the month comes first. "
                f"Pass --date-order {' or '.join(orders)}."
            )
        return orders[0] if orders else None

    def read(self, block: Block, tags: np.ndarray | None, values: np.ndarray) -> np.ndarray:
        """Return UTC; NaT only where a row has neither a time nor values."""
        times, is_local = self._as_written(block)
        early, late = to_utc(times, is_local, self._timezone)
        if len(faults := np.flatnonzero(np.isnat(early))):
            parts = [block.cells(column) for column in self._columns]
            for row in faults.tolist():
                text = " ".join(part[row] for part in parts).strip()
                if not np.isnat(times[row]):
                    raise InputError(self._complaint(block, row, "skip"))
                if text or not np.isnan(values[row]).all():
                    raise InputError(
                        f"{block.place(row)} has {repr(text[:60]) if text else 'nothing'} for its "
                        "time. Mend or remove it, or pass --time or --date-order."
                    )
        is_repeated = early < late
        if self._repeat is None and not is_repeated.any():
            return early
        for row in np.flatnonzero(~np.isnat(early)).tolist():
            tag = None if tags is None else tags[row]
            if is_repeated[row]:
                if self._is_second_pass(block, row, early[row], tag):
                    early[row] = late[row]
            elif self._repeat:
                self.finish(
                    runs_backwards=tag in self._repeat.tags and early[row] < self._repeat.last
                )
        return early

    def finish(self, runs_backwards: bool = False) -> None:
        """Refuse a repeated hour unless its rows stepped back exactly once."""
        if self._repeat and (runs_backwards or self._repeat.steps_back != 1):
            raise InputError(self._repeat.complaint)
        self._repeat = None

    def _as_written(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        first, *clocks = (block.table[column] for column in self._columns)
        if clocks or first.null_count or not pa.types.is_timestamp(first.type):
            return read_clocks(self.texts(block), self._order)
        stamps = numpy_of(first.view(pa.int64()))
        return in_nanoseconds(stamps, first.type.unit), np.full(len(stamps), not first.type.tz)

    def _is_second_pass(self, block: Block, row: int, time: np.datetime64, tag: Any) -> bool:
        repeat = self._repeat = self._repeat or _Repeat(self._complaint(block, row, "repeat"), time)
        if time < repeat.last or (time == repeat.last and tag in repeat.tags):
            repeat.steps_back += 1
            repeat.tags.clear()
        elif time > repeat.last:
            repeat.tags.clear()
        repeat.last = time
        repeat.tags.add(tag)
        return repeat.steps_back > 0

    def _complaint(self, block: Block, row: int, verb: str) -> str:
        return (
            f"{block.place(row)} has the time {self.texts(block)[row]!r}, which clocks in "
            f"{self._timezone} {verb} for daylight saving, and row order does not settle it. "
            "Export times with offsets, or pass a fixed --timezone such as Etc/GMT-1 (UTC+1)."
        )
