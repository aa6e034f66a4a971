"""A pass's working copy of its stack's rows, and the journal that providers write through."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Concatenate, ParamSpec

from gitsync.model import transitions
from gitsync.model.change import Action, Cause, Change, Key
from gitsync.model.errors import GitsyncError, Interrupted
from gitsync.model.fence import note_intent
from gitsync.model.plan import TargetKey
from gitsync.model.provider import Adoption, Item, Memo, Record
from gitsync.model.state import Approval, InventoryEntry, Rollback, StackState
from gitsync.plan.declared import Declared
from gitsync.store.stacks import Batch, Lease, LocationKey, Stacks, Stored
from gitsync.system.priority import current_priority

_Arguments = ParamSpec("_Arguments")


class Inventory:
    """What a stack owns and where it stands, as one pass changes it."""

    def __init__(
        self,
        store: Stacks,
        lease: Lease,
        stored: Stored,
        is_stopping: Callable[[], bool],
    ) -> None:
        self.stack = lease.stack
        self.rows = {row.location_key: row for row in stored.owned}
        self.approval = stored.approval
        self.used_approval: Approval | None = None
        self.rollback = stored.rollback
        self.changes: list[Change] = []  # Those that this pass has made.
        self.repaired: set[TargetKey] = set()  # Among those, the resources that had drifted.
        self.unconfirmed: set[TargetKey] = set()  # Writes that were begun, and not seen to succeed.
        self.pending = Batch()
        self.has_sent_state = False  # To the store, whether or not that succeeded.
        self._store = store
        self._lease = lease
        self._is_stopping = is_stopping
        self._state = self._saved = self._opened = stored.state
        self._lost: dict[LocationKey, str] = {}
        self._paused = False
        self._writing = asyncio.Lock()
        self._asked = self._answered = 0

    @property
    def state(self) -> StackState:
        return self._state

    def change(
        self,
        transition: Callable[Concatenate[StackState, _Arguments], StackState],
        *args: _Arguments.args,
        **kwargs: _Arguments.kwargs,
    ) -> None:
        """Applies one of `model.transitions`. The next write or `save` stores the result."""
        self._state = transition(self._state, *args, **kwargs)

    def record_release(self) -> None:
        is_back = self.rollback is not None and self.rollback.digest == self.state.applied.digest
        ended_at = self._opened.health.unhealthy_since
        self.change(transitions.record_release, ended_at, is_rollback=is_back)

    def spend_approval(self, plan_digest: str | None) -> None:
        """One for another plan is spent too, but may still meet the rollback of this pass."""
        if self.approval:
            self.pending.spent = self.approval
            if self.approval.digest == plan_digest:
                self.used_approval, self.approval = self.approval, None

    def set_rollback(self, rollback: Rollback | None) -> None:
        stored, _ = self.pending.rollback or (self.rollback, None)
        self.pending.rollback, self.rollback = (stored, rollback), rollback

    def put(self, row: InventoryEntry) -> None:
        self.rows[row.location_key] = self.pending.rows[row.location_key] = row

    def drop(self, location_key: LocationKey) -> None:
        self.rows.pop(location_key, None)
        self.pending.rows[location_key] = None

    def take(self, row: InventoryEntry, place: str) -> None:
        """Moves another stack's row here. It is not as declared until its target says so."""
        self.pending.taken_from[row.location_key] = row.stack
        if row.place != place:  # That is its other name.
            self.drop(row.location_key)
        former = tuple(sorted({*row.record.former_stacks, row.stack}))
        record = replace(row.record, digest="", former_stacks=former)
        self.put(replace(row, place=place, stack=self.stack, record=record))

    async def save(self) -> None:
        """Writes only if there is something to write."""
        if self.pending != Batch() or self.state != self._saved:
            await self._flush()

    async def clear_to_write(self, location_key: LocationKey | None = None) -> None:
        """Makes the rows and the state durable, and proves that the stack is still ours."""
        await self._flush()
        if self._paused:
            raise Interrupted("the stack is paused")
        if self._is_stopping():
            raise Interrupted("gitsync is stopping")
        if location_key in self._lost:
            rival, key = self._lost[location_key], location_key[1]
            cause = f"the stacks {self.stack} and {rival} both want {key}"
            raise GitsyncError(cause, remedy="Remove it from one of them.")

    async def _flush(self) -> None:
        """Callers that arrive together share one transaction."""
        self._asked += 1
        mine = self._asked
        async with self._writing:
            if self._answered >= mine:
                return
            # Before the fence, so that no write goes by a stale answer.
            await current_priority.get().checkpoint()
            batch, self.pending, covered = self.pending, Batch(), self._asked
            if (state := self.state) != self._saved:
                batch.state, batch.kept_pins = state, self.state.pinned
                self.has_sent_state = True
            try:
                written = await self._store.write(self._lease, batch)
            except BaseException:
                batch.state = None  # The next try takes it afresh.
                batch.rows |= self.pending.rows
                batch.taken_from |= self.pending.taken_from
                self.pending = batch
                raise
            self._answered, self._paused = covered, written.paused
            self._saved = state
            self._lost |= written.owned_by_others
            for location_key in written.owned_by_others:
                self.rows.pop(location_key, None)


class StepJournal:
    """Turns a provider's intents and results into rows of ownership."""

    def __init__(
        self,
        inventory: Inventory,
        target: str,
        place: str,
        items: Mapping[Key, tuple[Declared, Item]],
        on_done: Callable[[Change], None],
        adoption: Adoption,
    ) -> None:
        self._inventory = inventory
        self._target = target
        self._place = place
        self._items = items
        self._on_done = on_done
        self._adoption = adoption  # What to record for whatever this step adopts.
        self._before: dict[LocationKey, InventoryEntry] = {}
        self.began = False

    async def intend(self, change: Change, memo: Memo | None = None) -> None:
        key = change.subject
        location_key = (self._place, key)
        before = self._inventory.rows.get(location_key)
        if before:
            self._before.setdefault(location_key, before)
        if key in self._items:
            record = before.record if before else Record(key, change.ref)
            # Until `done`, nobody knows which version is live, nor whether a new object is ours.
            digest = record.digest if change.cause is Cause.DRIFT else ""
            same_object = bool(before and (change.parent or change.action is Action.UPDATE))
            self._put(key, digest, memo, confirmed=same_object and record.confirmed)
            self._note_adoption(change)
        elif before:
            record = replace(before.record, memo=before.record.memo if memo is None else memo)
            self._inventory.put(replace(before, record=record))
        try:
            await self._inventory.clear_to_write(location_key)
        except Interrupted:
            self._inventory.put(before) if before else self._inventory.drop(location_key)
            raise
        self.began = True
        self._inventory.unconfirmed.add((self._target, key))
        note_intent()

    def take_back(self) -> None:
        """For a step of which the target took nothing: what is live is what was applied before."""
        for location_key, before in self._before.items():
            if row := self._inventory.rows.get(location_key):
                self._inventory.put(
                    replace(row, record=replace(row.record, digest=before.record.digest))
                )

    def done(self, change: Change, memo: Memo | None = None) -> None:
        if not change.parent and not change.lingers:
            self.settled(change.key, memo)
        if not change.parent:
            self._inventory.unconfirmed.discard((self._target, change.key))
        self._note_adoption(change)
        self._on_done(change)

    def settled(self, key: Key, memo: Memo | None) -> None:
        """Records that an item is live as declared, or that a removed one is gone."""
        self._inventory.unconfirmed.discard((self._target, key))
        if key in self._items:
            self._put(key, self._items[key][1].digest, memo, confirmed=True, is_settled=True)
        else:
            self._inventory.drop((self._place, key))

    def _note_adoption(self, change: Change) -> None:
        """What is made anew is gitsync's own, and so is what another gitsync store made."""
        row = self._inventory.rows.get((self._place, change.subject))
        if row is None or change.cause is Cause.DRIFT:
            return
        adoptions = dict(row.record.adoptions)
        if change.action is Action.ADOPT and not change.foreign:
            adoptions.setdefault(change.key, self._adoption)
        elif change.action in (Action.CREATE, Action.REPLACE):
            adoptions.pop(change.key, None)
        if adoptions != row.record.adoptions:
            self._inventory.put(replace(row, record=replace(row.record, adoptions=adoptions)))

    def _put(
        self, key: Key, digest: str, memo: Memo | None, *, confirmed: bool, is_settled: bool = False
    ) -> None:
        declared = self._items[key][0]
        if declared.implied:
            return
        before = self._inventory.rows.get((self._place, key))
        if memo is None:
            memo = before.record.memo if before else {}
        former = before.record.former_stacks if before and not is_settled else ()
        adoptions = before.record.adoptions if before else {}
        record = Record(key, declared.ref, digest, memo, confirmed, former, adoptions)
        traits = (declared.directives.protected, declared.is_hook, declared.generated)
        row = InventoryEntry(self._place, self._target, self._inventory.stack, record, *traits)
        if row != before or not is_settled:
            self._inventory.put(row)
