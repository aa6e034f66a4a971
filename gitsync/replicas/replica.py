"""One replica: it joins, follows what the others store, and leaves or lapses."""

import asyncio
import contextlib
import json
import os
import socket
import time
from collections.abc import Awaitable, Callable, Sequence
from secrets import token_hex
from typing import Protocol

import structlog

from gitsync.commands.facade import Facade
from gitsync.commands.replication import Replication
from gitsync.model.errors import GitsyncError
from gitsync.replicas.forwarding import ForwardedCommands
from gitsync.replicas.heartbeat import LEASE_SECONDS, Heartbeat
from gitsync.replicas.sharding import Sharding
from gitsync.store.database import Database
from gitsync.store.replicas import GroupRow, Replicas, SharedState, StackRow
from gitsync.system.tasks import cancel_all, wait_at_most

log = structlog.get_logger()

_TICK_SECONDS = 1.0  # NOTIFY only wakes: whatever it misses is found this much later.
_DEBOUNCE_SECONDS = 0.02
_LEAVING_SECONDS = 3.0
# The topic with each target's type, as the agent has them that last started or reloaded.
_TARGETS = "targets"


class LeaderWork(Protocol):
    """What only the leading replica does: reporting to a forge, sending alerts, or updates."""

    async def lead(self) -> None: ...

    async def step_down(self) -> None: ...


class Replica:
    def __init__(
        self,
        facade: Facade,
        replication: Replication,
        database: Database,
        *,
        leader_work: Sequence[LeaderWork],
        on_topic: Callable[[str], Awaitable[None]],
    ) -> None:
        self.lapsed = asyncio.Event()
        self.leads = False  # The oldest replica does.
        self._leader_work = leader_work
        self._on_topic = on_topic
        self._facade = facade
        self._replication = replication
        self._database = database
        self._table = Replicas(database)
        self._woken = asyncio.Event()
        self._snapshot: str | None = None
        self._has_handed_over = False
        self._groups: dict[str, GroupRow] = {}
        self._group_of: dict[str, str] = {}  # By stack that another replica fast-forwards.
        self._topics: dict[str, str] | None = None
        self._renewing: list[asyncio.Task[None]] = []  # The heartbeat, once it has joined.
        self._following: list[asyncio.Task[None]] = []

    async def join(self, *, serves: bool, former: int | None = None) -> None:
        facade, name = self._facade, f"{socket.gethostname()}/{os.getpid()}"
        if serves:
            types = {target: settings.type for target, settings in facade.config.targets.items()}
            await self._table.publish(_TARGETS, json.dumps(types))
        joined = time.monotonic()
        self._me = await self._table.join(name, serves, LEASE_SECONDS, former)
        heartbeat = self._heartbeat = Heartbeat(self._database, self._me, joined)
        self._forwarded = ForwardedCommands(
            facade, self._replication, self._table, self._me, self._woken.set
        )
        self._sharding = Sharding(
            facade, self._replication, self._table, self._me, heartbeat, self._forwarded
        )
        self._replication.share_stacks(self._sharding, self._sharding.gate_moves)
        facade.events.on_fetch_request(
            lambda repository: self._publish_fetch(repository, token_hex(8))
        )
        facade.events.on_repository_change(
            lambda repository: self._publish_fetch(repository, self._tips_of(repository))
        )
        self._renewing.append(asyncio.create_task(self._keep_alive(heartbeat)))
        await self._catch_up()
        self._following += map(asyncio.create_task, (self._follow(), self._listen()))
        log.info("joined the replicas", replica=self._me)

    async def hand_over(self) -> int | None:
        """Leaves its membership to this process's next agent, unless that has lapsed.

        Its heartbeat goes on, for the passes that it still has under way.
        """
        self._has_handed_over = True
        await cancel_all(self._following)
        return None if self._heartbeat.has_lapsed else self._me

    async def close(self) -> None:
        """Leaves, so that its stacks are free at once. Call it after the last write."""
        await cancel_all([*self._renewing, *self._following])
        if self._renewing and not (self.lapsed.is_set() or self._has_handed_over):
            with contextlib.suppress(GitsyncError, TimeoutError):
                async with asyncio.timeout(_LEAVING_SECONDS):
                    await self._table.leave(self._me)

    async def _keep_alive(self, heartbeat: Heartbeat) -> None:
        await heartbeat.run()
        self._replication.abort()
        log.error("the database has not answered, so this replica stops writing", replica=self._me)
        try:
            await asyncio.gather(*(work.step_down() for work in self._leader_work))
        finally:
            self.lapsed.set()

    async def _follow(self) -> None:
        while not self.lapsed.is_set():
            if await wait_at_most(self._woken, _TICK_SECONDS):
                await asyncio.sleep(_DEBOUNCE_SECONDS)
            self._woken.clear()
            try:
                await self._catch_up()
            except Exception as error:
                is_our_fault = not isinstance(error, GitsyncError)
                log.warning("cannot follow the replicas", error=str(error), exc_info=is_our_fault)

    async def _listen(self) -> None:
        while True:
            with contextlib.suppress(GitsyncError):
                await self._table.listen(self._woken.set, self._sharding.log_relay.receive)
            await asyncio.sleep(_TICK_SECONDS)

    async def _catch_up(self) -> None:
        shared = await self._table.read(self._snapshot)
        self._snapshot = shared.snapshot
        self._sharding.note_members(shared.members, json.loads(shared.topics.get(_TARGETS, "{}")))
        for name, row in shared.stacks.items():
            self._adopt(name, row)
        self._follow_groups(shared)
        self._forwarded.note(shared.commands)
        await self._handle_topics(shared)
        if self._replication.is_stopping:
            return
        await self._sharding.settle()
        self._forwarded.serve()
        if not self.leads and [member.id for member in shared.members[:1]] == [self._me]:
            for work in self._leader_work:
                await work.lead()
            self.leads = True

    def _adopt(self, name: str, row: StackRow) -> None:
        sharding = self._sharding
        sharding.holders[name], lease = row.holder, sharding.held.get(name)
        if lease and row.epoch > lease.epoch:  # Someone has had it forgotten.
            sharding.drop(name)
        self._replication.note_steering(name, row.stored, is_ours=name in sharding.held)
        self._group_of.pop(name, None)
        if name not in sharding.held:
            self._replication.note_state(name, row.stored, has_holder=sharding.has_holder(name))
            if row.revision_group:
                self._group_of[name] = row.revision_group

    def _follow_groups(self, shared: SharedState) -> None:
        """Moves the stacks that others have fast-forwarded. A row just read is newer than that."""
        known, self._groups = self._groups, shared.revision_groups
        for group, row in self._groups.items():
            if row != known.get(group):
                members = {name for name, its in self._group_of.items() if its == group}
                members -= shared.stacks.keys() | self._sharding.held.keys()
                self._replication.note_fast_forward(members, row.revision)

    async def _handle_topics(self, shared: SharedState) -> None:
        """Acts on each topic that another replica has changed: it fetches, or rereads records.

        The first time, all records are reread, as they may have changed since the start.
        """
        known = self._topics
        for name, value in shared.topics.items():
            if name == _TARGETS or (known is not None and known.get(name) == value):
                continue
            kind, _, repository = name.partition(" ")
            if kind != "fetch":
                await self._on_topic(name)
            elif known is not None and self._lacks(repository, value):
                self._facade.repositories.request_fetch(repository, tell_replicas=False)
        self._topics = shared.topics  # Only now, so that what could not be read is read again.

    def _lacks(self, repository: str, tips: str) -> bool:
        """Whether another replica has fetched other commits than this one."""
        return repository in self._facade.config.repositories and tips != self._tips_of(repository)

    def _tips_of(self, repository: str) -> str:
        """The repository's commits as text, equal on replicas that have fetched the same."""
        desired = self._facade.stacks.desired_state.permanent.values()
        tips = {
            wanted.revision or "" for wanted in desired if wanted.stack.repository == repository
        }
        return " ".join(sorted(tips))

    def _publish_fetch(self, repository: str, value: str) -> None:
        async def publish() -> None:
            with contextlib.suppress(GitsyncError):  # The others poll, too.
                await self._table.publish(f"fetch {repository}", value)

        self._replication.spawn(publish())
