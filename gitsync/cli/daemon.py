"""`gitsync run`."""

import asyncio
import gc
from pathlib import Path

from gitsync.cli.process import start_logs, until_stopped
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
