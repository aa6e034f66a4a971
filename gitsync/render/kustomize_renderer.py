"""Renders a kustomization, with what it takes from outside git: bases, files and charts.

The rest of Helm, and the HTTP client, load only once a kustomization needs them.
"""

import contextlib
import functools

from gitsync.model import limits
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.model.resource import Resource
from gitsync.model.snapshot import Snapshot
from gitsync.render.bases import DownloadedFile, NotDownloaded, NotMounted, WithBases
from gitsync.render.job import Job, Renderer
from gitsync.render.kustomization import KUSTOMIZATION_FILES, KustomizationInputs
from gitsync.render.kustomize import build
from gitsync.render.read_limits import guarded, may_log_in, without_login
from gitsync.system.slots import in_thread, remote_call

_MOST_BASES = 32
_MOST_FILES = 100


async def _render(job: Job) -> list[Resource]:
    inputs = await _gathered(job)
    if not inputs.helm.charts:
        return await build(inputs)
    from gitsync.render.helm.inflation import build_with_charts

    return await build_with_charts(job, inputs)


RENDERER = Renderer(
    "kustomize",
    detect=lambda names: any(name in KUSTOMIZATION_FILES for name in names),
    render=_render,
    programs=("kustomize",),
)


async def _gathered(job: Job) -> KustomizationInputs:
    snapshot, folder = WithBases(job.snapshot), job.stack.settings.path
    while True:
        try:
            return await in_thread(KustomizationInputs, snapshot, folder, job.decryptor)
        except NotDownloaded as missing:
            for url, where in missing.places.items():
                snapshot.downloads[url] = await _downloaded(job, snapshot, url, where)
        except NotMounted as missing:
            try:
                snapshot.mount(missing.remote, await _fetched(job, snapshot, missing))
            except GitsyncError:
                if not await _is_a_file_after_all(job, snapshot, missing):
                    raise


async def _fetched(job: Job, mounted: WithBases, missing: NotMounted) -> Snapshot:
    remote, bases = missing.remote, job.shared.bases.get(job.stack.repository)
    if bases is None or len(mounted.folders) >= _MOST_BASES:
        cause = f"no more remote bases can be fetched (at most {_MOST_BASES})"
        raise GitsyncError(cause, where=missing.where, remedy="Copy it in.")
    is_limited = job.access is Access.PREVIEW and not may_log_in(job.stack, remote.url)
    anonymous = job.offline or is_limited
    fetch = functools.partial(bases.snapshot, remote.url, remote.ref, anonymous=anonymous)
    job.reads.urls.add(remote.url)
    try:
        with remote_call():
            snapshot = await fetch()
    except GitsyncError as error:
        error.cause, error.where = f"a remote base: {error.cause}", missing.where
        if is_limited:
            raise without_login(error) from None
        raise

    if remote.ref != snapshot.revision:
        job.reads.unpinned.add(f"{remote.url} at {remote.ref or 'its default branch'}")

    async def has_moved(_since: float) -> bool:
        return (await fetch()).revision != snapshot.revision

    job.probes.append(has_moved)
    return snapshot if anonymous else guarded(snapshot, remote.url, job.stack, job.reads)


async def _downloaded(job: Job, snapshot: WithBases, url: str, where: object) -> DownloadedFile:
    from gitsync.render.downloads import download

    so_far = [len(file.content) for file in snapshot.downloads.values()]
    if len(so_far) >= _MOST_FILES or sum(so_far) > limits.STACK_BYTES:
        most = f"{_MOST_FILES}, and {limits.STACK_BYTES // limits.MIB} MiB"
        cause = f"no more files can be downloaded (at most {most})"
        raise GitsyncError(cause, where=where, remedy="Split the stack.")
    return await download(job, url, where)


async def _is_a_file_after_all(job: Job, snapshot: WithBases, missing: NotMounted) -> bool:
    """Whether a URL that is no repository's gives manifests. A forge's web page does not."""
    if missing.file_url:
        with contextlib.suppress(GitsyncError):
            file = await _downloaded(job, snapshot, missing.file_url, missing.where)
            documents = await in_thread(parse, file.content, file.url, last_key_wins=True)
            if documents and all(
                isinstance(d.value, dict) and "kind" in d.value for d in documents
            ):
                snapshot.downloads[missing.file_url] = file
    return missing.file_url in snapshot.downloads
