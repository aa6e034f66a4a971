"""Turns templates into responses. Every value is escaped: nothing is ever marked as safe."""

import asyncio
import hashlib
import mimetypes
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from fastapi import HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from gitsync.server.access import facade_of
from gitsync.server.errors import ErrorReply
from gitsync.server.pages import words
from gitsync.server.routers import page_router
from gitsync.server.scope import ECHOING, within_scope

if TYPE_CHECKING:
    from jinja2 import Environment

router = page_router()

_FOLDER = Path(__file__).parent


async def page(request: Request, template: str, code: int = 200, **values: Any) -> Response:
    def with_query(**changes: object) -> str:
        query = {
            name: value for name, value in {**request.query_params, **changes}.items() if value
        }
        return f"{quote(request.scope['path'])}?{urlencode(query)}".removesuffix("?")

    shared = {
        "me": getattr(request.state, "identity", None),
        "agent": facade_of(request).config.name,
        "has_updates": bool(facade_of(request).config.updates),
        "query": request.query_params,
        "theme": request.cookies.get("gitsync-theme"),
        "with_query": with_query,
    }
    shown = values if code in ECHOING else within_scope(request, values)
    # In a thread, so that a long diff does not stop the loop.
    text = await asyncio.to_thread(
        lambda: _templates().get_template(f"{template}.html").render(shared | shown)
    )
    return HTMLResponse(text.encode(errors="replace"), code)


async def error_page(request: Request, refusal: ErrorReply) -> Response:
    if refusal.status == HTTPStatus.UNAUTHORIZED:
        here = f"{quote(request.scope['path'])}?{request.url.query}".removesuffix("?")
        query = f"?{urlencode({'next': here})}" if request.method == "GET" and here != "/" else ""
        return RedirectResponse(f"/sign-in{query}", 303)
    heading = HTTPStatus(refusal.status).phrase
    return await page(request, "refusal", refusal.status, heading=heading, message=refusal.message)


@router.get("/static/{name}")
async def static(name: str) -> Response:
    if name not in _assets():
        raise HTTPException(404, "there is no such file")
    forever = {"Cache-Control": "public, max-age=31536000, immutable"}  # Its URL has its digest.
    return Response(_assets()[name], 200, forever, mimetypes.guess_type(name)[0])


@cache
def _assets() -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in (_FOLDER / "static").iterdir()}


@cache
def _asset_url(name: str) -> str:
    return f"/static/{name}?v={hashlib.sha256(_assets()[name]).hexdigest()[:8]}"


@cache
def _templates() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    templates = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=words.visible,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    templates.globals |= {"asset": _asset_url, "words": words}
    return templates
