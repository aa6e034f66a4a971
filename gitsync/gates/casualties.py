"""A deletion may not take along what is declared or protected, as a Namespace's would."""

from dataclasses import dataclass

from gitsync.model.change import Change
from gitsync.model.plan import ALSO_DELETES, Ruling, TargetKey, Verdict, some_of
from gitsync.plan.claims import Claims
from gitsync.plan.planner import Planner, PlanRequest, Schedule
from gitsync.plan.possible_moves import rows_elsewhere
from gitsync.status.cache import StatusCache


@dataclass(frozen=True)
class CasualtyGate:
    planner: Planner
    status_cache: StatusCache

    async def __call__(self, schedule: Schedule) -> list[Verdict]:
        cascading = (
            change for change in schedule.plan.changes if change.takes or change.dependents
        )
        return [verdict for change in cascading for verdict in await self._judge(schedule, change)]

    async def _judge(self, schedule: Schedule, change: Change) -> list[Verdict]:
        request, place = schedule.request, schedule.plan.places[change.target]
        casualties = (*change.takes, *change.dependents)
        owners = await self.planner.store.owners({(place, taken.key) for taken in casualties})
        claims = await self.planner.claims_cache.claims(
            request.ownership_state,
            change.target,
            request.access,
            needed={owner.stack for owner in owners.values()},
        )
        takers = await self._marked_elsewhere(change) | schedule.inventory_diff.takers_elsewhere
        reasons, wake_on = [], set()
        for taken in casualties:
            owner, keepers = owners.get((place, taken.key)), claims.declaring.get(taken.key)
            keepers = keepers or takers.get((change.target, taken.key))
            if owner and not keepers and self._is_environment(owner.stack):
                continue
            if owner and not keepers and not self._lets_go(request, owner.stack, claims):
                keepers = [owner.stack]
            is_in_own_preview = request.stack.pull_request and taken.ref.namespace
            if keepers:
                reasons.append(f"{taken.ref} (of the stack {keepers[0]})")
                wake_on.update(keepers)
            elif (taken.protected and not is_in_own_preview) or (owner and owner.protected):
                reasons.append(f"{taken} (protected)")
        reason = (
            f"to {change.action} {change.ref} {ALSO_DELETES} {some_of(reasons)}. "
            "Declare it again, remove those first, or take away their reference to it "
            "if it owns them"
        )
        verdict = Verdict(Ruling.DENY, "casualties", reason, wake_on=frozenset(wake_on))
        return [verdict] if reasons else []

    async def _marked_elsewhere(self, change: Change) -> dict[TargetKey, list[str]]:
        """The casualties that a stack owns through a target not known to be this cluster."""
        marks = {c.key: c.stack for c in (*change.takes, *change.dependents) if c.stack}
        rows = await rows_elsewhere(self.planner.targets, self.planner.store, change.target, marks)
        return {
            (change.target, row.record.key): [row.stack]
            for row in rows
            if row.stack == marks[row.record.key] and not self._is_environment(row.stack)
        }

    def _is_environment(self, name: str) -> bool:
        """What a preview has is temporary, whatever its pull request has marked as protected."""
        state = self.status_cache.states.get(name)
        return bool(state and state.origin.pull_request)

    def _lets_go(self, request: PlanRequest, owner: str, claims: Claims) -> bool:
        """Whether a stack that does not declare a resource really means to delete it."""
        desired = request.ownership_state.stacks.get(owner)
        is_unable = (
            owner in claims.unknown or request.is_paused(owner) or self.planner.is_left_alone(owner)
        )
        return bool(desired and desired.stack.settings.prune and not is_unable)
