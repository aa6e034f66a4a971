"""The application: its routes, and what they all share."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as RoutingError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from gitsync.config.schema import TokenSettings
from gitsync.controller.engine import Engine
from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.snapshot import Snapshot
from gitsync.server import api, probes, webhooks
from gitsync.server.access import Viewer
from gitsync.server.errors import Error, as_response, documented
from gitsync.server.guessing import Guesses
from gitsync.server.middleware import EndingStreams, Guarded
from gitsync.server.scope import Scoped

if TYPE_CHECKING:
    from gitsync.review.reporter import ForgeReporter

_DESCRIPTION = (
    "What the command line and the web page are made of. A token sees only the stacks of its "
    "scope, and any other is answered as if it did not exist."
)
_API_ERRORS = {
    400: "It names something that does not exist, such as a stack.",
    401: "There is no valid token.",
    403: "It needs an operator.",
    404: "There is no such thing, or none that the token may see.",
    409: "It cannot be done as things stand.",
    413: "The body is too large.",
    422: "A field is wrong.",
    503: "Something that it needs is down. Try again.",
}
_WEBHOOK_ERRORS = {
    400: "The body is not a forge's.",
    401: "The signature does not match.",
    404: "There is no such repository.",
    408: "The body did not arrive.",
    **{status: _API_ERRORS[status] for status in (413, 422)},
}

_service = APIRouter()


@_service.get("/api/v1/openapi.json")
async def openapi(_: Viewer, request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document


def create_app(
    engine: Engine,
    tokens: Sequence[TokenSettings],
    reporters: Mapping[str, "ForgeReporter"],
    read_folder: Callable[[Path], Snapshot] | None = None,
) -> FastAPI:
    """`read_folder` is given only where the caller is this very process, which needs no pages."""
    app = FastAPI(
        title="gitsync",
        description=_DESCRIPTION,
        version=version("gitsync-agent"),
        openapi_url=None,
        redirect_slashes=False,  # Behind a proxy it would redirect to the wrong scheme.
    )
    app.state.engine, app.state.tokens, app.state.read_folder = engine, tokens, read_folder
    app.state.reporters, app.state.bursts = reporters, webhooks.Bursts(engine.sources.request_fetch)
    app.state.oidc, app.state.stopping = engine.config.oidc, asyncio.Event()
    app.state.guesses = Guesses()
    for router in api.ROUTERS:
        app.include_router(router, prefix="/api/v1", responses=documented(_API_ERRORS))
    app.include_router(_service, responses={401: {"model": Error, "description": _API_ERRORS[401]}})
    app.include_router(probes.router, responses=documented({503: "It is not so."}))
    app.include_router(webhooks.router, responses=documented(_WEBHOOK_ERRORS))
    if read_folder is None:
        from gitsync.server.pages import add_pages

        add_pages(app)
    app.add_middleware(Scoped)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.WEBHOOK_BYTES)
    app.add_middleware(EndingStreams, stopping=app.state.stopping)
    app.add_middleware(Guarded)
    for kind in (GitsyncError, RoutingError, RequestValidationError, Exception):
        app.add_exception_handler(kind, as_response)
    return app
