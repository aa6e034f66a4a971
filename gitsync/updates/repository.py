"""A repository that updates write to, and the stacks of one update in it."""

import asyncio
from bisect import bisect_left
from collections.abc import Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from gitsync.commands.facade import Facade
from gitsync.config.updates import UpdateSettings
from gitsync.discovery.desired import DesiredStack, DesiredState, matches
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import Forge
from gitsync.model.plan import some_of
from gitsync.source.branches import Branches
from gitsync.source.mirror import Mirror
from gitsync.versions.roles import fixed_start, is_source, is_target

_sorted_names: WeakKeyDictionary[DesiredState, list[str]] = WeakKeyDictionary()


class Outdated(Exception):
    """A branch or a pull request has changed since it was read, so the update starts over."""


@dataclass(eq=False)
class Repository:
    name: str
    mirror: Mirror
    branches: Branches
    forge: Forge | None
    open_pulls: set[int] | None = None  # As the forge last listed them.
    # Held from fetch to push, so that updates with `via: commit` do not race each other.
    pushing: asyncio.Lock = field(default_factory=asyncio.Lock)

    def require_forge(self) -> Forge:
        if self.forge is None:
            cause = f"the repository {self.name} has no forge to open a pull request on"
            raise GitsyncError(cause, remedy="Give it `forge` and `token`, or use `via: commit`.")
        return self.forge

    async def push(self, branch: str, commit: str, *, replacing: str | None) -> None:
        """Raises Outdated if another push came first."""
        try:
            await self.branches.push(branch, commit, replacing=replacing)
        except GitsyncError as error:
            await self.mirror.fetch()
            now = self.branches.tip(branch)
            if now == commit:  # Only the reply was lost.
                return
            if now != replacing:
                raise Outdated from None
            remedy = "Check that gitsync's account may push there."
            raise GitsyncError(f"cannot push to {branch}: {error.cause}", remedy=remedy) from None


@dataclass(frozen=True)
class Branch:
    """The branch that an update's stacks follow, as it was last fetched."""

    repository: Repository
    name: str
    tip: str


async def branch_of(repositories: Mapping[str, Repository], stacks: list[DesiredStack]) -> Branch:
    """The one branch that these stacks follow."""
    for desired in stacks:
        if desired.snapshot is None and desired.error:
            raise desired.error
    places: dict[tuple[str, str], str] = {}
    for stack in (desired.stack for desired in stacks):
        name = await repositories[stack.repository].branches.name_of(stack.ref)
        if name is None:
            cause = f"{stack.name} follows {stack.ref}, where nothing can be committed"
            raise GitsyncError(cause, remedy="Name only stacks that follow a branch.")
        places.setdefault((stack.repository, name), stack.name)
    if len(places) > 1:
        cause = f"{some_of(places.values(), 3)} follow different branches"
        raise GitsyncError(cause, remedy="Give each branch an update of its own.")
    [(repository, name)] = places
    if (tip := repositories[repository].branches.tip(name)) is None:
        raise TemporaryError(f"the branch {name} has not been fetched")
    return Branch(repositories[repository], name, tip)


def target_stacks(facade: Facade, update: UpdateSettings) -> list[DesiredStack]:
    """The stacks whose files the update edits."""
    return [d for d in _matching(facade, update.stacks) if is_target(update, d.stack.name)]


def source_stacks(facade: Facade, update: UpdateSettings) -> list[DesiredStack]:
    """The stack that `from` names, or those of its group."""
    named = _matching(facade, [update.from_stack] if update.from_stack else [])
    return [desired for desired in named if is_source(update, desired.stack.name)]


def _matching(facade: Facade, patterns: list[str]) -> list[DesiredStack]:
    state = facade.stacks.desired_state
    if (names := _sorted_names.get(state)) is None:
        names = _sorted_names[state] = sorted(state.stacks)
    found = set[str]()
    for pattern in patterns:  # Every commit asks this for every update, so not all names are tried.
        start = fixed_start(pattern)
        near = names[bisect_left(names, start) : bisect_left(names, f"{start}\U0010ffff")]
        found.update(name for name in near if matches(name, pattern))
    stacks = (state.stacks[name] for name in sorted(found))
    return [desired for desired in stacks if not (desired.missing or desired.stack.pull_request)]
