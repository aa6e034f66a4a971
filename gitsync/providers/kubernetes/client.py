"""HTTP to one API server: requests, paged lists and watch streams."""

import asyncio
import contextlib
import json
import math
import re
import socket
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from typing import Any

import aiohttp
from yarl import URL

from gitsync.model.errors import TemporaryError
from gitsync.model.fence import confirm_write
from gitsync.model.resource import Document
from gitsync.providers.kubernetes.login import Authenticator, Login
from gitsync.system.slots import remote_call

CONNECTIONS = 640  # Room for the hanging requests of both lanes of batches, and for small jobs.
JSON = "application/json"
METADATA_ONLY = f"{JSON};as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,{JSON}"

_CONNECT_TIMEOUT = 10
_REQUEST_TIMEOUT = 70  # The server gives up after 60 s, and says why.
_WATCH_GRACE = 10  # A watch that the server has not ended by then has gone silent.
_ATTEMPTS = 5
_LONGEST_PAUSE = 3
_PAGE = 500
# The server reads an apply as YAML, which takes no surrogate pair and none of these unescaped.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")
_WARNING = re.compile(r'299 \S+ "((?:[^"\\]|\\.)*+)"')

Query = Mapping[str, str]


class Unreachable(TemporaryError):
    """The API server cannot be reached, or rejects the credentials."""


class ApiError(TemporaryError):
    """An error reply. It may quote the request, so show it through `errors.explain`."""

    def __init__(self, status: int, reply: Any) -> None:
        reply = reply if isinstance(reply, dict) else {}
        self.status = status
        self.reason: str = reply.get("reason") or ""
        self.message: str = reply.get("message") or f"HTTP status {status}"
        self.details: Document = reply.get("details") or {}
        super().__init__(f"the cluster answered: {self.message}")

    @property
    def object_missing(self) -> bool:
        """Whether this is the 404 for a missing object, and not for a kind that is not served."""
        return self.status == 404 and bool(self.details.get("name"))


class Client:
    def __init__(self, authenticator: Authenticator, target: str) -> None:
        self._authenticator = authenticator
        self._where = f"target {target}"
        self._pools: dict[bool, aiohttp.ClientSession] = {}
        # When contact last broke: what answers since then may be another cluster.
        self.interrupted_at = -math.inf

    def note_interruption(self) -> None:
        self.interrupted_at = time.monotonic()

    async def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Any = None,
        *,
        content_type: str = JSON,
        accept: str = JSON,
        warnings: list[str] | None = None,
    ) -> Document:
        """Adds to `warnings` those that the server sends with a success."""
        data = None if body is None else _encode(body)
        headers = {"Content-Type": content_type, "Accept": accept}
        with remote_call():
            async with self._exchange(method, path, query or {}, headers, data) as reply:
                document = _decode(await reply.read())
        if warnings is not None:
            quoted = _WARNING.findall(", ".join(reply.headers.getall("Warning", ())))
            warnings += [re.sub(r"\\(.)", r"\1", text) for text in quoted]
        if not isinstance(document, dict):
            cause = f"the answer to {method} {path} is not a Kubernetes object"
            raise Unreachable(cause, where=self._where, remedy="Check the kubeconfig's `server`.")
        return document

    async def pages(self, path: str, query: Query, accept: str = JSON) -> AsyncIterator[Document]:
        """Yields the pages of one consistent list, and raises if the list expires."""
        query = {**query, "limit": str(_PAGE)}
        while True:
            page = await self.request("GET", path, query, accept=accept)
            page["items"] = page.get("items") or []
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query = {**query, "continue": token}

    async def watch(
        self, path: str, query: Query, seconds: int
    ) -> AsyncGenerator[tuple[str, Document]]:
        query = {**query, "watch": "1", "allowWatchBookmarks": "1", "timeoutSeconds": str(seconds)}
        async with self._exchange("GET", path, query, {"Accept": JSON}, None, seconds) as reply:
            unfinished = b""
            async for chunk in reply.content.iter_any():
                *lines, unfinished = (unfinished + chunk).split(b"\n")
                for line in lines:
                    match _decode(line):
                        case {"type": "ERROR", "object": dict(status)}:
                            raise ApiError(status.get("code", 500), status)
                        case {"type": str(event), "object": dict(live)}:
                            yield event, live
                        case _:
                            raise Unreachable("a watch sent no event", where=self._where)

    async def stream(self, path: str, query: Query, seconds: int) -> AsyncGenerator[bytes]:
        """The reply's bytes as they arrive, and no faster than they are taken."""
        async with self._exchange("GET", path, query, {}, None, seconds) as reply:
            try:
                async for chunk in reply.content.iter_any():
                    yield chunk
            except (aiohttp.ClientError, TimeoutError):  # As when a node fails: not the cluster.
                raise TemporaryError("the stream was cut off", where=self._where) from None

    async def close(self) -> None:
        while self._pools:
            await self._pools.popitem()[1].close()

    @contextlib.asynccontextmanager
    async def _exchange(
        self,
        method: str,
        path: str,
        query: Query,
        headers: dict[str, str],
        data: bytes | None,
        streams_for: int = 0,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Sends a request and yields its reply. Only a 401 or a Retry-After is retried."""
        total = streams_for + _WATCH_GRACE if streams_for else _REQUEST_TIMEOUT
        timeout = aiohttp.ClientTimeout(total=total, sock_connect=_CONNECT_TIMEOUT)
        for attempt in range(1, _ATTEMPTS + 1):
            login = await self._authenticator.login()
            if method != "GET" and "dryRun" not in query:
                await confirm_write()
            with self._reaching(login):
                async with self._pool(bool(streams_for)).request(
                    method,
                    URL(login.server + path, encoded=True).with_query(query),
                    data=data,
                    headers=[*login.headers, *headers.items()],
                    ssl=login.tls,
                    server_hostname=login.tls_name,
                    proxy=login.proxy,
                    timeout=timeout,
                    allow_redirects=False,
                ) as reply:
                    if reply.status < 300:
                        yield reply
                        return
                    refusal = ApiError(reply.status, _decode(await reply.read()))
            pause = reply.headers.get("Retry-After", "1" if reply.status == 429 else "")
            if reply.status == 401:
                self._reset_login(login)
                if attempt > 1:
                    cause = f"{login.server} does not accept the credentials"
                    remedy = "Check the user of the kubeconfig: they may have expired."
                    raise Unreachable(cause, where=self._where, remedy=remedy)
            elif pause.isdecimal() and attempt < _ATTEMPTS:
                await asyncio.sleep(min(int(pause), _LONGEST_PAUSE))
            else:
                raise refusal

    @contextlib.contextmanager
    def _reaching(self, login: Login) -> Iterator[None]:
        remedy = "Check that the cluster is up, and the kubeconfig's `server`."
        try:
            yield
        except aiohttp.ClientConnectorCertificateError as error:
            cause = f"its certificate is not trusted: {error.certificate_error}"
            remedy = "Check the kubeconfig's `certificate-authority` and `tls-server-name`."
        except aiohttp.ClientResponseError as error:  # Its own text can hold a proxy's password.
            cause = f"unexpected answer {error.status}"
        except TimeoutError:
            cause = "no answer in time"
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "strerror", None) or "the connection broke"
        else:
            return
        self._reset_login(login)
        raise Unreachable(f"cannot reach {login.server}: {cause}", where=self._where, remedy=remedy)

    def _reset_login(self, login: Login) -> None:
        self._authenticator.reject(login)
        self.note_interruption()

    def _pool(self, for_watches: bool) -> aiohttp.ClientSession:
        if for_watches not in self._pools:
            connector = aiohttp.TCPConnector(
                limit=0 if for_watches else CONNECTIONS,
                keepalive_timeout=30,
                socket_factory=_probing_socket,
            )
            self._pools[for_watches] = aiohttp.ClientSession(
                connector=connector,
                headers={"User-Agent": "gitsync"},
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._pools[for_watches]


def _encode(body: Any) -> bytes:
    text = json.dumps(body, separators=(",", ":"), ensure_ascii=False)
    return _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


def _decode(raw: bytes) -> Any:
    try:
        return json.loads(raw)
    except ValueError:
        return None


def _probing_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    """A socket with TCP keepalives, which tell a dead watch from a quiet one."""
    probing = socket.socket(*address[:3])
    probing.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in (("TCP_KEEPIDLE", 30), ("TCP_KEEPINTVL", 10), ("TCP_KEEPCNT", 3)):
        if hasattr(socket, option):
            probing.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return probing
