"""What a sync, pause, resume or rollback would do, with an id that binds the action to that."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredState
from gitsync.model.change import Cause
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import Ruling
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.state import is_in_effect
from gitsync.model.status import StackStatus, State
from gitsync.store.stacks import Stored

Verb = Literal["sync", "pause", "resume", "rollback"]

_ID_LENGTH = 12
_MOST_TRIES = 5


class RollbackGoal(NamedTuple):
    """The commit and the render that a stack goes back to."""

    stack: str
    revision: str
    rendered: Rendered


class StalePreview(GitsyncError):
    """What a person confirmed is no longer what would happen."""


@dataclass(frozen=True)
class ActionPreview:
    stacks: list[StackStatus]
    id: str  # It leaves out commit ids, so that a commit to another stack spoils no preview.

    def confirm(self, shown: str) -> None:
        if shown != self.id:
            raise StalePreview(
                "nothing was done, because the plan, a pause or a rollback has changed since "
                "that preview",
                remedy="Read the new one, with --dry-run.",
            )


class ActionPreviews:
    """It does not fetch."""

    def __init__(self, engine: Engine, *, is_shown: bool = False) -> None:
        """Without `is_shown` it is only compared, and spends no time on a forecast."""
        self._engine = engine
        self._is_shown = is_shown

    async def of_pause(self, statuses: list[StackStatus]) -> ActionPreview:
        """Only another's pause, which it would replace, may keep a stack from being paused."""
        stored = [await self._engine.store.load(status.name) for status in statuses]
        pauses = [s.pause.model_dump() if is_in_effect(s.pause) else None for s in stored]
        return ActionPreview(statuses, self._id(["pause", [s.name for s in statuses], pauses]))

    async def of_pass(self, verb: Verb, names: Sequence[str]) -> ActionPreview:
        """For a sync or a resume. It is planned again if a commit arrives meanwhile."""
        for _ in range(_MOST_TRIES):
            planned = self._engine.sources.desired_state
            preview = await self._of_pass(verb, names, planned)
            now = self._engine.sources.desired_state
            if _revisions(now, names) == _revisions(planned, names):
                return preview
        raise TemporaryError("commits arrive faster than they can be planned", remedy="Try again.")

    async def _of_pass(
        self, verb: Verb, names: Sequence[str], desired_state: DesiredState
    ) -> ActionPreview:
        """The plan of git, or else of a rollback that outlasts the action."""
        engine = self._engine
        names = [name for name in names if name in desired_state.stacks]
        plans = []
        for preview in await engine.previews.of_stacks(
            desired_state, names, Access.PREVIEW, is_shown=self._is_shown
        ):
            status, digest = preview.status, preview.rendered.digest if preview.rendered else None
            stored = await engine.store.load(status.name)
            back, is_ended = stored.rollback, verb == "resume" and not is_in_effect(stored.pause)
            if back and not is_ended and (back.actor or back.failed_digest == digest):
                pinned = await engine.store.pinned(status.name, back.digest)
                goal = RollbackGoal(status.name, back.revision, pinned)
                status = await engine.previews.of_rollback(desired_state, *goal)
                digest = back.digest
            plans.append((_with_kept_drift(status, desired_state), digest))
        return await self._of(verb, plans)

    async def of_rollback(self, goals: Sequence[RollbackGoal]) -> ActionPreview:
        previews, desired_state = self._engine.previews, self._engine.sources.desired_state
        plans = [(await previews.of_rollback(desired_state, *g), g.rendered.digest) for g in goals]
        return await self._of("rollback", plans)

    async def _of(
        self, verb: Verb, plans: Sequence[tuple[StackStatus, str | None]]
    ) -> ActionPreview:
        """Steering is read last, as it may have changed while the plans were made."""
        material: list[object] = [verb]
        for status, digest in plans:
            stored = await self._engine.store.load(status.name)
            material += [status.name, digest, _plan_of(verb, status), _steering_of(stored)]
        return ActionPreview([status for status, _ in plans], self._id(material))

    def _id(self, material: object) -> str:
        return self._engine.planner.renders.digest_of(material)[:_ID_LENGTH]


def _revisions(desired_state: DesiredState, names: Sequence[str]) -> dict[str, str | None]:
    return {n: desired_state.stacks[n].revision for n in names if n in desired_state.stacks}


def _with_kept_drift(status: StackStatus, desired_state: DesiredState) -> StackStatus:
    """A plan lists reported drift among its changes, which would read as a promise to undo it."""
    drift = desired_state.stacks[status.name].stack.settings.drift
    if drift == "correct" or not any(change.cause is Cause.DRIFT for change in status.changes):
        return status
    note = f"this leaves the drift as it is, because of `drift: {drift}`"
    return status.model_copy(update={"notes": [*status.notes, note]})


def _plan_of(verb: Verb, status: StackStatus) -> object:
    """A plan's digest leaves out the drift that is repaired beside its other changes.

    While a person reads a sync's preview, the agent may well apply the commit that it shows. That
    is no reason to refuse it, so only the render stands for those changes.
    """
    is_sync = verb == "sync"
    changes = sorted(
        [change.target, str(change.ref), change.action, *sorted(map(repr, change.fields))]
        for change in status.changes
        if not (is_sync and change.cause is Cause.COMMIT)
    )
    gates = sorted({(v.rule, v.ruling) for v in status.verdicts if v.ruling is not Ruling.WARN})
    return [status.parts.pass_state is State.FAILED, is_sync or status.digest, changes, gates]


def _steering_of(stored: Stored) -> object:
    pause = stored.pause if is_in_effect(stored.pause) else None
    return [steering and steering.model_dump() for steering in (pause, stored.rollback)]
