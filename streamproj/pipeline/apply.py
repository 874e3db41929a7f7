"""Passes that use a fitted model: predict, project, evaluate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from streamproj.errors import InputError
from streamproj.model.model import Model
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import check_rows_chosen
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.storage.locations import Location
from streamproj.storage.table import GROUP, TIME
from streamproj.storage.view import View
from streamproj.storage.writer import write_store

Outputs = dict[str, np.ndarray]


def predictions(model: Model, rows: Rows) -> np.ndarray:
    predicted = model.predict(rows.X)
    return predicted[:, 0] if model.schema.flat_target else predicted


def coordinates(model: Model, rows: Rows) -> np.ndarray:
    return model.projection.transform(rows.X)


def write_predictions(
    model: Model, view: View, output: Location, runner: Runner, *, overwrite: bool
) -> int:
    columns = {"prediction": [target.label for target in model.schema.targets]}
    work = partial(_labelled_outputs, "prediction", partial(predictions, model), view.is_filtered)
    return _write("Predict", work, columns, view, output, runner, overwrite)


def write_coordinates(
    model: Model, view: View, output: Location, runner: Runner, *, overwrite: bool
) -> int:
    work = partial(_labelled_outputs, "coordinates", partial(coordinates, model), view.is_filtered)
    return _write("Project", work, {}, view, output, runner, overwrite)


def _labelled_outputs(
    name: str, compute: Callable[[Rows], np.ndarray], with_index: bool, rows: Rows
) -> Outputs:
    copied = {TIME: rows.time, GROUP: rows.group, "row": rows.index if with_index else None}
    return {name: compute(rows)} | {key: part for key, part in copied.items() if part is not None}


def _write(
    label: str,
    work: Callable[[Rows], Outputs],
    columns: dict[str, list[str]],
    view: View,
    output: Location,
    runner: Runner,
    overwrite: bool,
) -> int:
    def batches() -> Iterator[Outputs]:
        n_rows = 0
        for batch in runner.map(label, view, work):
            n_rows += len(next(iter(batch.values())))
            yield batch
        check_rows_chosen(n_rows, view)

    return write_store(output, batches(), columns, overwrite=overwrite)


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
    squares = errors.variance + errors.mean**2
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
    return Moments.of(rows.y), Moments.of(model.predict(rows.X) - rows.y)
