"""How much model a number of labelled rows bears, within a bounded time and memory."""

from typing import NamedTuple, Self

import numpy as np

from streamproj.network.validation import Sample
from streamproj.settings import Count, or_auto

FEWEST_TO_TUNE = 300
_SMALL_TABLE, _MEDIUM_TABLE, _LARGE_TABLE = 6000, 12_000, 250_000
_MOST_UNITS, _LARGE_TABLE_UNITS = 512, 288
_GRAM_ENTRIES = 4 * _MOST_UNITS**2  # Of one bank, over all the targets' distinct sets of gaps.
_FEWEST_AXES, _MOST_AXES = 24, 48
_TUNING_WORK = 7.2e8  # Steps × units × (axes + 24) of all banks: about 50 seconds of one core.


def fold_count(n_rows: int) -> int:
    return 10 if n_rows < FEWEST_TO_TUNE else 4 if n_rows < _SMALL_TABLE else 6


class Capacity(NamedTuple):
    """Few rows get several banks, to average out their noise. Many get one, which costs least."""

    n_tuned: int
    n_units: int
    n_axes: int
    n_steps: int
    n_kernel_units: int

    @classmethod
    def afforded(cls, sample: Sample, n_labelled: int, n_units: Count, tune: bool) -> Self:
        n_rows, n_inputs = sample.inputs.shape
        n_patterns = len({column.tobytes() for column in np.isfinite(sample.targets).T})
        most = min(int(np.sqrt(_GRAM_ENTRIES / n_patterns)), _MOST_UNITS)
        kernel_units = min(or_auto(n_units, most), n_rows)
        if not tune or n_rows < FEWEST_TO_TUNE or n_units == 0:
            return cls(0, 0, 0, 0, kernel_units)

        if n_labelled > _LARGE_TABLE:  # Every unit and axis is paid for in every row of the pass.
            n_tuned, kernel_units, fewest_axes = 1, 0, 1
            automatic, work = _LARGE_TABLE_UNITS, _TUNING_WORK / 5
        else:
            n_tuned = 4 if n_rows < _MEDIUM_TABLE else 2
            fewest_axes = 1 if n_rows < _SMALL_TABLE else _FEWEST_AXES
            automatic = int(np.clip(3.5 * np.sqrt(n_rows), 64, _MOST_UNITS))
            work = _TUNING_WORK / n_tuned
        units = min(or_auto(n_units, min(automatic, most)), n_rows // 2)
        axes = int(np.clip(n_inputs, fewest_axes, _MOST_AXES))
        affordable = work * min(units / automatic, 1) ** 2 / (units * (axes + 24))
        useful = n_rows * max(n_rows / _MEDIUM_TABLE, 1.2)
        steps = int(min(useful, max(affordable, 2000)))
        return cls(min(n_tuned, len(sample.all_folds)), units, axes, steps, kernel_units)
