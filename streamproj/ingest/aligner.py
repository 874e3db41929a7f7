"""Turning readings that sensors take at their own times into rows."""

from collections.abc import Iterator

import numpy as np

from streamproj.ingest.options import Alignment
from streamproj.storage.time_index import NEVER

READING = np.dtype([("time", "i8"), ("column", "i8"), ("value", "f8")])
SPARSE = (
    "The sensors seldom share a time, so rows are nearly empty. "
    "Give a grid to align them on, such as --every 1min."
)
_VALUES_PER_RUN = 1 << 18
_LEAST_FILLED = 0.2


def are_sparse(n_values: int, n_rows: int, width: int) -> bool:
    return n_values < n_rows * max(_LEAST_FILLED * width, min(1.05, width))


def readings_of(time: np.ndarray, column: np.ndarray, value: np.ndarray) -> np.ndarray:
    readings = np.empty(len(time), READING)
    readings["time"], readings["column"], readings["value"] = time, column, value
    return readings


def readings_in(
    time: np.ndarray, columns: np.ndarray, values: np.ndarray, is_wanted: np.ndarray
) -> np.ndarray:
    """Return the wanted cells of a table, row by row. Those of a negative column are left out."""
    columns = np.broadcast_to(columns, values.shape)
    row, at = np.nonzero((columns >= 0) & is_wanted)
    return readings_of(time[row], columns[row, at], values[row, at])


class Aligner:
    """A row holds each sensor's latest reading up to the row's time, so it never sees ahead."""

    def __init__(self, alignment: Alignment) -> None:
        self._every, self._hold = alignment.every, alignment.held_for
        self._row_time = alignment.row_time
        self.closed = NEVER  # Rows up to this time are final.
        self.readings = np.empty(0, READING)  # By time: those of open rows, and those still held.

    @property
    def n_open(self) -> int:
        return int((self._row_time(self.readings["time"]) > self.closed).sum())

    def add(self, readings: np.ndarray) -> None:
        """Keep one reading for each sensor and row: the latest, and of equals the last to come."""
        both = np.concatenate([self.readings, readings])
        both = both[np.lexsort((both["time"], both["column"]))]
        is_last = np.ones(len(both), bool)
        is_last[:-1] = (np.diff(both["column"]) != 0) | (np.diff(self._row_time(both["time"])) != 0)
        self.readings = both[is_last][np.argsort(both["time"][is_last], kind="stable")]

    def close(self, until: int, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the times and values of the rows up to `until`, or up to the latest reading."""
        own = self._row_time(self.readings["time"])
        if not len(own) or (until := min(until, int(own[-1]))) <= self.closed:
            return
        n_due = np.searchsorted(own, until, side="right")
        due = self.readings[:n_due]
        for times in self._row_times(np.unique(own[:n_due]), until, _VALUES_PER_RUN // width + 1):
            X = self._filled(times, due, width)
            if (has_readings := ~np.isnan(X).all(axis=1)).any():
                yield times[has_readings], X[has_readings]
        latest = n_due - 1 - np.unique(due["column"][::-1], return_index=True)[1]
        self.readings = np.concatenate([due[np.sort(latest)], self.readings[n_due:]])
        self.closed = until

    def _row_times(self, starts: np.ndarray, until: int, run: int) -> Iterator[np.ndarray]:
        """Yield the open rows that some reading reaches. A long silence makes no rows."""
        step = self._every or 1
        ends = np.minimum(np.append(starts[1:] - step, until), starts + self._hold)
        starts = np.maximum(starts, (self.closed // step + 1) * step)
        lengths = np.maximum((ends - starts) // step + 1, 0)
        totals = np.cumsum(lengths)
        for first in range(0, lengths.sum(), run):
            positions = np.arange(first, min(first + run, totals[-1]))
            stretch = np.searchsorted(totals, positions, side="right")
            yield starts[stretch] + (positions - (totals - lengths)[stretch]) * step

    def _filled(self, times: np.ndarray, due: np.ndarray, width: int) -> np.ndarray:
        first, stop = np.searchsorted(due["time"], [times[0] - self._hold, times[-1] + 1])
        near = due[first:stop]
        if not len(near):
            return np.full((len(times), width), np.nan)
        latest = np.full((len(times), width), -1)
        latest[np.searchsorted(times, near["time"]), near["column"]] = np.arange(len(near))
        np.maximum.accumulate(latest, axis=0, out=latest)
        is_held = (latest >= 0) & (times[:, None] - near["time"][latest] <= self._hold)
        return np.where(is_held, near["value"][latest], np.nan)
