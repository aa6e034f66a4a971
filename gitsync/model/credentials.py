"""Recognises the credentials that nobody declared as secrets, in documents and in changed fields.

They are masked where they stand, and never by value everywhere: a password such as `postgres` is
also the name of an image.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from gitsync.model.credential_fields import NOWHERE, Place, is_plain_key
from gitsync.model.credential_names import Suspicion, is_credential, looks_made_up
from gitsync.model.credential_text import credentials_in
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import FieldChange, FieldPath, Where, parse_path, position_in
from gitsync.model.secrets import MASK
from gitsync.model.spellings import Finder, Span, joined, replaced
from gitsync.model.trees import mapped

CHANGED = f"{MASK} (changed)"  # In a text of several lines, whose diff would otherwise be empty.

_SMALLEST_PIN = 1000
_LONGEST_CACHED = 256


class Credential(NamedTuple):
    path: FieldPath
    value: str | int
    spans: list[Span]  # Within the value, as text.

    @property
    def texts(self) -> list[str]:
        return [str(self.value)[start:end] for start, end in self.spans]


@lru_cache(maxsize=8192)
def _is_plain_path(path: str) -> bool:
    segments = _segments(path)
    keys = (segment for segment in segments if isinstance(segment, str))
    return all(map(is_plain_key, keys)) and not isinstance(segments[-1], int)


def _found(value: Any, path: FieldPath, place: Place) -> Iterator[Credential]:
    if isinstance(value, str):
        spans = _spans(value, place.suspicion)
        if spans:
            yield Credential(path, value, spans)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from _found(item, (*path, key), place.below(str(key), value))
    elif isinstance(value, list):
        is_command = len(value) > 1 and all(isinstance(item, str) for item in value)
        in_command = _in_command(value) if is_command else {}
        for index, item in enumerate(value):
            is_option = isinstance(item, str) and item.startswith("-")
            at = place.after(value[index - 1]) if index and not is_option else place
            found = list(_found(item, (*path, index), at))
            if not found and index in in_command:
                found = [Credential((*path, index), item, in_command[index])]
            yield from found
    elif type(value) is int and place.suspicion is Suspicion.STRONG and value >= _SMALLEST_PIN:
        yield Credential(path, value, [(0, len(str(value)))])


def _in_command(words: list[str]) -> dict[int, list[Span]]:
    """By index. What `-p` takes depends on the program, so the words are read as one line."""
    if not any(word.startswith(("-p", "-a", "-u", "--user")) for word in words):
        return {}
    spans, found, offset = credentials_in(" ".join(words))[::-1], {}, 0
    for index, word in enumerate(words):
        while spans and spans[-1][0] < offset + len(word):
            start, end = spans.pop()
            if start >= offset and end <= offset + len(word):
                found[index] = [(start - offset, end - offset)]
        offset += len(word) + 1
    return found


def _spans(text: str, suspicion: Suspicion) -> list[Span]:
    return (_short_spans if len(text) <= _LONGEST_CACHED else _any_spans)(text, suspicion)


def _any_spans(text: str, suspicion: Suspicion) -> list[Span]:
    return [(0, len(text))] if is_credential(text, suspicion) else credentials_in(text)


_short_spans = lru_cache(maxsize=20_000)(_any_spans)  # Most values recur, as `app` and `TCP` do.


def credentials_of(document: Any) -> list[Credential]:
    """The fields that hold a credential, or a copy of one that is unmistakable."""
    found = {credential.path: credential for credential in _found(document, (), NOWHERE)}
    if copies := _finder_of(found.values()):

        def note(path: FieldPath, leaf: Any) -> None:
            if isinstance(leaf, str) and (spans := list(copies.spans(leaf))):
                known = found[path].spans if path in found else []
                found[path] = Credential(path, leaf, joined([*known, *spans]))

        mapped(document, note)
    return list(found.values())


def _finder_of(credentials: Iterable[Credential]) -> Finder:
    finder = Finder(shortest=8, whole_words=True)
    texts = (text for credential in credentials for text in credential.texts)
    # `postgres16` may be a name as well as a password. What is no valid name cannot be.
    finder.add(text for text in texts if looks_made_up(text) and not _may_be_name(text))
    return finder


def _may_be_name(text: str) -> bool:
    return len(text) < 16 and text.isalnum() and text.islower()


def without_credentials(document: Any) -> Any:
    """With MASK in place of each. The document itself if it has none."""
    return _masked(document, credentials_of(document))


def _masked(value: Any, credentials: Iterable[Credential]) -> Any:
    texts = {found.path: replaced(str(found.value), found.spans, MASK) for found in credentials}
    return mapped(value, lambda path, leaf: texts.get(path, leaf)) if texts else value


def shown_fields(fields: Iterable[FieldChange], *documents: Any) -> Iterator[tuple[Any, Any]]:
    """Each field's two values as people may see them.

    `documents` are the whole resource before and after, if known: a field's name may stand beside
    it, and its credential may be a copy of another field's.
    """
    fields = list(fields)
    wholes = [document for document in documents if document] if fields else []
    copies = _finder_of(found for whole in wholes for found in _found(whole, (), NOWHERE))
    # OpenTofu's paths begin below `spec`.
    wholes += [whole["spec"] for whole in wholes if isinstance(whole.get("spec"), dict)]
    for field in fields:
        before, after = shown_field(field.path, field.before, field.after, wholes)
        if copies:
            before, after = (_without_copies(side, copies) for side in (before, after))
        yield before, after


def shown_field(
    path: str, before: Any, after: Any, documents: Sequence[Any] = ()
) -> tuple[Any, Any]:
    """One field's two values as people may see them."""
    place = NOWHERE
    if not _is_plain_path(path):
        places = (_place_of(path, document) for document in documents or [None])
        place = max(places, key=lambda place: (place.suspicion, place.holds_names))
    old, new = list(_found(before, (), place)), list(_found(after, (), place))
    if new and isinstance(before, str) and isinstance(after, str) and "\n" in after:
        return _masked(before, old), _marking_changes(old, new[0])
    return _masked(before, old), _masked(after, new)


def _without_copies(value: Any, copies: Finder) -> Any:
    return mapped(
        value,
        lambda _, leaf: replaced(leaf, copies.spans(leaf), MASK) if isinstance(leaf, str) else leaf,
    )


def _marking_changes(old: list[Credential], new: Credential) -> str:
    def labelled(credential: Credential) -> Iterator[tuple[str, str]]:
        text, position = str(credential.value), 0
        for start, end in credential.spans:
            yield text[position:start], text[start:end]
            position = end

    def label(leading: str) -> str:
        return leading.rstrip().rpartition("\n")[2]

    earlier: dict[str, set[str]] = {}
    for leading, secret in labelled(old[0]) if old else ():
        earlier.setdefault(label(leading), set()).add(secret)
    pieces = (
        leading + (MASK if secret in earlier.get(label(leading), [secret]) else CHANGED)
        for leading, secret in labelled(new)
    )
    return "".join(pieces) + str(new.value)[new.spans[-1][1] :]


@lru_cache(maxsize=4096)
def _segments(path: str) -> FieldPath:
    try:
        return parse_path(path)
    except GitsyncError:  # A provider may word a path as it likes.
        return (path,)


def _place_of(path: str, document: Any) -> Place:
    place = NOWHERE
    label: dict[str, str] = {}
    for segment in _segments(path):
        if isinstance(segment, str):
            place = place.below(segment, document if isinstance(document, dict) else label)
        elif (
            isinstance(segment, int) and isinstance(document, list) and 0 < segment < len(document)
        ):
            place = place.after(document[segment - 1])
        label = {segment.field: segment.value} if isinstance(segment, Where) else {}
        position = position_in(document, segment)
        document = None if position is None else document[position]
    return place
