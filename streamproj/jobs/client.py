"""Submitting jobs and following them, for Python and for the command line."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from streamproj.errors import InputError
from streamproj.jobs.record import ENDED, SILENCE_SECONDS, Attempt, Folder, Record
from streamproj.orders import Fit, Order, Update, Write
from streamproj.settings import checked_settings
from streamproj.storage.choice import Choice
from streamproj.storage.layouts import open_table
from streamproj.storage.locations import Location, absolute, discard_staged, is_file
from streamproj.version import build

if TYPE_CHECKING:
    from distributed import Client

_ID = re.compile(r"\d{8}-\d{6}-[0-9a-f]{6}")
_POLL_SECONDS = 0.25


class Jobs:
    """The jobs recorded in one folder or S3 prefix, and the cluster that new ones go to.

    The arguments default to STREAMPROJ_JOBS, STREAMPROJ_SCHEDULER and STREAMPROJ_TLS.
    """

    def __init__(
        self,
        location: Location | None = None,
        scheduler: str | None = None,
        tls: Location | None = None,
    ) -> None:
        self.location = absolute(
            location or os.environ.get("STREAMPROJ_JOBS") or "~/.streamproj/jobs"
        )
        self.scheduler = scheduler or os.environ.get("STREAMPROJ_SCHEDULER")
        self.tls = os.fspath(tls) if tls else os.environ.get("STREAMPROJ_TLS")

    def fit(
        self, store: Location, model: Location, *, overwrite: bool = False, **options: Any
    ) -> "Job":
        """Options are settings, and targets, columns, exclude, start, stop and where."""
        choice = _choice(options)
        settings = asdict(checked_settings(options))
        paths: Any = {"store": os.fspath(store), "model": os.fspath(model)}
        return self.submit(Fit(**paths, choice=choice, settings=settings, overwrite=overwrite))

    def predict(self, model: Location, store: Location, out: Location, **options: Any) -> "Job":
        """Options are level and overwrite, and those of `fit` that choose rows and columns."""
        return self._write("predict", model, store, out, options)

    def project(self, model: Location, store: Location, out: Location, **options: Any) -> "Job":
        return self._write("project", model, store, out, options)

    def update(self, model: Location, store: Location, half_life: int | None = None) -> "Job":
        return self.submit(
            Update(model=os.fspath(model), store=os.fspath(store), half_life=half_life)
        )

    def submit(self, order: Order) -> "Job":
        """Check the order, and hand it over. The job takes the rows and labels there are now."""
        if is_file(order.store):
            raise InputError(f"A job needs a Zarr store. Import {order.store} first.")
        paths = {
            key: absolute(vars(order)[key])
            for key in ("store", "model", "out")
            if key in vars(order)
        }
        order = replace(order, **paths)  # type: ignore[arg-type]
        order.check_paths()
        table = open_table(order.store)
        order.prepare(table)
        with self._connect(self.scheduler) as client:
            job = Job(self, Record.create(self.location, order, table.snapshot()))
            try:
                job._launch(client, 1, str(self.scheduler))
            except InputError:
                job._record.files.clear()
                raise
        return job

    def list(self) -> "list[Job]":
        """Return the jobs, oldest first."""
        records = (Record(self.location, name) for name in self._ids())
        return [Job(self, record) for record in records if record.n_attempts]

    def __getitem__(self, job_id: str) -> "Job":
        """Find a job by its id, or by the six characters that end it."""
        found = [job_id] if _ID.fullmatch(job_id) else [i for i in self._ids() if i[-6:] == job_id]
        if len(found) != 1 or not (record := Record(self.location, found[0])).n_attempts:
            raise InputError(f"{self.location} has no job {job_id!r}.")
        return Job(self, record)

    def _ids(self) -> Sequence[str]:
        return [name for name in Folder(self.location).names() if _ID.fullmatch(name)]

    def _write(
        self, command: Any, model: Location, store: Location, out: Location, options: dict[str, Any]
    ) -> "Job":
        paths: Any = {"model": os.fspath(model), "store": os.fspath(store), "out": os.fspath(out)}
        choice = _choice(options)
        return self.submit(Write(command=command, choice=choice, **paths | options))

    def _connect(self, scheduler: str | None) -> "Client":
        from streamproj.pipeline.connect import connect

        if not scheduler:
            raise InputError("Name the cluster with --scheduler, or in STREAMPROJ_SCHEDULER.")
        return connect(scheduler, self.tls)


@dataclass(frozen=True, repr=False)
class Job:
    _jobs: Jobs
    _record: Record

    @property
    def id(self) -> str:
        return self._record.id

    def __repr__(self) -> str:
        return f"<Job {self.id}>"

    def status(self) -> dict[str, Any]:
        """Read the job's state from storage. No scheduler is asked."""
        submission, attempt = self._record.submission(), self._latest()
        state, order = self._record.state(attempt), submission.order
        shown = ("scheduler", "step", "done", "total", "unit", "error", "result", "summary")
        return {
            "id": self.id,
            "command": order.command,
            "state": state,
            "store": order.store,
            "output": order.output,
            "rows": submission.snapshot.rows,
            "submitted": _iso(submission.submitted),
            "updated": _iso(attempt.updated),
            "attempts": attempt.number,
            "seconds_left": attempt.seconds_left if state == "running" else None,
            **{key: getattr(attempt, key) for key in shown},
        }

    def logs(self) -> list[str]:
        attempts = map(self._record.attempt, range(1, self._record.n_attempts + 1))
        return [line for attempt in attempts for line in attempt.log]

    def wait(self, timeout: float | None = None) -> dict[str, Any]:
        """Return the status once the job is done. Raise InputError if it will not get there."""
        began = next_inquiry = time.monotonic()
        while (state := self._record.state(attempt := self._latest())) != "done":
            if state == "failed":
                raise InputError(f"The job {self.id} failed: {attempt.error}")
            if state == "cancelled":
                raise InputError(f"The job {self.id} was cancelled.")
            is_quiet = state == "interrupted" or time.time() - attempt.updated > SILENCE_SECONDS
            if is_quiet and time.monotonic() >= next_inquiry:
                if not self._is_scheduled(attempt) and self._latest() == attempt:
                    raise InputError(
                        f"The job {self.id} was interrupted, and no scheduler is known to hold "
                        f"it. Go on with: streamproj jobs resume {self.id}"
                    )
                next_inquiry = time.monotonic() + SILENCE_SECONDS
            if timeout is not None and time.monotonic() - began > timeout:
                raise TimeoutError(f"The job {self.id} is still {state}.")
            time.sleep(_POLL_SECONDS)
        return self.status()

    def cancel(self) -> None:
        """Stop the job. It can be resumed."""
        if (state := self._latest().state) in ("done", "failed"):
            raise InputError(f"The job {self.id} has already ended: it is {state}.")
        self._record.set_cancelled(True)

    def resume(self, scheduler: str | None = None) -> None:
        """Go on from the checkpoints, on this scheduler or else the one that the job had."""
        from streamproj.jobs.supervisor import is_scheduled

        attempt = self._latest()
        if (state := self._record.state(attempt)) == "done":
            raise InputError(f"The job {self.id} is done.")
        address = scheduler or self._jobs.scheduler or attempt.scheduler
        with self._jobs._connect(address) as client:
            if state not in ENDED and is_scheduled(client, self._record, attempt):
                raise InputError(f"The job {self.id} is still with the scheduler at {address}.")
            self._launch(client, attempt.number + 1, address)

    def remove(self) -> None:
        """Delete the record, the checkpoints and any unfinished output of a job that has ended."""
        if (state := self._record.state(self._latest())) not in ENDED:
            raise InputError(f"The job {self.id} is {state}. Cancel it first.")
        while (attempt := self._latest()).state == "running":
            if time.time() - attempt.updated > SILENCE_SECONDS:
                break
            time.sleep(_POLL_SECONDS)
        discard_staged(self._record.submission().order.output, self.id)
        self._record.files.clear()

    def _latest(self) -> Attempt:
        return self._record.attempt(self._record.n_attempts)

    def _launch(self, client: "Client", number: int, address: str) -> None:
        from streamproj.jobs.preflight import check_cluster
        from streamproj.jobs.supervisor import launch

        check_cluster(client, self._record)
        self._record.set_cancelled(False)
        launch(client, self._record, Attempt(number, address, build()))

    def _is_scheduled(self, attempt: Attempt) -> bool:
        from streamproj.jobs.supervisor import is_scheduled

        # The job may have been submitted from where its scheduler has another name.
        for address in {attempt.scheduler, self._jobs.scheduler} - {None}:
            with suppress(InputError, OSError), self._jobs._connect(address) as client:
                if is_scheduled(client, self._record, attempt):
                    return True
        return False


def _choice(options: dict[str, Any]) -> Choice:
    """Take the options that choose data out of `options`. A single name needs no list."""
    if "target" in options:
        options["targets"] = options.pop("target")
    chosen: dict[str, Any] = {}
    for name in (field.name for field in fields(Choice) if field.name in options):
        if (value := options.pop(name)) is None:
            continue
        listed = [value] if isinstance(value, str | int) or name in ("start", "stop") else value
        chosen[name] = str(value) if name in ("start", "stop") else tuple(map(str, listed))
    return Choice(**chosen)


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
