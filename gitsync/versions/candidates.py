"""Lists the places in the stacks' files that may give a version, in the order to try them."""

import contextlib
import posixpath
import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from gitsync.config.schema import Stack
from gitsync.discovery.desired import DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.snapshot import Snapshot, is_documentation
from gitsync.model.versions import Artifact
from gitsync.system.slots import in_thread
from gitsync.versions.chart_locks import dependencies_in
from gitsync.versions.places import Likelihood, Place, Replacement, is_in_folder, places_in

_TRIED_ONE_BY_ONE = 3  # More places that name the image are first tried together.


async def ranked_places(
    renders: RenderCache,
    state: DesiredState,
    names: Iterable[str],
    snapshot: Snapshot,
    replacement: Replacement,
) -> list[Place]:
    """Among equally likely ones, a stack's own folder comes before its bases and its declarers."""
    nearness: dict[str, int] = {}
    for name in names:
        stack = state.stacks[name].stack
        for level, reader in enumerate((name, *reversed(stack.ancestors))):
            desired = state.stacks.get(reader)
            if desired and desired.revision == snapshot.revision:
                for file in await renders.files_of(desired, Access.PREVIEW):
                    is_own = not level and is_in_folder(file, stack)
                    nearness.setdefault(file, 0 if is_own else 1 + level)
        document = stack.child.document if stack.child else stack.document
        if document and document.origin.file in nearness:
            nearness[document.origin.file] = 0
    return await in_thread(_places_in_files, snapshot, nearness, replacement)


def groups_to_try(places: list[Place], stacks: Collection[Stack]) -> Iterator[list[Place]]:
    """Each place alone. Many in the stacks' own folders that name the image first go together.

    A base's place is never in such a group, since it may be edited only if it is needed.
    """
    named = [
        place
        for place in places
        if place.likelihood is Likelihood.NAMED
        and any(is_in_folder(place.file, stack) for stack in stacks)
    ]
    for place in places:
        if len(named) > _TRIED_ONE_BY_ONE and place is named[0]:
            yield named
        yield [place]


def _places_in_files(
    snapshot: Snapshot, nearness: Mapping[str, int], replacement: Replacement
) -> list[Place]:
    entries = ((snapshot.find(file), near) for file, near in nearness.items())
    real = {entry.real_path: near for entry, near in entries if entry and not entry.is_folder}
    submodules, places = _submodules(snapshot), list[Place]()
    for file in real:
        if not (is_documentation(file) or file.startswith(submodules)):
            with contextlib.suppress(GitsyncError), limits.budgeted():
                source = snapshot.read(file)
                if not _is_the_chart_itself(source, file, replacement.artifact):
                    places += places_in(source, file, replacement)
    return sorted(places, key=lambda p: (p.likelihood, real[p.file], p.distance, p.file, p.line))


def _is_the_chart_itself(source: bytes, file: str, artifact: Artifact) -> bool:
    """Another number in a copy of the chart would not make that copy another version."""
    if artifact.kind != "chart" or posixpath.basename(file) != "Chart.yaml":
        return False
    return all(d.get("name") != artifact.name for d in dependencies_in(source, file))


def _submodules(snapshot: Snapshot) -> tuple[str, ...]:
    """The submodules' folders, whose files belong to other repositories."""
    listing = snapshot.read(".gitmodules") if snapshot.find(".gitmodules") else b""
    paths = re.findall(r'(?m)^\s*path\s*=\s*"?(.*?)/?"?\s*$', listing.decode(errors="replace"))
    return tuple(f"{path}/" for path in paths)
