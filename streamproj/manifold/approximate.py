"""Approximate nearest neighbours from a pynndescent graph."""

import threading

import numpy as np

from streamproj.manifold.exact import ExactSearch, rerank

_GRAPH_DEGREE = 30
# Queries share scratch buffers, and a second compilation would cost minutes.
_LOCK = threading.Lock()


class ApproximateSearch:
    """Has the interface of `ExactSearch`, and asks it about rows that the graph cannot fill."""

    def __init__(self, exact: ExactSearch, seed: int) -> None:
        from pynndescent import NNDescent  # Takes seconds to import, and minutes to compile.

        self._exact = exact
        self.references = exact.references
        with _LOCK:
            self._index = NNDescent(
                exact.normalise(self.references),
                n_neighbors=min(_GRAPH_DEGREE, len(self.references) - 1),
                random_state=seed,
                n_jobs=1,
            )
            self._index.prepare()

    def query(self, rows: np.ndarray, n_neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the neighbours of finite float64 rows, nearest first, and squared distances."""
        with _LOCK:
            candidates, _ = self._index.query(self._exact.normalise(rows), k=n_neighbors)
        unfilled = (candidates < 0).any(axis=1)
        candidates[unfilled] = self._exact.query(rows[unfilled], n_neighbors)[0]
        return rerank(rows, self.references, candidates)
