"""Who may have which resource, and what a stack does with those that it no longer declares."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gitsync.config.schema import Stack
from gitsync.engine.planning.claims import Claims, Surveys
from gitsync.engine.planning.declared import Declaration, Declared
from gitsync.engine.reading.catalog import View
from gitsync.model.change import Change
from gitsync.model.plan import TAKE_OVER, Ruling, Slot, Verdict, Wait, some_of
from gitsync.model.provider import Access, Record
from gitsync.model.state import Owned
from gitsync.store.stacks import Stacks


@dataclass
class Holdings:
    """A stack's rows, sorted against what it declares now."""

    owned: dict[Slot, Owned] = field(default_factory=dict)
    strays: list[Owned] = field(default_factory=list)  # In a place that is not the stack's now.
    incoming: dict[Slot, Owned] = field(default_factory=dict)  # To be moved from other stacks.
    has_arrivals: bool = False  # It declares something that it does not own yet.
    remove: list[Slot] = field(default_factory=list)
    waiting: dict[Slot, Wait] = field(default_factory=dict)  # Among `remove`.
    release: list[Owned] = field(default_factory=list)  # Protected: given up, never deleted.
    wake_on: set[str] = field(default_factory=set)  # Stacks whose next step changes all this.
    notes: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, rows: Iterable[Owned], places: Mapping[str, str]) -> "Holdings":
        holdings = cls()
        targets = {place: target for target, place in places.items()}
        for row in rows:
            if row.place in targets:
                holdings.owned[targets[row.place], row.record.key] = row
            else:
                holdings.strays.append(row)
        return holdings

    def record(self, slot: Slot) -> Record | None:
        row = self.owned.get(slot) or self.incoming.get(slot)
        return row.record if row else None

    def verdicts(self) -> list[Verdict]:
        if not self.strays:
            return []
        reason = (
            f"the target {some_of({row.target for row in self.strays})} is no longer the place "
            f"where the stack owns {some_of(row.record.ref for row in self.strays)}; "
            "`gitsync sync --take-over` leaves those as they are and applies the stack here"
        )
        return [Verdict(Ruling.HOLD, TAKE_OVER, reason)]


@dataclass(frozen=True)
class Neighbours:
    """One stack's dealings with the others of a view."""

    stack: Stack
    view: View
    access: Access
    places: Mapping[str, str]
    surveys: Surveys
    store: Stacks
    is_stuck: Callable[[str], bool]  # Whether a stack cannot apply what it wants.
    is_paused: Callable[[str], bool]

    async def settle_arrivals(self, declaration: Declaration, holdings: Holdings) -> None:
        """Refuses what another stack wants too, and notes what one has let go."""
        new = [
            one
            for slot, one in declaration.by_slot.items()
            if slot not in holdings.owned and not one.implied
        ]
        holdings.has_arrivals = bool(new)
        spots = {one: (self.places[one.target], one.key) for one in new if self.places}
        owners = await self.store.owners(set(spots.values())) if spots else {}
        claims = await self._claims(one.target for one in new)
        for one in new:
            owner = owners.get(spots[one]) if spots else None
            self._refuse_rivals(one, owner, claims[one.target], holdings)
            if owner:
                holdings.incoming[one.slot] = owner

    async def settle_departures(self, declaration: Declaration, holdings: Holdings) -> None:
        leaving = {
            slot: row
            for slot, row in holdings.owned.items()
            if not row.generated and slot not in declaration.by_slot
        }
        claims = await self._claims(target for target, _ in leaving)
        handed: dict[str, list[Owned]] = {}
        kept: list[Owned] = []
        for slot, row in leaving.items():
            takers = claims[slot[0]].others(slot[1], self.stack.name)
            broken = [name for name in claims[slot[0]].broken if name != self.stack.name]
            deletable = self.stack.settings.prune and not row.protected
            holdings.wake_on.update(takers or broken)
            if takers and not (deletable and all(map(self.is_stuck, takers))):
                handed.setdefault(takers[0], []).append(row)
            elif not deletable:
                (holdings.release if row.protected else kept).append(row)
            else:
                holdings.remove.append(slot)
                if takers:
                    reason = f"the stack {takers[0]} declares it, and has not taken it over"
                    holdings.waiting[slot] = Wait(reason, is_move=True)
                elif broken:
                    reason = f"{some_of(broken)} fails to render, and may be where it moved to"
                    holdings.waiting[slot] = Wait(reason, is_move=False)
        for fate, rows in (
            *((f"moving to the stack {taker}", rows) for taker, rows in handed.items()),
            ("no longer declared, and kept because `prune` is off", kept),
            ("no longer declared, and left in place because it is protected", holdings.release),
        ):
            if rows:
                holdings.notes.append(f"{some_of(row.record.ref for row in rows)}: {fate}")

    async def refuse_casualties(
        self, changes: Sequence[Change], holdings: Holdings
    ) -> list[Verdict]:
        """A deletion may not take along what is declared or protected."""
        verdicts = []
        for change in (change for change in changes if change.takes or change.dependents):
            casualties = (*change.takes, *change.dependents)
            claims = await self.surveys.claims(self.view, change.target, self.access)
            place = self.places[change.target]
            owners = await self.store.owners({(place, taken.key) for taken in casualties})
            reasons = []
            for taken in casualties:
                owner = owners.get((place, taken.key))
                keepers = claims.declaring.get(taken.key)
                if owner and not keepers and not self._lets_go(owner.stack, claims):
                    keepers = [owner.stack]
                if keepers:
                    reasons.append(f"{taken.ref} (of the stack {keepers[0]})")
                    holdings.wake_on.update(keepers)
                elif taken.protected or (owner and owner.protected):
                    reasons.append(f"{taken.ref} (protected)")
            if reasons:
                reason = (
                    f"to {change.action} {change.ref} would also delete {some_of(reasons)}. "
                    "Remove those first, or declare it again"
                )
                verdicts.append(Verdict(Ruling.DENY, "casualties", reason))
        return verdicts

    def _lets_go(self, owner: str, claims: Claims) -> bool:
        """Whether a stack that does not declare a resource really means to delete it."""
        wanted = self.view.wanted.get(owner)
        is_able = owner not in claims.broken and not self.is_paused(owner)
        return bool(wanted and wanted.stack.settings.prune and is_able)

    def _refuse_rivals(
        self, one: Declared, owner: Owned | None, claims: Claims, holdings: Holdings
    ) -> None:
        me = self.stack.name
        for rival in claims.others(one.key, me):
            observes = self.view.wanted[rival].stack.settings.mode == "observe"
            if not observes or (owner and owner.stack == rival):
                holdings.wake_on.add(rival)
                cause = f"the stacks {me} and {rival} both declare it"
                raise one.error(cause, "Remove it from one of them.")
        if owner and owner.stack in self.view.wanted and self.is_paused(owner.stack):
            holdings.wake_on.add(owner.stack)
            cause = f"{me} declares it, and its owner, the stack {owner.stack}, is paused"
            raise one.error(cause, f"The move follows `gitsync resume {owner.stack}`.")
        if owner and owner.stack in claims.broken:
            holdings.wake_on.add(owner.stack)
            cause = f"{me} declares it, and its owner, the stack {owner.stack}, fails to render"
            raise one.error(cause, f"Mend {owner.stack}; the move follows if it lets go.")

    async def _claims(self, targets: Iterable[str]) -> dict[str, Claims]:
        return {t: await self.surveys.claims(self.view, t, self.access) for t in set(targets)}
