"""What a replica does to its engine, to share the stacks with other replicas."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any

from gitsync.commands.waiter import SyncWaiter
from gitsync.controller.engine import Engine
from gitsync.controller.leases import Leases
from gitsync.gates.gate import Gate
from gitsync.model.provider import StopsWatching
from gitsync.model.status import StackStatus
from gitsync.model.triggers import ReconcileRequest, Trigger
from gitsync.plan.planner import Schedule
from gitsync.status.outcomes import PART_WAY
from gitsync.store.stacks import Stored

__all__ = ["Leases", "Replication", "Schedule"]


class Replication:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._status_cache = engine.status_cache

    def share_stacks(self, leases: Leases, gate: Gate) -> None:
        """From now on the engine writes only the stacks that `leases` grants it."""
        self._engine.worker.leases = leases
        self._engine.gatekeeper.gates.append(gate)

    def is_elsewhere(self, stack: str) -> bool:
        return self._engine.worker.leases.is_elsewhere(stack)

    def is_held_back(self, stack: str) -> bool:
        """Whether a pass under the former gitsync.yaml still needs the stack's lease."""
        return self._engine.worker.queue.is_held_back(stack)

    def take_over(self, stack: str, claimed_at: float | None) -> None:
        """Queues the first pass over a stack whose lease this replica has just claimed."""
        if self._engine.is_following:
            request = ReconcileRequest.of(Trigger.START, fresh_since=claimed_at)
            self._engine.worker.queue.add(stack, request)

    def hand_over(self, stack: str) -> None:
        """Ends the timers and frees the renders of a stack that is no longer this replica's."""
        self._engine.worker.let_go(stack)
        self._engine.planner.renders.forget(stack)

    async def stop_watching_unused_targets(self) -> None:
        """Ends the watches of the targets on which this replica holds no stack."""
        engine = self._engine
        for target, provider in list(engine.planner.targets.providers.items()):
            if isinstance(provider, StopsWatching) and not self._holds_any_on(target):
                await provider.stop_watching()

    def _holds_any_on(self, target: str) -> bool:
        stacks = self._engine.sources.desired_state.stacks
        return any(
            name not in stacks or target in stacks[name].stack.settings.target
            for name in self._engine.worker.leases.held
        )

    @property
    def is_stopping(self) -> bool:
        return self._engine.worker.queue.is_closed

    def abort(self) -> None:
        """Ends every pass where it is, and starts no other."""
        self._engine.worker.queue.abort()

    def note_steering(self, stack: str, stored: Stored, *, is_ours: bool) -> None:
        """Takes in a pause, rollback or resume that a person gave through another replica."""
        cache = self._status_cache
        if (cache.pauses.get(stack), cache.rollbacks.get(stack)) == (stored.pause, stored.rollback):
            return
        cache.pauses[stack], cache.rollbacks[stack] = stored.pause, stored.rollback
        cache.announce(stack)
        if is_ours and self._engine.is_following:
            self._engine.worker.queue.add(stack, ReconcileRequest.of(Trigger.PAUSE, urgent=True))

    def note_state(self, stack: str, stored: Stored, *, has_holder: bool) -> None:
        """Takes in what another replica's pass has stored."""
        engine, cache, state = self._engine, self._status_cache, stored.state
        is_unknown = stack not in cache.states and stack not in engine.sources.desired_state.stacks
        cache.progress.pop(stack, None)
        if has_holder and state.outcome == PART_WAY:
            cache.progress[stack] = "applying"
        engine.config.publish(stack, state.applied.outputs)
        cache.post(stack, state, is_seen=has_holder or stack in cache.checked)
        if is_unknown and state.applied.digest and engine.is_following:
            engine.spawn(engine.sources.read_again())  # Its folder came and went between fetches.

    def note_unheld(self, stacks: set[str]) -> None:
        """Takes in which stacks no replica holds. What is stored of them is no longer current."""
        cache, sources = self._status_cache, self._engine.sources
        former, cache.unheld = cache.unheld, stacks
        cache.checked -= stacks
        for name in former ^ stacks:
            cache.announce(name)
        # One of them may fall to this replica at a commit that it has missed.
        for repository in sources.in_use if stacks - former else ():
            sources.request_fetch(repository, is_ours=False)

    def note_fast_forward(self, stacks: Iterable[str], revision: str) -> None:
        """Takes in that another replica has moved these stacks to a commit, with no pass."""
        states = self._status_cache.states
        if moved := {name for name in stacks if states.commit_of(name) not in (None, revision)}:
            self._status_cache.post_fast_forward(moved, revision)

    async def stored_revision(self, stack: str) -> str | None:
        """The commit that the last pass over the stack saw, on whichever replica."""
        return (await self._engine.store.load(stack)).state.tip.revision

    async def run_forwarded(
        self, stacks: Sequence[str], request: ReconcileRequest, *, fetch: bool, wait: bool
    ) -> list[StackStatus]:
        """Runs the passes of a command here, and returns their results in the same order."""
        sources = self._engine.sources
        with SyncWaiter(self._engine) as waiter:
            if fetch:
                await asyncio.gather(*map(sources.refresh, sources.in_use))
            return await waiter.passes_here(stacks, request, wait=wait)

    async def wait_for(self, condition: Callable[[], bool]) -> None:
        """Until it holds or the engine stops. It is tested after each pass and each `notify`."""
        await self._status_cache.until(lambda: self.is_stopping or condition())

    def notify(self) -> None:
        self._status_cache.notify_waiters()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs until done, or until the engine closes."""
        return self._engine.spawn(work)
