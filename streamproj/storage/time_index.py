"""Finding a store's rows by time, whatever order they are in."""

from collections.abc import Iterator

import numpy as np

from streamproj.storage.growing import GrowingArray

NEVER = np.iinfo(np.int64).min  # Also how a missing time is stored.
_LATEST = np.iinfo(np.int64).max


class TimeIndex:
    """Keeps the earliest and latest time of each chunk, so that a search reads few of them."""

    def __init__(
        self, time: GrowingArray | None, group: GrowingArray | None, spans: GrowingArray
    ) -> None:
        self._time, self._group = time, group
        self.n_closed_chunks = len(time) // time.chunk_rows if time else 0
        self._spans = np.empty((0, 2), np.int64)
        if time:
            for number in range(len(spans), self.n_closed_chunks):
                spans.append(_span(time.chunk(number)))
            closed = spans.take(np.arange(self.n_closed_chunks))
            self._spans = np.vstack([closed, _span(time.chunk(self.n_closed_chunks))])

    @property
    def latest(self) -> int:
        return int(self._spans[:, 1].max(initial=NEVER))

    def rows_at(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the numbers of the rows that have one of these times, latest chunk first."""
        for start, stored in self._chunks_near(times, 0):
            yield start + np.flatnonzero(np.isin(stored, times) & (stored != NEVER))

    def usual_step(self) -> int:
        """Return the median step between the latest rows' distinct times."""
        assert self._time
        recent = self._time.take(np.arange(max(len(self._time) - 10_000, 0), len(self._time)))
        steps = np.diff(np.unique(recent[recent != NEVER]))
        return int(np.median(steps)) if len(steps) else 0

    def nearest(self, times: np.ndarray, groups: np.ndarray | None, tolerance: int) -> np.ndarray:
        """Return for each time the nearest row of its group, or -1. A tie goes to the earlier."""
        rows, best = np.full(len(times), -1), np.full(len(times), 2.0 * tolerance + 2)
        for start, stored in self._chunks_near(times, tolerance):
            numbers = start + np.flatnonzero(stored != NEVER)
            numbers = numbers[np.argsort(stored[numbers - start], kind="stable")]
            owners = self._group.take(numbers) if self._group and groups is not None else None
            for group in [None] if owners is None else np.unique(np.asarray(groups)):
                own = numbers if group is None else numbers[owners == group]
                asked = np.arange(len(times)) if group is None else np.flatnonzero(groups == group)
                after = np.searchsorted(stored[own - start], times[asked])
                for side in (after - 1, after) if len(own) else ():
                    found = own[side.clip(0, len(own) - 1)]
                    lead = stored[found - start] - times[asked]
                    cost = 2.0 * np.abs(lead) + (lead > 0)
                    closer = cost < best[asked]
                    rows[asked[closer]], best[asked[closer]] = found[closer], cost[closer]
        return rows

    def _chunks_near(self, times: np.ndarray, reach: int) -> Iterator[tuple[int, np.ndarray]]:
        ordered, (first, last) = np.sort(times[times != NEVER]), self._spans.T
        begun = np.searchsorted(ordered + reach, first, side="left")
        ended = np.searchsorted(ordered - reach, last, side="right")
        for number in np.flatnonzero(begun < ended)[::-1]:
            assert self._time
            yield number * self._time.chunk_rows, self._time.chunk(number)


def _span(times: np.ndarray) -> np.ndarray:
    return np.array([[times[times != NEVER].min(initial=_LATEST), times.max(initial=NEVER)]])
