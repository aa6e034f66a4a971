"""The routes for an orchestrator and for Prometheus."""

from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.responses import PlainTextResponse

from gitsync.server.access import facade_of, may_read_metrics
from gitsync.server.errors import documented

router = APIRouter(responses=documented({503: "The agent is not live, or not ready."}))


@router.get("/healthz")
async def healthz(request: Request) -> dict[str, str]:
    """Fails when the loop is stuck. A remote or a target that is down does not change it."""
    if problem := request.app.state.observability.liveness.problem():
        raise HTTPException(503, f"the loop is stuck: {problem}")
    return {"status": "ok"}


@router.get("/readyz")
async def readyz(request: Request) -> dict[str, str]:
    """Ready once the loop runs. A remote or a target that is down does not change that."""
    if not facade_of(request).loop.is_running:
        raise HTTPException(503, "the loop is not running")
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse, dependencies=[Depends(may_read_metrics)])
async def metrics(request: Request) -> PlainTextResponse:
    """In Prometheus' text format. With `metrics_listen` it needs a token for all stacks here."""
    text = await request.app.state.observability.metrics.exposition()
    return PlainTextResponse(text, media_type="text/plain; version=0.0.4")
