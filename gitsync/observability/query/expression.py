"""One compiled CEL expression, and which fields of which variables it reads."""

import base64
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from gitsync.model.errors import UsageError
from gitsync.model.predicates import result_type
from gitsync.observability.query.hiding import Tree, tree_of

VARIABLES = (
    *("kind", "name", "ns", "api_version", "stack", "target"),
    *("health", "reason", "resource", "live"),
)

_NOISE = re.compile(
    r"^(?:[A-Z_]+: )+(?:<input>:[-\d:]+ )?| \(in container ''\)| \[[A-Z_]+\]$|<input>:[\d:]+ "
)
# It also finds words in strings, which only makes it read more than is needed.
_READ = re.compile(r"\b(health|reason|resource|live)\b((?:\.[A-Za-z_]\w*\b(?!\s*(?:\(|//)))*)")


@dataclass(frozen=True, slots=True)
class Unanswered:
    why: str


class Expression:
    def __init__(self, text: str, where: str) -> None:
        self.text = text
        self._names = [name for name in VARIABLES if re.search(rf"\b{name}\b", text)]
        self._of_words = lru_cache(4096)(lambda *pairs: self._evaluated(dict(pairs)))
        try:
            self._compiled = _environment().compile(text)
        except RuntimeError as error:
            remedy = f"It is CEL, over {', '.join(VARIABLES)}."
            raise UsageError(_plain(str(error)), where=where, remedy=remedy) from None

    @property
    def is_test(self) -> bool:
        return result_type(self._compiled) in ("BOOL", "DYN")

    def value(self, variables: Mapping[str, Any]) -> Any:
        """Unanswered if it fails, as it does where it needs a variable that is not given."""
        given = {name: variables[name] for name in self._names if name in variables}
        if "resource" in given or "live" in given:
            return self._evaluated(given)
        return self._of_words(*given.items())  # Thousands share a kind and a health.

    def _evaluated(self, variables: Mapping[str, Any]) -> Any:
        try:
            result = self._compiled.eval(data=variables)
            value = result.plain_value()
        except (RuntimeError, TypeError, ValueError, OverflowError) as error:
            return Unanswered(str(error))
        if isinstance(value, str) and str(result.type()) == "ERROR":
            return Unanswered(value)
        return value if isinstance(value, bool | str) else _as_json(value)

    def paths(self) -> Iterator[tuple[str, ...]]:
        return ((found[1], *found[2].split(".")[1:]) for found in _READ.finditer(self.text))


def read_by(expressions: Iterable[Expression]) -> Tree:
    """By variable, of those that cost something to know."""
    return tree_of(path for expression in expressions for path in expression.paths()) or {}


def in_words(failure: Unanswered) -> str:
    return _plain(failure.why)


def _plain(text: str) -> str:
    return _NOISE.sub("", text.partition("\n")[0])


@cache
def _environment() -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_encoders, ext_strings

    types = dict.fromkeys(VARIABLES, cel.Type.STRING) | dict.fromkeys(VARIABLES[-2:], cel.Type.DYN)
    return cel.NewEnv(
        variables=types, extensions=[ext_strings.ExtStrings(), ext_encoders.ExtEncoders()]
    )


def _as_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {str(key): _as_json(value[key]) for key in sorted(value, key=str)}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    is_plain = math.isfinite(value) if isinstance(value, float) else isinstance(value, int | None)
    return value if is_plain else str(value)
