"""A command may reach any replica. The passes that it asks for run where the leases are."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from itertools import groupby

from pydantic import BaseModel

from gitsync.engine.asking.attendance import Attendance
from gitsync.engine.engine import Engine
from gitsync.engine.queue import Cue, Trigger
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.status import StackStatus
from gitsync.store.replicas import Errand, Replicas


class _Request(BaseModel):
    trigger: Trigger
    take_over: bool
    break_glass: frozenset[str]
    wait: bool


class Errands:
    def __init__(
        self, engine: Engine, table: Replicas, member: int, wake: Callable[[], None]
    ) -> None:
        self._engine = engine
        self._table = table
        self._database = table.database
        self._me = member
        self._wake = wake
        self._open: list[Errand] = []
        self._results: dict[int, bytes] = {}
        self._serving: set[int] = set()

    @property
    def awaited(self) -> set[str]:
        return {errand.stack for errand in self._open if errand.asker == self._me}

    async def ask(self, names: Sequence[str], cue: Cue, wait: bool) -> list[StackStatus]:
        request = _Request(
            trigger=cue.main, take_over=cue.take_over, break_glass=cue.break_glass, wait=wait
        )
        engine, queue = self._engine, self._engine.worker.queue
        numbers = await self._table.ask(self._me, names, self._database.pack(request))
        by_name = dict(zip(names, sorted(numbers), strict=True))

        def is_over() -> bool:
            """Nobody would ever answer for a stack that has left git."""
            wanted = engine.sources.view.wanted
            return all(n in self._results or name not in wanted for name, n in by_name.items())

        try:
            self._wake()
            await engine.board.until(lambda: queue.is_closed or is_over())
            if not is_over():
                raise TemporaryError("this replica is stopping", remedy="Ask again.")
            return [
                self._database.unpack(StackStatus, self._results[number])
                if number in self._results
                else engine.board.status(name)
                for name, number in by_name.items()
            ]
        finally:
            with contextlib.suppress(GitsyncError):  # They also go when this replica does.
                await asyncio.shield(self._table.withdraw(numbers))

    def note(self, errands: Sequence[Errand]) -> None:
        self._open = [errand for errand in errands if errand.result is None]
        self._serving &= {errand.id for errand in self._open}
        results = {e.id: e.result for e in errands if e.result and e.asker == self._me}
        if results != self._results:
            self._results = results
            self._engine.board.stir()

    def serve(self) -> None:
        is_elsewhere = self._engine.worker.leases.is_elsewhere
        due = [e for e in self._open if e.id not in self._serving and not is_elsewhere(e.stack)]
        for _, together in groupby(due, lambda errand: errand.request):
            errands = list(together)
            self._serving.update(errand.id for errand in errands)
            self._engine.spawn(self._carry_out(errands))

    async def _carry_out(self, errands: list[Errand]) -> None:
        engine, request = self._engine, self._database.unpack(_Request, errands[0].request)
        cue = Cue(
            frozenset([request.trigger]),
            take_over=request.take_over,
            break_glass=request.break_glass,
        )
        with Attendance(engine) as attendance:
            if errands[0].asker != self._me:
                await asyncio.gather(*map(engine.sources.refresh, engine.sources.in_use))
            names = [errand.stack for errand in errands]
            statuses = await attendance.passes_here(names, cue, wait=request.wait)
        if engine.worker.queue.is_closed:
            return
        wanted = engine.sources.view.wanted
        # The next holder answers for a stack that has moved on meanwhile.
        results = {
            errand.id: self._database.pack(status)
            for errand, status in zip(errands, statuses, strict=True)
            if errand.stack not in wanted or not engine.worker.leases.is_elsewhere(errand.stack)
        }
        try:
            await self._table.answer(results)
        except TemporaryError:
            results = {}
        self._serving -= {errand.id for errand in errands} - results.keys()
