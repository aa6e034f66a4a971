"""The rendered results that a stack has run, and how well. Soaks and rollbacks go by it."""

import time

from gitsync.model.provider import Health
from gitsync.model.state import Release, StackState

_KEPT = 50
_PINNED = 3  # Beside the one in force.


def record_release(state: StackState, before: StackState, *, is_rollback: bool) -> None:
    """After a pass. What was rolled back from is struck out, and so never returned to."""
    if state.in_force is None or state.applied_revision is None:
        return
    now, releases = time.time(), list(state.releases)
    current = releases.pop() if releases and releases[-1].ended is None else None
    if current is None or current.content != state.in_force:
        if current and current.first_healthy and not is_rollback:
            releases.append(current.model_copy(update={"ended": before.unhealthy_since or now}))
        again = next((release for release in releases if release.content == state.in_force), None)
        releases = [release for release in releases if release is not again][-_KEPT:]
        releases[:-_PINNED] = [
            s.model_copy(update={"is_pinned": False}) for s in releases[:-_PINNED]
        ]
        current = Release(
            content=state.in_force, first=state.applied_revision, is_return=is_rollback
        )
        current.first_healthy = again.first_healthy if again and is_rollback else None
    current = current.model_copy(update={"revision": state.applied_revision})
    if state.condition.health is Health.DEGRADED:
        current.healthy_since = None
    elif state.condition.is_ready and state.in_force not in state.rollouts:
        current.healthy_since = current.healthy_since or now
        current.first_healthy = current.first_healthy or now
    state.releases = [*releases, current]


def last_healthy(state: StackState) -> Release | None:
    """Before the one in force."""
    return next((release for release in reversed(state.releases) if release.ended), None)


def failure_of_release(state: StackState, timeout: float) -> str | None:
    """Trouble that begins long after a release is not blamed on it."""
    if not state.releases or state.in_force is None or state.releases[-1].is_return:
        return None
    first_healthy, rollout = state.releases[-1].first_healthy, state.rollouts.get(state.in_force)
    if first_healthy and time.time() > first_healthy + timeout:
        return None
    if rollout and rollout.failed:
        return f"a hook failed: {next(iter(rollout.failed.values()))}"
    return state.condition.reason if state.condition.health is Health.DEGRADED else None
