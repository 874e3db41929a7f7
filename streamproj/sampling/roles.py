"""Which rows are held out.

Neighbouring rows of a log are near copies, so a random split would flatter the model. Rows are
held out as whole groups where there are enough of those, and otherwise as contiguous runs.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamproj.rows import Rows
from streamproj.sampling.hashing import group_keys

TRAIN, VALIDATE, REPORT = range(3)
_ROLES = (TRAIN,) * 2 + (VALIDATE,) + (TRAIN,) * 4 + (REPORT,) + (TRAIN,) * 2
_N_FOLDS = 5
_MOST_RUNS = 200
_SHORTEST_RUN = 16


@dataclass(frozen=True, eq=False)
class Roles:
    """Deals rows into parts: the three roles, or the folds of a cross-validation."""

    cross_validated: bool
    by_group: bool
    seed: int
    period: int  # Rows appended later repeat the pattern of this many first ones.
    edges: np.ndarray  # The first key of every run but the first.
    part_of_run: np.ndarray

    @classmethod
    def deal(cls, labelled: Rows, *, cross_validated: bool, seed: int) -> Self:
        """Cut runs that hold equal shares of a sample of the labelled rows, or of their groups."""
        pattern = np.arange(_N_FOLDS) if cross_validated else np.array(_ROLES)
        pattern = np.roll(pattern, seed % len(pattern))
        period = int(labelled.index.max()) + 1
        if labelled.group is not None:
            keys = group_keys(labelled.group, seed)
            distinct = np.unique(keys)
            edges, parts = _cut(distinct, len(distinct), pattern)
            shares = np.bincount(parts[np.searchsorted(edges, keys, "right")]) / len(keys)
            # Too few groups, or very unequal ones, would starve a part.
            if len(distinct) >= len(pattern):
                relative = shares / (np.bincount(pattern) / len(pattern))
                if relative.min() > 0.25 and relative[TRAIN] > 0.7:
                    return cls(cross_validated, True, seed, period, edges, parts)
        n_runs = max(len(labelled) // _SHORTEST_RUN // len(pattern), 2) * len(pattern)
        edges, parts = _cut(np.sort(labelled.index).astype(np.uint64), n_runs, pattern)
        return cls(cross_validated, False, seed, period, edges, parts)

    @property
    def n_parts(self) -> int:
        return _N_FOLDS if self.cross_validated else 3

    def parts(self, rows: Rows) -> np.ndarray:
        """Return each row's role, or its fold."""
        if self.by_group and rows.group is not None:
            keys = group_keys(rows.group, self.seed)
            return self.part_of_run[np.searchsorted(self.edges, keys, "right")]
        position = rows.index % self.period
        if self.by_group:  # Later rows came without their groups.
            return self.part_of_run[position * len(self.part_of_run) // self.period]
        return self.part_of_run[np.searchsorted(self.edges, position.astype(np.uint64), "right")]


def _cut(keys: np.ndarray, n_runs: int, pattern: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n_runs = min(n_runs, len(keys), _MOST_RUNS)
    return keys[np.arange(1, n_runs) * len(keys) // n_runs], np.resize(pattern, n_runs)
