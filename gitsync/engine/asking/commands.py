"""The commands, as the API calls them."""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import structlog

from gitsync.config.schema import Stack
from gitsync.engine.asking.attendance import Attendance
from gitsync.engine.asking.roster import Roster, dropped_message, select, select_repository
from gitsync.engine.engine import Engine
from gitsync.engine.outcomes import FORGOTTEN, status_of
from gitsync.engine.passes import rollbacks
from gitsync.engine.passes.runs import run_of_steering
from gitsync.engine.planning.dependencies import Dependencies
from gitsync.engine.planning.previews import Preview
from gitsync.engine.queue import Cue, Trigger
from gitsync.engine.reading.catalog import View
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.snapshot import Snapshot
from gitsync.model.state import Approval, Pause, Rollback, StackState, is_in_effect
from gitsync.model.status import Run, StackStatus, State

log = structlog.get_logger()


@dataclass(frozen=True)
class Caller:
    name: str
    may_see: Callable[[str], bool] = lambda _stack: True
    scope: Sequence[str] = ("*",)  # Patterns of the stacks to come that its pause may cover.


@dataclass(frozen=True)
class Elsewhere:
    """Other content for one repository than the ref that it follows."""

    ref: str | None = None
    snapshot: Snapshot | None = None
    repository: str | None = None


class Commands:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._board = engine.board
        self._queue = engine.worker.queue
        self._roster = Roster(engine)

    async def status(self, patterns: Sequence[str]) -> list[StackStatus]:
        return await self._roster.statuses(self._select(await self._roster.everyone(), patterns))

    async def history(self, patterns: Sequence[str], limit: int) -> list[Run]:
        names = {*await self._engine.history.stacks(), *self._roster.defined()}
        return await self._engine.history.newest(self._select(names, patterns), limit)

    async def preview(
        self, patterns: Sequence[str], access: Access, elsewhere: Elsewhere
    ) -> list[Preview]:
        view, names = await self._view_for(patterns, elsewhere)
        previews = await self._engine.previews.of_stacks(view, names, access)
        if elsewhere.snapshot:
            return previews
        return [Preview(self._unless_stale(p.status, view), p.plan, p.rendered) for p in previews]

    async def sync(
        self,
        patterns: Sequence[str],
        *,
        wait: bool,
        take_over: bool,
        break_glass: str | None = None,
    ) -> list[StackStatus]:
        if break_glass is not None and not (patterns and break_glass.strip()):
            raise UsageError("to break glass, name the stacks and give a reason")
        with Attendance(self._engine) as attendance:
            before = self._roster.defined()
            await self._fetch(self._engine.sources.in_use)
            for name in sorted(await self._roster.dropped()):
                log.warning(dropped_message(name), stack=name)
            retired_since = before & self._engine.sources.view.wanted.keys()
            names = self._select(self._roster.defined() | retired_since, patterns)
            cue = Cue.of(Trigger.MANUAL, take_over=take_over)
            if break_glass:
                cue = replace(cue, break_glass=await self._break_glass(names, break_glass))
            statuses = await attendance.passes(names, cue, wait=wait)
        return [self._unless_stale(status, self._engine.sources.view) for status in statuses]

    async def approve(self, pattern: str, digest: str) -> list[StackStatus]:
        previews = await self.preview([pattern], Access.PREVIEW, Elsewhere())
        statuses = [preview.status for preview in previews]
        # What the last pass showed may differ from a preview: it knows of repairs that back off.
        shown = [self._roster.status(status.name) for status in statuses]
        name = next((s.name for s in (*statuses, *shown) if s.digest == digest), None)
        if name is None:
            raise _not_approvable(statuses[0], digest)
        # It would lie in wait, and meet the same plan on another day.
        await self._refuse_paused(name, "approve")
        _refuse_observer(self._engine.sources.view.wanted[name].stack)
        with Attendance(self._engine) as attendance:
            await self._audit(name, "approve", f"approved the plan {digest}")
            await self._engine.store.approve(name, Approval(digest=digest, actor=self._caller.name))
            return await attendance.passes([name], Cue.of(Trigger.APPROVAL), wait=False)

    async def rollback(
        self, stack: str, to: str | None = None, reason: str = "", dry_run: bool = False
    ) -> list[StackStatus]:
        engine = self._engine
        await self._fetch(engine.sources.in_use)
        view = engine.sources.view
        names = self._select(self._roster.defined() & view.wanted.keys(), [stack])
        courses = [(name, *await self._destination(view, name, to)) for name in names]
        if dry_run:
            return [await self._rollback_plan(view, *course) for course in courses]
        for name in names:
            await self._refuse_paused(name, "roll it back")
        with Attendance(engine) as attendance:
            for name, revision, rendered in courses:
                state = self._board.states.get(name) or StackState()
                is_other = rendered.content != state.in_force
                rollback = Rollback(
                    revision=revision,
                    content=rendered.content,
                    reason=reason,
                    actor=self._caller.name,
                    undone=rollbacks.commits_in_force(state) if is_other else None,
                )
                await engine.store.roll_back(name, rollback, rendered)
                self._board.rollbacks[name] = rollback
                why = f": {reason}" * bool(reason)
                await self._audit(name, "rollback", f"rolled back to {revision[:12]}{why}")
                self._board.announce(name)
            return await attendance.passes(names, Cue.of(Trigger.MANUAL, urgent=True), wait=False)

    async def pause(
        self, patterns: Sequence[str], reason: str, seconds: float | None
    ) -> list[StackStatus]:
        until = time.time() + seconds if seconds else None
        pause = Pause(
            reason=reason,
            actor=self._caller.name,
            until=until,
            patterns=list(patterns or ["*"]),
            scope=list(self._caller.scope),
        )
        names = self._select(self._roster.defined(), patterns)
        for name in names:
            await self._engine.store.set_pause(name, pause)
            self._board.pauses[name] = pause
            await self._steered(name, "pause", f"paused: {reason}")
        return await self._roster.statuses(names)

    async def resume(self, patterns: Sequence[str]) -> list[StackStatus]:
        """After a pause, a rollback goes on: it takes a `resume` of its own."""
        names, board = self._select(self._roster.defined(), patterns), self._board
        for name in names:
            stored = await self._engine.store.load(name)  # The board may lag another replica.
            if ends_rollback := stored.rollback and not is_in_effect(stored.pause):
                await self._engine.store.end_rollback(name)
                board.rollbacks[name] = None
            if ends_rollback or stored.pause:
                await self._engine.store.set_pause(name, None)
                board.pauses[name] = None
                await self._steered(name, "resume", "resumed")
        return await self._roster.statuses(names)

    async def forget(self, patterns: Sequence[str]) -> dict[str, int]:
        """How many resources each stack gave up."""
        engine, counts = self._engine, {}
        left = StackState(forgotten=True, outcome=FORGOTTEN)
        for name in self._select(await self._roster.everyone(), patterns):
            await self._board.until(partial(self._queue.is_idle, name))
            counts[name] = await engine.store.forget(name, left)
            await self._audit(name, "forget", f"forgot {counts[name]} resources, touching none")
            engine.worker.memories.pop(name, None)
            engine.worker.leases.held.pop(name, None)
            self._board.rollbacks[name] = None
            self._board.post(name, left.model_copy())
        if engine.is_following:
            await engine.sources.read_again()
        return counts

    def _select(self, names: set[str], patterns: Sequence[str]) -> list[str]:
        return select({name for name in names if self._caller.may_see(name)}, patterns)

    async def _fetch(self, repositories: Sequence[str]) -> None:
        await asyncio.gather(*map(self._engine.sources.refresh, repositories))

    async def _view_for(
        self, patterns: Sequence[str], elsewhere: Elsewhere
    ) -> tuple[View, list[str]]:
        sources = self._engine.sources
        if not elsewhere.ref and not elsewhere.snapshot:
            await self._fetch(sources.in_use)
            return sources.view, self._select(
                self._roster.defined() & sources.view.wanted.keys(), patterns
            )
        repository = select_repository(
            self._engine.config, sources.in_use, patterns, elsewhere.repository
        )
        await self._fetch([r for r in sources.in_use if r != repository or not elsewhere.snapshot])
        if not elsewhere.snapshot and (problem := sources.problems.get(repository)):
            raise GitsyncError(problem)
        snapshot = elsewhere.snapshot or await sources.by_name[repository].snapshot(
            elsewhere.ref or ""
        )
        view = await sources.view_with(dict.fromkeys(sources.definitions(repository), snapshot))
        names = {name for name, one in view.wanted.items() if one.stack.repository == repository}
        return view, self._select(names, patterns)

    def _unless_stale(self, status: StackStatus, view: View) -> StackStatus:
        """A command that was to fetch and could not has failed, however well the old commit is."""
        wanted = view.wanted.get(status.name)
        problem = wanted and self._engine.sources.problems.get(wanted.stack.repository)
        if not problem:
            return status
        message = status.message if problem in status.message else f"cannot fetch: {problem}"
        return status.model_copy(update={"state": State.FAILED, "message": message})

    async def _refuse_paused(self, name: str, purpose: str) -> None:
        if is_in_effect((await self._engine.store.load(name)).pause):
            raise GitsyncError(f"{name} is paused", remedy=f"Resume it, and then {purpose}.")

    async def _break_glass(self, names: Sequence[str], reason: str) -> frozenset[str]:
        view = self._engine.sources.view
        revisions = {name: view.wanted[name].revision for name in names if name in view.wanted}
        for name, revision in revisions.items():
            await self._audit(
                name, "override", f"broke glass for {(revision or '')[:12]}: {reason}"
            )
        return frozenset(filter(None, revisions.values()))

    async def _destination(self, view: View, name: str, to: str | None) -> tuple[str, Rendered]:
        engine, wanted = self._engine, view.wanted[name]
        _refuse_observer(wanted.stack)
        state = (await engine.store.load(name)).state
        return await rollbacks.destination(engine.planner, engine.sources, wanted, state, to)

    async def _rollback_plan(
        self, view: View, name: str, revision: str, rendered: Rendered
    ) -> StackStatus:
        engine, stored = self._engine, await self._engine.store.load(name)
        stacks = Dependencies(engine.config, engine.planner, self._board, view, Access.PREVIEW)
        outcome = await rollbacks.preview(stacks, view.wanted[name], stored, revision, rendered)
        message = f"back to {revision[:12]}: {outcome.message}"
        outcome = outcome.model_copy(update={"message": message})
        update = {"revision": revision, "outcome": outcome, "proven": True}
        return status_of(name, stored.state.model_copy(update=update), None)

    async def _steered(self, name: str, verb: str, message: str) -> None:
        await self._audit(name, verb, message)
        self._board.announce(name)
        if self._engine.is_following:
            self._queue.add(name, Cue.of(Trigger.PAUSE, urgent=True))

    async def _audit(self, name: str, verb: str, message: str) -> None:
        status, actor = self._board.status(name), self._caller.name
        await self._engine.history.add(run_of_steering(status, verb, message, actor))
        log.info(message, stack=name, actor=actor)


def _refuse_observer(stack: Stack) -> None:
    if stack.settings.mode == "observe":
        raise GitsyncError(f"{stack.name} only observes", remedy="Set its `mode` to apply.")


def _not_approvable(status: StackStatus, digest: str) -> GitsyncError:
    if status.digest is None:
        return GitsyncError(f"{status.name} has no plan to approve: {status.message}")
    return GitsyncError(
        f"{digest} is not the digest of the plan that {status.name} has now",
        remedy=f"Read the plan again with `gitsync plan {status.name}`.",
    )
