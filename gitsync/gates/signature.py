"""`signed_by`: every commit that changed what a stack is rendered from must be signed."""

from dataclasses import dataclass

from gitsync.config.gates import Signers
from gitsync.discovery.desired import DesiredStack
from gitsync.discovery.renders import RenderCache
from gitsync.discovery.sources import Sources
from gitsync.gates.releases import stacks_behind
from gitsync.model.plan import Ruling, Verdict
from gitsync.model.provider import Access
from gitsync.model.snapshot import WORKING_TREE
from gitsync.plan.planner import Schedule
from gitsync.status.cache import StatusCache

_REMEDY = "Push a signed commit in its place, or one that reverts it"


@dataclass(frozen=True)
class SignatureGate:
    sources: Sources
    renders: RenderCache
    status_cache: StatusCache

    async def __call__(self, schedule: Schedule) -> list[Verdict]:
        request = schedule.request
        stacks, state = request.desired_state.stacks, request.state
        if (signers := request.stack.settings.signed_by) is None:
            return []
        own = request.ownership_state.stacks[request.stack.name]
        ranges: list[tuple[DesiredStack, str | None, str | None]] = []
        if request.rendered.content == state.in_force:
            for name in sorted(stacks_behind(schedule) & stacks.keys()):
                releases = self.status_cache.states[name].releases
                revisions = [None, None, *(release.revision for release in releases)]
                ranges.append((stacks[name], revisions[-2], revisions[-1]))
        ranges = ranges or [(own, state.applied_revision, request.revision)]
        if parent := stacks.get(request.stack.parent):  # Its commit says what this stack is.
            ranges.append((parent, None, parent.revision))
        faults = [
            fault
            for desired, since, until in ranges
            for fault in await self._faults(
                desired, since, until or WORKING_TREE, signers, request.access
            )
        ]
        return [Verdict(Ruling.DENY, "signature", f"{f}. {_REMEDY}") for f in dict.fromkeys(faults)]

    async def _faults(
        self, desired: DesiredStack, since: str | None, until: str, signers: Signers, access: Access
    ) -> list[str]:
        """Follows first parents, so a signed merge vouches for its branch.

        Where no commit explains the change, as in a first sync, `until` itself must be signed.
        """
        stack = desired.stack
        log, source = self.sources.logs[stack.repository], self.sources.by_name[stack.repository]
        history = await log.first_parents(until, since)
        inputs = [
            await self.renders.inputs_at(desired, await source.snapshot(commit), access)
            for commit in history
        ]
        unsigned: dict[int, str] = {}  # By position in the history.
        for index in range(1, len(history)):
            commit, parent = history[index], history[index - 1]
            if inputs[index] == inputs[index - 1]:
                continue
            if fault := await log.signature_fault(commit, signers):
                unsigned[index] = fault
            reverted = [] if fault else await log.reverted(commit, parent)
            unsigned = {
                at: earlier
                for at, earlier in unsigned.items()
                if history[at] not in reverted and inputs[index] not in inputs[:at]
            }
        if inputs and inputs[0] != inputs[-1]:
            return list(unsigned.values())
        return list(filter(None, [await log.signature_fault(until, signers)]))
