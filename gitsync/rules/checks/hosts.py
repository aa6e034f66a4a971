"""Where a stack's checks may go, and with which credentials."""

import base64
from collections.abc import Mapping

import httpx

from gitsync.config.rules import CheckHost, HostPattern, host_and_port
from gitsync.discovery.desired import matches
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError
from gitsync.model.references import OPENING
from gitsync.rules.checks.check import CheckSpec
from gitsync.system.web import http_url

_PORTS = {"http": 80, "https": 443}
_DNS_PORT = 53


class AllowedHosts:
    def __init__(self, hosts: Mapping[str, CheckHost], stack: str) -> None:
        self._hosts = [
            (HostPattern.of(pattern), settings)
            for pattern, settings in hosts.items()
            if any(matches(stack, glob) for glob in settings.stacks)
        ]

    def require_for(self, spec: CheckSpec) -> None:
        """Refuses what can be known not to be allowed before live values are."""

        def is_known(text: str) -> bool:
            return OPENING not in text

        if (web := spec.http or spec.prometheus) and is_known(web.url):
            self.url(web.url)
        if spec.http and (host := spec.http.headers.get("host")) and is_known(host):
            self.name(host)
        if spec.tcp and is_known(spec.tcp.address):
            self.address(spec.tcp.address)
        if spec.dns and is_known(spec.dns.name):
            self.name(spec.dns.name)
        if spec.dns and spec.dns.server and is_known(spec.dns.server):
            self.dns_server(spec.dns.server)

    def url(self, text: str) -> tuple[httpx.URL, CheckHost]:
        """Parses and allows a URL in one step, so that the allowed host is the one called."""
        url = http_url(text)
        if url is None or not (host := url.raw_host.decode("ascii").removesuffix(".")):
            raise GitsyncError("its URL is not valid", remedy="Write it like https://example.com/.")
        if url.userinfo:
            remedy = "Give them to the host under `check_hosts` in gitsync.yaml."
            raise GitsyncError("its URL contains credentials", remedy=remedy)
        settings = self._allowed(host, _PORTS[url.scheme] if url.port is None else url.port)
        has_credentials = settings.token or settings.password or settings.headers
        if has_credentials and url.scheme == "http" and not settings.plain_http:
            remedy = "Use https, or set `plain_http: true` for it under `check_hosts`."
            raise GitsyncError(f"the credentials of {host} would go unencrypted", remedy=remedy)
        return url, settings

    def address(self, text: str, default_port: int | None = None) -> tuple[str, int]:
        host, port = _split(text)
        if (port := port or default_port) is None:
            raise GitsyncError("its address has no port", remedy="Write it like db:5432.")
        self._allowed(host, port)
        return host, port

    def dns_server(self, text: str) -> tuple[str, int]:
        return self.address(text, _DNS_PORT)

    def name(self, text: str) -> str:
        """A name that is only looked up still reaches whoever serves its domain."""
        host = _split(text)[0]
        self._allowed(host, None)
        return host

    def _allowed(self, host: str, port: int | None) -> CheckHost:
        for pattern, settings in self._hosts:
            if pattern.covers(host, port):
                return settings
        shown = host if port is None else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        raise GitsyncError(
            f"this stack's checks may not reach {shown}",
            remedy="Allow it under `check_hosts` in gitsync.yaml.",
        )


def credentials(host: CheckHost) -> dict[str, str]:
    headers = {name.lower(): secret.reveal() for name, secret in host.headers.items()}
    if host.token:
        headers["authorization"] = f"Bearer {host.token.reveal()}"
    if host.password:
        login = f"{host.username}:{host.password.reveal()}"
        secrets.remember(login)
        headers["authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def _split(text: str) -> tuple[str, int | None]:
    try:
        return host_and_port(text)
    except ValueError as error:
        raise GitsyncError(str(error)) from None
