"""Sums over stretches of rows. They follow the chosen rows, wherever in the store those lie."""

from dataclasses import dataclass
from typing import Self

import numpy as np

_MOST_RUNS = 2048
_FEWEST_STRETCHES, _MOST_STRETCHES, _FEWEST_ROWS_PER_STRETCH = 20, 150, 150

Sums = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Stretches:
    """Run i holds the rows from i << shift on. Runs double in length until few are in use."""

    shift: int
    runs: np.ndarray
    sums: Sums

    @classmethod
    def of(cls, index: np.ndarray, **by_row: np.ndarray) -> Self:
        return cls._bounded(0, index, by_row | {"rows": np.ones(len(index)), "index": index})

    def combine(self, other: Self) -> Self:
        shift = max(self.shift, other.shift)
        runs = np.concatenate([side.runs >> (shift - side.shift) for side in (self, other)])
        sums = {key: np.append(own, other.sums[key]) for key, own in self.sums.items()}
        return self._bounded(shift, runs, sums)

    def finalise(self) -> Sums:
        """Join the runs into stretches with about as many rows each."""
        rows = self.sums["rows"]
        count = np.clip(rows.sum() // _FEWEST_ROWS_PER_STRETCH, _FEWEST_STRETCHES, _MOST_STRETCHES)
        return _summed((rows.cumsum() - rows / 2) * count // rows.sum(), self.sums)[1]

    @classmethod
    def _bounded(cls, shift: int, runs: np.ndarray, sums: Sums) -> Self:
        while len(np.unique(runs)) > _MOST_RUNS:
            shift, runs = shift + 1, runs >> 1
        return cls(shift, *_summed(runs, sums))


def middles(sums: Sums) -> np.ndarray:
    """Return each stretch's mean time if those run forward, and else its mean row."""
    seconds = sums["seconds"] / np.maximum(sums["dated"], 1)
    if sums["dated"].all() and (np.diff(seconds) > 0).all():
        return (1e6 * seconds).astype(np.int64).astype("M8[us]")
    return sums["index"] / sums["rows"]


def _summed(keys: np.ndarray, sums: Sums) -> tuple[np.ndarray, Sums]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, {key: np.bincount(places, values) for key, values in sums.items()}
