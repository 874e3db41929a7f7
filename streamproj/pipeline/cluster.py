"""Running tasks on a Dask cluster."""

import pickle
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import cloudpickle
import dask
import numpy as np
from distributed import Client, KilledWorker, Reschedule, get_worker

from streamproj.errors import InputError
from streamproj.pipeline.runner import Tasks, Work, combine, summarise
from streamproj.storage.blocks import Block
from streamproj.version import build, check_build

_MOST_WORKS_KEPT = 4
_works: dict[str, Work[Any]] = {}
_unpacking = threading.Lock()


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client

    @contextmanager
    def tasks(self, work: Work[Any]) -> Iterator[Tasks]:
        client, name = self._client, uuid.uuid4().hex
        # As a task's result, the model reaches workers that join late, and outlives those that die.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 TB"}):
            packed = client.submit(bytes, cloudpickle.dumps(work), key=f"work-{name}")

        def start(blocks: list[Block]) -> Any:
            pieces = [{k: self._sent(piece) for k, piece in b.pieces.items()} for b in blocks]
            empty = [replace(block, pieces={}) for block in blocks]
            return client.submit(_summarise, build(), name, packed, empty, pieces, pure=False)

        def merge(left: Any, right: Any) -> Any:
            return client.submit(combine, left, right, pure=False, priority=1)

        @lru_cache(maxsize=1)
        def n_threads(second: int) -> int:
            return sum(client.nthreads().values())

        try:
            yield Tasks(start, merge, lambda: n_threads(int(time.monotonic())))
        except KilledWorker:
            raise InputError(
                "One task was running each time that several workers died. They may lack "
                "memory: give each thread 1 GiB, and more for chunks above 100 MB."
            ) from None
        except CancelledError as error:
            raise ConnectionError(f"The scheduler was lost, or gave up the work: {error}") from None

    def _sent(self, piece: Any) -> Any:
        """Leave stored rows for the worker to read, and have the others brought to it."""
        if dask.is_dask_collection(piece):
            return self._client.compute(piece)
        if isinstance(piece, np.ndarray):
            return self._client.scatter(np.asarray(piece), hash=False)
        return piece


def _summarise(
    wanted_build: str, name: str, packed: bytes, blocks: list[Block], pieces: list[dict[str, Any]]
) -> Any:
    worker = get_worker()
    check_build(f"The worker {worker.address}", build(), wanted_build)
    with _unpacking:  # Once for each process, since it builds its search on first use.
        work = _works.get(name) or _works.setdefault(name, pickle.loads(packed))
        for stale in list(_works)[:-_MOST_WORKS_KEPT]:
            del _works[stale]
    task = worker.state.tasks[worker.get_current_task()]

    def wanted() -> Iterator[Block]:
        for block, own in zip(blocks, pieces, strict=True):
            if task.state == "cancelled":  # Dask cannot stop a running task.
                raise Reschedule  # It may yet be wanted again, and an error would then stick.
            yield replace(block, pieces=own)

    return summarise(work, wanted())
