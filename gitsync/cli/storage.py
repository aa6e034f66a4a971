"""`gitsync state` and `gitsync backups`. Their data is secret, so the API never serves it."""

import sys
from contextlib import closing
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from gitsync.agent import opened
from gitsync.cli.output.printing import print_json
from gitsync.cli.process import run_until_signal
from gitsync.config.load import load_config
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.provider import Context
from gitsync.model.wording import did_you_mean, printable
from gitsync.providers.files.backups import list_backups, read_backup
from gitsync.store import backups
from gitsync.store.database import Database
from gitsync.system.state_folder import StateFolder


class Store:
    """Backs up, restores or moves the database. Each method returns the number of stacks."""

    def __init__(self, config: Path) -> None:
        self._config = load_config(config).config
        self._folder = StateFolder(self._config.state)
        self._address = self._config.database.reveal() if self._config.database else None

    def back_up(self, file: Path) -> int:
        if not (self._address or self._folder.database.exists()):
            remedy = "Run this with the agent's gitsync.yaml, or check its `state`."
            raise GitsyncError("there is no database", where=self._folder.database, remedy=remedy)
        with self._opened(self._address) as database:
            return backups.back_up(database, self._folder, self._key, file)

    def restore(self, file: Path) -> int:
        with self._folder.held(), self._opened(self._address) as database:
            return backups.restore(file, database, self._folder, self._key)

    def move(self) -> int:
        folder = self._folder
        if not (self._address and folder.database.exists()):
            cause = "move needs `database` in gitsync.yaml, and SQLite in the state folder"
            raise UsageError(cause)
        with folder.held(), self._opened(None) as old, self._opened(self._address) as new:
            count = backups.move(old, new, folder)
        # Two stores with one identity would each take the other's objects for its own.
        folder.database.replace(folder.database.with_suffix(".moved"))
        return count

    def _opened(self, address: str | None) -> "closing[Database]":
        return closing(Database(self._folder, address, self._key))

    @cached_property
    def _key(self) -> str:
        file = self._folder.key_file
        if not (self._config.key or file.exists()):
            remedy = "Copy the former state folder's `key` there, or set `key` in gitsync.yaml."
            raise GitsyncError("there is no key", where=file, remedy=remedy)
        return self._config.key.reveal() if self._config.key else self._folder.secret(file)


def show_backups(config: Path, target: str, backup: str | None, *, as_json: bool) -> None:
    context = run_until_signal(_context(config, target))
    if backup:
        sys.stdout.buffer.write(read_backup(context, backup)[1])
    elif as_json:
        backups = [
            asdict(backup) | {"taken": backup.taken.isoformat()} for backup in list_backups(context)
        ]
        print_json({"backups": backups})
    else:
        for saved in list_backups(context):
            print(
                printable(
                    f"{saved.id}  {saved.taken:%Y-%m-%d %H:%M:%S}  {saved.mode:04o}  {saved.path}"
                )
            )


async def _context(config: Path, target: str) -> Context:
    loaded = load_config(config)
    names = [
        name
        for name, target_settings in loaded.config.targets.items()
        if target_settings.type == "files"
    ]
    if target not in names:
        raise UsageError(f"no files target is called {target}", remedy=did_you_mean(target, names))
    async with opened(loaded, writes=False) as agent:
        return agent.contexts[target]
