"""CEL over documents that may hold secrets: no error of an evaluation quotes a value."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

from pydantic import AfterValidator

from gitsync.model.patterns import searcher

Variables = tuple[str, ...]

_NOISE = re.compile(r"^(?:[A-Z_]+: )+(?:<input>:[\d:]+ )?| \(in container ''\)| \[[A-Z_]+\]$")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')
_WRONG_TYPES = re.compile(r"No matching overloads found : ([^(]*\([\w, ]*\))")
_OWN_WORDS = re.compile(r"[A-Za-z<>(),. -]*")  # The library quotes a value, or sets it off by ":".
_STRING = r"""(?:[rR](?:"[^"\n]*"|'[^'\n]*')|"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_MATCHES = re.compile(rf"//.*|{_STRING}|\.matches\(\s*({_STRING})\s*\)")
_KEPT_MATCHES = "matches_compiled"


class Unevaluable(Exception):
    pass


def predicate(*variables: str) -> AfterValidator:
    """For a field whose text must compile, and be able to give true or false."""

    def checked(expression: str) -> str:
        gives = result_type(compiled(expression, variables))
        if gives not in ("BOOL", "DYN"):
            raise ValueError(f"it must be true or false, and gives {gives.lower()}")
        return expression

    return AfterValidator(checked)


def result_type(program: Any) -> str:
    try:
        return str(program.return_type().name())
    except RuntimeError:  # The library cannot name some types, such as that of {1.5: 1}.
        return "something else"


def needs_only(expression: str, variables: Variables) -> bool:
    try:
        return bool(compiled(expression, variables))
    except ValueError:
        return False


def mentions(expression: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", expression))


@lru_cache(maxsize=4096)
def compiled(expression: str, variables: Variables) -> Any:
    try:
        as_written = _environment(variables).compile(expression)
        faster = _with_kept_patterns(expression)
        return as_written if faster == expression else _environment(variables).compile(faster)
    except RuntimeError as error:
        cause = _NOISE.sub("", str(error).partition("\n")[0])
        raise ValueError(f"not valid CEL over {', '.join(variables)}: {cause}") from None


def _with_kept_patterns(expression: str) -> str:
    def respelt(found: re.Match[str]) -> str:
        with suppress(Unevaluable, ValueError):
            facts = Facts((), {})
            if found[1] and searcher(facts.value(found[1])):
                facts.value(f"matches('', {found[1]})")  # What CEL refuses must still fail.
                return f".{_KEPT_MATCHES}({found[1]})"
        return found[0]

    is_plain = "'''" not in expression and '"""' not in expression
    return (
        _MATCHES.sub(respelt, expression) if is_plain and ".matches(" in expression else expression
    )


def _search(text: str, pattern: str) -> bool:
    if (search := searcher(pattern)) is None:
        raise ValueError("use matches")
    return search(text)


class Facts:
    """Values for many expressions. Handing them to CEL costs more than most evaluations."""

    def __init__(self, variables: Variables, values: Mapping[str, Any]) -> None:
        self._variables = variables
        self._activation = _environment(variables).Activation(values)

    def holds(self, expression: str) -> bool:
        value = self.value(expression)
        if not isinstance(value, bool):
            raise Unevaluable("it gives neither true nor false")
        return value

    def value(self, expression: str) -> Any:
        try:
            result = compiled(expression, self._variables).eval(self._activation)
            is_error, value = result.type().name() == "ERROR", result.plain_value()
        except RuntimeError as error:
            is_error, value = True, error
        if is_error:  # CEL's errors are values, and truthy ones.
            raise Unevaluable(_without_values(str(value), expression))
        return value


def _without_values(error: str, expression: str) -> str:
    error = _NOISE.sub("", error.partition("\n")[0])
    if found := _MISSING_KEY.fullmatch(error):
        # A key that the expression does not spell out was computed, perhaps from a secret.
        is_spelt_out = found[1] and mentions(expression, found[1])
        return f"there is no field `{found[1]}`" if is_spelt_out else "a key is missing"
    if found := _WRONG_TYPES.fullmatch(error):
        return f"the types do not fit: {found[1].replace(_KEPT_MATCHES, 'matches')}"
    if error.startswith("Applying SELECT"):
        return "it reads a field of null, or of a value that has none"
    found = _OWN_WORDS.match(error)
    return (found and found[0].strip()) or "it fails"


@lru_cache
def _environment(variables: Variables) -> Any:
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_bindings, ext_encoders, ext_optional, ext_strings

    texts = [cel.Type.STRING, cel.Type.STRING]
    search = cel.Overload(_KEPT_MATCHES, cel.Type.BOOL, texts, is_member=True, impl=_search)
    return cel.NewEnv(
        functions=[cel.FunctionDecl(_KEPT_MATCHES, [search])],
        variables=dict.fromkeys(variables, cel.Type.DYN),
        extensions=[
            ext_strings.ExtStrings(),
            ext_encoders.ExtEncoders(),
            ext_optional.ExtOptional(),
            ext_bindings.ExtBindings(),
        ],
    )
