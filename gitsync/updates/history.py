"""Finds the versions that git once gave a stack and took away again, as `git revert` does.

The branch's own history is the record, so it also tells of what happened while no agent ran.
"""

import codecs
import contextlib
import re
from dataclasses import dataclass

from gitsync.commands.facade import Facade
from gitsync.config.updates import UpdateSettings
from gitsync.model import limits
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.snapshot import Snapshot
from gitsync.model.updates import Version
from gitsync.system.slots import in_thread
from gitsync.updates.order import Order
from gitsync.updates.repository import Branch

_MOST_RENDERED = 50  # Of the commits that removed a line with the version's text.
_MOST_REMEMBERED = 8
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


@dataclass(frozen=True)
class _Search:
    tip: str
    found: str | None


class VersionHistory:
    """Searches for one update. A search resumes at the commit where the last one ended."""

    def __init__(self, facade: Facade, update: UpdateSettings) -> None:
        self._facade = facade
        self._update = update
        self._order = Order.of(update)
        self._searches: dict[tuple[Version, tuple[str, ...]], _Search] = {}

    async def removal_of(self, version: Version, stacks: list[str], branch: Branch) -> str | None:
        """A commit that took the version away from one of these stacks."""
        key = (version, tuple(stacks))
        last = self._searches.get(key)
        if last is None or not (last.found or last.tip == branch.tip):
            found = await self._search(version, stacks, branch, last.tip if last else None)
            self._searches.pop(key, None)
            last = self._searches[key] = _Search(branch.tip, found)
            if len(self._searches) > _MOST_REMEMBERED:
                del self._searches[next(iter(self._searches))]
        return last.found

    async def _search(
        self, version: Version, stacks: list[str], branch: Branch, since: str | None
    ) -> str | None:
        paths, in_utf16 = await self._paths_read(stacks, branch)
        digest = version.digest.partition(":")[2] if self._order.goes_by_digest else ""
        # A file may have the tag without a v or a variant that its template adds.
        bare = re.sub(r"^v(?=\d)|(?<=\d)-[a-z].*", "", version.tag)
        tags = () if self._update.tag else (version.tag, bare, version.tag.removeprefix("v"))
        branches, found = branch.repository.branches, list[tuple[str, str]]()
        for word in filter(None, dict.fromkeys((digest, *tags))):
            found += (await branches.removing(word, paths, branch.tip, since))[:_MOST_RENDERED]
        if in_utf16:  # To git these are binary, so it does not search them.
            found += (await branches.changing(in_utf16, branch.tip, since))[:_MOST_RENDERED]
        for commit, parent in dict.fromkeys(found):
            if await self._had(version, stacks, parent):
                return commit
        return None

    async def _had(self, version: Version, stacks: list[str], commit: str) -> bool:
        for stack in stacks:
            try:
                given = await self._facade.versions.current(self._update, [stack], commit)
            except TemporaryError:
                raise
            except GitsyncError:  # The stack was not there yet, or did not render.
                continue
            # Under `tag`, a file that has no digest yet names no image in particular.
            had = [found for found in given.get(stack, ()) if found.digest or not self._update.tag]
            if self._order.is_among(version, had):
                return True
        return False

    async def _paths_read(self, names: list[str], branch: Branch) -> tuple[set[str], list[str]]:
        """The paths that the stacks read, and the UTF-16 files among those.

        Their declarers' paths count too, as a document there may give the version.
        """
        desired, repository = self._facade.stacks.desired, branch.repository
        declarers = {a for name in names if name in desired for a in desired[name].stack.ancestors}
        stacks = [desired[name].stack for name in {*names, *declarers} if name in desired]
        snapshot, paths = await repository.mirror.snapshot(branch.tip), set[str]()
        files = set[str]()
        for stack in (stack for stack in stacks if stack.repository == repository.name):
            paths.add(stack.settings.path)
            try:
                paths.update(await self._facade.planning.paths_read(stack, snapshot))
                files.update(await self._facade.versions.files_read(stack, snapshot))
            except TemporaryError:
                raise
            except GitsyncError:  # What it reads is not known, so everything is searched.
                return set(), []
        return paths, await in_thread(_in_utf16, snapshot, files)


def _in_utf16(snapshot: Snapshot, paths: set[str]) -> list[str]:
    found = []
    for path in sorted(paths):
        with contextlib.suppress(GitsyncError), limits.budgeted():
            entry = snapshot.find(path)
            if entry and not entry.is_folder and snapshot.read(path)[:2] in _UTF16_MARKS:
                found.append(entry.real_path)
    return found
