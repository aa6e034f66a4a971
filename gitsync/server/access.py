"""Who is calling, and what they may do."""

import contextlib
import hmac
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any
from urllib.parse import urlsplit

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.commands.facade import Facade
from gitsync.config.schema import TokenSettings
from gitsync.config.web import GroupSettings, OidcSettings
from gitsync.discovery.desired import matches
from gitsync.model.errors import GitsyncError
from gitsync.server.switch import ON_METRICS_PORT
from gitsync.store.sessions import Session, Sessions
from gitsync.updates.updater import Updater

_bearer = HTTPBearer(
    auto_error=False, description="A token of gitsync.yaml, or the state folder's."
)


def facade_of(request: Request) -> Facade:
    facade: Facade = request.app.state.facade
    return facade


def updater_of(request: Request) -> Updater:
    updater: Updater = request.app.state.updater
    return updater


@dataclass(frozen=True)
class Principal:
    name: str
    grants: Sequence[TokenSettings | GroupSettings]
    csrf: str | None = None  # Of its session. A bearer token needs none.

    @property
    def scope(self) -> list[str]:
        return [pattern for grant in self.grants for pattern in grant.stacks]

    def may_see(self, stack: str) -> bool:
        return any(matches(stack, pattern) for pattern in self.scope)

    def may_steer(self, stack: str) -> bool:
        return self._operating().may_see(stack)

    def as_operator(self) -> "Principal":
        """The principal with only its operator grants. Raises if it has none."""
        if not (operator := self._operating()).grants:
            raise HTTPException(403, f"{self.name} has read-only access. Use an operator's token")
        return operator

    def require_all_stacks(self, why: str) -> None:
        if not self.has_all_stacks:
            raise HTTPException(403, f"{why}, and {self.name} is limited to some stacks")

    def stack_filter(self, patterns: Sequence[str]) -> Callable[[str], bool]:
        """A test of stack names, where "" is the agent itself.

        A pattern may match a stack that comes later.
        """

        def is_chosen(stack: str) -> bool:
            if not stack:
                return not patterns and self.has_all_stacks
            is_asked = not patterns or any(matches(stack, pattern) for pattern in patterns)
            return is_asked and self.may_see(stack)

        return is_chosen

    @property
    def has_all_stacks(self) -> bool:
        return "*" in self.scope or "**" in self.scope

    def _operating(self) -> "Principal":
        return replace(self, grants=[grant for grant in self.grants if grant.role == "operator"])


def is_secure(request: Request) -> bool:
    """Whether the browser speaks HTTPS: to us, or to the proxy that `url` names."""
    public = urlsplit(facade_of(request).config.url or "")
    is_direct = request.url.hostname in ("127.0.0.1", "::1", "localhost")
    is_proxied = public.scheme == "https" and not (
        is_direct and request.url.netloc != public.netloc
    )
    return request.url.scheme == "https" or is_proxied


def cookie_name(request: Request, purpose: str = "session") -> str:
    """Cookies ignore ports, so the store's id keeps two agents on one host apart."""
    prefix = "__Host-" * is_secure(request)  # No other subdomain can then set it.
    return f"{prefix}gitsync-{purpose}-{request.app.state.database.store_id[:8]}"


async def _presented_token(request: Request, given: str) -> TokenSettings | None:
    """The token that a caller has sent. After several wrong ones, the answer takes its time."""
    found = _token_where(request, lambda text: _same(text, given))
    address = request.client.host if request.client else ""
    await request.app.state.token_throttle.slow_down(address, found.name if found else None)
    return found


async def session_for_token(request: Request, given: str) -> Session | None:
    found = await _presented_token(request, given)
    return Session(name=found.name, token=_digest(request, "token", given)) if found else None


def _token_where(request: Request, is_it: Callable[[str], bool]) -> TokenSettings | None:
    tokens: Sequence[TokenSettings] = request.app.state.tokens
    for token in tokens:
        with contextlib.suppress(GitsyncError):  # A token that cannot be read lets nobody in.
            if is_it(token.token.reveal()):
                return token
    return None


def _same(given: str, other: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), other.encode(errors="replace"))


def _digest(request: Request, purpose: str, text: str) -> str:
    digest: str = request.app.state.database.vault.digest(f"{purpose} {text}".encode())
    return digest


async def _identify(request: Request, bearer: str | None) -> Principal | None:
    if bearer is not None:
        token = _token_where(request, lambda text: _same(text, bearer))
        return Principal(token.name, [token]) if token else None
    cookie = request.cookies.get(cookie_name(request))
    session = await Sessions(request.app.state.database).find(cookie) if cookie else None
    if not (cookie and session):
        return None
    csrf = _digest(request, "csrf", cookie)
    if session.token:
        token = _token_where(request, lambda text: _digest(request, "token", text) == session.token)
        return Principal(token.name, [token], csrf) if token else None
    oidc: OidcSettings | None = request.app.state.oidc
    roles = oidc.roles if oidc and oidc.issuer == session.issuer else []
    grants = [role for role in roles if role.group in session.groups]
    return Principal(session.name, grants, csrf) if grants else None


async def _signed_in(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Principal:
    """Who is calling. It does not check that a cookie's request comes from one of our pages."""
    bearer = given.credentials if given else None
    if bearer is None:
        identity = await _identify(request, None)
    else:
        token = await _presented_token(request, bearer)
        identity = Principal(token.name, [token]) if token else None
    if identity is None:
        raise HTTPException(
            401,
            "a valid token is needed. Send it as `Authorization: Bearer`; the state folder has one",
            {"WWW-Authenticate": "Bearer"},
        )
    return identity


SignedIn = Annotated[Principal, Depends(_signed_in)]


async def _identity(
    request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Principal:
    identity = await _signed_in(request, given)
    if identity.csrf and request.method not in ("GET", "HEAD"):
        sent: Any = request.headers.get("x-csrf-token") or (await request.form()).get("csrf")
        if not (isinstance(sent, str) and _same(sent, identity.csrf)):
            raise HTTPException(403, "the CSRF token is missing or old. Load the page again")

    async def is_still_valid() -> bool:
        return await _identify(request, given.credentials if given else None) == identity

    request.state.identity, request.state.is_still_valid = identity, is_still_valid
    return identity


Authenticated = Annotated[Principal, Depends(_identity)]


async def may_read_metrics(request: Request) -> None:
    """Where metrics have a port of their own, the main one gives them only for a token."""
    if facade_of(request).config.metrics_listen and not request.scope.get(ON_METRICS_PORT):
        identity = await _identity(request, await _bearer(request))
        identity.require_all_stacks("the metrics name every stack")


async def _caller(identity: Authenticated) -> Caller:
    return Caller(identity.name, identity.may_see)


async def _operating_caller(identity: Authenticated) -> Caller:
    operator = identity.as_operator()
    return Caller(operator.name, operator.may_see, operator.scope)


ViewingCaller = Annotated[Caller, Depends(_caller)]
OperatingCaller = Annotated[Caller, Depends(_operating_caller)]


async def _viewer(request: Request, caller: ViewingCaller) -> Commands:
    return facade_of(request).commands(caller)


async def _operator(request: Request, caller: OperatingCaller) -> Commands:
    return facade_of(request).commands(caller)


ViewerCommands = Annotated[Commands, Depends(_viewer)]
OperatorCommands = Annotated[Commands, Depends(_operator)]
