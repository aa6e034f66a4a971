"""Runs the passes that the queue hands out. Retries, timers and reporting are all here."""

import random
import time
from collections import defaultdict
from dataclasses import replace

import structlog

from gitsync.config.schema import Config
from gitsync.engine import outcomes
from gitsync.engine.applying.ledger import Ledger
from gitsync.engine.board import Board, Passed
from gitsync.engine.gates.gates import Gates
from gitsync.engine.leases import Leases
from gitsync.engine.passes.runs import run_of_steering
from gitsync.engine.passes.stack_pass import StackPass
from gitsync.engine.passes.turn import Memory, Turn
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.planning.planner import Planner
from gitsync.engine.queue import Cue, Trigger, WorkQueue
from gitsync.engine.reading.sources import Sources
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, Interrupted, TemporaryError
from gitsync.model.provider import Access, Health, WatchesHealth
from gitsync.model.state import StackState, is_in_effect
from gitsync.model.status import Outcome, Run, State
from gitsync.store.history import History
from gitsync.store.stacks import Lease, LeaseLost

log = structlog.get_logger()

_FIRST_RETRY_SECONDS = 1.0
_LONGEST_RETRY_SECONDS = 300.0
_HEALTH_POLL_SECONDS = 1.0
_WATCHED_POLL_SECONDS = 60.0


class Worker:
    def __init__(
        self, config: Config, planner: Planner, sources: Sources, board: Board, history: History
    ) -> None:
        self.queue = WorkQueue(self._work, self._targets_of, board.stir)
        self.gates = Gates(config, planner, sources, board, self._wake)
        self.leases = Leases(planner.store)
        self.memories: dict[str, Memory] = {}
        self.is_unattended = False  # Otherwise a command prints the result itself.
        self._config = config
        self._planner = planner
        self._sources = sources
        self._board = board
        self._history = history
        self._sleepers: dict[str, set[str]] = defaultdict(set)  # By the stack that wakes them.
        board.on_status.append(self._wake_sleepers)
        sources.on_cue.append(lambda _repository: self.queue.make_way())

    def drifted(self, stack: str) -> None:
        if stack in self.memories:  # `sync` of one stack must not write another.
            self.queue.add(stack, Cue.of(Trigger.DRIFT, urgent=True))

    def health_changed(self, stack: str) -> None:
        if stack in self.memories:
            self.queue.add(stack, Cue.of(Trigger.HEALTH))

    def let_go(self, name: str) -> None:
        self.queue.cancel_timers(name)
        self.gates.statuses.forget(name)
        self.memories.pop(name, None)

    def _wake(self, stack: str) -> None:
        if stack in self.memories:
            self.queue.add(stack, Cue.of(Trigger.RETRY))

    def _targets_of(self, name: str) -> tuple[str, ...]:
        wanted = self._sources.view.wanted.get(name)
        return tuple(wanted.stack.settings.target) if wanted else ()

    async def _work(self, name: str, cue: Cue) -> None:
        if name not in self._sources.view.wanted:
            return
        memory = self.memories.get(name) or Memory()
        try:
            if lease := await self.leases.of(name):
                if not cue.is_only(Trigger.LOOK):
                    self.memories[name] = memory
                with secrets.of_stack(name):
                    await self._pass(lease, cue, memory)
        except Exception as error:
            # Nothing can be stored: the lease is lost, or the database has failed.
            if isinstance(error, LeaseLost):
                self.leases.held.pop(name, None)
            log.error("pass abandoned", stack=name, error=str(error), exc_info=_is_our_fault(error))
            if self.leases.is_elsewhere(name):
                return  # Whoever holds it next has a pass, and says where it stands.
            state = (self._board.states.get(name) or StackState()).model_copy()
            wanted = self._sources.view.wanted.get(name)
            state.revision = wanted.revision if wanted else state.revision
            state.outcome, state.content = outcomes.failure(error), None
            self._board.post(name, state)
            self._board.passed(Passed(name, cue, (), was_abandoned=True))
            self._retry(name, cue, memory)
        finally:
            self._board.progress.pop(name, None)

    async def _pass(self, lease: Lease, cue: Cue, memory: Memory) -> None:
        name, store, began = lease.stack, self._planner.store, self._board.clock
        if memory.take_over and not cue.is_only(Trigger.HEALTH, Trigger.LOOK):
            cue, memory.take_over = replace(cue, take_over=True), False
        memory.is_behind = await self.leases.is_behind(name)
        stored = await store.load(name)
        view = self._sources.view
        if name not in view.wanted:
            return
        repository = view.wanted[name].stack.repository
        ledger = Ledger(
            store, lease, stored, lambda: self.queue.is_closed or self.leases.have_lapsed
        )
        ledger.state.source_problem = self._sources.problems.get(repository)
        dependencies = Dependencies(self._config, self._planner, self._board, view, Access.APPLY)
        turn = Turn(cue, dependencies, stored, ledger, memory)
        one = StackPass(turn, self.gates)
        try:
            await one.run()
        except LeaseLost:
            raise
        except Interrupted as reason:
            ledger.state.outcome = Outcome(state=State.PENDING, message=f"interrupted: {reason}")
        except Exception as error:
            if _is_our_fault(error):
                log.exception("pass crashed", stack=name)
            cause = f"internal error: {error!r}" if _is_our_fault(error) else error
            ledger.state.outcome, turn.should_retry = outcomes.failure(cause), True
        one.conclude()
        await ledger.save()
        if turn.rollback != stored.rollback:
            self._board.rollbacks[name] = (await store.load(name)).rollback
        await self._report(turn, one.as_run())
        if store.database.was_restored and self._knows_every_stack():
            await store.end_restore()
        if turn.is_unfinished:
            self.queue.add(name, Cue.of(Trigger.RETRY, urgent=True))
        if not cue.is_only(Trigger.LOOK):
            self._schedule(turn, began)
        if name not in self._sources.view.wanted and not ledger.state.retired:
            # Its folder came and went within this pass, before anyone knew that it owns things.
            await self._sources.read(repository, self._sources.problems.get(repository), force=True)

    def _knows_every_stack(self) -> bool:
        """Whether git could be read, and each stack that it has is in the store."""
        return not self._sources.problems and all(
            name in self._board.states and not isinstance(wanted.error, TemporaryError)
            for name, wanted in self._sources.view.wanted.items()
        )

    async def _report(self, turn: Turn, run: Run | None) -> None:
        name, cue, state = turn.stack.name, turn.cue, turn.state
        if run:
            await self._history.add(run)
            is_trouble = run.outcome in (State.FAILED, State.HELD)
            say = log.warning if is_trouble and self.is_unattended else log.info
            say(
                run.message,
                stack=name,
                state=run.outcome,
                revision=run.revision,
                trigger=run.trigger,
            )
        self._board.progress.pop(name, None)
        self._config.publish(name, state.outputs)
        self._board.post(name, state, turn.work.done)
        if turn.began_rollback and turn.rollback:
            message = f"rolling back to {turn.rollback.revision[:12]}: {turn.rollback.reason}"
            log.warning(message, stack=name)
            await self._history.add(
                run_of_steering(self._board.status(name), "rollback", message, None)
            )
        self._board.passed(Passed(name, cue, turn.work.done))

    def _schedule(self, turn: Turn, began: int) -> None:
        name, cue, memory = turn.stack.name, turn.cue, turn.memory
        wanted, state = self._sources.view.wanted.get(name), self._board.states[name]
        if wanted is None or state.retired:
            self._planner.renders.forget(name)
            secrets.forget_stack(name)
            self.let_go(name)
            return
        if turn.replanned:
            self._sleep_on(name, memory, turn.wake_on, began)
        if turn.should_retry:
            self._retry(name, cue, memory)
        elif turn.replanned:
            memory.failures = 0
            self.queue.later(name, Trigger.RETRY, turn.work.look_again_in)
        if cue.fresh_since or not self.queue.has_timer(name, Trigger.TIMER):
            self._set_timer(name, wanted.stack.settings.interval)
        delays = [turn.deadline - time.time()] if turn.deadline else []
        since = [state.unhealthy_since, *(one.progressed_at for one in state.rollouts.values())]
        if state.condition.health is not Health.HEALTHY and any(since):
            # Not every target can tell of a change, so ask too: ever more rarely.
            waited = time.time() - max(filter(None, since))
            least = _WATCHED_POLL_SECONDS if self._is_watched(name, state) else _HEALTH_POLL_SECONDS
            delays.append(max(least, waited / 4))
        self.queue.later(name, Trigger.HEALTH, min(delays, default=None))
        pause = self._board.pauses.get(name)
        if is_in_effect(pause) and pause.until:
            self.queue.later(name, Trigger.PAUSE, pause.until - time.time())

    def _is_watched(self, name: str, state: StackState) -> bool:
        """Whether all that the stack waits for is health that its targets will tell of."""
        providers = map(self._planner.targets.providers.get, self._targets_of(name))
        is_plain = state.outcome.state is State.SYNCED and not (state.rollouts or state.checks)
        return is_plain and all(
            isinstance(one, WatchesHealth) and one.watches_health(name) for one in providers
        )

    def _set_timer(self, name: str, interval: float) -> None:
        delay = interval * random.uniform(0.9, 1.0)
        # Any reading from the second half of the wait will do, so stacks share their lists.
        cue = Cue.of(Trigger.TIMER, fresh_since=time.monotonic() + delay / 2)
        self.queue.later(name, Trigger.TIMER, delay, cue)

    def _retry(self, name: str, failed: Cue, memory: Memory) -> None:
        wanted = self._sources.view.wanted.get(name)
        longest = min(_LONGEST_RETRY_SECONDS, wanted.stack.settings.interval if wanted else 60)
        delay = min(_FIRST_RETRY_SECONDS * 2 ** min(memory.failures, 20), longest)
        delay *= random.uniform(0.8, 1.0)
        # Only a retry lengthens the wait: health is asked far more often, and fails too.
        if (pending := self.queue.due_in(name, Trigger.RETRY)) is None:
            memory.failures += 1
        elif pending <= delay and not failed.fresh_since:
            return
        # A comparison that failed is still owed, and with it the timer that it would have set.
        cue = Cue.of(Trigger.RETRY, fresh_since=failed.fresh_since)
        self.queue.later(name, Trigger.RETRY, min(delay, pending or delay), cue)

    def _sleep_on(self, name: str, memory: Memory, others: set[str], began: int) -> None:
        for other in memory.wake_on:
            self._sleepers[other].discard(name)
        memory.wake_on = others = others - {name}
        for other in others:
            self._sleepers[other].add(name)
            if other not in self._board.checked and self.queue.is_idle(other):
                self.queue.add(other, Cue.of(Trigger.LOOK))
        if self._board.changed_since(began, others):
            self.queue.add(name, Cue.of(Trigger.STACK))

    def _wake_sleepers(self, name: str) -> None:
        for sleeper in self._sleepers.get(name, ()):
            self.queue.add(sleeper, Cue.of(Trigger.STACK))


def _is_our_fault(error: Exception) -> bool:
    return not isinstance(error, GitsyncError | Interrupted)
