"""What a render may ask of a cluster. It only ever reads."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, runtime_checkable

from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Record
from gitsync.model.resource import Document, Ref


class ServedKind(NamedTuple):
    kind: str
    plural: str
    namespaced: bool


@dataclass(frozen=True)
class Capabilities:
    version: Document  # The answer to GET /version.
    kinds: Mapping[str, list[ServedKind]]  # By apiVersion.


@dataclass
class LiveReads:
    """The objects that one render looked up in its cluster, and what it took from elsewhere."""

    hidden: frozenset[Ref] = frozenset()  # About to be deleted, and so treated as missing.
    found: set[Ref] = field(default_factory=set)  # Hidden ones too, but not protected ones.
    asked: set[Ref] = field(default_factory=set)  # All, found or not. A list has no name.
    urls: set[str] = field(default_factory=set)  # Of remote bases, charts and OCI artifacts.
    unpinned: set[str] = field(default_factory=set)  # What no commit id or digest names.
    # Those in git that a document or a remote base chose, each with its repository's name or URL.
    files: set[tuple[str, str]] = field(default_factory=set)


class Forbidden(GitsyncError):
    """The target's `namespaces`, or its user's rights, do not allow the read."""


@runtime_checkable
class MayBeConfined(Protocol):
    def confined_to(self) -> Collection[str] | None:
        """The only namespaces in which the target reads and writes. None: it has no such bounds."""


@runtime_checkable
class HasFallbackPlace(Protocol):
    def fallback_place(self) -> str:
        """What `locate` would last have said, for a user who may not read the place's identity."""

    def is_same_object(self, first: Record, second: Record) -> bool:
        """Whether two records, perhaps made through different targets, are of one object."""

    async def has_object(self, record: Record) -> bool:
        """Whether that very object is here now. The record may be another target's."""


@runtime_checkable
class Inspectable(Protocol):
    async def capabilities(self, since: float) -> Capabilities:
        """As read at or after this time.monotonic()."""

    async def look_up(self, ref: Ref, labels: str = "") -> Document | None:
        """One object; or, for an empty name, the list of those that the label selector picks."""

    def is_watched(self, ref: Ref) -> bool:
        """Whether an unbroken watch shows that this object of gitsync's exists. It asks nothing."""
