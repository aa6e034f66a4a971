"""The fields that a write would change, as people are shown them."""

from collections.abc import Iterable
from typing import Any

from gitsync.model.fields import FieldChange, FieldPath, diff, format_path
from gitsync.model.resource import Document
from gitsync.providers.kubernetes import fieldsets, managers, marks
from gitsync.providers.kubernetes.content import anonymous
from gitsync.providers.kubernetes.redaction import Redactor

Difference = tuple[FieldPath, Any, Any]

_IGNORE = ("metadata", "annotations", marks.IGNORE)


def exact(live: Document | None, outcome: Document) -> list[Difference]:
    """Between two forms that the server made, or from nothing."""
    found = diff(anonymous(live) if live else {}, anonymous(outcome))
    return [difference for difference in found if difference[0]]


def estimated(live: Document, body: Document, displacing: set[str]) -> list[Difference]:
    """Where the server cannot say: what is not declared is presumed to stay, unless it is ours."""
    ours = managers.ownership(live, displacing).ours
    return [
        (path, before, after)
        for path, before, after in exact(live, body)
        if (before or after or after in (0, ""))
        and (after is not None or fieldsets.owns(ours, live, path, exactly=True))
    ]


def shown(
    differences: Iterable[Difference], live: Document | None, redactor: Redactor
) -> tuple[FieldChange, ...]:
    # An import adds this annotation so that nothing changes, and adoption writes it like a mark.
    is_adoption = live is not None and marks.mark_of(live) is None
    return tuple(
        FieldChange(
            format_path(path),
            redactor.shown(path, before),
            redactor.shown(path, after),
            by=managers.other_manager(live, path) if live else None,
        )
        for path, before, after in differences
        if not (is_adoption and path == _IGNORE and before is None)
    )
