"""What the steps of one pass share, and what they tell the worker."""

from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.engine import outcomes
from gitsync.engine.applying.brake import Brake
from gitsync.engine.applying.convergence import Convergence
from gitsync.engine.applying.ledger import Ledger
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.planning.planner import Request
from gitsync.engine.queue import Cue
from gitsync.engine.reading.catalog import matches
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.references import Outputs
from gitsync.model.resource import Rendered
from gitsync.model.state import is_in_effect
from gitsync.model.status import Outcome
from gitsync.store.stacks import Stored


@dataclass
class Memory:
    """What a stack keeps between passes, and can do without after a restart."""

    in_force: Rendered | None = None
    brake: Brake = field(default_factory=Brake)
    outputs_read: dict[str, Outputs] = field(default_factory=dict)
    failures: int = 0
    is_behind: bool = False  # Another replica has seen a commit that this one could not fetch.
    take_over: bool = False  # Asked for while it had to wait for another stack.
    wake_on: set[str] = field(default_factory=set)


class Turn:
    def __init__(
        self, cue: Cue, dependencies: Dependencies, stored: Stored, ledger: Ledger, memory: Memory
    ) -> None:
        self.cue, self.dependencies, self.ledger, self.memory = cue, dependencies, ledger, memory
        self.planner, self.view, self.board = (
            dependencies.planner,
            dependencies.view,
            dependencies.board,
        )
        self.wanted = self.view.wanted[ledger.stack]
        self.stack = self.wanted.stack
        self.state, self.before = ledger.state, stored.state.model_copy()
        self.rollback = stored.rollback
        self.is_paused = is_in_effect(stored.pause)
        self.may_write = not self.is_paused and self.stack.settings.mode == "apply"
        # No method of this object: a cycle would keep each pass in memory until a collection.
        on_progress = partial(self.board.progress.__setitem__, self.stack.name)
        self.work = Convergence(
            self.planner, ledger, cue, stored.approval, memory.brake, on_progress
        )
        self.is_outage = False
        self.wants_what_failed = False  # Git does, though it was rolled back.
        # For the worker.
        self.wake_on: set[str] = set()
        self.replanned = False
        self.should_retry = False
        self.is_unfinished = False  # It wants another pass at once.
        self.began_rollback = False
        self.deadline: float | None = None  # When what is not healthy yet counts as degraded.

    async def inherit_pause(self) -> None:
        """`pause --all` must also stop a stack that a commit adds, or brings back."""
        name, state = self.stack.name, self.state
        if self.is_paused or self.wanted.missing or (state.definition and not state.retired):
            return
        for other, pause in self.board.pauses.items():
            if (
                is_in_effect(pause)
                and other in self.view.wanted
                and all(any(matches(name, p) for p in ps) for ps in (pause.patterns, pause.scope))
            ):
                await self.planner.store.set_pause(name, pause)
                self.board.pauses[name], self.is_paused, self.may_write = pause, True, False
                return

    async def in_force(self) -> Rendered | None:
        if (content := self.state.in_force) is None:
            return None
        self.memory.in_force = await self.pinned(content)
        return self.memory.in_force

    async def pinned(self, content: str) -> Rendered:
        if (kept := self.memory.in_force) and kept.content == content:
            return kept
        return await self.planner.store.pinned(self.stack.name, content)

    def request(self, rendered: Rendered, revision: str | None) -> Request:
        rows = list(self.ledger.rows.values())
        request = self.dependencies.request(self.stack, revision or "", rendered, self.state, rows)
        return replace(request, fresh_since=self.cue.fresh_since, wake_on=self.wake_on)

    async def pursue(self, request: Request) -> Outcome:
        """A paused stack only says what it would do."""
        if self.is_paused:
            return outcomes.unapplied((await self.planner.plan(request)).plan, ())
        return await self.work.pursue(request)

    def fail(self, error: GitsyncError) -> None:
        self.replanned = self.should_retry = True
        self.is_outage = isinstance(error, TemporaryError)
        self.state.outcome = outcomes.failure(error)
