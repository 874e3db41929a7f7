"""The fitted model."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamproj.errors import InputError
from streamproj.linalg import tiles
from streamproj.model.basis import Basis
from streamproj.model.projection import Projection
from streamproj.model.schema import Schema
from streamproj.network.least_squares import NormalEquations
from streamproj.sampling.moments import Moments
from streamproj.sampling.roles import Roles
from streamproj.settings import Settings


@dataclass(frozen=True, eq=False)
class TargetScaling:
    centre: np.ndarray
    scale: np.ndarray

    @classmethod
    def learn(cls, y: np.ndarray) -> Self:
        """Learn from labels with NaN for gaps. A constant target becomes exactly zero."""
        centre = np.nanmedian(y, axis=0)
        offsets = np.nan_to_num(y - centre)
        scale = np.hypot.reduce(offsets, axis=0) / np.sqrt(np.isfinite(y).sum(axis=0))
        return cls(centre, np.where(scale > 0, scale, 1.0))

    def apply(self, y: np.ndarray) -> np.ndarray:
        return (y - self.centre) / self.scale

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * self.scale + self.centre


@dataclass(frozen=True, eq=False)
class Design:
    """What is settled before the sums are taken, and stays as rows are added."""

    basis: Basis
    roles: Roles
    targets: TargetScaling


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Mean squared errors per target on rows that no choice has seen; NaN without such rows."""

    rows: np.ndarray
    model: np.ndarray
    linear: np.ndarray
    mean: np.ndarray


@dataclass(frozen=True, eq=False)
class Network:
    design: Design
    sums: tuple[NormalEquations, ...]  # One per role or fold.
    weights: np.ndarray  # (features, targets)
    held_out: HeldOut


@dataclass(frozen=True)
class Position:
    """How far into its source a model has read."""

    store_id: str | None
    rows: int
    label_position: int


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    schema: Schema
    position: Position
    readings: Moments  # Of the inputs that it was fitted on.
    projection: Projection
    network: Network | None  # A projector has none.

    def require_network(self) -> Network:
        if self.network is None:
            raise InputError("This model only projects: it was fitted without a target.")
        return self.network

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return an array of shape (rows, targets)."""
        network = self.require_network()
        design, weights = network.design, network.weights
        scaled = np.empty((len(X), weights.shape[1]))
        for tile in tiles(len(X), design.basis.width // 4):
            scaled[tile] = design.basis.features(self.projection, X[tile]) @ weights
        return design.targets.undo(scaled)
