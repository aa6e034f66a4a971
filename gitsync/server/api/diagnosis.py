"""What is wrong with a stack, or with the agent itself."""

from typing import Annotated

from fastapi import Query, Request
from pydantic import BaseModel

from gitsync.commands.resources import ResourceReport
from gitsync.model.errors import UsageError
from gitsync.model.findings import Finding
from gitsync.model.provider import Health
from gitsync.observability.explanation import explain
from gitsync.server.access import Authenticated, OperatingCaller, ViewerCommands, facade_of
from gitsync.server.api.schemas import Body
from gitsync.server.api.stacks import can_propose
from gitsync.server.routers import api_router

router = api_router()

_MOST_AILING = 10


class Explanation(BaseModel):
    sentences: list[str]
    ailing: list[ResourceReport]


class DoctorRequest(Body):
    test_alerts: bool = False


class Findings(BaseModel):
    findings: list[Finding]


@router.get("/explanation")
async def explanation(
    commands: ViewerCommands,
    request: Request,
    stack: Annotated[str, Query(description="Its name.")],
) -> Explanation:
    """Why a stack is where it is, in plain words, and the worst of its resources."""
    facade = facade_of(request)
    found = await commands.status([stack])
    status = next((status for status in found if status.name == stack), None)
    if status is None:
        raise UsageError(
            "this names a group of stacks or a glob", where="stack", remedy="Name one stack."
        )
    # Without an agent nothing is cached, and `status` must work while a target is down.
    is_unwell = status.health in (Health.DEGRADED, Health.PROGRESSING)
    is_ailing = (is_unwell or status.unknown_because == "unreported") and facade.loop.is_running
    resources = await facade.resources.of_stack(stack) if is_ailing else []
    return Explanation(
        sentences=await explain(facade, status, can_propose=can_propose(request, stack)),
        ailing=[
            resource_report
            for resource_report in resources
            if resource_report.health is not Health.HEALTHY
        ][:_MOST_AILING],
    )


@router.post("/doctor")
async def doctor(
    _: OperatingCaller, who: Authenticated, request: Request, body: DoctorRequest
) -> Findings:
    """Tests each repository, forge, target, program, receiver and update.

    For an operator of all stacks.
    """
    from gitsync.observability.doctor import Doctor

    who.as_operator().require_all_stacks("this tests the whole agent")
    state = request.app.state
    doctor = Doctor(state.facade, state.database, state.observability.targets, state.updater)
    return Findings(findings=await doctor.examine(send_alerts=body.test_alerts))
