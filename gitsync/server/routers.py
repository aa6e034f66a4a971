"""Routers that are complete as they are made, so that an application can take their routes as is.

`include_router` would build every route a second time, which slows each command and each start.
"""

from collections.abc import Iterable

from fastapi import APIRouter, FastAPI

from gitsync.server.errors import documented

API_ERRORS = {
    400: "It names something that does not exist, such as a stack.",
    401: "There is no valid token.",
    403: "It needs an operator.",
    404: "There is no such thing, or none that the token may see.",
    409: "It cannot be done as things stand.",
    413: "The body is too large.",
    422: "A field is wrong.",
    503: "Something that it needs is down. Try again.",
}


def api_router() -> APIRouter:
    return APIRouter(prefix="/api/v1", responses=documented(API_ERRORS))


def page_router() -> APIRouter:
    return APIRouter(include_in_schema=False)


def add_routes(app: FastAPI, routers: Iterable[APIRouter]) -> None:
    app.router.routes.extend(route for router in routers for route in router.routes)
