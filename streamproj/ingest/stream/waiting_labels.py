"""A stream's labels, from their arrival until they have a row or are given up."""

import json
import time
from collections import Counter

import numpy as np

from streamproj.errors import InputError
from streamproj.ingest.labels import Labels, tolerance_for
from streamproj.ingest.messages.message import Message
from streamproj.ingest.messages.parcel import Parcel
from streamproj.ingest.messages.rejects import Rejects
from streamproj.ingest.messages.sensors import Sensors
from streamproj.ingest.options import MOST_WAITING, SECOND, Alignment
from streamproj.storage.appender import Appender
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.time_index import NEVER


class WaitingLabels:
    def __init__(
        self,
        store: Appender,
        sensors: Sensors,
        alignment: Alignment,
        rejects: Rejects,
        counts: Counter[str],
    ) -> None:
        self._store, self._sensors, self._alignment = store, sensors, alignment
        self._rejects, self._counts, self._labels = rejects, counts, Labels.none()

    def __len__(self) -> int:
        return len(self._labels)

    def journal(self) -> dict[str, np.ndarray]:
        parts = {f"label_{key}": part for key, part in vars(self._labels).items()}
        return {"targets": np.array(self._sensors.targets, str), **parts}

    def restore(self, journal: dict[str, np.ndarray]) -> None:
        self._labels = Labels(**{key: journal[f"label_{key}"] for key in vars(self._labels)})
        if len(self._labels) and self._sensors.targets != journal["targets"].tolist():
            waiting = " ".join(f"--target {name}" for name in journal["targets"])
            raise InputError(f"Labels wait in {self._store.name}. Go on with {waiting}.")

    def add(self, parcels: list[Parcel]) -> None:
        labels = Labels.none().followed_by(
            *(Labels.of(p.time, -1 - p.columns, p.values, p.group) for p in parcels)
        )
        arrival = np.concatenate(
            [p.messages[np.nonzero(~np.isnan(p.values) & (p.columns < 0))[0]] for p in parcels]
        )
        self._labels = self._labels.followed_by(labels.take(np.argsort(arrival, kind="stable")))

    def attach(self, *, is_final: bool) -> None:
        """Until it `is_final` that no row follows, a label that is ahead waits for a nearer one."""
        store, labels = self._store, self._labels
        latest, tolerance = store.times.latest, tolerance_for(store, self._alignment)
        placed = labels.on_grid(self._alignment)
        due = np.flatnonzero(placed.time <= latest + tolerance * is_final)
        is_attached = np.zeros(len(labels), bool)
        if len(due):
            store.require_targets(self._sensors.targets)
            is_attached[due] = placed.take(due).attach(store, self._alignment) >= 0
        is_hopeless = labels.time + tolerance + self._alignment.allowance < latest
        is_hopeless |= np.arange(len(labels)) < len(labels) - MOST_WAITING
        is_hopeless |= bool(store.rows) and latest == NEVER
        reason = f"No free row lies within {tolerance / SECOND:g} s of this label; see --tolerance."
        for i in np.flatnonzero(is_hopeless & ~is_attached):
            fields = {
                TIME: f"{np.datetime64(int(labels.time[i]), 'ns')}Z",
                self._sensors.targets[labels.target[i]]: labels.value[i],
            } | ({GROUP: labels.group[i]} if labels.group[i] else {})
            message = Message(json.dumps(fields).encode(), "", time.time_ns())
            self._rejects.add(message, "unmatched", reason)
        self._counts["labels"] += int(is_attached.sum())
        self._labels = labels.take(~(is_attached | is_hopeless))
