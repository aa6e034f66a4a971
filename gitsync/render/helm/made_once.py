"""Protects what a chart makes only while it is missing, such as a Secret with a first password.

The next render leaves it out. Pruning it would have the one after make it anew, with other values.
"""

import base64
from dataclasses import replace

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.protection import PRUNE
from gitsync.model.resource import Document, Ref, Resource
from gitsync.model.trees import merged
from gitsync.render.helm.program import HelmRun
from gitsync.render.helm.volatile import Sample
from gitsync.render.trees import annotated

_RUNNING = ("Job", "Pod")


async def with_protection(samples: list[Sample], run: HelmRun, values: Document) -> list[Sample]:
    """Asks Helm what it would make on an upgrade, once these resources exist."""
    if run.gateway is None:
        return samples
    missing = [ref for ref, found in run.gateway.answers.items() if found is None]
    made: dict[Ref, Document] = {}
    doubtful = set()
    for sample in samples:
        resource = sample.resource
        if "metadata.name" in sample.volatile or not _lasts(resource):
            continue
        sought = [ref for ref in missing if _is(resource, ref, run.namespace)]
        made |= dict.fromkeys(sought, _as_stored(resource))
        # Helm never deletes a hook that an upgrade lacks.
        if sought or ("helm.sh/hook" in resource.annotations and not run.is_upgrade):
            doubtful.add(resource.ref)
    if not doubtful:
        return samples
    try:
        later = replace(run, is_upgrade=True, gateway=run.gateway.supposing(made))
        gone = doubtful - {resource.ref for resource in await later.resources(values)}
    except TemporaryError:
        raise
    except GitsyncError:
        return samples  # An upgrade would fail too, and so delete nothing.
    return [_protected(sample) if sample.resource.ref in gone else sample for sample in samples]


def _lasts(resource: Resource) -> bool:
    marks = resource.annotations
    is_spent = "hook-succeeded" in marks.get("helm.sh/hook-delete-policy", "")
    return not ("helm.sh/hook" in marks and (is_spent or resource.ref.kind in _RUNNING))


def _is(resource: Resource, ref: Ref, namespace: str) -> bool:
    own = resource.ref
    is_there = ref.namespace in (None, own.namespace or namespace)
    return is_there and (own.group, own.kind, own.name) == (ref.group, ref.kind, ref.name)


def _as_stored(resource: Resource) -> Document:
    texts = resource.body.get("stringData")
    if resource.ref.kind != "Secret" or not isinstance(texts, dict):
        return resource.body
    data = {key: base64.b64encode(str(text).encode()).decode() for key, text in texts.items()}
    return merged(resource.body, {"data": data})


def _protected(sample: Sample) -> Sample:
    body = annotated(sample.resource.body, {PRUNE: "false"})
    return replace(sample, resource=replace(sample.resource, body=body))
