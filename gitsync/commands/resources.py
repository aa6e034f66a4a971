"""What each stack owns, and how each resource is doing."""

from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from gitsync.controller.engine import Engine
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import TargetKey
from gitsync.model.provider import Condition, Health, Scope
from gitsync.model.state import InventoryEntry
from gitsync.model.status import Masked
from gitsync.plan.conditions import conditions_of


class ResourceReport(BaseModel):
    model_config = ConfigDict(frozen=True)

    stack: str
    target: str
    api_version: str
    kind: str
    namespace: str | None
    name: str
    health: Health
    reason: Masked = ""  # Why it is not healthy.


class ResourceList:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def of_stack(self, name: str) -> list[ResourceReport]:
        """Worst first. Hooks are left out: they come and go."""
        rows = await self.rows(name)
        reports = [
            ResourceReport(
                stack=name,
                target=row.target,
                api_version=row.record.ref.api_version,
                kind=row.record.ref.kind,
                namespace=row.record.ref.namespace,
                name=row.record.ref.name,
                health=condition.health,
                reason=condition.reason,
            )
            for row, condition in zip(rows, await self.conditions(name, rows), strict=True)
        ]
        return sorted(reports, key=lambda report: list(Health).index(report.health))

    async def rows(self, name: str) -> list[InventoryEntry]:
        owned = (await self._engine.store.load(name)).owned
        return sorted((row for row in owned if not row.hook), key=lambda row: str(row.record.ref))

    async def conditions(self, name: str, rows: Sequence[InventoryEntry]) -> list[Condition]:
        """In the order of `rows`. A target that cannot say makes its own resources unknown."""
        targets = self._engine.planner.targets
        found: dict[TargetKey, Condition] = {}
        for target in {row.target for row in rows}:
            records = {(target, r.record.key): r.record for r in rows if r.target == target}
            try:
                found |= await conditions_of(targets, self.scope(name), records)
            except GitsyncError as error:
                found |= dict.fromkeys(records, Condition(Health.UNKNOWN, str(error)))
        return [_unnamed(found[row.target, row.record.key], row) for row in rows]

    def scope(self, name: str) -> Scope:
        desired = self._engine.sources.desired_state.stacks.get(name)
        return Scope(name, desired.stack.settings.namespace) if desired else Scope(name)


def _unnamed(condition: Condition, row: InventoryEntry) -> Condition:
    if not condition.reason:
        return condition
    return replace(condition, reason=condition.reason.removeprefix(f"{row.record.ref}: "))
