"""Checks the gitsync.yaml of an agent that manages itself, before it is applied.

With invalid settings the agent cannot start again, and then none is left to apply the fix.
"""

import os
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from gitsync.config.load import Loaded, load_config
from gitsync.config.schema import Stack
from gitsync.config.secret_files import secrets_and_paths
from gitsync.config.values import Secret
from gitsync.model.cluster import Forbidden
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fields import value_at
from gitsync.model.resource import Document, Ref, Resource
from gitsync.model.trees import scalars
from gitsync.system.slots import in_thread

OWN_STACK = "gitsync"  # The name that bootstrap gives it.
_FILE = "gitsync.yaml"
_REFUSAL = "the agent could not start with these settings"

LookUp = Callable[[Ref], Awaitable[Document | None]]
# Given a kind and a name: whether that Secret or ConfigMap may have a value under the key.
HasKey = Callable[[str, str, str], Awaitable[bool]]


@dataclass(frozen=True)
class PodInputs:
    """Tells which variables and files a container gets. False only where that is certain."""

    pod: Document
    container: Document
    has_key: HasKey

    async def has_variable(self, name: str) -> bool:
        for variable in reversed(self.container.get("env") or ()):
            if variable.get("name") == name:
                source = variable.get("valueFrom") or {}
                for section, kind in (("secretKeyRef", "Secret"), ("configMapKeyRef", "ConfigMap")):
                    if ref := source.get(section):
                        return await self.has_key(kind, ref.get("name"), ref.get("key"))
                return bool(source or variable.get("value"))
        for source in self.container.get("envFrom") or ():
            prefix = source.get("prefix") or ""
            for section, kind in (("secretRef", "Secret"), ("configMapRef", "ConfigMap")):
                ref = source.get(section) if name.startswith(prefix) else None
                if ref and await self.has_key(kind, ref.get("name"), name.removeprefix(prefix)):
                    return True
        return False

    async def has_file(self, path: PurePosixPath) -> bool:
        mounts = {
            PurePosixPath(mount.get("mountPath") or "/"): mount
            for mount in self.container.get("volumeMounts") or ()
        }
        folder = next((folder for folder in (path, *path.parents) if folder in mounts), None)
        if folder is None:
            return True  # The image may hold it.
        inside = str(PurePosixPath(mounts[folder].get("subPath") or "", path.relative_to(folder)))
        volumes = {volume.get("name"): volume for volume in self.pod.get("volumes") or ()}
        volume = volumes.get(mounts[folder].get("name"), {})
        for source in (volume.get("projected") or {}).get("sources") or [volume]:
            if await self._supplies(source, inside):
                return True
        return False

    async def _supplies(self, source: Document, path: str) -> bool:
        for section, kind in (("secret", "Secret"), ("configMap", "ConfigMap")):
            if ref := source.get(section):
                keys = {item.get("path"): item.get("key") for item in ref.get("items") or ()}
                key = keys.get(path) if keys else path
                name = ref.get("secretName") or ref.get("name")
                return key is not None and await self.has_key(kind, name, key)
        return True  # What other volumes hold cannot be seen.


async def check_own_settings(
    stack: Stack,
    resources: Sequence[Resource],
    look_up: LookUp | None = None,
    *,
    is_preview: bool = False,
) -> None:
    """Refuses settings that this agent could not start with.

    Another agent's are not judged, since it may be of another version.
    """
    for resource in resources:
        text = value_at(resource.body, ("data", _FILE))
        if not (_is_the_agents(resource, "ConfigMap") and isinstance(text, str)):
            continue
        names_this_stack = re.search(rf'(?m)^    "{re.escape(stack.definition)}": {{', text)
        if stack.name == OWN_STACK or names_this_stack:
            namespace = resource.ref.namespace or stack.settings.namespace
            objects = _DataObjects(resources, namespace, look_up, is_preview)
            await _check(text, _pod_of(resource, objects), objects, stack.settings.path or ".")


@dataclass
class _DataObjects:
    """The Secrets and ConfigMaps of the agent's namespace, as they will be after the commit."""

    declared: Sequence[Resource]
    namespace: str
    look_up: LookUp | None
    is_preview: bool
    live: dict[Ref, Document | None] = field(default_factory=dict)

    async def has_key(self, kind: str, name: str, key: str) -> bool:
        """Whether the object has the key. True also where that cannot be known."""
        for resource in self.declared:
            ref = resource.ref
            if (ref.namespace or self.namespace) != self.namespace:
                continue
            if (ref.kind, ref.name) == (kind, name) and (data := _data_of(resource.body)):
                return bool(data.get(key))
            is_generator = ref.kind != "Secret" and ref.kind.endswith(("Secret", "Certificate"))
            if is_generator and name in scalars(resource.body):
                return True  # Its controller fills the Secret only once this has been applied.
        if self.look_up is None:
            return True
        ref = Ref("v1", kind, self.namespace, name)
        try:
            if ref not in self.live:
                self.live[ref] = await self.look_up(ref)
        except Forbidden:
            return True
        live = self.live[ref]
        # Another stack may bring it with the same commit. The apply waits until it has.
        if self.is_preview and (live is None or _is_managed(live)):
            return True
        return bool(live and _data_of(live).get(key))


def _is_the_agents(resource: Resource, kind: str) -> bool:
    label = value_at(resource.body, ("metadata", "labels", "app.kubernetes.io/name"))
    return (resource.body["kind"], label) == (kind, "gitsync")


def _is_managed(live: Document) -> bool:
    metadata = live.get("metadata") or {}
    marks = [*(metadata.get("labels") or ()), *(metadata.get("annotations") or ())]
    return bool(metadata.get("ownerReferences")) or any(m.startswith("gitsync/") for m in marks)


def _data_of(body: Document) -> Document:
    sections = (body.get(name) for name in ("binaryData", "data", "stringData"))
    return {k: v for section in sections if isinstance(section, dict) for k, v in section.items()}


def _pod_of(settings: Resource, objects: _DataObjects) -> tuple[PodInputs, Path] | None:
    """The container that reads these settings, and where it finds them."""
    for resource in objects.declared:
        if _is_the_agents(resource, "Deployment") and resource.ref.name == settings.ref.name:
            pod = value_at(resource.body, ("spec", "template", "spec")) or {}
            for container in pod.get("containers") or ():
                for variable in container.get("env") or ():
                    if variable.get("name") == "GITSYNC_CONFIG" and variable.get("value"):
                        return PodInputs(pod, container, objects.has_key), Path(variable["value"])
    return None


async def _check(
    text: str, pod: tuple[PodInputs, Path] | None, objects: _DataObjects, where: str
) -> None:
    path = pod[1] if pod else Path(_FILE)
    try:
        loaded = await in_thread(load_config, path, text.encode())
    except GitsyncError as error:
        # Its lines are those of the rendered file, which nobody edits.
        faults = re.sub(rf"(?m)^{re.escape(str(path))}(:\d+)?: ", "", str(error))
        raise GitsyncError(
            f"{_REFUSAL}: {faults}",
            where=where,
            remedy="Fix them under `config`. For a newer version's key, upgrade the image first.",
        ) from None
    if pod and (missing := await _missing(loaded, pod[0])):
        may_yet_come = objects.live and not objects.is_preview
        raise (TemporaryError if may_yet_come else GitsyncError)(
            f"{_REFUSAL}: its Pod would not have {' or '.join(missing)}",
            where=where,
            remedy="Fix the name, or add the key to a Secret of `envSecrets` or `fileSecrets`.",
        )


async def _missing(loaded: Loaded, pod: PodInputs) -> list[str]:
    own = secrets_and_paths(loaded.config.model_copy(update={"state": None}))
    of_targets = secrets_and_paths([target.settings for target in loaded.targets.values()])
    missing = []
    # A target's paths may be folders that it makes.
    for needed in (*own, *(found for found in of_targets if isinstance(found, Secret))):
        variable, file = (needed.env, needed.file) if isinstance(needed, Secret) else (None, needed)
        if variable and not await pod.has_variable(variable):
            missing.append(f"the variable {variable}")
        if file and not await pod.has_file(PurePosixPath(os.path.normpath(file))):
            missing.append(f"the file {file}")
    return list(dict.fromkeys(missing))
