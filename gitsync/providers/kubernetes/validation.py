"""Validates a stack's resources and gives each its key. No message quotes a value."""

import base64
import json
import re
import time
from collections.abc import Sequence
from dataclasses import replace

from gitsync.model.errors import GitsyncError, about, together
from gitsync.model.fields import IDENTITY, FieldPath, format_path, parse_paths
from gitsync.model.provider import Access, Identity, Scope
from gitsync.model.resource import Ref, Resource
from gitsync.providers.kubernetes import kinds, marks
from gitsync.providers.kubernetes.cluster import Cluster
from gitsync.providers.kubernetes.kinds import SECRET, group_kind
from gitsync.providers.kubernetes.redaction import Redactor
from gitsync.providers.kubernetes.settings import NAMESPACE_NAME, KubernetesSettings

_API_VERSION = re.compile(r"([a-z0-9][-a-z0-9.]*/)?[a-z0-9][-a-z0-9]*")


async def identify(
    cluster: Cluster, resources: Sequence[Resource], scope: Scope, access: Access
) -> list[Identity]:
    began = time.monotonic()
    for resource in resources:
        Redactor(resource.ref, resource)  # Remembers its secret values before anything can fail.
    for resource in resources:
        _validate(resource)
    defined = {
        (kind.api_version, kind.name): kind
        for resource in (*scope.upstream, *resources)
        if kinds.group_kind(resource.ref) == kinds.CRD
        for kind in kinds.defined_by(resource.body)
    }
    identities, unserved = [], []
    for resource in resources:
        ref = resource.ref
        kind = defined.get((ref.api_version, ref.kind))
        if kind is None and access is not Access.OFFLINE:
            kind = await cluster.discovery.find(ref, began)
            if kind is None:
                unserved.append(cluster.discovery.not_served(ref, resource.origin))
                continue
        identity = _identity(resource, kind, scope)
        require_allowed(cluster.settings, identity.ref, resource.origin)
        identities.append(identity)
    if unserved:
        raise together(unserved)
    return identities


def require_allowed(settings: KubernetesSettings, ref: Ref, where: object) -> None:
    if not settings.allows(ref):
        raise GitsyncError(
            f"{ref} is outside the target's namespaces ({', '.join(settings.namespaces or ())})",
            where=where,
            remedy="Move it into one of them, or to a stack whose target is not confined.",
        )


def _identity(resource: Resource, kind: kinds.Kind | None, scope: Scope) -> Identity:
    ref, needs = resource.ref, []
    if kind.namespaced if kind else kinds.presumed_namespaced(ref):
        namespace = ref.namespace or scope.namespace
        _check_namespace(resource, namespace)
        ref = replace(ref, namespace=namespace)
        needs.append(kinds.namespace_key(namespace))
    else:
        ref = replace(ref, namespace=None)
    if kind and "." in kind.group:
        needs.append(kind.definition_key)
    return Identity(kinds.key_of(ref), ref, tuple(needs))


def _validate(resource: Resource) -> None:
    with about(resource.ref, resource.origin):
        for section in ("labels", "annotations"):
            _check_strings(resource.metadata.get(section), ("metadata", section))
        _check_names(resource)
        _check_ignored(resource)
        _check_data(resource)
        _check_json(resource)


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


def _check_namespace(resource: Resource, namespace: str) -> None:
    if not NAMESPACE_NAME.fullmatch(namespace):
        remedy = (
            "Use up to 63 lower-case letters, digits and dashes, "
            "in the manifest or in the stack's `namespace`."
        )
        if variable := re.search(r"\$\d", namespace):
            remedy = (
                f"{variable[0]} needs a wildcard in the stack's `path`. Add one, or write the name."
            )
        raise resource.error(f"{namespace!r} is not the name of a namespace", remedy)


def _check_strings(pairs: object, path: FieldPath) -> None:
    if pairs is None:
        return
    if not isinstance(pairs, dict):
        raise GitsyncError(f"{format_path(path)} is not a mapping", remedy="Write key: value.")
    for key, value in pairs.items():
        if not isinstance(value, str | None):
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
            base64.b64decode(re.sub("[\r\n]", "", value or ""), validate=True)
        except ValueError:
            cause = f"{format_path(('data', key))} is not base64"
            raise GitsyncError(cause, remedy="Encode it, or move it to stringData.") from None


def _check_json(resource: Resource) -> None:
    try:
        json.dumps(resource.body, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, TypeError):
        cause = "it holds a value that JSON cannot carry, such as .inf or .nan"
        raise GitsyncError(cause, remedy="Put that value in quotes.") from None
