"""Works out which paths a module may read without failing if they are missing.

A module runs on a copy of its own files. `file()` of anything else fails, but `fileset`,
`fileexists` and `try(file())` would report that nothing is there, and the plan would be wrong.
Their arguments are evaluated here as far as they can be before the program runs.
"""

import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

import tree_sitter_hcl
from tree_sitter import Language, Node, Parser

from gitsync.model.trees import scalars

UNKNOWN = "\0"  # Stands for any text.
REPOSITORY = "/\1"  # Where the repository lies, in the paths that are returned.

_READERS = re.compile(r"file\w*|templatefile")
_CLIMBING = re.compile(r"(?<![\w.])(?:\.\./)++[\w./-]*+")
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".csv", ".txt")
_STRINGS = ("string_lit", "quoted_template", "heredoc_template")
_UNCHANGING = ("abspath", "pathexpand", "tostring", "trimspace", "chomp", "toset", "tolist")
_MOST_VALUES, _LONGEST, _DEEPEST = 64, 4096, 60


@dataclass(frozen=True)
class Read:
    pattern: str  # An absolute glob, which may hold UNKNOWN.
    where: str
    is_guess: bool = False  # It is made of a value that only might reach the call.


@dataclass(frozen=True)
class _Code:
    """An expression, with the folder of the module that it belongs to."""

    node: Node
    folder: str


@dataclass
class ModuleCode:
    """The code of a root module and of the local modules that it calls."""

    root: str
    _given: dict[tuple[str, str], list[_Code | str]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _calls: list[tuple[_Code, str]] = field(default_factory=list)
    _passed_on: list[tuple[_Code, str]] = field(default_factory=list)  # To remote modules.
    _climbing: list[_Code | str] = field(default_factory=list)  # Every text with a .. in it.
    _known: dict[tuple[str, str], list[str]] = field(default_factory=dict)

    def add_code(self, path: str, content: bytes) -> None:
        folder = posixpath.dirname(path)
        source = _json_as_hcl(content) if path.endswith(".json") else content
        for block in _children(_body(source), "block"):
            kind, *labels = (
                _text(word).strip('"') for word in _children(block, "identifier", "string_lit")
            )
            attributes = _attributes(next(iter(_children(block, "body")), None))
            where = path if path.endswith(".json") else f"{path}:{block.start_point[0] + 1}"
            if kind == "locals":
                for name, node in attributes.items():
                    self._given[folder, f"local.{name}"].append(_Code(node, folder))
            elif kind == "variable" and labels and "default" in attributes:
                self._given[folder, f"var.{labels[0]}"].append(_Code(attributes["default"], folder))
            elif kind == "module" and "source" in attributes:
                self._add_call_of_module(folder, attributes, where)
            self._search(block, folder, path)

    def add_var_file(self, path: str, content: bytes) -> None:
        if path.endswith(".json"):
            self.add_vars(_json_object(content))
            return
        for name, node in _attributes(_body(content)).items():
            self._given[self.root, f"var.{name}"].append(_Code(node, self.root))
            self._search(node, self.root, path)

    def add_vars(self, values: Mapping[str, Any]) -> None:
        for name, value in values.items():
            is_plain = isinstance(value, str) and "${" not in value
            self._given[self.root, f"var.{name}"].append(value if is_plain else UNKNOWN)
            self._climbing += [text for text in map(str, scalars(value)) if ".." in text]

    def add_data(self, path: str, content: bytes) -> None:
        """Any other file: it may hold a path, or be a template that reads one."""
        if path.endswith(_DATA_SUFFIXES):
            self._climbing += _CLIMBING.findall(content.decode(errors="replace"))
        elif path.endswith("tpl") and (body := _body(b"x = " + _heredoc(content))):
            self._search(body, self.root, path)

    def reads(self) -> Iterator[Read]:
        climbing = [text for code in self._climbing for text in self._values(code)]
        for code, where in self._calls:
            name, arguments = _call(code.node)
            values = [self._values(_Code(node, code.folder)) for node in arguments[:2]]
            paths = _joined(values, "/") if name == "fileset" else values[0]
            yield from self._reads(paths, climbing, where)
        for code, where in self._passed_on:  # What such a module does with a path cannot be seen.
            strings = (node for node in _below(code.node) if node.type in (*_STRINGS, "expression"))
            texts = {text for node in strings for text in self._values(_Code(node, code.folder))}
            for path in sorted(text for text in texts if "../" in text):
                yield Read(self._absolute(path), where, is_guess=True)
                yield Read(self._absolute(f"{path}/**"), where, is_guess=True)

    def _reads(self, paths: list[str], climbing: list[str], where: str) -> Iterator[Read]:
        for path in paths:
            yield Read(self._absolute(path), where)
            before, unknown, after = path.partition(UNKNOWN)
            for text in dict.fromkeys(climbing if unknown else ()):
                start = "" if text.startswith("/") else before
                yield Read(self._absolute(start + text + after), where, is_guess=True)

    def _absolute(self, path: str) -> str:
        return posixpath.normpath(posixpath.join(REPOSITORY, self.root, path))

    def _add_call_of_module(self, folder: str, attributes: dict[str, Node], where: str) -> None:
        source = self._values(_Code(attributes.pop("source"), folder))[0]
        called = posixpath.normpath(posixpath.join(folder, source))
        for name, node in attributes.items():
            if source.startswith(("./", "../")):
                self._given["" if called == "." else called, f"var.{name}"].append(
                    _Code(node, folder)
                )
            else:
                self._passed_on.append((_Code(node, folder), where))

    def _search(self, top: Node, folder: str, path: str) -> None:
        ahead = [(top, False)]
        while ahead:
            node, is_tried = ahead.pop()
            name, arguments = _call(node) if node.type == "function_call" else ("", [])
            if arguments and (
                name in ("fileset", "fileexists") or (is_tried and _READERS.fullmatch(name))
            ):
                where = path if path.endswith(".json") else f"{path}:{node.start_point[0] + 1}"
                self._calls.append((_Code(node, folder), where))
            if node.type in _STRINGS and ".." in _text(node):
                self._climbing.append(_Code(node, folder))
            if not (
                node.type == "attribute"
                and _text(node.children[0]) == "source"
                and top.type == "block"
                and _text(top.children[0]) == "module"
            ):
                ahead += [
                    (child, is_tried or name in ("try", "can")) for child in node.named_children
                ]

    def _values(self, code: _Code | str, depth: int = 0) -> list[str]:
        """Every text that an expression may yield. For a list, every item."""
        if isinstance(code, str):
            return [code]
        found = self._evaluated(code, depth + 1) if depth < _DEEPEST else []
        return _bounded(found) or [UNKNOWN]

    def _evaluated(self, code: _Code, depth: int) -> list[str]:
        node, parts = (
            code.node,
            [part for part in code.node.named_children if part.type != "comment"],
        )

        def values(nodes: Iterable[Node]) -> list[list[str]]:
            return [self._values(_Code(inner, code.folder), depth) for inner in nodes]

        if node.type == "template_literal":
            return [_text(node)]
        if node.type in _STRINGS:
            pieces = [part for part in parts if part.type.startswith("template_")]
            return _joined(values(pieces), "")
        if node.type == "expression" and [part.type for part in parts] == [
            "variable_expr",
            "get_attr",
        ]:
            return self._named(code.folder, "".join(_text(node).split()), depth)
        if node.type == "function_call":
            name, arguments = _call(node)
            if name == "join" and len(arguments) == 2:
                items = (
                    _children(inner, "expression")
                    for inner in _below(arguments[1])
                    if inner.type == "tuple"
                )
                is_list = _text(arguments[1]).startswith("[")
                return (
                    _joined(values(next(items, [])), values(arguments[:1])[0][0]) if is_list else []
                )
            return _result_of(name, values(arguments))
        if node.type in ("conditional", "tuple", "template_interpolation"):
            choices = _children(node, "expression")[node.type == "conditional" :]
            return [text for texts in values(choices) for text in texts]
        return values(parts)[0] if len(parts) == 1 else []

    def _named(self, folder: str, name: str, depth: int) -> list[str]:
        if name in ("path.module", "path.root", "path.cwd"):
            return [posixpath.join(REPOSITORY, folder if name == "path.module" else self.root)]
        if (folder, name) not in self._known:
            self._known[folder, name] = [UNKNOWN]  # For one that refers to itself.
            given = self._given.get((folder, name), [])
            self._known[folder, name] = [
                text for code in given for text in self._values(code, depth)
            ]
        return self._known[folder, name]


def _result_of(function: str, arguments: list[list[str]]) -> list[str]:
    texts = [text for argument in arguments for text in argument]
    if function in (*_UNCHANGING, "try", "coalesce", "concat"):
        return texts
    if function == "dirname":
        return [posixpath.normpath(f"{text or '.'}/..") for text in texts]
    if function == "format" and len(arguments) > 1:
        pieces: list[list[str]] = []
        for number, piece in enumerate(re.split(r"%[svd]", arguments[0][0]), start=1):
            pieces += [[piece], *arguments[number : number + 1]]
        return _joined(pieces, "")
    return []


def _joined(pieces: list[list[str]], separator: str) -> list[str]:
    return _bounded(separator.join(texts) for texts in product(*pieces))


def _bounded(texts: Iterable[str]) -> list[str]:
    """Too many values, or too long ones, count as unknown."""
    found = list(dict.fromkeys(islice(texts, _MOST_VALUES + 1)))
    if len(found) > _MOST_VALUES:
        return [posixpath.commonprefix(found) + UNKNOWN]
    return [text if len(text) <= _LONGEST else UNKNOWN for text in found]


def _body(source: bytes) -> Node | None:
    tree = Parser(Language(tree_sitter_hcl.language())).parse(source)
    return next(iter(_children(tree.root_node, "body")), None)


def _children(node: Node | None, *types: str) -> list[Node]:
    return [child for child in node.children if child.type in types] if node else []


def _below(top: Node) -> list[Node]:
    nodes = [top]
    for node in nodes:
        nodes += node.named_children
    return nodes


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _attributes(body: Node | None) -> dict[str, Node]:
    return {_text(node.children[0]): node.children[-1] for node in _children(body, "attribute")}


def _call(node: Node) -> tuple[str, list[Node]]:
    arguments = next(iter(_children(node, "function_arguments")), None)
    return _text(node.children[0]), _children(arguments, "expression")


def _heredoc(content: bytes) -> bytes:
    return b"<<END_OF_TEXT\n" + content + b"\nEND_OF_TEXT\n"


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return {}  # The program says what is wrong with it.
    return found if isinstance(found, dict) else {}


def _json_as_hcl(content: bytes) -> bytes:
    """The strings of a file in JSON syntax, each a template, in blocks of the native syntax."""

    def block(header: str, body: Any) -> bytes:
        lines = [f"{header} {{\n".encode()]
        for name, value in body.items() if isinstance(body, dict) else [("x", body)]:
            texts = [_heredoc(str(text).encode(errors="replace")) for text in scalars(value)]
            lines.append(
                re.sub(r"[^\w-]", "_", name).encode() + b" = [" + b",".join(texts) + b"]\n"
            )
        return b"".join([*lines, b"}\n"])

    blocks = []
    for kind, content_of_kind in _json_object(content).items():
        if kind in ("variable", "module") and isinstance(content_of_kind, dict):
            blocks += [
                block(f"{kind} {json.dumps(label)}", body)
                for label, body in content_of_kind.items()
            ]
        else:
            blocks.append(block("locals" if kind == "locals" else "other", content_of_kind))
    return b"".join(blocks)
