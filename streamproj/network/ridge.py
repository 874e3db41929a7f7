"""Ridge regression from sums alone, for many strengths at the cost of one."""

import numpy as np

from streamproj.network.least_squares import NormalEquations

_WEAKEST = 1e-13  # Of the largest eigenvalue. Below it, rounding in the sums would show.


def strengths_to_try(sums: NormalEquations, root: np.ndarray | None) -> np.ndarray:
    """Return an array of shape (targets, strengths), from none to all but the intercept's."""
    sizes = np.array([np.trace(_centred(gram, root)[0]) for gram in sums.grams])
    return np.outer(np.maximum(sizes, 0)[sums.gram_of], np.logspace(-13, 1, 29))


def ridge_weights(
    sums: NormalEquations, root: np.ndarray | None, strengths: np.ndarray
) -> np.ndarray:
    """Return weights of shape (targets, features, strengths). The intercept is not penalised."""
    weights = np.zeros((*sums.products.shape, strengths.shape[1]))
    for number, gram in enumerate(sums.grams):
        centred, means = _centred(gram, root)
        values, vectors = np.linalg.eigh(centred)
        vectors = vectors if root is None else root @ vectors
        # Centring leaves rounding errors of the size of the raw sums.
        floor = _WEAKEST * values.max(initial=0) + 1e-15 * np.trace(gram) + np.finfo(float).tiny
        for target in np.flatnonzero(sums.gram_of == number):
            total = sums.products[target, -1]
            along = vectors.T @ (sums.products[target, :-1] - total * means)
            damped = np.maximum(values, 0)[:, None] + np.maximum(strengths[target], floor)
            weights[target, :-1] = vectors @ (along[:, None] / damped)
            weights[target, -1] = total / max(gram[-1, -1], 1) - means @ weights[target, :-1]
    return weights


def _centred(gram: np.ndarray, root: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    means = gram[-1, :-1] / max(gram[-1, -1], 1)
    centred = gram[:-1, :-1] - gram[-1, -1] * np.outer(means, means)
    return (centred if root is None else root.T @ centred @ root), means
