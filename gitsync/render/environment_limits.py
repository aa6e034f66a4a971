"""Refuses what would take a preview beyond its namespace, or beyond the commit that was read."""

import re
from collections.abc import Awaitable, Callable, Iterable

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fields import value_at
from gitsync.model.provider import Access
from gitsync.model.resource import Resource
from gitsync.render.job import Job

# Their controllers apply manifests to any namespace, and delete those again with the resource.
# Flux's do that with the rights of `serviceAccountName` if it is given, and else with their own.
_IMPERSONATING = {
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("fluxcd.controlplane.io", "ResourceSet"),
}
_DEPLOYING = {
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
    ("helm.cattle.io", "HelmChart"),
}
_ACCOUNT = re.compile(r"[a-z0-9][-a-z0-9.]*")


def refuse_other_deployers(resources: Iterable[Resource]) -> None:
    cause = "its controller could write and delete outside the preview's namespace"
    for resource in resources:
        kind = resource.ref.group, resource.ref.kind
        account = value_at(resource.body, ("spec", "serviceAccountName"))
        if kind in _DEPLOYING:
            raise resource.error(cause, "Leave it out of previews.")
        if kind in _IMPERSONATING and not _ACCOUNT.fullmatch(str(account or "")):
            raise resource.error(cause, "Give it a serviceAccountName, or leave it out.")


async def refuse_new_unpinned(job: Job, render: Callable[[Job], Awaitable[object]]) -> None:
    """A stranger could change what such a URL gives, after a writer has read the commit.

    Those that the base branch names too are the writers' own choice.
    """
    stack = job.stack
    if not (stack.pull_request and stack.pull_request.is_strangers and job.reads.unpinned):
        return
    assert stack.base
    access = Access.OFFLINE if job.offline else Access.PREVIEW
    base = Job(stack.base.snapshot, stack, access, job.decryptor, job.cluster, job.shared)
    try:
        await render(base)
    except TemporaryError:
        raise
    except GitsyncError:
        pass  # What it fetched until then still counts.
    if new := job.reads.unpinned - base.reads.unpinned:
        raise GitsyncError(
            f"{min(new)} is new in this pull request, and can change after a writer has read it",
            remedy="Rebase if the base branch has changed it since. Otherwise pin it by a commit "
            "id or a digest, copy it in, or use a writer's branch.",
        )
