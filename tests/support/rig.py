"""The real engine, git and database, around targets in memory."""

import asyncio
import json
import shutil
from contextlib import AsyncExitStack
from dataclasses import replace
from datetime import UTC, datetime

import pytest
import time_machine

from gitsync.agent import opened
from gitsync.cli.storage import Store
from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.commands.previews import SourceOverride
from gitsync.commands.stacks import StackList
from gitsync.config.load import load_config
from gitsync.model.provider import Access
from tests.support.processes import eventually
from tests.support.world import World

ARGO = "argocd.argoproj.io/"


def thing(name, spec=None, marks=None, *, kind="Thing", group="world", generated=False):
    metadata = {"generateName" if generated else "name": name, "annotations": marks or {}}
    body = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": metadata}
    return json.dumps(body | {"spec": spec or {"n": 1}})


def things(stack, *names, n=1):
    return {f"apps/{stack}/{name}.yaml": thing(name, {"n": n}) for name in names}


def acts(status):
    return [(change.action.value, change.name) for change in status.changes]


class Rig:
    def __init__(self, folder, repo):
        self.folder, self.repo = folder, repo
        self.world, self.other = World("world"), World("other")
        self.providers = {"world": self.world.provider, "other": self.other.provider}
        self.stacks = {"apps": {"path": "apps/*", "target": "world"}}
        self.top_level, self.repositories = {}, {}
        self.engine, self.serves = None, True
        self._open = AsyncExitStack()

    def configure(self, **settings):
        self.stacks["apps"] |= settings

    async def open(self):
        """A new process, with gitsync.yaml as it is now."""
        await self.close()
        config = self.folder / "gitsync.yaml"
        settings = {
            "repositories": {"infra": {"url": str(self.repo.path), "poll": "1h"}}
            | self.repositories,
            "targets": {name: {"type": "files", "root": name} for name in self.providers},
            "stacks": self.stacks,
        }
        config.write_text(json.dumps(settings | self.top_level))
        loaded = load_config(config)
        targets = {n: replace(t, provider=self.providers[n]) for n, t in loaded.targets.items()}
        agent = opened(replace(loaded, targets=targets), writes=True, serves=self.serves)
        self.agent = await self._open.enter_async_context(agent)
        self.engine = self.agent.engine
        self.commands = Commands(self.engine, Caller("tester"))

    async def close(self):
        await self._open.aclose()
        self.engine = self.world.listener = self.other.listener = None

    async def kill(self):
        """Ends it as SIGKILL would: from this moment nothing more reaches the database."""

        async def never(*_):
            raise OSError("killed")

        self.engine.store.write = self.engine.history.add = never
        await self.engine.worker.queue.close(grace=0)
        await self.close()

    async def back_up(self):
        await self.close()
        (self.folder / "backup").unlink(missing_ok=True)
        Store(self.folder / "gitsync.yaml").back_up(self.folder / "backup")

    async def restore(self):
        """As after a lost disk, of which only the key was kept."""
        await self.close()
        state = self.folder / ".gitsync"
        key = (state / "key").read_bytes()
        shutil.rmtree(state)
        state.mkdir(mode=0o700)
        (state / "key").touch(0o600)
        (state / "key").write_bytes(key)
        Store(self.folder / "gitsync.yaml").restore(self.folder / "backup")
        self.world.writes.clear()

    async def follow(self):
        await self.open()
        await self.engine.follow()
        await self.settle()

    async def push(self, files=None):
        """Commits, tells the running agent, and waits until it has looked at every stack."""
        revision = self.repo.commit(files)
        await self.engine.sources.refresh("infra")
        states, desired_state = self.engine.status_cache.states, self.engine.sources.desired_state
        await eventually(
            lambda: all(
                name in states and states[name].tip.revision == revision
                for name in desired_state.stacks
            ),
            "every stack has seen the commit",
        )
        await self.settle()
        return revision

    async def settle(self):
        names, queue = self.engine.sources.desired_state.stacks, self.engine.worker.queue
        await eventually(lambda: all(map(queue.is_idle, names)), "the queue is empty")

    async def sync(self, *patterns, wait=False, take_over=False):
        if self.engine is None:
            await self.open()
        found = await self.commands.sync(patterns, wait=wait, take_over=take_over)
        return self._by_name(found)

    async def apply(self, files, **options):
        self.repo.commit(files)
        return await self.sync(**options)

    async def plan(self, *patterns):
        if self.engine is None:
            await self.open()
        previews = await self.commands.preview(patterns, Access.PREVIEW, SourceOverride())
        return self._by_name(preview.status for preview in previews)

    async def approve(self, status):
        [result] = await self.commands.approve(status.name, status.digest)
        return result

    def status(self, name):
        return StackList(self.engine).status(f"apps/{name}")

    async def until(self, name, **expected):
        def holds():
            status = self.status(name)
            return all(getattr(status, key) == value for key, value in expected.items()) and status

        try:
            return await eventually(holds, f"{name} is {expected}", 20)
        except AssertionError as error:
            raise AssertionError(f"{error}: {self.status(name)}") from None

    async def runs(self):
        return await self.commands.history((), 1000)

    async def owned(self, name):
        return {row.record.key for row in (await self.engine.store.load(f"apps/{name}")).owned}

    @staticmethod
    def _by_name(statuses):
        return {status.name.removeprefix("apps/"): status for status in statuses}


async def kill_at(rig, moment, count):
    """Starts a pass, and kills the agent before or after that many writes. False if it ended."""
    reached, seen = asyncio.Event(), []

    async def stall(change):
        seen.append(change)
        if len(seen) == count:
            reached.set()
            await asyncio.Future()

    await rig.open()
    setattr(rig.world, moment, stall)
    syncing, stalled = asyncio.create_task(rig.sync()), asyncio.create_task(reached.wait())
    await asyncio.wait([syncing, stalled], return_when=asyncio.FIRST_COMPLETED)
    stalled.cancel()
    syncing.cancel()
    await asyncio.gather(syncing, return_exceptions=True)
    await rig.kill()
    setattr(rig.world, moment, None)
    return reached.is_set()


def instant_hook(name, when, **marks):
    return thing(name, marks={"gitsync/hook": when, **marks}, kind="Hook")


def stack_document(name, **spec):
    body = {"apiVersion": "gitsync/v1", "kind": "Stack", "metadata": {"name": name}, "spec": spec}
    return json.dumps(body)


@pytest.fixture
async def rig(tmp_path, repo):
    rig = Rig(tmp_path, repo)
    yield rig
    await rig.close()


@pytest.fixture
def clock():
    """Starts on a Monday at noon."""
    with time_machine.travel(datetime(2027, 3, 1, 12, tzinfo=UTC)) as traveller:
        yield traveller
