"""All that gitsync does on one repository's forge, started and stopped together."""

from gitsync.review.commit_statuses import CommitStatuses
from gitsync.review.context import ForgeContext
from gitsync.review.merge_preview import MergePreviews
from gitsync.review.outbox import Outbox
from gitsync.review.proposals import Proposals
from gitsync.review.pull_requests import PullRequests
from gitsync.review.reverts import Reverts

_COMMAND_PATIENCE_SECONDS = 30.0  # After `gitsync sync` in a CI job, there may be no next start.
_AGENT_PATIENCE_SECONDS = 2.0


class ForgeReporter:
    def __init__(self, forge_context: ForgeContext) -> None:
        merge_previews = MergePreviews(forge_context)
        self.forge = forge_context.forge
        self.outbox = Outbox(forge_context)
        self.pull_requests = PullRequests(forge_context, self.outbox, merge_previews)
        self.proposals = Proposals(forge_context, merge_previews)
        self.reverts = Reverts(forge_context)
        self._statuses = CommitStatuses(
            forge_context, self.outbox, self.proposals.notes, self.reverts.note
        )
        self.reverts.on_note.append(self._statuses.refresh)
        self.pull_requests.on_sweep.append(self.proposals.on_sweep)
        self.proposals.on_note.append(self._statuses.refresh)
        self._is_reporting = self._is_following = False

    async def open(self) -> None:
        """Enough to judge and show plans. Call it again when another replica has stored more."""
        if not self._is_reporting:
            await self.pull_requests.records.open(writes=False)

    async def lead(self) -> None:
        """One process at a time speaks on the forge."""
        if self._is_reporting:
            return
        await self.pull_requests.records.open(writes=True)
        await self.outbox.open()
        await self.proposals.open()
        await self.reverts.open()
        self._statuses.start()
        self.outbox.start()
        self._is_reporting = True
        if self._is_following:
            self._statuses.refresh()
            self.follow()

    async def fall_silent(self) -> None:
        """At once: another replica is about to lead."""
        self._is_reporting = False
        await self.stop_following()
        await self._statuses.stop()
        await self.outbox.stop()

    def follow(self) -> None:
        """Once the engine follows its repositories."""
        self._is_following = True
        if not self._is_reporting:
            return
        self.pull_requests.start()
        self.proposals.start()
        self.reverts.start()

    async def stop_following(self) -> None:
        await self.pull_requests.close()
        await self.proposals.close()
        await self.reverts.close()

    async def close(self) -> None:
        """After the engine, so that its last results are posted."""
        try:
            if self._is_reporting:
                if not self._is_following:
                    await self.reverts.finish()
                await self._statuses.close()
                await self.outbox.close(
                    _AGENT_PATIENCE_SECONDS if self._is_following else _COMMAND_PATIENCE_SECONDS
                )
        finally:
            await self.forge.close()
