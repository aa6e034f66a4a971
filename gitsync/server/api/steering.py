"""The calls that change something."""

from typing import Annotated

from fastapi import Request
from pydantic import BaseModel, Field

from gitsync.commands.action_previews import ActionPreview
from gitsync.config.values import Duration
from gitsync.server.access import OperatorCommands
from gitsync.server.api.schemas import Body, StackSelection, Statuses
from gitsync.server.api.stacks import require_forge
from gitsync.server.routers import api_router

router = api_router()

DryRun = Annotated[bool, Field(description="Give the plan and its `preview`, and change nothing.")]
PreviewId = Annotated[
    str | None,
    Field(min_length=1, description="Of a dry run. It is refused if it would now do otherwise."),
]


class Named(Body):
    stacks: list[str] = Field(min_length=1, description="Names or globs.")


class SyncRequest(StackSelection):
    wait: bool = True
    take_over: bool = False
    break_glass: str | None = Field(
        default=None, max_length=500, description="Why these stacks may pass every gate now."
    )
    dry_run: DryRun = False
    preview: PreviewId = None


class ResumeRequest(Named):
    dry_run: DryRun = False
    preview: PreviewId = None


class RollbackRequest(Body):
    stack: str
    to: str | None = Field(default=None, description="Default: its last healthy revision.")
    reason: str = Field(default="", max_length=500)
    dry_run: DryRun = False
    preview: PreviewId = None


class ApproveRequest(Body):
    stack: str
    digest: str = Field(min_length=1)


class PauseRequest(Named):
    reason: str = Field(min_length=1, max_length=500)
    duration: Duration | None = None


class Steered(Statuses):
    preview: str | None = Field(default=None, description="After a dry run: its id.")

    @classmethod
    def of(cls, preview: ActionPreview) -> "Steered":
        return cls(stacks=preview.stacks, preview=preview.id)


class Forgotten(BaseModel):
    forgotten: dict[str, int] = Field(description="How many resources each stack gave up.")


@router.post("/sync")
async def sync(commands: OperatorCommands, body: SyncRequest) -> Steered:
    """Fetches, and runs one pass."""
    if body.dry_run:
        return Steered.of(await commands.preview_of("sync", body.stacks))
    options = body.model_dump(include={"wait", "take_over", "break_glass", "preview"})
    return Steered(stacks=await commands.sync(body.stacks, **options))


@router.post("/approve")
async def approve(commands: OperatorCommands, body: ApproveRequest) -> Statuses:
    """Applies the held plan that has this digest."""
    return Statuses(stacks=await commands.approve(body.stack, body.digest))


@router.post("/propose")
async def propose(commands: OperatorCommands, request: Request, body: ApproveRequest) -> Statuses:
    """Has a pull request opened that puts the reported drift with this digest into git."""
    for status in await commands.status([body.stack]):
        if status.digest == body.digest:
            require_forge(request, status.name)
    return Statuses(stacks=await commands.propose(body.stack, body.digest))


@router.post("/rollback")
async def rollback(commands: OperatorCommands, body: RollbackRequest) -> Steered:
    """Returns the stack to an earlier revision, where it stays until it is resumed."""
    if body.dry_run:
        return Steered.of(await commands.preview_of("rollback", [body.stack], body.to))
    stacks = await commands.rollback(body.stack, body.to, body.reason, preview=body.preview)
    return Steered(stacks=stacks)


@router.post("/pause")
async def pause(commands: OperatorCommands, body: PauseRequest) -> Statuses:
    """Stops all writes, at once."""
    return Statuses(stacks=await commands.pause(body.stacks, body.reason, body.duration))


@router.post("/resume")
async def resume(commands: OperatorCommands, body: ResumeRequest) -> Steered:
    """Ends a pause or a rollback."""
    if body.dry_run:
        return Steered.of(await commands.preview_of("resume", body.stacks))
    return Steered(stacks=await commands.resume(body.stacks, body.preview))


@router.post("/forget")
async def forget(commands: OperatorCommands, body: Named) -> Forgotten:
    """Stops managing resources, without touching them."""
    return Forgotten(forgotten=await commands.forget(body.stacks))
