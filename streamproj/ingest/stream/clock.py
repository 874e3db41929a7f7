"""How far a stream has got in its own time, which one wrong timestamp must not decide."""

import time

import numpy as np

from streamproj.ingest.options import SECOND
from streamproj.storage.time_index import NEVER

_PUNCTUAL = 5 * SECOND
_UNCONFIRMED = 3600 * SECOND


class Clock:
    def __init__(self, now: int = NEVER) -> None:
        self.now = self._previous = now
        self._last_punctual = 0

    def advance(self, times: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
        """Return the stream's time as each message comes.

        It takes two messages in a row to move it, or one that agrees with this machine's clock.
        While any do agree, a device whose clock is fast cannot make all the others late.
        """
        is_punctual = np.abs(times - arrivals) <= _PUNCTUAL
        agreed = np.where(is_punctual, times, np.minimum(times, [self._previous, *times[:-1]]))
        last_punctual = np.maximum.accumulate(np.where(is_punctual, arrivals, self._last_punctual))
        is_live = arrivals - last_punctual <= 2 * _PUNCTUAL
        agreed = np.where(is_live, np.minimum(agreed, arrivals), agreed)
        clock = np.maximum.accumulate(np.maximum(agreed, self.now))
        self.now, self._previous = int(clock[-1]), int(times[-1])
        self._last_punctual = int(last_punctual[-1])
        return clock

    def after(self, silence: int) -> int:
        """Return the stream's time once no message has come for so long."""
        return (self._previous if self.now == NEVER else self.now) + silence

    @property
    def reach(self) -> int:
        """The latest time that a lone reading is believed to have."""
        present = time.time_ns()
        last = min(self._previous, present) if NEVER < self.now <= present else self._previous
        return max(self.now, last) + _UNCONFIRMED
