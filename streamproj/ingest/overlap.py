"""Recognising rows that a store already has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from streamproj.storage.appender import Appender
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.time_index import NEVER

_FEWEST_COMPARED = 1 << 16  # A stuck clock must not make each batch read the whole store.


def append_once(
    store: Appender,
    rows: Mapping[str, np.ndarray],
    copies: np.ndarray,
    names: Mapping[str, Sequence[str]],
    *,
    may_widen: bool = False,
) -> int:
    """Append the rows whose number in `copies` is -1, and count them.

    The others repeat the row of that number, which gets any label that they bring.
    """
    is_new = copies < 0
    new = rows if is_new.all() else {key: part[is_new] for key, part in rows.items()}
    store.append(new, names, may_widen=may_widen)
    if "y" in rows and not is_new.all():
        row, target = np.nonzero(~np.isnan(rows["y"]) & ~is_new[:, None])
        store.require_targets(names["y"])
        store.set_labels(copies[row], target, rows["y"][row, target])
    return int(is_new.sum())


def stored_copies(
    store: Appender, rows: Mapping[str, np.ndarray], before: int, *, by_time_alone: bool
) -> np.ndarray:
    """Return for each row the number of its copy among the first `before` stored, or -1.

    A copy has the same time, group and values. With `by_time_alone` the values may differ, unless
    they are all that tells several rows of one time apart.
    """
    copies = np.full(len(rows[TIME]), -1)
    stored: dict[Any, dict[bytes, int]] = {}
    budget = max(_FEWEST_COMPARED, 4 * len(copies))
    moments = _moments(rows) if before and rows[TIME].min() <= store.times.latest else []
    wanted = Counter(moments)
    for numbers in store.times.rows_at(rows[TIME]) if moments else ():
        numbers = numbers[numbers < before]
        found = _moments({k: store.arrays[k].take(numbers) for k in (TIME, GROUP) if k in rows})
        chosen = [i for i, moment in enumerate(found) if moment in wanted][-budget:]
        contents = _contents(store.arrays["X"].take(numbers[chosen]), store)
        for i, content in zip(chosen, contents, strict=True):
            stored.setdefault(found[i], {})[content] = numbers[i]
        if (budget := budget - len(chosen)) <= 0:
            break
    for i, content in enumerate(_contents(rows["X"], store) if stored else ()):
        there = stored.get(moments[i], {})
        is_only = by_time_alone and len(there) == wanted[moments[i]] == 1
        copies[i] = next(iter(there.values())) if is_only else there.get(content, -1)
    return copies


def first_copies(rows: Mapping[str, np.ndarray]) -> np.ndarray:
    """Return for each row the position of the first with the same time, group and values."""
    first = np.arange(len(rows[TIME]))
    _, time_of, counts = np.unique(rows[TIME], return_inverse=True, return_counts=True)
    shared = np.flatnonzero((counts[time_of] > 1) & (rows[TIME] != NEVER))
    suspects = {key: part[shared] for key, part in rows.items()}
    seen: dict[Any, int] = {}
    keys = zip(_moments(suspects), map(np.ndarray.tobytes, suspects["X"]), strict=True)
    first[shared] = [seen.setdefault(key, i) for key, i in zip(keys, shared.tolist(), strict=True)]
    return first


def _moments(rows: Mapping[str, np.ndarray]) -> list[Any]:
    times = rows[TIME].tolist()
    return list(zip(times, rows[GROUP].tolist(), strict=True)) if GROUP in rows else times


def _contents(X: np.ndarray, store: Appender) -> Iterator[bytes]:
    stored = store.arrays["X"]
    X = np.where(np.isnan(X), np.nan, X)[:, : stored.row_shape[0]].astype(stored.dtype)
    return map(np.ndarray.tobytes, X)
