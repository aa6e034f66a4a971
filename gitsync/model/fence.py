"""Lets a provider's client ask, before each request that writes, whether it still may.

One recorded intent can be followed by several requests: retries, or the parts of one change. The
stack may be paused, or its lease lost, between any two.
"""

import contextlib
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar

Check = Callable[[], Awaitable[None]]

_INTENT_COVERS_SECONDS = 0.05

# A list, so that it can be emptied for the tasks that inherit it and outlive the step.
_checks: ContextVar[list[Check] | None] = ContextVar("checks", default=None)
_intended_at = ContextVar("intended_at", default=-math.inf)


@contextlib.contextmanager
def fenced(*checks: Check) -> Iterator[None]:
    """Within it, `confirm_write` runs these checks and no others."""
    current = list(checks)
    token = _checks.set(current)
    try:
        yield
    finally:
        current.clear()
        _checks.reset(token)


def note_intent() -> None:
    """The journal has just made the same check, which does for one write that follows at once."""
    _intended_at.set(time.monotonic())


async def confirm_write() -> None:
    """Await it before each attempt at a write, and let its exceptions through."""
    is_covered = time.monotonic() - _intended_at.get() < _INTENT_COVERS_SECONDS
    _intended_at.set(-math.inf)
    if not is_covered:
        for check in _checks.get() or ():
            await check()
