"""The report's one pass: sums over all rows, and bounded samples to draw."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamproj.explain.sample import check_sampled, sample_of
from streamproj.model.model import Model
from streamproj.model.outputs import Outputs, computed
from streamproj.model.projection import Prepared
from streamproj.pipeline.runner import Runner
from streamproj.report.stretches import Stretches
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.sampling.reservoir import Reservoir
from streamproj.storage.view import View

LEVEL = 0.9
_LARGEST = 1e100  # Squares of more would overflow in their sums.


@dataclass(frozen=True, eq=False)
class Tallies:
    spikes: int  # Labels that a fit would leave out.
    covered: int  # Labels inside their interval.
    by_reference: np.ndarray  # Rows that have each as their nearest.
    by_channel: np.ndarray  # Novel rows that each is most to blame for.

    def combine(self, other: Self) -> Self:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return type(self)(*(mine + theirs for mine, theirs in pairs))


class Overview(NamedTuple):
    readings: Moments
    labels: Moments
    tallies: Tallies
    stretches: Stretches
    sample: Reservoir
    labelled: Reservoir


def overview(model: Model, view: View, target: int, runner: Runner) -> Overview:
    found = runner.reduce("Report", view, partial(_overview, model, target))
    check_sampled(found.readings.n_rows, found.sample, view)
    return found


def assessed(target: int, model: Model, rows: Prepared) -> Outputs:
    network, (novelty, by_channel) = model.require_network(), rows.novelty
    return {
        "prediction": network.predict(rows)[:, target].clip(-_LARGEST, _LARGEST),
        "half_width": network.half_widths(rows, LEVEL)[:, target],
        "novelty": novelty,
        "channel": by_channel.argmax(axis=1),
        "reference": rows.as_new.neighbors[:, 0],
    }


def labels_of(rows: Rows) -> np.ndarray:
    """The report's view holds one target, or none."""
    y = rows.y[:, 0] if rows.y.shape[1] else np.full(len(rows), np.nan)
    return np.where(np.isfinite(y), y.clip(-_LARGEST, _LARGEST), np.nan)


def _overview(model: Model, target: int, rows: Rows) -> Overview:
    found, y = computed(partial(assessed, target), model, rows), labels_of(rows)
    is_labelled, is_novel = np.isfinite(y), found["novelty"] > 1
    errors = np.where(is_labelled, np.abs(found["prediction"] - y), 0)
    seconds = np.full(len(rows), np.nan)
    if rows.time is not None and rows.time.dtype.kind == "M":
        seconds = (rows.time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    stretches = Stretches.of(
        rows.index,
        novel=is_novel,
        dated=np.isfinite(seconds),
        seconds=np.nan_to_num(seconds),
        labelled=is_labelled,
        squares=errors**2,
    )
    limits = model.require_network().design.targets
    tallies = Tallies(
        spikes=int(((y < limits.low[target]) | (y > limits.high[target])).sum()),
        covered=int((is_labelled & (errors <= found["half_width"])).sum()),
        by_reference=np.bincount(found["reference"], minlength=len(model.projection.references)),
        by_channel=np.bincount(found["channel"][is_novel], minlength=rows.X.shape[1]),
    )
    has_readings = rows.has_readings()
    return Overview(
        Moments.of(rows.X),
        Moments.of(y[is_labelled, None]),
        tallies,
        stretches,
        sample_of(rows, has_readings),
        sample_of(rows, has_readings & is_labelled),
    )
