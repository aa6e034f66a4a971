"""`plan`, `validate` and `render` for a caller: of the followed branch, a ref or a folder."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gitsync.commands.caller import Caller, StackSelector
from gitsync.commands.planning import PlanPreviews
from gitsync.commands.stacks import (
    StackList,
    select_repository,
)
from gitsync.controller.engine import Engine
from gitsync.controller.previews import Preview
from gitsync.controller.recovery import Recovery
from gitsync.controller.upload_limits import UploadLimits
from gitsync.discovery.desired import DesiredState, matches
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.snapshot import Snapshot
from gitsync.render.read_limits import limited_reads


@dataclass(frozen=True)
class SourceOverride:
    """A ref or a folder that stands in for one repository's followed ref."""

    ref: str | None = None
    snapshot: Snapshot | None = None
    repository: str | None = None
    is_upload: bool = False  # The snapshot is a caller's, and has a pull request's rights.


@dataclass(frozen=True)
class _Candidates:
    desired_state: DesiredState  # Of every stack, with the override in place.
    names: set[str]  # Those that the command may name.
    upload_limits: UploadLimits | None = None  # For an upload by a token with limited `stacks`.


class CallerPreviews:
    def __init__(self, engine: Engine, caller: Caller) -> None:
        self._engine = engine
        self._caller = caller
        self._stack_list = StackList(engine)
        self._selector = StackSelector(engine, caller)

    async def of_stacks(
        self,
        patterns: Sequence[str],
        access: Access,
        source_override: SourceOverride,
        *,
        is_shown: bool = True,
    ) -> list[Preview]:
        """Without `is_shown` it spends no time on a forecast that no policy reads."""
        if access is not Access.OFFLINE and self._engine.is_stateless:
            previews, desired_state = await self._without_state(patterns, source_override)
        else:
            previews, desired_state = await self._with_state(
                patterns, access, source_override, is_shown
            )
        if source_override.snapshot:
            return previews
        return [
            Preview(
                self._stack_list.with_fetch_problem(p.status, desired_state), p.plan, p.rendered
            )
            for p in previews
        ]

    async def desired_state_for(
        self, patterns: Sequence[str], source_override: SourceOverride
    ) -> tuple[DesiredState, list[str]]:
        """Every stack with the override in place, and the names of those that were asked for."""
        candidates = await self._candidates(patterns, source_override)
        return candidates.desired_state, self._selector.select(candidates.names, patterns)

    async def _with_state(
        self,
        patterns: Sequence[str],
        access: Access,
        source_override: SourceOverride,
        is_shown: bool,
    ) -> tuple[list[Preview], DesiredState]:
        needs_base = access is not Access.OFFLINE and self._has_stacks_without_records()
        candidates = await self._candidates(patterns, source_override, needs_base=needs_base)
        desired_state, upload_limits = candidates.desired_state, candidates.upload_limits
        try:
            names = self._selector.select(candidates.names, patterns)
            if upload_limits:
                await upload_limits.learn_lookups(names)
            with limited_reads(upload_limits):
                previews = await self._engine.previews.of_stacks(
                    desired_state,
                    names,
                    access,
                    is_shown=is_shown,
                    may_see=self._scope_of(source_override),
                    limits=upload_limits,
                )
        finally:
            if desired_state.unmerged:
                PlanPreviews(self._engine).forget_unmerged(desired_state)
        return previews, desired_state

    async def _without_state(
        self, patterns: Sequence[str], source_override: SourceOverride
    ) -> tuple[list[Preview], DesiredState]:
        """With no database, as in CI, what each stack owns is read from the marks on its target."""
        engine = self._engine
        recovery = Recovery(engine.config, engine.planner, lambda: engine.sources.desired_state)
        candidates = await self._candidates(patterns, source_override, needs_base=True)
        stacks = candidates.desired_state.stacks
        # A stack that is asked for may be known only by its marks, on its definition's target.
        related = [
            name
            for name in candidates.names
            if not patterns
            or any(
                matches(name, pattern) or matches(pattern, stacks[name].stack.definition)
                for pattern in patterns
            )
        ]
        await recovery.read(candidates.desired_state, related)
        if removed := recovery.removed_folders(candidates.desired_state):
            engine.sources.unstored |= removed
            await engine.sources.read_again()
            candidates = await self._candidates(patterns, source_override, needs_base=True)
        await recovery.presume_owned(candidates.desired_state)
        previews = await engine.previews.of_stacks(
            candidates.desired_state,
            self._selector.select(candidates.names, patterns),
            Access.PREVIEW,
            recovery=recovery,
            may_see=self._scope_of(source_override),
        )
        return previews, candidates.desired_state

    async def _candidates(
        self, patterns: Sequence[str], source_override: SourceOverride, *, needs_base: bool = False
    ) -> _Candidates:
        """`needs_base` also fetches the repository that a folder stands in for."""
        sources = self._engine.sources
        if not source_override.ref and not source_override.snapshot:
            await self._selector.fetch(patterns)
            desired_state = sources.desired_state
            defined = self._stack_list.defined() & desired_state.stacks.keys()
            names = self._selector.permanent_unless_named(defined, patterns)
            return _Candidates(desired_state, names)
        repository = select_repository(
            self._engine.config, sources.in_use, patterns, source_override.repository
        )
        if source_override.snapshot:
            await self._selector.fetch(patterns, skip="" if needs_base else repository)
        else:
            await self._selector.fetch(
                [*patterns] or sources.definitions(repository), also=repository
            )
        if not source_override.snapshot and (problem := sources.problems.get(repository)):
            raise GitsyncError(problem)
        snapshot = source_override.snapshot or await sources.by_name[repository].snapshot(
            source_override.ref or ""
        )
        upload_limits = None
        if source_override.is_upload and (may_see := self._scope_of(source_override)):
            upload_limits = UploadLimits(self._engine.gatekeeper, sources.desired_state, may_see)
        with limited_reads(upload_limits):
            desired_state = await sources.desired_state_with(
                dict.fromkeys(sources.definitions(repository), snapshot)
            )
        if upload_limits:
            desired_state = upload_limits.confined(desired_state, snapshot)
        stacks = desired_state.stacks
        names = {
            name
            for name, desired in stacks.items()
            if repository in desired.stack.repositories
            or (desired.stack.child and stacks[desired.stack.root].stack.repository == repository)
        }
        desired_state = replace(desired_state, unmerged=source_override.is_upload)
        return _Candidates(desired_state, names, upload_limits)

    def _has_stacks_without_records(self) -> bool:
        """Whether only the followed branch can tell what a change removes from some stack."""
        definitions = self._engine.config.stacks.values()
        return any(settings.mode == "observe" or settings.stacks_from for settings in definitions)

    def _scope_of(self, source_override: SourceOverride) -> Callable[[str], bool] | None:
        """The caller's scope, if that is limited and the caller chooses what is planned."""
        is_chosen = source_override.ref or source_override.snapshot
        has_all = {"*", "**"}.intersection(self._caller.scope)
        return self._caller.may_see if is_chosen and not has_all else None
