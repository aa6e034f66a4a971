"""Where updates stand, and a look for new versions on request."""

from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase

from fastapi import Request
from pydantic import BaseModel, Field

from gitsync.commands.graph import UNSEEN
from gitsync.model.errors import UsageError
from gitsync.model.updates import UpdateState, UpdateStatus
from gitsync.model.wording import did_you_mean
from gitsync.server.access import OperatingCaller, ViewingCaller, facade_of, updater_of
from gitsync.server.api.schemas import Body
from gitsync.server.routers import api_router

router = api_router()

# In place of the messages that tell what the `from` stack runs, and how it fares.
_WITHOUT_SOURCE = {
    UpdateState.WAITING: f"{UNSEEN} has no newer version to promote yet",
    UpdateState.SKIPPED: "the version to promote was rolled back or reverted",
}


class UpdateRequest(Body):
    updates: list[str] = Field(default=[], description="Names or globs. None means all.")
    dry_run: bool = Field(default=False, description="Say what is due, and change nothing.")


class Updates(BaseModel):
    updates: list[UpdateStatus]


async def visible_updates(request: Request, may_see: Callable[[str], bool]) -> list[UpdateStatus]:
    """Those whose stacks are all within the caller's scope."""
    return _visible(request, await updater_of(request).statuses(), may_see)


def _visible(
    request: Request, statuses: Sequence[UpdateStatus], may_see: Callable[[str], bool]
) -> list[UpdateStatus]:
    if request.state.identity.has_all_stacks:
        return list(statuses)
    return [
        status
        if status.from_stack is None or may_see(status.from_stack)
        else _without_source(status)
        for status in statuses
        if all(map(may_see, [*status.stacks, *updater_of(request).stacks(status.name)]))
    ]


def _without_source(status: UpdateStatus) -> UpdateStatus:
    """A version is told only once it is on its way to the caller's own stacks."""
    message = _WITHOUT_SOURCE.get(status.state, status.message)
    if status.state is UpdateState.PROPOSED:
        message = message.partition("; ")[0]  # The rest is about the next version.
    return status.model_copy(update={"from_stack": None, "message": message})


@router.get("/updates")
async def updates(caller: ViewingCaller, request: Request) -> Updates:
    """Where each update stands, by name."""
    return Updates(updates=await visible_updates(request, caller.may_see))


@router.post("/update")
async def update(caller: OperatingCaller, request: Request, body: UpdateRequest) -> Updates:
    """Looks for new versions now. For an operator of every stack that the update edits."""
    updater = updater_of(request)
    is_unscoped = request.state.identity.as_operator().has_all_stacks
    names = [
        name
        for name in sorted(facade_of(request).config.updates)
        if is_unscoped or all(map(caller.may_see, updater.stacks(name)))
    ]
    for pattern in body.updates:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(f"no update is called {pattern}", remedy=did_you_mean(pattern, names))
    chosen = [n for n in names if any(fnmatchcase(n, pattern) for pattern in body.updates or ["*"])]
    statuses = await updater.check_now(chosen, is_dry_run=body.dry_run)
    return Updates(updates=_visible(request, statuses, request.state.identity.may_see))
