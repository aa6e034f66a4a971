"""Takes and gives up the stacks that are assigned to this replica. Leases prevent any overlap."""

import asyncio
import time
from collections.abc import AsyncGenerator, Mapping, Sequence

from gitsync.commands.facade import Facade
from gitsync.commands.replication import Leases, Replication, Schedule
from gitsync.discovery.desired import DesiredState
from gitsync.model.inspection import LogLine, LogQuery
from gitsync.model.plan import Ruling, Verdict
from gitsync.model.provider import Access
from gitsync.model.status import StackStatus
from gitsync.model.triggers import ReconcileRequest
from gitsync.replicas.assignment import Assignment
from gitsync.replicas.forwarding import ForwardedCommands
from gitsync.replicas.heartbeat import Heartbeat
from gitsync.replicas.log_relay import LogRelay
from gitsync.store.replicas import Member, Replicas
from gitsync.store.stacks import Lease, Stacks

_FETCH_SECONDS = 3.0
UNHELD_SECONDS = 15.0  # Longer than a stack takes to pass to a replica that is starting.
_MOVE_RETRY_SECONDS = 5.0


class Sharding(Leases):
    def __init__(
        self,
        facade: Facade,
        replication: Replication,
        table: Replicas,
        member: int,
        heartbeat: Heartbeat,
        commands: ForwardedCommands,
    ) -> None:
        super().__init__(Stacks(table.database))
        self.holders: dict[str, int | None] = {}
        self.log_relay = LogRelay(facade, replication, table, lambda name: name in self.held)
        self._facade = facade
        self._replication = replication
        self._table = table
        self._me = member
        self._heartbeat = heartbeat
        self._forwarded = commands
        self._live: set[int] = {member}
        self._agents: set[int] = {member}
        self._assignment = Assignment({}, self._agents)
        self._share: tuple[DesiredState | None, Assignment | None, set[str]] = (None, None, set())
        self._claimed_at: dict[str, float] = {}
        self._unheld_since: dict[str, float] = {}
        self._claiming = asyncio.Lock()

    @property
    def have_lapsed(self) -> bool:
        return self._heartbeat.has_lapsed

    async def of(self, name: str) -> Lease | None:
        if self.have_lapsed or name not in self._mine():
            return None
        if name not in self.held:
            await self._claim([name])
        return self.held.get(name)

    async def is_behind(self, name: str) -> bool:
        repositories = self._facade.repositories
        desired = self._facade.stacks.desired.get(name)
        if name not in self._claimed_at or desired is None:
            return False
        repository, claimed = desired.stack.repository, self._claimed_at[name]
        if await self._replication.stored_revision(name) not in (None, desired.revision):
            if repositories.fetched_at(repository) < claimed:
                fetching = self._replication.spawn(repositories.fetch(repository))
                await asyncio.wait([fetching], timeout=_FETCH_SECONDS)
            if repositories.fetched_at(repository) < claimed:
                return True
        self._claimed_at.pop(name, None)
        return False

    def is_assigned(self, name: str) -> bool:
        return name in self._mine()

    def is_elsewhere(self, name: str) -> bool:
        return name not in self.held or name not in self._mine()

    async def ask_holders(
        self, names: Sequence[str], reconcile_request: ReconcileRequest, wait: bool
    ) -> list[StackStatus]:
        return await self._forwarded.ask(names, reconcile_request, wait) if names else []

    def holders_logs(self, query: LogQuery) -> AsyncGenerator[LogLine] | None:
        is_others = query.stack not in self.held and self.has_holder(query.stack)
        return self.log_relay.from_holder(query) if is_others else None

    def note_members(self, members: Sequence[Member], target_types: Mapping[str, str]) -> None:
        """Notes who is alive. A one-off command takes stacks only while there is no agent."""
        self._live = {member.id for member in members}
        self._agents = {member.id for member in members if member.serves} or {self._me}
        former = self._assignment
        if former.members != self._agents or former.target_types != target_types:
            self._assignment = Assignment(target_types, self._agents)

    def has_holder(self, name: str) -> bool:
        """Whether a replica that is alive holds the stack."""
        return self.holders.get(name) in self._live

    async def settle(self) -> None:
        """Gives up what is no longer ours, between its passes, and takes what has come free."""
        loop, mine = self._facade.loop, self._mine()
        running = loop.running_passes
        going = [lease for n, lease in self.held.items() if n not in mine and n not in running]
        for lease in going:
            self.drop(lease.stack)
        if going:
            await self._release(going)
            self._replication.spawn(self._replication.stop_watching_unused_targets())
        if loop.is_running:  # Also those left from before a reload, if only to release them.
            desired = mine | {name for name, holder in self.holders.items() if holder == self._me}
        else:
            desired = mine & self._forwarded.awaited
        others = self._live - {self._me}
        free = [
            name
            for name in desired - self.held.keys()
            if self.holders.get(name) not in others and not self._replication.is_held_back(name)
        ]
        for name in await self._claim(free) if free else ():
            self._replication.take_over(name, self._claimed_at.get(name))
        if loop.is_running:
            self._note_unheld()

    def drop(self, name: str) -> None:
        self.held.pop(name, None)
        self._claimed_at.pop(name, None)
        self._replication.hand_over(name)

    async def gate_moves(self, schedule: Schedule) -> list[Verdict]:
        """A resource moves only once both replicas have the commit, or one could undo the move."""
        request, verdicts = schedule.request, []
        if request.access is not Access.APPLY:
            return []
        stacks = request.desired_state.stacks
        owners = {row.stack for row in schedule.inventory_diff.incoming.values()}
        for owner in owners & stacks.keys():
            seen = await self._replication.stored_revision(owner)
            if owner not in self.held and seen != stacks[owner].revision:
                reason = f"the replica that has {owner} must be at the same commit for a move"
                until, wake_on = time.time() + _MOVE_RETRY_SECONDS, frozenset([owner])
                verdicts.append(Verdict(Ruling.WAIT, "replicas", reason, until, wake_on=wake_on))
        return verdicts if self._agents != {self._me} else []

    def _note_unheld(self) -> None:
        """Replicas that disagree on a stack's first target may each leave it to the other."""
        stacks, now = self._facade.stacks, time.monotonic()
        self._unheld_since = {
            name: self._unheld_since.get(name, now)
            for name in stacks.desired.keys() - self.held.keys()
            if not (self.has_holder(name) or stacks.is_retired(name))
        }
        self._replication.note_unheld(
            {name for name, since in self._unheld_since.items() if now - since > UNHELD_SECONDS}
        )

    def _mine(self) -> set[str]:
        desired_state, assignment = self._facade.stacks.desired_state, self._assignment
        if self._share[:2] != (desired_state, assignment):
            share = {
                name
                for name, desired in desired_state.stacks.items()
                if assignment.holder_of(desired.stack) == self._me
            }
            self._share = desired_state, assignment, share
        return self._share[2]

    async def _release(self, leases: list[Lease]) -> None:
        try:
            await self._table.release(leases)
            self.holders |= dict.fromkeys(lease.stack for lease in leases)
        except Exception:
            self.held |= {lease.stack: lease for lease in leases}  # To be released next time.
            raise

    async def _claim(self, names: Sequence[str]) -> list[str]:
        async with self._claiming:
            leases = await self._table.claim(self._me, [n for n in names if n not in self.held])
        now = time.monotonic()
        for lease in leases:
            self.held[lease.stack], self._claimed_at[lease.stack] = lease, now
        return [lease.stack for lease in leases]
