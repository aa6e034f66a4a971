"""A command's own process: its logs, its remarks and its signals."""

import asyncio
import contextlib
import os
import signal
import sys
from collections.abc import Coroutine
from typing import Any, TypeVar

from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.wording import printable

Result = TypeVar("Result")


def start_logs(default: str, *, as_json: bool = False) -> None:
    from gitsync.system.logs import LEVELS, configure_logs

    level = os.environ.get("GITSYNC_LOG_LEVEL", default).lower()
    if level not in LEVELS:
        raise UsageError(f"GITSYNC_LOG_LEVEL must be one of {', '.join(LEVELS)}")
    configure_logs(level, as_json=as_json)


def remark(text: str) -> None:
    print(printable(text), file=sys.stderr)


def run_until_signal(work: Coroutine[Any, Any, Result]) -> Result:
    """SIGTERM ends it as Ctrl-C does: by cancelling, so that writes under way are finished."""

    async def main() -> Result:
        if task := asyncio.current_task():
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await work

    try:
        return asyncio.run(main())
    except (asyncio.CancelledError, KeyboardInterrupt):
        raise GitsyncError("interrupted", remedy="Run it again to continue.") from None


def until_stopped(work: Coroutine[Any, Any, None]) -> None:
    """For work whose normal end is SIGTERM or Ctrl-C."""

    async def main() -> None:
        task = asyncio.current_task()
        assert task
        for number in (signal.SIGTERM, signal.SIGINT):
            # Once: a second signal must not cut short the writes that are being finished.
            asyncio.get_running_loop().add_signal_handler(
                number, lambda: task.cancelling() or task.cancel()
            )
        with contextlib.suppress(asyncio.CancelledError):
            await work

    asyncio.run(main())
