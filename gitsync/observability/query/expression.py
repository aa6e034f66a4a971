"""One expression of a query, and which fields of which variables it reads."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gitsync.model import limits
from gitsync.model.document_masking import Tree, tree_of
from gitsync.model.errors import UsageError
from gitsync.sandbox import cel

_STRINGS = ("kind", "name", "ns", "api_version", "stack", "target", "health", "reason")
VARIABLES = (*_STRINGS, "resource", "live")

# It also finds words in strings, which only makes it read more than is needed.
_READ = re.compile(r"\b(health|reason|resource|live)\b((?:\.[A-Za-z_]\w*\b(?!\s*(?:\(|//)))*)")
_FREE_BYTES = 16 * 1024  # Of each value: a column may hold every resource, but no more than that.


class Expression:
    def __init__(self, text: str, where: str) -> None:
        self.text = text
        self._where = where
        self._names = [name for name in VARIABLES if name in cel.words_in(text)]

    def result_type(self) -> str:
        """Raises if it is not valid. Blocks."""
        try:
            return cel.result_type(self.text, VARIABLES, _STRINGS)
        except ValueError as error:
            remedy = f'Write CEL, such as kind == "Deployment". It can use {", ".join(VARIABLES)}.'
            raise UsageError(str(error), where=self._where, remedy=remedy) from None

    def values(self, subjects: Sequence[cel.Values]) -> list[Any]:
        """A cel.Failure where it fails, as where it needs a variable that is not given. Blocks."""
        given = [{name: has[name] for name in self._names if name in has} for has in subjects]
        # Thousands share a kind and a health, and need only one evaluation between them.
        keys = [
            number if "resource" in values or "live" in values else tuple(values.items())
            for number, values in enumerate(given)
        ]
        distinct = dict(zip(keys, given, strict=True))
        chains = [(self.text,)]
        answers = cel.evaluate_chains(VARIABLES, ((values, chains) for values in distinct.values()))
        results = {}
        for key, [[result]] in zip(distinct, answers, strict=True):
            if isinstance(result, cel.Failure) and result.is_limit:
                raise UsageError(result.cause, where=self._where, remedy="Make it simpler.")
            if not isinstance(result, cel.Failure | bool):
                limits.spend(limits.size_of(result) - _FREE_BYTES)
            results[key] = result
        return [results[key] for key in keys]

    def paths(self) -> Iterator[tuple[str, ...]]:
        return ((found[1], *found[2].split(".")[1:]) for found in _READ.finditer(self.text))


def read_by(expressions: Iterable[Expression]) -> Tree:
    """The fields that they read, by variable. Variables that cost nothing to know are left out."""
    return tree_of(path for expression in expressions for path in expression.paths()) or {}
