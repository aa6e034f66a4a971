"""What ties the children of one stack together, once all are known: order and projects."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from gitsync.discovery.children.admission import Member
from gitsync.discovery.children.family import Family
from gitsync.discovery.children.memory import Identity, as_stored
from gitsync.discovery.desired import DesiredStack
from gitsync.model.accounts import base_target
from gitsync.model.children import DocumentKey, StackDocument
from gitsync.model.errors import GitsyncError
from gitsync.render.argocd.project import Project
from gitsync.render.flux.specs import BOOTSTRAP

Projects = Mapping[str, tuple[StackDocument, ...]]  # By name, each with its definitions.
# If git does not have it, it stands for the root, which every child waits for anyway.
_BOOTSTRAP_KUSTOMIZATION = DocumentKey("Kustomization", BOOTSTRAP, BOOTSTRAP)


def projects_of(family: Family) -> Projects:
    """The AppProjects in git. If one is declared twice, both definitions hold.

    One does not count if a project that another stack declares forbids its declarer to make it.
    """
    projects: dict[str, list[StackDocument]] = defaultdict(list)
    for identity, definitions in family.declared.items():
        if identity.key.kind == "AppProject":
            projects[identity.key.name] += definitions

    def counts(definition: StackDocument) -> bool:
        declarer, ref = family.members[definition.stack], definition.document.ref
        names = declarer.stack.child.cluster_names if declarer.stack.child else ()
        limits = (limit for name in declarer.projects for limit in projects.get(name, ()))
        with suppress(GitsyncError):  # A faulty project permits nothing.
            others = (limit.document for limit in limits if limit.stack != definition.stack)
            return all(Project.of(other).permits(ref, names) for other in others)
        return False

    return {name: tuple(filter(counts, definitions)) for name, definitions in projects.items()}


class Links:
    def __init__(self, family: Family, projects: Projects) -> None:
        self._family = family
        self._projects = projects
        self._staying = {n: m for n, m in family.members.items() if not m.desired.undeclared}
        self._descendants: dict[str, list[str]] = defaultdict(list)
        waves: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
        self._waiters: dict[str, list[str]] = defaultdict(list)  # By `dependsOn`.
        self._parts: dict[str, list[str]] = {}
        for name, member in self._staying.items():
            for ancestor in member.stack.ancestors:
                self._descendants[ancestor].append(name)
            if member.request:
                waves[member.stack.parent][member.request.wave].append(name)
                cluster = base_target(family.members[member.stack.parent].target)
                for key in member.request.depends_on:
                    self._waiters[family.names.get(Identity(cluster, key), "")].append(name)
        self._earlier_waves = {
            (declarer, later): tuple(by_wave[earlier])
            for declarer, by_wave in waves.items()
            for earlier, later in pairwise(sorted(by_wave))
        }

    def linked(self, member: Member) -> DesiredStack:
        desired, child, request = member.desired, member.stack.child, member.request
        if child is None:
            return desired
        cluster = base_target(self._family.members[member.stack.parent].target)
        child = replace(child, projects={n: self._projects.get(n, ()) for n in member.projects})
        if request and not desired.undeclared:
            awaited: list[str] = []
            for key in request.depends_on:
                name = self._family.names.get(Identity(cluster, key))
                if name is None and key != _BOOTSTRAP_KUSTOMIZATION:
                    cause = f"it depends on {key}, which no stack declares"
                    remedy = "Correct `dependsOn`, or fix the stack that should declare it."
                    desired = replace(desired, error=child.document.error(cause, remedy))
                elif name and name in self._staying:  # Else it is left to the other tool.
                    awaited += [name, *self._parts_of(name, cluster)]
            child = replace(
                child,
                depends_on=tuple(n for n in dict.fromkeys(awaited) if n != member.stack.name),
                earlier_wave=self._earlier_waves.get((member.stack.parent, request.wave), ()),
            )
        stack = replace(member.stack, child=child, spec=as_stored(child, cluster))
        return replace(desired, stack=stack)

    def _parts_of(self, name: str, cluster: str) -> list[str]:
        """The stacks whose health Flux would count as a part of this one's."""
        if (request := self._staying[name].request) is None:
            return []
        if name not in self._parts:
            names = (self._family.names.get(Identity(cluster, key)) for key in request.health_of)
            self._parts[name] = [part for part in names if part and part in self._staying]
            if request.has_health_of_all and (descendants := self._descendants[name]):
                later = self._applied_after(name)
                self._parts[name] += [part for part in descendants if part not in later]
        return self._parts[name]

    def _applied_after(self, name: str) -> set[str]:
        """The stacks that wait until it is healthy, and so cannot be what makes it so."""
        found, unvisited = set[str](), list(self._waiters[name])
        while unvisited:
            if (other := unvisited.pop()) not in found:
                found.add(other)
                unvisited += [*self._waiters[other], *self._descendants[other]]
        return found
