"""Colourings of the variables, each of which makes signed sums of f measure the terms linearly."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from streamproj.structure.anchored import Term

_MISS_PROBABILITY = 1e-4


@dataclass(frozen=True, eq=False)
class Hash:
    """Sees the terms that have one variable of each colour; those that lack a colour cancel.

    A measurement is set by a sign for each variable. It is the sum of the terms seen, each times
    the product of its variables' signs.
    """

    colours: np.ndarray  # (n_variables,), from 0 to order - 1
    order: int

    @property
    def classes(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.colours == colour) for colour in range(self.order)]

    @property
    def n_candidates(self) -> int:
        return math.prod(map(len, self.classes))

    @property
    def _patterns(self) -> np.ndarray:
        return np.array(list(product([1, -1], repeat=self.order)), np.int8)

    def masks(self, signs: np.ndarray) -> np.ndarray:
        """Say which variables each query keeps: 2^order rows for each row of signs."""
        return (signs[:, None] == self._patterns[:, self.colours]).reshape(-1, len(self.colours))

    def measurements(self, values: np.ndarray) -> np.ndarray:
        """Combine the values of f at the masks."""
        return values.reshape(-1, 2**self.order) @ self._patterns.prod(axis=1)

    def design(self, signs: np.ndarray) -> np.ndarray:
        """Return the (n_measurements, n_candidates) signs with which the candidates enter."""
        columns = np.ones((1, len(signs)), np.int8)
        for members in self.classes:
            columns = (columns[:, None] * signs.T[members]).reshape(-1, len(signs))
        return columns.T

    def term(self, column: int) -> Term:
        classes = self.classes
        places = np.unravel_index(column, [len(members) for members in classes])
        return tuple(sorted(int(members[at]) for members, at in zip(classes, places, strict=True)))


def hash_family(n_variables: int, order: int, rng: np.random.Generator) -> list[Hash]:
    """Return hashes such that one of them sees any term of this order."""
    if order == 1:
        return [Hash(np.zeros(n_variables, int), 1)]
    if order == 2:  # Two indices differ in some bit.
        n_bits = (n_variables - 1).bit_length()
        return [Hash((np.arange(n_variables) >> bit) & 1, 2) for bit in range(n_bits)]
    chance_seen = math.factorial(order) / order**order
    n_hashes = math.ceil(math.log(_MISS_PROBABILITY) / math.log(1 - chance_seen))
    return [Hash(rng.permutation(n_variables) % order, order) for _ in range(n_hashes)]
