"""Puts plans and stored states into words."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from gitsync.model.change import Action, Cause, Change
from gitsync.model.plan import Plan, Ruling, count_planned, some_of, target_key_of
from gitsync.model.provider import Health
from gitsync.model.secrets import MASK, mask_all
from gitsync.model.state import Pause, Rollback, StackState, is_in_effect
from gitsync.model.status import (
    ChangeReport,
    Outcome,
    PauseReport,
    RollbackReport,
    StackStatus,
    State,
    UnknownBecause,
    VerdictReport,
)

IN_SYNC = "in sync"
FORGOTTEN = Outcome(state=State.PENDING, message="forgotten; `gitsync sync` would adopt it anew")


def failure(error: object) -> Outcome:
    return Outcome(state=State.FAILED, message=str(error))


def unapplied(plan: Plan, holds: Sequence[str]) -> Outcome:
    """For a plan of which nothing has been done."""
    everything = (*plan.changes, *plan.withheld)
    if denials := plan.reasons(Ruling.DENY):
        return about(plan, State.FAILED, f"refused: {'; '.join(denials)}", everything)
    gates = plan.reasons(Ruling.WAIT)
    if holds:
        return held(plan, [*holds, *(f"it also waits: {gate}" for gate in gates)], everything)
    if gates:
        is_gate = any(
            verdict.ruling is Ruling.WAIT and verdict.rule != "replicas"
            for verdict in plan.verdicts
        )
        remedy = f". To apply it now: gitsync sync {plan.stack} --break-glass REASON" * is_gate
        return about(plan, State.PENDING, f"waiting: {'; '.join(gates)}{remedy}", everything)
    if any(change.cause is not Cause.DRIFT for change in everything):
        return about(plan, State.PENDING, count_planned(c.action for c in everything), everything)
    if everything:
        return about(plan, State.DRIFTED, f"drifted: {drift_in_words(everything)}", everything)
    return about(plan, State.SYNCED, IN_SYNC, ())


def observed(plan: Plan) -> Outcome:
    """In `mode: observe` all that exists would be adopted, which is no difference."""
    real = [c for c in (*plan.changes, *plan.withheld) if c.action is not Action.ADOPT or c.fields]
    if plan.reasons(Ruling.DENY):
        return unapplied(plan, ())
    if not real:
        return about(plan, State.SYNCED, f"{IN_SYNC} (observing)", ())
    return about(plan, State.PENDING, f"{count_planned(c.action for c in real)} (observing)", real)


def remainder(plan: Plan, left_out: Sequence[Change], *, is_backing_off: bool) -> Outcome:
    """For a plan that was carried out, but for waiting deletions and withheld drift."""
    waiting = [change for change in left_out if target_key_of(change) in plan.waiting]
    if waiting:
        return held(plan, waits_in_words(plan), left_out)
    if left_out:
        prefix = "repairs are backing off, as they do not last" if is_backing_off else "drifted"
        return about(plan, State.DRIFTED, f"{prefix}: {drift_in_words(left_out)}", left_out)
    return about(plan, State.SYNCED, IN_SYNC, ())


def with_deletions_under_way(outcome: Outcome, plan: Plan, *, is_overdue: bool) -> Outcome:
    """A stack is not synced while its target is still deleting something of it."""
    under_way = [f"{ref}: {d.reason}" for ref, d in plan.deferred.values() if d.is_under_way]
    if not under_way or outcome.state is State.HELD:
        return outcome
    named = some_of(under_way, 2)
    if is_overdue:
        message = f"a deletion has not finished in time: {named}. Check what should clean it up"
        return outcome.model_copy(update={"state": State.FAILED, "message": message})
    return outcome.model_copy(update={"state": State.SYNCING, "message": f"waiting for {named}"})


def held(plan: Plan, holds: Sequence[str], changes: Sequence[Change]) -> Outcome:
    only_waits = plan.waiting and all(
        target_key_of(change) in plan.waiting for change in plan.changes
    )
    purpose = "To delete now" if only_waits else "To apply it"
    remedy = f"{purpose}: gitsync approve {plan.stack} {plan.digest}"
    return about(plan, State.HELD, f"held: {'; '.join(holds)}. {remedy}", changes)


def about(plan: Plan, state: State, message: str, changes: Sequence[Change]) -> Outcome:
    return Outcome(
        state=state,
        message=message,
        digest=plan.digest
        if state is State.HELD or (changes and state is not State.FAILED)
        else None,
        changes=[ChangeReport.of(change) for change in changes],
        notes=[*plan.reasons(Ruling.WARN), *plan.notes, *_deferrals(plan, changes)],
        verdicts=[
            VerdictReport(
                ruling=verdict.ruling,
                rule=verdict.rule,
                reason=verdict.reason,
                until=moment(verdict.until),
            )
            for verdict in plan.verdicts
        ],
    )


def _deferrals(plan: Plan, shown: Sequence[Change]) -> list[str]:
    """A deletion that is shown as a change has the reason as its own note."""
    target_keys = set(map(target_key_of, shown))
    return [
        f"{ref}: {d.reason}"
        for target_key, (ref, d) in plan.deferred.items()
        if target_key not in target_keys
    ]


def moment(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


def waits_in_words(plan: Plan) -> list[str]:
    by_reason: dict[str, list[Change]] = {}
    for change in plan.changes:
        if wait := plan.waiting.get(target_key_of(change)):
            by_reason.setdefault(wait.reason, []).append(change)
    return [
        f"the deletion of {some_of(change.ref for change in changes)} waits, because {reason}"
        + " (data would be lost)" * any(change.holds_data or change.takes for change in changes)
        for reason, changes in by_reason.items()
    ]


def drift_in_words(changes: Iterable[Change]) -> str:
    def described(change: Change) -> str:
        fields = (f"{f.path} by {f.by}" if f.by else f.path for f in change.fields)
        detail = "missing" if change.action is Action.CREATE else some_of(fields, 3)
        return f"{change.ref} ({detail})" if detail else str(change.ref)

    return some_of(map(described, changes), 3)


def unknown_because(state: StackState) -> UnknownBecause | None:
    """None also where there is no health to know, as before the first sync."""
    if state.condition.unreported:
        return "unreported"
    return "unreadable" if state.condition.is_unreadable and state.unreadable_since else None


def is_gated(outcome: Outcome) -> bool:
    return outcome.state is State.PENDING and any(v.ruling is Ruling.WAIT for v in outcome.verdicts)


def with_health(state: StackState) -> tuple[State, str]:
    """A revision that never became healthy has failed. One that was and no longer is, has not."""
    outcome, condition = state.outcome, state.condition
    if is_gated(outcome) and condition.health is Health.DEGRADED:
        return outcome.state, f"degraded: {condition.reason}; {outcome.message}"
    if not outcome.state.is_applied or not condition.reason:
        return outcome.state, outcome.message
    if condition.health is Health.DEGRADED and not state.proven:
        return State.FAILED, f"applied, but not healthy: {condition.reason}"
    return outcome.state, f"{outcome.message}; {condition.health}: {condition.reason}"


def status_of(
    name: str, state: StackState, pause: Pause | None, rollback: Rollback | None = None
) -> StackStatus:
    overall, message = with_health(state)
    report = rollback and RollbackReport(
        revision=rollback.revision,
        reason=rollback.reason,
        actor=rollback.actor,
        done=rollback.is_done(state),
    )
    if report and report.actor:
        verb, why = (
            "rolled" if report.done else "rolling",
            f": {report.reason}" * bool(report.reason),
        )
        overall = State.PAUSED
        message = f"{verb} back to {report.revision[:12]} by {report.actor}{why}; {message}"
    if is_in_effect(pause):
        overall, message = State.PAUSED, f"paused by {pause.actor}: {pause.reason}; {message}"
    if state.source_problem:
        message += f"; the repository cannot be fetched: {state.source_problem}"
    return StackStatus(
        name=name,
        revision=state.revision,
        applied_revision=state.applied_revision,
        state=overall,
        health=state.condition.health,
        unknown_because=unknown_because(state),
        message=message,
        digest=state.outcome.digest,
        changes=state.outcome.changes,
        notes=state.outcome.notes,
        since=moment(state.since),
        verdicts=state.outcome.verdicts,
        checks=state.checks,
        pause=PauseReport(reason=pause.reason, actor=pause.actor, until=moment(pause.until))
        if is_in_effect(pause)
        else None,
        rollback=report,
        charts=state.charts,
        outputs={
            n: MASK if output.secret else mask_all(output.value)
            for n, output in state.outputs.items()
        },
    )
