"""One check of one update: read git and the forge, decide, and write what is due."""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import structlog

from gitsync.commands.facade import Facade
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import some_of
from gitsync.model.updates import UpdateState, UpdateStatus
from gitsync.model.versions import Promotion
from gitsync.source.branches import Conflict
from gitsync.system.slots import remote_call
from gitsync.updates.change import VersionChange, in_words
from gitsync.updates.decision import Decider, Given, Outcome
from gitsync.updates.listings import Listings
from gitsync.updates.pull_request import UpdatePullRequest
from gitsync.updates.records import Proposal, UpdateRecords
from gitsync.updates.repository import (
    Branch,
    Outdated,
    Repository,
    branch_of,
    source_stacks,
    target_stacks,
)

log = structlog.get_logger()

_MOST_TRIES = 10  # Of a push that others keep getting ahead of.
# A forge records a merge only after it has moved the branch. Until then, ours looks needless.
MERGE_SECONDS = 30.0


@dataclass(frozen=True)
class Checked:
    status: UpdateStatus
    error: GitsyncError | None = None
    again_in: float | None = None  # Seconds until time alone may change it, as a soak ends.


class UpdateCheck:
    def __init__(
        self,
        name: str,
        facade: Facade,
        listings: Listings,
        records: UpdateRecords,
        repositories: Mapping[str, Repository],
        *,
        is_dry_run: bool = False,
    ) -> None:
        self.pull = UpdatePullRequest(name, facade, records, repositories)
        self._name = name
        self._update = facade.config.updates[name]
        self._facade = facade
        self._records = records
        self._repositories = repositories
        self._is_dry_run = is_dry_run
        self._decider = Decider(name, self._update, facade, listings)
        self._lock = asyncio.Lock()
        self._is_asked = False  # By a person, so no cached refusal or forge state is used.
        self._given: Given = {}
        self._promotion: Promotion | None = None
        self._needless_since: float | None = None  # Of an open pull request, in time.monotonic().
        # Results that would cost a render at each interval, with the inputs that they hold for.
        self._refusal: tuple[object, GitsyncError] | None = None
        self._verified: object = None

    async def run(self, *, is_asked: bool = False) -> Checked:
        """A failure is in the result, and is not raised."""
        async with self._lock:
            self._is_asked, self._promotion, error = is_asked, None, None
            try:
                outcome = await self._until_settled()
            except GitsyncError as failure:
                error, outcome = failure, Outcome(UpdateState.FAILED, str(failure))
                if proposal := self.pull.open:
                    outcome = replace(outcome, pull_request=proposal.number, link=proposal.link)
            return Checked(await self._store(outcome), error, self._again_in())

    async def _until_settled(self) -> Outcome:
        for _ in range(_MOST_TRIES):
            try:
                return await self._attempt()
            except Outdated:
                continue
            except GitsyncError:
                raise
            except Exception as error:  # A fault of ours must not leave the last state standing.
                log.exception("an update crashed", update=self._name)
                cause = f"internal error: {type(error).__name__}"
                raise GitsyncError(cause, remedy="The log says more.") from None
        raise TemporaryError("other pushes keep getting ahead", remedy="It is tried again.")

    async def _attempt(self) -> Outcome:
        """Decides from the last fetch. If that calls for a write, it fetches and decides again."""
        if self._is_asked or self.pull.may_have_changed:
            await self.pull.read(writes=not self._is_dry_run)
        branch, found = await self._read()
        if isinstance(found, Outcome):
            return found
        self._raise_known_refusal(found, branch.tip)
        repository, is_direct = branch.repository, self._update.via == "commit"
        if not is_direct and await self.pull.find_closed(found, branch):
            raise Outdated
        if self._is_dry_run:
            files = await self._edit(found, branch.tip)
            message = f"{found.written.short} would be written to {some_of(sorted(files), 3)}"
            return Outcome(UpdateState.AVAILABLE, message, found.written)
        async with contextlib.AsyncExitStack() as held:
            if is_direct:
                with remote_call():
                    await held.enter_async_context(repository.pushing)
            else:
                repository.require_forge()
            await self._facade.repositories.fetch(repository.name)
            if problem := self._facade.repositories.problems.get(repository.name):
                raise TemporaryError(problem)
            await self.pull.read(writes=True)
            branch, found = await self._read()
            if isinstance(found, Outcome):
                return found
            return await (self._commit if is_direct else self._propose)(found, branch)

    async def _read(self) -> tuple[Branch, VersionChange | Outcome]:
        """What is left to write. A pull request that has lost its purpose is withdrawn here."""
        update, stacks = self._update, target_stacks(self._facade, self._update)
        if not stacks:
            raise self._why_no_stacks()
        branch = await branch_of(self._repositories, stacks)
        names = [desired.stack.name for desired in stacks]
        self._given = await self._facade.versions.current(update, names, branch.tip)
        if (last := self.pull.open) and (
            (last.repository, last.base, last.subject, "pull_request")
            != (branch.repository.name, branch.name, update.subject, update.via)
        ):
            await self._withdraw("its settings in gitsync.yaml have changed")
        sources = {}
        if update.from_stack:
            self._promotion = await self._facade.versions.promotable(update)
            for desired in source_stacks(self._facade, update):
                with contextlib.suppress(GitsyncError):  # It may follow a tag.
                    sources[desired.stack.name] = await branch_of(self._repositories, [desired])
        record = self._records.get(self._name)
        found = await self._decider.decide(branch, self._given, record, self._promotion, sources)
        if isinstance(found, Outcome):
            await self._withdraw_needless(found)
            return branch, found
        self._needless_since = None
        if (last := self.pull.open) and await self._is_proposed(last, found, branch):
            return branch, self._proposed(last, found)
        return branch, found

    def _why_no_stacks(self) -> GitsyncError:
        if problem := next(iter(self._facade.repositories.problems.values()), None):
            return TemporaryError(problem)  # They may be in the repository that was not fetched.
        cause = f"no stack matches {some_of(self._update.stacks, 3)}"
        return GitsyncError(cause, remedy="Check the update's `stacks`.")

    async def _withdraw_needless(self, outcome: Outcome) -> None:
        if (last := self.pull.open) is None or outcome.keeps_pull_request:
            self._needless_since = None
        elif self._decider.behind(self._given, last.version):
            await self._withdraw(outcome.message)
        else:
            self._needless_since = self._needless_since or time.monotonic()
            if self._is_asked or time.monotonic() >= self._needless_since + MERGE_SECONDS:
                await self._withdraw("git has this version, or a newer one")

    async def _withdraw(self, reason: str) -> None:
        self._needless_since = None
        if not self._is_dry_run:
            await self.pull.withdraw(reason)

    async def _is_proposed(self, last: Proposal, change: VersionChange, base: Branch) -> bool:
        """Whether the open pull request needs no push: merging it would give the version."""
        branches, version = base.repository.branches, change.version
        is_same = last.version.tag == version.tag and last.version.matches(version)
        head = branches.tip(last.branch)
        if not (head and is_same and last.is_described) or last.pushing:
            return False
        situation = (base.tip, head, version, change.stacks)
        # With a person's commits on it, a conflict is theirs to resolve.
        if situation != self._verified and await branches.is_only_ours(head, base.tip):
            try:
                merged = await branches.merge(base.tip, head)
            except Conflict:
                return False
            given = await self._facade.versions.current(self._update, change.stacks, merged)
            if last.stacks != change.stacks or self._decider.behind(given, version):
                return False
        self._verified = situation
        return True

    async def _propose(self, change: VersionChange, base: Branch) -> Outcome:
        branches, name = base.repository.branches, await self.pull.branch_for(base)
        head = branches.tip(name)
        if head is None or await branches.is_only_ours(head, base.tip):
            commit = await self._commit_on(base.tip, change, base.repository)
            is_unopened = not (self.pull.open and self.pull.open.is_described)
            if head and is_unopened and not await branches.differences(head, commit, within=[""]):
                commit = head  # As when the forge refuses each try. A push would start CI again.
        else:  # The new version goes on top of a person's commits.
            rest = replace(change, behind=await self._lacking(change, head))
            commit = await self._commit_on(head, rest, base.repository) if rest.behind else head
        await self.pull.push(change, base, name, commit)
        return self._proposed(await self.pull.describe(change, self._update.labels), change)

    async def _lacking(self, change: VersionChange, head: str) -> Given:
        """The stacks that lack the version on a branch with a person's commits.

        Our own former version is replaced even if it is higher, as when it has failed since. A
        higher one of theirs stays, and the pull request must not then tell of ours.
        """
        given = await self._facade.versions.current(self._update, change.stacks, head)
        lacking, last = self._decider.behind(given, change.version), self.pull.open
        for stack in sorted(given.keys() - lacking.keys()):
            others = {version for version in given[stack] if not version.matches(change.version)}
            if others and last and all(map(last.version.matches, others)):
                lacking[stack] = given[stack]
            elif others:
                raise GitsyncError(
                    f"a person's commit on its branch gives {stack} {in_words(others)}, "
                    f"and not {change.written.short}",
                    remedy="Merge or close that pull request.",
                )
        return lacking

    async def _commit(self, change: VersionChange, base: Branch) -> Outcome:
        """Pushes to the followed branch. The gates then judge it as they do any other commit."""
        commit = await self._commit_on(base.tip, change, base.repository)
        await base.repository.push(base.name, commit, replacing=base.tip)
        await self._facade.repositories.fetch(base.repository.name)
        self._given |= {stack: {change.written} for stack in change.stacks}
        message = f"{change.written.short} was pushed to {base.name} as {commit[:12]}"
        return Outcome(UpdateState.PUSHED, message, change.written)

    async def _commit_on(self, parent: str, change: VersionChange, repository: Repository) -> str:
        files = await self._edit(change, parent)
        return await repository.branches.commit(parent, files, change.commit_message)

    async def _edit(self, change: VersionChange, commit: str) -> dict[str, bytes]:
        self._raise_known_refusal(change, commit)
        try:
            versions = self._facade.versions
            if files := await versions.edit(self._update, change.stacks, commit, change.version):
                return files
            raise GitsyncError(f"no file needs to change for {change.version.short}")
        except GitsyncError as error:
            if not isinstance(error, TemporaryError):
                self._refusal = (commit, change.version, change.stacks), error
            raise

    def _raise_known_refusal(self, change: VersionChange, commit: str) -> None:
        asked = (commit, change.version, change.stacks)
        if self._refusal and self._refusal[0] == asked and not self._is_asked:
            raise self._refusal[1].with_traceback(None)

    def _proposed(self, proposal: Proposal, change: VersionChange) -> Outcome:
        message = f"{change.written.short} is in pull request {proposal.number}"
        if self._promotion and self._promotion.waiting:
            message += f"; {self._promotion.waiting}"
        details = (change.written, proposal.number, proposal.link)
        return Outcome(UpdateState.PROPOSED, message, *details)

    def _again_in(self) -> float | None:
        waits = []
        if self._promotion and self._promotion.until:
            waits.append(self._promotion.until - time.time())
        if self._needless_since and self.pull.open:
            waits.append(self._needless_since + MERGE_SECONDS - time.monotonic())
        return min((max(wait, 0.1) for wait in waits), default=None)

    async def _store(self, outcome: Outcome) -> UpdateStatus:
        last, update = self._records.get(self._name).status, self._update
        status = UpdateStatus(
            name=self._name,
            subject=update.subject,
            stacks=[desired.stack.name for desired in target_stacks(self._facade, update)],
            from_stack=update.from_stack,
            state=outcome.state,
            message=outcome.message,
            current=sorted({str(version) for found in self._given.values() for version in found}),
            wanted=str(outcome.wanted) if outcome.wanted else None,
            pull_request=outcome.pull_request,
            link=outcome.link,
            since=last.since if last else None,
        )
        if last is None or (last.state, last.wanted) != (status.state, status.wanted):
            status.since = datetime.now(UTC)
            if not self._is_dry_run and status.state is not UpdateState.FAILED:
                log.info(status.message, update=self._name)
        seen = self._records.get(self._name).seen_with(update.subject, self._given)
        await self._records.change(self._name, status=status, seen=seen)
        return status
