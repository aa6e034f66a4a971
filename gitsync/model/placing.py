"""Gives an error the resource and the place that the code which raised it did not know."""

from collections.abc import Iterator
from contextlib import contextmanager

from gitsync.model.errors import GitsyncError, TemporaryError


@contextmanager
def about(subject: object = None, where: object = None) -> Iterator[None]:
    try:
        yield
    except GitsyncError as error:
        kind = TemporaryError if isinstance(error, TemporaryError) else GitsyncError
        cause = f"{subject}: {error.cause}" if subject else error.cause
        raise kind(cause, where=error.where or where, remedy=error.remedy) from None
