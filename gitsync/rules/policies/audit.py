"""Tries the policies on what is live."""

import asyncio
from collections.abc import Sequence

from gitsync.engine.asking.commands import Caller
from gitsync.engine.asking.roster import Roster, select
from gitsync.engine.engine import Engine
from gitsync.engine.planning.declared import Declared
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.reading.catalog import View
from gitsync.model.checks import HasParts, StackAudit, Violation
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access, Readable
from gitsync.model.resource import Document
from gitsync.rules.live import LiveStack
from gitsync.rules.policies.cases import stack_of
from gitsync.rules.policies.findings import ruling_of, why
from gitsync.rules.policies.judge import Judge
from gitsync.rules.policies.library import Library
from gitsync.rules.policies.policy import Subject, breaches

_AT_ONCE = 8


class Audit:
    def __init__(self, engine: Engine, judge: Judge) -> None:
        self._engine = engine
        self._judge = judge
        self._reads = asyncio.Semaphore(_AT_ONCE)

    async def of_stacks(self, patterns: Sequence[str], caller: Caller) -> list[StackAudit]:
        sources = self._engine.sources
        await asyncio.gather(*map(sources.refresh, sources.in_use))
        view = sources.view
        names = filter(caller.may_see, Roster(self._engine).defined() & view.wanted.keys())
        return [await self._of_stack(view, name) for name in select(set(names), patterns)]

    async def _of_stack(self, view: View, name: str) -> StackAudit:
        wanted = view.wanted[name]
        if problem := self._engine.sources.problems.get(wanted.stack.repository):
            return StackAudit(name=name, error=f"cannot fetch: {problem}")
        try:
            library = await self._judge.library(view, name)
            if library.faults:
                raise library.faults[0].with_traceback(None)
            library = Library([one for one in library.policies if not one.reads_change])
            subjects, stack = await self._live(view, name, library)
        except GitsyncError as error:
            return StackAudit(name=name, error=str(error))
        return StackAudit(
            name=name,
            policies=len(library.policies),
            resources=len(subjects),
            violations=await asyncio.to_thread(_violations, library, subjects, stack),
        )

    async def _live(
        self, view: View, name: str, library: Library
    ) -> tuple[list[Subject], Document]:
        engine, wanted = self._engine, view.wanted[name]
        stored = await engine.store.load(name)
        if library.policies and wanted.stack.settings.mode == "observe":
            rendered = await engine.planner.renders.get(wanted, Access.PREVIEW)
        elif library.policies and stored.state.in_force:
            rendered = await engine.store.pinned(name, stored.state.in_force)
        else:
            return [], {}
        stacks = Dependencies(engine.config, engine.planner, engine.board, view, Access.PREVIEW)
        request = stacks.request(wanted.stack, "", rendered, stored.state, list(stored.owned))
        live = await LiveStack.of(engine.planner, request)
        found = await asyncio.gather(
            *(self._subjects(live, one, library) for one in live.declaration.lasting)
        )
        return [subject for some in found for subject in some], stack_of(rendered)

    async def _subjects(self, live: LiveStack, one: Declared, library: Library) -> list[Subject]:
        values = live.values
        provider = values.targets[one.target]
        async with self._reads:
            if isinstance(provider, HasParts):
                parts = await provider.parts(values.scope, await values.resolved(one))
                return [Subject(ref, part, part) for ref, part in parts if library.for_kind(ref)]
            if not library.for_kind(one.ref):
                return []
            if not isinstance(provider, Readable):
                raise one.error(f"the target {one.target} cannot tell its fields")
            document = await values.read(one)
        if document and document.get("metadata", {}).keys() <= {"name"}:
            document = {**document, "metadata": one.resource.metadata}  # Its target keeps none.
        return [Subject(one.ref, document, document)] if document else []


def _violations(library: Library, subjects: list[Subject], stack: Document) -> list[Violation]:
    return [
        Violation(
            policy=breach.policy.name,
            ruling=ruling_of(breach),
            resource=str(subject.ref),
            message=why(breach),
        )
        for subject in subjects
        for breach in breaches(library.for_kind(subject.ref), subject, stack)
    ]
