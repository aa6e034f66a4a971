"""What a renderer is, and what the steps of one render share."""

import base64
import posixpath
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from gitsync.config.rendering import DataSource
from gitsync.config.schema import Config, Stack
from gitsync.model import secrets
from gitsync.model.children import SourceFolder
from gitsync.model.cluster import Inspectable, LiveReads
from gitsync.model.errors import GitsyncError, TemporaryError, about
from gitsync.model.fields import FieldPath, format_path, parse_path, value_at
from gitsync.model.protection import is_protected
from gitsync.model.provider import Access, Context
from gitsync.model.references import has_expression
from gitsync.model.resource import Document, Ref, Resource, UsedChart
from gitsync.model.snapshot import Snapshot
from gitsync.model.trees import leaves, mapped
from gitsync.render.bases import RemoteBases
from gitsync.render.expressions import Expressions, interpolate
from gitsync.render.read_limits import guarded, require_may_look_up
from gitsync.render.sops import Decryptor
from gitsync.render.templates import is_late
from gitsync.render.walk import StackFolder
from gitsync.system.slots import in_thread

# Given the time.monotonic() of the question: whether something that a render used has changed.
Probe = Callable[[float], Awaitable[bool]]
Cache = TypeVar("Cache")


class MissingData(TemporaryError):
    """The cluster lacks a Secret or ConfigMap that a render reads, or one of its keys."""

    def __init__(self, ref: Ref, where: object, key: str = "") -> None:
        cause = f"{ref} has no key {key}" if key else f"{ref} does not exist"
        remedy = "Create it, declare it in this stack, or mark it `optional`."
        super().__init__(
            cause, where=where, remedy="Add it, or name another key." if key else remedy
        )
        self.ref = ref
        self.awaited = f"the key {key} of {ref}" if key else str(ref)


class Datum(NamedTuple):
    text: str
    is_secret: bool


@dataclass(frozen=True)
class Renderer:
    """One way to read a stack's folder. `renderers.py` lists them."""

    name: str  # Its value of the stack's `render`.
    detect: Callable[[Sequence[str]], bool]  # Given the names in the folder, for `render: auto`.
    render: Callable[["Job"], Awaitable[list[Resource]]]
    programs: tuple[str, ...] = ()  # What it runs, for `gitsync doctor`.
    settings: tuple[str, ...] = ()  # A stack's keys that are refused under any other renderer.
    gives_manifests: bool = True  # Whether patches, substitution and expansion follow.


@dataclass(frozen=True)
class Shared:
    """What all renders share."""

    config: Config
    context: Context | None
    bases: Mapping[str, RemoteBases]  # By repository.
    _caches: dict[object, Any] = field(default_factory=dict)

    def cache(self, make: Callable[[Context | None], Cache]) -> Cache:
        """What a renderer keeps between renders. It is made at the first call."""
        if make not in self._caches:
            self._caches[make] = make(self.context)
        cache: Cache = self._caches[make]
        return cache


@dataclass(frozen=True)
class Job:
    snapshot: Snapshot
    stack: Stack
    access: Access
    decryptor: Decryptor
    cluster: Inspectable | None  # None offline.
    shared: Shared
    reads: LiveReads = field(default_factory=LiveReads)
    began: float = field(default_factory=time.monotonic)
    probes: list[Probe] = field(default_factory=list)
    expanded: list[Resource] = field(default_factory=list)
    helm_releases: list[str] = field(default_factory=list)  # As in `Rendered`.
    awaited_values: dict[str, str] = field(default_factory=dict)  # Likewise.
    notes: list[str] = field(default_factory=list)  # Likewise.
    charts: list[UsedChart] = field(default_factory=list)  # Likewise.

    @cached_property
    def folder(self) -> StackFolder:
        return StackFolder(self.snapshot, self.stack.settings.path, self.stack.settings.exclude)

    def names_in_folder(self) -> list[str]:
        """Blocks. For a folder that a document names, whose absence must not read as empty."""
        path = self.stack.settings.path
        if not ((entry := self.snapshot.find(path)) and entry.is_folder):
            where = self.stack.repository or "its artifact"
            remedy = "Correct its path, or remove the document too."
            raise GitsyncError(f"{where} has no folder {path}", remedy=remedy)
        return self.folder.names()

    def in_folder(self, folder: SourceFolder) -> "Job":
        """The same render, for one of the sources that a child stack's document names."""
        settings = self.stack.settings.model_copy(update={"path": folder.path})
        stack = replace(self.stack, repository=folder.repository, settings=settings)
        snapshot = folder.snapshot or self.snapshot
        if folder.snapshot and folder.repository:  # Else it is an artifact.
            snapshot = guarded(snapshot, folder.repository, self.stack, self.reads)
        return replace(self, stack=stack, snapshot=snapshot)

    def note_expanded(self, document: Resource, body: Document) -> None:
        """Keeps a document for policies. `body` has its values filled in, as far as known."""
        late = (format_path(path) for path, leaf in leaves(body) if has_expression(leaf))
        late_paths = tuple(path for path in late if path not in document.secret_paths)
        self.expanded.append(replace(document, body=body, late_paths=late_paths))

    @property
    def offline(self) -> bool:
        return self.access is Access.OFFLINE

    @cached_property
    def variables(self) -> Document:
        """What expressions see. Blocks."""
        return Expressions().variables(self.stack)

    def filled(self, value: Any, subject: str, where: object) -> Any:
        """With its expressions replaced, for a program that cannot wait for live values. Blocks."""

        def fill(path: FieldPath, leaf: Any) -> Any:
            if not has_expression(leaf):
                return leaf
            with about(f"{subject}: {format_path(path)}", where):
                if is_late(leaf, self.variables["vars"]):
                    remedy = "Set the field that needs it with `patches`."
                    raise GitsyncError("resources and outputs are not known yet", remedy=remedy)
                return interpolate(leaf, self.variables)

        return mapped(value, fill)

    def bound(self, resource: Resource) -> Document:
        """The body with its expressions replaced, except in what was decrypted. Blocks."""
        secret = set(map(parse_path, resource.secret_paths))
        public = mapped(resource.body, lambda path, leaf: None if path in secret else leaf)
        filled = self.filled(public, str(resource.ref), resource.origin)
        body: Document = mapped(
            resource.body, lambda path, leaf: leaf if path in secret else value_at(filled, path)
        )
        return body

    async def look_up(self, ref: Ref) -> Document | None:
        """Reads a live object, and makes the render out of date once that object changes."""
        cluster = self.cluster
        self.reads.asked.add(ref)
        if cluster is None:
            return None
        found = await cluster.look_up(ref)
        if found and self.access is Access.PREVIEW:
            require_may_look_up(self.stack, ref)

        async def has_changed(_since: float) -> bool:
            return await cluster.look_up(ref) != found

        self.probes.append(has_changed)
        if found and ref.name and not is_protected(found):
            self.reads.found.add(ref)
        return None if ref in self.reads.hidden else found

    async def data(
        self, source: DataSource, namespace: str, declared: Sequence[Resource], where: object
    ) -> dict[str, Datum] | None:
        """A Secret's or ConfigMap's data, from the stack or else the cluster.

        None if it is optional and missing, or if it is not in the stack and the render is offline.
        """
        ref = Ref("v1", source.kind, namespace, source.name)
        for resource in declared:
            named = resource.ref
            space = named.namespace or self.stack.settings.namespace
            if Ref(named.api_version, named.kind, space, named.name) == ref:
                body = await in_thread(self.bound, resource)
                return _data_of(body, resource.secret_paths, resource.origin)
        if live := await self.look_up(ref):
            return _data_of(live, (), where)
        if source.optional or self.offline:
            return None
        if ref in self.reads.hidden:
            cause = f"{ref} is no longer declared, and would be deleted while it is still read"
            remedy = "Declare it again, stop reading it, or mark it `optional`."
            raise GitsyncError(cause, where=where, remedy=remedy)
        raise MissingData(ref, where)


def beside(folder: str, path: str, where: object) -> str:
    """Joins a path to `folder`, or with a leading / to the root. It may not leave that."""
    found = posixpath.normpath(posixpath.join(folder, path).lstrip("/"))
    if found.split("/")[0] == "..":
        remedy = "Use a relative path to something inside it."
        raise GitsyncError(f"{path} leaves the repository", where=where, remedy=remedy)
    return "" if found == "." else found


def _data_of(body: Document, secret_paths: Sequence[str], where: object) -> dict[str, Datum]:
    is_secret = body["kind"] == "Secret"
    data = {}
    try:
        for section in ("data", "stringData"):
            for key, text in (body.get(section) or {}).items():
                if is_secret and section == "data":
                    text = base64.b64decode(text).decode(errors="replace")
                hidden = is_secret or format_path((section, key)) in secret_paths
                data[key] = Datum(text + "", hidden)
                if hidden:
                    secrets.remember_field(text)
    except (ValueError, TypeError, AttributeError):
        cause = f"the data of {body['kind']}/{body['metadata']['name']} is not valid"
        raise GitsyncError(cause, where=where, remedy="Quote values; encode a Secret's.") from None
    return data
