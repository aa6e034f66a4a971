"""Finds a cluster and a user the way kubectl does."""

import base64
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from gitsync.config.values import Secret
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_LOCAL_KEYS = ("exec", "tokenFile", "client-key", "client-certificate", "certificate-authority")


@dataclass(frozen=True)
class KubeconfigEntry:
    """One named cluster, user or context, and the file that its paths are relative to."""

    values: dict[str, Any] = field(repr=False)
    file: Path

    def text(self, key: str) -> str:
        return str(self.values.get(key) or "")

    def read(self, key: str) -> bytes:
        """The data given inline as `<key>-data`, or else in the file that `key` names."""
        try:
            if inline := self.text(f"{key}-data"):
                return base64.b64decode(inline)
            return (self.file.parent / self.text(key)).read_bytes() if self.text(key) else b""
        except ValueError:
            cause = f"{key}-data is not base64"
        except OSError as error:
            cause = f"cannot read the file that {key} names: {error.strerror}"
        raise GitsyncError(cause, where=self.file, remedy="Correct the kubeconfig.")


@dataclass(frozen=True)
class Profile:
    context: str | None
    cluster: KubeconfigEntry
    user: KubeconfigEntry


def load_profile(kubeconfig: Path | Secret | None, context: str | None) -> Profile:
    if isinstance(kubeconfig, Secret):
        files = [
            kubeconfig.file or Path(f"the kubeconfig in {kubeconfig.output or kubeconfig.env}")
        ]
        configs = [(files[0], _parse(files[0], kubeconfig.reveal()))]
        if kubeconfig.output:
            _refuse_reaching_out(*configs[0])
    else:
        files = [kubeconfig] if kubeconfig else [file for file in _usual_files() if file.exists()]
        configs = [(file, _parse(file)) for file in files]
    contexts = _entries(configs, "context")
    if not contexts and not kubeconfig and not context:
        return _in_cluster()
    where = os.pathsep.join(map(str, files))
    current = (str(c["current-context"]) for _, c in configs if c.get("current-context"))
    name = context or next(current, None)
    if name is None or name not in contexts:
        raise GitsyncError(
            f"there is no context {name!r}" if name else "no context is current",
            where=where,
            remedy=f"Set the target's `context` to one of: {', '.join(contexts) or '(none)'}.",
        )

    def part(section: str) -> KubeconfigEntry:
        wanted = contexts[name].text(section)
        if found := _entries(configs, section).get(wanted):
            return found
        if section == "user" and not wanted:
            return KubeconfigEntry({}, contexts[name].file)
        cause = f"the context {name!r} names the {section} {wanted!r}, which is not defined"
        raise GitsyncError(cause, where=where, remedy="Correct the kubeconfig.")

    profile = Profile(name, part("cluster"), part("user"))
    for key in ("token", "password", "client-key-data"):
        secrets.remember(profile.user.text(key))
    return profile


def _usual_files() -> list[Path]:
    listed = os.environ.get("KUBECONFIG", "").split(os.pathsep)
    home = Path(os.path.expanduser("~/.kube/config"))  # noqa: PTH111 (Path's raises)
    return [Path(name).absolute() for name in listed if name] or [home]


def _refuse_reaching_out(file: Path, config: dict[str, Any]) -> None:
    """Refuses a kubeconfig from a stack's output that would run a program or read a file."""
    for section in ("cluster", "user"):
        for entry in _entries([(file, config)], section).values():
            if used := [key for key in _LOCAL_KEYS if entry.values.get(key)]:
                raise GitsyncError(
                    f"a kubeconfig from an output may not use `{used[0]}`",
                    where=file,
                    remedy="Put a token, or certificates as `…-data`, into the kubeconfig itself.",
                )


def _parse(file: Path, content: str | None = None) -> dict[str, Any]:
    try:
        config = yaml.safe_load(content or file.read_bytes()) or {}
    except OSError as error:
        cause = f"cannot read this kubeconfig: {error.strerror}"
        raise GitsyncError(
            cause, where=file, remedy="Check the path and its permissions."
        ) from None
    except (yaml.YAMLError, ValueError) as error:
        # The parser's own words would quote the line, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        where = f"{file}:{mark.line + 1}" if mark else file
        raise GitsyncError("not valid YAML", where=where, remedy="Correct it.") from None
    if not isinstance(config, dict):
        raise GitsyncError("not a kubeconfig", where=file, remedy="Check the path.")
    return config


def _entries(
    configs: list[tuple[Path, dict[str, Any]]], section: str
) -> dict[str, KubeconfigEntry]:
    """The entries of one section, by name. The first file to use a name wins."""
    found: dict[str, KubeconfigEntry] = {}
    for file, config in configs:
        listed = config.get(f"{section}s")
        for entry in listed if isinstance(listed, list) else ():
            if isinstance(entry, dict) and isinstance(values := entry.get(section) or {}, dict):
                found.setdefault(str(entry.get("name")), KubeconfigEntry(values, file))
    return found


def _in_cluster() -> Profile:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise GitsyncError(
            "found no kubeconfig, and gitsync is not running in a cluster",
            remedy="Set the target's `kubeconfig`, or KUBECONFIG.",
        )
    host = f"[{host}]" if ":" in host else host
    server = f"https://{host}:{os.environ.get('KUBERNETES_SERVICE_PORT', '443')}"
    token = SERVICE_ACCOUNT / "token"
    cluster = KubeconfigEntry({"server": server, "certificate-authority": "ca.crt"}, token)
    return Profile(None, cluster, KubeconfigEntry({"tokenFile": token.name}, token))
