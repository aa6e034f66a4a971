"""Going back: where to, and how it is put into words."""

from dataclasses import replace

from gitsync.controller.releases import failure_of_release, last_healthy
from gitsync.discovery.desired import DesiredStack
from gitsync.discovery.sources import Sources
from gitsync.gates.approval import approval_decision
from gitsync.gates.gate import Gatekeeper
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.state import Rollback, StackState
from gitsync.model.status import Outcome, State
from gitsync.plan.dependencies import Dependencies
from gitsync.plan.planner import Planner
from gitsync.status import outcomes
from gitsync.store.stacks import Stored


def automatic_rollback(state: StackState, timeout: float) -> Rollback | None:
    reason, release = failure_of_release(state, timeout), last_healthy(state)
    if reason is None or release is None or not release.is_pinned:
        return None
    return Rollback(
        revision=release.revision,
        content=release.content,
        reason=reason,
        failed_content=state.in_force,
        failed_revision=state.releases[-1].first,
        undone=commits_in_force(state),
    )


def commits_in_force(state: StackState) -> tuple[str, str] | None:
    release, last = last_healthy(state), state.applied_revision
    return (release.revision, last) if release and last else None


async def destination(
    planner: Planner, sources: Sources, desired: DesiredStack, state: StackState, to: str | None
) -> tuple[str, Rendered]:
    """What ran before is taken as it ran. Any other commit is rendered now."""
    stack = desired.stack
    if to is None:
        if (last := last_healthy(state)) is None:
            cause = f"{stack.name} has had no healthy revision before the one in force"
            raise GitsyncError(cause, remedy="Name one with --to.")
        to = last.revision
    for release in state.releases:
        if (
            release.is_pinned
            and len(to) >= 7
            and (release.revision.startswith(to) or release.first.startswith(to))
        ):
            pinned = await planner.store.pinned(stack.name, release.content)
            return release.revision if release.revision.startswith(to) else release.first, pinned
    snapshot = await sources.by_name[stack.repository].snapshot(to)
    if await sources.logs[stack.repository].ahead(snapshot.revision, desired.revision):
        cause = f"{to} is not in the history of {stack.ref}"
        raise GitsyncError(cause, remedy="Name an earlier commit of it.")
    earlier = await sources.at(stack, snapshot)
    if earlier.missing:
        cause = f"{to} has no folder {stack.settings.path}"
        raise GitsyncError(cause, remedy="Name a commit that has it.")
    return snapshot.revision, await planner.render(earlier, state, Access.APPLY)


async def preview(
    gatekeeper: Gatekeeper,
    stacks: Dependencies,
    desired: DesiredStack,
    stored: Stored,
    revision: str,
    rendered: Rendered,
) -> Outcome:
    if stored.state.in_force:  # Its secrets are the old values of this plan.
        await stacks.planner.store.pinned(desired.stack.name, stored.state.in_force)
    request = stacks.request(desired.stack, revision, rendered, stored.state, stored.owned)
    plan = (await gatekeeper.plan(replace(request, is_rollback=True))).plan
    return outcomes.unapplied(plan, approval_decision(plan, None, None, take_over=False).holds)


def in_words(rollback: Rollback, outcome: Outcome) -> Outcome:
    """The outcome of an automatic rollback, as that of the commit which failed."""
    is_done = outcome.state.is_applied
    verb = "rolled back" if is_done else "rolling back"
    message = (
        f"{verb} to {rollback.revision[:12]}, because {(rollback.failed_revision or '')[:12]} "
        f"failed: {rollback.reason.rstrip('.')}. "
    )
    message += "Push a fix, or try it again with `gitsync resume`" if is_done else outcome.message
    state = State.SYNCING if outcome.state is State.SYNCING else State.FAILED
    return outcome.model_copy(update={"state": state, "message": message})
