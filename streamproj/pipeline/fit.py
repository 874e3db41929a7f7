"""A whole fit: survey, learn, accumulate, solve."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamproj.errors import InputError
from streamproj.linalg import one_blas_thread
from streamproj.model.model import Model, Position
from streamproj.model.network import Design, Sums
from streamproj.model.schema import Schema
from streamproj.pipeline.accumulate import Accumulator
from streamproj.pipeline.learn_manifold import gather_pool, learn_projections
from streamproj.pipeline.learn_network import learn_network
from streamproj.pipeline.runner import Runner, combine
from streamproj.pipeline.solve import solve
from streamproj.pipeline.survey import survey
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
from streamproj.settings import Settings
from streamproj.storage.view import View

MOST_TARGETS = 256
_MOST_SPIKES = 0.05
_LONGEST_STREAK = 20


def fit(view: View, settings: Settings, runner: Runner) -> Model:
    """Fit a projection to the view's inputs, and a network to its targets if it has any."""
    if len(view.targets) > MOST_TARGETS:
        raise InputError(
            f"{len(view.targets):,} targets are too many; the limit is {MOST_TARGETS}."
        )
    schema = Schema.of(view, tuple(settings.lags or ()))
    view = schema.lagged(view)
    with one_blas_thread():
        surveyed = survey(view, settings, runner)
        pool = gather_pool(surveyed, settings)
        projections = learn_projections(
            surveyed, pool, settings, n_candidates=2 if view.targets else 1
        )
        projection, network = projections[0], None
        if view.targets:
            learnt = learn_network(surveyed, pool, projections, settings, runner)
            projection = learnt.projection
            work = partial(Accumulator(projection, learnt.design).sums_by_role, learnt.report_rows)
            network = solve(learnt, *runner.reduce("Accumulate", view, work), surveyed.labels.count)
    return Model(settings, schema, _position(view, 0), surveyed.readings, projection, network)


def extend(model: Model, view: View, runner: Runner) -> Model:
    """Add further rows to the sums and solve again. The design and the calibration stay."""
    network, view = model.require_network(), model.schema.lagged(view)
    design = network.design
    readings, labels, sums = _summarised(model, design, view, runner)
    # Spikes are rare and alone. Many labels outside the limits mean that the process has moved.
    outside = labels.count - sums[0].counts.astype(np.int64)
    streak = np.where(outside > _MOST_SPIKES * labels.count, network.n_outside_lately + outside, 0)
    streak = np.where(labels.count > 0, streak, network.n_outside_lately)
    if (has_moved := streak >= _LONGEST_STREAK).any():
        targets = design.targets.widened(has_moved, labels.low, labels.high)
        design = replace(design, targets=targets)
        readings, labels, sums = _summarised(model, design, view, runner)
    readings, sums = combine((model.readings, network.sums), (readings, sums))
    with one_blas_thread():
        weights = design.solve(sums)
    was_constant, centre = network.calibration.spans == 0, design.targets.centre
    varies = (labels.low < centre) | (labels.high > centre)
    network = replace(
        network,
        design=design,
        sums=sums,
        weights=weights,
        n_labels=network.n_labels + labels.count,
        n_outside_lately=streak * ~has_moved,
        calibration=network.calibration.without(was_constant & varies),
    )
    return replace(
        model, position=_position(view, model.position.rows), readings=readings, network=network
    )


def _summarised(
    model: Model, design: Design, view: View, runner: Runner
) -> tuple[Moments, Moments, Sums]:
    return runner.reduce(
        "Accumulate", view, partial(_summary, Accumulator(model.projection, design))
    )


def _summary(accumulator: Accumulator, rows: Rows) -> tuple[Moments, Moments, Sums]:
    labels = Moments.of(np.where(rows.labelled(), rows.y, np.nan))
    return Moments.of(rows.X), labels, accumulator.sums(rows)


def _position(view: View, earlier_rows: int) -> Position:
    commit, rows = view.table.commit, earlier_rows + view.rows.stop
    return (
        Position(commit.store_id, rows, commit.label_position)
        if commit
        else Position(None, rows, 0)
    )
