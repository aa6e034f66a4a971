"""What all stacks of one target share, and which cluster is behind its address."""

import hashlib
import time
from dataclasses import replace

from gitsync.model.provider import Context
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import marks
from gitsync.providers.kubernetes.cache import Cache
from gitsync.providers.kubernetes.client import ApiError, Client
from gitsync.providers.kubernetes.concurrency import ANY_TIME, Batches, SharedRead
from gitsync.providers.kubernetes.discovery import Discovery
from gitsync.providers.kubernetes.kinds import Kind, group_kind
from gitsync.providers.kubernetes.login import Authenticator
from gitsync.providers.kubernetes.object_client import ObjectClient
from gitsync.providers.kubernetes.read_only import LocalComparisons
from gitsync.providers.kubernetes.settings import KubernetesSettings


class Cluster:
    def __init__(self, settings: KubernetesSettings, context: Context) -> None:
        authenticator = Authenticator(settings)
        self.settings = settings
        self.store = marks.store_label(context.store_id)
        self.client = Client(authenticator, context.target)
        self.location = Location(self.client, authenticator)
        self.discovery = Discovery(self.client)
        self.batches = Batches()
        self.local_comparisons = LocalComparisons(self.client)
        self.context = context
        self.cache = self._new_cache()

    def plan_as(self, store: str) -> None:
        """Takes another store's marks as its own. Nothing may be watched yet."""
        self.context, self.store = replace(self.context, store_id=store), store
        health_rules, self.cache = self.cache.health_rules, self._new_cache()
        self.cache.health_rules = health_rules

    def is_stateless(self, ref: Ref) -> bool:
        """Whether the target's `stateless` names it, as `Kind` or as `Kind.group`."""
        return any(map(self.context.is_stateless, (ref.kind, group_kind(ref))))

    def remote(self, kind: Kind, ref: Ref) -> ObjectClient:
        return ObjectClient(self.client, kind, ref)

    async def look_up(self, ref: Ref, since: float) -> tuple[ObjectClient, Document] | None:
        """Reads the object in whichever version is served. None means that it is absent."""
        try:
            return await self._look_up(ref, since)
        except ApiError as error:
            if error.status != 404:
                raise
        await self.discovery.refresh(time.monotonic())  # That version is served no more.
        return await self._look_up(ref, since)

    async def reset(self) -> None:
        """Drops all that was cached, after another cluster has replaced this one."""
        self.discovery = Discovery(self.client)
        await self.cache.close()

    async def close(self) -> None:
        await self.cache.close()
        await self.client.close()

    def _new_cache(self) -> Cache:
        confined = self.settings.namespaces is not None
        return Cache(self.client, self.store, self.context.digest, confined=confined)

    async def _look_up(self, ref: Ref, since: float) -> tuple[ObjectClient, Document] | None:
        kind = await self.discovery.find_any_version(ref, since)
        if kind is None:
            return None
        remote = self.remote(kind, ref)
        live = await remote.read()
        return (remote, live) if live else None


class Location:
    """The cluster's identity: the UID of kube-system, or else its URL and authority."""

    def __init__(self, client: Client, authenticator: Authenticator) -> None:
        self._client = client
        self._authenticator = authenticator
        self._shared = SharedRead(self._read)
        self._name = self.by_address = ""

    async def name(self, since: float = ANY_TIME) -> str:
        """The identity, which is read again after every lost connection."""
        await self._authenticator.login()
        changed_at = self._authenticator.changed_at
        await self._shared.since(max(since, self._client.interrupted_at, changed_at))
        return self._name

    async def _read(self) -> None:
        login = await self._authenticator.login()
        authority = hashlib.sha256(login.authority.strip()).hexdigest()[:16]
        self.by_address = f"kubernetes:{login.server}#{authority}"
        try:
            system = await self._client.request("GET", "/api/v1/namespaces/kube-system")
        except ApiError as error:
            if error.status != 403 or "cannot impersonate" in error.message:
                raise
            if self._name.startswith("kubernetes:uid:"):
                raise  # A server that is starting refuses even those who have the right.
            self._name = self.by_address
        else:
            self._name = f"kubernetes:uid:{system['metadata']['uid']}"
