"""Pull requests' plans. The review code is loaded when first asked for."""

import asyncio
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

from fastapi import HTTPException, Request
from fastapi.responses import PlainTextResponse

from gitsync.commands.caller import Caller
from gitsync.model.secrets import mask, mask_all
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.schemas import Number
from gitsync.server.routers import api_router
from gitsync.server.scope import within_scope

if TYPE_CHECKING:
    from gitsync.review.records import PullRequestRecord
    from gitsync.review.report import Report


router = api_router()

_HIDDEN_FAILURE = "it cannot be planned. Its comment on the forge says why"


@dataclass(frozen=True)
class VisiblePull:
    """A pull request, as far as the caller may see it."""

    repository: str
    record: "PullRequestRecord"
    report: "Report | None"  # None before its first plan.
    is_planning: bool
    title: str  # This and its branch are empty where they may name what is hidden.
    branch: str


def visible_pull(
    request: Request, caller: Caller, repository: str, number: int
) -> VisiblePull | None:
    reporter = request.app.state.reporters.get(repository)
    if not (record := reporter and reporter.pull_requests.records.get(number)):
        return None
    report, is_scoped = record.report, not request.state.identity.has_all_stacks
    proposed = {stack.name for stack in report.stacks} if report else set()
    existing = facade_of(request).stacks.of_repository(repository) if is_scoped else ()
    if is_scoped and not any(map(caller.may_see, chain(proposed, existing))):
        return None
    is_planning = reporter.pull_requests.is_planning(record)
    if report:
        stacks = [stack for stack in report.stacks if caller.may_see(stack.name)]
        update = {"stacks": stacks, "is_partial": len(stacks) < len(report.stacks)}
        if report.failure and is_scoped:  # A conflict names files, which may be any stack's.
            update["failure"] = _HIDDEN_FAILURE
        elif report.is_live:
            update["failure"] = mask_all(report.failure)
        report = within_scope(request, report.model_copy(update=update), proposed)
    is_whole = report and report.stacks and not (report.is_partial or report.failure)
    title, branch = (record.title, record.branch) if is_whole or not is_scoped else ("", "")
    if report and report.is_live:  # Masking a stranger's text would let them test guesses.
        title, branch = mask(title), mask(branch)
    return VisiblePull(repository, record, report, is_planning, title, branch)


def pull_request_for(request: Request, caller: Caller, repository: str, number: int) -> VisiblePull:
    if (pull := visible_pull(request, caller, repository, number)) is None:
        raise HTTPException(404, "no plan exists for this pull request")
    return pull


@router.get("/plans/{repository}/{number}", response_class=PlainTextResponse)
async def pull_request_plan(
    caller: ViewingCaller, request: Request, repository: str, number: Number
) -> str:
    """A pull request's last plan, uncut, for the stacks that the token may see."""
    from gitsync.review.comment import CommentLayout, write_comment

    if (report := pull_request_for(request, caller, repository, number).report) is None:
        raise HTTPException(404, "this pull request has no plan yet. Try again in a moment")
    layout = CommentLayout(facade_of(request).config.name, limit=None, html=False)
    return await asyncio.to_thread(write_comment, report, layout)
