"""Text as terminals, pages and comments all show it."""

import difflib
import re
from collections.abc import Iterable

UNKNOWN = "(known after apply)"  # Stands for a live value in a plan.

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_CHOICES_SHOWN = 50  # Enough for all keys of a stack.
_DIFFED_LINES = 5000  # Past this, a line-by-line comparison would take too long.


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def did_you_mean(word: str, valid: Iterable[str]) -> str:
    choices = sorted(valid)
    if near := difflib.get_close_matches(word.lower(), choices, n=1):
        return f"Did you mean {near[0]!r}?"
    more = f", and {len(choices) - _CHOICES_SHOWN} more" * (len(choices) > _CHOICES_SHOWN)
    return f"Valid here: {', '.join(choices[:_CHOICES_SHOWN]) or 'none'}{more}."


def printable(text: str) -> str:
    """With escapes for controls, and for what turns the direction of text."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def line_diff(before: object, after: object) -> list[str] | None:
    """A unified diff without its header. None unless these are texts, one of several lines."""
    if not (isinstance(before, str | None) and isinstance(after, str | None)):
        return None
    if "\n" not in f"{before}{after}":
        return None
    old, new = ((text or "").splitlines(keepends=True) for text in (before, after))
    if not old or not new or len(old) + len(new) > _DIFFED_LINES:
        lines = [*(f"-{line}" for line in old), *(f"+{line}" for line in new)]
    else:
        lines = list(difflib.unified_diff(old, new, n=2))[2:]
    return [line[:-1] if line.endswith("\n") else f"{line} (no newline)" for line in lines]
