"""Anchored ANOVA: f as a sum of terms, each zero wherever one of its variables is zero."""

from collections.abc import Iterable
from itertools import combinations

import numpy as np

from streamproj.structure.oracle import Oracle

Term = tuple[int, ...]


def base_points(n_points: int, n_variables: int, rng: np.random.Generator) -> np.ndarray:
    """Draw points away from the axes, where every term vanishes."""
    shape = (n_points, n_variables)
    return rng.uniform(0.4, 1, shape) * rng.choice([-1, 1], shape)


def subsets(variables: Term, largest: int) -> list[Term]:
    """List the subsets of at most `largest` variables, the empty one first."""
    return [subset for size in range(largest + 1) for subset in combinations(variables, size)]


def signed_subsets(term: Term) -> list[tuple[int, Term]]:
    """A term is the signed sum of f with only each of these subsets moved off the anchor."""
    return [((-1) ** (len(term) - len(subset)), subset) for subset in subsets(term, len(term))]


def moved(n_variables: int, variables: Term, values: Iterable[float]) -> np.ndarray:
    """Return the anchor with these variables set to these values."""
    point = np.zeros(n_variables)
    point[list(variables)] = list(values)
    return point


def noise_level(oracle: Oracle, order: int) -> float:
    """The noise of a signed sum of 2^order queries."""
    return max(2 ** (order / 2) * oracle.noise, oracle.negligible)


def stands_out(value: float, oracle: Oracle, order: int) -> bool:
    return abs(value) > 5 * noise_level(oracle, order)
