"""Errors for people: each message names the place, the cause and the remedy."""

from gitsync.model.secrets import mask_message


class GitsyncError(Exception):
    """A failure that the same input will meet again."""

    def __init__(self, cause: str, *, where: object = None, remedy: str = "") -> None:
        super().__init__(cause)
        self.cause = cause
        self.where = where
        self.remedy = remedy

    def __str__(self) -> str:
        text = f"{self.where}: {self.cause}" if self.where else self.cause
        return mask_message(f"{text.rstrip('.')}. {self.remedy}" if self.remedy else text)


class TemporaryError(GitsyncError):
    """A failure that may pass by itself, such as a server that is down."""


class UsageError(GitsyncError):
    """A wrong command or gitsync.yaml: exit status 2."""


class Interrupted(Exception):
    """The pass may write no more: its stack is paused, its lease is lost or the agent is stopping.

    Not a GitsyncError, so that a provider which collects failures lets it through.
    """
