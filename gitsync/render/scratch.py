"""Private folders for Helm and kustomize, and the limits within which they run there."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from gitsync.model import limits
from gitsync.model.errors import GitsyncError
from gitsync.system.programs import Finished, run_program

TIMEOUT = 120.0
MEMORY = 2048 * limits.MIB
_IN_MEMORY = "/dev/shm"
_ROOM_NEEDED = 48 * limits.MIB


@contextlib.contextmanager
def private_folder(*, for_secrets: bool = False) -> Iterator[Path]:
    """One for secrets is in memory, where the system offers that."""
    in_memory = (
        for_secrets
        and os.access(_IN_MEMORY, os.W_OK)
        and shutil.disk_usage(_IN_MEMORY).free > _ROOM_NEEDED
    )
    with tempfile.TemporaryDirectory(
        prefix="gitsync-", dir=_IN_MEMORY if in_memory else None, ignore_cleanup_errors=True
    ) as name:
        yield Path(name).resolve()


def write_files(root: Path, files: Mapping[str, bytes], where: object) -> None:
    try:
        for path, content in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(content)
    except OSError as error:
        raise GitsyncError(
            f"cannot copy its files to a private folder: {error.strerror}",
            where=where,
            remedy="Check that the temporary folder (TMPDIR) is writable and has room.",
        ) from None


async def run_in(
    home: Path,
    argv: Sequence[str],
    *,
    how_to_get: str,
    env: Mapping[str, str] = {},
    stdin: bytes = b"",
) -> Finished:
    """With no credentials and no other program to start: its input may be a pull request's."""
    name, *arguments = argv
    # Each thread's stack counts as memory.
    bare = {"PATH": os.devnull, "HOME": str(home), "TMPDIR": str(home), "GOMAXPROCS": "8"}
    done = await run_program(
        [shutil.which(name) or name, *arguments],
        timeout=TIMEOUT,
        memory=MEMORY,
        env={**bare, **env},
        cwd=home,
        stdin=stdin,
        how_to_get=how_to_get,
    )
    # Go's runtime does not always survive a refused allocation long enough to name it.
    if done.status == 2 and re.search("(?m)^(fatal error: .*memory|SIGSEGV|SIGABRT)", done.errors):
        cause = f"{name} crashed, most likely at its limit of {MEMORY // limits.MIB} MiB of memory"
        raise GitsyncError(cause, remedy="Look for a runaway loop, or split the stack.")
    return done
