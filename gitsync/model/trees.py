"""Walks and merges JSON data. Nothing here changes its arguments."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gitsync.model.fields import FieldPath
from gitsync.model.resource import Document


def scalars(value: Any) -> Iterator[Any]:
    """The leaves that are not null, without their paths."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    elif value is not None:
        yield value


def leaves(value: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    if isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(item, (*path, step))
    else:
        yield path, value


def mapped(value: Any, change: Callable[[FieldPath, Any], Any], path: FieldPath = ()) -> Any:
    """A copy with `change` applied to every leaf."""
    if isinstance(value, dict):
        return {key: mapped(item, change, (*path, key)) for key, item in value.items()}
    if isinstance(value, list):
        return [mapped(item, change, (*path, index)) for index, item in enumerate(value)]
    return change(path, value)


def merged(*layers: Document) -> Document:
    """Later layers win. Mappings merge; all else is replaced."""
    result: Document = {}
    for layer in layers:
        for key, value in layer.items():
            both = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both else value
    return result


def nested(dotted: str, value: Any) -> Document:
    """The value under keys as `helm --set` names them: a.b, or a\\.b for a key with a dot."""
    for key in reversed(re.split(r"(?<!\\)\.", dotted)):
        value = {key.replace("\\.", "."): value}
    return dict(value)
