"""From the survey's labelled rows to the basis, and to which rows are held out."""

import numpy as np

from streamproj.model.basis import Basis, Inputs
from streamproj.model.model import Design, TargetScaling
from streamproj.model.projection import Projection
from streamproj.network.channels import ChannelMap
from streamproj.network.tuning import Examples, Schedule, tune
from streamproj.network.units import Units
from streamproj.pipeline.learn_manifold import Pool
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.survey import Survey
from streamproj.sampling.roles import TRAIN, VALIDATE, Roles
from streamproj.settings import Settings, or_auto

_FEWEST_TO_TUNE = 300
_MOST_AXES = 48


def learn_design(
    survey: Survey, pool: Pool, projection: Projection, settings: Settings, runner: Runner
) -> Design:
    labelled, seed = survey.labelled.finalise(), settings.random_state
    y = np.where(labelled.labelled(), labelled.y, np.nan)
    targets = TargetScaling.learn(y)
    tunes = settings.tune and len(labelled) >= _FEWEST_TO_TUNE
    roles = Roles.deal(labelled, cross_validated=len(labelled) < _FEWEST_TO_TUNE, seed=seed)
    n_coordinates = 0 if settings.inputs == "channels" else projection.embedding.shape[1]
    channels = ChannelMap.learn(pool.scaled, pool.scaled[pool.is_supported])
    if channels.is_reduced and not roles.cross_validated:
        rows = np.flatnonzero(roles.parts(labelled) == TRAIN)[: (4 << 20) // labelled.X.shape[1]]
        channels = channels.with_relevant(
            pool.scaling.apply(labelled.X[rows]), targets.apply(y[rows])
        )
    inputs = Inputs(n_coordinates, 0.3, channels)
    u = inputs.of(projection, labelled.X)
    seen = n_coordinates if settings.inputs == "manifold" else inputs.width
    n_units = or_auto(settings.n_units, 256)
    if tunes and n_units:
        parts, y = roles.parts(labelled), targets.apply(y)
        train, validate = (Examples(u[parts == r, :seen], y[parts == r]) for r in (TRAIN, VALIDATE))
        start = Units.on_rows(train.inputs, np.eye(seen, min(seen, _MOST_AXES)), n_units, 0.2)
        schedule = Schedule(min(6000, len(train.inputs)), 256, 0.06)
        with runner.progress("Tune", schedule.n_steps, "steps") as advance:
            units = tune(start, train, validate, schedule, seed, advance)
        units = Units(np.eye(inputs.width, seen) @ units.mixing, units.centres, units.precisions)
    else:
        units = Units.on_rows(u, np.eye(inputs.width, seen), n_units, 1.0)
    return Design(Basis(inputs, units, settings.inputs != "manifold"), roles, targets)
