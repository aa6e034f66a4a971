"""Puts what became of a plan into words."""

from collections.abc import Sequence
from datetime import UTC, datetime

from gitsync.model.change import Cause, Change
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import Plan, Ruling, count_planned, some_of, target_key_of
from gitsync.model.status import (
    ChangeReport,
    Outcome,
    State,
    VerdictReport,
    drift_in_words,
)

IN_SYNC = "in sync"
FOLDER_GONE = Outcome(state=State.SYNCED, message="its folder is gone")
ENVIRONMENT_GONE = Outcome(state=State.SYNCED, message="the preview is removed")
PART_WAY = Outcome(state=State.PENDING, message="interrupted part-way; the next pass continues")


def failure(error: object) -> Outcome:
    lacks = isinstance(error, GitsyncError) and bool(error.needs)
    is_outage = isinstance(error, TemporaryError) and not lacks
    return Outcome(
        state=State.FAILED, message=str(error), lacks_prerequisites=lacks, is_outage=is_outage
    )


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
        return _drifted(plan, everything)
    if plan.awaited:
        return about(plan, State.PENDING, f"waiting for {some_of(plan.awaited)}", ())
    return about(plan, State.SYNCED, IN_SYNC, ())


def observed(plan: Plan) -> Outcome:
    """In `mode: observe` all that exists would be adopted, which is no difference."""
    real, how = plan.differences, "(observing)" if plan.is_verified else "(observing, unverified)"
    if plan.reasons(Ruling.DENY):
        return unapplied(plan, ())
    if plan.awaited and not real:
        return about(plan, State.PENDING, f"waiting for {some_of(plan.awaited)} {how}", ())
    if not real:
        return about(plan, State.SYNCED, f"{IN_SYNC} {how}", ())
    return about(plan, State.PENDING, f"{count_planned(c.action for c in real)} {how}", real)


def remainder(plan: Plan, left_out: Sequence[Change], *, is_backing_off: bool) -> Outcome:
    """For a plan that was carried out, but for waiting deletions and withheld drift."""
    waiting = [change for change in left_out if target_key_of(change) in plan.waiting]
    if waiting and all(plan.waiting[target_key_of(change)].is_brief for change in waiting):
        return about(plan, State.SYNCING, "; ".join(waits_in_words(plan)), left_out)
    if waiting:
        return held(plan, waits_in_words(plan), left_out)
    if left_out and is_backing_off:
        message = f"repairs are backing off, as they do not last: {drift_in_words(left_out)}"
        return about(plan, State.DRIFTED, message, left_out)
    if left_out:
        return _drifted(plan, left_out)
    return about(plan, State.SYNCED, IN_SYNC, ())


def with_deletions_under_way(outcome: Outcome, plan: Plan, *, is_overdue: bool) -> Outcome:
    """A stack is not synced while its target is still deleting something of it."""
    under_way = [f"{ref}: {d.reason}" for ref, d in plan.deferred.values() if d.is_under_way]
    if not under_way or outcome.state is State.HELD:
        return outcome
    named = some_of(under_way, 2)
    if is_overdue:
        message = f"a deletion has not finished in time: {named}. Check what should clean it up"
        return outcome.reworded(message, State.FAILED)
    return outcome.reworded(f"waiting for {named}", State.SYNCING)


def with_repairs(
    outcome: Outcome, errors: Sequence[GitsyncError], drift: Sequence[Change]
) -> Outcome:
    """Adds what a repair of the revision in force could not do, or was told to leave."""
    failures = [text for text in dict.fromkeys(map(str, errors)) if text != outcome.message]
    notes = [
        f"drift from the applied revision could not be repaired: {text}" for text in failures[:5]
    ]
    drifted = f"drifted from the applied revision: {drift_in_words(drift)}" if drift else None
    return Outcome.model_validate(
        dict(outcome)
        | {
            "notes": list(dict.fromkeys(filter(None, [*outcome.notes, *notes, drifted]))),
            "drift": drifted,
            "is_provisional": outcome.is_provisional or bool(notes or drift),
        }
    )


def held(plan: Plan, holds: Sequence[str], changes: Sequence[Change]) -> Outcome:
    only_waits = plan.waiting and all(
        target_key_of(change) in plan.waiting for change in plan.changes
    )
    purpose = "To delete now" if only_waits else "To apply it"
    remedy = f"{purpose}: gitsync approve {plan.stack} {plan.digest}"
    remedy = remedy if plan.digest else "Only the agent's own plan has a digest to approve"
    reason = "; ".join(holds)
    return about(plan, State.HELD, f"held: {reason}. {remedy}", changes, reason)


def _drifted(plan: Plan, changes: Sequence[Change]) -> Outcome:
    reason = drift_in_words(changes)
    return about(plan, State.DRIFTED, f"drifted: {reason}", changes, reason)


def about(
    plan: Plan, state: State, message: str, changes: Sequence[Change], reason: str | None = None
) -> Outcome:
    # A policy's warning stands for as long as the render and the policies do.
    has_other_warning = any(
        verdict.ruling is Ruling.WARN and not verdict.rule.startswith("policy")
        for verdict in plan.verdicts
    )
    return Outcome(
        is_provisional=has_other_warning or bool(plan.notes or plan.deferred),
        state=state,
        message=message,
        reason=reason,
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


def is_gated(outcome: Outcome) -> bool:
    return outcome.state is State.PENDING and any(v.ruling is Ruling.WAIT for v in outcome.verdicts)
