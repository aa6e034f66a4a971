"""The application: its routes, and what they all share."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException as RoutingError
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from gitsync.commands.facade import Facade
from gitsync.config.schema import TokenSettings
from gitsync.config.web import OidcSettings
from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.snapshot import Snapshot
from gitsync.observability.observability import Observability
from gitsync.server import api, probes, webhooks
from gitsync.server.access import ViewerCommands
from gitsync.server.errors import Error, ErrorReply
from gitsync.server.middleware import SecurityHeaders, StreamTerminator
from gitsync.server.routers import API_ERRORS, add_routes
from gitsync.server.scope import ScopeMiddleware
from gitsync.server.token_throttle import TokenThrottle
from gitsync.store.database import Database
from gitsync.updates.updater import Updater

if TYPE_CHECKING:
    from gitsync.review.reporter import ForgeReporter

_DESCRIPTION = (
    "What the command line and the web page are made of. A token sees only the stacks of its "
    "scope, and any other is answered as if it did not exist."
)

_service = APIRouter(responses={401: {"model": Error, "description": API_ERRORS[401]}})


@_service.get("/api/v1/openapi.json")
async def openapi(_: ViewerCommands, request: Request) -> dict[str, Any]:
    """This document."""
    document: dict[str, Any] = request.app.openapi()
    return document


def create_app(
    facade: Facade,
    *,
    database: Database,
    observability: Observability,
    tokens: Sequence[TokenSettings],
    oidc: OidcSettings | None,
    reporters: Mapping[str, "ForgeReporter"],
    updater: Updater,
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
    app.state.facade = facade
    app.state.tokens = tokens
    app.state.read_folder = read_folder
    app.state.reporters = reporters
    app.state.updater = updater
    app.state.webhook_debouncer = webhooks.WebhookDebouncer(facade.repositories.request_fetch)
    app.state.oidc = oidc
    app.state.stopping = asyncio.Event()
    app.state.database = database
    app.state.observability = observability
    app.state.token_throttle = TokenThrottle()
    add_routes(app, [*api.ROUTERS, _service, probes.router, webhooks.router])
    if read_folder is None:
        from gitsync.server.pages import add_pages

        add_pages(app)
    app.add_middleware(ScopeMiddleware)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=limits.WEBHOOK_BYTES)
    app.add_middleware(StreamTerminator, stopping=app.state.stopping)
    app.add_middleware(SecurityHeaders)
    for kind in (GitsyncError, RoutingError, RequestValidationError, Exception):
        app.add_exception_handler(kind, _error_response)
    return app


async def _error_response(request: Request, error: Exception) -> Response:
    refusal = ErrorReply.of(error)
    if request.url.path.startswith("/api/") or "text/html" not in request.headers.get("accept", ""):
        return refusal.as_json()
    from gitsync.server.pages.views import error_page

    return await error_page(request, refusal)
