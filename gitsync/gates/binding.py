"""Binds a target to its place: a stack that is new there goes only where the others are."""

from gitsync.model.plan import TAKE_OVER, Ruling, Verdict, some_of
from gitsync.plan.planner import Schedule
from gitsync.store.stacks import Stacks


class TargetBinding:
    """A stack with resources of its own notices another cluster by them. A new one has none."""

    def __init__(self, store: Stacks) -> None:
        self._store = store
        self._agreed: dict[str, str] = {}  # By target: the place that all of its stacks are in.

    async def __call__(self, schedule: Schedule) -> list[Verdict]:
        request, inventory_diff = schedule.request, schedule.inventory_diff
        if request.is_repair or inventory_diff.orphans:
            return []
        written = {change.target for change in schedule.plan.changes}
        verdicts = []
        for target, place in schedule.plan.places.items():
            if self._agreed.get(target) == place or target not in written:
                continue
            if any(owned_on == target for owned_on, _ in inventory_diff.owned):
                continue
            stacks = request.desired_state.stacks
            elsewhere = sorted(
                name
                for name in await self._store.owning_elsewhere(target, place)
                # One that gitsync.yaml has dropped counts too: this may be it under a new name.
                if name not in stacks or target in stacks[name].stack.settings.target
            )
            if not elsewhere:
                self._agreed[target] = place
                continue
            request.wake_on.add(elsewhere[0])
            reason = (
                f"the target {target} is no longer the place where the stack {some_of(elsewhere)} "
                "has its resources. Check its context or address; if the new place is right, "
                "`gitsync sync --take-over` applies the stack there"
            )
            verdicts.append(Verdict(Ruling.HOLD, TAKE_OVER, reason))
        return verdicts
