"""Forwards a command's passes to the replicas that hold its stacks."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from itertools import groupby

from pydantic import BaseModel

from gitsync.commands.facade import Facade
from gitsync.commands.replication import Replication
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.status import StackStatus
from gitsync.model.triggers import ReconcileRequest, Trigger
from gitsync.store.replicas import ForwardedCommand, Replicas


class _Request(BaseModel):
    trigger: Trigger
    take_over: bool
    break_glass: frozenset[str]
    wait: bool
    actor: str | None = None


class ForwardedCommands:
    def __init__(
        self,
        facade: Facade,
        replication: Replication,
        table: Replicas,
        member: int,
        wake: Callable[[], None],
    ) -> None:
        self._facade = facade
        self._replication = replication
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
            actor=reconcile_request.actor,
        )
        stacks = self._facade.stacks
        numbers = await self._table.ask(self._me, names, self._database.pack(request))
        by_name = dict(zip(names, sorted(numbers), strict=True))

        def is_over() -> bool:
            """Whether every stack has its answer, or has left git and so never will."""
            desired = stacks.desired
            return all(n in self._results or name not in desired for name, n in by_name.items())

        try:
            self._wake()
            await self._replication.wait_for(is_over)
            if not is_over():
                raise TemporaryError("this replica is stopping", remedy="Ask again.")
            return [
                self._database.unpack(StackStatus, self._results[number])
                if number in self._results
                else stacks.last_status(name)
                for name, number in by_name.items()
            ]
        finally:
            with contextlib.suppress(GitsyncError):  # They also go when this replica does.
                await asyncio.shield(self._table.withdraw(numbers))

    def note(self, commands: Sequence[ForwardedCommand]) -> None:
        """Takes in the stored commands of all replicas, with the answers that they have."""
        self._open = [forwarded for forwarded in commands if forwarded.result is None]
        self._serving &= {forwarded.id for forwarded in self._open}
        results = {c.id: c.result for c in commands if c.result and c.asker == self._me}
        if results != self._results:
            self._results = results
            self._replication.notify()

    def serve(self) -> None:
        """Starts the unanswered commands for stacks that this replica holds."""
        is_elsewhere = self._replication.is_elsewhere
        due = [c for c in self._open if c.id not in self._serving and not is_elsewhere(c.stack)]
        for _, together in groupby(due, lambda forwarded: forwarded.request):
            commands = list(together)
            self._serving.update(forwarded.id for forwarded in commands)
            self._replication.spawn(self._execute(commands))

    async def _execute(self, commands: list[ForwardedCommand]) -> None:
        request = self._database.unpack(_Request, commands[0].request)
        reconcile_request = ReconcileRequest(
            frozenset([request.trigger]),
            take_over=request.take_over,
            break_glass=request.break_glass,
            actor=request.actor,
        )
        statuses = await self._replication.run_forwarded(
            [forwarded.stack for forwarded in commands],
            reconcile_request,
            fetch=commands[0].asker != self._me,
            wait=request.wait,
        )
        if self._replication.is_stopping:
            return
        desired = self._facade.stacks.desired
        # The next holder answers for a stack that has moved on meanwhile.
        results = {
            forwarded.id: self._database.pack(status)
            for forwarded, status in zip(commands, statuses, strict=True)
            if forwarded.stack not in desired or not self._replication.is_elsewhere(forwarded.stack)
        }
        try:
            await self._table.answer(results)
        except TemporaryError:
            results = {}
        self._serving -= {forwarded.id for forwarded in commands} - results.keys()
