"""The calls that fetch and render, and change nothing."""

import asyncio
import base64
from contextlib import closing
from pathlib import Path
from typing import Any

from fastapi import Request
from pydantic import BaseModel, Field

from gitsync.commands.commands import Commands
from gitsync.commands.graph import Graph
from gitsync.commands.planning import Preview
from gitsync.commands.previews import SourceOverride
from gitsync.model.checks import StackAudit
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.masking import masked_body
from gitsync.model.provider import Access
from gitsync.model.secrets import of_stack
from gitsync.model.status import Masked, State
from gitsync.model.wording import counted
from gitsync.server.access import OperatingCaller, OperatorCommands, facade_of
from gitsync.server.api.schemas import StackSelection, Statuses
from gitsync.server.routers import api_router
from gitsync.server.scope import within_scope

router = api_router()


class PreviewRequest(StackSelection):
    ref: str | None = None
    repository: str | None = None
    dir: str | None = Field(default=None, description="Refused by a running agent.")


class PlanRequest(PreviewRequest):
    archive: str | None = Field(
        default=None,
        description="A repository's files and links, as a gzipped tar archive in base64, with no "
        "entries for folders. They are planned as a writer's pull request.",
    )


class Markdown(Statuses):
    markdown: str


class Validity(BaseModel):
    name: str
    revision: str | None
    valid: bool
    message: Masked
    notes: list[Masked] = []  # Warnings, such as about doubtful YAML.


class Validities(BaseModel):
    stacks: list[Validity]


class Documents(BaseModel):
    resources: list[dict[str, Any]]


class Audits(BaseModel):
    stacks: list[StackAudit]


@router.post("/plan")
async def plan(commands: OperatorCommands, request: Request, body: PlanRequest) -> Statuses:
    """Fetches, and shows what a sync would change. It changes nothing."""
    previews = await _plan(commands, request, body)
    return Statuses(stacks=[preview.status for preview in previews])


@router.post("/plan/markdown")
async def plan_as_markdown(
    commands: OperatorCommands, request: Request, body: PlanRequest
) -> Markdown:
    """A plan, also as a pull request's comment would show it."""
    from gitsync.review.comment import CommentLayout, write_comment
    from gitsync.review.report import report_of

    facade = facade_of(request)
    previews = await _plan(commands, request, body)
    report = report_of(previews, facade, is_merged=not (body.ref or body.dir or body.archive))
    layout = CommentLayout(facade.config.name)
    text = await asyncio.to_thread(write_comment, within_scope(request, report), layout)
    return Markdown(stacks=[preview.status for preview in previews], markdown=text)


@router.post("/validate")
async def validate(
    commands: OperatorCommands, request: Request, body: PreviewRequest
) -> Validities:
    """Renders and checks, without contacting a target."""
    results = []
    for preview in await commands.preview(
        body.stacks, Access.OFFLINE, _source_override(request, body)
    ):
        status, count = preview.status, len(preview.rendered.resources) if preview.rendered else 0
        valid = status.state is not State.FAILED
        policies = (
            verdict.reason for verdict in status.verdicts if verdict.rule.startswith("policy")
        )
        summary = "; ".join([counted(count, "resource"), *policies])
        message = summary if valid else status.message
        notes = [note for note in status.notes if note not in message]
        results.append(
            Validity(
                name=status.name,
                revision=status.revision,
                valid=valid,
                message=message,
                notes=notes,
            )
        )
    return Validities(stacks=results)


@router.post("/render")
async def render(commands: OperatorCommands, request: Request, body: PreviewRequest) -> Documents:
    """The resources that the stacks declare, with secret values masked."""
    resources: list[dict[str, Any]] = []
    for preview in await commands.preview(
        body.stacks, Access.OFFLINE, _source_override(request, body)
    ):
        if preview.rendered:
            with of_stack(preview.status.name):
                resources += map(masked_body, preview.rendered.resources)
        elif preview.status.state is State.FAILED:
            raise GitsyncError(preview.status.message, where=preview.status.name)
    return Documents(resources=resources)


@router.post("/graph")
async def graph(caller: OperatingCaller, request: Request, body: PreviewRequest) -> Graph:
    """What depends on what. No target is contacted."""
    graphing = facade_of(request).graphs(caller)
    return await graphing.graph(body.stacks, _source_override(request, body))


@router.post("/audit")
async def audit(caller: OperatingCaller, request: Request, body: StackSelection) -> Audits:
    """Fetches, reads the targets, and lists the live resources that break a policy."""
    return Audits(stacks=await facade_of(request).audits(caller).of_stacks(body.stacks))


async def _plan(commands: Commands, request: Request, body: PlanRequest) -> list[Preview]:
    if body.archive is None:
        return await commands.preview(body.stacks, Access.PREVIEW, _source_override(request, body))
    from gitsync.source.upload import Upload

    if body.ref or body.dir:
        raise UsageError("--ref and --dir exclude each other")
    try:
        compressed = base64.b64decode(body.archive, validate=True)
    except ValueError:
        raise UsageError("`archive` is not base64") from None
    with closing(await asyncio.to_thread(Upload, compressed)) as upload:
        files = SourceOverride(snapshot=upload.snapshot, repository=body.repository, is_upload=True)
        return await commands.preview(body.stacks, Access.PREVIEW, files)


def _source_override(request: Request, body: PreviewRequest) -> SourceOverride:
    if body.dir is None:
        return SourceOverride(ref=body.ref, repository=body.repository)
    # A token must not be a way to read the agent's own disk.
    if request.app.state.read_folder is None:
        remedy = "Use `gitsync plan --dir`, which sends the folder, or push a branch and use --ref."
        raise UsageError("an agent does not read folders", remedy=remedy)
    if body.ref:
        raise UsageError("--ref and --dir exclude each other")
    snapshot = request.app.state.read_folder(Path(body.dir))
    return SourceOverride(snapshot=snapshot, repository=body.repository)
