"""What `describe` and `logs` go by for a stack with `mode: observe`, which has no inventory.

The resources that git declares stand in for it, whoever has applied them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gitsync.commands.resources import ResourceList
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredStack
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.inspection import LiveNode
from gitsync.model.plan import Ruling
from gitsync.model.provider import Access, Condition, Health, Record
from gitsync.model.state import InventoryEntry
from gitsync.model.status import State
from gitsync.plan import former_secrets
from gitsync.plan.declared import Declaration, Declared
from gitsync.plan.dependencies import Dependencies
from gitsync.plan.request import PlanRequest

_HIDDEN = "live values that git does not have are hidden, as a commit may have kept them secret"


@dataclass(frozen=True)
class ObservedStack:
    request: PlanRequest
    declaration: Declaration
    rows: Sequence[InventoryEntry]  # They are never stored.
    _may_hold_secrets: bool

    @classmethod
    async def of(cls, engine: Engine, desired: DesiredStack) -> "ObservedStack":
        stack, planner, desired_state = desired.stack, engine.planner, engine.sources.desired_state
        state = (await engine.store.load(stack.name)).state
        with secrets.of_stack(stack.name):
            rendered = await planner.renders.get(desired, Access.PREVIEW)
        stacks = Dependencies(
            engine.config, planner, engine.status_cache, desired_state, Access.PREVIEW
        )
        request = stacks.request(stack, "", rendered, state, [])
        _require_within_bounds(request)
        declaration = await planner.declarations.get(stack, rendered, Access.PREVIEW)
        rows = await _rows(engine, request, declaration)
        is_in_doubt = former_secrets.may_have_had_secrets(request, [declaration])
        return cls(request, declaration, rows, is_in_doubt)

    def shown(self, row: InventoryEntry, root: LiveNode, resources: ResourceList) -> LiveNode:
        """With its health, and without the values that the stack's plan would hide."""
        if root.live is None:
            unread = Condition(Health.UNKNOWN, "it was not read")
            absent = unread if root.notes else Condition(Health.DEGRADED, "it is missing")
            return replace(root, condition=absent)
        if rule := resources.health_rule(root.ref):
            root = replace(root, condition=rule(root.live))
        if not self._may_hold_secrets:
            return root
        in_git = former_secrets.open_values([self.declaration.by_key[row.target, row.record.key]])

        def hidden(node: LiveNode) -> LiveNode:
            live = node.live and former_secrets.with_only_open_values(node.live, in_git)
            return replace(node, live=live, children=list(map(hidden, node.children)))

        return replace(hidden(root), notes=[*root.notes, _HIDDEN])


def _require_within_bounds(request: PlanRequest) -> None:
    """Or naming an object in git would be enough to read its logs."""
    name, state = request.stack.name, request.state
    is_refused = any(verdict.ruling == Ruling.DENY for verdict in state.outcome.verdicts)
    # A child's project is judged by a gate, which a plan that has failed did not reach.
    if is_refused or (request.stack.child and state.outcome.state is State.FAILED):
        cause = f"{name} only observes, and its plan does not pass: {state.outcome.message}"
        raise GitsyncError(cause, remedy="Fix that first.")
    if request.stack.child and state.tip.digest != request.rendered.digest:
        cause = f"{name} only observes, and its latest commit has not been compared yet"
        raise TemporaryError(cause, remedy=f"Run `gitsync sync {name}`, which writes nothing.")


async def _rows(
    engine: Engine, request: PlanRequest, declaration: Declaration
) -> list[InventoryEntry]:
    """What another stack owns is left to those who may see that stack."""
    planner, name = engine.planner, request.stack.name
    places = await planner.targets.locate(request.stack.settings.target)
    secret_paths = planner.former_secrets.with_current(request, declaration)
    rows = [
        _row(name, declared, places, sorted(secret_paths.get(declared.target_key, ())))
        for declared in declaration.by_key.values()
        if not (declared.implied or declared.generated)
    ]
    owners = await engine.store.owners([row.location_key for row in rows])
    return [row for row in rows if owners.get(row.location_key, row).stack == name]


def _row(
    stack: str, declared: Declared, places: Mapping[str, str], secret_paths: list[str]
) -> InventoryEntry:
    record = Record(declared.key, declared.ref, declared.digest, {"secret": secret_paths})
    target = declared.target
    return InventoryEntry(places[target], target, stack, record, hook=declared.is_hook)
