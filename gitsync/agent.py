"""The one place that wires the parts together."""

import asyncio
import getpass
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from gitsync.commands.facade import Facade
from gitsync.commands.replication import Replication
from gitsync.config.forge import locate_forge
from gitsync.config.load import Loaded
from gitsync.config.schema import Config, Stack, TokenSettings
from gitsync.config.values import Secret
from gitsync.controller.engine import Engine
from gitsync.discovery.sources import Source
from gitsync.model.accounts import Providers
from gitsync.model.forge import Forge
from gitsync.model.plan import Plan
from gitsync.model.provider import Context
from gitsync.observability.observability import Observability
from gitsync.render.pipeline import RenderPipeline
from gitsync.replicas.replica import LeaderWork, Replica
from gitsync.source.bases import BaseMirrors
from gitsync.source.branches import Branches
from gitsync.source.folder import folder_snapshot
from gitsync.source.log import CommitLog
from gitsync.source.mirror import Mirror
from gitsync.store.blobs import DatabaseBlobStore
from gitsync.store.database import Database
from gitsync.system.state_folder import StateFolder
from gitsync.updates import requests
from gitsync.updates.repository import Repository
from gitsync.updates.updater import Updater

if TYPE_CHECKING:
    from fastapi import FastAPI

    from gitsync.review.reporter import ForgeReporter

_LAST_ALERTS_SECONDS = 2.0


@dataclass(frozen=True)
class Handover:
    """What an agent inherits from those before it in the same process, besides the state folder."""

    passes: Sequence[tuple[str, asyncio.Task[None]]] = ()  # Still under way, with their stacks.
    member: int | None = None  # Its id among the replicas.


@dataclass(frozen=True)
class Agent:
    engine: Engine  # For the service to start and stop. All others use the facade.
    facade: Facade
    folder: StateFolder
    token: str  # The operator token of the state folder.
    contexts: dict[str, Context]
    reporters: dict[str, "ForgeReporter"]  # By repository, for those that have a forge.
    database: Database
    observability: Observability
    updater: Updater
    replica: Replica | None = None

    def app(self, *, in_process: bool, only_token: TokenSettings | None = None) -> "FastAPI":
        """With `only_token`, no other token and no sign-in is accepted."""
        from gitsync.server.app import create_app

        name = _user() if in_process else "operator"
        own = TokenSettings(name=name, token=Secret(text=self.token), role="operator")
        config = self.facade.config
        return create_app(
            self.facade,
            database=self.database,
            observability=self.observability,
            tokens=[only_token] if only_token else [own, *config.tokens],
            oidc=None if only_token else config.oidc,
            reporters=self.reporters,
            updater=self.updater,
            read_folder=folder_snapshot if in_process else None,
        )

    async def retire(self) -> int | None:
        """Stops all but the passes under way. Returns its id among the replicas, to hand over."""
        await self.updater.step_down()
        for reporter in self.reporters.values():
            await reporter.stop_following()
        await self.engine.stop()
        member = await self.replica.hand_over() if self.replica else None
        for reporter in self.reporters.values():
            await reporter.step_down()
        await self.observability.step_down(_LAST_ALERTS_SECONDS)
        return member


@asynccontextmanager
async def opened(
    loaded: Loaded,
    *,
    writes: bool,
    serves: bool = False,
    is_offline: bool = False,
    in_place_of: Mapping[str, Source] | None = None,
    handover: Handover | None = None,
) -> AsyncIterator[Agent]:
    """With `writes` it holds the state folder, unless the caller does and gives a `handover`.

    `in_place_of` stands in for repositories, by name. No forge hears of such work.
    """
    config, folder = loaded.config, StateFolder(loaded.config.state)
    async with AsyncExitStack() as closing:
        if writes and not handover:
            closing.enter_context(folder.held())
        address, key = (
            secret.reveal() if secret else None for secret in (config.database, config.key)
        )
        database = await asyncio.to_thread(Database, folder, address, key, is_agent=serves)
        closing.callback(database.close)
        leaving = await closing.enter_async_context(AsyncExitStack())  # After all that writes.
        with folder.setting_up():
            token = folder.secret(folder.token_file)
        vault = database.vault
        rendering = Context(
            "", database.store_id, folder.renders, vault.digest, vault.seal, vault.unseal
        )
        if database.is_shared:
            rendering = replace(rendering, shared=DatabaseBlobStore(database, folder.path))
        reserved = (loaded.path, folder.path)
        contexts = {
            name: replace(
                rendering,
                target=name,
                folder=folder.target(name),
                reserved=reserved,
                stateless=tuple(target.stateless),
            )
            for name, target in config.targets.items()
        }
        providers = Providers(
            {
                name: target.provider(target.settings, contexts[name])
                for name, target in loaded.targets.items()
            }
        )
        forges = {} if in_place_of else _forges(config)
        mirrors = {
            name: Mirror(name, settings, folder.mirror(name), forges.get(name))
            for name, settings in config.repositories.items()
        }
        bases = {
            name: BaseMirrors(settings, folder.mirror(f".bases/{name}"))
            for name, settings in config.repositories.items()
        }
        renderer = RenderPipeline(config, providers, rendering, bases)

        async def review_objection(stack: Stack, plan: Plan) -> str | None:
            if reporter := reporters.get(stack.repository):
                return await reporter.pull_requests.gate.objection(stack, plan)
            return "the repository has no forge, or no token for it, to review a plan on"

        engine = Engine(
            config,
            database,
            providers,
            renderer,
            sources={**mirrors, **(in_place_of or {})},
            logs={name: CommitLog(mirror) for name, mirror in mirrors.items()},
            forges=forges,
            review_objection=review_objection,
        )
        facade = Facade.of(engine)
        reporters = {n: _reporter(n, forges[n], mirrors[n], facade, database) for n in forges}
        for parts in (mirrors, bases, providers):
            for part in parts.values():
                closing.push_async_callback(part.close)
        closing.push_async_callback(_close_together, reporters.values())
        updater = Updater(
            facade,
            database,
            {n: Repository(n, m, Branches(m), forges.get(n)) for n, m in mirrors.items()},
            lambda subject, problem: observability.raise_alert(subject, problem),
        )
        for name, reporter in reporters.items():
            reporter.on_listed.append(partial(updater.note_open_pull_requests, name))
        observability: Observability = Observability(
            facade,
            database,
            lambda: sum(d.outbox.backlog for d in reporters.values()),
            {name: target.settings for name, target in loaded.targets.items()},
            updater,
        )
        for closable in (observability, engine):
            closing.push_async_callback(closable.close)
        closing.push_async_callback(updater.step_down)
        await engine.open(writes=writes, is_offline=is_offline)
        handover = handover or Handover()
        for stack, former_pass in handover.passes:
            engine.worker.queue.hold_back(stack, former_pass)
            progress = engine.status_cache.progress
            progress[stack] = "finishing a pass under the former settings"
            former_pass.add_done_callback(partial(progress.pop, stack))  # The task is its default.
        for reporter in reporters.values():
            await reporter.open()
        await observability.open(writes=writes)
        agent = Agent(
            engine, facade, folder, token, contexts, reporters, database, observability, updater
        )
        yield await _take_part(agent, leaving, handover, serves=serves) if writes else agent


async def _take_part(
    agent: Agent, closing: AsyncExitStack, handover: Handover, *, serves: bool
) -> Agent:
    """Joins the replicas, of which the oldest leads. A single agent leads at once."""
    reporters = agent.reporters.values()
    leader_work: list[LeaderWork] = [*reporters, agent.observability, agent.updater]
    if not agent.database.is_shared:
        for work in leader_work:
            await work.lead()
        return agent

    async def reread(topic: str) -> None:
        if topic == requests.TOPIC:
            agent.updater.note_requests()
        for reporter in reporters:
            stores = (reporter.pull_requests.records, reporter.merges, reporter.environments)
            if topic in (store.topic for store in stores):
                await reporter.open()

    replica = Replica(
        agent.facade,
        Replication(agent.engine),
        agent.database,
        leader_work=leader_work,
        on_topic=reread,
    )
    closing.push_async_callback(replica.close)
    await replica.join(serves=serves, former=handover.member)
    return replace(agent, replica=replica)


def _forges(config: Config) -> dict[str, Forge]:
    """By repository, for those that have a forge and credentials for it."""
    forges = {}
    for name, settings in config.repositories.items():
        if locate_forge(settings.url, settings.forge):
            from gitsync.forges import connect

            if forge := connect(settings):
                forges[name] = forge
    return forges


def _reporter(
    repository: str, forge: Forge, mirror: Mirror, facade: Facade, database: Database
) -> "ForgeReporter":
    from gitsync.review.context import ForgeContext
    from gitsync.review.reporter import ForgeReporter

    return ForgeReporter(
        ForgeContext(repository, forge, mirror, Branches(mirror), facade, database)
    )


async def _close_together(reporters: Iterable["ForgeReporter"]) -> None:
    """So that a forge that hangs does not delay another's last statuses."""
    results = await asyncio.gather(*(r.close() for r in reporters), return_exceptions=True)
    for error in filter(None, results):
        raise error


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"
