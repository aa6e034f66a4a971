"""Plans one module, and decides what about the plan needs a person."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial

from gitsync.model.change import Action, Cause, Change, Key
from gitsync.model.fields import FieldChange
from gitsync.model.provider import Context, Memo, Record
from gitsync.model.resource import Ref
from gitsync.model.wording import UNKNOWN
from gitsync.providers.opentofu.changes import learn_secrets, output_fields, resource_changes
from gitsync.providers.opentofu.checkout import Checkout, SavedPlan
from gitsync.providers.opentofu.losses import holds_data, runs_on_destroy
from gitsync.providers.opentofu.module import Module
from gitsync.providers.opentofu.settings import OpenTofuTarget
from gitsync.providers.opentofu.state import ModuleState

WHOLE = "module"  # The key of the change that stands for the module itself. No address is so short.
_TAKE_OVER = "`gitsync sync --take-over` continues from the state as it is"


@dataclass(frozen=True)
class ModuleRequest:
    key: Key
    ref: Ref
    module: Module
    record: Record | None
    cause: Cause = Cause.COMMIT
    digest: str = ""
    leaves_a_state: bool = False  # The stack had another state until now.
    destroy: bool = False


@dataclass(frozen=True)
class Planned:
    request: ModuleRequest
    saved: SavedPlan
    changes: list[Change]


def memo_of(module: Module, state: ModuleState) -> Memo:
    """What to store. It includes the module, which git no longer has when it is destroyed."""
    return {
        "module": module.model_dump(),
        "lineage": state.lineage,
        "serial": state.serial,
        "size": state.size,
        "resources": state.resources,
        "outputs": {name: list(output) for name, output in state.outputs.items()},
    }


async def plan_module(
    request: ModuleRequest, checkout: Checkout, settings: OpenTofuTarget, context: Context
) -> Planned:
    await checkout.prepare()
    saved = await checkout.plan(destroy=request.destroy)
    state = saved.state
    learn_secrets(saved.content, checkout.sensitive)
    judge = partial(holds_data, always=settings.holds_data, context=context)
    changes = list(resource_changes(saved.content, checkout.sensitive, judge))
    if any(change.destroys and not change.holds_data for change in changes):
        changes = _hold_destroy_provisioners(
            changes, saved, await checkout.destroy_provisioners(), context
        )
    doubt = _state_problem(request, state, checkout)
    # A doubt is never mere drift, which may only be reported.
    cause = Cause.COMMIT if doubt else request.cause
    is_adoption = request.record is None and state.size > 0
    is_unfamiliar = is_adoption or _was_filled_by_others(request, state, checkout)
    changes = [replace(c, hold=_hold(c, request, is_unfamiliar)) for c in changes]
    outputs = () if request.destroy else output_fields(saved.content, checkout.sensitive)
    if outputs or doubt or is_adoption:
        action = Action.ADOPT if is_adoption else Action.UPDATE
        hold = doubt and f"{doubt}; {_TAKE_OVER}"
        changes.append(
            Change(WHOLE, request.ref, action, fields=outputs, hold=hold, foreign=bool(doubt))
        )
    if any(change.fields for change in changes) and await checkout.uses_plan_time():
        changes = await _without_plan_time(changes, checkout)
    changes = [replace(change, cause=cause, parent=request.key) for change in changes]
    return Planned(request, saved, changes)


async def _without_plan_time(changes: list[Change], checkout: Checkout) -> list[Change]:
    """Shows as unknown what `plantimestamp()` changes, or no two plans would share a digest."""
    await asyncio.sleep(1)  # The resolution of its clock.
    later = (await checkout.plan(destroy=False)).content
    learn_secrets(later, checkout.sensitive)
    again = {c.key: c.fields for c in resource_changes(later, checkout.sensitive, lambda *_: False)}
    again[WHOLE] = output_fields(later, checkout.sensitive)
    values = {(key, field.path): field.after for key, fields in again.items() for field in fields}

    def shown(key: Key, field: FieldChange) -> FieldChange:
        is_same = values.get((key, field.path), field.before) == field.after
        return field if is_same else replace(field, after=UNKNOWN)

    return [replace(c, fields=tuple(shown(c.key, field) for field in c.fields)) for c in changes]


def _hold_destroy_provisioners(
    changes: list[Change], saved: SavedPlan, addresses: set[str], context: Context
) -> list[Change]:
    """Marks as data loss each destroy that runs a provisioner, which may remove anything."""
    running = {
        resource["address"]
        for resource in saved.content.get("resource_changes", ())
        if runs_on_destroy(resource, addresses) and not context.is_stateless(resource["type"])
    }
    loss = "whatever its `when = destroy` provisioner removes"
    return [
        replace(change, holds_data=True, loss=loss)
        if change.key in running and change.destroys and not change.holds_data
        else change
        for change in changes
    ]


def _state_problem(request: ModuleRequest, state: ModuleState, checkout: Checkout) -> str | None:
    """Why the state may not list all that exists."""
    memo = request.record.memo if request.record else {}
    if request.leaves_a_state:
        return (
            "its backend, workspace or state name has changed; the former state and its resources "
            "would be left as they are"
        )
    if "run" in memo and not checkout.ended_cleanly(memo["run"]):
        return (
            "the program was killed in the middle of an apply, so its state may lack what it made. "
            "Look for such resources and import them"
        )
    if not memo.get("size"):
        # A first apply that was interrupted has left no record of its state.
        if "run" in memo and not state.size and (made := checkout.created_in(memo["run"])):
            return f"its state, which listed {made} resources, is missing. Restore it"
        return None
    if not state.lineage or (state.lineage != memo["lineage"] and not state.size):
        return f"its state, which listed {memo['size']} resources, is missing. Restore it"
    if state.lineage != memo["lineage"]:
        return "its state is not the one that was last applied: the lineage differs"
    if state.serial < memo["serial"]:
        return "its state is older than the one that was last applied"
    return None


def _was_filled_by_others(request: ModuleRequest, state: ModuleState, checkout: Checkout) -> bool:
    """Whether a state that was empty has given way to another, as when `env` names its address."""
    memo = request.record.memo if request.record else {}
    if memo.get("size") or not state.size or state.lineage == memo.get("lineage"):
        return False
    run = memo.get("run")
    return not run or (checkout.ended_cleanly(run) and not checkout.created_in(run))


def _hold(change: Change, request: ModuleRequest, is_unfamiliar: bool) -> str | None:
    if is_unfamiliar and change.destroys:
        return "it would be destroyed, and is in a state that gitsync has never applied"
    if change.action is Action.DELETE and request.cause is Cause.DRIFT:
        return "it would be destroyed, though no commit asks for that"
    return None
