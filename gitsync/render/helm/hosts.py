"""The hosts that a render may fetch from."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gitsync.config.rendering import ChartHost
from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Access
from gitsync.registry.hosts import Hosts
from gitsync.render.helm.registries import ChartRequest
from gitsync.render.job import Job
from gitsync.render.read_limits import may_log_in, without_login


def allowed_hosts(job: Job) -> Hosts:
    """`chart_hosts`, and the repository's `allowed_hosts`, where no port means any."""
    config = job.shared.config
    repository = config.repositories.get(job.stack.repository)
    names = [host.lower() for host in repository.allowed_hosts] if repository else []
    trusted = {name: ChartHost() for host in names for name in (host, f"{host}:*")}
    return Hosts(trusted | config.chart_hosts, job.offline, job.stack.login_grants)


@contextmanager
def fetching(job: Job, hosts: Hosts, wanted: ChartRequest) -> Iterator[Hosts]:
    """The hosts for one chart or artifact: with no login if the job's caller may not use it."""
    url = f"{wanted.repository.partition('?')[0].rstrip('/')}/{wanted.name}"
    job.reads.urls.add(url)
    if not (wanted.is_oci and wanted.version.startswith("sha256:")):
        job.reads.unpinned.add(url)  # A version can be published again.
    if job.access is not Access.PREVIEW or may_log_in(job.stack, url):
        yield hosts
        return
    try:
        yield replace(hosts, anonymous=True)
    except GitsyncError as error:
        raise without_login(error) from None
