"""The provider for `type: files`."""

import asyncio
import contextlib
import dataclasses
import functools
import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from gitsync.model import secrets
from gitsync.model.change import Key
from gitsync.model.errors import GitsyncError, TemporaryError, about
from gitsync.model.provider import (
    Access,
    Context,
    Desired,
    Identity,
    Journal,
    Listener,
    Record,
    Scope,
    Step,
)
from gitsync.model.resource import Document, Resource
from gitsync.providers.files.commands import CommandRunner
from gitsync.providers.files.describe import as_document
from gitsync.providers.files.disk import Disk
from gitsync.providers.files.importing import FileImporter
from gitsync.providers.files.planner import FilePlanner, no_hooks
from gitsync.providers.files.settings import FilesSettings
from gitsync.providers.files.spec import GROUP, read_path
from gitsync.providers.files.state import DIRECTORY, FILE, FileState, parents
from gitsync.providers.files.transaction import Transaction
from gitsync.providers.files.watcher import Watcher
from gitsync.system.file_lock import locked_folder
from gitsync.system.slots import in_thread

_HOOK_ANNOTATIONS = {"gitsync/hook", "argocd.argoproj.io/hook"}


class FilesProvider:
    Settings = FilesSettings

    def __init__(self, settings: FilesSettings, context: Context) -> None:
        self._settings = settings
        self._context = context
        self._private: dict[Key, bytes] = {}
        self._turn = asyncio.Lock()
        self._watcher: Watcher | None = None

    @functools.cached_property
    def _disk(self) -> Disk:
        return Disk(Path(os.path.realpath(self._settings.root)))

    @functools.cached_property
    def _commands(self) -> CommandRunner:
        return CommandRunner(self._settings.commands, self._disk.root, self._private)

    def serves(self, resource: Resource) -> bool:
        return resource.ref.group == GROUP

    async def locate(self) -> str:
        return str(self._disk.root)

    async def identify(
        self, resources: Sequence[Resource], scope: Scope, access: Access
    ) -> Sequence[Identity]:
        return await in_thread(_identify, resources)

    async def plan(self, desired: Desired, owned: Mapping[Key, Record], access: Access) -> Step:
        keys = [item.key for item in desired.items]
        watcher = self._watcher if access is Access.APPLY else None
        if watcher:
            watcher.forget(desired.remove)
            watcher.track(desired.scope.stack, keys)
        with self._unwatched(keys if watcher else ()):
            planner = await in_thread(FilePlanner, self._disk, self._context, desired, owned)
            try:
                step = await in_thread(planner.plan)
            finally:
                for key, seen in list(planner.seen.items()):
                    if watcher:
                        watcher.expect(key, seen)
        if access is Access.APPLY:
            self._private.update(planner.private)
            self._commands.check_installed([change.key for change in step.changes])
        if watcher and watcher.trouble:
            note = f"Drift is found only at each `interval`: {watcher.trouble}."
            return dataclasses.replace(step, notes=[*step.notes, note])
        return step

    async def apply(self, step: Step, journal: Journal) -> None:
        if not step.changes:
            return
        async with self._turn:
            await in_thread(self._disk.make_root)
            try:
                # Other targets and processes may share the root, and a validation judges all of it.
                async with locked_folder(self._disk.root):
                    transaction = await in_thread(
                        Transaction, self._disk, self._context, self._commands, self._wrote
                    )
                    with self._unwatched([change.key for change in step.changes]):
                        await transaction.run(step.changes, step.payload, journal)
            except OSError as error:
                raise TemporaryError(
                    f"cannot use {error.filename or self._disk.root}: {error.strerror}",
                    remedy="Check its permissions.",
                ) from None

    async def read(self, scope: Scope, record: Record) -> Document | None:
        live = await in_thread(self._disk.inspect_if_reachable, record.key)
        if live and (live.is_private or record.memo.get("secret") or self._is_hidden(record, live)):
            secrets.remember(live.content)  # An expression may carry it anywhere.
        return as_document(record.ref, record.key, live) if live else None

    def _is_hidden(self, record: Record, live: FileState) -> bool:
        """Whether it has content that git lacks, in a folder that not every user may enter."""
        if self._context.digest(live.substance) in record.memo.get("contents", ()):
            return False
        folders = (os.lstat(self._disk.root / folder) for folder in parents(record.key))
        return live.kind == FILE and not all(folder.st_mode & 0o001 for folder in folders)

    async def discover(self, scope: Scope, selectors: Sequence[str]) -> Sequence[Resource]:
        return await in_thread(FileImporter(self._disk, self._context.reserved).run, selectors)

    def watch(self, listener: Listener) -> None:
        self._watcher = Watcher(self._disk, listener)

    async def close(self) -> None:
        if self._watcher:
            await self._watcher.close()

    def _unwatched(self, keys: Collection[Key]) -> contextlib.AbstractContextManager[None]:
        return self._watcher.paused(keys) if self._watcher else contextlib.nullcontext()

    def _wrote(self, key: Key, state: FileState | None) -> None:
        if self._watcher:
            self._watcher.wrote(key, state)


def _identify(resources: Sequence[Resource]) -> list[Identity]:
    paths = [read_path(resource) for resource in resources]
    declared = dict(zip(paths, resources, strict=True))
    identities = []
    for path, resource in zip(paths, resources, strict=True):
        above = parents(path)
        with about(resource.ref, resource.origin):
            if resource.annotations.keys() & _HOOK_ANNOTATIONS:
                raise no_hooks()
            for parent in (declared[folder] for folder in above if folder in declared):
                if parent.ref.kind != DIRECTORY:
                    cause = (
                        f"its path is below {parent.ref} ({parent.origin}), which is not a folder"
                    )
                    raise GitsyncError(cause, remedy="Change one of the two paths.")
        ref = dataclasses.replace(resource.ref, namespace=None)
        identities.append(Identity(path, ref, tuple(above)))
    return identities
