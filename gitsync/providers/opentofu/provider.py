"""The provider for `type: opentofu`."""

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar
from weakref import WeakValueDictionary

from gitsync.model.change import Action, Change, Key
from gitsync.model.errors import GitsyncError, TemporaryError, about
from gitsync.model.inspection import LiveNode, LogLine, LogRequest
from gitsync.model.opentofu import GROUP
from gitsync.model.provider import (
    Access,
    Condition,
    Context,
    Desired,
    Health,
    Identity,
    Item,
    Journal,
    Output,
    Record,
    Scope,
    Step,
)
from gitsync.model.resource import Document, Ref, Resource
from gitsync.providers.opentofu.applying import apply_module
from gitsync.providers.opentofu.changes import learn_secrets, live_resources
from gitsync.providers.opentofu.checkout import Checkout, checked_out
from gitsync.providers.opentofu.inspection import ModuleInspector
from gitsync.providers.opentofu.module import Module, module_of
from gitsync.providers.opentofu.planning import WHOLE, ModuleRequest, Planned, memo_of, plan_module
from gitsync.providers.opentofu.resources import addresses_in
from gitsync.providers.opentofu.settings import OpenTofuTarget
from gitsync.system.slots import remote_call

_MODULES_A_BACKEND, _MODULES_IN_ALL = 8, 16  # That run at once. Each takes much memory.
_HEALTHY = Condition(Health.HEALTHY)
_UNFINISHED = Condition(Health.UNKNOWN, "its last apply has not finished", unreported=True)
_NOT_PLANNED = (
    "not planned: that runs the pull request's code with the target's credentials. "
    "The target's `plan_pull_requests: true` allows it"
)


@dataclass(frozen=True)
class _CachedPlan:
    """The last plan of a state, so that a pass need not make it again."""

    digest: str
    made_at: float
    step: Step


class OpenTofuProvider:
    Settings = OpenTofuTarget
    stack_defaults: ClassVar[dict[str, Any]] = {"interval": 3600.0, "drift": "report"}
    logs_are_local = True

    def __init__(self, settings: OpenTofuTarget, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._cached_plans: dict[Key, _CachedPlan] = {}
        self._all_slots = asyncio.Semaphore(_MODULES_IN_ALL)
        self._backend_slots: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()
        self._inspector = ModuleInspector(Path(settings.program).name, self._checked_out)

    def serves(self, resource: Resource) -> bool:
        return resource.ref.group == GROUP

    async def locate(self) -> str:
        return "opentofu"  # Keys name the states, whichever target reaches them.

    async def identify(
        self, resources: Sequence[Resource], scope: Scope, access: Access
    ) -> Sequence[Identity]:
        return [Identity(self._key(resource), resource.ref) for resource in resources]

    async def plan(self, desired: Desired, owned: Mapping[Key, Record], access: Access) -> Step:
        if len(desired.items) > 1:
            raise GitsyncError(
                "a stack may have only one module", remedy="Give each its own folder."
            )
        if desired.items:
            return await self._plan_item(desired, desired.items[0], owned, access)
        # Of several, the others are states that the stack had already left.
        records = [owned[key] for key in desired.remove if "module" in owned[key].memo]
        if len(records) != 1:
            return Step(notes=["its former states are left as they are"] * bool(records))
        return await self._plan_destroy(desired.scope, records[0])

    async def apply(self, step: Step, journal: Journal) -> None:
        planned: Planned = step.payload
        request = planned.request
        if {change.key for change in step.changes} != {change.key for change in planned.changes}:
            raise TemporaryError(
                "part of the module's plan may not be applied now, and a plan is applied whole",
                remedy="`gitsync plan` shows it.",
            )
        self._cached_plans.pop(request.key, None)
        async with self._checked_out(request.module) as checkout:
            if not request.destroy:  # Before too: an apply that fails has begun to use the state.
                await asyncio.to_thread(self._claim, planned.saved.state.lineage, request.key)
            with self._inspector.applying(planned, checkout) as output:
                memo = await apply_module(planned, checkout, journal, output)
            if not request.destroy:
                await asyncio.to_thread(self._claim, memo["lineage"], request.key)
        journal.settled(request.key, None if request.destroy else memo)
        if request.digest:
            at_rest = Step(size=memo["size"])
            self._cached_plans[request.key] = _CachedPlan(request.digest, time.monotonic(), at_rest)

    async def outputs(self, scope: Scope, records: Sequence[Record]) -> Mapping[str, Output]:
        return {
            name: Output(*output)
            for record in records
            for name, output in record.memo.get("outputs", {}).items()
        }

    async def parts(self, scope: Scope, resource: Resource) -> Sequence[tuple[Ref, Document]]:
        async with self._checked_out(module_of(resource)) as checkout:
            await checkout.prepare()
            saved = await checkout.plan(destroy=False, in_full=True)
            learn_secrets(saved.content, checkout.sensitive)
        return list(live_resources(saved.content))

    def part_refs(self, record: Record) -> Mapping[Ref, str]:
        return addresses_in(record)

    async def read_parts(
        self, scope: Scope, record: Record, refs: Sequence[Ref]
    ) -> Mapping[Ref, Document]:
        return await self._inspector.live(scope, record, refs)

    async def live_trees(self, scope: Scope, records: Sequence[Record]) -> Mapping[Key, LiveNode]:
        return {record.key: await self._inspector.tree(scope, record) for record in records}

    async def health(self, scope: Scope, records: Sequence[Record]) -> Mapping[Key, Condition]:
        """Only a plan reads a module's resources, so this goes by its last apply."""
        return {r.key: _UNFINISHED if "run" in r.memo else _HEALTHY for r in records}

    def logs(self, scope: Scope, record: Record, request: LogRequest) -> AsyncGenerator[LogLine]:
        return self._inspector.logs(record, request)

    async def close(self) -> None:
        self._cached_plans.clear()
        await self._inspector.close()

    @asynccontextmanager
    async def _checked_out(
        self, module: Module, *, unmerged: bool = False
    ) -> AsyncIterator[Checkout]:
        """Limits runs here and not by the pass's lane, so a hanging backend leaves room."""
        fresh = asyncio.Semaphore(_MODULES_A_BACKEND)
        slots = self._backend_slots.setdefault(module.backend_server, fresh)
        opening = checked_out(module, self._settings, self._context, unmerged=unmerged)
        with remote_call():
            async with slots, self._all_slots, opening as checkout:
                yield checkout

    def _key(self, resource: Resource) -> Key:
        module = module_of(resource)
        if self._context.shared and (module.backend is None or module.backend.type == "local"):
            raise GitsyncError(
                "its state would be stored on one replica's disk, where the others cannot find it",
                where=resource.origin,
                remedy="Declare a remote backend, such as s3, gcs, azurerm, pg or http.",
            )
        with about(where=resource.origin):
            return module.key(self._context)

    async def _plan_item(
        self, desired: Desired, item: Item, owned: Mapping[Key, Record], access: Access
    ) -> Step:
        record = owned.get(item.key)
        is_applied = record and record.digest == item.digest and "run" not in record.memo
        if is_applied and not desired.remove and (step := self._recall(item, desired, access)):
            return step
        if is_applied and access is Access.APPLY:
            # If this plan fails, its retry must not be spared.
            self._cached_plans.pop(item.key, None)
        module, began = module_of(item.resource), time.monotonic()
        request = ModuleRequest(
            item.key, item.ref, module, record, item.cause, item.digest, bool(desired.remove)
        )
        step = await self._plan(request, desired.scope)
        if access is Access.APPLY and (is_applied or not step.changes):
            self._cached_plans[item.key] = _CachedPlan(item.digest, began, step)
        return step

    def _recall(self, item: Item, desired: Desired, access: Access) -> Step | None:
        answer, since = self._cached_plans.get(item.key), desired.fresh_since
        if answer is None or answer.digest != item.digest or access is not Access.APPLY:
            return None
        # Drift that was found is never taken for gone, nor is an old plan of it applied.
        stands = not answer.step.changes if since is None else answer.made_at >= since
        return answer.step if stands else None

    async def _plan_destroy(self, scope: Scope, record: Record) -> Step:
        claimant = await asyncio.to_thread(self._claimant, record.memo["lineage"])
        if claimant not in (None, record.key):
            return Step(notes=["its state has moved to another backend, so nothing is destroyed"])
        module = Module.model_validate(record.memo["module"])
        request = ModuleRequest(record.key, record.ref, module, record, destroy=True)
        # The code is that of the last apply, even when a pull request asks.
        return await self._plan(request, replace(scope, unmerged=False))

    async def _plan(self, request: ModuleRequest, scope: Scope) -> Step:
        if scope.unmerged and not self._settings.plan_pull_requests:
            action = Action.UPDATE if request.record else Action.CREATE
            unseen = Change(WHOLE, request.ref, action, request.cause, verified=False)
            return Step([replace(unseen, note=_NOT_PLANNED, parent=request.key)])
        async with self._checked_out(request.module, unmerged=scope.unmerged) as checkout:
            planned = await plan_module(request, checkout, self._settings, self._context)
            if not scope.unmerged:
                self._inspector.note_plan(planned)
        settled = (
            {} if planned.changes else {request.key: memo_of(request.module, planned.saved.state)}
        )
        return Step(
            planned.changes, settled, planned.saved.notes, planned, size=planned.saved.state.size
        )

    def _claim(self, lineage: str, key: Key) -> None:
        """Records a lineage's key, so that a migrated state's old copy is never destroyed."""
        if not lineage or self._claimant(lineage) == key:
            return
        if shared := self._context.shared:
            shared.write(self._claim_file(lineage), key.encode())
        else:
            self._claim_file(lineage).parent.mkdir(exist_ok=True)
            self._claim_file(lineage).write_text(key)

    def _claimant(self, lineage: str) -> Key | None:
        file = self._claim_file(lineage)
        if shared := self._context.shared:
            return (shared.read(file) or b"").decode() or None
        return file.read_text() if file.exists() else None

    def _claim_file(self, lineage: str) -> Path:
        return self._context.folder / "lineages" / self._context.digest(lineage.encode())
