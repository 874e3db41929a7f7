"""Putting the report together."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamproj import describe
from streamproj.errors import InputError
from streamproj.explain.explanation import explain
from streamproj.linalg import one_blas_thread
from streamproj.model import outputs
from streamproj.model.model import Model
from streamproj.pipeline.runner import Runner
from streamproj.report import figures
from streamproj.report.html import render
from streamproj.report.overview import LEVEL, Overview, assessed, labels_of, overview
from streamproj.report.stretches import Sums
from streamproj.rows import Rows
from streamproj.storage.choice import Choice, ColumnFinder
from streamproj.storage.locations import Location, staged_path
from streamproj.storage.table import TIME, Table
from streamproj.storage.view import View

_CURVES_SHOWN, _CHANNELS_LISTED = 8, 1000
_ROWS_LOOKED_UP = 32


def report_view(model: Model, table: Table, choice: Choice, target: int) -> View:
    """Take the target's true values too, if the store has them."""
    view, name = model.schema.view(table, choice), model.schema.targets[target].name
    with suppress(InputError):
        targets = model.schema.view(table, choice, with_targets=True).targets
        return replace(view, targets=(targets[target],))
    column = ColumnFinder(table).named(name) if name else None  # It may lack only the others.
    return replace(view, targets=(column,) if column else ())


def write_report(
    model: Model, view: View, target: int, out: Location, runner: Runner, *, overwrite: bool
) -> dict[str, Any]:
    found, name = overview(model, view, target, runner), model.schema.targets[target].label
    facts, sample, labelled = _facts(found), found.sample.finalise(), found.labelled.finalise()
    try:
        explanation, at_references = explain(model, target, sample.X), False
    except InputError:  # The page should show that the rows are unlike the model's, not fail.
        explanation, at_references = None, True
        with suppress(InputError):
            explanation = explain(model, target)
    images = _images(model, target, found, sample, labelled)
    if explanation and explanation.curves:
        images["curves"] = figures.curves(explanation.curves[:_CURVES_SHOWN], name)
    page = render(
        "report.html",
        model,
        **facts,
        store=view.table.name,
        target=name,
        level=LEVEL,
        was_seen=_was_seen(model, view, labelled),
        curves_cancel=describe.CURVES_CANCEL,
        explanation=explanation,
        at_references=at_references,
        images=images,
        used_references=np.mean(found.tallies.by_reference > 0),
        quality=_quality(model, view, found)[:_CHANNELS_LISTED],
        n_inputs=view.width,
    )
    with staged_path(out, overwrite=overwrite) as path:
        path.write_text(page, encoding="utf-8")
    return facts


def _facts(found: Overview) -> dict[str, Any]:
    tallies, variance = found.tallies, float(found.labels.variance[0])
    n_labelled = found.labels.n_rows
    mse = float(found.stretches.sums["squares"].sum() / n_labelled) if n_labelled else None
    return {
        "rows": found.readings.n_rows,
        "rows_with_gaps": found.readings.n_rows_with_gaps,
        "labelled_rows": n_labelled,
        "label_spikes": tallies.spikes,
        "mse": mse,
        "relative_mse": mse / variance if mse is not None and variance else None,
        "coverage": tallies.covered / n_labelled if n_labelled else None,
        "novel_share": float(tallies.by_channel.sum() / found.readings.n_rows),
    }


def _images(
    model: Model, target: int, found: Overview, sample: Rows, labelled: Rows
) -> dict[str, str]:
    name, sums = model.schema.targets[target].label, found.stretches.finalise()
    (places, seen), (labelled_places, judged) = (
        _placed(model, target, r) for r in (sample, labelled)
    )
    colourings = [figures.Colouring(f"Predicted {name}", places, seen["prediction"], "viridis")]
    images = {"coverage": figures.coverage(found.tallies.by_reference, seen["novelty"])}
    if len(labelled):
        actual = labels_of(labelled)
        errors = np.abs(judged["prediction"] - actual)
        images["accuracy"] = figures.accuracy(actual, judged["prediction"], name)
        colourings = [
            figures.Colouring(name, labelled_places, actual, "viridis"),
            figures.Colouring("Size of the error", labelled_places, errors, "magma_r"),
        ]
    if sample.time is not None and sums["dated"].any() and not np.isnat(sample.time).all():
        colourings.append(figures.Colouring("Time", places, sample.time, "cividis"))
    else:
        colourings.append(figures.Colouring("Row number", places, sample.index, "cividis"))
    second = "coordinate 2" if model.projection.embedding.shape[1] > 1 else "prediction"
    images["embedding"] = figures.embedding(colourings, ("coordinate 1", second))
    with np.errstate(invalid="ignore"):
        errors, novel = np.sqrt(sums["squares"] / sums["labelled"]), sums["novel"] / sums["rows"]
    held_out = np.sqrt(model.require_network().held_out.model[target])
    images["timeline"] = figures.timeline(_middles(sums), errors, held_out, novel)
    return images


def _placed(model: Model, target: int, rows: Rows) -> tuple[np.ndarray, outputs.Outputs]:
    with one_blas_thread():
        found = outputs.computed(partial(assessed, target), model, rows)
        coordinates = outputs.computed(outputs.coordinates, model, rows)["coordinates"]
    return np.column_stack([coordinates, found["prediction"]])[:, :2], found


def _middles(sums: Sums) -> np.ndarray:
    """Return each stretch's mean time if those run forward, and else its mean row."""
    seconds = sums["seconds"] / np.maximum(sums["dated"], 1)
    if sums["dated"].all() and (np.diff(seconds) > 0).all():
        return (1e6 * seconds).astype(np.int64).astype("M8[us]")
    return sums["index"] / sums["rows"]


def _was_seen(model: Model, view: View, rows: Rows) -> bool:
    """Tell whether the model has learnt from rows of this sample, which is in random order."""
    try:
        positions = [position for position in model.positions if position.is_in(view)]
    except InputError:  # A changed copy of a store that it has read.
        return True
    for position in positions:
        is_seen = (rows.index >= position.first_row) & (rows.index < position.rows)
        if position.until and rows.time is not None:
            (until,) = Choice(where=[position.until]).view(view.table).conditions
            is_seen &= until.holds({TIME: rows.time})
        if _meets(model.where, view, rows.index[is_seen]):
            return True
    return False


def _meets(where: tuple[str, ...], view: View, index: np.ndarray) -> bool:
    """Look a few rows up, since the conditions may be on columns that the sample lacks."""
    try:
        conditions = Choice(where=where).view(view.table).conditions
    except InputError:  # A copy without those columns.
        conditions = ()
    narrow = View(view.table, view.targets, (), view.rows, conditions)
    return any(len(narrow.block(range(row, row + 1)).read()) for row in index[:_ROWS_LOOKED_UP])


def _quality(model: Model, view: View, found: Overview) -> list[dict[str, Any]]:
    """Describe each input, those in most trouble first."""
    now, then, blamed = found.readings, model.readings, found.tallies.by_channel
    is_used = np.isin(np.arange(view.width), model.projection.scaling.varying)
    with np.errstate(all="ignore"):
        shifts = np.where(
            is_used & (now.count > 0), (now.mean - then.mean) / then.variance**0.5, np.nan
        )
    columns = [
        facts
        | {"name": name, "shift": describe.finite(shift), "is_used": used, "novel": int(novel)}
        for facts, name, shift, used, novel in zip(
            describe.column_facts(view, view.inputs * (len(view.lags) + 1), now),
            model.schema.input_labels,
            shifts,
            is_used,
            blamed,
            strict=True,
        )
    ]

    def trouble(column: dict[str, Any]) -> float:
        flaws = (column["missing"] + column["novel"]) / now.n_rows
        return (flaws + abs(column["shift"] or 0) / 100) if column["is_used"] else -1

    return sorted(columns, key=trouble, reverse=True)
