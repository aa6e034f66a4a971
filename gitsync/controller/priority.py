"""Lanes keep urgent work from waiting in line. This keeps it from sharing the one event loop."""

import asyncio
import time

_PAUSE_SECONDS = 0.2  # Enough for a repair, or for each of a fetch and its pass.
_MOST_OWED_SECONDS = 2.0


class Priority:
    """Bulk passes stand still for a moment, and in the long run for at most half the time."""

    def __init__(self) -> None:
        self._until = 0.0
        self._repaid_at = 0.0

    def take(self) -> None:
        now = time.monotonic()
        if self._repaid_at - now < _MOST_OWED_SECONDS:
            added = now + _PAUSE_SECONDS - max(self._until, now)
            self._until = now + _PAUSE_SECONDS
            self._repaid_at = max(self._repaid_at, now) + 2 * added

    async def give(self) -> None:
        while (left := self._until - time.monotonic()) > 0:
            await asyncio.sleep(left)
