"""Lets whatever works for a bulk pass stand aside for a repair or a small commit."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import NamedTuple


async def _go_on() -> None:
    pass


class Pace(NamedTuple):
    is_urgent: bool = False
    give_way: Callable[[], Awaitable[None]] = _go_on  # Never hold what urgent work needs.


_UNHURRIED = Pace()
pace = ContextVar("pace", default=_UNHURRIED)
