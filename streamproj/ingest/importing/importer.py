"""Files into a store: tables row by row, historian exports through the aligner, labels by time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import numpy as np

from streamproj.errors import InputError
from streamproj.files.reader import FileTable, read_file
from streamproj.ingest.aligner import READING, SPARSE, Aligner, are_sparse, readings_in
from streamproj.ingest.groups import FOREIGN_GROUP, are_foreign, as_stored_groups
from streamproj.ingest.importing.columns import FileColumns
from streamproj.ingest.importing.sorting import Sorter
from streamproj.ingest.labels import Labels
from streamproj.ingest.options import Alignment, Fields
from streamproj.ingest.overlap import append_once, stored_copies
from streamproj.storage.appender import Appender, appending, creating
from streamproj.storage.locations import check_output, is_taken, scratch_beside
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.time_index import NEVER

_CHUNK_BYTES = 4 << 20


@dataclass(frozen=True)
class Import:
    files: Sequence[str]
    store: str
    fields: Fields = field(default_factory=Fields)
    alignment: Alignment = field(default_factory=Alignment)
    labels: str | None = None
    append: bool = False
    overwrite: bool = False


def import_files(job: Import) -> tuple[dict[str, Any], list[str]]:
    """Store all of the files or nothing. Return what was counted, and lines on each file."""
    if job.append and job.overwrite:
        raise InputError("Give --append or --overwrite, not both.")
    if job.append and is_taken(job.store):
        opened = appending(job.store, _CHUNK_BYTES)
    else:
        check_output(job.store, *job.files, *filter(None, [job.labels]), overwrite=job.overwrite)
        opened = creating(job.store, _CHUNK_BYTES, overwrite=job.overwrite)
    with opened as store:
        importer = _Importer(job, store)
        importer.run()
        store.commit(importer.journal or None)
        facts = {
            **importer.counts,
            "store_rows": store.rows,
            "channels": store.arrays["X"].row_shape[0],
            "columns": store.names("X") or None,
            "targets": importer.columns.targets,
            "has_time": TIME in store.arrays,
            "has_group": GROUP in store.arrays,
            "files": importer.understood,
        }
    return facts, importer.lines


class _Importer:
    def __init__(self, job: Import, store: Appender) -> None:
        self._job, self._store = job, store
        self._lab = read_file(job.labels, job.fields.reading) if job.labels else None
        self.columns = FileColumns(
            store, job.fields, self._lab, job.labels, is_aligned=bool(job.alignment.every)
        )
        self.counts = Counter(rows=0, overlap=0, labels=0, labels_unmatched=0, labels_replaced=0)
        self.understood: list[dict[str, Any]] = []
        self.lines: list[str] = []
        self.journal = store.read_journal()

    def run(self) -> None:
        job = self._job
        with scratch_beside(job.store) as scratch:
            readings, labels = Sorter(scratch / "readings"), Sorter(scratch / "labels")
            for path in job.files:
                table = read_file(path, job.fields.reading)
                if table.is_long or job.alignment.every:
                    self._split(path, table, readings, labels)
                else:
                    self._store_table(path, table)
                self._report(path, table)
            self._align(readings)
            self.columns.check_found()
            if not self._store.rows:
                what = "readings of the tags that --columns names" if job.fields.columns else "rows"
                raise InputError(f"There are no {what} in {', '.join(job.files) or job.store}.")
            self._attach(chain(self._tagged_labels(labels), self._lab_labels()))

    def _store_table(self, path: str, table: FileTable) -> None:
        placed, before = self.columns.place(path, table), self._store.rows
        if path == self._job.files[-1]:  # A slip of the pen need not wait for the rows.
            self.columns.check_chosen()
        if before and table.has_time != (TIME in self._store.arrays):
            has = "has times, but the rows before it have none"
            lacks = "has no times, but the rows before it do. Name its column with --time"
            raise InputError(f"{path} {has if table.has_time else lacks}.")
        for batch in table.batches():
            rows = self.columns.rows(batch.values, placed)
            if batch.time is not None:
                rows[TIME] = batch.time.view(np.int64)
            if batch.group is not None:
                if are_foreign(batch.group, self._store).any():
                    raise InputError(f"{path}: {FOREIGN_GROUP} Import this file first.")
                rows[GROUP] = as_stored_groups(batch.group, self._store)
            self._append(rows, before)

    def _split(self, path: str, table: FileTable, readings: Sorter, labels: Sorter) -> None:
        self._require_times(path, table)
        placed = None if table.is_long else self.columns.place(path, table)
        for batch in table.batches():
            time = batch.time.view(np.int64)  # type: ignore[union-attr]
            if batch.group is not None:
                raise InputError("Aligned readings cannot take --group. Give each group a store.")
            columns = self.columns.of_tags(path, batch.tag) if placed is None else placed[None]
            is_there = ~np.isnan(batch.values)
            readings.add(readings_in(time, columns, batch.values, is_there | table.is_long))
            labels.add(readings_in(time, self.columns.targets_of(columns), batch.values, is_there))

    def _align(self, sorter: Sorter) -> None:
        aligner, before = Aligner(self._job.alignment), self._store.rows
        held, n_values, n_rows = self.journal.get("held", np.empty(0, READING)), 0, 0
        for until, readings in (window for window in sorter.windows() if len(window[1])):
            if aligner.closed == NEVER:  # The held readings' own rows are no overlap.
                aligner.closed = min(self._store.times.latest, int(readings["time"].min()) - 1)
            aligner.add(np.concatenate([held[held["time"] <= until], readings]))
            held = held[held["time"] > until]
            for time, X in aligner.close(until, max(len(self.columns.channels), 1)):
                self._append({TIME: time, "X": X}, before)
                n_values, n_rows = n_values + np.isfinite(X).sum(), n_rows + len(X)
        width = len(self.columns.channels)
        if not self._job.alignment.every and are_sparse(n_values, n_rows, width):
            raise InputError(SPARSE)
        if self._job.alignment.every and n_rows:  # The next export goes on from these readings.
            self.journal["held"] = aligner.readings

    def _append(self, rows: dict[str, np.ndarray], before: int) -> None:
        store, copies = self._store, np.full(len(rows["X"]), -1)
        if TIME in rows and TIME in store.arrays:
            copies = stored_copies(store, rows, before, by_time_alone=self._job.append)
        names = {"X": self.columns.names, "y": self.columns.targets}
        n_new = append_once(store, rows, copies, names)
        self.counts.update(rows=n_new, overlap=len(copies) - n_new)

    def _tagged_labels(self, sorter: Sorter) -> Iterator[Labels]:
        """Yield the readings of targets in order of time, with those of one row together."""
        alignment, held = self._job.alignment, np.empty(0, READING)
        for until, window in sorter.windows():
            both = np.concatenate([held, window[np.argsort(window["time"], kind="stable")]])
            due, held = np.split(both, [(alignment.row_time(both["time"]) <= until).sum()])
            labels = Labels(due["time"], due["column"], due["value"], np.zeros(len(due), "U1"))
            yield labels.on_grid(alignment)

    def _lab_labels(self) -> Iterator[Labels]:
        if self._lab and (path := self._job.labels):
            self._require_times(path, self._lab)
            labels = Labels.none().followed_by(*map(self.columns.lab_labels, self._lab.batches()))
            self._report(path, self._lab)
            yield labels

    def _attach(self, batches: Iterable[Labels]) -> None:
        store, counts, bounds = self._store, self.counts, []
        for labels in filter(len, batches):
            if TIME not in store.arrays:
                raise InputError(f"{store.name} has no times for labels to be joined by.")
            store.require_targets(self.columns.targets)
            rows = labels.attach(store, self._job.alignment)
            places = (rows * len(self.columns.targets) + labels.target)[rows >= 0]
            counts["labels"] += (n_places := len(np.unique(places)))
            counts["labels_replaced"] += len(places) - n_places
            counts["labels_unmatched"] += len(labels) - len(places)
            bounds += [labels.time.min(), labels.time.max()]
        if bounds and not counts["labels"]:
            first, last = np.sort(bounds)[[0, -1]].astype("M8[ns]").astype("M8[s]")
            raise InputError(
                f"No label, from {first} to {last} UTC, lies near a row without one. "
                "Check --tolerance and --timezone."
            )

    def _require_times(self, path: str, table: FileTable) -> None:
        if not table.has_time:
            raise InputError(f"{path} has no times to go by. Name their column with --time.")

    def _report(self, path: str, table: FileTable) -> None:
        self.understood.append({"file": path, **table.understood()})
        notes = [*table.summary(), *self.columns.notes.pop(path, [])]
        self.lines += [f"{path}:", *(f"  {line}" for line in notes)]
