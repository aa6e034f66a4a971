"""Brings a log that only a stack's holder has, such as an apply's output, to any replica.

Replicas do not know each other's addresses, so the lines travel in PostgreSQL's notifications:
masked, encrypted, and in no table. The reader asks for each batch, so it sets the pace, and the
holder stops when it is no longer asked.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Callable
from secrets import token_hex

from pydantic import BaseModel

from gitsync.commands.caller import Caller
from gitsync.commands.facade import Facade
from gitsync.commands.replication import Replication
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.inspection import LogLine, LogQuery
from gitsync.store.replicas import Replicas
from gitsync.system.tasks import wait_at_most

_BATCH_LINES = 100
_QUIET_SECONDS = 3.0  # Then the holder answers with no lines, to show that it is there.
_GIVE_UP_SECONDS = 10.0  # Without a message from the other side.


class _Ask(BaseModel):
    reader: str
    query: LogQuery | None = None  # Only the first has it.


class _Batch(BaseModel):
    reader: str
    lines: list[LogLine]
    is_last: bool = False
    error: str = ""


class _Message(BaseModel):
    ask: _Ask | None = None
    batch: _Batch | None = None


class LogRelay:
    def __init__(
        self,
        facade: Facade,
        replication: Replication,
        table: Replicas,
        holds: Callable[[str], bool],
    ) -> None:
        self._holds = holds
        self._facade = facade
        self._replication = replication
        self._table = table
        self._reading: dict[str, asyncio.Queue[_Batch]] = {}
        self._serving: dict[str, asyncio.Event] = {}  # Set when its reader wants more.

    async def from_holder(self, query: LogQuery) -> AsyncGenerator[LogLine]:
        ask = _Ask(reader=token_hex(8), query=query)
        batches = self._reading[ask.reader] = asyncio.Queue()
        try:
            while True:
                await self._send(_Message(ask=ask))
                batch, ask = await _answer_in(batches, query.stack), _Ask(reader=ask.reader)
                for line in batch.lines:
                    yield line
                if batch.error:
                    raise GitsyncError(batch.error)
                if batch.is_last:
                    return
        finally:
            del self._reading[ask.reader]

    def receive(self, sealed: bytes) -> None:
        """Every replica gets every message, its own too."""
        message = self._table.database.unpack(_Message, sealed)
        if (batch := message.batch) and batch.reader in self._reading:
            self._reading[batch.reader].put_nowait(batch)
        elif (ask := message.ask) and ask.reader in self._serving:
            self._serving[ask.reader].set()
        elif ask and ask.query and self._holds(ask.query.stack):
            self._serving[ask.reader] = asyncio.Event()
            self._replication.spawn(self._serve(ask.reader, ask.query))

    async def _serve(self, reader: str, query: LogQuery) -> None:
        unsent: asyncio.Queue[LogLine | _Batch] = asyncio.Queue(_BATCH_LINES)

        async def read() -> None:
            end = _Batch(reader=reader, lines=[], is_last=True)
            try:
                # The reader's replica has checked that its caller is an operator of this stack.
                lines = await self._facade.inspection.logs(Caller(query.actor), query)
                async with contextlib.aclosing(lines):
                    async for line in lines:
                        await unsent.put(line)
            except GitsyncError as error:
                end.error = str(error)
            await unsent.put(end)

        reading, is_asked = self._replication.spawn(read()), self._serving[reader]
        try:
            with contextlib.suppress(GitsyncError):  # Its reader notices the silence.
                while True:
                    batch = await _next_batch(reader, unsent)
                    is_asked.clear()
                    await self._send(_Message(batch=batch))
                    if batch.is_last or not await wait_at_most(is_asked, _GIVE_UP_SECONDS):
                        return
        finally:
            reading.cancel()
            del self._serving[reader]

    async def _send(self, message: _Message) -> None:
        await self._table.broadcast(self._table.database.pack(message))


async def _answer_in(batches: asyncio.Queue[_Batch], stack: str) -> _Batch:
    try:
        async with asyncio.timeout(_GIVE_UP_SECONDS):
            return await batches.get()
    except TimeoutError:
        cause = f"the replica that holds {stack} does not answer"
        raise TemporaryError(cause, remedy="Ask again.") from None


async def _next_batch(reader: str, unsent: asyncio.Queue[LogLine | _Batch]) -> _Batch:
    """All that is there, once there is anything. A `_Batch` in the queue is the log's end."""
    taken: list[LogLine | _Batch] = []
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_QUIET_SECONDS):
            taken.append(await unsent.get())
    taken += [unsent.get_nowait() for _ in range(unsent.qsize())]
    lines = [line for line in taken if isinstance(line, LogLine)]
    end = next(
        (item for item in taken if isinstance(item, _Batch)), _Batch(reader=reader, lines=[])
    )
    return end.model_copy(update={"lines": lines})
