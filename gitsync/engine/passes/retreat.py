"""A pass's part in a rollback: deciding on one, carrying it out, and ending it."""

from dataclasses import replace

from gitsync.engine.passes.rollbacks import automatic_rollback, in_words
from gitsync.engine.passes.turn import Turn
from gitsync.model.errors import GitsyncError
from gitsync.model.state import Rollback
from gitsync.model.status import Outcome, State


class Retreat:
    def __init__(self, turn: Turn) -> None:
        self._turn, self._state = turn, turn.state

    def judge_release(self) -> None:
        """Only a full pass decides: what looks broken may be drift that it would repair."""
        turn = self._turn
        state, timeout = self._state, turn.stack.settings.timeout
        if turn.memory.is_behind:
            return  # It cannot plan, and would ask for a full pass without end.
        if state.restored:
            return  # The release that the backup knew may be long gone.
        if turn.rollback or not (back := automatic_rollback(state, timeout)):
            return
        turn.is_unfinished = True
        if turn.replanned:
            self._set_rollback(back)
            turn.began_rollback = True
            self._tell(back, Outcome(state=State.PENDING, message="It starts now"))

    def is_due(self) -> bool:
        turn = self._turn
        back = turn.rollback
        if back is None or turn.stack.settings.mode != "apply":
            return False
        is_superseded = self._state.outcome.state is State.SYNCING  # A fix is on its way in.
        is_unfinished = not back.is_done(self._state) and not is_superseded
        return bool(back.actor) or turn.wants_what_failed or is_unfinished

    async def roll_back(self) -> None:
        turn = self._turn
        back, state, turn.replanned = turn.rollback, self._state, True
        assert back is not None
        try:
            await turn.in_force()  # Its secrets are the old values of this plan.
            rendered = await turn.pinned(back.content)
            request = replace(turn.request(rendered, back.revision), is_rollback=True)
            state.outcome = await turn.pursue(request)
        except GitsyncError as error:
            turn.fail(error)
        if not back.actor:
            self._tell(back, state.outcome)

    def _tell(self, back: Rollback, outcome: Outcome) -> None:
        """A newer commit that only waits is not to blame, and has the next pass to itself."""
        turn, state = self._turn, self._state
        state.outcome = in_words(back, outcome)
        is_smooth = outcome.state in (State.SYNCED, State.DRIFTED) or turn.began_rollback
        if is_smooth and state.content != back.failed_content:
            state.outcome = state.outcome.model_copy(update={"state": State.PENDING})
            turn.is_unfinished |= back.is_done(state) and turn.may_write

    def end_if_spent(self) -> None:
        state = self._state
        back = self._turn.rollback
        has_moved_on = back and state.in_force not in (back.content, back.failed_content)
        if back and (has_moved_on or state.content == state.in_force == back.content):
            self._set_rollback(None)

    def _set_rollback(self, rollback: Rollback | None) -> None:
        turn = self._turn
        before = turn.ledger.pending.rollback or (turn.rollback, None)
        turn.ledger.pending.rollback = (before[0], rollback)
        turn.rollback = rollback
