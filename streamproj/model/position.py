"""How far a model has read a store, and recognising that store again."""

from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Self

import numpy as np

from streamproj.errors import InputError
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


def _digests(view: View, stop: int) -> tuple[str, ...]:
    plain, count = replace(view, targets=(), conditions=(), lags=()), min(_ROWS_COMPARED, stop)
    digests = []
    for span in (range(count), range(stop - count, stop)):
        with np.errstate(over="ignore"):
            X = plain.block(span).read().X.astype(np.float32)
        digests.append(blake2b(np.where(np.isnan(X), np.nan, X).tobytes(), digest_size=16))
    return tuple(digest.hexdigest() for digest in digests)
