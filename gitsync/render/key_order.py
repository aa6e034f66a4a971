"""Rewrites a CEL expression so that `map` and `filter` walk mappings in the order of their keys.

CEL walks a mapping in another order in every process, so one commit would render differently.
"""

import re
from typing import Any

SORTED = "sortedKeys"  # The function that the rewritten expression calls.

_QUOTED = r""""{3}.*?"{3}|'{3}.*?'{3}|"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'"""
_TOKEN = re.compile(
    r"(?s)(?P<space>\s+|//[^\n]*)|(?P<walk>\.\s*(?:map|filter)\b(?=\s*\())"
    r"""|(?P<member>\.\s*\w+)|(?P<operator>in\b)|(?P<value>[bB]?[rR](?:"(?!"")[^"]*"|'(?!'')[^']*')"""
    rf"|[bBrR]{{0,2}}(?:{_QUOTED})|\w+)|(?P<open>[(\[{{])|(?P<close>[)\]}}])|."
)
_AFTER = f")].map(_w, type(_w) == map ? {SORTED}(_w.map(_k, _k)) : _w)[0]"


def in_key_order(expression: str) -> str:
    pieces: list[str] = []
    start: int | None = None  # Of the operand that the next member or index would continue.
    outer: list[int] = []  # The same, for each open bracket.
    for token in _TOKEN.finditer(expression):
        kind = token.lastgroup
        if kind == "walk" and start is not None:
            pieces[start] = f"[dyn({pieces[start]}"
            pieces.append(_AFTER)
        elif kind == "value":
            start = len(pieces)
        elif kind == "open":
            outer.append(len(pieces) if start is None else start)
            start = None
        elif kind == "close":
            start = outer.pop() if outer else None
        elif kind not in ("space", "member"):
            start = None
        pieces.append(token[0])
    return "".join(pieces)


def sorted_keys(keys: list[Any]) -> list[Any]:
    return sorted(keys, key=lambda key: (type(key).__name__, key))
