"""A message as it arrives, whatever brought it."""

import msgspec

MOST_BYTES = 4 << 20


class Message(msgspec.Struct, frozen=True, gc=False):  # Far quicker to make than a named tuple.
    payload: bytes
    topic: str  # Names the sensor of a bare number; empty where the source has no topics.
    arrival: int  # Nanoseconds since 1970.
