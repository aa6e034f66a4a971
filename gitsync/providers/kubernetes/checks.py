"""What can be found wrong with a resource without a server. No message quotes a value."""

import base64
import json
import re

from gitsync.model.errors import GitsyncError
from gitsync.model.fields import IDENTITY, FieldPath, format_path, parse_paths
from gitsync.model.resource import Resource
from gitsync.providers.kubernetes import marks
from gitsync.providers.kubernetes.kinds import SECRET, group_kind
from gitsync.providers.kubernetes.settings import NAMESPACE_NAME

_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*")


def check(resource: Resource) -> None:
    try:
        for section in ("labels", "annotations"):
            _check_strings(resource.metadata.get(section), ("metadata", section))
        _check_names(resource)
        _check_ignored(resource)
        _check_data(resource)
        _check_json(resource)
    except GitsyncError as error:
        cause = f"{resource.ref}: {error.cause}"
        raise GitsyncError(cause, where=resource.origin, remedy=error.remedy) from None


def _check_names(resource: Resource) -> None:
    ref = resource.ref
    if not _API_VERSION.fullmatch(ref.api_version):
        raise GitsyncError("the apiVersion is not valid", remedy="Write it like v1 or apps/v1.")
    if not re.fullmatch(r"[A-Za-z][-A-Za-z0-9]*", ref.kind):
        raise GitsyncError("the kind is not valid", remedy="Write it like ConfigMap.")
    if ref.name in (".", "..") or re.search("[/%]", ref.name) or not ref.name.isprintable():
        raise GitsyncError("the name is not valid", remedy="Use one without /, % or line breaks.")
    if not resource.metadata.get("name") and not marks.HOOKS & resource.annotations.keys():
        raise GitsyncError("only a hook may use generateName", remedy="Give it a metadata.name.")


def check_namespace(resource: Resource, namespace: str) -> None:
    if not NAMESPACE_NAME.fullmatch(namespace):
        raise GitsyncError(
            f"{resource.ref}: {namespace!r} is not the name of a namespace",
            where=resource.origin,
            remedy="Use up to 63 lower-case letters, digits and dashes.",
        )


def _check_strings(pairs: object, path: FieldPath) -> None:
    if pairs is None:
        return
    if not isinstance(pairs, dict):
        raise GitsyncError(f"{format_path(path)} is not a mapping", remedy="Write key: value.")
    for key, value in pairs.items():
        if not isinstance(value, str):
            cause = f"{format_path((*path, key))} is not a string"
            raise GitsyncError(cause, remedy="Put its value in quotes.")


def _check_ignored(resource: Resource) -> None:
    try:
        paths = parse_paths(resource.annotations.get(marks.IGNORE, ""))
    except GitsyncError as error:
        raise GitsyncError(f"in {marks.IGNORE}, {error.cause}", remedy=error.remedy) from None
    for path in paths:
        if any(identity[: len(path)] == path for identity in IDENTITY):
            cause = f"{marks.IGNORE} names {format_path(path)}, which identifies the object"
            raise GitsyncError(cause, remedy="Name the fields that others own.")


def _check_data(resource: Resource) -> None:
    body = resource.body
    if group_kind(resource.ref) != SECRET:
        return
    for section in ("data", "stringData"):
        _check_strings(body.get(section), (section,))
    for key, value in (body.get("data") or {}).items():
        try:
            base64.b64decode(re.sub("[\r\n]", "", value), validate=True)
        except ValueError:
            cause = f"{format_path(('data', key))} is not base64"
            raise GitsyncError(cause, remedy="Encode it, or move it to stringData.") from None


def _check_json(resource: Resource) -> None:
    try:
        json.dumps(resource.body, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        cause = "it holds a value that JSON cannot carry, such as .inf or .nan"
        raise GitsyncError(cause, remedy="Put that value in quotes.") from None
