"""Who gives a command, and which stacks it is about."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from gitsync.commands.stacks import (
    StackList,
    repositories_defining,
    select,
)
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import matches
from gitsync.model.errors import UsageError

_OTHER_FETCHES_SECONDS = 1.0


@dataclass(frozen=True)
class Caller:
    name: str
    may_see: Callable[[str], bool] = lambda _stack: True
    scope: Sequence[str] = ("*",)  # Patterns of the stacks to come that its pause may cover.


class StackSelector:
    """Turns a command's patterns into stack names, and fetches what those stacks read."""

    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._stack_list = StackList(engine)

    def select(self, names: set[str], patterns: Sequence[str]) -> list[str]:
        """Those of the names that the caller may see, and that match a pattern if there is one."""
        visible = {name for name in names if self._caller.may_see(name)}
        for name in filter(self._stack_list.is_retired, patterns):
            if self._caller.may_see(name) and not any(matches(other, name) for other in visible):
                remedy = f"`gitsync history {name}` says what it owned, and who approved."
                raise UsageError(f"{name} was deleted", remedy=remedy)
        return select(visible, patterns)

    def permanent_unless_named(self, names: set[str], patterns: Sequence[str]) -> set[str]:
        """A pull request's broken preview must not fail a command that is about the branch."""
        is_environment = self._stack_list.is_environment
        return names if patterns else {name for name in names if not is_environment(name)}

    async def fetch(self, patterns: Sequence[str], *, skip: str = "", also: str = "") -> None:
        """Fetches every repository, as a resource may be moving between two of them.

        An agent waits only briefly for those that the named stacks do not read. It follows them
        anyway, and one that hangs must not delay commands about the others.
        """
        engine = self._engine
        names = [name for name in engine.sources.in_use if name != skip]
        if not (engine.is_following and patterns and names):
            await asyncio.gather(*map(engine.sources.refresh, names))
            return
        fetches = {name: engine.spawn(engine.sources.refresh(name)) for name in names}
        await asyncio.wait(fetches.values(), timeout=_OTHER_FETCHES_SECONDS)
        # Asked again after each wait, as a fetch may bring a stack that reads another repository.
        while needed := [
            fetches[name]
            for name in {also, *self._repositories_of(patterns)} & fetches.keys()
            if not fetches[name].done()
        ]:
            await asyncio.wait(needed)

    def _repositories_of(self, patterns: Sequence[str]) -> set[str]:
        """Those that these stacks read, or would if git were to add them."""
        stacks = self._stack_list.desired
        named = (name for name in stacks if any(matches(name, pattern) for pattern in patterns))
        defined = repositories_defining(self._engine.config, patterns)
        return defined.union(*(stacks[name].stack.repositories for name in named))
