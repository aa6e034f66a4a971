"""A snapshot over any tree of nodes: the rules for paths and links, in one place."""

import os
from collections.abc import Iterable
from typing import Literal, Protocol

from gitsync.model import limits
from gitsync.model.documents import too_large
from gitsync.model.errors import GitsyncError
from gitsync.model.snapshot import Entry
from gitsync.source.objects import TooLarge

Kind = Literal["file", "executable", "link", "folder"]

_MOST_LINKS = 40
_LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:"


class TreeNode(Protocol):
    @property
    def kind(self) -> Kind: ...

    @property
    def id(self) -> str: ...

    def names(self) -> Iterable[str]: ...

    def child(self, name: str) -> "TreeNode | None": ...

    def read(self) -> bytes:
        """A file's content or a link's text. May raise TooLarge."""


class TreeSnapshot:
    def __init__(self, revision: str, root: TreeNode) -> None:
        self.revision = revision
        self._root = root
        # Each stack's folder is asked for twice a commit, and a shared base by every overlay.
        self._found: dict[str, Entry | None] = {}
        self._listed: dict[str, tuple[str, TreeNode]] = {}  # Their children are asked for next.

    def find(self, path: str) -> Entry | None:
        if path in self._found:
            return self._found[path]
        real_path, node = self._follow(path)
        entry = _entry(real_path, node) if node else None
        # The files of a listed folder are many, and only one stack reads them.
        if (entry and entry.is_folder) or path.rpartition("/")[0] not in self._listed:
            self._found[path] = entry
        return entry

    def children(self, path: str) -> list[str]:
        real_path, node = self._follow(path)
        if node is None or node.kind != "folder":
            raise GitsyncError("no such folder", where=path, remedy="Check the path.")
        self._listed[path] = real_path, node
        names = sorted(node.names())
        if any(
            name in ("", ".", "..") or "/" in name or len(name) > limits.NAME_LENGTH
            for name in names
        ):
            raise GitsyncError(
                "holds a name that no checkout could", where=path, remedy="Run `git fsck`."
            )
        return names

    def read(self, path: str) -> bytes:
        _, node = self._follow(path)
        if node is None or node.kind == "folder":
            cause = "a folder, where a file is needed" if node else "no such file"
            raise GitsyncError(cause, where=path, remedy="Check the path, and commit the file.")
        content = _content(node, path)
        if content.startswith(_LFS_POINTER):
            raise GitsyncError(
                "stored with Git LFS, which is not supported",
                where=path,
                remedy="Commit the file itself, or list it under the stack's `exclude`.",
            )
        return content

    def _follow(self, path: str) -> tuple[str, TreeNode | None]:
        if path.startswith("/"):
            raise _leaves(path, None)
        parent, _, name = path.rpartition("/")
        if parent in self._listed and name not in ("", ".", ".."):
            real_parent, folder = self._listed[parent]
            if (node := folder.child(name)) and node.kind != "link":
                return f"{real_parent}/{name}".lstrip("/"), node
        ahead = path.split("/")[::-1]
        names: list[str] = []
        nodes = [self._root]
        links: list[str] = []
        while ahead:
            name = ahead.pop()
            if nodes[-1].kind != "folder":
                return path, None
            if name == "..":
                if not names:
                    raise _leaves(path, links[-1] if links else None)
                del names[-1], nodes[-1]
            elif name not in ("", "."):
                node = nodes[-1].child(name)
                if node is None:
                    return path, None
                if node.kind == "link":
                    links.append("/".join([*names, name]))
                    ahead += _link_text(node, path, links).split("/")[::-1]
                else:
                    names.append(name)
                    nodes.append(node)
        return "/".join(names), nodes[-1]


def _entry(real_path: str, node: TreeNode) -> Entry:
    executable = node.kind == "executable"
    return Entry(real_path, node.kind == "folder", node.id + "x" * executable, executable)


def _link_text(node: TreeNode, path: str, links: list[str]) -> str:
    if len(links) > _MOST_LINKS:
        raise GitsyncError("a loop of links", where=path, remedy="Point one at a real file.")
    text = os.fsdecode(_content(node, path))
    if text.startswith("/"):
        raise _leaves(path, links[-1])
    return text


def _content(node: TreeNode, path: str) -> bytes:
    try:
        return node.read()
    except TooLarge:
        raise too_large(path) from None


def _leaves(path: str, link: str | None) -> GitsyncError:
    return GitsyncError(
        f"the {'link' if link else 'path'} leaves the repository",
        where=link or path,
        remedy="Use a relative path to something inside it.",
    )
