"""One pass over one stack. It is safe to repeat after any interruption."""

import time
from collections.abc import Sequence

import structlog

from gitsync.controller.context import PassContext
from gitsync.controller.health import (
    HealthCheck,
    HealthContributor,
    has_long_outage,
    note_condition,
)
from gitsync.controller.history import note_since, run_of_pass
from gitsync.controller.hooks import Hooks
from gitsync.controller.releases import record_release
from gitsync.controller.revision import RevisionSelector
from gitsync.controller.rollback import RollbackSteps
from gitsync.gates.promotion import PromotionGate
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access, Condition, Health
from gitsync.model.status import Outcome, Run, State
from gitsync.model.triggers import Trigger
from gitsync.status import outcomes

log = structlog.get_logger()


class Reconciler:
    def __init__(
        self,
        context: PassContext,
        promotion: PromotionGate,
        health_checks: Sequence[HealthContributor],
    ) -> None:
        self._context, self._state = context, context.state
        self._revisions = RevisionSelector(context, promotion)
        self._rollback = RollbackSteps(context)
        self._health_checks = health_checks
        self._started = time.time()

    async def run(self) -> None:
        context = self._context
        await context.inherit_pause()
        if context.memory.is_behind:
            context.should_retry = True
            if context.may_write:
                await self._revisions.repair()
        elif not self._asks_only_for_health():
            await self._converge()
        await self._verify()
        if not context.may_write or context.reconcile_request.is_only(Trigger.LOOK):
            return
        await self._attend_to_hooks()
        if context.stack.settings.rollback == "auto":
            self.conclude()  # A rollback goes by the recorded release.
            self._rollback.judge_release()

    def conclude(self) -> None:
        """Records the release and when the state last changed, after an interrupted pass too."""
        context = self._context
        is_back = context.rollback is not None and self._state.in_force == context.rollback.content
        record_release(self._state, context.before, is_rollback=is_back)
        note_since(self._state, context.before)

    def as_run(self) -> Run | None:
        context = self._context
        name, trigger = context.stack.name, context.reconcile_request.main
        return run_of_pass(
            name, trigger, self._started, context.before, self._state, context.work.done
        )

    def _asks_only_for_health(self) -> bool:
        context = self._context
        is_rolling = self._state.rollouts and Trigger.HEALTH in context.reconcile_request.triggers
        return context.reconcile_request.is_only(Trigger.HEALTH, Trigger.LOOK) and not is_rolling

    async def _converge(self) -> None:
        context = self._context
        state, stack = self._state, context.stack
        state.definition, state.captures = stack.definition, stack.captures
        state.parent, state.spec = stack.parent, stack.spec
        state.path, state.revision = stack.settings.path, context.desired.revision
        state.retired = self._leaves_nothing() and not state.in_force
        state.forgotten &= (
            not state.retired and Trigger.MANUAL not in context.reconcile_request.triggers
        )
        if state.forgotten:
            return
        if state.retired:
            state.outcome = Outcome(state=State.SYNCED, message="its folder is gone")
            return
        if context.rollback and context.rollback.actor:
            state.content = None
        else:
            await self._revisions.follow_git()
            self._rollback.end_if_spent()
        if self._rollback.is_due():
            await self._rollback.roll_back()
            is_behind = context.rollback is not None and state.in_force != context.rollback.content
        else:
            is_behind = state.content != state.in_force
        if context.may_write and (is_behind or self._revisions.is_barred()):
            await self._revisions.repair()
        state.retired = self._leaves_nothing() and state.outcome.state is State.SYNCED

    async def _verify(self) -> None:
        context = self._context
        state, condition, health_check = self._state, Condition(Health.UNKNOWN), None
        asked_at = time.time()
        if context.stack.settings.mode == "apply" and (in_force := await context.in_force()):
            request = context.request(in_force, state.applied_revision)
            health_check = HealthCheck(context.planner, request, self._health_checks)
            try:
                condition = await health_check.condition()
            except GitsyncError as error:
                condition, context.should_retry = Condition(Health.UNKNOWN, str(error)), True
        timeout = context.stack.settings.timeout if health_check else None
        context.deadline = note_condition(state, condition, timeout, asked_at)
        # A full pass then fails with the target's own error, so that someone is alerted.
        context.should_retry |= has_long_outage(state, context.stack.settings.timeout)
        is_due = context.replanned or state.outputs_of != state.in_force
        if health_check and is_due and state.in_force not in state.rollouts:
            await self._read_outputs(health_check)

    async def _read_outputs(self, health_check: HealthCheck) -> None:
        try:
            await health_check.read_outputs()
        except GitsyncError as error:
            # A field may appear only with health, as an address does. After that it is a fault.
            is_applied = self._state.outcome.state.is_applied
            if is_applied and self._state.condition.is_ready:
                self._state.outcome, self._context.should_retry = outcomes.failure(error), True

    async def _attend_to_hooks(self) -> None:
        context = self._context
        state, schedule = self._state, context.work.executed
        has_failed = outcomes.with_health(state)[0] is State.FAILED
        try:
            if schedule:
                hooks = Hooks(
                    context.planner, context.inventory, schedule.request, schedule.declaration
                )
            elif state.outcome.state.is_applied and (in_force := await context.in_force()):
                declaration = await context.planner.declarations.get(
                    context.stack, in_force, Access.APPLY
                )
                request = context.request(in_force, state.applied_revision)
                hooks = Hooks(context.planner, context.inventory, request, declaration)
            else:
                return  # It failed before any write, which no hook is for.
            if has_failed and (state.rollouts or not state.proven):
                await hooks.run_for_failure(context.work.note_done)
            await hooks.tidy(has_failed=has_failed)
        except GitsyncError as error:
            context.should_retry = True
            log.warning(
                "hooks could not be attended to", stack=context.stack.name, error=str(error)
            )

    def _leaves_nothing(self) -> bool:
        context = self._context
        if not context.desired.is_leaving or context.inventory.rows:
            return False
        states = context.status_cache.states.items()
        children = {
            name
            for name, state in states
            if state.parent == context.stack.name and not state.retired
        }
        context.wake_on |= children
        return not children
