"""`waves`: a stack waits until those of all earlier waves are synced and healthy."""

from dataclasses import dataclass

from gitsync.config.schema import Config
from gitsync.discovery.desired import matches
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Ruling, Verdict, some_of
from gitsync.model.status import State
from gitsync.plan.dependencies import Dependencies
from gitsync.plan.planner import Planner, PlanRequest, Schedule
from gitsync.status.cache import StatusCache


@dataclass(frozen=True)
class WaveGate:
    config: Config
    planner: Planner
    status_cache: StatusCache

    async def __call__(self, schedule: Schedule) -> list[Verdict]:
        request, cache = schedule.request, self.status_cache
        earlier = _earlier_stacks(request)
        stacks = Dependencies(
            self.config, self.planner, cache, request.desired_state, request.access
        )
        for name in earlier:
            if not await stacks.is_well(name, request):
                failed = [other for other in earlier if cache.status(other).state is State.FAILED]
                reason = (
                    f"the rollout has stopped at {some_of(failed)}, which failed; fix it"
                    if failed
                    else f"{name} is in an earlier wave, and must be synced and healthy first"
                )
                # To be woken by one is enough, and a wave may have thousands.
                return [Verdict(Ruling.WAIT, "wave", reason, wake_on=frozenset([name]))]
        return []


async def refuse_empty_waves(schedule: Schedule) -> list[Verdict]:
    """Asked about every commit, so that `validate` and pull requests find the mistake too."""
    request = schedule.request
    if not (request.is_repair or request.is_rollback or request.stack.settings.mode == "observe"):
        _earlier_stacks(request)
    return []


def _earlier_stacks(request: PlanRequest) -> list[str]:
    earlier: list[str] = []
    for wave in request.stack.settings.waves:
        if any(matches(request.stack.name, pattern) for pattern in wave):
            break
        for pattern in wave:
            named = request.desired_state.matching(pattern)
            if not named:
                cause = f"the wave {pattern} matches no stack"
                raise GitsyncError(cause, remedy="Write whole stack names, or globs of them.")
            earlier += named
    return earlier
