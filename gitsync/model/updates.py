"""A version of an image or a chart, and where an update to it stands."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Protocol

from pydantic import BaseModel

from gitsync.model.status import Masked


@dataclass(frozen=True, order=True, slots=True)
class Version:
    tag: str  # Of a chart: its version. Empty for an image that is named by its digest alone.
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.tag}@{self.digest}" if self.digest else self.tag

    @property
    def short(self) -> str:
        """With 12 digits of the digest, for titles and tables."""
        return f"{self.tag}@{self.digest[:19]}" if self.digest else self.tag

    def matches(self, other: "Version") -> bool:
        """Whether both name the same thing, as far as both say."""
        if self.digest and other.digest:
            return self.digest == other.digest
        return self.tag == other.tag


class UpdateState(StrEnum):
    UNCHECKED = "unchecked"
    CURRENT = "current"  # Git has the newest version that may be taken.
    WAITING = "waiting"  # For the `from` stack.
    AVAILABLE = "available"  # Only in a dry run.
    PROPOSED = "proposed"
    PUSHED = "pushed"
    DECLINED = "declined"  # A person closed the pull request for this version.
    SKIPPED = "skipped"  # The newest version was rolled back or reverted.
    FAILED = "failed"


class UpdateStatus(BaseModel):
    """Stored as JSON, and a reply of the API: new fields need defaults."""

    name: str
    subject: str  # The image or the chart.
    stacks: list[str] = []  # Those whose files it edits.
    from_stack: str | None = None
    state: UpdateState = UpdateState.UNCHECKED
    message: Masked = ""
    current: list[str] = []  # The versions that the stacks have in git.
    wanted: str | None = None  # The version that is on its way.
    pull_request: int | None = None
    link: str | None = None  # To the pull request.
    since: datetime | None = None  # When it came to this state and `wanted`.


class UpdateReports(Protocol):
    """What metrics and `gitsync doctor` ask of updates."""

    @property
    def listing_counts(self) -> Mapping[str, int]: ...

    async def statuses(self) -> list[UpdateStatus]: ...

    async def check_now(
        self, names: list[str], *, is_dry_run: bool = False
    ) -> list[UpdateStatus]: ...
