"""Rewords pydantic's errors for the file that they are about."""

import difflib
import typing
from collections.abc import Mapping
from typing import Any, NamedTuple

from pydantic import BaseModel, ValidationError

from gitsync.model.documents import Steps
from gitsync.model.wording import did_you_mean

_EXPECTED = {
    "string_type": "must be text. Put it in quotes",
    "list_type": "must be a list",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
}
_TYPO_SIMILARITY = 0.8  # A key this close to a valid one is misspelt, and not misplaced.
# Argo CD's and Flux's keys, with ours for the same thing.
_OURS = {
    "repoURL": ("url", "repository"),
    "sourceRef": ("repository",),
    "targetRevision": ("branch",),
    "ref": ("branch",),
    "destination": ("target",),
    "targetNamespace": ("namespace",),
    "selfHeal": ("drift",),
    "postBuild": ("substitute",),
    "decryption": ("sops",),
}


class Fault(NamedTuple):
    steps: Steps
    cause: str
    remedy: str = ""


def faults_of(model: type[BaseModel], error: ValidationError) -> list[Fault]:
    """The errors, a misspelt key first, since it explains a missing one."""
    found = sorted(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
    return [_explained(model, fault) for fault in found[:10]]


def line_at(lines: Mapping[Steps, int], steps: Steps, default: int) -> int:
    """The line of a key, or else of the nearest one around it."""
    around = (steps[:end] for end in range(len(steps), 0, -1))
    return next((lines[at] for at in around if at in lines), default)


def _explained(model: type[BaseModel], found: Mapping[str, Any]) -> Fault:
    steps = tuple(step for step in found["loc"] if step != "[key]")
    if found["type"] == "extra_forbidden":
        return Fault(steps, "unknown key", _for_unknown_key(_model_at(model, steps[:-1]), steps))
    if found["type"] in ("model_type", "dict_type"):
        is_list = isinstance(found["input"], list)
        remedy = "Check its indentation, and write its settings as `key: value` beneath it."
        if is_list:
            remedy = "Write each entry as `name: …`, without a leading dash."
        return Fault(steps, "must be a mapping of keys to values", remedy)
    if found["type"] == "missing":
        return Fault(steps, "this key is required", "Add it.")
    cause = found["msg"].removeprefix("Value error, ").replace("Input should", "must")
    return Fault(steps, _EXPECTED.get(found["type"], cause))


def _for_unknown_key(model: type[BaseModel], steps: Steps) -> str:
    """Names our key for another tool's, or where the key belongs, or else the nearest key."""
    key, valid = str(steps[-1]), _keys_of(model)
    if ours := [name for name in _OURS.get(key, ()) if name in valid]:
        return f"Did you mean {ours[0]!r}?"
    parents = [
        f"`{field.alias or name}`"
        for name, field in model.model_fields.items()
        if (inner := _model_within(field.annotation)) and key in _keys_of(inner)
    ]
    if parents and not difflib.get_close_matches(key, valid, cutoff=_TYPO_SIMILARITY):
        return f"It belongs further in, under {' or '.join(parents)}."
    return did_you_mean(key, valid)


def _model_at(model: type[BaseModel], steps: Steps) -> type[BaseModel]:
    for step in steps:
        if field := model.model_fields.get(str(step)):
            model = _model_within(field.annotation) or model
    return model


def _keys_of(model: type[BaseModel]) -> list[str]:
    return [field.alias or name for name, field in model.model_fields.items()]


def _model_within(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_within, typing.get_args(annotation))), None)
