"""`/live`: tells a page that it is out of date. The stream carries nothing else."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from gitsync.controller.engine import Engine
from gitsync.model.status import Run
from gitsync.server.access import Who

router = APIRouter()

_GLANCE_SECONDS = 0.25
_QUIET_SECONDS = 10.0  # Then a page is renewed anyway: times age, and pull requests move.


@router.get("/live")
async def live(caller: Who, request: Request, stack: str = "") -> Response:
    def concerns(name: str) -> bool:
        return stack in ("", name) and caller.may_see(name)

    return StreamingResponse(
        _changes(request.app.state.engine, concerns),
        media_type="text/event-stream",
        headers={"X-Accel-Buffering": "no"},
    )


async def _changes(engine: Engine, concerns: Callable[[str], bool]) -> AsyncIterator[str]:
    """The engine only ever adds a name to a set, however slow the viewer is."""
    changed: set[str] = set()
    clock = asyncio.get_running_loop().time

    def note_run(run: Run) -> None:
        changed.add(run.stack)

    with contextlib.ExitStack() as leaving:
        engine.status_cache.on_status.append(changed.add)
        leaving.callback(engine.status_cache.on_status.remove, changed.add)
        engine.history.on_run.append(note_run)
        leaving.callback(engine.history.on_run.remove, note_run)
        progress: dict[str, str] = {}
        told = clock()
        yield "retry: 1000\ndata: open\n\n"
        while True:
            await asyncio.sleep(_GLANCE_SECONDS)
            now = {
                name: text for name, text in engine.status_cache.progress.items() if concerns(name)
            }
            is_news = now != progress or any(map(concerns, changed))
            changed.clear()
            if is_news or clock() > told + _QUIET_SECONDS:
                progress, told = now, clock()
                yield f"data: {'changed' if is_news else 'quiet'}\n\n"
