"""One pass over one stack. It is safe to repeat after any interruption."""

import time

import structlog

from gitsync.engine import outcomes
from gitsync.engine.applying.hooks import Hooks
from gitsync.engine.gates.gates import Gates
from gitsync.engine.passes.course import Course
from gitsync.engine.passes.retreat import Retreat
from gitsync.engine.passes.runs import note_since, run_of_pass
from gitsync.engine.passes.trail import note_stay
from gitsync.engine.passes.turn import Turn
from gitsync.engine.passes.verification import Verification, has_long_outage, note_condition
from gitsync.engine.queue import Trigger
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access, Condition, Health
from gitsync.model.status import Outcome, Run, State

log = structlog.get_logger()


class StackPass:
    def __init__(self, turn: Turn, gates: Gates) -> None:
        self._turn, self._state = turn, turn.state
        self._course, self._retreat = Course(turn, gates), Retreat(turn)
        self._started = time.time()

    async def run(self) -> None:
        turn = self._turn
        await turn.inherit_pause()
        if turn.memory.is_behind:
            turn.should_retry = True
            if turn.may_write:
                await self._course.enforce()
        elif not self._asks_only_for_health():
            await self._converge()
        await self._verify()
        if not turn.may_write or turn.cue.is_only(Trigger.LOOK):
            return
        await self._attend_to_hooks()
        if turn.stack.settings.rollback == "auto":
            self.conclude()  # A release is judged by its stay.
            self._retreat.judge_release()

    def conclude(self) -> None:
        """Also after a pass that was cut short."""
        turn = self._turn
        is_back = turn.rollback is not None and self._state.in_force == turn.rollback.content
        note_stay(self._state, turn.before, is_rollback=is_back)
        note_since(self._state, turn.before)

    def as_run(self) -> Run | None:
        turn = self._turn
        name, trigger = turn.stack.name, turn.cue.main
        return run_of_pass(name, trigger, self._started, turn.before, self._state, turn.work.done)

    def _asks_only_for_health(self) -> bool:
        turn = self._turn
        is_rolling = self._state.rollouts and Trigger.HEALTH in turn.cue.triggers
        return turn.cue.is_only(Trigger.HEALTH, Trigger.LOOK) and not is_rolling

    async def _converge(self) -> None:
        turn = self._turn
        state, stack = self._state, turn.stack
        state.definition, state.captures = stack.definition, stack.captures
        state.parent, state.spec = stack.parent, stack.spec
        state.path, state.revision = stack.settings.path, turn.wanted.revision
        state.retired = self._leaves_nothing() and not state.in_force
        state.forgotten &= not state.retired and Trigger.MANUAL not in turn.cue.triggers
        if state.forgotten:
            return
        if state.retired:
            state.outcome = Outcome(state=State.SYNCED, message="its folder is gone")
            return
        if turn.rollback and turn.rollback.actor:
            state.content = None
        else:
            await self._course.follow_git()
            self._retreat.end_if_spent()
        if self._retreat.is_due():
            await self._retreat.roll_back()
            is_off_course = turn.rollback is not None and state.in_force != turn.rollback.content
        else:
            is_off_course = state.content != state.in_force or self._course.is_barred()
        if turn.may_write and is_off_course:
            await self._course.enforce()
        state.retired = self._leaves_nothing() and state.outcome.state is State.SYNCED

    async def _verify(self) -> None:
        turn = self._turn
        state, condition, verification = self._state, Condition(Health.UNKNOWN), None
        if turn.stack.settings.mode == "apply" and (in_force := await turn.in_force()):
            request = turn.request(in_force, state.applied_revision)
            verification = Verification(turn.planner, request)
            try:
                condition = await verification.condition()
            except GitsyncError as error:
                condition, turn.should_retry = Condition(Health.UNKNOWN, str(error)), True
        timeout = turn.stack.settings.timeout if verification else None
        turn.deadline = note_condition(state, condition, timeout)
        # A full pass then fails with the target's own error, so that someone is alerted.
        turn.should_retry |= has_long_outage(state, turn.stack.settings.timeout)
        is_due = turn.replanned or state.outputs_of != state.in_force
        if verification and is_due and state.in_force not in state.rollouts:
            await self._read_outputs(verification)

    async def _read_outputs(self, verification: Verification) -> None:
        try:
            await verification.read_outputs()
        except GitsyncError as error:
            # A field may appear only with health, as an address does. After that it is a fault.
            is_applied = self._state.outcome.state in (State.SYNCED, State.DRIFTED)
            if is_applied and self._state.condition.is_ready:
                self._state.outcome, self._turn.should_retry = outcomes.failure(error), True

    async def _attend_to_hooks(self) -> None:
        turn = self._turn
        state, schedule = self._state, turn.work.executed
        has_failed = outcomes.with_health(state)[0] is State.FAILED
        try:
            if schedule:
                hooks = Hooks(turn.planner, turn.ledger, schedule.request, schedule.declaration)
            elif state.outcome.state in (State.SYNCED, State.DRIFTED) and (
                in_force := await turn.in_force()
            ):
                declaration = await turn.planner.declarations.get(
                    turn.stack, in_force, Access.APPLY
                )
                request = turn.request(in_force, state.applied_revision)
                hooks = Hooks(turn.planner, turn.ledger, request, declaration)
            else:
                return  # It failed before any write, which no hook is for.
            if has_failed and (state.rollouts or not state.proven):
                await hooks.run_for_failure(turn.work.note_done)
            await hooks.tidy(has_failed=has_failed)
        except GitsyncError as error:
            turn.should_retry = True
            log.warning("hooks could not be attended to", stack=turn.stack.name, error=str(error))

    def _leaves_nothing(self) -> bool:
        turn = self._turn
        if not turn.wanted.is_leaving or turn.ledger.rows:
            return False
        states = turn.board.states.items()
        children = {
            name for name, one in states if one.parent == turn.stack.name and not one.retired
        }
        turn.wake_on |= children
        return not children
