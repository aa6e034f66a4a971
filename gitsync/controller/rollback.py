"""Rolling back: deciding to, where to, and carrying it out."""

import time
from dataclasses import replace

from gitsync.controller.context import PassContext
from gitsync.controller.health import check_health
from gitsync.controller.sync import sync
from gitsync.discovery.desired import DesiredStack
from gitsync.discovery.sources import Sources
from gitsync.model import transitions
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access, Health
from gitsync.model.resource import Rendered
from gitsync.model.result import Chosen, Result, Revision
from gitsync.model.state import Rollback, StackState
from gitsync.model.status import Outcome, State
from gitsync.model.triggers import ReconcileRequest, Trigger
from gitsync.plan.planner import Planner
from gitsync.status.stack_status import is_unwell_from_drift

_STARTING = Outcome(state=State.PENDING, message="It starts now")


async def cancel_rollback_if_recovered(context: PassContext) -> None:
    """Calls off an automatic rollback that has written nothing yet, unless the failure still shows.

    A hold, a pause or a restart may have come between the decision and this pass.
    """
    rollback, applied = context.inventory.rollback, context.state.applied
    if not rollback or rollback.actor or applied.digest != rollback.failed_digest:
        return
    afresh = replace(context.reconcile_request, fresh_since=time.monotonic())
    await check_health(replace(context, reconcile_request=afresh), Result())
    if _failure(context.state) is None:
        context.inventory.set_rollback(None)


async def continue_rollback(context: PassContext, result: Result) -> Result:
    """Applies the revision that the stack is rolled back to, or ends a rollback that is over."""
    inventory, state = context.inventory, context.state
    if (rollback := inventory.rollback) is None:
        return Result()
    if not rollback.actor and _is_over(rollback, state):
        inventory.set_rollback(None)
        return Result()
    wants_what_failed = result.revision and result.revision.digest == rollback.failed_digest
    is_superseded = state.outcome.state is State.SYNCING  # A fix is on its way in.
    is_due = rollback.actor or wants_what_failed or not (rollback.is_done(state) or is_superseded)
    if not is_due or context.stack.settings.mode != "apply":
        return Result()
    if context.reconcile_request.break_glass:
        inventory.change(transitions.break_glass, rollback.digest)
    rendered: Rendered | GitsyncError
    try:
        rendered = await context.pinned(rollback.digest)
    except GitsyncError as error:
        rendered = error
    result = await sync(context, Revision(rollback.revision, rendered, Chosen.ROLLBACK))
    return result if rollback.actor else result + _explain(context, rollback, context.state.outcome)


def rollback_if_failed(context: PassContext, result: Result) -> Result:
    """Starts a rollback under `rollback: auto`, in a full pass that has read the target afresh.

    What looks broken may be drift that such a pass would repair, or a cache that is out of date.
    """
    inventory, settings = context.inventory, context.stack.settings
    # A replica that is behind cannot plan, and the release that a backup knew may be long gone.
    if settings.rollback != "auto" or context.lags_other_replica or context.state.applied.restored:
        return Result()
    inventory.record_release()
    if inventory.rollback or not (rollback := _for_failure(context.state, settings.timeout)):
        return Result()
    asked = context.reconcile_request
    # A timer's pass makes do with a reading from long before it.
    if not result.outcome or asked.fresh_since is None or Trigger.TIMER in asked.triggers:
        return Result(next_request=_next_pass(fresh_since=time.monotonic()))
    inventory.set_rollback(rollback)
    started = Result(started_rollback=rollback, next_request=_next_pass())
    return started + _explain(context, rollback, _STARTING)


async def destination(
    planner: Planner, sources: Sources, desired: DesiredStack, state: StackState, to: str | None
) -> tuple[str, Rendered]:
    """Where a person's rollback goes. What ran is taken as it ran; any other commit is rendered."""
    stack = desired.stack
    if to is None:
        if (last := state.last_healthy_release) is None:
            cause = f"{stack.name} has had no healthy revision before the current one"
            raise GitsyncError(cause, remedy="Name one with --to.")
        to = last.revision
    for release in state.releases:
        commit = next((c for c in (release.revision, release.first) if c.startswith(to)), None)
        if commit and release.is_pinned and len(to) >= 7:
            return commit, await planner.store.pinned(stack.name, release.digest)
    if stack.child:  # Only the tip's document is known, and that may be what went wrong.
        cause = f"{stack.name} can go back only to one of its last releases, and {to} is none"
        raise GitsyncError(cause, remedy="Revert the commit instead.")
    snapshot = await sources.by_name[stack.repository].snapshot(to)
    if await sources.logs[stack.repository].ahead(snapshot.revision, desired.revision):
        cause = f"{to} is not in the history of {stack.ref}"
        raise GitsyncError(cause, remedy="Name an earlier commit of it.")
    earlier = await sources.at(stack, snapshot)
    if earlier.missing:
        cause = f"{to} has no folder {stack.settings.path}"
        raise GitsyncError(cause, remedy="Name a commit that has it.")
    return snapshot.revision, await planner.render(earlier, state, Access.APPLY)


def commits_in_force(state: StackState) -> tuple[str, str] | None:
    """Those that a rollback undoes: the commits after the first, up to the second."""
    release, last = state.last_healthy_release, state.applied.revision
    return (release.revision, last) if release and last else None


def _is_over(rollback: Rollback, state: StackState) -> bool:
    """Whether another revision is in force by now, or git itself has gone back."""
    has_moved_on = state.applied.digest not in (rollback.digest, rollback.failed_digest)
    return has_moved_on or state.tip.digest == state.applied.digest == rollback.digest


def _for_failure(state: StackState, timeout: float) -> Rollback | None:
    reason, release = _failure_of_release(state, timeout), state.last_healthy_release
    if reason is None or release is None or not release.is_pinned:
        return None
    is_known = state.blame.applied_digest == state.applied.digest
    return Rollback(
        revision=release.revision,
        digest=release.digest,
        reason=reason,
        failed_digest=state.applied.digest,
        failed_revision=state.releases[-1].first,
        undone=commits_in_force(state),
        culprit=blame.commit if (blame := state.blame.applied) and is_known else None,
        since=time.time(),
    )


def _failure_of_release(state: StackState, timeout: float) -> str | None:
    """Trouble that begins long after a release, or with drift, is not blamed on it."""
    if not state.releases or state.releases[-1].is_return or is_unwell_from_drift(state):
        return None
    first_healthy = state.releases[-1].first_healthy
    return None if first_healthy and time.time() > first_healthy + timeout else _failure(state)


def _failure(state: StackState) -> str | None:
    rollout = state.applied.rollouts.get(state.applied.digest or "")
    condition = state.health.condition
    if rollout and rollout.failed:
        return f"a hook failed: {next(iter(rollout.failed.values()))}"
    return condition.reason if condition.health is Health.DEGRADED else None


def _explain(context: PassContext, rollback: Rollback, outcome: Outcome) -> Result:
    """Records how an automatic rollback is going, as the outcome of the commit that failed."""
    is_done = outcome.state.is_applied
    culprit = rollback.culprit or rollback.failed_revision or ""
    message = (
        f"{'rolled' if is_done else 'rolling'} back to {rollback.revision[:12]}, because "
        f"{culprit[:12]} failed: {rollback.reason.rstrip('.')}. "
    )
    state = State.SYNCING if outcome.state is State.SYNCING else State.FAILED
    result = Result()
    # A newer commit that only waits is not to blame, and has the next pass to itself.
    if (is_done or outcome is _STARTING) and context.state.tip.digest != rollback.failed_digest:
        state = State.PENDING
        if rollback.is_done(context.state) and context.may_write:
            result = Result(next_request=_next_pass())
    if is_done:
        outcome = outcome.reworded("Push a fix, or try it again with `gitsync resume`")
    context.inventory.change(transitions.record_outcome, outcome.prefixed(message, state))
    return result


def _next_pass(fresh_since: float | None = None) -> ReconcileRequest:
    return ReconcileRequest.of(Trigger.RETRY, urgent=True, fresh_since=fresh_since)
