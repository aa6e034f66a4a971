"""The command line. It imports the rest only when a command needs it."""

import atexit
import gc
import io
import sys

from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.wording import printable


def main() -> None:
    # Imports and manifests are many objects that stay: the default would scan them too often.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)  # Nor need they be scanned at the end.
    # httpx would load its own command line, and with it rich and pygments.
    sys.modules["httpx._main"] = None  # type: ignore[assignment]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    from gitsync.cli.commands import app

    try:
        app(prog_name="gitsync")
    except GitsyncError as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, UsageError) else 1)
