"""The providers, by target name."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from enum import Enum, auto
from typing import NamedTuple

from gitsync.model.checks import HealthRule, TakesHealthRules
from gitsync.model.cluster import HasFallbackPlace, MayBeConfined
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Provider, Record
from gitsync.model.resource import Ref
from gitsync.model.wording import did_you_mean
from gitsync.system.slots import SLOW_SECONDS, remote_call

_LOCATE_SECONDS = 5
_PROBE_SECONDS = 2


class ProbeResult(Enum):
    """What is learnt of a target by asking it for another target's object."""

    SAME = auto()  # It has that very object, so the two are one place.
    DIFFERENT = auto()
    UNKNOWN = auto()  # Its user may not read the object, or the object is gone.
    UNREACHABLE = auto()


class _Attempt(NamedTuple):
    """One try at locating a target that no pass has used. The times are of `time.monotonic`."""

    task: asyncio.Task[None]
    awaited_until: float
    retry_at: float


class Targets:
    def __init__(
        self, providers: Mapping[str, Provider], health_rules: Callable[[Ref], HealthRule | None]
    ) -> None:
        self.providers = providers
        self.health_rules = health_rules
        self._places: dict[str, str] = {}
        self._addresses: dict[str, str] = {}  # By target: its place, had it no right to read that.
        self._other_names: Mapping[str, Collection[str]] = {}
        self._has_moved = False  # Some target has, since the names were paired.
        self._locating: dict[str, _Attempt] = {}
        self._unreachable: set[str] = set()  # At their last probe.
        for provider in providers.values():
            if isinstance(provider, TakesHealthRules):
                provider.use_health_rules(health_rules)

    def __getitem__(self, name: str) -> Provider:
        if name not in self.providers:
            remedy = did_you_mean(name, self.providers)
            raise GitsyncError(f"gitsync.yaml has no target called {name!r}", remedy=remedy)
        return self.providers[name]

    async def locate(self, names: Iterable[str]) -> dict[str, str]:
        places = {name: await self[name].locate() for name in names}
        for name, place in places.items():
            self._note_place(name, place)
        return places

    def other_names(self, place: str) -> Collection[str]:
        """A cluster has several if only some targets may read its identity. As of `same_place`."""
        return self._other_names.get(place, ())

    async def same_place(self, name: str) -> frozenset[str]:
        """This target, and those known to be other names for it, or for a part of it."""
        own = self[name]
        alike = [other for other, provider in self.providers.items() if _may_meet(own, provider)]
        if attempts := [self._attempt(other) for other in alike if other not in self._places]:
            patience = max(attempt.awaited_until for attempt in attempts) - time.monotonic()
            await asyncio.wait([attempt.task for attempt in attempts], timeout=patience)
        if self._has_moved:
            self._other_names, self._has_moved = self._paired_names(), False
        here = self._places.get(name)
        names = {here, *self.other_names(here)} if here else set()
        return frozenset([name, *(other for other in alike if self._places.get(other) in names)])

    async def possibly_same_place(self, name: str) -> tuple[frozenset[str], frozenset[str]]:
        """The other targets that cannot be told apart from it: those that answer, and the rest.

        A cluster that is known only by its address may have another address. A target that has
        never answered may be anywhere.
        """
        own, same = self[name], await self.same_place(name)
        others = {o for o, provider in self.providers.items() if _may_meet(own, provider)} - same
        located = others & self._places.keys()
        return frozenset(located & self.doubtful_places(name).keys()), frozenset(others - located)

    def doubtful_places(self, name: str) -> dict[str, str]:
        """By target, the places that may be its own under another name. It asks no target."""
        return {
            other: place
            for other, place in self._places.items()
            if place != self._places.get(name) and _may_meet(self[name], self[other])
            if self._is_by_address(name) or self._is_by_address(other)
        }

    def is_same_object(self, name: str, ours: Record, theirs: Record) -> bool:
        provider = self[name]
        return isinstance(provider, HasFallbackPlace) and provider.is_same_object(ours, theirs)

    async def probe(self, other: str, name: str, record: Record) -> ProbeResult:
        """Asks `other` for an object of `name`. One that was unreachable gets less time."""
        own, theirs = self[name], self[other]
        if not (isinstance(own, HasFallbackPlace) and isinstance(theirs, HasFallbackPlace)):
            return ProbeResult.UNKNOWN
        patience = SLOW_SECONDS if other in self._unreachable else _PROBE_SECONDS
        try:
            with remote_call():
                async with asyncio.timeout(patience):
                    is_there = await theirs.has_object(record)
        except (TemporaryError, TimeoutError):
            self._unreachable.add(other)
            return ProbeResult.UNREACHABLE
        except GitsyncError:
            self._unreachable.discard(other)
            return ProbeResult.UNKNOWN
        self._unreachable.discard(other)
        if is_there:
            return ProbeResult.SAME
        with contextlib.suppress(GitsyncError):
            if await own.has_object(record):
                return ProbeResult.DIFFERENT
        return ProbeResult.UNKNOWN

    def _is_by_address(self, name: str) -> bool:
        """Whether its user may not read the place's identity."""
        is_address = self._places.get(name) == self._addresses.get(name)
        return is_address and isinstance(self[name], HasFallbackPlace)

    def _note_place(self, name: str, place: str) -> None:
        provider = self[name]
        address = provider.fallback_place() if isinstance(provider, HasFallbackPlace) else place
        if (self._places.get(name), self._addresses.get(name)) != (place, address):
            self._places[name], self._addresses[name], self._has_moved = place, address, True

    def _paired_names(self) -> dict[str, set[str]]:
        """Not where several clusters share an address, as behind some proxies."""
        behind: dict[str, set[str]] = {}
        for name, address in self._addresses.items():
            behind.setdefault(address, set()).add(self._places[name])
        by_identity: dict[str, set[str]] = {}
        for address, places in behind.items():
            if address in places and len(places) == 2:
                [identity] = places - {address}
                by_identity.setdefault(identity, set()).update(places)
        return {name: names - {name} for names in by_identity.values() for name in names}

    def _attempt(self, name: str) -> _Attempt:
        """The last one, or a new one if that is due. A retry is awaited only briefly.

        A target that is down must not slow the others. Once it is back it must be known, or what
        moves to it would be deleted.
        """
        last, now = self._locating.get(name), time.monotonic()
        if last is None or (last.task.done() and now >= last.retry_at):
            task = asyncio.create_task(self._try_to_locate(name))
            patience = SLOW_SECONDS if last else _LOCATE_SECONDS
            self._locating[name] = _Attempt(task, now + patience, now + _LOCATE_SECONDS)
        return self._locating[name]

    async def _try_to_locate(self, name: str) -> None:
        with contextlib.suppress(GitsyncError, TimeoutError):
            async with asyncio.timeout(_LOCATE_SECONDS):
                await self.locate([name])


def _may_meet(first: Provider, second: Provider) -> bool:
    """Whether they could hold the same resource. Targets that share no namespace cannot."""
    if type(first) is not type(second):
        return False
    ours, theirs = (
        provider.confined_to() if isinstance(provider, MayBeConfined) else None
        for provider in (first, second)
    )
    return ours is None or theirs is None or not set(ours).isdisjoint(theirs)
