"""`/steer/<verb>/<name>`: GET shows what an action will do, and POST does just that.

If that is no longer what would happen, the POST is refused, and answers with the new preview.
"""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeVar

from fastapi import Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError

from gitsync.commands.action_previews import StalePreview
from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.commands.previews import SourceOverride
from gitsync.config.values import Duration
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.status import StackStatus, State
from gitsync.server.access import OperatingCaller, facade_of
from gitsync.server.api.schemas import Body
from gitsync.server.api.stacks import require_forge
from gitsync.server.pages.authors import blames_by_revision, commits_of
from gitsync.server.pages.stack import only, status_of
from gitsync.server.pages.views import page
from gitsync.server.pages.words import stack_url
from gitsync.server.routers import page_router

router = page_router()

Verb = Literal["sync", "approve", "undo", "propose", "pause", "resume", "rollback"]
Fields = TypeVar("Fields", bound=BaseModel)

_STALE = "Nothing was done, because this changed while you were reading. Here is how it stands now."


class BoundForm(Body):
    preview: str | None = None


class SyncForm(BoundForm):
    break_glass: str | None = Field(default=None, max_length=500)


class DigestForm(Body):
    digest: str


class PauseForm(BoundForm):
    reason: str = Field(max_length=500)
    duration: Duration | None = None


class RollbackForm(BoundForm):
    to: str
    reason: str = Field(default="", max_length=500)


@router.get("/steer/{verb}/{name:path}")
async def show(
    caller: OperatingCaller,
    request: Request,
    verb: Verb,
    name: str,
    to: Annotated[str, Query(pattern="^[0-9a-f]{0,64}$")] = "",
) -> Response:
    return await _preview(caller, request, verb, name, {"to": to})


@router.post("/steer/{verb}/{name:path}")
async def do(caller: OperatingCaller, request: Request, verb: Verb, name: str) -> Response:
    status = await status_of(request, caller, name)
    try:
        if status.pause and verb in ("approve", "undo"):  # A digest does not cover a pause.
            raise StalePreview(f"{name} is paused")
        await _act(facade_of(request).commands(only(caller, name)), request, verb, name)
    except StalePreview:
        return await _preview(caller, request, verb, name, await _texts(request), refusal=_STALE)
    return RedirectResponse(stack_url(name), 303)


async def _act(commands: Commands, request: Request, verb: Verb, name: str) -> None:
    if verb == "sync":
        sync = await _form(request, SyncForm)
        await commands.sync([name], wait=False, take_over=False, **sync.model_dump())
    elif verb in ("approve", "undo"):
        await commands.approve(name, (await _form(request, DigestForm)).digest)
    elif verb == "propose":
        require_forge(request, name)
        await commands.propose(name, (await _form(request, DigestForm)).digest)
    elif verb == "pause":
        pause = await _form(request, PauseForm)
        await commands.pause([name], pause.reason, pause.duration, pause.preview)
    elif verb == "resume":
        await commands.resume([name], (await _form(request, BoundForm)).preview)
    else:
        back = await _form(request, RollbackForm)
        await commands.rollback(name, to=back.to, reason=back.reason, preview=back.preview)


async def _preview(
    caller: Caller,
    request: Request,
    verb: Verb,
    name: str,
    given: Mapping[str, str],
    refusal: str | None = None,
) -> Response:
    """`given` has what the person has chosen or typed so far."""
    facade = facade_of(request)
    plan = await status_of(request, caller, name)
    commands = facade.commands(only(caller, name))
    earlier = facade.stacks.view(name).rollback_revisions if verb == "rollback" else []
    preview_id = obstacle = None
    try:
        if verb in ("approve", "undo", "propose"):
            plan = await _plan_to_approve(commands, request, verb, plan)
        else:
            to = given.get("to") or next(iter(earlier), None)
            preview = await commands.preview_of(verb, [name], to)
            plan, preview_id = next(iter(preview.stacks), plan), preview.id
    except GitsyncError as error:
        obstacle = str(error)
    status = await status_of(request, caller, name)
    if verb == "resume" and not (status.pause or status.rollback):
        obstacle = f"{name} is neither paused nor rolled back"
    elif verb not in ("pause", "resume", "propose") and status.pause:
        obstacle = f"{status.pause.actor} has paused {name}, so resume it first"
    desired = facade.stacks.desired.get(name)
    return await page(
        request,
        "action",
        409 if refusal else 200,
        verb=verb,
        status=status,
        plan=plan,
        preview_id=preview_id,
        obstacle=obstacle,
        refusal=refusal,
        typed=given,
        earlier=earlier,
        settings=desired.stack.settings if desired else None,
        blames=await blames_by_revision(facade, name) if earlier or status.rollback else {},
        commits=await commits_of(request, ((name, r) for r in (plan.revision, *earlier))),
    )


async def _plan_to_approve(
    commands: Commands, request: Request, verb: Verb, status: StackStatus
) -> StackStatus:
    """That of the last pass, unless a newer commit still waits for one."""
    if status.parts.is_queued:
        [preview] = await commands.preview([status.name], Access.PREVIEW, SourceOverride())
        status = preview.status
    if verb == "approve" and not status.awaits_approval:
        raise GitsyncError(f"{status.name} has no plan that waits for an approval")
    if verb != "approve" and not (status.state is State.DRIFTED and status.digest):
        raise GitsyncError(f"{status.name} has no drift that waits for a decision")
    if verb == "propose":
        require_forge(request, status.name)
    return status


async def _texts(request: Request) -> dict[str, str]:
    """The posted form. A field that is left empty counts as not given."""
    fields = (await request.form()).items()
    texts = {name: value.strip() for name, value in fields if isinstance(value, str)}
    return {name: text for name, text in texts.items() if text and name != "csrf"}


async def _form(request: Request, shape: type[Fields]) -> Fields:
    try:
        return shape.model_validate(await _texts(request))
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
