"""`gitsync run`: one agent after another behind the same port.

A new gitsync.yaml, or a lease that has lapsed, retires the agent and opens the next, so no other
code has to cope with settings that change. A retired agent starts no further write. What it has
under way, such as an OpenTofu apply, finishes in the background, and only that stack waits for it.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial

import structlog

from gitsync.agent import Agent, Handover, opened
from gitsync.config.load import Loaded, load_config
from gitsync.config.secret_files import SecretFiles
from gitsync.controller.engine import Engine
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.server.serving import serving
from gitsync.server.switch import Switch
from gitsync.system.heap import keep_trimming
from gitsync.system.state_folder import Announcement, StateFolder, config_digest
from gitsync.system.tasks import cancel_all, wait_at_most

log = structlog.get_logger()

_POLL_SECONDS = 2.0  # Files are compared by content, which sees through Kubernetes' swapped links.
_DRAIN_SECONDS = 3600.0  # For a retired agent's passes.
_NEED_A_RESTART = ("listen", "metrics_listen", "state", "tls")


@contextlib.asynccontextmanager
async def running(loaded: Loaded, digest: str) -> AsyncIterator[str]:
    """The whole agent, until the block ends. Gives its URL."""
    _require_tokens(loaded)
    service = _Service(loaded, digest)
    async with AsyncExitStack() as closing:
        closing.enter_context(StateFolder(loaded.config.state).held())
        closing.push_async_callback(service.close)
        await service.open_agent(loaded)
        service.url = await closing.enter_async_context(serving(service.switch, loaded.config))
        closing.push_async_callback(service.stop_writing)
        service.announce()
        log.info("listening", url=service.url, state=str(loaded.config.state))
        await service.follow()
        tasks = [asyncio.create_task(work) for work in (service.supervise(), keep_trimming())]
        try:
            yield service.url
        finally:
            log.info("stopping")
            await cancel_all(tasks)


class _Service:
    def __init__(self, loaded: Loaded, digest: str) -> None:
        self.switch = Switch()
        self.url = ""
        self._loaded = loaded
        self._digest = self._tried = digest
        self._config_problem: str | None = None
        self._secret_files = SecretFiles(loaded)
        self._reported: dict[str, str | None] = {}
        self._agent: Agent | None = None
        self._closing_agent = AsyncExitStack()
        self._retired: dict[asyncio.Task[None], Agent] = {}  # By the task that will close each.
        self._member: int | None = None  # The place among the replicas that the next one takes.
        self._announcement = contextlib.ExitStack()

    async def open_agent(self, loaded: Loaded) -> None:
        passes = [
            running_pass
            for retired in self._retired.values()
            for running_pass in retired.engine.worker.queue.running.items()
        ]
        agent = opened(loaded, writes=True, serves=True, handover=Handover(passes, self._member))
        self._agent = await self._closing_agent.enter_async_context(agent)
        self._secret_files.problems()
        self._reported.clear()
        self.switch.turn_on(partial(self._agent.app, in_process=False))

    def announce(self) -> None:
        folder = StateFolder(self._loaded.config.state)
        self._announcement.close()
        self._announcement.enter_context(folder.announced(Announcement(self.url, self._digest)))

    async def follow(self) -> None:
        assert self._agent is not None
        await self._agent.engine.follow()
        for reporter in self._agent.reporters.values():
            reporter.follow()
        self._agent.updater.follow()
        self._agent.engine.spawn(self._prepare_for_requests(self._agent.engine))

    async def _prepare_for_requests(self, engine: Engine) -> None:
        """Builds the web application after the first passes, so that no webhook waits for it."""
        await engine.status_cache.until(lambda: engine.worker.queue.is_empty)
        self.switch.app()

    async def stop_writing(self) -> None:
        """Ends every pass, and then the requests that were waiting for one."""
        agents = [*self._retired.values(), *filter(None, [self._agent])]
        if self._agent:
            await self._agent.updater.step_down()
        for reporter in self._agent.reporters.values() if self._agent else ():
            await reporter.stop_following()
        await asyncio.shield(asyncio.gather(*(agent.engine.close() for agent in agents)))
        await self.switch.turn_off()

    async def close(self) -> None:
        self._announcement.close()
        self._secret_files.forget()
        await self.stop_writing()
        await asyncio.gather(*self._retired, return_exceptions=True)
        await self._closing_agent.aclose()

    async def supervise(self) -> None:
        while True:
            self.switch.supervised_at = time.monotonic()
            replica = self._agent.replica if self._agent else None
            await wait_at_most(replica.lapsed if replica else asyncio.Event(), _POLL_SECONDS)
            try:
                await self._check()
            except Exception as error:
                await self._report(
                    "starting again", str(error), not isinstance(error, GitsyncError)
                )

    async def _check(self) -> None:
        if self._agent and self._agent.replica and self._agent.replica.lapsed.is_set():
            await self._retire_agent("this replica has lost its database")
        if newer := await self._newer_config():
            await self._reload(*newer)
        if self._agent is None:
            await self.open_agent(self._loaded)
            await self.follow()
        await self._report("gitsync.yaml", self._config_problem)
        await self._report("secret files", " ".join(self._secret_files.problems()) or None)
        if self._agent and self._secret_files.have_changed():
            self._agent.engine.retry_unsynced()

    async def _newer_config(self) -> tuple[Loaded, str] | None:
        path, old = self._loaded.path, self._loaded.config
        digest = config_digest(path)
        if digest == self._tried:
            return None
        # A file that is being written may be valid half-way, and lack half of its stacks.
        await asyncio.sleep(_POLL_SECONDS / 4)
        if digest != config_digest(path):
            return None
        self._tried, self._config_problem = digest, None
        try:
            new = await asyncio.to_thread(load_config, path)
            for key in _NEED_A_RESTART:
                if getattr(new.config, key) != getattr(old, key):
                    raise GitsyncError(f"a new `{key}` takes a restart", where=path)
            _require_tokens(new)
        except GitsyncError as error:
            self._config_problem = f"{error} The agent keeps using the last valid gitsync.yaml."
            return None
        return (new, digest) if digest != self._digest else None

    async def _reload(self, loaded: Loaded, digest: str) -> None:
        await self._retire_agent("the agent is reading a new gitsync.yaml")
        try:
            await self.open_agent(loaded)
        except GitsyncError as error:
            self._config_problem = f"{error} The agent keeps using the last valid gitsync.yaml."
            is_same_store = loaded.config.database == self._loaded.config.database
            if isinstance(error, TemporaryError) and is_same_store:
                self._tried = self._digest  # The file is not at fault, and is tried again.
            return
        self._secret_files.forget()
        self._loaded, self._digest, self._secret_files = loaded, digest, SecretFiles(loaded)
        self.announce()
        log.info("gitsync.yaml is read again")
        await self.follow()

    async def _retire_agent(self, reason: str) -> None:
        if (agent := self._agent) is None:
            return
        self.switch.why_down = reason
        self._member = await agent.retire()
        await self.switch.turn_off()
        self._agent, closing = None, self._closing_agent.pop_all()

        async def drain() -> None:
            async with closing:
                await agent.engine.close(_DRAIN_SECONDS)

        task = asyncio.create_task(drain())
        self._retired[task] = agent
        task.add_done_callback(self._retired.pop)

    async def _report(self, subject: str, problem: str | None, is_bug: bool = False) -> None:
        if subject in self._reported and self._reported[subject] == problem:
            return
        self._reported[subject] = problem
        if problem:
            log.error(problem, subject=subject, exc_info=is_bug)
        if self._agent:
            await self._agent.observability.raise_alert(subject, problem)


def _require_tokens(loaded: Loaded) -> None:
    """Fails now, and not at the first request that a token should let in."""
    for token in loaded.config.tokens:
        token.token.reveal()
