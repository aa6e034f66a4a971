"""The branches and tags of one fetch, and the choice among them."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from semantic_version import NpmSpec, Version

from gitsync.config.schema import GitRef
from gitsync.model.errors import GitsyncError

COMMIT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_FETCHED = re.compile(r"^([0-9a-f]+)\t[^\t]*\t(?:(branch|tag) '([^ ]+)' of )?", re.MULTILINE)


@dataclass
class Refs:
    """Object ids by name."""

    default: str | None = None
    branches: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_fetch_head(cls, text: str) -> "Refs":
        refs = cls()
        for object_id, kind, name in _FETCHED.findall(text):
            if kind:
                (refs.branches if kind == "branch" else refs.tags)[name] = object_id
            else:
                refs.default = object_id
        return refs

    def choose(self, ref: GitRef) -> str:
        if ref.kind == "semver":
            return self.tags[self._highest(ref.value)]
        if ref.kind == "default":
            if self.default:
                return self.default
            if not self.branches:
                raise GitsyncError("it has no branches", remedy="Push a first commit.")
            remedy = f"Set `branch` to one of: {_nearest('main', self.branches)}."
            raise GitsyncError("it has no default branch", remedy=remedy)
        known, other = self.branches, self.tags
        if ref.kind == "tag":
            known, other = other, known
        if ref.value in known:
            return known[ref.value]
        remedy = f"Nearest: {_nearest(ref.value, known)}." if known else "Push it."
        if ref.value in other:
            kind = "branch" if ref.kind == "tag" else "tag"
            remedy = f"There is a {kind} of that name: to follow it, write `{kind}`."
        raise GitsyncError(f"there is no {ref}", remedy=remedy)

    def named(self, text: str) -> str:
        """What a person means by a name: an object id, which may be a short one."""
        if COMMIT_ID.fullmatch(text):
            return text
        if text == "HEAD":
            return self.choose(GitRef())
        branch = self.branches.get(text.removeprefix("refs/heads/"))
        tag = self.tags.get(text.removeprefix("refs/tags/"))
        if branch and tag and branch != tag:
            raise GitsyncError(
                f"{text} is both a branch and a tag",
                remedy=f"Write refs/heads/{text} or refs/tags/{text}.",
            )
        if found := branch or tag:
            return found
        if re.fullmatch(r"[0-9a-fA-F]{4,64}", text):
            return text.lower()
        near = _nearest(text, [*self.branches, *self.tags])
        raise GitsyncError(
            f"there is no branch, tag or commit {text!r}",
            remedy=f"Nearest: {near}." if near else "Push it.",
        )

    def _highest(self, wanted: str) -> str:
        versions = sorted(
            (version.truncate("prerelease"), name)
            for name in self.tags
            if (version := _version(name))
        )
        spec = NpmSpec(wanted)
        for version, name in reversed(versions):
            if spec.match(version):
                return str(name)
        newest = ", ".join(name for _, name in versions[:-6:-1])
        raise GitsyncError(
            f"no tag matches {wanted}",
            remedy=f"The highest are {newest}." if newest else "Push a tag such as v1.0.0.",
        )


def _version(tag: str) -> Version | None:
    try:
        return Version(tag.removeprefix("v"))
    except ValueError:
        return None


def _nearest(name: str, known: Iterable[str]) -> str:
    return ", ".join(difflib.get_close_matches(name, list(known), n=3, cutoff=0))
