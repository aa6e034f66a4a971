"""Looking inside a stack: live trees, and logs."""

import contextlib
from collections.abc import AsyncGenerator
from dataclasses import asdict
from typing import Annotated

from fastapi import Depends, HTTPException, Query, Request

from gitsync.commands.caller import Caller
from gitsync.commands.descriptions import Description
from gitsync.model.inspection import LogQuery, LogRequest
from gitsync.server.access import Authenticated, ViewingCaller, facade_of
from gitsync.server.api.streams import EventStream, described, frame
from gitsync.server.routers import api_router

router = api_router()

_RESOURCE = "`Kind/name`, or more of `Kind.group/namespace/name`. It may be one beneath another."
Stack = Annotated[str, Query(description="Its name.")]
Within = Annotated[
    str | None, Query(description="The stack's resource that has it. This saves reading the rest.")
]


async def log_reader(who: Authenticated, stack: Stack) -> Caller:
    """Logs may hold anything, so a viewer of the stack may not read them."""
    if who.may_see(stack) and not who.may_steer(stack):
        raise HTTPException(403, f"only an operator of {stack} may read its logs")
    return Caller(who.name, who.may_steer)


@router.get("/describe")
async def describe(
    caller: ViewingCaller,
    request: Request,
    stack: Stack,
    resource: Annotated[str | None, Query(description=_RESOURCE)] = None,
    within: Within = None,
) -> Description:
    """The live tree beneath a stack or one of its resources, with health, causes and events."""
    return await facade_of(request).inspection.describe(caller, stack, resource, within)


@router.get(
    "/logs",
    response_class=EventStream,
    responses=described(
        "`start`, then a `line` with `source`, `text` and `is_note` for each, and `end` or `error`."
    ),
)
async def logs(
    caller: Annotated[Caller, Depends(log_reader)],
    request: Request,
    stack: Stack,
    resource: Annotated[str, Query(description=_RESOURCE)],
    within: Within = None,
    container: str | None = None,
    follow: bool = False,
    previous: Annotated[bool, Query(description="Of the run before the current one.")] = False,
    tail: Annotated[int, Query(ge=0, le=10_000, description="Earlier lines a source.")] = 200,
) -> EventStream:
    """A resource's logs, masked. For an operator of the stack."""
    asked = LogRequest(container=container, follow=follow, previous=previous, tail=tail)
    query = LogQuery(caller.name, stack, resource, within, asked)
    lines = await facade_of(request).inspection.logs(caller, query)

    async def frames() -> AsyncGenerator[str]:
        async with contextlib.aclosing(lines):
            yield frame("start", {})
            async for line in lines:
                yield frame("line", asdict(line))
        yield frame("end", {})

    return await EventStream.of(frames())
