"""Makes resources of parsed documents: checks their envelopes, and notes their secrets."""

import base64
import contextlib
from collections.abc import Iterator
from typing import Any

from gitsync.model import limits, secrets
from gitsync.model.documents import Parsed, RunTogether
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import value_at
from gitsync.model.resource import Document, Origin, Resource
from gitsync.model.trees import scalars

_NOT_A_RESOURCE = "If the file is not meant to hold resources, list it under the stack's `exclude`."
_MISNAMED = dict.fromkeys(("chart.yaml", "chart.yml"), "Chart.yaml") | dict.fromkeys(
    ("kustomize.yaml", "kustomize.yml", "kustomization.yaml"), "kustomization.yaml"
)
_QUOTE = "Put it in quotes."
_CIPHERTEXT = "ENC[AES256_GCM,data:"


def origin_of(parsed: Parsed, file: str, *, generated: bool = False) -> Origin:
    """A manifest's place, with a warning for each doubt about its YAML that kubectl lets pass.

    A resource that another hides would be deleted, and kubectl never sees gitsync's own kinds.
    """
    items = value_at(parsed.value, ("items",))
    bodies = [parsed.value, *(items if isinstance(items, list) else ())] if parsed.doubts else ()
    is_own = any(
        str(value_at(body, ("apiVersion",))).partition("/")[0].rpartition(".")[2] == "gitsync"
        and body.get("kind") != "HelmRelease"
        for body in bodies
    )
    for doubt in parsed.doubts:
        if is_own or isinstance(doubt, RunTogether):
            raise doubt
    warnings = tuple(map(str, parsed.doubts))
    return Origin(file, parsed.line, parsed.index, generated, warnings=warnings)


def resources_in(value: Any, origin: Origin) -> Iterator[Resource]:
    """One document's resource, or the items of its list."""
    refuse_encrypted(value, origin)
    if not isinstance(value, dict):
        raise GitsyncError(
            "not a resource: it is not a mapping", where=origin, remedy=_NOT_A_RESOURCE
        )
    if not _is_list(value):
        remember_secret(value)
        value = _with_empty_annotations(value)
        _check(value, origin)
        yield Resource(value, origin)
        return
    inherited = {"apiVersion": value.get("apiVersion"), "kind": value["kind"].removesuffix("List")}
    for number, item in enumerate(value["items"] or (), 1):
        if isinstance(item, dict) and not item.keys() & inherited.keys():
            item = inherited | item
        try:
            yield from resources_in(item, origin)
        except GitsyncError as error:
            error.cause = f"item {number} of the list: {error.cause}"
            raise


def check_count(count: int, folder: str) -> None:
    if count > limits.RESOURCES_PER_STACK:
        raise GitsyncError(
            f"more than the limit of {limits.RESOURCES_PER_STACK:,} resources in one stack",
            where=folder,
            remedy="Split it into several stacks.",
        )


def _is_list(document: Document) -> bool:
    kind = document.get("kind")
    if not isinstance(kind, str) or not kind or "items" not in document:
        return False
    items = document["items"]
    if kind.endswith("List"):
        return isinstance(items, list | None)
    # Kubectl would expand a named one too, but with no items it would vanish, and so be deleted.
    return isinstance(items, list) and not value_at(document, ("metadata", "name"))


def _with_empty_annotations(document: Document) -> Document:
    """Makes a null annotation empty text, as kubectl does."""
    annotations = value_at(document, ("metadata", "annotations"))
    if not isinstance(annotations, dict) or None not in annotations.values():
        return document
    texts = {key: "" if text is None else text for key, text in annotations.items()}
    return {**document, "metadata": {**document["metadata"], "annotations": texts}}


def _check(document: Document, origin: Origin) -> None:
    def refuse(cause: str, remedy: str) -> GitsyncError:
        return GitsyncError(cause, where=origin, remedy=remedy)

    if missing := [key for key in ("apiVersion", "kind") if not document.get(key)]:
        cause = f"not a resource: it has no {' and no '.join(missing)}"
        name = origin.file.rpartition("/")[2]
        if (meant := _MISNAMED.get(name.lower(), name)) != name:
            raise refuse(cause, f"Rename the file to {meant}. {_NOT_A_RESOURCE}")
        raise refuse(cause, f"Add what is missing. {_NOT_A_RESOURCE}")
    for key in ("apiVersion", "kind"):
        if not isinstance(document[key], str):
            raise refuse(f"{key} must be text", _QUOTE)
    metadata = document.get("metadata") or {}
    if not isinstance(metadata, dict):
        raise refuse("metadata must be a mapping", "Write it like `metadata: {name: web}`.")
    for key in ("name", "generateName", "namespace"):
        if not isinstance(metadata.get(key), str | None):
            raise refuse(f"metadata.{key} must be text", _QUOTE)
    if not (metadata.get("name") or metadata.get("generateName")):
        cause = f"this {document['kind']} has no metadata.name"
        raise refuse(cause, f"Give it one. {_NOT_A_RESOURCE}")
    annotations = metadata.get("annotations")
    if not isinstance(annotations, dict | None):
        raise refuse("metadata.annotations must be a mapping", "Write `key: value` lines.")
    for key, text in (annotations or {}).items():
        if not isinstance(text, str):
            raise refuse(f"the value of the annotation {key} must be text", _QUOTE)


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
