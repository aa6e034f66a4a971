"""The providers, by target name."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping

from gitsync.model.checks import HealthRule, TakesHealthRules
from gitsync.model.cluster import HasFallbackPlace, MayBeConfined
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Provider
from gitsync.model.resource import Ref
from gitsync.model.wording import did_you_mean

_LOCATE_SECONDS = 5


class Targets:
    def __init__(
        self, providers: Mapping[str, Provider], health_rules: Callable[[Ref], HealthRule | None]
    ) -> None:
        self.providers = providers
        self.health_rules = health_rules
        # Both ways. A cluster has two names if only some of its targets may read its identity.
        self.other_names: dict[str, str] = {}
        self._places: dict[str, str] = {}
        self._by_address: dict[str, set[str]] = {}  # The places that were found at each.
        self._locating: dict[str, asyncio.Task[None]] = {}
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
            if self._places.get(name) != place:
                self._note_place(name, place)
        return places

    async def same_place(self, name: str) -> frozenset[str]:
        """This target, and those known to be other names for it, or for a part of it."""
        own = self[name]
        alike = [other for other, provider in self.providers.items() if _may_meet(own, provider)]
        for other in alike:
            if other not in self._places and other not in self._locating:
                self._locating[other] = asyncio.create_task(self._try_to_locate(other))
        await asyncio.shield(asyncio.gather(*self._locating.values()))
        here = self._places.get(name)
        names = {here, self.other_names.get(here, here)} if here else set()
        return frozenset([name, *(other for other in alike if self._places.get(other) in names)])

    def _note_place(self, name: str, place: str) -> None:
        self._places[name] = place
        if not isinstance(provider := self[name], HasFallbackPlace):
            return
        address = provider.fallback_place()
        behind = self._by_address.setdefault(address, set())
        behind.add(place)
        for known in behind:
            self.other_names.pop(known, None)
        # Not where several clusters share an address, as behind some proxies.
        if address in behind and len(behind) == 2:
            first, second = behind
            self.other_names |= {first: second, second: first}

    async def _try_to_locate(self, name: str) -> None:
        """Once, and briefly: a target that is down must not slow the others."""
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
