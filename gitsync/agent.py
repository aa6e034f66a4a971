"""The one place that wires the parts together."""

import asyncio
import getpass
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gitsync.config.forge import has_credentials, locate_forge
from gitsync.config.load import Loaded
from gitsync.config.schema import Stack, TokenSettings
from gitsync.config.values import Secret
from gitsync.engine.engine import Engine
from gitsync.engine.ports import Source
from gitsync.guards.danger import data_loss, mass_deletion, other_owners
from gitsync.guards.guard import Guard
from gitsync.guards.manual import manual_approval
from gitsync.insight.insight import Insight
from gitsync.model.change import Cause
from gitsync.model.plan import Plan, Ruling, Verdict
from gitsync.model.provider import Context
from gitsync.render.expressions import Expressions
from gitsync.render.renderer import Renderer
from gitsync.rules.rulebook import Rulebook
from gitsync.source.bases import RemoteBases
from gitsync.source.folder import folder_snapshot
from gitsync.source.log import Log
from gitsync.source.mirror import Mirror
from gitsync.store.database import Database
from gitsync.store.shelf import DatabaseShelf
from gitsync.system.state_folder import StateFolder

if TYPE_CHECKING:
    from fastapi import FastAPI

    from gitsync.replicas.replica import Replica
    from gitsync.review.desk import Desk

GUARDS = (mass_deletion, data_loss, other_owners, manual_approval)


@dataclass(frozen=True)
class Agent:
    engine: Engine
    folder: StateFolder
    token: str  # The operator token of the state folder.
    contexts: dict[str, Context]
    desks: dict[str, "Desk"]  # By repository, for those that have a forge.
    database: Database
    rulebook: Rulebook
    insight: Insight
    replica: "Replica | None" = None

    def app(self, *, in_process: bool) -> "FastAPI":
        from gitsync.server.app import create_app

        name = _user() if in_process else "operator"
        own = TokenSettings(name=name, token=Secret(text=self.token), role="operator")
        tokens = [own, *self.engine.config.tokens]
        app = create_app(self.engine, tokens, self.desks, folder_snapshot if in_process else None)
        app.state.database, app.state.insight = self.database, self.insight
        app.state.rulebook = self.rulebook
        return app


@asynccontextmanager
async def opened(
    loaded: Loaded,
    *,
    writes: bool,
    serves: bool = False,
    in_place_of: Mapping[str, Source] | None = None,
) -> AsyncIterator[Agent]:
    """With `writes` it holds the state folder, which one process can at a time.

    `in_place_of` stands in for repositories, by name. No forge hears of such work.
    """
    config, folder = loaded.config, StateFolder(loaded.config.state)
    async with AsyncExitStack() as closing:
        if writes:
            closing.enter_context(folder.held())
        address, key = (one.reveal() if one else None for one in (config.database, config.key))
        database = await asyncio.to_thread(Database, folder, address, key)
        closing.callback(database.close)
        leaving = await closing.enter_async_context(AsyncExitStack())  # After all that writes.
        with folder.setting_up():
            token = folder.secret(folder.token_file)
        vault = database.vault
        rendering = Context(
            "", database.store_id, folder.renders, vault.digest, vault.seal, vault.unseal
        )
        if database.is_shared:
            rendering = replace(rendering, shared=DatabaseShelf(database, folder.path))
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
        providers = {
            name: target.provider(target.settings, contexts[name])
            for name, target in loaded.targets.items()
        }
        mirrors = {
            name: Mirror(name, settings, folder.mirror(name))
            for name, settings in config.repositories.items()
        }
        bases = {
            name: RemoteBases(settings, folder.mirror(f".bases/{name}"))
            for name, settings in config.repositories.items()
        }
        renderer = Renderer(config, providers, rendering, bases)
        guards: list[Guard] = [*GUARDS]
        sources: dict[str, Source] = {**mirrors, **(in_place_of or {})}
        engine = Engine(config, database, sources, providers, renderer, Expressions(), guards)
        desks = {} if in_place_of else _desks(engine, database, mirrors)
        engine.sources.logs |= {name: Log(mirror) for name, mirror in mirrors.items()}
        engine.gates.statuses.forges |= {name: desk.forge for name, desk in desks.items()}
        guards.append(_reviewed_approval(desks))
        for parts in (mirrors, bases, providers, desks):
            for part in parts.values():
                closing.push_async_callback(part.close)
        rulebook = Rulebook(engine)
        insight = Insight(
            engine,
            database,
            lambda: sum(d.outbox.backlog for d in desks.values()),
            {name: target.settings for name, target in loaded.targets.items()},
        )
        for closable in (insight, rulebook, engine):
            closing.push_async_callback(closable.close)
        await engine.open(writes=writes)
        for desk in desks.values():
            await desk.open()
        await insight.open(writes=writes)
        agent = Agent(engine, folder, token, contexts, desks, database, rulebook, insight)
        yield await _take_part(agent, leaving, serves=serves) if writes else agent


async def _take_part(agent: Agent, closing: AsyncExitStack, *, serves: bool) -> Agent:
    """Alone it speaks for itself. Among replicas, the oldest speaks."""
    desks, insight = agent.desks.values(), agent.insight
    leaders = [*(desk.lead for desk in desks), insight.lead]
    if not agent.database.is_shared:
        for lead in leaders:
            await lead()
        return agent
    from gitsync.replicas.replica import Replica

    async def reread(beacon: str) -> None:
        for desk in desks:
            if beacon == desk.pull_requests.records.beacon:
                await desk.open()

    replica = Replica(agent.engine, agent.database)
    replica.on_lead, replica.on_beacon = [*leaders], [reread]
    replica.on_lapse = [*(desk.fall_silent for desk in desks), insight.step_down]
    closing.push_async_callback(replica.close)
    await replica.join(serves=serves)
    return replace(agent, replica=replica)


def _desks(engine: Engine, database: Database, mirrors: dict[str, Mirror]) -> dict[str, "Desk"]:
    desks = {}
    for name, settings in engine.config.repositories.items():
        if locate_forge(settings.url, settings.forge) and has_credentials(
            settings.token, settings.forge
        ):
            from gitsync.forges import connect
            from gitsync.review.desk import Desk
            from gitsync.review.site import Site
            from gitsync.source.branches import Branches

            forge, mirror = connect(settings), mirrors[name]
            assert forge
            mirror.git.ask_forge = forge.git_credentials
            desks[name] = Desk(Site(name, forge, mirror, Branches(mirror), engine, database))
    return desks


def _reviewed_approval(desks: dict[str, "Desk"]) -> Guard:
    async def guard(stack: Stack, plan: Plan) -> list[Verdict]:
        only_repairs = all(change.cause is Cause.DRIFT for change in plan.changes)
        if stack.settings.approval != "reviewed" or only_repairs or plan.is_rollback:
            return []
        desk = desks.get(stack.repository)
        reason = (
            await desk.pull_requests.guard.objection(stack, plan)
            if desk
            else "the repository has no forge, or no token for it, to review a plan on"
        )
        return [Verdict(Ruling.HOLD, "reviewed", f"{reason} (`approval: reviewed`)")] * bool(reason)

    return guard


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return "operator"
