"""Passes that use a fitted model: predict, project, evaluate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamproj.errors import InputError
from streamproj.files.export import is_table_path, write_table
from streamproj.model.model import Model
from streamproj.model.outputs import Output, Outputs, computed, prediction
from streamproj.model.schema import Schema
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import check_rows_chosen
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.storage.locations import Location, staged_path
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.view import View
from streamproj.storage.writer import write_store


def write_outputs(
    output: Output, model: Model, view: View, location: Location, runner: Runner, *, overwrite: bool
) -> int:
    """Write an output for each row, beside its time and group, and return the number of rows."""
    targets = {"columns": [target.label for target in model.schema.targets]}
    attributes = dict.fromkeys(("prediction", "low", "high"), targets)
    attributes["novelty_channel"] = {"channels": model.schema.input_labels}

    def batches() -> Iterator[Outputs]:
        n_rows = 0
        for batch in runner.map(
            "Write", view, partial(_with_context, output, model, view.is_filtered)
        ):
            n_rows += len(next(iter(batch.values())))
            yield batch
        check_rows_chosen(n_rows, view)

    if not is_table_path(location):
        return write_store(location, batches(), attributes, overwrite=overwrite)
    with staged_path(location, overwrite=overwrite, is_file=True) as path:
        return write_table(path, map(partial(_as_columns, model.schema), batches()))


def _as_columns(schema: Schema, batch: Outputs) -> Outputs:
    """Put the times first, name the novel channel, and give each target a column of its own."""
    columns = {key: batch[key] for key in (TIME, GROUP, "row") if key in batch}
    for key, values in batch.items():
        if key == "novelty_channel":
            columns[key] = np.array(schema.input_labels, object)[values]
        elif values.ndim == 1:
            columns[key] = values
        elif key == "coordinates":
            columns |= {f"coordinate_{i}": column for i, column in enumerate(values.T)}
        else:
            pairs = zip(schema.targets, values.T, strict=True)
            columns |= {f"{key}_{target.label}": column for target, column in pairs}
    return columns


def _with_context(output: Output, model: Model, with_index: bool, rows: Rows) -> Outputs:
    copied = {TIME: rows.time, GROUP: rows.group, "row": rows.index if with_index else None}
    return computed(output, model, rows) | {
        k: part for k, part in copied.items() if part is not None
    }


@dataclass(frozen=True)
class Score:
    target: str
    rows: int
    mse: float | None
    relative_mse: float | None  # None where the target does not vary.


def evaluate(model: Model, view: View, runner: Runner) -> tuple[int, Sequence[Score]]:
    """Return the number of labelled rows, and each target's error on them."""
    labels, errors = runner.reduce("Evaluate", view, partial(_errors, model))
    if not labels.n_rows:
        raise InputError(f"{view.table.name} has no labelled row among those chosen.")
    with np.errstate(over="ignore", invalid="ignore"):
        squares = errors.variance + errors.mean**2
    if not np.isfinite(squares + labels.variance).all():
        largest = max(-labels.low.min(), labels.high.max())
        raise InputError(
            f"{view.table.name} has a label of size {largest:.3g}, too large to square. "
            "Leave such rows out with --where."
        )
    return labels.n_rows, [
        Score(
            target.label, int(count), mse if count else None, mse / variance if variance else None
        )
        for target, count, mse, variance in zip(
            model.schema.targets,
            labels.count,
            squares.tolist(),
            labels.variance.tolist(),
            strict=True,
        )
    ]


def _errors(model: Model, rows: Rows) -> tuple[Moments, Moments]:
    rows = rows.take(np.isfinite(rows.y).any(axis=1))
    predicted = computed(prediction, model, rows)["prediction"].reshape(rows.y.shape)
    return Moments.of(rows.y), Moments.of(predicted - rows.y)
