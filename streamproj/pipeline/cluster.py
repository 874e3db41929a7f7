"""Running tasks on a Dask cluster, and starting or reaching one."""

import logging
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import dask
import numpy as np
from distributed import Client, LocalCluster, Worker, WorkerPlugin, get_worker

from streamproj.errors import InputError
from streamproj.linalg import one_blas_thread
from streamproj.pipeline.runner import Tasks, Work, combine, summarise
from streamproj.storage.blocks import Block

_PATIENCE_SECONDS = 10
_WORKER_ENVIRONMENT = {
    "NUMBA_NUM_THREADS": 1,
    "ZARR_THREADING__MAX_WORKERS": 1,
    # Dask's default has every large array fetched from the kernel afresh, page by page.
    "MALLOC_TRIM_THRESHOLD_": 16 << 20,
    "MALLOC_MMAP_THRESHOLD_": 6 << 20,
    "MALLOC_ARENA_MAX": 1,
}


class _SharedWork(WorkerPlugin):
    """Brings a pass's model to each worker once, also to those that join later."""

    def __init__(self, work: Work[Any]) -> None:
        self.work = work

    def setup(self, worker: Worker) -> None:
        self._limit = one_blas_thread()

    def teardown(self, worker: Worker) -> None:
        self._limit.__exit__(None, None, None)


class Cluster:
    def __init__(self, client: Client) -> None:
        self._client = client

    @contextmanager
    def tasks(self, work: Work[Any]) -> Iterator[Tasks]:
        client, name = self._client, f"streamproj-{uuid.uuid4().hex}"

        def start(blocks: list[Block]) -> Any:
            pieces = [{k: self._sent(piece) for k, piece in b.pieces.items()} for b in blocks]
            empty = [replace(block, pieces={}) for block in blocks]
            return client.submit(_summarise, name, empty, pieces, pure=False)

        def merge(left: Any, right: Any) -> Any:
            return client.submit(combine, left, right, pure=False, priority=1)

        client.register_plugin(_SharedWork(work), name=name)
        try:
            yield Tasks(start, merge, max(sum(client.nthreads().values()), 1))
        finally:
            client.unregister_worker_plugin(name)

    def _sent(self, piece: Any) -> Any:
        """Leave stored rows for the worker to read, and have the others brought to it."""
        if dask.is_dask_collection(piece):
            return self._client.compute(piece)
        if isinstance(piece, np.ndarray):
            return self._client.scatter(np.asarray(piece), hash=False)
        return piece


def _summarise(name: str, blocks: list[Block], pieces: list[dict[str, Any]]) -> Any:
    shared = get_worker().plugins[name]
    assert isinstance(shared, _SharedWork)
    return summarise(
        shared.work, [replace(b, pieces=p) for b, p in zip(blocks, pieces, strict=True)]
    )


@contextmanager
def local_cluster(n_workers: int) -> Iterator[Client]:
    """Start one-thread worker processes that listen on loopback alone."""
    key = "distributed.nanny.pre-spawn-environ"
    with (
        dask.config.set({key: dask.config.get(key) | _WORKER_ENVIRONMENT}),
        LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,  # A task's error reaches the caller, who reports it.
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def remote_cluster(address: str) -> Iterator[Client]:
    try:
        client = Client(address, timeout=_PATIENCE_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {address}: {error}") from error
    with client:
        try:
            client.wait_for_workers(1, timeout=6 * _PATIENCE_SECONDS)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {address} has had no worker for a minute."
            ) from None
        yield client
