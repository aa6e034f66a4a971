"""`gitsync run`: one agent after another behind the same port.

A new gitsync.yaml, or a lease that has lapsed, ends the agent and opens the next. So nothing else
has to cope with settings that change, or with being half-way out of the replicas.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack
from functools import partial

import structlog

from gitsync.agent import Agent, opened
from gitsync.config.load import Loaded, load_config
from gitsync.config.secret_files import SecretFiles
from gitsync.controller.engine import Engine
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.server.serving import serving
from gitsync.server.switch import Switch
from gitsync.system.state_folder import Announcement, StateFolder, config_digest

log = structlog.get_logger()

_GLANCE_SECONDS = 2.0  # By content, which also sees through Kubernetes' swapped links.
_LONG_PASS_SECONDS = 5.0
_RELOAD_PATIENCE_SECONDS = 3600.0
_NEED_A_RESTART = ("listen", "metrics_listen", "state", "tls")


@contextlib.asynccontextmanager
async def running(loaded: Loaded, digest: str) -> AsyncIterator[str]:
    """The whole agent, until the block ends. Gives its URL."""
    service = _Service(loaded, digest)
    async with AsyncExitStack() as closing:
        closing.push_async_callback(service.close)
        await service.open(loaded)
        service.url = await closing.enter_async_context(serving(service.switch, loaded.config))
        closing.push_async_callback(service.halt)
        service.announce()
        log.info("listening", url=service.url, state=str(loaded.config.state))
        await service.follow()
        attending = asyncio.create_task(service.attend())
        try:
            yield service.url
        finally:
            log.info("stopping")
            attending.cancel()
            await asyncio.wait([attending])


class _Service:
    def __init__(self, loaded: Loaded, digest: str) -> None:
        self.switch = Switch()
        self.url = ""
        self._loaded = loaded
        self._digest = self._tried = digest
        self._config_problem: str | None = None
        self._secret_files = SecretFiles(loaded)
        self._said: dict[str, str | None] = {}
        self._agent: Agent | None = None
        self._life, self._announcement = AsyncExitStack(), contextlib.ExitStack()

    async def open(self, loaded: Loaded) -> None:
        """With settings that are new, and so not yet known to work."""
        for token in loaded.config.tokens:
            token.token.reveal()  # Better now than at the first request that it should let in.
        await self._start_agent(loaded)

    async def _start_agent(self, loaded: Loaded) -> None:
        self._agent = await self._life.enter_async_context(opened(loaded, writes=True, serves=True))
        self._secret_files.problems()
        self._said.clear()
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
        self._agent.engine.spawn(self._prepare_for_requests(self._agent.engine))

    async def _prepare_for_requests(self, engine: Engine) -> None:
        """So that a first webhook need not wait for it."""
        await engine.status_cache.until(lambda: engine.worker.queue.is_empty)
        self.switch.app()

    async def halt(self) -> None:
        """Ends the writing, and then the requests that were waiting for it."""
        if self._agent:
            for reporter in self._agent.reporters.values():
                await reporter.stop_following()
            await asyncio.shield(self._agent.engine.close())
        await self.switch.turn_off()

    async def close(self) -> None:
        self._announcement.close()
        self._secret_files.forget()
        await self._end_agent()

    async def attend(self) -> None:
        while True:
            replica = self._agent.replica if self._agent else None
            with contextlib.suppress(TimeoutError):
                lapsed = replica.lapsed if replica else asyncio.Event()
                async with asyncio.timeout(_GLANCE_SECONDS):
                    await lapsed.wait()
            try:
                await self._glance()
            except Exception as error:
                is_our_fault = not isinstance(error, GitsyncError)
                await self._say("starting again", str(error), is_our_fault)

    async def _glance(self) -> None:
        if self._agent and self._agent.replica and self._agent.replica.lapsed.is_set():
            self.switch.why_down = "this replica has lost its database"
            await self._end_agent()
        if newer := await self._newer_config():
            await self._reload(*newer)
        if self._agent is None:
            await self._start_agent(self._loaded)
            await self.follow()
        await self._say("gitsync.yaml", self._config_problem)
        await self._say("secret files", " ".join(self._secret_files.problems()) or None)

    async def _newer_config(self) -> tuple[Loaded, str] | None:
        path, old = self._loaded.path, self._loaded.config
        digest = config_digest(path)
        if digest == self._tried:
            return None
        # A file that is being written may be valid half-way, and lack half of its stacks.
        await asyncio.sleep(_GLANCE_SECONDS / 4)
        if digest != config_digest(path):
            return None
        self._tried, self._config_problem = digest, None
        try:
            new = await asyncio.to_thread(load_config, path)
            for key in _NEED_A_RESTART:
                if getattr(new.config, key) != getattr(old, key):
                    raise GitsyncError(f"a new `{key}` takes a restart", where=path)
        except GitsyncError as error:
            self._config_problem = f"{error} The last valid one stays in force."
            return None
        return (new, digest) if digest != self._digest else None

    async def _reload(self, loaded: Loaded, digest: str) -> None:
        if self._agent:
            await _between_long_passes(self._agent)
            await self._agent.engine.close(_RELOAD_PATIENCE_SECONDS)
        self.switch.why_down = "the agent is reading a new gitsync.yaml"
        await self._end_agent()
        try:
            await self.open(loaded)
        except GitsyncError as error:
            self._config_problem = f"{error} The last valid gitsync.yaml stays in force."
            is_same_store = loaded.config.database == self._loaded.config.database
            if isinstance(error, TemporaryError) and is_same_store:
                self._tried = self._digest  # It is not at fault, and is tried again.
            return
        self._secret_files.forget()
        self._loaded, self._digest, self._secret_files = loaded, digest, SecretFiles(loaded)
        self.announce()
        log.info("gitsync.yaml is read again")
        await self.follow()

    async def _end_agent(self) -> None:
        await self.halt()
        self._agent = None
        await self._life.aclose()

    async def _say(self, subject: str, problem: str | None, is_our_fault: bool = False) -> None:
        if subject in self._said and self._said[subject] == problem:
            return
        self._said[subject] = problem
        if problem:
            log.error(problem, subject=subject, exc_info=is_our_fault)
        if self._agent:
            await self._agent.observability.raise_alert(subject, problem)


async def _between_long_passes(agent: Agent) -> None:
    """While the agent ends, nothing is repaired, so it does not begin to during a long apply."""
    began = agent.engine.worker.queue.began
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_RELOAD_PATIENCE_SECONDS):
            await agent.engine.status_cache.until(
                lambda: all(time.monotonic() - at < _LONG_PASS_SECONDS for at in began.values())
            )
