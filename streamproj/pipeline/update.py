"""Folding further rows and late labels into a model's sums. The design and calibration stay."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from streamproj.errors import InputError
from streamproj.linalg import one_blas_thread
from streamproj.model.drift import Drift
from streamproj.model.model import Model
from streamproj.model.network import Design, Network, Recent, Sums
from streamproj.model.position import Position, n_rows_read
from streamproj.pipeline.accumulate import Accumulator
from streamproj.pipeline.runner import Runner, combine
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.storage.choice import Choice
from streamproj.storage.label_log import LabelsAsOf
from streamproj.storage.table import Table
from streamproj.storage.view import View

_MOST_SPIKES = 0.05
_LONGEST_STREAK = 20
_ROUNDING = 1e-10
_HALF_LIVES_READ = 50  # Older rows weigh less than the sums' rounding error.


class Updated(NamedTuple):
    model: Model  # The same object if nothing was new.
    rows: int
    late_labels: int


class _Term(NamedTuple):
    """Rows to add to the sums. Those seen before are also taken out, with their earlier labels."""

    view: View
    spans: list[list[range]] | None = None
    sign: int = 1
    is_seen: bool = False


class _Added(NamedTuple):
    readings: Moments
    labels: Moments
    sums: Sums
    drift: Drift


def extend(model: Model, view: View, runner: Runner) -> Model:
    """Add all of the view's rows. They have no place in a store, so forgetting ends here."""
    extended = _with_terms(model, [_Term(model.schema.lagged(view))], [], runner)[0]
    return _solved(extended, None)


def update(model: Model, table: Table, runner: Runner, half_life: int | None = None) -> Updated:
    """Add what the model has not seen of a table. `half_life` is in rows; 0 ends forgetting."""
    recent = model.require_network().recent
    if not isinstance(half_life, int | None) or (half_life or 0) < 0:
        raise InputError(f"half_life must be a whole number of rows, not {half_life!r}.")
    had_half_life = recent.half_life if recent else 0
    half_life = had_half_life if half_life is None else half_life
    whole = model.schema.view(table, Choice(where=model.where), with_targets=True)
    seen = next((position for position in model.positions if position.is_in(whole)), None)
    first = seen.first_row if seen else n_rows_read(model.positions, whole)
    if first == table.n_rows:
        return Updated(model, 0, 0)
    whole = replace(whole, rows=range(first, table.n_rows))
    fitted, n_relabelled = model, 0
    if seen and table.commit and table.commit.store_id != seen.store_id:
        model, seen, n_relabelled = _relabelled(model, whole, seen, runner)
    fresh, revised, n_late = _terms(whole, seen, model.where)
    late = [term for term in revised if term.spans]
    if not (fresh or late or n_relabelled or half_life != had_half_life):
        return Updated(fitted, 0, 0)

    updated, has_moved = _with_terms(model, fresh, revised, runner)
    position = replace(Position.after(whole), until=None)
    others = tuple(other for other in model.positions if other is not seen)
    updated = replace(updated, positions=(*others, position))
    if half_life:
        goes_on = half_life == had_half_life and not (has_moved or n_relabelled)
        goes_on &= seen is None or seen is model.positions[-1]
        decay = 0.5 ** ((table.n_rows - (seen.rows if seen else first)) / half_life)
        start = max(first, table.n_rows - _HALF_LIVES_READ * half_life)
        terms = (
            fresh + late if goes_on else [_Term(replace(whole, rows=range(start, table.n_rows)))]
        )
        sums = _weighted_sums(updated, terms, half_life, runner)
        if goes_on and recent:
            sums.append(_scaled(recent.sums, decay))
        recent = Recent(half_life, reduce(combine, sums))
    n_rows = updated.readings.n_rows - model.readings.n_rows
    return Updated(_solved(updated, recent if half_life else None), n_rows, n_late + n_relabelled)


def _relabelled(
    model: Model, whole: View, seen: Position, runner: Runner
) -> tuple[Model, Position, int]:
    """Take the seen rows' labels from a new copy of their store, whose log cannot tell the news.

    Only sums that hold no other rows can be replaced. The count of changes is a lower bound.
    """
    network, table = model.require_network(), whole.table
    assert table.commit
    if len(model.positions) > 1:
        return model, seen, 0
    where = (*model.where, *filter(None, [seen.until]))
    conditions = Choice(where=where).view(table).conditions
    old = replace(whole, rows=range(seen.first_row, seen.rows), conditions=conditions)
    now = runner.reduce("Accumulate", old, _Summariser(model, network.design, is_seen=True))
    if now.readings.n_rows != model.readings.n_rows:
        return model, seen, 0
    seen = replace(seen, label_position=table.commit.label_position)
    model = replace(model, positions=(seen,))
    # Each entry of F'y is at most √(F'F × rows) for scaled labels, and so is its rounding error.
    sums, before = now.sums[0], network.sums[0]
    noise = _ROUNDING * np.sqrt(sums.grams.max() * sums.counts.max())
    n_changed = int(np.abs(now.labels.count - network.n_labels).sum())
    if not (n_changed := n_changed or int(np.abs(sums.products - before.products).max() > noise)):
        return model, seen, 0
    network = replace(network, sums=now.sums, n_labels=now.labels.count)
    return replace(model, network=network), seen, n_changed


def _terms(
    whole: View, seen: Position | None, where: tuple[str, ...]
) -> tuple[list[_Term], list[_Term], int]:
    """Return the unseen rows, the seen ones as they are and as they were, and the late labels."""
    if seen is None:
        return [_Term(whole)], [], 0
    table, old = whole.table, replace(whole, rows=range(seen.first_row, seen.rows))
    fresh = [_Term(replace(whole, rows=range(seen.rows, table.n_rows)))] * (
        table.n_rows > seen.rows
    )
    if seen.until:
        limited = Choice(where=(*where, seen.until)).view(table).conditions
        fresh.append(_Term(replace(old, conditions=(*limited[:-1], limited[-1].negated()))))
        old = replace(old, conditions=limited)
    earlier, changed = old, np.empty(0, np.int64)
    if isinstance(y := table.arrays.get("y"), LabelsAsOf):
        then = replace(y, position=seen.label_position)
        earlier = replace(old, table=replace(table, arrays=table.arrays | {"y": then}))
        changed = then.later_changes().row[: y.position - then.position]
        changed = np.sort(changed[(changed >= seen.first_row) & (changed < seen.rows)])
    by_block = np.split(changed, np.flatnonzero(np.diff(changed // old.plan.block_rows)) + 1)
    spans = [[range(rows[0], rows[-1] + 1)] for rows in by_block if len(rows)]
    return fresh, [_Term(old, spans, 1, True), _Term(earlier, spans, -1, True)], len(changed)


def _with_terms(
    model: Model, fresh: Sequence[_Term], revised: Sequence[_Term], runner: Runner
) -> tuple[Model, bool]:
    """Return the model with new sums, and whether the limits on labels had to be widened."""
    network = model.require_network()
    design = network.design

    def summarised(terms: Sequence[_Term], design: Design) -> list[_Added]:
        added = []
        for term in terms:
            work = _Summariser(model, design if term.sign > 0 else network.design, term.is_seen)
            added.append(runner.reduce("Accumulate", term.view, work, term.spans))
        return added

    terms = [*fresh, *(term for term in revised if term.spans)]
    if not terms:
        return model, False
    added = summarised(terms, design)
    labels = reduce(combine, (a.labels for t, a in zip(terms, added, strict=True) if t.sign > 0))
    signs = [term.sign for term in terms]
    n_labels = np.dot(signs, [part.labels.count for part in added])
    # Spikes are rare and alone. Many labels outside the limits mean that the process has moved.
    outside = n_labels - np.dot(signs, [part.sums[0].counts for part in added]).astype(np.int64)
    streak = np.where(outside > _MOST_SPIKES * n_labels, network.n_outside_lately + outside, 0)
    streak = np.where(n_labels > 0, streak, network.n_outside_lately)
    if (has_moved := streak >= _LONGEST_STREAK).any():
        design = replace(design, targets=design.targets.widened(has_moved, labels.low, labels.high))
        # Labels that were left out earlier may count now.
        terms = [*fresh, *(term._replace(spans=None) for term in revised)]
        added = summarised(terms, design)

    sums, readings, drift = network.sums, model.readings, Drift.none(len(n_labels))
    for term, part in zip(terms, added, strict=True):
        sums = combine(sums, _scaled(part.sums, term.sign))
        readings = readings if term.is_seen else readings.combine(part.readings)
        drift = drift.combine(part.drift.scaled(1, term.sign))
    was_constant, centre = network.calibration.spans == 0, design.targets.centre
    varies = (labels.low < centre) | (labels.high > centre)
    network = replace(
        network,
        design=design,
        sums=sums,
        n_labels=network.n_labels + n_labels,
        n_outside_lately=streak * ~has_moved,
        calibration=network.calibration.without(was_constant & varies),
        drift=network.drift.followed_by(drift),
    )
    return replace(model, readings=readings, network=network), bool(has_moved.any())


@dataclass(frozen=True)
class _Summariser:
    model: Model
    design: Design
    is_seen: bool

    def __call__(self, rows: Rows) -> _Added:
        network, projection = self.model.require_network(), self.model.projection
        y = np.where(rows.labelled(), rows.y, np.nan)
        believed = self.design.targets.undo(self.design.targets.apply(y))
        is_labelled = np.isfinite(believed).any(axis=1)
        predicted = [
            network.predict(tile) for tile in projection.prepare_tiles(rows.X[is_labelled])
        ]
        judged = rows.X[:0] if self.is_seen else rows.X[rows.has_readings()]
        novelty = [tile.novelty[0] for tile in projection.prepare_tiles(judged)]
        drift = Drift.of(np.concatenate(novelty), np.concatenate(predicted) - believed[is_labelled])
        sums = Accumulator(projection, self.design).sums(rows)
        return _Added(Moments.of(rows.X), Moments.of(y), sums, drift)


def _weighted_sums(model: Model, terms: list[_Term], half_life: int, runner: Runner) -> list[Sums]:
    accumulator = Accumulator(model.projection, model.require_network().design)
    sums = []
    for term in terms:
        work = partial(_weighted, accumulator, term.view.table.n_rows - 1, half_life)
        sums.append(_scaled(runner.reduce("Weigh", term.view, work, term.spans), term.sign))
    return sums


def _weighted(accumulator: Accumulator, last_row: int, half_life: int, rows: Rows) -> Sums:
    half_lives = (last_row - rows.index) / half_life
    weights = 0.5 ** np.minimum(half_lives, _HALF_LIVES_READ)
    return accumulator.sums(rows, half_lives < _HALF_LIVES_READ, weights)


def _scaled(sums: Sums, factor: float) -> Sums:
    return tuple(own.scaled(factor) for own in sums)


def _solved(model: Model, recent: Recent | None) -> Model:
    network: Network = model.require_network()
    sums = recent.topped_up(network.sums, model.readings.n_rows) if recent else network.sums
    with one_blas_thread():
        weights = network.design.solve(sums)
    return replace(model, network=replace(network, weights=weights, recent=recent))
