"""A command may reach any replica. The passes that it asks for run where the leases are."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from itertools import groupby

from pydantic import BaseModel

from gitsync.commands.waiter import SyncWaiter
from gitsync.controller.engine import Engine
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.status import StackStatus
from gitsync.model.triggers import ReconcileRequest, Trigger
from gitsync.store.replicas import ForwardedCommand, Replicas


class _Request(BaseModel):
    trigger: Trigger
    take_over: bool
    break_glass: frozenset[str]
    wait: bool


class ForwardedCommands:
    def __init__(
        self, engine: Engine, table: Replicas, member: int, wake: Callable[[], None]
    ) -> None:
        self._engine = engine
        self._table = table
        self._database = table.database
        self._me = member
        self._wake = wake
        self._open: list[ForwardedCommand] = []
        self._results: dict[int, bytes] = {}
        self._serving: set[int] = set()

    @property
    def awaited(self) -> set[str]:
        return {forwarded.stack for forwarded in self._open if forwarded.asker == self._me}

    async def ask(
        self, names: Sequence[str], reconcile_request: ReconcileRequest, wait: bool
    ) -> list[StackStatus]:
        request = _Request(
            trigger=reconcile_request.main,
            take_over=reconcile_request.take_over,
            break_glass=reconcile_request.break_glass,
            wait=wait,
        )
        engine, queue = self._engine, self._engine.worker.queue
        numbers = await self._table.ask(self._me, names, self._database.pack(request))
        by_name = dict(zip(names, sorted(numbers), strict=True))

        def is_over() -> bool:
            """Nobody would ever answer for a stack that has left git."""
            desired = engine.sources.desired_state.stacks
            return all(n in self._results or name not in desired for name, n in by_name.items())

        try:
            self._wake()
            await engine.status_cache.until(lambda: queue.is_closed or is_over())
            if not is_over():
                raise TemporaryError("this replica is stopping", remedy="Ask again.")
            return [
                self._database.unpack(StackStatus, self._results[number])
                if number in self._results
                else engine.status_cache.status(name)
                for name, number in by_name.items()
            ]
        finally:
            with contextlib.suppress(GitsyncError):  # They also go when this replica does.
                await asyncio.shield(self._table.withdraw(numbers))

    def note(self, commands: Sequence[ForwardedCommand]) -> None:
        self._open = [forwarded for forwarded in commands if forwarded.result is None]
        self._serving &= {forwarded.id for forwarded in self._open}
        results = {e.id: e.result for e in commands if e.result and e.asker == self._me}
        if results != self._results:
            self._results = results
            self._engine.status_cache.stir()

    def serve(self) -> None:
        is_elsewhere = self._engine.worker.leases.is_elsewhere
        due = [e for e in self._open if e.id not in self._serving and not is_elsewhere(e.stack)]
        for _, together in groupby(due, lambda forwarded: forwarded.request):
            commands = list(together)
            self._serving.update(forwarded.id for forwarded in commands)
            self._engine.spawn(self._carry_out(commands))

    async def _carry_out(self, commands: list[ForwardedCommand]) -> None:
        engine, request = self._engine, self._database.unpack(_Request, commands[0].request)
        reconcile_request = ReconcileRequest(
            frozenset([request.trigger]),
            take_over=request.take_over,
            break_glass=request.break_glass,
        )
        with SyncWaiter(engine) as waiter:
            if commands[0].asker != self._me:
                await asyncio.gather(*map(engine.sources.refresh, engine.sources.in_use))
            names = [forwarded.stack for forwarded in commands]
            statuses = await waiter.passes_here(names, reconcile_request, wait=request.wait)
        if engine.worker.queue.is_closed:
            return
        desired = engine.sources.desired_state.stacks
        # The next holder answers for a stack that has moved on meanwhile.
        results = {
            forwarded.id: self._database.pack(status)
            for forwarded, status in zip(commands, statuses, strict=True)
            if forwarded.stack not in desired
            or not engine.worker.leases.is_elsewhere(forwarded.stack)
        }
        try:
            await self._table.answer(results)
        except TemporaryError:
            results = {}
        self._serving -= {forwarded.id for forwarded in commands} - results.keys()
