"""Tuning the units by Adam on a sample. The output weights found here are thrown away."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numba
import numpy as np

from streamproj.linalg import tiles
from streamproj.network.units import Units, exponentiate, powers

_N_CHECKS = 25
_WARM_UP = 0.05
_FIRST_DECAY, _SECOND_DECAY = 0.9, 0.99


class Examples(NamedTuple):
    """Network inputs and scaled targets, with NaN for a missing label."""

    inputs: np.ndarray
    targets: np.ndarray


@dataclass(frozen=True)
class Schedule:
    n_steps: int
    batch_size: int
    rate: float


class Trainee:
    """A whole network in one flat vector, with its loss and that loss's gradient."""

    def __init__(self, units: Units, n_targets: int, dtype: type[np.floating] = np.float32) -> None:
        n_inputs = len(units.mixing)
        start = {
            "mixing": units.mixing,
            "centres": units.centres,
            "log_precisions": np.log(units.precisions),
            "unit_weights": np.zeros((len(units), n_targets)),
            "input_weights": np.zeros((n_inputs, n_targets)),
            "intercept": np.zeros(n_targets),
        }
        self._shapes = {name: part.shape for name, part in start.items()}
        self.vector = np.concatenate([part.ravel() for part in start.values()]).astype(dtype)
        self.gradient = np.zeros_like(self.vector)
        self.parts, self._slopes = self.split(self.vector), self.split(self.gradient)

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        """Return views of a vector that is laid out like the parameters."""
        ends = np.cumsum([np.prod(shape) for shape in self._shapes.values()])
        pieces = zip(self._shapes.items(), np.split(vector, ends[:-1]), strict=True)
        return {name: piece.reshape(shape) for (name, shape), piece in pieces}

    def units(self) -> Units:
        parts = self.parts
        return Units(parts["mixing"], parts["centres"], np.exp(parts["log_precisions"]))

    def loss(self, examples: Examples) -> float:
        """Return the mean over targets of their mean squared errors."""
        units, (inputs, targets) = self.units(), examples
        squares = sum(
            (self._errors(units.activations(inputs[tile]), inputs[tile], targets[tile]) ** 2).sum(0)
            for tile in tiles(len(inputs), len(units))
        )
        return float(np.mean(squares / np.maximum(np.isfinite(targets).sum(axis=0), 1)))

    def differentiate(self, inputs: np.ndarray, targets: np.ndarray) -> None:
        """Fill `gradient` with that of half the sum of squared errors."""
        units, slopes = self.units(), self._slopes
        mixed = inputs @ units.mixing
        terms = powers(mixed)
        activations = exponentiate(terms @ units.coefficients)
        errors = self._errors(activations, inputs, targets)
        slopes["unit_weights"][:] = activations.T @ errors
        slopes["input_weights"][:] = inputs.T @ errors
        slopes["intercept"][:] = errors.sum(axis=0)

        _to_exponent_slopes(activations, errors, np.ascontiguousarray(self.parts["unit_weights"].T))
        by_term = activations @ units.coefficients.T
        n_axes = mixed.shape[1]
        slopes["mixing"][:] = inputs.T @ (2 * mixed * by_term[:, :n_axes] + by_term[:, n_axes:-1])
        _to_unit_slopes(
            terms.T @ activations,
            units.centres,
            units.precisions,
            slopes["centres"],
            slopes["log_precisions"],
        )

    def _errors(
        self, activations: np.ndarray, inputs: np.ndarray, targets: np.ndarray
    ) -> np.ndarray:
        parts = self.parts
        outputs = activations @ parts["unit_weights"] + inputs @ parts["input_weights"]
        errors = outputs + parts["intercept"] - targets
        errors[np.isnan(targets)] = 0
        return errors


def tune(
    start: Units,
    train: Examples,
    validate: Examples,
    schedule: Schedule,
    seed: int,
    advance: Callable[[int], object] = int,
) -> Units:
    """Return the units as they were when the network did best on `validate`."""
    trainee = Trainee(start, train.targets.shape[1])
    train, validate = (
        Examples(*(a.astype(np.float32) for a in pair)) for pair in (train, validate)
    )
    rates = np.full_like(trainee.vector, schedule.rate)
    # Each axis sums many inputs, so that equal steps in all of them move it far.
    trainee.split(rates)["mixing"] *= 0.3 / np.sqrt(len(start.mixing))
    trainee.split(rates)["input_weights"] *= 0.3 / np.sqrt(len(start.mixing))
    first, second = np.zeros_like(rates), np.zeros_like(rates)
    best_loss, best = np.inf, trainee.vector.copy()
    rng = np.random.default_rng(seed)

    for steps in np.array_split(np.arange(1, schedule.n_steps + 1), _N_CHECKS):
        for step in steps.tolist():
            batch = rng.integers(len(train.inputs), size=schedule.batch_size)
            trainee.differentiate(train.inputs[batch], train.targets[batch])
            done = step / schedule.n_steps
            pace = min(done / _WARM_UP, 0.5 + 0.5 * np.cos(np.pi * done))
            pace *= np.sqrt(1 - _SECOND_DECAY**step) / (1 - _FIRST_DECAY**step)
            _adam_step(trainee.vector, trainee.gradient, first, second, rates, pace)
        if (loss := trainee.loss(validate)) < best_loss:
            best_loss, best = loss, trainee.vector.copy()
        advance(len(steps))
    parts = trainee.split(best.astype(np.float64))
    return Units(parts["mixing"], parts["centres"], np.exp(parts["log_precisions"]))


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _to_exponent_slopes(activations: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> None:
    """Overwrite the activations with the loss's slopes in their exponents."""
    pull = np.empty(activations.shape[1], activations.dtype)
    for i in range(len(activations)):
        pull[:] = 0
        for target in range(len(weights)):
            error = errors[i, target]
            for j in range(len(pull)):
                pull[j] += error * weights[target, j]
        for j in range(len(pull)):
            activations[i, j] *= pull[j]


@numba.njit(nogil=True, cache=True, fastmath={"contract"})
def _to_unit_slopes(
    by_coefficient: np.ndarray,
    centres: np.ndarray,
    precisions: np.ndarray,
    by_centre: np.ndarray,
    by_log_precision: np.ndarray,
) -> None:
    """Apply the chain rule through `Units.coefficients`."""
    n_axes, n_units = centres.shape
    for c in range(n_axes):
        for j in range(n_units):
            q, p, linear = centres[c, j], precisions[c, j], by_coefficient[n_axes + c, j]
            offset = linear - q * by_coefficient[2 * n_axes, j]
            by_centre[c, j] = (p + p) * offset
            by_log_precision[c, j] = p * (q * (offset + linear) - by_coefficient[c, j])


@numba.njit(nogil=True, cache=True, fastmath={"contract"}, error_model="numpy")
def _adam_step(
    vector: np.ndarray,
    gradient: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    rates: np.ndarray,
    pace: float,
) -> None:
    tiny = np.float32(1e-15)  # Also keeps idle parameters' moments from turning denormal.
    for i in range(len(vector)):
        slope = gradient[i] + tiny
        first[i] += np.float32(1 - _FIRST_DECAY) * (slope - first[i])
        second[i] += np.float32(1 - _SECOND_DECAY) * (slope * slope - second[i])
        vector[i] -= (
            np.float32(pace) * rates[i] * first[i] / (np.sqrt(second[i]) + np.float32(1e-6))
        )
