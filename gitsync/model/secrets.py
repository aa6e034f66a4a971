"""Masking by value. Parsers and servers quote their input, so all outgoing text passes here.

The register is one for the process, because logs are. What could be an ordinary word is kept by
stack instead, and masked only in what programs and servers say about that stack.
"""

import base64
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from gitsync.model.credential_text import credentials_in, shaped_credentials
from gitsync.model.spellings import Finder, Span, replaced, spellings

MASK = "(secret)"
RECOGNISABLE = 6  # Masking shorter values everywhere would hide ordinary words.
_SHORTEST_UNUSUAL = 4
_BOOLEANS = ("true", "false")


@dataclass
class _StackWords:
    """A stack's short secrets, and the credentials that were recognised in its resources."""

    known: set[str] = field(default_factory=set)
    all: Finder = field(default_factory=lambda: Finder(1, whole_words=True))
    unusual: Finder = field(default_factory=lambda: Finder(_SHORTEST_UNUSUAL, whole_words=True))


@dataclass
class _Register:
    known: set[bytes] = field(default_factory=set)
    values: Finder = field(default_factory=lambda: Finder(RECOGNISABLE))
    by_stack: dict[str, _StackWords] = field(default_factory=dict)


_register = _Register()
_is_remembering = ContextVar("is_remembering", default=True)
_stack = ContextVar("stack", default="")


@contextmanager
def unremembered() -> Iterator[None]:
    """For a stranger's content: its "secrets" could blank any word in everyone's reports."""
    token = _is_remembering.set(False)
    try:
        yield
    finally:
        _is_remembering.reset(token)


@contextmanager
def of_stack(name: str) -> Iterator[None]:
    """What is remembered and what is said within this block is about this stack."""
    token = _stack.set(name)
    try:
        yield
    finally:
        _stack.reset(token)


def forget_stack(name: str) -> None:
    _register.by_stack.pop(name, None)


def remember(value: str | bytes) -> None:
    """Mask this value from now on, in every spelling: whole, line by line, and its credentials."""
    raw = value.encode(errors="replace") if isinstance(value, str) else value
    if not _is_remembering.get():
        return
    text = raw.decode(errors="replace")
    if len(text.strip()) < RECOGNISABLE:
        remember_word(text)
    elif raw not in _register.known:
        _register.values.add(spellings(raw))
        for line in lines if len(lines := text.splitlines()) > 1 else ():
            _register.values.add([line.strip()])
        for start, end in credentials_in(text):
            if is_unusual(part := text[start:end]) and len(part) >= RECOGNISABLE:
                _register.values.add(spellings(part.encode()))
            else:
                remember_word(part)
        _register.known.add(raw)


def remember_word(text: str) -> None:
    """Mask this value as a whole word, in what is said about the current stack."""
    if not (_stack.get() and _is_remembering.get() and text.strip()):
        return
    words = _register.by_stack.get(_stack.get()) or _register.by_stack.setdefault(
        _stack.get(), _StackWords()
    )
    if text not in words.known:
        forms = _word_spellings(text)
        words.all.add(forms)
        words.unusual.add(forms if is_unusual(text.strip()) else ())
        words.known.add(text)


def _word_spellings(text: str) -> set[str]:
    raw = text.encode(errors="replace")
    return spellings(raw, shortest=RECOGNISABLE) | {base64.b64encode(raw).decode()}


def is_unusual(word: str) -> bool:
    """Whether it is unlike the words, numbers and names of which gitsync's messages are made."""
    if len(word) < _SHORTEST_UNUSUAL:
        return False
    if word.isdecimal():
        return len(word) >= RECOGNISABLE
    letters = word.replace("-", "").replace("_", "").replace(".", "")
    return not (letters.isalpha() and (word.islower() or word.istitle() or word.isupper()))


def mask(text: str) -> str:
    """The text without any remembered value, in time that does not grow with their number."""
    return _masked(text, _register.values.spans(text))


def mask_message(text: str) -> str:
    """For gitsync's own words, which may quote anything: also masks unmistakable credentials."""
    words = _register.by_stack.get(_stack.get()) if _is_remembering.get() else None
    spans = [*_register.values.spans(text), *shaped_credentials(text)]
    return _masked(text, [*spans, *(words.unusual.spans(text) if words else ())])


def mask_output(text: str, also: Iterable[str] = ()) -> str:
    """For what a program or a server said: also masks the stack's short secrets, and these words.

    Call it before the text is cut or rewrapped, and before gitsync's own words are added.
    """
    spans = [*_register.values.spans(text), *credentials_in(text, is_prose=True)]
    if _is_remembering.get() and (words := _register.by_stack.get(_stack.get())):
        spans += words.all.spans(text)
    more = Finder(1, whole_words=True)
    more.add(form for word in also if word.strip() for form in _word_spellings(word))
    return _masked(text, [*spans, *more.spans(text)])


def mask_reason(text: str) -> str:
    """For a reason of health, in which a controller's words are already mixed with gitsync's.

    Like `mask_output`, but counts and booleans stay: `1 of 2 ready` must not depend on a secret.
    """
    words = _register.by_stack.get(_stack.get())
    spans = words.all.spans(text) if words else ()
    unusual = (s for s in spans if s[1] - s[0] > 2 and text[s[0] : s[1]].lower() not in _BOOLEANS)
    return mask_message(_masked(text, [*unusual, *_register.values.spans(text)]))


def _masked(text: str, spans: Iterable[Span]) -> str:
    """Text may pass here twice, and a mask stays as it is even if `secret` is a secret."""

    def is_in_mask(span: Span) -> bool:
        return MASK in text[max(0, span[1] - len(MASK)) : span[0] + len(MASK)]

    return replaced(text, (span for span in spans if not is_in_mask(span)), MASK)


def mask_all(value: Any) -> Any:
    """A copy of JSON data with every string, and every number that is a secret, masked."""
    if isinstance(value, str):
        return mask(value)
    if isinstance(value, dict):
        return {key: mask_all(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mask_all(item) for item in value]
    if isinstance(value, int | float) and mask(str(value)) == MASK:
        return MASK
    return value
