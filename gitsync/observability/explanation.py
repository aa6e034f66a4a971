"""Why a stack is where it is: the cause first, the next step second, and then the details."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import takewhile

from gitsync.commands.facade import Facade
from gitsync.config.schema import StackSettings
from gitsync.config.values import format_duration
from gitsync.model.blame import Blame
from gitsync.model.plan import Ruling, count_planned, some_of
from gitsync.model.provider import Health
from gitsync.model.secrets import mask_message, of_stack
from gitsync.model.snapshot import WORKING_TREE
from gitsync.model.status import StackStatus, State, drift_in_words, editors_of


async def explain(
    facade: Facade, status: StackStatus, *, can_propose: bool, has_buttons: bool = False
) -> list[str]:
    """Whole sentences, which are text and never markup.

    With `has_buttons` they are for the stack's page, and leave out the commands and revisions
    that it shows anyway.
    """
    began = await _first_blamed(facade, status)
    with of_stack(status.name):
        sentences = _Explanation(facade, status, began, can_propose, has_buttons).sentences()
        return [mask_message(_sentence(text)) for text in sentences]


def cause_of(facade: Facade, status: StackStatus) -> str:
    """The first sentence alone, for lists."""
    with of_stack(status.name):
        explanation = _Explanation(facade, status, None, can_propose=False, has_buttons=True)
        return mask_message(_sentence(next(explanation.sentences())))


async def _first_blamed(facade: Facade, status: StackStatus) -> Blame | None:
    """The commit that a stack's trouble began with, though others may have failed since."""
    if status.blame is None or status.state is not State.FAILED:
        return status.blame
    passes = [run for run in await facade.history.newest([status.name], 50) if not run.is_action]
    troubled = takewhile(lambda run: run.outcome is State.FAILED and run.blame, passes)
    *_, first = [status.blame, *(run.blame for run in troubled)]
    return first


class _Explanation:
    def __init__(
        self,
        facade: Facade,
        status: StackStatus,
        began: Blame | None,
        can_propose: bool,
        has_buttons: bool,
    ) -> None:
        desired = facade.stacks.desired.get(status.name)
        self._facade = facade
        self._status = status
        self._began = began
        self._can_propose = can_propose
        self._has_buttons = has_buttons
        self._settings: StackSettings | None = desired.stack.settings if desired else None
        self._parts = status.parts
        # While a commit is queued or being applied, the rest is about the pass before.
        self._is_current = not status.parts.is_queued
        self._waits = self._reasons(Ruling.WAIT) if self._is_current else []

    def sentences(self) -> Iterator[str]:
        status = self._status
        cause, *further = self._causes()
        yield cause
        yield from (step := list(self._next_step()))
        yield from further
        yield from self._commits()
        if not self._has_buttons:
            yield from self._revisions()
        if status.since and self._is_current and status.phase != "synced":
            word = status.state.value if status.state is not State.SYNCED else status.phase
            yield f"{word.capitalize()} since {_when(status.since)}"
        yield from (timer for timer in self._timers() if timer not in step)

    # The cause.

    def _causes(self) -> Iterator[str]:
        """All that is the matter, the worst first."""
        status = self._status
        is_syncing = status.state is State.SYNCING and self._is_current
        is_health_first = status.phase == "degraded" or is_syncing
        if is_health_first:
            yield from self._health()
        if status.state is State.PAUSED and status.phase in ("failed", "held"):
            yield self._last_pass("The rollback")
        yield from self._steering()
        if status.state is not State.PAUSED:
            yield from self._state()
        if not is_health_first:
            yield from self._health()
        for wait in self._waits:
            yield f"Its changes wait: {wait}"
        if problem := self._parts.fetch_error:
            yield f"Its repository cannot be fetched, so new commits are not seen: {problem}"
        for check in status.checks:
            if check.result != "passing" and check.name not in self._parts.health_reason:
                detail = f": {check.message}" * bool(check.message)
                yield f"The check {check.name} is {check.result}{detail}"

    def _steering(self) -> Iterator[str]:
        status, pause, rollback = self._status, self._status.pause, self._status.rollback
        if pause:
            yield f"{pause.actor} paused it: {pause.reason}"
        if rollback:
            verb = "rolled" if rollback.done else "is rolling"
            why = f": {rollback.reason}" * bool(rollback.reason)
            if rollback.actor:
                yield f"{rollback.actor} {verb} it back to {rollback.revision[:8]}{why}"
            else:
                yield f"The rollout failed{why}"
                yield f"gitsync {verb} it back to {rollback.revision[:8]}"
        is_stuck = self._parts.pass_state in (State.FAILED, State.HELD)
        if pause and is_stuck and not self._parts.has_failed_on_health:
            yield self._last_pass("Its plan")
        elif pause and status.changes:
            yield f"These changes wait: {self._counted}"

    def _state(self) -> Iterator[str]:
        status = self._status
        if status.state in (State.FAILED, State.HELD):
            if not status.rollback:
                yield self._last_pass("Its plan")
            elif status.awaits_approval:
                yield f"The rollback is held because {'; '.join(self._reasons(Ruling.HOLD))}"
            elif not status.rollback.done or status.rollback.reason not in self._message:
                yield self._message[:1].upper() + self._message[1:]
        elif status.state is State.SYNCING:
            yield f"It is being applied: {self._message}"
        elif status.state is State.PENDING:
            if status.observes and status.changes:
                yield f"The target differs from git: {self._counted}"
            elif not self._waits:
                yield f"It is not applied yet: {self._message}"
        elif status.state is State.DRIFTED:
            yield self._drift()
        elif status.applied_revision == WORKING_TREE:
            yield "It matches a working folder that `gitsync watch` applied, and not a commit"
        elif status.health is Health.HEALTHY:
            yield "It matches git and is healthy"
        elif not self._parts.health_reason:
            yield "It matches git"

    def _last_pass(self, subject: str) -> str:
        """For a pass that failed or was held."""
        if self._parts.has_failed_on_health:
            return f"The rollout failed: {self._parts.health_reason}"
        if self._parts.pass_state is not State.FAILED:
            if holds := self._reasons(Ruling.HOLD):
                return f"{subject} is held because {'; '.join(holds)}"
            return f"{'It' if subject == 'Its plan' else subject} is held: {self._message}"
        if denials := self._reasons(Ruling.DENY):
            return f"{subject} was refused: {'; '.join(denials)}"
        return f"{'The sync' if subject == 'Its plan' else subject} failed: {self._message}"

    def _drift(self) -> str:
        changes = self._status.changes
        editors = editors_of(changes)
        who, what = some_of(editors), drift_in_words(changes, with_editors=len(editors) > 1)
        if self._repairs_drift:
            return f"{who or 'Something'} keeps changing {what}, so repairs are backing off"
        return f"{who or 'Someone'} changed {what} on the target, so it differs from git"

    def _health(self) -> Iterator[str]:
        status, reason, rollback = self._status, self._parts.health_reason, self._status.rollback
        if not reason or status.health is Health.HEALTHY:
            return
        is_told = self._parts.has_failed_on_health or (rollback and reason == rollback.reason)
        is_told = is_told or (status.state is State.SYNCING and reason in self._message)
        if is_told and status.phase != "degraded":
            return
        if status.health is Health.UNKNOWN:
            lead = "It matches git, but its" if status.state is State.SYNCED else "Its"
            yield f"{lead} health is unknown: {reason}"
        elif status.health is Health.DEGRADED:
            yield f"It is degraded: {reason}"
        else:
            yield f"It is not ready yet: {reason}"

    # The next step.

    def _next_step(self) -> Iterator[str]:
        status, name = self._status, self._status.name
        if status.awaits_approval:
            how = self._command(f"approve {name} {status.digest}")
            if status.rollback and not status.rollback.done:
                yield f"The rollback waits for an approval{how}"
            else:
                changes = f"the changes ({self._counted})" if status.changes else "the plan"
                yield f"Read and approve {changes}{how}, or push a commit that changes the plan"
        elif status.pause:
            until = status.pause.until
            end = f"{_when(until)}, or " if until else ""
            resume = self._command(f"resume {name}")
            yield f"Nothing is applied or repaired until {end}someone resumes it{resume}"
        elif status.state is State.PAUSED:
            yield self._after_rollback()
        elif status.observes and status.state is not State.FAILED:
            yield "gitsync only observes this stack, and never writes to it"
        elif status.state is State.DRIFTED:
            yield self._after_drift()
        elif status.phase in ("failed", "degraded"):
            yield from self._after_failure()
        elif self._settings and (stalled := self._stalled_change):
            timeout = format_duration(self._settings.timeout)
            yield (
                f"If it does not recover, push a fix or revert {stalled.commit[:8]}. "
                f"The rollout fails after {timeout}"
            )
        else:
            yield from self._timers()

    def _after_rollback(self) -> str:
        status = self._status
        resume = f"resume it{self._command(f'resume {status.name}')}"
        if status.phase in ("failed", "degraded"):
            if not self._facade.stacks.view(status.name).rollback_revisions:
                return f"Push a fix and {resume}"
            return f"Roll back to another revision, or push a fix and {resume}"
        return f"It stays there whatever is pushed, so fix git and then {resume}"

    def _after_drift(self) -> str:
        status = self._status
        if self._repairs_drift:
            return "Stop whatever changes it, or leave the field to that with `gitsync/ignore`"
        undo = self._command(f"approve {status.name} {status.digest}")
        if not self._can_propose:
            return f"Undo the change{undo}, or keep it by putting it into git"
        if self._settings and self._settings.drift == "propose":
            return f"Undo the change{undo}, or keep it by merging the pull request that proposes it"
        propose = self._command(f"propose {status.name} {status.digest}")
        return f"Undo the change{undo}, or propose it to git as a pull request{propose}"

    def _after_failure(self) -> Iterator[str]:
        status, name = self._status, self._status.name
        is_unwell = status.health is Health.DEGRADED
        if status.rollback:
            resume = self._command(f"resume {name}")
            yield f"Push a fix, or resume it{resume} to try the same revision again"
        elif status.blame and not status.blame.is_force_push:
            may_return = is_unwell and self._facade.stacks.view(name).rollback_revisions
            back = f", or roll back{self._command(f'rollback {name}')}" * bool(may_return)
            yield f"Push a fix or revert {status.blame.commit[:8]}{back}"
        elif is_unwell and not status.blame:
            look = self._command(f"describe {name}")
            yield f"No recent commit explains it, so look at its resources{look}"
        else:
            yield from self._timers()

    def _timers(self) -> Iterator[str]:
        status, loop = self._status, self._facade.loop
        ends = [v.until for v in status.verdicts if v.ruling is Ruling.WAIT and v.until]
        retry = loop.next_retry_in(status.name)
        if not loop.is_running:
            yield "No agent is running: nothing happens until `gitsync sync` or `gitsync run`"
        elif status.state is State.PAUSED or status.rollback or status.awaits_approval:
            return
        elif status.state is State.PENDING and self._waits:
            when = f"at {_when(max(ends))}" if len(ends) == len(self._waits) else "after that"
            now = self._command(f"sync {status.name} --break-glass REASON")
            yield f"gitsync continues by itself {when}. To apply it now, sync and break glass{now}"
        elif not loop.is_idle(status.name):
            yield "gitsync is working on it now"
        elif status.state is State.FAILED and retry:
            yield f"gitsync tries again in {_rounded(retry)}, and at once on a new commit"
        elif status.phase == "synced" and (timer := loop.next_comparison_in(status.name)):
            yield f"The next full comparison with the target is in {_rounded(timer)}"

    def _command(self, arguments: str) -> str:
        return "" if self._has_buttons else f" (`gitsync {arguments}`)"

    # The details.

    def _commits(self) -> Iterator[str]:
        latest = self._status.blame
        if self._began:
            yield f"It began with {self._began}"
        elif stalled := self._stalled_change:
            yield f"It is rolling out {stalled}"
        if latest and self._began and latest.commit != self._began.commit:
            yield f"Its last change is {latest}"

    def _revisions(self) -> Iterator[str]:
        desired, applied = self._status.revision, self._status.applied_revision
        if WORKING_TREE in (desired, applied):
            if applied == WORKING_TREE:
                yield "Uncommitted work stays applied until `gitsync sync` or `gitsync run`"
        elif desired and not applied:
            yield f"Git is at {desired[:8]}, and nothing has been applied yet"
        elif desired and applied and desired != applied:
            yield f"Git is at {desired[:8]}, and the applied revision is {applied[:8]}"
        elif applied:
            yield f"The applied revision is {applied[:8]}"

    def _reasons(self, ruling: Ruling) -> list[str]:
        return [verdict.reason for verdict in self._status.verdicts if verdict.ruling is ruling]

    @property
    def _message(self) -> str:
        """What the last pass came to, without the parts that get sentences of their own."""
        return self._parts.reason or self._status.message

    @property
    def _stalled_change(self) -> Blame | None:
        stalled = self._facade.stacks.view(self._status.name).stalled_change
        is_rolling_out = self._is_current and self._status.phase in ("progressing", "syncing")
        if stalled is None or stalled.is_force_push or not is_rolling_out:
            return None
        return stalled.with_pull_request(self._facade.merged.by_commit)

    @property
    def _counted(self) -> str:
        return count_planned(change.action for change in self._status.changes)

    @property
    def _repairs_drift(self) -> bool:
        return self._settings is None or self._settings.drift == "correct"


def _sentence(text: str) -> str:
    text = text.rstrip(". \n")
    return text if text.endswith(("?", "!")) else f"{text}."


def _rounded(seconds: float) -> str:
    """A duration, no more exact than is useful."""
    if seconds >= 2 * 86400:
        return f"{round(seconds / 86400)} days"
    return format_duration(max(1, seconds if seconds < 600 else round(seconds / 60) * 60))


def _when(moment: datetime) -> str:
    ahead = (moment - datetime.now(UTC)).total_seconds()
    relative = f"in {_rounded(ahead)}" if ahead > 0 else f"{_rounded(-ahead)} ago"
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M} UTC ({relative})"
