"""What an update is about to change, and how its commit and its pull request say so."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gitsync.model.forge import Forge
from gitsync.model.plan import some_of
from gitsync.model.updates import Version

if TYPE_CHECKING:
    from gitsync.review.markdown import MarkdownBuilder

WITHDRAWN = "Withdrawn: "  # In a title, it tells our own closing from a person's.


@dataclass(frozen=True)
class VersionChange:
    update: str
    subject: str  # The image or the chart.
    version: Version
    behind: Mapping[str, Collection[Version]]  # The stacks to change, with what they have now.
    evidence: Sequence[str] = ()  # For a promotion: where the version ran, and how.
    pins_digest: bool = False  # It is written even where a file has none.

    @property
    def stacks(self) -> list[str]:
        return sorted(self.behind)

    @property
    def written(self) -> Version:
        """The version as the files get it: without its digest, if they have only a tag."""
        now = [version for versions in self.behind.values() for version in versions]
        has_digest = self.pins_digest or any(version.digest for version in now)
        return self.version if has_digest else Version(self.version.tag)

    @property
    def title(self) -> str:
        name = self.subject.rpartition("/")[2]
        return f"Update {name} to {self.written.short} in {some_of(self.stacks, 3)}"

    def is_named_in(self, title: str) -> bool:
        """Whether a pull request's title is that of this version, for any stacks."""
        return self.title.rpartition(" in ")[0] + " in " in title and WITHDRAWN not in title

    @property
    def commit_message(self) -> str:
        lines = [f"{self.subject} is now {self.written}, by the update {self.update}."]
        return "\n".join([self.title, "", *lines, *self.evidence, ""])

    def description(self, forge: Forge) -> str:
        page = _page(forge)
        page.add(f"This sets {page.code(self.subject)} to {page.code(str(self.written))}.")
        rows = [
            f"- {page.code(stack)} has {page.code(in_words(self.behind[stack]))}"
            for stack in self.stacks
        ]
        page.add(*page.some(rows, 20, "- "))
        if self.evidence:
            lines = [f"- {page.code(sentence)}" for sentence in self.evidence]
            page.add("Where it has run:", "", *page.some(lines, 20, "- "))
        return page.text(
            f"The update {page.code(self.update)} renews this pull request for a newer version, "
            "and keeps any commits that you add. Close it to skip this version."
        )


def withdrawal(forge: Forge, reason: str) -> str:
    page = _page(forge)
    page.add(f"This update is withdrawn: {page.code(reason)}")
    return page.text()


def in_words(versions: Collection[Version]) -> str:
    return some_of(sorted({version.short for version in versions}), 3)


def _page(forge: Forge) -> "MarkdownBuilder":
    from gitsync.review.markdown import MarkdownBuilder  # Only an agent with a forge loads it.

    return MarkdownBuilder(forge.description_limit, html=forge.renders_html)
