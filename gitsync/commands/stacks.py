"""Which stacks there are to show and to steer, and where each stands right now."""

from collections.abc import Collection, Mapping, Sequence
from typing import Protocol

from gitsync.config.schema import Config
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredStack, DesiredState, matches
from gitsync.discovery.folders import remembered_stack
from gitsync.model.accounts import base_target
from gitsync.model.environments import EnvironmentKey
from gitsync.model.errors import UsageError
from gitsync.model.secrets import mask_message
from gitsync.model.state import Rollback, StackState
from gitsync.model.status import Run, RunFilter, StackStatus, State
from gitsync.model.wording import did_you_mean
from gitsync.status.stack_status import with_failed_fetch
from gitsync.status.stack_view import StackView
from gitsync.versions.stages import untested_versions


def select(names: Collection[str], patterns: Sequence[str]) -> list[str]:
    """The names that match a pattern, or all without one.

    A pattern that matches none is an error.
    """
    for pattern in patterns:
        if not any(matches(name, pattern) for name in names):
            raise UsageError(f"no stack is called {pattern}", remedy=did_you_mean(pattern, names))
    return sorted(n for n in names if not patterns or any(matches(n, p) for p in patterns))


def repositories_defining(config: Config, patterns: Sequence[str]) -> set[str]:
    """The repositories of the entries in gitsync.yaml that these stacks come from."""
    return {
        settings.repository or ""
        for definition, settings in config.stacks.items()
        if any(matches(definition, pattern) or matches(pattern, definition) for pattern in patterns)
    }


def select_repository(
    config: Config, in_use: Collection[str], patterns: Sequence[str], given: str | None
) -> str:
    """The repository that --ref or --dir stands for."""
    candidates = [given] if given else sorted(repositories_defining(config, patterns) or in_use)
    if len(candidates) != 1 or candidates[0] not in in_use:
        remedy = f"Name one with --repository. {did_you_mean(given or '', in_use)}"
        raise UsageError("--ref and --dir stand for one repository", remedy=remedy)
    return candidates[0]


class RunHistory(Protocol):
    async def stacks(self) -> list[str]:
        """Those that have a run."""

    async def newest(
        self, stacks: Collection[str], limit: int, before: int | None = None, only: RunFilter = ...
    ) -> list[Run]: ...

    async def get(self, number: int) -> Run | None: ...

    async def latest(self, stacks: Collection[str]) -> dict[str, int]:
        """The id of each stack's newest run."""


class StackList:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._status_cache = engine.status_cache

    @property
    def desired_state(self) -> DesiredState:
        return self._engine.sources.desired_state

    @property
    def desired(self) -> Mapping[str, DesiredStack]:
        return self._engine.sources.desired_state.stacks

    def of_repository(self, repository: str) -> dict[str, DesiredStack]:
        """Without the preview environments, which follow no branch."""
        stacks = self.desired_state.permanent
        return {n: d for n, d in stacks.items() if d.stack.repository == repository}

    def is_environment(self, name: str) -> bool:
        """Whether it is, or last was, a pull request's preview environment."""
        if desired := self.desired.get(name):
            return desired.stack.pull_request is not None
        state = self._status_cache.states.get(name)
        return bool(state and state.origin.pull_request)

    def by_environment(self) -> dict[EnvironmentKey, set[str]]:
        """The stacks of each preview environment, until they are removed."""
        origins = (
            (name, state.origin) for name, state in self._status_cache.states.as_posted.items()
        )
        found = {name: origin.pull_request for name, origin in origins}
        found |= {name: desired.stack.pull_request for name, desired in self.desired.items()}
        names: dict[EnvironmentKey, set[str]] = {}
        for name, pull_request in found.items():
            if pull_request and not self.is_retired(name):
                names.setdefault(pull_request.key, set()).add(name)
        return names

    @property
    def stored(self) -> Collection[str]:
        """The stacks that have ever had a pass, whether or not git still has them."""
        return self._status_cache.states.keys()

    @property
    def checked(self) -> Collection[str]:
        """Those whose status comes from a pass since the start, and not from the database."""
        return self._status_cache.checked

    @property
    def rollbacks(self) -> dict[str, Rollback]:
        return {name: back for name, back in self._status_cache.rollbacks.items() if back}

    def view(self, name: str) -> StackView:
        state = self._status_cache.states.get(name) or StackState()
        return StackView.of(state, self._status_cache.rollbacks.get(name))

    def revision(self, name: str) -> str | None:
        """The newest commit that the stack has seen."""
        return self._status_cache.states.commit_of(name)

    @property
    def drifted(self) -> list[str]:
        """Those that have drifted from the revision in force, while a newer one is not applied."""
        states = self._status_cache.states.as_posted
        return [name for name, state in states.items() if state.outcome.drift]

    def is_steered(self, name: str) -> bool:
        """Whether it is paused or rolled back."""
        return self._status_cache.is_paused(name) or bool(self._status_cache.rollbacks.get(name))

    def last_status(self, name: str) -> StackStatus:
        """As its last pass left it, though a newer commit may be queued."""
        return self._status_cache.status(name)

    def defined(self) -> set[str]:
        """The stacks of gitsync.yaml: as git has them, or else as the last pass found them."""
        config, states = self._engine.config, self._status_cache.states.as_posted
        names = set(self._engine.sources.desired_state.stacks)
        if not self._engine.sources.desired_state.permanent and not self._engine.sources.tips:
            known = {
                n: s for n, state in states.items() if (s := remembered_stack(config, n, state))
            }
            plain = {name for name, settings in config.stacks.items() if not settings.pull_requests}
            names = {*known, *(plain - {s.definition for s in known.values()})}
            parents = {name for name, stack in known.items() if stack.settings.grants}
            names |= {name for name, state in states.items() if state.origin.parent in parents}
            roots = [name for name, stack in known.items() if stack.settings.stacks_from]
            declared = (name for name, state in states.items() if state.origin.parent)
            names |= {name for name in declared if name.rpartition("/")[0] in roots}
        for name, state in states.items():  # Its commit may be yet to be fetched.
            if (own := state.origin.pull_request) and own.repository in config.repositories:
                names |= {name} if base_target(own.target) in config.targets else set()
        return {name for name in names if not self.is_retired(name)}

    async def dropped(self) -> set[str]:
        """The stacks that still own resources, though gitsync.yaml no longer has them."""
        return await self._engine.store.owning() - self.defined()

    async def all_names(self) -> set[str]:
        return self.defined() | await self.dropped()

    async def statuses(self, names: Sequence[str]) -> list[StackStatus]:
        dropped = await self.dropped()
        return [self._as_dropped(name) if name in dropped else self.status(name) for name in names]

    def status(self, name: str) -> StackStatus:
        """The stack's status. An older commit's result is never shown as the newest one's."""
        desired = self._engine.sources.desired_state.stacks.get(name)
        revision, is_new = desired.revision if desired else None, self.has_new_document(name)
        status = self._status_cache.status(name, revision, has_new_document=is_new)
        untested = untested_versions(self._engine.config, self._status_cache.states, name)
        if not untested:
            return status
        notes = [*status.notes, *map(mask_message, untested.values())]
        return status.model_copy(update={"notes": notes, "has_untested_version": True})

    def with_fetch_problem(self, status: StackStatus, desired_state: DesiredState) -> StackStatus:
        """The status, saying so if the last fetch of the stack's repository failed."""
        desired = desired_state.stacks.get(status.name)
        problem = desired and self._engine.sources.problems.get(desired.stack.repository)
        return with_failed_fetch(status, problem) if problem else status

    def has_new_document(self, name: str) -> bool:
        """Whether a child or a preview has yet to see what defines it, or a declarer is unread."""
        desired, state = self.desired.get(name), self._status_cache.states.as_posted.get(name)
        if self._engine.sources.may_have_other_children(name):
            return True
        if desired and desired.stack.pull_request != (state and state.origin.pull_request):
            return True
        return bool(
            desired and desired.stack.child and state and state.origin.spec != desired.stack.spec
        )

    def is_retired(self, name: str) -> bool:
        """Whether git no longer has it, and all that it owned is gone."""
        state = self._status_cache.states.get(name)
        desired = self._engine.sources.desired_state.stacks.get(name)
        return bool(state and state.origin.retired and (desired is None or desired.missing))

    def _as_dropped(self, name: str) -> StackStatus:
        return StackStatus(
            name=name,
            applied_revision=self._status_cache.status(name).applied_revision,
            state=State.HELD,
            message=dropped_message(name),
        )


def dropped_message(name: str) -> str:
    return (
        "no longer in gitsync.yaml; its resources are left in place. "
        f"To stop tracking them: gitsync forget {name}"
    )
