"""A whole fit: survey, learn, accumulate, solve."""

from functools import partial

from streamproj.errors import InputError
from streamproj.linalg import one_blas_thread
from streamproj.model.model import Model
from streamproj.model.position import Position
from streamproj.model.projection import Projection
from streamproj.model.schema import Schema
from streamproj.pipeline.accumulate import Accumulator
from streamproj.pipeline.learn_manifold import gather_pool, learn_projections
from streamproj.pipeline.learn_network import Learnt, learn_network
from streamproj.pipeline.runner import Runner
from streamproj.pipeline.solve import solve
from streamproj.pipeline.survey import Survey, survey
from streamproj.settings import Settings
from streamproj.storage.view import View

MOST_TARGETS = 256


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
        projection, learnt = runner.step("Learn", partial(_learn, surveyed, settings, runner))
        network = None
        if learnt:
            work = partial(Accumulator(projection, learnt.design).sums_by_role, learnt.report_rows)
            network = solve(learnt, *runner.reduce("Accumulate", view, work), surveyed.labels.count)
    position = Position.after(view)
    where = tuple(c.text for c in view.conditions if c.text != position.until)
    return Model(settings, schema, where, (position,), surveyed.readings, projection, network)


def _learn(
    surveyed: Survey, settings: Settings, runner: Runner
) -> tuple[Projection, Learnt | None]:
    has_targets, pool = len(surveyed.labels.count) > 0, gather_pool(surveyed, settings)
    projections = learn_projections(surveyed, pool, settings, n_candidates=1 + has_targets)
    if not has_targets:
        return projections[0], None
    learnt = learn_network(surveyed, pool, projections, settings, runner)
    return learnt.projection, learnt
