"""The health of a custom resource: the worst of all that its status says."""

from gitsync.model.provider import Health
from gitsync.model.resource import Document
from gitsync.providers.kubernetes.health import conditions, fields
from gitsync.providers.kubernetes.health.assessment import (
    STALE,
    WORKING,
    Assessment,
    is_stale,
    progressing,
    unreported_unless_new,
    worst,
)
from gitsync.providers.kubernetes.health.operators import KindRule, rule_for

_CONVENTIONS = KindRule()


def judge(group_kind: str, live: Document, *, has_status: bool) -> Assessment:
    status = live.get("status") or {}
    live, is_empty = {**live, "status": status}, not any(status.values())
    known = rule_for(group_kind, has_status=has_status or not is_empty)
    rule = known or _CONVENTIONS
    findings = [] if is_empty else _findings(live, rule)
    if not findings and _is_never_reported(live, rule):
        return WORKING
    if is_stale(live, status):
        # Flux moves the status on only after a success, and dates each failure's condition.
        current = conditions.findings(live, rule, only_current=True)
        return worst([*(f for f in current if f.condition.health is not Health.HEALTHY), STALE])
    if findings:
        return worst(findings)
    if known:
        return progressing("its operator has not reported on it yet")
    if not is_empty:
        return unreported_unless_new(live, "its status does not say whether it works")
    return unreported_unless_new(live, "nothing has reported on it") if has_status else WORKING


def _findings(live: Document, rule: KindRule) -> list[Assessment]:
    found = [*fields.by_rule(live, rule), *conditions.findings(live, rule)]
    if rule.states:
        return found
    found += fields.states(live, rule)
    if not conditions.has_summary(live, rule):
        found += [*fields.errors(live), *fields.counts(live)]
    return found or list(fields.other_states(live, rule))


def _is_never_reported(live: Document, rule: KindRule) -> bool:
    expected = rule.silent_when.items()
    return rule.silent or any(value in fields.values_at(live, path) for path, value in expected)
