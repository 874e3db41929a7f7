"""What both kinds of surrogate report, and the check of one against the function."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from streamproj.structure.oracle import Oracle

Verdicts = dict[str, str]  # The name of each guard that objects, and its reason.

CONSTANT: Verdicts = {"constant": "No change in f stood out from the noise."}
_POOR_ERROR = 0.2


@dataclass(frozen=True, eq=False, kw_only=True)
class Surrogate:
    n_variables: int
    intercept: float  # The value at the centre of the box.
    n_search_queries: int
    n_queries: int
    relative_error: float
    verdicts: Verdicts


def validate(
    predict: Callable[[np.ndarray], np.ndarray],
    oracle: Oracle,
    n_points: int,
    rng: np.random.Generator,
) -> tuple[float, Verdicts]:
    """Return the RMS error over the standard deviation of f at fresh points, and a verdict."""
    rows, values = oracle.sample(n_points, rng)
    error = float(np.sqrt(np.mean((predict(rows) - values) ** 2)))
    relative = error / max(float(values.std()), oracle.negligible)
    if relative <= _POOR_ERROR or error <= 2 * oracle.noise:
        return relative, {}
    reason = f"The relative error is {relative:.2g}: f has structure that was not found."
    return relative, {"poor fit": reason}
