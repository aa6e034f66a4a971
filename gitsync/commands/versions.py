"""The versions of an update's image or chart: in git, as they run, and as edits of files."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from gitsync.config.schema import GitRef, Stack
from gitsync.config.updates import UpdateSettings
from gitsync.controller.engine import Engine
from gitsync.discovery.desired import DesiredState
from gitsync.discovery.folders import ref_of
from gitsync.model.provider import Access
from gitsync.model.snapshot import Snapshot
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact, Promotion, Stage
from gitsync.source.branches import Branches
from gitsync.source.mirror import Mirror
from gitsync.versions.mentions import artifact_of
from gitsync.versions.promotion import soaked_version
from gitsync.versions.roles import sources_of, targets_of
from gitsync.versions.runs import rolled_back, run_in_force
from gitsync.versions.stages import stages
from gitsync.versions.tags import digest_in_registry


class Versions:
    """Nothing here writes. `stacks` are names of stacks that follow one branch."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._sources = engine.sources
        self._renders = engine.planner.renders
        self._branches: dict[str, Branches] = {}  # By repository.
        # By stack: it keeps one render for previews, which two searches would take from each other.
        self._editing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def current(
        self, update: UpdateSettings, stacks: Sequence[str], commit: str
    ) -> dict[str, set[Version]]:
        """By stack, what it renders to at that commit. Raises if one does not render."""
        from gitsync.versions.current import versions_given

        state = self._sources.desired_state
        if any(state.stacks[name].revision != commit for name in stacks):
            stack = state.stacks[stacks[0]].stack
            state = await self._desired_state_at(stack, await self._snapshot(stack, commit))
        return await versions_given(self._renders, state, stacks, update)

    async def edit(
        self, update: UpdateSettings, stacks: Sequence[str], commit: str, wanted: Version
    ) -> dict[str, bytes]:
        """The files to change in that commit so that just these stacks get the version.

        None change if they have it. A GitsyncError says why it cannot be done.
        """
        from gitsync.versions.editing import BranchView, edit_version

        stack = self._sources.desired_state.stacks[stacks[0]].stack
        branch = BranchView(
            await self._snapshot(stack, commit),
            lambda snapshot: self._desired_state_at(stack, snapshot),
            self._renders,
        )
        async with self._editing[min(stacks)]:
            return await edit_version(branch, stacks, update, wanted)

    async def files_read(self, stack: Stack, snapshot: Snapshot) -> Sequence[str]:
        return await self._renders.files_of(await self._sources.at(stack, snapshot), Access.PREVIEW)

    async def promotable(self, update: UpdateSettings) -> Promotion:
        """For an update with `from`: the version that soaked there last, with the evidence."""
        promotion = soaked_version(update, self._engine.status_cache)
        if promotion.version and update.image:
            return await self._unless_tag_moved(update, promotion, promotion.version)
        return promotion

    async def rolled_back(self, update: UpdateSettings, stacks: Sequence[str]) -> set[Version]:
        """Those that these stacks, or the `from` stack, went back from and have not run since."""
        states = self._engine.status_cache.states
        names = [name for name in (*stacks, *sources_of(update, states)) if name in states]
        artifact = artifact_of(update)
        return {v for name in names for v in rolled_back(states[name].versions, artifact)}

    async def stages(self) -> dict[Artifact, list[Stage]]:
        """For each image and chart of `updates`: its stacks, in the order that a version goes."""
        desired = self._sources.desired_state.stacks
        names = [name for name in desired if not desired[name].stack.pull_request]
        states = dict(self._engine.status_cache.states)
        return await asyncio.to_thread(stages, self._engine.config, states, names)

    async def _unless_tag_moved(
        self, update: UpdateSettings, promotion: Promotion, version: Version
    ) -> Promotion:
        """A stack that names only the tag would pull what that stands for now."""
        states, artifact = self._engine.status_cache.states, artifact_of(update)
        runs = (run_in_force(states[n].versions, artifact) for n in targets_of(update, states))
        given = {its for run in runs if run for its in run.versions}
        is_safe = given and all(its.digest or its.tag == version.tag for its in given)
        if is_safe or not (version.tag and version.digest):
            return promotion
        now = await digest_in_registry(self._engine.config, artifact, version.tag)
        if now in ("", version.digest):
            return promotion
        waiting = (
            f"the tag {version.tag} has moved since {update.from_stack} began to run it, "
            f"from {version.digest[:19]} to {now[:19]}. Push a new tag, or pin digests"
        )
        return Promotion(waiting=waiting, unfit=promotion.unfit | {version})

    async def _snapshot(self, stack: Stack, commit: str) -> Snapshot:
        return await self._sources.by_name[stack.repository].snapshot(commit)

    async def _desired_state_at(self, stack: Stack, snapshot: Snapshot) -> DesiredState:
        """Every stack, with this one's branch at that snapshot."""
        config, repository = self._engine.config, stack.repository
        refs = await self._names_of_branch(stack)
        definitions = self._sources.definitions(repository)
        tips = {name: snapshot for name in definitions if ref_of(config, name) in refs}
        return await self._sources.desired_state_with(
            tips, {(repository, r): snapshot for r in refs}
        )

    async def _names_of_branch(self, stack: Stack) -> set[GitRef]:
        """Some stacks may name the default branch, and others leave it out."""
        mirror = self._sources.by_name[stack.repository]
        if not isinstance(mirror, Mirror):
            return {stack.ref}
        branches = self._branches.setdefault(stack.repository, Branches(mirror))
        default = await branches.name_of(GitRef())
        both = {GitRef(), GitRef("branch", default or "")}
        return both if stack.ref in both else {stack.ref}
