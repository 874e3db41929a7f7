"""A bank: one set of features, which gets output weights of its own."""

from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal, Self

import numpy as np
import scipy.linalg

from streamproj.linalg import tiles
from streamproj.network.least_squares import NormalEquations
from streamproj.network.units import Units

_ROWS_PER_PRODUCT = 2048
_KERNEL_SLOPE_PRIOR = 0.3


@dataclass(frozen=True, eq=False)
class Bank:
    """The features are [units, u, 1]. Without units a bank is linear in the last entries of u."""

    kind: Literal["mean", "linear", "kernel", "tuned"]
    units: Units

    @classmethod
    def linear(cls, n_inputs: int) -> Self:
        """Return a linear bank; with no inputs, the one that predicts the mean."""
        none = Units(np.empty((n_inputs, 0)), np.empty((0, 0)), np.empty((0, 0)))
        return cls("linear" if n_inputs else "mean", none)

    @property
    def width(self) -> int:
        return len(self.units) + len(self.units.mixing) + 1

    def features(self, inputs: np.ndarray) -> np.ndarray:
        n_units, used = len(self.units), inputs[:, self._unused(inputs) :]
        features = self.units.activations(used, self.width - n_units)
        features[:, n_units:-1], features[:, -1] = used, 1
        return features

    def _unused(self, inputs: np.ndarray) -> int:
        return inputs.shape[1] - len(self.units.mixing)

    def outputs(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return features @ weights, without building the features."""
        n_units = len(self.units)
        outputs = inputs[:, self._unused(inputs) :] @ weights[n_units:-1] + weights[-1]
        for tile in tiles(len(inputs), 4 * n_units) if n_units else ():
            outputs[tile] += self.units.activations(inputs[tile]) @ weights[:n_units]
        return outputs

    def slopes(self, inputs: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the gradient in u of the output for one target's weights."""
        n_units = len(self.units)
        slopes = self.units.slopes(inputs, weights[:n_units]) if n_units else np.zeros_like(inputs)
        slopes[:, self._unused(inputs) :] += weights[n_units:-1]
        return slopes

    def sums(
        self, inputs: np.ndarray, targets: np.ndarray, row_weights: np.ndarray | None = None
    ) -> NormalEquations:
        def part(run: np.ndarray) -> NormalEquations:
            features, labels = self.features(inputs[run]), targets[run]
            if row_weights is not None:
                root = np.sqrt(row_weights[run, None])
                features, labels = root * features, root * labels
            return NormalEquations.of(features, labels)

        runs = np.array_split(np.arange(len(inputs)), -(-len(inputs) // _ROWS_PER_PRODUCT) or 1)
        return reduce(NormalEquations.combine, map(part, runs))

    @cached_property
    def prior_root(self) -> np.ndarray | None:
        """R such that ridge penalises |v|² for weights R v; None for plain weights.

        For a kernel this makes the penalty the function's norm, as in kernel ridge regression.
        """
        if self.kind != "kernel":
            return None
        values, vectors = np.linalg.eigh(self.units.at(self.units.centres.T))
        kept, n_inputs = values > 1e-8 * values[-1], len(self.units.mixing)
        slopes = np.eye(n_inputs) * _KERNEL_SLOPE_PRIOR / np.sqrt(n_inputs)
        return scipy.linalg.block_diag(vectors[:, kept] / np.sqrt(values[kept]), slopes)
