"""Finds the images and charts that a render uses, each with its version."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from gitsync.config.updates import UpdateSettings
from gitsync.model.documents import parse, plain_scalar
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import FieldPath, parse_path, value_at
from gitsync.model.images import Image
from gitsync.model.resource import Document, Rendered, Resource
from gitsync.model.trees import leaves, mapped
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact

IMPLIED_TAG = "latest"

_NAME_KEYS = ("newName", "repository", "repo", "image", "name")
_TAG_KEYS = ("newTag", "tag", "imageTag", "version")
_IMAGE_KEYS = ("image", "images", "imageName")
# Notes and schemas may quote an image that nothing runs.
_SKIPPED_KEYS = ("annotations", "openAPIV3Schema", "status")
_LONGEST_REFERENCE = 600


class Mention(NamedTuple):
    artifact: Artifact
    version: Version
    resource: Resource | None = None  # None for a chart that gitsync itself renders.


_known: WeakKeyDictionary[Rendered, tuple[Mention, ...]] = WeakKeyDictionary()


def artifact_of(update: UpdateSettings) -> Artifact:
    if image := Image.parse(update.image or ""):
        return Artifact.of_image(image)
    return Artifact.of_chart(update.repository or "", update.chart or "")


def mentions(rendered: Rendered, artifact: Artifact | None = None) -> list[Mention]:
    """The uses of one image or chart, or of all. Blocks the first time that it sees a render."""
    if (found := _known.get(rendered)) is None:
        found = _known[rendered] = tuple(_in_render(rendered))
    return [m for m in found if artifact is None or artifact.matches(m.artifact)]


def versions_in(rendered: Rendered, artifact: Artifact) -> set[Version]:
    return {mention.version for mention in mentions(rendered, artifact)}


def shows(rendered: Rendered, tag: str) -> bool:
    """Whether a field that is not secret has this tag for its whole value."""
    spellings = {tag, str(plain_scalar(tag))}  # An unquoted 1.10 renders as 1.1.
    public = (_without_secrets(r) for r in rendered.resources if r.ref.kind != "Secret")
    return any(str(value) in spellings for body in public for _, value in leaves(body))


def is_idle(mention: Mention) -> bool:
    """Whether its workload is told to run nothing, and so is healthy whatever the image does."""
    spec = mention.resource.body.get("spec") if mention.resource else None
    return isinstance(spec, dict) and (spec.get("replicas") == 0 or spec.get("suspend") is True)


def split_image(text: str) -> tuple[Artifact, Version] | None:
    """None if it names no image. The version is empty if it has neither a tag nor a digest."""
    if (image := Image.parse(text)) is None:
        return None
    name, _, digest = text.partition("@")
    return Artifact.of_image(image), Version(name.rpartition("/")[2].partition(":")[2], digest)


def _in_render(rendered: Rendered) -> Iterator[Mention]:
    for chart in rendered.charts:
        artifact = Artifact.of_chart(chart.repository, chart.name)
        yield Mention(artifact, Version(chart.version, chart.digest))
    for resource in (*rendered.resources, *rendered.delete_hooks):
        if resource.ref.kind != "Secret":
            body = _without_secrets(resource)
            found = (*_images(body, ""), *_charts(resource, body, rendered))
            yield from (Mention(artifact, version, resource) for artifact, version in found)


def _without_secrets(resource: Resource) -> Document:
    """The body without decrypted values, as versions are shown on pages and in pull requests."""
    if not (secret := set(map(parse_path, resource.secret_paths))):
        return resource.body
    body: Document = mapped(resource.body, lambda path, leaf: None if path in secret else leaf)
    return body


def _images(value: Any, key: str) -> Iterator[tuple[Artifact, Version]]:
    if isinstance(value, list):
        for item in value:
            yield from _images(item, key)
    elif isinstance(value, dict):
        name_key, in_parts = _image_in_parts(value, key)
        yield from in_parts
        for inner, item in value.items():
            if inner != name_key and inner not in _SKIPPED_KEYS:
                is_values = (key, inner) == ("helm", "values") and isinstance(item, str)
                yield from _images(_parsed(item) if is_values else item, inner)
    elif isinstance(value, str) and len(value) < _LONGEST_REFERENCE:
        # Elsewhere than under `image`, redis:6379 is more likely a host and its port.
        is_field = key in _IMAGE_KEYS
        text = value.rpartition("=")[2]  # As in --sidecar=NAME:TAG, or Argo CD's OLD=NAME:TAG.
        if (is_field or "/" in text) and (found := split_image(text)):
            if str(found[1]):
                yield found
            elif key == "image":
                yield found[0], Version(IMPLIED_TAG)


def _image_in_parts(value: Document, key: str) -> tuple[str, list[tuple[Artifact, Version]]]:
    """For a mapping such as {repository, tag}: the key that has the name, and the image."""
    name_key = next((k for k in _NAME_KEYS if value.get(k) and isinstance(value[k], str)), "")
    tag = next((value[k] for k in _TAG_KEYS if type(value.get(k)) in (str, int) and value[k]), "")
    digest = value.get("digest") or ""
    if not (name_key and (tag or digest) and ("image" in key.lower() or name_key == "image")):
        return "", []
    name = "/".join(filter(None, (str(value.get("registry") or ""), value[name_key])))
    found = split_image(name + f":{tag}" * bool(tag) + f"@{digest}" * bool(digest))
    return (name_key, [found]) if found else ("", [])


def _parsed(values: str) -> list[Any]:
    with contextlib.suppress(GitsyncError):
        return [parsed.value for parsed in parse(values.encode(), "values", last_key_wins=True)]
    return []


def _charts(
    resource: Resource, body: Document, rendered: Rendered
) -> Iterator[tuple[Artifact, Version]]:
    """The charts that this document has Flux or Argo CD install."""

    def text(inside: Any, *path: str) -> str:
        found = value_at(inside, path)
        return found if isinstance(found, str) else ""

    kind, spec = (resource.ref.group, resource.ref.kind), body.get("spec")
    if kind == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        chart = value_at(spec, ("chart", "spec"))
        if text(chart, "sourceRef", "kind") == "HelmRepository":
            url = _repository_url(rendered, text(chart, "sourceRef", "name"))
            yield Artifact.of_chart(url, text(chart, "chart")), Version(text(chart, "version"))
    elif kind == ("source.toolkit.fluxcd.io", "OCIRepository"):
        url, _, name = text(spec, "url").rpartition("/")
        tag = text(spec, "ref", "semver") or text(spec, "ref", "tag")
        yield Artifact.of_chart(url, name), Version(tag, text(spec, "ref", "digest"))
    elif kind == ("argoproj.io", "Application"):
        several = value_at(spec, ("sources",))
        for source in several if isinstance(several, list) else [value_at(spec, ("source",))]:
            if name := text(source, "chart"):
                artifact = Artifact.of_chart(text(source, "repoURL"), name)
                yield artifact, Version(text(source, "targetRevision"))


def _repository_url(rendered: Rendered, name: str) -> str:
    """Empty if the stack does not say, as when another stack has the HelmRepository."""
    path: FieldPath = ("spec", "url")
    urls = {
        str(value_at(resource.body, path))
        for resource in rendered.resources
        if resource.body["kind"] == "HelmRepository" and resource.ref.name == name
    }
    return urls.pop() if len(urls) == 1 else ""
