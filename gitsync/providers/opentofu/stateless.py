"""Decides whether destroying a resource of a module would lose what git cannot bring back."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

from gitsync.model.fields import value_at
from gitsync.model.provider import Context
from gitsync.model.resource import Document
from gitsync.system.name_lists import name_list

_SERVICES = ("kubernetes_service", "kubernetes_service_v1")
_MANIFESTS = ("kubernetes_manifest", "kubectl_manifest")
_BUILT_IN_GROUP = re.compile(r"(apps/|batch/|autoscaling/|policy/|[\w.]+\.k8s\.io/)?v\w+")
_STATELESS_CUSTOM_KINDS = {
    "cert-manager.io": ("Certificate", "Issuer", "ClusterIssuer"),
    "gateway.networking.k8s.io": ("HTTPRoute", "GRPCRoute", "TCPRoute", "TLSRoute"),
    "monitoring.coreos.com": ("ServiceMonitor", "PodMonitor", "PrometheusRule", "Probe"),
    "external-secrets.io": ("ExternalSecret", "SecretStore", "ClusterSecretStore"),
}


def holds_data(kind: str, values: Document, always: Sequence[str], context: Context) -> bool:
    """True for every type that is not known, or said by the target, to be stateless.

    `values` are the resource's in the state, and `always` is the target's `holds_data`.
    """
    if any(fnmatchcase(kind, pattern) for pattern in always):
        return True
    return not (context.is_stateless(kind) or _is_known_stateless(kind, values))


def _is_known_stateless(kind: str, values: Document) -> bool:
    if kind in _SERVICES:  # A load balancer's address does not come back.
        return value_at(values, ("spec", 0, "type")) in ("ClusterIP", "NodePort", "ExternalName")
    if kind in _MANIFESTS:
        return _is_stateless_manifest(values.get("manifest") or values)
    return name_list(__package__, "stateless_types.txt").match(kind)


def _is_stateless_manifest(manifest: Any) -> bool:
    """Judges a built-in kind as the provider's own type for it, such as kubernetes_config_map."""
    version = str(value_at(manifest, ("apiVersion",)) or value_at(manifest, ("api_version",)))
    kind = str(value_at(manifest, ("kind",)))
    if kind in _STATELESS_CUSTOM_KINDS.get(version.partition("/")[0], ()):
        return True
    own_type = "kubernetes" + re.sub(r"[A-Z]", lambda capital: f"_{capital[0].lower()}", kind)
    if not _BUILT_IN_GROUP.fullmatch(version) or own_type in _MANIFESTS:
        return False
    spec = value_at(manifest, ("spec",))
    return _is_known_stateless(own_type, {"spec": [spec and {"type": "ClusterIP"} | spec]})
