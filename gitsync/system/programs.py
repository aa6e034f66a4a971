"""Runs other programs: never through a shell, always with a time limit."""

import asyncio
import contextlib
import os
import resource
import signal
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gitsync.model.errors import GitsyncError, TemporaryError


@dataclass(frozen=True)
class Finished:
    status: int
    output: bytes
    errors: str


async def run_program(
    argv: Sequence[str],
    *,
    timeout: float,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stdin: bytes = b"",
    memory: int | None = None,
    how_to_get: str = "Install it, or put it on PATH.",
) -> Finished:
    """`env` replaces the environment. A timeout or cancellation kills its children too.

    `memory` caps its heap, in bytes, on Linux.
    """
    pipe = asyncio.subprocess.PIPE
    try:
        process = await asyncio.create_subprocess_exec(
            *argv, stdin=pipe, stdout=pipe, stderr=pipe, env=env, cwd=cwd, start_new_session=True
        )
    except OSError as error:
        why = "not found" if isinstance(error, NotADirectoryError) else error.strerror
        cause = f"cannot run the program {argv[0]}: {why}"
        raise GitsyncError(cause, remedy=how_to_get) from None
    except ValueError:
        cause = f"what {argv[0]} would be given holds a NUL, or is not text"
        raise GitsyncError(cause, remedy="Remove that character.") from None
    if memory and sys.platform == "linux":
        # Not RLIMIT_AS: Go reserves far more addresses than it uses.
        with contextlib.suppress(OSError):  # It has ended, or has a lower cap already.
            resource.prlimit(process.pid, resource.RLIMIT_DATA, (memory, memory))
    try:
        async with asyncio.timeout(timeout):
            output, errors = await process.communicate(stdin)
    except BaseException as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        await process.wait()
        if isinstance(error, TimeoutError):
            raise TemporaryError(f"{argv[0]} did not finish within {timeout:g} s") from None
        raise
    return Finished(await process.wait(), output, errors.decode(errors="replace").strip())
