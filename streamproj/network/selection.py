"""Choosing the model: trying each kind of bank, and giving each its share."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from streamproj.linalg import one_blas_thread
from streamproj.network.bank import Bank
from streamproj.network.capacity import FEWEST_TO_TUNE, Capacity
from streamproj.network.extent import Extent
from streamproj.network.tuning import BALANCED, SMOOTH, SPARSE, Examples, Tuner
from streamproj.network.units import Units
from streamproj.network.validation import Sample, cross_validate, fitted_weights, mix, run_loss


@dataclass(frozen=True, eq=False)
class Member:
    """A bank in the model, with each target's ridge strength and share of the prediction."""

    bank: Bank
    strengths: np.ndarray
    shares: np.ndarray


class _Trial(NamedTuple):
    bank: Bank
    strengths: np.ndarray
    predicted: np.ndarray


def select(
    sample: Sample,
    capacity: Capacity,
    n_linear: int,
    kernel_mixing: np.ndarray,
    kernel_reach: float,
    seed: int,
    advance: Callable[[int], object],
) -> tuple[tuple[Member, ...], Extent, np.ndarray]:
    """Return the members, the linear one first; and out-of-fold predictions, with NaN elsewhere."""
    folds = range(capacity.n_tuned or len(sample.all_folds))
    fixed = [Bank.linear(n_linear), Bank.linear(0)]
    if capacity.n_kernel_units:
        # The search saw few rows, and more rows bear narrower units.
        reaches = [kernel_reach, kernel_reach / 5][: 1 + (len(sample.inputs) >= FEWEST_TO_TUNE)]
        lay = partial(Units.on_rows, sample.inputs, kernel_mixing, capacity.n_kernel_units)
        fixed += [Bank("kernel", lay(reach)) for reach in reaches]

    def try_fixed(bank: Bank) -> _Trial:
        held = folds if len(bank.units) else sample.all_folds  # All of them, where that is cheap.
        with one_blas_thread():
            return _Trial(bank, *cross_validate(bank, sample, held))

    with ThreadPoolExecutor(cpu_count()) as pool:
        tuning = pool.map(partial(_tuned, sample, capacity, seed, advance), range(capacity.n_tuned))
        candidates = [[trial] for trial in pool.map(try_fixed, fixed)]
        if capacity.n_tuned:
            # Each was validated on its own fold. They count as one, and pool their noisy choices.
            tuned = list(tuning)
            logs = np.log([trial.strengths + 1e-300 for trial in tuned])
            strengths = np.exp(np.median(logs, axis=0))
            candidates.append([trial._replace(strengths=strengths) for trial in tuned])

    predictions = [np.fmax.reduce([trial.predicted for trial in trials]) for trials in candidates]
    shares = mix(predictions, sample)
    members = [
        Member(trial.bank, trial.strengths, share / len(trials))
        for trials, share in zip(candidates, shares, strict=True)
        if share.any() or trials is candidates[0]
        for trial in trials
    ]
    mixed, linear = np.einsum("cij,cj->ij", predictions, shares), candidates[0][0]
    weights = fitted_weights(linear.bank, sample, linear.strengths)
    residuals = linear.bank.outputs(sample.inputs, weights) - sample.targets
    return tuple(members), Extent.learn(sample, mixed - sample.targets, residuals), mixed


def _tuned(
    sample: Sample, capacity: Capacity, seed: int, advance: Callable[[int], object], fold: int
) -> _Trial:
    """Tune a bank without one fold, judge it there, and then finish it on all folds."""
    recipe = BALANCED if capacity.n_tuned == 1 else (SMOOTH, SPARSE)[fold % 2]
    rng = np.random.default_rng([seed, fold])
    everything = Examples(sample.inputs.astype(np.float32), sample.targets.astype(np.float32))
    train = everything.take(rng.permutation(np.flatnonzero(sample.folds != fold)))
    held = sample.validating(fold)
    validate = Examples(everything.inputs[held], sample.judged[held].astype(np.float32))
    runs = sample.runs[held]

    def loss(errors: np.ndarray) -> float:
        pairs = zip(errors.T, np.isfinite(validate.targets).T, strict=True)
        return sum(run_loss(e[known, None], runs[known])[0] for e, known in pairs if known.any())

    with one_blas_thread():
        tuner = Tuner(train, capacity.n_units, capacity.n_axes, recipe, rng, advance)
        tuner.explore(train, validate, loss, capacity.n_steps)
        strengths, predicted = cross_validate(Bank("tuned", tuner.units()), sample, [fold])
        tuner.finish(everything, capacity.n_steps)
    return _Trial(Bank("tuned", tuner.units()), strengths, predicted)
