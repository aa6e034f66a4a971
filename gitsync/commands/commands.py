"""The commands, as the API calls them."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import structlog

from gitsync.commands.action_previews import (
    ActionPreview,
    ActionPreviews,
    RollbackGoal,
    StalePreview,
    Verb,
)
from gitsync.commands.caller import Caller, StackSelector
from gitsync.commands.previews import CallerPreviews, SourceOverride
from gitsync.commands.stacks import (
    StackList,
    dropped_message,
)
from gitsync.commands.waiter import SyncWaiter
from gitsync.config.schema import Stack
from gitsync.config.values import format_duration
from gitsync.controller.engine import Engine
from gitsync.controller.history import plan_shown, run_of_steering
from gitsync.controller.previews import Preview
from gitsync.controller.rollback import commits_in_force, destination
from gitsync.discovery.desired import DesiredState, matches
from gitsync.model import limits, transitions
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.provider import Access
from gitsync.model.state import Approval, Pause, Rollback, StackState, is_in_effect
from gitsync.model.status import Run, StackStatus, State
from gitsync.model.triggers import ReconcileRequest, Trigger

log = structlog.get_logger()


class Commands:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._status_cache = engine.status_cache
        self._queue = engine.worker.queue
        self._stack_list = StackList(engine)
        self._selector = StackSelector(engine, caller)
        self._previews = CallerPreviews(engine, caller)
        self._action_previews = ActionPreviews(engine)

    async def status(self, patterns: Sequence[str]) -> list[StackStatus]:
        return await self._stack_list.statuses(
            self._selector.select(await self._stack_list.all_names(), patterns)
        )

    async def history(self, patterns: Sequence[str], limit: int) -> list[Run]:
        names = {*await self._engine.history.stacks(), *self._stack_list.defined()}
        return await self._engine.history.newest(self._selector.select(names, patterns), limit)

    async def preview(
        self, patterns: Sequence[str], access: Access, source_override: SourceOverride
    ) -> list[Preview]:
        return await self._previews.of_stacks(patterns, access, source_override)

    async def preview_of(
        self, verb: Verb, patterns: Sequence[str], to: str | None = None
    ) -> ActionPreview:
        """What the action would do. Given the preview's id, it does that or is refused."""
        if verb == "pause":
            names = self._selector.select(self._stack_list.defined(), patterns)
            return await self._action_previews.of_pause(await self._stack_list.statuses(names))
        if verb == "rollback":
            return await self._action_previews.of_rollback(await self._rollback_goals(patterns, to))
        await self._selector.fetch(patterns)
        defined = self._stack_list.defined()
        if verb == "sync":
            defined = self._selector.permanent_unless_named(defined, patterns)
        names = self._selector.select(defined, patterns)
        preview = await ActionPreviews(self._engine, is_shown=True).of_pass(verb, names)
        desired_state = self._engine.sources.desired_state
        stacks = [
            self._stack_list.with_fetch_problem(status, desired_state) for status in preview.stacks
        ]
        return replace(preview, stacks=stacks)

    async def sync(
        self,
        patterns: Sequence[str],
        *,
        wait: bool,
        take_over: bool,
        break_glass: str | None = None,
        preview: str | None = None,
    ) -> list[StackStatus]:
        if break_glass is not None and not (patterns and break_glass.strip()):
            raise UsageError("to break glass, name the stacks and give a reason")
        with SyncWaiter(self._engine) as waiter:
            before = self._stack_list.defined()
            await self._selector.fetch(patterns)
            for name in sorted(await self._stack_list.dropped()):
                log.warning(dropped_message(name), stack=name)
            retired_since = before & self._engine.sources.desired_state.stacks.keys()
            defined = self._stack_list.defined() | retired_since
            defined = self._selector.permanent_unless_named(defined, patterns)
            names = self._selector.select(defined, patterns)
            if preview:
                (await self._action_previews.of_pass("sync", names)).confirm(preview)
            reconcile_request = ReconcileRequest.of(Trigger.MANUAL, take_over=take_over)
            reconcile_request = replace(reconcile_request, actor=self._caller.name)
            if break_glass:
                reconcile_request = replace(
                    reconcile_request, break_glass=await self._break_glass(names, break_glass)
                )
            for _ in range(limits.CHILD_DEPTH):  # What is applied may let more children be known.
                passed = self._engine.sources.desired_state
                statuses = await waiter.passes(names, reconcile_request, wait=wait)
                is_settled = not any(
                    status.parts.is_queued
                    for status in statuses
                    if _may_declare(passed, status.name)
                )
                if not (changed := await self._declared_since(passed, patterns)) and is_settled:
                    break
                names = sorted({*names, *changed})
        return [
            self._stack_list.with_fetch_problem(status, self._engine.sources.desired_state)
            for status in statuses
        ]

    async def approve(self, pattern: str, digest: str) -> list[StackStatus]:
        previews = await self._previews.of_stacks(
            [pattern], Access.PREVIEW, SourceOverride(), is_shown=False
        )
        statuses = [preview.status for preview in previews]
        # What the last pass showed may differ from a preview: it knows of repairs that back off.
        shown = [self._stack_list.status(status.name) for status in statuses]
        approved = next((s for s in (*shown, *statuses) if s.digest == digest), None)
        if approved is None:
            raise _not_approvable(statuses[0], digest)
        name = approved.name
        # The approval would be stored, and apply the same plan whenever the stack is resumed.
        await self._refuse_paused(name, "approve")
        _refuse_observer(self._engine.sources.desired_state.stacks[name].stack)
        with SyncWaiter(self._engine) as waiter:
            undoes = ", which undoes drift" * (approved.state is State.DRIFTED)
            message = f"approved the plan {digest}{undoes}"
            await self._audit(name, "approve", message, **plan_shown(approved))
            await self._engine.store.approve(name, Approval(digest=digest, actor=self._caller.name))
            return await waiter.passes([name], ReconcileRequest.of(Trigger.APPROVAL), wait=False)

    async def propose(self, stack: str, digest: str) -> list[StackStatus]:
        """Records the request, which the replica that speaks to the forge then finds."""
        names = self._selector.select(
            self._stack_list.defined() & self._stack_list.desired.keys(), [stack]
        )
        statuses = await self._stack_list.statuses(names)
        drifted = [status for status in statuses if status.state is State.DRIFTED]
        if not drifted:
            raise StalePreview(f"{stack} has no drift to propose")
        if (status := next((s for s in drifted if s.digest == digest), None)) is None:
            raise _not_approvable(drifted[0], digest)
        desired = self._stack_list.desired[status.name]
        if desired.stack.settings.drift == "correct":
            raise GitsyncError(f"{status.name} repairs its drift", remedy="Set `drift: report`.")
        message = "asked for a pull request that puts the drift into git"
        await self._audit(status.name, "propose", message, **plan_shown(status))
        self._engine.sources.request_fetch(desired.stack.repository, is_ours=True)
        return [status]

    async def rollback(
        self,
        stack: str,
        to: str | None = None,
        reason: str = "",
        dry_run: bool = False,
        preview: str | None = None,
    ) -> list[StackStatus]:
        if dry_run:
            return (await self.preview_of("rollback", [stack], to)).stacks
        engine, goals = self._engine, await self._rollback_goals([stack], to)
        if preview:
            (await self._action_previews.of_rollback(goals)).confirm(preview)
        names = [goal.stack for goal in goals]
        for name in names:
            await self._refuse_paused(name, "roll it back")
        with SyncWaiter(engine) as waiter:
            for name, revision, rendered in goals:
                state = self._status_cache.states.get(name) or StackState()
                is_other = rendered.digest != state.applied.digest
                rollback = Rollback(
                    revision=revision,
                    digest=rendered.digest,
                    reason=reason,
                    actor=self._caller.name,
                    undone=commits_in_force(state) if is_other else None,
                    since=time.time(),
                )
                await engine.store.roll_back(name, rollback, rendered)
                self._status_cache.rollbacks[name] = rollback
                why = f": {reason}" * bool(reason)
                await self._audit(
                    name, "rollback", f"rolled back to {revision[:12]}{why}", revision=revision
                )
                self._status_cache.announce(name)
            return await waiter.passes(
                names, ReconcileRequest.of(Trigger.MANUAL, urgent=True), wait=False
            )

    async def pause(
        self,
        patterns: Sequence[str],
        reason: str,
        seconds: float | None,
        preview: str | None = None,
    ) -> list[StackStatus]:
        if preview:
            (await self.preview_of("pause", patterns)).confirm(preview)
        until = time.time() + seconds if seconds else None
        pause = Pause(
            reason=reason,
            actor=self._caller.name,
            until=until,
            since=time.time(),
            patterns=list(patterns or ["*"]),
            scope=list(self._caller.scope),
        )
        names = self._selector.select(self._stack_list.defined(), patterns)
        for name in names:
            await self._engine.store.set_pause(name, pause)
            self._status_cache.pauses[name] = pause
            span = f" for {format_duration(seconds)}" if seconds else ""
            await self._steered(name, "pause", f"paused{span}: {reason}")
        return await self._stack_list.statuses(names)

    async def resume(
        self, patterns: Sequence[str], preview: str | None = None
    ) -> list[StackStatus]:
        """Ends a pause, or else a rollback. A stack that has both takes two calls."""
        if preview:
            await self._selector.fetch(patterns)
        names = self._selector.select(self._stack_list.defined(), patterns)
        status_cache = self._status_cache
        if preview:
            (await self._action_previews.of_pass("resume", names)).confirm(preview)
        for name in names:
            stored = await self._engine.store.load(name)  # The cache may lag another replica.
            if ends_rollback := stored.rollback and not is_in_effect(stored.pause):
                await self._engine.store.end_rollback(name)
                status_cache.rollbacks[name] = None
            if ends_rollback or stored.pause:
                await self._engine.store.set_pause(name, None)
                status_cache.pauses[name] = None
                ended = "rollback" if ends_rollback else "pause"
                await self._steered(name, "resume", f"resumed, which ends the {ended}")
        return await self._stack_list.statuses(names)

    async def forget(self, patterns: Sequence[str]) -> dict[str, int]:
        """Gives up the stacks' resources without touching them, and returns how many each had."""
        engine, counts = self._engine, {}
        left = transitions.forget()
        for name in self._selector.select(await self._stack_list.all_names(), patterns):
            await self._status_cache.until(partial(self._queue.is_idle, name))
            counts[name] = await engine.store.forget(name, left)
            await self._audit(name, "forget", f"forgot {counts[name]} resources, touching none")
            engine.worker.memories.pop(name, None)
            engine.worker.leases.held.pop(name, None)
            self._status_cache.rollbacks[name] = None
            self._status_cache.post(name, left)
        if engine.is_following:
            await engine.sources.read_again()
        return counts

    def confine_to(self, patterns: Sequence[str]) -> None:
        """For `gitsync watch`: these stacks may take no resource from any other."""
        self._engine.planner.watched.extend(patterns)

    async def _declared_since(self, before: DesiredState, patterns: Sequence[str]) -> list[str]:
        """The children that have come or changed with no commit, by what the cluster now has."""
        sources = self._engine.sources
        if any(map(sources.may_have_other_children, sources.desired_state.stacks)):
            await sources.read_again()
        return [
            name
            for name, desired in sources.desired_state.permanent.items()
            if desired.stack.child and self._caller.may_see(name)
            if name not in before.stacks or before.stacks[name].stack.spec != desired.stack.spec
            if not patterns or any(matches(name, pattern) for pattern in patterns)
        ]

    async def _refuse_paused(self, name: str, purpose: str) -> None:
        if is_in_effect((await self._engine.store.load(name)).pause):
            raise GitsyncError(f"{name} is paused", remedy=f"Resume it, and then {purpose}.")

    async def _break_glass(self, names: Sequence[str], reason: str) -> frozenset[str]:
        desired_state = self._engine.sources.desired_state
        revisions = {
            name: desired_state.stacks[name].revision
            for name in names
            if name in desired_state.stacks
        }
        for name, revision in revisions.items():
            await self._audit(
                name, "override", f"broke glass for {(revision or '')[:12]}: {reason}"
            )
        return frozenset(filter(None, revisions.values()))

    async def _rollback_goals(self, patterns: Sequence[str], to: str | None) -> list[RollbackGoal]:
        """Fetches, and finds where a rollback takes each stack."""
        await self._selector.fetch(patterns)
        engine, stacks = self._engine, self._engine.sources.desired_state.stacks
        goals = []
        for name in self._selector.select(self._stack_list.defined() & stacks.keys(), patterns):
            _refuse_observer(stacks[name].stack)
            state = (await engine.store.load(name)).state
            found = await destination(engine.planner, engine.sources, stacks[name], state, to)
            goals.append(RollbackGoal(name, *found))
        return goals

    async def _steered(self, name: str, verb: str, message: str) -> None:
        await self._audit(name, verb, message)
        self._status_cache.announce(name)
        if self._engine.is_following:
            self._queue.add(name, ReconcileRequest.of(Trigger.PAUSE, urgent=True))

    async def _audit(self, name: str, verb: str, message: str, **details: object) -> None:
        status, actor = self._status_cache.status(name), self._caller.name
        await self._engine.history.add(run_of_steering(status, verb, message, actor, **details))
        log.info(message, stack=name, actor=actor)


def _may_declare(desired_state: DesiredState, name: str) -> bool:
    return name in desired_state.stacks and desired_state.stacks[name].stack.tool is not None


def _refuse_observer(stack: Stack) -> None:
    if stack.settings.mode == "observe":
        raise GitsyncError(f"{stack.name} only observes", remedy="Set its `mode` to apply.")


def _not_approvable(status: StackStatus, digest: str) -> GitsyncError:
    if status.digest is None:
        return StalePreview(f"{status.name} has no plan to approve: {status.message}")
    return StalePreview(
        f"{digest} is not the digest of the plan that {status.name} has now",
        remedy=f"Read the plan again with `gitsync plan {status.name}`.",
    )
