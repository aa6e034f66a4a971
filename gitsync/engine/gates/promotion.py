"""Production takes the newest revision that has soaked elsewhere."""

import time
from dataclasses import dataclass, replace

from gitsync.config.gates import Promotion
from gitsync.config.values import format_duration
from gitsync.engine.gates.statuses import ForgeStatuses, Said
from gitsync.engine.outcomes import moment
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.reading.catalog import Wanted
from gitsync.engine.reading.sources import Sources
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Ruling, Verdict
from gitsync.model.provider import Access
from gitsync.model.state import StackState, Stay
from gitsync.model.wording import did_you_mean

_ASKED_OF_A_FORGE = 20
_NEVER = float("inf")


@dataclass(frozen=True)
class Promoter:
    stacks: Dependencies
    sources: Sources
    statuses: ForgeStatuses
    wanted: Wanted
    state: StackState
    rule: Promotion

    async def look_ahead(self, wake_on: set[str]) -> None:
        state, tip = self.state, self.wanted.revision or ""
        wake_on.update(filter(None, [self.rule.stack]))
        log = self.sources.logs[self.wanted.stack.repository]
        state.ahead = list(await log.ahead(tip, state.applied_revision))
        kept = {*state.ahead, tip}
        state.green_since = {one: at for one, at in state.green_since.items() if one in kept}

    async def is_tip_ripe(self) -> bool:
        return await self.ripe_at(self.wanted.revision or "") <= time.time()

    async def earlier(self) -> Wanted | None:
        """The newest soaked revision short of the tip, unless the stack's folder came later."""
        for commit in self._candidates():
            if await self.ripe_at(commit) <= time.time():
                snapshot = await self.sources.by_name[self.wanted.stack.repository].snapshot(commit)
                found = await self.sources.at(self.wanted.stack, snapshot)
                return None if found.missing and not self.wanted.missing else found
        return None

    async def verdicts(self, revision: str) -> list[Verdict]:
        ripe, now = await self.ripe_at(revision), time.time()
        if ripe <= now:
            stay = await self._stay(revision)
            is_alone = stay and self.state.in_force and stay.first not in self.state.ahead
            return self._untested() if is_alone else []
        soak = f" for {format_duration(self.rule.soak)}" if self.rule.soak else ""
        reason = (
            f"{self.rule.stack} must run this revision in health{soak}"
            if self.rule.stack
            else f"the status {self.rule.status} must be green{soak}"
        )
        if ripe < _NEVER:
            reason += f", which is until {moment(ripe):%Y-%m-%d %H:%M:%S} UTC"
        if self.rule.status and isinstance(said := await self._said(revision), GitsyncError):
            reason += f", and cannot be read: {str(said).rstrip('.')}"
        others = [at for one in self._candidates() if (at := await self.ripe_at(one)) > now]
        until = min([ripe, *others])
        return [Verdict(Ruling.WAIT, "promotion", reason, until if until < _NEVER else None)]

    async def verdicts_before_merge(self) -> list[Verdict]:
        if not self.rule.stack:
            return []
        merged = replace(self.stacks, view=self.sources.view)
        staging, name = self.staging.stack.name, self.wanted.stack.name
        changes = {
            one: await self.stacks.content(one) != await merged.content(one)
            for one in (staging, name)
        }
        return self._untested() if changes[name] and not changes[staging] else []

    async def ripe_at(self, revision: str) -> float:
        """When its soak ends, as things stand."""
        soak = self.rule.soak or 0.0
        if self.rule.status:
            said, seen = await self._said(revision), self.state.green_since
            if isinstance(said, GitsyncError):
                return _NEVER
            if said.get(self.rule.status) != "success":
                seen.pop(revision, None)
                return _NEVER
            return seen.setdefault(revision, time.time()) + soak
        stay = await self._stay(revision)
        if stay is None or stay.healthy_since is None:
            return _NEVER
        ripe = stay.healthy_since + soak
        if stay.ended:
            return ripe if ripe <= stay.ended else _NEVER
        board, name = self.stacks.board, self.staging.stack.name
        is_seen = name in board.checked or self.stacks.access is not Access.APPLY
        return ripe if is_seen and board.states[name].condition.is_ready else _NEVER

    @property
    def staging(self) -> Wanted:
        ours, name = self.wanted.stack, self.rule.stack or ""
        theirs = self.stacks.view.wanted.get(name)
        if theirs is None or name == ours.name:
            cause = f"{ours.name} is promoted from {name}, and no other stack is called that"
            raise GitsyncError(cause, remedy=did_you_mean(name, self.stacks.view.wanted))
        if (theirs.stack.repository, theirs.stack.ref) != (ours.repository, ours.ref):
            cause = f"{ours.name} is promoted from {name}, which follows another repository or ref"
            raise GitsyncError(cause, remedy="Let both follow one branch.")
        return theirs

    def _candidates(self) -> list[str]:
        earlier = [one for one in self.state.ahead if one != self.wanted.revision]
        return earlier[:_ASKED_OF_A_FORGE] if self.rule.status else earlier

    async def _stay(self, revision: str) -> Stay | None:
        if not self.rule.stack:
            return None
        name = self.staging.stack.name
        trail = (self.stacks.board.states.get(name) or StackState()).trail
        if revision != self.wanted.revision:
            return next((stay for stay in trail if stay.revision == revision), None)
        content = await self.stacks.content(name)
        return next((stay for stay in trail if stay.content == content), None)

    async def _said(self, revision: str) -> Said:
        stack = self.wanted.stack
        return await self.statuses.of(stack.name, stack.repository, revision)

    def _untested(self) -> list[Verdict]:
        reason = f"untested: this changes {self.wanted.stack.name} and not {self.rule.stack}"
        return [Verdict(Ruling.WARN, "promotion", reason)]
