"""Tries the policies on what is live."""

import asyncio
from collections.abc import Sequence

from gitsync.commands.caller import Caller
from gitsync.commands.stacks import StackList, select
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredState
from gitsync.model import limits
from gitsync.model.checks import HasParts, StackAudit, Violation
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access, Readable
from gitsync.model.resource import Document
from gitsync.plan.declared import Declared
from gitsync.plan.dependencies import Dependencies
from gitsync.rules.live import LiveStack
from gitsync.rules.policies.cases import stack_of
from gitsync.rules.policies.findings import ruling_of, why
from gitsync.rules.policies.policy import PolicyInput, breaches
from gitsync.rules.policies.policy_sets import PolicySet
from gitsync.system.slots import in_thread

_AT_ONCE = 8


class Audit:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._reads = asyncio.Semaphore(_AT_ONCE)

    async def of_stacks(self, patterns: Sequence[str]) -> list[StackAudit]:
        sources = self._engine.sources
        await asyncio.gather(*map(sources.refresh, sources.in_use))
        desired_state = sources.desired_state
        names = filter(
            self._caller.may_see, StackList(self._engine).defined() & desired_state.stacks.keys()
        )
        return [await self._of_stack(desired_state, name) for name in select(set(names), patterns)]

    async def _of_stack(self, desired_state: DesiredState, name: str) -> StackAudit:
        desired = desired_state.stacks[name]
        if problem := self._engine.sources.problems.get(desired.stack.repository):
            return StackAudit(name=name, error=problem)
        try:
            policy_set = await self._engine.policies.policy_set(desired_state, name)
            if policy_set.faults:
                raise policy_set.faults[0].with_traceback(None)
            policy_set = PolicySet(
                [policy for policy in policy_set.policies if not policy.reads_change]
            )
            subjects, stack = await self._live(desired_state, name, policy_set)
        except GitsyncError as error:
            return StackAudit(name=name, error=str(error))
        with limits.budgeted():
            violations = await in_thread(_violations, policy_set, subjects, stack)
        return StackAudit(
            name=name,
            policies=len(policy_set.policies),
            resources=len(subjects),
            violations=violations,
        )

    async def _live(
        self, desired_state: DesiredState, name: str, policy_set: PolicySet
    ) -> tuple[list[PolicyInput], Document]:
        engine, desired = self._engine, desired_state.stacks[name]
        stored = await engine.store.load(name)
        if policy_set.policies and desired.stack.settings.mode == "observe":
            rendered = await engine.planner.renders.get(desired, Access.PREVIEW)
        elif policy_set.policies and stored.state.applied.digest:
            rendered = await engine.store.pinned(name, stored.state.applied.digest)
        else:
            return [], {}
        stacks = Dependencies(
            engine.config, engine.planner, engine.status_cache, desired_state, Access.PREVIEW
        )
        request = stacks.request(desired.stack, "", rendered, stored.state, list(stored.owned))
        live = await LiveStack.of(engine.planner, request)
        found = await asyncio.gather(
            *(self._subjects(live, declared, policy_set) for declared in live.declaration.lasting)
        )
        return [subject for some in found for subject in some], stack_of(rendered)

    async def _subjects(
        self, live: LiveStack, declared: Declared, policy_set: PolicySet
    ) -> list[PolicyInput]:
        values = live.values
        provider = values.targets[declared.target]
        async with self._reads:
            if isinstance(provider, HasParts):
                parts = await provider.parts(values.scope, await values.resolved(declared))
                return [
                    PolicyInput(ref, part, part) for ref, part in parts if policy_set.for_kind(ref)
                ]
            if not policy_set.for_kind(declared.ref):
                return []
            if not isinstance(provider, Readable):
                raise declared.error(f"the target {declared.target} cannot tell its fields")
            document = await values.read(declared)
        if document and document.get("metadata", {}).keys() <= {"name"}:
            # Its target keeps none.
            document = {**document, "metadata": declared.resource.metadata}
        return [PolicyInput(declared.ref, document, document)] if document else []


def _violations(
    policy_set: PolicySet, subjects: list[PolicyInput], stack: Document
) -> list[Violation]:
    found = breaches(((subject, policy_set.for_kind(subject.ref)) for subject in subjects), stack)
    return [
        Violation(
            policy=breach.policy.name,
            ruling=ruling_of(breach),
            resource=str(subject.ref),
            message=why(breach),
        )
        for subject, broken in zip(subjects, found, strict=True)
        for breach in broken
    ]
