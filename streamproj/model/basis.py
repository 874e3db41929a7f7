"""The frozen features whose output weights least squares finds."""

from dataclasses import dataclass

import numpy as np

from streamproj.linalg import tiles
from streamproj.model.projection import Projection
from streamproj.network.channels import ChannelMap
from streamproj.network.units import Units


@dataclass(frozen=True, eq=False)
class Inputs:
    """Turns rows into u = [weighted coordinates, channels]."""

    n_coordinates: int
    coordinate_weight: float
    channels: ChannelMap

    @property
    def width(self) -> int:
        return self.n_coordinates + self.channels.directions.shape[1]

    def of(self, projection: Projection, X: np.ndarray) -> np.ndarray:
        inputs = np.empty((len(X), self.width))
        for tile in tiles(*X.shape):
            scaled = projection.scaling.apply(X[tile])
            inputs[tile, self.n_coordinates :] = self.channels.apply(scaled)
            if self.n_coordinates:
                placed = projection.place_as_new(scaled)[:, : self.n_coordinates]
                inputs[tile, : self.n_coordinates] = self.coordinate_weight * placed
        return inputs


@dataclass(frozen=True, eq=False)
class Basis:
    """Features are [units, u, 1]. The channels are always there, for the linear baseline."""

    inputs: Inputs
    units: Units
    uses_channels: bool

    @property
    def width(self) -> int:
        return len(self.units) + self.inputs.width + 1

    @property
    def channel_features(self) -> np.ndarray:
        return np.arange(len(self.units) + self.inputs.n_coordinates, self.width - 1)

    @property
    def options(self) -> list[np.ndarray]:
        """The sets of features that a model may use, simplest first."""
        if self.uses_channels:
            return [self.channel_features, np.arange(self.width - 1)]
        return [np.arange(len(self.units) + self.inputs.n_coordinates)]

    def features(self, projection: Projection, X: np.ndarray) -> np.ndarray:
        inputs, n_units = self.inputs.of(projection, X), len(self.units)
        features = np.empty((len(X), self.width))
        features[:, n_units:-1], features[:, -1] = inputs, 1
        for tile in tiles(len(X), 4 * n_units):
            features[tile, :n_units] = self.units.activations(inputs[tile])
        return features
