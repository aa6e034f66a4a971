"""Finds the places in a file that may give a version, and writes another version there.

It goes by text, so that a patch or values inside a string, a template and an env file are all read
alike, and no other byte changes. A place is only a guess until a render confirms it.
"""

import bisect
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from itertools import islice
from typing import NamedTuple

from gitsync.config.schema import Stack
from gitsync.model.documents import plain_scalar
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact
from gitsync.splice import FileText, is_text_unquoted
from gitsync.versions.mentions import IMPLIED_TAG, split_image

_CONTEXT = 300  # Characters before and after a place that tell what it is.
_NEAR_LINES = 4
_MOST_PLACES = 2000  # In one file.
_COMMENT = re.compile(r"(?:^|\s)#|^\s*//")
_QUOTED = re.compile(r"""(?<![^\s:,\[{])(?:"(?:[^"\\]|\\.)*+"|'[^']*+')""")
_MARKER = re.compile(r'#\s*\{\s*"\$imagepolicy"\s*:\s*"([^":]+:[^":]+)(?::(?:tag|digest))?"\s*\}')
_KEY = re.compile(r"""(?<![\w.-])([\w.-]++)["']?\s*+[:=]\s*+(?:[&!]\S++\s++)*+["']?\Z""")
_REFERENCE = re.compile(r"(?<![\w./:-])([\w./:-]*[\w}]):\Z")
_VERSION_KEY = re.compile(r"(?i)tag|(?<!api)version|revision|semver|digest|sha|image|value")
_TAG_KEY = re.compile(r"(?i)[\w.-]*tag")
_UNQUOTED_HEAD = re.compile(r"(?:\A\s+|[:-]\s+|[\[,]\s*|\":)(?:&\S+\s+)?\Z")
_UNQUOTED_TAIL = re.compile(r"\s*(?:\Z|[,}\]])|\s+#|\\n")
_FIELD = r"""(?<![\w.-])["']?(?:{})["']?:[ \t]*"""
_EMPTY = r"""(""|''|null|~|)(?=[ \t]*(?:[,}\r\n]|\Z)|[ \t]*(?<=[ \t])#)"""
_EMPTY_TAG = re.compile(_FIELD.format(r"tag|imageTag|newTag") + "?" + _EMPTY)
_EMPTY_DIGEST = re.compile(_FIELD.format("digest") + "?" + _EMPTY)
_GIVEN_TAG = re.compile(_FIELD.format("tag|imageTag") + r"""["']?(\w[\w.-]*)""")
_UNTAGGED = re.compile(_FIELD.format("image") + r"""["']?([\w./:-]++)(?![@$({])""")
_NUMBER = re.compile(r"(?<![\w.+-])[0-9][0-9._eE]{0,30}(?![\w.+-])")


class Likelihood(IntEnum):
    """The order in which places are tried."""

    MARKED = 1  # With Flux's $imagepolicy comment.
    BESIDE_NAME = 2  # A key such as `newTag`, near the name. It overrides a manifest's own tag.
    NAMED = 3  # In NAME:TAG.
    KEYED = 4
    EMPTY = 5  # `tag: ""`, in place of which a chart takes its appVersion.
    OTHER = 6


class Splice(NamedTuple):
    start: int
    end: int
    text: str


@dataclass(frozen=True)
class Place:
    """A spot in a file that may give the version, with the edits that would give the new one."""

    file: str
    line: int
    likelihood: Likelihood
    distance: int  # In lines, from the name of the image or chart.
    splices: tuple[Splice, ...]
    policy: str = ""  # The ImagePolicy that Flux's comment on this line names.

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def overlaps(self, other: "Place") -> bool:
        return self.file == other.file and any(
            ours.start <= theirs.end and theirs.start <= ours.end
            for ours in self.splices
            for theirs in other.splices
        )


@dataclass(frozen=True)
class Replacement:
    """The versions of an image or a chart that the stacks have, and the one they are to get."""

    artifact: Artifact
    current: Collection[Version]
    wanted: Version
    adds_digest: bool = False

    def spellings(self) -> dict[str, str]:
        """For each text that a file may have for a current version, the text that replaces it."""
        found, new = {}, self.wanted.tag
        for old in sorted(version.tag for version in self.current if version.tag and new):
            # A template may add the v, or a variant such as -alpine.
            for prefix in {"", "v"} if old[0] == new[0] == "v" else {""}:
                variant = old[old.index("-") :] if "-" in old else ""
                for suffix in {"", variant} if new.endswith(variant) else {""}:
                    ours, theirs = (t.removeprefix(prefix).removesuffix(suffix) for t in (old, new))
                    found[ours] = theirs
            if self.artifact.kind == "chart":  # Helm reads these as the same version.
                found |= {old.replace("+", "_"): new.replace("+", "_")} if "+" in old else {}
                found[old.removeprefix("v")] = new
        for version in self.current:
            if version.digest and self.wanted.digest:
                found[version.digest.partition(":")[2]] = self.wanted.digest.partition(":")[2]
        return {old: new for old, new in found.items() if old and new}


def edited(source: bytes, file: str, places: Iterable[Place]) -> bytes:
    content = FileText(source, file)
    pieces, position = [], 0
    for start, end, text in sorted({splice for place in places for splice in place.splices}):
        pieces += [content.text[position:start], text]
        position = end
    return content.encode("".join(pieces) + content.text[position:])


def is_in_folder(file: str, stack: Stack) -> bool:
    return file.startswith(f"{stack.settings.path}/".lstrip("/"))


def editable_text(source: bytes, file: str) -> str:
    """Empty for a file that is not text, or whose checksum an edit would break."""
    try:
        text = FileText(source, file).text
    except UnicodeError:
        return ""
    is_encrypted = re.search(r"""\bmac["']?\s*[:=]\s*["']?ENC\[|sops_mac=""", text)
    return "" if "\0" in text or is_encrypted else text


def places_in(source: bytes, file: str, replacement: Replacement) -> list[Place]:
    found = _Finder(editable_text(source, file), file, replacement).places()
    return list(islice(found, _MOST_PLACES))


def _is_in_comment(head: str) -> bool:
    """`head` is what the line has before the place. A # between quotes starts no comment."""
    return bool(_COMMENT.search(_QUOTED.sub('""', head)))


class _Finder:
    def __init__(self, text: str, file: str, replacement: Replacement) -> None:
        self._text = text
        self._file = file
        self._artifact, self._wanted = replacement.artifact, replacement.wanted
        self._replacement = replacement
        self._is_yaml = posixpath.splitext(file)[1].lower() not in (".env", ".properties", ".txt")
        self._breaks = [found.end() for found in re.finditer(r"\r\n?|\n", text)]
        name = re.escape(self._artifact.name.rpartition("/")[2])
        named = re.finditer(rf"(?i)(?<![a-z0-9]){name}(?![a-z0-9-])", text)
        self._lines_with_name = [self._line(found.start()) for found in named]

    def places(self) -> Iterator[Place]:
        spellings, wanted = self._replacement.spellings(), self._wanted
        lacks_digest = any(not version.digest for version in self._replacement.current)
        adds_digest = self._replacement.adds_digest and lacks_digest
        if adds_digest:
            yield from self._empty_fields(_EMPTY_DIGEST, wanted.digest, Likelihood.BESIDE_NAME)
        for start, end, new in self._occurrences(spellings):
            is_digest = new == wanted.digest.partition(":")[2]
            if adds_digest and not is_digest and self._text[end : end + 1] != "@":
                yield from self._given(start, end, f"{new}@{wanted.digest}")
            if new != self._text[start:end]:
                yield from self._given(start, end, new, is_digest=is_digest)
        if self._artifact.kind == "image" and wanted.tag:
            version = str(wanted) if adds_digest else wanted.tag
            yield from self._empty_fields(_EMPTY_TAG, version, Likelihood.EMPTY)
            if Version(IMPLIED_TAG) in self._replacement.current:
                yield from self._untagged(version)

    def _occurrences(self, spellings: dict[str, str]) -> Iterator[Splice]:
        if not spellings:
            return
        choices = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        for found in re.finditer(rf"(?:(?<![\w.+-])|(?<=:-))(?:{choices})(?![\w.+-])", self._text):
            yield Splice(*found.span(), spellings[found[0]])
        if any(_NUMBER.fullmatch(old) for old in spellings):  # An unquoted 1.10 renders as 1.1.
            for found in _NUMBER.finditer(self._text):
                as_rendered = str(plain_scalar(found[0]))
                if found[0] not in spellings and as_rendered in spellings:
                    yield Splice(*found.span(), spellings[as_rendered])

    def _given(self, start: int, end: int, new: str, *, is_digest: bool = False) -> Iterator[Place]:
        head, tail = self._around(start, end)
        if _is_in_comment(head):
            return
        splices = [Splice(start, end, self._written(new, head, tail))]
        if is_digest:
            splices += self._tag_beside(start)
            head = re.sub(r"(?::[\w.-]+)?@\w+:\Z", ":", head)
            head = re.sub(r"sha\d+:\Z", "", head)
        if self._artifact.kind == "chart":
            key = _KEY.search(head)
            if key is None or not _UNQUOTED_TAIL.match(tail.lstrip("\"'")):
                return  # It is a part of a range, which is its author's to choose.
        yield self._place(start, end, self._likelihood(start, head), splices)

    def _likelihood(self, start: int, head: str) -> Likelihood:
        if reference := _REFERENCE.search(head):
            named = split_image(reference[1])
            return Likelihood.NAMED if named and named[0] == self._artifact else Likelihood.OTHER
        if not ((key := _KEY.search(head)) and _VERSION_KEY.search(key[1])):
            return Likelihood.OTHER
        is_own = self._artifact.kind == "chart" or key[1] == "digest" or _TAG_KEY.fullmatch(key[1])
        is_near = self._distance(start) <= _NEAR_LINES
        return Likelihood.BESIDE_NAME if is_own and is_near else Likelihood.KEYED

    def _tag_beside(self, position: int) -> Iterator[Splice]:
        """Edits the tag beside a digest, which people read even if the chart leaves it out."""
        if not self._wanted.tag or any(version.tag for version in self._replacement.current):
            return
        line, indent = self._line(position), self._indent(self._line(position))
        for step in (-1, 1):
            other = line + step
            while 0 <= other <= len(self._breaks) and self._indent(other) in (indent, None):
                found = _GIVEN_TAG.match(self._text, self._line_start(other) + (indent or 0))
                if found and self._indent(other) is not None:
                    written = self._written(self._wanted.tag, *self._around(*found.span(1)))
                    yield Splice(*found.span(1), written)
                other += step

    def _empty_fields(
        self, field: re.Pattern[str], new: str, likelihood: Likelihood
    ) -> Iterator[Place]:
        for found in field.finditer(self._text):
            start, end = found.span(1)
            if not _is_in_comment(self._around(start, end)[0]):
                quote = "'" if found[1] == "''" else '"'
                gap = " " * (self._text[start - 1] == ":")
                splice = Splice(start, end, f"{gap}{quote}{new}{quote}")
                yield self._place(start, end, likelihood, [splice])

    def _untagged(self, version: str) -> Iterator[Place]:
        for found in _UNTAGGED.finditer(self._text):
            end = found.end()
            is_ours = split_image(found[1]) == (self._artifact, Version(""))
            if is_ours and not _is_in_comment(self._around(end, end)[0]):
                yield self._place(end, end, Likelihood.NAMED, [Splice(end, end, f":{version}")])

    def _written(self, new: str, head: str, tail: str) -> str:
        """In quotes where it is a whole unquoted value that YAML would not read as text."""
        is_unquoted = self._is_yaml and _UNQUOTED_HEAD.search(head) and _UNQUOTED_TAIL.match(tail)
        quote = "'" if tail.startswith("\\n") else '"'  # The first is inside a quoted string.
        is_text = not is_unquoted or is_text_unquoted(new, flow=False)
        return new if is_text else f"{quote}{new}{quote}"

    def _place(self, start: int, end: int, likelihood: Likelihood, splices: list[Splice]) -> Place:
        marker = _MARKER.search(self._around(start, end)[1])
        return Place(
            self._file,
            self._line(start) + 1,
            Likelihood.MARKED if marker else likelihood,
            self._distance(start),
            tuple(splices),
            marker[1] if marker else "",
        )

    def _around(self, start: int, end: int) -> tuple[str, str]:
        """What its line has before and after it."""
        head = self._text[max(self._line_start(self._line(start)), start - _CONTEXT) : start]
        head = head.rpartition("\\n")[2]  # A quoted string may hold whole lines of YAML.
        return head, re.split(r"[\r\n]", self._text[end : end + _CONTEXT], maxsplit=1)[0]

    def _distance(self, position: int) -> int:
        line, named = self._line(position), self._lines_with_name
        index = bisect.bisect(named, line)
        nearest = named[max(index - 1, 0) : index + 1]
        return min((abs(other - line) for other in nearest), default=len(self._breaks) + _CONTEXT)

    def _indent(self, line: int) -> int | None:
        """None for a line with no more than a comment."""
        start = self._line_start(line)
        text = self._around(start, start)[1]
        content = text.lstrip(" ")
        return len(text) - len(content) if content and content[0] != "#" else None

    def _line(self, position: int) -> int:
        return bisect.bisect(self._breaks, position)

    def _line_start(self, line: int) -> int:
        return self._breaks[line - 1] if line else 0
