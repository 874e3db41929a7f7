"""Ridge directions, as the rank-one matrices among Hessians (Fornasier, Vybíral and Daubechies).

A ridge function along a has a Hessian proportional to aaᵀ. Throughout, `basis` is an orthonormal
basis of the space that these matrices span, of shape (rank, rank, rank).
"""

import numpy as np

from streamproj.structure.surrogate import Verdicts

_WHITENING_STEPS = 50
_ASCENT_STEPS = 200
_STARTS_A_DIRECTION = 20
_LEAST_SCORE = 0.95


def ridge_directions(
    hessians: np.ndarray, least_gap: float, rng: np.random.Generator
) -> tuple[np.ndarray, Verdicts]:
    """Return the directions as rows of any length, and any doubts about them."""
    rank = hessians.shape[1]
    _, singular, axes = np.linalg.svd(hessians.reshape(len(hessians), -1), full_matrices=False)
    basis, unwhiten, is_white = _whitened(axes[:rank].reshape(rank, rank, rank))
    found = _rank_one_vectors(basis, rng)
    score = min(np.linalg.norm(_projected(basis, np.outer(vector, vector))) for vector in found)
    has_gap = rank == 1 or singular[rank - 1] > least_gap * singular[rank]
    checks = {
        f"the Hessians do not span a clear space of {rank} dimensions": has_gap,
        "whitening did not settle": is_white,
        f"only {len(found)} of {rank} directions appeared": len(found) == rank,
        f"a direction scores only {score:.2f}": score >= _LEAST_SCORE,
    }
    doubts = "; ".join(doubt for doubt, passed in checks.items() if not passed)
    reason = f"The directions may be wrong even if the fit is good: {doubts}."
    return found @ unwhiten.T, {"not identifiable": reason} if doubts else {}


def _projected(basis: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    flat = basis.reshape(len(basis), -1)
    return (flat @ matrix.ravel() @ flat).reshape(matrix.shape)


def _whitened(basis: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Change coordinates until the directions are near orthogonal, or correlated ones get lost.

    Return the new basis, the map back to the old coordinates, and whether this settled.
    """
    rank = len(basis)
    unwhiten = np.eye(rank)
    for _ in range(_WHITENING_STEPS):
        weights, axes = np.linalg.eigh(_projected(basis, np.eye(rank)))
        if weights[-1] <= 0:  # Only if every matrix of the space has no trace.
            break
        roots = np.sqrt(np.maximum(weights / weights[-1], 0.1))
        stretch = (axes / roots) @ axes.T
        unwhiten = unwhiten @ (axes * roots) @ axes.T
        stretched = (stretch @ basis @ stretch).reshape(rank, -1)
        basis = np.linalg.qr(stretched.T).Q.T.reshape(basis.shape)
        if weights[0] >= 0.9 * weights[-1]:
            return basis, unwhiten, True
    return basis, unwhiten, False


def _rank_one_vectors(basis: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    rank = len(basis)
    found = np.empty((0, rank))
    for _ in range(_STARTS_A_DIRECTION * rank):
        # The last column of Q is the random vector's part that is orthogonal to those found.
        start = np.linalg.qr(np.vstack([found, rng.standard_normal(rank)]).T).Q[:, -1]
        vector = _ascend(basis, start)
        if (np.abs(found @ vector) < 0.9).all():
            found = np.vstack([found, vector])
        if len(found) == rank:
            break
    return found


def _ascend(basis: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Climb to a unit vector whose outer product is locally nearest to the space."""
    for _ in range(_ASCENT_STEPS):
        earlier = vector
        vector = np.linalg.eigh(_projected(basis, np.outer(vector, vector))).eigenvectors[:, -1]
        if 1 - abs(earlier @ vector) < 1e-14:
            break
    return vector
