"""Plans and makes deletions: whether each is allowed, what it loses, and when it is due."""

from collections.abc import Mapping
from dataclasses import replace

from gitsync.model.change import Action, Change, Key
from gitsync.model.errors import TemporaryError
from gitsync.model.fields import value_at
from gitsync.model.plan import some_of
from gitsync.model.protection import is_protected
from gitsync.model.provider import Deferral, Desired, Record
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import errors, kinds, listing, losses, marks
from gitsync.providers.kubernetes.cascade import CONTAINERS, CascadeImpact, Cascades, casualty_of
from gitsync.providers.kubernetes.client import ApiError
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.harmless import is_harmless_custom
from gitsync.providers.kubernetes.object_client import ATTEMPTS, ObjectClient
from gitsync.providers.kubernetes.objects import content, is_terminating, uid
from gitsync.providers.kubernetes.operations import DEFERRED, GENERATED, Deletion
from gitsync.providers.kubernetes.other_owners import OtherOwners
from gitsync.providers.kubernetes.workloads import USED_BY_PODS, Workloads

_RBAC = "rbac.authorization.k8s.io"
FINALIZER_WAIT = 5.0


class DeletionPlanner:
    def __init__(
        self,
        cluster: Cluster,
        other_owners: OtherOwners,
        cascades: Cascades,
        desired: Desired,
        deletions: Mapping[Key, Deletion],
    ) -> None:
        self.changes: dict[Key, Change] = {}
        self.deferred: dict[Key, Deferral] = {}
        self._cluster = cluster
        self._other_owners = other_owners
        self._cascades = cascades
        self._desired = desired
        self._deletions = deletions
        self._workloads = Workloads(cluster, desired)

    async def plan(self, record: Record, *, first_because: str | None) -> None:
        """With `first_because`, it goes before the writes, and so only once a person agrees."""
        planned = self._deletions[record.key]
        with errors.explained(record.ref, None, planned.redactor):
            if kinds.group_kind(record.ref) == kinds.NAMESPACE and is_terminating(planned.live):
                reason = await self._what_blocks(record.ref, planned.live)
                self.deferred[record.key] = Deferral(reason, record.memo, is_under_way=True)
            elif first_because or not await self._still_waits(record):
                impact = await self._cascades.impact(record.ref, planned.live)
                change = await self._change(record, planned, impact)
                hold = "; ".join(filter(None, (first_because, change.hold))) or None
                self.changes[record.key] = replace(
                    change, hold=hold, goes_first=bool(first_because)
                )
                if not (self._desired.is_cleanup or first_because):
                    await self._defer(record, self._usable_through(record, impact))

    async def _change(self, record: Record, planned: Deletion, impact: CascadeImpact) -> Change:
        ref, live = record.ref, planned.live
        loss = "" if self._cluster.is_stateless(ref) else await self._loss(record, live)
        claim = await self._other_owners.hold_on_deletion(ref, live)
        return Change(
            record.key,
            ref,
            Action.DELETE,
            verified=await self._dry_run(planned),
            holds_data=bool(loss),
            loss=loss,
            takes=impact.takes,
            dependents=impact.dependents,
            hold=impact.hold or claim,
            is_claimed=bool(claim),
            note=waits_for(live) if is_terminating(live) else None,
            lingers=kinds.group_kind(ref) == kinds.NAMESPACE,
            instance=uid(live),
            before=content(live),
            warnings=planned.warnings,
        )

    async def _dry_run(self, planned: Deletion) -> bool:
        """Dry-runs the deletion, and returns whether the server could check it."""
        try:
            await planned.remote.dry_run.delete(planned.live)
        except ApiError as error:
            # A webhook may only be insisting on an order, which the real deletions might meet.
            in_turn = len(self._desired.remove) > 1 and "admission webhook" in error.message
            may_not = self._desired.scope.only_reads and errors.lacks_right_to_write(error)
            if not (
                error.status in (404, 409) or in_turn or may_not or errors.cannot_dry_run(error)
            ):
                raise
            return error.status in (404, 409)
        return True

    async def _loss(self, record: Record, live: Document) -> str:
        ref = record.ref
        if self._desired.is_cleanup:  # Git asks for this after every run, whatever the run left.
            return losses.of_store(ref)
        generated = record.memo.get(GENERATED)
        if loss := losses.of_deletion(ref, live) or losses.of_values(ref, live, generated or ()):
            return loss
        if kinds.group_kind(ref) != kinds.SECRET:
            return ""
        if users := (await self._workloads.usage(ref.namespace or "")).named_by(record.key):
            return f"{self._workloads.in_words(users)} still names it"
        return "gitsync cannot tell whether git has its values" if generated is None else ""

    def _usable_through(self, record: Record, impact: CascadeImpact) -> list[Key]:
        """The objects that Pods can name and that stop working with this deletion."""
        ref = record.ref
        if kinds.group_kind(ref) in USED_BY_PODS:
            return [record.key]
        if ref.group == _RBAC:
            return self._accounts_with_rights_from(record)
        taken = (*impact.takes, *impact.dependents)
        # An operator's own Pods use what it made for them, and go only with their owner.
        if is_harmless_custom(ref) and not any(c.ref.group in ("apps", "batch") for c in taken):
            return [c.key for c in taken if kinds.group_kind(c.ref) in USED_BY_PODS]
        return []

    def _accounts_with_rights_from(self, record: Record) -> list[Key]:
        """The accounts that this role or binding serves and that are deleted too.

        A right that is taken from an account that stays ends at once.
        """
        ref, accounts = record.ref, []
        for key, other in self._deletions.items():
            role, namespace = other.live.get("roleRef") or {}, other.remote.ref.namespace
            grants_it = (role.get("kind"), role.get("name")) == (ref.kind, ref.name)
            if key == record.key or (grants_it and ref.namespace in (None, namespace)):
                accounts += [
                    kinds.core_key(
                        subject["kind"], subject.get("namespace", namespace), subject["name"]
                    )
                    for subject in other.live.get("subjects") or ()
                ]
        return [account for account in accounts if account in self._deletions]

    async def _still_waits(self, record: Record) -> bool:
        """Whether a deletion that was deferred must still wait. It is judged only when due."""
        if DEFERRED not in record.memo or self._desired.is_cleanup:
            return False
        awaits_update = await self._defer(record, record.memo[DEFERRED]["objects"])
        return record.key in self.deferred and not awaits_update

    async def _defer(self, record: Record, objects: list[Key]) -> bool:
        """Defers it while old Pods use any of these. True if their workload is yet to change."""
        rollouts: list[Key] = value_at(record.memo, (DEFERRED, "rollouts")) or []
        changing: list[Ref] = []
        users: list[Ref] = []
        for key in objects:
            usage = await self._workloads.usage(kinds.namespace_in(key))
            changing += usage.changing.get(key, ())
            # The Pods may not be listed, or a ReplicaSet may be about to make one.
            users += [usage.rolling_out[name] for name in rollouts if name in usage.rolling_out]
            users += usage.old_pods(key)
        if changing or users:
            names = self._workloads.in_words(changing or users)
            reason = f"it is deleted once the old Pods that use it are gone ({names})"
            rollouts = sorted({*rollouts, *map(kinds.key_of, changing)})
            memo = record.memo | {DEFERRED: {"objects": objects, "rollouts": rollouts}}
            self.deferred[record.key] = Deferral(reason, memo)
        return bool(changing)

    async def _what_blocks(self, namespace: Ref, live: Document) -> str:
        """Why a Namespace is still terminating, naming any objects with finalizers."""
        conditions = value_at(live, ("status", "conditions")) or ()
        causes = [c.get("message") or c["type"] for c in conditions if c["status"] == "True"]
        if causes:
            found, _ = await listing.in_namespace(self._cluster, namespace.name)
            causes = (
                sorted(
                    f"{casualty_of(ref, metadata, live)} has the finalizer {some_of(finalizers)}"
                    for ref, metadata in found
                    if (finalizers := metadata["metadata"].get("finalizers"))
                )
                or causes
            )
        if finalizers := live["metadata"].get("finalizers"):
            causes.append(f"it has the finalizer {some_of(finalizers)}")
        return "it is still terminating" + (f": {some_of(causes, 3)}" if causes else "")


def reason_to_keep(record: Record, live: Document, ours: marks.Mark | None) -> str | None:
    """Why an object that has left git must not be deleted, if it must not.

    Without `ours`, it is someone else who would delete it, so gitsync's marks do not matter.
    """
    if ours and (reason := _reason_it_is_not_ours(record, live, ours)):
        return reason
    return "it is marked never to be pruned" if is_protected(live) else None


def _reason_it_is_not_ours(record: Record, live: Document, ours: marks.Mark) -> str | None:
    mark = marks.mark_of(live)
    if record.memo.get("uid") != uid(live) and (record.confirmed or mark != ours):
        return "it is not the object that gitsync wrote"
    if mark and mark.store != ours.store:
        return "another gitsync store has taken it over"
    # Perhaps through a second target for this cluster.
    if mark and mark.stack not in (ours.stack, *record.former_stacks):
        return f"the stack {mark.stack} has taken it over"
    return None


async def require_same_contents(cluster: Cluster, change: Change, live: Document) -> None:
    """Raises if a Namespace or CRD has gained contents since its deletion was planned."""
    if kinds.group_kind(change.ref) not in CONTAINERS:
        return
    impact = await Cascades(cluster).impact(change.ref, live)
    if unseen := sorted(map(str, set(impact.takes) - set(change.takes))):
        raise TemporaryError(f"{change.ref} was not deleted: {unseen[0]} is new since the plan")
    if impact.hold and not change.hold:
        raise TemporaryError(f"{change.ref} was not deleted: {impact.hold}")


async def delete(remote: ObjectClient, planned: Document, *, until_gone: bool) -> None:
    """Deletes it. `until_gone` also waits out a Namespace's or a Pod's termination."""
    reply = await _request_deletion(remote, planned)
    is_held = bool(reply and (reply.get("metadata") or {}).get("finalizers"))
    if until_gone or (is_held and kinds.group_kind(remote.ref) != kinds.NAMESPACE):
        await require_gone(remote, planned)


async def require_gone(remote: ObjectClient, live: Document) -> None:
    if remaining := await remote.wait_until_gone(live, FINALIZER_WAIT):
        remedy = "gitsync tries again. If it stays, check the controller that should finish it."
        raise TemporaryError(f"{remote.ref}: {waits_for(remaining)}", remedy=remedy)


async def _request_deletion(remote: ObjectClient, planned: Document) -> Document | None:
    live: Document | None = planned
    for _ in range(ATTEMPTS):
        if live is None or uid(live) != uid(planned):
            return None
        if _deciding_fields(remote.ref, live) != _deciding_fields(remote.ref, planned):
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


def _deciding_fields(ref: Ref, live: Document) -> object:
    """The fields that the decision to delete it rested on."""
    return is_protected(live), marks.mark_of(live), live.get("data"), losses.of_deletion(ref, live)


def waits_for(live: Document) -> str:
    finalizers = ", ".join(live["metadata"].get("finalizers") or ())
    if finalizers:
        return f"its deletion waits for the finalizers {finalizers}"
    return "it is still terminating"
