"""One planned change. After planning, gates, reports and history read nothing else."""

from dataclasses import dataclass, field
from enum import StrEnum

from gitsync.model.fields import FieldChange
from gitsync.model.resource import Document, Ref

# A resource's identity within its target, in a form that only its provider reads. It is stored,
# so it must stay the same across releases and across API versions of a kind.
Key = str


class Action(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    REPLACE = "replace"
    DELETE = "delete"
    ADOPT = "adopt"
    MOVE = "move"
    RUN = "run"


class Cause(StrEnum):
    COMMIT = "commit"
    DRIFT = "drift"
    UPSTREAM = "upstream"


@dataclass(frozen=True, slots=True)
class Casualty:
    """Something that a deletion takes with it, as a Namespace takes its content."""

    key: Key
    ref: Ref
    protected: bool = False  # Its live form is marked never to be pruned.
    # The one whose mark it has, unless that is the stack which deletes.
    stack: str = field(default="", compare=False, repr=False)

    def __str__(self) -> str:
        """By the stack's name, a token that may not see that stack is spared the resource's."""
        return f"{self.ref} (of the stack {self.stack})" if self.stack else str(self.ref)


@dataclass(frozen=True, slots=True)
class Change:
    key: Key
    ref: Ref
    action: Action
    cause: Cause = Cause.COMMIT
    fields: tuple[FieldChange, ...] = ()  # Shown to people: secret values are already MASK.
    verified: bool = True
    holds_data: bool = False  # Deleting or replacing it loses data.
    loss: str = ""  # What `git revert` would not bring back, where the target can say.
    takes: tuple[Casualty, ...] = ()  # What is lost with it, or protected.
    dependents: tuple[Casualty, ...] = ()  # What goes with it, and would come back with it.
    lingers: bool = False  # The target ends this deletion later: see `Deferral.is_under_way`.
    goes_first: bool = False  # A write of the same step cannot be made before this deletion.
    hold: str | None = None  # Why a person must approve it, such as another tool's claim.
    foreign: bool = False  # Another gitsync store has marked it.
    is_claimed: bool = False  # Another tool manages what it deletes. `hold` says which.
    is_from_other_tool: bool = False  # Argo CD or Flux last applied what it adopts.
    note: str | None = None
    instance: str = ""  # Tells this object from a later one of the same name, as a UID does.
    # Whole documents, for policies and write-back. They may hold secrets: never shown or stored.
    before: Document | None = None
    after: Document | None = None
    parent: Key | None = None  # The item that it is a part of, as a module has resources.
    warnings: tuple[str, ...] = ()  # What the target finds doubtful. Masked, and in no digest.
    # Set by the engine.
    is_partial: bool = False  # `fields` may lack some, as it waits for live values.
    target: str = ""
    part_of: str = ""  # The composition's instance that declares it.

    @property
    def subject(self) -> Key:
        """The key of the row that owns it."""
        return self.parent or self.key

    @property
    def only_adopts(self) -> bool:
        """Whether it takes the resource as it is."""
        return self.action is Action.ADOPT and not self.fields

    @property
    def destroys(self) -> bool:
        if self.action is Action.RUN:  # A hook is made anew over its last run.
            return self.holds_data and bool(self.instance)
        return self.action in (Action.DELETE, Action.REPLACE)
