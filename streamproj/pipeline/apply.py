"""Passes that use a fitted model: predict, project, evaluate."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamproj.errors import InputError
from streamproj.model.model import Model
from streamproj.model.outputs import Output, Outputs, computed, prediction
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import check_rows_chosen
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.storage.locations import Location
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

    return write_store(location, batches(), attributes, overwrite=overwrite)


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
