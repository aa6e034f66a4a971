"""Runs Helm as often as it takes to know which fields are random and which are secret."""

import base64
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fields import parse_path, value_at
from gitsync.model.protection import PRUNE
from gitsync.model.resource import Document, Ref, Resource
from gitsync.model.trees import mapped, merged
from gitsync.render.helm.gateway import secrets_in
from gitsync.render.helm.key_order import with_sorted_keys
from gitsync.render.helm.program import HelmFailed, HelmRun
from gitsync.render.helm.release import HelmRelease
from gitsync.render.helm.values import Values
from gitsync.render.helm.volatile import Sample, places, samples_of
from gitsync.render.tracing import traced
from gitsync.render.trees import annotated
from gitsync.system.slots import in_thread

_PLACE = re.compile(r"[\w./-]+\.(?:ya?ml|tpl|txt|json)(?::\d+){0,2}")
# Two renders may well agree on these.
_FEW_CHOICES = rb"rand(?:Int|(?:Alpha|AlphaNum|Ascii|Numeric) [12])\b"
_RENDERS_OF_FEW_CHOICES = 8
_RUNNING = ("Job", "Pod")


Selection = Callable[[Sequence[Resource], HelmRelease], list[Resource]]


def plain_runs(resources: Sequence[Resource], _release: HelmRelease) -> list[Resource]:
    """The Jobs, and the Pods that end, that are no hooks."""

    def ends(resource: Resource) -> bool:
        policy = value_at(resource.body, ("spec", "restartPolicy")) or "Always"
        return resource.ref.kind == "Job" or (resource.ref.kind == "Pod" and policy != "Always")

    return [r for r in resources if ends(r) and "helm.sh/hook" not in r.annotations]


async def take_samples(
    run: HelmRun, release: HelmRelease, values: Values, wanted: Selection
) -> list[Sample]:
    files = await in_thread(with_sorted_keys, run.chart.files)
    run = replace(run, chart=replace(run.chart, files=files))

    async def once() -> list[Resource]:
        return wanted(await run.resources(values.real), release)

    try:
        first = await once()
        renders = [first, first if run.is_self_contained else await once()]
        if not run.is_self_contained and await in_thread(_has_few_choices, run, values):
            renders += [await once() for _ in range(_RENDERS_OF_FEW_CHOICES - len(renders))]
        elif renders[0] != renders[1]:  # Two random texts too often share a character.
            renders.append(await once())
    except HelmFailed as error:
        raise await _explained(error, run, values) from None
    samples = await in_thread(samples_of, renders)
    if not _has_secrets(run, values):
        return samples
    try:
        others = _aligned(wanted(await run.resources(values.decoys, decoys=True), release), samples)
    except TemporaryError:
        raise
    except GitsyncError:
        others = None
    marked = await in_thread(traced, [sample.resource for sample in samples], others)
    return [
        replace(sample, resource=resource) for sample, resource in zip(samples, marked, strict=True)
    ]


def _has_few_choices(run: HelmRun, values: Values) -> bool:
    """The values count too, as `tpl` runs them."""
    is_given = re.search(_FEW_CHOICES, ascii(values.real).encode())
    return bool(is_given) or run.chart.mentions(_FEW_CHOICES)


def _has_secrets(run: HelmRun, values: Values) -> bool:
    return bool(values.secret or (run.gateway and run.gateway.gave_secrets))


def _aligned(others: list[Resource], samples: list[Sample]) -> list[Resource]:
    """Gives resources the samples' random names, so that each finds its counterpart."""
    by_place = dict(zip(places([sample.resource for sample in samples]), samples, strict=True))
    name = parse_path("metadata.name")

    def renamed(other: Resource, sample: Sample | None) -> Resource:
        if sample is None or "metadata.name" not in sample.volatile:
            return other
        own = value_at(sample.resource.body, name)
        return replace(other, body=mapped(other.body, lambda at, leaf: own if at == name else leaf))

    return [
        renamed(o, by_place.get(place)) for place, o in zip(places(others), others, strict=True)
    ]


async def _explained(error: HelmFailed, run: HelmRun, values: Values) -> GitsyncError:
    """Helm's error, with only the words that it also says of decoys: it quotes values."""
    words = error.cause.split()
    if _has_secrets(run, values):
        said: list[str] = []
        try:
            await run.resources(values.decoys, decoys=True)
        except GitsyncError as other:
            said = other.cause.split()
        safe = {*said, *(word for word in words if _PLACE.fullmatch(word.strip("():")))}
        words = [word if word in safe else "(...)" for word in words]
    told = re.sub(r"\(\.\.\.\)( \(\.\.\.\))+", "(...)", " ".join(words))
    remedy = "Correct the chart or its values."
    if run.gateway is None:
        remedy += " Without a cluster, it had no lookups and no values from Secrets."
    return GitsyncError(f"Helm failed on {run.chart.title}: {told[:2000]}", remedy=remedy)


def remember_looked_up(found: dict[str, object] | None) -> None:
    for secret in secrets_in(found):
        for text in (secret.get("data") or {}).values():
            secrets.remember(base64.b64decode(text))


async def with_protection(samples: list[Sample], run: HelmRun, values: Document) -> list[Sample]:
    """Protects what a chart makes only while it is missing, such as a first password's Secret.

    The next render leaves it out, and pruning it would have the one after make it anew. To find
    such resources, Helm is asked what it would make on an upgrade, once these exist.
    """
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
