"""The references and their coordinates: all that is needed to place a row on the manifold."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from streamproj.linalg import tiles
from streamproj.manifold.approximate import ApproximateSearch
from streamproj.manifold.exact import ExactSearch
from streamproj.manifold.neighborhoods import Search, place
from streamproj.sampling.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Projection:
    scaling: Scaling
    references: np.ndarray  # in the source's units
    embedding: np.ndarray
    n_neighbors: int
    backend: str
    seed: int

    @cached_property
    def search(self) -> Search:
        exact = ExactSearch(self.scaling.apply(self.references), self.n_neighbors)
        return ApproximateSearch(exact, self.seed) if self.backend == "pynndescent" else exact

    def __getstate__(self) -> dict[str, Any]:
        # Each process builds its own search: a graph would be compiled while being unpickled.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def transform(self, X: np.ndarray) -> np.ndarray:
        """Return coordinates for rows in the source's units. A reference gets its own."""
        placed = np.empty((len(X), self.embedding.shape[1]))
        for tile in tiles(*X.shape):
            scaled = self.scaling.apply(X[tile])
            placed[tile] = place(
                self.search, self.embedding, scaled, self.n_neighbors, leave_out=False
            )
        return placed

    def place_as_new(self, scaled: np.ndarray) -> np.ndarray:
        """Return the coordinates that the network sees.

        A reference is placed without its own help, or a small table would train on cleaner
        coordinates than new rows ever get.
        """
        return place(self.search, self.embedding, scaled, self.n_neighbors, leave_out=True)
