"""`/live`: tells a page that it is out of date. The stream carries nothing else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from gitsync.commands.facade import Facade
from gitsync.model.status import Run
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.routers import page_router

router = page_router()

_POLL_SECONDS = 0.25
_QUIET_SECONDS = 10.0  # Then a page is renewed anyway: times age.


@router.get("/live")
async def live(
    caller: ViewingCaller, request: Request, stack: str = "", pulls: bool = False
) -> Response:
    reporters = request.app.state.reporters.values() if pulls else ()

    def pulls_version() -> int:
        return sum(reporter.pull_requests.records.version for reporter in reporters)

    def concerns(name: str) -> bool:
        return stack in ("", name) and caller.may_see(name)

    return StreamingResponse(
        _changes(facade_of(request), concerns, pulls_version),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )


async def _changes(
    facade: Facade, concerns: Callable[[str], bool], pulls_version: Callable[[], int]
) -> AsyncIterator[str]:
    """Yields an event when a stack or a pull request changes.

    Its listeners only add a name to a set, so a slow viewer delays nothing.
    """
    changed: set[str] = set()
    clock = asyncio.get_running_loop().time

    def note_run(run: Run) -> None:
        changed.add(run.stack)

    with contextlib.ExitStack() as leaving:
        leaving.callback(facade.events.on_status(changed.add))
        leaving.callback(facade.events.on_fast_forward(changed.update))
        leaving.callback(facade.events.on_run(note_run))
        progress: dict[str, str] = {}
        told, version = clock(), pulls_version()
        yield "retry: 1000\ndata: open\n\n"
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            now = {name: text for name, text in facade.loop.progress.items() if concerns(name)}
            is_news = now != progress or version != pulls_version() or any(map(concerns, changed))
            version = pulls_version()
            changed.clear()
            if is_news or clock() > told + _QUIET_SECONDS:
                progress, told = now, clock()
                yield f"data: {'changed' if is_news else 'quiet'}\n\n"
