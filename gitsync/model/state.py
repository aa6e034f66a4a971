"""What is remembered about a stack between passes. Stored as JSON: new fields need defaults."""

import time
from dataclasses import dataclass
from secrets import token_hex
from typing import Any, TypeGuard

from pydantic import BaseModel, ConfigDict, Field

from gitsync.model.checks import CheckReport
from gitsync.model.provider import Condition, Health, Output, Record
from gitsync.model.status import Outcome, State

POD_GRACE_SECONDS = 60  # How long old Pods are expected to outlast a healthy rollout.


@dataclass(frozen=True, slots=True)
class InventoryEntry:
    """One row of ownership. It goes by the real place, so two names for one cluster agree."""

    place: str
    target: str
    stack: str
    record: Record
    protected: bool = False
    hook: bool = False
    generated: bool = False  # A hook whose name is for one run. It is cleared away unplanned.

    @property
    def location_key(self) -> tuple[str, str]:
        return self.place, self.record.key


class Rollout(BaseModel):
    """How far a new rendered result has come. It ends when all is written and hooks are done."""

    token: str = Field(default_factory=lambda: token_hex(6))
    is_first: bool = False  # The stack had nothing in force: an install, and no upgrade.
    progressed_at: float = 0.0
    launched: set[str] = set()
    finished: set[str] = set()
    failed: dict[str, str] = {}

    def started_over(self) -> "Rollout":
        return Rollout(is_first=self.is_first, progressed_at=time.time())


class Grant(BaseModel):
    """An approval in use: what it covers, so that an interrupted plan can finish."""

    content: str
    covers: set[str]


class Approval(BaseModel):
    digest: str
    actor: str


class Pause(BaseModel):
    reason: str
    actor: str
    until: float | None = None
    # A stack that appears meanwhile is paused too, if it fits a pattern of each list.
    patterns: list[str] = []
    scope: list[str] = []  # Of whoever paused.


def is_in_effect(pause: Pause | None) -> TypeGuard[Pause]:
    return pause is not None and (pause.until is None or time.time() < pause.until)


class Rollback(BaseModel):
    """A person's lasts until `resume`. An automatic one lasts while git wants what failed."""

    revision: str
    content: str
    reason: str
    actor: str | None = None
    failed_content: str | None = None
    failed_revision: str | None = None
    undone: tuple[str, str] | None = None  # The commits after the first, up to the second.

    def is_done(self, state: "StackState") -> bool:
        return state.in_force == self.content and self.content not in state.rollouts


class Release(BaseModel):
    """The time for which one rendered result was in force."""

    content: str
    first: str  # The first commit that was applied with it.
    revision: str = ""  # And the last.
    first_healthy: float | None = None
    healthy_since: float | None = None  # None while it is degraded, and before it was healthy.
    ended: float | None = None
    is_return: bool = False  # A rollback brought it back, so it is no release to undo.
    is_pinned: bool = True  # The store keeps its rendered form.


class Restored(BaseModel):
    """What a backup knew of git. It stays until the target is known to be no newer than that."""

    revision: str | None = None  # The newest commit that the stack had seen.
    was_broken: bool = False  # That commit did not render, so it cannot have been applied since.


class StackState(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    definition: str = ""
    captures: tuple[str, ...] = ()
    path: str = ""
    parent: str = ""
    spec: dict[str, Any] | None = None
    forgotten: bool = False  # It stays unmanaged until a person syncs it.
    retired: bool = False  # Its folder is gone, and so is all that it owned.

    revision: str | None = None  # The commit that `outcome` is about.
    content: str | None = None  # What that commit rendered to.
    outcome: Outcome = Outcome(state=State.PENDING, message="not synced yet")
    source_problem: str | None = None
    since: float | None = None

    applied_revision: str | None = None
    in_force: str | None = None  # The content of the pinned Rendered.
    inputs: str = ""
    charts: list[str] = []
    size: int = 0
    rollouts: dict[str, Rollout] = {}  # By content: that in force, and that wanted.
    grant: Grant | None = None
    deferred_since: float | None = None  # From when some of its deletions have been put off.
    restored: Restored | None = None
    outputs: dict[str, Output] = {}
    outputs_of: str | None = None  # The content that they were read from.

    condition: Condition = Condition(Health.UNKNOWN)
    unhealthy_since: float | None = None
    unreadable_since: float | None = None  # Its health could not be read, as in an outage.
    proven: bool = False  # What is in force has been seen healthy.
    failure_hooks_ran: bool = False
    checks: list[CheckReport] = []

    releases: list[Release] = Field(default=[], alias="trail")  # Oldest first.
    inherited: set[str] = set()  # What it adopted or had moved to it after its first revision.
    override: str | None = None  # The content for which someone broke glass.
    # For a promoted stack.
    ahead: list[str] = []  # The commits that it has yet to take, newest first.
    is_unsettled: bool = False  # Some of the plan that brought `in_force` is still to do.
    green_since: dict[str, float] = {}  # By commit: when another agent's status was seen to pass.
    reported_since: dict[str, float] = {}  # Likewise, when that status was first seen at all.

    def skipping_outage(self, start: float, now: float) -> float:
        """Moves the start of a wait forward by the time in which health could not be read."""
        return start + now - max(start, self.unreadable_since) if self.unreadable_since else start

    @property
    def expects_deletions(self) -> bool:
        """Whether deferred deletions are likely to be due soon, and so worth waiting for."""
        if self.deferred_since is None or not self.outcome.state.is_applied:
            return False
        healthy_since = self.releases[-1].healthy_since if self.releases else None
        since = max(self.deferred_since, healthy_since or 0)
        return self.condition.is_ready and time.time() < since + POD_GRACE_SECONDS

    @property
    def pinned(self) -> set[str]:
        """The contents whose rendered form the store keeps."""
        return {
            self.in_force or "",
            *(release.content for release in self.releases if release.is_pinned),
        }
