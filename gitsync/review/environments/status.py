"""`gitsync/preview`: where a pull request's environment stands, with its link once healthy."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gitsync.model.environments import Environment, EnvironmentKey
from gitsync.model.forge import Status, StatusState, StatusSubject, worst_status
from gitsync.review.context import ForgeContext
from gitsync.review.environments.records import EnvironmentRecords
from gitsync.review.outbox import Outbox, OutboxEntry
from gitsync.system.work_queue import WorkQueue

_DEBOUNCE_SECONDS = 0.05

_Names = Mapping[EnvironmentKey, set[str]]  # Of the stacks.


@dataclass(frozen=True)
class Unserved:
    """A commit of a pull request that asks for an environment, and does not run."""

    commit: str
    reason: str


class EnvironmentStatuses:
    def __init__(self, context: ForgeContext, outbox: Outbox, records: EnvironmentRecords) -> None:
        self._context = context
        self._stacks = context.facade.stacks
        self._outbox = outbox
        self._records = records
        self._name = context.preview_status_name
        self._unserved: dict[tuple[str, int], Unserved] | None = None  # By rule and number.
        self._queue: WorkQueue[str] = WorkQueue("work out the previews' statuses", self._update)

    def start(self) -> None:
        self._context.facade.events.on_status(self._on_status)
        self._context.facade.events.on_environments(self._refresh)
        self._records.on_change.append(self._refresh)

    async def close(self) -> None:
        await self._queue.close()

    def note_unserved(self, unserved: Mapping[tuple[str, int], Unserved]) -> None:
        self._unserved = dict(unserved)
        self._refresh()

    def _on_status(self, name: str) -> None:
        if self._stacks.is_environment(name):
            self._refresh()

    def _refresh(self) -> None:
        self._queue.add(self._context.repository)

    async def _update(self, _repository: str) -> None:
        """Several definitions, or pull requests that share a commit, show the worst of theirs."""
        await asyncio.sleep(_DEBOUNCE_SECONDS)
        if self._unserved is None:  # The forge has not been read since the start.
            return
        names = self._stacks.by_environment()
        by_commit: dict[str, list[Status]] = defaultdict(list)
        subjects: set[StatusSubject] = set()
        for subject, status in self._current(names):
            by_commit[subject.commit].append(status)
            subjects.add(subject)
        entries = [OutboxEntry(s, worst_status(by_commit[s.commit])) for s in subjects]
        ended = {entry.subject: entry for entry in (*self._abandoned(), *self._removed(names))}
        entries += [
            OutboxEntry(subject, worst_status(by_commit.get(subject.commit) or [entry.status]))
            for subject, entry in ended.items()
            if subject not in subjects
        ]
        await self._outbox.put(entries)

    def _current(self, names: _Names) -> Iterator[tuple[StatusSubject, Status]]:
        for (_, number), unserved in (self._unserved or {}).items():
            status = self._status("pending", unserved.reason, self._context.pull_link(number))
            yield StatusSubject(unserved.commit, None, number), status
        for environment in self._records.all:
            if not (environment.ended or environment.rule.observes):
                subject = _subject_of(environment)
                for status in self._of_running(environment, names.get(environment.key, set())):
                    yield subject, status

    def _of_running(self, environment: Environment, names: set[str]) -> Iterator[Status]:
        if not self._records.is_published(environment):
            problem = self._records.problems.get(environment.commit)
            subject = _subject_of(environment)
            old = self._outbox.get(subject, self._name)
            if problem:
                yield self._status("pending", f"its commit cannot be fetched: {problem}")
            elif old and old.status.state == "pending":
                yield old.status
            return
        names = names & self._stacks.desired.keys()
        if not names and environment.rule.name in self._context.facade.config.stacks:
            words = f"another stack is called {environment.rule.name}/{environment.number}"
            yield self._status("failure", words)
        for name in sorted(names):
            if self._stacks.desired[name].stack.settings.mode == "apply":
                yield self._of_stack(name)

    def _of_stack(self, name: str) -> Status:
        desired, link = self._stacks.desired[name], self._context.stack_link(name)
        assert desired.stack.pull_request
        if desired.error:
            return self._status("failure", str(desired.error), link)
        if self._stacks.has_new_document(name):
            return self._status("pending", "applying", link)
        view, status = self._stacks.view(name), self._stacks.status(name)
        state = view.commit_state(status, desired.revision or "")
        url = desired.stack.pull_request.url if state.state == "success" else None
        return self._status(state.state, state.words, url or link)

    def _abandoned(self) -> Iterator[OutboxEntry]:
        """Each pending status as a failure, for when no environment has its commit any more."""
        for entry in self._outbox.pending():
            if entry.status.context == self._name:
                words = "superseded or withdrawn before it was healthy"
                yield replace(entry, status=self._status("failure", words))

    def _removed(self, names: _Names) -> Iterator[OutboxEntry]:
        """The last statuses of ended environments. A healthy one stays green, without its link."""
        for environment in self._records.all:
            subject = _subject_of(environment)
            old = self._outbox.get(subject, self._name)
            if environment.ended and old and old.status.state != "failure":
                state: StatusState = "success" if old.status.state == "success" else "failure"
                verb = "being removed" if environment.key in names else "removed"
                yield OutboxEntry(subject, self._status(state, f"{verb}: {environment.ended}"))

    def _status(self, state: StatusState, words: str, link: str | None = None) -> Status:
        return Status(self._name, state, words, link)


def _subject_of(environment: Environment) -> StatusSubject:
    return StatusSubject(environment.commit, pull_request=environment.number)
