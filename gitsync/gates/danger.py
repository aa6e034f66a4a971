"""The holds that no setting turns off."""

import re
from collections import Counter

from gitsync.model.change import Action, Change
from gitsync.model.plan import TAKE_OVER, Plan, Ruling, Verdict, some_of, target_key_of
from gitsync.plan.planner import Schedule

# Kustomize's ten characters, or a checksum as charts cut it. A Job is often named for a release.
_HASH = re.compile(r"-([2456789bcdfghkmt]{10}|(?=[a-f]*\d)(?=\d*[a-f])[0-9a-f]{5,64}|\d{8,64})$")
_VERSION = re.compile(r"-([0-9a-z]{5,64}|v?\d[-.\d]{0,64})$")


async def mass_deletion(schedule: Schedule) -> list[Verdict]:
    plan = schedule.plan
    deleted, created = (
        Counter(_stem(change) for change in _not_moves(plan) if change.action is action)
        for action in (Action.DELETE, Action.CREATE)
    )
    count = (deleted - created).total()  # A regenerated name is an update.
    if count and (count >= plan.size or not plan.declared):
        reason = f"it deletes all of the stack ({count} {'resources' if count > 1 else 'resource'})"
    elif count >= 2 and count * 2 > plan.size:
        reason = f"it deletes {count} of the stack's {plan.size} resources"
    else:
        return []
    return [Verdict(Ruling.HOLD, "mass-deletion", reason)]


async def data_loss(schedule: Schedule) -> list[Verdict]:
    plan = schedule.plan
    lost = [c for c in _not_moves(plan) if c.destroys and (c.holds_data or c.takes)]
    named = some_of(map(_loss_in_words, lost))
    return [Verdict(Ruling.HOLD, "data-loss", f"data would be lost: it {named}")] if lost else []


async def delete_hooks(schedule: Schedule) -> list[Verdict]:
    """Nothing shows what such a hook destroys. One that waits is held apart, with its deletions."""
    plan = schedule.plan
    due = {
        change.ref: None
        for step in schedule.steps
        if step.stage.uninstalls is not None
        for change in step.changes
        if target_key_of(change) not in plan.waiting
    }
    reason = f"it runs delete hooks, which `git revert` would not undo: {some_of(due)}"
    return [Verdict(Ruling.HOLD, "delete-hooks", reason)] if due else []


async def other_owners(schedule: Schedule) -> list[Verdict]:
    plan = schedule.plan
    verdicts = []
    if marked := [change.ref for change in plan.changes if change.foreign and not change.hold]:
        reason = (
            f"another gitsync store has marked {some_of(marked)} (a lost database, a second agent "
            "or a laptop); `gitsync sync --take-over` adopts what is declared"
        )
        verdicts.append(Verdict(Ruling.HOLD, TAKE_OVER, reason))
    by_reason: dict[tuple[str, str], list[Change]] = {}
    for change in plan.changes:
        if change.hold:
            rule = TAKE_OVER if change.foreign and change.parent else "target"
            by_reason.setdefault((rule, change.hold), []).append(change)
    for (rule, reason), changes in by_reason.items():
        named = some_of(change.ref for change in changes)
        verdicts.append(Verdict(Ruling.HOLD, rule, f"{named}: {reason.rstrip('.')}"))
    return verdicts


def _stem(change: Change) -> object:
    """What the generations of one object share, whose name ends in a hash or a version."""
    ref = change.ref
    suffix = _VERSION if ref.kind == "Job" else _HASH
    stem, is_generated = suffix.subn("", ref.name)
    return (change.target, ref.group, ref.kind, ref.namespace, stem) if is_generated else id(change)


def _loss_in_words(change: Change) -> str:
    taken = change.takes and f"with it goes {some_of(change.takes, 3)}"
    why = taken or change.loss
    return f"{change.action}s {change.ref}" + (f" ({why})" if why else "")


def _not_moves(plan: Plan) -> list[Change]:
    moves = {target_key for target_key, wait in plan.waiting.items() if wait.is_move}
    return [change for change in plan.changes if target_key_of(change) not in moves]
