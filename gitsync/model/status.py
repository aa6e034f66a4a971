"""What gitsync tells people: the JSON of the commands and the API. Secrets end before here."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, computed_field, model_validator
from pydantic.json_schema import SkipJsonSchema

from gitsync.model.blame import Blame
from gitsync.model.change import Action, Cause, Change
from gitsync.model.checks import CheckReport
from gitsync.model.credentials import shown_field, shown_fields, without_credentials
from gitsync.model.plan import Ruling, some_of
from gitsync.model.provider import Health
from gitsync.model.resource import Ref
from gitsync.model.secrets import mask_all, mask_message
from gitsync.model.triggers import INCIDENTAL_TRIGGERS

Masked = Annotated[str, AfterValidator(mask_message)]
# Why health is unknown: nothing reports on a resource, or its target could not be asked.
UnknownBecause = Literal["unreported", "unreadable"]


class State(StrEnum):
    """Worst first."""

    PAUSED = "paused"
    FAILED = "failed"
    HELD = "held"
    SYNCING = "syncing"
    PENDING = "pending"
    DRIFTED = "drifted"
    SYNCED = "synced"

    @property
    def is_applied(self) -> bool:
        """Whether the revision reached its target, which may have drifted since."""
        return self in (State.SYNCED, State.DRIFTED)


class _Report(BaseModel):
    model_config = ConfigDict(frozen=True)


class FieldReport(_Report):
    path: str
    before: Any
    after: Any
    by: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_credentials(cls, data: Any) -> Any:
        """For what is read from the store, where a row may be older than a rule of recognition."""
        if not isinstance(data, dict):
            return data
        before, after = shown_field(str(data.get("path")), data.get("before"), data.get("after"))
        return data | {"before": before, "after": after}


class ChangeReport(_Report):
    action: Action
    target: str
    api_version: str
    kind: str
    namespace: str | None
    name: str
    cause: Cause
    verified: bool
    fields: list[FieldReport]
    holds_data: bool = False
    takes: list[str] = []
    note: Masked | None = None
    part_of: str | None = None

    @property
    def ref(self) -> Ref:
        return Ref(self.api_version, self.kind, self.namespace, self.name)

    @classmethod
    def of(cls, change: Change) -> "ChangeReport":
        """The one way by which a change reaches people, and so where credentials are masked."""
        shown = shown_fields(change.fields, change.before, change.after)
        return cls(
            action=change.action,
            target=change.target,
            api_version=change.ref.api_version,
            kind=change.ref.kind,
            namespace=change.ref.namespace,
            name=change.ref.name,
            cause=change.cause,
            verified=change.verified,
            fields=[
                FieldReport.model_construct(
                    path=field.path, before=mask_all(before), after=mask_all(after), by=field.by
                )
                for field, (before, after) in zip(change.fields, shown, strict=True)
            ],
            holds_data=change.holds_data,
            takes=list(map(str, change.takes)),
            note=change.note,
            part_of=change.part_of or None,
        )


class VerdictReport(_Report):
    ruling: Ruling
    rule: str
    reason: Masked
    until: datetime | None = None


class PauseReport(_Report):
    reason: Masked
    actor: str
    until: datetime | None = None


class PreviewReport(_Report):
    """The pull request that a stack is the preview environment of."""

    repository: str
    number: int
    commit: str
    link: str  # To the pull request.
    url: str | None = None  # To the environment.
    expires: datetime | None = None
    ended: bool = False


class RollbackReport(_Report):
    revision: str
    reason: Masked
    actor: str | None = None  # None: `rollback: auto` did it.
    done: bool = False


class Outcome(_Report):
    """What a plan or a pass came to, health aside."""

    state: State
    message: Masked
    reason: Masked | None = None  # Set where the message also names the state or a command.
    digest: str | None = None
    changes: list[ChangeReport] = []
    notes: list[Masked] = []
    verdicts: list[VerdictReport] = []
    drift: Masked | None = None  # In the revision in force, while this one is not.
    is_provisional: bool = False  # A note is about something that may change with no new render.
    root_cause: Masked = ""  # Of the hook or wave that it waits for. The message has it too.
    is_outage: bool = False  # It failed as something was down, so no commit is to blame.
    lacks_prerequisites: bool = False  # Its plan needs a Namespace or a kind that is not there yet.

    def reworded(self, message: str, state: State | None = None) -> "Outcome":
        update = {"message": message, "reason": None, "state": state or self.state}
        return self.model_copy(update=update)

    def prefixed(self, words: str, state: State | None = None) -> "Outcome":
        reason = self.reason and words + self.reason
        return self.reworded(words + self.message, state).model_copy(update={"reason": reason})

    def without_remedy(self) -> "Outcome":
        return self.reworded(self.reason) if self.reason else self


class StatusParts(_Report):
    """What a status's message was made from, so that no report has to take it apart."""

    pass_state: State = State.PENDING  # The state beneath a pause or a person's rollback.
    summary: Masked = ""  # The message, without the state's name or the command to approve.
    reason: Masked = ""  # Of that, only what the last pass came to: no pause, health or fetch.
    health_reason: Masked = ""
    has_failed_on_health: bool = False  # It was applied, and never became healthy.
    fetch_error: Masked | None = None
    drift: Masked | None = None  # In the revision in force, while a newer one is not applied.
    is_queued: bool = False  # No pass has ended on this commit yet, or one is writing now.


class StackStatus(_Report):
    name: str
    revision: str | None = None
    applied_revision: str | None = None
    state: State
    observes: bool = False  # Then `changes` is how its target differs from git.
    health: Health = Health.UNKNOWN
    unknown_because: UnknownBecause | None = None
    message: Masked
    digest: str | None = None
    changes: list[ChangeReport] = []
    notes: list[Masked] = []
    charts: list[str] = []  # In force, each with its resolved version.
    # It has a version that the `from` stack of its update never ran. A note says which.
    has_untested_version: bool = False
    outputs: Annotated[dict[str, Any], AfterValidator(without_credentials)] = {}
    since: datetime | None = None  # When it came to this state or, while synced, this health.
    blame: Blame | None = None  # The commit that brought its failure, hold or ill health.
    last_change: Blame | None = None  # The commit behind what git asks of it.
    applied_change: Blame | None = None  # The commit behind what is in force.
    verdicts: list[VerdictReport] = []  # The rules that warn of, delay, hold or refuse its plan.
    checks: list[CheckReport] = []
    pause: PauseReport | None = None
    rollback: RollbackReport | None = None
    preview: PreviewReport | None = None
    done: int = 0  # After `sync`: how many of `changes`, from the first, it has made.
    parts: SkipJsonSchema[StatusParts] = Field(default=StatusParts(), exclude=True)

    @property
    def phase(self) -> str:
        """The one word for it: its state, unless health or a closed gate says more.

        Neither a pause nor a rollback hides ill health, and a rollback may fail or be held.
        """
        is_rolling_back = self.state is State.PAUSED and not self.pause
        if is_rolling_back and self.parts.pass_state in (State.FAILED, State.HELD):
            return self.parts.pass_state.value
        is_at_rest = self.state in (State.SYNCED, State.PAUSED, State.PENDING)
        if self.health is Health.DEGRADED and is_at_rest:
            return self.health.value
        if self.state is State.SYNCED and self.health is Health.PROGRESSING:
            return self.health.value
        if self.state is State.PENDING and any(v.ruling is Ruling.WAIT for v in self.verdicts):
            return "waiting"
        return self.state.value

    @property
    def summary(self) -> str:
        return self.parts.summary or self.message

    @property
    def awaits_approval(self) -> bool:
        """A rollback that is held shows as failed or paused."""
        has_hold = any(verdict.ruling is Ruling.HOLD for verdict in self.verdicts)
        is_held = has_hold or self.parts.pass_state is State.HELD
        is_held_back = self.rollback and is_held and not self.pause
        return bool(self.digest and (self.state is State.HELD or is_held_back))


class ApprovalReport(_Report):
    digest: str
    actor: str


class Run(_Report):
    """A pass that changed something or came to something new, or a person's steering."""

    id: int = 0
    stack: str
    revision: str | None = None
    trigger: str
    started: datetime
    duration: float = 0.0  # Seconds.
    outcome: State
    message: Masked
    summary: Masked | None = None  # Set where the message also names the state or a command.
    changes: list[ChangeReport] = []  # Those that it made.
    actor: str | None = None  # Who steered, or asked for this pass.
    is_action: bool = False  # It records the steering itself, and no pass.
    blame: Blame | None = None  # The commit that it applied, or that brought its trouble.
    # What changed the stack with no commit: gitsync.yaml, or something that its render looks up.
    changed_by: Literal["settings", "upstream", "pull_request"] | None = None
    pending: list[ChangeReport] = []  # Those that were held, refused, approved or left as drift.
    verdicts: list[VerdictReport] = []
    digest: str | None = None  # Of the plan that `pending` is from.
    approval: ApprovalReport | None = None  # The one that let its changes through.

    @model_validator(mode="before")
    @classmethod
    def _with_kind(cls, data: Any) -> Any:
        """In runs that were stored without `is_action`, no pass has an actor or this trigger."""
        if isinstance(data, dict) and "is_action" not in data:
            return data | {"is_action": bool(data.get("actor")) or data["trigger"] == "rollback"}
        return data

    @property
    def editors(self) -> list[str]:
        return editors_of([*self.changes, *self.pending])

    @property
    def occasion(self) -> str:
        """Its trigger, or else what it found by chance, as at the agent's start."""
        if self.trigger not in INCIDENTAL_TRIGGERS:
            return self.trigger
        if self.blame and (self.changes or self.trigger == "start"):
            return "commit"
        causes = {change.cause for change in (*self.changes, *self.pending)}
        return "drift" if causes == {Cause.DRIFT} else self.trigger

    @property
    def people(self) -> list[str]:
        approver = self.approval.actor if self.approval else None
        author = self.blame.author if self.blame and not self.blame.is_force_push else None
        return list(filter(None, (self.actor, approver, author, *self.editors)))

    @computed_field(description="Who or what caused it, in words.")  # type: ignore[prop-decorator]
    @property
    def caused_by(self) -> str:
        causes = {change.cause for change in (*self.changes, *self.pending)}
        if self.actor and self.is_action:
            return self.actor
        if self.trigger == "rollback":
            return f"a rollback by {self.actor}" if self.actor else "`rollback: auto`"
        if self.actor or self.trigger == "expiry":
            asked = _CAUSES.get(self.trigger, self.trigger)
            asked += f" by {self.actor}" * bool(self.actor)
            return f"{asked}, for {self.blame}" if self.blame else asked
        if self.blame:
            return str(self.blame)
        if self.trigger == "pause" and self.changes:  # As such passes were once stored.
            return "the end of a pause"
        if self.changed_by:
            return _CAUSES[self.changed_by]
        if Cause.UPSTREAM in causes and Cause.DRIFT not in causes:
            return "a new value of a resource or stack that it reads"
        if Cause.DRIFT in causes:
            return "a change on the target" + f" by {some_of(self.editors)}" * bool(self.editors)
        return _CAUSES.get(self.trigger, self.trigger)


class RunFilter(_Report):
    person: str = ""  # A part of the name of whoever steered, approved or wrote its commit.
    triggers: frozenset[str] = frozenset()
    since: datetime | None = None
    until: datetime | None = None


_CAUSES = {
    "approval": "an approval",
    "manual": "a sync",
    "resume": "a resume",
    "expiry": "the end of a pause",
    "pause": "a comparison while it was paused",
    "start": "the agent's start",
    "commit": "a fetch",
    "drift": "a change on the target",
    "timer": "the scheduled comparison",
    "stack": "a change in another stack",
    "retry": "a retry",
    "health": "a change in health",
    "look": "a change in health",
    "settings": "a change to gitsync.yaml",
    "pull_request": "a change to its pull request, or to what defines the preview",
    "upstream": "a new chart, remote base or other input from outside the repository",
}


def editors_of(changes: Iterable[ChangeReport]) -> list[str]:
    """Who changed the target by hand, where it says."""
    drift = (change for change in changes if change.cause is Cause.DRIFT)
    return sorted({field.by for change in drift for field in change.fields if field.by})


def drift_in_words(changes: Iterable[Change | ChangeReport], *, with_editors: bool = True) -> str:
    """Names the first few resources, each with its fields and who changed them."""

    def described(change: Change | ChangeReport) -> str:
        fields = (f"{f.path} by {f.by}" if f.by and with_editors else f.path for f in change.fields)
        detail = "missing" if change.action is Action.CREATE else some_of(fields, 3)
        return f"{change.ref} ({detail})" if detail else str(change.ref)

    return some_of(map(described, changes), 3)
