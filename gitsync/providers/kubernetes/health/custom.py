"""The health of a custom resource: the worst of all that its status says."""

from gitsync.model.provider import Health
from gitsync.model.resource import Document
from gitsync.providers.kubernetes.health import conditions, fields
from gitsync.providers.kubernetes.health.assessment import (
    STALE,
    WORKING,
    Assessment,
    is_stale,
    observed_generation,
    progressing,
    unreported_unless_new,
    worst,
)
from gitsync.providers.kubernetes.health.operators import KindRule, rule_for
from gitsync.providers.kubernetes.health.vocabulary import FAILURE, PAUSE, words
from gitsync.providers.kubernetes.managers import MANAGER

_CONVENTIONS = KindRule()
_JUDGEMENTS = {"conditions", "message", "reason", "statuses", "warning", "warnings", *FAILURE}
_STATE_ENDINGS = ("phase", "state")


def judge(group_kind: str, live: Document, *, has_status: bool) -> Assessment:
    status = live.get("status") or {}
    live, is_empty = {**live, "status": status}, not any(status.values())
    known = rule_for(group_kind, has_status=has_status or not is_empty)
    rule = known or _CONVENTIONS
    findings = _findings(live, rule) if status else []
    if not findings and _is_never_reported(live, rule):
        return WORKING
    if is_stale(live, status):
        # Flux moves the status on only after a success, and dates each failure's condition.
        current = conditions.findings(live, rule, only_current=True)
        return worst([*(f for f in current if f.condition.health is not Health.HEALTHY), STALE])
    if findings:
        found = worst(findings)
        is_at_rest = found.condition.health is not Health.DEGRADED and _is_paused_as_asked(live)
        found = WORKING if is_at_rest else found
        return found.after_grace(_time_of_unanswered_write(live))
    if known:
        return progressing("its operator has not reported on it yet")
    if is_empty:
        return unreported_unless_new(live, "nothing has reported on it") if has_status else WORKING
    if _has_only_facts(status) or conditions.denies_every_fault(live):
        return WORKING
    return unreported_unless_new(live, "its status does not say whether it works")


def _findings(live: Document, rule: KindRule) -> list[Assessment]:
    found = [*fields.by_rule(live, rule), *conditions.findings(live, rule)]
    if rule.states:
        return found
    found += fields.states(live, rule)
    if not conditions.has_summary(live, rule):
        found += [*fields.errors(live), *fields.counts(live)]
    # What follows may be about a mere part, so it is a last resort: the top level, then below.
    found = found or list(fields.other_states(live["status"]))
    if not found and not rule.silent:
        for prefix, holder in fields.maps_within(live["status"], depth=2):
            if prefix:
                found += fields.other_states(holder, prefix)
                found += conditions.nested_findings(holder, prefix.rstrip("."))
    return found


def _time_of_unanswered_write(live: Document) -> str | None:
    """When gitsync changed the object, if its status is older and does not name a generation.

    Such a status may be about the former spec, or the controller may have nothing to add.
    """
    if observed_generation(live["status"]) is not None or conditions.names_a_generation(live):
        return None
    ours, theirs = "", ""
    for entry in live["metadata"].get("managedFields") or ():
        if entry.get("manager") == MANAGER:
            ours = max(ours, entry.get("time", ""))
        elif "f:status" in entry.get("fieldsV1", ()):
            theirs = max(theirs, entry.get("time", ""))
    return ours if "" < theirs < ours else None


def _has_only_facts(status: Document) -> bool:
    """Whether the controller has handled the object, and records only results, such as an ID.

    Such a kind never says more when it works. A condition, a state, a message or a mention of
    failure is a judgement, and one that gitsync did not understand is no sign of health.
    """
    if status.get("replicas"):  # Go leaves out the count of ready ones while it is zero.
        return False
    for _, holder in fields.maps_within(status, depth=2):
        for key, value in holder.items():
            is_judgement = fields.is_state(key) or not _JUDGEMENTS.isdisjoint(words(key))
            if value is False or (is_judgement and (value or key == "conditions")):
                return False
    return True


def _is_paused_as_asked(live: Document) -> bool:
    """Whether the spec asks for a state such as `suspended`, and the status confirms it."""

    def names_a_pause(holder: object, depth: int) -> bool:
        return any(
            isinstance(value, str)
            and value.lower() in PAUSE
            and key.lower().endswith(_STATE_ENDINGS)
            for _, found in fields.maps_within(holder, depth)
            for key, value in found.items()
        )

    is_confirmed = conditions.says_paused(live) or names_a_pause(live["status"], depth=1)
    return is_confirmed and names_a_pause(live.get("spec"), depth=3)


def _is_never_reported(live: Document, rule: KindRule) -> bool:
    expected = rule.silent_when.items()
    return rule.silent or any(value in fields.values_at(live, path) for path, value in expected)
