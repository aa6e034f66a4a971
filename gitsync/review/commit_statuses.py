"""`gitsync/sync` and `gitsync/sync/<stack>`: where each commit stands."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

from gitsync.config.schema import GitRef
from gitsync.discovery.desired import DesiredStack
from gitsync.model.errors import GitsyncError
from gitsync.model.forge import Status, StatusSubject
from gitsync.model.status import State
from gitsync.review.context import ForgeContext
from gitsync.review.outbox import Outbox, OutboxEntry
from gitsync.status.stack_view import CommitState, success_words
from gitsync.system.work_queue import WorkQueue

_DEBOUNCE_SECONDS = 0.05  # Stacks finish in bursts.
_STACKS_A_SECOND = 1000  # Each update reads them all, and must leave the passes their time.
_POLL_SECONDS = 1.0  # A pass does not announce that it has begun to write.
_COMMITS_KEPT = 8

Stacks = Mapping[str, DesiredStack]


@dataclass
class _Seen:
    """What the passes over one stack have come to, at its last few commits."""

    commit: str | None = None
    result: str | None = None  # The digest of that commit's render, or its error.
    is_synced: bool = False  # At that commit, whether or not it is healthy yet.
    states: dict[str, CommitState] = field(default_factory=dict)  # By commit, oldest first.

    def note(self, commit: str, state: CommitState) -> None:
        self.states.pop(commit, None)
        self.states[commit] = state
        if len(self.states) > _COMMITS_KEPT:
            del self.states[next(iter(self.states))]


class CommitStatuses:
    def __init__(
        self,
        context: ForgeContext,
        outbox: Outbox,
        drift_notes: Mapping[str, str],
        revert_note: Callable[[str], str | None],
    ) -> None:
        self._context = context
        self._facade = context.facade
        self._outbox = outbox
        self._drift_notes = drift_notes
        self._revert_note = revert_note
        self._summary = f"{context.name}/sync"
        self._queue: WorkQueue[str] = WorkQueue("work out statuses", self._update_soon)
        self._seen: dict[str, _Seen] = {}
        self._changed_by: dict[str, set[str]] = defaultdict(set)  # By commit: the stacks.

    def start(self) -> None:
        for name in self._facade.stacks.stored:
            self._note(name)
        self._changed_by.clear()  # The outbox remembers those of earlier runs.
        self._facade.events.on_status(self._on_status)
        self._facade.events.on_fast_forward(self._on_fast_forward)
        self._facade.events.on_repository_change(lambda _: self.refresh())

    def refresh(self) -> None:
        self._queue.add(self._context.repository)

    async def stop(self) -> None:
        await self._queue.close()

    async def close(self) -> None:
        await self.stop()
        await self._update()

    def _on_status(self, name: str) -> None:
        desired = self._facade.stacks.desired.get(name)
        if self._facade.stacks.is_environment(name):
            return
        if desired is None or desired.stack.repository == self._context.repository:
            self._note(name)
            self.refresh()
        elif desired.stack.child:
            self.refresh()

    def _on_fast_forward(self, names: Collection[str]) -> None:
        """Each stands at its new commit as it stood at the one before."""
        stacks = self._facade.stacks
        for name in names:
            seen, desired = self._seen.get(name), stacks.desired.get(name)
            if desired and desired.stack.repository != self._context.repository:
                continue
            if seen and (state := seen.states.get(seen.commit or "")):
                seen.commit = stacks.revision(name) or ""
                seen.note(seen.commit, state)
            else:
                self._note(name)
        self.refresh()

    def _note(self, name: str) -> None:
        """Records a pass's result at once, as the next pass may be about another commit."""
        view = self._facade.stacks.view(name)
        if (commit := view.revision) is None:
            return
        seen, result = self._seen.setdefault(name, _Seen()), view.digest or view.outcome.message
        if seen.commit != commit and seen.result != result:
            self._changed_by[commit].add(name)
        status = self._facade.stacks.last_status(name)
        seen.commit, seen.result, seen.is_synced = commit, result, status.state is State.SYNCED
        seen.note(commit, view.commit_state(status, commit))

    def _has_seen(self, name: str, commit: str | None) -> bool:
        """Whether the stack's last pass was about this commit."""
        return name in self._seen and self._seen[name].commit == commit

    async def _update_soon(self, repository: str) -> None:
        await asyncio.sleep(_DEBOUNCE_SECONDS + len(self._seen) / _STACKS_A_SECOND)
        await self._update()
        if not all(map(self._facade.loop.is_idle, self._context.stacks)):
            self._queue.add_after(repository, _POLL_SECONDS)

    async def _update(self) -> None:
        refs = {desired.stack.ref for desired in self._context.stacks.values()}
        branches = {ref: await self._branch_of(ref) for ref in refs}
        undone = await self._undone_commits()
        stacks = self._context.stacks  # Nothing is awaited from here until the outbox has them.
        commits = self._commits_of(stacks)
        by_commit: dict[str, list[DesiredStack]] = defaultdict(list)
        for name, commit in commits.items():
            if stacks[name].stack.settings.mode == "apply":
                by_commit[commit].append(stacks[name])
        branch_of = {c: branches.get(group[0].stack.ref) for c, group in by_commit.items()}
        for commit, ref, child in self._children_elsewhere(commits):
            by_commit[commit].append(child)
            branch_of.setdefault(commit, branches.get(ref) if ref else None)
        earlier = (*self._drifted_in_force(stacks), *self._rolled_back(undone))
        entries = {entry.key: entry for entry in earlier if entry.subject.commit not in by_commit}
        for commit, group in by_commit.items():
            subject = StatusSubject(commit, branch_of[commit])
            if not self._is_overtaken(subject, group):
                entries |= {entry.key: entry for entry in self._of_commit(subject, group)}
        if commits:  # Else the repository has not been read yet.
            superseded = self._superseded(entries, stacks.keys() - commits.keys(), commits)
            entries |= {entry.key: entry for entry in superseded}
            self._forget_all_but(stacks, entries)
        for commit in self._changed_by.keys() - by_commit.keys():
            del self._changed_by[commit]
        await self._outbox.put(entries.values())
        await self._outbox.prune(keep_commits=by_commit)

    def _forget_all_but(self, stacks: Stacks, entries: Mapping[str, OutboxEntry]) -> None:
        pending = (entry for entry in entries.values() if entry.status.state == "pending")
        needed = {name for entry in pending for name in entry.stacks}
        for name in self._seen.keys() - stacks.keys() - needed:
            del self._seen[name]

    async def _branch_of(self, ref: GitRef) -> str | None:
        try:
            return ref.value if ref.kind == "tag" else await self._context.branches.name_of(ref)
        except GitsyncError:
            return None  # The remote is down, and a status can do without its branch.

    def _commits_of(self, stacks: Stacks) -> dict[str, str]:
        """By stack. One that could not be listed has no revision, and still fails its commit."""
        by_ref = {d.stack.ref: d.revision for d in stacks.values() if d.revision}
        commits = {}
        for name, desired in stacks.items():
            commit = desired.revision
            if commit is None and desired.stack.parent:
                commit = by_ref.get(desired.stack.ref)
            elif commit is None:
                tip = self._facade.repositories.tip(desired.stack.definition)
                commit = None if tip is None or isinstance(tip, GitsyncError) else tip.revision
            if commit:
                commits[name] = commit
        return commits

    def _children_elsewhere(
        self, commits: Mapping[str, str]
    ) -> Iterator[tuple[str, GitRef | None, DesiredStack]]:
        """The children that a commit declares or gives a source, though they follow another."""
        everything = self._facade.stacks.desired_state.permanent
        repository = self._context.repository
        for name, desired in everything.items():
            if (child := desired.stack.child) is None or desired.stack.settings.mode != "apply":
                continue
            sources = (s for s in child.sources if s and s.repository == repository and s.revision)
            refs: dict[str, GitRef | None] = {source.revision: None for source in sources}
            above = (*child.ancestors, *child.declaring_stacks)
            refs |= {commits[n]: everything[n].stack.ref for n in above if n in commits}
            yield from ((c, ref, desired) for c, ref in refs.items() if c != commits.get(name))

    def _is_overtaken(self, subject: StatusSubject, stacks: list[DesiredStack]) -> bool:
        """Another replica has gone on from this finished commit, to one not fetched here yet."""
        old = self._outbox.get(subject, self._summary)
        if not (self._context.database.is_shared and old and old.status.state != "pending"):
            return False
        names = {d.stack.name for d in stacks if d.revision == subject.commit} & {*old.stacks}
        return not all(self._has_seen(name, subject.commit) for name in names)

    def _of_commit(
        self, subject: StatusSubject, stacks: list[DesiredStack]
    ) -> Iterator[OutboxEntry]:
        """The summary, and a status for each stack that the commit changes."""
        commit = subject.commit
        states = {desired.stack.name: self._current_state(desired, commit) for desired in stacks}
        yield self._entry(subject, self._summary, states)
        for desired in stacks:
            name, state = desired.stack.name, states[desired.stack.name]
            if desired.revision not in (None, commit):  # Its passes are about its own commits.
                self._seen.setdefault(name, _Seen()).note(commit, state)
                continue
            context = f"{self._summary}/{name}"
            is_writing = name in self._facade.loop.progress and not self._has_seen(name, commit)
            is_changed = is_writing or name in self._changed_by.get(commit, ())
            if is_changed or self._outbox.get(subject, context):
                yield self._entry(subject, context, {name: state})

    def _current_state(self, desired: DesiredStack, commit: str) -> CommitState:
        if desired.error:
            return CommitState.failed(str(desired.error))
        name = desired.stack.name
        if known := self._known_state(desired):
            return known
        status, note = self._facade.stacks.status(name), None
        if status.parts.is_queued and self._facade.stacks.has_new_document(name):
            return CommitState("pending", "applying", is_applying=True)
        state = self._facade.stacks.view(name).commit_state(status, desired.revision or commit)
        if status.state is State.DRIFTED:
            note = self._drift_notes.get(name)
        elif status.state is State.FAILED:
            note = self._revert_note(name)
        return replace(state, words=f"{note}; {state.words}") if note else state

    def _known_state(self, desired: DesiredStack) -> CommitState | None:
        """The state of a stack that waits for its pass, or is as its last pass left it.

        Nearly all are one or the other, and working out a status for each would slow a large sync.
        """
        name, stacks = desired.stack.name, self._facade.stacks
        seen = self._seen.get(name)
        if seen is None or desired.revision is None or name in self._facade.loop.progress:
            return None
        if desired.stack.repository != self._context.repository:  # Its passes are not noted.
            return None
        if stacks.is_steered(name) or stacks.has_new_document(name):
            return None
        if stacks.revision(name) != desired.revision:
            return CommitState.queued()
        is_current = seen.is_synced and seen.commit == desired.revision
        return seen.states.get(desired.revision) if is_current else None

    def _entry(
        self, subject: StatusSubject, context: str, states: Mapping[str, CommitState]
    ) -> OutboxEntry:
        """The worst of these stacks' states. It links to the stack that it names."""
        unfinished = {name: state for name, state in states.items() if state.state != "success"}
        name = min(unfinished or states, key=lambda name: states[name].rank)
        worst, link = states[name], self._context.stack_link(name)
        if context != self._summary:
            words = worst.words
        elif worst.is_applying:
            words, link = worst.words, self._context.stack_link(None)
        elif not unfinished:
            words = success_words(state.unreported for state in states.values())
            link = self._context.stack_link(None)
        else:
            alike = sum(state.rank == worst.rank for state in unfinished.values()) - 1
            words = f"{name}{f' and {alike} more' if alike else ''}: {worst.words}"
        status, awaited = Status(context, worst.state, words, link), _awaited(states)
        return OutboxEntry(subject, status, tuple(states), not awaited, awaited)

    def _drifted_in_force(self, stacks: Stacks) -> Iterator[OutboxEntry]:
        """While a newer commit is broken or held, drift belongs on the one still in force."""
        for name in sorted(stacks.keys() & self._facade.stacks.drifted):
            view = self._facade.stacks.view(name)
            if view.applied_revision and (drift := view.outcome.drift):
                old = self._outbox.get(StatusSubject(view.applied_revision), self._summary)
                if old and old.was_good:
                    status = replace(old.status, state="pending", description=f"{name}: {drift}")
                    yield replace(old, status=status)

    async def _undone_commits(self) -> dict[str, list[str]]:
        """By stack that is rolled back: the commits whose result it no longer runs."""
        stacks, undone = self._context.stacks, {}
        between = self._facade.repositories.commits_between
        for name, rollback in self._facade.stacks.rollbacks.items():
            if name in stacks:
                undone[name] = await between(self._context.repository, *rollback.undone or ("", ""))
        return undone

    def _rolled_back(self, undone: Mapping[str, list[str]]) -> Iterator[OutboxEntry]:
        """Those commits turn red, though others have followed."""
        for name, commits in undone.items():
            if (rollback := self._facade.stacks.view(name).rollback) is None:
                continue
            why = ": ".join(filter(None, ("rolled back", rollback.reason)))
            failed = CommitState.failed("; ".join(filter(None, (self._revert_note(name), why))))
            for commit in filter(None, {*commits, rollback.failed_revision}):
                for context in (self._summary, f"{self._summary}/{name}"):
                    old = self._outbox.get(StatusSubject(commit), context)
                    is_not_red = old and old.status.state != "failure"
                    if commit == rollback.failed_revision or is_not_red:
                        subject = old.subject if old else StatusSubject(commit)
                        yield self._entry(subject, context, {name: failed})

    def _superseded(
        self, current: Mapping[str, OutboxEntry], unread: set[str], commits: Mapping[str, str]
    ) -> Iterator[OutboxEntry]:
        """The pending statuses of earlier commits, each ended once nothing can change it."""
        tips = set(commits.values())
        for entry in self._outbox.pending():
            is_left = entry.subject.pull_request is None and entry.key not in current
            if is_left and not unread.issuperset(entry.stacks):
                # Stored, because a soak outlasts both the process and the commits that it keeps.
                awaited = _awaited({n: self._earlier_state(n, entry) for n in entry.awaited_stacks})
                entry = replace(entry, awaited=awaited)
                is_tip = entry.subject.commit in tips
                yield entry if self._may_change(entry) else self._ended(entry, is_tip)

    def _earlier_state(self, name: str, entry: OutboxEntry) -> CommitState:
        commit, awaited = entry.subject.commit, entry.awaited
        seen = self._seen.get(name, _Seen()).states.get(commit) or CommitState("pending", "")
        if seen.state == "pending":
            is_good = seen.is_good or (awaited is not None and name not in awaited)
            seen = replace(seen, is_good=is_good, digest=seen.digest or (awaited or {}).get(name))
        return self._facade.stacks.view(name).earlier_commit_state(commit, seen)

    def _may_change(self, entry: OutboxEntry) -> bool:
        """Whether a promotion may still take its commit, or a pass may still be about it."""
        stacks, loop = self._facade.stacks, self._facade.loop
        for name in entry.awaited_stacks:
            desired = stacks.desired.get(name)
            if desired and desired.stack.settings.promote and name in stacks.stored:
                view, digest = stacks.view(name), (entry.awaited or {}).get(name)
                is_behind = view.revision != desired.revision
                if is_behind or view.may_be_promoted_to(entry.subject.commit, digest):
                    return True
        return any(
            not self._has_seen(name, stacks.desired[name].revision or "")
            for name in entry.stacks
            if name in stacks.desired and (name in loop.progress or not loop.is_idle(name))
        )

    def _ended(self, entry: OutboxEntry, is_tip: bool) -> OutboxEntry:
        """A superseded commit is green only if it was seen applied and healthy."""
        states = {name: self._earlier_state(name, entry) for name in entry.stacks}
        if any(state.state == "failure" for state in states.values()):
            return self._entry(entry.subject, entry.status.context, states)
        if entry.was_good or all(state.is_good for state in states.values()):
            words = success_words(state.unreported for state in states.values())
            status = replace(entry.status, state="success", description=words)
            return replace(entry, status=status, was_good=True)
        why = "given up" if is_tip else "superseded by a newer commit"
        words = f"{why} before it was applied and healthy"
        return replace(entry, status=replace(entry.status, state="failure", description=words))


def _awaited(states: Mapping[str, CommitState]) -> dict[str, str | None]:
    return {name: state.digest for name, state in states.items() if not state.is_good}
