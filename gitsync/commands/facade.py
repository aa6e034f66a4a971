"""All that code outside the engine may ask of it, grouped by subject."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from gitsync.commands.audit import Audit
from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.commands.events import EngineEvents
from gitsync.commands.graph import GraphBuilder
from gitsync.commands.inspection import Inspection
from gitsync.commands.loop import Loop
from gitsync.commands.planning import PlanPreviews
from gitsync.commands.repositories import Repositories
from gitsync.commands.resources import ResourceList
from gitsync.commands.stacks import RunHistory, StackList
from gitsync.commands.versions import Versions
from gitsync.config.schema import Config
from gitsync.controller.engine import Engine
from gitsync.status.merged import MergedPullRequests


@dataclass(frozen=True)
class Facade:
    """Only `commands` writes to a target. Replicas also get a `Replication`."""

    config: Config
    stacks: StackList
    history: RunHistory
    merged: MergedPullRequests
    resources: ResourceList
    inspection: Inspection
    repositories: Repositories
    planning: PlanPreviews
    versions: Versions
    loop: Loop
    events: EngineEvents
    commands: Callable[[Caller], Commands]
    graphs: Callable[[Caller], GraphBuilder]
    audits: Callable[[Caller], Audit]

    @classmethod
    def of(cls, engine: Engine) -> "Facade":
        return cls(
            config=engine.config,
            stacks=StackList(engine),
            history=engine.history,
            merged=engine.status_cache.merged,
            resources=ResourceList(engine),
            inspection=Inspection(engine),
            repositories=Repositories(engine),
            planning=PlanPreviews(engine),
            versions=Versions(engine),
            loop=Loop(engine),
            events=EngineEvents(engine),
            commands=partial(Commands, engine),
            graphs=partial(GraphBuilder, engine),
            audits=partial(Audit, engine),
        )
