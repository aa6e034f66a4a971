"""Checks the gitsync.yaml of an agent that manages itself, before it is applied.

With invalid settings the agent cannot start again, and then none is left to apply the fix.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from gitsync.config.load import load_config
from gitsync.config.schema import Stack
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import value_at
from gitsync.model.resource import Resource

OWN_STACK = "gitsync"  # The name that bootstrap gives it.
_FILE = "gitsync.yaml"


def check_own_settings(stack: Stack, resources: Sequence[Resource]) -> None:
    """Another agent's settings are not judged: it may be of another version."""
    for resource in resources:
        text = value_at(resource.body, ("data", _FILE))
        label = value_at(resource.body, ("metadata", "labels", "app.kubernetes.io/name"))
        if (resource.body["kind"], label) != ("ConfigMap", "gitsync") or not isinstance(text, str):
            continue
        names_this_stack = re.search(rf'(?m)^    "{re.escape(stack.definition)}": {{', text)
        if stack.name == OWN_STACK or names_this_stack:
            _check(text, stack.settings.path or ".")


def _check(text: str, where: str) -> None:
    try:
        load_config(Path(_FILE), text.encode())
    except GitsyncError as error:
        # Its lines are those of the rendered file, which nobody edits.
        faults = re.sub(rf"(?m)^{re.escape(_FILE)}(:\d+)?: ", "", str(error))
        raise GitsyncError(
            f"the agent could not start with these settings: {faults}",
            where=where,
            remedy="Mend them under `config`. For a newer version's key, upgrade the image first.",
        ) from None
