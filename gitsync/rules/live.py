"""One rendered revision as it is live."""

from dataclasses import dataclass

from gitsync.plan.declared import Declaration
from gitsync.plan.late_values import LateValues
from gitsync.plan.ownership import InventoryDiff
from gitsync.plan.planner import Planner, PlanRequest


@dataclass(frozen=True)
class LiveStack:
    declaration: Declaration
    values: LateValues

    @classmethod
    async def of(cls, planner: Planner, request: PlanRequest) -> "LiveStack":
        stack = request.stack
        declaration = await planner.declarations.get(stack, request.rendered, request.access)
        places = await planner.targets.locate(stack.settings.target)
        return cls(
            declaration, planner.late_values(request, InventoryDiff.of(request.rows, places))
        )
