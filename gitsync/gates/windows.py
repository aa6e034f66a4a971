"""Release windows and freezes."""

import time
from collections.abc import Sequence
from datetime import datetime
from functools import lru_cache

from gitsync.config.gates import Window
from gitsync.config.values import format_duration
from gitsync.model.plan import Ruling, Verdict
from gitsync.plan.planner import Schedule

_MOST_STEPS = 5000  # Windows can follow each other for ever.


async def window_gate(schedule: Schedule) -> list[Verdict]:
    return window_verdicts(schedule.request.stack.settings.windows, time.time())


def window_verdicts(windows: Sequence[Window], now: float) -> list[Verdict]:
    if not windows or not (closing := _closing(windows, now)):
        return []
    first, opens = closing[0], opens_at(tuple(windows), int(now))
    what = "a freeze" if first.kind == "deny" else "outside the release window"
    why = first.reason or f"{first.cron} for {format_duration(first.duration)}"
    until = f"{datetime.fromtimestamp(opens, first.zone):%a %Y-%m-%d %H:%M %Z}" if opens else ""
    reason = f"{what} ({why}), {f'until {until}' if opens else 'with no end in sight'}"
    return [Verdict(Ruling.WAIT, "window", reason, opens)]


@lru_cache(maxsize=64)
def opens_at(windows: tuple[Window, ...], now: float) -> float | None:
    """The first moment from now on that no freeze covers, and that a window does if any exist."""
    for _ in range(_MOST_STEPS):
        closing = _closing(windows, now)
        if not closing:
            return now
        if closing[0].kind == "deny":
            now = max(
                _start_after(window, now - window.duration) + window.duration for window in closing
            )
        else:
            now = min(_start_after(window, now) for window in closing)
        if now == float("inf"):
            break
    return None


def _closing(windows: Sequence[Window], now: float) -> list[Window]:
    """The freezes in effect, or else the release windows if none of them is."""
    current = [window for window in windows if _start_after(window, now - window.duration) <= now]
    freezes = [window for window in current if window.kind == "deny"]
    return freezes if current else [window for window in windows if window.kind == "allow"]


def _start_after(window: Window, moment: float) -> float:
    from cronsim import CronSim

    # In the hour that a clock repeats, cronsim may give a start that has passed.
    starts = CronSim(window.cron, datetime.fromtimestamp(moment, window.zone))
    return next((at for start in starts if (at := start.timestamp()) > moment), float("inf"))
