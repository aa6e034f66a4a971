"""Each stack's state and what it owns. Writes are fenced by the stack's lease."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sqlalchemy import Connection, Row, bindparam, func, select, text

from gitsync.model import secrets
from gitsync.model.errors import Interrupted, TemporaryError
from gitsync.model.masking import remember_secrets
from gitsync.model.provider import Record
from gitsync.model.resource import Rendered
from gitsync.model.state import (
    Approval,
    InventoryEntry,
    Pause,
    Rollback,
    StackState,
    is_in_effect,
)
from gitsync.model.transitions import fast_forward, mark_restored
from gitsync.store.database import Database, Tables, reading, stack_transaction, transaction
from gitsync.store.tables import RESTORED, facts, pins, resources, revision_groups, stacks

LocationKey = tuple[str, str]  # A place, and a key there.
Value = TypeVar("Value")

_KEYS_A_QUERY = 500
_NAMED = stacks.c.name == bindparam("stack")
_FAST_FORWARDED_TO = func.coalesce(
    select(revision_groups.c.revision)
    .where(revision_groups.c.id == stacks.c.revision_group)
    .scalar_subquery(),
    stacks.c.revision,
)
STACK_ROWS = select(stacks, _FAST_FORWARDED_TO.label("fast_forwarded_to"))
_STACK = STACK_ROWS.where(_NAMED)
_FENCE = select(stacks.c.epoch, stacks.c.pause, stacks.c.holder).where(_NAMED)
_ROLLBACK = select(stacks.c.rollback).where(_NAMED)
_UPDATE_STACK = stacks.update().where(_NAMED)
TRANSACTION_ID = func.txid_current()
_UPDATE_SHARED = _UPDATE_STACK.values(version=TRANSACTION_ID)
_CHANGE_HOLDER = _UPDATE_SHARED.values(revision_group=None, revision=_FAST_FORWARDED_TO)
_OWNED_BY = select(resources).where(resources.c.stack == bindparam("stack"))
_OWNED_AT = select(resources).where(
    resources.c.place == bindparam("at"), resources.c.key.in_(bindparam("keys", expanding=True))
)
# Each leaves alone a row of any stack but this one, or the one that it moves from.
_DISOWN = text(
    "DELETE FROM resources WHERE place = :place AND key = :key AND stack IN (:stack, :was)"
)
_OWN = text("""
    INSERT INTO resources (place, key, stack, target, protected, hook, generated, record)
    VALUES (:place, :key, :stack, :target, :protected, :hook, :generated, :record)
    ON CONFLICT (place, key) DO UPDATE
    SET stack = :stack, target = :target, protected = :protected, hook = :hook,
        generated = :generated, record = :record
    WHERE resources.stack IN (:stack, :was)
""")
_ACQUIRE = text("""
    INSERT INTO stacks (name, epoch) VALUES (:stack, 1)
    ON CONFLICT (name) DO UPDATE SET epoch = stacks.epoch + 1, revision_group = NULL,
        revision = coalesce(
            (SELECT revision FROM revision_groups WHERE id = stacks.revision_group), stacks.revision
        )
    RETURNING epoch
""")
_ADD_STACK = stacks.insert()
_PIN = pins.insert()
_PINS = select(pins.c.content).where(pins.c.stack == bindparam("stack"))
_UNPIN = pins.delete().where(pins.c.stack == bindparam("of"), pins.c.content == bindparam("named"))


class NoSuchPin(TemporaryError):
    pass


class LeaseLost(Interrupted):
    pass


@dataclass(frozen=True)
class Lease:
    stack: str
    epoch: int


@dataclass(frozen=True)
class Stored:
    state: StackState = field(default_factory=StackState)
    approval: Approval | None = None
    pause: Pause | None = None
    owned: Sequence[InventoryEntry] = ()
    rollback: Rollback | None = None


@dataclass
class Batch:
    """What one transaction writes."""

    # None gives a resource up.
    rows: dict[LocationKey, InventoryEntry | None] = field(default_factory=dict)
    taken_from: dict[LocationKey, str] = field(default_factory=dict)  # Moves, by former owner.
    state: StackState | None = None
    pin: Rendered | None = None
    hook_pins: list[Rendered] = field(default_factory=list)  # Delete hooks, kept in the same way.
    drop_old_pins: bool = False
    kept_pins: Collection[str] = ()
    spent: Approval | None = None
    # From what, to what. It is dropped if a person has set another since.
    rollback: tuple[Rollback | None, Rollback | None] | None = None


@dataclass(frozen=True)
class Written:
    paused: bool
    owned_by_others: dict[LocationKey, str]  # These rows were left as they are.


class Stacks(Tables):
    def __init__(self, database: Database) -> None:
        super().__init__(database)
        # By stack and sealed form. Every pass reads all of its rows, and few of them have changed.
        self._records: dict[str, dict[bytes, Record]] = {}
        self.other_names: Callable[[str], Collection[str]] = lambda place: ()  # As in `Targets`.
        self._presumed: dict[LocationKey, InventoryEntry] = {}
        self._presumed_by_stack: dict[str, list[InventoryEntry]] = {}

    def presume(self, rows: Sequence[InventoryEntry]) -> None:
        """Has an empty store answer as if it had these rows. They are never written."""
        self._presumed, self._presumed_by_stack = {row.location_key: row for row in rows}, {}
        for row in self._presumed.values():
            self._presumed_by_stack.setdefault(row.stack, []).append(row)

    @reading
    def all(self, connection: Connection) -> dict[str, Stored]:
        """Every stack, without what it owns."""
        return {row.name: self.stored(row, ()) for row in connection.execute(STACK_ROWS)}

    @reading
    def load(self, connection: Connection, stack: str) -> Stored:
        row = connection.execute(_STACK, {"stack": stack}).first()
        rows = connection.execute(_OWNED_BY, {"stack": stack}).all()
        known = self._records.pop(stack, {})
        owned = [self._owned(found, known.get(found.record)) for found in rows]
        if rows:
            self._records[stack] = {
                r.record: entry.record for r, entry in zip(rows, owned, strict=True)
            }
        if row is None:
            return Stored(self._new_state(), owned=self._presumed_by_stack.get(stack, ()))
        return self.stored(row, owned)

    @reading
    def owners(
        self, connection: Connection, location_keys: Collection[LocationKey]
    ) -> dict[LocationKey, InventoryEntry]:
        """A row may have been written under its place's other name."""
        presumed = {key: self._presumed[key] for key in location_keys if key in self._presumed}
        elsewhere = {
            (name, key): (at, key) for at, key in location_keys for name in self.other_names(at)
        }
        found = {
            elsewhere[row.place, row.key]: self._owned(row)
            for row in _rows_at(connection, elsewhere)
        }
        for row in _rows_at(connection, location_keys):
            found[row.place, row.key] = self._owned(row)
        return presumed | found

    @reading
    def owning(self, connection: Connection) -> set[str]:
        """The stacks that own anything."""
        return set(connection.scalars(select(resources.c.stack).distinct()))

    @reading
    def owning_elsewhere(self, connection: Connection, target: str, place: str) -> set[str]:
        """The stacks that wrote through this target when it was another place."""
        elsewhere = (resources.c.target == target, resources.c.place != place)
        return set(connection.scalars(select(resources.c.stack).distinct().where(*elsewhere)))

    @reading
    def pinned(self, connection: Connection, stack: str, content: str) -> Rendered:
        """Its secrets are masked from now on: they are the old values of the next plan."""
        query = select(pins.c.rendered).where(pins.c.stack == stack, pins.c.content == content)
        if (sealed := connection.scalar(query)) is None:
            raise NoSuchPin(f"the applied revision of {stack} is not in the database")
        rendered = self.database.unpack(Rendered, sealed)
        with secrets.of_stack(stack):
            remember_secrets(rendered.resources)
        return rendered

    @transaction
    def acquire(self, connection: Connection, stack: str) -> Lease:
        """Fences out whoever held the stack before."""
        return Lease(stack, connection.execute(_ACQUIRE, {"stack": stack}).scalar_one())

    @stack_transaction
    def write(self, connection: Connection, lease: Lease, batch: Batch) -> Written:
        fence = connection.execute(_FENCE, {"stack": lease.stack}).first()
        if fence is None or fence.epoch != lease.epoch:
            raise LeaseLost(f"the lease on {lease.stack} has passed to another holder")
        refused = self._write_rows(connection, lease.stack, batch)
        self._write_pins(connection, lease.stack, batch)
        if batch.state:
            packed = self.database.pack(batch.state)
            changed(self.database, connection, lease.stack, state=packed)
        if batch.spent:
            row = connection.execute(_STACK, {"stack": lease.stack}).one()
            if self._optional(Approval, row.approval) == batch.spent:
                connection.execute(_UPDATE_STACK, {"stack": lease.stack, "approval": None})
        if batch.rollback and self._rollback(connection, lease.stack) == batch.rollback[0]:
            self._set_rollback(connection, lease.stack, batch.rollback[1])
        pause = self._optional(Pause, fence.pause)
        return Written(is_in_effect(pause), refused)

    @transaction
    def end_restore(self, connection: Connection) -> None:
        """From now on, a stack that the store does not know is a new one."""
        connection.execute(facts.delete().where(facts.c.name == RESTORED))
        self.database.was_restored = False

    @stack_transaction
    def approve(self, connection: Connection, stack: str, approval: Approval) -> None:
        ensure(connection, stack)
        connection.execute(
            _UPDATE_STACK, {"stack": stack, "approval": self.database.pack(approval)}
        )

    @stack_transaction
    def set_pause(self, connection: Connection, stack: str, pause: Pause | None) -> None:
        ensure(connection, stack)
        values = (
            {"pause": self.database.pack(pause), "approval": None} if pause else {"pause": None}
        )
        changed(self.database, connection, stack, **values)

    @stack_transaction
    def roll_back(
        self, connection: Connection, stack: str, rollback: Rollback, to: Rendered
    ) -> None:
        ensure(connection, stack)
        self._write_pins(connection, stack, Batch(pin=to))
        self._set_rollback(connection, stack, rollback)

    @stack_transaction
    def end_rollback(self, connection: Connection, stack: str) -> None:
        self._set_rollback(connection, stack, None)

    @transaction
    def forget(self, connection: Connection, stack: str, left: StackState) -> int:
        """Gives up all that the stack owns, and says how much that was. Its lease ends too."""
        cleared = {
            "epoch": ensure(connection, stack).epoch + 1,
            "state": self.database.pack(left),
            "approval": None,
            "rollback": None,
        }
        changed(self.database, connection, stack, **cleared)
        connection.execute(pins.delete().where(pins.c.stack == stack))
        return connection.execute(resources.delete().where(resources.c.stack == stack)).rowcount

    def _write_rows(
        self, connection: Connection, stack: str, batch: Batch
    ) -> dict[LocationKey, str]:
        kept, dropped = [], []
        for place, key in sorted(batch.rows):  # In one order, so that replicas seldom deadlock.
            owned = batch.rows[place, key]
            was = batch.taken_from.get((place, key), stack)
            row = {"place": place, "key": key, "stack": stack, "was": was}
            if owned:
                kept.append(row | self._columns(owned))
            else:
                dropped.append(row)
        statements = ((_DISOWN, dropped), (_OWN, kept))
        written = sum(
            connection.execute(text_clause, rows).rowcount
            for text_clause, rows in statements
            if rows
        )
        if written == len(batch.rows):
            return {}
        return {
            (r.place, r.key): r.stack for r in _rows_at(connection, batch.rows) if r.stack != stack
        }

    def _write_pins(self, connection: Connection, stack: str, batch: Batch) -> None:
        for pin in filter(None, (batch.pin, *batch.hook_pins)):
            connection.execute(_UNPIN, {"of": stack, "named": pin.digest})
            row = {"content": pin.digest, "rendered": self.database.pack(pin)}
            connection.execute(_PIN, {"stack": stack, **row})
        if batch.drop_old_pins and batch.state:
            rollback = self._rollback(connection, stack)
            kept = {*batch.kept_pins, rollback.digest if rollback else ""}
            for content in set(connection.scalars(_PINS, {"stack": stack})) - kept:
                connection.execute(_UNPIN, {"of": stack, "named": content})

    def _rollback(self, connection: Connection, stack: str) -> Rollback | None:
        return self._optional(Rollback, connection.scalar(_ROLLBACK, {"stack": stack}))

    def _set_rollback(self, connection: Connection, stack: str, rollback: Rollback | None) -> None:
        packed = self.database.pack(rollback) if rollback else None
        changed(self.database, connection, stack, rollback=packed)

    def _columns(self, owned: InventoryEntry) -> dict[str, object]:
        return {
            "target": owned.target,
            "protected": owned.protected,
            "hook": owned.hook,
            "generated": owned.generated,
            "record": self.database.pack(owned.record),
        }

    def _owned(self, row: Row[Any], known: Record | None = None) -> InventoryEntry:
        record = known or self.database.unpack(Record, row.record)
        return InventoryEntry(
            row.place, row.target, row.stack, record, row.protected, row.hook, row.generated
        )

    def stored(self, row: Row[Any], owned: Sequence[InventoryEntry]) -> Stored:
        return Stored(
            state_in(self.database, row) if row.state else self._new_state(),
            self._optional(Approval, row.approval),
            self._optional(Pause, row.pause),
            owned,
            self._optional(Rollback, row.rollback),
        )

    def _new_state(self) -> StackState:
        """A stack that a restored backup does not know may have been applied after it was made."""
        return mark_restored(StackState()) if self.database.was_restored else StackState()

    def _optional(self, kind: type[Value], sealed: bytes | None) -> Value | None:
        return self.database.unpack(kind, sealed) if sealed else None


def ensure(connection: Connection, stack: str) -> Row[Any, Any, Any]:
    """The stack's lease, after giving it a row if it had none."""
    if found := connection.execute(_FENCE, {"stack": stack}).first():
        return found
    connection.execute(_ADD_STACK, {"name": stack, "epoch": 0})
    return connection.execute(_FENCE, {"stack": stack}).one()


def state_in(database: Database, row: Row[Any]) -> StackState:
    """The state in one of `STACK_ROWS`, at the commit that the stack has come to."""
    state = database.unpack(StackState, row.state)
    return fast_forward(state, row.fast_forwarded_to) if row.fast_forwarded_to else state


def change_holder(
    database: Database, connection: Connection, lease: Lease, holder: int | None
) -> None:
    """Begins a lease on PostgreSQL. The former holder can no longer fast-forward the stack."""
    values = {"stack": lease.stack, "epoch": lease.epoch, "holder": holder}
    connection.execute(_CHANGE_HOLDER, values)
    database.notify(connection)


def changed(database: Database, connection: Connection, stack: str, **values: object) -> None:
    """Writes to the stack's row, so that the other replicas hear of it."""
    update = _UPDATE_SHARED if database.is_shared else _UPDATE_STACK
    if "state" in values:  # It names its own commit.
        values |= {"revision_group": None, "revision": None}
    connection.execute(update, {"stack": stack, **values})
    database.notify(connection)


def _rows_at(connection: Connection, location_keys: Collection[LocationKey]) -> Iterator[Row[Any]]:
    for place in {place for place, _ in location_keys}:
        keys = [key for at, key in location_keys if at == place]
        for start in range(0, len(keys), _KEYS_A_QUERY):
            some = keys[start : start + _KEYS_A_QUERY]
            yield from connection.execute(_OWNED_AT, {"at": place, "keys": some})
