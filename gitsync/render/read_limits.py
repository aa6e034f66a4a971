"""What a preview's render may read with the agent's rights, when its caller has fewer."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Protocol

from gitsync.config.schema import Stack
from gitsync.model.cluster import LiveReads
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.resource import Ref, Resource
from gitsync.model.snapshot import WORKING_TREE, Entry, Snapshot

PUSH_A_BRANCH = "Push a branch, and use --ref or open a pull request."


class ReadLimits(Protocol):
    def may_look_up(self, stack: Stack, ref: Ref) -> bool: ...

    def may_log_in(self, stack: Stack, url: str) -> bool:
        """Whether a remote base, a chart or an artifact may be fetched with the agent's login."""

    def require_may_read(self, stack: Stack, source: str, path: str) -> None:
        """For a file in git. `source` is its repository's name, or a remote base's URL."""

    def require_may_generate(self, root: Stack, application_set: Resource) -> None:
        """For one whose generator reads a commit."""


_limits: ContextVar[ReadLimits | None] = ContextVar("read_limits", default=None)


@contextmanager
def limited_reads(limits: ReadLimits | None) -> Iterator[None]:
    """For the previews that are rendered within this block."""
    token = _limits.set(limits)
    try:
        yield
    finally:
        _limits.reset(token)


def require_may_look_up(stack: Stack, ref: Ref) -> None:
    if (limits := _limits.get()) and not limits.may_look_up(stack, ref):
        # Temporary, so that it is not cached: a pull request with the same files may read it.
        cause = f"it reads {ref}, which is outside this token's stacks"
        raise TemporaryError(cause, remedy=PUSH_A_BRANCH)


def require_may_generate(root: Stack, application_set: Resource, read: Snapshot) -> None:
    if (limits := _limits.get()) and read.revision != WORKING_TREE:
        limits.require_may_generate(root, application_set)


def may_log_in(stack: Stack, url: str) -> bool:
    limits = _limits.get()
    return limits is None or limits.may_log_in(stack, url)


def without_login(error: GitsyncError) -> TemporaryError:
    """Temporary, so that it is not cached for a pull request that may log in."""
    cause = f"{error.cause}. It is new to this token's stacks, so no login was sent"
    return TemporaryError(cause, where=error.where, remedy=PUSH_A_BRANCH)


def guarded(snapshot: Snapshot, source: str, stack: Stack, reads: LiveReads) -> Snapshot:
    """A commit that files have chosen. What is read from it is noted, and held to the limits."""
    if snapshot.revision == WORKING_TREE:
        return snapshot
    return _Guarded(snapshot, source, stack, reads)


class _Guarded:
    def __init__(self, snapshot: Snapshot, source: str, stack: Stack, reads: LiveReads) -> None:
        self.revision = snapshot.revision
        self._snapshot, self._source, self._stack, self._reads = snapshot, source, stack, reads
        self._limits = _limits.get()

    def find(self, path: str) -> Entry | None:
        """To find a file counts as reading it, since a renderer may know its content by its id."""
        entry = self._snapshot.find(path)
        if entry and not entry.is_folder:
            if self._limits:
                self._limits.require_may_read(self._stack, self._source, entry.real_path)
            self._reads.files.add((self._source, entry.real_path))
        return entry

    def children(self, path: str) -> list[str]:
        return self._snapshot.children(path)

    def read(self, path: str) -> bytes:
        self.find(path)
        return self._snapshot.read(path)
