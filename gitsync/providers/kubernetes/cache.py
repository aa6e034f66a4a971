"""What all stacks know of the live objects, and who to tell when it changes."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gitsync.model.change import Key
from gitsync.model.checks import HealthRule
from gitsync.model.provider import Health, Listener
from gitsync.model.resource import Document, Ref
from gitsync.providers.kubernetes.client import ApiError, Client
from gitsync.providers.kubernetes.feed import Extent, Feed
from gitsync.providers.kubernetes.kinds import Kind, key_of
from gitsync.providers.kubernetes.summary import Summary, summarize, version_of

_RETRY_FORBIDDEN_AFTER = 300


@dataclass(slots=True)
class Interest:
    """A stack's wish to hear about one object."""

    stack: str
    kind: Kind  # Another version's watch sees the object too, in a form that does not compare.
    is_hook: bool = False  # It may change and vanish without that being drift.
    whole: bool = False  # As in Summary.memo.
    writing: bool = False
    succeeded: str = ""  # The UID of a hook's run, which its TTL may clean up at once.
    last_seen: Summary | None = None  # As it was when the watch saw it deleted.


class Cache:
    def __init__(
        self, client: Client, store: str, digest: Callable[[bytes], str], *, confined: bool
    ) -> None:
        self.listener: Listener | None = None
        self.health_rules: Callable[[Ref], HealthRule | None] = lambda _ref: None
        self.interests: dict[Key, Interest] = {}
        self._client = client
        self._store = store
        self._digest = digest
        self._confined = confined
        self._feeds: dict[Extent, Feed] = {}
        self._forbidden_until: dict[Extent, float] = {}

    async def feed(
        self, kind: Kind, ref: Ref, since: float | None, *, unwatched_since: float, follow: bool
    ) -> Feed:
        """The widest feed with this object that RBAC allows, up to date."""
        *wider, narrowest = self._extents(kind, ref)
        for extent in wider:
            if self._is_allowed(extent):
                feed = self._feed(extent)
                try:
                    await feed.refresh(since, unwatched_since=unwatched_since)
                except ApiError as error:
                    if error.status != 403:
                        raise
                    self._forbidden_until[extent] = time.monotonic() + _RETRY_FORBIDDEN_AFTER
                    continue
                if follow and self.listener:
                    feed.follow(listed=True)
                return feed
        feed = self._feed(narrowest)
        await feed.refresh(since, unwatched_since=unwatched_since)
        return feed

    def report_to(self, key: Key, stack: str, kind: Kind, *, is_hook: bool, whole: bool) -> None:
        interest = self.interests.setdefault(key, Interest(stack, kind))
        interest.stack, interest.kind = stack, kind
        interest.is_hook, interest.whole = is_hook, whole

    def forget(self, key: Key, stack: str) -> None:
        if key in self.interests and self.interests[key].stack == stack:
            del self.interests[key]

    def hook_succeeded(self, key: Key, uid: object) -> bool:
        interest = self.interests.get(key)
        return interest is not None and interest.is_hook and interest.succeeded == uid

    def last_seen(self, key: Key) -> Summary | None:
        interest = self.interests.get(key)
        return interest.last_seen if interest else None

    def deleted(self, key: Key, last: Summary) -> None:
        if interest := self.interests.get(key):
            interest.last_seen = last

    @contextlib.contextmanager
    def writing(self, kind: Kind, key: Key) -> Iterator[None]:
        """The watch may tell of our write before the reply does. End with `wrote`."""
        interest = self.interests.get(key) or Interest("", kind)
        interest.writing = True
        try:
            yield
        finally:
            interest.writing = False

    def wrote(self, kind: Kind, live: Document) -> Summary:
        """Take in the reply to our own write, so that no answer is older than it."""
        ref = kind.ref(live)
        key = key_of(ref)
        extents = self._extents(kind, ref)
        widest = self._feed(next(filter(self._is_allowed, extents), extents[-1]))
        summary = widest.echo(key, live) or self.summarize(kind, live)
        for feed in filter(None, map(self._feeds.get, extents)):
            feed.record(key, summary.version, summary)
            feed.expect_write(live)
        if self.listener:
            widest.follow(listed=False)
        if interest := self.interests.get(key):
            interest.whole = interest.writing = False
            # Someone may have changed it again already.
            self.changed(kind, key, summary, widest.summaries.get(key))
        return summary

    def expect_deletion(self, kind: Kind, live: Document) -> None:
        ref = kind.ref(live)
        for feed in filter(None, map(self._feeds.get, self._extents(kind, ref))):
            feed.expect_deletion(key_of(ref), version_of(live))

    async def catch_up(self) -> None:
        """Wait for the watches to echo our writes. If one is silent, none of them is trusted."""
        behind = [feed for feed in self._feeds.values() if feed.is_behind]
        if behind and not all(await asyncio.gather(*(feed.catch_up() for feed in behind))):
            for feed in self._feeds.values():
                feed.reopen()

    async def close(self) -> None:
        self._forbidden_until.clear()
        feeds, self._feeds = self._feeds, {}
        await asyncio.gather(*(feed.close() for feed in feeds.values()))

    def summarize(self, kind: Kind, live: Document) -> Summary:
        return summarize(kind, live, self._digest, self.health_rules(kind.ref(live)))

    def changed(self, kind: Kind, key: Key, old: Summary | None, new: Summary | None) -> None:
        interest = self.interests.get(key)
        if interest is None or interest.kind != kind or old is new:
            return
        if interest.is_hook and new and new.condition.health is Health.HEALTHY:
            interest.succeeded = new.uid
        if self.listener is None or interest.writing:
            return
        unchanged = old and new and new.matches(old.memo(whole=interest.whole))
        # Only a plan can store how a run has ended, which must be known after a restart.
        has_ended = old and new and new.run and new.run.ended and old.run != new.run
        if (has_ended or not unchanged) and not interest.is_hook:
            self.listener.drifted(interest.stack)
        if not (old and new and old.assessment == new.assessment):
            self.listener.health_changed(interest.stack)

    def contact_changed(self, feed: Feed) -> None:
        if feed.is_current:
            self._forbidden_until.pop(feed.extent, None)
        if self.listener:
            interests = filter(None, map(self.interests.get, feed.summaries))
            for stack in {interest.stack for interest in interests}:
                self.listener.health_changed(stack)

    def _extents(self, kind: Kind, ref: Ref) -> list[Extent]:
        """Widest first."""
        extents = []
        if "list" in kind.verbs:
            extents += [] if self._confined else [Extent(kind)]
            extents += [Extent(kind, ref.namespace)] if ref.namespace else []
        return [*extents, Extent(kind, ref.namespace, ref.name)]

    def _is_allowed(self, extent: Extent) -> bool:
        return self._forbidden_until.get(extent, 0) <= time.monotonic()

    def _feed(self, extent: Extent) -> Feed:
        if extent not in self._feeds:
            self._feeds[extent] = Feed(self._client, extent, self._store, self)
        return self._feeds[extent]
