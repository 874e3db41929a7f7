"""Ridge regression from sums alone, for many strengths at the cost of one."""

import numpy as np

from streamproj.network.least_squares import NormalEquations

# Each weight always pays this share of its feature's sum of squares. It stands far above the
# sums' rounding errors, so that the order in which rows were added never shows in a prediction.
JITTER = 1e-11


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
        floor = 1e-15 * values.max(initial=0) + np.finfo(float).tiny
        for target in np.flatnonzero(sums.gram_of == number):
            total = sums.products[target, -1]
            along = vectors.T @ (sums.products[target, :-1] - total * means)
            damped = np.maximum(values, 0)[:, None] + np.maximum(strengths[target], floor)
            weights[target, :-1] = vectors @ (along[:, None] / damped)
            weights[target, -1] = total / (gram[-1, -1] or 1) - means @ weights[target, :-1]
    return weights


def _centred(gram: np.ndarray, root: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    means = gram[-1, :-1] / (gram[-1, -1] or 1)
    centred = gram[:-1, :-1] - gram[-1, -1] * np.outer(means, means)
    centred[np.diag_indices_from(centred)] += JITTER * gram.diagonal()[:-1]
    return (centred if root is None else root.T @ centred @ root), means
