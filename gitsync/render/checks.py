"""The `Check` documents of a stack's `checks` folders, for folders that cannot hold any."""

from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Resource
from gitsync.render.documents import documents_in
from gitsync.render.job import Job


def with_checks(job: Job, resources: list[Resource]) -> list[Resource]:
    """Blocks. A parent's checks are its own: the stacks that it declares inherit none."""
    known = {resource.origin.file for resource in resources if resource.body["kind"] == "Check"}
    checks: list[Resource] = []
    for folder in () if job.stack.parent else job.stack.settings.checks:
        checks += [o for o in documents_in(job, folder, "checks") if o.origin.file not in known]
        known.update(resource.origin.file for resource in checks)
    for check in checks:
        if (check.ref.api_version, check.ref.kind) != ("gitsync/v1", "Check"):
            remedy = "Correct it, or move it out of the folder of checks."
            cause = f"{check.ref} is not a Check of gitsync/v1"
            raise GitsyncError(cause, where=check.origin, remedy=remedy)
    return [*resources, *checks]
