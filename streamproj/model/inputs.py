"""What the network sees of a row: u = [weighted coordinates, channels]."""

from dataclasses import dataclass

import numpy as np

from streamproj.manifold.weights import blend_slopes
from streamproj.model.projection import Prepared
from streamproj.network.channels import ChannelMap


@dataclass(frozen=True, eq=False)
class Inputs:
    coordinate_weight: float  # Zero leaves the coordinates out, and spares finding neighbours.
    channels: ChannelMap | None

    def of(self, rows: Prepared) -> np.ndarray:
        parts = [self.channels.apply(rows.scaled)] if self.channels else []
        if self.coordinate_weight:
            parts.insert(0, self.coordinate_weight * rows.as_new.place(rows.projection.embedding))
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def slopes(self, rows: Prepared, by_input: np.ndarray) -> np.ndarray:
        """Turn slopes in u into slopes in the scaled channels, for unchanged neighbours."""
        slopes, projection = np.zeros_like(rows.scaled), rows.projection
        n_coordinates = projection.embedding.shape[1] if self.coordinate_weight else 0
        if self.channels:
            slopes += self.channels.slopes(rows.scaled, by_input[:, n_coordinates:])
        if n_coordinates:
            neighbors, weights = rows.as_new.neighbors, rows.as_new.weights
            values = np.einsum(
                "ijk,ik->ij", projection.embedding[neighbors], by_input[:, :n_coordinates]
            )
            offsets = rows.scaled[:, None] - projection.search.references[neighbors]
            slopes += self.coordinate_weight * blend_slopes(offsets, weights, values)
        return slopes
