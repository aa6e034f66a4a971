"""The web page. The server renders all of it; `static/page.js` only keeps it fresh."""

from fastapi import FastAPI

from gitsync.server.pages import (
    actions,
    inside,
    live,
    overview,
    records,
    sign_in,
    stack,
    versions,
    views,
)
from gitsync.server.pages.authors import Authors
from gitsync.server.routers import add_routes


def add_pages(app: FastAPI) -> None:
    app.state.authors = Authors(app.state.facade)
    modules = (overview, stack, inside, records, versions, actions, live, sign_in, views)
    add_routes(app, (module.router for module in modules))
