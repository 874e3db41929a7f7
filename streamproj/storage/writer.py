"""Writing a new store, whole chunks at a time."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import zarr

from streamproj.storage.commit import Commit, write_commit
from streamproj.storage.growing import GrowingArray
from streamproj.storage.locations import Location, staged

CHUNK_BYTES = 8 << 20


class StoreWriter:
    """Fills a group, which counts as unfinished until `finish`."""

    def __init__(
        self, group: zarr.Group, attributes: Mapping[str, Mapping[str, Any]], rows: int = 0
    ) -> None:
        """With `rows`, go on after that many that an earlier writer has published."""
        write_commit(group, None)
        self._group, self._attributes = group, attributes
        earlier = group.arrays() if rows else ()
        self._arrays = {key: GrowingArray(array, rows, array.path) for key, array in earlier}

    def append(self, batch: Mapping[str, np.ndarray]) -> None:
        for key, values in batch.items():
            if key not in self._arrays:
                own = self._attributes.get(key, {})
                self._arrays[key] = GrowingArray.create(self._group, key, values, CHUNK_BYTES, own)
            self._arrays[key].append(values)

    def publish(self) -> int:
        for array in self._arrays.values():
            array.publish()
        (n_rows,) = set(map(len, self._arrays.values()))
        return n_rows

    def finish(self, store_id: str | None = None) -> int:
        write_commit(self._group, Commit(store_id or uuid.uuid4().hex, n_rows := self.publish()))
        return n_rows


def write_store(
    location: Location,
    batches: Iterable[Mapping[str, np.ndarray]],
    attributes: Mapping[str, Mapping[str, Any]],
    *,
    overwrite: bool = False,
) -> int:
    """Write batches of named arrays, close the store with its commit record, and count its rows."""
    with staged(location, overwrite=overwrite) as group:
        writer = StoreWriter(group, attributes)
        for batch in batches:
            writer.append(batch)
        return writer.finish()
