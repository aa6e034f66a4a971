"""Texts that are only known in part, and what they may mean as paths."""

import posixpath
import re
from collections.abc import Iterable

UNKNOWN = "\0"  # Stands for any text that cannot climb out of a folder.
ANYWHERE = "\2"  # Stands for any text at all.
REPOSITORY = "/\1"  # Stands for the folder that the repository's files are copied to.
WHOLE_REPOSITORY = f"{REPOSITORY}/{UNKNOWN}"

_UP = re.compile(r"(?<![\w.])\.\.(?![\w.])")
_WORD = re.compile(r"([\w./-]++)( ?[^\s\"',\]}#])?")
_MOST_VALUES, _LONGEST = 64, 4096


def may_climb(text: str) -> bool:
    """Whether a path that is made from it may lead to another folder of the repository."""
    return ANYWHERE in text or REPOSITORY in text or bool(_UP.search(text))


def made_from(texts: Iterable[str]) -> str:
    """Stands for the result of any operation on these."""
    return ANYWHERE if any(map(may_climb, texts)) else UNKNOWN


def texts_in_data(data: str) -> list[str]:
    """Stands for every string of a YAML, JSON or similar text."""
    words = _WORD.finditer(data) if ".." in data else ()
    climbing = (word[1] + UNKNOWN * bool(word[2]) for word in words if may_climb(word[1]))
    return bounded([UNKNOWN, *climbing])


def joined(pieces: Iterable[list[str]], separator: str = "") -> list[str]:
    texts = [""]
    for number, choices in enumerate(pieces):
        glue = separator if number else ""
        texts = bounded(text + glue + choice for text in texts for choice in choices)
    return texts


def bounded(texts: Iterable[str]) -> list[str]:
    """A few short texts that stand for all of these."""
    found = list(dict.fromkeys(t if len(t) <= _LONGEST else made_from([t]) for t in texts))
    if len(found) <= _MOST_VALUES:
        return found
    start = posixpath.commonprefix(found).rfind("/") + 1
    climbing = [text for text in found if may_climb(text[start:])]
    return [found[0][:start] + UNKNOWN, *climbing] if len(climbing) < _MOST_VALUES else [ANYWHERE]


def absolute(path: str, working_folder: str) -> str:
    """As a glob. Of a path whose way cannot be followed, only the end is known."""
    vague = re.search(rf"[{UNKNOWN}{{*]", path)
    if ANYWHERE in path or (vague and _UP.search(path, vague.start())):
        end = _UP.split(path.rpartition(ANYWHERE)[2])[-1]
        end = end.rpartition("}")[2] if end.count("}") > end.count("{") else end
        return posixpath.join(REPOSITORY, UNKNOWN + posixpath.normpath(f"/{end}").lstrip("/"))
    return posixpath.normpath(posixpath.join(REPOSITORY, working_folder, path))


def dirnames(path: str) -> list[str]:
    folder, name = posixpath.split(path)
    if ANYWHERE in path:
        return [ANYWHERE]
    # What is unknown may hold slashes.
    return [folder or ".", *([posixpath.join(folder, UNKNOWN)] if UNKNOWN in name else [])]


def basename(path: str) -> str:
    name = posixpath.basename(path.rstrip("/"))
    return UNKNOWN if {UNKNOWN, ANYWHERE, REPOSITORY[1]} & set(name) else name
