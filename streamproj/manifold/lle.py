"""Locally linear embedding of one connected set of references."""

import warnings

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg

_MOST_SOLVED_WHOLE = 300
_REFINEMENTS = 100


def lowest_modes(weights: sparse.csr_array, n_components: int) -> np.ndarray:
    """Return the lowest eigenvectors of (I - W)'(I - W) that are orthogonal to the constant.

    The matrix is factorised as a dense one, since a neighbour graph's factor is all but dense.
    """
    cost = _cost(weights)
    dense, top = cost.toarray(order="F"), abs(cost).sum(axis=0).max()
    dense += top / len(dense)  # Lifts the constant vector to the top of the spectrum.
    if len(dense) <= max(_MOST_SOLVED_WHOLE, 4 * n_components):
        return scipy.linalg.eigh(dense, subset_by_index=(0, n_components - 1))[1]
    dense[np.diag_indices_from(dense)] += 1e-13 * top
    factor = scipy.linalg.cho_factor(dense, overwrite_a=True, check_finite=False)
    inverse = LinearOperator(
        dense.shape, lambda v: scipy.linalg.cho_solve(factor, v, check_finite=False), dtype=float
    )
    start = np.random.default_rng(0).standard_normal(len(dense))
    return eigsh(inverse, n_components, v0=start, tol=1e-9)[1][:, ::-1]


def refine(weights: sparse.csr_array, start: np.ndarray) -> np.ndarray:
    """Improve a guess at the lowest modes, for a graph too large to factorise."""
    cost = _cost(weights)
    with warnings.catch_warnings():
        # The steps are capped on purpose, and each one lowers the cost.
        warnings.simplefilter("ignore", UserWarning)
        constant = np.ones((len(start), 1))
        return lobpcg(cost, start, Y=constant, largest=False, tol=1e-12, maxiter=_REFINEMENTS)[1]


def _cost(weights: sparse.csr_array) -> sparse.csr_array:
    residual = sparse.eye_array(weights.shape[0]) - weights
    return (residual.T @ residual).tocsr()
