"""`/webhooks/…`: an authentic request is a reason to fetch or to list tags, and nothing more."""

import asyncio
import json
from collections import Counter
from collections.abc import Callable
from urllib.parse import unquote_plus

import structlog
from fastapi import APIRouter, HTTPException, Request
from starlette.requests import ClientDisconnect

from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.server.access import facade_of, updater_of
from gitsync.server.errors import documented
from gitsync.server.routers import API_ERRORS
from gitsync.updates.webhooks import concerned, updates_at

log = structlog.get_logger()
_ERRORS = {
    400: "The body is not a forge's.",
    401: "The signature does not match.",
    404: "There is no such repository.",
    408: "The body did not arrive.",
    **{status: API_ERRORS[status] for status in (413, 422)},
}

router = APIRouter(responses=documented(_ERRORS))

_BODY_SECONDS = 30
_HASHED_INLINE = 64 * 1024  # A thread would cost more than hashing this much.
_PARSED_UP_TO = limits.MIB  # Parsing can take thirty times a body's size, and nothing is read.
_BURST_SECONDS = 3.0
_BURST_FROM = 16


class WebhookDebouncer:
    """Requests a fetch for each of a few webhooks, and one for the rest of a burst."""

    def __init__(self, request_fetch: Callable[[str], None]) -> None:
        self._request_fetch = request_fetch
        self._counts: Counter[str] = Counter()

    def hook(self, repository: str) -> None:
        if repository not in self._counts:
            asyncio.get_running_loop().call_later(_BURST_SECONDS, self._end, repository)
        self._counts[repository] += 1
        if self._counts[repository] < _BURST_FROM:
            self._request_fetch(repository)

    def _end(self, repository: str) -> None:
        count = self._counts.pop(repository)
        if count >= _BURST_FROM:
            self._request_fetch(repository)
        if count >= 2 * _BURST_FROM:  # It is still going: the next seconds begin as a burst.
            self._counts[repository] = _BURST_FROM - 1
            asyncio.get_running_loop().call_later(_BURST_SECONDS, self._end, repository)


@router.post("/webhooks/{repository}", status_code=202)
async def webhook(repository: str, request: Request) -> dict[str, str]:
    from gitsync.forges import forge_type
    from gitsync.forges.webhooks import authentic, carries_credentials

    facade = facade_of(request)
    settings = facade.config.repositories.get(repository)
    if settings is None:
        raise HTTPException(404, "gitsync.yaml has no such repository")
    if settings.webhook_secret is None:
        raise HTTPException(401, "this repository has no `webhook_secret` in gitsync.yaml")
    refusal = HTTPException(401, "the signature does not match the `webhook_secret`")
    if not carries_credentials(request.headers):
        raise refusal
    try:
        secret = settings.webhook_secret.reveal()
    except GitsyncError as error:
        log.error("cannot check a webhook", repository=repository, error=str(error))
        raise refusal from None
    body = await _body(request)

    def check() -> None:
        if not authentic(dict(request.headers), body, secret, forge_type(settings)):
            raise refusal
        if body and not _is_payload(body):
            raise HTTPException(400, "the body is not JSON, nor a form with JSON in `payload`")

    check() if len(body) <= _HASHED_INLINE else await asyncio.to_thread(check)
    request.app.state.webhook_debouncer.hook(repository)
    return {"status": "accepted"}


@router.post("/webhooks/registries/{host}", status_code=202)
async def registry_webhook(host: str, request: Request, token: str = "") -> dict[str, str]:
    from gitsync.forges.webhooks import authentic_from_registry, carries_credentials

    refusal = HTTPException(401, "no update watches this host with this `webhook_secret`")
    secrets = {}
    for name, (_, secret) in (watching := updates_at(facade_of(request).config, host)).items():
        try:
            secrets[name] = secret.reveal()
        except GitsyncError as error:
            log.error("cannot check a webhook", host=host, error=str(error))
    if not secrets or not (token or carries_credentials(request.headers)):
        raise refusal
    headers, body = dict(request.headers), await _body(request)

    def check() -> list[str]:
        proven = {
            s for s in {*secrets.values()} if authentic_from_registry(headers, token, body, s)
        }
        if not proven:
            raise refusal
        return concerned({n: watching[n][0] for n in secrets if secrets[n] in proven}, body)

    names = check() if len(body) <= _HASHED_INLINE else await asyncio.to_thread(check)
    await updater_of(request).list_soon(names)
    return {"status": "accepted"}


def _is_payload(body: bytes) -> bool:
    if len(body) > _PARSED_UP_TO:
        return body.lstrip().startswith((b"{", b"payload="))
    try:
        is_form = body.startswith(b"payload=")
        return isinstance(json.loads(unquote_plus(body[8:].decode()) if is_form else body), dict)
    except (ValueError, RecursionError):
        return False


async def _body(request: Request) -> bytes:
    too_large = HTTPException(
        413, f"larger than the limit of {limits.WEBHOOK_BYTES // limits.MIB} MiB"
    )
    if int(request.headers.get("content-length", 0)) > limits.WEBHOOK_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > limits.WEBHOOK_BYTES:
                    raise too_large
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, "the body did not arrive") from None
    return bytes(body)
