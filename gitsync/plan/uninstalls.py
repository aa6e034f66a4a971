"""Finds the Helm releases that a plan really deletes, and the delete hooks that go with that.

Git no longer has those hooks by then. They come from the store, as they last passed the gates.
They may destroy what no plan shows, so any sign that the release lives on rules them out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gitsync.model.change import Action, Key
from gitsync.model.plan import TargetKey, target_key_of
from gitsync.model.provider import Readable
from gitsync.model.state import InstalledRelease, Uninstalling
from gitsync.plan.annotations import Phase, directives_of
from gitsync.plan.claims import ClaimsCache
from gitsync.plan.declarations import Declarations
from gitsync.plan.declared import Declaration, Declared, Stage, Uninstall
from gitsync.plan.helm_releases import WHOLE_STACK, is_declared, release_in_words
from gitsync.plan.ownership import InventoryDiff
from gitsync.plan.request import PlanRequest
from gitsync.plan.steps import PlannedStep
from gitsync.plan.targets import Targets
from gitsync.store.stacks import Stacks


@dataclass
class Uninstalls:
    """For one plan. It adds its notes and waits to `inventory_diff`."""

    request: PlanRequest
    declaration: Declaration
    inventory_diff: InventoryDiff
    places: Sequence[str]
    targets: Targets
    declarations: Declarations
    claims_cache: ClaimsCache
    store: Stacks
    due: list[Uninstall] = field(default_factory=list)
    pending: set[str] = field(default_factory=set)  # Gone from git, and not yet to be deleted.

    async def find(self, steps: Sequence[PlannedStep]) -> None:
        """`steps` are the plan as it is without hooks."""
        request = self.request
        if request.is_rollback:  # It runs no hooks, and leaves none for later.
            return
        deleted = {target_key_of(c) for s in steps for c in s.changes if c.action is Action.DELETE}
        deleted |= {(step.stage.target, key) for step in steps for key in step.step.deferred}
        claimed = {target_key_of(c): c.ref for s in steps for c in s.changes if c.is_claimed}
        for name, installed in request.state.applied.helm_releases.items():
            if not installed.delete_hooks or is_declared(name, request.rendered):
                continue
            parts = {
                target_key
                for target_key, row in self.inventory_diff.owned.items()
                if row.record.key in installed.parts and not row.generated
            }
            if taken := sorted(parts & claimed.keys()):
                reason: str | None = f"another tool manages {claimed[taken[0]]}"
            else:
                reason = await self._reason_to_skip(installed, parts, deleted)
            if reason:
                note = f"the delete hooks of {release_in_words(name)} do not run, as {reason}"
                self.inventory_diff.notes.append(note)
            elif parts - {*self.inventory_diff.remove}:
                self.pending.add(name)
            elif parts & deleted or installed.uninstalling:
                self.due.append(await self._uninstall(name, installed, parts))

    async def _reason_to_skip(
        self, installed: InstalledRelease, parts: set[TargetKey], deleted: set[TargetKey]
    ) -> str | None:
        request, diff = self.request, self.inventory_diff
        keys = installed.parts | installed.kept
        if request.stack.pull_request and request.stack.pull_request.has_ended:
            return "its pull request may not keep a preview from being removed"
        if diff.orphans:
            return "its target is no longer the same place"
        if installed.failed_in not in ("", request.rendered.digest):
            return "they have failed, and git has moved on"
        for declared in self.declaration.by_key.values():
            if declared.key in keys:
                return f"{declared.ref} is still declared"
            if _takes_over(declared, installed):
                return f"{declared.ref} takes it over"
        owners = await self.store.owners({(place, key) for place in self.places for key in keys})
        for row in owners.values():
            if row.stack != request.stack.name:
                return f"{row.record.ref} has moved to the stack {row.stack}"
        for target_key, row in diff.owned.items():
            if row.record.key in keys and await self._is_claimed(target_key):
                return f"{row.record.ref} is moving to another stack"
        for target_key in sorted(parts - deleted):
            row, provider = diff.owned[target_key], self.targets[target_key[0]]
            if row.protected:
                return f"{row.record.ref} is protected"
            is_removed = target_key in diff.remove
            if (
                is_removed
                and isinstance(provider, Readable)
                and await provider.read(request.scope, row.record)
            ):
                return f"{row.record.ref} stays"
        return None

    async def _uninstall(
        self, name: str, installed: InstalledRelease, parts: set[TargetKey]
    ) -> Uninstall:
        request, diff = self.request, self.inventory_diff
        pinned = await self.store.pinned(request.stack.name, installed.delete_hooks)
        hooks = await self.declarations.get(request.stack, pinned, request.access, deleting=True)
        stages = [
            replace(stage, members=members, helm_phase=stage.hook_phase, uninstalls=name)
            for stage in hooks.stages
            if (members := await self._to_run(stage, installed, parts))
        ]
        before = tuple(stage for stage in stages if stage.hook_phase is Phase.BEFORE)
        after = tuple(stage for stage in stages if stage.hook_phase is Phase.AFTER)
        replaced = {hook.target_key for stage in before for hook in stage.members}
        diff.remove = [target_key for target_key in diff.remove if target_key not in replaced]
        needed = {(h.target, key) for stage in after for h in stage.members for key in h.needs}
        uninstall = Uninstall(name, frozenset(parts - needed), before, after, frozenset(needed))
        if waits := [diff.waiting[key] for key in sorted(parts & diff.waiting.keys())]:
            diff.waiting |= dict.fromkeys((hook.target_key for hook in uninstall.hooks), waits[0])
        return replace(uninstall, leftovers=_leftovers(hooks))

    async def _to_run(
        self, stage: Stage, installed: InstalledRelease, parts: set[TargetKey]
    ) -> tuple[Declared, ...]:
        """Its hooks, without those that have run and those whose name something else has."""
        is_before = stage.hook_phase is Phase.BEFORE
        if is_before and installed.uninstalling is Uninstalling.DELETING:
            return ()
        hooks = []
        for hook in (declared for declared in stage.members if declared.is_hook):
            row = self.inventory_diff.owned.get(hook.target_key)
            is_part = hook.target_key in parts and is_before and not hook.is_awaited
            is_taken = hook.target_key in self.declaration.by_key or hook.key in installed.kept
            if is_taken or (row and row.protected) or await self._is_claimed(hook.target_key):
                note = f"the delete hook {hook.ref} does not run, as that name is in use"
                self.inventory_diff.notes.append(note)
            elif not is_part:  # That is still there.
                hooks.append(replace(hook, generated=True))
        return tuple(hooks)

    async def _is_claimed(self, target_key: TargetKey) -> bool:
        request, (target, key) = self.request, target_key
        claims = await self.claims_cache.claims(request.ownership_state, target, request.access)
        takers = self.inventory_diff.takers_elsewhere.get(target_key)
        return bool(takers or claims.others(key, request.stack.name))


def _takes_over(declared: Declared, installed: InstalledRelease) -> bool:
    """Whether it is the release's own document, now applied for Flux or Argo CD to act on."""
    is_document = declared.ref.kind in ("HelmRelease", "Application")
    return is_document and declared.ref.name == installed.document != WHOLE_STACK


def _leftovers(hooks: Declaration) -> frozenset[Key]:
    """The delete hooks that stay where they are, as Helm leaves them, and belong to nobody."""
    return frozenset(
        hook.key
        for hook in hooks.hooks
        if hook.directives.protected
        or not (hook.directives.delete_on_success or directives_of(hook.resource).moments)
    )
