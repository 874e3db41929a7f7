"""Rows as every pass sees them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Rows:
    """Chosen rows and columns, in the source's units. A non-finite value is a gap."""

    index: np.ndarray  # (rows,), positions in the source
    X: np.ndarray  # (rows, channels), of any real type
    y: np.ndarray  # (rows, targets), float64; no columns where there is no target
    time: np.ndarray | None = None
    group: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.index)

    def take(self, which: np.ndarray | slice) -> Self:
        """Return the rows that a mask, a list of positions or a slice picks."""
        return type(self)(**{name: part[which] for name, part in self._parts().items()})

    @classmethod
    def concatenate(cls, runs: Sequence[Self]) -> Self:
        names = runs[0]._parts()
        return cls(**{name: np.concatenate([getattr(run, name) for run in runs]) for name in names})

    def _parts(self) -> dict[str, np.ndarray]:
        return {name: part for name, part in vars(self).items() if part is not None}

    def has_readings(self) -> np.ndarray:
        found = np.isfinite(self.X[:, 0])
        found[~found] = np.isfinite(self.X[~found]).any(axis=1)
        return found

    def labelled(self) -> np.ndarray:
        """Return a (rows, targets) mask. A label is of no use on a row without any reading."""
        return np.isfinite(self.y) & self.has_readings()[:, None]
