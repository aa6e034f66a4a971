"""Encrypts what an import writes, with SOPS."""

import os
import re
from collections.abc import Iterable, Sequence

from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import FieldPath
from gitsync.model.resource import Document
from gitsync.model.writing import to_yaml
from gitsync.system.programs import run_program

_SOPS_SECONDS = 60.0


def check_recipients(recipients: Iterable[str]) -> None:
    # Not quoted: it may be the private key, given by mistake.
    if not all(re.fullmatch(r"age1[a-z0-9]+", recipient) for recipient in recipients):
        raise UsageError("--age takes a public key, which starts with age1")


async def encrypted(
    document: Document, secret: Iterable[FieldPath], recipients: Sequence[str], subject: object
) -> str:
    """The document as YAML, with at least these fields encrypted."""
    # SOPS chooses by key, and then takes all that is below it.
    keys = {
        path[0] if path[0] == "data" else [step for step in path if isinstance(step, str)][-1]
        for path in secret
    }
    pattern = "|".join(sorted(re.escape(str(key)) for key in keys))
    done = await run_program(
        [
            *("sops", "--config", os.devnull, "encrypt", "--age", ",".join(recipients)),
            *("--filename-override", "file", "--input-type", "yaml", "--output-type", "yaml"),
            *("--encrypted-regex", f"^({pattern})$"),
        ],
        timeout=_SOPS_SECONDS,
        # SOPS would add the key services that the environment names.
        env={"PATH": os.environ.get("PATH", "")},
        stdin=to_yaml([document]).encode(),
        how_to_get="Install SOPS (https://getsops.io), and put it on PATH.",
    )
    if done.status:  # Its own words may quote the input.
        raise GitsyncError(f"SOPS could not encrypt {subject}", remedy="Check the key after --age.")
    return done.output.decode()
