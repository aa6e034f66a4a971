"""Finds the versions that only Flux's $imagepolicy comment ties to an image.

An operator may turn a bare `version` into an image that no rendered document names.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import NamedTuple
from weakref import WeakKeyDictionary

from gitsync.config.updates import UpdateSettings
from gitsync.discovery.desired import DesiredStack
from gitsync.discovery.renders import RenderCache
from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.snapshot import Snapshot, is_documentation
from gitsync.model.updates import Version
from gitsync.system.slots import in_thread
from gitsync.versions.mentions import mentions, shows
from gitsync.versions.places import editable_text, is_in_folder

_MARKED_TAG = re.compile(
    r"""[^#]*?:[ \t]++["']?(\w[\w.-]{0,127})["']?[ \t]++"""
    r"""#\s*+\{\s*+"\$imagepolicy"\s*+:\s*+"([^":]++:[^":]++):tag"\s*+\}""",
    re.ASCII,
)


class MarkedTag(NamedTuple):
    file: str
    line: int
    policy: str  # NAMESPACE:NAME.
    version: Version


_known: WeakKeyDictionary[Rendered, list[MarkedTag]] = WeakKeyDictionary()


async def marked_tags(
    renders: RenderCache, desired: DesiredStack, rendered: Rendered, update: UpdateSettings
) -> list[MarkedTag]:
    """The tags that are marked with the update's policy and appear in the stack's render.

    It is for a stack that does not name the image. Tags in its own folder override a base's.
    """
    if not update.image or desired.snapshot is None:
        return []
    if (found := _known.get(rendered)) is None:
        files = await renders.files_of(desired, Access.PREVIEW)
        found = _known[rendered] = await in_thread(_shown_tags, desired.snapshot, files, rendered)
    if update.image_policy:
        found = [tag for tag in found if tag.policy == update.image_policy]
    else:
        name = update.image.rpartition("/")[2]
        if any(use.artifact.name.rpartition("/")[2] == name for use in mentions(rendered)):
            return []  # The policy is probably for this other image of the same name.
        found = [tag for tag in found if tag.policy.partition(":")[2] == name]
    return [tag for tag in found if is_in_folder(tag.file, desired.stack)] or found


def _shown_tags(snapshot: Snapshot, files: tuple[str, ...], rendered: Rendered) -> list[MarkedTag]:
    found = list[MarkedTag]()
    for entry in filter(None, map(snapshot.find, files)):
        if not (entry.is_folder or is_documentation(entry.real_path)):
            with contextlib.suppress(GitsyncError), limits.budgeted():
                found += _in_file(snapshot.read(entry.real_path), entry.real_path)
    shown = {tag for tag in {tag.version.tag for tag in found} if shows(rendered, tag)}
    return [tag for tag in found if tag.version.tag in shown]


def _in_file(source: bytes, file: str) -> Iterator[MarkedTag]:
    text = editable_text(source, file)
    lines = re.split(r"\r\n?|\n", text) if "$imagepolicy" in text else ()
    for number, line in enumerate(lines, 1):
        if found := _MARKED_TAG.match(line):
            yield MarkedTag(file, number, found[2], Version(found[1]))
