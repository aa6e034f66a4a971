"""Asks providers how resources are doing."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from gitsync.engine.targets import Targets
from gitsync.model.change import Key
from gitsync.model.checks import TakesHealthRules
from gitsync.model.plan import Slot
from gitsync.model.provider import Condition, HasHealth, Health, Readable, Record, Scope

HEALTHY = Condition(Health.HEALTHY)


async def conditions_of(
    targets: Targets, scope: Scope, records: Mapping[Slot, Record]
) -> dict[Slot, Condition]:
    """Each one's condition, with a reason that names it."""
    by_target: dict[str, list[Record]] = defaultdict(list)
    for (target, _), record in records.items():
        by_target[target].append(record)
    conditions = dict.fromkeys(records, HEALTHY)
    for target, group in by_target.items():
        found = await _on_target(targets, target, scope, group)
        for record in group:
            one = found.get(record.key, Condition(Health.UNKNOWN))
            if one.health is not Health.HEALTHY:
                reason = f"{record.ref}: {one.reason or one.health}"
                conditions[target, record.key] = replace(one, reason=reason)
    return conditions


async def _on_target(
    targets: Targets, target: str, scope: Scope, records: Sequence[Record]
) -> dict[Key, Condition]:
    provider = targets[target]
    found = {record.key: HEALTHY for record in records}
    if isinstance(provider, HasHealth):
        found = dict(await provider.health(scope, records))
    ruled = [(record, rule) for record in records if (rule := targets.health_rules(record.ref))]
    for record, rule in ruled if ruled and not isinstance(provider, TakesHealthRules) else ():
        if isinstance(provider, Readable):
            live = await provider.read(scope, record)
            found[record.key] = rule(live) if live else Condition(Health.DEGRADED, "it is missing")
        else:
            found[record.key] = Condition(Health.UNKNOWN, "its target has no fields for its rule")
    return found


def worst(conditions: Iterable[Condition]) -> Condition:
    ailing = [condition for condition in conditions if condition.health is not Health.HEALTHY]
    if not ailing:
        return HEALTHY
    first = min(
        ailing, key=lambda one: (list(Health).index(one.health), one.unreported, one.reason)
    )
    more = f" (and {len(ailing) - 1} more)" if len(ailing) > 1 else ""
    return replace(first, reason=first.reason + more)
