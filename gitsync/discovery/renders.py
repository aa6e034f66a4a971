"""Caches each stack's render for as long as all that it read is unchanged."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from gitsync.config.schema import Stack
from gitsync.discovery.desired import DesiredStack
from gitsync.discovery.finishing import FinishedRender, finish
from gitsync.model import limits, secrets
from gitsync.model.cluster import LiveReads
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Access
from gitsync.model.resource import Ref, Rendered, RenderOutput
from gitsync.model.snapshot import Entry, Snapshot
from gitsync.render.expressions import Expressions
from gitsync.render.pipeline import RenderPipeline
from gitsync.system.slots import Slots, in_thread, remote_call

_AT_ONCE = 4
_ENVIRONMENTS_AT_ONCE = 2  # Beside the others, which must not wait for a pull request's.

# Of the live objects that a render read, those that are about to be deleted.
Leaving = Callable[[set[Ref]], Awaitable[frozenset[Ref]]]


class _RecordingSnapshot:
    """A snapshot that notes what is read from it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._listed: set[str] = set()
        self._size = 0
        self.inputs: dict[str, object] = {}
        self.files_read: set[str] = set()
        self.files_found: set[str] = set()  # Also those that a renderer has parsed before.

    @property
    def revision(self) -> str:
        return self._snapshot.revision

    def find(self, path: str) -> Entry | None:
        self._note(path, whole=False)
        return self._snapshot.find(path)

    def children(self, path: str) -> list[str]:
        self._note(path, whole=True)
        self._listed.add(path)
        return self._snapshot.children(path)

    def read(self, path: str) -> bytes:
        self._note(path, whole=True)
        content = self._snapshot.read(path)
        if path not in self.files_read:
            self.files_read.add(path)
            self._size += len(content)
        if self._size > limits.STACK_BYTES:
            limit = limits.STACK_BYTES // limits.MIB
            cause = f"the stack's files are over the limit of {limit} MiB in all"
            raise GitsyncError(cause, where=path, remedy="Split the stack, or use `exclude`.")
        return content

    def _note(self, path: str, *, whole: bool) -> None:
        mark = _entry_at(self._snapshot, path)
        if isinstance(mark, Entry):
            if not mark.is_folder:
                self.files_found.add(path)
            if mark.real_path == path and path.rpartition("/")[0] in self._listed:
                return  # Its folder's id covers it.
            if mark.is_folder and not whole:
                self.inputs.setdefault(path, mark.real_path)
                return
        self.inputs[path] = mark


def _entry_at(snapshot: Snapshot, path: str) -> Entry | tuple[str] | None:
    try:
        return snapshot.find(path)
    except GitsyncError as error:
        return (error.cause,)


def _unchanged(snapshot: Snapshot, path: str, noted: object) -> bool:
    mark = _entry_at(snapshot, path)
    if isinstance(noted, str):  # Only that it is a folder mattered.
        return isinstance(mark, Entry) and mark.is_folder and mark.real_path == noted
    return mark == noted


@asynccontextmanager
async def _held(lock: asyncio.Lock) -> AsyncIterator[None]:
    """Takes a lock whose holder may be waiting for a registry, giving up slots meanwhile."""
    with remote_call():
        await lock.acquire()
    try:
        yield
    finally:
        lock.release()


@dataclass
class _CacheEntry:
    stack: Stack
    snapshot: Snapshot
    inputs: dict[str, object]
    result: FinishedRender | GitsyncError
    reads: LiveReads
    files_read: tuple[str, ...]
    files_found: tuple[str, ...]

    def fits(self, desired: DesiredStack) -> bool:
        """Whether it is a render of this. Blocks, unless the snapshot is the last one checked."""
        snapshot = desired.snapshot
        if snapshot is None or (desired.stack is not self.stack and desired.stack != self.stack):
            return False
        if snapshot is not self.snapshot:
            for path, noted in self.inputs.items():
                if not _unchanged(snapshot, path, noted):
                    return False
            self.snapshot = snapshot
        return True


class RenderCache:
    def __init__(
        self, renderer: RenderPipeline, expressions: Expressions, digest: Callable[[bytes], str]
    ) -> None:
        self._renderer = renderer
        self._expressions = expressions
        self._digest = digest
        self.dropped = 0  # Counts the renders that went out of date with no commit.
        self.on_render: list[Callable[[str], object]] = []  # Of a tip, for applying.
        self._entries: dict[tuple[str, Access, bool], _CacheEntry] = {}
        self._read_in_part: dict[str, dict[str, object]] = {}  # By renders that were cut short.
        self._being_read: dict[tuple[str, Access], dict[str, object]] = {}  # By running renders.
        self._locks: dict[tuple[str, Access], asyncio.Lock] = {}
        self._is_stalled: dict[tuple[str, Access], Callable[[], bool]] = {}
        self._slots = {access: Slots(_AT_ONCE) for access in Access}
        self._environment_slots = Slots(_ENVIRONMENTS_AT_ONCE)

    async def get(
        self, desired: DesiredStack, access: Access, leaving: Leaving | None = None
    ) -> Rendered:
        """The stack's render, from the cache if possible. A folder that is gone renders to nothing.

        What is `leaving` is read as missing, so that a plan shows all that its deletions cause.
        """
        if desired.error:
            raise desired.error.with_traceback(None)
        if desired.missing:
            with limits.budgeted():
                return (
                    await self._finish(desired, RenderOutput([], [], (), {}), {}, None)
                ).rendered
        kept = await self._result(desired, access)
        if leaving and (read := kept.reads.found | kept.reads.hidden):
            kept = await self._result(desired, access, await leaving(read))
        if isinstance(kept.result, GitsyncError):
            raise kept.result.with_traceback(None)
        return kept.result.rendered

    def is_unchanged(self, desired: DesiredStack) -> bool:
        """Whether the agent's last render of this stack still stands. Blocks."""
        kept = self._entries.get((desired.stack.name, Access.APPLY, False))
        return bool(kept and not desired.missing and kept.fits(desired))

    async def reads_the_same(
        self, desired: DesiredStack, other: DesiredStack, access: Access
    ) -> bool:
        """Whether all that `desired` is rendered from is the same in `other`."""
        if desired.missing or other.missing or desired.error or other.error:
            return (desired.missing, str(desired.error)) == (other.missing, str(other.error))
        try:
            kept = await self._result(desired, access)
        except TemporaryError:
            return await asyncio.to_thread(self.reads_the_same_so_far, desired, other)
        copy = replace(kept, snapshot=desired.snapshot or kept.snapshot)
        return await asyncio.to_thread(copy.fits, other)

    def reads_the_same_so_far(self, desired: DesiredStack, other: DesiredStack) -> bool:
        """For a stack that cannot render now: compares all that it is known to read. Blocks."""
        name, ours, theirs = desired.stack.name, desired.snapshot, other.snapshot
        if desired.stack != other.stack or not (ours and theirs):
            return False
        earlier = [kept.inputs for a in Access if (kept := self._entries.get((name, a, False)))]
        running = [self._being_read.get((name, access), {}).copy() for access in Access]
        paths = {desired.stack.settings.path}
        for inputs in (*running, self._read_in_part.get(name, {}), *earlier):
            paths.update(path for path, mark in inputs.items() if not isinstance(mark, str))
        return all(_entry_at(ours, path) == _entry_at(theirs, path) for path in paths)

    async def live_reads(self, desired: DesiredStack, access: Access) -> LiveReads:
        """What its render read outside its repository."""
        if desired.missing or desired.error:
            return LiveReads()
        return (await self._result(desired, access)).reads

    async def inputs_at(self, desired: DesiredStack, snapshot: Snapshot, access: Access) -> object:
        """What another commit has in place of all that the stack is rendered from."""
        if desired.missing or desired.error:
            return await asyncio.to_thread(_entry_at, snapshot, desired.stack.settings.path)
        inputs = (await self._result(desired, access)).inputs
        paths = [path for path, mark in inputs.items() if not isinstance(mark, str)]
        return await asyncio.to_thread(lambda: [_entry_at(snapshot, path) for path in paths])

    async def paths_read(self, desired: DesiredStack, access: Access) -> list[str]:
        """The files and whole folders that it is rendered from."""
        inputs = (await self._result(desired, access)).inputs
        return [
            mark.real_path if isinstance(mark, Entry) else path
            for path, mark in inputs.items()
            if not isinstance(mark, str)
        ]

    async def files_of(self, desired: DesiredStack, access: Access) -> tuple[str, ...]:
        """The files that its render came upon."""
        if desired.missing or desired.error:
            return ()
        return (await self._result(desired, access)).files_found

    def files_seen(self, desired: DesiredStack) -> set[str]:
        """The files that its last renders came upon, failed ones too. It starts no render."""
        entries = (self._entries.get((desired.stack.name, access, False)) for access in Access)
        return {path for kept in entries if kept for path in kept.files_found}

    def last_inputs(self, desired: DesiredStack) -> tuple[set[str], set[str]]:
        """The paths that the agent's last render depended on, and the files that it read.

        A link counts with what it leads to. Without a render, only the stack's folder is known.
        """
        kept = self._entries.get((desired.stack.name, Access.APPLY, False))
        if kept is None or desired.missing or desired.error:
            return {desired.stack.settings.path}, set()
        paths, read = set[str](), set(kept.files_read)
        for path, mark in kept.inputs.items():
            if isinstance(mark, Entry):
                paths |= {path, mark.real_path}
                read |= set() if mark.is_folder else {path, mark.real_path}
            elif not isinstance(mark, str):
                paths.add(path)
        return paths, read

    async def recheck(self, desired: DesiredStack, access: Access) -> None:
        """Drops a render that a change outside git has outdated, and one that failed.

        A failure may have had such a cause too, such as a missing program or key.
        """
        for kept_for in {access, Access.APPLY if access is Access.PREVIEW else access}:
            kept = self._entries.get((desired.stack.name, kept_for, desired.is_earlier))
            if kept and (
                isinstance(kept.result, GitsyncError)
                or await self._renderer.has_moved(desired.stack, kept_for)
            ):
                self._entries.pop((desired.stack.name, kept_for, desired.is_earlier), None)
                self.dropped += 1

    def last_render(self, name: str) -> tuple[Rendered | None, LiveReads]:
        """The agent's last render of the stack, current or not, and what it looked up."""
        kept = self._entries.get((name, Access.APPLY, False))
        if kept is None:
            return None, LiveReads(frozenset())
        return None if isinstance(kept.result, GitsyncError) else kept.result.rendered, kept.reads

    def current_render(self, desired: DesiredStack) -> Rendered | None:
        """The agent's render, if it is known to be of just this snapshot and these settings."""
        kept = self._entries.get((desired.stack.name, Access.APPLY, False))
        if (
            kept is None
            or isinstance(kept.result, GitsyncError)
            or desired.error
            or desired.missing
        ):
            return None
        is_same_stack = kept.stack is desired.stack or kept.stack == desired.stack
        is_current = kept.snapshot is desired.snapshot and is_same_stack
        return kept.result.rendered if is_current else None

    def waits_for_server(self, name: str, access: Access = Access.APPLY) -> bool:
        """Whether a render of the stack is waiting for a slow registry or remote."""
        is_stalled = self._is_stalled.get((name, access))
        return bool(is_stalled and is_stalled())

    def forget(self, name: str) -> None:
        self._read_in_part.pop(name, None)
        for access in Access:
            self._entries.pop((name, access, False), None)
            self._entries.pop((name, access, True), None)
            self._locks.pop((name, access), None)
            self._is_stalled.pop((name, access), None)

    async def _result(
        self, desired: DesiredStack, access: Access, hidden: frozenset[Ref] | None = None
    ) -> _CacheEntry:
        """The cache entry, rendered if need be. Without `hidden`, any valid one will do."""
        name = desired.stack.name
        # A preview has the agent's own rights, so it may use the agent's render. Offline may not.
        if access is Access.PREVIEW and (
            kept := await self._valid_entry(desired, Access.APPLY, hidden)
        ):
            return kept
        async with _held(self._locks.setdefault((name, access), asyncio.Lock())):
            kept = await self._valid_entry(desired, access, hidden)
            if kept is None:
                is_environment = desired.stack.pull_request is not None
                slots = self._environment_slots if is_environment else self._slots[access]
                async with slots.hold() as is_stalled:
                    self._is_stalled[name, access] = is_stalled
                    with secrets.of_stack(name):  # Another stack's pass may be asking.
                        kept = await self._render(desired, access, LiveReads(hidden or frozenset()))
                self._entries[name, access, desired.is_earlier] = kept
                is_current = access is Access.APPLY and not desired.is_earlier
                if is_current and isinstance(kept.result, FinishedRender):
                    for tell in self.on_render:
                        tell(name)
            return kept

    async def _valid_entry(
        self, desired: DesiredStack, access: Access, hidden: frozenset[Ref] | None
    ) -> _CacheEntry | None:
        kept = self._entries.get((desired.stack.name, access, desired.is_earlier))
        if kept is None or hidden not in (None, kept.reads.hidden):
            return None
        if kept.snapshot is desired.snapshot:
            return kept if kept.stack == desired.stack else None
        return kept if await asyncio.to_thread(kept.fits, desired) else None

    async def _render(self, desired: DesiredStack, access: Access, reads: LiveReads) -> _CacheEntry:
        assert desired.snapshot is not None
        recording = _RecordingSnapshot(desired.snapshot)
        result: FinishedRender | GitsyncError
        self._being_read[desired.stack.name, access] = recording.inputs
        try:
            with limits.budgeted():
                output = await self._renderer.render(recording, desired.stack, access, reads)
                last = self._entries.get((desired.stack.name, access, False))
                result = await self._finish(desired, output, recording.inputs, last and last.result)
        except TemporaryError:
            self._read_in_part[desired.stack.name] = recording.inputs
            raise
        except GitsyncError as error:
            result = error
        finally:
            self._being_read.pop((desired.stack.name, access), None)
        files = tuple(recording.files_read), tuple(recording.files_found)
        return _CacheEntry(desired.stack, desired.snapshot, recording.inputs, result, reads, *files)

    async def _finish(
        self,
        desired: DesiredStack,
        output: RenderOutput,
        inputs: dict[str, object],
        earlier: object,
    ) -> FinishedRender:
        usable = earlier if isinstance(earlier, FinishedRender) else None
        expressions = self._expressions
        return await in_thread(finish, desired, output, inputs, usable, expressions, self.digest_of)

    def digest_of(self, data: object) -> str:
        return self._digest(json.dumps(data, sort_keys=True).encode())
