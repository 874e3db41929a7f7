"""From the survey to the scaling, the references and their embedding."""

from typing import NamedTuple

import numpy as np

from streamproj.errors import InputError
from streamproj.manifold.exact import ExactSearch
from streamproj.manifold.lle import embed
from streamproj.manifold.neighborhoods import cheaper_backend
from streamproj.model.projection import Projection
from streamproj.pipeline.survey import Survey, reference_count
from streamproj.rows import Rows
from streamproj.sampling.coverage import spread_evenly, supported
from streamproj.sampling.scaling import Scaling
from streamproj.settings import Settings, or_auto

_N_COMPONENTS = 8
_N_NEIGHBORS = 12
_FEWEST_FOR_A_GRAPH = 64


class Pool(NamedTuple):
    """The distinct rows that references are picked from, in random order."""

    scaling: Scaling
    raw: np.ndarray
    scaled: np.ndarray
    is_supported: np.ndarray


def gather_pool(survey: Survey, settings: Settings) -> Pool:
    sample = survey.sample.finalise()
    scaling = Scaling.learn(sample.X, survey.readings, settings.scale)
    if survey.rare:
        rare = survey.rare.finalise()
        sample = Rows.concatenate([sample, rare.take(~np.isin(rare.index, sample.index))])
    X = sample.X
    is_complete = np.isfinite(X[:, scaling.live]).all(axis=1)
    if is_complete.mean() >= 0.5:  # A filled row lies off the manifold.
        X = X[is_complete]
    scaled = scaling.apply(X) + 0.0  # -0.0 is 0.0
    as_bytes = scaled.view(f"V{scaled.shape[1] * scaled.itemsize}")[:, 0]
    _, first, copies = np.unique(as_bytes, return_index=True, return_counts=True)
    order = np.argsort(first)
    scaled = scaled[first[order]]
    return Pool(scaling, X[first[order]], scaled, supported(scaled, copies[order]))


def learn_projection(survey: Survey, pool: Pool, settings: Settings) -> Projection:
    count = reference_count(settings, pool.raw.shape[1])
    if settings.sampler == "coverage":
        candidates = np.flatnonzero(pool.is_supported)
        chosen = candidates[spread_evenly(pool.scaled[candidates], count)]
    else:
        chosen = np.arange(min(count, len(pool.raw)))
    scaled = pool.scaled[chosen]
    most = max(len(scaled) - 1, 1)
    n_components = or_auto(settings.n_components, min(_N_COMPONENTS, scaled.shape[1], most))
    if n_components > most:
        raise InputError(
            f"n_components={n_components} needs more distinct references than n_samples = "
            f"{len(scaled)}. Ask for fewer components, or give more rows."
        )
    n_neighbors = min(or_auto(settings.n_neighbors, max(_N_NEIGHBORS, n_components + 4)), most)
    search = ExactSearch(scaled, n_neighbors)
    backend = settings.neighbors
    if backend == "auto" or len(scaled) < _FEWEST_FOR_A_GRAPH:
        backend = cheaper_backend(search, survey.readings.n_rows)

    fill = np.where(survey.readings.count > 0, survey.readings.low, 0.0)
    fill[pool.scaling.live] = pool.scaling.centre
    references = np.where(np.isfinite(pool.raw[chosen]), pool.raw[chosen], fill)
    embedding = embed(search, n_components, n_neighbors)
    return Projection(
        pool.scaling, references, embedding, n_neighbors, backend, settings.random_state
    )
