"""Choosing the model: which banks to try for this many labels, and what share each gets."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from joblib import cpu_count

from streamproj.linalg import one_blas_thread
from streamproj.network.bank import Bank
from streamproj.network.extent import Extent
from streamproj.network.tuning import BALANCED, SMOOTH, SPARSE, Examples, Tuner
from streamproj.network.units import Units
from streamproj.network.validation import (
    Sample,
    cross_validate,
    fitted_weights,
    mix,
    run_loss,
)
from streamproj.settings import Count, or_auto

FEWEST_TO_TUNE = 300
SMALL_TABLE = 6000
_LARGE_TABLE = 250_000
_KERNEL_UNITS = 512
_GRAM_ENTRIES = 4 * 512**2  # Of one bank, over all the targets' distinct sets of gaps.
_FEWEST_AXES, _MOST_AXES = 24, 48
_TUNING_WORK = 3.6e8  # Steps × units × (axes + 24), about 25 seconds of one core.


@dataclass(frozen=True, eq=False)
class Member:
    """A bank in the model, with each target's ridge strength and share of the prediction."""

    bank: Bank
    strengths: np.ndarray
    shares: np.ndarray


class Capacity(NamedTuple):
    """Few rows get several banks, to average out their noise. Many get one, which costs least."""

    n_tuned: int
    n_units: int
    n_axes: int
    n_steps: int
    n_kernel_units: int

    @classmethod
    def afforded(cls, sample: Sample, n_labelled: int, n_units: Count, tune: bool) -> Self:
        n_rows, n_inputs = sample.inputs.shape
        n_patterns = len({column.tobytes() for column in np.isfinite(sample.targets).T})
        most = int(np.sqrt(_GRAM_ENTRIES / n_patterns))
        is_large = n_labelled > _LARGE_TABLE
        kernel_units = min(or_auto(n_units, min(_KERNEL_UNITS, most)), n_rows)
        if not tune or n_rows < FEWEST_TO_TUNE or n_units == 0:
            return cls(0, 0, 0, 0, kernel_units)
        n_tuned = 4 if n_rows < 2 * SMALL_TABLE else 1 if is_large else 2
        automatic = 320 if is_large else int(np.clip(3.5 * np.sqrt(n_rows), 64, 512))
        units = min(or_auto(n_units, min(automatic, most)), n_rows // 2)
        # Oblique axes need rows to learn from, and cost time in every row of the pass.
        axes = int(
            np.clip(n_inputs, 1 if is_large or n_rows < SMALL_TABLE else _FEWEST_AXES, _MOST_AXES)
        )
        work = _TUNING_WORK / (2.5 if is_large else n_tuned / 2) * min(units / automatic, 1) ** 2
        steps = int(
            min(n_rows * max(n_rows / 12_000, 1.2), max(work / (units * (axes + 24)), 2000))
        )
        n_folds = int(sample.folds.max()) + 1
        return cls(min(n_tuned, n_folds), units, axes, steps, 0 if is_large else kernel_units)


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
    folds = range(capacity.n_tuned or int(sample.folds.max()) + 1)
    fixed = [Bank.linear(n_linear), Bank.linear(0)]
    if capacity.n_kernel_units:
        # The search saw few rows, and more rows bear narrower units.
        reaches = [kernel_reach, kernel_reach / 5][: 1 + (len(sample.inputs) >= FEWEST_TO_TUNE)]
        lay = partial(Units.on_rows, sample.inputs, kernel_mixing, capacity.n_kernel_units)
        fixed += [Bank("kernel", lay(reach)) for reach in reaches]

    def try_fixed(bank: Bank) -> _Trial:
        with one_blas_thread():
            return _Trial(
                bank, *cross_validate(bank, sample, folds if len(bank.units) else sample.all_folds)
            )

    with ThreadPoolExecutor(cpu_count()) as pool:
        tuning = pool.map(partial(_tuned, sample, capacity, seed, advance), range(capacity.n_tuned))
        candidates = [[trial] for trial in pool.map(try_fixed, fixed)]
        if capacity.n_tuned:
            # Each was validated on its own fold. They count as one, and pool their noisy choices.
            tuned = list(tuning)
            strengths = np.exp(
                np.median(np.log([trial.strengths + 1e-300 for trial in tuned]), axis=0)
            )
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
    fitted = linear.bank.outputs(
        sample.inputs, fitted_weights(linear.bank, sample, linear.strengths)
    )
    return (
        tuple(members),
        Extent.learn(sample, mixed - sample.targets, fitted - sample.targets),
        mixed,
    )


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
