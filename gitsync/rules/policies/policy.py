"""One policy, and what it says of one resource."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from gitsync.config.values import Names, Settings
from gitsync.model.change import Action
from gitsync.model.fields import FieldPath, format_path, value_at
from gitsync.model.plan import Ruling
from gitsync.model.predicates import Facts, Unevaluable, mentions, needs_only, predicate
from gitsync.model.resource import Document, Origin, Ref

VARIABLES = ("resource", "live", "change", "stack")

Expression = Annotated[str, predicate(*VARIABLES)]


class PolicyMatch(Settings):
    """All that is given must fit. Names are globs."""

    kinds: Names = Field(default_factory=list)  # `Kind` or `Kind.group`, in any letter case.
    names: Names = Field(default_factory=list)
    namespaces: Names = Field(default_factory=list)
    labels: dict[str, str] = Field(default_factory=dict)
    actions: list[Action] = Field(default_factory=list)


class Spec(Settings):
    match: PolicyMatch = PolicyMatch()
    when: Expression | None = None
    require: Expression
    message: str = ""
    action: Literal["deny", "hold", "warn"] = "deny"
    unknown: Literal["fail", "pass"] = "fail"  # For a value that no plan can tell.


@dataclass(frozen=True, slots=True)
class PolicyInput:
    """What is judged. `change` is None where there is no plan, or no change to it."""

    ref: Ref
    resource: Document
    live: Document | None = None
    change: Document | None = None
    unknown: Sequence[FieldPath] = ()  # Fields of `resource` that hold only a stand-in.
    is_final: bool = False  # Those will not be known before it is applied.


@dataclass(frozen=True, slots=True)
class Breach:
    policy: "Policy"
    error: str = ""  # Why it could not be evaluated, if it could not.


@dataclass(frozen=True)
class Policy:
    name: str
    spec: Spec
    origin: Origin = field(compare=False)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def ruling(self) -> Ruling:
        return Ruling(self.spec.action)

    @cached_property
    def reads_change(self) -> bool:
        return bool(self.spec.match.actions) or not self._needs_only("resource", "live", "stack")

    @cached_property
    def reads_plan(self) -> bool:
        """Otherwise git alone decides, and the policy can be judged offline."""
        return self.reads_change or not self._needs_only("resource", "stack")

    def is_for_kind(self, kind: str, group: str) -> bool:
        names = (kind.lower(), f"{kind}.{group}".lower())
        globs = [glob.lower() for glob in self.spec.match.kinds]
        if names[1] == "module.opentofu.gitsync":  # It stands for its resources, unless asked for.
            return any(name in globs for name in names)
        return not globs or any(fnmatchcase(name, glob) for glob in globs for name in names)

    def breach(self, subject: PolicyInput, facts: Facts) -> Breach | None:
        """For a subject of a kind that it is for."""
        spec = self.spec
        try:
            if not self._matches(subject):
                return None
            if spec.when and not self._holds(spec.when, subject, facts):
                return None
            return None if self._holds(spec.require, subject, facts) else Breach(self)
        except _NotKnown as field:
            if not subject.is_final or spec.unknown == "pass":
                return None
            return Breach(self, f"{field} is known only after the apply (see `unknown: pass`)")
        except Unevaluable as error:
            return Breach(self, str(error))

    def _matches(self, subject: PolicyInput) -> bool:
        match, ref = self.spec.match, subject.ref
        action = subject.change and subject.change["action"]
        if match.actions and action not in match.actions:
            return False
        if action == Action.DELETE and not self.reads_change:
            return False  # Deleting what breaks a rule is one way to mend it.
        if match.names and not any(fnmatchcase(ref.name, glob) for glob in match.names):
            return False
        space = ref.namespace or ""
        if match.namespaces and not any(fnmatchcase(space, glob) for glob in match.namespaces):
            return False
        return all(_may_have_label(subject, *label) for label in match.labels.items())

    def _holds(self, expression: str, subject: PolicyInput, facts: Facts) -> bool:
        for path in subject.unknown:
            if _may_read(expression, path):
                raise _NotKnown(format_path(path))
        return facts.holds(expression)

    def _needs_only(self, *variables: str) -> bool:
        expressions = filter(None, (self.spec.when, self.spec.require))
        return all(needs_only(expression, variables) for expression in expressions)


def breaches(policies: Iterable[Policy], subject: PolicyInput, stack: Document) -> list[Breach]:
    values = (subject.resource, subject.live, subject.change, stack)
    facts = Facts(VARIABLES, dict(zip(VARIABLES, values, strict=True)))
    return [breach for policy in policies if (breach := policy.breach(subject, facts))]


class _NotKnown(Exception):
    pass


def _may_have_label(subject: PolicyInput, key: str, glob: str) -> bool:
    path = ("metadata", "labels", key)
    if path in subject.unknown:
        raise _NotKnown(format_path(path))
    value = value_at(subject.resource, path)
    return isinstance(value, str) and fnmatchcase(value, glob)


def _may_read(expression: str, path: FieldPath) -> bool:
    """Whether it names each key on the way there, or names all but the last and computes that."""
    *above, last = (step for step in path if isinstance(step, str))
    if not all(mentions(expression, key) for key in above):
        return False
    computed = rf"\b{re.escape(above[-1])}\[\??\s*[A-Za-z_(]" if above else r"\bresource\["
    return mentions(expression, last) or bool(re.search(computed, expression))
