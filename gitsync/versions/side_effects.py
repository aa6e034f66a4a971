"""Compares two renders of a stack, for what a new version of one image or chart cannot explain.

No answer quotes a value, which may be secret.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from gitsync.discovery.desired import DesiredStack, DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model.children import STACK_KINDS
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fields import FieldPath, by_name, format_path, parse_path
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered, Resource
from gitsync.model.trees import leaves
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact
from gitsync.system.slots import in_thread
from gitsync.versions.mentions import mentions, split_image
from gitsync.versions.places import Replacement

# A digest, a checksum of a chart's ConfigMap, and the suffix of one that kustomize generates.
_DIGEST = re.compile(r"@?sha\d+:[0-9a-f]{32,}")
_HASH = re.compile(r"[0-9a-f]{8,}|(?<=-)[2456789bcdfghkmt]{10}\b")
# A certificate or a key, plain or in base64. A chart makes it anew while no cluster has it.
_PEM = re.compile("-----BEGIN |LS0tLS1CRUdJTi")
_LABEL = re.compile(r"[\w.-]{0,63}", re.ASCII)

Normalize = Callable[[str], str]


async def is_changed(
    renders: RenderCache, old: DesiredStack | None, after: DesiredState, name: str, revision: str
) -> bool:
    """Whether an edit of the commit `revision` changes a stack that it is not meant for.

    True also if the stack reads an edited file and does not render, as nothing is proved then.
    """
    new = after.stacks.get(name)
    if any(desired and desired.stack.pull_request for desired in (old, new)):
        return False  # A preview follows its pull request, and not this branch.
    if old is None or new is None or old.stack.settings != new.stack.settings:
        return True
    if old is new or (old.snapshot is new.snapshot and old.stack == new.stack):
        return False
    if renders.waits_for_server(name):
        return not await in_thread(renders.reads_the_same_so_far, old, new)
    if await renders.reads_the_same(old, new, Access.PREVIEW):
        return False
    try:
        ours, theirs = [await renders.get(desired, Access.PREVIEW) for desired in (old, new)]
    except TemporaryError:
        raise
    except GitsyncError:
        return True
    if _changes_skipped_document(ours, theirs, after):
        return True
    return await in_thread(_differ, ours, theirs, revision)


def side_effect(
    before: Rendered, after: Rendered, replacement: Replacement, revision: str
) -> str | None:
    """The first thing that differs beside the version, in words.

    The version may show wherever it likes: in a label, a name, a variable or a checksum. A new
    chart may change all that it makes, the images among it.
    """
    artifact = replacement.artifact
    old, new = (_others(rendered, artifact) for rendered in (before, after))
    if other := min((old - new) + (new - old), default=None):
        return str(other[0])
    ours, theirs = _applied(before), _applied(after)
    if artifact.kind == "chart":
        same = {r.origin.chart for r in ours} & {r.origin.chart for r in theirs} - {""}
        ours, theirs = (
            [r for r in resources if not r.origin.generated or r.origin.chart in same]
            for resources in (ours, theirs)
        )
    return _difference(ours, theirs, _without_version(replacement, revision))


def _differ(before: Rendered, after: Rendered, revision: str) -> bool:
    """A commit's id does not count."""
    normalize = partial(_without_commit, revision=revision)
    return _difference(_applied(before), _applied(after), normalize) is not None


def _changes_skipped_document(before: Rendered, after: Rendered, state: DesiredState) -> bool:
    """Whether an Application or the like differs that is no stack, and so is the other tool's."""
    bodies = {document.ref: document.body for document in before.tool_documents}
    children = (desired.stack.child for desired in state.stacks.values())
    stacks = {(c.document.ref.kind, c.document.ref.name) for c in children if c}
    return any(
        document.ref.kind in STACK_KINDS
        and document.body != bodies.get(document.ref)
        and (document.ref.kind, document.ref.name) not in stacks
        for document in after.tool_documents
    )


def _others(rendered: Rendered, artifact: Artifact) -> Counter[tuple[Artifact, Version]]:
    """The other images and charts, but for those that a new chart may bring."""
    return Counter(
        (other, version)
        for other, version, resource in mentions(rendered)
        if not artifact.matches(other)
        and (artifact.kind == "image" or resource is None or not resource.origin.generated)
    )


def _applied(rendered: Rendered) -> list[Resource]:
    return [*rendered.resources, *rendered.checks, *rendered.delete_hooks]


def _without_commit(text: str, revision: str) -> str:
    """The revision of an edited snapshot is the commit's id, with more digits after it."""
    return re.sub(rf"{re.escape(revision)}[0-9a-f]*", "", text) if revision in text else text


def _without_version(replacement: Replacement, revision: str) -> Normalize:
    spellings = {text for pair in replacement.spellings().items() for text in pair}
    spellings |= {re.sub(r"[._+]", sign, text.lower()) for text in spellings for sign in ("-", "")}
    masked = sorted(filter(None, (_HASH.sub("#", text) for text in spellings)), key=len)
    version = re.compile("|".join(map(re.escape, [*reversed(masked), "#"])))

    def normalize(text: str) -> str:
        if (image := split_image(text)) and image[0] == replacement.artifact:
            return str(image[0])
        text = _DIGEST.sub("", _without_commit(text, revision))
        return version.sub("", _HASH.sub("#", text))

    return normalize


def _difference(
    before: Iterable[Resource], after: Iterable[Resource], normalize: Normalize
) -> str | None:
    pairs: dict[str, tuple[list[Resource], list[Resource]]] = defaultdict(lambda: ([], []))
    for side, resources in enumerate((before, after)):
        for resource in resources:
            pairs[normalize(resource.ref.full_name)][side].append(resource)
    for olds, news in pairs.values():
        if len(olds) != len(news):
            return str(max(olds, news, key=len)[-1].ref)
        for old, new in zip(olds, news, strict=True):
            if old.body != new.body and (path := _first_field(old, new, normalize)):
                return f"{format_path(by_name(old.body, path) or path)} of {old.ref}"
    return None


def _first_field(old: Resource, new: Resource, normalize: Normalize) -> FieldPath | None:
    random = {parse_path(path) for r in (old, new) for path in r.generated_paths or ()}
    before, after = dict(leaves(old.body)), dict(leaves(new.body))
    for path in before | after:
        ours, theirs = before.get(path), after.get(path)
        if ours == theirs or path in random:
            continue
        ours, theirs = ("" if value is None else str(value) for value in (ours, theirs))
        if _PEM.match(ours) and _PEM.match(theirs):
            continue
        is_bad_label = path[-2:-1] == ("labels",) and not _LABEL.fullmatch(theirs)
        if is_bad_label or normalize(ours) != normalize(theirs):
            return path
    return None
