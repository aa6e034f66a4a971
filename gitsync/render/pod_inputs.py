"""Which environment variables and files a Pod's spec gives to one of its containers."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from gitsync.model.resource import Document

# Given a kind and a name: whether that Secret or ConfigMap may have a value under the key.
HasKey = Callable[[str, str, str], Awaitable[bool]]


@dataclass(frozen=True)
class PodInputs:
    """Each answer is False only where the spec certainly does not supply it."""

    pod: Document
    container: Document
    has_key: HasKey

    async def has_variable(self, name: str) -> bool:
        for variable in reversed(self.container.get("env") or ()):
            if variable.get("name") == name:
                source = variable.get("valueFrom") or {}
                for field, kind in (("secretKeyRef", "Secret"), ("configMapKeyRef", "ConfigMap")):
                    if ref := source.get(field):
                        return await self.has_key(kind, ref.get("name"), ref.get("key"))
                return bool(source or variable.get("value"))
        for source in self.container.get("envFrom") or ():
            prefix = source.get("prefix") or ""
            for field, kind in (("secretRef", "Secret"), ("configMapRef", "ConfigMap")):
                ref = source.get(field) if name.startswith(prefix) else None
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
        for field, kind in (("secret", "Secret"), ("configMap", "ConfigMap")):
            if ref := source.get(field):
                keys = {item.get("path"): item.get("key") for item in ref.get("items") or ()}
                key = keys.get(path) if keys else path
                name = ref.get("secretName") or ref.get("name")
                return key is not None and await self.has_key(kind, name, key)
        return True  # What other volumes hold cannot be seen.
