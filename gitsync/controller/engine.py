"""The loop as a whole: it starts, turns commits into queued stacks, and stops."""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from typing import Any

import structlog

from gitsync.config.schema import Config
from gitsync.controller.fast_forward import FastForward
from gitsync.controller.previews import Previews
from gitsync.controller.worker import Worker
from gitsync.discovery.renders import RenderCache
from gitsync.discovery.sources import Source, Sources
from gitsync.gates.forecast import Forecaster
from gitsync.gates.gate import Gatekeeper
from gitsync.gates.promotion import PromotionGate
from gitsync.gates.registry import built_in_gates
from gitsync.gates.reviewed import ReviewObjection
from gitsync.gates.statuses import ForgeStatuses
from gitsync.model.forge import Forge
from gitsync.model.provider import Access, Provider, Watchable
from gitsync.model.status import State
from gitsync.model.triggers import ReconcileRequest, Trigger
from gitsync.plan.claims import ClaimsCache
from gitsync.plan.declarations import Declarations
from gitsync.plan.planner import Planner
from gitsync.plan.targets import Targets
from gitsync.render.expressions import Expressions
from gitsync.render.pipeline import RenderPipeline
from gitsync.rules.health_rules import HealthRules
from gitsync.rules.policies.gate import PolicyGate
from gitsync.source.log import CommitLog
from gitsync.status.cache import StatusCache
from gitsync.store.database import Database
from gitsync.store.history import History
from gitsync.store.stacks import Stacks
from gitsync.system.tasks import cancel_all

log = structlog.get_logger()

_FIRST_FETCH_SECONDS = 5.0  # Then the mirror is enforced as it is, until the remote answers.
_URGENT_STACKS = 8  # A commit that changes more is bulk work.
_GRACE_SECONDS = 20.0


class Engine:
    def __init__(
        self,
        config: Config,
        database: Database,
        providers: Mapping[str, Provider],
        renderer: RenderPipeline,
        *,
        sources: Mapping[str, Source],
        logs: Mapping[str, CommitLog],
        forges: Mapping[str, Forge],
        review_objection: ReviewObjection,
    ) -> None:
        """`providers` are by target. `sources`, `logs` and `forges` are by repository."""
        expressions = Expressions()
        targets = Targets(providers, HealthRules(config.health_rules))
        renders = RenderCache(renderer, expressions, database.vault.digest)
        declarations = Declarations(targets, expressions)
        claims_cache = ClaimsCache(targets, renders, declarations)
        self.config = config
        self.store = Stacks(database)
        self.store.other_names = targets.other_names
        self.status_cache = StatusCache()
        self.history = History(database, config.history, self.status_cache.merged.by_commit)
        self.planner = Planner(
            targets, renders, declarations, claims_cache, expressions, self.store
        )
        self.sources = Sources(config, sources, logs, self.status_cache, renders, providers)
        self.forge_statuses = ForgeStatuses(forges, lambda stack: self.worker.wake(stack))
        promotion = PromotionGate(
            config, self.planner, self.sources, self.status_cache, self.forge_statuses
        )
        self.policies = PolicyGate(self.planner, self.sources)
        gates = built_in_gates(
            config,
            self.planner,
            self.sources,
            self.status_cache,
            promotion,
            self.policies,
            review_objection,
        )
        forecaster = Forecaster(
            config,
            self.planner,
            self.policies.reads_forecast,
            self.spawn,
            lambda stack: self.worker.wake(stack),
        )
        self.gatekeeper = Gatekeeper(self.planner, gates, self.policies.mark, forecaster)
        self.previews = Previews(config, self.gatekeeper, self.sources, self.status_cache)
        self.worker = Worker(
            config,
            self.gatekeeper,
            promotion,
            self.sources,
            self.status_cache,
            self.history,
            self.spawn,
        )
        self._fast_forward = FastForward(
            config, self.gatekeeper, self.sources, self.status_cache, self.worker
        )
        self.is_following = False
        self.is_stateless = False  # It never writes, and no stack has had a pass: as in CI.
        self._tasks: set[asyncio.Task[None]] = set()
        self._followers: list[asyncio.Task[None]] = []
        self._bulk: dict[str, set[str]] = {}  # By repository: what its large commits have in line.
        self.sources.on_fetch.append(lambda name: self.spawn(self.forge_statuses.refresh(name)))

    async def open(self, *, writes: bool, is_offline: bool = False) -> None:
        """Reads the store. Nothing is fetched or applied until `follow` or a command asks."""
        looking = Access.OFFLINE if is_offline else Access.PREVIEW
        self.sources.access = Access.APPLY if writes else looking
        self.status_cache.load(await self.store.all())
        self.is_stateless = not (writes or self.status_cache.states)
        for name, state in self.status_cache.states.items():
            self.config.publish(name, state.applied.outputs)
        for provider in self.planner.targets.providers.values():
            if writes and isinstance(provider, Watchable):
                provider.watch(self.worker)

    async def follow(self) -> None:
        """Starts the loop: from now on commits, drift and the timer each lead to a pass."""
        self.worker.is_unattended = self.sources.is_unattended = True
        await asyncio.gather(*map(self._first_read, self.sources.in_use))
        self.sources.on_change.append(lambda name: self.spawn(self._queue_commit(name)))
        self.sources.on_environments.append(self._queue_environments)
        reconcile_request = ReconcileRequest.of(Trigger.START, fresh_since=time.monotonic())
        for name in self.sources.desired_state.stacks:
            self.worker.queue.add(name, reconcile_request)
        for repository in self.sources.in_use:
            self._followers.append(self.spawn(self.sources.follow(repository)))
        self.is_following = True

    @property
    def has_crashed(self) -> bool:
        return self.is_following and any(follower.done() for follower in self._followers)

    def retry_unsynced(self) -> None:
        """For when a key or a certificate has changed, which may be what they lacked."""
        for repository in self.sources.problems:
            self.sources.request_fetch(repository)
        request = ReconcileRequest.of(Trigger.RETRY, fresh_since=time.monotonic())
        for name, state in self.status_cache.states.items():
            if state.outcome.state is not State.SYNCED:
                self.worker.queue.add(name, request)

    async def stop(self) -> None:
        """Starts no further fetch, pass or write."""
        self.is_following = False
        self.worker.queue.shut_down()
        await cancel_all(self._tasks)

    async def close(self, grace: float = _GRACE_SECONDS) -> None:
        await self.stop()
        await self.worker.queue.close(grace)
        self.worker.checks.close()  # A last pass may have begun some.
        await self.planner.claims_cache.close()
        await self.sources.close()

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """Runs until done, or until the engine closes."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("a background task crashed", exc_info=error)

    async def _first_read(self, repository: str) -> None:
        fetching = self.spawn(self.sources.refresh(repository))
        await asyncio.wait([fetching], timeout=_FIRST_FETCH_SECONDS)
        if not fetching.done():
            await self.sources.read(repository, "the first fetch has not finished yet")

    async def _queue_commit(self, repository: str) -> None:
        """The stacks that changed go first. The rest are fast-forwarded, or have a short pass."""
        queue, renders = self.worker.queue, self.planner.renders
        desired_state = self.sources.desired_state
        ours = [
            w
            for w in desired_state.permanent.values()
            if w.stack.repository == repository or w.stack.parent
            if self.worker.leases.is_assigned(w.stack.name)
        ]
        changed = await asyncio.to_thread(
            lambda: {desired.stack.name for desired in ours if not renders.is_unchanged(desired)}
        )
        bulk = self._bulk[repository] = self._bulk_among(changed, self._bulk.get(repository, set()))
        for name in sorted(changed - bulk):
            queue.add(name, ReconcileRequest.of(Trigger.COMMIT, urgent=True))
        reconcile_request = ReconcileRequest.of(Trigger.COMMIT)
        for name in sorted(bulk):
            queue.add(name, reconcile_request)
        unchanged = [desired for desired in ours if desired.stack.name not in changed]
        settled: set[str] = set()
        try:
            settled = await self._fast_forward.run(repository, unchanged, desired_state)
        finally:  # A fault of ours must not make a stack miss the commit.
            for desired in unchanged:
                if desired.stack.name not in settled:
                    queue.add(desired.stack.name, reconcile_request)

    def _queue_environments(self) -> None:
        """They are never urgent, as an urgent pass pauses the bulk work of other stacks."""
        for name, desired in self.sources.desired_state.stacks.items():
            if desired.stack.pull_request:
                self.worker.queue.add(name, ReconcileRequest.of(Trigger.COMMIT))

    def _bulk_among(self, changed: set[str], earlier: set[str]) -> set[str]:
        """A commit is not large for what an earlier one has in line, or another replica renders."""
        worker = self.worker
        theirs = set(filter(worker.leases.is_elsewhere, changed & self.status_cache.states.keys()))
        bulk = theirs | {name for name in earlier & changed if not worker.queue.is_idle(name)}
        return changed if len(changed - bulk) > _URGENT_STACKS else bulk
