"""Keeps what may be moving to another target, where gitsync cannot tell if that is the same place.

Two targets can be one cluster without gitsync knowing: one has never answered, or is known only
by its URL. A move between their stacks then looks like a deletion here and a creation there. So
the other target is asked for the object. If it cannot say, the deletion waits until the other
stack has applied the resource, which shows if it is this object.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from gitsync.discovery.desired import DesiredState
from gitsync.model.change import Key
from gitsync.model.plan import TargetKey, Wait, some_of
from gitsync.model.provider import Access, Record
from gitsync.model.state import InventoryEntry
from gitsync.plan.claims import Claims, ClaimsCache
from gitsync.plan.targets import ProbeResult, Targets
from gitsync.store.stacks import Stacks


@dataclass
class PossibleMoves:
    """For one plan of one stack."""

    stack: str
    desired_state: DesiredState
    access: Access
    targets: Targets
    claims_cache: ClaimsCache
    store: Stacks
    is_stateless: bool  # Then nothing tells what the other stacks have applied.
    # By target. All its deletions wait, as a Namespace or an owner would take the resource along.
    waits: dict[str, Wait] = field(default_factory=dict)
    # The stacks that declare this very object, through another target.
    takers: dict[TargetKey, list[str]] = field(default_factory=dict)
    taken: set[TargetKey] = field(default_factory=set)  # Those that such a stack has applied.
    wake_on: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)

    async def add(self, target: str, deleted: Sequence[Record]) -> None:
        """Compares what would be deleted from `target` with the claims on other targets."""
        located, unreached = await self.targets.possibly_same_place(target)
        others = sorted(located | unreached)
        surveys = (self._survey(target, other, deleted[0], other in located) for other in others)
        for other, (probed, found) in zip(others, await asyncio.gather(*surveys), strict=True):
            for claims in found:
                await self._compare(target, other, deleted, claims, probed)
            if found:
                await self._wait_for_unknown(target, other, deleted, found, probed)

    async def _survey(
        self, target: str, other: str, sample: Record, is_located: bool
    ) -> tuple[ProbeResult, list[Claims]]:
        """The claims on `other`. What cannot be rendered with its cluster is rendered without."""
        claims_on, state = self.claims_cache.claims_on, self.desired_state
        probed, found = ProbeResult.UNREACHABLE, []
        if is_located:
            claims = await claims_on(state, other, self.access, is_hurried=True)
            if not claims.unknown:
                return ProbeResult.UNKNOWN, [claims]
            probed = await self.targets.probe(other, target, sample)
            if probed is ProbeResult.DIFFERENT:
                return probed, []
            if probed is not ProbeResult.UNREACHABLE:
                found.append(await claims_on(state, other, self.access))
        if not found or found[0].broken:
            found.append(await claims_on(state, other, Access.OFFLINE, self.access))
        return probed, found

    async def _compare(
        self,
        target: str,
        other: str,
        deleted: Sequence[Record],
        claims: Claims,
        probed: ProbeResult,
    ) -> None:
        applied: dict[str, Mapping[Key, Record]] = {}
        unapplied: list[tuple[Record, str]] = []
        for record in deleted:
            for stack in self._declaring(record, claims):
                if stack not in applied:
                    applied[stack] = await self._applied_by(stack, other)
                if (theirs := applied[stack].get(record.key)) is None:
                    unapplied.append((record, stack))
                elif self.targets.is_same_object(target, record, theirs):
                    self.takers.setdefault((target, record.key), []).append(stack)
                    self.taken.add((target, record.key))
        if unapplied and probed is ProbeResult.UNKNOWN:
            probed = await self.targets.probe(other, target, unapplied[0][0])
        awaited: dict[str, list[Record]] = {}
        for record, stack in unapplied if probed is not ProbeResult.DIFFERENT else ():
            if probed is ProbeResult.SAME:
                self.takers.setdefault((target, record.key), []).append(stack)
            else:
                awaited.setdefault(stack, []).append(record)
        doubt = f"its target {other} may be the same place as {target}"
        for stack, records in awaited.items():
            if self.is_stateless:
                self.notes.append(
                    f"the stack {stack} declares {some_of(record.ref for record in records)}, "
                    f"and {doubt}: unless it has applied that, the deletions wait"
                )
            else:
                observes = self.desired_state.stacks[stack].stack.settings.mode == "observe"
                verb = "declares" if observes else "has yet to apply"
                reason = f"the stack {stack} {verb} {records[0].ref}, and {doubt}"
                self._wait(target, Wait(reason, is_move=False), [stack])

    async def _wait_for_unknown(
        self,
        target: str,
        other: str,
        deleted: Sequence[Record],
        found: Sequence[Claims],
        probed: ProbeResult,
    ) -> None:
        """Waits for the stacks of which nobody knows what they declare.

        Unless it is known to be on the same cluster, a broken stack counts only if its files name
        a deleted object. Otherwise it would hold the deletions of a whole fleet.
        """
        broken = [name for name in found[0].broken if name != self.stack]
        if probed is not ProbeResult.SAME:
            broken = [name for name in broken if await self._may_take(name, target, other, deleted)]
        if broken:
            reason = f"{some_of(broken)} fails to render, and may be where it moved to"
            self._wait(target, Wait(reason, is_move=False), broken)
        if rendering := sorted({n for claims in found for n in claims.rendering} - {self.stack}):
            reason = f"{some_of(rendering)} is still rendering, and may be where it moved to"
            self._wait(target, Wait(reason, is_move=False, is_brief=True), rendering)

    async def _may_take(
        self, broken: str, target: str, other: str, deleted: Sequence[Record]
    ) -> bool:
        """Whether its files name a deleted object, of which it has not applied a namesake."""
        applied = await self._applied_by(broken, other)
        names = {
            record.ref.name
            for record in deleted
            if (theirs := applied.get(record.key)) is None
            or self.targets.is_same_object(target, record, theirs)
        }
        desired = self.desired_state.stacks[broken]
        return bool(names) and await self.claims_cache.may_declare(desired, names)

    def _wait(self, target: str, wait: Wait, stacks: Sequence[str]) -> None:
        if target not in self.waits or (self.waits[target].is_brief and not wait.is_brief):
            self.waits[target] = wait
        self.wake_on.update(stacks)

    def _declaring(self, record: Record, claims: Claims) -> list[str]:
        """Without its cluster, a custom kind that has no namespace is presumed to have one."""
        ref, names = record.ref, set(claims.others(record.key, self.stack))
        if ref.namespace is None:
            namesakes = claims.by_name.get((ref.kind, ref.name), ())
            names |= {name for name, declared in namesakes if declared.ref.group == ref.group}
        return sorted(names - {self.stack})

    async def _applied_by(self, stack: str, target: str) -> Mapping[Key, Record]:
        """What it has applied through a former target says nothing about this one."""
        rows = (await self.store.load(stack)).owned
        return {r.record.key: r.record for r in rows if r.record.confirmed and r.target == target}


async def rows_elsewhere(
    targets: Targets, store: Stacks, target: str, keys: Collection[Key]
) -> list[InventoryEntry]:
    """The rows with these keys in the places that may be `target`'s own under another name."""
    places = set(targets.doubtful_places(target).values())
    location_keys = {(place, key) for place in places for key in keys}
    return list((await store.owners(location_keys)).values()) if location_keys else []


async def taken_elsewhere(
    targets: Targets, store: Stacks, stack: str, owned: Mapping[TargetKey, InventoryEntry]
) -> set[TargetKey]:
    """Those of a stack's objects that another stack has written, or is writing, as its own."""
    taken = set()
    for target in {target for target, _ in owned}:
        ours = {key: row.record for (at, key), row in owned.items() if at == target}
        probed: dict[str, ProbeResult] = {}
        for row in await rows_elsewhere(targets, store, target, ours):
            record = ours[row.record.key]
            if row.stack == stack or row.target not in targets.providers:
                continue
            if row.record.confirmed:
                is_same = targets.is_same_object(target, record, row.record)
            else:
                if row.target not in probed:
                    probed[row.target] = await targets.probe(row.target, target, record)
                is_same = probed[row.target] is ProbeResult.SAME
            if is_same:
                taken.add((target, record.key))
    return taken
