"""The `health_rules` of gitsync.yaml: when a resource of some kind works."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from gitsync.config.rules import LIVE_RESOURCE, HealthRuleSettings
from gitsync.model.checks import HealthRule
from gitsync.model.credentials import without_credentials
from gitsync.model.predicates import Facts, Unevaluable
from gitsync.model.provider import Condition, Health
from gitsync.model.resource import Document, Ref
from gitsync.model.secrets import mask, mask_all

_LONGEST_REASON = 300


class HealthRules:
    def __init__(self, rules: Sequence[HealthRuleSettings]) -> None:
        self._by_kind = {rule.kind.lower(): partial(_condition, rule) for rule in reversed(rules)}

    def __call__(self, ref: Ref) -> HealthRule | None:
        exact = self._by_kind.get(f"{ref.kind}.{ref.group}".lower())
        return exact or self._by_kind.get(ref.kind.lower())


def _condition(rule: HealthRuleSettings, live: Document) -> Condition:
    """A status is often written late, so a field that is missing is no failure yet."""
    facts = Facts(LIVE_RESOURCE, {"resource": live})

    def ailing(health: Health, reason: str) -> Condition:
        if rule.reason:
            # It is given no credential, as it may cut or encode one beyond recognition.
            shown = Facts(LIVE_RESOURCE, {"resource": mask_all(without_credentials(live))})
            with suppress(Unevaluable):
                reason = str(shown.value(rule.reason) or reason)
        return Condition(health, mask(reason)[:_LONGEST_REASON])

    with suppress(Unevaluable):
        if rule.degraded and facts.holds(rule.degraded):
            return ailing(Health.DEGRADED, f"its health rule finds `{rule.degraded}`")
    awaited = f"its health rule waits for `{rule.healthy}`"
    try:
        is_healthy = facts.holds(rule.healthy)
    except Unevaluable as error:
        return Condition(Health.PROGRESSING, f"{awaited}: {error}")
    return Condition(Health.HEALTHY) if is_healthy else ailing(Health.PROGRESSING, awaited)
