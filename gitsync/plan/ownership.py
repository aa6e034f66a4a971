"""Who may have which resource, and what a stack does with those that it no longer declares."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from gitsync.config.schema import Stack
from gitsync.discovery.desired import DesiredState
from gitsync.model.children import TOOL_NAMES
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import TargetKey, Wait, some_of
from gitsync.model.provider import Access, Record
from gitsync.model.resource import Ref
from gitsync.model.state import InventoryEntry
from gitsync.plan.claims import Claims, ClaimsCache
from gitsync.plan.declared import Declaration, Declared
from gitsync.plan.possible_moves import PossibleMoves
from gitsync.plan.targets import Targets
from gitsync.render.tool_documents import is_tool_document
from gitsync.store.stacks import Stacks


class OwnershipConflict(GitsyncError):
    """A resource cannot be had until another stack has changed."""

    def __init__(self, declared: Declared, other_stack: str, cause: str, remedy: str) -> None:
        super().__init__(f"{declared.ref}: {cause}", where=declared.resource.origin, remedy=remedy)
        self.other_stack = other_stack


@dataclass
class InventoryDiff:
    """A stack's rows, sorted against what it declares now."""

    owned: dict[TargetKey, InventoryEntry] = field(default_factory=dict)
    # In a place that is not the stack's now.
    orphans: list[InventoryEntry] = field(default_factory=list)
    # To be moved here from other stacks.
    incoming: dict[TargetKey, InventoryEntry] = field(default_factory=dict)
    has_arrivals: bool = False  # It declares something that it does not own yet.
    remove: list[TargetKey] = field(default_factory=list)
    waiting: dict[TargetKey, Wait] = field(default_factory=dict)  # Among `remove`.
    # No longer declared, and kept for another stack that declares them or might.
    moving: list[TargetKey] = field(default_factory=list)
    # The stacks that declare these very objects, through what proved to be a target for this place.
    takers_elsewhere: dict[TargetKey, list[str]] = field(default_factory=dict)
    # Protected: given up, never deleted.
    release: list[InventoryEntry] = field(default_factory=list)
    # Among `owned`, for a preview: presumed, on a target that can plan nothing without a record.
    unverifiable: set[TargetKey] = field(default_factory=set)
    wake_on: set[str] = field(default_factory=set)  # Stacks whose next step changes all this.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Iterable[InventoryEntry], places: Mapping[str, str]) -> "InventoryDiff":
        inventory_diff = cls()
        targets = {place: target for target, place in places.items()}
        for row in rows:
            if row.place in targets:
                inventory_diff.owned[targets[row.place], row.record.key] = row
            else:
                inventory_diff.orphans.append(row)
        return inventory_diff

    def record(self, target_key: TargetKey) -> Record | None:
        row = self.owned.get(target_key) or self.incoming.get(target_key)
        return row.record if row else None


@dataclass(frozen=True)
class Ownership:
    """One stack's dealings with the others over who owns what."""

    stack: Stack
    desired_state: DesiredState
    access: Access
    places: Mapping[str, str]
    targets: Targets
    claims_cache: ClaimsCache
    store: Stacks
    is_stuck: Callable[[str], bool]  # Whether a stack cannot apply what it wants.
    is_paused: Callable[[str], bool]
    is_left_alone: Callable[[str], bool]  # Whether a stack keeps all that it owns.
    is_stateless: bool

    async def settle_arrivals(
        self, declaration: Declaration, inventory_diff: InventoryDiff
    ) -> None:
        """Refuses what another stack wants too, and notes what one has let go."""
        new = [
            declared
            for target_key, declared in declaration.by_key.items()
            if target_key not in inventory_diff.owned and not declared.implied
        ]
        inventory_diff.has_arrivals = bool(new)
        location_keys = {
            declared: (self.places[declared.target], declared.key)
            for declared in new
            if self.places
        }
        for target in {declared.target for declared in location_keys}:
            await self.targets.same_place(target)  # So that the store knows its other name.
        owners = await self.store.owners(set(location_keys.values())) if location_keys else {}
        former_owners = {owner.stack for owner in owners.values()}
        claims = await self._claims((declared.target for declared in new), former_owners)
        for newcomer in new:
            owner = owners.get(location_keys[newcomer]) if location_keys else None
            self._refuse_rivals(newcomer, owner, claims[newcomer.target])
            if owner:
                inventory_diff.incoming[newcomer.target_key] = owner
                inventory_diff.wake_on.add(owner.stack)  # Its repairs change this plan.

    async def settle_departures(
        self, declaration: Declaration, inventory_diff: InventoryDiff, left_alone: Iterable[Ref]
    ) -> None:
        """`left_alone` is what git still has, though the stack does not apply it."""
        leaving = {
            target_key: row
            for target_key, row in inventory_diff.owned.items()
            if not row.generated and target_key not in declaration.by_key
        }
        pull_request = self.stack.pull_request
        if pull_request and not pull_request.has_ended:  # Let go, it could not be declared again.
            leaving = {key: row for key, row in leaving.items() if not row.protected}
        of_other_tool = self._release_for_other_tool(leaving, inventory_diff, left_alone)
        claims = await self._claims(target for target, _ in leaving)
        possible_moves = await self._possible_moves(leaving, claims)
        taken = [leaving.pop(target_key) for target_key in possible_moves.taken]
        inventory_diff.wake_on.update(possible_moves.wake_on)
        inventory_diff.takers_elsewhere = possible_moves.takers
        inventory_diff.notes += possible_moves.notes
        handed: dict[str, list[InventoryEntry]] = {}
        kept: list[InventoryEntry] = []
        for target_key, row in leaving.items():
            takers = claims[target_key[0]].others(target_key[1], self.stack.name)
            takers += possible_moves.takers.get(target_key, ())
            broken, rendering = (
                [name for name in names if name != self.stack.name and not pull_request]
                for names in (claims[target_key[0]].broken, claims[target_key[0]].rendering)
            )
            deletable = self.stack.settings.prune and not row.protected
            inventory_diff.wake_on.update(takers or broken + rendering)
            if takers or (deletable and (broken or rendering)):
                inventory_diff.moving.append(target_key)
            if takers and not (deletable and all(map(self.is_stuck, takers))):
                handed.setdefault(takers[0], []).append(row)
            elif not deletable:
                (inventory_diff.release if row.protected else kept).append(row)
            else:
                inventory_diff.remove.append(target_key)
                if takers:
                    reason = f"the stack {takers[0]} declares it, and has not taken it over"
                    inventory_diff.waiting[target_key] = Wait(reason, is_move=True)
                elif broken:
                    reason = f"{some_of(broken)} fails to render, and may be where it moved to"
                    inventory_diff.waiting[target_key] = Wait(reason, is_move=False)
                elif rendering:
                    reason = (
                        f"{some_of(rendering)} is still rendering, and may be where it moved to"
                    )
                    inventory_diff.waiting[target_key] = Wait(reason, is_move=False, is_brief=True)
                elif wait := possible_moves.waits.get(target_key[0]):
                    inventory_diff.waiting[target_key] = wait
        for fate, rows in (
            *((f"moving to the stack {taker}", rows) for taker, rows in handed.items()),
            ("no longer declared, and left in place because another stack has taken it", taken),
            ("no longer declared, and kept because `prune` is off", kept),
            (
                "no longer declared, and left in place because it is protected",
                [] if pull_request else inventory_diff.release,  # It goes with the namespace.
            ),
        ):
            if rows:
                inventory_diff.notes.append(f"{some_of(row.record.ref for row in rows)}: {fate}")
        inventory_diff.release += [*of_other_tool, *taken]

    async def _possible_moves(
        self, leaving: Mapping[TargetKey, InventoryEntry], claims: Mapping[str, Claims]
    ) -> PossibleMoves:
        me = self.stack.name
        moves = PossibleMoves(
            me,
            self.desired_state,
            self.access,
            self.targets,
            self.claims_cache,
            self.store,
            self.is_stateless,
        )
        deleted: dict[str, list[Record]] = {}
        for (target, key), row in leaving.items():
            if not (row.protected or claims[target].others(key, me)):
                deleted.setdefault(target, []).append(row.record)
        if self.stack.settings.prune and self.places and not self.stack.pull_request:
            for target, records in deleted.items():
                await moves.add(target, records)
        return moves

    def _release_for_other_tool(
        self,
        leaving: dict[TargetKey, InventoryEntry],
        inventory_diff: InventoryDiff,
        left_alone: Iterable[Ref],
    ) -> list[InventoryEntry]:
        """Takes out what is Argo CD's or Flux's own, and what that tool would leave running."""
        if (tool := self.stack.tool) is None:
            return []
        names = {(ref.group, ref.kind, ref.name) for ref in left_alone}
        leaves_all = self.stack.child and self.stack.child.leaves_resources
        released = [
            leaving.pop(target_key)
            for target_key, row in list(leaving.items())
            if leaves_all
            or is_tool_document(ref := row.record.ref, tool)
            or (ref.group, ref.kind, ref.name) in names
        ]
        if released:
            why = (
                f"as {TOOL_NAMES[tool]} would leave it"
                if leaves_all
                else f"as it is {TOOL_NAMES[tool]}'s own"
            )
            refs = some_of(row.record.ref for row in released)
            inventory_diff.notes.append(f"{refs}: no longer managed, and left in place, {why}")
        return released

    def _refuse_rivals(
        self, declared: Declared, owner: InventoryEntry | None, claims: Claims
    ) -> None:
        me = self.stack.name
        for rival in claims.others(declared.key, me):
            observes = self.desired_state.stacks[rival].stack.settings.mode == "observe"
            if not observes or (owner and owner.stack == rival):
                cause = f"the stacks {me} and {rival} both declare it"
                raise OwnershipConflict(declared, rival, cause, "Remove it from one of them.")
        if owner is None:
            return
        other = owner.stack
        if self.stack.pull_request:
            cause = f"it belongs to the stack {other}, and a preview adopts nothing"
            raise OwnershipConflict(declared, other, cause, "")
        if self.is_left_alone(other):
            cause = f"it belongs to the stack {other}, which is not being watched"
            raise declared.error(cause, f"Commit the move, or name {other} too.")
        if other in self.desired_state.stacks and self.is_paused(other):
            cause = f"{me} declares it, and its owner, the stack {other}, is paused"
            remedy = f"The move follows `gitsync resume {other}`."
            raise OwnershipConflict(declared, other, cause, remedy)
        if other in claims.broken:
            cause = f"{me} declares it, and its owner, the stack {other}, fails to render"
            remedy = f"Fix {other}; the move follows once it no longer declares it."
            raise OwnershipConflict(declared, other, cause, remedy)

    async def _claims(
        self, targets: Iterable[str], needed: Collection[str] = ()
    ) -> dict[str, Claims]:
        return {
            target: await self.claims_cache.claims(self.desired_state, target, self.access, needed)
            for target in set(targets)
        }
