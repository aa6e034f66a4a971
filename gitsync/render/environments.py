"""What a preview environment's render gains and loses: its own Namespace, and no rules."""

from dataclasses import replace

from gitsync.model.environments import NAMESPACE_LABEL
from gitsync.model.errors import GitsyncError
from gitsync.model.protection import PROTECTIONS
from gitsync.model.resource import Document, Origin, Resource
from gitsync.render.documents import with_checks
from gitsync.render.job import Job
from gitsync.render.tool_documents import Separated

_POD_SECURITY = "pod-security.kubernetes.io/enforce"
# These would keep the Namespace, have it deleted and made again as a hook, or choose an older
# version of pod security, which lacks the later rules.
_LEFT_OUT = (
    "gitsync/",
    "helm.sh/",
    "argocd.argoproj.io/",
    *PROTECTIONS,
    f"{_POD_SECURITY}-version",
)


def environment_resources(job: Job, parts: Separated) -> list[Resource]:
    """Its checks are those of the base branch, as a check may use the agent's logins. Blocks."""
    stack, resources, declared = job.stack, list[Resource](), list[Resource]()
    assert stack.base
    for resource in (*parts.documents, *parts.resources):
        kind = resource.ref.api_version, resource.ref.kind
        if parts.documents or kind == ("gitsync/v1", "Stack"):
            raise resource.error("a preview may not declare stacks", "Leave it out of previews.")
        if kind == ("gitsync/v1", "Check"):
            job.notes.append(f"{resource.ref}: a preview runs only the base branch's `checks`")
        elif kind == ("v1", "Namespace") and resource.ref.name == stack.settings.namespace:
            declared.append(resource)
        else:
            resources.append(resource)
    if stack.settings.mode == "observe":  # The other tool has made it.
        resources += declared
    elif resources or job.awaited_values:
        resources.append(_namespace(job, declared))
    else:  # An empty stack is in sync and healthy, so its status would link to nothing.
        where, remedy = stack.settings.path or ".", "Add some, or remove the label."
        raise GitsyncError("it has no resources", where=where, remedy=remedy)
    return with_checks(replace(job, snapshot=stack.base.snapshot), resources)


def _namespace(job: Job, declared: list[Resource]) -> Resource:
    """With the labels and annotations that git gives it. Unlike `create_namespace`, it is owned."""
    assert job.stack.pull_request
    parts: dict[str, Document] = {"labels": {}, "annotations": {}}
    for resource in declared:
        for part, pairs in parts.items():
            given = resource.metadata.get(part) or {}
            if not isinstance(given, dict):
                raise resource.error(f"its {part} are not a map", "Write them as `key: value`.")
            pairs |= {
                key: text for key, text in given.items() if not str(key).startswith(_LEFT_OUT)
            }
        if parts["labels"].get(_POD_SECURITY, "baseline") not in ("baseline", "restricted"):
            remedy = f"Remove {_POD_SECURITY}, or set it to baseline or restricted."
            raise resource.error("a preview may not turn off pod security", remedy)
    parts["labels"][NAMESPACE_LABEL] = str(job.stack.pull_request.number)
    metadata = {"name": job.stack.settings.namespace, **{k: v for k, v in parts.items() if v}}
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    if declared:
        secret_paths = tuple(path for resource in declared for path in resource.secret_paths)
        origin = Origin(declared[0].origin.file, declared[0].origin.line)
        return Resource(body, origin, secret_paths=secret_paths)
    return Resource(body, Origin("pull_requests", generated=True))
