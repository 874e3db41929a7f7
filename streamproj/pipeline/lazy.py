"""A model's output as a lazy Dask array."""

from dataclasses import replace
from typing import Any

import dask
import dask.array as da
import numpy as np

from streamproj.pipeline.runner import Work, summarise
from streamproj.storage.blocks import Block
from streamproj.storage.view import View


def lazy_rows(view: View, work: Work[np.ndarray], row_shape: tuple[int, ...]) -> da.Array:
    """Return an array with one chunk per block. `work` is one key that all chunks depend on."""
    shared = dask.delayed([work], traverse=False, pure=False)
    chunks = []
    for span in map(view.plan.span, view.plan.blocks):
        block = view.block(span)
        lazy = {key: piece for key, piece in block.pieces.items() if dask.is_dask_collection(piece)}
        rest = {key: piece for key, piece in block.pieces.items() if key not in lazy}
        held = dask.delayed(replace(block, pieces=rest), traverse=False, pure=False)
        chunk = dask.delayed(_apply, pure=False)(shared, held, lazy)
        chunks.append(da.from_delayed(chunk, (len(span), *row_shape), np.float64))
    return da.concatenate(chunks)


def _apply(shared: list[Work[np.ndarray]], block: Block, computed: dict[str, Any]) -> np.ndarray:
    return summarise(shared[0], [replace(block, pieces=block.pieces | computed)])
