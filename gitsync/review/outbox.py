"""Statuses on their way to a forge. Only the newest of each commit and context is kept."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import dataclass, replace

import structlog

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import RateLimited, Status, Subject
from gitsync.review.context import ForgeContext
from gitsync.review.work_queue import ForgeWorkQueue
from gitsync.store.forge_records import ForgeRecords

log = structlog.get_logger()

_KEPT_SECONDS = 7 * 86400
_FAILURES_IN_A_ROW = 3  # One status may be at fault. More mean that the forge is.


@dataclass(frozen=True)
class OutboxEntry:
    subject: Subject
    status: Status
    stacks: tuple[str, ...] = ()  # Those that it speaks for.
    was_good: bool = False  # They are applied and healthy, whatever else keeps it pending.
    # Those that have yet to be, each with what the commit renders to. None: all of them.
    awaited: dict[str, str | None] | None = None

    @property
    def awaited_stacks(self) -> Iterable[str]:
        return self.stacks if self.awaited is None else self.awaited

    @property
    def key(self) -> str:
        return _key_of(self.subject, self.status.context)


@dataclass(frozen=True)
class _Letter:
    notice: OutboxEntry
    written: float
    is_sent: bool = False


def _key_of(subject: Subject, context: str) -> str:
    return f"{subject.commit} {subject.pull_request or ''} {context}"


class Outbox:
    def __init__(self, forge_context: ForgeContext) -> None:
        self._forge_context = forge_context
        self._letters = ForgeRecords(
            forge_context.database, forge_context.repository, "status", _Letter
        )
        self._sending = ForgeWorkQueue("post a status", self._send)
        self._tried: dict[str, float] = {}

    async def open(self) -> None:
        await self._letters.load()

    def start(self) -> None:
        self._sending.ask(self._forge_context.repository)

    def get(self, subject: Subject, context: str) -> OutboxEntry | None:
        letter = self._letters.all.get(_key_of(subject, context))
        return letter.notice if letter else None

    @property
    def backlog(self) -> int:
        return sum(not letter.is_sent for letter in self._letters.all.values())

    def pending(self) -> list[OutboxEntry]:
        notices = (letter.notice for letter in self._letters.all.values())
        return [notice for notice in notices if notice.status.state == "pending"]

    async def put(self, notices: Iterable[OutboxEntry]) -> None:
        """Returns once they are durable, and never waits for the forge."""
        news = {}
        for notice in notices:
            old = self._letters.all.get(notice.key)
            if old is None or old.notice != notice:
                is_sent = bool(old and old.is_sent and old.notice.status == notice.status)
                news[notice.key] = _Letter(notice, time.time(), is_sent)
        if news:
            await self._letters.save(news)
            self.start()

    async def forget_old(self, but: set[str]) -> None:
        """Drops the long finished statuses of all but these commits."""
        await self._letters.save(
            {
                key: None
                for key, letter in self._letters.all.items()
                if letter.written < time.time() - _KEPT_SECONDS
                and letter.is_sent
                and letter.notice.status.state != "pending"
                and letter.notice.subject.commit not in but
            }
        )

    async def stop(self) -> None:
        await self._sending.close()

    async def close(self, patience: float) -> None:
        """Sends what it can in this many seconds. The rest waits for the next start."""
        await self.stop()
        problem: GitsyncError = TemporaryError("the forge did not answer in time")
        try:
            async with asyncio.timeout(patience):
                for pause in (0.0, 0.5, 1.0, 2.0):
                    await asyncio.sleep(problem.wait if isinstance(problem, RateLimited) else pause)
                    try:
                        await self._send(self._forge_context.repository)
                        return
                    except TemporaryError as error:
                        problem = error
        except TimeoutError:
            pass
        except GitsyncError as error:
            problem = error
        log.warning(
            "statuses are not posted, and wait in the state folder",
            repository=self._forge_context.repository,
            count=len(self._unsent()),
            error=str(problem),
        )

    def _unsent(self) -> list[str]:
        """Those that failed go last, and each commit's summary before its stacks."""
        letters = {key: letter for key, letter in self._letters.all.items() if not letter.is_sent}
        return sorted(letters, key=lambda key: (self._tried.get(key, 0.0), key.count("/")))

    async def _send(self, _repository: str) -> None:
        problem, in_a_row, failed = None, 0, set[str]()
        # Chosen anew each time, so that a summary never waits behind a thousand stacks.
        while key := next((key for key in self._unsent() if key not in failed), None):
            letter = self._letters.all[key]
            try:
                await self._forge_context.forge.post_status(
                    letter.notice.subject, letter.notice.status
                )
            except RateLimited:
                raise
            except GitsyncError as error:
                self._tried[key] = time.monotonic()
                is_stale = letter.written < time.time() - _KEPT_SECONDS
                if isinstance(error, TemporaryError) or not is_stale:
                    problem, in_a_row = error, in_a_row + 1
                    failed.add(key)
                    if in_a_row >= _FAILURES_IN_A_ROW:
                        break
                    continue
                log.warning("giving up on a status", status=key, error=str(error))
            in_a_row = 0
            self._tried.pop(key, None)
            if self._letters.all.get(key) is letter:  # Else a newer one has taken its place.
                await self._letters.save({key: replace(letter, is_sent=True)})
        if problem:
            raise problem
