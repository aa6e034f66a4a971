"""Level-triggered background work. All retrying of forges is here."""

import asyncio
import time
from collections.abc import Awaitable, Callable

import structlog

from gitsync.model.errors import GitsyncError
from gitsync.model.forge import RateLimited

log = structlog.get_logger()

_SHORTEST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 60.0


class ForgeWorkQueue:
    """Runs `work(key)` once at a time for each key. Asking during a run earns one more."""

    def __init__(self, what: str, work: Callable[[str], Awaitable[None]]) -> None:
        self._what = what
        self._work = work
        self._asked: set[str] = set()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failing: dict[str, tuple[float, int]] = {}  # Since when, and how often.
        self._is_closed = False

    def ask(self, key: str) -> None:
        if self._is_closed:
            return
        self._asked.add(key)
        if key not in self._running:
            self._running[key] = asyncio.create_task(self._run(key))

    def ask_in(self, key: str, seconds: float) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()

        def ring() -> None:
            del self._timers[key]
            self.ask(key)

        self._timers[key] = asyncio.get_running_loop().call_later(seconds, ring)

    async def close(self) -> None:
        self._is_closed = True
        tasks = list(self._running.values())
        for task in tasks:
            task.cancel()
        for timer in self._timers.values():
            timer.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _run(self, key: str) -> None:
        try:
            while key in self._asked:
                self._asked.discard(key)
                try:
                    await self._work(key)
                    self._failing.pop(key, None)
                except Exception as error:
                    self._retry(key, error)
        finally:
            del self._running[key]

    def _retry(self, key: str, error: Exception) -> None:
        now = time.monotonic()
        since, failures = self._failing.get(key, (now, 0))
        self._failing[key] = since, failures + 1
        if failures & (failures - 1) == 0:  # Ever more rarely, through a long outage.
            is_our_fault = not isinstance(error, GitsyncError)
            log.warning(f"cannot {self._what}", of=key, error=str(error), exc_info=is_our_fault)
        # By the outage's length, and not by the count: each piece of news is another failure.
        delay = min(max((now - since) / 2, _SHORTEST_RETRY_SECONDS), _LONGEST_RETRY_SECONDS)
        self.ask_in(key, error.wait if isinstance(error, RateLimited) else delay)
