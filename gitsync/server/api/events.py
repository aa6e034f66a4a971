"""What the agent has done, by page or as a stream."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated

from fastapi import Header, Query, Request

from gitsync.model.events import EventPage
from gitsync.server.access import Authenticated
from gitsync.server.api.schemas import Patterns
from gitsync.server.api.streams import EventStream, described, frame
from gitsync.server.routers import api_router

router = api_router()

_LARGEST_ID = 2**63 - 1

After = Annotated[int | None, Query(ge=0, le=_LARGEST_ID, description="An event's id.")]
Limit = Annotated[int, Query(ge=0, le=1000)]


@router.get("/events")
async def events(
    who: Authenticated, request: Request, stack: Patterns, after: After = None, limit: Limit = 100
) -> EventPage:
    """Oldest first: those that follow `after`, or else the newest."""
    page: EventPage = await request.app.state.observability.events.store.page(
        after, limit if after is None else max(limit, 1), who.stack_filter(stack)
    )
    return page


@router.get(
    "/events/stream",
    response_class=EventStream,
    responses=described("`event`; `position`, with an id alone; `gap`, if some are lost; `error`."),
)
async def event_stream(
    who: Authenticated,
    request: Request,
    stack: Patterns,
    after: After = None,
    limit: Limit = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST_ID)] = None,
) -> EventStream:
    """From `Last-Event-ID`, else from `after`, else from the newest `limit`."""
    start = after if last_event_id is None else last_event_id

    async def frames() -> AsyncGenerator[str]:
        pages = request.app.state.observability.events.follow(start, limit, who.stack_filter(stack))
        position = None
        async with aclosing(pages):
            async for page in pages:
                if page.missed or page.next != position:
                    text = frame("gap", {}) * page.missed
                    text += "".join(frame("event", event, event.id) for event in page.events)
                    yield text + frame("position", {}, position := page.next)

    return await EventStream.of(frames())
