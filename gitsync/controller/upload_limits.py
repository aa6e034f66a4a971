"""Keeps an upload by a token with limited `stacks` from reading what lies outside them.

A plan compares what the files declare with live objects, a chart may look up any, and a document
may name any file in git and any private chart. All that happens with the agent's rights, so without
this, such a token could read a whole cluster, repository or registry by naming it.
"""

import asyncio
import posixpath
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress
from pathlib import PurePosixPath

from gitsync.config.schema import Stack
from gitsync.discovery.desired import DesiredStack, DesiredState
from gitsync.gates.gate import Gatekeeper
from gitsync.model.change import Action
from gitsync.model.children import SourceFolder
from gitsync.model.cluster import LiveReads
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import TargetKey, target_key_of
from gitsync.model.provider import Access, Readable, Record
from gitsync.model.resource import Ref, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.plan.declared import Declared
from gitsync.plan.planner import Schedule
from gitsync.plan.request import PlanRequest
from gitsync.render.kustomization import KUSTOMIZATION_FILES
from gitsync.render.read_limits import PUSH_A_BRANCH
from gitsync.system.slots import Slots

_READS_AT_ONCE = 8
_EXISTS = "it exists outside this token's stacks, so the token may not compare with it"

_Folder = tuple[str, PurePosixPath]  # A repository, and a path in it.


class UploadLimits:
    def __init__(
        self, gatekeeper: Gatekeeper, followed: DesiredState, may_see: Callable[[str], bool]
    ) -> None:
        self._gatekeeper = gatekeeper
        self._planner = gatekeeper.planner
        self._followed = followed
        self._may_see = may_see
        self._reads: dict[str, LiveReads] = {}
        self._refused: dict[str, GitsyncError] = {}  # By the stack that was not allowed to read.
        self._slots = Slots(_READS_AT_ONCE)

    async def learn_lookups(self, names: Iterable[str]) -> None:
        """Renders these stacks as their branch has them, which this replica may not have done."""
        for name in self._followed.stacks.keys() & names:
            with suppress(GitsyncError):
                desired = self._followed.stacks[name]
                self._reads[name] = await self._planner.renders.live_reads(desired, Access.PREVIEW)

    def may_look_up(self, stack: Stack, ref: Ref) -> bool:
        """Whether the stack's branch looks this object up too, or declares it."""
        rendered, reads = self._planner.renders.last_render(stack.name)
        if ref in reads.asked or ref in self._reads.get(stack.name, reads).asked:
            return True
        followed = self._followed.stacks.get(stack.name)
        if followed and followed.stack.child and ref == followed.stack.child.document.ref:
            return True  # A HelmRelease's status has the version that Flux gave its chart.
        return rendered is not None and any(
            (own.ref.group, own.ref.kind, own.ref.name) == (ref.group, ref.kind, ref.name)
            and (own.ref.namespace or rendered.namespace) == ref.namespace
            for own in rendered.resources
        )

    def may_log_in(self, stack: Stack, url: str) -> bool:
        """Whether this stack, or one of the token's, fetches the same on its branch."""
        if not (stack.tool or self._may_see(stack.name)):
            return True  # Nothing of its render is shown.
        return any(url in self._branch_reads(name).urls for name in (stack.name, *self._visible))

    def require_may_read(self, stack: Stack, source: str, path: str) -> None:
        """It may read what it or the token's stacks read on their branches, and its own folders."""
        visible, hidden = self._files
        if (source, path) in visible or (source, path) in self._branch_reads(stack.name).files:
            return
        own = {folder for folder, _ in _sources_of(stack)} | self._base_folders
        # A repository's root is nobody's own: that is the path of a source that only has a `ref`.
        above = ((source, folder) for folder in PurePosixPath(path).parents if folder.name)
        nearest = next((f for f in above if f in own or f in self._folders[1]), None)
        if nearest not in own or (source, path) in hidden:
            self._refuse(stack, f"it reads files of {source} that are outside this token's stacks")

    def require_may_generate(self, root: Stack, application_set: Resource) -> None:
        """Its template could put whatever the generator finds into a stack of the token's."""
        if application_set.body not in self._application_sets:
            ref = application_set.ref
            self._refuse(root, f"{ref} is changed, and its generator reads what was not uploaded")

    def _refuse(self, stack: Stack, cause: str) -> None:
        # Temporary, so that it is not cached: a pull request with the same files may read it.
        self._refused[stack.name] = TemporaryError(cause, remedy=PUSH_A_BRANCH)
        raise self._refused[stack.name]

    def _branch_reads(self, name: str) -> LiveReads:
        return self._reads.get(name) or self._planner.renders.last_render(name)[1]

    @cached_property
    def _files(self) -> tuple[set[tuple[str, str]], set[tuple[str, str]]]:
        """Those that the token's stacks read on their branches, and those that the others read."""
        visible, hidden = set[tuple[str, str]](), set[tuple[str, str]]()
        for name in self._followed.stacks:
            (visible if name in self._visible else hidden).update(self._branch_reads(name).files)
        return visible, hidden

    @cached_property
    def _base_folders(self) -> set[_Folder]:
        """Those of the kustomizations that the token's stacks use, where new files may appear."""
        files = ((source, PurePosixPath(path)) for source, path in self._files[0])
        return {(source, file.parent) for source, file in files if file.name in KUSTOMIZATION_FILES}

    @cached_property
    def _application_sets(self) -> list[object]:
        renders = (self._planner.renders.last_render(name)[0] for name in self._followed.stacks)
        documents = (d for rendered in renders if rendered for d in rendered.tool_documents)
        return [document.body for document in documents if document.ref.kind == "ApplicationSet"]

    def confined(self, desired_state: DesiredState, upload: Snapshot) -> DesiredState:
        """With an error for each of the token's stacks that would show it other files in git."""
        stacks = dict(desired_state.stacks)
        for name, desired in desired_state.stacks.items():
            # What a declarer reads becomes the documents of its children.
            line = (name, *desired.stack.ancestors) if self._may_see(name) else ()
            read = (stacks[member] for member in line if member in stacks)
            unseen = chain.from_iterable(self._unseen_folders(found, upload) for found in read)
            if folder := next(unseen, None):
                cause = f"it reads {folder[1]} from {folder[0]}, outside this token's stacks"
                stacks[name] = replace(desired, error=GitsyncError(cause, remedy=PUSH_A_BRANCH))
            elif error := next(filter(None, map(self._fault_of_declarer, line[1:])), None):
                stacks[name] = replace(desired, error=error)
        return replace(desired_state, stacks=stacks)

    def _fault_of_declarer(self, name: str) -> GitsyncError | None:
        """A hidden stack could hand what it reads, or decrypts, to a child with a visible name."""
        if self._may_see(name) or name in self._declarers:
            return self._refused.get(name)
        cause = "the stack that would declare it is outside this token's stacks"
        return GitsyncError(cause, remedy=PUSH_A_BRANCH)

    @cached_property
    def _declarers(self) -> set[str]:
        """Those of gitsync.yaml, and those that declare a stack of the token's on its branch."""
        stacks = self._followed.stacks
        own = {above for name in self._visible for above in stacks[name].stack.ancestors}
        return own | {name for name, desired in stacks.items() if not desired.stack.parent}

    def _unseen_folders(self, desired: DesiredStack, upload: Snapshot) -> Iterator[_Folder]:
        """Those that are not uploaded, and are a hidden stack's or in a repository new to it."""
        followed = self._followed.stacks.get(desired.stack.name)
        known = dict(_folders_of(followed)) if followed else {}
        for folder, revision in _folders_of(desired):
            if revision in (None, upload.revision) or folder in known:
                continue
            visible, hidden = self._folders
            repository, path = folder
            others = (other for place, other in hidden if place == repository)
            if folder not in visible and (
                all(place != repository for place, _ in visible)
                or any(path.is_relative_to(other) or other.is_relative_to(path) for other in others)
            ):
                yield folder

    @cached_property
    def _visible(self) -> set[str]:
        return set(filter(self._may_see, self._followed.stacks))

    @cached_property
    def _folders(self) -> tuple[set[_Folder], set[_Folder]]:
        """Those of the token's stacks on their branches, and those of the others."""
        visible, hidden = set[_Folder](), set[_Folder]()
        for name, desired in self._followed.stacks.items():
            (visible if name in self._visible else hidden).update(dict(_folders_of(desired)))
        return visible, hidden

    async def plan(self, request: PlanRequest) -> Schedule:
        """The gatekeeper's plan, unless a resource exists that none of the token's stacks has."""
        self._require_visible_outputs(request)
        others = await self._not_its_own(request)
        # Before the plan, since a target's refusal of a dry run may quote the live object.
        found = await asyncio.gather(*(self._exists(request, d) for d in others.values()))
        if existing := next(compress(others.values(), found), None):
            raise existing.error(_EXISTS, PUSH_A_BRANCH)
        schedule = await self._gatekeeper.plan(request)
        plan = schedule.plan
        for change in (*plan.changes, *plan.withheld):  # Some targets find an object only so.
            declared = others.get(target_key_of(change))
            if declared and change.action not in (Action.CREATE, Action.RUN):
                raise declared.error(_EXISTS, PUSH_A_BRANCH)
        return schedule

    def _require_visible_outputs(self, request: PlanRequest) -> None:
        stacks_read = self._planner.declarations.stacks_read
        followed, _ = self._planner.renders.last_render(request.stack.name)
        added = {*stacks_read(request.rendered)} - {*(stacks_read(followed) if followed else ())}
        if not all(map(self._may_see, added)):
            raise GitsyncError("it reads outputs outside this token's stacks", remedy=PUSH_A_BRANCH)

    async def _not_its_own(self, request: PlanRequest) -> dict[TargetKey, Declared]:
        planner, access = self._planner, request.access
        declaration = await planner.declarations.get(
            request.stack, request.rendered, access, request.upstream
        )
        owned = {(row.target, row.record.key) for row in request.rows}
        new = [d for key, d in declaration.by_key.items() if not (key in owned or d.implied)]
        claims = {
            target: await planner.claims_cache.claims(self._followed, target, access)
            for target in {declared.target for declared in new}
        }
        return {
            declared.target_key: declared
            for declared in new
            if not any(map(self._may_see, claims[declared.target].declaring.get(declared.key, ())))
        }

    async def _exists(self, request: PlanRequest, declared: Declared) -> bool:
        provider = self._planner.targets[declared.target]
        if not isinstance(provider, Readable):
            return False
        async with self._slots.hold():
            record = Record(declared.key, declared.ref, confirmed=False)
            return await provider.read(request.scope, record) is not None


def _folders_of(desired: DesiredStack) -> Iterator[tuple[_Folder, str | None]]:
    """Where in git it is rendered from, each with the commit. None if that was not found."""
    for folder, revision in _sources_of(desired.stack):
        yield folder, revision or desired.revision


def _sources_of(stack: Stack) -> Iterator[tuple[_Folder, str]]:
    """The same, with a commit only for a source that is not at the stack's own."""
    own = SourceFolder(stack.repository, stack.settings.path)
    for source in filter(None, stack.child.sources if stack.child else [own]):
        path = PurePosixPath(posixpath.normpath(source.path).lstrip("/"))
        yield (source.repository, path), source.revision
