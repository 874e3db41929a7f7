"""The report's one pass: sums over all rows, and bounded samples to draw."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from streamproj.explain.sample import sample_of
from streamproj.model.model import Model
from streamproj.model.outputs import Outputs, computed
from streamproj.model.projection import Prepared
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import check_rows_chosen
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.sampling.reservoir import Reservoir
from streamproj.storage.view import View

LEVEL = 0.9
_MOST_STRETCHES, _FEWEST_ROWS_PER_STRETCH = 150, 150
_LARGEST_ERROR = 1e100


@dataclass(frozen=True, eq=False)
class Tallies:
    """The first six have an entry for each stretch of consecutive rows."""

    rows: np.ndarray
    novel: np.ndarray
    dated: np.ndarray
    seconds: np.ndarray  # Since 1970, summed over the dated rows.
    labelled: np.ndarray
    squares: np.ndarray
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
    sample: Reservoir
    labelled: Reservoir


def overview(model: Model, view: View, target: int, runner: Runner) -> Overview:
    found = runner.reduce("Report", view, partial(_overview, model, target, view.rows))
    check_rows_chosen(len(found.sample.rows), view)
    return found


def assessed(target: int, model: Model, rows: Prepared) -> Outputs:
    network, (novelty, by_channel) = model.require_network(), rows.novelty
    return {
        "prediction": network.predict(rows)[:, target],
        "half_width": network.half_widths(rows, LEVEL)[:, target],
        "novelty": novelty,
        "channel": by_channel.argmax(axis=1),
        "reference": rows.as_new.neighbors[:, 0],
    }


def labels_of(rows: Rows, target: int) -> np.ndarray:
    return rows.y[:, target] if rows.y.shape[1] else np.full(len(rows), np.nan)


def _overview(model: Model, target: int, span: range, rows: Rows) -> Overview:
    found, y = computed(partial(assessed, target), model, rows), labels_of(rows, target)
    is_labelled, is_novel = np.isfinite(y), found["novelty"] > 1
    y = y.clip(-_LARGEST_ERROR, _LARGEST_ERROR)
    errors = np.where(is_labelled, np.abs(found["prediction"] - y), 0)
    seconds = np.full(len(rows), np.nan)
    if rows.time is not None and rows.time.dtype.kind == "M":
        seconds = (rows.time - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    count = int(np.clip(len(span) // _FEWEST_ROWS_PER_STRETCH, min(20, len(span)), _MOST_STRETCHES))
    per_stretch = partial(
        np.bincount, (rows.index - span.start) * count // len(span), minlength=count
    )
    tallies = Tallies(
        rows=per_stretch(None),
        novel=per_stretch(is_novel),
        dated=per_stretch(np.isfinite(seconds)),
        seconds=per_stretch(np.nan_to_num(seconds)),
        labelled=per_stretch(is_labelled),
        squares=per_stretch(errors**2),
        covered=int((is_labelled & (errors <= found["half_width"])).sum()),
        by_reference=np.bincount(found["reference"], minlength=len(model.projection.references)),
        by_channel=np.bincount(found["channel"][is_novel], minlength=rows.X.shape[1]),
    )
    has_readings = rows.has_readings()
    return Overview(
        Moments.of(rows.X),
        Moments.of(y[is_labelled, None]),
        tallies,
        sample_of(rows, has_readings),
        sample_of(rows, has_readings & is_labelled),
    )
