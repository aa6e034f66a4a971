"""Reads the manifests of an OCIRepository's artifact."""

import hashlib
import posixpath
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from gitsync.model.children import SourceFolder
from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Resource
from gitsync.model.snapshot import Entry
from gitsync.render.flux.references import Source
from gitsync.render.flux.specs import OCIRepository
from gitsync.render.helm.archives import Files, UnpackBudget, unpack
from gitsync.render.helm.hosts import allowed_hosts, fetching
from gitsync.render.helm.registries import ChartRequest
from gitsync.render.helm.rendering import Stores
from gitsync.render.job import Job
from gitsync.system.slots import in_thread, remote_call


async def built_from_artifact(
    job: Job, source: Source, build: Callable[[Job], Awaitable[list[Resource]]]
) -> list[Resource]:
    """Runs `build` in the source's folder of the artifact. Its registry is in `chart_hosts`."""
    assert source.document
    spec = OCIRepository.of(source.document)
    repository, _, name = spec.url.rpartition("/")
    wanted = ChartRequest(repository, name, spec.ref.digest or spec.ref.semver or spec.ref.tag)
    registries, allowed = job.shared.cache(Stores).registries, allowed_hosts(_of_declarer(job))
    with fetching(job, allowed, wanted) as hosts, remote_call():
        version = await registries.resolve(hosts, wanted, job.began)
        archive = await registries.artifact(
            hosts, replace(wanted, version=version), spec.layer_selector.media_type
        )

    async def has_newer(since: float) -> bool:
        return await registries.resolve(hosts, wanted, since) != version

    job.probes.append(has_newer)
    title = f"{spec.url} {version}"
    files = await in_thread(lambda: unpack(archive, UnpackBudget(), title, has_top_folder=False))
    # It belongs to no repository, so it may name no remote base with the login of one.
    inside = job.in_folder(SourceFolder("", source.path, version, _Artifact(version, files)))
    origin = replace(source.document.origin, generated=True, chart=title, warnings=())
    return [replace(resource, origin=replace(origin)) for resource in await build(inside)]


def _of_declarer(job: Job) -> Job:
    """The artifact is fetched with the logins of whoever names it. Its content gets fewer."""
    child = job.stack.child
    child = child and replace(child, is_foreign=child.has_foreign_declarer)
    return replace(job, stack=replace(job.stack, child=child))


class _Artifact:
    """Unpacked files, as a snapshot."""

    def __init__(self, revision: str, files: Files) -> None:
        self.revision = revision
        self._files = files
        self._folders: dict[str, set[str]] = defaultdict(set, {"": set()})
        for path in files:
            while path:
                path, name = posixpath.split(path)
                self._folders[path].add(name)

    def find(self, path: str) -> Entry | None:
        if path in self._files:
            return Entry(path, False, hashlib.sha256(self._files[path]).hexdigest())
        return Entry(path, True, self.revision) if path in self._folders else None

    def children(self, path: str) -> list[str]:
        return sorted(self._folders.get(path, ()))

    def read(self, path: str) -> bytes:
        if path not in self._files:
            raise GitsyncError(
                "the artifact has no such file", where=path, remedy="Check the path."
            )
        return self._files[path]
