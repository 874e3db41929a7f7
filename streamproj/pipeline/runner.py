"""Running a pass: the same tasks and the same merge tree, on threads or on a cluster."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple, Protocol, TypeVar

from joblib import cpu_count
from tqdm import tqdm

from streamproj.linalg import one_blas_thread
from streamproj.rows import Rows
from streamproj.storage.blocks import Block
from streamproj.storage.view import View

Result = TypeVar("Result")
Work = Callable[[Rows], Result]
_TASKS_IN_FLIGHT_PER_THREAD = 1.5
_TALLEST = 1  # Subtrees this tall join a running total, so that few summaries ever wait to merge.


def combine(left: Any, right: Any) -> Any:
    """Merge two summaries, or two like tuples of summaries."""
    if isinstance(left, tuple):
        return getattr(left, "_make", tuple)(map(combine, left, right))
    return None if left is None else left.combine(right)


def summarise(work: Work[Result], blocks: list[Block]) -> Result:
    """The task that every pass is made of."""
    with one_blas_thread():
        return reduce(combine, (work(block.read()) for block in blocks))


class Tasks(NamedTuple):
    """Starts the tasks of one pass. Both functions return futures."""

    summarise: Callable[[list[Block]], Any]
    merge: Callable[[Any, Any], Any]
    n_threads: int


class Backend(Protocol):
    def tasks(self, work: Work[Any]) -> AbstractContextManager[Tasks]: ...


class Threads:
    """Runs tasks in this process. The kernels release the GIL."""

    @contextmanager
    def tasks(self, work: Work[Any]) -> Iterator[Tasks]:
        def merge(left: Future, right: Future) -> Future:
            # Tasks start in order, so both sides are under way before this waits for them.
            return pool.submit(lambda: combine(left.result(), right.result()))

        pool = ThreadPoolExecutor(n_threads := cpu_count())
        try:
            with one_blas_thread():
                yield Tasks(lambda blocks: pool.submit(summarise, work, blocks), merge, n_threads)
        finally:
            pool.shutdown(cancel_futures=True)


@dataclass(frozen=True)
class Runner:
    backend: Backend
    shows_progress: bool = False

    def reduce(
        self, label: str, view: View, work: Work[Result], only: list[list[range]] | None = None
    ) -> Result:
        """Summarise every block, or `only` some, and merge in a tree fixed by the plan."""
        subtrees: list[tuple[int, Any]] = []

        def start(tasks: Tasks, spans: list[range]) -> Any:
            height, future = 0, tasks.summarise([view.block(span) for span in spans])
            while subtrees and subtrees[-1][0] == height:
                height, future = min(height + 1, _TALLEST), tasks.merge(subtrees.pop()[1], future)
            subtrees.append((height, future))
            return future

        n_rows = sum(len(span) for spans in only for span in spans) if only else len(view.rows)
        with self.backend.tasks(work) as tasks:
            deque(self._run(label, n_rows, tasks, only or view.plan.tasks(), start), maxlen=0)
            future = subtrees.pop()[1]
            while subtrees:
                future = tasks.merge(subtrees.pop()[1], future)
            return future.result()

    def map(self, label: str, view: View, work: Work[Result]) -> Iterator[Result]:
        """Yield each block's result, in order."""

        def start(tasks: Tasks, spans: list[range]) -> Any:
            return tasks.summarise([view.block(span) for span in spans])

        singly = ([view.plan.span(block)] for block in view.plan.blocks)
        with self.backend.tasks(work) as tasks:
            for future in self._run(label, len(view.rows), tasks, singly, start):
                yield future.result()

    @contextmanager
    def progress(self, label: str, total: int, unit: str) -> Iterator[Callable[[int], object]]:
        """Yield a function that advances a bar. A log file gets one line instead."""
        if not (self.shows_progress and total):
            yield int
            return
        with tqdm(
            desc=f"{label:<10}", total=total, unit=f" {unit}", unit_scale=True, disable=None
        ) as bar:
            if bar.disable:
                print(f"{label}: {total:,} {unit}", file=sys.stderr)
            yield bar.update

    def _run(
        self,
        label: str,
        n_rows: int,
        tasks: Tasks,
        plan: Iterable[list[range]],
        start: Callable[[Tasks, list[range]], Any],
    ) -> Iterator[Any]:
        """Yield finished futures in order, with a bounded number of them under way."""
        window: deque[tuple[Any, int]] = deque()

        def oldest() -> Any:
            future, count = window.popleft()
            if error := future.exception():
                raise error
            advance(count)
            return future

        with self.progress(label, n_rows, "rows") as advance:
            for spans in plan:
                window.append((start(tasks, spans), sum(map(len, spans))))
                if len(window) >= _TASKS_IN_FLIGHT_PER_THREAD * tasks.n_threads:
                    yield oldest()
            while window:
                yield oldest()
