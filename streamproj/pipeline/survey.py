"""The first pass: column statistics and bounded samples."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamproj.errors import InputError
from streamproj.pipeline.runner import Runner
from streamproj.rows import Rows
from streamproj.sampling.coverage import Cells
from streamproj.sampling.hashing import scramble
from streamproj.sampling.moments import Moments
from streamproj.sampling.reservoir import Reservoir
from streamproj.sampling.scaling import Scaling
from streamproj.settings import Settings, or_auto
from streamproj.storage.view import View

_MOST_REFERENCES = 2048
_SAMPLE_ROWS = 8192
_SAMPLE_VALUES = 4 << 20
_LABELLED_ROWS = 1 << 16
_LABELLED_BYTES = 64 << 20
_RARE_ROWS = 4096
_N_GAP_PATTERNS = 64
_PILOT_BLOCKS = 4
_FEWEST_WITH_HISTORY = 0.05
_FEWEST_PILOT_ROWS = 256


class Survey(NamedTuple):
    readings: Moments
    labels: Moments
    sample: Reservoir  # Of all rows.
    labelled: Reservoir  # Stratified by which targets a row has, so that rare ones are there.
    rare: Reservoir | None  # Stratified by cell.


def reference_count(settings: Settings, width: int) -> int:
    return or_auto(
        settings.n_references, min(_MOST_REFERENCES, _rows_within(_SAMPLE_VALUES // 2, width))
    )


def survey(view: View, settings: Settings, runner: Runner) -> Survey:
    sample_rows = min(_SAMPLE_ROWS, _rows_within(_SAMPLE_VALUES, view.width))
    sample_rows = max(sample_rows, 2 * reference_count(settings, view.width))
    surveyor = _Surveyor(sample_rows, settings.random_state)
    if settings.sampler == "coverage" and len(view.rows) > sample_rows:
        # Cells need a scale, which a few blocks give. A filter may leave those empty.
        for only in (view.plan.glimpse(_PILOT_BLOCKS), None):
            pilot = runner.reduce("Pilot", replace(view, targets=()), surveyor, only)
            if len(pilot.sample.rows) >= min(_FEWEST_PILOT_ROWS, sample_rows):
                X = pilot.sample.finalise().X
                scaling = Scaling.learn(X, pilot.readings, settings.scale)
                surveyor = replace(surveyor, cells=Cells.around(X, scaling))
                break
    result = runner.reduce("Survey", view, surveyor)
    _check(result, view)
    return result


def column_statistics(view: View, runner: Runner) -> tuple[Moments, Moments]:
    """Return the moments of the inputs and of the targets."""
    return runner.reduce("Inspect", view, _moments)


def _moments(rows: Rows) -> tuple[Moments, Moments]:
    return Moments.of(rows.X), Moments.of(rows.y)


@dataclass(frozen=True)
class _Surveyor:
    sample_rows: int
    seed: int
    cells: Cells | None = None

    def __call__(self, rows: Rows) -> Survey:
        rows = replace(rows, time=None)
        has_readings, labelled = rows.has_readings(), rows.labelled()
        everywhere = np.where(has_readings, 0, -1)
        patterns = labelled @ (scramble(np.arange(labelled.shape[1]), 0) >> np.uint64(40))
        by_pattern = np.where(labelled.any(axis=1), patterns.astype(int) % _N_GAP_PATTERNS, -1)
        row_bytes = rows.X.shape[1] * rows.X.itemsize + 8 * rows.y.shape[1]
        labelled_rows = min(_LABELLED_ROWS, _rows_within(_LABELLED_BYTES, row_bytes))
        rare = None
        if self.cells:
            by_cell = np.where(has_readings, self.cells.locate(rows.X), -1)
            rare = Reservoir.of(rows, by_cell, min(_RARE_ROWS, self.sample_rows), self.seed)
        return Survey(
            Moments.of(rows.X),
            Moments.of(np.where(labelled, rows.y, np.nan)),
            Reservoir.of(rows, everywhere, self.sample_rows, self.seed),
            Reservoir.of(rows, by_pattern, labelled_rows, self.seed),
            rare,
        )


def _rows_within(budget: int, per_row: int) -> int:
    return max(budget // per_row, _N_GAP_PATTERNS)


def _check(result: Survey, view: View) -> None:
    name = view.table.name
    check_rows_chosen(result.readings.n_rows, view)
    if not len(result.sample.rows):
        raise InputError(f"{name} has no finite reading in the chosen rows and columns.")
    now, first_lag = (
        np.split(result.readings.count, len(view.lags) + 1)[:2] if view.lags else (0, 0)
    )
    if np.sum(first_lag) < _FEWEST_WITH_HISTORY * np.sum(now):
        raise InputError(
            f"Almost no row of {name} has {view.lags[0]} rows of its group just before it. "
            "Sort the rows by group and then by time, or use shorter lags."
        )
    for column, count in zip(view.targets, result.labels.count, strict=True):
        if not count:
            raise InputError(
                f"{name} has no labelled row for the target {column.label}: "
                "all its values are NaN or infinite, or on rows without readings."
            )


def check_rows_chosen(n_rows: int, view: View) -> None:
    if not n_rows:
        raise InputError(f"No row of {view.table.name} meets the conditions given.")
