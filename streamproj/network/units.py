"""Gaussian units with a learnt mixing of their inputs."""

from dataclasses import dataclass
from functools import cached_property
from math import factorial
from typing import Self

import numba
import numpy as np

_LOWEST_EXPONENT = -30.0  # Lower ones would end as denormal numbers, which are slow.
_SERIES = np.array([1 / (factorial(power) * 64.0**power) for power in range(8)])


@dataclass(frozen=True, eq=False)
class Units:
    """Unit j is exp(-sum_c precisions[c, j] (z_c - centres[c, j])²), where z = u @ mixing."""

    mixing: np.ndarray  # (inputs, axes)
    centres: np.ndarray  # (axes, units)
    precisions: np.ndarray  # (axes, units)

    @classmethod
    def on_rows(cls, inputs: np.ndarray, mixing: np.ndarray, count: int, reach: float) -> Self:
        """Centre round units on the first rows. `reach` is their squared width, in variances."""
        mixed = inputs @ mixing
        centres = np.ascontiguousarray(mixed[:count].T)
        return cls(mixing, centres, np.full(centres.shape, 1 / (reach * usual_variance(mixed))))

    def __len__(self) -> int:
        return self.centres.shape[1]

    @cached_property
    def coefficients(self) -> np.ndarray:
        """The matrix that turns `powers(z)` into every unit's exponent."""
        pull = self.precisions * self.centres
        return np.vstack([-self.precisions, 2 * pull, -(pull * self.centres).sum(axis=0)])

    def activations(self, inputs: np.ndarray) -> np.ndarray:
        """Return an array of shape (rows, units)."""
        return exponentiate(powers(inputs @ self.mixing) @ self.coefficients)

    def overlaps(self) -> np.ndarray:
        """Return each unit's activation at each centre."""
        return exponentiate(powers(self.centres.T) @ self.coefficients)

    def slopes(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient of the weighted sum of the activations."""
        by_term = (self.activations(inputs) * weights) @ self.coefficients.T
        return through_powers(inputs @ self.mixing, by_term) @ self.mixing.T


def usual_variance(rows: np.ndarray) -> float:
    """Return the total variance, as far as a few distant rows do not make it up."""
    squares = ((rows - np.median(rows, axis=0)) ** 2).sum(axis=1)
    return float(max(np.median(squares), 0.1 * rows.var(axis=0).sum())) or 1.0


def through_powers(mixed: np.ndarray, by_term: np.ndarray) -> np.ndarray:
    """Turn slopes in `powers(mixed)` into slopes in `mixed`."""
    n_axes = mixed.shape[1]
    return 2 * mixed * by_term[:, :n_axes] + by_term[:, n_axes:-1]


def powers(mixed: np.ndarray) -> np.ndarray:
    """Return [z², z, 1]."""
    return np.hstack([mixed * mixed, mixed, np.ones((len(mixed), 1), mixed.dtype)])


def exponentiate(exponents: np.ndarray) -> np.ndarray:
    """Replace contiguous exponents, clipped to [-30, 0], by their exponentials."""
    _exponentiate(exponents.reshape(-1), _SERIES.astype(exponents.dtype))
    return exponents


@numba.njit(nogil=True, cache=True, fastmath={"contract", "nnan", "nsz"})
def _exponentiate(values: np.ndarray, series: np.ndarray) -> None:
    """exp(x) = exp(x / 64)^64, by a series. This vectorises, and beats NumPy without AVX-512."""
    floor, ceiling = values.dtype.type(_LOWEST_EXPONENT), values.dtype.type(0)
    c0, c1, c2, c3, c4, c5, c6, c7 = series
    for i in range(len(values)):
        x = min(max(values[i], floor), ceiling)
        square = x * x
        result = (
            c0 + c1 * x + square * (c2 + c3 * x + square * (c4 + c5 * x + square * (c6 + c7 * x)))
        )
        for _ in range(6):
            result *= result
        values[i] = result
