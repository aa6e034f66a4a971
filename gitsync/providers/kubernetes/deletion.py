"""Decides whether an object may be deleted, and deletes it."""

from gitsync.model.change import Action, Change
from gitsync.model.errors import TemporaryError
from gitsync.model.protection import is_protected
from gitsync.model.provider import Record
from gitsync.model.resource import Document
from gitsync.providers.kubernetes import kinds, marks, refusals
from gitsync.providers.kubernetes.claims import Claims
from gitsync.providers.kubernetes.client import ApiError
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.content import content, is_terminating, uid
from gitsync.providers.kubernetes.objects import ATTEMPTS, Remote
from gitsync.providers.kubernetes.operations import Deletion
from gitsync.providers.kubernetes.surveys import toll_of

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


async def plan_deletion(
    cluster: Cluster, claims: Claims, record: Record, deletion: Deletion, *, is_alone: bool
) -> Change:
    live, verified = deletion.live, True
    try:
        await deletion.remote.dry_run.delete(live)
    except ApiError as error:
        # A webhook may only be insisting on an order, which the real deletions might meet.
        in_turn = not is_alone and "admission webhook" in error.message
        if not (error.status in (404, 409) or in_turn or refusals.cannot_dry_run(error)):
            raise
        verified = error.status in (404, 409)
    toll = await toll_of(cluster, record.ref, live)
    return Change(
        record.key,
        record.ref,
        Action.DELETE,
        verified=verified,
        holds_data=kinds.holds_data(record.ref, live),
        takes=toll.takes,
        hold=toll.hold or await claims.hold(record.ref, live),
        note=_waits_for(live) if is_terminating(live) else None,
        instance=uid(live),
        before=content(live),
    )


async def require_same_toll(cluster: Cluster, change: Change, live: Document) -> None:
    """An approval covers the casualties that it was shown."""
    toll = await toll_of(cluster, change.ref, live)
    if unseen := sorted(str(one.ref) for one in set(toll.takes) - set(change.takes)):
        raise TemporaryError(f"{change.ref} was not deleted: {unseen[0]} is new since the plan")
    if toll.hold and not change.hold:
        raise TemporaryError(f"{change.ref} was not deleted: {toll.hold}")


async def delete(remote: Remote, planned: Document, *, until_gone: bool) -> None:
    """`until_gone` also waits for what is sure to finish: a Namespace, or a Pod's grace period."""
    reply = await _request_deletion(remote, planned)
    is_held = bool(reply and (reply.get("metadata") or {}).get("finalizers"))
    if until_gone or (is_held and kinds.group_kind(remote.ref) != kinds.NAMESPACE):
        await require_gone(remote, planned)


async def require_gone(remote: Remote, live: Document) -> None:
    if remaining := await remote.outlasting(live, FINALIZER_WAIT):
        remedy = "gitsync tries again. If it stays, check the controller that should finish it."
        raise TemporaryError(f"{remote.ref}: {_waits_for(remaining)}", remedy=remedy)


async def _request_deletion(remote: Remote, planned: Document) -> Document | None:
    live: Document | None = planned
    for _ in range(ATTEMPTS):
        if live is None or uid(live) != uid(planned):
            return None
        if _guards(live) != _guards(planned):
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


def _guards(live: Document) -> object:
    return is_protected(live), marks.mark_of(live)


def _waits_for(live: Document) -> str:
    finalizers = ", ".join(live["metadata"].get("finalizers") or ())
    if finalizers:
        return f"its deletion waits for the finalizers {finalizers}"
    return "it is still terminating"
