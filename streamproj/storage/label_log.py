"""The log of labels that came after their rows, and `y` as it was at a place in that log."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError

from streamproj.storage.arrays import StoredArray

LOG, LABELS = "log", "labels"


class Changes(NamedTuple):
    """Entries of the log, oldest first. Each is stored as four float64 values."""

    row: np.ndarray
    target: np.ndarray
    old: np.ndarray
    new: np.ndarray

    @classmethod
    def of(cls, entries: np.ndarray) -> Self:
        row, target, old, new = entries.T
        return cls(row.astype(np.int64), target.astype(np.int64), old, new)


@dataclass(frozen=True, eq=False)
class LabelsAsOf(StoredArray):
    """A change is logged before `y` shows it, so reading in the other order misses none."""

    position: int = 0

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        y = super().__array__(dtype)
        row, target, old, _ = (part[::-1] for part in self.later_changes())
        inside = (row >= self.rows.start) & (row < self.rows.stop)
        if inside.any():
            y.reshape(len(y), -1)[row[inside] - self.rows.start, target[inside]] = old[inside]
        return y

    def later_changes(self) -> Changes:
        try:
            log = zarr.open_array(self.array.store, path=f"{LOG}/{LABELS}", mode="r", zarr_format=3)
        except NodeNotFoundError:
            return Changes.of(np.empty((0, 4)))
        stored = StoredArray.whole(log, f"{self.name}/../{log.path}", complete=True)
        return Changes.of(np.asarray(stored[self.position :]))
