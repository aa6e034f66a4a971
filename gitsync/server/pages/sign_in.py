"""Signing in, with a token or through an OpenID Connect provider, and signing out."""

import re
from typing import Annotated
from urllib.parse import urlencode, urlsplit

import structlog
from fastapi import Form, HTTPException, Query, Request, Response
from fastapi.responses import RedirectResponse

from gitsync.config.web import OidcSettings
from gitsync.model.errors import GitsyncError
from gitsync.server.access import (
    SignedIn,
    cookie_name,
    facade_of,
    is_secure,
    session_for_token,
)
from gitsync.server.pages.oidc import ATTEMPT_SECONDS, OidcProvider, SignInAttempt
from gitsync.server.pages.views import page
from gitsync.server.routers import page_router
from gitsync.store.sessions import Session, Sessions

log = structlog.get_logger()
router = page_router()

Next = Annotated[str, Query(alias="next")]


@router.get("/sign-in")
async def form(request: Request, destination: Next = "/") -> Response:
    return await _form(request, destination)


@router.post("/sign-in")
async def with_token(
    request: Request, token: Annotated[str, Form()] = "", destination: Next = "/"
) -> Response:
    if _is_from_elsewhere(request):
        raise HTTPException(403, "this form was sent from another site")
    if session := await session_for_token(request, token.strip()):
        return await _start(request, session, destination)
    log.warning("refused a sign-in", client=request.client and request.client.host)
    return await _form(request, destination, "That token is not valid.", 401)


@router.get("/sign-in/oidc")
async def to_provider(request: Request, destination: Next = "/", moved: bool = False) -> Response:
    """The provider returns to `url`, so the attempt's cookie must be set at that host name.

    `moved` ends the redirects behind a proxy that rewrites the Host header.
    """
    provider, url = _provider(request), facade_of(request).config.url or ""
    if not moved and request.url.hostname != urlsplit(url).hostname:
        query = urlencode({"next": _local(destination), "moved": "true"})
        return RedirectResponse(f"{url.rstrip('/')}/sign-in/oidc?{query}", 303)
    attempt = SignInAttempt(destination=_local(destination))
    try:
        response = RedirectResponse(await provider.address_for(attempt), 303)
    except GitsyncError as error:
        return await _form(request, destination, str(error), 503)
    sealed = attempt.sealed(request.app.state.database)
    _set_cookie(request, response, "attempt", sealed, ATTEMPT_SECONDS)
    return response


@router.get("/sign-in/callback")
async def from_provider(request: Request) -> Response:
    provider, destination = _provider(request), "/"
    try:
        sealed = request.cookies.get(cookie_name(request, "attempt"), "")
        attempt = SignInAttempt.opened(sealed, request.app.state.database)
        destination = attempt.destination
        session = await provider.session_from(attempt, request.query_params)
        response = await _start(request, session, destination)
    except GitsyncError as error:
        log.warning("refused a sign-in", error=str(error))
        response = await _form(request, destination, str(error), 403)
    _set_cookie(request, response, "attempt", "", 0)
    return response


@router.post("/sign-out")
async def sign_out(_: SignedIn, request: Request) -> Response:
    """It takes no CSRF token, since the page may be from an earlier session of this browser."""
    if _is_from_elsewhere(request):
        raise HTTPException(403, "this form was sent from another site")
    await _end(request)
    response = RedirectResponse("/sign-in", 303)
    _set_cookie(request, response, "session", "", 0)
    return response


async def _form(request: Request, destination: str, problem: str = "", code: int = 200) -> Response:
    values = {"destination": _local(destination), "problem": problem}
    return await page(request, "sign_in", code, oidc=request.app.state.oidc, **values)


async def _start(request: Request, session: Session, destination: str) -> Response:
    await _end(request)
    seconds = facade_of(request).config.session
    cookie = await Sessions(request.app.state.database).start(session, seconds)
    response = RedirectResponse(_local(destination), 303)
    _set_cookie(request, response, "session", cookie, int(seconds))
    log.info("signed in", actor=session.name)
    return response


async def _end(request: Request) -> None:
    if cookie := request.cookies.get(cookie_name(request)):
        await Sessions(request.app.state.database).end(cookie)


def _set_cookie(request: Request, response: Response, purpose: str, value: str, age: int) -> None:
    # Lax, so that a link on a commit status arrives signed in.
    name, secure = cookie_name(request, purpose), is_secure(request)
    response.set_cookie(name, value, age, secure=secure, httponly=True, samesite="lax")


def _provider(request: Request) -> OidcProvider:
    settings: OidcSettings | None = request.app.state.oidc
    if settings is None:
        raise HTTPException(404, "gitsync.yaml has no `oidc`")
    url = facade_of(request).config.url or ""
    return OidcProvider(settings, f"{url.rstrip('/')}/sign-in/callback")


def _local(destination: str) -> str:
    """The address, if it is a path of this site.

    Browsers read a backslash as a slash, and skip tabs.
    """
    return destination if re.fullmatch(r"/(?!/)[!-\[\]-~]{0,1000}", destination) else "/"


def _is_from_elsewhere(request: Request) -> bool:
    """Whether the browser says that another site made the request.

    This stands in for a CSRF token, which only the pages of the current session have.
    """
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    ours = (request.url.netloc, urlsplit(facade_of(request).config.url or "").netloc or None)
    origin = request.headers.get("origin")
    return origin is not None and origin.partition("://")[2] not in ours
