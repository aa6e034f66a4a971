"""Going back: where to, and how it is put into words."""

from dataclasses import replace

from gitsync.engine import outcomes
from gitsync.engine.applying.consent import consent_to
from gitsync.engine.passes.trail import failure_of_release, last_healthy
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.planning.planner import Planner
from gitsync.engine.reading.catalog import Wanted
from gitsync.engine.reading.sources import Sources
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.state import Rollback, StackState
from gitsync.model.status import Outcome, State
from gitsync.store.stacks import Stored


def automatic_rollback(state: StackState, timeout: float) -> Rollback | None:
    reason, stay = failure_of_release(state, timeout), last_healthy(state)
    if reason is None or stay is None or not stay.is_pinned:
        return None
    return Rollback(
        revision=stay.revision,
        content=stay.content,
        reason=reason,
        failed_content=state.in_force,
        failed_revision=state.trail[-1].first,
        undone=commits_in_force(state),
    )


def commits_in_force(state: StackState) -> tuple[str, str] | None:
    stay, last = last_healthy(state), state.applied_revision
    return (stay.revision, last) if stay and last else None


async def destination(
    planner: Planner, sources: Sources, wanted: Wanted, state: StackState, to: str | None
) -> tuple[str, Rendered]:
    """What ran before is taken as it ran. Any other commit is rendered now."""
    stack = wanted.stack
    if to is None:
        if (last := last_healthy(state)) is None:
            cause = f"{stack.name} has had no healthy revision before the one in force"
            raise GitsyncError(cause, remedy="Name one with --to.")
        to = last.revision
    for stay in state.trail:
        if (
            stay.is_pinned
            and len(to) >= 7
            and (stay.revision.startswith(to) or stay.first.startswith(to))
        ):
            pinned = await planner.store.pinned(stack.name, stay.content)
            return stay.revision if stay.revision.startswith(to) else stay.first, pinned
    snapshot = await sources.by_name[stack.repository].snapshot(to)
    if await sources.logs[stack.repository].ahead(snapshot.revision, wanted.revision):
        cause = f"{to} is not in the history of {stack.ref}"
        raise GitsyncError(cause, remedy="Name an earlier commit of it.")
    earlier = await sources.at(stack, snapshot)
    if earlier.missing:
        cause = f"{to} has no folder {stack.settings.path}"
        raise GitsyncError(cause, remedy="Name a commit that has it.")
    return snapshot.revision, await planner.render(earlier, state, Access.APPLY)


async def preview(
    stacks: Dependencies, wanted: Wanted, stored: Stored, revision: str, rendered: Rendered
) -> Outcome:
    if stored.state.in_force:  # Its secrets are the old values of this plan.
        await stacks.planner.store.pinned(wanted.stack.name, stored.state.in_force)
    request = stacks.request(wanted.stack, revision, rendered, stored.state, stored.owned)
    plan = (await stacks.planner.plan(replace(request, is_rollback=True))).plan
    return outcomes.unapplied(plan, consent_to(plan, None, None, take_over=False).holds)


def in_words(rollback: Rollback, outcome: Outcome) -> Outcome:
    """The outcome of pursuing an automatic rollback, as that of the commit which failed."""
    is_done = outcome.state in (State.SYNCED, State.DRIFTED)
    verb = "rolled back" if is_done else "rolling back"
    message = (
        f"{verb} to {rollback.revision[:12]}, because {(rollback.failed_revision or '')[:12]} "
        f"failed: {rollback.reason.rstrip('.')}. "
    )
    message += "Push a fix, or try it again with `gitsync resume`" if is_done else outcome.message
    state = State.SYNCING if outcome.state is State.SYNCING else State.FAILED
    return outcome.model_copy(update={"state": state, "message": message})
