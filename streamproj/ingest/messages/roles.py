"""Which field of a message is its time, its sensor's name or its value."""

import re
from typing import NamedTuple

from streamproj.files.historian import QUALITY_NAMES, TAG_NAMES, VALUE_NAMES
from streamproj.files.options import Reading, folded
from streamproj.files.times import TIME_NAMES, spelling
from streamproj.ingest.messages.shapes import Alike

_DATE_NAMES = ("date", "datum")
_CLOCK_NAMES = ("time", *sorted(TIME_NAMES - {*_DATE_NAMES}))
_TIME_OF_DAY = re.compile(r"\s*\d\d?:\d\d")
_LONGEST_TIME = 64


class Roles(NamedTuple):
    time: list[str]  # One field, a date and a time of day, or none.
    group: str | None
    value: str | None  # Only in a single reading.
    tag: str | None
    quality: str | None
    others: list[str]
    has_list: bool = False  # A sensor's name comes with a list of values.


def find_roles(alike: Alike, names: dict[str, str], options: Reading, *, has_topic: bool) -> Roles:
    """`names` gives each field's name after --map. The first message stands for all."""
    by_folded = {folded(name): key for key, name in reversed(names.items())}

    def role(*spellings: str) -> str | None:
        found = (by_folded.get(folded(spelling)) for spelling in spellings)
        return next((key for key in found if key is not None), None)

    clock, date = role(*_CLOCK_NAMES), role(*_DATE_NAMES)
    if options.time:
        found = [role(name) for name in options.time] if role(options.time[0]) else []
    elif clock and date and _TIME_OF_DAY.match(str(alike.first(clock))):
        found = [date, clock]
    else:
        found = [clock or date]
    time = [key for key in found if key is not None]
    group = role(options.group) if options.group else None
    value, tag = role("value", *sorted(VALUE_NAMES)), role("sensor", *sorted(TAG_NAMES))
    quality = role(*sorted(QUALITY_NAMES))
    taken = {*time, group, value, tag, quality, role("unit", "units")}
    others = [key for key in names if key not in taken]
    if value is not None and (tag is not None or (has_topic and not others)):
        return Roles(time, group, value, tag, quality, others)
    others = [key for key in names if key not in (*time, group)]
    return Roles(time, group, None, None, None, others, bool(tag and "value.0" in names.values()))


def dated_field(alike: Alike, keys: list[str]) -> str | None:
    """Return the first field that holds a date with a time of day."""
    for key in keys:
        value = alike.first(key)
        match = isinstance(value, str) and len(value) <= _LONGEST_TIME and spelling(value)
        if match and match["hour"]:
            return key
    return None
