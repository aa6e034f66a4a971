"""Searches across kinds: what a deletion takes with it, and what another store left behind."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass

from gitsync.model.change import Casualty
from gitsync.model.protection import is_protected
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import kinds, marks
from gitsync.providers.kubernetes.client import ApiError, Query
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.kinds import Kind

_AT_ONCE = 8
_NAMES_SHOWN = 5
_FLEETING = {"Event", "Event.events.k8s.io"}
_AUTO_MADE_KINDS = {"Endpoints", "EndpointSlice.discovery.k8s.io"}
_AUTO_MADE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


@dataclass(frozen=True)
class Toll:
    takes: tuple[Casualty, ...] = ()
    unlisted: tuple[str, ...] = ()  # Kinds and groups that could not be searched.

    @property
    def hold(self) -> str | None:
        if not self.unlisted:
            return None
        more = ", …" if len(self.unlisted) > _NAMES_SHOWN else ""
        names = ", ".join(self.unlisted[:_NAMES_SHOWN]) + more
        return f"it may take more with it than is shown: cannot list {names}"


async def toll_of(cluster: Cluster, ref: Ref, live: Document) -> Toll:
    """What deleting this object would delete as well."""
    if kinds.group_kind(ref) not in (kinds.NAMESPACE, kinds.CRD):
        return Toll()
    await cluster.discovery.refresh(time.monotonic())
    if ref.kind == kinds.NAMESPACE:
        stored = [kind for kind in cluster.discovery.stored_kinds() if kind.namespaced]
        found, unlisted = await _search(cluster, [(kind, ref.name) for kind in stored], {})
        unlisted += cluster.discovery.unavailable
    elif served := kinds.defined_by(live):
        found, unlisted = await _search(cluster, [(served[0], None)], {})
    else:
        found, unlisted = [], [ref.name]
    takes = [
        Casualty(kinds.key_of(other), other, is_protected(metadata))
        for other, metadata in found
        if _is_worth_naming(other, metadata)
    ]
    return Toll(tuple(sorted(takes, key=lambda one: one.key)), tuple(sorted(unlisted)))


async def marked_with(cluster: Cluster, mark: marks.Mark, near: set[str]) -> list[Ref]:
    """The objects with this mark, as far as RBAC shows. `near` are namespaces worth a look."""
    selector = {"labelSelector": f"{marks.STORE_LABEL}={mark.store}"}
    stored = cluster.discovery.stored_kinds()
    found: list[tuple[Ref, Document]] = []
    if cluster.settings.namespaces is None:
        found, unlisted = await _search(cluster, [(kind, None) for kind in stored], selector)
        stored = [kind for kind in stored if kind.group_plural in unlisted]
    namespaces = cluster.settings.namespaces or sorted(near)
    places = [(kind, namespace) for kind in stored if kind.namespaced for namespace in namespaces]
    found += (await _search(cluster, places, selector))[0]
    return [ref for ref, metadata in found if marks.mark_of(metadata) == mark]


async def _search(
    cluster: Cluster, places: Sequence[tuple[Kind, str | None]], query: Query
) -> tuple[list[tuple[Ref, Document]], list[str]]:
    found: list[tuple[Ref, Document]] = []
    unlisted: list[str] = []

    async def search(kind: Kind, namespace: str | None) -> None:
        try:
            listed = await cluster.client.list_metadata(kind.path(namespace), query)
        except ApiError:
            unlisted.append(kind.group_plural)
        else:
            found.extend((kind.ref(metadata), metadata) for metadata in listed)

    places = [place for place in places if place[0].group_kind not in _FLEETING]
    for start in range(0, len(places), _AT_ONCE):
        await asyncio.gather(*(search(*place) for place in places[start : start + _AT_ONCE]))
    return found, unlisted


def _is_worth_naming(ref: Ref, live: Document) -> bool:
    """What controllers make comes and goes, and would change the plan under its approval."""
    if marks.mark_of(live):
        return True
    owners = live["metadata"].get("ownerReferences") or ()
    if any(owner.get("controller") for owner in owners):
        # Children often inherit their owner's annotations, so only data is worth protecting.
        return kinds.holds_data(ref, live) and is_protected(live)
    kind = kinds.group_kind(ref)
    auto_made = kind in _AUTO_MADE_KINDS or (kind, ref.name) in _AUTO_MADE
    return not auto_made or is_protected(live)
