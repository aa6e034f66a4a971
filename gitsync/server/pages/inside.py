"""`/inside/<stack>` and `/logs/<stack>`: a live tree, one resource of it, and its logs."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from fastapi import HTTPException, Request, Response

from gitsync.commands.descriptions import EventReport, NodeReport
from gitsync.model.errors import UsageError
from gitsync.model.side_by_side import side_by_side
from gitsync.server.access import Authenticated, ViewingCaller, facade_of
from gitsync.server.api.inspection import log_reader
from gitsync.server.pages.stack import status_of
from gitsync.server.pages.views import page
from gitsync.server.routers import page_router
from gitsync.system.slots import in_thread

router = page_router()

_ROWS = 300
_LINES = 1000
_EVENTS = 30


class _Branch(NamedTuple):
    """One row of the tree."""

    node: NodeReport
    depth: int
    within: str | None  # The stack's resource that it is beneath.
    has_own_namespace: bool
    repeats_reason: bool  # One beneath it gives the same reason, and is nearer to the cause.


@router.get("/inside/{name:path}")
async def inside(
    caller: ViewingCaller, request: Request, name: str, resource: str = "", within: str = ""
) -> Response:
    await status_of(request, caller, name)
    try:
        inspection = facade_of(request).inspection
        found = await inspection.describe(caller, name, resource or None, within or None)
    except UsageError as error:
        raise HTTPException(404, str(error)) from None
    branches = list(_branches(found.resources, 0, found.within, None))
    subject = found.resources[0] if resource else None
    is_whole = bool(request.query_params.get("all"))
    lines = await in_thread(side_by_side, subject.declared, subject.live) if subject else []
    events = sorted(_events(branches, only_warnings=not subject), key=_urgency, reverse=True)
    return await page(
        request,
        "inside",
        name=name,
        subject=subject,
        within=found.within,
        branches=branches if is_whole else branches[:_ROWS],
        branch_count=len(branches),
        notes=list(dict.fromkeys(note for branch in branches for note in branch.node.notes)),
        events=events[:_EVENTS],
        lines=lines if is_whole else lines[:_LINES],
        line_count=len(lines),
    )


@router.get("/logs/{name:path}")
async def logs(
    who: Authenticated,
    request: Request,
    name: str,
    resource: str,
    within: str = "",
    previous: bool = False,
) -> Response:
    """Only the frame: `static/logs.js` reads the lines from the API."""
    await status_of(request, await log_reader(who, name), name)
    asked = {"stack": name, "resource": resource, "within": within}
    asked |= {"previous": "true"} if previous else {"follow": "true"}
    return await page(
        request,
        "logs",
        name=name,
        resource=resource,
        within=within,
        previous=previous,
        stream=f"/api/v1/logs?{urlencode({key: value for key, value in asked.items() if value})}",
    )


def _branches(
    nodes: Sequence[NodeReport], depth: int, within: str | None, namespace: str | None
) -> Iterator[_Branch]:
    for node in nodes:
        repeats = any(child.reason == node.reason for child in node.children)
        yield _Branch(node, depth, within, node.namespace not in (None, namespace), repeats)
        yield from _branches(node.children, depth + 1, within or node.id, node.namespace)


def _events(
    branches: Sequence[_Branch], *, only_warnings: bool
) -> Iterator[tuple[NodeReport, EventReport]]:
    for node, *_ in branches:
        for event in node.events[::-1]:
            if not only_warnings or (event.is_warning and node.health != "healthy"):
                yield node, event


def _urgency(pair: tuple[NodeReport, EventReport]) -> tuple[bool, float]:
    _, event = pair
    return event.is_warning, event.last_seen.timestamp() if event.last_seen else 0
