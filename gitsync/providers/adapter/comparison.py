"""What differs between a declared spec and a live object, and how that may be shown."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gitsync.model import secrets
from gitsync.model.fields import FieldChange, FieldPath, format_path, parse_path, value_at
from gitsync.model.resource import Document
from gitsync.model.trees import scalars
from gitsync.providers.adapter.terms import Edit, Shape

Path = tuple[str, ...]
_NOTHING: tuple[Any, ...] = (None, "", [], {})  # Targets leave these out, or fill them in.


def paths_of(texts: Iterable[str]) -> list[FieldPath]:
    return [parse_path(text) for text in texts]


def overlaps(path: FieldPath, others: Iterable[FieldPath]) -> bool:
    """Whether it is at, inside or around one of them."""
    return any(path[: len(other)] == other[: len(path)] for other in others)


def without(spec: Document, paths: Sequence[FieldPath]) -> Document:
    kept = {name: value for name, value in spec.items() if (name,) not in paths}
    for name, value in kept.items():
        inner = [path[1:] for path in paths if path[:1] == (name,)]
        if inner and isinstance(value, dict):
            kept[name] = without(value, inner)
    return kept


def edits_between(wanted: Document, applied: Document, live: Document, shape: Shape) -> list[Edit]:
    """`applied` tells a field that git has dropped from one that was never its business."""
    return list(_Comparison(shape).edits((), wanted, applied, live))


class _Comparison:
    def __init__(self, shape: Shape) -> None:
        self._write_only = paths_of(shape.write_only)
        self._unordered = paths_of(shape.unordered)
        self._exact = paths_of(shape.exact)
        self._whole = paths_of(shape.whole)
        self._create_only = paths_of(shape.create_only)
        self._defaults = {parse_path(path): value for path, value in shape.defaults.items()}

    def edits(self, at: Path, wanted: Document, applied: Any, live: Any) -> Iterator[Edit]:
        applied, live = (side if isinstance(side, dict) else {} for side in (applied, live))
        for name in {**wanted, **applied, **(live if at in self._exact else {})}:
            path, new, old = (*at, name), wanted.get(name), applied.get(name)
            now = old if path in self._write_only else live.get(name)
            removed = name not in wanted
            if removed and path in self._write_only:
                continue
            if removed and path in self._defaults:
                new = self._defaults[path]
            elif removed and isinstance(old, dict) and path not in self._whole:
                new = {}
            if isinstance(new, dict) and isinstance(now, dict | None) and path not in self._whole:
                yield from self.edits(path, new, old, now)
            elif not self._holds(path, new, now):
                yield Edit(path=path, before=now, after=new, removed=removed)
            elif removed or overlaps(path, self._create_only):
                continue  # Nothing is replaced over a key that git merely stops stating.
            elif now not in _NOTHING and _lost_a_key(old, new):
                yield Edit(path=path, before=now, after=new)

    def _holds(self, path: Path, wanted: Any, live: Any) -> bool:
        """Whether the live value has all of the wanted one."""
        if path in self._whole:
            return bool(wanted == live) or (wanted in _NOTHING and live in _NOTHING)
        if isinstance(wanted, dict) and isinstance(live, dict):
            return all(self._holds((*path, k), value, live.get(k)) for k, value in wanted.items())
        if isinstance(wanted, list) and isinstance(live, list) and len(wanted) == len(live):
            if path not in self._unordered:
                return all(self._holds(path, *pair) for pair in zip(wanted, live, strict=True))
            return self._pair_off(path, wanted, live)
        if wanted in _NOTHING and live in _NOTHING:
            return True
        return bool(wanted == live) and isinstance(wanted, bool) == isinstance(live, bool)

    def _pair_off(self, path: Path, wanted: list[Any], live: list[Any]) -> bool:
        """An item may fit several live ones, so a choice may have to be taken back."""
        partners: dict[int, int] = {}

        def place(item: int, tried: set[int]) -> bool:
            for spot, other in enumerate(live):
                if spot not in tried and self._holds(path, wanted[item], other):
                    tried.add(spot)
                    if spot not in partners or place(partners[spot], tried):
                        partners[spot] = item
                        return True
            return False

        return all(place(item, set()) for item in range(len(wanted)))


def _lost_a_key(applied: Any, wanted: Any) -> bool:
    """A key that is dropped inside a list's item leaves a list that the live one still holds."""

    def keys(value: Any, at: Path) -> Iterator[Path]:
        if isinstance(value, list):
            for item in value:
                yield from keys(item, at)
        elif isinstance(value, dict):
            for name, inner in value.items():
                yield (*at, name)
                yield from keys(inner, (*at, name))

    are_lists = isinstance(wanted, list) and isinstance(applied, list)
    return are_lists and bool(Counter(keys(applied, ())) - Counter(keys(wanted, ())))


def shown(edits: Iterable[Edit], hidden: Sequence[FieldPath]) -> tuple[FieldChange, ...]:
    def show(path: Path, value: Any) -> Any:
        is_hidden = value is not None and overlaps(path, hidden)
        return secrets.MASK if is_hidden else secrets.mask_all(value)

    return tuple(
        FieldChange(format_path(("spec", *e.path)), show(e.path, e.before), show(e.path, e.after))
        for e in edits
    )


def remember_secrets(document: Document, hidden: Iterable[FieldPath]) -> None:
    for value in scalars([value_at(document, path) for path in hidden]):
        secrets.remember(value if isinstance(value, str) else json.dumps(value))
