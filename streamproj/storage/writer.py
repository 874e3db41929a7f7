"""Writing a new store, whole chunks at a time."""

import uuid
from collections.abc import Iterable, Mapping
from math import prod
from typing import Any

import numpy as np
import zarr

from streamproj.storage.arrays import create_array
from streamproj.storage.commit import Commit, write_commit
from streamproj.storage.layouts import TIME_ATTRIBUTES
from streamproj.storage.locations import Location, staged

_CHUNK_BYTES = 8 << 20
_CHUNK_ROWS = 1 << 18
_UNITS = {"M": TIME_ATTRIBUTES, "m": {"units": "nanoseconds"}}


def write_store(
    location: Location,
    batches: Iterable[Mapping[str, np.ndarray]],
    attributes: Mapping[str, Mapping[str, Any]],
    *,
    overwrite: bool = False,
) -> int:
    """Write batches of named arrays, close the store with its commit record, and count its rows."""
    with staged(location, overwrite=overwrite) as group:
        write_commit(group, None)
        writers: dict[str, _ArrayWriter] = {}
        for batch in batches:
            for name, values in batch.items():
                if name not in writers:
                    writers[name] = _ArrayWriter(group, name, values, attributes.get(name, {}))
                writers[name].append(values)
        (n_rows,) = {writer.finish() for writer in writers.values()}
        write_commit(group, Commit(uuid.uuid4().hex, n_rows))
    return n_rows


class _ArrayWriter:
    def __init__(
        self, group: zarr.Group, name: str, like: np.ndarray, attributes: Mapping[str, Any]
    ) -> None:
        attributes = {**attributes, **_UNITS.get(like.dtype.kind, {})}
        empty = _storable(like[:0])
        row_bytes = prod(empty.shape[1:]) * empty.itemsize
        self._chunk_rows = max(min(_CHUNK_BYTES // row_bytes, _CHUNK_ROWS), 1)
        dimensions = ("rows", f"{name}_columns")[: empty.ndim]
        self._array = create_array(
            group, name, empty, self._chunk_rows, dimension_names=dimensions, attributes=attributes
        )
        self._waiting = empty

    def append(self, values: np.ndarray) -> None:
        self._waiting = np.concatenate([self._waiting, _storable(values)])
        self._write(len(self._waiting) - len(self._waiting) % self._chunk_rows)

    def finish(self) -> int:
        self._write(len(self._waiting))
        return self._array.shape[0]

    def _write(self, n_rows: int) -> None:
        if n_rows:
            self._array.append(self._waiting[:n_rows])
            self._waiting = self._waiting[n_rows:]


def _storable(values: np.ndarray) -> np.ndarray:
    """Use only the types that Zarr format 3 has fixed: dates as nanoseconds, text as UTF-8."""
    if values.dtype.kind in "mM":
        return values.astype(f"{values.dtype.kind}8[ns]").view(np.int64)
    return values.astype(np.dtypes.StringDType()) if values.dtype.kind in "OSU" else values
