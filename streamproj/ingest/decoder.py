"""From a batch of messages to arrays. Messages with the same fields are converted together."""

import logging
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import starmap
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from streamproj.errors import InputError
from streamproj.files.historian import QUALITY_NAMES, TAG_NAMES, VALUE_NAMES, is_good, shows_opc_da
from streamproj.files.options import folded
from streamproj.files.times import TIME_NAMES, parse_times
from streamproj.ingest.clock import LONGEST_LEAP_DAYS, horizon
from streamproj.ingest.documents import MOST_BYTES, Document, Shape
from streamproj.ingest.options import Alignment, Fields
from streamproj.ingest.rejects import Rejects
from streamproj.ingest.sensors import Sensors
from streamproj.ingest.transport import Message
from streamproj.storage.time_index import NEVER

_BLANKS = ("", "na", "n/a", "null", "none")
_MOST_REPORTED = 100
_RUN = 500  # Messages whose parsed fields stay in cache.
_log = logging.getLogger(__name__)


class Parcel(NamedTuple):
    """Messages of one shape. `columns` has one row for all of them, or one for each."""

    messages: np.ndarray  # Their positions in the batch.
    time: np.ndarray
    group: np.ndarray | None
    columns: np.ndarray
    values: np.ndarray  # (messages, fields)
    is_row: bool
    is_stamped: bool  # The messages had no time, and were given that of their arrival.


@dataclass
class _Alike:
    places: dict[str, int]  # Of the fields among a document's values.
    messages: list[int]
    documents: list[tuple[Any, ...]]

    def field(self, key: str) -> list[Any]:
        return list(map(itemgetter(self.places[key]), self.documents))

    def only(self, kept: np.ndarray) -> "_Alike":
        rows = np.flatnonzero(kept).tolist()
        return _Alike(
            self.places, [self.messages[i] for i in rows], [self.documents[i] for i in rows]
        )


class Decoder:
    def __init__(
        self, fields: Fields, alignment: Alignment, sensors: Sensors, rejects: Rejects
    ) -> None:
        self._fields, self._sensors, self._rejects = fields, sensors, rejects
        self._has_grid = bool(alignment.every)
        self._blanks = {*_BLANKS, *(marker.strip().casefold() for marker in fields.reading.missing)}
        self._markers = [
            n for marker in fields.reading.missing if (n := _number(marker)) is not None
        ]
        self._ignored = set(fields.exclude)
        self._reported: set[str] = set()
        self._is_opc_da = False
        self._needs_time = bool(fields.reading.time)
        self._batch: Sequence[Message] = ()
        self.latest = NEVER  # Of the times believed so far.

    def decode(self, batch: Sequence[Message], parse: Callable[[bytes], Document]) -> list[Parcel]:
        self._batch = batch
        runs = (range(len(batch))[start : start + _RUN] for start in range(0, len(batch), _RUN))
        return [
            parcel
            for run in runs
            for keys, alike in self._by_shape(run, parse).items()
            for parcel in self._parcels(keys, alike)
        ]

    def _by_shape(self, run: range, parse: Callable[[bytes], Document]) -> dict[Shape, _Alike]:
        shapes: dict[Shape, _Alike] = {}
        previous: Shape = ()
        for position in run:
            message = self._batch[position]
            try:
                if len(message.payload) > MOST_BYTES:
                    raise ValueError(f"It is larger than the limit of {MOST_BYTES >> 20} MiB.")
                keys, values = parse(message.payload)
            except ValueError as error:
                self._rejects.add(message, "malformed", str(error))
                continue
            if keys == ():  # A repeated header, say.
                continue
            if keys is not previous:
                if keys not in shapes:
                    places = {key: place for place, key in enumerate(keys or ["value"])}
                    shapes[keys] = _Alike(places, [], [])
                previous, alike = keys, shapes[keys]
            alike.messages.append(position)
            alike.documents.append(values)
        return shapes

    def _parcels(self, keys: Shape, alike: _Alike) -> Iterator[Parcel]:
        is_bare, options = keys is None, self._fields.reading
        names = {key: self._fields.renames.get(key, key) for key in alike.places}
        by_folded = {folded(name): key for key, name in reversed(names.items())}

        def role(*spellings: str) -> str | None:
            found = (by_folded.get(folded(spelling)) for spelling in spellings)
            return next((key for key in found if key is not None), None)

        clock = role(*options.time[:1]) if options.time else role("time", *sorted(TIME_NAMES))
        group = role(options.group) if options.group else None
        value, tag = role("value", *sorted(VALUE_NAMES)), role("sensor", *sorted(TAG_NAMES))
        quality = role(*sorted(QUALITY_NAMES))
        has_topic = bool(self._batch[alike.messages[0]].topic)
        is_alone = set(names) <= {clock, group, value, quality, role("unit", "units")}
        is_reading = value is not None and (tag is not None or (has_topic and is_alone))
        if fault := self._fault(is_bare, has_topic, clock, group):
            self._reject(alike.messages, "malformed", fault)
            return
        if is_bare and not self._has_grid:
            alike = self._bare_labels(alike)
        alike, time = self._timed(alike, clock)
        if not alike.messages:
            return
        messages = np.array(alike.messages)
        groups = None if group is None else np.array(alike.field(group), np.dtypes.StringDType())
        if is_reading:
            assert value is not None
            known, columns = self._tagged(alike, tag, time)
            values = self._numbers(alike, [value])
            if quality:
                self._is_opc_da |= shows_opc_da({*map(str, alike.field(quality))})
                values[~is_good(alike.field(quality), self._is_opc_da)] = np.nan
            owners = None if groups is None else groups[known]
            parts = messages[known], time[known], owners, columns[:, None], values[known]
            yield Parcel(*parts, is_row=False, is_stamped=clock is None)
        elif found := self._named(alike, names, {clock, group}, int(time[0])):
            parts = (
                messages,
                time,
                groups,
                np.array([[*found.values()]]),
                self._numbers(alike, found),
            )
            yield Parcel(*parts, is_row=True, is_stamped=clock is None)

    def _fault(self, is_bare: bool, has_topic: bool, clock: str | None, group: str | None) -> str:
        if is_bare and not has_topic:
            return "A bare number needs a topic to name its sensor."
        if clock is None and self._needs_time and not is_bare:
            return "It has no time."
        if group is None and self._fields.reading.group:
            return f"It has no field {self._fields.reading.group!r} to give its group."
        return ""

    def _bare_labels(self, alike: _Alike) -> _Alike:
        """Without a grid, each bare reading would make a row of its own."""
        reason = "Bare numbers need a grid to put them on, such as --every 1s."
        topics = (self._batch[position].topic for position in alike.messages)
        is_label = np.array([(self._sensors.column(topic) or 0) < 0 for topic in topics])
        if not (self._sensors.channels or is_label.all()):
            raise InputError(reason)
        self._reject(np.array(alike.messages)[~is_label], "malformed", reason)
        return alike.only(is_label)

    def _timed(self, alike: _Alike, clock: str | None) -> tuple[_Alike, np.ndarray]:
        if clock is None:
            return alike, np.array([self._batch[i].arrival for i in alike.messages], np.int64)
        options, messages = self._fields.reading, np.array(alike.messages)
        time = parse_times(alike.field(clock), options.timezone, options.date_order).view(np.int64)
        is_read = time != NEVER
        self._reject(messages[~is_read], "malformed", "Its time is unreadable or ambiguous.")
        if not is_read.any():
            return alike.only(is_read), time[is_read]
        usual = int(np.quantile(time[is_read], 0.5, method="lower"))
        known = max(usual if self.latest == NEVER else self.latest, self._batch[-1].arrival)
        is_ahead = time > horizon(time, known)
        reason = f"Its time leaps more than {LONGEST_LEAP_DAYS} days into the future."
        self._reject(messages[is_ahead], "malformed", reason)
        kept = is_read & ~is_ahead
        self.latest, self._needs_time = int(time[kept].max(initial=self.latest)), True
        return (alike, time) if kept.all() else (alike.only(kept), time[kept])

    def _tagged(
        self, alike: _Alike, tag: str | None, time: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return which readings are of known sensors, and the columns of those."""
        sensors, renames = self._sensors, self._fields.renames
        tags = alike.field(tag) if tag else [self._batch[i].topic for i in alike.messages]
        known, columns = [], []
        for i, given in enumerate(tags):
            name = renames.get(str(given), str(given))
            if given in (None, ""):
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

    def _named(
        self, alike: _Alike, names: dict[str, str], taken: set[str | None], time: int
    ) -> dict[str, int]:
        """Return the columns of a whole row's fields. Text in other fields is no reading."""
        sensors = self._sensors
        names = {
            k: name for k, name in names.items() if k not in taken and name not in self._ignored
        }
        new = [key for key, name in names.items() if sensors.column(name) is None]
        numeric = [key for key in new if any(self._is_number(v) for v in alike.field(key))]
        if numeric:
            sensors.learn([names[key] for key in numeric], time, is_whole_row=not self._has_grid)
        text = [names[key] for key in sorted({*new} - {*numeric} - self._reported)]
        if text and len(self._reported) < _MOST_REPORTED:
            self._reported.update(new)
            _log.info("Text fields are left out: %s.", ", ".join(map(repr, text[:8])))
        columns = {key: sensors.column(name) for key, name in names.items()}
        found = {key: column for key, column in columns.items() if column is not None}
        if unknown := [key for key in numeric if key not in found]:
            reason = sensors.why_unknown(names[unknown[0]]) + " The others were stored." * bool(
                found
            )
            self._reject(alike.messages, "unknown", reason)
        if not found:
            self._reject(alike.messages, "malformed", "It holds no reading.")
        return found

    def _is_number(self, value: Any) -> bool:
        return value is None or _number(value) is not None or str(value).casefold() in self._blanks

    def _numbers(self, alike: _Alike, keys: Sequence[str] | dict[str, int]) -> np.ndarray:
        pick = itemgetter(*(alike.places[key] for key in keys))
        picked = list(
            map(pick, alike.documents) if len(keys) > 1 else zip(map(pick, alike.documents))
        )
        try:
            values = _floats(picked)
        except (ValueError, OverflowError):
            pairs = zip(alike.messages, alike.documents, strict=True)
            values = np.array(
                [[self._cell(i, key, d[alike.places[key]]) for key in keys] for i, d in pairs]
            )
        if self._markers:
            values[np.isin(values, self._markers)] = np.nan
        return values.reshape(len(alike.messages), len(keys))

    def _cell(self, position: int, key: str, value: Any) -> float:
        if (number := _number(value)) is not None:
            return number
        if not self._is_number(value):
            reason = f"{key[:80]!r} is {str(value)[:80]!r}, not a number, and counts as missing."
            self._reject([position], "malformed", reason)
        return np.nan

    def _reject(self, positions: Any, kind: str, reason: str) -> None:
        for position in positions:
            self._rejects.add(self._batch[position], kind, reason)


def _floats(rows: list[tuple[Any, ...]]) -> np.ndarray:
    try:
        return np.frombuffer(
            bytearray().join(starmap(struct.Struct(f"{len(rows[0])}d").pack, rows))
        )
    except (
        struct.error,
        OverflowError,
    ):  # NumPy takes three times as long, but also nulls and text.
        return np.array(rows, float)


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None
