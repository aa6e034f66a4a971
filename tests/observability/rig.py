"""The engine's rig, listening on loopback, and a server that alerts can be sent to."""

import contextlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from gitsync.agent import opened
from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.config.load import load_config
from gitsync.server.serving import serving
from tests.support.processes import eventually
from tests.support.rig import Rig

TOKENS = [
    {"name": "viewer", "token": "viewer-token"},
    {"name": "team", "token": "team-token", "role": "operator", "stacks": "apps/web"},
]


class Served(Rig):
    def __init__(self, folder, repo):
        super().__init__(folder, repo)
        self.targets = {}  # Real ones, beside those in memory.

    async def open(self):
        await self.close()
        settings = {
            "listen": "127.0.0.1:0",
            "tokens": TOKENS,
            "repositories": {"infra": {"url": str(self.repo.path), "poll": "1h"}}
            | self.repositories,
            "targets": {n: {"type": "files", "root": n} for n in self.providers} | self.targets,
            "stacks": self.stacks,
        }
        (self.folder / "gitsync.yaml").write_text(json.dumps(settings | self.top_level))
        loaded = load_config(self.folder / "gitsync.yaml")
        targets = {
            name: replace(target, provider=self.providers.get(name, target.provider))
            for name, target in loaded.targets.items()
        }
        enter = self._open.enter_async_context
        self.agent = await enter(opened(replace(loaded, targets=targets), writes=True, serves=True))
        self.engine, self.observability = self.agent.engine, self.agent.observability
        self.commands = Commands(self.engine, Caller("tester"))
        self._http = None

    async def http(self):
        if self._http is None:
            enter = self._open.enter_async_context
            self.url = await enter(serving(self.agent.app(in_process=False), self.engine.config))
            self._http = await enter(httpx.AsyncClient(base_url=self.url, verify=False, timeout=30))
        return self._http

    def _bearing(self, token):
        return {"Authorization": f"Bearer {token or self.agent.token}"}

    async def get(self, path, *, token=None, status=200, **query):
        await self.observability.events.flush()
        http = await self.http()
        reply = await http.get(f"/api/v1{path}", params=query, headers=self._bearing(token))
        assert reply.status_code == status, reply.text
        return reply.json()

    async def post(self, path, *, token=None, status=200, **body):
        http = await self.http()
        reply = await http.post(f"/api/v1{path}", json=body, headers=self._bearing(token))
        assert reply.status_code == status, reply.text
        return reply.json()

    async def names(self, expression, **options):
        found = await self.get("/query", expression=expression, **options)
        return [resource["name"] for resource in found["resources"]]

    @contextlib.asynccontextmanager
    async def stream(self, path, *, token=None, headers=None, **query):
        """Gives a function that waits for the next frame of a name, and returns its data."""
        http, headers = await self.http(), self._bearing(token) | (headers or {})
        async with http.stream("GET", f"/api/v1{path}", params=query, headers=headers) as reply:
            assert reply.status_code == 200, await reply.aread()
            lines = reply.aiter_lines()

            async def next_of(desired):
                while await anext(lines) != f"event: {desired}":
                    pass
                while not (line := await anext(lines)).startswith("data: "):
                    pass
                return json.loads(line.removeprefix("data: "))

            yield next_of


class Inbox(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Taking)
        self.address = f"127.0.0.1:{self.server_port}"
        self.status = 200
        self.taken, self.refused = [], []  # Each a path, headers and a body.
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def at(self, path):
        return [json.loads(body) for where, _, body in self.taken if where == path]

    def titles(self, path="/hook"):
        return [alert["title"] for alert in self.at(path)]

    async def ends_with(self, title, path="/hook"):
        """Alerts keep their order, so all that was to come before this one has."""
        await eventually(lambda: self.titles(path)[-1:] == [title], f"{title} at {path}", 20)
        return self.titles(path)


class _Taking(BaseHTTPRequestHandler):
    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        (self.server.taken if status == 200 else self.server.refused).append(
            (self.path, self.headers, body)
        )
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
