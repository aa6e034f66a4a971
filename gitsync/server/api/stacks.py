"""Where stacks stand, and their runs."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field

from gitsync.commands.caller import Caller
from gitsync.commands.facade import Facade
from gitsync.commands.stacks import select
from gitsync.config.values import parse_duration
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.secrets import mask
from gitsync.model.status import Run, RunFilter, StackStatus, State
from gitsync.model.triggers import ACTIONS
from gitsync.model.updates import UpdateStatus
from gitsync.model.wording import did_you_mean
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.schemas import Before, Number, Patterns, Statuses
from gitsync.server.api.updates import visible_updates
from gitsync.server.routers import api_router

router = api_router()

_NEXT = {"description": 'If there is more: `<URL>; rel="next"`.', "schema": {"type": "string"}}
_PAGED: dict[int | str, dict[str, Any]] = {200: {"headers": {"Link": _NEXT}}}


class StatusesAndUpdates(Statuses):
    updates: list[UpdateStatus] = Field(description="Those that edit one of these stacks.")


class Runs(BaseModel):
    runs: list[Run]


async def statuses_of(
    request: Request, caller: Caller, patterns: Sequence[str]
) -> list[StackStatus]:
    """With what has become of their drift on the forge."""
    reporters = request.app.state.reporters.values()
    notes = {
        name: note for reporter in reporters for name, note in reporter.proposals.notes.items()
    }
    return [
        status.model_copy(update={"notes": [*status.notes, mask(f"drift {notes[status.name]}")]})
        if status.name in notes and status.state is State.DRIFTED
        else status
        for status in await facade_of(request).commands(caller).status(patterns)
    ]


def can_propose(request: Request, name: str) -> bool:
    """Whether an agent is there to open a pull request for the stack's drift."""
    facade = facade_of(request)
    desired = facade.stacks.desired.get(name)
    has_forge = desired is not None and desired.stack.repository in request.app.state.reporters
    return has_forge and facade.loop.is_running


def require_forge(request: Request, name: str) -> None:
    if not can_propose(request, name):
        remedy = "Run the agent, and give the repository its `forge` and `token`."
        raise GitsyncError("no pull request can be opened", remedy=remedy)


_TIME = "A time such as 2027-03-01T12:00, in UTC unless it says otherwise, or an age such as 2h."


async def _run_filter(
    by: Annotated[
        str, Query(max_length=200, description="A part of the name of a person involved.")
    ] = "",
    action: Annotated[str, Query(description=f"One of: {', '.join(ACTIONS)}.")] = "",
    since: Annotated[str, Query(max_length=40, description=_TIME)] = "",
    until: Annotated[str, Query(max_length=40, description=_TIME)] = "",
) -> RunFilter:
    if action and action not in ACTIONS:
        raise UsageError(f"no action is called {action}", remedy=did_you_mean(action, ACTIONS))
    triggers = frozenset(ACTIONS.get(action, ()))
    return RunFilter(
        person=by.strip(), triggers=triggers, since=_moment(since), until=_moment(until)
    )


RunFilters = Annotated[RunFilter, Depends(_run_filter)]


def _moment(text: str) -> datetime | None:
    if not (text := text.strip()):
        return None
    try:
        if text[:4].isdigit() and text[4:5] == "-":
            moment = datetime.fromisoformat(text)
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    except (ValueError, OverflowError):
        remedy = "Write it like 2027-03-01T12:00, or as an age such as 2h."
        raise UsageError(f"{text} is not a time", remedy=remedy) from None


async def runs_of(
    facade: Facade,
    caller: Caller,
    patterns: Sequence[str],
    limit: int,
    before: int | None,
    only: RunFilter,
) -> tuple[list[Run], int | None]:
    """A page of runs, and the `before` of the next page if there is one."""
    known = {*await facade.history.stacks(), *facade.stacks.defined()}
    names = select(set(filter(caller.may_see, known)), patterns)
    runs = await facade.history.newest(names, limit + 1, before, only)
    return runs[:limit], runs[limit - 1].id if len(runs) > limit else None


def _link_next(request: Request, response: Response, **position: object) -> None:
    query = request.url.include_query_params(**position).query
    response.headers["Link"] = f'<{request.url.path}?{query}>; rel="next"'


@router.get("/stacks", responses=_PAGED)
async def status(
    caller: ViewingCaller,
    request: Request,
    response: Response,
    stack: Patterns,
    limit: Annotated[int | None, Query(ge=1, le=10_000, description="Default: all.")] = None,
    after: Annotated[str, Query(description="The last name of the page before.")] = "",
) -> StatusesAndUpdates | Statuses:
    """Where each stack stands, by name."""
    stacks = [status for status in await statuses_of(request, caller, stack) if status.name > after]
    if limit and len(stacks) > limit:
        _link_next(request, response, after=stacks[limit - 1].name)
    updates = await visible_updates(request, caller.may_see)
    if stack or limit or after:
        names = {status.name for status in stacks[:limit]}
        updates = [update for update in updates if names.intersection(update.stacks)]
    if updates:
        return StatusesAndUpdates(stacks=stacks[:limit], updates=updates)
    return Statuses(stacks=stacks[:limit])


@router.get("/history", responses=_PAGED)
async def history(
    caller: ViewingCaller,
    request: Request,
    response: Response,
    stack: Patterns,
    only: RunFilters,
    limit: Annotated[int, Query(ge=1, le=1000)] = 20,
    before: Before = None,
) -> Runs:
    """Runs, newest first."""
    runs, older = await runs_of(facade_of(request), caller, stack, limit, before, only)
    if older:
        _link_next(request, response, before=older)
    return Runs(runs=runs)


@router.get("/runs/{number}")
async def run(caller: ViewingCaller, request: Request, number: Number) -> Run:
    """One run, by its id."""
    found: Run | None = await facade_of(request).history.get(number)
    if not (found and caller.may_see(found.stack)):
        raise HTTPException(404, f"there is no run {number}. Old runs are not kept")
    return found
