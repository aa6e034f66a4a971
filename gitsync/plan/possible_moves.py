"""Keeps what may be moving to another target, where gitsync cannot tell if that is the same place.

Two targets can be one cluster without gitsync knowing: one has never answered, or is known only
by its URL. A move between their stacks then looks like a deletion here and a creation there. So
the deletion waits until the other stack has applied the resource, which shows if it is this object.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gitsync.discovery.desired import DesiredState
from gitsync.model.change import Key
from gitsync.model.cluster import HasFallbackPlace
from gitsync.model.plan import TargetKey, Wait, some_of
from gitsync.model.provider import Provider, Record
from gitsync.plan.claims import Claims
from gitsync.store.stacks import Stacks


@dataclass
class PossibleMoves:
    """For one plan of one stack."""

    stack: str
    desired_state: DesiredState
    store: Stacks
    # By target. All its deletions wait, as a Namespace or an owner would take the resource along.
    waits: dict[str, Wait] = field(default_factory=dict)
    taken: set[TargetKey] = field(default_factory=set)  # Another stack has this very object now.
    wake_on: set[str] = field(default_factory=set)
    _records: dict[str, Mapping[Key, Record]] = field(default_factory=dict)  # By stack.

    async def add(
        self, target: str, provider: Provider, deleted: Sequence[Record], claims: Claims
    ) -> None:
        """Compares what would be deleted from `target` with the claims on other targets.

        A stack there that fails to render is passed over, or one bad commit would hold the
        deletions of a whole fleet.
        """
        for record in deleted:
            for other in self._declaring(record, claims):
                theirs = (await self._applied_by(other)).get(record.key)
                if theirs is None:
                    reason = (
                        f"the stack {other} has yet to apply {record.ref}, "
                        "on a target that may be the same as this one"
                    )
                    self.waits.setdefault(target, Wait(reason, is_move=False))
                    self.wake_on.add(other)
                elif isinstance(provider, HasFallbackPlace) and provider.is_same_object(
                    record, theirs
                ):
                    self.taken.add((target, record.key))
        if rendering := [name for name in claims.rendering if name != self.stack]:
            reason = f"{some_of(rendering)} is still rendering, and may be where it moved to"
            self.waits.setdefault(target, Wait(reason, is_move=False, is_brief=True))
            self.wake_on.update(rendering)

    def _declaring(self, record: Record, claims: Claims) -> list[str]:
        """Without its cluster, a custom kind that has no namespace is presumed to have one."""
        ref, names = record.ref, set(claims.others(record.key, self.stack))
        if ref.namespace is None:
            namesakes = claims.by_name.get((ref.kind, ref.name), ())
            names |= {name for name, declared in namesakes if declared.ref.group == ref.group}
        stacks = self.desired_state.stacks
        return sorted(n for n in names - {self.stack} if stacks[n].stack.settings.mode == "apply")

    async def _applied_by(self, stack: str) -> Mapping[Key, Record]:
        if stack not in self._records:
            records = (row.record for row in (await self.store.load(stack)).owned)
            self._records[stack] = {record.key: record for record in records if record.confirmed}
        return self._records[stack]
