"""`gitsync/plan` on the commits of a merge queue or a merge train.

Such a commit has its pull request together with those ahead of it, which no pull request's plan
has seen. GitHub merges it only once it has each required status itself.
"""

from gitsync.model.forge import QueuedMerge, Status, StatusSubject
from gitsync.review.context import ForgeContext
from gitsync.review.merge_preview import MergePreviews
from gitsync.review.outbox import Outbox, OutboxEntry
from gitsync.review.records import PlanBasis
from gitsync.system.work_queue import WorkQueue


class MergeQueue:
    def __init__(
        self, context: ForgeContext, outbox: Outbox, merge_previews: MergePreviews
    ) -> None:
        self._context = context
        self._outbox = outbox
        self._merge_previews = merge_previews
        self._name = context.plan_status_name
        self._queued: set[QueuedMerge] = set()
        self._bases: dict[QueuedMerge, PlanBasis] = {}  # Of the plans that this agent has made.
        self._list_queue: WorkQueue[str] = WorkQueue("list the merge queue", self._list)
        self._queue: WorkQueue[QueuedMerge] = WorkQueue("plan a queued merge", self._plan)
        self._has_open_pulls = False

    def note_open_pull_requests(self, numbers: set[int]) -> None:
        self._has_open_pulls = bool(numbers)
        self._list_queue.add(self._context.repository)

    async def close(self) -> None:
        await self._list_queue.close()
        await self._queue.close()

    async def _list(self, _repository: str) -> None:
        forge, tips = self._context.forge, self._context.branches.tips
        self._queued = set(await forge.queued_merges(tips) if self._has_open_pulls else ())
        self._bases = {m: basis for m, basis in self._bases.items() if m in self._queued}
        subjects = set(map(_subject_of, self._queued))
        await self._outbox.put(
            OutboxEntry(entry.subject, Status(self._name, "failure", "it left the queue unplanned"))
            for entry in self._outbox.pending()
            if entry.status.context == self._name and entry.subject.pull_request is None
            if entry.subject not in subjects
        )
        for merge in self._queued:
            # At once: a train would not wait for a job that it does not have.
            if not self._outbox.get(_subject_of(merge), self._name):
                await self._post(merge, Status(self._name, "pending", "planning"))
            if self._needs_plan(merge):
                self._queue.add(merge)

    def _needs_plan(self, merge: QueuedMerge) -> bool:
        """It may wait for CI for a long time, in which its plan goes stale like any other."""
        basis, posted = self._bases.get(merge), self._outbox.get(_subject_of(merge), self._name)
        is_final = posted and posted.status.state != "pending"
        is_current = is_final and basis and self._merge_previews.is_current(basis)
        return merge in self._queued and not is_current

    async def _plan(self, merge: QueuedMerge) -> None:
        """It is planned live, also for a stranger's pull request: a writer has queued it."""
        if not self._needs_plan(merge):
            return
        base = await self._merge_previews.impacts.base(merge.base_branch)
        preview = await self._merge_previews.of_pull_request(merge, base, is_live=True)
        report, posted = preview.report, self._outbox.get(_subject_of(merge), self._name)
        is_over = preview.is_in_base or merge not in self._queued
        if not (is_over and posted and posted.status.state == "success"):
            await self._post(merge, Status(self._name, report.state, report.summary))
        self._bases[merge] = preview.basis

    async def _post(self, merge: QueuedMerge, status: Status) -> None:
        link = self._context.pull_link(merge.number)
        linked = Status(status.context, status.state, status.description, link)
        await self._outbox.put([OutboxEntry(_subject_of(merge), linked)])


def _subject_of(merge: QueuedMerge) -> StatusSubject:
    return StatusSubject(merge.head, merge.head_ref.removeprefix("refs/heads/"))
