"""Output weights from sums alone: the ridge strength, the held-out error, the final solve."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from streamproj.network.least_squares import NormalEquations

_STRENGTHS = np.logspace(-13, 1, 29)  # Relative to the largest eigenvalue of the centred F'F.
_UNVALIDATED = int(np.searchsorted(_STRENGTHS, 1e-4))
_AS_GOOD = 1.001


class Ridge(NamedTuple):
    """A choice of features, by its place among the options, and of strength."""

    option: int
    step: int


@dataclass(frozen=True, eq=False)
class Solver:
    """Solves for any union of parts. Each option lists features, without the intercept."""

    parts: Sequence[NormalEquations]
    options: Sequence[np.ndarray]

    def choose(self, usable: Sequence[int], validating: Sequence[int]) -> list[Ridge]:
        """Per target, take the first option and strongest ridge that validate about the best."""
        n_targets = len(self.parts[0].squares)
        errors = np.zeros((n_targets, len(self.options), len(_STRENGTHS)))
        for held in validating:
            sums = self._sum([part for part in usable if part != held])
            for option, features in enumerate(self.options):
                for target, weights in enumerate(_paths(sums, features)):
                    errors[target, option] += self.parts[held].squared_errors(target, weights)
        choices = []
        for target, table in enumerate(errors):
            if not any(self.parts[held].counts[target] for held in validating):
                choices.append(Ridge(0, _UNVALIDATED))
                continue
            good = table <= _AS_GOOD * table.min()
            option = int(good.any(axis=1).argmax())
            choices.append(Ridge(option, int(np.flatnonzero(good[option])[-1])))
        return choices

    def weights(self, usable: Sequence[int], choices: Sequence[Ridge]) -> np.ndarray:
        """Return an array of shape (features, targets)."""
        sums = self._sum(usable)
        paths = {o: _paths(sums, self.options[o]) for o in {choice.option for choice in choices}}
        return np.column_stack(
            [paths[o][target][:, step] for target, (o, step) in enumerate(choices)]
        )

    def held_out_errors(self, trials: Sequence[tuple[int, Sequence[int]]]) -> np.ndarray:
        """Return each target's mean squared error, NaN where no row of it was held out.

        A trial is a part to report on, and the parts that validate the choices made without it.
        """
        squares, counts = np.zeros((2, len(self.parts[0].squares)))
        for reported, validating in trials:
            others = [part for part in range(len(self.parts)) if part != reported]
            weights = self.weights(others, self.choose(others, validating))
            for target in range(len(squares)):
                squares[target] += self.parts[reported].squared_errors(
                    target, weights[:, [target]]
                )[0]
            counts += self.parts[reported].counts
        return np.divide(squares, counts, out=np.full_like(squares, np.nan), where=counts > 0)

    def _sum(self, parts: Sequence[int]) -> NormalEquations:
        return reduce(NormalEquations.combine, (self.parts[part] for part in parts))


def _paths(sums: NormalEquations, features: np.ndarray) -> list[np.ndarray]:
    """Per target, return weights of shape (all features, strengths). The intercept is free."""
    paths = [np.zeros((sums.products.shape[1], len(_STRENGTHS))) for _ in sums.squares]
    for number, gram in enumerate(sums.grams):
        count = max(gram[-1, -1], 1)
        means = gram[-1, features] / count
        chosen = gram[np.ix_(features, features)]
        values, vectors = np.linalg.eigh(chosen - count * np.outer(means, means))
        # Centring leaves rounding errors of the size of the raw sums; a ridge must exceed them.
        floor = 1e-15 * np.trace(chosen) + np.finfo(np.float64).tiny
        damped = np.maximum(values, 0)[:, None] + _STRENGTHS * values.max(initial=0) + floor
        for target in np.flatnonzero(sums.gram_of == number):
            total = sums.products[target, -1]
            along = vectors.T @ (sums.products[target, features] - total * means)
            weights = vectors @ (along[:, None] / damped)
            paths[target][features] = weights
            paths[target][-1] = total / count - means @ weights
    return paths
