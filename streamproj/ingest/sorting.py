"""Ordering more readings by time than fit in memory. Exports often list tag after tag."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from streamproj.ingest.aligner import READING

_RUN = 1 << 19
_FENCE = 1 << 10  # Every so many readings of a run have their time kept in memory.


@dataclass
class _Run:
    start: int
    length: int
    fences: np.ndarray
    n_taken: int = 0

    def take_until(self, time: int, path: Path) -> np.ndarray:
        stop = min(int(np.searchsorted(self.fences, time, side="right")) * _FENCE, self.length)
        if stop <= self.n_taken:
            return np.empty(0, READING)
        offset = (self.start + self.n_taken) * READING.itemsize
        read = np.fromfile(path, READING, stop - self.n_taken, offset=offset)
        taken = read[: np.searchsorted(read["time"], time, side="right")]
        self.n_taken += len(taken)
        return taken


def in_order(batches: Iterable[np.ndarray], path: Path) -> Iterator[tuple[int, np.ndarray]]:
    """Read all batches, spilling to `path`. Then yield rising times, and the readings up to each.

    A window is not sorted inside, but readings of equal time keep their order.
    """
    runs, start = [], 0
    with path.open("wb") as file:
        for readings in _gathered(batches):
            readings = readings[np.argsort(readings["time"], kind="stable")]
            readings.tofile(file)
            runs.append(_Run(start, len(readings), readings["time"][::_FENCE].copy()))
            start += len(readings)
    fences = np.sort(np.concatenate([run.fences for run in runs]))
    for time in [*np.unique(fences[_RUN // _FENCE :: _RUN // _FENCE]), np.iinfo(np.int64).max]:
        yield int(time), np.concatenate([run.take_until(time, path) for run in runs])


def _gathered(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    waiting = [np.empty(0, READING)]
    for batch in batches:
        waiting.append(batch)
        if sum(map(len, waiting)) >= _RUN:
            yield np.concatenate(waiting)
            waiting = waiting[:1]
    yield np.concatenate(waiting)
