"""Choosing the model: trying each kind of bank, and giving each its share."""

from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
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

_WORTH_TUNING_ON = 0.06  # A fall in the logarithm of the error, summed over the targets.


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
        trying = pool.map(try_fixed, fixed)
        tuned = _tuned(sample, capacity, seed, advance, pool) if capacity.n_tuned else []
        candidates = [[trial] for trial in trying]
        if tuned:
            # Each was validated on its own fold. They count as one, and pool their noisy choices.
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
    sample: Sample, capacity: Capacity, seed: int, advance: Callable[[int], object], pool: Executor
) -> list[_Trial]:
    everything = Examples(sample.inputs.astype(np.float32), sample.targets.astype(np.float32))
    start = partial(_Fold, sample=sample, everything=everything, capacity=capacity, seed=seed)

    def explored(folds: list[_Fold], n_steps: int) -> float:
        return float(np.mean([*pool.map(partial(_Fold.explore, n_steps=n_steps), folds)]))

    if capacity.probes:
        folds = [start(number, advance=int) for number in range(capacity.n_tuned)]
        short, longer = (explored(folds, n_steps) for n_steps in capacity.probes)
        if short - longer < _WORTH_TUNING_ON:
            return [*pool.map(partial(_Fold.finish, n_steps=capacity.probes[-1]), folds)]
    # Afresh, since one long descent generalises better than one that goes on from short ones.
    folds = [start(number, advance=advance) for number in range(capacity.n_tuned)]
    explored(folds, capacity.n_steps)
    return [*pool.map(partial(_Fold.finish, n_steps=capacity.n_steps), folds)]


class _Fold:
    """Tunes a bank without one fold, judges it there, and then finishes it on all folds."""

    def __init__(
        self,
        number: int,
        sample: Sample,
        everything: Examples,
        capacity: Capacity,
        seed: int,
        advance: Callable[[int], object],
    ) -> None:
        self._number, self._sample, self._everything = number, sample, everything
        recipe = BALANCED if capacity.n_tuned == 1 else (SMOOTH, SPARSE)[number % 2]
        rng, held = np.random.default_rng([seed, number]), sample.validating(number)
        self._train = everything.take(rng.permutation(np.flatnonzero(sample.folds != number)))
        self._validate = Examples(everything.inputs[held], sample.judged[held].astype(np.float32))
        self._runs = sample.runs[held]
        self._tuner = Tuner(self._train, capacity.n_units, capacity.n_axes, recipe, rng, advance)

    def explore(self, n_steps: int) -> float:
        with one_blas_thread():
            return self._tuner.explore(self._train, self._validate, self._loss, n_steps)

    def finish(self, n_steps: int) -> _Trial:
        with one_blas_thread():
            judged = cross_validate(
                Bank("tuned", self._tuner.units()), self._sample, [self._number]
            )
            self._tuner.finish(self._everything, n_steps)
        return _Trial(Bank("tuned", self._tuner.units()), *judged)

    def _loss(self, errors: np.ndarray) -> float:
        pairs = zip(errors.T, np.isfinite(self._validate.targets).T, strict=True)
        return sum(run_loss(e[k, None], self._runs[k])[0] for e, k in pairs if k.any())
