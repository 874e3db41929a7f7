"""Writing a new store, whole chunks at a time."""

import uuid
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from streamproj.storage.commit import Commit, write_commit
from streamproj.storage.growing import GrowingArray
from streamproj.storage.locations import Location, staged

CHUNK_BYTES = 8 << 20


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
        arrays: dict[str, GrowingArray] = {}
        for batch in batches:
            for key, values in batch.items():
                if key not in arrays:
                    own = attributes.get(key, {})
                    arrays[key] = GrowingArray.create(group, key, values, CHUNK_BYTES, own)
                arrays[key].append(values)
        for array in arrays.values():
            array.publish()
        (n_rows,) = set(map(len, arrays.values()))
        write_commit(group, Commit(uuid.uuid4().hex, n_rows))
    return n_rows
