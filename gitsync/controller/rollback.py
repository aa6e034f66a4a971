"""A pass's part in a rollback: deciding on one, carrying it out, and ending it."""

from dataclasses import replace

from gitsync.controller.context import PassContext
from gitsync.controller.rollbacks import automatic_rollback, in_words
from gitsync.model.errors import GitsyncError
from gitsync.model.state import Rollback
from gitsync.model.status import Outcome, State
from gitsync.model.triggers import Trigger


class RollbackSteps:
    def __init__(self, context: PassContext) -> None:
        self._context, self._state = context, context.state

    def judge_release(self) -> None:
        """Only a full pass that has read the target afresh decides.

        What looks broken may be drift that it would repair, or a cache that is out of date.
        """
        context = self._context
        state, timeout = self._state, context.stack.settings.timeout
        if context.memory.is_behind:
            return  # It cannot plan, and would ask for a full pass without end.
        if state.restored:
            return  # The release that the backup knew may be long gone.
        if context.rollback or not (back := automatic_rollback(state, timeout)):
            return
        context.is_unfinished = True
        asked = context.reconcile_request
        # A timer's pass makes do with a reading from long before it.
        is_fresh = asked.fresh_since is not None and Trigger.TIMER not in asked.triggers
        context.wants_fresh_read = not (context.replanned and is_fresh)
        if not context.wants_fresh_read:
            self._set_rollback(back)
            context.began_rollback = True
            self._tell(back, Outcome(state=State.PENDING, message="It starts now"))

    def is_due(self) -> bool:
        context = self._context
        back = context.rollback
        if back is None or context.stack.settings.mode != "apply":
            return False
        is_superseded = self._state.outcome.state is State.SYNCING  # A fix is on its way in.
        is_unfinished = not back.is_done(self._state) and not is_superseded
        return bool(back.actor) or context.wants_what_failed or is_unfinished

    async def roll_back(self) -> None:
        context = self._context
        back, state, context.replanned = context.rollback, self._state, True
        assert back is not None
        try:
            await context.in_force()  # Its secrets are the old values of this plan.
            rendered = await context.pinned(back.content)
            if context.reconcile_request.break_glass:
                state.override = back.content
            request = replace(context.request(rendered, back.revision), is_rollback=True)
            state.outcome = await context.sync(request)
            if state.override == state.in_force and state.outcome.state is not State.HELD:
                state.override = None
        except GitsyncError as error:
            context.fail(error)
        if not back.actor:
            self._tell(back, state.outcome)

    def _tell(self, back: Rollback, outcome: Outcome) -> None:
        """A newer commit that only waits is not to blame, and has the next pass to itself."""
        context, state = self._context, self._state
        state.outcome = in_words(back, outcome)
        is_smooth = outcome.state.is_applied or context.began_rollback
        if is_smooth and state.content != back.failed_content:
            state.outcome = state.outcome.model_copy(update={"state": State.PENDING})
            context.is_unfinished |= back.is_done(state) and context.may_write

    def end_if_spent(self) -> None:
        state = self._state
        back = self._context.rollback
        has_moved_on = back and state.in_force not in (back.content, back.failed_content)
        if back and (has_moved_on or state.content == state.in_force == back.content):
            self._set_rollback(None)

    def _set_rollback(self, rollback: Rollback | None) -> None:
        context = self._context
        before = context.inventory.pending.rollback or (context.rollback, None)
        context.inventory.pending.rollback = (before[0], rollback)
        context.rollback = rollback
