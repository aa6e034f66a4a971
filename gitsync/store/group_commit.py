"""Work that waits for the database together shares one trip to its thread, and one commit."""

import asyncio
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from sqlalchemy import Connection

from gitsync.model.errors import TemporaryError

_RERUNS = 6  # Of 2 s each at most, which outlasts the locks of a replica that has frozen.


class RowConflict(TemporaryError):
    """The database rolled the transaction back, as another replica's wanted the same rows."""


class Connect(Protocol):
    def __call__(
        self, *, writes: bool, locks: Collection[str] | None
    ) -> AbstractContextManager[Connection]: ...


@dataclass(slots=True)
class _Job:
    work: Callable[[Connection], Any]
    writes: bool
    lock: str | None
    answer: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class GroupCommit:
    """Runs waiting work in one transaction. Work may be rerun, so it must change nothing else."""

    def __init__(self, connect: Connect) -> None:
        self.thread = ThreadPoolExecutor(1, "store")
        self._connect = connect
        self._waiting: list[_Job] = []
        self._sender: asyncio.Task[None] | None = None

    def submit(
        self, work: Callable[[Connection], Any], *, writes: bool, lock: str | None
    ) -> asyncio.Future[Any]:
        job = _Job(work, writes, lock, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        if self._sender is None or self._sender.done() or self._sender.cancelling():
            self._sender = asyncio.create_task(self._send())
        return job.answer

    async def _send(self) -> None:
        while jobs := [job for job in self._waiting if not job.answer.cancelled()]:
            self._waiting = []
            try:
                await asyncio.get_running_loop().run_in_executor(self.thread, self._run, jobs)
            except RuntimeError as error:  # The database has been closed.
                _fail(jobs, error)
            except asyncio.CancelledError:
                for job in jobs:
                    job.answer.cancel()
                raise
            for job in (job for job in jobs if not job.answer.cancelled()):
                if job.error:
                    job.answer.set_exception(job.error)
                else:
                    job.answer.set_result(job.result)

    def _run(self, jobs: list[_Job]) -> None:
        for writes in (True, False):  # Apart, so that a long read never holds the write lock.
            alike = [job for job in jobs if job.writes is writes]
            while alike and (culprit := self._try_together(alike, writes)):
                alike = [job for job in alike if job is not culprit]

    def _try_together(self, jobs: list[_Job], writes: bool, reruns: int = _RERUNS) -> _Job | None:
        """Returns the job whose own error has rolled back the others."""
        culprit = None
        named = [job.lock for job in jobs if job.lock]
        locks = named if len(named) == len(jobs) else None
        try:
            with self._connect(writes=writes, locks=locks) as connection:
                for job in jobs:
                    culprit = job
                    job.result = job.work(connection)
                culprit = None  # If the commit itself fails, nobody knows whether it went through.
        except Exception as error:
            if isinstance(error, RowConflict) and reruns:
                return self._try_together(jobs, writes, reruns - 1)
            _fail([culprit] if culprit else jobs, error)
        return culprit


def _fail(jobs: list[_Job], error: Exception) -> None:
    for job in jobs:
        job.error = error
