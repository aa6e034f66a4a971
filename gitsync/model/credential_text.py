"""Finds the credentials in a text: by their shape, and by the names that config text gives them.

One scan serves ini, properties, env files, YAML, JSON, XML, connection strings and command lines,
as such text is often a fragment, a template or a mixture that no parser would take whole. Lists,
mappings and XML elements within it are parsed, and judged by the rules for documents.
"""

import base64
import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gitsync.model.credential_fields import (
    NAME_FIELDS,
    NOWHERE,
    SECRET_SECTIONS,
    VALUE_FIELDS,
    Place,
    suspects,
    suspicion_of_label,
)
from gitsync.model.credential_names import (
    NAME_HINTS,
    Suspicion,
    is_credential,
    is_harmless,
    looks_made_up,
    suspicion_of,
)
from gitsync.model.fragments import Located, xml_in, yaml_in
from gitsync.model.spellings import Reading, Span, joined

_SHORTEST = 5
_DEEPEST_STRING = 3
_LONGEST_LOOKED_INTO = 512
_LONGEST_INLINE_LIST = 65_536
_FARTHEST_LABEL = 5  # In fields, from the value that it names.


class _Rule(NamedTuple):
    pattern: re.Pattern[str]  # Its one group is the credential.
    hints: tuple[str, ...]  # It cannot match without one of these, which are quicker to look for.


def _rule(pattern: str, *hints: str) -> _Rule:
    return _Rule(re.compile(pattern), hints)


_SHAPES = [
    # A URL's password, with an @ or a / in it, and a token in place of its user.
    _rule(r"""://[^\s/:"']{0,200}+:(?!\d{1,5}[/?,])([^\s/"]{1,500})@(?=[\w\[$({/])""", "://"),
    _rule(r"""://[\w.%-]{1,200}+:(?!\d{1,5}[/?,])([^\s@"']{1,200}+)@(?!sha\d+:)[\w.-]""", "://"),
    _rule(r"://((?=[A-Za-z_-]{0,100}+\d)[\w-]{20,500}+)@", "://"),
    _rule(r"(?<![\w.-])[\w.-]{1,64}+:([^\s:]\S{0,200}?)@(?:tcp|unix)\(", "@tcp(", "@unix("),
    _rule(r"(?<![\w./:-])[\w.-]{1,64}+:([^\s:/@]{1,200}+)@(?!sha\d)[\w.-]{1,99}+:\d{2,5}\b", "@"),
    _rule(r"jdbc:oracle:\w{1,9}:\w{1,64}/([^\s@]{1,200})@", "jdbc:oracle"),
    _rule(
        r"""(?<![^\s"'])[\w.*-]++:(?:\d{4,5}|\*):[\w*-]++:[\w.*@-]++:(\S++)""", "432:", ":*:"
    ),  # .pgpass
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
_ARGUMENT = r"""("[^"\n]{1,200}+"|'[^'\n]{1,200}+'|[^\s"';|&-](?:[^\s"';|&]|[;|&](?=\w))*+)"""
_LATER = r" [^\n|;&]{0,400}?(?<= )"  # In the same command.
_COMMANDS = [
    _rule(rf"\b(?:mysql|mariadb)[\w-]{{0,9}}+{_LATER}-p{_ARGUMENT}", "mysql", "mariadb"),
    _rule(rf"\b(?:redis|valkey)-cli{_LATER}-a {_ARGUMENT}", "redis-cli", "valkey-cli"),
    _rule(
        rf"\b(?:sshpass|login|mongo(?:sh|dump|restore)?){_LATER}-p {_ARGUMENT}",
        *("sshpass", " login ", "mongo"),
    ),
    _rule(r"""\bcurl [^|;&]{0,200}?(?<=\s)(?:-u|--user)[ =][^\s:]{1,99}+:([^\s"']++)""", "curl "),
    _rule(rf"\bldap[a-z]{{3,9}}+{_LATER}-w {_ARGUMENT}", "ldap"),
    _rule(rf"\brabbitmqctl (?:add_user|change_password) \S++ {_ARGUMENT}", "rabbitmqctl"),
    _rule(r"(?m)^[ \t]*+user \S++ [^\n>]{0,200}+(?<= )>(\S++)", " >"),  # Redis's access lists.
    _rule(r"(?m)^[ \t]*+stats auth [^\s:]++:(\S++)", "stats auth"),
    _rule(r'\buser_\w{1,64}+=("[^"\n]++")', "loginmodule"),  # Kafka's accounts.
    _rule(
        r"""(?i)\bidentified\s++(?:with \w{1,40} )?by\s++('[^'\n]++'|"[^"\n]++")""", "identified"
    ),
    _rule(r"\bIDENTIFIED BY (?!PASSWORD |RANDOM )(\w[^\s;]*+)", "identified"),
    _rule(r"(?i)\bpassword ('[^'\n]{1,200}+')", "password '"),
    _rule(rf"(?m)^[ \t]*+(?:machine|user|login) [^\n]{{0,200}}?password {_ARGUMENT}", "password "),
]
_NAME = r"[\w.-]{1,100}+"
_NAMED = [
    re.compile(rf"(?<![\w-])--?({_NAME}) ++{_ARGUMENT}"),
    re.compile(rf"""\( ?["']({_NAME})["'], ?("[^"\n]++"|'[^'\n]++')"""),
    re.compile(rf"<key>({_NAME})</key>\s*+<string>([^<]++)"),
    re.compile(rf"""["']--({_NAME})["'], ?("[^"\n-][^"\n]*+"|'[^'\n-][^'\n]*+')"""),
    re.compile(rf"""(?m)- --({_NAME})\r?\n *+- {_ARGUMENT}"""),
]
_SPACED_NAME = re.compile(rf"""(?<!\S)["'$]?({_NAME})["']?(?=[ \t]++[^\s=:])""")
_NEXT_ARGUMENT = re.compile(rf"[ \t]++(?![#=:]){_ARGUMENT}")
_DIRECTIVE_START = re.compile(r"[ \t]*+(?:(?:ENV|ARG|(?i:set_?env|set)|\w*[Hh]eader(?: set)?) ++)?")
_DIRECTIVE_END = re.compile(r"(?m);?[ \t\r]*+(?:$|(?<=[ \t;])#)")
_COLUMN_TYPE = re.compile(
    r"(?i)(?:text|n?(?:var)?char2?|bytea|blob|uuid|string)(?:\(\d+\))?,?|[a-z]+[.,]"
)
_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^\s`$(){}<>\[\]]{8,200}")
# What follows `token =` in a program, and `passwd:` in nsswitch.conf.
_CODE = re.compile(
    r"""(?: (?:await\ |new\ )?[a-z_]+(?:[._][A-Za-z_]+|[A-Z][a-z]+)*+
            (?: \(\) | [(\[]["'](?P<literal>[\w./ :-]+)["'][)\]] ) (?:\.\w+\(\))*+
          | [a-z]+(?:[._][A-Za-z]+)++\([a-z_., ]+\)
          | (?:args|self|this|req|request|config|settings|options|opts|params|process)\.[A-Za-z_.]+
        )[;,]?
      | (?:files|compat)(?:\ ++(?:files|systemd|sss|ldap|nis|winbind|db))*+""",
    re.VERBOSE,
)
_KEY = re.compile(rf"""(?<![\w.-])({_NAME})["']?\]?[ \t]*+(:=|=>|=(?![=~])|:(?!//))[ \t]*+""")
_QUOTED = re.compile(r'''"""((?s:.){0,4096}?)"""|"((?:[^"\\\n]|\\.)*+)"|'((?:[^'\n]|'')*+)\'''')
_REST_OF_LINE = re.compile(r"(?:\\\r?\n[ \t]*+|[^\s]|[ \t]++(?![#\s]|$))*+")
_COMMENT = re.compile(r"[ \t]++#[^\r\n]*+")
_GLUED = re.compile(r"""["']\w\S*+""")
_TEMPLATE = r"\$?\{\{[^{}\n]*+\}\}|\$\{[^{}\n]*+\}"
# A separator ends a value only where a space or another name follows it.
_INNER_MARK = r"""[;,"'](?=[^\s"';,)}\]>/\\])(?![\w .-]{1,40}+["']?[=:])"""
_WORD = re.compile(rf"""(?:{_TEMPLATE}|\$\([^()\n]*+\)|`[^`\n]*+`|[^\s"';]|{_INNER_MARK})*+""")
_QUERY_VALUE = re.compile(r"""[^\s"'&]*+""")
_FLOW_VALUE = re.compile(rf"""(?:{_TEMPLATE}|[^\s"',;}}\]]|{_INNER_MARK})*+""")
_LINE_START = re.compile(r"""\ufeff?[ \t]*+(?:[-#;][ \t]*+|export |set |ENV )?["']?""")
_SCHEME = re.compile(r"\{[\w-]{1,20}+\}[\w$+/]")  # As in Spring's `{noop}…` and LDAP's `{SSHA}…`.
_LONE_RETURN = re.compile(r"\r(?!\n)")
_CONTINUATION = re.compile(r"\\\r?\n")
_BELOW = re.compile(r"(?:&\S++[ \t]*+)?(?:# [^\n]*+)?\r?\n\s*+")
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
    text = _LONE_RETURN.sub("\n", text)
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
    commands = _CONTINUATION.sub(lambda found: " " * len(found[0]), outer)
    yield from _matches(_COMMANDS, commands, lowered)
    yield from _named(commands, is_prose=is_prose)
    yield from _directives(commands, is_prose=is_prose)
    yield from _assigned(outer, is_prose=is_prose)
    yield from _secret_data(outer)
    if "</" in text or "/>" in text:
        yield from _in_data(xml_in(text))


def _in_data(data: Any, place: Place = NOWHERE) -> Iterator[Span]:
    for leaf, suspicion in suspects(data, place):
        if isinstance(leaf, Located) and is_credential(leaf, suspicion):
            yield leaf.span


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
    # Without their marks and zero bytes, UTF-16 and UTF-32 spell names as ASCII does.
    raw = raw.replace(b"\0", b"").lstrip(codecs.BOM_UTF16_LE)
    return bool(credentials_in(raw.decode(errors="replace")))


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


def _directives(text: str, *, is_prose: bool) -> Iterator[Span]:
    """The values of `name value`. Amid other words, as in prose, they must look generated."""
    for name in _SPACED_NAME.finditer(text):
        suspicion = suspicion_of(name[1])
        first = _NEXT_ARGUMENT.match(text, name.end()) if suspicion else None
        if not first or _COLUMN_TYPE.fullmatch(first[1]):
            continue
        start, end = _unquoted(first, 1)
        is_alone = _DIRECTIVE_START.fullmatch(_line_before(text, name.start()).lstrip("\ufeff"))
        if is_alone and _DIRECTIVE_END.match(text, first.end()):
            if is_credential(text[start:end], Suspicion.SOME if is_prose else suspicion):
                yield start, end
            continue
        # Whose it is may come first, as in `sentinel auth-pass mymaster …`.
        is_compound = suspicion is Suspicion.STRONG and not name[1].isalpha()
        second = _NEXT_ARGUMENT.match(text, first.end()) if is_compound else None
        for start, end in (_unquoted(found, 1) for found in (first, second) if found):
            is_generated = (
                _GENERATED.fullmatch(text[start:end]) and "=" not in text[start : end - 2]
            )
            if is_generated and is_credential(text[start:end].rstrip(".,:"), Suspicion.SOME):
                yield start, end
        if second and name[1] == "auth-pass" and not is_harmless(second[1]):
            yield _unquoted(second, 1)


def _assigned(text: str, *, is_prose: bool) -> Iterator[Span]:
    """The values of `name = value` and `name: value`."""
    keys = list(_KEY.finditer(text))
    done = parsed = 0
    for index, key in enumerate(keys):
        if key.start() < done:
            continue
        suspicion = suspicion_of(key[1])
        if key[1].lower() in VALUE_FIELDS:
            suspicion = _suspicion_of_pair(text, keys, index)
        is_section = key[1] in SECRET_SECTIONS
        if not (suspicion or is_section) or text.endswith("checksum/", 0, key.start()):
            continue
        if key.start() >= parsed and (nested := _nested_after(text, key)):
            data, parsed = yaml_in(text, *nested)
            place = NOWHERE.below(key[1], {}) if is_section else Place(suspicion)
            yield from _in_data(data, place)
        start, end, is_certain = _value_after(text, key)
        if not is_certain or (is_prose and key[2] == ":" and text[start - 1] not in "\"'"):
            suspicion = Suspicion.SOME
        is_bare = text[start - 1] not in "\"'"
        if not (is_bare and _is_code(text, start)) and is_credential(text[start:end], suspicion):
            # In many formats a `#` starts no comment, and a quote may be a part of the value.
            rest = (_COMMENT if is_bare else _GLUED).match(text, end)
            yield start - bool(rest and not is_bare), (done := rest.end() if rest else end)
        elif end - start > _LONGEST_LOOKED_INTO:
            done = end


def _is_code(text: str, start: int) -> bool:
    if text[start - 1] != " ":  # As in an env file, where nothing is code.
        return False
    line = text[start : start + _LONGEST_LOOKED_INTO].partition("\n")[0]
    code = _CODE.fullmatch(line.rstrip())
    if not code or looks_made_up(literal := code["literal"] or ""):
        return False
    # `getenv("DB_PASSWORD")` looks one up, and `decode("hunter2")` holds one.
    return not literal or bool(suspicion_of(literal)) or is_harmless(literal)


def _nested_after(text: str, key: re.Match[str]) -> Span | None:
    """Where a list, a mapping or a string on a later line may be this key's value."""
    below = _BELOW.match(text, key.end())
    start = below.end() if below else key.end()
    is_json = text[key.end(1)] == '"'
    if text.startswith(("[", "{"), start) or (is_json and below and text.startswith('"', start)):
        is_section = below and key[2] == "="  # Of an ini file, after an empty value.
        is_other = is_section or text.startswith(("{{", "{%"), start)
        return None if is_other else (start, start + _LONGEST_INLINE_LIST)
    before = _line_before(text, key.start())
    if not (below and key[2] == ":" and _LINE_START.fullmatch(before)):
        return None
    indent = len(before.rstrip("\"'"))
    lines = re.compile(rf"(?:[ \t\r]*+\n| {{{indent}}}(?: |- )[^\n]*+\n?| *+#[^\n]*+\n)*+")
    block = lines.match(text, text.index("\n", key.end()) + 1)
    return block.span() if block and block[0] else None


def _suspicion_of_pair(text: str, keys: list[re.Match[str]], index: int) -> Suspicion:
    """Of the name beside a `value`: before it, or else after it, in the same item."""
    for step in (-1, 1):
        for other in range(index + step, index + step * (_FARTHEST_LABEL + 1), step):
            if not 0 <= other < len(keys):
                break
            later = max(other, other - step)
            gap = text[max(keys[later - 1].end(), keys[later].start() - 80) : keys[later].start()]
            if re.search(r"""(?:\n *- |\{\s*|<\w* ?|\]\s+)["']?\Z""", gap):
                break
            if keys[other][1].lower() in VALUE_FIELDS:
                break
            if keys[other][1].lower() in NAME_FIELDS:
                name = _LABEL.match(text, keys[other].end())
                return suspicion_of_label(name[1] if name else "")
    return Suspicion.NONE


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
        has_scheme = _SCHEME.match(text, position)
        if not (
            is_wrapped or has_scheme or before.endswith(";")
        ):  # A mapping or a list has keys of its own.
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
