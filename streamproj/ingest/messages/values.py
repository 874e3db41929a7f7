"""From the fields of messages to numbers and gaps."""

import struct
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from streamproj.ingest.messages.shapes import Alike

_BLANKS = ("", "na", "n/a", "null", "none")


class Values:
    def __init__(self, missing: Sequence[str], reject: Callable[[int, str], None]) -> None:
        """`reject` takes a message's position in the batch, and a reason."""
        self._blanks = {*_BLANKS, *(marker.strip().casefold() for marker in missing)}
        self._markers = [n for marker in missing if (n := as_number(marker)) is not None]
        self._reject = reject

    def is_blank(self, value: Any) -> bool:
        return str(value).casefold() in self._blanks

    def of(self, alike: Alike, keys: Collection[str]) -> np.ndarray:
        """Return these fields in shape (messages, fields)."""
        places = [alike.places[key] for key in keys]
        span = range(places[0], places[-1] + 1)
        is_span = places == list(span)  # A slice is quicker, and gives a tuple of one field too.
        pick = itemgetter(slice(span.start, span.stop)) if is_span else itemgetter(*places)
        picked = list(map(pick, alike.documents))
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
        if (number := as_number(value)) is not None:
            return number
        if not self.is_blank(value):
            reason = f"{key[:80]!r} is {str(value)[:80]!r}, not a number, and counts as missing."
            self._reject(position, reason)
        return np.nan


def as_number(value: Any) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        return float(value)
    return None


def _floats(rows: list[tuple[Any, ...]]) -> np.ndarray:
    pack = struct.Struct(f"{len(rows[0])}d").pack
    try:
        return np.frombuffer(bytearray().join(starmap(pack, rows)))
    except (struct.error, OverflowError):
        return np.array(rows, float)  # Three times as slow, but it takes nulls and text.
