"""A read-only view of a stack's revisions, and what became of each commit on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gitsync.model.blame import Blame
from gitsync.model.forge import StatusState
from gitsync.model.provider import Condition, Health
from gitsync.model.state import Release, Rollback, StackState
from gitsync.model.status import Outcome, StackStatus, State
from gitsync.model.wording import counted
from gitsync.status.stack_status import (
    applied_change_of,
    blame_for_health,
    blame_for_outcome,
    blame_for_stall,
    last_change_of,
)


@dataclass(frozen=True)
class CommitState:
    """Where one commit stands on one stack, in a forge's terms."""

    state: StatusState
    words: str
    is_good: bool = False  # Applied and healthy, though it may be paused or have drifted since.
    is_applying: bool = False
    rank: int = 0  # Among stacks that are not green, the lowest is named.
    digest: str | None = None  # What the commit renders to.
    unreported: str = ""  # Why its health is unknown, though that blocks nothing.

    @classmethod
    def failed(cls, words: str) -> "CommitState":
        return cls("failure", words, rank=-1)

    @classmethod
    def queued(cls) -> "CommitState":
        """For a commit that the stack has had no pass about."""
        return cls("pending", "applying", is_applying=True, rank=list(State).index(State.PENDING))


@dataclass(frozen=True)
class FailedRollout:
    """A commit's change could not be applied, or is not healthy."""

    blame: Blame
    reason: str  # From health or the pass, neither of which quotes a log.
    is_update: bool  # The stack ran something else before.
    rolled_back_to: str | None = None


def success_words(unreported: Iterable[str]) -> str:
    """A green status says "healthy" only if there was evidence for every resource."""
    first, *others = sorted(filter(None, unreported)) or [""]
    more = f" (and in {counted(len(others), 'more stack')})" if others else ""
    return f"applied; health unknown: {first}{more}" if first else "applied and healthy"


@dataclass(frozen=True, slots=True)
class StackView:
    """What the last pass knew of a stack's revisions, beyond what its status says."""

    revision: str | None  # The commit that `outcome` is about.
    digest: str | None  # What that commit rendered to.
    outcome: Outcome
    applied_revision: str | None
    applied_digest: str | None
    is_retired: bool  # Its folder is gone, and so is all that it owned.
    rollback: Rollback | None
    _state: StackState

    @classmethod
    def of(cls, state: StackState, rollback: Rollback | None) -> "StackView":
        return cls(
            revision=state.tip.revision,
            digest=state.tip.digest,
            outcome=state.outcome,
            applied_revision=state.applied.revision,
            applied_digest=state.applied.digest,
            is_retired=state.origin.retired,
            rollback=rollback,
            _state=state,
        )

    @property
    def blames(self) -> tuple[Blame | None, Blame | None]:
        """The commits behind what git asks for, and behind what is in force."""
        return self._state.blame.wanted, self._state.blame.applied

    @property
    def stalled_change(self) -> Blame | None:
        """The commit whose rollout is kept from going on by a known cause, such as a crash."""
        if self.outcome.root_cause:
            return last_change_of(self._state)
        return blame_for_stall(self._state)

    @property
    def failed_rollout(self) -> FailedRollout | None:
        state, rollback = self._state, self.rollback
        is_automatic = rollback is not None and not rollback.actor
        if rollback and is_automatic and self.applied_digest != rollback.failed_digest:
            return None  # What is in force now is no longer what failed.
        blame, reason = blame_for_health(state), self._condition.reason
        if self.outcome.state is State.FAILED and (refused := blame_for_outcome(state)):
            blame, reason = refused, self.outcome.without_remedy().message
        # A hook may fail before anything of its revision is in force.
        hooks_of = {
            self.applied_digest: applied_change_of(state),
            self.digest: last_change_of(state),
        }
        for digest, change in hooks_of.items():
            if (rollout := state.applied.rollouts.get(digest or "")) and rollout.failed:
                blame, reason = change, f"a hook failed: {min(rollout.failed.values())}"
        if blame is None:
            return None
        back = rollback.revision if rollback and is_automatic else None
        is_update = len(state.releases) > 1 or self.applied_digest not in (None, self.digest)
        return FailedRollout(blame, reason, is_update, back)

    @property
    def rollback_revisions(self) -> list[str]:
        """The revisions that ran before and were healthy, newest first."""
        earlier = [r.first for r in self._healthy_releases if r.digest != self.applied_digest]
        return list(dict.fromkeys(earlier))[::-1]

    def commit_state(self, status: StackStatus, commit: str) -> CommitState:
        """For the commit that `status` is about."""
        is_seen = self.revision == commit
        is_in_force = self.applied_digest is not None and self.digest == self.applied_digest
        is_applied = is_seen and self.outcome.state.is_applied and (self.is_retired or is_in_force)
        is_good = is_applied and (self.is_retired or self._condition.is_ready)
        pending = CommitState(
            "pending",
            status.message,
            is_good,
            rank=list(State).index(status.state),
            digest=self.digest if is_seen else None,
        )
        is_synced = status.state is State.SYNCED
        if status.state is State.FAILED or (is_applied and status.health is Health.DEGRADED):
            words = f"degraded: {status.parts.health_reason}" if is_synced else status.message
            return replace(CommitState.failed(words), digest=pending.digest)
        if is_synced and is_good:
            unreported = "" if self.is_retired else self._unreported
            words = "removed" if self.is_retired else success_words([unreported])
            return replace(pending, state="success", words=words, rank=0, unreported=unreported)
        is_rolling_out = is_synced or status.state is State.SYNCING
        if is_rolling_out and is_seen and not status.parts.is_queued and self._root_cause:
            rank = list(State).index(State.FAILED)  # The summary names it before any that waits.
            return replace(pending, words=f"not healthy yet: {self._root_cause}", rank=rank)
        # Words that changed with every resource would cost a request each.
        if status.state is State.SYNCING or (status.state is State.PENDING and not is_seen):
            return replace(pending, words="applying", is_good=False, is_applying=True)
        if is_synced and self._state.health.unreadable_since:
            return replace(pending, words="applied; its health cannot be read")
        if is_synced:
            return replace(pending, words="applied; waiting for it to be healthy")
        return pending

    def earlier_commit_state(self, commit: str, last_seen: CommitState) -> CommitState:
        """A promoted stack applies a commit's result long after its passes were about it."""
        if last_seen.state != "pending":
            return last_seen
        has_run = any(
            commit in (release.first, release.revision)
            or (release.digest == last_seen.digest and not release.ended)
            for release in self._healthy_releases
        )
        return replace(last_seen, is_good=last_seen.is_good or has_run, unreported=self._unreported)

    def may_be_promoted_to(self, commit: str, digest: str | None) -> bool:
        """Whether a promoted stack has yet to take the commit, or to prove healthy with it."""
        is_taken = commit == self.applied_revision or (digest and digest == self.applied_digest)
        is_undecided = (
            not self._state.health.proven and self._condition.health is not Health.DEGRADED
        )
        return commit in self._state.promotion.ahead or bool(is_taken and is_undecided)

    @property
    def _condition(self) -> Condition:
        return self._state.health.condition

    @property
    def _root_cause(self) -> str:
        of_health = self._condition.reason if self._condition.cause_rank else ""
        return self.outcome.root_cause or of_health

    @property
    def _unreported(self) -> str:
        return self._condition.reason if self._condition.unreported else ""

    @property
    def _healthy_releases(self) -> Sequence[Release]:
        return [release for release in self._state.releases if release.first_healthy]
