"""Whether a pull request asks for an environment, and at which commit it may have one."""

import asyncio
import re
from dataclasses import dataclass

from gitsync.model.environments import EnvironmentRule, PullRequestFilter
from gitsync.model.errors import GitsyncError
from gitsync.model.forge import PullRequest
from gitsync.review.commenting import PullRequestComments
from gitsync.review.context import ForgeContext
from gitsync.sandbox import cel


@dataclass(frozen=True)
class Permission:
    commit: str
    comment_time: float | None = None  # For a stranger's: when a writer named that commit.


async def is_selected(pull: PullRequest, rule: EnvironmentRule) -> bool:
    if pull.state != "open" or not all(map(pull.has_label, rule.labels)):
        return False
    return not rule.filters or await asyncio.to_thread(
        lambda: any(_passes(pull, pull_filter) for pull_filter in rule.filters)
    )


def _passes(pull: PullRequest, wanted: PullRequestFilter) -> bool:
    """Whether it passes the filter. Blocks.

    CEL does the matching, since it has Argo CD's RE2 syntax and runs within limits.
    """
    for pattern, text in (
        (wanted.branch, pull.head_branch),
        (wanted.base_branch, pull.base_branch),
        (wanted.title, pull.title),
    ):
        found = not pattern or cel.evaluate("t.matches(p)", {"t": text, "p": pattern})
        if isinstance(found, cel.Failure):  # Not knowing must remove nothing.
            raise GitsyncError(f"cannot match the filter {pattern!r}: {found.cause}")
        if not found:
            return False
    return True


class Permissions:
    """Which commit each pull request may run. The forge is asked again only after a change."""

    def __init__(self, context: ForgeContext, comments: PullRequestComments) -> None:
        self._forge = context.forge
        self._comments = comments
        # Only a whole id counts: a stranger can make two commits that start alike.
        self._command = re.compile(
            rf"/{re.escape(context.name)}[ \t]+preview[ \t]+"
            r"([0-9a-f]{40}|[0-9a-f]{64})[ \t]*(\r?\n|$)"
        )
        self._known: dict[int, tuple[object, Permission | None]] = {}

    async def of(self, pull: PullRequest) -> Permission | None:
        """A writer's head. For a stranger, the commit that a writer has named last, if any."""
        seen, permission = self._known.get(pull.number, (None, None))
        is_writers = permission == Permission(pull.head)
        if not (is_writers or (pull.activity and seen == (pull.head, pull.activity))):
            is_trusted = pull.head and await self._comments.is_trusted(pull)
            permission = Permission(pull.head) if is_trusted else await self._last_command(pull)
            self._known[pull.number] = (pull.head, pull.activity), permission
        return permission

    def forget_all_but(self, numbers: set[int]) -> None:
        self._known = {number: self._known[number] for number in numbers & self._known.keys()}

    async def _last_command(self, pull: PullRequest) -> Permission | None:
        for comment in reversed(await self._forge.comments(pull.number)):
            found = self._command.match(comment.body.strip())
            if found and not comment.edited and await self._comments.is_writer(comment.author):
                return Permission(found[1], comment.created.timestamp())
        return None
