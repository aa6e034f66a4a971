"""Evaluates a module's expressions as far as is possible before the program runs.

A result stands for every text that the expression may yield, and for every key and item of a
collection. It may stand for more, never for less: what is not understood is UNKNOWN only if all
that it is made from cannot climb out of a folder, and is otherwise ANYWHERE.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from tree_sitter import Node

from gitsync.render import hcl_syntax as syntax
from gitsync.render import path_texts as texts
from gitsync.render.path_texts import ANYWHERE, REPOSITORY, UNKNOWN

# The attributes that are asked of a value, outermost first.
Steps = tuple[str, ...]
_ANY_ITEM, _KEYS = "[*]", "[keys]"

STRINGS = ("string_lit", "quoted_template", "heredoc_template")
_KEEPS_SHAPE = re.compile(
    r"to(set|list|map|string)|(non)?sensitive|try|coalesce(list)?|concat|merge|compact|distinct"
    r"|sort|reverse|slice|set(union|subtract|intersection)|pathexpand"
)
_KEEPS_TEXTS = re.compile(r"lookup|element|one|keys|values|flatten|zipmap|setproduct")
_YIELDS_NO_PATH = re.compile(r"(file)?(base64)?(md5|sha\d+)|length|can|contains|fileexists")
_DESCRIBES_ACCOUNT = re.compile(r"data\.\w+_(region|partition|caller_identity|client_config)\.")
_DATA_SUFFIXES = (".yaml", ".yml", ".json", ".csv", ".txt")
_DEEPEST, _MOST_STEPS = 120, 6


@dataclass(frozen=True)
class Code:
    """An expression, with the folder of the module that it belongs to."""

    node: Node
    folder: str
    template_vars: "Code | None" = None  # In a template file: what it is rendered with.

    def at(self, node: Node) -> "Code":
        return Code(node, self.folder, self.template_vars)


class Evaluator:
    def __init__(self, root: str, files: Mapping[str, bytes]) -> None:
        # By a module's folder and a name in it, such as local.a or data.archive_file.a.output_path.
        self.given: dict[tuple[str, str], list[Code | str]] = defaultdict(list)
        self.called: dict[tuple[str, str], str] = {}  # The folders of local modules, likewise.
        self._root = root
        self._files = files
        self._known: dict[tuple[Code, Steps], list[str]] = {}
        self._depth = 0

    def forget(self) -> None:
        """For when there is more code, or more files."""
        self._known.clear()

    def values(self, code: Code | str, steps: Steps = ()) -> list[str]:
        if isinstance(code, str):
            return [code]
        if self._depth > _DEEPEST:
            return [ANYWHERE]
        key = code, steps[:_MOST_STEPS]
        if key not in self._known:
            self._known[key] = [UNKNOWN]  # For one that refers to itself.
            self._depth += 1
            self._known[key] = texts.bounded(self._evaluated(*key)) or [UNKNOWN]
            self._depth -= 1
        return self._known[key]

    def files_at(self, paths: Iterable[str]) -> list[str]:
        """Those of the gathered files that these paths may name."""
        globs = [texts.absolute(path, self._root).replace(UNKNOWN, "*") for path in paths]
        globs = [glob.replace("[", "[[]") for glob in globs]
        return [
            path
            for path in self._files
            if any(fnmatchcase(f"{REPOSITORY}/{path}", glob) for glob in globs)
        ]

    def _all(self, code: Code, nodes: Iterable[Node], steps: Steps = ()) -> list[str]:
        return [text for node in nodes for text in self.values(code.at(node), steps)]

    def _evaluated(self, code: Code, steps: Steps) -> list[str]:
        node = code.node
        parts = [part for part in node.named_children if part.type != "comment"]
        expressions = syntax.children(node, "expression")
        match node.type:
            case "template_literal":
                return [syntax.literal_text(node)]
            case kind if kind in STRINGS:
                return texts.joined(self._pieces(code, parts))
            case "expression" if parts:
                asked = (*map(_step, parts[1:]), *steps)
                if syntax.children(node, "splat"):
                    asked = asked[: asked.index("")]
                if parts[0].type == "variable_expr":
                    return self._named(code, syntax.text_of(parts[0]), asked)
                return self.values(code.at(parts[0]), asked)
            case "function_call":
                return self._result(code, steps)
            case "conditional":
                return self._all(code, expressions[1:], steps)
            case "template_interpolation":
                return self._all(code, expressions)
            case "tuple" | "for_tuple_expr":
                return self._all(code, expressions, steps[1:])
            case "object":
                pairs = (syntax.children(part, "expression") for part in parts)
                return [text for pair in pairs if pair for text in self._item(code, pair, steps)]
            case "for_object_expr":
                return self._item(code, expressions, steps)
            case "literal_value" | "template_expr" | "collection_value" | "for_expr":
                return self._all(code, parts, steps)
        return [texts.made_from([] if node.type == "operation" else self._all(code, parts))]

    def _pieces(self, code: Code, parts: list[Node]) -> Iterable[list[str]]:
        """The parser leaves out the space between the pieces of a template."""
        source, start = code.node.text or b"", code.node.start_byte
        is_quoted = code.node.type != "heredoc_template"
        end = start + 1 if is_quoted else None
        for piece in (part for part in parts if part.type.startswith("template_")):
            if end is not None and (gap := source[end - start : piece.start_byte - start]):
                yield [gap.decode(errors="replace")]
            yield self.values(code.at(piece))
            end = piece.end_byte

    def _item(self, code: Code, pair: list[Node], steps: Steps) -> list[str]:
        """What one key and its value add to what is asked of their object."""
        written = syntax.text_of(pair[0])
        is_word = code.node.type == "object" and re.fullmatch(r"[\w-]+", written)
        keys = [written] if is_word else self.values(code.at(pair[0]))
        if not steps or steps[0] == _KEYS:
            return keys + ([] if steps else self._all(code, pair[1:]))
        is_other = is_word and steps[0] not in (written, _ANY_ITEM)
        is_grouped = syntax.children(code.node, "ellipsis")
        return [] if is_other else self._all(code, pair[1:], () if is_grouped else steps[1:])

    def _named(self, code: Code, name: str, steps: Steps) -> list[str]:
        if (items := self._iterated(code, name, steps)) is not None:
            return items
        if code.template_vars:
            return self.values(code.template_vars, (name, *steps))
        words = (name, *steps)
        if words[:2] == ("path", "cwd"):
            return [texts.absolute(".", self._root)]
        if name == "path":
            folder = code.folder if steps[:1] == ("module",) else self._root
            return [posixpath.relpath(f"/{folder}", f"/{self._root}")]
        folder, length = code.folder, {"var": 2, "local": 2, "data": 4}.get(name, 3)
        if name not in ("var", "local") and words[length - 1 : length] == (_ANY_ITEM,):
            words = (*words[: length - 1], *words[length:])  # One of a block's instances.
        address = ".".join(words[:length])
        if (called := self.called.get((folder, ".".join(words[:2])))) is not None:
            folder, address = called, ".".join(("output", *words[2:3]))
        if given := self.given.get((folder, address)):
            return [text for value in given for text in self.values(value, words[length:])]
        # What a provider or a remote module computes may be anything.
        is_name = name in ("var", "local", "terraform", "tofu", "count")
        return [UNKNOWN if is_name or _DESCRIBES_ACCOUNT.match(address) else ANYWHERE]

    def _iterated(self, code: Code, name: str, steps: Steps) -> list[str] | None:
        """None unless a `for` or a `for_each` around the expression gives it this name."""
        for outer in syntax.above(code.node):
            for intro in syntax.children(outer, "for_intro", "template_for_start"):
                names = [syntax.text_of(word) for word in syntax.children(intro, "identifier")]
                collection = syntax.children(intro, "expression")
                if name in names and not intro.start_byte <= code.node.start_byte < intro.end_byte:
                    if name == names[-1]:
                        return self._all(code, collection, (_ANY_ITEM, *steps))
                    return [UNKNOWN, *self._all(code, collection, (_KEYS,))]
            attributes = syntax.attributes_in(outer) if outer.type == "block" else {}
            if "for_each" in attributes:
                kind, *labels = syntax.header_of(outer)
                iterator = labels[0] if kind == "dynamic" and labels else "each"
                if "iterator" in attributes and kind == "dynamic":
                    iterator = syntax.text_of(attributes["iterator"])
                if name == iterator:
                    asked = {"key": (_KEYS,), "value": (_ANY_ITEM, *steps[1:])}
                    found = self._all(
                        code, [attributes["for_each"]], asked.get("".join(steps[:1]), ())
                    )
                    return found + [UNKNOWN] * (kind == "dynamic")  # A list's keys are numbers.
        return None

    def _result(self, code: Code, steps: Steps) -> list[str]:
        name, nodes = syntax.call_of(code.node)
        is_spread = syntax.text_of(code.node).rstrip(") \r\n").endswith("...")
        if _KEEPS_SHAPE.fullmatch(name):
            return self._all(code, nodes, () if is_spread else steps)
        if _YIELDS_NO_PATH.fullmatch(name) or not nodes:
            return [UNKNOWN]
        arguments = [self.values(code.at(node)) for node in nodes]
        first, given = arguments[0], [text for argument in arguments for text in argument]
        match name:
            case _ if _KEEPS_TEXTS.fullmatch(name):
                return given
            case "abspath":
                paths = ((path, texts.absolute(path, self._root)) for path in first)
                return [ANYWHERE if ANYWHERE in path else whole for path, whole in paths]
            case "dirname":
                return [folder for path in first for folder in texts.dirnames(path)]
            case "basename":
                return [texts.basename(path) for path in first]
            case "trimspace" | "chomp":
                return [text.strip() for text in first]
            case "fileset":
                return [texts.made_from(arguments[-1])]
            case "file":
                return self._contents(first)
            case "templatefile":
                return [texts.made_from([*self._contents(first), *given[len(first) :]])]
            case "yamldecode" | "jsondecode" | "csvdecode":
                found = [inner for text in first for inner in texts.texts_in_data(text)]
                return found + [text for text in first if texts.may_climb(text)]
            case "format" if len(first) == 1 and not is_spread:
                literals = re.split(r"%[sv]", first[0])
                if len(literals) == len(arguments) and not re.search(r"[%\0\2]", "".join(literals)):
                    pairs = zip(arguments[1:], literals[1:], strict=True)
                    rest = [piece for value, text in pairs for piece in (value, [text])]
                    return texts.joined([literals[:1], *rest])
            case "join" if len(first) == 1 and len(nodes) == 2 and (items := _items(nodes[1])):
                return texts.joined([self.values(code.at(item)) for item in items], first[0])
        return [texts.made_from(given)]

    def _contents(self, paths: list[str]) -> list[str]:
        found = [UNKNOWN]
        for path in self.files_at(paths):
            content = self._files[path].decode(errors="replace")
            is_data = path.endswith(_DATA_SUFFIXES)
            found += texts.texts_in_data(content) if is_data else [texts.made_from([content])]
        return found


def _step(node: Node) -> str:
    """Empty for a splat, after which the shape is not followed."""
    if node.type == "get_attr":
        return syntax.text_of(node.children[-1])
    return _ANY_ITEM if node.type == "index" else ""


def _items(expression: Node) -> list[Node]:
    """Those of a list that is written out."""
    if [part.type for part in expression.children] != ["collection_value"]:
        return []
    return syntax.children(expression.children[0].children[0], "expression")
