"""Which updates a registry's webhook concerns.

Its body only narrows what is listed again. No version is ever taken from it.
"""

import json
import re
from collections.abc import Mapping

from gitsync.config.schema import Config
from gitsync.config.updates import UpdateSettings
from gitsync.config.values import Secret
from gitsync.model import limits
from gitsync.model.images import DOCKER_HUB, DOCKER_HUB_API


def updates_at(config: Config, host: str) -> dict[str, tuple[UpdateSettings, Secret]]:
    """The updates that watch this host, each with the secret of its entry. None without one."""
    host, found = host.lower(), {}
    for name, update in config.updates.items():
        allowed = config.image_hosts if update.image else config.chart_hosts
        if update.host == (DOCKER_HUB_API if host == DOCKER_HUB else host):
            entry = update.host_entry(allowed)
            if entry and (secret := allowed[entry].webhook_secret):
                found[name] = update, secret
    return found


def concerned(updates: Mapping[str, UpdateSettings], body: bytes) -> list[str]:
    """Those whose image or chart the body names, in whatever format. With no body, all."""
    if body.strip() in (b"", b"{}") or len(body) > limits.MIB:
        return list(updates)
    if _tells_only_of_pulls(body):
        return []
    words = set(re.findall(r"[\w.-]+", body.decode(errors="replace").lower()))
    return [n for n, u in updates.items() if u.subject.rpartition("/")[2].lower() in words]


def _tells_only_of_pulls(body: bytes) -> bool:
    """Distribution and Harbor also report pulls, and our own request for a digest is one."""
    try:
        payload = json.loads(body)
        if "events" in payload:
            return all(event["action"] == "pull" for event in payload["events"])
        return payload["type"] in ("PULL_ARTIFACT", "harbor.artifact.pulled")
    except (ValueError, LookupError, TypeError, RecursionError):
        return False
