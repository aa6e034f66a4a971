"""What depends on what, among stacks and within each. A cycle or a wrong name is only reported."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from pydantic import BaseModel, Field

from gitsync.engine.asking.commands import Commands, Elsewhere
from gitsync.engine.planning.annotations import directives_of
from gitsync.engine.reading.catalog import View, Wanted, matches
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered, Resource
from gitsync.model.status import Masked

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


class Graphing(Commands):
    async def graph(self, patterns: Sequence[str], elsewhere: Elsewhere) -> Graph:
        view, names = await self._view_for(patterns, elsewhere)
        nodes: dict[str, StackNode] = {}
        ahead = set(names)
        while ahead:  # A cycle may pass through stacks that were not asked for.
            found = await asyncio.gather(*(self._node(view, view.wanted[name]) for name in ahead))
            nodes |= {node.name: node for node in found}
            linked = {link.to for node in found for link in node.links} & view.wanted.keys()
            ahead = set(filter(self._caller.may_see, linked - nodes.keys()))
        waits = {
            name: [link.to for link in nodes[name].links if link.type != "parent"]
            for name in sorted(nodes)
        }
        return Graph(stacks=[nodes[name] for name in names], cycles=_cycles(waits))

    async def around(self, name: str) -> tuple[StackNode, list[tuple[Relation, str]]]:
        """A stack as it was last fetched, and the stacks that depend on it."""
        view, planner = self._engine.sources.view, self._engine.planner
        state = self._board.states.get(name)
        dependents: list[tuple[Relation, str]] = []
        for other in sorted(filter(self._caller.may_see, view.wanted.keys() - {name})):
            wanted = view.wanted[other]
            relations = [how for how, to in self._configured(wanted, [name]) if to == name]
            if state and state.outputs and await self._is_rendered(wanted):
                with contextlib.suppress(GitsyncError):
                    rendered = await planner.renders.get(wanted, Access.PREVIEW)
                    if name in planner.declarations.stacks_read(rendered):
                        relations.append("output")
            dependents += [(relation, other) for relation in relations]
        wanted = view.wanted[name]
        access = Access.PREVIEW if await self._is_rendered(wanted) else Access.OFFLINE
        return await self._node(view, wanted, access), dependents

    async def _is_rendered(self, wanted: Wanted) -> bool:
        """Whether the agent has its render at hand."""
        return await asyncio.to_thread(self._engine.planner.renders.is_unchanged, wanted)

    def _configured(self, wanted: Wanted, among: Collection[str]) -> list[tuple[Relation, str]]:
        stack = wanted.stack
        pairs: list[tuple[Relation, str]] = [("parent", stack.parent)] if stack.parent else []
        for pattern in stack.settings.depends_on:
            named = [other for other in among if matches(other, pattern)] or [pattern]
            pairs += [("depends_on", one) for one in named if one != stack.name or one == pattern]
        for target in stack.settings.target:
            pairs += [("credential", one) for one in self._engine.config.suppliers_of(target)]
        return pairs

    async def _node(self, view: View, wanted: Wanted, access: Access = Access.OFFLINE) -> StackNode:
        stack, planner = wanted.stack, self._engine.planner
        node = StackNode(name=stack.name, revision=wanted.revision)
        pairs = self._configured(wanted, view.wanted)
        try:
            if wanted.missing:
                raise GitsyncError(f"there is no folder {stack.settings.path}")
            rendered = await planner.renders.get(wanted, access)
            pairs += [("output", one) for one in planner.declarations.stacks_read(rendered)]
            node.resources = await asyncio.to_thread(self._resources, view, rendered)
        except GitsyncError as error:
            node.error = str(error)
        seen = ((how, self._as_seen(view, to)) for how, to in pairs)
        node.links = [_to_stack(view, *pair) for pair in dict.fromkeys(seen)]
        node.cycles = _cycles(
            {r.name: [one.to for one in r.links if one.type != "output"] for r in node.resources}
        )
        return node

    def _as_seen(self, view: View, name: str) -> str:
        return UNSEEN if name in view.wanted and not self._caller.may_see(name) else name

    def _resources(self, view: View, rendered: Rendered) -> list[ResourceNode]:
        names = _Names(rendered)
        nodes = []
        for one in rendered.resources:
            uses = self._engine.planner.expressions.references(one, rendered.variables)
            links = [
                *(names.link("reference", name) for name in uses.resources),
                *(names.link("depends_on", name) for name in directives_of(one).depends_on),
                *(_to_stack(view, "output", self._as_seen(view, name)) for name in uses.stacks),
            ]
            part_of = one.origin.instance or None
            nodes.append(ResourceNode(name=names.of(one), part_of=part_of, links=links))
        return nodes


class _Names:
    """As written, and with the API group where two resources would otherwise share one."""

    def __init__(self, rendered: Rendered) -> None:
        self._namespace = rendered.namespace
        self._by_name: dict[str, list[Resource]] = defaultdict(list)
        for one in rendered.resources:
            self._by_name[one.ref.name].append(one)

    def of(self, resource: Resource) -> str:
        ref = resource.ref
        alike = {other.ref.group for other in self._by_name[ref.name] if str(other.ref) == str(ref)}
        group = f".{ref.group}" if len(alike) > 1 and ref.group else ""
        return ref.kind + group + str(ref).removeprefix(ref.kind)

    def link(self, relation: Relation, text: str) -> Link:
        parts = text.split("/")
        spellings = {text, text.replace(f"/{self._namespace}/", "/", 1)}
        found = [
            one
            for start in (1, 2)  # A name may hold slashes.
            for one in self._by_name.get("/".join(parts[start:]), ())
            if any(map(one.ref.answers_to, [text] if one.ref.namespace else spellings))
        ]
        is_clear = len(found) == 1
        return Link(type=relation, to=self.of(found[0]) if is_clear else text, missing=not is_clear)


def _to_stack(view: View, relation: Relation, name: str) -> Link:
    return Link(type=relation, to=name, missing=name != UNSEEN and name not in view.wanted)


def _cycles(edges: Mapping[str, Sequence[str]]) -> list[list[str]]:
    """Enough of them that none is left once each has lost a link."""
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
