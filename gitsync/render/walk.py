"""The files of a stack's folder."""

import posixpath
from collections.abc import Callable, Iterator, Sequence

from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.model.globs import Globs
from gitsync.model.snapshot import Entry, Snapshot

# Links to folders can multiply a small repository without end.
_MOST_ENTRIES = 10 * limits.RESOURCES_PER_STACK


class StackFolder:
    def __init__(self, snapshot: Snapshot, path: str, exclude: Sequence[str]) -> None:
        self.snapshot = snapshot
        self.path = path
        patterns = [pattern.removeprefix("./").rstrip("/") for pattern in exclude]
        self._from_root = Globs(pattern.lstrip("/") for pattern in patterns if pattern)
        self._from_folder = Globs(p if "/" in p else f"**/{p}" for p in patterns if p)
        self._has_patterns = bool(patterns)

    def relative(self, path: str) -> str:
        return path[len(self.path) :].lstrip("/") if self.path else path

    def names(self) -> list[str]:
        """What is directly in the folder, and not excluded."""
        return [posixpath.basename(path) for path in self._included(self.path)]

    def files(
        self, *, hidden_folders: bool, skip: Callable[[str, bool], bool] | None = None
    ) -> Iterator[tuple[str, Entry]]:
        """Every file below the folder that is not excluded, in the order of their paths.

        `skip` leaves out more. It is given a relative path, and whether that is a folder.
        """
        ahead: list[tuple[str, tuple[str, ...]]] = [(self.path, ())]
        for _ in range(_MOST_ENTRIES):
            if not ahead:
                return
            path, above = ahead.pop()
            entry = self.snapshot.find(path)
            if skip and above and skip(self.relative(path), bool(entry and entry.is_folder)):
                continue
            if entry is None:
                # Skipping it would delete whatever it used to declare.
                raise _bad_link(path, "the link points at nothing")
            if not entry.is_folder:
                yield path, entry
            elif hidden_folders or not above or not posixpath.basename(path).startswith("."):
                if entry.real_path in above:
                    raise _bad_link(path, "the link points at a folder that contains it")
                inside = (*above, entry.real_path)
                ahead += [(child, inside) for child in reversed(self._included(path))]
        raise GitsyncError(
            f"has more than {_MOST_ENTRIES:,} files and folders",
            where=self.path,
            remedy="Split it into several stacks, or use `exclude`.",
        )

    def _included(self, folder: str) -> list[str]:
        paths = [posixpath.join(folder, name) for name in self.snapshot.children(folder)]
        return [path for path in paths if not (self._has_patterns and self._excluded(path))]

    def _excluded(self, path: str) -> bool:
        return self._from_root.match(path) or self._from_folder.match(self.relative(path))


def _bad_link(path: str, cause: str) -> GitsyncError:
    return GitsyncError(cause, where=path, remedy="Fix it, or list it under the stack's `exclude`.")
