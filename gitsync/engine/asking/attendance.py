"""Passes that a person is waiting for, and the account of what they did."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

from gitsync.engine.asking.roster import Roster
from gitsync.engine.engine import Engine
from gitsync.engine.outcomes import IN_SYNC, with_health
from gitsync.engine.passes.verification import has_long_outage
from gitsync.engine.queue import Cue, Trigger
from gitsync.model.change import Change
from gitsync.model.plan import count_done
from gitsync.model.provider import Health
from gitsync.model.status import ChangeReport, StackStatus, State


class Attendance:
    """Enter it before fetching: a running agent starts on a commit as soon as it is fetched."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._board = engine.board
        self._queue = engine.worker.queue
        self._done: dict[str, list[Change]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._board.on_changes.append(self._note)
        return self

    def __exit__(self, *_: object) -> None:
        self._board.on_changes.remove(self._note)

    async def passes(self, names: Sequence[str], cue: Cue, *, wait: bool) -> list[StackStatus]:
        leases = self._engine.worker.leases
        away = [name for name in names if leases.is_elsewhere(name)]
        ours, theirs = await asyncio.gather(
            self.passes_here(sorted({*names} - {*away}), cue, wait=wait),
            leases.ask_holders(away, cue, wait),
        )
        return sorted([*ours, *theirs], key=lambda status: status.name)

    async def passes_here(self, names: Sequence[str], cue: Cue, *, wait: bool) -> list[StackStatus]:
        again, cue = list(names), replace(cue, fresh_since=time.monotonic())
        while again:
            written = {name: len(self._done[name]) for name in names}
            for name in again:
                self._queue.add(name, cue)
            unsettled = set(names)
            await self._board.until(lambda: self._all_settled(names, unsettled, wait))  # noqa: B023
            # A stack may have failed for want of what another has made since, such as a Namespace.
            wrote = {name for name in names if len(self._done[name]) > written[name]}
            failed = [name for name in names if self._board.status(name).state is State.FAILED]
            again = [name for name in failed if wrote - set(failed)]
            cue = Cue.of(Trigger.RETRY, take_over=cue.take_over)
        return [self._account(name) for name in names]

    def _note(self, stack: str, changes: Sequence[Change]) -> None:
        self._done[stack] += changes

    def _all_settled(self, names: Sequence[str], unsettled: set[str], wait: bool) -> bool:
        """Checks everything only once the known stragglers are done, as this is asked often."""
        while unsettled:
            if not self._is_settled(name := unsettled.pop(), wait):
                unsettled.add(name)
                return False
        unsettled.update(name for name in names if not self._is_settled(name, wait))
        return not unsettled

    def _is_settled(self, name: str, wait: bool) -> bool:
        if self._queue.is_closed or self._engine.worker.leases.is_elsewhere(name):
            return True
        memory = self._engine.worker.memories.get(name)
        if not all(map(self._queue.is_idle, [name, *(memory.wake_on if memory else ())])):
            return False
        state = self._board.states.get(name)
        if not (wait and state) or self._board.is_paused(name):
            return True
        is_applied = with_health(state)[0] in (State.SYNCED, State.DRIFTED)
        wanted = self._engine.sources.view.wanted.get(name)
        has_given_up = not wanted or has_long_outage(state, wanted.stack.settings.timeout)
        is_unsure = state.condition.health is not Health.DEGRADED and not has_given_up
        is_coming = is_applied and is_unsure and bool(state.unhealthy_since)
        return not (state.outcome.state is State.SYNCING or is_coming or state.expects_deletions)

    def _account(self, name: str) -> StackStatus:
        status, done = Roster(self._engine).status(name), self._done[name]
        if not done:
            return status
        summary = count_done(change.action for change in done)
        rest = status.message.removeprefix(IN_SYNC).lstrip("; ")
        return status.model_copy(
            update={
                "message": "; ".join(filter(None, (summary, rest))),
                "changes": [*map(ChangeReport.of, done), *status.changes],
                "done": len(done),
            }
        )
