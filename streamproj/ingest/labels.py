"""Labels that come apart from their rows, and find them by time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamproj.ingest.options import Alignment
from streamproj.storage.appender import Appender
from streamproj.storage.table import GROUP, TIME


@dataclass(frozen=True, eq=False)
class Labels:
    time: np.ndarray
    target: np.ndarray
    value: np.ndarray
    group: np.ndarray  # Text; empty where there are no groups.

    @classmethod
    def of(
        cls, time: np.ndarray, targets: np.ndarray, y: np.ndarray, group: np.ndarray | None
    ) -> Self:
        """Take the values of `y` that are there. `targets` broadcasts against it."""
        row, field = np.nonzero(~np.isnan(y) & (targets >= 0))
        owners = [""] * len(row) if group is None else group[row].tolist()
        targets = np.broadcast_to(targets, y.shape)
        return cls(time[row], targets[row, field], y[row, field], np.array(owners, str))

    @classmethod
    def none(cls) -> Self:
        return cls.of(np.empty(0, np.int64), np.zeros(1, np.int64), np.empty((0, 1)), None)

    def __len__(self) -> int:
        return len(self.time)

    def take(self, which: np.ndarray) -> Self:
        return type(self)(*(part[which] for part in vars(self).values()))

    def followed_by(self, *later: Self) -> Self:
        parts = zip(*(vars(labels).values() for labels in (self, *later)), strict=True)
        return type(self)(*map(np.concatenate, parts))

    def attach(self, store: Appender, tolerance: int) -> np.ndarray:
        """Put each on the nearest row of its group, and return those rows: -1 if none is near."""
        groups = as_stored_groups(self.group, store) if GROUP in store.arrays else None
        rows = store.times.nearest(self.time, groups, tolerance)
        found = np.flatnonzero(rows >= 0)
        found = found[np.argsort(self.time[found], kind="stable")]
        if len(found):
            store.set_labels(rows[found], self.target[found], self.value[found])
        return rows


def tolerance_for(store: Appender, alignment: Alignment) -> int:
    if alignment.tolerance is not None:
        return alignment.tolerance
    return alignment.every or (store.times.usual_step() if TIME in store.arrays else 0)


def as_stored_groups(groups: np.ndarray, store: Appender) -> np.ndarray:
    """Convert to the store's type. In a store with numbered groups, text is no group."""
    if GROUP not in store.arrays:
        return groups
    dtype = store.arrays[GROUP].dtype
    if dtype.kind == groups.dtype.kind:
        return groups
    if dtype.kind == "T":
        text = groups.astype(dtype)
        return (
            np.array([name.removesuffix(".0") for name in text], dtype)
            if groups.dtype.kind == "f"
            else text
        )

    import pandas as pd

    return pd.to_numeric(groups.astype(object), errors="coerce").astype(np.float64)
