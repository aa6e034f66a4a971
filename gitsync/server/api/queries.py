"""Questions about resources, answered once or followed."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from fastapi import Depends, Query, Request

from gitsync.commands.stacks import select
from gitsync.model.errors import UsageError
from gitsync.model.matches import Matches
from gitsync.server.access import Authenticated, facade_of
from gitsync.server.api.schemas import Patterns
from gitsync.server.api.streams import EventStream, described, frame
from gitsync.server.routers import api_router

if TYPE_CHECKING:
    from gitsync.observability.query.query import Query as ResourceQuery


router = api_router()


@dataclass
class _QueryParameters:
    who: Authenticated
    request: Request
    stack: Patterns
    column: Annotated[
        list[str],
        Query(default_factory=list, max_length=50, description="`EXPR` or `TITLE=EXPR`."),
    ]
    expression: Annotated[str, Query(max_length=10_000, description="CEL.")] = "true"
    target: Annotated[str | None, Query(description="With `kind`: all that it holds.")] = None
    kind: str | None = None

    async def resource_query(self) -> "ResourceQuery":
        from gitsync.observability.query.query import Query as ResourceQuery

        if (self.target is None) != (self.kind is None) or (self.target and self.stack):
            raise UsageError("give `target` and `kind` together, and without `stack`")
        if self.target is not None:
            self.who.require_all_stacks("a target holds more than stacks")
        state = self.request.app.state
        return await ResourceQuery.checked(
            state.facade, state.observability.inventories, self.expression, self.column
        )

    async def stacks(self) -> list[str]:
        names = await facade_of(self.request).stacks.all_names()
        return sorted(filter(self.who.stack_filter(self.stack), names))

    async def checked_stacks(self) -> list[str]:
        """A pattern that matches none is a mistake."""
        names = await facade_of(self.request).stacks.all_names()
        return select([*filter(self.who.may_see, names)], self.stack)


QueryParameters = Annotated[_QueryParameters, Depends()]


@router.get("/query")
async def query(
    parameters: QueryParameters,
    after: Annotated[str, Query(description="The `next` of the page before.")] = "",
    limit: Annotated[int, Query(ge=1, le=50_000)] = 1000,
) -> Matches:
    """The resources for which the expression is true. It sees secret values as masks."""
    resource_query = await parameters.resource_query()
    if parameters.target is not None and parameters.kind is not None:
        answer = await resource_query.of_target(parameters.target, parameters.kind)
    else:
        answer = await resource_query.of_stacks(await parameters.checked_stacks())
    left = sorted(
        (match for match in answer.matches.values() if match.id > after), key=lambda m: m.id
    )
    return Matches(
        resources=left[:limit],
        total=len(answer.matches),
        next=left[limit - 1].id if len(left) > limit else None,
        skipped=answer.skipped,
    )


@router.get(
    "/query/stream",
    response_class=EventStream,
    responses=described("`start`, each `match`, `ready`, then `match` again; `skipped`; `error`."),
)
async def query_stream(parameters: QueryParameters) -> EventStream:
    """All that matches, and then each resource that is added, changed or removed."""
    resource_query = await parameters.resource_query()
    if parameters.target is not None and parameters.kind is not None:
        rounds = resource_query.follow_target(parameters.target, parameters.kind)
    else:
        await parameters.checked_stacks()
        rounds = resource_query.follow_stacks(parameters.stacks)

    async def frames() -> AsyncGenerator[str]:
        opening, closing, causes = frame("start", {}), frame("ready", {}), {""}
        async with aclosing(rounds):
            async for movements, skipped in rounds:
                text = "".join(frame("match", movement) for movement in movements)
                if skipped.cause not in causes:
                    causes = {"", skipped.cause}
                    text += frame("skipped", skipped)
                if opening or text:
                    yield opening + text + closing
                opening = closing = ""

    return await EventStream.of(frames())
