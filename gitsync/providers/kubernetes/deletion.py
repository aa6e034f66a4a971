"""Decides whether an object may be deleted, and deletes it."""

from gitsync.model.change import Change
from gitsync.model.errors import TemporaryError
from gitsync.model.protection import is_protected
from gitsync.model.provider import Record
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import kinds, losses, marks
from gitsync.providers.kubernetes.cascade import CONTAINERS, Cascades
from gitsync.providers.kubernetes.client import ApiError
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.content import is_terminating, uid
from gitsync.providers.kubernetes.objects import ATTEMPTS, Remote

FINALIZER_WAIT = 5.0


def reason_to_keep(record: Record, live: Document, ours: marks.Mark) -> str | None:
    mark = marks.mark_of(live)
    if record.memo.get("uid") != uid(live) and (record.confirmed or mark != ours):
        return "it is not the object that gitsync wrote"
    if mark and mark.store != ours.store:
        return "another gitsync store has taken it over"
    # Perhaps through a second target for this cluster.
    if mark and mark.stack not in (ours.stack, *record.former_stacks):
        return f"the stack {mark.stack} has taken it over"
    return "it is marked never to be pruned" if is_protected(live) else None


async def require_same_contents(cluster: Cluster, change: Change, live: Document) -> None:
    """An approval of a Namespace's or CRD's deletion covers the contents that it was shown."""
    if kinds.group_kind(change.ref) not in CONTAINERS:
        return
    impact = await Cascades(cluster).impact(change.ref, live)
    if unseen := sorted(str(taken.ref) for taken in set(impact.takes) - set(change.takes)):
        raise TemporaryError(f"{change.ref} was not deleted: {unseen[0]} is new since the plan")
    if impact.hold and not change.hold:
        raise TemporaryError(f"{change.ref} was not deleted: {impact.hold}")


async def delete(remote: Remote, planned: Document, *, until_gone: bool) -> None:
    """`until_gone` also waits for what is sure to finish: a Namespace, or a Pod's grace period."""
    reply = await _request_deletion(remote, planned)
    is_held = bool(reply and (reply.get("metadata") or {}).get("finalizers"))
    if until_gone or (is_held and kinds.group_kind(remote.ref) != kinds.NAMESPACE):
        await require_gone(remote, planned)


async def require_gone(remote: Remote, live: Document) -> None:
    if remaining := await remote.outlasting(live, FINALIZER_WAIT):
        remedy = "gitsync tries again. If it stays, check the controller that should finish it."
        raise TemporaryError(f"{remote.ref}: {waits_for(remaining)}", remedy=remedy)


async def _request_deletion(remote: Remote, planned: Document) -> Document | None:
    live: Document | None = planned
    for _ in range(ATTEMPTS):
        if live is None or uid(live) != uid(planned):
            return None
        if _guards(remote.ref, live) != _guards(remote.ref, planned):
            break
        if is_terminating(live):
            return live
        try:
            return await remote.delete(live)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
        live = await remote.read()
    raise TemporaryError(f"{remote.ref} was not deleted: it has changed since the plan")


def _guards(ref: Ref, live: Document) -> object:
    """What the decision to delete it rested on."""
    return is_protected(live), marks.mark_of(live), live.get("data"), losses.of_deletion(ref, live)


def waits_for(live: Document) -> str:
    finalizers = ", ".join(live["metadata"].get("finalizers") or ())
    if finalizers:
        return f"its deletion waits for the finalizers {finalizers}"
    return "it is still terminating"
