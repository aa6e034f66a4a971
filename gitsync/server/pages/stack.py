"""`/stacks/<name>`: where one stack stands, why, and how it got there."""

from typing import Any

from fastapi import HTTPException, Request, Response

from gitsync.commands.caller import Caller
from gitsync.model.errors import UsageError
from gitsync.model.status import StackStatus
from gitsync.observability.explanation import explain
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.stacks import can_propose, statuses_of
from gitsync.server.pages import diagram
from gitsync.server.pages.views import page
from gitsync.server.routers import page_router

router = page_router()

_RUNS = 12
_HEALTH_SECONDS = 2.0  # The page is needed most when the target is down.


def only(caller: Caller, name: str) -> Caller:
    """The caller, limited to this one stack.

    As a pattern, its name would also match the stacks below it.
    """
    return Caller(caller.name, lambda stack: stack == name and caller.may_see(stack), ())


async def status_of(request: Request, caller: Caller, name: str) -> StackStatus:
    try:
        [status] = await statuses_of(request, only(caller, name), [name])
    except UsageError as error:
        raise HTTPException(404, error.cause) from None
    return status


@router.get("/stacks/{name:path}")
async def stack(caller: ViewingCaller, request: Request, name: str) -> Response:
    facade = facade_of(request)
    runs = await facade.history.newest([name], _RUNS + 1) if caller.may_see(name) else []
    timeline: dict[str, Any] = {"runs": runs[:_RUNS], "has_older": len(runs) > _RUNS}
    if caller.may_see(name) and facade.stacks.is_retired(name):
        return await page(request, "deleted", name=name, **timeline)
    status = await status_of(request, caller, name)
    desired, drawn = facade.stacks.desired.get(name), None
    graph = await facade.graphs(caller).around(name) if desired else None
    resources = await facade.resources.of_stack(name, timeout=_HEALTH_SECONDS)
    if graph:
        stack_list, known = facade.stacks, facade.stacks.desired
        drawn = diagram.draw(
            *graph,
            resources,
            lambda other: stack_list.status(other).phase if other in known else None,
        )
    may_propose = can_propose(request, name)
    return await page(
        request,
        "stack",
        status=status,
        stack=desired.stack if desired else None,
        sentences=await explain(facade, status, can_propose=may_propose, has_buttons=True),
        may_propose=may_propose,
        resources=resources,
        diagram=drawn,
        earlier=facade.stacks.view(name).rollback_revisions,
        **timeline,
    )
