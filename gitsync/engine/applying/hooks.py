"""The hook work that lies outside a plan: hooks for failure, and deleting those that have ended."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from gitsync.engine.applying.execution import Execution
from gitsync.engine.applying.ledger import Ledger
from gitsync.engine.health import conditions_of
from gitsync.engine.planning.annotations import Phase
from gitsync.engine.planning.declared import Declaration, Stage
from gitsync.engine.planning.ownership import Holdings
from gitsync.engine.planning.planner import Planner, Request, Schedule
from gitsync.model.change import Change
from gitsync.model.plan import Plan, Slot, slot_of
from gitsync.model.provider import Condition, Health
from gitsync.model.state import Rollout


@dataclass(frozen=True)
class Hooks:
    planner: Planner
    ledger: Ledger
    request: Request
    declaration: Declaration

    async def run_for_failure(self, on_done: Callable[[Change], None]) -> None:
        state = self.ledger.state
        if state.failure_hooks_ran:
            return
        if any(stage.phase is Phase.FAILED for stage in self.declaration.stages):
            # The token is the same after a kill, and new when `sync` starts the hooks over.
            content = self.request.rendered.content
            token = state.rollouts[content].token if content in state.rollouts else content[:12]
            await self._carry_out(await self._holdings(), Rollout(token=token), on_done)
        state.failure_hooks_ran = True

    async def tidy(self, *, has_failed: bool) -> None:
        """Waits for the rollout's end, since a later hook may use what an earlier one made."""
        is_over = not self.ledger.state.rollouts
        if not (is_over or has_failed) or not any(row.hook for row in self.ledger.rows.values()):
            return
        holdings = await self._holdings()
        hooks = {
            slot: row
            for slot, row in holdings.owned.items()
            # A named hook that has left git may hold something: its deletion is in the plan.
            if row.hook
            and not row.protected
            and (row.generated or slot in self.declaration.by_slot)
        }
        records = {slot: row.record for slot, row in hooks.items()}
        conditions = await conditions_of(self.planner.targets, self.request.scope, records)
        holdings.remove = [
            slot
            for slot in hooks
            if self._is_spent(slot, conditions[slot], is_over) and not await self._is_moving(slot)
        ]
        if holdings.remove:
            await self._carry_out(holdings, None, lambda _change: None)

    def _is_spent(self, slot: Slot, condition: Condition, is_over: bool) -> bool:
        one = self.declaration.by_slot.get(slot)
        if one is None:
            return is_over and self.request.stack.settings.prune
        if condition.is_ready:
            # Until its rollout has seen it finish, its absence would be taken for a failure.
            rollout = self.ledger.state.rollouts.get(self.request.rendered.content)
            runs = (
                s.hook_id(one)
                for s in self.declaration.stages
                if s.phase is not Phase.FAILED and one in s.members
            )
            is_awaited = rollout and any(run in rollout.launched - rollout.finished for run in runs)
            return one.is_hook and one.directives.delete_on_success and not is_awaited
        has_failed = condition.health is Health.DEGRADED
        return one.is_hook and has_failed and one.directives.delete_on_failure

    async def _is_moving(self, slot: Slot) -> bool:
        request, (target, key) = self.request, slot
        if slot in self.declaration.by_slot:
            return False
        claims = await self.planner.surveys.claims(request.view, target, request.access)
        return bool(claims.others(key, request.stack.name))

    async def _holdings(self) -> Holdings:
        return Holdings.of(self.ledger.rows.values(), await self._places())

    async def _places(self) -> dict[str, str]:
        return await self.planner.targets.locate(self.request.stack.settings.target)

    async def _needs_a_guard(self, change: Change) -> bool:
        if change.hold or change.foreign or change.takes or change.holds_data:
            return True
        place = (await self._places())[change.target]
        taken = {(place, dependent.key) for dependent in change.dependents}
        return bool(taken and await self.planner.store.owners(taken))

    async def _carry_out(
        self, holdings: Holdings, rollout: Rollout | None, on_done: Callable[[Change], None]
    ) -> None:
        request = self.request
        step_planner = replace(
            self.planner.step_planner(request, holdings, rollout), is_cleanup=True
        )
        stages: list[Stage] = step_planner.stages(self.declaration, failed=True) if rollout else []
        steps = await step_planner.plan(stages)
        # No guard has seen these changes, so those that one would hold are left out.
        skip = {
            slot_of(change)
            for step in steps
            for change in step.changes
            if await self._needs_a_guard(change)
        }
        plan = Plan(request.stack.name, request.revision, "", await self._places())
        schedule = Schedule(request, plan, self.declaration, holdings, None, steps)
        execution = Execution(self.planner.targets, self.ledger, schedule, skip, on_done)
        for step in steps:
            await execution.apply(step)
