"""The provider for `type: kubernetes`."""

import re
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Mapping, Sequence

from gitsync.model.accounts import ClusterDescription
from gitsync.model.change import Key
from gitsync.model.checks import HealthRule
from gitsync.model.cluster import Capabilities
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forecast import Forecast, ForecastRequest
from gitsync.model.inspection import LiveNode, LogLine, LogRequest
from gitsync.model.marked import Marked
from gitsync.model.provider import (
    Access,
    Condition,
    Context,
    Desired,
    Health,
    Identity,
    Journal,
    Listener,
    Record,
    Scope,
    Step,
)
from gitsync.model.resource import Document, Ref, Resource
from gitsync.providers.kubernetes import errors, expiry, kinds, listing
from gitsync.providers.kubernetes.applying import StepApplier
from gitsync.providers.kubernetes.browsing import ClusterBrowser
from gitsync.providers.kubernetes.causes.tracker import CauseTracker, Reading
from gitsync.providers.kubernetes.client import Unreachable
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.concurrency import ANY_TIME
from gitsync.providers.kubernetes.forecast import ClusterForecaster
from gitsync.providers.kubernetes.health import HEALTHY
from gitsync.providers.kubernetes.health.storage import StorageClasses
from gitsync.providers.kubernetes.importing import ClusterImporter
from gitsync.providers.kubernetes.kubeconfig import load_profile
from gitsync.providers.kubernetes.logs import PodLogs
from gitsync.providers.kubernetes.lookups import Lookups
from gitsync.providers.kubernetes.manifest import IMPLIED
from gitsync.providers.kubernetes.planning import ObjectPlanner
from gitsync.providers.kubernetes.redaction import Redactor
from gitsync.providers.kubernetes.settings import KubernetesSettings
from gitsync.providers.kubernetes.trees import LiveTrees
from gitsync.providers.kubernetes.validation import identify, require_allowed

_UNWATCHED_HEALTH_AGE = 0.5
_MISSING = Condition(Health.DEGRADED, "it is missing, or has lost gitsync's label")


class KubernetesProvider:
    Settings = KubernetesSettings
    logs_are_local = False

    def __init__(self, settings: KubernetesSettings, context: Context) -> None:
        self._cluster = Cluster(settings, context)
        self._causes = CauseTracker(self._cluster)
        self._forecaster = ClusterForecaster(self._cluster)
        self._lookups = Lookups(self._cluster)
        self._storage_classes = StorageClasses(self._cluster.client)
        self._under_accounts: list[KubernetesProvider] = []
        self._where = f"target {context.target}"
        self._declared: dict[str, set[Key]] = defaultdict(set)
        self._first_location = self._location = ""
        self._planned_at: dict[str, str] = {}
        self._watched: set[str] = set()  # The stacks whose last health came from watches alone.

    def serves(self, resource: Resource) -> bool:
        return resource.ref.group.rpartition(".")[2] != "gitsync"

    async def locate(self) -> str:
        return await self._locate(ANY_TIME)

    def fallback_place(self) -> str:
        return self._cluster.location.by_address

    def is_same_object(self, first: Record, second: Record) -> bool:
        return "uid" in first.memo and first.memo["uid"] == second.memo.get("uid")

    async def has_object(self, record: Record) -> bool:
        live = await self.read(Scope(""), record)
        return live is not None and live["metadata"]["uid"] == record.memo.get("uid", "")

    async def identify(
        self, resources: Sequence[Resource], scope: Scope, access: Access
    ) -> Sequence[Identity]:
        identities = await identify(self._cluster, resources, scope, access)
        if access is not Access.OFFLINE:
            self._declared[scope.stack].update(identity.key for identity in identities)
        return identities

    async def plan(self, desired: Desired, owned: Mapping[Key, Record], access: Access) -> Step:
        stack = desired.scope.stack
        unwatched = ANY_TIME if self._cluster.cache.listener else time.monotonic()
        location = await self._locate(desired.fresh_since or unwatched)
        # The pass may have called `locate` before the change was noticed. The next one has not.
        expected = self._planned_at.get(stack, self._first_location)
        self._planned_at[stack] = location
        if location != expected:
            raise TemporaryError("another cluster now answers at its address", where=self._where)
        planning = ObjectPlanner(self._cluster, desired, owned, access, location)
        return await planning.run(self._declared[stack])

    async def forecast(self, request: ForecastRequest, forecast: Forecast) -> None:
        await self._forecaster.run(request, forecast)

    async def apply(self, step: Step, journal: Journal) -> None:
        if step.changes:
            await StepApplier(self._cluster, step.payload, journal).run(step.changes)
            self._causes.note_write(step.payload.stack)

    async def close(self) -> None:
        for provider in self._under_accounts:
            await provider.close()
        await self._causes.close()
        await self._cluster.close()

    def describe(self) -> ClusterDescription:
        settings = self._cluster.settings
        try:
            server = load_profile(settings.kubeconfig, settings.context).cluster.text("server")
        except GitsyncError:
            server = ""  # As where `validate` runs. Its aliases still name it.
        return ClusterDescription(server, settings.aliases, settings.labels, settings.annotations)

    def as_account(self, account: str) -> "KubernetesProvider":
        cluster, user = self._cluster, f"system:serviceaccount:{account}"
        if not re.fullmatch(r"[a-z0-9-]+:[a-z0-9.-]+", account):
            raise GitsyncError("that is not the name of a service account", remedy="Correct it.")
        if cluster.settings.impersonate not in (None, user):
            cause = f"{self._where} runs as {cluster.settings.impersonate}, and not as {account}"
            raise GitsyncError(cause, remedy="Use that account, or a target without `impersonate`.")
        settings = cluster.settings.model_copy(update={"impersonate": user})
        provider = KubernetesProvider(settings, cluster.context)
        provider._cluster.location = cluster.location  # The account may not be able to read it.
        provider._cluster.cache.listener = cluster.cache.listener
        provider._cluster.cache.health_rules = cluster.cache.health_rules
        self._under_accounts.append(provider)
        return provider

    async def health(self, scope: Scope, records: Sequence[Record]) -> Mapping[Key, Condition]:
        await self._cluster.cache.catch_up()
        since = time.monotonic() - _UNWATCHED_HEALTH_AGE
        conditions: dict[Key, Condition] = {}
        failures: dict[object, Condition] = {}
        watched: set[Key] = set()
        readings: dict[Key, Reading] = {}
        self._watched.discard(scope.stack)
        for record in records:
            listing = (record.ref.api_version, record.ref.kind, record.ref.namespace)
            try:
                conditions[record.key] = failures.get(listing) or await self._health(
                    scope, record, since, watched, readings
                )
            except GitsyncError as error:
                unknown = Condition(Health.UNKNOWN, str(error))
                if isinstance(error, Unreachable):
                    return {record.key: unknown for record in records}
                conditions[record.key] = failures[listing] = unknown
        if len(watched) == len(records):
            self._watched.add(scope.stack)
        return conditions | await self._causes.explain(scope, readings)

    def watches_health(self, stack: str) -> bool:
        return stack in self._watched

    async def read(self, scope: Scope, record: Record) -> Document | None:
        require_allowed(self._cluster.settings, record.ref, None)
        redactor = Redactor(record.ref, None, record.memo.get("secret", ()))
        with errors.explained(record.ref, None, redactor):
            found = await self._cluster.look_up(record.ref, time.monotonic())
        if found is None:
            return None
        live = found[1]
        redactor.learn(live)
        live["metadata"].pop("managedFields", None)
        return live

    async def live_trees(self, scope: Scope, records: Sequence[Record]) -> Mapping[Key, LiveNode]:
        return await LiveTrees(self._cluster, scope).of(records)

    def logs(self, scope: Scope, record: Record, request: LogRequest) -> AsyncGenerator[LogLine]:
        return PodLogs(self._cluster, scope, record, request).lines()

    async def discover(self, scope: Scope, selectors: Sequence[str]) -> Sequence[Resource]:
        return await ClusterImporter(self._cluster, scope.namespace).run(selectors)

    async def capabilities(self, since: float) -> Capabilities:
        return await self._lookups.capabilities(since)

    async def look_up(self, ref: Ref, labels: str = "") -> Document | None:
        return await self._lookups.look_up(ref, labels)

    def confined_to(self) -> Collection[str] | None:
        return self._cluster.settings.namespaces

    def is_watched(self, ref: Ref) -> bool:
        return self._cluster.cache.has(ref)

    async def marked(self, namespaces: Collection[str]) -> tuple[Sequence[Marked], str | None]:
        return await listing.applied_by_gitsync(self._cluster, namespaces)

    def plan_as(self, store: str) -> None:
        for provider in (self, *self._under_accounts):
            provider._cluster.plan_as(store)

    def watch(self, listener: Listener) -> None:
        self._cluster.cache.listener = listener

    async def stop_watching(self) -> None:
        self._watched.clear()
        self._cluster.cache.subscriptions.clear()
        causes, self._causes = self._causes, CauseTracker(self._cluster)
        await self._cluster.cache.close()
        await causes.close()

    def browser(self) -> ClusterBrowser:
        return ClusterBrowser(self._cluster)

    def use_health_rules(self, rule_for: Callable[[Ref], HealthRule | None]) -> None:
        self._cluster.cache.health_rules = rule_for

    def namespace_resource(self, name: str) -> Resource:
        body = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        return Resource(body, IMPLIED)

    def supplies(self, resource: Resource) -> str | None:
        match kinds.group_kind(resource.ref):
            case kinds.NAMESPACE:
                return kinds.namespace_key(resource.ref.name)
            case kinds.CRD:
                return next((kind.group_kind for kind in kinds.defined_by(resource.body)), None)
        return None

    async def _locate(self, since: float) -> str:
        location = await self._cluster.location.name(since)
        former, self._location = self._location, location
        self._first_location = self._first_location or location
        if former not in ("", location):
            self._storage_classes = StorageClasses(self._cluster.client)
            await self._cluster.reset()
        return location

    async def _health(
        self,
        scope: Scope,
        record: Record,
        since: float,
        watched: set[Key],
        readings: dict[Key, Reading],
    ) -> Condition:
        cache = self._cluster.cache
        require_allowed(self._cluster.settings, record.ref, None)
        kind = await self._cluster.discovery.find_any_version(record.ref, since)
        if kind is None:
            return _MISSING
        if scope.fresh_since:
            await cache.informer(
                kind, record.ref, scope.fresh_since, unwatched_since=since, follow=True
            )
        informer = await cache.informer(kind, record.ref, None, unwatched_since=since, follow=True)
        if record.confirmed and cache.hook_succeeded(record.key, record.memo.get("uid")):
            return HEALTHY
        summary = informer.summaries.get(record.key)
        if summary and summary.run_token:  # After a restart, a running hook is not planned again.
            cache.subscribe(record.key, scope.stack, kind, is_hook=True, whole=False)
        subscription = cache.subscriptions.get(record.key)
        if (
            informer.is_current
            and subscription
            and (subscription.stack, subscription.kind) == (scope.stack, kind)
        ):
            watched.add(record.key)
        if summary is None:
            return await expiry.condition_if_expired(self._cluster, record) or _MISSING
        by_class = None
        if summary.storage_class is not None:
            by_class = await self._storage_classes.condition_of_claim(
                summary.storage_class, self._declared[scope.stack], since
            )
            if by_class and not by_class.is_ready:
                watched.discard(record.key)  # No watch tells when a missing class appears.
        readings[record.key] = Reading(kind, record.ref, summary, by_class or summary.condition)
        return readings[record.key].condition
