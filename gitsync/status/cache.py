"""Where every stack stands, for other stacks and for whoever reports on them."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from gitsync.model.result import Result
from gitsync.model.state import Pause, Rollback, StackState, is_in_effect
from gitsync.model.status import StackStatus
from gitsync.model.triggers import ReconcileRequest
from gitsync.status.merged import MergedPullRequests
from gitsync.status.stack_status import status_of
from gitsync.status.states import StackStates
from gitsync.store.stacks import Stored


@dataclass(frozen=True)
class FinishedPass:
    """The event of a pass that this process has just ended."""

    stack: str
    reconcile_request: ReconcileRequest
    result: Result
    was_abandoned: bool = False  # Nothing of it could be stored.


class StatusCache:
    def __init__(self) -> None:
        self.states = StackStates({})
        self.pauses: dict[str, Pause | None] = {}
        self.rollbacks: dict[str, Rollback | None] = {}
        self.merged = MergedPullRequests()
        self.checked: set[str] = set()  # Whose health this process has seen for itself.
        self.unheld: set[str] = set()  # Those that no replica has held for a while.
        self.progress: dict[str, str] = {}  # Of passes that are writing now.
        self.suppliers: dict[str, set[str]] = {}  # Whose Namespace or CRD each stack waits for.
        self.on_status: list[Callable[[str], None]] = []
        self.on_fast_forward: list[Callable[[set[str]], None]] = []
        self.on_pass: list[Callable[[FinishedPass], None]] = []
        self.clock = 0
        self._changed_at: dict[str, int] = {}
        self._stirred = asyncio.Event()

    def load(self, stored: Mapping[str, Stored]) -> None:
        self.states = StackStates({name: row.state for name, row in stored.items()})
        self.pauses = {name: row.pause for name, row in stored.items()}
        self.rollbacks = {name: row.rollback for name, row in stored.items()}

    def status(
        self, name: str, newest_commit: str | None = None, *, has_new_document: bool = False
    ) -> StackStatus:
        """As its last pass left it or, given the commit that it is to have, as it stands now."""
        return status_of(
            name,
            self.states.get(name) or StackState(),
            self.pauses.get(name),
            self.rollbacks.get(name),
            newest_commit=newest_commit,
            progress=self.progress.get(name) if newest_commit else None,
            has_new_document=has_new_document,
            is_unheld=name in self.unheld,
            merged=self.merged.by_commit,
        )

    def post(
        self, name: str, state: StackState, *, has_written: bool = False, is_seen: bool = True
    ) -> None:
        is_first_sight = is_seen and name not in self.checked
        is_news = has_written or is_first_sight or state != self.states.get(name)
        self.states.put(name, state)
        if is_seen:
            self.checked.add(name)
        if is_news:
            self.announce(name)

    def post_fast_forward(self, names: set[str], commit: str) -> None:
        """These stacks have changed only in their commit. That is one event, however many."""
        self.states.fast_forward(names, commit)
        self.clock += 1
        self._changed_at.update(dict.fromkeys(names, self.clock))
        for tell in self.on_fast_forward:
            tell(names)
        self.notify_waiters()

    def passed(self, finished_pass: FinishedPass) -> None:
        for tell in self.on_pass:
            tell(finished_pass)

    def announce(self, name: str) -> None:
        self.clock += 1
        self._changed_at[name] = self.clock
        for tell in self.on_status:
            tell(name)
        self.notify_waiters()

    def changed_since(self, clock: int, names: Iterable[str]) -> bool:
        return any(self._changed_at.get(name, 0) > clock for name in names)

    def is_paused_or_rolled_back(self, name: str) -> bool:
        """By a person, so that the stack must keep what it has until `resume`."""
        rollback = self.rollbacks.get(name)
        return self.is_paused(name) or bool(rollback and rollback.actor)

    def is_paused(self, name: str) -> bool:
        return is_in_effect(self.pauses.get(name))

    def notify_waiters(self) -> None:
        self._stirred.set()
        self._stirred = asyncio.Event()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._stirred.wait()
