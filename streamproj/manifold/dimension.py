"""Two estimates of the manifold's dimension."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Dimension:
    by_neighbors: float
    by_balls: float


def by_neighbors(distances: np.ndarray) -> float:
    """Levina and Bickel's likelihood estimate, from each row's sorted distances to others."""
    usable = distances[(distances > 0).all(axis=1)]
    growth = np.log(usable[:, -1:] / usable[:, :-1]).mean() if usable[:, 1:].size else 0.0
    return float(1 / growth) if growth > 0 else 1.0


def by_balls(radii: np.ndarray) -> float:
    """Fit count ~ radius^-H, where count balls of radius `radii[count]` cover the sample."""
    counts = np.arange(max(len(radii) // 8, 1), len(radii))
    counts = counts[radii[counts] > 0]
    if len(counts) < 2 or radii[counts[0]] == radii[counts[-1]]:
        return 1.0
    return float(-1 / np.polyfit(np.log(counts), np.log(radii[counts]), 1)[0])
