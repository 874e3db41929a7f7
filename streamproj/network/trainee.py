"""A network's parameters during tuning, and the gradient of its squared error."""

import numba
import numpy as np

from streamproj.network.units import Units, exponentiate, powers, through_powers


class Trainee:
    """A whole network in one flat vector, with a like vector for the gradient."""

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

    def errors(self, inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return outputs minus targets, and zero for a missing label."""
        return self._errors(self.units().activations(inputs), inputs, targets)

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
        slopes["mixing"][:] = inputs.T @ through_powers(mixed, by_term)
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
