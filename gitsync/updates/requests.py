"""Passes a command or a webhook to the leading replica, which alone runs updates."""

import asyncio
import contextlib
import time
from collections.abc import Callable
from secrets import token_hex

from pydantic import BaseModel

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.updates import UpdateStatus
from gitsync.store.database import Database
from gitsync.store.forge_records import ForgeRecords

TOPIC = "update requests"

_POLL_SECONDS = 0.2
_ANSWER_SECONDS = 900.0


class Request(BaseModel):
    """Stored as JSON: new fields need defaults."""

    names: list[str]
    at: float  # A time.time().
    is_webhook: bool = False  # Then nobody waits for an answer.
    answer: list[UpdateStatus] | None = None


class Requests:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def note_webhook(self, names: list[str]) -> None:
        await self._save(token_hex(8), Request(names=names, at=time.time(), is_webhook=True))

    async def ask(
        self, names: list[str], *, unless: Callable[[], bool]
    ) -> list[UpdateStatus] | None:
        """The leader's answer. None as soon as `unless` holds, as this replica may come to lead."""
        key, deadline = token_hex(8), time.monotonic() + _ANSWER_SECONDS
        await self._save(key, Request(names=names, at=time.time()))
        try:
            while not unless():
                await asyncio.sleep(_POLL_SECONDS)
                request = (await self._all()).get(key)
                if request and request.answer is not None:
                    return request.answer
                if request is None or time.monotonic() > deadline:
                    raise TemporaryError(
                        "the leading replica has not answered", remedy="Ask again."
                    )
            return None
        finally:
            with contextlib.suppress(GitsyncError):
                await asyncio.shield(self.remove(key))

    async def unanswered(self) -> dict[str, Request]:
        """For the leader. It also removes those that a replica has left behind."""
        found = {}
        for key, request in (await self._all()).items():
            if request.at < time.time() - 2 * _ANSWER_SECONDS:
                await self.remove(key)
            elif request.answer is None:
                found[key] = request
        return found

    async def answer(self, key: str, request: Request, statuses: list[UpdateStatus]) -> None:
        await self._save(key, request.model_copy(update={"answer": statuses}))

    async def remove(self, key: str) -> None:
        await self._save(key, None)

    async def _all(self) -> dict[str, Request]:
        return (await self._loaded()).all

    async def _save(self, key: str, request: Request | None) -> None:
        await (await self._loaded()).save({key: request})

    async def _loaded(self) -> ForgeRecords[Request]:
        records = ForgeRecords(self._database, "", "update request", Request)
        records.topic = TOPIC
        await records.load()
        return records
