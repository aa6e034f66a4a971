"""What all stacks of one target share."""

import time

from gitsync.model.provider import Context
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes import marks
from gitsync.providers.kubernetes.batches import Batches
from gitsync.providers.kubernetes.cache import Cache
from gitsync.providers.kubernetes.client import ApiError, Client
from gitsync.providers.kubernetes.discovery import Discovery
from gitsync.providers.kubernetes.kinds import Kind, group_kind
from gitsync.providers.kubernetes.location import Location
from gitsync.providers.kubernetes.login import Authenticator
from gitsync.providers.kubernetes.objects import Remote
from gitsync.providers.kubernetes.settings import KubernetesSettings


class Cluster:
    def __init__(self, settings: KubernetesSettings, context: Context) -> None:
        authenticator = Authenticator(settings)
        self.settings = settings
        self.store = marks.store_label(context.store_id)
        self.client = Client(authenticator, context.target)
        self.location = Location(self.client, authenticator)
        self.discovery = Discovery(self.client)
        confined = settings.namespaces is not None
        self.cache = Cache(self.client, self.store, context.digest, confined=confined)
        self.batches = Batches()
        self.context = context

    def is_stateless(self, ref: Ref) -> bool:
        """Whether the target's `stateless` names it, as `Kind` or as `Kind.group`."""
        return any(map(self.context.is_stateless, (ref.kind, group_kind(ref))))

    def remote(self, kind: Kind, ref: Ref) -> Remote:
        return Remote(self.client, kind, ref)

    async def look_up(self, ref: Ref, since: float) -> tuple[Remote, Document] | None:
        """The object in whichever version is served. None only if it certainly is not there."""
        try:
            return await self._look_up(ref, since)
        except ApiError as error:
            if error.status != 404:
                raise
        await self.discovery.refresh(time.monotonic())  # That version is served no more.
        return await self._look_up(ref, since)

    async def start_over(self) -> None:
        """Drop what was learnt from a cluster that another has replaced."""
        self.discovery = Discovery(self.client)
        await self.cache.close()

    async def close(self) -> None:
        await self.cache.close()
        await self.client.close()

    async def _look_up(self, ref: Ref, since: float) -> tuple[Remote, Document] | None:
        kind = await self.discovery.find_any_version(ref, since)
        if kind is None:
            return None
        remote = self.remote(kind, ref)
        live = await remote.read()
        return (remote, live) if live else None
