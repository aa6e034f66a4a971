"""Encrypted JSON files in the target's part of the state folder."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gitsync.model.provider import Context
from gitsync.providers.files.disk import Disk
from gitsync.providers.files.state import FILE, FileState


def write_sealed(context: Context, path: str, value: Any) -> None:
    disk = Disk(context.folder.resolve())
    disk.make_root()
    disk.write(path, FileState(FILE, context.seal(json.dumps(value).encode()), 0o600))


def read_sealed(path: Path, unseal: Callable[[bytes], bytes]) -> Any:
    """None if there is no such file."""
    try:
        return json.loads(unseal(path.read_bytes()))
    except FileNotFoundError:
        return None
