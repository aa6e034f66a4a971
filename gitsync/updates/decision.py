"""Decides which version an update is to write, if any. It changes nothing."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from gitsync.commands.facade import Facade
from gitsync.config.updates import UpdateSettings
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import some_of
from gitsync.model.updates import UpdateState, Version
from gitsync.model.versions import Promotion
from gitsync.updates.change import VersionChange, in_words
from gitsync.updates.history import VersionHistory
from gitsync.updates.listings import Listings
from gitsync.updates.order import Order
from gitsync.updates.records import UpdateRecord
from gitsync.updates.repository import Branch

Given = dict[str, set[Version]]  # By stack: the versions that it renders to.

_ONLY_NEWER = ", so only a newer version is taken"


@dataclass(frozen=True)
class Outcome:
    """Where an update stands, when it has nothing to write or has written it."""

    state: UpdateState
    message: str
    wanted: Version | None = None
    pull_request: int | None = None
    link: str | None = None
    keeps_pull_request: bool = False  # Otherwise an open one has lost its purpose.


class Decider:
    """Decides for one update, and remembers what it has found in git's history."""

    def __init__(
        self, name: str, update: UpdateSettings, facade: Facade, listings: Listings
    ) -> None:
        self._name = name
        self._update = update
        self._facade = facade
        self._listings = listings
        self._order = Order.of(update)
        self._history = VersionHistory(facade, update)

    async def decide(
        self,
        branch: Branch,
        given: Given,
        record: UpdateRecord,
        promotion: Promotion | None,
        sources: Mapping[str, Branch],
    ) -> VersionChange | Outcome:
        """`sources` has the branch of each `from` stack that follows one."""
        update, versions = self._update, set().union(*given.values())
        if not versions:
            cause = f"{some_of(given, 3)} does not use {update.subject}"
            remedy = "Check the name, and the update's `stacks`."
            if update.image:
                remedy += " A bare `version` needs Flux's marker, and perhaps `image_policy`."
            raise GitsyncError(cause, remedy=remedy)
        if promotion is None:
            wanted = await self._newest(versions)
        elif isinstance(promoted := self._promoted(promotion, record), Outcome):
            return promoted
        else:
            wanted = promoted
        behind = self.behind(given, wanted)
        if promotion:
            behind = {
                stack: has
                for stack, has in behind.items()
                if not any(self._came_later(version, wanted, promotion) for version in has)
            }
        if not behind:
            if promotion and promotion.waiting:
                return Outcome(UpdateState.WAITING, promotion.waiting)
            message = f"nothing is newer than {in_words(versions)}"
            return Outcome(UpdateState.CURRENT, message)
        stacks = sorted(behind)
        if why := await self._why_taken_back(wanted, list(given), stacks, branch, sources):
            return Outcome(UpdateState.SKIPPED, why)
        if stack := self._stack_that_had(wanted, behind, record):
            return Outcome(
                UpdateState.SKIPPED, f"{wanted.short} was taken away from {stack}{_ONLY_NEWER}"
            )
        if declined := self._declined(wanted, stacks, record):
            return declined
        has_digest = any(version.digest for found in behind.values() for version in found)
        if update.image and has_digest and not (promotion or wanted.digest):
            wanted = replace(wanted, digest=await self._listings.digest(update, wanted.tag))
        evidence = promotion.evidence if promotion and promotion.version else ()
        return VersionChange(self._name, update.subject, wanted, behind, evidence, bool(update.tag))

    def behind(self, given: Given, wanted: Version) -> Given:
        """The stacks that the version would move forward, and in no place backward."""
        steps = {
            stack: [self._step(stack, version, wanted) for version in versions]
            for stack, versions in given.items()
        }
        return {s: given[s] for s, found in steps.items() if 1 in found and -1 not in found}

    def _step(self, stack: str, version: Version, wanted: Version) -> int:
        """1 if `wanted` would be a step forward, -1 if backward, and 0 if none."""
        update = self._update
        if update.tag:
            return int(version.digest != wanted.digest)
        if self._order.is_same(version, wanted):
            return 0
        step = self._order.compare(wanted, version)
        if step is None and (update.semver or update.pattern):
            cause = f"{stack} has {version.short}, so {wanted.tag} may be a step back"
            raise GitsyncError(cause, remedy=f"Give it a version that fits {self._order}, once.")
        variant = self._order.lost_variant(version.tag, wanted.tag)
        if step == 1 and variant and update.image and not update.from_stack:
            raise GitsyncError(
                f"{stack} has {version.tag}, and {wanted.tag} lacks its -{variant}",
                remedy=f"To keep that variant, give the update `pattern: '(.*)-{variant}'`. "
                "Otherwise commit a version without it, once.",
            )
        # What the `from` stack runs is the newer, unless the tags or git's history say otherwise.
        return step or int(bool(update.from_stack))

    def _came_later(self, version: Version, wanted: Version, promotion: Promotion) -> bool:
        """Whether `version` arrived after `wanted`, for tags with no order, such as commit ids."""
        is_unordered = not self._order.compare(wanted, version)
        return is_unordered and self._order.is_among(version, promotion.later)

    async def _newest(self, versions: set[Version]) -> Version:
        tag = await self._listings.newest(self._update, like=max(versions).tag)
        return Version(
            tag, await self._listings.digest(self._update, tag) if self._update.tag else ""
        )

    def _promoted(self, promotion: Promotion, record: UpdateRecord) -> Version | Outcome:
        version, proposal = promotion.version, record.proposal
        if version and self._order.accepts(version.tag):
            return version
        is_fit = bool(
            proposal
            and proposal.state == "open"
            and not self._order.is_among(proposal.version, promotion.unfit)
        )
        if proposal and is_fit and proposal.is_described:
            return proposal.version  # It has had its soak, whatever that stack tries now.
        outside = version and f"{self._update.from_stack} ran {version.short}, not {self._order}"
        return Outcome(UpdateState.WAITING, outside or promotion.waiting, keeps_pull_request=is_fit)

    async def _why_taken_back(
        self,
        wanted: Version,
        stacks: list[str],
        behind: list[str],
        branch: Branch,
        sources: Mapping[str, Branch],
    ) -> str | None:
        rolled_back = await self._facade.versions.rolled_back(self._update, stacks)
        if self._order.is_among(wanted, rolled_back):
            return f"{wanted.short} was rolled back{_ONLY_NEWER}"
        if commit := await self._history.removal_of(wanted, behind, branch):
            return f"{wanted.short} was reverted in {commit[:12]}{_ONLY_NEWER}"
        for stack, source in sources.items():
            if await self._has_gone_back(stack, source, wanted):
                return f"{wanted.short} was reverted in {stack}"
        return None

    async def _has_gone_back(self, stack: str, branch: Branch, wanted: Version) -> bool:
        """Whether git now gives a `from` stack an earlier version than the one that soaked."""
        try:
            now = (await self._facade.versions.current(self._update, [stack], branch.tip))[stack]
        except TemporaryError:
            raise
        except GitsyncError:  # A broken commit says nothing of the version.
            return False
        if any(version.matches(wanted) for version in now):
            return False
        for version in now:
            step = self._order.compare(wanted, version)
            if step == 1 or (not step and await self._history.removal_of(version, [stack], branch)):
                return True
        return False

    def _stack_that_had(self, wanted: Version, behind: Given, record: UpdateRecord) -> str | None:
        seen = record.seen_of(self._update.subject)
        for stack, now in sorted(behind.items()):
            had = [
                v
                for v in seen.get(stack, ())
                if v not in now and (v.digest or not self._update.tag)
            ]
            if self._order.is_among(wanted, had):
                return stack
        return None

    def _declined(self, wanted: Version, stacks: list[str], record: UpdateRecord) -> Outcome | None:
        def is_wanted(subject: str, version: Version) -> bool:
            return subject == self._update.subject and self._order.is_same(version, wanted)

        for closed in record.declined:
            if is_wanted(closed.subject, closed.version):
                message = f"pull request {closed.number} for {wanted.short} was closed"
                return Outcome(UpdateState.DECLINED, message, None, closed.number, closed.link)
        last = record.proposal
        is_merged = last and last.state == "merged" and is_wanted(last.subject, last.version)
        if last and is_merged and set(stacks) <= set(last.stacks):
            message = f"pull request {last.number} was merged, but git lacks {wanted.short}"
            return Outcome(UpdateState.DECLINED, message, None, last.number, last.link)
        return None
