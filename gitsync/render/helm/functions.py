"""Tells from a chart's templates that its output depends on nothing but its files and values.

Such a chart needs only one run of Helm, and no cluster. In any doubt, it gets the usual treatment.
"""

import re
from collections.abc import Iterator

from gitsync.render.helm.charts import Chart
from gitsync.render.helm.context_flow import may_reveal_capabilities

# Go's, Sprig's and Helm's functions that always give the same result for the same arguments.
# Among those left out are `lookup`, `keys`, `values`, all that read a clock or are random, and
# `tpl`, which can call any other.
_PURE = frozenset(
    b"""
    block break continue define else end false if nil range template true with
    and eq ge gt html index js le len lt ne not or print printf println slice urlquery
    include required fail toYaml toYamlPretty fromYaml fromYamlArray toJson toPrettyJson toRawJson
    fromJson fromJsonArray toToml mustToJson default empty coalesce ternary all any
    quote squote indent nindent trim trimAll trimPrefix trimSuffix trunc upper lower title untitle
    replace contains hasPrefix hasSuffix substr nospace repeat cat camelcase kebabcase snakecase
    split splitn splitList join sortAlpha toString toStrings atoi int int64 float64
    regexMatch regexFind regexFindAll regexReplaceAll regexReplaceAllLiteral regexSplit
    regexQuoteMeta semver semverCompare base dir ext clean isAbs urlParse urlJoin
    b64enc b64dec b32enc b32dec sha1sum sha256sum sha512sum adler32sum
    add add1 sub mul div mod max min ceil floor round addf subf mulf divf maxf minf
    list tuple first last rest initial append prepend concat reverse uniq without has compact
    until untilStep seq dict get set unset hasKey pluck dig pick omit merge mergeOverwrite
    mustMerge mustMergeOverwrite deepCopy mustDeepCopy deepEqual kindIs kindOf typeIs typeOf
    """.split()
)
TEMPLATE = re.compile(r"(charts/[^/]+/)*templates/.+")
_METADATA = re.compile(r"(charts/[^/]+/)*(Chart|requirements)\.yaml")
_TOKEN = re.compile(
    rb"""(?s)/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?|`[^`]*+`?"""
    rb"|(?:\s-)?\}\}|[\w.$]+|\S"
)


def is_self_contained(chart: Chart) -> bool:
    """Whether it calls only pure functions, and asks nothing about the cluster. Blocks."""
    templates = []
    for path, content in chart.unpacked():
        if _METADATA.fullmatch(path) and b"kubeversion" in content.lower():  # As Helm reads keys.
            return False
        if TEMPLATE.fullmatch(path):
            templates.append(list(actions(content)))
            words = (token[0] for action in templates[-1] for token in action)
            if not all(word in _PURE for word in words if word[:1].isalpha()):
                return False
    return not may_reveal_capabilities(templates)


def actions(template: bytes) -> Iterator[list[re.Match[bytes]]]:
    """The tokens of each `{{ … }}`, with the closing one. Helm will report one that is unclosed."""
    position = 0
    while (position := template.find(b"{{", position)) >= 0:
        tokens = []
        for token in _TOKEN.finditer(template, position + 2):
            tokens.append(token)
            if token[0].endswith(b"}}"):
                break
        else:
            return
        position = token.end()
        yield tokens
