"""How far a model has read a store, and recognising that store again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Self

import numpy as np

from streamproj.errors import InputError
from streamproj.storage.table import TIME
from streamproj.storage.view import View

_ROWS_COMPARED = 64


@dataclass(frozen=True)
class Position:
    store_id: str | None
    first_row: int
    rows: int
    label_position: int
    until: str | None  # A limit on time, such as "time<2026-03-01", that kept some rows out.
    head: str  # Digests of the first rows and of the last ones read. They also tell a store
    tail: str  # that has no id, or that was imported again, from a different one.
    times: tuple[int, int] | None  # Of the first and the last row read.
    last: str  # A digest of that last row.

    @classmethod
    def after(cls, view: View) -> Self:
        commit, stop = view.table.commit, view.rows.stop
        return cls(
            commit.store_id if commit else None,
            view.rows.start,
            stop,
            commit.label_position if commit else 0,
            next((c.text for c in view.conditions if c.limits_time), None),
            *_digests(view, stop),
            _end_times(view),
            _digest(view, range(stop - 1, stop)),
        )

    def is_in(self, view: View) -> bool:
        """Tell whether the view's table is the one that was read, perhaps with more rows."""
        table, commit = view.table, view.table.commit
        head, tail = _digests(view, min(self.rows, table.n_rows))
        if head != self.head and not (commit and commit.store_id == self.store_id):
            return False
        n_changes = commit.label_position if commit else 0
        if tail != self.tail or table.n_rows < self.rows or n_changes < self.label_position:
            raise InputError(
                f"{table.name} begins like the {self.rows:,} rows that the model has seen, but no "
                "longer holds them all unchanged. Fit a new model, or restore the store."
            )
        return True

    def end_in(self, view: View) -> int:
        """Return how many rows of another table, such as an overlapping export, were read."""
        if not (self.times and _end_times(view)):
            return 0
        for span in map(view.plan.span, view.plan.blocks):
            rows = span.start + np.flatnonzero(_times(view, span) == self.times[1])
            for row in rows[::-1][:_ROWS_COMPARED].tolist():
                if _digest(view, range(row, row + 1)) == self.last:
                    return row + 1
        return 0


def n_rows_read(positions: Sequence[Position], view: View) -> int:
    """Count the first rows of a table that is new to the model, which it has read elsewhere."""
    times = _end_times(view)
    alike = [p for p in positions if times and p.times and times[0] <= p.times[1] <= times[1]]
    count = max((position.end_in(view) for position in alike), default=0)
    if count and times and times[0] < min(p.times[0] for p in positions if p.times):
        raise InputError(
            f"{view.table.name} holds rows that the model has seen, after earlier ones that it "
            "has not. Fit a new model on it."
        )
    return count


def _end_times(view: View) -> tuple[int, int] | None:
    if TIME not in view.table.arrays or view.table.arrays[TIME].dtype.kind != "M":
        return None
    return int(_times(view, view.rows[:1])[0]), int(_times(view, view.rows[-1:])[0])


def _times(view: View, span: range) -> np.ndarray:
    return np.asarray(view.table.arrays[TIME][span.start : span.stop], "M8[ns]").view(np.int64)


def _digests(view: View, stop: int) -> tuple[str, str]:
    count = min(_ROWS_COMPARED, stop)
    return _digest(view, range(count)), _digest(view, range(stop - count, stop))


def _digest(view: View, span: range) -> str:
    with np.errstate(over="ignore"):
        X = (
            replace(view, targets=(), conditions=(), lags=())
            .block(span)
            .read()
            .X.astype(np.float32)
        )
    return blake2b(np.where(np.isnan(X), np.nan, X).tobytes(), digest_size=16).hexdigest()
