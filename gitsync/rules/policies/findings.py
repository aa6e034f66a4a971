"""Puts breaches into words: which rule, why, and what would clear it."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Objection, Ruling, some_of, target_key_of
from gitsync.rules.policies.cases import Case
from gitsync.rules.policies.policy import Breach

RULE = "policy"


class Exemption(Enum):
    """Why a breach does not get its policy's ruling."""

    NONE = ""
    STANDING = "It is live already, and must be fixed when it is next changed"
    ALTERED = "The base branch has it already, and this change alters the policy"
    PROPOSED = "The policy says so only once this change is merged"
    ROLLBACK = "A rollback to a revision that was healthy goes ahead"
    ROLLBACK_ASKS = "A rollback may go ahead with an approval"


@dataclass(frozen=True, slots=True)
class PolicyFinding:
    breach: Breach
    case: Case
    exemption: Exemption = Exemption.NONE


def ruling_of(breach: Breach, exemption: Exemption = Exemption.NONE) -> Ruling:
    if exemption is Exemption.NONE:
        return Ruling.DENY if breach.error else breach.policy.ruling
    return Ruling.HOLD if exemption is Exemption.ROLLBACK_ASKS else Ruling.WARN


def why(breach: Breach) -> str:
    spec = breach.policy.spec
    if breach.error:
        return f"it cannot be evaluated: {breach.error}"
    return " ".join((spec.message or f"it requires `{spec.require}`").split()).rstrip(".")


def objections(findings: Iterable[PolicyFinding]) -> list[Objection]:
    """One objection for each group of resources that break a policy alike."""
    alike: dict[tuple[Breach, Exemption], list[Case]] = defaultdict(list)
    for finding in findings:
        alike[finding.breach, finding.exemption].append(finding.case)
    return [_objection(breach, exemption, cases) for (breach, exemption), cases in alike.items()]


def objection_to_file(fault: GitsyncError, cases: Iterable[Case], *, is_mended: bool) -> Objection:
    if is_mended:
        reason = f"this change fixes the base branch's policies, which fail at {fault.where}"
        return Objection(Ruling.WARN, RULE, reason)
    target_keys = frozenset(target_key_of(case.change) for case in cases if case.change)
    reason = f"a policy is not valid, so no change passes: {fault}".rstrip(".")
    return Objection(
        Ruling.DENY, RULE, reason, target_keys=target_keys, where=fault.where or "policies"
    )


def _objection(breach: Breach, exemption: Exemption, cases: list[Case]) -> Objection:
    policy, ruling = breach.policy, ruling_of(breach, exemption)
    named = some_of((f"{c.ref} ({c.origin})" if c.origin else c.ref for c in cases), 3)
    remedy = exemption.value
    if ruling is Ruling.DENY:
        remedy = f"Change the resource, or the policy at {policy.origin}"
    reason = ". ".join(filter(None, (f"policy {policy.name}: {named}: {why(breach)}", remedy)))
    target_keys = frozenset(target_key_of(case.change) for case in cases if case.change)
    return Objection(ruling, f"{RULE}/{policy.name}", reason, target_keys=target_keys)
