"""Carries out an allowed plan, as far as health lets it. It never waits: the next pass goes on."""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from gitsync.config.values import format_duration
from gitsync.controller.context import PassContext
from gitsync.controller.inventory import StepJournal
from gitsync.gates.gate import Decision
from gitsync.model import transitions
from gitsync.model.change import Action, Cause, Change
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fence import fenced
from gitsync.model.plan import some_of, target_key_of, target_key_text
from gitsync.model.provider import Adoption, Condition, Health
from gitsync.model.state import Rollout, UpstreamOutputs
from gitsync.model.status import State
from gitsync.plan.annotations import Phase
from gitsync.plan.conditions import conditions_of, worst
from gitsync.plan.declared import Declared, Stage
from gitsync.plan.steps import PlannedStep

_Written = tuple[Stage, Declared]
_FIRST_LOOK_SECONDS, _LAST_LOOK_SECONDS = 0.5, 10.0


@dataclass(frozen=True)
class Finished:
    """All that the decision allows is done."""


@dataclass(frozen=True)
class Blocked:
    """The rest waits for a hook, an earlier wave or a named dependency."""

    reason: str
    has_failed: bool = False
    until: float | None = None  # When to look again, though nothing has changed.
    root_cause: str = ""  # Why what it waits for is not healthy, where that is known.


@dataclass(frozen=True)
class PlanAgain:
    """What was done so far changes what the rest would be, or leaves hooks to clear away first."""


async def apply(context: PassContext, decision: Decision) -> Finished | Blocked | PlanAgain:
    """The only way by which anything is written to a target."""
    if not (decision.is_allowed and context.may_write):
        raise ValueError("only an allowed plan may be applied")
    return await _Execution(context, decision).run()


class _Execution:
    def __init__(self, context: PassContext, decision: Decision) -> None:
        self._targets = context.planner.targets
        self._context = context
        self._inventory = context.inventory
        self._schedule = decision.schedule
        self._request = decision.schedule.request
        self._digest = self._request.rendered.digest
        self._skip = decision.skip
        self._wrote = False
        waiting = self._skip & self._schedule.plan.waiting.keys()
        # An uninstall waits as a whole while one of its deletions does.
        self._uninstalls = {
            uninstall.release: uninstall
            for uninstall in self._schedule.uninstalls
            if not waiting & {*uninstall.parts, *(hook.target_key for hook in uninstall.hooks)}
        }
        for uninstall in self._schedule.uninstalls:
            if uninstall.release not in self._uninstalls:
                self._skip |= uninstall.parts
        due = [c for c in self._schedule.plan.changes if target_key_of(c) not in self._skip]
        self._total = len(self._inventory.changes) + len(due)
        self._shows_progress = any(change.cause is not Cause.DRIFT for change in due)

    async def run(self) -> Finished | Blocked | PlanAgain:
        if self._schedule.is_only_hooks:
            for step in self._schedule.steps:
                await self._apply_step(step)
            return Finished()
        self._begin()
        progress = await self._run_steps()
        if isinstance(progress, Blocked) and progress.has_failed:
            for name in self._uninstalls:
                self._inventory.change(transitions.fail_uninstall, name, self._digest)
        return progress or self._await_values() or self._finish()

    async def _run_steps(self) -> Blocked | PlanAgain | None:
        unchecked: list[_Written] = []
        ran: list[PlannedStep] = []  # Hooks that were written since the plan was made.
        for step in self._schedule.steps:
            if any(_is_outdated_by(step, hook_step) for hook_step in ran):
                return PlanAgain()
            if step.stage.uninstalls not in (None, *self._uninstalls):
                continue
            is_due = any(target_key_of(change) not in self._skip for change in step.changes)
            if is_due or step.stage.is_uninstall:
                due, unchecked = _awaited_by(step, unchecked)
                before = self._rollout
                if stop := await self._await_health(due) or self._advance_uninstalls(step.stage):
                    return stop
                if self._ends_helm_event(step, before):
                    return PlanAgain()
                if step.unknown:
                    return self._plan_with_live_values(step)
                if step.stage.phase is Phase.AFTER:  # All of it is live, with or without a write.
                    self._put_in_force()
            await self._apply_step(step)
            awaited = [declared for declared in step.stage.members if declared.is_awaited]
            if awaited and any(change.action is Action.RUN for change in step.changes):
                return PlanAgain()
            if step.changes and not awaited and step.stage.members:
                ran.append(step)
            unchecked += [(step.stage, declared) for declared in awaited]
        hooks = [(stage, declared) for stage, declared in unchecked if declared.is_hook]
        return await self._await_health(hooks)

    def _ends_helm_event(self, step: PlannedStep, before: Rollout | None) -> bool:
        """Whether a hook has just succeeded, and Helm would delete some before this step."""
        now = self._rollout
        if (
            not (before and now)
            or now.finished == before.finished
            or step.stage.helm_phase is Phase.BEFORE
        ):
            return False
        hooks = self._schedule.declaration.hooks
        return any(hook.is_helm_hook and hook.directives.delete_on_success for hook in hooks)

    def _advance_uninstalls(self, stage: Stage) -> Blocked | PlanAgain | None:
        """Notes what is about to begin. Hooks for afterwards wait until the deletions are made."""
        inventory = self._inventory
        if stage.is_uninstall:
            for name, uninstall in self._uninstalls.items():
                inventory.change(transitions.begin_deleting_release, name, uninstall.spent_first)
            if any(uninstall.spent_first for uninstall in self._uninstalls.values()):
                return PlanAgain()
        if stage.uninstalls is None:
            return None
        inventory.change(transitions.begin_uninstall, stage.uninstalls)
        places, parts = self._schedule.plan.places, self._uninstalls[stage.uninstalls].parts
        rows = (inventory.rows.get((places[target], key)) for target, key in sorted(parts))
        left = [row.record.ref for row in rows if row and not row.generated]
        is_early = left and stage.hook_phase is Phase.AFTER
        return self._poll_for(f"the deletion of {some_of(left)}") if is_early else None

    def _await_values(self) -> Blocked | None:
        """A rollout stays open while a release lacks its values, so that its parts are repaired."""
        awaited = self._schedule.plan.awaited
        if not (awaited and self._rollout):
            return None
        self._put_in_force()
        self._note_helm_releases(keep=None)
        return self._poll_for(some_of(awaited))

    def _poll_for(self, what: str) -> Blocked:
        """For what no watch tells of. It is still looked for after the timeout."""
        waited = time.time() - self._inventory.state.applied.rollouts[self._digest].progressed_at
        timeout = self._request.stack.settings.timeout
        until = time.time() + min(max(waited / 4, _FIRST_LOOK_SECONDS), _LAST_LOOK_SECONDS)
        if waited < timeout:
            return Blocked(f"waiting for {what}", until=until)
        reason = f"still waiting after {format_duration(timeout)} for {what}"
        return Blocked(reason, has_failed=True, until=until)

    @property
    def _rollout(self) -> Rollout | None:
        """None for a plan of what is all in force already."""
        return self._schedule.rollout and self._inventory.state.applied.rollouts[self._digest]

    def _begin(self) -> None:
        inventory, schedule, request = self._inventory, self._schedule, self._request
        self._show_progress()
        for orphan in schedule.inventory_diff.orphans:
            inventory.drop(orphan.location_key)
            inventory.change(transitions.restart_health_and_soak)
        if schedule.rollout:
            rollout = replace(schedule.rollout, upstream=self._upstream())
            inventory.change(transitions.start_rollout, self._digest, rollout)
        if not request.is_repair:
            # A rollback must not make a hook that failed for git's newest render run again.
            state = inventory.state
            tip = state.tip.digest if request.is_rollback else None
            inventory.change(
                transitions.drop_rollouts, but=(self._digest, state.applied.digest, tip)
            )
        # Before any write, since what a deletion waits for can be seen only until then.
        for target_key, (_, deferral) in schedule.plan.deferred.items():
            row = schedule.inventory_diff.owned[target_key]
            if deferral.memo != row.record.memo:
                inventory.put(replace(row, record=replace(row.record, memo=deferral.memo)))

    def _finish(self) -> Finished:
        inventory, inventory_diff = self._inventory, self._schedule.inventory_diff
        if self._request.only is not None:
            return Finished()
        self._put_in_force()
        for row in inventory_diff.release:
            inventory.drop(row.location_key)
        self._finish_uninstalls()
        moving = map(target_key_text, inventory_diff.moving)
        # The size is taken only now: what was never made must not count.
        inventory.change(transitions.finish_rollout, self._schedule.plan.declared, moving)
        if not any(change.cause is Cause.UPSTREAM for change in self._schedule.plan.withheld):
            inventory.change(transitions.note_upstream, self._upstream())
        inventory.pending.drop_old_pins |= self._schedule.rollout is not None
        return Finished()

    def _finish_uninstalls(self) -> None:
        inventory, schedule = self._inventory, self._schedule
        leftovers = {key for uninstall in self._uninstalls.values() for key in uninstall.leftovers}
        for row in list(inventory.rows.values()) if leftovers else ():
            if row.generated and row.record.key in leftovers:
                inventory.drop(row.location_key)
        waiting = {uninstall.release for uninstall in schedule.uninstalls} - self._uninstalls.keys()
        pending = schedule.pending_releases
        self._note_helm_releases(keep=None if pending is None else {*pending, *waiting})

    def _note_helm_releases(self, *, keep: Collection[str] | None) -> None:
        self._pin_delete_hooks()
        installed = self._schedule.helm_releases.installed
        self._inventory.change(transitions.finish_helm_releases, installed, keep=keep)

    def _pin_delete_hooks(self) -> None:
        kept, pins = self._inventory.state.pinned, self._schedule.helm_releases.pins
        self._inventory.pending.hook_pins += [pin for pin in pins if pin.digest not in kept]

    def _upstream(self) -> UpstreamOutputs:
        """The outputs that the plan was made with. Their commits count only if they are current."""
        request = self._request
        now = self._context.dependencies.upstream_outputs(request.rendered, request.state)
        former = request.outputs_of_rollout or request.state.applied.upstream
        return now if now.values == request.outputs else replace(former, values=request.outputs)

    async def _apply_step(self, step: PlannedStep) -> None:
        target, inventory = step.stage.target, self._inventory
        shown = {change.key: change for change in step.changes}
        writes = [c for c in step.step.changes if (target, c.key) not in self._skip]
        items = {
            declared.key: (declared, step.items[declared.key])
            for declared in step.stage.members
            if declared.key in step.items
        }

        def on_done(change: Change) -> None:
            self._wrote = True
            if self._rollout and change.action is Action.RUN:
                hook = step.stage.hook_id(items[change.key][0])
                inventory.change(transitions.launch_hooks, self._digest, [hook])
            self._note_done(shown[change.key])

        place = self._schedule.plan.places[target]
        journal = StepJournal(inventory, target, place, items, on_done, self._adoption())
        changed = {change.subject for change in step.step.changes}
        written = {change.key for change in writes}
        taken_over = (c for c in step.changes if c.action in (Action.MOVE, Action.ADOPT))
        inventory.change(transitions.inherit, map(target_key_text, taken_over))
        for key in items.keys() & shown.keys():
            if former := self._schedule.inventory_diff.incoming.get((target, key)):
                inventory.take(former, place)
                if key not in written:
                    on_done(shown[key])
        for key in items.keys() - changed:
            journal.settled(key, step.step.settled.get(key))
        if writes:
            await self._write(step, writes, journal)
        for key in set(step.remove) - changed - step.step.deferred.keys():
            wait = self._schedule.inventory_diff.waiting.get((target, key))
            if not (wait and wait.is_move):  # Else it is made again, for its taker to find.
                journal.settled(key, None)
        if self._rollout:
            hooks = [hook for hook, _ in items.values() if hook.is_hook]
            inventory.change(transitions.launch_hooks, self._digest, map(step.stage.hook_id, hooks))
            for hook in (hook for hook in hooks if not hook.is_awaited):
                inventory.change(transitions.finish_hook, self._digest, step.stage.hook_id(hook))
            if writes:
                inventory.change(transitions.finish_wave, self._digest)
        if writes:
            await inventory.save()

    async def _write(self, step: PlannedStep, writes: list[Change], journal: StepJournal) -> None:
        inventory, before = self._inventory, self._inventory.state
        if not all(self._concerns_hook(step, change) for change in writes):
            self._put_in_force()
            if any(change.cause is Cause.UPSTREAM for change in writes):
                inventory.change(transitions.restart_health_and_soak)
        done_before = len(inventory.changes)
        try:
            with fenced(inventory.clear_to_write):
                provider = self._targets[step.stage.target]
                await provider.apply(replace(step.step, changes=writes), journal)
        except Exception as error:
            refused = isinstance(error, GitsyncError) and not isinstance(error, TemporaryError)
            refused &= not any(change.parent for change in writes)  # Some parts may have changed.
            if len(inventory.changes) == done_before and (refused or not journal.began):
                inventory.change(transitions.undo_refused_write, before)
                journal.take_back()
            raise

    def _note_done(self, change: Change) -> None:
        self._inventory.changes.append(change)
        if change.action is Action.DELETE:
            self._inventory.change(transitions.disinherit, target_key_text(change))
        if change.cause is Cause.DRIFT:
            self._inventory.repaired.add(target_key_of(change))
            self._context.memory.repair_backoff.repaired(target_key_of(change), time.monotonic())
        self._show_progress()

    def _show_progress(self) -> None:
        if self._shows_progress:
            progress = f"applied {len(self._inventory.changes)} of {self._total}"
            self._context.dependencies.status_cache.progress[self._inventory.stack] = progress

    def _concerns_hook(self, step: PlannedStep, change: Change) -> bool:
        """A hook's run leaves the former revision in force: it is still what the target holds."""
        row = self._schedule.inventory_diff.owned.get((step.stage.target, change.key))
        if change.key in step.remove:
            return bool(row and row.hook)
        return any(hook.is_hook and hook.key == change.key for hook in step.stage.members)

    def _adoption(self) -> Adoption:
        state = self._inventory.state
        earlier = (state.applied.digest, *(release.digest for release in state.releases[::-1]))
        former = next((digest for digest in earlier if digest not in (None, self._digest)), None)
        return Adoption(self._request.revision, former)

    def _put_in_force(self) -> None:
        request, inventory = self._request, self._inventory
        if request.only is not None or self._schedule.is_only_hooks:
            return
        if inventory.state.applied.digest != self._digest:
            inventory.pending.pin = self._context.memory.in_force = request.rendered
            self._pin_delete_hooks()
            inventory.change(
                transitions.begin_helm_releases, self._schedule.helm_releases.installed
            )
        inventory.change(transitions.put_in_force, request.rendered, request.revision)

    def _plan_with_live_values(self, step: PlannedStep) -> PlanAgain:
        if not self._wrote:
            readers = some_of(declared.ref for declared in step.stage.members if declared.reads)
            raise TemporaryError(f"the live values that {readers} reads are not known yet")
        return PlanAgain()

    async def _await_health(
        self, due: Sequence[_Written], fresh_since: float | None = None
    ) -> Blocked | None:
        inventory = self._inventory
        if (rollout := self._rollout) is None:
            return None  # A repair waits for nothing.
        hooks = {hook.target_key: stage.hook_id(hook) for stage, hook in due if hook.is_hook}
        stages = {stage.hook_id(hook): stage for stage, hook in due if hook.is_hook}
        for hook in sorted(stages.keys() & rollout.failed.keys()):
            return _hook_failed(rollout.failed[hook], stages[hook])
        places = self._schedule.plan.places
        records = {
            declared.target_key: row.record
            for _, declared in due
            if hooks.get(declared.target_key) not in rollout.finished
            and (row := inventory.rows.get((places[declared.target], declared.key)))
        }
        scope = replace(self._request.scope, fresh_since=fresh_since)
        conditions = await conditions_of(self._targets, scope, records)
        failures = []  # All are noted, so that one `gitsync sync` runs them all again.
        for target_key in sorted(conditions.keys() & hooks.keys()):
            hook, condition = hooks[target_key], conditions[target_key]
            if condition.is_ready:
                inventory.change(transitions.finish_hook, self._digest, hook)
            elif condition.health is Health.DEGRADED:
                inventory.change(transitions.fail_hook, self._digest, hook, condition.reason)
                failures.append(_hook_failed(condition.reason, stages[hook]))
        if failures:
            return failures[0]
        condition = worst(conditions.values())
        blocked = self._blocked_by(condition)
        is_overdue = blocked and blocked.has_failed and condition.health is Health.PROGRESSING
        has_failed_before = inventory.state.outcome.state is State.FAILED
        if is_overdue and not has_failed_before and fresh_since is None:
            return await self._await_health(due, time.monotonic())  # A cache may be out of date.
        return blocked

    def _blocked_by(self, condition: Condition) -> Blocked | None:
        state, timeout = self._inventory.state, self._request.stack.settings.timeout
        if condition.is_ready:
            return None
        if condition.health is Health.DEGRADED:
            return Blocked(f"the rest waits for {condition.reason}", has_failed=True)
        since = state.applied.rollouts[self._digest].progressed_at
        if not condition.is_unreadable:
            since = state.health.skipping_outage(since, time.time())
        deadline = condition.deadline(since, timeout)
        if time.time() >= deadline:
            reason = f"not healthy after {format_duration(timeout)}: {condition.reason}"
            return Blocked(reason, has_failed=True)
        until = min(deadline, condition.until or deadline)
        cause = condition.reason if condition.cause_rank else ""
        return Blocked(f"waiting for {condition.reason}", until=until, root_cause=cause)


def _awaited_by(
    step: PlannedStep, written: list[_Written]
) -> tuple[list[_Written], list[_Written]]:
    """Splits off what must be healthy before a step: earlier waves, and named dependencies.

    A Helm release also waits for its own hooks. Those that follow its parts wait for no wave.
    """
    stage = step.stage
    named = {other for declared in stage.members for other in declared.follows}
    releases = {declared.release for declared in (*stage.members, *named)}
    is_deletion = step.remove or stage.uninstalls is not None

    def is_awaited(earlier: Stage, declared: Declared) -> bool:
        if declared in named or earlier.uninstalls is not None:
            return True
        if declared.is_helm_hook and (declared.release in releases or is_deletion):
            return True
        if stage.helm_phase is not Phase.AFTER or is_deletion:
            return (earlier.phase, earlier.wave) < (stage.phase, stage.wave)
        [hook] = stage.members
        if declared.release == hook.release:
            return hook.awaits_release
        return declared.is_hook and earlier.hook_phase is Phase.BEFORE

    awaited: list[_Written] = []
    rest: list[_Written] = []
    for earlier, declared in written:
        (awaited if is_awaited(earlier, declared) else rest).append((earlier, declared))
    return awaited, rest


def _is_outdated_by(step: PlannedStep, hook_step: PlannedStep) -> bool:
    """A run of Helm's hooks that nothing waits for needs only one new plan, at its end."""
    is_same_run = step.stage.helm_phase is hook_step.stage.helm_phase
    return not is_same_run or bool(step.items.keys() & hook_step.items.keys())


def _hook_failed(reason: str, stage: Stage) -> Blocked:
    if stage.uninstalls is None:
        remedy = "`gitsync sync` or a new commit runs it again"
    elif stage.hook_phase is Phase.BEFORE:
        remedy = (
            "The deletion has not begun. `gitsync sync` runs it again. Or else revert the removal, "
            "fix or turn off the hook, and remove it again"
        )
    else:
        remedy = (
            "`gitsync sync` runs it again. The stack's next change does without it, "
            "as does `gitsync forget` for a stack that is gone"
        )
    return Blocked(f"a hook failed: {reason}. {remedy}", has_failed=True)
