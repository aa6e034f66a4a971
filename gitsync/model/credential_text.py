"""Finds the credentials in a text: by their shape, and by the names that config text gives them.

One scan serves ini, properties, env files, YAML, JSON, XML, connection strings and command lines,
as such text is often a fragment, a template or a mixture that no parser would take.
"""

import base64
import codecs
import re
from collections.abc import Iterator
from typing import NamedTuple

from gitsync.model.credential_names import (
    NAME_HINTS,
    Suspicion,
    is_credential,
    is_harmless,
    suspicion_of,
)
from gitsync.model.spellings import Reading, Span, joined

# In a pair of fields, as in a container's environment, one names the other.
NAME_FIELDS = ("name", "key", "path", "parameterkey", "parameter_name", "optionname", "header")
VALUE_FIELDS = ("value", "values", "content", "parametervalue", "parameter_value", "defaultvalue")

_SHORTEST = 5
_DEEPEST_STRING = 3
_LONGEST_LOOKED_INTO = 512


class _Rule(NamedTuple):
    pattern: re.Pattern[str]  # Its one group is the credential.
    hints: tuple[str, ...]  # It cannot match without one of these, which are quicker to look for.


def _rule(pattern: str, *hints: str) -> _Rule:
    return _Rule(re.compile(pattern), hints)


_SHAPES = [
    # A URL's password, with an @ or a / in it, and a token in place of its user.
    _rule(r"""://[^\s/:@"']{0,200}+:(?!\d{1,5}[/?,])([^\s/"]{1,500})@(?=[\w\[$({/])""", "://"),
    _rule(r"""://[\w.%-]{1,200}+:(?!\d{1,5}[/?,])([^\s@"']{1,200}+)@(?!sha\d+:)[\w.-]""", "://"),
    _rule(r"://((?=[A-Za-z_-]{0,100}+\d)[\w-]{20,500}+)@", "://"),
    _rule(r"(?<![\w.-])[\w.-]{1,64}+:([^\s:]\S{0,200}?)@(?:tcp|unix)\(", "@tcp(", "@unix("),
    _rule(r"(?<![\w./:-])[\w.-]{1,64}+:([^\s:/@]{1,200}+)@(?!sha\d)[\w.-]{1,99}+:\d{2,5}\b", "@"),
    _rule(r"jdbc:oracle:\w{1,9}:\w{1,64}/([^\s@]{1,200})@", "jdbc:oracle"),
    # URLs that are themselves the credential.
    _rule(r"(?i)[?&](?:sig|(?:x-\w{3,4}-)?signature)=([\w%+/=-]{16,}+)", "sig"),
    _rule(r"[?&](?:key|code)=((?=[A-Za-z_-]{0,99}+\d)[\w%+=-]{20,}+)", "key=", "code="),
    _rule(r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{20,}+)", "hooks.slack"),
    _rule(r"discord(?:app)?\.com/api/webhooks/\d{1,30}/([\w-]{20,}+)", "/api/webhooks/"),
    _rule(r"webhook\.office\.com/webhookb2/([\w@/-]{20,}+)", "webhook.office"),
    _rule(r"api\.telegram\.org/bot(\d{1,20}:[\w-]{20,}+)", "telegram"),
    # Private keys, JSON web tokens, password hashes and HTTP's logins.
    _rule(
        r"BEGIN [A-Z\d ]{0,20}PRIVATE KEY(?: BLOCK)?-----(?:\s|\\+[nr])*+"
        r"(?!\()((?:[^-\"']|-(?!----))*[A-Za-z\d+/=])",
        "private key",
    ),
    _rule(r"(AGE-SECRET-KEY-1[0-9A-Z]{50,}+)", "age-secret"),
    _rule(r"(?<![\w-])(eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+)", "eyj"),
    _rule(r"(\$(?:2[abxy]|apr1|[56y]|argon2i?d?)\$[\w./$=,+]{20,}+)", "$"),
    _rule(
        r"\b(?:Bearer|Basic) ((?=[A-Za-z.-]{0,99}+[\d=_]|.{0,9}[A-Z]{2})[\w.~+/=-]{12,}+)",
        *("bearer ", "basic "),
    ),
    # Tokens that their issuers give a prefix, so that scanners can find them.
    _rule(
        r"\b((?:gh[pousr]|github_pat|[sr]k_live|[sr]k_test|whsec|npm|hf|glsa|glc|dop_v1|dckr_pat)"
        r"_(?=[a-z_]{0,99}+[A-Z\d])\w{20,}+)",
        "_",
    ),
    _rule(
        r"(?<![\w-])((?:glpat|glrt|gldt|xox[abeprs]|xapp|sk|pypi|GOCSPX)"
        r"-(?=[a-z\d_-]{0,99}+[A-Z]|\d{9})[\w-]{20,}+)",
        *("glpat-", "glrt-", "gldt-", "xox", "xapp-", "sk-", "pypi-", "gocspx-"),
    ),
    _rule(r"\b((?:AKIA|ASIA)[A-Z2-7]{16})\b", "akia", "asia"),
    _rule(r"\b(AIza[\w-]{35}|hvs\.[\w-]{24,}+|SG\.[\w-]{22}\.[\w-]{43})", "aiza", "hvs.", "sg."),
]
_ARGUMENT = r"""("[^"\n]{1,200}+"|'[^'\n]{1,200}+'|[^\s"';|&-][^\s"';|&]*+)"""
_LATER = r" [^\n|;&]{0,200}?(?<= )"  # In the same command.
_COMMANDS = [
    _rule(rf"\b(?:mysql|mariadb)[\w-]{{0,9}}+{_LATER}-p{_ARGUMENT}", "mysql", "mariadb"),
    _rule(rf"\b(?:redis|valkey)-cli{_LATER}-a {_ARGUMENT}", "redis-cli", "valkey-cli"),
    _rule(
        rf"\b(?:sshpass|login|mongo(?:sh|dump|restore)?){_LATER}-p {_ARGUMENT}",
        *("sshpass", " login ", "mongo"),
    ),
    _rule(r"""\bcurl [^|;&]{0,200}?(?<=\s)(?:-u|--user)[ =][^\s:]{1,99}+:([^\s"']++)""", "curl "),
    _rule(r"(?i)\bidentified (?:with \w{1,40} )?by ('[^'\n]{1,200}+')", "identified "),
    _rule(r"(?i)\bpassword ('[^'\n]{1,200}+')", "password '"),
    _rule(rf"(?m)^[ \t]*+(?:machine|user|login) [^\n]{{0,200}}?password {_ARGUMENT}", "password "),
]
_NAME = r"[\w.-]{1,100}+"
_NAMED = [
    re.compile(rf"(?<![\w-])--?({_NAME}) ++{_ARGUMENT}"),
    re.compile(rf"(?m)^[ \t]*+({_NAME})[ \t]++(?![=:]|[a-z]++[.,]){_ARGUMENT};?[ \t\r]*+$"),
    re.compile(rf"<({_NAME})>([^<>\n]++)</"),
    re.compile(rf"""\bdefine\( ?["']({_NAME})["'], ?("[^"\n]++"|'[^'\n]++')"""),
    re.compile(rf"""["']--({_NAME})["'], ?("[^"\n-][^"\n]*+"|'[^'\n-][^'\n]*+')"""),
    re.compile(rf"""(?m)- --({_NAME})\r?\n *+- {_ARGUMENT}"""),
]
_KEY = re.compile(rf"""(?<![\w.-])({_NAME})["']?\]?[ \t]*+(:=|=>|=(?![=~])|:(?!//))[ \t]*+""")
_QUOTED = re.compile(r'''"""((?s:.){0,4096}?)"""|"((?:[^"\\\n]|\\.)*+)"|'((?:[^'\n]|'')*+)\'''')
_REST_OF_LINE = re.compile(r"(?:\\\r?\n[ \t]*+|[^\s]|[ \t]++(?![#\s]|$))*+")
_WORD = re.compile(r"""(?:\$?\{\{[^{}\n]*+\}\}|\$\{[^{}\n]*+\}|\$\([^()\n]*+\)|[^\s"';])*+""")
_QUERY_VALUE = re.compile(r"""[^\s"'&]*+""")
_FLOW_VALUE = re.compile(r"""(?:\$?\{\{[^{}\n]*+\}\}|\$\{[^{}\n]*+\}|[^\s"',;}\]])*+""")
_LINE_START = re.compile(r"""\ufeff?[ \t]*+(?:[-#;][ \t]*+|export |set |ENV )?["']?""")
_STRING = re.compile(r'(?<!\\)"((?:[^"\\\n]|\\.)*+)"')
_WITHOUT_SEPARATORS = str.maketrans(":=<", "~~~")
_SECRET_KIND = re.compile(r"""\bkind"?: ?["']?Secret\b""")
_DATA = re.compile(r'\b(?P<key>stringData|data)"?: ?(?:\{(?P<flow>[^{}]++)\}|\r?\n)')
_NEXT_LINE = re.compile(r"\r?\n( ++)(?![-#\s]|[^\n:]*+:(?:\s|$))")
_LABEL = re.compile(r"""["']?([\w./~-]{0,200}+)""")
_BLOCK_START = re.compile(r"[|>][-+\d]{0,2}[ \t]*+\r?\n")
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{20,}+\s*+)++[A-Za-z0-9+/]*+={0,2}\s*+")
_HINTS = tuple({*NAME_HINTS, *(hint for rule in _COMMANDS for hint in rule.hints)})


def shaped_credentials(text: str) -> Iterator[Span]:
    """Those that nothing else looks like, such as a URL's password or a private key."""
    return _matches(_SHAPES, text, text.lower())


def credentials_in(text: str, *, is_prose: bool = False) -> list[Span]:
    """All of them. In prose, such as `invalid token: expired`, a colon alone names nothing."""
    if len(text) < _SHORTEST:
        return []
    if _encodes_credentials(text):
        return [(0, len(text.rstrip()))]
    return joined(_search(text, _DEEPEST_STRING, is_prose=is_prose))


def _search(text: str, depth: int, *, is_prose: bool) -> Iterator[Span]:
    lowered = text.lower()
    yield from _matches(_SHAPES, text, lowered)
    if not any(hint in lowered for hint in _HINTS):
        return
    inner: list[Span] = []

    def search_string(string: re.Match[str]) -> str:
        """A string in JSON may hold a whole file, which is read by itself."""
        if not ("\\" in string[1] or " " in string[1]):
            return string[0]
        reading = Reading(string[1]).unescaped() if "\\" in string[1] else Reading(string[1])
        for span in _search(reading.text, depth - 1, is_prose=is_prose):
            start, end = reading.in_original(span)
            inner.append((string.start(1) + start, string.start(1) + end))
        return string[0].translate(_WITHOUT_SEPARATORS) if "\\" in string[1] else string[0]

    outer = _STRING.sub(search_string, text) if depth else text
    yield from inner
    if depth and '\\":' in outer:  # Escaped JSON, whose enclosing quotes are missing or cut off.
        reading = Reading(outer).unescaped()
        yield from map(reading.in_original, _search(reading.text, depth - 1, is_prose=is_prose))
    yield from _matches(_COMMANDS, outer, lowered)
    yield from _assigned(outer, is_prose=is_prose)
    yield from _named(outer, is_prose=is_prose)
    yield from _secret_data(outer)


def _secret_data(text: str) -> Iterator[Span]:
    """The data of a Secret whose manifest is in the text, whatever its keys are called."""
    has_secret, done = bool(_SECRET_KIND.search(text)), 0
    for found in _DATA.finditer(text):
        if found.start() >= done and (has_secret or found["key"] == "stringData"):
            indent = len(_line_before(text, found.start()))
            start, done = found.span("flow") if found["flow"] else _block(text, found.end(), indent)
            if done > start and not is_harmless(text[start:done]):
                yield start, done


def _line_before(text: str, position: int) -> str:
    return text[max(0, position - 200) : position].rpartition("\n")[2]


def _encodes_credentials(text: str) -> bool:
    if not _BASE64.fullmatch(text):
        return False
    try:
        raw = base64.b64decode(text)
    except ValueError:
        return False
    encoding = "utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8"
    return bool(credentials_in(raw.decode(encoding, "replace")))


def _matches(rules: list[_Rule], text: str, lowered: str) -> Iterator[Span]:
    for pattern, hints in rules:
        if any(map(lowered.__contains__, hints)):
            for found in pattern.finditer(text):
                start, end = _unquoted(found, 1)
                if not is_harmless(text[start:end]):
                    yield start, end


def _unquoted(found: re.Match[str], group: int) -> Span:
    start, end = found.span(group)
    is_quoted = end - start > 2 and found[group][0] == found[group][-1] in "\"'"
    return start + is_quoted, end - is_quoted


def _named(text: str, *, is_prose: bool) -> Iterator[Span]:
    for pattern in _NAMED:
        for found in pattern.finditer(text):
            start, end = _unquoted(found, 2)
            suspicion = min(
                suspicion_of(found[1]), Suspicion.SOME if is_prose else Suspicion.STRONG
            )
            if is_credential(text[start:end], suspicion):
                yield start, end


def _assigned(text: str, *, is_prose: bool) -> Iterator[Span]:
    """The values of `name = value` and `name: value`."""
    keys = list(_KEY.finditer(text))
    done = 0
    for index, key in enumerate(keys):
        if key.start() < done:
            continue
        suspicion = suspicion_of(key[1])
        if key[1].lower() in VALUE_FIELDS:
            suspicion = _suspicion_of_pair(text, keys, index)
        if not suspicion or text.endswith("checksum/", 0, key.start()):
            continue
        start, end, is_certain = _value_after(text, key)
        if not is_certain or (is_prose and key[2] == ":" and text[start - 1] not in "\"'"):
            suspicion = Suspicion.SOME
        if is_credential(text[start:end], suspicion):
            yield start, (done := end)
        elif end - start > _LONGEST_LOOKED_INTO:
            done = end


def _suspicion_of_pair(text: str, keys: list[re.Match[str]], index: int) -> Suspicion:
    """Of the name beside a `value`: before it, or else after it, in the same item."""
    for other in (index - 1, index + 1):
        if 0 <= other < len(keys) and keys[other][1].lower() in NAME_FIELDS:
            first, second = keys[min(index, other)], keys[max(index, other)]
            gap = text[max(first.end(), second.start() - 20) : second.start()]
            if not re.search(r"""(?:\n *- |[{<] ?\w* ?)["']?\Z""", gap):
                name = _LABEL.match(text, keys[other].end())
                return suspicion_of_label(name[1] if name else "")
    return Suspicion.NONE


def suspicion_of_label(label: str) -> Suspicion:
    """Of the value beside a field that names it, which in a JSON patch is a path."""
    return Suspicion.STRONG if label.startswith("/stringData/") else suspicion_of(label)


def _value_after(text: str, key: re.Match[str]) -> tuple[int, int, bool]:
    """Where the value is, and whether this is surely an assignment."""
    position = key.end()
    if quoted := _QUOTED.match(text, position):
        # After `"password="` the quote closes a string, and opens none.
        is_closing = text[key.start() - 1 : key.start()] == text[position] != text[key.end(1)]
        return (
            (position, position, False)
            if is_closing
            else (*quoted.span(quoted.lastindex or 0), True)
        )
    before = _line_before(text, key.start())
    starts_line = bool(_LINE_START.fullmatch(before))
    if text[position : position + 1] in ("{", "[") and not text.startswith("{{", position):
        is_wrapped = starts_line and key[2] == "=" and text[position + 1 : position + 2].isalnum()
        if not (is_wrapped or before.endswith(";")):  # A mapping or a list has keys of its own.
            return position, position, False
    if starts_line and _BLOCK_START.match(text, position):
        return *_block(text, text.index("\n", position) + 1, len(before)), True
    below = _NEXT_LINE.match(text, position) if starts_line and key[2] == ":" else None
    if below and len(below[1]) > len(before):
        return *_block(text, below.start(1), len(before)), True
    is_in_quotes = before[-1:] in ("'", '"') and text[key.end(1)] != before[-1]
    if starts_line and not is_in_quotes:
        # In `PGPASSWORD=$PASSWORD psql` the rest of the line is a command.
        pattern = (
            _WORD if re.match(r"\$[A-Z_]+ ", text[position : position + 100]) else _REST_OF_LINE
        )
    elif is_in_quotes and key[1].lower() == "authorization":
        pattern = re.compile(r"""[^"'\n]*+""")
    elif before.endswith(("?", "&")):
        pattern = _QUERY_VALUE
    else:
        pattern = _WORD if key[2] == "=" else _FLOW_VALUE
    value = pattern.match(text, position)
    end = value.end() if value else position
    if key[2] != ":":
        return position, end, starts_line or text[position - 1] not in " \t"
    if text[position - 1] == ":" and text[key.end(1)] not in "\"'":  # An ARN, an image, a metric.
        return position, end if starts_line and ":" not in text[position:end] else position, False
    return position, end, starts_line or is_in_quotes or before.rstrip(" \"'").endswith((",", "{"))


def _block(text: str, position: int, indent: int) -> Span:
    """The lines of a YAML block scalar, which are indented further than its key."""
    lines = re.compile(rf"(?:[ \t\r]*+\n| {{{indent + 1},}}+[^\n]*+\n?)*+").match(text, position)
    block = lines[0] if lines else ""
    start = position + len(block) - len(block.lstrip())
    return start, max(start, position + len(block.rstrip()))
