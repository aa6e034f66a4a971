"""`describe` and `logs`: what is beneath a stack's resources, read from the target when asked.

Both go by the stack's inventory in the database, so any replica can answer, and a caller reaches
nothing that the stack does not own. A stack that only observes goes by what it declares.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import structlog

from gitsync.commands.caller import Caller
from gitsync.commands.descriptions import (
    Declarations,
    Description,
    NodeReport,
    nodes_in,
    report_of,
)
from gitsync.commands.log_masking import LogMasker
from gitsync.commands.observed import ObservedStack
from gitsync.commands.resources import ResourceList
from gitsync.commands.stacks import StackList
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import matches
from gitsync.model import secrets
from gitsync.model.checks import HasParts
from gitsync.model.cluster import Inspectable
from gitsync.model.errors import GitsyncError, TemporaryError, UsageError
from gitsync.model.inspection import Describable, HasLogs, LiveNode, LogLine, LogQuery
from gitsync.model.provider import Access, Condition, Health, Readable, Scope
from gitsync.model.resource import Ref, Rendered
from gitsync.model.state import Applied, InventoryEntry
from gitsync.model.wording import did_you_mean
from gitsync.store.stacks import NoSuchPin
from gitsync.system.slots import in_thread

log = structlog.get_logger()

Found = TypeVar("Found")

_ANSWER_SECONDS = 30
_RENDER_SECONDS = 5
_MOST_READERS = 32
_NO_ANSWER = "the target did not answer in time"
_UNRECORDED = "the stack only observes, and this target is read only by `gitsync plan`"


class _Subject(NamedTuple):
    """The stack that is looked into."""

    scope: Scope
    rows: Sequence[InventoryEntry]
    declarations: Declarations
    observed: ObservedStack | None = None


class _Tree(NamedTuple):
    row: InventoryEntry
    root: LiveNode


class Inspection:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._resources = ResourceList(engine)
        self._readers = 0

    async def describe(
        self, caller: Caller, stack: str, resource: str | None = None, within: str | None = None
    ) -> Description:
        """`within` names the stack's resource that has `resource`, so that only that is read."""
        subject = await self._subject(caller, stack)
        declarations = subject.declarations
        if resource is None:
            trees = await self._trees(subject, subject.rows, with_live=False)
            # A hook that has been cleared away is not missing.
            trees = [tree for tree in trees if tree.root.live or not tree.row.hook]
            reports = await in_thread(_reports, stack, trees, declarations)
            return Description(stack=stack, within=None, resources=reports)
        row, node = await self._find(subject, resource, within)
        node = node or (await self._trees(subject, [row], with_live=True))[0].root
        with secrets.of_stack(stack):
            declared = declarations.of(row.record)
            report = await in_thread(lambda: report_of(node, row, declared, with_forms=True))
        owner = None if node.ref == row.record.ref else row.record.ref.full_name
        return Description(stack=stack, within=owner, resources=[report])

    async def logs(self, caller: Caller, query: LogQuery) -> AsyncGenerator[LogLine]:
        """Raises at once if there is no such log. `caller` must have only an operator's scope."""
        stack, leases = query.stack, self._engine.worker.leases
        subject = await self._subject(caller, stack)
        self._require_room()
        targets = {row.target for row in subject.rows}
        providers = map(self._engine.planner.targets.providers.get, targets)
        if any(isinstance(p, HasLogs) and p.logs_are_local for p in providers) and (
            relayed := leases.holders_logs(query)
        ):
            return relayed
        row, node = await self._find(subject, query.resource, query.within)
        provider = self._resources.provider(row.target)
        if not isinstance(provider, HasLogs):
            raise UsageError(f"{query.resource} has no logs, as its target keeps none")
        request = replace(query.request, part=node.ref if node else None)
        log.info("reading logs", stack=stack, resource=query.resource, actor=query.actor)
        return self._masked(stack, provider.logs(subject.scope, row.record, request))

    def _require_room(self) -> None:
        if self._readers >= _MOST_READERS:
            cause = f"{_MOST_READERS} logs are being read, which is the limit"
            raise TemporaryError(cause, remedy="Close one, and try again.")

    async def _masked(self, stack: str, lines: AsyncGenerator[LogLine]) -> AsyncGenerator[LogLine]:
        masker = LogMasker(stack)
        self._require_room()  # Others may have begun since this one asked.
        self._readers += 1
        try:
            async with contextlib.aclosing(lines):
                async for line in lines:
                    yield await masker.shown(line)
        finally:
            self._readers -= 1

    async def _subject(self, caller: Caller, stack: str) -> _Subject:
        """Loading its renders also makes their secrets known, on a replica that never had them."""
        await self._read_git_if_observing(stack)
        names = set(filter(caller.may_see, await StackList(self._engine).all_names()))
        if stack not in names:
            raise UsageError(f"no stack is called {stack}", remedy=did_you_mean(stack, names))
        desired = StackList(self._engine).desired.get(stack)
        if desired and desired.stack.settings.mode == "observe":
            observed = await ObservedStack.of(self._engine, desired)
            declarations = Declarations([observed.request.rendered])
            return _Subject(observed.request.scope, _by_name(observed.rows), declarations, observed)
        stored = await self._engine.store.load(stack)
        declarations = Declarations(await self._renders(stack, stored.state.applied))
        return _Subject(self._resources.scope(stack), _by_name(stored.owned), declarations)

    async def _read_git_if_observing(self, stack: str) -> None:
        """With no agent running, nothing has read it yet."""
        config, sources = self._engine.config, self._engine.sources
        if not sources.desired_state.stacks and any(
            (settings.mode == "observe" or settings.stacks_from) and matches(stack, definition)
            for definition, settings in config.stacks.items()
        ):
            await asyncio.gather(*map(sources.refresh, sources.in_use))

    async def _renders(self, stack: str, applied: Applied) -> list[Rendered]:
        """Those that its resources may have been written from, the one in force first."""
        engine, renders = self._engine, []
        memory, desired = engine.worker.memories.get(stack), StackList(engine).desired.get(stack)
        digests = dict.fromkeys([applied.digest, *applied.earlier, *applied.rollouts])
        for digest in filter(None, digests):
            if memory and memory.in_force and memory.in_force.digest == digest:
                renders.append(memory.in_force)
                continue
            try:
                renders.append(await engine.store.pinned(stack, digest))
            except NoSuchPin:  # Its first hooks run before it is stored.
                with contextlib.suppress(GitsyncError, TimeoutError), secrets.of_stack(stack):
                    async with asyncio.timeout(_RENDER_SECONDS):
                        if desired:
                            renders.append(
                                await engine.planner.renders.get(desired, Access.PREVIEW)
                            )
        return renders

    async def _find(
        self, subject: _Subject, resource: str, within: str | None
    ) -> tuple[InventoryEntry, LiveNode | None]:
        """The row, and the node beneath it. None: `resource` is the row's own."""
        stack, rows = subject.scope.stack, subject.rows
        owned = [(row.record.ref, row) for row in rows]
        if row := _called(resource, owned):
            return row, None
        if within and not (row := _called(within, owned)):
            raise _not_found(stack, within, (ref for ref, _ in owned))
        trees = await self._trees(subject, [row] if row else rows, with_live=False)
        beneath = {node.ref: (tree.row, node) for tree in trees for node in nodes_in(tree.root)}
        if found := _called(resource, beneath.items()):
            return found
        for row, node in beneath.values():
            if node.address and node.address == resource:
                return row, node
        raise _not_found(stack, resource, beneath)

    async def _trees(
        self, subject: _Subject, rows: Sequence[InventoryEntry], *, with_live: bool
    ) -> list[_Tree]:
        by_target: dict[str, list[InventoryEntry]] = defaultdict(list)
        for row in rows:
            by_target[row.target].append(row)
        groups = await asyncio.gather(
            *(self._on_target(subject, group, with_live) for group in by_target.values())
        )
        return [tree for group in groups for tree in group]

    async def _on_target(
        self, subject: _Subject, rows: Sequence[InventoryEntry], with_live: bool
    ) -> list[_Tree]:
        """What cannot be read is said in a note: the rest is needed most during an outage."""
        stack, observed = subject.scope.stack, subject.observed
        provider = self._engine.planner.targets.providers.get(rows[0].target)
        if observed and not isinstance(provider, Inspectable):  # Others read by a record's memo.
            return [_Tree(row, LiveNode(row.record.ref, notes=[_UNRECORDED])) for row in rows]
        conditions = [Condition(Health.UNKNOWN, _NO_ANSWER)] * len(rows)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if not observed:
                    conditions = await self._resources.conditions(stack, rows)
                with secrets.of_stack(stack):
                    roots = await self._roots(subject.scope, rows, with_live)
        except (GitsyncError, TimeoutError) as error:
            notes = [f"cannot look inside: {str(error) or _NO_ANSWER}"]
            has_logs = isinstance(provider, HasLogs)
            roots = [LiveNode(row.record.ref, has_logs=has_logs, notes=notes) for row in rows]
        if observed:
            pairs = zip(rows, roots, strict=True)
            return [_Tree(row, observed.shown(row, root, self._resources)) for row, root in pairs]
        return [
            _Tree(row, _with_condition(root, condition, has_parts=isinstance(provider, HasParts)))
            for row, root, condition in zip(rows, roots, conditions, strict=True)
        ]

    async def _roots(
        self, scope: Scope, rows: Sequence[InventoryEntry], with_live: bool
    ) -> list[LiveNode]:
        provider = self._resources.provider(rows[0].target)
        if isinstance(provider, Describable):
            trees = await provider.live_trees(scope, [row.record for row in rows])
            return [trees.get(row.record.key) or LiveNode(row.record.ref) for row in rows]
        return [
            LiveNode(
                row.record.ref,
                live=await provider.read(scope, row.record)
                if (with_live or row.hook) and isinstance(provider, Readable)
                else None,
                has_logs=isinstance(provider, HasLogs),
            )
            for row in rows
        ]


def _by_name(rows: Iterable[InventoryEntry]) -> list[InventoryEntry]:
    return sorted(rows, key=lambda row: str(row.record.ref))


def _with_condition(root: LiveNode, condition: Condition, *, has_parts: bool) -> LiveNode:
    """The stack's own judgement of it, unless that is healthy and one of its parts is not.

    A module's resources are read only when asked, so that judgement does not know of them.
    """
    is_better_informed = has_parts and root.condition and condition.is_ready
    return root if is_better_informed else replace(root, condition=condition)


def _reports(stack: str, trees: Iterable[_Tree], declarations: Declarations) -> list[NodeReport]:
    with secrets.of_stack(stack):
        reports = [report_of(root, row, declarations.of(row.record)) for row, root in trees]
    return sorted(reports, key=lambda report: list(Health).index(report.health or Health.HEALTHY))


def _called(text: str, candidates: Iterable[tuple[Ref, Found]]) -> Found | None:
    fitting = [(ref, found) for ref, found in candidates if ref.answers_to(text)]
    fitting = [(ref, found) for ref, found in fitting if text == ref.full_name] or fitting
    fitting = [(ref, found) for ref, found in fitting if text == str(ref)] or fitting
    if len(names := sorted({ref.full_name for ref, _ in fitting})) > 1:
        raise UsageError(f"several resources fit {text}", remedy=f"Write {' or '.join(names[:5])}.")
    return fitting[0][1] if fitting else None


def _not_found(stack: str, text: str, refs: Iterable[Ref]) -> UsageError:
    names = {f"{ref.kind}/{ref.name}" for ref in refs}
    alike = sorted(name for name in names if name.endswith(f"/{text.rpartition('/')[2]}"))
    remedy = f"Did you mean {' or '.join(alike[:5])}?" if alike else did_you_mean(text, names)
    return UsageError(f"{stack} has no resource called {text}", remedy=remedy)
