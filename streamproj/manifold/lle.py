"""Locally linear embedding of the references."""

import warnings

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg

from streamproj.linalg import principal_axes, with_fixed_signs
from streamproj.manifold.exact import ExactSearch
from streamproj.manifold.neighborhoods import neighborhoods, place

_MOST_SOLVED_WHOLE = 300
_MOST_FACTORISED = 4096  # The factor of a neighbour graph is all but dense: 128 MiB at this size.
_REFINEMENTS = 100
_GAP_BETWEEN_PIECES = 6.0


def embed(search: ExactSearch, n_components: int, n_neighbors: int) -> np.ndarray:
    """Return coordinates of zero mean and unit variance for the distinct references of `search`.

    Separate operating modes give a graph in pieces. Each piece is embedded alone, and they are
    set side by side along the last coordinate, which carries least.
    """
    references = search.references
    count = len(references)
    found = neighborhoods(search, references, n_neighbors, leave_out=True)
    starts = np.arange(count + 1) * n_neighbors
    weights = sparse.csr_array(
        (found.weights.ravel(), found.neighbors.ravel(), starts), shape=(count, count)
    )
    n_pieces, piece_of = connected_components(weights, directed=False)
    pieces = [np.flatnonzero(piece_of == piece) for piece in range(n_pieces)]
    centred = references - references.mean(axis=0)
    along = (centred @ principal_axes(centred, 1))[:, 0]
    pieces.sort(key=lambda members: along[members].mean())

    embedding = np.zeros((count, n_components))
    for position, members in enumerate(pieces):
        n_found = min(n_components, len(members) - 1)
        if n_found:
            embedding[members, :n_found] = _embed_piece(
                weights[members][:, members], references[members], n_found, n_neighbors
            )
        embedding[members, -1] += _GAP_BETWEEN_PIECES * position
    embedding -= embedding.mean(axis=0)
    spread = embedding.std(axis=0)
    return embedding / np.where(spread > 0, spread, 1)


def _embed_piece(
    weights: sparse.csr_array, references: np.ndarray, n_components: int, n_neighbors: int
) -> np.ndarray:
    """Return the lowest eigenvectors of (I - W)'(I - W) that are orthogonal to the constant."""
    count = len(references)
    residual = sparse.eye_array(count) - weights
    cost = (residual.T @ residual).tocsr()
    if count > _MOST_FACTORISED:
        vectors = _refine(cost, _interpolated(references, n_components, n_neighbors))
    else:
        dense = cost.toarray(order="F")
        top = abs(cost).sum(axis=0).max()
        dense += top / count  # Lifts the constant vector to the top of the spectrum.
        if count <= max(_MOST_SOLVED_WHOLE, 4 * n_components):
            vectors = scipy.linalg.eigh(dense, subset_by_index=(0, n_components - 1))[1]
        else:
            dense[np.diag_indices(count)] += 1e-13 * top
            vectors = _inverse_iteration(dense, n_components)
    return with_fixed_signs(vectors) * np.sqrt(count)


def _inverse_iteration(dense: np.ndarray, n_components: int) -> np.ndarray:
    factor = scipy.linalg.cho_factor(dense, overwrite_a=True, check_finite=False)
    inverse = LinearOperator(
        dense.shape, lambda v: scipy.linalg.cho_solve(factor, v, check_finite=False), dtype=float
    )
    start = np.random.default_rng(0).standard_normal(len(dense))
    return eigsh(inverse, n_components, v0=start, tol=1e-9)[1][:, ::-1]


def _interpolated(references: np.ndarray, n_components: int, n_neighbors: int) -> np.ndarray:
    """Embed the first references, which both samplers spread over all the data; place the rest."""
    search = ExactSearch(references[:_MOST_FACTORISED], n_neighbors)
    coarse = embed(search, n_components, n_neighbors)
    return place(search, coarse, references, n_neighbors, leave_out=False)


def _refine(cost: sparse.csr_array, start: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        # The steps are capped on purpose, and each one lowers the cost.
        warnings.simplefilter("ignore", UserWarning)
        constant = np.ones((len(start), 1))
        return lobpcg(cost, start, Y=constant, largest=False, tol=1e-12, maxiter=_REFINEMENTS)[1]
