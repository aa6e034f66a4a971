"""Asks every gate about a plan."""

import time
from collections.abc import Callable

from gitsync.config.schema import Config
from gitsync.discovery.desired import DesiredState, matches
from gitsync.discovery.sources import Sources
from gitsync.gates.promotion import Promoter
from gitsync.gates.statuses import ForgeStatuses, status_verdicts
from gitsync.gates.windows import window_verdicts
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Ruling, Verdict, some_of
from gitsync.model.provider import Access
from gitsync.model.snapshot import WORKING_TREE
from gitsync.model.state import StackState
from gitsync.model.status import State
from gitsync.plan.dependencies import Dependencies
from gitsync.plan.planner import Planner, PlanRequest, Schedule
from gitsync.status.cache import StatusCache


class Gates:
    def __init__(
        self,
        config: Config,
        planner: Planner,
        sources: Sources,
        status_cache: StatusCache,
        wake: Callable[[str], None],
    ) -> None:
        self.statuses = ForgeStatuses(wake)
        self._config = config
        self._planner = planner
        self._sources = sources
        self._status_cache = status_cache

    def promoter(
        self, desired_state: DesiredState, name: str, state: StackState, access: Access
    ) -> Promoter | None:
        desired = desired_state.stacks[name]
        if (rule := desired.stack.settings.promote) is None:
            return None
        if rule.stack and desired.stack.parent:  # The rule is its parent's, and names a parent.
            namesake = f"{rule.stack}/{name.rpartition('/')[2]}"
            rule = (
                rule.model_copy(update={"stack": namesake})
                if namesake in desired_state.stacks
                else rule
            )
        if rule.stack and desired.missing and rule.stack not in desired_state.stacks:
            return None  # That stack has gone the same way already.
        stacks = Dependencies(
            self._config, self._planner, self._status_cache, desired_state, access
        )
        return Promoter(stacks, self._sources, self.statuses, desired, state, rule)

    async def judge(self, schedule: Schedule) -> list[Verdict]:
        request = schedule.request
        stack, state, settings = request.stack, request.state, request.stack.settings
        if request.is_repair or request.is_rollback or settings.mode == "observe":
            return []
        promoter = self.promoter(request.desired_state, stack.name, state, request.access)
        earlier_waves = self._earlier_waves(request)
        if self._is_hypothetical(request):
            return await promoter.verdicts_before_merge() if promoter else []
        if _is_let_in(request):
            return []
        verdicts = await self._signatures(request)
        if settings.require_statuses:
            said = await self.statuses.of(stack.name, stack.repository, request.revision)
            verdicts += status_verdicts(settings.require_statuses, said)
        if promoter:
            await promoter.look_ahead(request.wake_on)
            verdicts += await promoter.verdicts(request.revision)
        verdicts += await self._waves(request, earlier_waves)
        return verdicts + window_verdicts(settings.windows, time.time())

    def _is_hypothetical(self, request: PlanRequest) -> bool:
        """When and whether it will reach the branch is not known."""
        if request.access is not Access.PREVIEW:
            return request.access is Access.OFFLINE
        followed = self._sources.desired_state.stacks.get(request.stack.name)
        return (
            request.desired_state.unmerged or not followed or followed.revision != request.revision
        )

    def _earlier_waves(self, request: PlanRequest) -> list[str]:
        name, earlier = request.stack.name, []
        for wave in request.stack.settings.waves:
            if any(matches(name, pattern) for pattern in wave):
                break
            for pattern in wave:
                if not (
                    named := [
                        stack for stack in request.desired_state.stacks if matches(stack, pattern)
                    ]
                ):
                    cause = f"the wave {pattern} matches no stack"
                    raise GitsyncError(cause, remedy="Write whole stack names, or globs of them.")
                earlier += named
        return earlier

    async def _waves(self, request: PlanRequest, earlier: list[str]) -> list[Verdict]:
        stacks = Dependencies(
            self._config, self._planner, self._status_cache, request.desired_state, request.access
        )
        for name in earlier:
            if not await stacks.is_well(name, request):
                request.wake_on.add(name)  # One is enough, and a wave may have thousands.
                failed = [
                    one for one in earlier if self._status_cache.status(one).state is State.FAILED
                ]
                reason = (
                    f"the rollout has stopped at {some_of(failed)}, which failed; mend it"
                    if failed
                    else f"{name} is in an earlier wave, and must be synced and healthy first"
                )
                return [Verdict(Ruling.WAIT, "wave", reason)]
        return []

    async def _signatures(self, request: PlanRequest) -> list[Verdict]:
        stack = request.stack
        if (signers := stack.settings.signed_by) is None:
            return []
        commits = {(stack.repository, request.revision)}
        if parent := request.desired_state.stacks.get(
            stack.parent
        ):  # Its commit says what this stack is.
            commits.add((parent.stack.repository, parent.revision or WORKING_TREE))
        return [
            Verdict(Ruling.DENY, "signature", f"{fault}. Push a commit that an allowed key signed")
            for repository, commit in sorted(commits)
            if (fault := await self._sources.logs[repository].signature_fault(commit, signers))
        ]


def _is_let_in(request: PlanRequest) -> bool:
    """What has begun is finished, whatever has closed since."""
    content, state = request.rendered.content, request.state
    rollout = state.rollouts.get(content)
    return content in (state.in_force, state.override) or bool(rollout and rollout.launched)
