"""One update's pull request: opening, renewing and withdrawing it, and noticing its end.

Each step is stored before or after it so that any of them may be repeated after a kill.
"""

import hashlib
import itertools
import re
from collections.abc import Iterator, Mapping

import structlog

from gitsync.commands.facade import Facade
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import Forge, PullRequest
from gitsync.updates.change import WITHDRAWN, VersionChange, withdrawal
from gitsync.updates.records import Declined, Proposal, Push, UpdateRecords
from gitsync.updates.repository import Branch, Outdated, Repository

log = structlog.get_logger()


class UpdatePullRequest:
    def __init__(
        self,
        name: str,
        facade: Facade,
        records: UpdateRecords,
        repositories: Mapping[str, Repository],
    ) -> None:
        self._name = name
        self._facade = facade
        self._records = records
        self._repositories = repositories

    @property
    def last(self) -> Proposal | None:
        return self._records.get(self._name).proposal

    @property
    def open(self) -> Proposal | None:
        return self.last if self.last and self.last.state == "open" else None

    @property
    def may_have_changed(self) -> bool:
        """Whether the forge's last list of open pull requests disagrees with the record."""
        if (proposal := self.last) is None or proposal.state == "merged":
            return False
        repository = self._repositories.get(proposal.repository)
        listed = repository.open_pulls if repository else None
        return listed is None or (proposal.number in listed) != (proposal.state == "open")

    async def read(self, *, writes: bool) -> None:
        """Brings the record up to date with the forge. Without `writes`, git is not changed."""
        if (proposal := self.last) is None or proposal.state == "merged":
            return
        repository = self._repositories.get(proposal.repository)
        if repository is None or repository.forge is None:  # gitsync.yaml no longer has it.
            await self._records.change(self._name, proposal=None)
            return
        if proposal.state == "withdrawn":
            if writes:
                await self._close(proposal, repository)
            return
        if pull := await _find(repository.forge, proposal):
            if proposal.pushing and pull.head == proposal.pushing.commit:
                proposal = _pushed(proposal)
            known = {"state": pull.state, "number": pull.number, "link": pull.link}
            now = proposal.model_copy(update=known)
        else:  # It is yet to be opened, or somebody has deleted it.
            now = proposal.model_copy(update={"state": "closed"})
        if now.number is None:
            return
        if now.state == "merged":
            await self._facade.repositories.fetch(repository.name)
            if writes:
                await repository.branches.delete_if_ours(proposal.branch, proposal.base)
        await self._store(now)

    async def find_closed(self, change: VersionChange, base: Branch) -> bool:
        """Whether a person has closed a pull request for this version. If so, that is recorded.

        The record lacks it if the agent was killed just after opening it, or the database was lost.
        """
        forge = base.repository.forge
        if forge is None or (self.open and self.open.number):
            return False
        for branch in self._branch_names():
            for pull in reversed(await forge.closed_pull_requests(branch, base.name)):
                if change.is_named_in(pull.title):
                    known = {"number": pull.number, "link": pull.link, "stacks": change.stacks}
                    found = _new(change, base, branch).model_copy(update=known)
                    await self._store(found.model_copy(update={"state": "closed"}))
                    return True
            if base.repository.branches.tip(branch) is None:
                break
        return False

    async def branch_for(self, base: Branch) -> str:
        """That of the open pull request, or else one where nobody's commits would be replaced."""
        if self.open:
            return self.open.branch
        branches = base.repository.branches
        for branch in self._branch_names():
            head = branches.tip(branch)
            if head is None or await branches.is_only_ours(head, base.tip):
                break
            if await _open_from(base.repository.require_forge(), branch, base.name):
                break  # It is ours, though the database that knew of it is lost.
        return branch

    async def push(self, change: VersionChange, base: Branch, branch: str, commit: str) -> None:
        """Moves the branch to the commit, unless somebody else has moved it since the fetch."""
        repository, head = base.repository, base.repository.branches.tip(branch)
        proposal = self.open or _new(change, base, branch)
        push = Push(version=change.version, stacks=change.stacks, commit=commit)
        intent = proposal.model_copy(update={"pushing": push})
        await self._records.change(self._name, proposal=intent)
        if commit != head:
            await repository.push(branch, commit, replacing=head)
            pull = await _find(repository.require_forge(), proposal) if proposal.number else None
            if pull and pull.state != "open":
                # It was ended just before the push, by a person who saw the former version.
                await self._records.change(self._name, proposal=proposal)
                raise Outdated
        await self._records.change(self._name, proposal=_pushed(intent))

    async def describe(self, change: VersionChange, labels: list[str]) -> Proposal:
        """Opens the pull request for the branch, or has the open one tell of the new version."""
        proposal = self.open
        assert proposal
        repository = self._repositories[proposal.repository]
        if proposal.is_described:
            self._facade.repositories.request_fetch(repository.name)
            return proposal
        forge = repository.require_forge()
        title, text = change.title, change.description(forge)
        if number := proposal.number:
            await forge.edit_pull_request(number, title, text)
        else:
            pull = await forge.open_pull_request(proposal.branch, proposal.base, title, text)
            number = pull.number
            proposal = proposal.model_copy(update={"number": number, "link": pull.link})
            await self._records.change(self._name, proposal=proposal)
            if pull.title != title:  # It was open already.
                await forge.edit_pull_request(number, title, text)
        try:
            if labels and not proposal.is_labelled:
                await forge.add_labels(number, labels)
        finally:
            self._facade.repositories.request_fetch(repository.name)  # It needs its own plan.
        proposal = proposal.model_copy(update={"is_described": True, "is_labelled": True})
        await self._records.change(self._name, proposal=proposal)
        return proposal

    async def withdraw(self, reason: str) -> None:
        """Closes the open pull request, if there is one. Its version may be proposed again."""
        if self.open:
            await self.read(writes=True)
        if (proposal := self.open) is None:
            return
        repository = self._repositories[proposal.repository]
        proposal = proposal.model_copy(update={"state": "withdrawn", "reason": reason})
        await self._records.change(self._name, proposal=proposal)
        await self._close(proposal, repository)

    def _branch_names(self) -> Iterator[str]:
        """The update's branch, then numbered ones for when a person's commits are in the way."""
        plain = re.sub(r"[^\w-]", "-", self._name)
        mark = f"-{hashlib.sha256(self._name.encode()).hexdigest()[:6]}" * (plain != self._name)
        first = f"{self._facade.config.name}/update/{plain}{mark}"
        return itertools.chain([first], (f"{first}.{n}" for n in itertools.count(2)))

    async def _store(self, proposal: Proposal) -> None:
        """Stores the proposal. Its version counts as declined while it is closed."""
        declined = [d for d in self._records.get(self._name).declined if d.link != proposal.link]
        if proposal.state == "closed":
            declined.append(Declined.model_validate(proposal, from_attributes=True))
        await self._records.change(self._name, proposal=proposal, declined=declined)

    async def _close(self, proposal: Proposal, repository: Repository) -> None:
        forge = repository.require_forge()
        if (pull := await _find(forge, proposal)) and pull.state == "open":
            text = withdrawal(forge, proposal.reason)
            title = pull.title if WITHDRAWN in pull.title else WITHDRAWN + pull.title
            await forge.edit_pull_request(pull.number, title, text)
            await forge.close_pull_request(pull.number)
            log.info("withdrew a pull request", update=self._name, reason=proposal.reason)
        await repository.branches.delete_if_ours(proposal.branch, proposal.base)
        await self._records.change(self._name, proposal=None)


def _new(change: VersionChange, base: Branch, branch: str) -> Proposal:
    return Proposal(
        repository=base.repository.name,
        base=base.name,
        branch=branch,
        subject=change.subject,
        version=change.version,
    )


def _pushed(proposal: Proposal) -> Proposal:
    push = proposal.pushing
    assert push
    is_alike = (push.version, push.stacks) == (proposal.version, proposal.stacks)
    arrived = {"version": push.version, "stacks": push.stacks, "pushing": None}
    return proposal.model_copy(
        update=arrived | {"is_described": proposal.is_described and is_alike}
    )


async def _find(forge: Forge, proposal: Proposal) -> PullRequest | None:
    """None if there is none yet, or it has been deleted."""
    if proposal.number is None:
        return await _open_from(forge, proposal.branch, proposal.base)
    try:
        return await forge.pull_request(proposal.number)
    except TemporaryError:
        raise
    except GitsyncError:  # A token that has lost its rights fails on the list too.
        if any(pull.number == proposal.number for pull in await forge.pull_requests()):
            raise
        return None


async def _open_from(forge: Forge, branch: str, base: str) -> PullRequest | None:
    pulls = (pull for pull in await forge.pull_requests() if not pull.from_fork)
    return next((p for p in pulls if (p.head_branch, p.base_branch) == (branch, base)), None)
