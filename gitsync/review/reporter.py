"""All that gitsync does on one repository's forge, started and stopped together."""

from collections.abc import Callable, Mapping

from gitsync.model.forge import PullRequest
from gitsync.review.commit_statuses import CommitStatuses
from gitsync.review.context import ForgeContext
from gitsync.review.environments.lifecycle import EnvironmentLifecycle
from gitsync.review.environments.records import EnvironmentRecords
from gitsync.review.environments.requests import Permissions
from gitsync.review.environments.status import EnvironmentStatuses
from gitsync.review.failed_rollouts import FailedRollouts
from gitsync.review.merge_preview import MergePreviews
from gitsync.review.merge_queue import MergeQueue
from gitsync.review.merges import Merges
from gitsync.review.outbox import Outbox
from gitsync.review.proposals import Proposals
from gitsync.review.pull_requests import PullRequests
from gitsync.review.reverts import Reverts

_COMMAND_FLUSH_SECONDS = 30.0  # After `gitsync sync` in a CI job, there may be no next start.
_AGENT_FLUSH_SECONDS = 2.0


class ForgeReporter:
    def __init__(self, context: ForgeContext) -> None:
        merge_previews = MergePreviews(context)
        self.forge = context.forge
        # Each is given the numbers of all open pull requests, whenever they are listed.
        self.on_listed: list[Callable[[set[int]], None]] = []
        self.outbox = Outbox(context)
        self.proposals = Proposals(context, self._refresh_statuses)
        self.reverts = Reverts(context, self._refresh_statuses)
        self._merge_queue = MergeQueue(context, self.outbox, merge_previews)
        self.pull_requests = PullRequests(context, self.outbox, merge_previews, self._note_open)
        self.failed_rollouts = FailedRollouts(context, self.pull_requests.records)
        self.merges = Merges(context, self.pull_requests.records, self.failed_rollouts.refresh)
        self._statuses = CommitStatuses(
            context, self.outbox, self.proposals.notes, self.reverts.note
        )
        self.environments = EnvironmentRecords(context)
        self._environment_statuses = EnvironmentStatuses(context, self.outbox, self.environments)
        self._environment_lifecycle = EnvironmentLifecycle(
            context,
            self.environments,
            Permissions(context, self.pull_requests.comments),
            self._environment_statuses,
        )
        self._is_reporting = self._is_following = False

    async def open(self) -> None:
        """Loads the pull requests, read-only. Call it again when the leader has stored more."""
        if not self._is_reporting:
            await self.pull_requests.records.open(writes=False)
            await self.merges.open(writes=False)
            await self.environments.open(writes=False)

    async def lead(self) -> None:
        """Starts to write to the forge, which one process does at a time."""
        if self._is_reporting:
            return
        await self.pull_requests.records.open(writes=True)
        await self.merges.open(writes=True)
        await self.environments.open(writes=True)
        await self.outbox.open()
        await self.proposals.open()
        await self.reverts.open()
        await self.failed_rollouts.open()
        self._statuses.start()
        self.outbox.start()
        self.merges.start()
        self.failed_rollouts.start()
        self._is_reporting = True
        if self._is_following:
            self._statuses.refresh()
            self.follow()

    async def step_down(self) -> None:
        """Stops all writing to the forge at once, as another replica is about to lead."""
        self._is_reporting = False
        await self.stop_following()
        await self.merges.close()
        await self.failed_rollouts.close()
        await self._statuses.stop()
        await self.outbox.stop()

    def follow(self) -> None:
        """Starts to plan and open pull requests. Call it once the loop is running."""
        self._is_following = True
        if not self._is_reporting:
            return
        self.pull_requests.start()
        self._environment_lifecycle.start()
        self._environment_statuses.start()
        self.proposals.start()
        self.reverts.start()
        self.merges.refresh()

    async def stop_following(self) -> None:
        await self.pull_requests.close()
        await self._environment_lifecycle.close()
        await self._environment_statuses.close()
        await self._merge_queue.close()
        await self.proposals.close()
        await self.reverts.close()

    async def close(self) -> None:
        """Posts what is left. Call it after the engine has closed, so that nothing is missed."""
        try:
            await self.environments.close()
            if self._is_reporting:
                if not self._is_following:
                    await self.reverts.finish()
                grace = 0 if self._is_following else _AGENT_FLUSH_SECONDS
                await self.merges.close(grace)
                await self.failed_rollouts.close(grace)
                await self._statuses.close()
                await self.outbox.close(
                    _AGENT_FLUSH_SECONDS if self._is_following else _COMMAND_FLUSH_SECONDS
                )
        finally:
            await self.forge.close()

    def _note_open(self, pulls: Mapping[int, PullRequest]) -> None:
        numbers = set(pulls)
        self._environment_lifecycle.note_listed(pulls)
        self.proposals.note_open_pull_requests(numbers)
        self._merge_queue.note_open_pull_requests(numbers)
        for tell in self.on_listed:
            tell(numbers)

    def _refresh_statuses(self) -> None:
        self._statuses.refresh()
