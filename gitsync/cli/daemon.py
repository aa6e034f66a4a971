"""`gitsync run`."""

import asyncio
import contextlib
import gc
import signal
from collections.abc import Coroutine
from pathlib import Path
from typing import Any

from gitsync.cli.client import start_logs
from gitsync.system.state_folder import config_digest


def run_agent(config: Path, *, json_logs: bool) -> None:
    start_logs("info", as_json=json_logs)
    gc.disable()  # What is imported stays for good, so no collection need ever scan it.
    from gitsync.config.load import load_config
    from gitsync.service import running

    digest, loaded = config_digest(config), load_config(config)
    gc.freeze()
    gc.enable()

    async def serve() -> None:
        async with running(loaded, digest):
            await asyncio.Future()

    until_stopped(serve())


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
