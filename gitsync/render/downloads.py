"""Single files that a kustomization names by their URL. They are fetched without credentials."""

import hashlib

from gitsync.config.rendering import ChartHost
from gitsync.model import limits
from gitsync.model.errors import NotFetched, about
from gitsync.registry.hosts import Download, Hosts, parse_url, shown
from gitsync.render.bases import DownloadedFile
from gitsync.render.helm.hosts import allowed_hosts
from gitsync.render.job import Job
from gitsync.system.slots import remote_call

_REMEDY = "Check the URL. A file that needs a login, or is this large, belongs in a repository."


async def download(job: Job, text: str, where: object) -> DownloadedFile:
    """Fetches a file, and makes the render out of date once its content changes."""
    with about(where=where):
        hosts, url = _hosts(job), parse_url(text)
        if not hosts.lists(url):
            remedy = "If you trust it, add it to the repository's `allowed_hosts`."
            raise NotFetched(f"its host {url.netloc.decode()} is not allowed", remedy=remedy)
        with remote_call():
            reply = await hosts.get(url, Download(limits.MANIFEST_BYTES, remedy=_REMEDY))
    # A query may choose the file, and may hold a signature.
    query = f"?({hashlib.sha256(url.query).hexdigest()[:32]})" if url.query else ""
    job.reads.unpinned.add(shown(url) + query)
    digest, etag = hashlib.sha256(reply.content).hexdigest(), reply.headers.get("ETag")
    again = Download(limits.MANIFEST_BYTES, {"If-None-Match": etag} if etag else {})

    async def has_changed(_since: float) -> bool:
        now = await hosts.get(url, again)
        return now.status != 304 and hashlib.sha256(now.content).hexdigest() != digest

    job.probes.append(has_changed)
    return DownloadedFile(shown(url), digest, reply.content)


def _hosts(job: Job) -> Hosts:
    """Those of charts and of remote bases. With a login, a commit could read any page of a host."""
    allowed = dict(allowed_hosts(job).without_logins().allowed)
    if (bases := job.shared.bases.get(job.stack.repository)) and bases.own_host:
        allowed.setdefault(f"{bases.own_host}:*", ChartHost())
    return Hosts(allowed, anonymous=True)
