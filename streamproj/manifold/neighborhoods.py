"""Each row's nearest references, by either back end, and the weights that rebuild it from them."""

from typing import NamedTuple

import numpy as np

from streamproj.manifold.approximate import ApproximateSearch
from streamproj.manifold.exact import ExactSearch
from streamproj.manifold.weights import blend, reconstruction_weights

Search = ExactSearch | ApproximateSearch

# In the unit of `ExactSearch.cost`, about 20 billion to the second.
_GRAPH_COMPILATION_COST = 4e12
_GRAPH_COST_PER_REFERENCE = 6e6
_GRAPH_COST_PER_ROW = 2e5
_GRAPH_COST_PER_CHANNEL = 2e3
# A row this much closer to one reference than to its farthest neighbour is that reference.
_SAME_POINT = 1e-4


class Neighborhoods(NamedTuple):
    """Arrays of shape (rows, neighbours), nearest first, and a flag per row."""

    neighbors: np.ndarray
    weights: np.ndarray
    is_reference: np.ndarray


def cheaper_backend(exact: ExactSearch, n_rows: int) -> str:
    """Name the back end that searches `n_rows` rows sooner, compilation and building included."""
    n_references, n_channels = exact.references.shape
    graph = (
        _GRAPH_COMPILATION_COST
        + _GRAPH_COST_PER_REFERENCE * n_references
        + (_GRAPH_COST_PER_ROW + _GRAPH_COST_PER_CHANNEL * n_channels) * n_rows
    )
    return "pynndescent" if graph < exact.cost * n_rows else "exact"


def neighborhoods(
    search: Search, rows: np.ndarray, n_neighbors: int, *, leave_out: bool
) -> Neighborhoods:
    """With `leave_out`, a row that is a reference is rebuilt from the others, as in LLE itself."""
    neighbors, distances = search.query(rows, n_neighbors)
    is_reference = distances[:, 0] <= _SAME_POINT**2 * distances[:, -1]
    if leave_out and is_reference.any() and n_neighbors < len(search.references):
        neighbors[is_reference] = search.query(rows[is_reference], n_neighbors + 1)[0][:, 1:]
    weights = reconstruction_weights(rows, search.references, neighbors)
    return Neighborhoods(neighbors, weights, is_reference)


def place(
    search: Search, embedding: np.ndarray, rows: np.ndarray, n_neighbors: int, *, leave_out: bool
) -> np.ndarray:
    """Give rows coordinates. A reference gets its own, unless `leave_out` treats it as new."""
    found = neighborhoods(search, rows, n_neighbors, leave_out=leave_out)
    placed = blend(found.neighbors, found.weights, embedding)
    if not leave_out:
        placed[found.is_reference] = embedding[found.neighbors[found.is_reference, 0]]
    return placed
