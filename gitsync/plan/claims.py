"""What all the stacks on a target declare. Moves, conflicts and deletions are judged by it."""

import asyncio
import math
import time
from collections import defaultdict
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gitsync.discovery.desired import DesiredStack, DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model.change import Key
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Access
from gitsync.plan.declarations import Declarations
from gitsync.plan.targets import Targets

_RETRY_SECONDS = 1.0


@dataclass
class Claims:
    declaring: dict[Key, list[str]] = field(default_factory=lambda: defaultdict(list))
    broken: list[str] = field(default_factory=list)  # Nobody knows what these declare.
    good_until: float = math.inf

    def others(self, key: Key, stack: str) -> list[str]:
        return [name for name in self.declaring.get(key, ()) if name != stack]


@dataclass
class _Survey:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    claims: Claims | None = None
    renders_dropped: int = 0


class ClaimsCache:
    """Builds the claims once for a desired state, however many stacks ask."""

    def __init__(self, targets: Targets, renders: RenderCache, declarations: Declarations) -> None:
        self._targets = targets
        self._renders = renders
        self._declarations = declarations
        self._kept: WeakKeyDictionary[DesiredState, dict[object, _Survey]] = WeakKeyDictionary()

    async def claims(self, desired_state: DesiredState, target: str, access: Access) -> Claims:
        offline = access is Access.OFFLINE
        names = frozenset([target]) if offline else await self._targets.same_place(target)
        survey = self._kept.setdefault(desired_state, {}).setdefault((names, access), _Survey())
        async with survey.lock:
            is_outdated = survey.renders_dropped != self._renders.dropped
            if survey.claims is None or is_outdated or survey.claims.good_until < time.monotonic():
                survey.renders_dropped = self._renders.dropped
                claims = Claims()
                peers = [
                    w for w in desired_state.stacks.values() if names & set(w.stack.settings.target)
                ]
                await asyncio.gather(*(self._add(claims, peer, names, access) for peer in peers))
                claims.broken.sort()
                survey.claims = claims
            return survey.claims

    async def _add(
        self, claims: Claims, peer: DesiredStack, targets: frozenset[str], access: Access
    ) -> None:
        try:
            rendered = await self._renders.get(peer, access)
            declaration = await self._declarations.get(peer.stack, rendered, access)
        except GitsyncError as error:
            claims.broken.append(peer.stack.name)
            if isinstance(error, TemporaryError):
                claims.good_until = time.monotonic() + _RETRY_SECONDS
            return
        for declared in declaration.by_key.values():
            if declared.target in targets and not declared.implied:
                claims.declaring[declared.key].append(peer.stack.name)
