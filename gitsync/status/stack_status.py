"""The one function that says where a stack stands, for the command line, page, forge and alerts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gitsync.model import transitions
from gitsync.model.blame import Blame, MergedPullRequest
from gitsync.model.change import Cause
from gitsync.model.plan import count_done
from gitsync.model.provider import Health
from gitsync.model.secrets import MASK, mask_all
from gitsync.model.state import Pause, Rollback, StackState, is_in_effect
from gitsync.model.status import (
    ChangeReport,
    Outcome,
    PauseReport,
    PreviewReport,
    RollbackReport,
    StackStatus,
    State,
    StatusParts,
    UnknownBecause,
)
from gitsync.status.outcomes import IN_SYNC, is_gated, moment

_AFTERMATH_SECONDS = 300.0  # Ill health that begins later after a release is not blamed on it.
_RESUMED = Outcome(state=State.PENDING, message="resumed; the next pass follows git again")
_UNHELD = (
    "no replica holds it, so nothing is applied or repaired. "
    "Check that every replica has the same gitsync.yaml, and can fetch the repository"
)


def status_of(
    name: str,
    state: StackState,
    pause: Pause | None = None,
    rollback: Rollback | None = None,
    *,
    newest_commit: str | None = None,
    progress: str | None = None,
    has_new_document: bool = False,
    is_unheld: bool = False,
    merged: Mapping[str, MergedPullRequest] | None = None,
) -> StackStatus:
    """From the result of the stack's last pass, its health, and how people have steered it.

    With `newest_commit`, an older commit's result is never shown as that commit's. `progress` is
    that of a pass which is writing now. A child's document may change at the same commit.
    """
    pause = pause if is_in_effect(pause) else None
    is_steered = bool(pause or (rollback and rollback.actor))
    has_met_git = state.tip.digest or state.origin.retired or not state.applied.digest
    if state.outcome.state.is_applied and not (has_met_git or rollback):
        state = transitions.record_outcome(state, _RESUMED)
    revision, outcome = state.tip.revision, state.outcome
    pass_state, message = with_health(state)
    _, summary = with_health(replace(state, outcome=outcome.without_remedy()))
    is_behind = has_new_document or newest_commit not in (None, revision)
    is_stale = is_unheld and pass_state not in (State.FAILED, State.HELD)
    is_queued = not is_steered and bool(progress or is_behind or is_stale)
    if is_queued:
        pass_state = State.SYNCING if progress else State.PENDING
        message = summary = progress or (_UNHELD if is_unheld else "a new commit is queued")
        revision = newest_commit or revision
        outcome = outcome.model_copy(update={"digest": None, "changes": []})
    elif fetch_error := state.tip.fetch_error:
        message += f"; the repository cannot be fetched: {fetch_error}"
        summary += f"; the repository cannot be fetched: {fetch_error}"
    steering = _steering_in_words(state, pause, rollback)
    blame, last_change, applied_change = (
        found and found.with_pull_request(merged or {})
        for found in (blame_of(state), last_change_of(state), applied_change_of(state))
    )
    steered = (pause or rollback) if is_steered else None
    since = steered.since if steered else None if is_queued else state.since
    return StackStatus(
        name=name,
        revision=revision,
        applied_revision=state.applied.revision,
        state=State.PAUSED if is_steered else pass_state,
        observes=state.origin.observes,
        health=Health.UNKNOWN if is_unheld else state.health.condition.health,
        unknown_because=_unknown_because(state),
        message=f"{'paused ' if pause else ''}{steering}{message}",
        digest=outcome.digest,
        changes=outcome.changes,
        notes=outcome.notes,
        since=moment(since),
        blame=None if is_queued else blame,
        last_change=None if is_queued else last_change,
        applied_change=applied_change,
        verdicts=outcome.verdicts,
        checks=list(state.health.checks),
        pause=pause
        and PauseReport(reason=pause.reason, actor=pause.actor, until=moment(pause.until)),
        rollback=rollback and _rollback_report(state, rollback),
        preview=_preview_report(state),
        charts=list(state.applied.charts),
        outputs={
            output_name: MASK if output.secret else mask_all(output.value)
            for output_name, output in state.applied.outputs.items()
        },
        parts=StatusParts(
            pass_state=pass_state,
            summary=steering + summary,
            reason=message if is_queued else outcome.without_remedy().message,
            health_reason=state.health.condition.reason,
            has_failed_on_health=pass_state is State.FAILED and outcome.state.is_applied,
            fetch_error=state.tip.fetch_error,
            drift=outcome.drift,
            is_queued=is_queued,
        ),
    )


def with_failed_fetch(status: StackStatus, error: str) -> StackStatus:
    """For a command that was to fetch and could not: it has failed, however well the stack is."""
    is_told = status.parts.fetch_error == error and not status.parts.is_queued
    message = status.message if is_told else error
    parts = status.parts.model_copy(update={"summary": message, "fetch_error": error})
    return status.model_copy(update={"state": State.FAILED, "message": message, "parts": parts})


def with_changes_made(status: StackStatus, changes: Sequence[ChangeReport]) -> StackStatus:
    """For a command that waited for passes: it says what they did, in place of "in sync"."""
    done = count_done(change.action for change in changes)
    message = "; ".join(filter(None, (done, status.message.removeprefix(IN_SYNC).lstrip("; "))))
    update = {"message": message, "changes": [*changes, *status.changes], "done": len(changes)}
    return status.model_copy(update=update)


def with_health(state: StackState) -> tuple[State, str]:
    """A revision that never became healthy has failed. One that was and no longer is, has not."""
    outcome, condition = state.outcome, state.health.condition
    if is_gated(outcome) and condition.health is Health.DEGRADED:
        return outcome.state, f"degraded: {condition.reason}; {outcome.message}"
    if outcome.state is State.SYNCING and condition.cause_rank and not outcome.root_cause:
        return outcome.state, f"{condition.health}: {condition.reason}; {outcome.message}"
    if not outcome.state.is_applied or not condition.reason:
        return outcome.state, outcome.message
    if condition.health is Health.DEGRADED and not state.health.proven:
        return State.FAILED, f"applied, but not healthy: {condition.reason}"
    return outcome.state, f"{outcome.message}; {condition.health}: {condition.reason}"


def last_change_of(state: StackState) -> Blame | None:
    """The commit behind what git asks of the stack, if its last pass rendered that."""
    blame, digest = state.blame, state.tip.digest
    is_current = digest == blame.wanted_digest and (digest or state.outcome.state is State.FAILED)
    return blame.wanted if is_current else None


def blame_of(state: StackState) -> Blame | None:
    """The commit that brought the stack's trouble. None for an outage, drift or a late failure."""
    return blame_for_outcome(state) or blame_for_health(state)


def blame_for_outcome(state: StackState) -> Blame | None:
    """The commit whose pass failed or was held."""
    applied, outcome = state.applied, state.outcome
    if outcome.state not in (State.FAILED, State.HELD) or outcome.is_outage:
        return None
    is_in_force = state.tip.digest == applied.digest and not applied.is_unsettled
    is_commits = not (state.tip.digest and is_in_force) or state.blame.is_policy
    return state.blame.for_trouble(outcome.message, last_change_of(state)) if is_commits else None


def blame_for_health(state: StackState) -> Blame | None:
    """The commit in force, if the stack degraded during its rollout or soon after."""
    applied, health = state.applied, state.health
    if health.condition.health is not Health.DEGRADED:
        return None
    release = state.releases[-1] if state.releases else None
    if release and release.is_return:
        return None
    first_healthy = release and release.digest == applied.digest and release.first_healthy
    is_late = first_healthy and (health.unhealthy_since or 0) > first_healthy + _AFTERMATH_SECONDS
    latest = None if is_late or is_unwell_from_drift(state) else applied_change_of(state)
    return state.blame.for_trouble(ailing(state), latest)


def is_unwell_from_drift(state: StackState) -> bool:
    """Whether the revision was healthy, and someone has since changed the resource that is not."""
    release = state.releases[-1] if state.releases else None
    drifted = state.outcome.changes if state.outcome.state is State.DRIFTED else ()
    return bool(release and release.first_healthy) and any(
        change.cause is Cause.DRIFT and str(change.ref) == ailing(state) for change in drifted
    )


def ailing(state: StackState) -> str:
    """The resource or check that its health's reason begins with."""
    return state.health.condition.reason.partition(": ")[0]


def blame_for_stall(state: StackState) -> Blame | None:
    """The commit in force, while a known cause keeps it from becoming healthy."""
    is_stalled = state.health.condition.cause_rank and not state.health.proven
    return state.blame.for_trouble(ailing(state), applied_change_of(state)) if is_stalled else None


def applied_change_of(state: StackState) -> Blame | None:
    return state.blame.applied if state.blame.applied_digest == state.applied.digest else None


def _steering_in_words(state: StackState, pause: Pause | None, rollback: Rollback | None) -> str:
    words = f"by {pause.actor}: {pause.reason}; " if pause else ""
    if rollback and rollback.actor:
        verb = "rolled" if rollback.is_done(state) else "rolling"
        why = f": {rollback.reason}" if rollback.reason else ""
        words += f"{verb} back to {rollback.revision[:12]} by {rollback.actor}{why}; "
    return words


def _rollback_report(state: StackState, rollback: Rollback) -> RollbackReport:
    return RollbackReport(
        revision=rollback.revision,
        reason=rollback.reason,
        actor=rollback.actor,
        done=rollback.is_done(state),
    )


def _preview_report(state: StackState) -> PreviewReport | None:
    if (pull_request := state.origin.pull_request) is None:
        return None
    return PreviewReport(
        repository=pull_request.repository,
        number=pull_request.number,
        commit=pull_request.commit,
        link=pull_request.link,
        url=pull_request.url,
        expires=moment(pull_request.expires_at),
        ended=pull_request.has_ended,
    )


def _unknown_because(state: StackState) -> UnknownBecause | None:
    """None also where there is no health to know, as before the first sync."""
    health = state.health
    if health.condition.unreported:
        return "unreported"
    return "unreadable" if health.condition.is_unreadable and health.unreadable_since else None
