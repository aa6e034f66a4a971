"""Changes as lines to colour."""

from collections.abc import Iterable

from gitsync.model.change import Action
from gitsync.model.status import ChangeReport
from gitsync.review.diffs import diff_lines, name_of

__all__ = ["name_of"]

_KINDS = {"+": "added", "-": "removed"}


def lines_of(change: ChangeReport) -> list[tuple[str, str, str]]:
    """Each line's kind, sign and text, as a pull request's comment has them."""
    _heading, *lines = diff_lines([change])
    return [(_KINDS.get(line[0], "same"), line[0], line[4:]) for line in lines]


def worst_first(changes: Iterable[ChangeReport]) -> list[ChangeReport]:
    """What destroys comes first, where no cut reaches it."""
    return sorted(changes, key=lambda change: change.action not in (Action.DELETE, Action.REPLACE))
