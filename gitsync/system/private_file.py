"""Files with secrets in them, for another program to read or write."""

import contextlib
import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_CLOSE_ON_EXEC = 1  # MFD_CLOEXEC.


@contextlib.contextmanager
def private_file(path: Path, content: bytes) -> Iterator[Path]:
    """Makes `path` hold `content` until the block ends.

    On Linux the path is a link to this process's memory, so that neither a snapshot of the disk nor
    a kill leaves the content behind. A program that writes to it must not outlive this process.
    """
    path.unlink(missing_ok=True)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(path.unlink, missing_ok=True)
        if memory := _memory_file(cleanup):
            path.symlink_to(memory)
        else:
            path.touch(0o600)
        path.write_bytes(content)
        yield path


def _memory_file(cleanup: contextlib.ExitStack) -> Path | None:
    """The path of a new file in memory, if there is one that a child process can open."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError, AttributeError):  # An old C library lacks the call.
            descriptors = Path("/proc/self/fd").resolve()
            if descriptors.stat().st_uid == os.geteuid():  # Not so for a privileged executable.
                # Not `os.memfd_create`, which some builds of Python lack, such as conda's.
                descriptor = ctypes.CDLL(None).memfd_create(b"gitsync", _CLOSE_ON_EXEC)
                if descriptor < 0:
                    return None
                cleanup.callback(os.close, descriptor)
                return descriptors / str(descriptor)
    return None
