"""Keeps the values that a chart makes up, such as passwords and certificates, from rotating."""

import base64
import contextlib
import hashlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gitsync.model import secrets
from gitsync.model.fields import IDENTITY, FieldPath, Where, format_path, parse_path, value_at
from gitsync.model.resource import Document, Resource
from gitsync.model.trees import leaves, mapped
from gitsync.render.helm import skeletons
from gitsync.render.helm.skeletons import Skeleton
from gitsync.render.tracing import with_secrets

Volatile = dict[str, Skeleton]  # By field path. Empty for what is not text.

_CHECKSUM_KEY = re.compile(r"(?i)checksum|hash|sha\d|digest")
_BCRYPT = re.compile(r"\$2[aby]\$\d\d\$[./A-Za-z0-9]{53}")


@dataclass(frozen=True, repr=False)
class Sample:
    """A resource as Helm once made it."""

    resource: Resource
    volatile: Volatile
    slot: str  # Finds it again in another render, even under a random name.


def samples_of(renders: Sequence[Sequence[Resource]]) -> list[Sample]:
    first, *others = (dict(zip(places(render), render, strict=True)) for render in renders)
    samples = []
    for place, resource in first.items():
        bodies = [resource.body, *(other[place].body for other in others if place in other)]
        volatile = {
            format_path(path): _skeleton(resource.body, path, values)
            for path, values in _differing(bodies, ())
        }
        slot = place if "metadata.name" in volatile else str(resource.ref)
        samples.append(Sample(resource, volatile, slot))
    if not all(map(_is_only_salted, samples)):
        return samples
    # No password here is random, so a new hash is always right, and an old one may not be.
    return [
        Sample(with_secrets(s.resource, [parse_path(p) for p in s.volatile]), {}, s.slot)
        for s in samples
    ]


def _is_only_salted(sample: Sample) -> bool:
    body = sample.resource.body
    for text, skeleton in sample.volatile.items():
        path = parse_path(text)
        value = value_at(body, path)
        if _is_checksum(path, value):
            continue
        holes = skeletons.holes_in(_decoded(body, path, str(value)), skeleton) or []
        hashes = _BCRYPT.findall(_decoded(body, path, str(value)))
        if not skeleton or not all(any(hole in one for one in hashes) for hole in holes):
            return False
    return True


def places(render: Sequence[Resource]) -> Iterator[str]:
    seen: Counter[str] = Counter()
    for resource in render:
        group = f"{resource.origin.file} {resource.ref.kind}"
        seen[group] += 1
        yield f"{group} {seen[group]}"


def _differing(values: list[Any], path: FieldPath) -> Iterator[tuple[FieldPath, list[Any]]]:
    first = values[0]
    if all(value == first for value in values) or _only_reordered(values):
        return
    if isinstance(first, dict | list):
        for step in first if isinstance(first, dict) else range(len(first)):
            yield from _differing([value_at(value, (step,)) for value in values], (*path, step))
    elif all(type(value) is type(first) for value in values):
        yield path, values


def _only_reordered(values: list[Any]) -> bool:
    """Go lists a mapping's keys in any order. That is no reason to freeze them."""
    if isinstance(values[0], dict):
        return False
    texts = [json.dumps(value, sort_keys=True).replace("\\n", " ") for value in values]
    words = [sorted(re.findall(r"\w+", text)) for text in texts]
    return len(words[0]) > 1 and all(some == words[0] for some in words)


def _skeleton(body: Document, path: FieldPath, values: list[Any]) -> Skeleton:
    if not isinstance(values[0], str):
        return []
    return skeletons.skeleton_of([_decoded(body, path, value) for value in values])


def _is_encoded(body: Document, path: FieldPath) -> bool:
    return body["kind"] == "Secret" and path[0] == "data"


def _decoded(body: Document, path: FieldPath, text: str) -> str:
    with contextlib.suppress(ValueError):
        if _is_encoded(body, path):
            return base64.b64decode(text).decode(errors="surrogateescape")
    return text


def _encoded(body: Document, path: FieldPath, text: str) -> str:
    raw = text.encode(errors="surrogateescape")
    return base64.b64encode(raw).decode() if _is_encoded(body, path) else text


def _is_checksum(path: FieldPath, value: Any) -> bool:
    is_mark = path[-2:-1] in (("annotations",), ("labels",))
    is_digest = re.fullmatch(r"[0-9a-f]{32,}", str(value))
    return bool(is_mark and is_digest and _CHECKSUM_KEY.search(str(path[-1])))


def _by_name(body: Document, path: FieldPath) -> FieldPath:
    """Items move in their lists."""
    names = (value_at(body, (*path[: n + 1], "name")) for n in range(len(path)))
    return tuple(
        Where("name", name) if isinstance(step, int) and isinstance(name, str) else step
        for step, name in zip(path, names, strict=True)
    )


def old_value(sample: Sample, path: FieldPath, old: Document | None) -> Any:
    """What an earlier or live form has for a volatile field, decoded."""
    body, skeleton = sample.resource.body, sample.volatile[format_path(path)]
    if body["kind"] == "Secret" and path[0] == "stringData" and value_at(old, path) is None:
        path = ("data", *path[1:])
    named = _by_name(body, path)
    value = value_at(old, named)
    if isinstance(path[-1], int) and skeleton:  # Only its shape tells an argument from the others.
        size, items = len(value_at(body, path)), value_at(old, named[:-1])
        fitting = [
            item
            for item in (items if isinstance(items, list) else ())
            if isinstance(item, str)
            and item not in value_at(body, path[:-1])
            and (skeletons.holes_in(item, skeleton) if any(skeleton) else len(item) == size)
        ]
        value = value if value in fitting else next(iter(fitting), None)
    return _decoded(body, path, value) if isinstance(value, str) else value


class Settling:
    """Gives each random part the live value, else the one chosen before, else the sample's."""

    def __init__(
        self, samples: Sequence[Sample], live: dict[str, Document | None], chosen: Document
    ) -> None:
        self._samples = samples
        self._live = live
        self._before = chosen
        self._kept: dict[str, str] = {}  # By the sample's own text, wherever else that is used.

    def run(self) -> tuple[list[Resource], Document]:
        """The resources, and what to pass as `chosen` next time."""
        for sample in self._samples:  # Fills `_kept`, for fields that are new.
            self._settled(sample)
        resources = [self._settled(sample) for sample in self._samples]
        data = [one.body for one in resources if one.ref.kind in ("Secret", "ConfigMap")]
        basis = hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()
        chosen: Document = {"basis": basis, "checksums": {}, "resources": {}}
        for number, sample in enumerate(self._samples):
            resources[number] = self._with_checksums(sample, resources[number], chosen)
            # What a `lookup` now keeps is random again on the day that its object is deleted.
            earlier = self._before.get("resources", {}).get(sample.slot, {}).get("volatile", {})
            if volatile := earlier | sample.volatile:
                body = resources[number].body
                chosen["resources"][sample.slot] = {"body": body, "volatile": volatile}
        return resources, chosen

    def _settled(self, sample: Sample) -> Resource:
        if not sample.volatile:
            return sample.resource
        paths = [parse_path(text) for text in sample.volatile]
        body = sample.resource.body
        values = {
            p: self._value(sample, p) for p in paths if not _is_checksum(p, value_at(body, p))
        }
        settled = mapped(body, lambda path, leaf: values.get(path, leaf))
        return with_secrets(replace(sample.resource, body=settled), values)

    def _value(self, sample: Sample, path: FieldPath) -> Any:
        body, skeleton = sample.resource.body, sample.volatile[format_path(path)]
        before = self._before.get("resources", {}).get(sample.slot, {})
        own = value_at(body, path)
        olds = [
            old_value(sample, path, o) for o in (self._live.get(sample.slot), before.get("body"))
        ]
        olds = [old for old in olds if type(old) is type(own)]
        if not skeleton:
            return next(iter(olds), own)
        fresh = skeletons.holes_in(_decoded(body, path, own), skeleton) or []
        old_skeleton = before.get("volatile", {}).get(format_path(path))
        found = [skeletons.carried_over(old, old_skeleton, skeleton, fresh) for old in olds]
        holes = []
        for number, made in enumerate(fresh):
            kept = next(filter(None, (some[number] for some in found)), None)
            if kept:
                self._kept.setdefault(made, kept)
            holes.append(kept or self._kept.get(made, made))
            if path not in IDENTITY and "hook" not in str(sample.resource.annotations):
                secrets.remember(holes[-1].encode(errors="surrogateescape"))
        return _encoded(body, path, skeletons.filled(skeleton, holes))

    def _with_checksums(self, sample: Sample, resource: Resource, chosen: Document) -> Resource:
        """A checksum of random data is random too. It must change when the data does, only."""
        before = self._before.get("checksums", {})
        is_same = self._before.get("basis") == chosen["basis"]
        values = {}
        for path, own in leaves(resource.body) if before or sample.volatile else ():
            key = f"{sample.slot} {format_path(path)}" if _is_checksum(path, own) else ""
            if key and (format_path(path) in sample.volatile or (is_same and key in before)):
                if key in before:
                    values[path] = before[key] if is_same else own
                else:
                    values[path] = value_at(self._live.get(sample.slot), path) or own
                chosen["checksums"][key] = values[path]
        if not values:
            return resource
        return replace(resource, body=mapped(resource.body, lambda at, leaf: values.get(at, leaf)))
