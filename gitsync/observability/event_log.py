"""Writes events in batches, off the passes' path. Readers pull at their own pace, by id."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Callable

import structlog

from gitsync.model.errors import GitsyncError
from gitsync.model.events import Event, EventPage
from gitsync.store.database import Database
from gitsync.store.events import Events

log = structlog.get_logger()

_GATHER_SECONDS = 0.05
_RETRY_SECONDS = 2.0
_SHARED_POLL_SECONDS = 1.0
_IDLE_SECONDS = 15.0
_BATCH = 200
_MOST_UNWRITTEN = 20_000


class EventLog:
    def __init__(self, database: Database) -> None:
        self.store = Events(database)
        self.failures = 0
        self._database = database
        self._unwritten: deque[Event] = deque()
        self._lost = 0
        self._writer: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()
        self._grown = asyncio.Event()

    def add(self, event: Event) -> None:
        if len(self._unwritten) >= _MOST_UNWRITTEN:
            self._lost += 1
            return
        self._unwritten.append(event)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write())

    async def flush(self) -> None:
        async with self._turn:
            while self._unwritten:
                count = min(_BATCH, len(self._unwritten))
                added = await self.store.add([self._unwritten[n] for n in range(count)])
                for _ in range(count):
                    self._unwritten.popleft()
                if added:
                    self._grown.set()
                    self._grown = asyncio.Event()
            if self._lost:
                log.error("events were lost while the database failed", count=self._lost)
                self._lost = 0

    async def follow(
        self, after: int | None, first: int, desired: Callable[[str], bool]
    ) -> AsyncGenerator[EventPage]:
        """Page after page without end, and an empty one now and then.

        Without `after`, it begins with the newest `first`.
        """
        while True:
            grown = self._grown
            page = await self.store.page(after, first if after is None else _BATCH, desired)
            yield page
            after = page.next
            if not page.more:
                patience = _SHARED_POLL_SECONDS if self._database.is_shared else _IDLE_SECONDS
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(patience):
                        await grown.wait()

    async def close(self) -> None:
        try:
            await self.flush()
        except GitsyncError as error:
            log.error("events were lost", count=len(self._unwritten), error=str(error))
        if self._writer:
            self._writer.cancel()

    async def _write(self) -> None:
        while self._unwritten:
            await asyncio.sleep(_GATHER_SECONDS)
            try:
                await self.flush()
            except GitsyncError:
                self.failures += 1
                await asyncio.sleep(_RETRY_SECONDS)
