"""Looks at the revision in force after the writing: its health, and its outputs."""

import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from gitsync.config.values import format_duration
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Condition, Health
from gitsync.model.state import StackState
from gitsync.model.status import State
from gitsync.plan.conditions import conditions_of, worst
from gitsync.plan.declared import Declaration
from gitsync.plan.ownership import InventoryDiff
from gitsync.plan.planner import Planner, PlanRequest

# Has its say on the health of the revision in force, given what is known so far.
HealthContributor = Callable[[PlanRequest, Condition], Awaitable[Condition]]


@dataclass(frozen=True)
class HealthCheck:
    planner: Planner
    request: PlanRequest  # For the revision in force.
    contributors: Sequence[HealthContributor]

    async def condition(self) -> Condition:
        try:
            condition = await self._of_resources()
        except GitsyncError as error:
            await self._examined(Condition(Health.UNKNOWN, str(error)))  # Of this revision, now.
            raise
        return await self._examined(condition)

    async def _examined(self, condition: Condition) -> Condition:
        for examine in self.contributors:
            condition = await examine(self.request, condition)
        return condition

    async def _of_resources(self) -> Condition:
        declaration, inventory_diff = await self._what_is_there()
        if inventory_diff.orphans:
            return Condition(Health.UNKNOWN, "the target is no longer the same place")
        records = {
            o.target_key: r
            for o in declaration.lasting
            if (r := inventory_diff.record(o.target_key))
        }

        async def read(fresh_since: float | None) -> Condition:
            scope = replace(self.request.scope, fresh_since=fresh_since)
            return worst((await conditions_of(self.planner.targets, scope, records)).values())

        condition = await read(self.request.fresh_since)
        return await read(time.monotonic()) if self._is_timing_out(condition) else condition

    def _is_timing_out(self, condition: Condition) -> bool:
        """Whether it is about to count as degraded, for which a cache is not evidence enough."""
        state, timeout = self.request.state, self.request.stack.settings.timeout
        return (
            condition.health is Health.PROGRESSING
            and state.condition.health is not Health.DEGRADED
            and time.time() >= condition.deadline(state.unhealthy_since or time.time(), timeout)
        )

    async def read_outputs(self) -> None:
        declaration, inventory_diff = await self._what_is_there()
        if not inventory_diff.orphans:
            state, late = self.request.state, self.planner.late_values(self.request, inventory_diff)
            state.outputs, state.outputs_of = await late.own_outputs(declaration), state.in_force

    async def _what_is_there(self) -> tuple[Declaration, InventoryDiff]:
        request, planner = self.request, self.planner
        declaration = await planner.declarations.get(
            request.stack, request.rendered, request.access
        )
        places = await planner.targets.locate(request.stack.settings.target)
        return declaration, InventoryDiff.of(request.rows, places)


def note_condition(
    state: StackState, condition: Condition, timeout: float | None, asked_at: float
) -> float | None:
    """Stores the condition, as degraded if it has been progressing for longer than the timeout.

    Returns when to look again though nothing changes. `timeout` is None if nothing is in force.
    Only a condition that was asked for after the deadline can time out.
    """
    now, look_again = time.time(), None
    _note_outage(state, now, is_unreadable=condition.is_unreadable and timeout is not None)
    if condition.is_ready or timeout is None:
        state.unhealthy_since = None
        state.proven |= condition.is_ready and state.in_force not in state.rollouts
    else:
        state.unhealthy_since = state.unhealthy_since or now
        if state.unreadable_since and now < state.unreadable_since + timeout:
            look_again = state.unreadable_since + timeout  # `sync` then stops waiting.
        elif condition.health is Health.PROGRESSING:
            deadline = condition.deadline(state.unhealthy_since, timeout)
            if asked_at < deadline:
                look_again = min(deadline, condition.until or deadline)
            else:
                reason = f"{condition.reason}, still after {format_duration(timeout)}"
                condition = Condition(Health.DEGRADED, reason)
    if state.outcome.state is State.SYNCING and condition.health is not Health.DEGRADED:
        condition = Condition(Health.PROGRESSING)
    state.condition = condition
    return look_again


def has_long_outage(state: StackState, timeout: float) -> bool:
    """Whether health has been unreadable for so long that nobody should go on waiting for it."""
    return state.unreadable_since is not None and time.time() >= state.unreadable_since + timeout


def _note_outage(state: StackState, now: float, *, is_unreadable: bool) -> None:
    """Time in which health could not be read counts towards neither a timeout nor a soak."""
    if is_unreadable:
        state.unreadable_since = state.unreadable_since or now
    elif state.unreadable_since:
        if state.unhealthy_since:
            state.unhealthy_since = state.skipping_outage(state.unhealthy_since, now)
        for rollout in state.rollouts.values():
            rollout.progressed_at = state.skipping_outage(rollout.progressed_at, now)
        if (
            state.releases
            and not state.releases[-1].ended
            and (since := state.releases[-1].healthy_since)
        ):
            later = {"healthy_since": state.skipping_outage(since, now)}
            state.releases = [*state.releases[:-1], state.releases[-1].model_copy(update=later)]
        state.unreadable_since = None
