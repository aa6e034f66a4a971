"""The pages of what has happened or is proposed: runs, and pull requests' plans."""

from typing import Any

from fastapi import Request, Response

from gitsync.model.errors import UsageError
from gitsync.model.secrets import mask_all
from gitsync.model.status import RunFilter
from gitsync.model.triggers import ACTIONS
from gitsync.server.access import ViewingCaller, facade_of
from gitsync.server.api.pulls import pull_request_for, visible_pull
from gitsync.server.api.schemas import Before, Number, Patterns
from gitsync.server.api.stacks import RunFilters, runs_of
from gitsync.server.api.stacks import run as run_by_id
from gitsync.server.pages.views import page
from gitsync.server.routers import page_router

router = page_router()

_RUNS = 50


@router.get("/runs")
async def activity(
    caller: ViewingCaller,
    request: Request,
    stack: Patterns,
    only: RunFilters,
    before: Before = None,
) -> Response:
    patterns = list(filter(None, map(str.strip, stack)))
    values: dict[str, Any] = {
        "only": patterns,
        "actions": ACTIONS,
        "is_filtered": patterns or only != RunFilter(),
    }
    try:
        runs, older = await runs_of(facade_of(request), caller, patterns, _RUNS, before, only)
    except UsageError as error:
        return await page(request, "activity", 400, obstacle=str(error), **values)
    return await page(request, "activity", runs=runs, older=older, **values)


@router.get("/runs/{number}")
async def run(caller: ViewingCaller, request: Request, number: Number) -> Response:
    return await page(request, "run", run=await run_by_id(caller, request, number))


@router.get("/pulls")
async def pull_requests(caller: ViewingCaller, request: Request) -> Response:
    pulls = [
        pull
        for repository, reporter in request.app.state.reporters.items()
        for record in sorted(reporter.pull_requests.records.open_records(), key=lambda r: -r.number)
        if (pull := visible_pull(request, caller, repository, record.number))
        if pull.report is None or not pull.report.is_empty
    ]
    return await page(request, "pulls", pulls=pulls, has_forge=bool(request.app.state.reporters))


@router.get("/pulls/{repository}/{number}")
async def pull_request(
    caller: ViewingCaller, request: Request, repository: str, number: Number
) -> Response:
    pull = pull_request_for(request, caller, repository, number)
    report = pull.report
    stack_list = facade_of(request).stacks
    existing = stack_list.desired
    environments = [
        stack_list.status(name)
        for (its_repository, _, its_number), names in sorted(stack_list.by_environment().items())
        if (its_repository, its_number) == (repository, number)
        for name in filter(caller.may_see, sorted(names))
    ]
    if (
        report and report.is_live
    ):  # Masking a stranger's text would let them test guesses at a secret.
        texts = {"failure", "forecast", "holds", "notes"}
        stacks = [s.model_copy(update=mask_all(s.model_dump(include=texts))) for s in report.stacks]
        report = report.model_copy(update={"stacks": stacks})
    return await page(
        request, "pull", pull=pull, report=report, existing=existing, environments=environments
    )
