"""Finds and replaces parts of a generated field, such as certificates, also inside base64."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

BASE64 = r"[A-Za-z0-9+/]{40,}+={0,2}"


@dataclass(frozen=True, repr=False)
class Field:
    """The text of a field with generated parts."""

    fresh: str  # As Helm made it this time.
    kept: tuple[str, ...]  # With the live parts, then with those chosen before. The first is used.

    def parts(self, pattern: str) -> list[tuple[str, list[str | None]]]:
        """Each fresh match, with what each kept text has in its place."""
        fresh = matches(pattern, self.fresh)
        kept = [matches(pattern, text) for text in self.kept] if fresh else []
        return [
            (part, [others[place] if len(others) == len(fresh) else None for others in kept])
            for place, part in enumerate(fresh)
        ]

    def with_parts(self, pattern: str, parts: Sequence[str]) -> "Field":
        """The field with these in the place of its matches."""

        def filled(text: str) -> str:
            remaining = iter(parts)
            return _rewritten(pattern, text, lambda _: next(remaining))

        fitting = [text for text in self.kept if len(matches(pattern, text)) == len(parts)]
        texts = [text if text in fitting else (*fitting, self.fresh)[0] for text in self.kept]
        return Field(self.fresh, tuple(map(filled, texts))) if parts else self


def matches(pattern: str, text: str) -> list[str]:
    found: list[str] = []

    def note(part: str) -> str:
        found.append(part)
        return part

    _rewritten(pattern, text, note)
    return found


def decoded(text: str) -> str | None:
    """What base64 stands for, if that is text."""
    try:
        return base64.b64decode(text, validate=True).decode()
    except ValueError:
        return None


def encoded(text: str) -> str:
    return base64.b64encode(text.encode(errors="surrogateescape")).decode()


def _rewritten(pattern: str, text: str, change: Callable[[str], str]) -> str:
    def replacement(match: re.Match[str]) -> str:
        if match["part"]:
            return change(match[0])
        inner = decoded(match[0])
        changed = inner and _rewritten(pattern, inner, change)
        return encoded(changed) if changed and changed != inner else match[0]

    return re.sub(f"(?P<part>{pattern})|{BASE64}", replacement, text)
