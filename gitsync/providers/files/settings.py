"""The keys of a files target."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator
from wcmatch import glob

from gitsync.config.values import ConfigPath, Duration, Names, Settings

_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.BRACE | glob.FORCEUNIX


def _argv(value: Any) -> Any:
    if not isinstance(value, list) or not value:
        raise ValueError("a command is a list, like [nginx, -t]: no shell reads it")
    return value


def _inside_root(value: Any) -> Any:
    patterns = value if isinstance(value, list) else [value]
    if any(str(pattern).startswith(("/", "..")) for pattern in patterns):
        raise ValueError("write paths from the target's root, like nginx/**")
    return value


Argv = Annotated[list[str], BeforeValidator(_argv)]


class CommandSettings(Settings):
    """What to run when something at or below `paths` changes."""

    paths: Annotated[Names, BeforeValidator(_inside_root)] = Field(["**"], min_length=1)
    check: Argv | None = Field(default=None, alias="validate")  # Pydantic has the name.
    reload: Argv | None = None
    timeout: Duration = 60.0

    @model_validator(mode="after")
    def _does_something(self) -> Self:
        if not (self.check or self.reload):
            raise ValueError("give validate, reload or both")
        return self

    def covers(self, path: str) -> bool:
        bases = [pattern.removeprefix("./").rstrip("/") for pattern in self.paths]
        return glob.globmatch(path, [*bases, *(f"{base}/**" for base in bases)], flags=_FLAGS)


class FilesSettings(Settings):
    root: ConfigPath
    commands: list[CommandSettings] = Field(default_factory=list)
