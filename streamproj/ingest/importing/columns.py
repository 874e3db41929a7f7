"""Where each column or tag of the imported files goes in the store."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from streamproj.errors import InputError
from streamproj.files.reader import Batch, FileTable
from streamproj.ingest.labels import Labels
from streamproj.ingest.numbering import MOST_SENSORS, Numbering, spread
from streamproj.ingest.options import Fields
from streamproj.storage.appender import Appender
from streamproj.storage.choice import ColumnFinder, listing
from streamproj.storage.table import Column, Table


class FileColumns(Numbering):
    LEFT_OUT = -(1 << 30)

    def __init__(
        self,
        store: Appender,
        fields: Fields,
        lab: FileTable | None,
        lab_path: str | None,
        *,
        is_aligned: bool,
    ) -> None:
        super().__init__(store)
        self._fields = fields
        self._is_aligned = is_aligned  # Then each file may bring sensors of its own.
        self._is_closed = bool(store.rows) and not fields.adds_sensors
        self._is_named = bool(store.names("X"))
        self._faults: dict[str, InputError | None] = {}  # Of words in --columns and --exclude.
        self.notes: dict[str, list[str]] = {}
        self._unfound = list(fields.targets)
        if lab and lab_path:
            table = _as_table(lab_path, lab.names, lab.width)
            if lab.is_long or lab.names is None:
                raise InputError(f"{lab_path} needs a header, with a column for each target.")
            named = filter(None, map(ColumnFinder(table).named, fields.targets or self.targets))
            chosen = list(named) or [c for c in table.columns if c.number not in lab.empty]
            self._lab_targets = np.full(lab.width, -1)
            self._lab_targets[[column.number for column in chosen]] = -1 - self._as_targets(chosen)

    @property
    def names(self) -> list[str]:
        """Empty while the channels have none."""
        return self.channels if self._is_named else []

    def place(self, path: str, file: FileTable) -> np.ndarray:
        """Return the number of each of the file's columns."""
        table, fields = _as_table(path, file.names, file.width), self._fields
        finder, placed = ColumnFinder(table), np.full(file.width, self.LEFT_OUT)
        known = filter(None, (_target_in(table, name) for name in self.targets))
        marked = () if fields.targets else (table.columns[number] for number in file.targets)
        targets = list(dict.fromkeys([*known, *finder.find_all(self._unfound), *marked]))
        self._unfound = []
        placed[[column.number for column in targets]] = self._as_targets(targets)
        unwanted = {*targets, *self._present(finder, fields.exclude)}
        self._faults |= dict.fromkeys(_folded(file.understood()["text_columns"]))
        if self.channels:  # An empty column is no reason to add a channel.
            channels, empty = _folded(self.channels), (table.columns[i] for i in file.empty)
            unwanted |= {column for column in empty if not _folded([column.label]) & channels}
        offered = self._present(finder, fields.columns) if fields.columns else table.columns
        if not (inputs := [column for column in offered if column not in unwanted]):
            self.check_chosen()
            if not fields.targets:
                raise InputError(f"No column of {path} is left to use as a channel.")
        placed[[column.number for column in inputs]] = self._channel_numbers(path, inputs)
        return placed

    def targets_of(self, placed: np.ndarray) -> np.ndarray:
        """Return the place of each column in `y`, or a negative number."""
        return np.where(placed == self.LEFT_OUT, -1, -1 - placed)

    def rows(self, values: np.ndarray, placed: np.ndarray) -> dict[str, np.ndarray]:
        """Return `X`, and `y` if the file has a target."""
        if (placed < 0).all():
            raise InputError("A file with targets alone is joined by time: give it as --labels.")
        rows = {"X": spread(values, placed, len(self.channels))}
        if ((targets := self.targets_of(placed)) >= 0).any():
            rows["y"] = spread(values, targets, len(self.targets))
        return rows

    def of_tags(self, path: str, tags: Any) -> np.ndarray:
        """Return the number of each reading's tag, in shape (readings, 1)."""
        distinct = {tag: code for code, tag in enumerate(dict.fromkeys(tags))}
        tag_of = np.fromiter(map(distinct.get, tags), np.int64, len(tags))
        fields, numbers = self._fields, np.full(len(distinct), self.LEFT_OUT)
        wanted, unwanted = _folded(fields.columns), _folded(fields.exclude)
        self.add_targets(self._unfound)
        for i, tag in enumerate(distinct):
            key, number = tag.casefold(), self.column(tag)
            self._faults[key] = None
            if number is not None and number < 0:
                numbers[i] = number
                self._unfound = [name for name in self._unfound if name.casefold() != key]
            elif key not in unwanted and (key in wanted or not wanted):
                numbers[i] = self._new_channel(path, tag) if number is None else number
            if len(self.channels) > MOST_SENSORS:
                raise InputError(f"{path} has more than {MOST_SENSORS:,} tags, which is the limit.")
        return numbers[tag_of, None]

    def lab_labels(self, batch: Batch) -> Labels:
        assert batch.time is not None
        return Labels.of(batch.time.view(np.int64), self._lab_targets, batch.values, batch.group)

    def check_chosen(self) -> None:
        """Refuse a column of --columns or --exclude that no file had."""
        for fault in filter(None, self._faults.values()):
            raise fault

    def check_found(self) -> None:
        self.check_chosen()
        if self._unfound:
            raise InputError(f"The files have no tag or column {self._unfound[0]!r}.")

    def _present(self, finder: ColumnFinder, words: Sequence[str]) -> list[Column]:
        """Return those of the columns that this file has."""
        found = []
        for word in words:
            for part in [word] if finder.named(word) else filter(str.strip, word.split(",")):
                try:
                    found.append(finder.find(part))
                    self._faults[part.strip().casefold()] = None
                except InputError as error:
                    self._faults.setdefault(part.strip().casefold(), error)
        return list(dict.fromkeys(found))

    def _as_targets(self, columns: Sequence[Column]) -> np.ndarray:
        names = [column.label for column in columns]
        self._unfound = [word for word in self._unfound if word.casefold() not in _folded(names)]
        return np.array(self.add_targets(names), np.int64)

    def _channel_numbers(self, path: str, inputs: list[Column]) -> list[int]:
        names = [column.name for column in inputs if column.name is not None]
        if not self.channels:
            self._is_named = bool(names)
            return [self.add_channel(name) for name in names or map(str, range(len(inputs)))]
        if names == self.names or not (names and self.names):
            if len(inputs) != len(self.channels):
                raise InputError(
                    f"{path} has {len(inputs)} channels, but the rows before it have "
                    f"{len(self.channels)}, and there are no names to match them by."
                )
            return list(range(len(inputs)))
        table = _as_table(self._store.name, self.names, len(self.names))
        found = list(map(ColumnFinder(table).named, names))
        if len(known := [column for column in found if column]) > len({*known}):
            raise InputError(
                f"{path} has two columns of one name, and differs from the rows before."
            )
        if not known and not self._fields.adds_sensors and not self._is_aligned:
            raise InputError(f"{path} shares no column with the rows before it.")
        if (
            absent := sorted({*table.columns} - {*known}, key=lambda c: c.number)
        ) and not self._is_aligned:
            self.notes[path] = [f"Not in this file, so missing: {listing(absent)}."]
        pairs = zip(found, names, strict=True)
        return [
            column.number if column else self._new_channel(path, name) for column, name in pairs
        ]

    def _new_channel(self, path: str, name: str) -> int:
        if self._is_closed:
            raise InputError(
                f"{self._store.name} has no channel {name!r}, which {path} brings. "
                "Give --add-sensors to add it, or --exclude it."
            )
        self._is_named = True
        return self.add_channel(name)


def _as_table(name: str, names: list[str] | None, width: int) -> Table:
    return Table.of(name, {"X": np.empty((0, width))}, ["X"], None, {"X": names})


def _target_in(table: Table, name: str) -> Column | None:
    """A target of a file without a header is known by its number there."""
    by_label = (column for column in table.columns if column.label == name)
    return next(by_label, None) or ColumnFinder(table).named(name)


def _folded(words: Sequence[str]) -> set[str]:
    return {part.strip().casefold() for word in words for part in (word, *word.split(","))}
