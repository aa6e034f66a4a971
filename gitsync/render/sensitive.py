"""Secrets among a render's inputs: those to mask, and those that are still encrypted."""

import base64
import contextlib
from typing import Any

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError
from gitsync.model.trees import scalars

_CIPHERTEXT = "ENC[AES256_GCM,data:"


def remember_secret(document: Any) -> None:
    """Mask a Secret's values from now on. Any other document is left alone."""
    if isinstance(document, dict) and document.get("kind") == "Secret":
        remember_values([document.get("data"), document.get("stringData")])


def remember_values(value: Any) -> None:
    """Mask every value at or below this one, and what it decodes to if it is base64."""
    for text in map(str, scalars(value)):
        secrets.remember_field(text)
        with contextlib.suppress(ValueError):
            secrets.remember_field(base64.b64decode("".join(text.split()), validate=True))


def refuse_encrypted(document: Any, where: object) -> None:
    sops = document.get("sops") if isinstance(document, dict) else None
    if isinstance(sops, dict) and sops.keys() & {"mac", "lastmodified"}:
        raise _encrypted(where)
    if isinstance(document, dict) and document.get("kind") == "Secret":
        values = ascii([document.get("data"), document.get("stringData")])
        refuse_encrypted_text(values.encode(), where)


def refuse_encrypted_text(content: bytes, where: object) -> None:
    if _CIPHERTEXT.encode() in content:
        raise _encrypted(where)


def _encrypted(where: object) -> GitsyncError:
    return GitsyncError(
        "encrypted with SOPS, but not a whole SOPS file in a place where one is decrypted",
        where=where,
        remedy="Ciphertext must not be applied: keep it in a file of its own, as `sops` wrote it.",
    )
