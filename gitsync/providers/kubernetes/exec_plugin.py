"""Runs a kubeconfig's credential plugin, such as `aws eks get-token`."""

import base64
import json
import math
import os
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.providers.kubernetes.kubeconfig import Profile
from gitsync.system.programs import run_program

_TIMEOUT = 60
_RENEW_EARLY = 10


@dataclass(frozen=True, repr=False)
class ExecCredential:
    token: str = ""
    certificate: bytes = b""
    key: bytes = b""
    lifetime: float = math.inf


async def run_plugin(profile: Profile) -> ExecCredential:
    plugin, file = profile.user.values["exec"], profile.user.file
    try:
        command = str(plugin["command"])
        arguments = [str(argument) for argument in plugin.get("args") or ()]
        settings = {str(pair["name"]): str(pair["value"]) for pair in plugin.get("env") or ()}
    except (KeyError, TypeError):
        cause = "`exec` needs a command, and a name and value for each of its `env`"
        raise GitsyncError(cause, where=file, remedy="Correct the kubeconfig.") from None
    if plugin.get("interactiveMode") == "Always":
        cause = f"the credential plugin {command} needs a terminal"
        raise GitsyncError(cause, where=file, remedy="Use credentials that need no person.")
    for name, value in settings.items():
        if any(word in name.upper() for word in ("SECRET", "TOKEN", "PASSWORD", "KEY")):
            secrets.remember(value)
    finished = await run_program(
        [str(file.parent / command) if "/" in command else command, *arguments],
        env={**os.environ, **settings, "KUBERNETES_EXEC_INFO": _request(profile, plugin)},
        timeout=_TIMEOUT,
        how_to_get=plugin.get("installHint") or "Install it, or put it on PATH.",
    )
    if finished.status:
        raise TemporaryError(
            f"the credential plugin {command} failed: {finished.errors[-500:] or finished.status}",
            where=file,
            remedy="Check that it works for the user that gitsync runs as.",
        )
    if credential := _parse(finished.output):
        return credential
    cause = f"the credential plugin {command} printed no ExecCredential with a token or certificate"
    raise GitsyncError(cause, where=file, remedy="Check its arguments.")


def _request(profile: Profile, plugin: dict[str, Any]) -> str:
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        cluster = profile.cluster
        passed = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url")
        spec["cluster"] = {key: cluster.values[key] for key in passed if key in cluster.values}
        authority = base64.b64encode(cluster.read("certificate-authority")).decode()
        spec["cluster"]["certificate-authority-data"] = authority
        for extension in cluster.values.get("extensions") or ():
            if extension.get("name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension.get("extension")
    request = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    return json.dumps(request, default=str)


def _parse(output: bytes) -> ExecCredential | None:
    try:
        status = json.loads(output)["status"]
        expiry = status.get("expirationTimestamp")
        expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        credential = ExecCredential(
            (status.get("token") or "").strip(),
            (status.get("clientCertificateData") or "").encode(),
            (status.get("clientKeyData") or "").encode(),
            lifetime=max(expires - time.time() - _RENEW_EARLY, 1),
        )
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    return credential if credential.token or credential.key else None
