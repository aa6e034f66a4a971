"""What the registries offer. Updates that name the same image or repository share one listing."""

import asyncio
import re
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Literal

import httpx

from gitsync.config.schema import Config
from gitsync.config.updates import UpdateSettings
from gitsync.model.errors import GitsyncError, NotFetched, TemporaryError
from gitsync.model.images import Image
from gitsync.registry import oci
from gitsync.registry.hosts import Hosts, TooManyRequests, shown
from gitsync.render.helm.registries import ChartListing, ChartRequest, list_charts
from gitsync.system.backoff import Backoff
from gitsync.system.slots import Slots, in_thread, remote_call
from gitsync.updates.order import Order

_PAGE_SIZE = 1000  # The most that Amazon's registry takes.
_REQUESTS_A_HOST = 4
_LIMIT_BACKOFF = Backoff(first=60.0, longest=3600.0)  # Where a host does not say how long.
# What a registry lists goes into files, commits and pull requests.
_USABLE = re.compile(r"\w[\w.+-]{0,127}", re.ASCII)


@dataclass(frozen=True)
class Watched:
    """What one listing covers."""

    kind: Literal["tags", "digest", "oci chart", "index"]
    host: str
    path: str  # An image's within its registry, or a chart repository's URL.
    name: str = ""  # The tag of a digest, or a chart in an OCI registry.

    @classmethod
    def of(cls, update: UpdateSettings) -> "Watched":
        if image := Image.parse(update.image or ""):
            kind: Literal["tags", "digest"] = "digest" if update.tag else "tags"
            return cls(kind, update.host, image.repository, update.tag or "")
        url = (update.repository or "").rstrip("/")
        if url.startswith("oci://"):
            return cls("oci chart", update.host, url, update.chart or "")
        return cls("index", update.host, url)


@dataclass
class Listing:
    began: float  # In time.monotonic().
    error: GitsyncError | None = None
    tags: list[str] = field(default_factory=list)
    charts: ChartListing | None = None
    digests: dict[str, str] = field(default_factory=dict)  # By tag, of those that were asked for.
    newest: dict[tuple[str, Order, str], str | None] = field(default_factory=dict)


@dataclass
class _Host:
    slots: Slots = field(default_factory=lambda: Slots(_REQUESTS_A_HOST, _REQUESTS_A_HOST))
    limit: GitsyncError | None = None
    limited_until: float = 0.0
    limits_in_a_row: int = 0


class Listings:
    def __init__(self, config: Config) -> None:
        self.counts: Counter[str] = Counter(dict.fromkeys(("ok", "failed", "limited"), 0))
        self.known: dict[Watched, Listing] = {}
        self._images = oci.image_hosts(config.image_hosts)
        self._charts = Hosts(config.chart_hosts, anonymous=False)
        self._hosts: dict[str, _Host] = defaultdict(_Host)
        self._locks: dict[Watched, asyncio.Lock] = defaultdict(asyncio.Lock)

    def limited_for(self, host: str) -> float:
        """For how many more seconds the host is not asked."""
        return max(0.0, self._hosts[host].limited_until - time.monotonic())

    async def get(self, watched: Watched, since: float = 0.0) -> Listing:
        """A listing that began no earlier than `since`. A failure is in its `error`."""
        known = self.known.get(watched)
        if known is None or known.began < since:
            with remote_call():
                async with self._locks[watched], self._hosts[watched.host].slots.hold():
                    known = self.known.get(watched)
                    if known is None or known.began < since:
                        known = self.known[watched] = await self._listing(watched, known)
        return known

    async def newest(self, update: UpdateSettings, like: str) -> str:
        """The tag or version that the update takes, by the last listing."""
        listing = await self._good(Watched.of(update))
        if update.tag:
            return update.tag
        order, tags = Order.of(update), listing.tags
        if listing.charts:
            tags = list(
                listing.charts.of(ChartRequest(update.repository or "", update.subject, ""))
            )
        if (key := (update.subject, order, like)) not in listing.newest:
            usable = filter(_USABLE.fullmatch, tags)
            listing.newest[key] = await in_thread(order.newest, usable, like)
        if (newest := listing.newest[key]) is None:
            cause = f"none of the {len(tags):,} versions of {update.subject} fits {order}"
            raise GitsyncError(cause, remedy="Check its name, and `semver` or `pattern`.")
        return newest

    async def digest(self, update: UpdateSettings, tag: str) -> str:
        """The digest of an image's tag. The registry is asked at most once for each listing."""
        watched = Watched.of(update)
        listing = await self._good(watched)
        with remote_call():
            async with self._locks[watched]:
                if tag not in listing.digests:
                    self._require_unlimited(watched.host)
                    try:
                        url = self._url(watched)
                        listing.digests[tag] = await oci.digest_of(self._images, url, tag)
                    except TooManyRequests as error:
                        self._note_limit(watched.host, error)
                        raise
        return listing.digests[tag]

    async def _good(self, watched: Watched) -> Listing:
        listing = await self.get(watched)
        if error := listing.error:
            raise Unlisted(error.cause, where=error.where, remedy=error.remedy)
        return listing

    async def _listing(self, watched: Watched, known: Listing | None) -> Listing:
        listing, host = Listing(time.monotonic()), self._hosts[watched.host]
        listing.charts = known.charts if known else None
        if self.limited_for(watched.host):
            listing.error = host.limit
            return listing
        try:
            await self._fill(listing, watched)
        except TooManyRequests as error:
            listing.error = self._note_limit(watched.host, error)
            self.counts["limited"] += 1
        except GitsyncError as error:
            listing.error = error
            self.counts["failed"] += 1
        else:
            host.limits_in_a_row = 0
            self.counts["ok"] += 1
        return listing

    async def _fill(self, listing: Listing, watched: Watched) -> None:
        if watched.kind in ("oci chart", "index"):
            request = ChartRequest(watched.path, watched.name, "")
            listing.charts = await list_charts(self._charts, request, listing.charts)
            return
        url = self._url(watched)
        if watched.kind == "digest":
            listing.digests[watched.name] = await oci.digest_of(self._images, url, watched.name)
            return
        try:
            tags = await oci.tags(self._images, url, _PAGE_SIZE)
        except (ValueError, LookupError, TypeError, RecursionError):
            cause = f"{shown(url)} does not list tags as a registry does"
            raise TemporaryError(cause, remedy="Check the image's name.") from None
        listing.tags = [tag for tag in tags if isinstance(tag, str)]

    def _url(self, watched: Watched) -> httpx.URL:
        if url := oci.repository_url(self._images, Image(watched.host, watched.path, "")):
            return url
        raise NotFetched(f"the host {watched.host} is not in `image_hosts`")

    def _require_unlimited(self, host: str) -> None:
        if self.limited_for(host) and (limit := self._hosts[host].limit):
            raise Unlisted(limit.cause, remedy=limit.remedy)

    def _note_limit(self, name: str, error: TooManyRequests) -> GitsyncError:
        """A limit is the host's, so none of its images is asked for until it has passed."""
        host = self._hosts[name]
        host.limits_in_a_row += not self.limited_for(name)  # Requests in flight share one.
        wait = _LIMIT_BACKOFF.delay(host.limits_in_a_row or 1) if error.wait is None else error.wait
        wait = min(max(wait, 1.0), _LIMIT_BACKOFF.longest)
        host.limited_until = max(host.limited_until, time.monotonic() + wait)
        host.limit = TemporaryError(f"{name} limits requests", remedy="It is asked again later.")
        return host.limit


class Unlisted(GitsyncError):
    """An update has no listing to go by. That is reported for the registry, and not for each."""
