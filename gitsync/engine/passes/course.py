"""Follows git: to its tip, else to what has soaked, else by repairing what is in force."""

from dataclasses import replace

from gitsync.engine import outcomes
from gitsync.engine.gates import restores
from gitsync.engine.gates.gates import Gates
from gitsync.engine.passes.turn import Turn
from gitsync.engine.queue import Trigger
from gitsync.engine.reading.catalog import Wanted
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import some_of
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.status import Outcome, State


class Course:
    def __init__(self, turn: Turn, gates: Gates) -> None:
        self._turn, self._state = turn, turn.state
        self._gates = gates
        self._tip: Rendered | None = None

    async def follow_git(self) -> None:
        turn = self._turn
        state, rendered = self._state, None
        try:
            if turn.cue.fresh_since:
                await turn.planner.renders.recheck(turn.wanted, Access.APPLY)
            try:
                rendered = await turn.planner.render(
                    turn.wanted,
                    state,
                    Access.APPLY,
                    owns_any=bool(turn.ledger.rows),
                    view=turn.view,
                )
            except GitsyncError:
                await self._promote(None)
                raise
            if rendered.content != state.in_force:
                await turn.in_force()  # Its secrets are the old values of this plan.
            if turn.wanted.revision in turn.cue.break_glass:
                state.override = rendered.content
            has_new_rules = await turn.planner.has_new_rules(turn.view, turn.stack.name)
            is_due = has_new_rules or not self._carries_over(rendered)
            if is_due and not await self._promote(rendered):
                state.outcome = await self._pursue(rendered, turn.wanted.revision)
        except GitsyncError as error:
            turn.fail(error)
        self._tip, state.content = rendered, rendered.content if rendered else None
        if state.override != state.content or state.override == state.in_force:
            state.override = None
        if state.applied_revision == turn.wanted.revision:
            state.ahead, state.green_since = [], {}
        if rendered and rendered.content == state.in_force:
            turn.memory.in_force = rendered

    async def enforce(self) -> None:
        turn = self._turn
        if (in_force := await turn.in_force()) is None:
            return
        if self._state.outcome.state is State.SYNCING and in_force.content in self._state.rollouts:
            return  # Its unfinished hooks must not run beside those of its successor.
        done_before = len(turn.work.done)
        request = turn.request(in_force, self._state.applied_revision)
        if self._state.restored:
            declaration = await turn.planner.declarations.get(turn.stack, in_force, Access.APPLY)
            safe = restores.safe_to_repair(self._state, turn.wanted, declaration, self._tip)
            if not safe:
                return
            withhold = request.withhold
            request = replace(
                request, withhold=lambda c: withhold(c) or (c.target, c.subject) not in safe
            )
        notes = await turn.work.enforce(request)
        outcome = self._state.outcome
        notes = [note for note in notes if not note.endswith(outcome.message)]
        self._state.outcome = outcome.model_copy(update={"notes": [*outcome.notes, *notes]})
        if turn.work.done[done_before:] and outcome.digest:
            turn.work.look_again_in = 0  # The plan that waits was made before these repairs.

    def is_barred(self) -> bool:
        """Whether the whole plan of the revision in force was stopped, its repairs included."""
        turn = self._turn
        is_stopped = self._state.outcome.state in (State.FAILED, State.HELD)
        return is_stopped and turn.replanned and turn.work.executed is None and not turn.is_outage

    def _carries_over(self, rendered: Rendered) -> bool:
        """A commit that changes nothing of this stack costs its target nothing."""
        turn = self._turn
        state, outcome = self._state, self._state.outcome
        if (
            not turn.cue.is_only(Trigger.COMMIT, Trigger.HEALTH, Trigger.STACK)
            or turn.memory.outputs_read != turn.dependencies.last_outputs(rendered)
            or rendered.content != state.content
            or state.spec != turn.before.spec
        ):
            return False
        if turn.stack.settings.mode == "observe":
            return outcome.state is not State.FAILED and not outcome.notes
        warnings = {one.reason for one in outcome.verdicts if one.rule.startswith("policy")}
        is_at_rest = outcome.state in (State.SYNCED, State.DRIFTED) and warnings >= {*outcome.notes}
        if is_at_rest and rendered.content == state.in_force and not state.rollouts:
            state.applied_revision, state.inputs = turn.wanted.revision, rendered.inputs
            return True
        return False

    async def _promote(self, tip: Rendered | None) -> bool:
        """Takes an earlier commit that has soaked. True while the tip must wait for that."""
        turn = self._turn
        state = self._state
        self._gates.statuses.forget(turn.stack.name)
        promoter = self._gates.promoter(turn.view, turn.stack.name, state, Access.APPLY)
        if not (promoter and turn.may_write and turn.wanted.snapshot):
            return False
        if tip and tip.content in (state.in_force, state.override):
            return False
        await promoter.look_ahead(turn.wake_on)
        if await promoter.is_tip_ripe():
            return False
        earlier = await promoter.earlier()
        revision = earlier.revision if earlier else state.applied_revision
        try:
            if (rendered := await self._short_of_tip(earlier)) is None:
                return False
            outcome = await self._pursue(rendered, revision)
        except GitsyncError as error:
            turn.fail(error)
            outcome = state.outcome
        if outcome.state in (State.SYNCED, State.DRIFTED):
            await promoter.look_ahead(turn.wake_on)
            return False
        message = f"promoting {(revision or '')[:12]}: {outcome.message}"
        state.outcome = outcome.model_copy(update={"message": message})
        return True

    async def _short_of_tip(self, earlier: Wanted | None) -> Rendered | None:
        """What has soaked, unless it was rolled back; else what was begun."""
        turn, back = self._turn, self._turn.rollback
        if earlier is None:
            return await turn.in_force() if self._state.is_unsettled and not back else None
        rendered = await turn.planner.render(earlier, self._state, Access.APPLY)
        return None if back and rendered.content == back.failed_content else rendered

    async def _pursue(self, rendered: Rendered, revision: str | None) -> Outcome:
        turn = self._turn
        turn.memory.outputs_read = turn.dependencies.last_outputs(rendered)
        turn.replanned = True
        if turn.rollback and rendered.content == turn.rollback.failed_content:
            turn.wants_what_failed = True
            return outcomes.failure("it failed, and is not applied again")
        request = turn.request(rendered, revision)
        links = await turn.dependencies.links(turn.stack.name)
        turn.wake_on.update(links.reads)
        if links.all and turn.may_write and await self._is_new(rendered):
            await turn.dependencies.upstream(turn.stack.name)  # A cycle would wait for ever.
            turn.wake_on.update(links.depends_on)
            if awaited := await turn.dependencies.awaited(links, request):
                turn.memory.take_over = turn.cue.take_over
                return Outcome(state=State.PENDING, message=f"waiting for {some_of(awaited)}")
        if turn.stack.settings.mode == "observe":
            return outcomes.observed((await turn.planner.plan(request)).plan)
        rollout = self._state.rollouts.get(rendered.content)
        if rollout and rollout.failed and turn.may_write and Trigger.MANUAL in turn.cue.triggers:
            self._state.rollouts[rendered.content] = rollout.started_over()
            self._state.failure_hooks_ran = False
        return await turn.pursue(request)

    async def _is_new(self, rendered: Rendered) -> bool:
        """To the target, which it also is if the target is another place now."""
        turn = self._turn
        if turn.wanted.missing or rendered.content != self._state.in_force:
            return not turn.wanted.missing
        places = await turn.planner.targets.locate(turn.stack.settings.target)
        return any(row.place not in places.values() for row in turn.ledger.rows.values())
