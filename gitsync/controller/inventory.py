"""A pass's working copy of its stack's rows, and the journal that providers write through."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import replace

from gitsync.model.change import Action, Cause, Change, Key
from gitsync.model.errors import GitsyncError, Interrupted
from gitsync.model.fence import note_intent
from gitsync.model.pace import pace
from gitsync.model.provider import Adoption, Item, Memo, Record
from gitsync.model.state import InventoryEntry
from gitsync.plan.declared import Declared
from gitsync.store.stacks import Batch, Lease, LocationKey, Stacks, Stored


class Inventory:
    def __init__(
        self,
        store: Stacks,
        lease: Lease,
        stored: Stored,
        is_stopping: Callable[[], bool],
    ) -> None:
        self.stack = lease.stack
        self.state = stored.state
        self.rows = {row.location_key: row for row in stored.owned}
        self.pending = Batch()
        self._store = store
        self._lease = lease
        self._is_stopping = is_stopping
        self._saved = stored.state.model_dump(mode="json")
        self._lost: dict[LocationKey, str] = {}
        self._paused = False
        self._writing = asyncio.Lock()
        self._asked = self._answered = 0

    def put(self, row: InventoryEntry) -> None:
        self.rows[row.location_key] = self.pending.rows[row.location_key] = row

    def drop(self, location_key: LocationKey) -> None:
        self.rows.pop(location_key, None)
        self.pending.rows[location_key] = None

    def take(self, row: InventoryEntry) -> None:
        """Moves another stack's row here. It is not as declared until its target says so."""
        self.pending.taken_from[row.location_key] = row.stack
        former = tuple(sorted({*row.record.former_stacks, row.stack}))
        record = replace(row.record, digest="", former_stacks=former)
        self.put(replace(row, stack=self.stack, record=record))

    async def save(self) -> None:
        """Writes only if there is something to write."""
        if self.pending != Batch() or self.state.model_dump(mode="json") != self._saved:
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
            await pace.get().give_way()  # Before the fence, so no write goes by a stale answer.
            batch, self.pending, covered = self.pending, Batch(), self._asked
            if (state := self.state.model_dump(mode="json")) != self._saved:
                batch.state, batch.kept_pins = state, self.state.pinned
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
        self._note_adoption(change)
        self._on_done(change)

    def settled(self, key: Key, memo: Memo | None) -> None:
        """Records that an item is live as declared, or that a removed one is gone."""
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
