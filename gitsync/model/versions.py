"""An image or a chart apart from its version, and what is known of the versions that have run."""

from dataclasses import dataclass, field
from typing import Literal

from gitsync.model.images import DOCKER_HUB, DOCKER_HUB_API, Image
from gitsync.model.updates import Version


@dataclass(frozen=True, order=True, slots=True)
class Artifact:
    """Spelled in one way, so that `redis` and `docker.io/library/redis` are equal."""

    kind: Literal["image", "chart"]
    place: str  # An image's host, or a chart's repository without its scheme. Empty: not known.
    name: str

    @classmethod
    def of_image(cls, image: Image) -> "Artifact":
        return cls("image", image.host, image.repository)

    @classmethod
    def of_chart(cls, repository: str, name: str) -> "Artifact":
        address = repository.partition("?")[0].rpartition("://")[2].rstrip("/")
        place, _, name = f"{address}/{name}".rpartition("/")
        host, slash, path = place.partition("/")
        host = host.rpartition("@")[2].lower()
        return cls("chart", (DOCKER_HUB_API if host == DOCKER_HUB else host) + slash + path, name)

    def matches(self, other: "Artifact") -> bool:
        is_same_place = self.place == other.place or not (self.place and other.place)
        return is_same_place and (self.kind, self.name) == (other.kind, other.name)

    @property
    def title(self) -> str:
        is_short = self.kind == "chart" or self.place == DOCKER_HUB_API
        return self.name.removeprefix("library/") if is_short else f"{self.place}/{self.name}"

    def __str__(self) -> str:
        return f"the {self.kind} {self.title}"


@dataclass(frozen=True)
class VersionRun:
    """The time for which a stack had one version in force, through any number of commits."""

    artifact: Artifact
    versions: tuple[Version, ...]  # Several if its resources disagree, and then none soaks.
    revision: str  # The commit that brought it.
    began: float
    ended: float | None = None
    render: str = ""  # The digest of the last render that it was read from.
    is_first: bool = False  # Nothing is known of the stack's versions before it.
    was_healthy: bool = False  # At any time.
    is_rolled_back: bool = False
    in_git: tuple[Version, ...] = ()  # What the tip has instead, while that is not in force.
    # The rest is kept only for a stack that an update takes versions `from`.
    healthy_since: float | None = None  # None before it is healthy, and again after a failure.
    # The seconds since then in which it was seen to be so. They stop at the longest soak.
    healthy_for: float = 0.0
    checks: tuple[str, ...] = ()  # Those that were passing when it was last seen healthy.
    has_unreported: bool = False  # Some resources said nothing of their health then.
    has_seen_pod: bool | None = None  # One with this version. None where nobody looked for any.
    obstacle: str = ""  # Why the soak stands still, as words that follow the stack's name.
    tag_digest: str = ""  # What the registry had under its tag, if the files give no digest.

    @property
    def version(self) -> Version | None:
        """The one version, with the digest that ran if that is known."""
        tags = {version.tag for version in self.versions} - {""}
        digests = {version.digest for version in self.versions} - {""}
        if len(tags) > 1 or len(digests) > 1:
            return None
        return Version(min(tags, default=""), min(digests, default=self.tag_digest))

    def has_soaked(self, soak: float) -> bool:
        return self.healthy_since is not None and self.healthy_for >= soak


@dataclass(frozen=True)
class Stage:
    """One stack's part in the updates of an image or a chart."""

    stack: str
    run: VersionRun | None  # None if nothing that is in force has it.
    soak: float | None = None  # The longest that an update asks of it, if any takes from it.
    untested: str = ""  # As in the status's notes.


@dataclass(frozen=True)
class Promotion:
    """What an update with `from` may take now."""

    version: Version | None = None
    evidence: list[str] = field(default_factory=list)  # Sentences for the pull request.
    waiting: str = ""  # Why there is no version, or why a newer one is not taken yet.
    until: float | None = None  # The time.time() at which that may be over.
    # Those that are not to be proposed now, even if they were before: they failed after their
    # soak, or their tag has moved.
    unfit: frozenset[Version] = frozenset()
    # Those that came after `version`: to the `from` stack, or as a hotfix to one that it edits.
    later: frozenset[Version] = frozenset()
