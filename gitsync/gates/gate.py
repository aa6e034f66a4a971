"""The one protocol of gates, and the one place that asks them."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Protocol

from gitsync.discovery.desired import DesiredState
from gitsync.model.plan import Objection, Plan, Ruling, Verdict, target_key_of
from gitsync.plan.planner import Planner, PlanRequest, Schedule


class Gate(Protocol):
    async def __call__(self, schedule: Schedule, /) -> Iterable[Verdict]:
        """Its objections to a plan. It is asked about previews too, so it must change nothing."""


@dataclass(frozen=True)
class Gatekeeper:
    """Makes every plan that is shown or applied, so that none passes unjudged."""

    planner: Planner
    gates: list[Gate]
    # Each gives a value that changes when the rules do that a gate reads from git for a stack.
    rule_marks: list[Callable[[DesiredState, str], Awaitable[object]]] = field(default_factory=list)

    async def plan(self, request: PlanRequest) -> Schedule:
        """The plan, with the verdicts of all gates."""
        schedule = await self.planner.plan(request)
        verdicts = list(schedule.plan.verdicts)
        for gate in self.gates:
            verdicts += await gate(schedule)
        plan = replace(schedule.plan, verdicts=tuple(verdicts))
        return replace(schedule, plan=_without_objected(plan) if request.is_repair else plan)

    async def rules_of(self, desired_state: DesiredState, name: str) -> object:
        return [await mark(desired_state, name) for mark in self.rule_marks]


def _without_objected(plan: Plan) -> Plan:
    """A repair goes on whatever the verdicts, so what they object to must be left out."""
    objected = {
        target_key
        for verdict in plan.verdicts
        if isinstance(verdict, Objection) and verdict.ruling is not Ruling.WARN
        for target_key in verdict.target_keys
    }
    return replace(
        plan,
        changes=tuple(change for change in plan.changes if target_key_of(change) not in objected),
        withheld=(*plan.withheld, *(c for c in plan.changes if target_key_of(c) in objected)),
    )
