"""Sorting messages by the fields that they have, so that each sort is converted at once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np

from streamproj.ingest.messages.documents import Parser, Shape
from streamproj.ingest.messages.message import MOST_BYTES, Message
from streamproj.ingest.messages.rejects import Rejects

_RUN_BYTES = 1 << 19  # Of messages whose parsed fields stay in cache.
_SHORTEST_RUN = 500  # Messages. Each run costs some work for every field.


@dataclass
class Alike:
    places: dict[str, int]  # Of the fields among a document's values.
    messages: list[int]
    documents: list[tuple[Any, ...]]

    def field(self, key: str) -> list[Any]:
        return list(map(itemgetter(self.places[key]), self.documents))

    def first(self, key: str) -> Any:
        return self.documents[0][self.places[key]]

    def only(self, kept: np.ndarray) -> "Alike":
        rows = np.flatnonzero(kept).tolist()
        return Alike(
            self.places, [self.messages[i] for i in rows], [self.documents[i] for i in rows]
        )


def by_shape(
    batch: Sequence[Message], parse: Parser, rejects: Rejects
) -> Iterator[tuple[Shape, Alike]]:
    run = max(_RUN_BYTES // (1 + len(batch[0].payload)), _SHORTEST_RUN)
    for start in range(0, len(batch), run):
        yield from _sorted(batch, range(len(batch))[start : start + run], parse, rejects).items()


def _sorted(
    batch: Sequence[Message], run: range, parse: Parser, rejects: Rejects
) -> dict[Shape, Alike]:
    shapes: dict[Shape, Alike] = {}
    previous: Shape = ()
    for position in run:
        message = batch[position]
        try:
            if len(message.payload) > MOST_BYTES:
                raise ValueError(f"It is larger than the limit of {MOST_BYTES >> 20} MiB.")
            keys, values = parse(message.payload)
        except ValueError as error:
            rejects.add(message, "malformed", str(error))
            continue
        if keys == ():  # A repeated header, say.
            continue
        if keys is not previous:
            if keys not in shapes:
                places = {key: place for place, key in enumerate(keys or ["value"])}
                shapes[keys] = Alike(places, [], [])
            previous, alike = keys, shapes[keys]
        alike.messages.append(position)
        alike.documents.append(values)
    return shapes
