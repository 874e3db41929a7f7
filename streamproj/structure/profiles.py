"""The function along each ridge direction, as a cubic spline."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from sklearn.preprocessing import SplineTransformer

from streamproj.structure.arguments import real_array
from streamproj.structure.oracle import Oracle

_POINTS_A_PROFILE = 200


@dataclass(frozen=True, eq=False)
class Profile:
    """A function of `X @ direction` that is zero at the centre of the box."""

    splines: SplineTransformer
    weights: np.ndarray

    def __call__(self, positions: ArrayLike) -> np.ndarray:
        along = real_array("positions", positions).astype(np.float64)
        values, known = np.full(along.shape, np.nan), np.isfinite(along)
        if known.any():
            values[known] = self.splines.transform(along[known][:, None]) @ self.weights
        return values


def fit_profiles(
    oracle: Oracle, directions: np.ndarray, rng: np.random.Generator
) -> tuple[float, np.ndarray, list[Profile]]:
    """Fit all profiles jointly. Return the intercept, directions and profiles, strongest first."""
    rows, values = oracle.sample(_POINTS_A_PROFILE * len(directions), rng)
    positions = directions @ rows.T
    splines = [
        # Uniform knots leave the tails with too few points.
        SplineTransformer(n_knots=12, knots="quantile", extrapolation="linear").fit(along[:, None])
        for along in positions
    ]
    blocks = [one.transform(along[:, None]) for one, along in zip(splines, positions, strict=True)]
    solution = np.linalg.lstsq(np.hstack(blocks), values, rcond=1e-10)[0]
    intercept, profiles, spreads = 0.0, [], []
    for one, block, weights, direction in zip(
        splines, blocks, np.split(solution, len(splines)), directions, strict=True
    ):
        at_centre = float(Profile(one, weights)(direction @ oracle.box.centre))
        intercept += at_centre
        profiles.append(Profile(one, weights - at_centre))  # B-splines sum to one.
        spreads.append((block @ weights).std())
    ranking = np.argsort(spreads)[::-1]
    return intercept, directions[ranking], [profiles[place] for place in ranking]
