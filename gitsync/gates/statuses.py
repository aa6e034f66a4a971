"""`require_statuses`, and what others have said of a commit on its forge."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from gitsync.model.errors import GitsyncError
from gitsync.model.forge import Forge, StatusState, StatusSubject
from gitsync.model.plan import Ruling, Verdict
from gitsync.plan.planner import Schedule
from gitsync.system.slots import remote_call

Said = dict[str, StatusState] | GitsyncError
_Commit = tuple[str, str]  # A repository, and a commit of it.


class ForgeStatuses:
    """Asks once, and again after each fetch for as long as a stack waits on the answer."""

    def __init__(self, forges: Mapping[str, Forge], wake: Callable[[str], None]) -> None:
        self.forges = forges
        self._wake = wake
        self._said: dict[_Commit, Said] = {}
        self._askers: dict[str, set[_Commit]] = defaultdict(set)
        # By repository, so that a slow forge delays only its own stacks.
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def gate(self, schedule: Schedule) -> list[Verdict]:
        stack, revision = schedule.request.stack, schedule.request.revision
        if not (required := stack.settings.require_statuses):
            return []
        return _verdicts(required, await self.of(stack.name, stack.repository, revision))

    async def of(self, stack: str, repository: str, commit: str) -> Said:
        self._askers[stack].add((repository, commit))
        with remote_call():
            async with self._locks[repository]:
                if (repository, commit) not in self._said:
                    self._said[repository, commit] = await self._ask(repository, commit)
                return self._said[repository, commit]

    def forget(self, stack: str) -> None:
        self._askers.pop(stack, None)

    async def refresh(self, repository: str) -> None:
        async with self._locks[repository]:
            awaited = {commit for commits in self._askers.values() for commit in commits}
            for commit in [key for key in self._said if key[0] == repository]:
                before = self._said.pop(commit)
                if commit not in awaited:
                    continue
                self._said[commit] = await self._ask(*commit)
                if str(self._said[commit]) != str(before):
                    for stack in [s for s, commits in self._askers.items() if commit in commits]:
                        self._wake(stack)

    async def _ask(self, repository: str, commit: str) -> Said:
        if repository not in self.forges:
            return GitsyncError(f"the repository {repository} has no forge, or no token for it")
        try:
            found = await self.forges[repository].statuses(StatusSubject(commit))
        except GitsyncError as error:
            return error
        return {context: found[context].state for context in sorted(found)}


def _verdicts(required: Sequence[str], said: Said) -> list[Verdict]:
    if isinstance(said, GitsyncError):
        reason = f"the required statuses cannot be read: {str(said).rstrip('.')}"
        return [Verdict(Ruling.WAIT, "status", reason)]
    return [
        Verdict(
            Ruling.DENY, "status", f"the required status {context} failed. Run it again, or fix it"
        )
        if said.get(context) == "failure"
        else Verdict(Ruling.WAIT, "status", f"the required status {context} has yet to pass")
        for context in required
        if said.get(context) != "success"
    ]
