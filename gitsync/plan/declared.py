"""A rendered resource once it is known where it goes and what it is called there."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from gitsync.model.change import Key
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import TargetKey
from gitsync.model.resource import Ref, Resource
from gitsync.plan.annotations import Directives, Phase


@dataclass(frozen=True, slots=True, eq=False)
class Declared:
    target: str
    key: Key
    ref: Ref
    resource: Resource
    digest: str
    directives: Directives
    needs: tuple[Key, ...] = ()
    generated: bool = False  # Its name comes from `generateName`.
    implied: bool = False  # By `create_namespace`: made if missing, and never owned.
    reads: dict[str, "Declared"] = field(default_factory=dict)  # By the name its expressions use.
    follows: list["Declared"] = field(default_factory=list)  # Healthy first; `reads` included.
    stacks_read: list[str] = field(default_factory=list)  # Whose outputs its expressions use.

    @property
    def target_key(self) -> TargetKey:
        return self.target, self.key

    @property
    def is_hook(self) -> bool:
        return bool(self.directives.moments)

    def error(self, cause: str, remedy: str = "") -> GitsyncError:
        return GitsyncError(f"{self.ref}: {cause}", where=self.resource.origin, remedy=remedy)


@dataclass(frozen=True, slots=True)
class Stage:
    """Resources that one target can take together. Each wave waits for the ones before it."""

    phase: Phase
    wave: int
    target: str
    members: tuple[Declared, ...] = ()

    def hook_id(self, hook: Declared) -> str:
        return f"{self.phase.name.lower()}:{hook.target}:{hook.key}"


@dataclass(frozen=True)
class Declaration:
    by_key: Mapping[TargetKey, Declared]
    stages: tuple[Stage, ...]
    outputs: Declared | None = None  # The stack's own, as a resource that no target gets.

    @property
    def lasting(self) -> list[Declared]:
        """What the stack owns and keeps in force."""
        return [
            declared
            for declared in self.by_key.values()
            if not declared.is_hook and not declared.implied
        ]

    @property
    def upgrade_hooks(self) -> list[Declared]:
        """The hooks that run for later revisions too, and not only for the first."""
        return [
            declared
            for declared in self.by_key.values()
            if any(not moment.first for moment in declared.directives.moments)
        ]
