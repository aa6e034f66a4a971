"""Keeps the secret fields of one object out of plans and errors."""

import base64
import contextlib
import re
from collections.abc import Iterable, Iterator
from typing import Any

from gitsync.model import secrets
from gitsync.model.credentials import credentials_of
from gitsync.model.fields import (
    FieldPath,
    by_name,
    format_path,
    parse_path,
    value_at,
)
from gitsync.model.resource import Document, Ref, Resource
from gitsync.model.secrets import MASK
from gitsync.model.trees import scalars
from gitsync.providers.kubernetes.kinds import SECRET, group_kind

# Tools keep a copy of what they applied in an annotation.
_COPY = re.compile("applied|original")
# How Go's parsers quote a part of what they could not read.
_FRAGMENT = re.compile(r"\[\]byte\{[^{}]*\}|(?<=invalid character )'.{1,6}?'")


class Redactor:
    def __init__(self, ref: Ref, resource: Resource | None, earlier: Iterable[str] = ()) -> None:
        """`earlier`: the paths that were secret at the last apply, whose values are still live."""
        self._is_secret = group_kind(ref) == SECRET
        self._declared: list[FieldPath] = []
        self._values: set[str] = set()
        self._documents: list[Document] = []
        if resource:
            self._declared = [by_name(resource.body, parse_path(p)) for p in resource.secret_paths]
        self._paths = [*self._declared, *map(parse_path, earlier)]
        self._paths += [("data",), ("stringData",)] if self._is_secret else []
        if resource:
            self.learn(resource.body)

    @property
    def declared_paths(self) -> list[str]:
        return [format_path(path) for path in self._declared]

    def learn(self, document: Document) -> None:
        """Mask this form's secret values wherever they turn up."""
        self._documents.append(document)
        if not self._paths:
            return
        found = {str(one) for path in self._paths for one in scalars(value_at(document, path))}
        if self._is_secret:
            found |= set(_decoded(document.get("data")))
        for text in found:
            secrets.remember(text)
        self._values |= found

    def shown(self, path: FieldPath, value: Any) -> Any:
        return MASK if value is not None and self._covers(path) else secrets.mask_all(value)

    def scrub(self, message: str) -> str:
        """A server's words without any of the values, however short."""
        found = (found for document in self._documents for found in credentials_of(document))
        values = self._values.union(*(credential.texts for credential in found))
        return secrets.mask_output(_FRAGMENT.sub(MASK, message) if values else message, values)

    def _covers(self, path: FieldPath) -> bool:
        if self._paths and path[:2] == ("metadata", "annotations") and _COPY.search(str(path[-1])):
            return True
        return any(_overlap(path, secret) for secret in self._paths)


def _overlap(path: FieldPath, secret: FieldPath) -> bool:
    """An index may mean any item: lists shift, and a diff may call the item by name."""
    pairs = zip(path, secret, strict=False)
    return all(ours == theirs or isinstance(theirs, int) for ours, theirs in pairs)


def _decoded(data: Any) -> Iterator[str]:
    for text in map(str, scalars(data)):
        with contextlib.suppress(ValueError):
            yield base64.b64decode(text).decode(errors="replace")
