"""From decoded messages to the store's rows and labels, with what must wait kept in a journal."""

import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamproj.errors import InputError
from streamproj.ingest.aligner import Aligner, readings_of
from streamproj.ingest.clock import Clock
from streamproj.ingest.decoder import Decoder, Parcel
from streamproj.ingest.labels import Labels, as_stored_groups, tolerance_for
from streamproj.ingest.options import SECOND, Alignment, Fields
from streamproj.ingest.overlap import first_copies, stored_copies
from streamproj.ingest.rejects import Rejects
from streamproj.ingest.sensors import Sensors
from streamproj.ingest.transport import Message
from streamproj.sampling.hashing import scramble
from streamproj.storage.appender import Appender
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.time_index import NEVER

MOST_WAITING = 2_000_000
_FEWEST_REMEMBERED = 1024
_END = np.iinfo(np.int64).max


class Intake:
    def __init__(
        self, store: Appender, fields: Fields, alignment: Alignment, rejects: Rejects
    ) -> None:
        if fields.reading.group and alignment.every:
            raise InputError("A grid has one row for each time, so --every cannot take --group.")
        self._store, self._alignment, self._rejects = store, alignment, rejects
        self.sensors = Sensors(store, fields, alignment)
        self.counts = Counter(messages=0, rows=0, duplicates=0, labels=0)
        self._decoder = Decoder(fields, alignment, self.sensors, rejects)
        self._aligner, self._clock, self._labels = Aligner(alignment), Clock(), Labels.none()
        self._recent = np.empty(0, np.uint64)  # Keys of the readings that a broker may send again.
        self._restore(store.read_journal())
        self.sensors.add(fields.columns)
        self._decoder.latest = store.times.latest
        if alignment.every and not self._aligner.n_open:
            self._aligner.closed = max(self._aligner.closed, store.times.latest)

    @property
    def waiting(self) -> dict[str, int]:
        return {"readings": self._aligner.n_open, "labels": len(self._labels)}

    @property
    def is_learning(self) -> bool:
        """Tell whether new sensors may still join by themselves."""
        until = self.sensors.learns_until
        return until is None or self._clock.now < until

    def add(
        self, batch: Sequence[Message], parse: Callable[[bytes], Any], *, in_order: bool
    ) -> None:
        self.counts["messages"] += len(batch)
        rows, loose = [], []
        for parcel in self._decoder.decode(batch, parse):
            is_row = parcel.is_row and not self._alignment.every
            is_label = ((parcel.columns < 0) | np.isnan(parcel.values)).all(axis=1)
            is_label &= ~np.isnan(parcel.values).all(axis=1) | (parcel.columns < 0).all(axis=1)
            if is_row:
                rows.append(_only(parcel, ~is_label))
                parcel = _only(parcel, is_label)
            elif parcel.group is not None and not is_label.all():
                raise InputError("Single readings cannot take --group. Give each group a store.")
            loose.append(parcel)
        self._add_rows([parcel for parcel in rows if len(parcel.time)], in_order)
        if loose := [parcel for parcel in loose if len(parcel.time)]:
            self._add_labels(loose)
            self._add_readings(loose, batch, in_order)

    def settle(self, silence: int = 0, *, has_ended: bool = False) -> None:
        """Store the rows that can change no more, and attach the labels whose rows are there."""
        aligner, allowance = self._aligner, self._alignment.allowance
        until = _END if has_ended else self._clock.after(silence) - allowance - 1
        if len(aligner.readings) > MOST_WAITING:
            until = max(until, int(aligner.readings["time"][-MOST_WAITING]))
        for times, X in aligner.close(until, len(self.sensors.channels)):
            self._store_new({TIME: times, "X": X})
        if len(self._labels):
            self._attach_labels(is_quiet=has_ended or silence > allowance)

    def journal(self) -> dict[str, Any]:
        until = self.sensors.learns_until
        return {
            "channels": np.array(self.sensors.channels, str),
            "targets": np.array(self.sensors.targets, str),
            "learns_until": np.array([] if until is None else [until], np.int64),
            "readings": self._aligner.readings,
            "closed": self._aligner.closed,
            "clock": self._clock.now,
            "recent": self._recent,
            **{f"label_{key}": part for key, part in vars(self._labels).items()},
        }

    def _restore(self, journal: dict[str, np.ndarray]) -> None:
        if "channels" not in journal:
            return
        sensors, names = self.sensors, journal["channels"].tolist()
        self._labels = Labels(**{key: journal[f"label_{key}"] for key in vars(self._labels)})
        if len(self._labels) and sensors.targets != journal["targets"].tolist():
            waiting = " ".join(f"--target {name}" for name in journal["targets"])
            raise InputError(f"Labels wait in {self._store.name}. Go on with {waiting}.")
        sensors.add(names)
        readings = journal["readings"]
        readings["column"] = np.array([sensors.column(n) for n in names], int)[readings["column"]]
        self._aligner.readings = readings[readings["column"] >= 0]
        self._aligner.closed, self._recent = int(journal["closed"]), journal["recent"]
        self._clock = Clock(int(journal["clock"]))
        if len(journal["learns_until"]):
            sensors.learns_until = int(journal["learns_until"][0])

    def _add_rows(self, parcels: list[Parcel], in_order: bool) -> None:
        if not parcels:
            return
        width, n_targets = len(self.sensors.channels), len(self.sensors.targets)
        rows = {TIME: np.concatenate([parcel.time for parcel in parcels])}
        if parcels[0].group is not None:
            groups = np.concatenate([parcel.group for parcel in parcels])
            rows[GROUP] = as_stored_groups(groups, self._store)
        # The targets' numbers are negative, so they fill the last columns from the right.
        table, start = np.full((len(rows[TIME]), width + n_targets), np.nan), 0
        for parcel in parcels:
            table[start : (start := start + len(parcel.time)), parcel.columns[0]] = parcel.values
        rows["X"] = table[:, :width]
        if n_targets:
            rows["y"] = table[:, : width - 1 : -1]
        arrival = np.concatenate([parcel.messages for parcel in parcels])
        order = np.argsort(arrival) if in_order else np.lexsort((arrival, rows[TIME]))
        rows = {key: part[order] for key, part in rows.items()}
        if not all(parcel.is_stamped for parcel in parcels):
            self._store_new(rows)
            return
        if self._store.rows and TIME not in self._store.arrays:
            del rows[TIME]
        self._append(rows)

    def _store_new(self, rows: dict[str, np.ndarray]) -> None:
        """Leave out copies, but not a label that only a copy brings."""
        store, first = self._store, first_copies(rows)
        numbers = stored_copies(store, rows, store.rows, by_time_alone=False)
        is_new = (numbers < 0) & (first == np.arange(len(first)))
        numbers[is_new] = store.rows + np.arange(is_new.sum())
        self._append(rows if is_new.all() else {key: part[is_new] for key, part in rows.items()})
        self.counts["duplicates"] += int((~is_new).sum())
        if "y" in rows and len((found := np.nonzero(~np.isnan(rows["y"]) & ~is_new[:, None]))[0]):
            store.require_targets(self.sensors.targets)
            store.set_labels(numbers[first[found[0]]], found[1], rows["y"][found])

    def _append(self, rows: dict[str, np.ndarray]) -> None:
        count = len(rows["X"])
        self._store.append(rows, {"X": self.sensors.channels, "y": self.sensors.targets})
        self.counts["rows"] += count

    def _add_readings(
        self, parcels: list[Parcel], batch: Sequence[Message], in_order: bool
    ) -> None:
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
        self.counts["duplicates"] += len(np.setdiff1d(sender, sender[is_new]))
        if is_new.any():
            self._align(readings[is_new], sender[is_new], batch)

    def _align(self, readings: np.ndarray, sender: np.ndarray, batch: Sequence[Message]) -> None:
        begins = np.append(True, np.diff(sender) != 0)
        arrivals = np.array([batch[position].arrival for position in sender[begins]])
        clock = self._clock.advance(readings["time"][begins], arrivals)[np.cumsum(begins) - 1]
        own, allowance = self._aligner.row_time(readings["time"]), self._alignment.allowance
        is_late = (own <= self._aligner.closed) | (own + allowance < clock)
        reason = f"It came after its row was closed; --lateness allows {allowance / SECOND:g} s."
        for position in np.unique(sender[is_late]):
            self._rejects.add(batch[position], "late", reason)
        self._aligner.add(readings[~is_late])

    def _are_stored(self, readings: np.ndarray) -> np.ndarray:
        """Tell which readings a closed row already holds."""
        own, found = self._aligner.row_time(readings["time"]), np.zeros(len(readings), bool)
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

    def _add_labels(self, parcels: list[Parcel]) -> None:
        labels = Labels.none().followed_by(
            *(Labels.of(p.time, -1 - p.columns, p.values, p.group) for p in parcels)
        )
        arrival = np.concatenate(
            [p.messages[np.nonzero(~np.isnan(p.values) & (p.columns < 0))[0]] for p in parcels]
        )
        self._labels = self._labels.followed_by(labels.take(np.argsort(arrival, kind="stable")))

    def _attach_labels(self, *, is_quiet: bool) -> None:
        store, labels = self._store, self._labels
        latest, tolerance = store.times.latest, tolerance_for(store, self._alignment)
        placed = replace(labels, time=self._aligner.row_time(labels.time))
        # While rows still come, a nearer one may follow.
        is_final = is_quiet and not self._aligner.n_open
        due = np.flatnonzero(placed.time <= latest + tolerance * is_final)
        is_attached = np.zeros(len(labels), bool)
        if len(due):
            store.require_targets(self.sensors.targets)
            is_attached[due] = placed.take(due).attach(store, tolerance) >= 0
        is_hopeless = labels.time + tolerance + self._alignment.allowance < latest
        is_hopeless |= np.arange(len(labels)) < len(labels) - MOST_WAITING
        is_hopeless |= bool(store.rows) and latest == NEVER
        reason = f"No row lies within {tolerance / SECOND:g} s of this label; see --tolerance."
        for i in np.flatnonzero(is_hopeless & ~is_attached):
            fields = {
                TIME: f"{np.datetime64(int(labels.time[i]), 'ns')}Z",
                self.sensors.targets[labels.target[i]]: labels.value[i],
            } | ({GROUP: labels.group[i]} if labels.group[i] else {})
            message = Message(json.dumps(fields).encode(), "", time.time_ns())
            self._rejects.add(message, "unmatched", reason)
        self.counts["labels"] += int(is_attached.sum())
        self._labels = labels.take(~(is_attached | is_hopeless))


def _only(parcel: Parcel, kept: np.ndarray) -> Parcel:
    if kept.all():
        return parcel
    group = None if parcel.group is None else parcel.group[kept]
    return parcel._replace(
        messages=parcel.messages[kept],
        time=parcel.time[kept],
        group=group,
        values=parcel.values[kept],
    )


def _keys(readings: np.ndarray) -> np.ndarray:
    """Hash each reading's sensor, time and value."""
    keys = scramble(scramble(readings["column"], 0) ^ readings["time"].astype(np.uint64), 0)
    return scramble(keys ^ np.ascontiguousarray(readings["value"]).view(np.uint64), 0)
