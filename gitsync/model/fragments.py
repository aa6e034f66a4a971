"""Reads the YAML, JSON or XML inside a text into data whose strings know where they stood.

Such text is often a template, or cut short, so what was read before an error is kept.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import yaml

from gitsync.model.spellings import Span

_DEEPEST = 40
_EVENTS_OF_PREFIX = 4  # The starts of the stream, the document and the mapping, and the key.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_TAG = re.compile(
    r"""<(?P<closes>/)?(?:[\w.-]++:)?(?P<name>[A-Za-z_][\w.-]*+)
        (?P<attributes>(?:\s++[\w:.-]++\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'))*+)\s*+(?P<empty>/)?>
      | <!\[CDATA\[(?s:.*?)(?:\]\]>|\Z)""",
    re.VERBOSE,
)
_ATTRIBUTE = re.compile(r"""([\w:.-]++)\s*+=\s*+("[^"]*+"|'[^']*+')""")


class Located(str):
    """A string, and its span in the text that it was read from."""

    span: Span


def _located(value: str, start: int, end: int) -> Located:
    located = Located(value)
    located.span = start, end
    return located


def yaml_in(text: str, start: int, end: int) -> tuple[Any, int]:
    """The first YAML or JSON value in this part of the text, and how far it was read."""
    source, reached = text[start:end].replace("\t", " "), start
    levels: list[tuple[bool, list[Any]]] = [(False, [])]  # Whether it is a mapping, and its items.

    def close() -> None:
        is_mapping, items = levels.pop()
        pairs = zip(items[::2], items[1::2], strict=False)
        levels[-1][1].append({str(key): item for key, item in pairs} if is_mapping else items)

    # After a key, the parser need not read a whole line to see whether that is a key too.
    prefix = "_: " if source.startswith(("[", "{", '"')) else ""
    start -= len(prefix)
    source = source.replace(" = ", " : ") if prefix else source  # A table in TOML or HCL.
    with suppress(yaml.YAMLError, UnicodeError):
        events: Iterator[Any] = yaml.parse(prefix + source, _LOADER)
        for event in islice(events, _EVENTS_OF_PREFIX if prefix else 0, None):
            first, reached = start + event.start_mark.index, start + event.end_mark.index
            if isinstance(event, yaml.ScalarEvent):
                is_quoted = text[first : first + 1] in ("'", '"')
                last = first + len(text[first:reached].rstrip())
                levels[-1][1].append(_located(event.value, first + is_quoted, last - is_quoted))
            elif isinstance(event, yaml.AliasEvent):
                levels[-1][1].append(None)
            elif isinstance(event, yaml.CollectionStartEvent):
                levels.append((isinstance(event, yaml.MappingStartEvent), []))
            elif isinstance(event, yaml.CollectionEndEvent):
                close()
            if levels[0][1] or len(levels) > _DEEPEST:
                break
    while len(levels) > 1:
        close()
    return next(iter(levels[0][1]), None), reached


def xml_in(text: str) -> list[dict[str, Any]]:
    """Each element as a mapping of its attributes and children, with its own text as `value`."""
    elements: list[dict[str, Any]] = []
    opened: list[tuple[str, int, dict[str, Any]]] = []  # Its name, where its text begins, fields.
    for tag in _TAG.finditer(text):
        name = tag["name"]
        if name and not tag["closes"]:
            fields = {
                found[1]: _located(found[2][1:-1], found.start(2) + 1, found.end(2) - 1)
                for found in _ATTRIBUTE.finditer(text, *tag.span("attributes"))
            }
            opened.append((name, tag.end(), fields))
            if len(opened) > _DEEPEST:  # Tags that are never closed, as in HTML.
                elements.append(opened.pop(0)[2])
        if (tag["closes"] or tag["empty"]) and any(name == entry[0] for entry in opened):
            while opened[-1][0] != name:
                elements.append(opened.pop()[2])
            _, start, fields = opened.pop()
            element = _with_text(fields, text, start, tag.start())
            siblings = opened[-1][2] if opened else {}
            if opened and name not in siblings:
                siblings[name] = element
            elif opened:
                earlier = siblings[name]
                siblings[name] = earlier if isinstance(earlier, list) else [earlier]
                siblings[name].append(element)
            else:
                elements.append({name: element})
    return elements + [fields for _, _, fields in opened]


def _with_text(fields: dict[str, Any], text: str, start: int, end: int) -> Any:
    content = text[start:end].strip()
    if content.startswith("<![CDATA["):
        content = content.removeprefix("<![CDATA[").removesuffix("]]>").strip()
    elif "<" in content:
        return fields
    if not content:
        return fields
    first = text.rindex(content, start, end)
    value = _located(content, first, first + len(content))
    return {**fields, "value": value} if fields else value
