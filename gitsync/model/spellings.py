"""Finds known values in a text, however a program has quoted, escaped or encoded them.

Escapes can be mixed and nested in too many ways to list, so they are undone in the text and in the
values alike. Base64 and hex have no marks to know them by, so those are listed.
"""

import base64
import html
import json
import re
import threading
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

Span = tuple[int, int]

_DEEPEST_ESCAPE = 3
_PIECE = 128  # A longer value is looked for in pieces, which bounds the work at each position.
_LONGEST_FULLY_ENCODED = 1024

_ESCAPE = re.compile(
    r"""(?P<hex>(?:\\x[0-9a-fA-F]{2}|%[0-9a-fA-F]{2})++)
      | (?P<octal>(?:\\[0-3][0-7]{2})++)
      | (?P<utf16>(?:\\u[0-9a-fA-F]{4})++)
      | \\U(?P<code_point>000[0-9a-fA-F]{5}|0010[0-9a-fA-F]{4})
      | \\\r?\n(?:[ \t]++|\++)?                               # YAML continues the line.
      | \\(?P<character>.)
      | (?P<entity>&(?:\#[0-9]{1,7}|\#[xX][0-9a-fA-F]{1,6}|[A-Za-z][A-Za-z0-9]{1,30});)
      | \{(?P<go_bytes>0x[0-9a-f]{1,2}(?:,\ 0x[0-9a-f]{1,2})*+)\}?
      | \[(?P<decimal>[0-9]{1,3}(?:\ [0-9]{1,3})++)\]?
      | \n(?<=[A-Za-z0-9+/]{60}\n)\ *+(?=[A-Za-z0-9+/=])     # Wrapped base64.
    """,
    re.VERBOSE,
)
_CHARACTERS = dict(
    zip("0abtnvfreEN_LP", "\0\a\b\t\n\v\f\r\x1b\x1b\x85\xa0\u2028\u2029", strict=True)
)
# YAML and shells repeat quotes, YAML and terminals rewrap lines, and a URL has + for a space.
_LAYOUT = re.compile(r"""['"]{2,}+|"|[\s+│]{2,}+|[^\S ]|[+│]""")
_UNDECODED = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}


class _Edit(NamedTuple):
    start: int
    end: int
    source_start: int
    source_end: int


@dataclass(frozen=True, slots=True)
class Reading:
    """A text with some of its escapes undone, which knows where each part came from."""

    text: str
    source: "Reading | None" = None
    edits: tuple[_Edit, ...] = ()

    def unescaped(self) -> "Reading":
        """With one level of escapes undone. This very reading if it has none."""
        return self._replaced(_ESCAPE, _unescape)

    def without_layout(self) -> "Reading":
        """With one space for each run of spaces, and one quote for each run of quotes."""
        return self._replaced(_LAYOUT, lambda found: "'" if found[0][0] in "'\"" else " ")

    def in_original(self, span: Span) -> Span:
        if self.source is None:
            return span
        return self.source.in_original((self._origin(span[0])[0], self._origin(span[1] - 1)[1]))

    def _origin(self, position: int) -> Span:
        index = bisect_right(self.edits, position, key=lambda edit: edit.start) - 1
        if index >= 0:
            edit = self.edits[index]
            if position < edit.end:
                return edit.source_start, edit.source_end
            position += edit.source_end - edit.end
        return position, position + 1

    def _replaced(
        self, pattern: re.Pattern[str], replacement: Callable[[re.Match[str]], str]
    ) -> "Reading":
        edits: list[_Edit] = []
        shift = 0

        def replace(found: re.Match[str]) -> str:
            nonlocal shift
            new, start = replacement(found), found.start() + shift
            if new != found[0]:
                edits.append(_Edit(start, start + len(new), *found.span()))
                shift += len(new) - len(found[0])
            return new

        text = pattern.sub(replace, self.text)
        return Reading(text, self, tuple(edits)) if edits else self


def _unescape(found: re.Match[str]) -> str:
    text = found[found.lastgroup or 0]
    match found.lastgroup:
        case "hex":
            return _as_text(bytes.fromhex(text.replace("\\x", "").replace("%", "")))
        case "octal":
            return _as_text(bytes(int(digits, 8) for digits in text.split("\\")[1:]))
        case "utf16":
            return bytes.fromhex(text.replace("\\u", "")).decode("utf-16-be", "replace")
        case "code_point":
            return chr(int(text, 16))
        case "character":
            return _CHARACTERS.get(text, text)
        case "entity":
            return html.unescape(text)
        case "go_bytes":
            return _as_text(bytes(int(digits, 16) for digits in text.split(",")))
        case "decimal":
            numbers = list(map(int, text.split()))
            return _as_text(bytes(numbers)) if max(numbers) < 256 else found[0]
    return ""


def _as_text(raw: bytes) -> str:
    """As UTF-8, or else as Latin-1: `\\xe9` is a byte to Go, and a character to YAML."""
    return raw.decode(errors="surrogateescape").translate(_UNDECODED)


def unescapings(text: str) -> Iterator[Reading]:
    """The text as it is, and then with one more level of escapes undone each time."""
    yield (reading := Reading(text))
    for _ in range(_DEEPEST_ESCAPE):
        if (deeper := reading.unescaped()) is reading:
            return
        yield (reading := deeper)


def readings(text: str) -> Iterator[Reading]:
    """Every form of a text in which a value is looked for."""
    for reading in unescapings(text):
        yield reading
        if (plain := reading.without_layout()) is not reading:
            yield plain


def spellings(raw: bytes, shortest: int = 1) -> set[str]:
    """What to look for in the readings of a text. Encodings under `shortest` are left out."""
    text = raw.decode(errors="replace")
    forms = {text, text.strip(), _as_text(raw)}
    encoded = {base64.b64encode(raw).decode(), *_inside_base64(raw)}
    if len(raw) <= _LONGEST_FULLY_ENCODED:
        encoded |= {*_inside_base64(json.dumps(text)[1:-1].encode())}
        encoded |= {form.replace("+", "-").replace("/", "_") for form in encoded}
        encoded |= {raw.hex(), raw.hex().upper()}
    forms |= {form for form in encoded if len(form) >= shortest}
    texts = {reading.text.strip() for form in forms for reading in readings(form)}
    return (texts | {json.dumps(text)[1:-1]}) - {""}


def _inside_base64(raw: bytes) -> Iterator[str]:
    """For each of the three alignments, the characters that do not depend on their neighbours."""
    for shift in range(3):
        encoded = base64.b64encode(bytes(shift) + raw).decode()
        yield encoded[-(-shift * 4 // 3) : (shift + len(raw)) * 4 // 3]


class Finder:
    """A set of texts, all of which are found in one scan. Its cost does not grow with their number.

    Any thread may add to it while others search.
    """

    def __init__(self, shortest: int, *, whole_words: bool = False) -> None:
        self._shortest = shortest
        self._whole_words = whole_words
        self._texts: set[str] = set()
        self._lengths: dict[str, tuple[int, ...]] = {}  # By how the texts begin, longest first.
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._texts)

    def add(self, texts: Iterable[str]) -> None:
        with self._lock:
            for text in texts:
                for piece in _pieces(text) if len(text) >= self._shortest else ():
                    self._texts.add(piece)
                    lengths = self._lengths.get(prefix := piece[: self._shortest], ())
                    if len(piece) not in lengths:
                        self._lengths[prefix] = tuple(sorted((*lengths, len(piece)), reverse=True))

    def spans(self, text: str) -> Iterator[Span]:
        """Where any of them is, in any reading of the text."""
        if self._texts and len(text) >= self._shortest:
            for reading in readings(text):
                yield from map(reading.in_original, self._scan(reading.text))

    def _scan(self, text: str) -> Iterator[Span]:
        lengths, width = self._lengths, self._shortest
        for start in range(len(text) - width + 1):
            for length in lengths.get(text[start : start + width], ()):
                end = start + length
                if end <= len(text) and text[start:end] in self._texts:
                    is_cut = _is_inside_word(text, start) or _is_inside_word(text, end)
                    if not (self._whole_words and is_cut and length < _PIECE):
                        yield start, end
                        break


def _pieces(text: str) -> list[str]:
    return [text[at : at + _PIECE] for at in range(0, len(text) - _PIECE, _PIECE)] + [
        text[-_PIECE:]
    ]


def _is_inside_word(text: str, position: int) -> bool:
    return 0 < position < len(text) and text[position - 1 : position + 1].isalnum()


def joined(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that touch or overlap made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = result[-1][0], max(result[-1][1], end)
        else:
            result.append((start, end))
    return result


def replaced(text: str, spans: Iterable[Span], replacement: str) -> str:
    pieces, position = [], 0
    for start, end in joined(spans):
        pieces += [text[position:start], replacement]
        position = end
    return "".join(pieces) + text[position:]
