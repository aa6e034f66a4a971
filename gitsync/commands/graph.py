"""What depends on what, among stacks and within each. A cycle or a wrong name is only reported."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import BaseModel, Field

from gitsync.commands.caller import Caller
from gitsync.commands.previews import CallerPreviews, SourceOverride
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredStack, DesiredState, matches
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered, Resource
from gitsync.model.status import Masked
from gitsync.plan.annotations import directives_of

Relation = Literal["depends_on", "output", "credential", "parent", "reference"]

UNSEEN = "(another stack)"  # In place of one that the caller may not see.


class Link(BaseModel):
    type: Relation
    to: Masked = Field(description="A stack; from a resource, a resource unless it is an output.")
    missing: bool = False


class ResourceNode(BaseModel):
    name: Masked
    part_of: Masked | None = Field(description="The composition's instance that made it.")
    links: list[Link]


class StackNode(BaseModel):
    name: str
    revision: str | None
    error: Masked | None = None
    links: list[Link] = []
    resources: list[ResourceNode] = []
    cycles: list[list[Masked]] = Field(default=[], description="Among its resources.")


class Graph(BaseModel):
    stacks: list[StackNode]
    cycles: list[list[str]] = Field(description="Among stacks. Each ends where it starts.")


class GraphBuilder:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._previews = CallerPreviews(engine, caller)

    async def graph(self, patterns: Sequence[str], source_override: SourceOverride) -> Graph:
        desired_state, names = await self._previews.desired_state_for(patterns, source_override)
        nodes: dict[str, StackNode] = {}
        ahead = set(names)
        while ahead:  # A cycle may pass through stacks that were not asked for.
            found = await asyncio.gather(
                *(self._node(desired_state, desired_state.stacks[name]) for name in ahead)
            )
            nodes |= {node.name: node for node in found}
            linked = {
                link.to for node in found for link in node.links
            } & desired_state.stacks.keys()
            ahead = set(filter(self._caller.may_see, linked - nodes.keys()))
        waits = {
            name: [link.to for link in nodes[name].links if link.type != "parent"]
            for name in sorted(nodes)
        }
        return Graph(stacks=[nodes[name] for name in names], cycles=_cycles(waits))

    async def around(self, name: str) -> tuple[StackNode, list[tuple[Relation, str]]]:
        """A stack as it was last fetched, and the stacks that depend on it."""
        desired_state, planner = self._engine.sources.desired_state, self._engine.planner
        state = self._engine.status_cache.states.get(name)
        dependents: list[tuple[Relation, str]] = []
        for other in sorted(filter(self._caller.may_see, desired_state.stacks.keys() - {name})):
            desired = desired_state.stacks[other]
            relations = [how for how, to in self._configured(desired, [name]) if to == name]
            if state and state.applied.outputs and await self._is_rendered(desired):
                with contextlib.suppress(GitsyncError):
                    rendered = await planner.renders.get(desired, Access.PREVIEW)
                    if name in planner.declarations.stacks_read(rendered):
                        relations.append("output")
            dependents += [(relation, other) for relation in relations]
        desired = desired_state.stacks[name]
        access = Access.PREVIEW if await self._is_rendered(desired) else Access.OFFLINE
        return await self._node(desired_state, desired, access), dependents

    async def _is_rendered(self, desired: DesiredStack) -> bool:
        """Whether the agent has its render at hand."""
        return await asyncio.to_thread(self._engine.planner.renders.is_unchanged, desired)

    def _configured(
        self, desired: DesiredStack, among: Collection[str]
    ) -> list[tuple[Relation, str]]:
        stack = desired.stack
        pairs: list[tuple[Relation, str]] = [("parent", stack.parent)] if stack.parent else []
        for pattern in stack.settings.depends_on:
            named = [other for other in among if matches(other, pattern)] or [pattern]
            pairs += [
                ("depends_on", other) for other in named if other != stack.name or other == pattern
            ]
        for target in stack.settings.target:
            pairs += [
                ("credential", supplier) for supplier in self._engine.config.suppliers_of(target)
            ]
        return pairs

    async def _node(
        self, desired_state: DesiredState, desired: DesiredStack, access: Access = Access.OFFLINE
    ) -> StackNode:
        stack, planner = desired.stack, self._engine.planner
        node = StackNode(name=stack.name, revision=desired.revision)
        pairs = self._configured(desired, desired_state.stacks)
        try:
            if desired.missing:
                raise GitsyncError(f"there is no folder {stack.settings.path}")
            rendered = await planner.renders.get(desired, access)
            pairs += [("output", read) for read in planner.declarations.stacks_read(rendered)]
            node.resources = await asyncio.to_thread(self._resources, desired_state, rendered)
        except GitsyncError as error:
            node.error = str(error)
        seen = ((how, self._as_seen(desired_state, to)) for how, to in pairs)
        node.links = [_to_stack(desired_state, *pair) for pair in dict.fromkeys(seen)]
        node.cycles = _cycles(
            {r.name: [link.to for link in r.links if link.type != "output"] for r in node.resources}
        )
        return node

    def _as_seen(self, desired_state: DesiredState, name: str) -> str:
        return UNSEEN if name in desired_state.stacks and not self._caller.may_see(name) else name

    def _resources(self, desired_state: DesiredState, rendered: Rendered) -> list[ResourceNode]:
        names = _Names(rendered)
        nodes = []
        for resource in rendered.resources:
            uses = self._engine.planner.expressions.references(resource, rendered.variables)
            links = [
                *(names.link("reference", name) for name in uses.resources),
                *(names.link("depends_on", name) for name in directives_of(resource).depends_on),
                *(
                    _to_stack(desired_state, "output", self._as_seen(desired_state, name))
                    for name in uses.stacks
                ),
            ]
            part_of = resource.origin.instance or None
            nodes.append(ResourceNode(name=names.of(resource), part_of=part_of, links=links))
        return nodes


class _Names:
    """Names resources as they are written, with the API group where two would share a name."""

    def __init__(self, rendered: Rendered) -> None:
        self._namespace = rendered.namespace
        self._by_name: dict[str, list[Resource]] = defaultdict(list)
        for resource in rendered.resources:
            self._by_name[resource.ref.name].append(resource)

    def of(self, resource: Resource) -> str:
        ref = resource.ref
        alike = {other.ref.group for other in self._by_name[ref.name] if str(other.ref) == str(ref)}
        group = f".{ref.group}" if len(alike) > 1 and ref.group else ""
        return ref.kind + group + str(ref).removeprefix(ref.kind)

    def link(self, relation: Relation, text: str) -> Link:
        parts = text.split("/")
        spellings = {text, text.replace(f"/{self._namespace}/", "/", 1)}
        found = [
            resource
            for start in (1, 2)  # A name may hold slashes.
            for resource in self._by_name.get("/".join(parts[start:]), ())
            if any(map(resource.ref.answers_to, [text] if resource.ref.namespace else spellings))
        ]
        is_clear = len(found) == 1
        return Link(type=relation, to=self.of(found[0]) if is_clear else text, missing=not is_clear)


def _to_stack(desired_state: DesiredState, relation: Relation, name: str) -> Link:
    return Link(type=relation, to=name, missing=name != UNSEEN and name not in desired_state.stacks)


def _cycles(edges: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """A set of cycles such that none is left once each has lost a link."""
    left = {name: list(dict.fromkeys(others)) for name, others in edges.items()}
    cycles: list[list[str]] = []
    while True:
        try:
            TopologicalSorter(left).prepare()
        except CycleError as error:
            cycles.append(error.args[1][::-1])
            left[cycles[-1][0]].remove(cycles[-1][1])
        else:
            return cycles
