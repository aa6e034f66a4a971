"""Keeps each open pull request's plan current, and carries its approvals over to its merge."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import PullRequest
from gitsync.model.status import State
from gitsync.review.commenting import PullRequestComments
from gitsync.review.context import ForgeContext
from gitsync.review.merge_impact import Base
from gitsync.review.merge_preview import MergePreview, MergePreviews
from gitsync.review.outbox import Outbox
from gitsync.review.plan_status import PlanStatuses
from gitsync.review.records import PullRequestRecord, PullRequestRecords
from gitsync.review.report import Report, StackReport
from gitsync.review.reviewed import ReviewedPlans
from gitsync.system.backoff import Backoff
from gitsync.system.work_queue import WorkQueue

# A failed plan is made again now and then: the fault may be the target's, and pass by itself.
_REPLAN_BACKOFF = Backoff(first=15.0, longest=1800.0)


@dataclass(frozen=True)
class _Attempt:
    """How the last plan of a pull request in this process went."""

    failures: int = 0
    retry_at: float = float("inf")


class PullRequests:
    def __init__(
        self,
        context: ForgeContext,
        outbox: Outbox,
        merge_previews: MergePreviews,
        on_listed: Callable[[Mapping[int, PullRequest]], None],
    ) -> None:
        """`on_listed` is given all that are open, by number, each time they are listed."""
        self.records = PullRequestRecords(context)
        self.gate = ReviewedPlans(context, self.records)
        self.comments = PullRequestComments(context, self.records)
        self._context = context
        self._facade = context.facade
        self._merge_previews = merge_previews
        self._on_listed = on_listed
        self._statuses = PlanStatuses(context, outbox, self.records, merge_previews)
        self._list_queue: WorkQueue[str] = WorkQueue("list pull requests", self._list)
        self._queue: WorkQueue[int] = WorkQueue("update a pull request", self._reconcile)
        self._open: dict[int, PullRequest] = {}
        self._attempts: dict[int, _Attempt] = {}
        self._held: dict[int, dict[str, str]] = {}  # By merged pull request: stacks and digests.

    def start(self) -> None:
        events = self._facade.events
        events.on_fetch(self._on_fetch)
        events.on_repository_change(self._on_repository_change)
        events.on_status(self._on_status)
        self._on_repository_change(self._context.repository)
        self._on_fetch(self._context.repository)

    async def close(self) -> None:
        await self._list_queue.close()
        await self._queue.close()
        await self._statuses.close()

    def is_planning(self, record: PullRequestRecord) -> bool:
        """Whether it is open, and has no plan as it and its base are now."""
        is_moved = record.report is None or record.head not in ("", record.report.commit)
        return record.state == "open" and (is_moved or self._statuses.is_stale(record))

    def _on_fetch(self, repository: str) -> None:
        if repository == self._context.repository:
            self._list_queue.add(repository)

    def _on_repository_change(self, repository: str) -> None:
        for record in self.records.open_records() if repository == self._context.repository else ():
            if self._statuses.is_stale(record):
                self._statuses.expire(record.number)

    def _on_status(self, name: str) -> None:
        planned_from = {
            record.number: record.basis.stacks[name]
            for record in self.records.open_records()
            if record.basis and name in record.basis.stacks
        }
        now = self._merge_previews.fingerprint(name) if planned_from else None
        for number in (number for number, then in planned_from.items() if then != now):
            self._statuses.expire(number)
            self._queue.add(number)
        is_held = self._facade.stacks.last_status(name).state is State.HELD
        if is_held or any(name in stacks for stacks in self._held.values()):
            desired = self._facade.stacks.desired.get(name)
            self._on_fetch(desired.stack.repository if desired else self._context.repository)

    async def _list(self, _repository: str) -> None:
        listed = await self._context.forge.pull_requests()
        # Its record may say `merged` already, if a gate has looked its merge commit up.
        formerly_open, self._open = self._open, {pull.number: pull for pull in listed}
        for record in self.records.open_records():
            if pull := self._open.get(record.number):
                self._expire_if_moved(pull, record)  # Now: its last plan may still be running.
            self._queue.add(record.number)
        for number in {**formerly_open, **self._open}:
            self._queue.add(number)
        self._on_listed(self._open)
        self._held = await self._held_merges()
        showing_holds = (r.number for r in self.records if r.state == "merged" and r.shows_hold)
        for number in {*self._held, *showing_holds}:
            self._queue.add(number)

    async def _reconcile(self, number: int) -> None:
        pull, known = self._open.get(number), self.records.get(number)
        if pull is None or (known and known.state != "open"):  # The list may be older than that.
            pull = await self._context.forge.pull_request(number)
        record = await self.records.note(pull)
        if pull.state == "open":
            if pull.head:
                await self._keep_planned(pull, record)
            return
        self._attempts.pop(number, None)
        await self._statuses.note_end(record)
        if pull.state == "merged" and (number in self._held or record.shows_hold):
            await self._follow_merge(pull, record)

    def _expire_if_moved(self, pull: PullRequest, record: PullRequestRecord) -> None:
        if pull.head and not (record.basis and record.basis.is_of(pull)):
            self._statuses.await_plan(pull)

    async def _keep_planned(self, pull: PullRequest, record: PullRequestRecord) -> None:
        self._expire_if_moved(pull, record)
        await self._statuses.note_head(pull)
        is_asked = await self.comments.read_if_changed(pull, record)
        base = await self._merge_previews.impacts.base(pull.base_branch)
        is_followed_alike = record.basis and record.basis.refs == (base.refs if base else set())
        is_vouched = record.vouched == pull.head and not (record.report and record.report.is_live)
        if is_asked or is_vouched or not is_followed_alike or self._statuses.is_stale(record):
            self._attempts.pop(pull.number, None)
            self._statuses.await_plan(self._open.get(pull.number, pull))
        # After a restart it is planned again, in case the target changed unseen.
        attempt = self._attempts.get(pull.number, _Attempt(retry_at=0.0))
        if time.monotonic() >= attempt.retry_at:
            await self._plan(pull, record, base, attempt.failures)
        elif record.report:
            await self._show(pull, record, record.report)

    async def _plan(
        self, pull: PullRequest, record: PullRequestRecord, base: Base | None, failures: int
    ) -> None:
        is_live = record.vouched == pull.head or await self.comments.is_trusted(pull)
        preview = await self._merge_previews.of_pull_request(pull, base, is_live=is_live)
        if record.state != "open":
            return
        if not preview.is_in_base:
            record.base_without_it = preview.basis.base
        # What it showed must outlast its merge, of which the forge may tell only later.
        if record.report and record.report.commit == pull.head:
            if self._merge_previews.has_base_moved(preview.basis):
                self._statuses.await_plan(self._open.get(pull.number, pull))
                self._queue.add(pull.number)
                return
            if preview.is_in_base:
                preview = MergePreview(record.report, preview.basis, record.shown)
        await self._publish(pull, record, preview)
        self._attempts[pull.number] = _Attempt()
        if is_live and any(stack.failure for stack in preview.report.stacks):
            retry_at = time.monotonic() + _REPLAN_BACKOFF.delay(failures + 1)
            self._attempts[pull.number] = _Attempt(failures + 1, retry_at)
        if self._statuses.is_stale(record):
            self._queue.add(pull.number)

    async def _publish(
        self, pull: PullRequest, record: PullRequestRecord, preview: MergePreview
    ) -> None:
        """Green invites a merge, so it waits for the comment, unless that can never be posted."""
        problem = None
        try:
            await self._show(pull, record, preview.report)
            record.shown = preview.shown
        except GitsyncError as error:
            if isinstance(error, TemporaryError) and preview.report.state == "success":
                raise
            problem = error
        record.report, record.basis = preview.report, preview.basis
        await self.records.save(record)
        await self._statuses.note_plan(record)
        if problem:
            raise problem

    async def _show(
        self, pull: PullRequest, record: PullRequestRecord, report: Report, *, is_held: bool = False
    ) -> None:
        if await self.comments.show(pull, record, report, is_held=is_held):
            self._queue.add(pull.number)

    async def _held_merges(self) -> dict[int, dict[str, str]]:
        """Each held stack belongs to the newest merge that affected it, or else the newest."""
        held: dict[int, dict[str, str]] = {}
        stacks = self._context.stacks
        self.gate.forget_all_but(stacks)
        for name, desired in stacks.items():
            status = self._facade.stacks.status(name)
            if status.state is not State.HELD or not (status.digest and desired.revision):
                continue
            merges = await self.records.merges(desired.stack, desired.revision)
            if self.gate.note_merges(name, desired.revision, merges):
                self._facade.loop.retry(name)
            elif merges:
                record = next((record for record in merges if name in record.shown), merges[0])
                if name in record.shown or record.merge_commit == desired.revision:
                    held.setdefault(record.number, {})[name] = status.digest
        return held

    async def _follow_merge(self, pull: PullRequest, record: PullRequestRecord) -> None:
        """Passes on its approvals, and shows in its comment what is still held."""
        await self.comments.read_if_changed(pull, record)
        held = dict(self._held.get(pull.number, {}))
        for name, digest in list(held.items()):
            approval = record.approvals.get(name)
            if approval and approval.digest == digest:
                actor = f"{approval.actor} on pull request {record.number}"
                await self._context.approve(name, digest, actor)
                record.spent[name] = record.approvals.pop(name)
                await self.records.save(record)
                del held[name]
        if held and (held != record.offered or not record.shows_hold):
            desired_state = self._facade.stacks.desired_state
            names = [name for name in held if name in desired_state.stacks]
            stacks = [
                StackReport.of(preview, self._facade, desired_state, is_merged=True)
                for preview in await self._facade.planning.preview(desired_state, names)
            ]
            record.shows_hold = True
            report = Report(commit=record.merge_commit or "", stacks=stacks)
            await self._show(pull, record, report, is_held=True)
        elif not held and record.shows_hold:
            await self._show(pull, record, record.report or Report(commit=pull.head))
            record.shows_hold = False
        await self.records.save(record)
