"""Follows the files that gitsync.yaml names: secrets, keys and certificates."""

from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from gitsync.config.load import Loaded
from gitsync.config.values import LAST_GOOD, Secret
from gitsync.model.errors import GitsyncError


class SecretFiles:
    def __init__(self, loaded: Loaded) -> None:
        settings = [loaded.config, *(target.settings for target in loaded.targets.values())]
        found = list(secrets_and_paths(settings))
        self._secrets = {
            item.file: item for item in found if isinstance(item, Secret) and item.file
        }
        # Emptying a token's file is how people shut its holder out.
        self._token_files = {token.token.file for token in loaded.config.tokens}
        self._files = [*self._secrets, *(item for item in found if isinstance(item, Path))]
        self._contents = self._read()

    def have_changed(self) -> bool:
        """Whether any has other content than at the last call."""
        before, self._contents = self._contents, self._read()
        return before != self._contents

    def _read(self) -> list[int]:
        return list(map(_content_hash, self._files))

    def problems(self) -> list[str]:
        """The files that are empty or unreadable. Each leaves its last value in force."""
        found = []
        for file, secret in self._secrets.items():
            try:
                value = secret.as_it_is()
            except GitsyncError as error:
                found.append(f"{error}{' Its last value is still used.' * (file in LAST_GOOD)}")
                continue
            if file not in self._token_files:
                LAST_GOOD[file] = value
        return found

    def forget(self) -> None:
        for file in self._secrets:
            LAST_GOOD.pop(file, None)


def _content_hash(file: Path) -> int:
    try:
        return hash(file.read_bytes()) if file.is_file() else 0
    except OSError:
        return 0


def secrets_and_paths(value: object) -> Iterator[Secret | Path]:
    if isinstance(value, Secret | Path):
        yield value
    elif isinstance(value, BaseModel):
        yield from secrets_and_paths([item for _, item in value])
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from secrets_and_paths(item)
