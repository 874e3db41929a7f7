"""A whole fit: survey, learn, accumulate, solve."""

from dataclasses import dataclass, replace

from streamproj.errors import InputError
from streamproj.model.model import Model, Position
from streamproj.model.schema import Schema
from streamproj.pipeline.accumulate import Accumulator, Sums, solve
from streamproj.pipeline.learn_manifold import gather_pool, learn_projection
from streamproj.pipeline.learn_network import learn_design
from streamproj.pipeline.runner import Runner, combine
from streamproj.pipeline.survey import survey
from streamproj.pipeline.threads import one_blas_thread
from streamproj.rows import Rows
from streamproj.sampling.moments import Moments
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
        pool = gather_pool(surveyed, settings)
        projection = learn_projection(surveyed, pool, settings)
        network = None
        if view.targets:
            design = learn_design(surveyed, pool, projection, settings, runner)
            network = solve(
                design, runner.reduce("Accumulate", view, Accumulator(projection, design))
            )
    return Model(settings, schema, _position(view), surveyed.readings, projection, network)


def extend(model: Model, view: View, runner: Runner) -> Model:
    """Add rows to the sums and solve again. The basis stays as it is."""
    network = model.require_network()
    view = replace(model.schema.lagged(view), first_index=model.position.rows)
    work = _Extender(Accumulator(model.projection, network.design))
    readings, sums = combine(
        (model.readings, network.sums), runner.reduce("Accumulate", view, work)
    )
    with one_blas_thread():
        network = solve(network.design, sums)
    return replace(model, position=_position(view), readings=readings, network=network)


@dataclass(frozen=True)
class _Extender:
    accumulate: Accumulator

    def __call__(self, rows: Rows) -> tuple[Moments, Sums]:
        return Moments.of(rows.X), self.accumulate(rows)


def _position(view: View) -> Position:
    commit, rows = view.table.commit, view.first_index + view.rows.stop
    return (
        Position(commit.store_id, rows, commit.label_position)
        if commit
        else Position(None, rows, 0)
    )
