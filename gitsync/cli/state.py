"""`gitsync state`. Each verb says how many stacks it has copied."""

from contextlib import closing
from functools import cached_property
from pathlib import Path

from gitsync.config.load import load_config
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.store import copies
from gitsync.store.database import Database
from gitsync.system.state_folder import StateFolder


class Store:
    def __init__(self, config: Path) -> None:
        self._config = load_config(config).config
        self._folder = StateFolder(self._config.state)
        self._address = self._config.database.reveal() if self._config.database else None

    def back_up(self, file: Path) -> int:
        with self._opened(self._address) as database:
            return copies.back_up(database, self._folder, self._key, file)

    def restore(self, file: Path) -> int:
        with self._folder.held(), self._opened(self._address) as database:
            return copies.restore(file, database, self._folder, self._key)

    def move(self) -> int:
        folder = self._folder
        if not (self._address and folder.database.exists()):
            cause = "move needs `database` in gitsync.yaml, and SQLite in the state folder"
            raise UsageError(cause)
        with folder.held(), self._opened(None) as old, self._opened(self._address) as new:
            count = copies.move(old, new, folder)
        # Two stores with one identity would each take the other's objects for its own.
        folder.database.replace(folder.database.with_suffix(".moved"))
        return count

    def _opened(self, address: str | None) -> "closing[Database]":
        return closing(Database(self._folder, address, self._key))

    @cached_property
    def _key(self) -> str:
        file = self._folder.key_file
        if not (self._config.key or file.exists()):
            remedy = "Put the store's key there, or name it with `key` in gitsync.yaml."
            raise GitsyncError("there is no key", where=file, remedy=remedy)
        return self._config.key.reveal() if self._config.key else self._folder.secret(file)
