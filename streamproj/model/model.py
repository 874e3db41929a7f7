"""The fitted model."""

from dataclasses import dataclass

from streamproj.errors import InputError
from streamproj.model.network import Network
from streamproj.model.position import Position
from streamproj.model.projection import Projection
from streamproj.model.schema import Schema
from streamproj.sampling.moments import Moments
from streamproj.settings import Settings


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    schema: Schema
    where: tuple[str, ...]  # Conditions on the rows that it learns from.
    positions: tuple[Position, ...]  # One for each store that it has read, the latest last.
    readings: Moments  # Of the inputs that it was fitted on.
    projection: Projection
    network: Network | None  # A projector has none.

    def require_network(self) -> Network:
        if self.network is None:
            raise InputError("This model only projects: it was fitted without a target.")
        return self.network
