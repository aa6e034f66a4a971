"""Reads operators.yaml: what is known about the kinds of widely used operators."""

import functools
from fnmatch import fnmatchcase
from importlib import resources

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter


class _Data(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class StateValues(_Data):
    """Globs of what a field may say, worst first."""

    degraded: list[str] = []
    progressing: list[str] = []
    unknown: list[str] = []
    healthy: list[str] = []


class KindRule(_Data):
    """Where a kind differs from the conventions. The head of operators.yaml explains each key."""

    silent: bool = False
    silent_when: dict[str, str] = {}
    requires: list[str] = []
    requires_fields: list[str] = []
    ignores: list[str] = []
    fails_when_false: list[str] = []
    fails_when_true: list[str] = []
    retried: list[str] = []
    states: dict[str, StateValues] = {}
    at_least: dict[str, str] = {}
    same: dict[str, str] = {}
    message: str = ""


class Operator(_Data):
    name: str
    groups: dict[str, dict[str, KindRule]]  # By globs of groups, then of kinds, spaces between.


@functools.cache
def operators() -> list[Operator]:
    text = resources.files(__package__).joinpath("operators.yaml").read_text(encoding="utf-8")
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
    return TypeAdapter(list[Operator]).validate_python(yaml.load(text, loader))


@functools.lru_cache(maxsize=4096)
def rule_for(group_kind: str, *, has_status: bool) -> KindRule | None:
    """The first rule that fits. A lone `*` leaves out the kinds that have no status at all."""
    kind, _, group = group_kind.partition(".")
    for operator in operators():
        for groups, rules in operator.groups.items():
            for kinds, rule in rules.items() if matches(group, groups.split()) else ():
                if matches(kind, kinds.split()) and (has_status or kinds != "*"):
                    return rule
    return None


def matches(text: str, globs: list[str]) -> bool:
    return any(fnmatchcase(text, glob) for glob in globs)
