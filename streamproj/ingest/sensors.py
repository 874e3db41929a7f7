"""The names that a stream's values may come under."""

from collections.abc import Sequence

from streamproj.errors import InputError
from streamproj.ingest.options import SECOND, Alignment, Fields
from streamproj.storage.appender import Appender
from streamproj.storage.time_index import NEVER

MOST_SENSORS = 20_000
_LONGEST_NAME = 1024
_LEAST_LEARNING = 60 * SECOND


class Sensors:
    """Numbers the channels from 0 up, and the targets from -1 down.

    A new store learns its channels: from its first row, or from its first stretch of readings.
    """

    def __init__(self, store: Appender, fields: Fields, alignment: Alignment) -> None:
        self.channels = store.names("X")
        if store.rows and not self.channels:
            self.channels = [str(number) for number in range(store.arrays["X"].row_shape[0])]
        self.targets = store_targets(store, fields.targets)
        self._columns = {name: column for column, name in enumerate(self.channels)}
        self._targets = {name.casefold(): -1 - number for number, name in enumerate(self.targets)}
        self._adds = fields.adds_sensors
        self._learning_time = max(alignment.held_for, _LEAST_LEARNING)
        self.learns_until: int | None = NEVER if store.rows or fields.columns else None

    def column(self, name: str) -> int | None:
        return self._columns.get(name, self._targets.get(name.casefold()))

    def add(self, names: Sequence[str]) -> None:
        for name in names:
            if self.column(name) is None:
                self._columns[name] = len(self.channels)
                self.channels.append(name)

    def learn(self, names: Sequence[str], time: int, *, is_whole_row: bool) -> None:
        """Add sensors that first appear at this time, if new ones are still welcome."""
        is_first = self.learns_until is None
        if self.learns_until is None:
            self.learns_until = NEVER if is_whole_row else time + self._learning_time
        if is_first or self._adds or time <= self.learns_until:
            names = [name for name in names if len(name) <= _LONGEST_NAME and name.isprintable()]
            self.add(names[: max(MOST_SENSORS - len(self.channels), 0)])

    def why_unknown(self, name: str) -> str:
        if len(self.channels) >= MOST_SENSORS:
            return f"The sensor {name[:80]!r} is past the limit of {MOST_SENSORS:,} channels."
        return f"The sensor {name[:80]!r} is unknown. To add it, use --columns or --add-sensors."


def store_targets(store: Appender, asked: Sequence[str]) -> list[str]:
    """Return the store's targets, which the first to name any has fixed."""
    stored = store.names("y")
    folded = {name.casefold() for name in stored}
    for name in asked:
        if name.casefold() in {channel.casefold() for channel in store.names("X")}:
            raise InputError(
                f"In {store.name}, {name!r} is a channel. Leave out --target here; "
                "fit takes any column as its target."
            )
        if stored and name.casefold() not in folded:
            raise InputError(f"The targets of {store.name} are {', '.join(stored)}, not {name!r}.")
    return stored or list(dict.fromkeys(asked))
