"""Plans that are only shown: `plan`, `validate`, `render` and pull requests."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

from gitsync.config.schema import Config, Stack
from gitsync.controller.recovery import Recovery
from gitsync.controller.upload_limits import UploadLimits
from gitsync.discovery.desired import DesiredStack, DesiredState
from gitsync.discovery.sources import Sources
from gitsync.gates.approval import approval_decision
from gitsync.gates.gate import Gatekeeper
from gitsync.model import secrets, transitions
from gitsync.model.change import Action, Change
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Plan, Ruling, some_of
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.state import LastSeenTip, Rollback
from gitsync.model.status import Outcome, StackStatus
from gitsync.plan.declared import Declaration, Declared
from gitsync.plan.dependencies import Dependencies
from gitsync.plan.suppliers import assuming, in_words, missing_supplies
from gitsync.status import outcomes
from gitsync.status.cache import StatusCache
from gitsync.status.stack_status import status_of
from gitsync.store.stacks import NoSuchPin, Stored
from gitsync.system.slots import Slots

_AT_ONCE = 8


@dataclass(frozen=True)
class Preview:
    status: StackStatus
    plan: Plan | None = None  # None if the stack failed before it had one.
    rendered: Rendered | None = None
    fault: object = None  # Where it failed, if that is known.


@dataclass(frozen=True)
class _Base:
    """A stack as its followed branch has it. Both are None if that is not known."""

    rendered: Rendered | None
    declaration: Declaration | None


class Previews:
    def __init__(
        self, config: Config, gatekeeper: Gatekeeper, sources: Sources, status_cache: StatusCache
    ) -> None:
        self._sources = sources
        self._config = config
        self._gatekeeper = gatekeeper
        self._planner = gatekeeper.planner
        self._status_cache = status_cache
        self._slots = Slots(_AT_ONCE)

    async def of_stacks(
        self,
        desired_state: DesiredState,
        names: list[str],
        access: Access,
        *,
        fresh: bool = True,
        recovery: Recovery | None = None,
        limits: UploadLimits | None = None,
        is_shown: bool = True,
        may_see: Callable[[str], bool] | None = None,
    ) -> list[Preview]:
        """Without `fresh`, a watch's cache may stand in for reading the target.

        With a `recovery` there is no state, and the plans are those that the agent would make.
        `is_shown` and `may_see` are as in `PlanRequest`.
        """
        fresh_since = time.monotonic() if fresh else None
        stacks = Dependencies(
            self._config,
            self._planner,
            self._status_cache,
            desired_state,
            access,
            is_shown,
            may_see,
        )
        is_strangers = desired_state.unmerged and access is Access.OFFLINE

        async def preview(name: str) -> Preview:
            with secrets.of_stack(name):
                return await self._of(stacks, name, fresh_since, recovery, limits)

        with secrets.unremembered() if is_strangers else nullcontext():
            return await asyncio.gather(*map(preview, names))

    async def _of(
        self,
        stacks: Dependencies,
        name: str,
        fresh_since: float | None,
        recovery: Recovery | None,
        limits: UploadLimits | None,
    ) -> Preview:
        desired_state, access = stacks.desired_state, stacks.access
        desired, plan, rendered, fault = desired_state.stacks[name], None, None, None
        async with self._slots.hold():
            stored = await self._planner.store.load(name)
            try:
                has_no_records = recovery or desired.stack.settings.mode == "observe"
                base = await self._base_of(desired, access) if has_no_records else None
                if desired.is_leaving and not (stored.state.applied.digest or stored.owned or base):
                    outcome = outcomes.FOLDER_GONE
                else:
                    if fresh_since:
                        await self._planner.renders.recheck(desired, access)
                    rendered = await self._planner.render(
                        desired,
                        stored.state,
                        access,
                        owns_any=bool(stored.owned or base),
                        desired_state=desired_state,
                    )
                    plan = await self._plan(
                        stacks,
                        name,
                        rendered,
                        stored,
                        fresh_since,
                        base,
                        is_stateless=bool(recovery),
                        limits=limits,
                    )
                    plan = recovery.as_shown(plan, desired_state) if recovery else plan
                    outcome = _outcome(desired_state, plan, stored)
            except GitsyncError as error:
                outcome, fault = outcomes.failure(error), error.where
        tip = LastSeenTip(desired.revision, rendered.digest if rendered else None)
        status = status_of(
            name, transitions.preview(stored.state, tip, outcome), stored.pause if plan else None
        )
        observes = desired.stack.settings.mode == "observe"
        return Preview(status.model_copy(update={"observes": observes}), plan, rendered, fault)

    async def of_rollback(
        self, desired_state: DesiredState, name: str, revision: str, rendered: Rendered
    ) -> StackStatus:
        stored = await self._planner.store.load(name)
        if stored.state.applied.digest:  # Its secrets are the old values of this plan.
            await self._planner.store.pinned(name, stored.state.applied.digest)
        stacks = Dependencies(
            self._config, self._planner, self._status_cache, desired_state, Access.PREVIEW
        )
        stack = desired_state.stacks[name].stack
        request = stacks.request(stack, revision, rendered, stored.state, stored.owned)
        plan = (await self._gatekeeper.plan(replace(request, is_rollback=True, is_shown=True))).plan
        outcome = outcomes.unapplied(plan, plan.reasons(Ruling.HOLD))
        outcome = outcome.prefixed(f"back to {revision[:12]}: ")
        return status_of(
            name, transitions.preview(stored.state, LastSeenTip(revision, rendered.digest), outcome)
        )

    async def _plan(
        self,
        stacks: Dependencies,
        name: str,
        rendered: Rendered,
        stored: Stored,
        fresh_since: float | None,
        base: _Base | None = None,
        *,
        is_stateless: bool = False,
        limits: UploadLimits | None = None,
    ) -> Plan:
        desired = stacks.desired_state.stacks[name]
        if unmade := self._unmade_targets(desired.stack, stacks.access):
            offline = replace(stacks, access=Access.OFFLINE)
            rendered = await self._planner.render(desired, stored.state, Access.OFFLINE)
            plan = await self._plan(offline, name, rendered, stored, None)
            return await self._all_new(desired.stack, rendered, plan, unmade)
        in_force, notes = stored.state.applied.digest, []
        if base and base.rendered:
            notes = list(_changes_of_documents(base.rendered, rendered))
        elif base and desired.stack.settings.mode == "observe":
            notes = ["deletions are not shown, as the followed branch cannot be read or rendered"]
        elif in_force and in_force != rendered.digest and stacks.access is not Access.OFFLINE:
            with suppress(NoSuchPin):  # A pass has just replaced it, and so knows its secrets.
                pinned = await self._planner.store.pinned(name, in_force)
                notes = list(_changes_of_documents(pinned, rendered))
        # As `sync` would.
        state = transitions.restart_failed_rollouts(stored.state, stored.state.applied.rollouts)
        request = stacks.request(
            desired.stack, desired.revision or "", rendered, state, stored.owned
        )
        request = replace(
            request,
            fresh_since=fresh_since,
            is_stateless=is_stateless,
            former=base.declaration if base else None,
            upstream=await self._upstream(stacks, name),
            outputs={
                n: values for n, values in request.outputs.items() if await stacks.has_outputs(n)
            },
        )
        planner = limits or self._gatekeeper
        try:
            plan = (await planner.plan(request)).plan
        except GitsyncError as error:
            try:
                supplies = await missing_supplies(
                    stacks, request, error, lambda s: not s.is_applied
                )
            except GitsyncError as later:
                # The later error is from a plan without limits, so an upload may not see it.
                raise (error if limits else later) from None
            plan = (await planner.plan(assuming(request, supplies))).plan
            notes.append(f"it is applied after {in_words(supplies)}")
        return replace(plan, notes=(*plan.notes, *notes, *_of_rollback(stored.rollback, rendered)))

    async def _base_of(self, desired: DesiredStack, access: Access) -> _Base | None:
        """For a change to a stack of which no revision in force is stored."""
        followed = self._sources.desired_state.stacks.get(desired.stack.name)
        if access is Access.OFFLINE or followed is None or followed is desired or followed.missing:
            return None
        try:
            rendered = await self._planner.renders.get(followed, access)
            declaration = await self._planner.declarations.get(followed.stack, rendered, access)
        except GitsyncError:
            return _Base(None, None)
        return _Base(rendered, declaration)

    async def _upstream(self, stacks: Dependencies, name: str) -> list[Declared]:
        """What the stack's dependencies have yet to apply, and it may count on."""
        planner, access = self._planner, stacks.access
        upstream: list[Declared] = []
        for other in await stacks.upstream(name):
            desired = stacks.desired_state.stacks[other]
            state = self._status_cache.states.get(other)
            try:
                rendered = await planner.renders.get(desired, access)
                if access is Access.OFFLINE or not state or state.applied.digest != rendered.digest:
                    found = await planner.declarations.get(
                        desired.stack, rendered, access, upstream
                    )
                    upstream += found.by_key.values()
            except GitsyncError:
                continue  # Its own preview says why.
        return upstream

    def _unmade_targets(self, stack: Stack, access: Access) -> list[str]:
        """The stacks that have yet to make this one's target."""
        suppliers = (
            s for target in stack.settings.target for s in self._config.suppliers_of(target)
        )
        states = self._status_cache.states
        unmade = [
            supplier
            for supplier in suppliers
            if supplier not in states or not states[supplier].applied.outputs_of
        ]
        return [] if access is Access.OFFLINE else unmade

    async def _all_new(
        self, stack: Stack, rendered: Rendered, plan: Plan, unmade: list[str]
    ) -> Plan:
        declaration = await self._planner.declarations.get(stack, rendered, Access.OFFLINE)
        changes = tuple(
            Change(
                declared.key, declared.ref, Action.CREATE, verified=False, target=declared.target
            )
            for declared in declaration.lasting
        )
        note = f"its target is known after {some_of(unmade)} is applied"
        return replace(plan, changes=changes, notes=(*plan.notes, note))


def _changes_of_documents(before: Rendered, after: Rendered) -> Iterator[str]:
    """No target gets a check or another tool's document, so no change shows what becomes of it."""
    old, new = (
        {document.ref: document.body for document in (*rendered.checks, *rendered.tool_documents)}
        for rendered in (before, after)
    )
    for ref in {**old, **new}:
        if old.get(ref) != new.get(ref):
            yield f"{'adds' if ref not in old else 'changes' if ref in new else 'removes'} {ref}"


def _of_rollback(back: Rollback | None, rendered: Rendered) -> Iterator[str]:
    if back and back.actor:
        yield f"the stack stays rolled back to {back.revision[:12]} until it is resumed"
    elif back and back.failed_digest == rendered.digest:
        yield "this result failed and was rolled back, so it is not applied again until `resume`"


def _outcome(desired_state: DesiredState, plan: Plan, stored: Stored) -> Outcome:
    if desired_state.stacks[plan.stack].stack.settings.mode == "observe":
        return outcomes.observed(plan)
    decision = approval_decision(plan, stored.approval, stored.state.applied.grant, take_over=False)
    waits = outcomes.waits_in_words(plan) if decision.skip & plan.waiting.keys() else []
    return outcomes.unapplied(plan, decision.holds + waits)
