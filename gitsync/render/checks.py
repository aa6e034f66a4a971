"""The `Check` documents of a stack's `checks` folders, for folders that cannot hold any."""

from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Resource
from gitsync.render.documents import documents_in
from gitsync.render.job import Job


def with_checks(job: Job, resources: list[Resource]) -> list[Resource]:
    """Blocks. A parent's checks are its own: the stacks that it declares inherit none."""
    known = {one.origin.file for one in resources if one.body["kind"] == "Check"}
    checks: list[Resource] = []
    for folder in () if job.stack.parent else job.stack.settings.checks:
        checks += [o for o in documents_in(job, folder, "checks") if o.origin.file not in known]
        known.update(one.origin.file for one in checks)
    for one in checks:
        if (one.ref.api_version, one.ref.kind) != ("gitsync/v1", "Check"):
            remedy = "Correct it, or move it out of the folder of checks."
            cause = f"{one.ref} is not a Check of gitsync/v1"
            raise GitsyncError(cause, where=one.origin, remedy=remedy)
    return [*resources, *checks]
