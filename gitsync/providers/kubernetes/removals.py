"""Plans one step's deletions: whether each may be made, what it loses, and when it is due."""

from collections.abc import Mapping

from gitsync.model.change import Action, Change, Key
from gitsync.model.fields import value_at
from gitsync.model.plan import some_of
from gitsync.model.provider import Deferral, Desired, Record
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import deletion, kinds, losses, refusals, surveys
from gitsync.providers.kubernetes.cascade import CascadeImpact, Cascades
from gitsync.providers.kubernetes.claims import OtherToolClaims
from gitsync.providers.kubernetes.client import ApiError
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.content import content, is_terminating, uid
from gitsync.providers.kubernetes.harmless import is_harmless_custom
from gitsync.providers.kubernetes.operations import DEFERRED, GENERATED, Deletion
from gitsync.providers.kubernetes.workloads import USED_BY_PODS, Workloads

_RBAC = "rbac.authorization.k8s.io"


class Removals:
    def __init__(
        self,
        cluster: Cluster,
        claims: OtherToolClaims,
        cascades: Cascades,
        desired: Desired,
        deletions: Mapping[Key, Deletion],
    ) -> None:
        self.changes: dict[Key, Change] = {}
        self.deferred: dict[Key, Deferral] = {}
        self._cluster = cluster
        self._claims = claims
        self._cascades = cascades
        self._desired = desired
        self._deletions = deletions
        self._workloads = Workloads(cluster, desired)

    async def plan(self, record: Record) -> None:
        planned = self._deletions[record.key]
        with refusals.explained(record.ref, None, planned.redactor):
            if kinds.group_kind(record.ref) == kinds.NAMESPACE and is_terminating(planned.live):
                reason = await self._what_blocks(record.ref, planned.live)
                self.deferred[record.key] = Deferral(reason, record.memo, is_under_way=True)
            elif not await self._still_waits(record):
                impact = await self._cascades.impact(record.ref, planned.live)
                self.changes[record.key] = await self._change(record, planned, impact)
                if not self._desired.is_cleanup:
                    await self._defer(record, self._stands_for(record, impact))

    async def _change(self, record: Record, planned: Deletion, impact: CascadeImpact) -> Change:
        ref, live = record.ref, planned.live
        loss = "" if self._cluster.is_stateless(ref) else await self._loss(record, live)
        return Change(
            record.key,
            ref,
            Action.DELETE,
            verified=await self._dry_run(planned),
            holds_data=bool(loss),
            loss=loss,
            takes=impact.takes,
            dependents=impact.dependents,
            hold=impact.hold or await self._claims.hold(ref, live),
            note=deletion.waits_for(live) if is_terminating(live) else None,
            lingers=kinds.group_kind(ref) == kinds.NAMESPACE,
            instance=uid(live),
            before=content(live),
        )

    async def _dry_run(self, planned: Deletion) -> bool:
        """Whether the server could check it."""
        try:
            await planned.remote.dry_run.delete(planned.live)
        except ApiError as error:
            # A webhook may only be insisting on an order, which the real deletions might meet.
            in_turn = len(self._desired.remove) > 1 and "admission webhook" in error.message
            if not (error.status in (404, 409) or in_turn or refusals.cannot_dry_run(error)):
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
            return f"{some_of(sorted(set(map(str, users))), 2)} still names it"
        return "gitsync has no record that a commit has its values" if generated is None else ""

    def _stands_for(self, record: Record, impact: CascadeImpact) -> list[Key]:
        """The objects that Pods can name, and that stop working with this deletion."""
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
        """Only accounts that go too: a right that is taken from one that stays ends at once."""
        ref, accounts = record.ref, []
        for key, other in self._deletions.items():
            role, namespace = other.live.get("roleRef") or {}, other.remote.ref.namespace
            grants_it = (role.get("kind"), role.get("name")) == (ref.kind, ref.name)
            if key == record.key or (grants_it and ref.namespace in (None, namespace)):
                accounts += [
                    f"{subject['kind']}/{subject.get('namespace', namespace)}/{subject['name']}"
                    for subject in other.live.get("subjects") or ()
                ]
        return [account for account in accounts if account in self._deletions]

    async def _still_waits(self, record: Record) -> bool:
        """For a deletion that was put off before. It is judged again only when it is due."""
        if DEFERRED not in record.memo or self._desired.is_cleanup:
            return False
        awaits_update = await self._defer(record, record.memo[DEFERRED]["objects"])
        return record.key in self.deferred and not awaits_update

    async def _defer(self, record: Record, objects: list[Key]) -> bool:
        """Puts it off while old Pods use any of these. True if their workload is yet to change."""
        rollouts: list[Key] = value_at(record.memo, (DEFERRED, "rollouts")) or []
        changing: list[Ref] = []
        users: list[Ref] = []
        for key in objects:
            usage = await self._workloads.usage(key.split("/")[1])
            changing += usage.changing.get(key, ())
            # The Pods may not be listed, or a ReplicaSet may be about to make one.
            users += [usage.rolling_out[name] for name in rollouts if name in usage.rolling_out]
            users += usage.old_pods(key)
        if changing or users:
            names = some_of(sorted(set(map(str, changing or users))), 2)
            reason = f"it is deleted once the old Pods that use it are gone ({names})"
            rollouts = sorted({*rollouts, *map(kinds.key_of, changing)})
            memo = record.memo | {DEFERRED: {"objects": objects, "rollouts": rollouts}}
            self.deferred[record.key] = Deferral(reason, memo)
        return bool(changing)

    async def _what_blocks(self, namespace: Ref, live: Document) -> str:
        """In the words of the namespace controller, and by name where an object has finalizers."""
        conditions = value_at(live, ("status", "conditions")) or ()
        causes = [c.get("message") or c["type"] for c in conditions if c["status"] == "True"]
        if causes:
            found, _ = await surveys.in_namespace(self._cluster, namespace.name)
            causes = (
                sorted(
                    f"{ref} has the finalizer {some_of(finalizers)}"
                    for ref, metadata in found
                    if (finalizers := metadata["metadata"].get("finalizers"))
                )
                or causes
            )
        if finalizers := live["metadata"].get("finalizers"):
            causes.append(f"it has the finalizer {some_of(finalizers)}")
        return "it is still terminating" + (f": {some_of(causes, 3)}" if causes else "")
