"""The stored environments of one repository, which every replica hands to its engine."""

import asyncio
from collections.abc import Callable

from gitsync.discovery.desired import FetchedEnvironment
from gitsync.model.environments import Environment
from gitsync.model.errors import GitsyncError
from gitsync.model.snapshot import Snapshot
from gitsync.review.context import ForgeContext
from gitsync.store.forge_records import ForgeRecords
from gitsync.system.tasks import wait_at_most
from gitsync.system.work_queue import WorkQueue

_FIRST_READ_SECONDS = 1.0


class EnvironmentRecords:
    """An environment keeps its former commit until this process has fetched the new one."""

    def __init__(self, context: ForgeContext) -> None:
        self.problems: dict[str, str] = {}  # By commit: why it could not be fetched.
        self.on_change: list[Callable[[], None]] = []
        self._context = context
        self._stored = ForgeRecords(
            context.database, context.repository, "environment", Environment
        )
        self.topic = self._stored.topic = f"environments {context.repository}"
        self._snapshots: dict[str, Snapshot] = {}  # By commit.
        self._published: dict[str, FetchedEnvironment] = {}
        self._publishing = asyncio.Lock()
        self._fetches: WorkQueue[str] = WorkQueue(
            "fetch a preview's commit", self._fetch, on_done=self._note_fetched
        )
        self._updates: WorkQueue[str] = WorkQueue("update the previews", self._publish)
        self._has_fetched = asyncio.Event()
        self._is_open = False
        context.facade.events.on_fetch(self._on_fetch)

    async def open(self, *, writes: bool) -> None:
        await self._stored.load(writes=writes)
        self._refresh()
        if self._stored.all and not self._is_open:  # So that a single command knows them too.
            if not self._fetches.is_empty:
                await wait_at_most(self._has_fetched, _FIRST_READ_SECONDS)
            await self._publish(self._context.repository)
        self._is_open = True

    async def close(self) -> None:
        await self._fetches.close()
        await self._updates.close()

    @property
    def all(self) -> list[Environment]:
        return list(self._stored.all.values())

    def get(self, rule: str, number: int) -> Environment | None:
        return self._stored.all.get(_key(rule, number))

    def is_published(self, environment: Environment) -> bool:
        """Whether this process's desired state has it as it is now."""
        fetched = self._published.get(_key(environment.rule.name, environment.number))
        return fetched is not None and fetched.environment == environment

    async def save(self, environment: Environment) -> None:
        await self._store(_key(environment.rule.name, environment.number), environment)

    async def forget(self, environment: Environment) -> None:
        await self._store(_key(environment.rule.name, environment.number), None)

    async def _store(self, key: str, environment: Environment | None) -> None:
        # The engine gets only what is durable, or a crash could bring back what it has removed.
        async with self._publishing:
            await self._stored.save({key: environment})
        self._refresh()

    def _on_fetch(self, repository: str) -> None:
        for commit in self.problems if repository == self._context.repository else ():
            self._fetches.add(commit)

    def _note_fetched(self) -> None:
        if self._fetches.is_empty:
            self._has_fetched.set()

    def _refresh(self) -> None:
        wanted = {environment.commit for environment in self.all if not environment.ended}
        for kept in (self._snapshots, self.problems):
            for commit in kept.keys() - wanted:
                del kept[commit]
        for commit in wanted - self._snapshots.keys():
            if self._fetches.is_idle(commit):
                self._fetches.add(commit)
        self._updates.add(self._context.repository)

    async def _fetch(self, commit: str) -> None:
        branches = self._context.branches
        environment = next((e for e in self.all if e.commit == commit and not e.ended), None)
        if environment is None or commit in self._snapshots:
            return
        try:
            if not branches.tips:  # As at each start. `_on_fetch` has it tried again.
                self.problems[commit] = "its repository has not been fetched yet"
                return
            await branches.fetch_head(commit, environment.head_ref, environment.head_url)
            self._snapshots[commit] = await self._context.mirror.snapshot(commit)
            self.problems.pop(commit, None)
        except GitsyncError as error:
            self.problems[commit] = str(error)
            raise
        finally:
            self._updates.add(self._context.repository)

    async def _publish(self, repository: str) -> None:
        async with self._publishing:
            ready = {}
            for key, environment in self._stored.all.items():
                snapshot = None if environment.ended else self._snapshots.get(environment.commit)
                if environment.ended or snapshot:
                    ready[key] = FetchedEnvironment(environment, snapshot)
                elif key in self._published:
                    ready[key] = self._published[key]
            if ready != self._published:
                await self._context.facade.repositories.set_environments(repository, ready.values())
                self._published = ready
        for tell in self.on_change:
            tell()


def _key(rule: str, number: int) -> str:
    return f"{rule} {number}"
