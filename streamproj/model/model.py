"""The fitted model."""

from dataclasses import dataclass

from streamproj.errors import InputError
from streamproj.model.network import Network
from streamproj.model.projection import Projection
from streamproj.model.schema import Schema
from streamproj.sampling.moments import Moments
from streamproj.settings import Settings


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
