"""Gives stacks another version by editing their files, and proves by rendering that it does.

Each place that may give the version is tried, the likeliest first. It is kept if the stacks then
have the version in more places than before, and nothing else has changed in any stack.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass

from gitsync.config.updates import UpdateSettings
from gitsync.discovery.desired import DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model import limits
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import some_of
from gitsync.model.resource import Rendered
from gitsync.model.snapshot import Snapshot
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact
from gitsync.source.edited import EditedSnapshot
from gitsync.system.slots import in_thread
from gitsync.versions.candidates import groups_to_try, ranked_places
from gitsync.versions.chart_locks import with_locks
from gitsync.versions.current import marked_only, renders_of
from gitsync.versions.markers import MarkedTag
from gitsync.versions.mentions import Mention, artifact_of, mentions, shows
from gitsync.versions.places import Likelihood, Place, Replacement, edited
from gitsync.versions.side_effects import is_changed, side_effect


class _Refused(GitsyncError):
    """The place gives the version, and may not be edited."""


@dataclass(frozen=True)
class BranchView:
    """One commit of a branch, and how to see all stacks with the branch at other files."""

    snapshot: Snapshot
    desired_state_at: Callable[[Snapshot], Awaitable[DesiredState]]
    renders: RenderCache


async def edit_version(
    branch: BranchView, names: Sequence[str], update: UpdateSettings, wanted: Version
) -> dict[str, bytes]:
    """The changed files, of which there are none if the stacks have that version already."""
    state, artifact = await branch.desired_state_at(branch.snapshot), artifact_of(update)
    rendered = await renders_of(branch.renders, state, names)
    marked = await marked_only(branch.renders, state, rendered, update)
    rendered = {n: its for n, its in rendered.items() if n in marked or mentions(its, artifact)}
    if not rendered:
        cause = f"{artifact} is not in what {some_of(list(names))} renders to"
        raise GitsyncError(cause, remedy="Check the update's name for it, and its `stacks`.")
    current = {m.version for render in rendered.values() for m in mentions(render, artifact)}
    current |= {tag.version for tags in marked.values() for tag in tags}
    _require_tag_and_digest(current, wanted, artifact)
    replacement = Replacement(artifact, current, wanted, bool(update.tag and wanted.digest))
    return await _Search(branch, state, rendered, replacement).run(marked)


def _require_tag_and_digest(current: set[Version], wanted: Version, artifact: Artifact) -> None:
    """Refuses a version that lacks a part that the files give.

    A new tag beside an old digest, for one, would change nothing that runs.
    """
    for version in current:
        if version.digest and not wanted.digest and version.tag != wanted.tag:
            cause = f"the files give {artifact} by its digest, and that of {wanted} is not known"
            remedy = "Remove the digest, or give it in the same way in each environment."
            raise GitsyncError(cause, remedy=remedy)
        if not version.digest and not wanted.tag:
            cause = f"the files give {artifact} by its tag, and {wanted.short} has none"
            raise GitsyncError(cause, remedy="Give it in the same way in each environment.")


class _Search:
    """Tries places one after another, and keeps the edits that give more uses the version."""

    def __init__(
        self,
        branch: BranchView,
        before: DesiredState,
        rendered: Mapping[str, Rendered],
        replacement: Replacement,
    ) -> None:
        self._branch, self._base, self._renders = branch, branch.snapshot, branch.renders
        self._before = before
        self._original = self._rendered = rendered
        self._replacement = replacement
        self._chosen: list[Place] = []
        self._files: dict[str, bytes] = {}
        self._refusals: list[GitsyncError] = []
        self._failed_tries = 0

    async def run(self, marked: Mapping[str, list[MarkedTag]]) -> dict[str, bytes]:
        """`marked` is for the stacks that have the version only at Flux's markers."""
        wanted = self._replacement.wanted.tag
        marked = {
            n: [tag for tag in tags if tag.version.tag != wanted] for n, tags in marked.items()
        }
        if not (self._outdated(self._rendered) or any(marked.values())):
            return {}
        places = await ranked_places(
            self._renders, self._before, self._original, self._base, self._replacement
        )
        stacks = [self._before.stacks[name].stack for name in self._original]
        for group in groups_to_try(places, stacks):
            if not self._outdated(self._rendered) or self._failed_tries >= limits.VERSION_TRIES:
                break
            await self._try(group)
        if outdated := self._outdated(self._rendered):
            raise self._refusal() or self._why_not(*outdated[0])
        await self._edit_marked(marked, places)
        # Flux would write these too, though they are no image: a label, or a variable.
        policies = {place.policy for place in self._chosen} - {""}
        for place in [p for p in places if p.policy in policies][: limits.VERSION_TRIES]:
            await self._try([place], must_help=False)
        return self._files

    async def _edit_marked(
        self, marked: Mapping[str, list[MarkedTag]], places: list[Place]
    ) -> None:
        wanted, by_line = self._replacement.wanted.tag, {(p.file, p.line): p for p in places}
        for name, tag in ((name, tag) for name, tags in marked.items() for tag in tags):
            self._refusals.clear()
            if place := by_line.get((tag.file, tag.line)):
                await self._try([place], must_help=False)
            if place not in self._chosen or not await in_thread(
                shows, self._rendered[name], wanted
            ):
                cause = f"a new version here does not reach {name}"
                raise self._refusal() or GitsyncError(cause, where=f"{tag.file}:{tag.line}")

    async def _try(self, group: list[Place], *, must_help: bool = True) -> None:
        new: list[Place] = []
        for place in group:
            if not any(place.overlaps(other) for other in (*self._chosen, *new)):
                new.append(place)
        if not new:
            return
        self._failed_tries += 1
        try:
            files = await in_thread(self._edited, [*self._chosen, *new])
            after = await self._branch.desired_state_at(EditedSnapshot(self._base, files))
            rendered = await renders_of(self._renders, after, list(self._original))
            gain = len(self._outdated(self._rendered)) - len(self._outdated(rendered))
            if gain < (1 if must_help else 0) or not self._keeps_every_use(rendered):
                return
            await self._refuse_side_effects(rendered, new[0])
            await self._refuse_other_changes(after, new[0])
        except TemporaryError:
            raise
        except _Refused as refusal:
            if len(new) == 1:  # A group's places are tried alone next.
                self._refusals.append(refusal)
        except GitsyncError as error:
            if len(new) == 1 and new[0].likelihood <= Likelihood.KEYED:
                cause = f"with {self._replacement.wanted.short} here, the render fails: {error}"
                self._refusals.append(GitsyncError(cause, where=str(new[0])))
        else:
            self._chosen, self._files, self._rendered = [*self._chosen, *new], files, rendered
            self._failed_tries -= 1

    def _edited(self, places: list[Place]) -> dict[str, bytes]:
        by_file = defaultdict(list)
        for place in places:
            by_file[place.file].append(place)
        files = {file: edited(self._base.read(file), file, own) for file, own in by_file.items()}
        with limits.budgeted():
            is_chart = self._replacement.artifact.kind == "chart"
            return with_locks(self._base, files) if is_chart else files

    def _outdated(self, rendered: Mapping[str, Rendered]) -> list[tuple[str, Mention]]:
        """The uses that lack the wanted version, with their stacks.

        One is listed for its tag and again for its digest, as two places may give them.
        """
        artifact, wanted = self._replacement.artifact, self._replacement.wanted
        found = []
        for name, render in rendered.items():
            for mention in mentions(render, artifact):
                tag, digest = mention.version.tag, mention.version.digest
                is_pinned = wanted.digest and (digest or self._replacement.adds_digest)
                if wanted.tag and (tag or not digest) and not _is_same(artifact, tag, wanted.tag):
                    found.append((name, mention))
                if is_pinned and digest != wanted.digest:
                    found.append((name, mention))
        return found

    def _keeps_every_use(self, rendered: Mapping[str, Rendered]) -> bool:
        """False if the edit made a use vanish, which must not pass for an updated one."""
        artifact = self._replacement.artifact
        return all(
            name in rendered
            and len(mentions(rendered[name], artifact)) == len(mentions(original, artifact))
            for name, original in self._original.items()
        )

    async def _refuse_side_effects(self, rendered: Mapping[str, Rendered], place: Place) -> None:
        for name, original in self._original.items():
            compared = (original, rendered[name], self._replacement, self._base.revision)
            if what := await in_thread(side_effect, *compared):
                raise _Refused(
                    f"a new version here would also change {what} in {name}",
                    where=str(place),
                    remedy=f"Give {self._replacement.artifact} a value of its own.",
                )

    async def _refuse_other_changes(self, after: DesiredState, place: Place) -> None:
        before = self._before.stacks
        others = sorted((before.keys() | after.stacks.keys()) - self._original.keys())
        changed = [
            name
            for name in others
            if await is_changed(self._renders, before.get(name), after, name, self._base.revision)
        ]
        if changed:
            raise _Refused(
                f"a new version here would also change {some_of(changed)}",
                where=str(place),
                remedy=f"Give the version in a file that only {some_of(list(self._original))} "
                "reads, such as its kustomization's `images`, or add the others to `stacks`.",
            )

    def _refusal(self) -> GitsyncError | None:
        first = min(self._refusals, key=lambda e: not isinstance(e, _Refused), default=None)
        return first and GitsyncError(first.cause, where=first.where, remedy=first.remedy)

    def _why_not(self, name: str, mention: Mention) -> GitsyncError:
        artifact, user = self._replacement.artifact, mention.resource
        cause = f"{name} has {artifact} at {mention.version.short or 'no version'}"
        cause += f" in {user.ref}" if user else ""
        if self._failed_tries >= limits.VERSION_TRIES:
            cause += f", and none of the {limits.VERSION_TRIES} likeliest places gives that"
            return GitsyncError(cause, remedy="Mark the place with Flux's $imagepolicy comment.")
        remedy = (
            "Write one version there: a range is not edited."
            if artifact.kind == "chart"
            else "Write the tag in its values, or in its kustomization's `images`."
        )
        return GitsyncError(
            f"{cause}, and none of its files on this branch gives that", remedy=remedy
        )


def _is_same(artifact: Artifact, tag: str, other: str) -> bool:
    if artifact.kind == "chart":
        tag, other = (text.removeprefix("v").replace("_", "+") for text in (tag, other))
    return tag == other
