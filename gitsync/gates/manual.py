"""`approval: manual`."""

from gitsync.config.schema import Stack
from gitsync.model.change import Cause
from gitsync.model.plan import Plan, Ruling, Verdict


async def manual_approval(stack: Stack, plan: Plan) -> list[Verdict]:
    only_repairs = all(change.cause is Cause.DRIFT for change in plan.changes)
    if stack.settings.approval != "manual" or only_repairs or plan.is_rollback:
        return []
    return [Verdict(Ruling.HOLD, "approval", "every commit needs approval (`approval: manual`)")]
