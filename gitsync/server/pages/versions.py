"""The page of which version each environment runs, and what is on its way there."""

from fastapi import Request, Response

from gitsync.config.values import format_duration
from gitsync.model.secrets import mask
from gitsync.model.status import StackStatus
from gitsync.model.updates import UpdateState, UpdateStatus
from gitsync.model.versions import Stage
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.updates import visible_updates
from gitsync.server.pages.views import page
from gitsync.server.routers import page_router
from gitsync.status.outcomes import moment
from gitsync.versions.mentions import artifact_of

router = page_router()

_TONES = {
    UpdateState.PROPOSED: "pending",
    UpdateState.PUSHED: "pending",
    UpdateState.WAITING: "waiting",
    UpdateState.FAILED: "failed",
}


@router.get("/versions")
async def versions(caller: ViewingCaller, request: Request) -> Response:
    facade = facade_of(request)
    by_place: dict[object, list[UpdateStatus]] = {}
    for update in await visible_updates(request, caller.may_see):
        if settings := facade.config.updates.get(update.name):
            for stack in update.stacks:
                by_place.setdefault((artifact_of(settings), stack), []).append(update)
    tables = []
    for artifact, stages in (await facade.versions.stages()).items():
        rows = [
            _row(
                found, facade.stacks.status(found.stack), by_place.get((artifact, found.stack), [])
            )
            for found in stages
            if caller.may_see(found.stack)
        ]
        tables += [{"artifact": artifact, "rows": rows}] if rows else []
    return await page(request, "versions", tables=tables)


def _row(found: Stage, status: StackStatus, updates: list[UpdateStatus]) -> dict[str, object]:
    run = found.run
    return {
        "status": status,
        "running": [mask(version.short) for version in run.versions] if run else [],
        "since": run and moment(run.began),
        "soak": _soak(found),
        "note": found.untested,
        "in_git": [mask(version.short) for version in run.in_git] if run else [],
        "updates": [(update, _TONES.get(update.state, "unknown")) for update in updates],
    }


def _soak(found: Stage) -> str:
    run, soak = found.run, found.soak
    if not (run and soak):
        return ""
    if run.has_soaked(soak):
        return f"Soaked for {format_duration(soak)}"
    done = f"{run.healthy_for / soak:.0%} of its soak of {format_duration(soak)}"
    return f"{done}; it {run.obstacle}" if run.obstacle else done
