"""`/`: every stack, trouble first."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Annotated

from fastapi import Query, Request, Response
from pydantic import BaseModel, Field

from gitsync.discovery.desired import matches
from gitsync.model.snapshot import WORKING_TREE
from gitsync.model.status import StackStatus
from gitsync.observability.explanation import cause_of
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.stacks import statuses_of
from gitsync.server.pages.authors import Authors, LastChange
from gitsync.server.pages.views import page
from gitsync.server.pages.words import PHASES, TROUBLE, capitalized
from gitsync.server.routers import page_router
from gitsync.server.scope import within_scope

router = page_router()

_ROWS = 50
_SHORTEST_COMMIT = 4  # As for git.


class Filters(BaseModel):
    q: str = Field(default="", max_length=200)
    state: str = ""
    target: str = ""
    repository: str = ""
    page: int = Field(default=1, ge=1)


@router.get("/")
async def overview(
    caller: ViewingCaller, request: Request, filters: Annotated[Filters, Query()]
) -> Response:
    facade = facade_of(request)
    # Or a search could find a name that its results then hide.
    everything = within_scope(request, await statuses_of(request, caller, ()))
    desired = facade.stacks.desired
    stacks = {
        status.name: desired[status.name].stack for status in everything if status.name in desired
    }

    authors: Authors = request.app.state.authors
    wanted = filters.q.casefold().split()
    searched = await authors.last_changes(everything) if wanted else {}

    def is_found(status: StackStatus) -> bool:
        stack = stacks.get(status.name)
        if filters.target and not (stack and filters.target in stack.settings.target):
            return False
        if filters.repository and not (stack and filters.repository == stack.repository):
            return False
        targets = stack.settings.target if stack else []
        texts = [_line_of(request, status), *targets] if wanted else []
        return all(_has(status, texts, searched[status.name], word) for word in wanted)

    found = sorted(filter(is_found, everything), key=lambda status: PHASES.index(status.phase))
    counts = Counter(status.phase for status in found)
    chosen = [status for status in found if filters.state in ("", status.phase)]
    pages = max(1, -(-len(chosen) // _ROWS))
    number = min(filters.page, pages)
    rows = chosen[(number - 1) * _ROWS : number * _ROWS]
    repositories = {stack.repository for stack in stacks.values()}
    return await page(
        request,
        "overview",
        filters=filters,
        total=len(everything),
        trouble=sum(status.phase in TROUBLE for status in everything),
        progressing=sum(status.phase == "progressing" for status in everything),
        is_all_synced=all(
            s.phase == "synced" and s.applied_revision != WORKING_TREE for s in everything
        ),
        counts=counts,
        rows=rows,
        lines={status.name: _line_of(request, status) for status in rows},
        number=number,
        pages=pages,
        stacks=stacks,
        last=searched or await authors.last_changes(rows),
        targets=sorted({target for stack in stacks.values() for target in stack.settings.target}),
        repositories=sorted(repositories),
        problems={
            n: problem
            for n, problem in facade.repositories.problems.items()
            if n in repositories and problem
        },
    )


def _line_of(request: Request, status: StackStatus) -> str:
    """What a row says beneath the stack's name. A stack that is plainly well has nothing."""
    if status.phase != "synced" or (status.parts.health_reason and not status.parts.fetch_error):
        line = {"sentences": cause_of(facade_of(request), status)}
        return within_scope(request, line)["sentences"]
    has_remark = status.parts.fetch_error or status.observes
    return capitalized(status.summary) if has_remark else ""


def _has(status: StackStatus, shown: Sequence[str], change: LastChange, word: str) -> bool:
    """Whether the word is a part of what the stack's row says, or a glob that fits its name."""
    name, blame = status.name.casefold(), change.blame
    texts = [name, status.message, change.words, *shown]
    commits = [status.revision, status.applied_revision]
    if blame:
        texts += [blame.subject, blame.author]
        commits += [blame.commit, blame.merged_as]
        if blame.pull_request and word == f"#{blame.pull_request.number}":
            return True
    states = (status.phase, status.state, status.health)
    return (
        any(word in text.casefold() for text in texts)
        or any(state.startswith(word) for state in states)
        or (len(word) >= _SHORTEST_COMMIT and any(c and c.startswith(word) for c in commits))
        or matches(name, word)
        or any(fnmatchcase(part, word) for part in name.split("/"))
    )
