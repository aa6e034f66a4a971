"""`drift: propose`: one pull request a stack, from the first live edit until the drift is gone.

Under `drift: report`, the same begins when a person asks for it.
"""

import hashlib
import re
from collections.abc import Callable

import structlog
from pydantic import BaseModel

from gitsync.discovery.desired import DesiredStack
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import some_of
from gitsync.model.status import RunFilter, State
from gitsync.review.context import ForgeContext
from gitsync.review.drift_commit import DriftCommit, describe, make_drift_commit, title_of
from gitsync.review.merge_impact import MergeImpacts
from gitsync.store.forge_records import ForgeRecords
from gitsync.system.work_queue import WorkQueue

log = structlog.get_logger()


class Proposal(BaseModel):
    """Stored as JSON: new fields need defaults."""

    number: int
    drift: str  # The digest of the plan that closing it carries out.
    files: str
    description: str
    is_withdrawn: bool = False  # We are closing it, which must revert nothing.
    was_asked_for: bool = False  # By a person, under `drift: report`.


class Proposals:
    def __init__(self, context: ForgeContext, on_note: Callable[[], None]) -> None:
        self.notes: dict[str, str] = {}  # By stack: what became of its drift.
        self._on_note = on_note
        self._context = context
        self._facade = context.facade
        self._impacts = MergeImpacts(context)
        self._stored = ForgeRecords(context.database, context.repository, "proposal", Proposal)
        self._queue: WorkQueue[str] = WorkQueue("propose drift", self._reconcile)
        self._handled: dict[str, tuple[str | None, str | None]] = {}
        self._asked_for: set[str] = set()

    async def open(self) -> None:
        await self._stored.load()

    def start(self) -> None:
        self._facade.events.on_status(self._on_status)
        for name in {*self._stored.all, *self._facade.stacks.checked}:
            self._on_status(name)

    async def close(self) -> None:
        await self._queue.close()

    def note_open_pull_requests(self, open_numbers: set[int]) -> None:
        for name, proposal in self._stored.all.items():
            if proposal.number not in open_numbers:
                self._queue.add(name)
        for name, desired in self._context.stacks.items():  # A request is followed by a fetch.
            is_reporting = desired.stack.settings.drift == "report"
            if is_reporting and self._facade.stacks.view(name).outcome.state is State.DRIFTED:
                self._queue.add(name)

    def _on_status(self, name: str) -> None:
        if name in self._stored.all or name in self.notes or self._proposing(name):
            self._queue.add(name)

    def _proposing(self, name: str) -> DesiredStack | None:
        desired = self._facade.stacks.desired.get(name)
        is_ours = desired and desired.stack.repository == self._context.repository
        if not (desired and is_ours):
            return None
        is_wanted = desired.stack.settings.drift == "propose" or name in self._asked_for
        return desired if is_wanted else None

    async def _is_asked_for(self, name: str) -> bool:
        """Whether a person has asked to propose the drift that the stack has now."""
        desired, status = self._facade.stacks.desired.get(name), self._facade.stacks.status(name)
        if desired is None or desired.stack.settings.drift != "report":
            return False
        if proposal := self._stored.all.get(name):
            return proposal.was_asked_for
        only = RunFilter(triggers=frozenset(["propose"]), since=status.since)
        requests = await self._facade.history.newest([name], 1, None, only)
        return any(request.digest == status.digest for request in requests)

    async def _reconcile(self, name: str) -> None:
        if await self._is_asked_for(name):
            self._asked_for.add(name)
        else:
            self._asked_for.discard(name)
        if proposal := self._stored.all.get(name):
            await self._act_on_end(name, proposal)
        desired, status = self._proposing(name), self._facade.stacks.status(name)
        if desired and name not in self._facade.stacks.checked:
            return
        if desired is None or status.state is State.SYNCED:
            self._handled.pop(name, None)
            await self._withdraw(name)
            self._note(name, None)
        elif status.state is State.DRIFTED:
            situation = (status.revision, status.digest)
            if self._handled.get(name) != situation:
                await self._propose(desired)
                self._handled[name] = situation

    async def _act_on_end(self, name: str, proposal: Proposal) -> None:
        """A merge is fetched at once. A close approves the plan that reverts the drift."""
        pull = await self._context.forge.pull_request(proposal.number)
        if pull.state == "open":
            return
        if pull.state == "merged":
            await self._facade.repositories.fetch(self._context.repository)
        elif not proposal.is_withdrawn and self._proposing(name):
            await self._context.approve(name, proposal.drift, f"closing pull request {pull.number}")
        await self._forget(name)

    async def _propose(self, desired: DesiredStack) -> None:
        name = desired.stack.name
        branch = await self._context.branches.name_of(desired.stack.ref)
        base = await self._impacts.base(branch) if branch else None
        if base is None or branch is None:
            self._note(name, "not proposed: the stack follows a tag")
            return
        desired_state = self._facade.stacks.desired_state
        [preview] = await self._facade.planning.preview(desired_state, [name])
        plan, rendered = preview.plan, preview.rendered
        if plan is None or rendered is None:
            raise TemporaryError(preview.status.message)
        if plan.changes or not plan.digest or plan.revision != base.snapshot.revision:
            return  # It has moved on, and its next status will say where to.
        drift_commit = await make_drift_commit(
            self._context, self._impacts, base, desired, plan, rendered
        )
        refusals = some_of((f"{change.ref}: {why}" for change, why in drift_commit.refused), 3)
        notes = [f"not proposed: {refusals}"] if refusals else []
        if drift_commit.commit:
            try:
                number = await self._publish(name, branch, drift_commit, plan.digest)
            except GitsyncError as error:
                self._note(name, f"not proposed: {error}")
                raise
            notes.insert(0, f"proposed in pull request {number}")
        else:
            await self._withdraw(name)
        self._note(name, "; ".join(notes))

    async def _publish(self, name: str, base: str, drift_commit: DriftCommit, drift: str) -> int:
        context = self._context
        old = self._stored.all.get(name)
        branch = self._branch(name)
        files = context.digest(
            {path: content.hex() for path, content in drift_commit.files.items()}
        )
        title, text = title_of(name), describe(context, name, drift_commit)
        if old is None or old.files != files:
            await context.mirror.fetch()
            tip = context.branches.tip(branch)
            if tip and not await context.branches.is_ours(tip):
                cause = f"someone else has pushed to the branch {branch}"
                raise GitsyncError(cause, remedy="Merge it or delete it.")
            await context.branches.push(branch, drift_commit.commit, replacing=tip)
        number = (
            old.number
            if old
            else (await context.forge.open_pull_request(branch, base, title, text)).number
        )
        new = Proposal(
            number=number,
            drift=drift,
            files=files,
            description=context.digest(text),
            was_asked_for=name in self._asked_for,
        )
        if old and old.description != new.description:
            await context.forge.edit_pull_request(number, title, text)
        if new != old:
            await self._stored.save({name: new})
            # It needs its own `gitsync/plan`.
            self._facade.repositories.request_fetch(context.repository)
        return number

    async def _withdraw(self, name: str) -> None:
        if proposal := self._stored.all.get(name):
            await self._stored.save({name: proposal.model_copy(update={"is_withdrawn": True})})
            await self._context.forge.close_pull_request(proposal.number)
            await self._forget(name)

    async def _forget(self, name: str) -> None:
        await self._stored.save({name: None})
        self._handled.pop(name, None)
        await self._context.branches.delete_if_ours(self._branch(name))

    def _branch(self, name: str) -> str:
        """The stack's branch. It is flat, because git cannot have both `a` and `a/b`."""
        mark = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:6]
        return f"{self._context.name}/drift/{re.sub(r'[^A-Za-z0-9_]+', '-', name)}-{mark}"

    def _note(self, name: str, note: str | None) -> None:
        if note == self.notes.get(name):
            return
        self.notes.pop(name, None)
        if note:
            self.notes[name] = note
            log.info(f"drift {note}", stack=name)
        self._on_note()
