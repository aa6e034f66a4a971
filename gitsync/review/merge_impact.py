"""Finds the branch that a change would land on, and the stacks whose inputs it changes."""

import asyncio
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from gitsync.config.schema import GitRef
from gitsync.discovery.desired import DesiredState, Tip, matches
from gitsync.discovery.folders import ref_of
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Access
from gitsync.model.snapshot import Snapshot
from gitsync.review.context import ForgeContext
from gitsync.system.slots import SLOW_SECONDS
from gitsync.system.tasks import cancel_all


@dataclass(frozen=True)
class Base:
    """A branch that stacks follow, as last fetched."""

    snapshot: Snapshot
    refs: set[GitRef]  # The ways in which they name it.


@dataclass(frozen=True)
class MergeImpact:
    """Every stack without a change and with it, and those that it reaches through git."""

    base: str
    commit: str
    before: DesiredState
    after: DesiredState
    edited: set[str]  # Their settings differ, or a file or folder that they read.
    rejudged: set[str]  # Their policies differ.

    @property
    def affected(self) -> list[str]:
        return sorted(self.edited | self.rejudged)


class MergeImpacts:
    def __init__(self, context: ForgeContext) -> None:
        self._context = context
        self._facade = context.facade
        self._planning = context.facade.planning

    async def base(self, branch: str) -> Base | None:
        """None if no stack follows it."""
        followed = {desired.stack.ref for desired in self._context.stacks.values()}
        followed |= self._facade.repositories.followed(self._context.repository).keys()
        followed |= set(self._definitions().values())
        refs = {ref for ref in followed if await self._context.branches.name_of(ref) == branch}
        if not refs:
            return None
        if isinstance(tip := self.tip(refs), GitsyncError):
            raise TemporaryError(tip.cause, where=tip.where, remedy=tip.remedy)
        # A document that the pull request adds may call the branch by its other name.
        is_default = await self._context.branches.name_of(GitRef()) == branch
        return Base(tip, refs | {GitRef("branch", branch), *[GitRef()] * is_default})

    def tip(self, refs: Collection[GitRef]) -> Tip:
        for definition, ref in self._definitions().items():
            if ref in refs and (tip := self._facade.repositories.tip(definition)):
                return tip
        for desired in self._context.stacks.values():
            if desired.stack.ref in refs and desired.snapshot:
                return desired.snapshot
        for ref, tip in self._facade.repositories.followed(self._context.repository).items():
            if ref in refs:
                return tip
        return TemporaryError("the base branch has not been fetched yet")

    async def of_change(
        self,
        base: Base,
        changed: Snapshot,
        *,
        on_hanging: Callable[[str], None] | None = None,
        is_strangers: bool = False,
    ) -> MergeImpact:
        """With `on_hanging`, it reports a stack whose render hangs, and does not wait for it."""
        before = await self._desired_state(base, base.snapshot)
        after = await self._desired_state(base, changed, is_strangers=is_strangers)
        planning = self._planning
        rejudged = {n for n in after.stacks if await planning.policies_differ(n, before, after)}
        edited, hanging = set(), set()
        for name in after.stacks:
            if on_hanging is None or name in rejudged or name not in before.stacks:
                differs: bool | None = await planning.inputs_differ(name, before, after)
            else:
                differs = await self._differs_unless_hanging(name, before, after, on_hanging)
            if differs:
                edited.add(name)
            elif differs is None and not self._may_be_reached(name, after):
                hanging.add(name)
        before, after = _unrendered(before, hanging), _unrendered(after, hanging)
        return MergeImpact(
            base.snapshot.revision, changed.revision, before, after, edited, rejudged
        )

    async def _differs_unless_hanging(
        self,
        name: str,
        before: DesiredState,
        after: DesiredState,
        on_hanging: Callable[[str], None],
    ) -> bool | None:
        """None if its render waits for a server, and all that it is known to read is the same."""
        planning = self._planning
        comparing = asyncio.create_task(planning.inputs_differ(name, before, after))
        try:
            while not (await asyncio.wait([comparing], timeout=SLOW_SECONDS / 2))[0]:
                # Only while the agent lacks the render too: getting it makes this plan stale.
                if planning.waits_for_server(name, Access.APPLY) or (
                    self.is_unrendered(name) and planning.waits_for_server(name, Access.PREVIEW)
                ):
                    on_hanging(name)
                    return await planning.known_inputs_differ(name, before, after) or None
            return comparing.result()
        finally:
            await cancel_all([comparing])

    def _may_be_reached(self, name: str, after: DesiredState) -> bool:
        """Whether a change to other stacks may change or break this one."""
        staying = [other for other, desired in after.stacks.items() if not desired.is_leaving]
        return self._planning.is_known_to_read_others(name) or not all(
            any(matches(other, pattern) for other in staying)
            for pattern in after.stacks[name].stack.settings.depends_on
        )

    def is_unrendered(self, name: str) -> bool:
        view = self._facade.stacks.view(name)
        return view.revision is not None and view.digest is None

    def _definitions(self) -> dict[str, GitRef]:
        names = self._facade.repositories.definitions(self._context.repository)
        return {name: ref_of(self._facade.config, name) for name in names}

    async def _desired_state(
        self, base: Base, snapshot: Snapshot, *, is_strangers: bool = False
    ) -> DesiredState:
        tips = {name: snapshot for name, ref in self._definitions().items() if ref in base.refs}
        refs = {(self._context.repository, ref): snapshot for ref in base.refs}
        state = await self._planning.desired_state_with(tips, refs, is_strangers=is_strangers)
        return replace(state, unmerged=True)


def _unrendered(desired_state: DesiredState, names: Collection[str]) -> DesiredState:
    """With these stacks failing at once, so that nothing waits for them and deletions are held."""
    error = TemporaryError("its render is waiting for a server")
    failing = {name: replace(desired_state.stacks[name], error=error) for name in names}
    return replace(desired_state, stacks={**desired_state.stacks, **failing})
