"""Find the active variables by bisection, then try every small set of them."""

from math import comb

import numpy as np

from streamproj.structure.anchored import (
    Term,
    base_points,
    moved,
    signed_subsets,
    stands_out,
    subsets,
)
from streamproj.structure.oracle import Oracle, check_affordable
from streamproj.structure.surrogate import Verdicts


def screened_terms(
    oracle: Oracle, order: int, n_base_points: int, rng: np.random.Generator
) -> tuple[set[Term], Verdicts]:
    n_variables = len(oracle.box)
    active = _active_variables(oracle, n_base_points, rng)
    check_affordable(
        n_base_points * sum(comb(len(active), size) for size in range(order + 1)),
        f"Trying all sets of up to {order} of the {len(active):,} active variables",
        'Lower order, state the noise, or use method="hashed".',
    )
    candidates = subsets(active, order)
    values = oracle(
        moved(n_variables, candidate, base.take(candidate))
        for base in base_points(n_base_points, n_variables, rng)
        for candidate in candidates
    )
    at_bases = dict(zip(candidates, values.reshape(n_base_points, -1).T, strict=True))

    def size(term: Term) -> float:
        return np.abs(sum(sign * at_bases[subset] for sign, subset in signed_subsets(term))).max()

    return {term for term in candidates[1:] if stands_out(size(term), oracle, len(term))}, {}


def _active_variables(oracle: Oracle, n_paths: int, rng: np.random.Generator) -> Term:
    """Walk from one point to another a coordinate at a time, and halve each stretch that changes f.

    All paths are halved together, so the number of rounds is the logarithm of the dimension.
    """
    n_variables = len(oracle.box)
    origins = base_points(n_paths, n_variables, rng)
    ends = rng.uniform(-1, 1, origins.shape)
    heights: dict[tuple[int, int], float] = {}
    stretches = [(path, 0, n_variables) for path in range(n_paths)]
    active = set()
    while stretches:
        stops = {(path, stop) for path, *both in stretches for stop in both}
        new = sorted(stops - heights.keys())
        values = oracle(np.append(ends[path, :stop], origins[path, stop:]) for path, stop in new)
        heights.update(zip(new, values, strict=True))
        halves = []
        for path, first, last in stretches:
            if not stands_out(heights[path, last] - heights[path, first], oracle, 1):
                continue
            if last - first == 1:
                active.add(first)
            else:
                middle = (first + last) // 2
                halves += [(path, first, middle), (path, middle, last)]
        stretches = halves
    return tuple(sorted(active))
