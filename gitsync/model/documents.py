"""Reads YAML and JSON as kubectl does, within the stated limits.

Built on the parser's events, so that depth and aliases are counted before memory is spent. No
message quotes a value: the file may hold secrets.
"""

import base64
import codecs
import contextlib
import functools
import json
import marshal
import math
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import yaml

from gitsync.model import limits
from gitsync.model.errors import GitsyncError

Steps = tuple[str | int, ...]

_WORDS: dict[str, bool | None] = {
    spelling: value
    for value, words in ((True, "y yes true on"), (False, "n no false off"), (None, "null ~"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
} | {"": None}
_INTEGER = re.compile(r"([-+]?)(0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_JSON = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_STANDARD_TAG = "tag:yaml.org,2002:"
_TAGGED_TYPES = {"int": (int,), "float": (int, float), "bool": (bool,), "null": (type(None),)}
_MERGE = object()
_MOST_DOUBTS = 5  # For each document.
_LARGEST_KEPT_BYTES = 8 * 1024
_SYNTAX_REMEDIES = {
    rb"^(<{7}|={7}|>{7})": "The file has git's conflict markers. Resolve the merge conflict.",
    rb"\$\{gitsync:": "Put a value that has ${gitsync: …} in quotes, because of its colon.",
    rb"^\s*\{\{": "This looks like a template. A chart needs Chart.yaml in the stack's folder.",
    rb"[-:,\[] *\*(?![\w-])|^ *\*\W": "Put a value that starts with * in quotes.",
}
_MOST_KEPT = 2048


class RunTogether(GitsyncError):
    """Two resources lack the --- between them, so that the second hides the first."""


@dataclass(frozen=True, slots=True)
class Parsed:
    """One document that is not empty."""

    value: Any
    line: int
    index: int  # Its place in the file, empty documents counted.
    lines: dict[Steps, int]  # The line of each key and item, if asked for.
    doubts: tuple[GitsyncError, ...] = ()  # What only `last_key_wins` lets pass.


def parse(
    data: bytes,
    file: str,
    *,
    settings: bool = False,
    last_key_wins: bool = False,
    as_text: bool = False,
) -> list[Parsed]:
    """`settings` keeps keys as typed (a stack may be called `on`), and each one's line.

    `last_key_wins` accepts a key that is given twice and an unknown tag, as kubectl and Helm do.
    `as_text` leaves unquoted numbers and booleans as they were typed.
    """
    return list(
        parse_lazily(data, file, settings=settings, last_key_wins=last_key_wins, as_text=as_text)
    )


def parse_recurring(data: bytes, file: str, *, last_key_wins: bool = False) -> list[Parsed]:
    """Like `parse`, for text that often comes again, as a shared base and a renderer's output do.

    The caller gets a copy of its own, and its budget is charged as if the text had been read.
    """
    is_kept = len(data) <= _LARGEST_KEPT_BYTES and not file.lower().endswith(".json")
    budget = limits.budget()
    if is_kept and (kept := _kept(data)) and kept.nodes <= budget.nodes:
        budget.nodes -= kept.nodes
        budget.spend(kept.size, file)
        return [Parsed(value, line, index, {}) for value, line, index in marshal.loads(kept.packed)]
    return parse(data, file, last_key_wins=last_key_wins)


class _Kept(NamedTuple):
    packed: bytes  # By marshal, which keeps keys interned.
    nodes: int
    size: int


@functools.lru_cache(maxsize=_MOST_KEPT)
def _kept(data: bytes) -> _Kept | None:
    """None for text with a fault or a doubt, whose message must name its file."""
    with limits.budgeted(), contextlib.suppress(GitsyncError, ValueError):
        documents = [(found.value, found.line, found.index) for found in parse(data, "")]
        left = limits.budget()
        used = limits.STACK_NODES - left.nodes, limits.GENERATED_BYTES - left.size
        return _Kept(marshal.dumps(documents), *used)
    return None


def parse_lazily(
    data: bytes,
    file: str,
    *,
    settings: bool = False,
    last_key_wins: bool = False,
    as_text: bool = False,
) -> Iterator[Parsed]:
    """Like `parse`, for a reader that may stop early."""
    if len(data) > limits.MANIFEST_BYTES:
        raise too_large(file)
    if not settings and (file.lower().endswith(".json") or _JSON_OBJECTS.fullmatch(data)):
        data = _json_as_yaml(data, file)
    elif codecs.BOM_UTF8 in data:  # As in files that were joined.
        data = _BOM_AFTER_SEPARATOR.sub(rb"\1", data)
    reader = _Reader(file, settings, last_key_wins, as_text)
    try:
        yield from reader.documents(yaml.parse(data, yaml.CSafeLoader))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        if "nesting depth" in str(error.problem):  # The parser looks ahead, and may be first.
            raise _too_deep(f"{file}:{line}") from None
        began = f" that starts on line {error.context_mark.line + 1}" if error.context_mark else ""
        first = error.context_mark.line + 1 if error.context_mark else line
        lines = data.split(b"\n", line)
        remedy = _syntax_remedy(b"\n".join(lines[first - 1 : first] + lines[line - 1 : line]))
        raise GitsyncError(
            f"not valid YAML: {error.problem} {error.context or ''}{began}".rstrip(),
            where=f"{file}:{line}",
            remedy=remedy,
        ) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise GitsyncError(
            f"not readable text: {error.reason}", where=f"{file}:{line}", remedy="Save it as UTF-8."
        ) from None


def _syntax_remedy(lines: bytes) -> str:
    """The remedy for a syntax error, by what its first and last line look like."""
    return next(
        (remedy for sign, remedy in _SYNTAX_REMEDIES.items() if re.search(sign, lines, re.M)),
        "Check the indentation (no tabs or no-break spaces), quotes and brackets there.",
    )


def too_large(file: str) -> GitsyncError:
    limit = limits.MANIFEST_BYTES // limits.MIB
    return GitsyncError(f"larger than the limit of {limit} MiB", where=file, remedy="Split it up.")


def _too_deep(where: str) -> GitsyncError:
    cause = f"nested deeper than the limit of {limits.NESTING_LEVELS} levels"
    return GitsyncError(cause, where=where, remedy="Flatten it.")


def plain_scalar(text: str) -> Any:
    """The value of unquoted text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    if text[0] == "." and re.search(r"(?<![0-9])_|_(?![0-9])", text):
        return text
    digits = text.replace("_", "")
    if found := _INTEGER.fullmatch(digits):
        sign, number = found.groups()
        whole = int(sign + number, 8 if number[0] == "0" and number.isdigit() else 0)
        if -(2**63) <= whole < 2**64:
            return whole
    if _FLOAT.fullmatch(digits) and math.isfinite(real := float(digits)):
        return int(real) if real.is_integer() and abs(real) < 1e21 else real
    return text


def _json_as_yaml(data: bytes, file: str) -> bytes:
    """JSON is YAML but for a few spellings. Respelling those keeps its lines for messages."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        raise GitsyncError("not readable text", where=file, remedy="Save it as UTF-8.") from None

    def respell(token: re.Match[str]) -> str:
        if token[0] == "\t":
            return " "
        if token[0][0] == "}":  # Another object follows, which YAML takes only as a document.
            return "}" + "\n" * (token[0].count("\n") or 1) + "--- {"
        try:
            return _UNPRINTABLE.sub(_escape, json.dumps(json.loads(token[0]), ensure_ascii=False))
        except ValueError:
            return token[0]

    return _JSON_TOKEN.sub(respell, text).encode()


_JSON_OBJECTS = re.compile(
    rb'(\xef\xbb\xbf)?\s*+\{(?:[][{}\s,:0-9.eE+-]++|true|false|null|"(?:[^"\\\n]++|\\.)*+")*+'
)
_JSON_TOKEN = re.compile(r'\t|\}\s*+\{|"(?:[^"\\\n]++|\\.)*+"?')
_BOM_AFTER_SEPARATOR = re.compile(rb"(?m)^(---\r?\n)\xef\xbb\xbf")
_UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


def _escape(character: re.Match[str]) -> str:
    return f"\\u{ord(character[0]):04x}"


@dataclass(slots=True)
class _Node:
    """A value, with its nodes, text and levels counted as if its aliases were written out."""

    value: Any
    line: int
    anchor: str | None = None
    size: int = 1
    text_length: int = 0
    depth: int = 0
    key: Any = None  # In a mapping: the key that awaits its value.
    key_lines: dict[str, int] = field(default_factory=dict)


class _Reader:
    def __init__(self, file: str, settings: bool, last_key_wins: bool, as_text: bool) -> None:
        self._as_text = as_text
        self._last_key_wins = last_key_wins
        self._file = file
        self._settings = settings
        self._open: list[_Node] = []
        self._anchors: dict[str, _Node] = {}
        self._lines: dict[Steps, int] = {}
        self._doubts: list[GitsyncError] = []
        self._aliased = 0
        self._budget = limits.budget()

    def documents(self, events: Iterator[Any]) -> Iterator[Parsed]:
        index = 0
        for event in events:
            node = self._finished_by(event)
            if node is None:
                continue
            self._budget.nodes -= 1
            if self._budget.nodes < 0:
                cause = (
                    f"the stack has more than the limit of {limits.STACK_NODES:,} keys and values"
                )
                raise self._error(node.line, cause, "Split it into several stacks.")
            if node.anchor:
                self._anchors[node.anchor] = node
            if self._open:
                self._add(self._open[-1], node)
                continue
            if node.value is not None:
                yield Parsed(node.value, node.line, index, self._lines, tuple(self._doubts))
            index += 1
            self._anchors, self._lines, self._doubts = {}, {}, []

    def _finished_by(self, event: Any) -> _Node | None:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.ScalarEvent):
            return _Node(self._scalar(event, line), line, event.anchor, 1, len(event.value))
        if isinstance(event, yaml.CollectionEndEvent):
            return self._open.pop()
        if isinstance(event, yaml.CollectionStartEvent):
            self._check_tag(event.tag, line)
            self._check_depth(1, line)
            empty: Any = {} if isinstance(event, yaml.MappingStartEvent) else []
            self._open.append(_Node(empty, line, event.anchor, depth=1))
        elif isinstance(event, yaml.AliasEvent):
            return self._alias(event.anchor or "", line)
        return None

    def _scalar(self, event: yaml.ScalarEvent, line: int) -> Any:
        self._check_tag(event.tag, line)
        text = event.value
        kind = (event.tag or "").removeprefix(_STANDARD_TAG)
        if kind in ("str", "!", "timestamp") or (event.style and not kind):
            return text
        if kind in _TAGGED_TYPES or kind == "binary":
            return self._tagged(kind, text, line)
        if kind not in ("", "merge"):
            return text
        if self._open and isinstance(self._open[-1].value, dict) and self._open[-1].key is None:
            if text == "<<":
                return _MERGE
            if self._settings:
                return text
        if self._as_text and _WORDS.get(text, text) is not None:
            return text
        if _NOT_JSON.fullmatch(text):
            raise self._error(line, "infinity and NaN cannot be sent as JSON", "Quote the value.")
        return plain_scalar(text)

    def _tagged(self, kind: str, text: str, line: int) -> Any:
        with contextlib.suppress(ValueError):
            if kind == "binary":
                return base64.b64decode("".join(text.split()), validate=True).decode()
            if type(value := plain_scalar(text)) in _TAGGED_TYPES[kind]:
                return value
        raise self._error(line, f"the value does not fit its tag !!{kind}", "Remove the tag.")

    def _alias(self, name: str, line: int) -> _Node:
        if name not in self._anchors:
            raise self._error(
                line,
                "an alias names no earlier anchor of its document",
                "Quote the value if it is text that starts with *.",
            )
        node = self._anchors[name]
        self._aliased += node.size
        if self._aliased > limits.ALIAS_NODES:
            raise self._error(
                line,
                f"aliases expand to more than the limit of {limits.ALIAS_NODES:,} nodes",
                "Use fewer nested aliases.",
            )
        self._check_depth(node.depth, line)
        size = node.text_length + node.size * limits.BYTES_PER_NODE
        self._budget.spend(size, f"{self._file}:{line}")
        return _Node(node.value, line, None, node.size, node.text_length, node.depth)

    def _add(self, parent: _Node, node: _Node) -> None:
        parent.size += node.size
        parent.text_length += node.text_length
        parent.depth = max(parent.depth, node.depth + 1)
        if isinstance(parent.value, list):
            self._note_line(node.line)
            parent.value.append(node.value)
        elif parent.key is None:
            parent.key = self._key(parent, node)
            self._note_line(node.line)
        elif parent.key is _MERGE:
            self._merge(parent, node)
            parent.key = None
        else:
            parent.value[parent.key] = node.value
            parent.key = None

    def _key(self, parent: _Node, node: _Node) -> Any:
        if node.value is _MERGE:
            return _MERGE
        if node.value is None or isinstance(node.value, dict | list):
            raise self._error(
                node.line, "a key must be text", "Quote it, and any value that starts with {{."
            )
        key = node.value if isinstance(node.value, str) else json.dumps(node.value)
        if key in parent.key_lines:
            is_kind = key == "kind" and len(self._open) == 1
            self._doubt(
                node.line,
                f"the key {key!r} is given twice, here and on line {parent.key_lines[key]}",
                "Put --- between the two documents."
                if is_kind
                else "Remove the one that is wrong.",
                RunTogether if is_kind else GitsyncError,
            )
        parent.key_lines[key] = node.line
        return sys.intern(key)  # Manifests are kept, and share most of their keys.

    def _merge(self, parent: _Node, node: _Node) -> None:
        for source in reversed(node.value) if isinstance(node.value, list) else [node.value]:
            if not isinstance(source, dict):
                raise self._error(node.line, "<< takes mappings", "Give it a mapping's alias.")
            # For kubectl, a merged key beats an earlier one of the mapping's own.
            kept = parent.key_lines if self._settings else ()
            parent.value.update({key: value for key, value in source.items() if key not in kept})

    def _note_line(self, line: int) -> None:
        if self._settings:
            steps = (len(n.value) if isinstance(n.value, list) else n.key for n in self._open)
            self._lines[tuple(steps)] = line

    def _check_depth(self, added: int, line: int) -> None:
        if len(self._open) + added > limits.NESTING_LEVELS:
            raise _too_deep(f"{self._file}:{line}")

    def _check_tag(self, tag: str | None, line: int) -> None:
        known = (*_TAGGED_TYPES, "str", "binary", "map", "seq", "timestamp", "merge", "!")
        if tag and tag.removeprefix(_STANDARD_TAG) not in known:
            cause = "an unquoted ! starts a YAML tag, which is no part of the value"
            self._doubt(line, cause, "Quote text that starts with !.")

    def _doubt(
        self, line: int, cause: str, remedy: str, kind: type[GitsyncError] = GitsyncError
    ) -> None:
        doubt = kind(cause, where=f"{self._file}:{line}", remedy=remedy)
        if not self._last_key_wins:
            raise doubt
        self._doubts.insert(0 if kind is RunTogether else len(self._doubts), doubt)
        del self._doubts[_MOST_DOUBTS:]

    def _error(self, line: int, cause: str, remedy: str) -> GitsyncError:
        return GitsyncError(cause, where=f"{self._file}:{line}", remedy=remedy)
