"""From the survey's labelled rows to the network's design."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamproj.linalg import tiles
from streamproj.model.inputs import Inputs
from streamproj.model.network import Design
from streamproj.model.projection import Projection
from streamproj.network.capacity import FEWEST_TO_TUNE, Capacity, fold_count
from streamproj.network.channels import ChannelMap
from streamproj.network.extent import Extent
from streamproj.network.kernel_search import SEARCH_ROWS, choose_embedding
from streamproj.network.labels import TargetScaling, believable_range
from streamproj.network.selection import select
from streamproj.network.units import usual_variance
from streamproj.network.validation import Sample
from streamproj.pipeline.learn_manifold import Pool
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import Survey
from streamproj.rows import Rows
from streamproj.sampling.roles import ReportRows, deal_folds
from streamproj.sampling.scaling import usual_range
from streamproj.settings import Settings

_COORDINATE_WEIGHT = 0.3
_LABEL_TAIL = 0.05
_FEWEST_TO_SCREEN = 2000
_SCREENED_VALUES = 4 << 20


class Learnt(NamedTuple):
    """The design, and the sampled rows that measure it once the sums are in."""

    projection: Projection
    design: Design
    report_rows: ReportRows
    reported: Rows
    seen: Rows
    channels: ChannelMap
    by_channel: Sample  # The seen rows, with the channels alone as inputs.
    out_of_fold: np.ndarray


def learn_network(
    survey: Survey,
    pool: Pool,
    projections: Sequence[Projection],
    settings: Settings,
    runner: Runner,
) -> Learnt:
    labelled, seed = survey.labelled.finalise(), settings.random_state
    report_rows = ReportRows.among(labelled, seed)
    if not np.isfinite(labelled.y[~report_rows.contains(labelled)]).any(axis=0).all():
        # Some target has no label outside them, so none can be spared.
        report_rows = ReportRows.none()
    is_reported = report_rows.contains(labelled)
    seen = labelled.take(~is_reported)
    folds, runs = deal_folds(seen, fold_count(len(seen)), seed)
    runs *= len(seen) >= FEWEST_TO_TUNE  # A run of a few rows has no error worth its logarithm.

    channels = ChannelMap.learn(pool.scaled, pool.scaled[pool.is_supported])
    targets = _target_scaling(survey, seen, projections[0], channels)
    y = targets.apply(seen.y)
    if channels.is_reduced and len(seen) >= _FEWEST_TO_SCREEN:
        # Folds 0 and 1 stay unseen, since every choice is judged on them.
        rows = np.flatnonzero(folds >= 2)[: _SCREENED_VALUES // seen.X.shape[1]]
        channels = channels.with_relevant(projections[0].prepare(seen.X[rows]).scaled, y[rows])

    by_channel, *coordinates = _candidate_inputs(seen.X, projections, channels, settings)
    plain = Sample(by_channel, y, folds, runs, Extent.familiar(by_channel, folds))
    uses_channels = settings.inputs != "manifold"
    kernel = choose_embedding(
        by_channel if uses_channels else by_channel[:, :0],
        coordinates,
        y,
        may_reject=settings.inputs == "both" and settings.n_components == "auto",
    )
    projection = projections[kernel.embedding or 0]
    weight, parts = 0.0, [by_channel] * uses_channels
    if kernel.embedding is not None:
        weight = _COORDINATE_WEIGHT if uses_channels else 1.0
        parts.insert(0, weight * coordinates[kernel.embedding])
    inputs, u = Inputs(weight, channels if uses_channels else None), np.hstack(parts)
    sample = replace(plain, inputs=u)

    capacity = Capacity.afforded(
        sample, int(survey.labels.count.max()), settings.n_units, settings.tune
    )
    mixing = _kernel_mixing(u, projection.embedding.shape[1] if weight else 0, kernel.balance)
    with runner.progress("Tune", capacity.n_tuned * capacity.n_steps, "steps", 0) as advance:
        members, extent, out_of_fold = select(
            sample, capacity, parts[-1].shape[1], mixing, kernel.reach, seed, advance
        )
    return Learnt(
        projection,
        Design(inputs, members, extent, targets),
        report_rows,
        labelled.take(is_reported),
        seen,
        channels,
        plain,
        out_of_fold,
    )


def _target_scaling(
    survey: Survey, seen: Rows, projection: Projection, channels: ChannelMap
) -> TargetScaling:
    """Rows of rare regimes join in, since their labels may be extreme and yet real."""
    rows = Rows.concatenate([seen, survey.rare.finalise()]) if survey.rare else seen
    rows = rows.take(np.sort(np.unique(rows.index, return_index=True)[1]))
    scaled = (projection.scaling.apply(rows.X[tile]) for tile in tiles(*rows.X.shape))
    inputs = np.concatenate([channels.apply(tile) for tile in scaled])
    limits = []
    for labels, usual in zip(rows.y.T, seen.y.T, strict=True):
        known = np.isfinite(labels)
        usual = usual_range(usual[np.isfinite(usual)], _LABEL_TAIL)
        limits.append(believable_range(inputs[known], labels[known], usual))
    return TargetScaling.learn(seen.y, *np.transpose(limits))


def _candidate_inputs(
    X: np.ndarray, projections: Sequence[Projection], channels: ChannelMap, settings: Settings
) -> list[np.ndarray]:
    """Return the rows' channel inputs, and then their coordinates in each embedding on offer."""
    offered = [] if settings.inputs == "channels" else projections
    parts = [
        [channels.apply(rows.scaled), *(rows.as_new.place(p.embedding) for p in offered)]
        for rows in projections[0].prepare_tiles(X)
    ]
    return [np.concatenate(part) for part in zip(*parts, strict=True)]


def _kernel_mixing(inputs: np.ndarray, n_coordinates: int, balance: float) -> np.ndarray:
    """Weigh the coordinates against the channels as the search found best."""
    factors = np.ones(inputs.shape[1])
    if 0 < n_coordinates < len(factors):
        coordinates, channels = np.split(inputs[:SEARCH_ROWS], [n_coordinates], axis=1)
        factors[:n_coordinates] = np.sqrt(
            balance * usual_variance(channels) / usual_variance(coordinates)
        )
    return np.diag(factors)
