"""Field paths, such as `spec.containers[name=app].image`, and field-level differences."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from gitsync.model.errors import GitsyncError


class Where(NamedTuple):
    """The item of a list whose `field` is `value`."""

    field: str
    value: str


Segment = str | int | Where
FieldPath = tuple[Segment, ...]

IDENTITY = (("apiVersion",), ("kind",), ("metadata", "name"), ("metadata", "namespace"))

_WORD = r"[A-Za-z0-9_$-]+"
_QUOTED = r'"(?:[^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"'
_BARE = r'[^\]\[",\s]+'
_SEGMENT = re.compile(
    rf"(?:^|(?<=.)\.)(?P<key>{_WORD})"
    rf"|\[(?:(?P<index>\d{{1,9}})|(?P<quoted>{_QUOTED})"
    rf"|(?P<field>{_WORD})=(?P<value>{_QUOTED}|{_BARE}))\]"
)


def format_path(path: FieldPath) -> str:
    parts = []
    for segment in path:
        if isinstance(segment, Where):
            bare = re.fullmatch(_BARE, segment.value)
            value = segment.value if bare else json.dumps(segment.value, ensure_ascii=False)
            parts.append(f"[{segment.field}={value}]")
        elif isinstance(segment, str) and re.fullmatch(_WORD, segment):
            parts.append(f".{segment}")
        else:
            parts.append(f"[{json.dumps(segment, ensure_ascii=False)}]")
    return "".join(parts).removeprefix(".")


def parse_path(text: str) -> FieldPath:
    segments: list[Segment] = []
    position = 0
    while position < len(text) or not segments:
        found = _SEGMENT.match(text, position)
        if not found:
            raise GitsyncError(
                f"{text!r} is not a field path (at character {position + 1})",
                remedy='Write it like spec.containers[name=app].image or metadata.labels["a.b/c"].',
            )
        if found["field"]:
            value = found["value"]
            segments.append(Where(found["field"], json.loads(value) if value[0] == '"' else value))
        else:
            segments.append(found["key"] or json.loads(found["quoted"] or str(int(found["index"]))))
        position = found.end()
    return tuple(segments)


def parse_paths(text: str) -> list[FieldPath]:
    """Comma-separated paths. A comma inside quotes belongs to its path."""
    parts = re.findall(rf"(?:{_QUOTED}|[^,])+", text)
    return [parse_path(part.strip()) for part in parts if part.strip()]


def position_in(container: Any, segment: Segment) -> str | int | None:
    """The key or index that a segment means in this container, if it is there."""
    if isinstance(container, dict):
        return segment if isinstance(segment, str) and segment in container else None
    if not isinstance(container, list) or isinstance(segment, str):
        return None
    if isinstance(segment, int):
        return segment if segment < len(container) else None
    for index, item in enumerate(container):
        if isinstance(item, dict) and str(item.get(segment.field)) == segment.value:
            return index
    return None


def value_at(document: Any, path: FieldPath) -> Any:
    """The value at a path, or None."""
    for segment in path:
        position = position_in(document, segment)
        if position is None:
            return None
        document = document[position]
    return document


def by_name(value: Any, path: FieldPath) -> FieldPath:
    """The path as a diff spells it: by name, in a list of named items."""
    spelled: FieldPath = ()
    for segment in path:
        position: Any = position_in(value, segment)
        if isinstance(value, list):
            names = _names(value)
            named = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
            if position is None:
                return spelled
            segment = Where("name", str(names[position])) if named else position
        spelled += (segment,)
        value = None if position is None else value[position]
    return spelled


@dataclass(frozen=True, slots=True)
class FieldChange:
    """One field, from the target's value to the wanted one. None stands for absent."""

    path: str
    before: Any
    after: Any
    by: str | None = None  # Who set `before`, where the target knows.


def diff(before: Any, after: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any, Any]]:
    """The leaves that differ. Lists of uniquely named items are compared by name."""
    old, new = _children(before), _children(after)
    comparable = old is not None and new is not None and (old or new)
    if old is not None and new is not None and comparable and _same_shape(before, after):
        for segment in {**new, **old}:
            yield from diff(old.get(segment), new.get(segment), (*path, segment))
        old_order, new_order = [s for s in old if s in new], [s for s in new if s in old]
        if isinstance(after, list) and old_order != new_order:
            yield path, _names(before), _names(after)
    elif before != after or isinstance(before, bool) != isinstance(after, bool):
        yield path, before, after


def _same_shape(before: Any, after: Any) -> bool:
    return before is None or after is None or type(before) is type(after)


def _names(items: list[Any]) -> list[Any]:
    return [item.get("name") if isinstance(item, dict) else None for item in items]


def _children(value: Any) -> dict[Segment, Any] | None:
    """What a value holds, by segment; None for a value that is compared whole."""
    if value is None:
        return {}
    if isinstance(value, dict):
        return value
    if not isinstance(value, list):
        return None
    names = _names(value)
    if all(isinstance(name, str) for name in names) and len(set(names)) == len(names):
        return {Where("name", name): item for name, item in zip(names, value, strict=True)}
    return None
