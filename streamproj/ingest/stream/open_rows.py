"""A stream's single readings, from their arrival until their rows close."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streamproj.ingest.aligner import Aligner, readings_of
from streamproj.ingest.messages.message import Message
from streamproj.ingest.messages.parcel import Parcel
from streamproj.ingest.messages.rejects import Rejects
from streamproj.ingest.options import MOST_WAITING, SECOND, Alignment
from streamproj.ingest.stream.clock import Clock
from streamproj.sampling.hashing import scramble
from streamproj.storage.appender import Appender
from streamproj.storage.time_index import NEVER

_FEWEST_REMEMBERED = 1024


class OpenRows:
    def __init__(
        self, store: Appender, alignment: Alignment, rejects: Rejects, counts: Counter[str]
    ) -> None:
        self._store, self._alignment, self._rejects = store, alignment, rejects
        self._counts, self._aligner, self.clock = counts, Aligner(alignment), Clock()
        self._recent = np.empty(0, np.uint64)  # Keys of the readings that a broker may send again.
        self._close_stored()

    @property
    def n_readings(self) -> int:
        return self._aligner.n_open

    def journal(self) -> dict[str, Any]:
        return {
            "readings": self._aligner.readings,
            "closed": self._aligner.closed,
            "clock": self.clock.now,
            "recent": self._recent,
        }

    def restore(self, journal: dict[str, np.ndarray], columns: np.ndarray) -> None:
        """`columns` has the present number of each channel that the journal knew."""
        readings = journal["readings"]
        readings["column"] = columns[readings["column"]]
        self._aligner.readings = readings[readings["column"] >= 0]
        self._aligner.closed, self._recent = int(journal["closed"]), journal["recent"]
        self.clock = Clock(int(journal["clock"]))
        self._close_stored()

    def close(
        self, silence: int, width: int, *, has_ended: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the times and values of the rows that can change no more."""
        times, alignment = self._aligner.readings["time"], self._alignment
        # Closing the row of a stray time would make all readings up to it late.
        believed = times[times <= self.clock.reach + alignment.held_for]
        until = int(alignment.row_time(believed[-1:]).max(initial=NEVER))
        if not has_ended:
            until = min(until, self.clock.after(silence) - alignment.allowance - 1)
        if len(times) > MOST_WAITING:
            until = max(until, int(times[-MOST_WAITING]))
        return self._aligner.close(until, width)

    def add(self, parcels: list[Parcel], batch: Sequence[Message], *, in_order: bool) -> None:
        parts, senders = [], []
        for parcel in parcels:
            columns = np.broadcast_to(parcel.columns, parcel.values.shape)
            # An empty field of a row says nothing. A single reading without a value ends the hold.
            row, field = np.nonzero((columns >= 0) & ~(np.isnan(parcel.values) & parcel.is_row))
            parts.append(
                readings_of(parcel.time[row], columns[row, field], parcel.values[row, field])
            )
            senders.append(parcel.messages[row])
        readings, sender = np.concatenate(parts), np.concatenate(senders)
        order = (
            np.argsort(sender, kind="stable")
            if in_order
            else np.lexsort((sender, readings["time"]))
        )
        readings, sender = readings[order], sender[order]
        keys = _keys(readings)
        is_new = np.zeros(len(keys), bool)
        is_new[np.unique(keys, return_index=True)[1]] = True
        is_new &= ~np.isin(keys, np.concatenate([self._recent, _keys(self._aligner.readings)]))
        n_remembered = max(2 * len(keys), _FEWEST_REMEMBERED, len(self._recent) - is_new.sum())
        self._recent = np.concatenate([self._recent, keys[is_new]])[-n_remembered:]
        stored = self._are_stored(readings[is_new])
        is_new[np.flatnonzero(is_new)[stored]] = False
        self._counts["duplicates"] += len(np.setdiff1d(sender, sender[is_new]))
        if is_new.any():
            self._align(readings[is_new], sender[is_new], batch)

    def _align(self, readings: np.ndarray, sender: np.ndarray, batch: Sequence[Message]) -> None:
        begins = np.append(True, np.diff(sender) != 0)
        arrivals = np.array([batch[position].arrival for position in sender[begins]])
        clock = self.clock.advance(readings["time"][begins], arrivals)[np.cumsum(begins) - 1]
        own, allowance = self._alignment.row_time(readings["time"]), self._alignment.allowance
        is_late = (own <= self._aligner.closed) | (own + allowance < clock)
        reason = f"It came after its row was closed; --lateness allows {allowance / SECOND:g} s."
        for position in np.unique(sender[is_late]):
            self._rejects.add(batch[position], "late", reason)
        self._aligner.add(readings[~is_late])

    def _are_stored(self, readings: np.ndarray) -> np.ndarray:
        """Tell which readings a closed row already holds."""
        own, found = self._alignment.row_time(readings["time"]), np.zeros(len(readings), bool)
        past = np.flatnonzero(own <= self._aligner.closed)
        if len(past) and self._store.rows:
            X, rows = self._store.arrays["X"], self._store.times.nearest(own[past], None, 0)
            is_there = (rows >= 0) & (readings["column"][past] < X.row_shape[0])
            past, (numbers, row_of) = past[is_there], np.unique(rows[is_there], return_inverse=True)
            stored, given = (
                X.take(numbers)[row_of, readings["column"][past]],
                readings["value"][past],
            )
            found[past] = (stored == given.astype(X.dtype)) | (np.isnan(stored) & np.isnan(given))
        return found

    def _close_stored(self) -> None:
        if self._alignment.every and not self._aligner.n_open:
            self._aligner.closed = max(self._aligner.closed, self._store.times.latest)


def _keys(readings: np.ndarray) -> np.ndarray:
    """Hash each reading's sensor, time and value."""
    keys = scramble(scramble(readings["column"], 0) ^ readings["time"].astype(np.uint64), 0)
    return scramble(keys ^ np.ascontiguousarray(readings["value"]).view(np.uint64), 0)
