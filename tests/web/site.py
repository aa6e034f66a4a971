"""A whole agent in the test's own loop, and the people who visit it."""

import html
import json
import re
from contextlib import AsyncExitStack

import httpx
from fastapi import routing

from gitsync.agent import opened
from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.config.load import load_config
from gitsync.server.serving import serving
from tests.support.processes import eventually, free_port
from tests.support.project import file_manifest

TOKENS = [
    {"name": "admin", "token": "dummy-admin-token", "role": "operator"},
    {"name": "watcher", "token": "dummy-watcher-token"},
    {"name": "web", "token": "dummy-web-token", "role": "operator", "stacks": ["apps/web"]},
]


def files(stack, **contents):
    return {
        f"apps/{stack}/{name}.yaml": None if text is None else file_manifest(name, text)
        for name, text in contents.items()
    }


class Site:
    def __init__(self, folder, repo):
        self.folder, self.repo, self.host = folder, repo, folder / "host"
        self.host.mkdir()
        self.url = f"http://127.0.0.1:{free_port()}"
        self.settings = {
            "listen": self.url.removeprefix("http://"),
            "url": self.url,
            "tokens": TOKENS,
            "repositories": {"infra": {"url": str(repo.path), "poll": "1h"}},
            "targets": {"host": {"type": "files", "root": "host"}},
            "stacks": {"apps": {"path": "apps/*"}},
        }
        self._agent, self._clients = AsyncExitStack(), AsyncExitStack()

    async def start(self, **top_level):
        """A new agent, which shares only its state folder with the one before."""
        await self.stop()
        self.settings |= top_level
        (self.folder / "gitsync.yaml").write_text(json.dumps(self.settings))
        loaded = load_config(self.folder / "gitsync.yaml")
        agent = await self._agent.enter_async_context(opened(loaded, writes=True))
        self.engine, self.app = agent.engine, agent.app(in_process=False)
        self.commands = Commands(self.engine, Caller("tester"))
        self.local_url = await self._agent.enter_async_context(serving(self.app, loaded.config))
        await self.engine.follow()
        await self._settle()

    async def stop(self):
        await self._agent.aclose()

    async def close(self):
        await self._clients.aclose()
        await self.stop()

    async def push(self, changed, message="Change"):
        revision = self.repo.commit(changed, message)
        await self.engine.sources.refresh("infra")
        await self._settle()
        return revision

    async def _settle(self):
        def is_settled():
            states, queue = self.engine.status_cache.states, self.engine.worker.queue
            return all(
                name in states
                and states[name].tip.revision == wanted.revision
                and queue.is_idle(name)
                for name, wanted in self.engine.sources.desired_state.stacks.items()
            )

        await eventually(is_settled, "every stack has seen the commit")
        await self.app.state.observability.events.flush()  # They are stored a moment later.

    def status(self, name):
        return self.engine.status_cache.status(f"apps/{name}")

    def routes(self):
        """(method, path) of every one, documented or not."""
        # The oldest FastAPI that is allowed keeps them in a flat list.
        found = getattr(routing, "iter_route_contexts", iter)(self.app.routes)
        return [(method, route.path) for route in found for method in sorted(route.methods)]

    def client(self, **options):
        options = {"base_url": self.url, "verify": False, "timeout": 30} | options
        client = httpx.AsyncClient(trust_env=False, **options)
        self._clients.push_async_callback(client.aclose)
        return client

    def bearer(self, name):
        return self.client(headers={"Authorization": f"Bearer dummy-{name}-token"})

    def browser(self, **options):
        return self.client(headers={"Accept": "text/html"}, **options)

    async def signed_in(self, name, **options):
        client = self.browser(**options)
        reply = await client.post("/sign-in", data={"token": f"dummy-{name}-token"})
        assert reply.status_code == 303
        return await with_csrf(client)


async def with_csrf(client):
    page = await client.get("/")
    client.headers["X-CSRF-Token"] = re.search(r'name="csrf" value="(\w+)"', page.text)[1]
    return client


async def fetch(client, method, url, **content):
    """The status and the text. Of a stream, only what comes first."""
    async with client.stream(method, url, **content) as reply:
        if "event-stream" in reply.headers.get("content-type", ""):
            return reply.status_code, await anext(reply.aiter_text())
        return reply.status_code, (await reply.aread()).decode()


def text_of(reply, code=200):
    assert reply.status_code == code, reply.text
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", reply.text)).split())
