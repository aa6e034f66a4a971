"""What a deletion cascades to: a Namespace's or CRD's contents, and owned objects."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from gitsync.model.change import Casualty
from gitsync.model.errors import TemporaryError
from gitsync.model.plan import some_of
from gitsync.model.protection import is_protected
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import kinds, listing, losses, marks
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.harmless import is_harmless_built_in, is_harmless_custom
from gitsync.providers.kubernetes.listing import Found
from gitsync.providers.kubernetes.objects import uid

CONTAINERS = (kinds.NAMESPACE, kinds.CRD)

_CLAIMS = "persistentvolumeclaims"
# There are many of these, and they come and go. What a Pod owns, such as an ephemeral volume,
# goes at every restart too.
_SHORT_LIVED = {"Pod", "ControllerRevision.apps", "EndpointSlice.discovery.k8s.io"}
_COPY_ANNOTATIONS = {"ReplicaSet.apps"}  # From their owner, and keep them when it drops them.
_AUTO_MADE_KINDS = {"Endpoints", "EndpointSlice.discovery.k8s.io"}
_AUTO_MADE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


@dataclass(frozen=True)
class CascadeImpact:
    takes: tuple[Casualty, ...] = ()  # Lost for good, or protected.
    dependents: tuple[Casualty, ...] = ()  # Their controller would make them again.
    unlisted: tuple[str, ...] = ()  # Kinds and groups that matter, and could not be searched.

    @property
    def hold(self) -> str | None:
        if not self.unlisted:
            return None
        return f"it may delete more than is shown: cannot list {some_of(self.unlisted)}"


@dataclass
class _OwnerGraph:
    """The owner references of one namespace, or of the whole cluster. Objects go by UID."""

    children: dict[str, list[Found]] = field(default_factory=lambda: defaultdict(list))
    owners: dict[str, list[str]] = field(default_factory=dict)  # Of every object that was listed.
    unlisted: list[str] = field(default_factory=list)

    def add(self, ref: Ref, metadata: Document) -> None:
        references = metadata["metadata"].get("ownerReferences") or ()
        owners = self.owners[uid(metadata)] = [reference["uid"] for reference in references]
        if account := _account_of_token(ref, metadata):
            owners.append(account)
        for owner in owners:
            self.children[owner].append((ref, metadata))

    def is_going(self, start: str, deleted: Collection[str]) -> bool:
        """Whether the object, or one of its owners, is among the deleted or is not listed."""
        if start not in self.owners:
            return True
        seen, ancestors = {start}, [start]
        while ancestors:
            if (ancestor := ancestors.pop()) in deleted:
                return True
            ancestors += (new := set(self.owners.get(ancestor, ())) - seen)
            seen |= new
        return False

    def below(self, roots: list[Found], deleted: set[str]) -> Iterator[tuple[Found, Found]]:
        """What the garbage collector would delete after the roots, each with its owner."""
        seen, waiting = {uid(live) for _, live in roots}, list(roots)
        deleted = deleted | seen
        while waiting:
            owner = waiting.pop()
            for child in self.children.get(uid(owner[1]), ()):
                owners = self.owners[uid(child[1])]
                if uid(child[1]) not in seen and all(self.is_going(o, deleted) for o in owners):
                    seen.add(uid(child[1]))
                    waiting.append(child)
                    yield child, owner


class Cascades:
    """Finds the cascades of one plan's deletions, listing each namespace once."""

    def __init__(self, cluster: Cluster) -> None:
        self.deleted: set[str] = set()  # The UIDs of all that the plan deletes.
        self._cluster = cluster
        self._began = time.monotonic()
        self._lock = asyncio.Lock()
        self._graphs: dict[str | None, _OwnerGraph] = {}

    async def impact(self, ref: Ref, live: Document) -> CascadeImpact:
        await self._cluster.discovery.refresh(self._began)
        contents, unlisted = await self._contents(ref, live)
        graph = await self._graph(ref.namespace)
        if _CLAIMS in graph.unlisted and not self._is_harmless(ref):
            unlisted.append(_CLAIMS)
        made_by_people = [found for found in contents if not _is_made_by_a_controller(*found)]
        takes = {kinds.key_of(found[0]): casualty_of(*found, live) for found in made_by_people}
        dependents = {kinds.key_of(found[0]): casualty_of(*found, live) for found in contents}
        for child, owner in graph.below([(ref, live), *made_by_people], self.deleted):
            casualty = casualty_of(*child, live, inherits=is_protected(owner[1]))
            is_lost = casualty.protected or await self._is_lost(child, owner)
            (takes if is_lost else dependents)[casualty.key] = casualty
        return CascadeImpact(
            tuple(takes[key] for key in sorted(takes)),
            tuple(
                Casualty(c.key, c.ref, stack=c.stack)
                for key, c in dependents.items()
                if key not in takes
            ),
            tuple(sorted(set(unlisted))),
        )

    async def _contents(self, ref: Ref, live: Document) -> tuple[list[Found], list[str]]:
        cluster, kind = self._cluster, kinds.group_kind(ref)
        if kind == kinds.NAMESPACE:
            found, unlisted = await listing.in_namespace(cluster, ref.name)
            return found, [*unlisted, *cluster.discovery.unavailable]
        if kind != kinds.CRD:
            return [], []
        if served := kinds.defined_by(live):
            found, unlisted = await listing.search(cluster, [(served[0], None)])
            return found, list(unlisted)
        return [], [ref.name]

    async def _graph(self, namespace: str | None) -> _OwnerGraph:
        """The owner graph of a namespace, or of the whole cluster for a cluster-scoped owner."""
        async with self._lock:
            if namespace not in self._graphs:
                self._graphs[namespace] = await self._read_graph(namespace)
            return self._graphs[namespace]

    async def _read_graph(self, namespace: str | None) -> _OwnerGraph:
        cluster, graph = self._cluster, _OwnerGraph()
        confined = [namespace] if namespace else cluster.settings.namespaces
        namespaces: list[str | None] = [*confined] if confined else [None]
        places = [
            (kind, place)
            for kind in cluster.discovery.stored_kinds()
            if kind.group_kind not in _SHORT_LIVED and (kind.namespaced or not confined)
            for place in namespaces
        ]
        unlisted = await listing.visit(cluster, places, graph.add)
        if unlisted.get(_CLAIMS, 403) != 403:
            raise TemporaryError(
                "cannot list volume claims to check what the deletion would remove"
            )
        graph.unlisted = list(unlisted)
        return graph

    async def _is_lost(self, child: Found, owner: Found) -> bool:
        ref, live = child
        if self._cluster.is_stateless(ref):
            return False
        if marks.store_of(live) not in (None, self._cluster.store):
            return True
        if kinds.group_kind(ref) == kinds.SECRET:
            is_copy = losses.issues_its_secrets_again(*owner) and not _account_of_token(*child)
            return not (is_copy or self._cluster.is_stateless(owner[0]))
        if kinds.group_kind(ref) in losses.JUDGED_BY_CONTENT:
            found = await self._cluster.look_up(ref, self._began)
            live = found[1] if found else live
        return bool(losses.of_deletion(ref, live))

    def _is_harmless(self, ref: Ref) -> bool:
        is_known = is_harmless_built_in(ref) or is_harmless_custom(ref)
        return is_known or self._cluster.is_stateless(ref)


def casualty_of(ref: Ref, live: Document, deleted: Document, *, inherits: bool = False) -> Casualty:
    """Describes a cascaded object, disregarding a protection copied from its owner."""
    is_copy = inherits or kinds.group_kind(ref) in _COPY_ANNOTATIONS
    is_protected_itself = not is_copy or not _has_controller(live) or losses.of_deletion(ref, live)
    mark = marks.mark_of(live)
    stack = mark.stack if mark and mark != marks.mark_of(deleted) else ""
    return Casualty(kinds.key_of(ref), ref, is_protected(live) and bool(is_protected_itself), stack)


def _is_made_by_a_controller(ref: Ref, live: Document) -> bool:
    """Whether a controller made it. Such objects come and go, so a plan does not name them."""
    if marks.mark_of(live):
        return False
    if _has_controller(live):
        return not (is_protected(live) and losses.of_deletion(ref, live))
    kind = kinds.group_kind(ref)
    is_auto_made = kind in _AUTO_MADE_KINDS or (kind, ref.name) in _AUTO_MADE
    return is_auto_made and not is_protected(live)


def _has_controller(live: Document) -> bool:
    return any(owner.get("controller") for owner in live["metadata"].get("ownerReferences") or ())


def _account_of_token(ref: Ref, live: Document) -> str | None:
    """The UID of a token Secret's account. They are deleted together, with no owner reference."""
    is_secret = kinds.group_kind(ref) == kinds.SECRET
    return marks.annotations(live).get("kubernetes.io/service-account.uid") if is_secret else None
