"""From a batch of messages to arrays of times, columns and values."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streamproj.errors import InputError
from streamproj.files.historian import is_good, shows_opc_da
from streamproj.files.times import parse_times
from streamproj.ingest.messages.documents import Parser, Shape
from streamproj.ingest.messages.message import Message
from streamproj.ingest.messages.parcel import Parcel
from streamproj.ingest.messages.rejects import Rejects
from streamproj.ingest.messages.roles import Roles, dated_field, find_roles
from streamproj.ingest.messages.sensors import Sensors
from streamproj.ingest.messages.shapes import Alike, by_shape
from streamproj.ingest.messages.values import Values, as_number
from streamproj.ingest.options import SECOND, Alignment, Fields
from streamproj.storage.time_index import NEVER

_MOST_REPORTED = 100
_LONGEST_LEAP_DAYS = 30
_NO_GRID = "Bare numbers need a grid to put them on, such as --every 1s."
_NO_GROUP = "Single readings cannot take --group. Give each group a store."
_UNREADABLE = (
    "Its time is unreadable or ambiguous. A date like 01/02/2026 needs --date-order, and a time "
    "in the hour that the clocks repeat needs its offset."
)
_log = logging.getLogger(__name__)


class Decoder:
    def __init__(
        self, fields: Fields, alignment: Alignment, sensors: Sensors, rejects: Rejects
    ) -> None:
        self._fields, self._sensors, self._rejects = fields, sensors, rejects
        self._has_grid = bool(alignment.every)
        self._values = Values(
            fields.reading.missing, lambda i, reason: self._reject([i], "malformed", reason)
        )
        self._dated: str | None = None  # The field of times, where its name does not show it.
        self._ignored = set(fields.exclude)
        self._reported: set[str] = set()
        self._is_opc_da = False
        self._needs_time = bool(fields.reading.time)
        self._batch: Sequence[Message] = ()
        self.latest = NEVER  # Of the times believed so far.

    def decode(self, batch: Sequence[Message], parse: Parser) -> list[Parcel]:
        self._batch = batch
        shapes = by_shape(batch, parse, self._rejects)
        return [parcel for keys, alike in shapes for parcel in self._parcels(keys, alike)]

    def _parcels(self, keys: Shape, alike: Alike) -> Iterator[Parcel]:
        is_bare, has_topic = keys is None, bool(self._batch[alike.messages[0]].topic)
        names = {key: self._fields.renames.get(key, key) for key in alike.places}
        roles = self._roles(alike, names, has_topic)
        if fault := self._fault(is_bare, has_topic, roles):
            self._reject(alike.messages, "malformed", fault)
            return
        if is_bare and not self._has_grid:  # Each would make a row of its own.
            alike = self._only_labels(alike, None, _NO_GRID)
        elif roles.value and roles.group:
            alike = self._only_labels(alike, roles.tag, _NO_GROUP)
        alike, time = self._timed(alike, roles.time)
        if not alike.messages:
            return
        messages, is_stamped = np.array(alike.messages), not roles.time
        groups = (
            np.array(alike.field(roles.group), np.dtypes.StringDType()) if roles.group else None
        )
        others = {key: names[key] for key in roles.others if names[key] not in self._ignored}
        if roles.value is not None:
            self._report("Beside a reading's value, fields are left out", [*others.values()])
            known, columns = self._tagged(alike, roles.tag, time)
            values = self._values.of(alike, [roles.value])
            if roles.quality:
                self._is_opc_da |= shows_opc_da({*map(str, alike.field(roles.quality))})
                values[~is_good(alike.field(roles.quality), self._is_opc_da)] = np.nan
            owners = None if groups is None else groups[known]
            parts = messages[known], time[known], owners, columns[:, None], values[known]
            yield Parcel(*parts, is_row=False, is_stamped=is_stamped)
        elif found := self._named(alike, others, int(time[0])):
            columns, values = np.array([[*found.values()]]), self._values.of(alike, found)
            yield Parcel(messages, time, groups, columns, values, True, is_stamped)

    def _roles(self, alike: Alike, names: dict[str, str], has_topic: bool) -> Roles:
        options = self._fields.reading
        roles = find_roles(alike, names, options, has_topic=has_topic)
        if not (roles.time or self._needs_time or self._dated):
            wanted = [key for key in roles.others if names[key] not in self._ignored]
            if dated := dated_field(alike, wanted):
                self._dated = dated
                _log.info("Times are read from %r. To choose another field, give --time.", dated)
        if not roles.time and self._dated in names:
            options = replace(options, time=[names[self._dated]])
            return find_roles(alike, names, options, has_topic=has_topic)
        return roles

    def _fault(self, is_bare: bool, has_topic: bool, roles: Roles) -> str:
        if is_bare and not has_topic:
            return "A bare number needs a topic to name its sensor."
        if roles.has_list:
            return "Its value is a list. Send one reading for each number."
        if not roles.time and self._needs_time and not is_bare:
            return "It has no time."
        if roles.group is None and self._fields.reading.group:
            return f"It has no field {self._fields.reading.group!r} to give its group."
        return ""

    def _sensor_names(self, alike: Alike, tag: str | None) -> list[str]:
        tags = alike.field(tag) if tag else [self._batch[i].topic for i in alike.messages]
        renames = self._fields.renames
        return ["" if given is None else renames.get(str(given), str(given)) for given in tags]

    def _only_labels(self, alike: Alike, tag: str | None, reason: str) -> Alike:
        """Refuse the other readings: one by one in a stream that has rows, and else as a whole."""
        names = self._sensor_names(alike, tag)
        is_label = np.array([(self._sensors.column(name) or 0) < 0 for name in names])
        if not (self._sensors.channels or is_label.all()):
            raise InputError(reason)
        self._reject(np.array(alike.messages)[~is_label], "malformed", reason)
        return alike.only(is_label)

    def _timed(self, alike: Alike, keys: list[str]) -> tuple[Alike, np.ndarray]:
        if not keys:
            return alike, np.array([self._batch[i].arrival for i in alike.messages], np.int64)
        options, messages = self._fields.reading, np.array(alike.messages)
        written = alike.field(keys[0])
        if len(keys) > 1:
            written = [f"{day} {at}" for day, at in zip(written, alike.field(keys[1]), strict=True)]
        time = parse_times(written, options.timezone, options.date_order).view(np.int64)
        is_read = time != NEVER
        self._reject(messages[~is_read], "malformed", _UNREADABLE)
        if not is_read.any():
            return alike.only(is_read), time[is_read]
        usual = int(np.sort(time[is_read])[(is_read.sum() - 1) // 2])
        known = max(usual if self.latest == NEVER else self.latest, self._batch[-1].arrival)
        is_ahead = time > _horizon(time, known)
        reason = f"Its time leaps more than {_LONGEST_LEAP_DAYS} days into the future."
        self._reject(messages[is_ahead], "malformed", reason)
        kept = is_read & ~is_ahead
        self.latest, self._needs_time = int(time[kept].max(initial=self.latest)), True
        return (alike, time) if kept.all() else (alike.only(kept), time[kept])

    def _tagged(
        self, alike: Alike, tag: str | None, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which readings are of known sensors, and the columns of those."""
        sensors, known, columns = self._sensors, [], []
        for i, name in enumerate(self._sensor_names(alike, tag)):
            if not name:
                self._reject([alike.messages[i]], "malformed", "It names no sensor.")
            elif name not in self._ignored:
                if sensors.column(name) is None:
                    sensors.learn([name], int(time[i]), is_whole_row=False)
                if (column := sensors.column(name)) is None:
                    self._reject([alike.messages[i]], "unknown", sensors.why_unknown(name))
                else:
                    known.append(i)
                    columns.append(column)
        return np.array(known, np.int64), np.array(columns, np.int64)

    def _named(self, alike: Alike, names: dict[str, str], time: int) -> dict[str, int]:
        """Return the columns of a whole row's fields. Text in other fields is no reading."""
        sensors = self._sensors
        if new := {k: alike.field(k) for k, name in names.items() if sensors.column(name) is None}:
            text = {key for key, values in new.items() if self._is_text(names[key], values)}
            new = {key: values for key, values in new.items() if key not in text}
            worded, numeric = [names[key] for key in text], [names[key] for key in new]
            sensors.learn(numeric, time, is_whole_row=not self._has_grid, worded=worded)
            self._report("Text fields are left out", worded)
        columns = {key: sensors.column(name) for key, name in names.items()}
        found = {key: column for key, column in columns.items() if column is not None}
        lost = np.zeros(len(alike.messages), bool)
        for key in (key for key in new if key not in found):
            if lost.all():
                break
            lost |= (has_number := np.array([as_number(value) is not None for value in new[key]]))
            reason = sensors.why_unknown(names[key]) + " The others were stored." * bool(found)
            self._reject(np.array(alike.messages)[has_number], "unknown", reason)
        if not found:
            self._reject(alike.messages, "malformed", "It holds no reading.")
        return found

    def _is_text(self, name: str, values: list[Any]) -> bool:
        if any(as_number(value) is not None for value in values):
            return False
        return name in self._sensors.awaited or not all(map(self._values.is_blank, values))

    def _report(self, what: str, names: list[str]) -> None:
        """Say it once for each name."""
        new = sorted({*names} - self._reported)
        if new and len(self._reported) < _MOST_REPORTED:
            self._reported.update(new)
            _log.info("%s: %s.", what, ", ".join(repr(name[:80]) for name in new[:8]))

    def _reject(self, positions: Any, kind: str, reason: str) -> None:
        for position in positions:
            self._rejects.add(self._batch[position], kind, reason)


def _horizon(times: np.ndarray, known: int) -> int:
    """Return the latest believable time: one that no long leap parts from a `known` one."""
    ahead = np.append(known, np.sort(times[times > known]))
    leaps = np.flatnonzero(np.diff(ahead) > _LONGEST_LEAP_DAYS * 86_400 * SECOND)
    return int(ahead[leaps[0] if len(leaps) else -1])
