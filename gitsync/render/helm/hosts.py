"""GET from the hosts that gitsync.yaml allows, and from no other."""

import asyncio
import base64
import json
import re
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

import httpx

from gitsync.config.rendering import ChartHost
from gitsync.config.schema import Grants
from gitsync.model import limits, secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.system.web import trusting

TIMEOUT = 120.0
_MOST_REDIRECTS = 6
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_trusting = cache(trusting)


@dataclass(frozen=True)
class Reply:
    status: int
    headers: httpx.Headers
    content: bytes
    url: httpx.URL
    next_url: str | None


@dataclass(frozen=True)
class Hosts:
    allowed: Mapping[str, ChartHost]
    anonymous: bool  # Offline, no credential is used.
    grants: Grants | None = None  # A tenant uses only the logins that it was granted.

    @property
    def rights(self) -> bool | tuple[str, ...]:
        """For the keys of caches: what a login fetched is not given to those who lack it."""
        if self.anonymous or not any(map(self._is_withheld, self.allowed)):
            return self.anonymous
        return tuple(sorted(filter(self._is_withheld, self.allowed)))

    def settings(self, url: httpx.URL) -> ChartHost:
        return self.allowed[self._entry(url)]

    def _is_withheld(self, entry: str) -> bool:
        has_login = self.allowed[entry].password is not None
        return has_login and self.grants is not None and not self.grants.allow_login(entry)

    def _entry(self, url: httpx.URL) -> str:
        place = url.netloc.decode().lower()
        parents = [f"*.{place.split('.', n)[-1]}" for n in range(1, place.count(".") + 1)]
        for name in (place, *parents):
            if name in self.allowed:
                return name
        raise GitsyncError(
            f"charts may not come from the host {place}",
            remedy="If you trust it, add it to `chart_hosts` in gitsync.yaml.",
        )

    async def get(self, url: httpx.URL, limit: int, headers: Mapping[str, str] = {}) -> Reply:
        """A 200 or a 304. A host is sent its own credentials, and never another's."""
        for _ in range(_MOST_REDIRECTS):
            reply = await self._once(url, limit, {**headers, **self._login(url)})
            challenge = reply.headers.get("WWW-Authenticate", "")
            if reply.status == 401 and challenge.lower().startswith("bearer "):
                reply = await self._once(
                    url, limit, {**headers, **await self._token(url, challenge)}
                )
            if reply.status not in (301, 302, 303, 307, 308):
                return self._accepted(reply)
            url = parse_url(reply.headers.get("Location", ""), url)
        raise TemporaryError(f"{_shown(url)} redirects without end")

    def _login(self, url: httpx.URL) -> dict[str, str]:
        host = self.settings(url)
        if self.anonymous or host.password is None or self._is_withheld(self._entry(url)):
            return {}
        pair = f"{host.username}:{host.password.reveal()}"
        secrets.remember(pair)
        return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}

    async def _token(self, url: httpx.URL, challenge: str) -> dict[str, str]:
        """An OCI registry names the service that trades its login for a token."""
        asked = dict(re.findall(r'(\w+)="([^"]*)"', challenge))
        realm = parse_url(asked.pop("realm", ""), url).copy_merge_params(asked)
        reply = self._accepted(await self._once(realm, limits.MIB, self._login(url)))
        try:
            answer = json.loads(reply.content)
            token = str(answer.get("token") or answer["access_token"])
        except (ValueError, KeyError, AttributeError):
            raise TemporaryError(f"{_shown(realm)} gave no token") from None
        return {"Authorization": f"Bearer {token}"}

    async def _once(self, url: httpx.URL, limit: int, headers: Mapping[str, str]) -> Reply:
        host = self.settings(url)
        is_local = url.host in _LOOPBACK
        if url.scheme != "https" and not (url.scheme == "http" and (host.plain_http or is_local)):
            remedy = "Use https, or set `plain_http` for that host in `chart_hosts`."
            raise GitsyncError(f"{_shown(url)} is not an https URL", remedy=remedy)
        is_direct = is_local or urllib.request.proxy_bypass(url.host)
        proxy = None if is_direct else urllib.request.getproxies().get(url.scheme)
        content = bytearray()
        try:
            async with (
                asyncio.timeout(TIMEOUT),
                httpx.AsyncClient(
                    verify=_trusting(host.ca_file), proxy=proxy, trust_env=False, timeout=30
                ) as client,
                client.stream("GET", url, headers=headers) as reply,
            ):
                async for chunk in reply.aiter_bytes():
                    content += chunk
                    if len(content) > limit:
                        cause = f"{_shown(url)} is over the limit of {limit // limits.MIB} MiB"
                        raise GitsyncError(cause, remedy="Use a smaller chart or repository.")
        except (httpx.HTTPError, TimeoutError) as error:
            told = str(error) if isinstance(error, httpx.ConnectError) else type(error).__name__
            remedy = "Check that it is up, and its `ca_file` or `plain_http` in `chart_hosts`."
            raise TemporaryError(f"cannot reach {_shown(url)}: {told}", remedy=remedy) from None
        return Reply(
            reply.status_code,
            reply.headers,
            bytes(content),
            url,
            reply.links.get("next", {}).get("url"),
        )

    def _accepted(self, reply: Reply) -> Reply:
        if reply.status in (200, 304):
            return reply
        remedy = "Check the chart's repository, name and version."
        if reply.status in (401, 403):
            remedy = "Check the host's `username` and `password` in `chart_hosts`."
            if self.anonymous:
                remedy = "An offline render uses no credentials: run `gitsync plan` instead."
            elif self.rights:
                remedy = "A tenant uses only the logins that its `grants.chart_logins` names."
        kind = TemporaryError if reply.status >= 500 or reply.status == 429 else GitsyncError
        raise kind(f"{_shown(reply.url)} answered {reply.status}", remedy=remedy)


def parse_url(text: str, base: httpx.URL | None = None) -> httpx.URL:
    try:
        url = base.join(text) if base else httpx.URL(text)
    except httpx.InvalidURL:
        url = httpx.URL()
    # Not quoted, for it may hold a password.
    if not url.host or url.userinfo or not 0 < (url.port or 1) < 65536:
        remedy = "Write https://HOST/PATH or oci://HOST/PATH; credentials go in `chart_hosts`."
        raise GitsyncError("not a usable URL for charts", remedy=remedy)
    return url


def _shown(url: httpx.URL) -> str:
    """A redirect's query is often a signature."""
    return str(url.copy_with(query=None))
