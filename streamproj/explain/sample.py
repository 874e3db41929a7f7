"""Drawing the rows of a store at which a model is explained."""

import numpy as np

from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import check_rows_chosen
from streamproj.rows import Rows
from streamproj.sampling.reservoir import Reservoir
from streamproj.storage.view import View

_MOST_ROWS, _MOST_VALUES = 6000, 4 << 20


def sample_of(rows: Rows, wanted: np.ndarray) -> Reservoir:
    capacity = min(_MOST_ROWS, max(_MOST_VALUES // rows.X.shape[1], 64))
    return Reservoir.of(rows, np.where(wanted, 0, -1), capacity, seed=0)


def sampled_inputs(view: View, runner: Runner) -> np.ndarray:
    """Return a uniform sample of the rows that have readings, in random order."""
    sample = runner.reduce("Sample", view, _with_readings).finalise()
    check_rows_chosen(len(sample), view)
    return sample.X


def _with_readings(rows: Rows) -> Reservoir:
    return sample_of(rows, rows.has_readings())
