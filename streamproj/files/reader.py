"""A file of any format as batches of numbers, with an account of how it was understood."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from streamproj.errors import InputError
from streamproj.files.clock import Clock
from streamproj.files.columns import find_columns
from streamproj.files.formats import open_source
from streamproj.files.historian import is_good
from streamproj.files.numbers import Numbers
from streamproj.files.options import DATE_ORDERS, Reading
from streamproj.files.source import Block
from streamproj.files.summary import summarise
from streamproj.files.times import check_timezone

# What the libraries raise for a damaged file. A workbook's broken XML is a SyntaxError.
_DAMAGE = (OSError, EOFError, ValueError, SyntaxError, zlib.error, zipfile.BadZipFile)


@dataclass(frozen=True, eq=False)
class Batch:
    values: np.ndarray  # (rows, width), float64
    time: np.ndarray | None = None  # datetime64[ns] in UTC, never NaT
    group: np.ndarray | None = None  # float64 or text
    tag: np.ndarray | None = None  # Text, in a historian's export.


def read_file(path: str | os.PathLike[str], reading: Reading) -> "FileTable":
    if "://" in os.fspath(path):
        raise InputError("Files to import must be on a local or mounted path.")
    check_timezone(reading.timezone)
    if reading.date_order not in (None, *DATE_ORDERS):
        raise InputError(f"--date-order is one of {', '.join(DATE_ORDERS)}.")
    with _naming(Path(path)):
        return FileTable(Path(path), reading)


class FileTable:
    def __init__(self, path: Path, reading: Reading) -> None:
        self._path, self._reading = path, reading
        self._source = source = open_source(path, reading)
        self._columns = columns = find_columns(source, reading)
        self._labels = [
            name or str(i) for i, name in enumerate(source.names or [""] * source.width)
        ]
        self._order = reading.date_order
        if columns.time and self._order is None:
            self._order = self._clock().find_order(source)
        self._start_counts()

        self.names = self._named(columns.values) if source.names else None
        self.width = len(columns.values)
        marked = source.roles.get("targets", ())
        self.targets = [i for i, column in enumerate(columns.values) if column in marked]
        self.empty = {i for i, column in enumerate(columns.values) if column in columns.empty}
        self.has_time = bool(columns.time)
        self.is_long = columns.tag is not None

    def batches(self) -> Iterator[Batch]:
        self._start_counts()
        clock = self._clock()
        with _naming(self._path):
            for block in self._source.blocks(set(self._columns.values), self._columns.decimal):
                batch = self._batch(block, clock)
                self._rows += len(batch.values)
                if len(batch.values):
                    yield batch
            clock.finish()

    def understood(self) -> dict[str, Any]:
        """The counts are those of the batches read so far."""
        columns = self._columns
        return self._source.facts | {
            "rows": self._rows,
            "columns": self.width,
            "header": self.names is not None,
            "decimal": columns.decimal,
            "time_columns": self._named(columns.time),
            "time_example": columns.time_example,
            "date_order": self._order,
            "timezone": self._reading.timezone,
            "group_column": None if columns.group is None else self._labels[columns.group],
            "tag_column": None if columns.tag is None else self._labels[columns.tag],
            "text_columns": self._named(columns.text),
            "empty_columns": self._named(columns.empty),
            "index_columns": self._named(columns.index),
            "missing_markers": dict(self._numbers.markers),
            "status_words": dict(self._numbers.words.most_common()),
            "bad_quality": self._bad_quality,
        }

    def summary(self) -> list[str]:
        return summarise(self.understood())

    def _named(self, columns: list[int]) -> list[str]:
        return [self._labels[column] for column in columns]

    def _clock(self) -> Clock:
        return Clock(self._columns.time, self._reading.timezone, self._order)

    def _start_counts(self) -> None:
        self._numbers = Numbers(self._columns.decimal, self._reading.missing, self._labels)
        self._rows = self._bad_quality = 0

    def _batch(self, block: Block, clock: Clock) -> Batch:
        columns = self._columns
        values = self._numbers.read(block, columns.values)
        time = group = tag = keep = None
        if columns.tag is not None:
            tag = np.array(block.cells(columns.tag), dtype=object)
        if columns.group is not None and columns.is_group_numeric:
            group = Numbers(columns.decimal, (), self._labels).read(block, [columns.group])[:, 0]
        elif columns.group is not None:
            group = np.array(block.cells(columns.group), dtype=object)
        if columns.time:
            time = clock.read(block, group if tag is None else tag, values)
            keep = ~np.isnat(time)
        elif not self._source.is_typed:
            keep = block.filled_rows()
        if tag is not None and (nameless := (tag == "") & ~np.isnan(values[:, 0])).any():
            raise InputError(f"{block.place(int(nameless.argmax()))} has a value but no tag.")
        if columns.quality is not None:
            is_bad = ~is_good(block.cells(columns.quality), columns.is_opc_da)
            self._bad_quality += int(is_bad.sum())
            values[is_bad] = np.nan
        if keep is None or keep.all():
            return Batch(values, time, group, tag)
        return Batch(values[keep], *(None if a is None else a[keep] for a in (time, group, tag)))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (*_DAMAGE, pa.ArrowException) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{path} cannot be read: {reason}.") from error
