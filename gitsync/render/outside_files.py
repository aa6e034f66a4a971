"""Finds the files of the repository that a module's `fileset` and the like look for."""

import fnmatch
import posixpath
import re
from collections.abc import Iterator

from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.snapshot import Snapshot
from gitsync.render.hcl_paths import Read
from gitsync.render.path_texts import REPOSITORY, UNKNOWN

_MOST_ENTRIES = 10 * limits.RESOURCES_PER_STACK


def files_matching(snapshot: Snapshot, read: Read, own_folder: str) -> Iterator[str]:
    """The files that it may find, and perhaps a few more. None is in the module's own folder."""
    if not f"{read.pattern}/".startswith(f"{REPOSITORY}/"):
        return  # A path on the agent's machine.
    # Alternatives in braces may hold slashes.
    pattern = re.sub(r"\{[^{}]*\}|\*\*/?", UNKNOWN, read.pattern[len(REPOSITORY) + 1 :])
    start, unknown, rest = pattern.partition(UNKNOWN)
    names = start.split("/")[: -1 if unknown else None]
    ahead: list[tuple[str, tuple[str, ...]]] = [("", ())]
    for path, above in ahead:
        entry = None if path == own_folder else snapshot.find(path)
        if entry is None or entry.real_path in above:
            continue
        if not entry.is_folder:
            glob = f"{start}*{rest.replace(UNKNOWN, '*')}".replace("[^", "[!")
            if fnmatch.fnmatchcase(path, glob) if unknown else len(above) == len(names):
                yield path
        elif unknown or len(above) < len(names):
            wanted = names[len(above)] if len(above) < len(names) else "*"
            below = (posixpath.join(path, name) for name in _named(snapshot, path, wanted))
            ahead += [(child, (*above, entry.real_path)) for child in below]
        if len(ahead) > _MOST_ENTRIES:
            raise GitsyncError(f"it searches more than {_MOST_ENTRIES:,} files", where=read.where)


def _named(snapshot: Snapshot, folder: str, glob: str) -> list[str]:
    """A plain name is not looked up in a listing, or any new neighbour would be a change."""
    if not re.search(r"[*?\[]", glob):
        return [glob] if glob else []
    names = snapshot.children(folder)
    pattern = glob.replace("[^", "[!")
    return [name for name in names if name == glob or fnmatch.fnmatchcase(name, pattern)]
