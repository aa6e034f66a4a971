"""Parses a module's code, var files and templates, and reads the blocks that a render needs.

Only the program judges whether a module is valid: what cannot be read here is passed over.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tree_sitter import Node

from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.sandbox import hcl, pool

_NAMESPACED_CALL = re.compile(rb"(?<![\w:-])[\w-]++(?:::[\w-]++)++(?=\()")
_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|[\\\"nrt])")
_LABELLED = {"module": True, "variable": True, "backend": True, "cloud": False}


def parse(source: bytes, file: str) -> Node:
    """Blocks. A large text is first tried in a worker, and parsed here only if it fits there."""
    if not hcl.is_small(source):
        try:
            pool.cached_call(hcl.count_nodes, source)
        except limits.LimitExceeded as error:
            raise GitsyncError(f"parsing it {error}", where=file, remedy="Split it up.") from None
    return hcl.parse(source)


def parse_code(source: bytes, file: str) -> Node:
    """Parses code. Functions lose their namespaces first, which the parser does not know."""
    source = _NAMESPACED_CALL.sub(
        lambda name: name[0].removeprefix(b"core::").replace(b"::", b"_"), source
    )
    top = parse(source, file)
    # These trees are kept.
    limits.budget().spend(top.descendant_count * limits.BYTES_PER_NODE, file)
    return top


def parse_template(source: bytes, file: str) -> Node:
    return parse_code(b"x = " + _heredoc(source), file)


def children(node: Node | None, *types: str) -> list[Node]:
    return [child for child in node.children if child.type in types] if node else []


def below(top: Node) -> list[Node]:
    nodes = [top]
    for node in nodes:
        nodes += node.named_children
    return nodes


def above(node: Node) -> Iterator[Node]:
    while parent := node.parent:
        yield (node := parent)


def text_of(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def literal_text(node: Node) -> str:
    """The text of a literal piece of a template. Only a quoted one has escapes."""
    text = text_of(node).replace("$${", "${").replace("%%{", "%{")
    if node.parent and node.parent.type == "heredoc_template":
        return text
    return _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), text)


def blocks_in(parent: Node) -> list[Node]:
    return [block for body in children(parent, "body") for block in children(body, "block")]


def header_of(block: Node) -> list[str]:
    """A block's type and labels."""
    return [text_of(word).strip('"') for word in children(block, "identifier", "string_lit")]


def attributes_in(parent: Node) -> dict[str, Node]:
    found = (node for body in children(parent, "body") for node in children(body, "attribute"))
    return {text_of(node.children[0]): node.children[-1] for node in found}


def call_of(node: Node) -> tuple[str, list[Node]]:
    arguments = next(iter(children(node, "function_arguments")), None)
    return text_of(node.children[0]), children(arguments, "expression")


def json_object(content: bytes) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return {}  # The program says what is wrong with it.
    return found if isinstance(found, dict) else {}


def strings_in(value: Any) -> list[str]:
    """The keys and scalars of JSON data."""
    parts = [value]
    for part in parts:
        if isinstance(part, dict | list):
            parts += [*part, *part.values()] if isinstance(part, dict) else part
    scalars = (part for part in parts if not isinstance(part, dict | list))
    return [part if isinstance(part, str) else json.dumps(part) for part in scalars]


def json_as_hcl(content: bytes) -> bytes:
    """The strings of a file in JSON syntax, each a template, in blocks of the native syntax."""

    def block(header: str, body: Any) -> bytes:
        lines = [f"{header} {{\n".encode()]
        for name, value in body.items() if isinstance(body, dict) else [("x", body)]:
            texts = [_heredoc(text.encode(errors="replace")) for text in strings_in(value)]
            attribute = re.sub(r"^(?![a-zA-Z])|[^\w-]", "_", name).encode()
            lines.append(attribute + b" = [" + b",".join(texts) + b"]\n")
        return b"".join([*lines, b"}\n"])

    blocks = []
    for kind, content_of_kind in json_object(content).items():
        for group in content_of_kind if isinstance(content_of_kind, list) else [content_of_kind]:
            if kind in ("variable", "module", "output") and isinstance(group, dict):
                blocks += [block(f"{kind} {json.dumps(name)}", group[name]) for name in group]
            else:
                blocks.append(block("locals" if kind == "locals" else "other", group))
    return b"".join(blocks)


def _heredoc(content: bytes) -> bytes:
    return b"<<END_OF_TEXT\n" + content + b"\nEND_OF_TEXT\n"


@dataclass(frozen=True)
class Block:
    type: str  # module, variable, backend or cloud.
    label: str
    file: str
    line: int = 0
    literals: dict[str, Any] = field(default_factory=dict)
    computed: dict[str, str] = field(default_factory=dict)  # The other attributes, as code.

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def read_blocks(content: bytes, file: str) -> list[Block]:
    if not file.endswith(".json"):
        return list(_native_blocks(parse(content, file), file))
    try:
        return list(_json_blocks(json.loads(content), file))
    except (ValueError, RecursionError) as error:
        where = f"{file}:{getattr(error, 'lineno', 1)}"
        cause = f"not valid JSON: {getattr(error, 'msg', 'it cannot be decoded')}"
        raise GitsyncError(cause, where=where, remedy="Fix it.") from None


def _native_blocks(parent: Node, file: str) -> Iterator[Block]:
    for node in hcl.members(parent, "block"):
        words = [
            text_of(c).strip('"') for c in node.children if c.type in ("identifier", "string_lit")
        ]
        if words == ["terraform"] and parent.type != "block":
            yield from _native_blocks(node, file)
        elif words[0] in _LABELLED:
            block = Block(words[0], words[-1], file, node.start_point[0] + 1)
            for attribute in hcl.members(node, "attribute"):
                name, source = text_of(attribute.children[0]), text_of(attribute.children[-1])
                try:
                    _note(block, name, json.loads(source))
                except (ValueError, RecursionError):
                    block.computed[name] = source
            yield block


def _objects(value: Any) -> list[dict[str, Any]]:
    """JSON syntax allows a list of objects wherever it allows one."""
    return [
        block
        for block in (value if isinstance(value, list) else [value])
        if isinstance(block, dict)
    ]


def _json_blocks(document: Any, file: str) -> Iterator[Block]:
    tops = _objects(document)
    settings = [inner for top in tops for inner in _objects(top.get("terraform"))]
    for top in tops + settings:
        for kind, is_labelled in _LABELLED.items():
            for group in _objects(top.get(kind)):
                for label, bodies in group.items() if is_labelled else [(kind, group)]:
                    for body in _objects(bodies):
                        block = Block(kind, label, file)
                        for name, value in body.items():
                            _note(block, name, value)
                        yield block


def _note(block: Block, name: str, value: Any) -> None:
    if isinstance(value, dict | list) or "${" in str(value) or "%{" in str(value):
        block.computed[name] = json.dumps(value, ensure_ascii=False)
    else:
        block.literals[name] = value
