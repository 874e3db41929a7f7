"""A readable stand-in for a model: a curve for each column, and a surface for a few pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from streamproj.network.least_squares import NormalEquations
from streamproj.network.ridge import ridge_weights, strengths_to_try

_CURVE_KNOTS, _SURFACE_KNOTS = 13, 5
_HELD_OUT_EVERY = 4
_NEGLIGIBLE = 0.002  # Of the variance. A tamer fit that loses no more than this is preferred.
_LEAST_GAIN = 0.01
_STANDARD_ERRORS = 2
_MOST_PAIRS = 6
_OFFSETTING = 4  # The curves' variances add up to this many times that of the values.

Term = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class _Ramps:
    """Straight pieces between a column's quantiles. Small weights make a flat curve."""

    knots: np.ndarray
    means: np.ndarray

    @classmethod
    def of(cls, column: np.ndarray, n_knots: int) -> Self:
        levels = (1 - np.cos(np.linspace(0, np.pi, n_knots))) / 2  # Tails are wide, and need more.
        knots = np.unique(np.quantile(column, levels, method="nearest"))
        return cls(knots, cls(knots, np.zeros(1)).at(column).mean(axis=0))

    def at(self, column: np.ndarray) -> np.ndarray:
        return np.clip((column[:, None] - self.knots[:-1]) / np.diff(self.knots), 0, 1) - self.means


@dataclass(frozen=True, eq=False)
class Surrogate:
    accounts_for: float  # Share of the variance, on rows that it was not fitted to.
    curves_account_for: float  # The same without the pairs.
    gains: dict[Term, float]  # What each pair added to that share.
    shares: dict[Term, float]  # Each term's covariance with the values, over their variance.
    curves: dict[int, tuple[np.ndarray, np.ndarray]]  # Knots, and the effect at each.
    curves_cancel: bool

    @classmethod
    def fit(cls, columns: np.ndarray, values: np.ndarray, may_pair: Sequence[int]) -> Self:
        """Rows must come in random order."""
        size = values.std() or 1.0
        y = (values - values.mean()) / size
        ramps = [_Ramps.of(column, _CURVE_KNOTS) for column in columns.T]
        bases: dict[Term, np.ndarray] = {(j,): r.at(columns[:, j]) for j, r in enumerate(ramps)}
        coarse = {j: _Ramps.of(columns[:, j], _SURFACE_KNOTS).at(columns[:, j]) for j in may_pair}
        surfaces: dict[Term, np.ndarray] = {
            (i, j): (coarse[i][:, :, None] * coarse[j][:, None]).reshape(len(y), -1)
            for i, j in combinations(sorted(may_pair), 2)
        }
        is_held = np.arange(len(y)) % _HELD_OUT_EVERY == 0
        score, weights, rest = _ridge(bases, y, is_held)
        by_curves = score
        gains: dict[Term, float] = {}
        while surfaces and len(gains) < _MOST_PAIRS and score < 1 - _LEAST_GAIN:
            pair = max(surfaces, key=lambda p: _explained(surfaces[p][~is_held], rest[~is_held]))
            trial = _ridge(wider := bases | {pair: surfaces.pop(pair)}, y, is_held)
            # Among few rows, some pair would gain by luck.
            by_row = (rest**2 - trial[2] ** 2)[is_held]
            luck = _STANDARD_ERRORS * by_row.std() / np.sqrt(len(by_row))
            if trial[0] < score + _LEAST_GAIN or by_row.mean() < luck:
                break
            bases, gains[pair] = wider, trial[0] - score
            score, weights, rest = trial
        shares = {term: float(bases[term] @ weights[term] @ y / len(y)) for term in bases}
        curves = {j: (r.knots, size * r.at(r.knots) @ weights[j,]) for j, r in enumerate(ramps)}
        sizes = sum((bases[j,] @ weights[j,]).var() for j in curves)
        return cls(
            max(score, 0), max(by_curves, 0), gains, shares, curves, bool(sizes > _OFFSETTING)
        )


def _ridge(
    bases: dict[Term, np.ndarray], y: np.ndarray, is_held: np.ndarray
) -> tuple[float, dict[Term, np.ndarray], np.ndarray]:
    """Return the held-out share of the variance, each term's weights, and the residuals.

    Correlated columns allow large curves that cancel, so take the strongest ridge that will do.
    """
    features = np.hstack([*bases.values(), np.ones((len(y), 1))])
    sums = NormalEquations.of(features[~is_held], y[~is_held, None])
    (tried,) = ridge_weights(sums, None, strengths_to_try(sums, None))
    errors = ((features[is_held] @ tried - y[is_held, None]) ** 2).mean(axis=0)
    scores = 1 - errors / (y[is_held].var() or 1.0)
    best = np.flatnonzero(scores >= scores.max() - _NEGLIGIBLE)[-1]
    parts = np.split(tried[:, best], np.cumsum([basis.shape[1] for basis in bases.values()]))
    return float(scores[best]), dict(zip(bases, parts, strict=False)), y - features @ tried[:, best]


def _explained(basis: np.ndarray, residuals: np.ndarray) -> float:
    products = basis.T @ residuals
    return float(products @ np.linalg.lstsq(basis.T @ basis, products, rcond=1e-6)[0])
