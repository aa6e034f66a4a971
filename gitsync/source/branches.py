"""What pull requests need of git: their heads, trial merges, and commits of our own."""

import asyncio
import contextlib
import os
import re
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO

import structlog

from gitsync.config.schema import GitRef
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.resource import Origin
from gitsync.source.address import Address, without_user
from gitsync.source.local import identity
from gitsync.source.mirror import Mirror
from gitsync.source.refs import COMMIT_ID, Refs
from gitsync.system.programs import ProgramResult
from gitsync.system.slots import in_thread

log = structlog.get_logger()

_NAME, _EMAIL = "gitsync", "gitsync@localhost"
# So that the same trial merge is the same commit, and leaves nothing new in the mirror.
_TIMELESS = {f"GIT_{role}_DATE": "@0 +0000" for role in ("AUTHOR", "COMMITTER")}
_USAGE_ERROR = 129
_MOST_CONFLICTS = 20
_MOST_REBASED = 250


class Conflict(GitsyncError):
    def __init__(self, places: list[Origin]) -> None:
        remedy = "Merge the base branch into the pull request, or rebase it."
        super().__init__("conflicts with the base branch", where=places[0], remedy=remedy)
        self.places = places


class Branches:
    """Works on branches.

    Its merges and commits only add objects to the mirror, so they take no lock and delay no fetch.
    """

    def __init__(self, mirror: Mirror) -> None:
        self._mirror = mirror
        self._default: str | None = None

    @property
    def tips(self) -> Mapping[str, str]:
        return self._refs.branches

    def tip(self, branch: str) -> str | None:
        """The branch's commit at the last fetch."""
        return self._refs.branches.get(branch)

    async def name_of(self, ref: GitRef) -> str | None:
        """The branch that a ref follows. None for a tag."""
        if ref.kind != "default":
            return ref.value if ref.kind == "branch" else None
        refs = self._refs
        candidates = [name for name, commit in refs.branches.items() if commit == refs.default]
        if len(candidates) == 1:
            self._default = candidates[0]
        elif candidates and self._default not in candidates:
            listed = await self._remote(["ls-remote", "--symref"], "HEAD")
            found = re.match(r"ref: refs/heads/(\S+)", listed)
            self._default = found[1] if found else None
        return self._default

    async def fetch_head(self, commit: str, ref: str, url: str | None) -> None:
        """Makes sure of a pull request's commit, which may be on none of our branches."""
        if not COMMIT_ID.fullmatch(commit) or not ref.startswith("refs/"):
            raise GitsyncError("the forge does not show the pull request's commit")
        if await self._is_complete(commit):
            return
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        await self._remote(["fetch", *options], ref, Address.parse(url) if url else None)
        if not await self._is_complete(commit):
            raise TemporaryError(f"{ref} does not have the commit {commit[:12]} yet")

    async def merge(self, base: str, head: str) -> str:
        """A commit, on no branch, of what merging would give. Raises Conflict.

        A stranger chooses `head`, so this uses the runner, which kills git when it is cancelled.
        """
        options = ("--write-tree", "--name-only", "--no-messages", "-z")
        done = await self._run("merge-tree", *options, base, head)
        tree, *conflicts = os.fsdecode(done.output).rstrip("\0").split("\0")
        if done.status == _USAGE_ERROR:
            raise GitsyncError("this git cannot try a merge", remedy="Install git 2.38 or newer.")
        if "unrelated histories" in done.errors:
            raise GitsyncError("it shares no history with the base branch", remedy="Rebase it.")
        if done.status and not conflicts:
            raise _failure("merge-tree", done)
        if conflicts:
            paths = conflicts[:_MOST_CONFLICTS]
            raise Conflict([await self._first_marker(tree, path) for path in paths])
        return await in_thread(self._commit, tree, [base, head], "Trial merge", _TIMELESS)

    async def commit(self, parent: str, files: Mapping[str, bytes], message: str) -> str:
        """A commit, on no branch, that writes these files. Those that exist keep their mode."""

        def build() -> str:
            git, entries = self._mirror.clone.local(), []
            for path, content in files.items():
                with _file_of(content) as file:
                    blob = git.hash_object(w=True, stdin=True, istream=file)
                mode = git.ls_tree(parent, "--", path)[:6] or "100644"
                entries.append(f"{mode} {blob}\t{path}")
            return self._commit(self._tree_with(parent, entries), [parent], message)

        return await in_thread(build)

    async def differences(self, first: str, other: str, within: Collection[str]) -> list[str]:
        """The files that differ, at or below these paths."""
        options = {"r": True, "z": True, "name_only": True, "no_renames": True}
        listed = await in_thread(
            lambda: self._mirror.clone.local().diff_tree(first, other, **options)
        )
        return [
            path
            for path in filter(None, listed.split("\0"))
            if any(f"{path}/".startswith(f"{root}/".lstrip("/")) for root in within)
        ]

    async def restore(self, parent: str, source: str, paths: Collection[str], message: str) -> str:
        """A commit, on no branch, in which these files are as in `source`, or absent as there."""

        def build() -> str:
            listed = self._mirror.clone.local().ls_tree(source, r=True, z=True).split("\0")
            entries = [f"0 {'0' * len(parent)}\t{path}" for path in paths]
            entries += [entry for entry in listed if entry.partition("\t")[2] in paths]
            return self._commit(self._tree_with(parent, entries), [parent], message)

        return await in_thread(build)

    async def is_ours(self, commit: str) -> bool:
        found = await asyncio.to_thread(self._mirror.clone.objects.commit, commit)
        return bool(found and f"\ncommitter {_NAME} <{_EMAIL}> ".encode() in found.content)

    async def delete_if_ours(self, branch: str, base: str | None = None) -> None:
        """Fetches and deletes a branch, unless somebody else's commit would go with it.

        `base` is the branch that it was made from. A failure is only logged, as the work that
        the branch was for is done.
        """
        try:
            await self._mirror.fetch()
            tip, base_tip = self.tip(branch), self.tip(base) if base else None
            if tip and await self.is_only_ours(tip, base_tip):
                await self.push(branch, None, replacing=tip)
        except GitsyncError as error:
            log.info("a branch is left behind", branch=branch, error=str(error))

    async def is_only_ours(self, head: str, base: str | None) -> bool:
        """Whether we made all that `head` has and `base` has not. Without a base: the head."""
        commits = await self.following(base, head) if base else [head]
        return all([await self.is_ours(commit) for commit in commits])

    async def push(self, branch: str, commit: str | None, *, replacing: str | None) -> None:
        """Moves or deletes a branch, unless someone else has moved it from `replacing`."""
        ref = f"refs/heads/{branch}"
        lease = f"--force-with-lease={ref}:{replacing or ''}"
        await self._remote(["push", "--quiet", lease], f"{commit or ''}:{ref}")

    async def leading_to(self, commit: str, since: str | None, most: int) -> list[str]:
        """The commit, then those before it on its branch that `since` does not have."""
        ends = [commit, f"^{since}"] if since else [commit]
        options = {"first_parent": True, "ignore_missing": True, "max_count": most}
        listed = await in_thread(
            lambda: self._mirror.clone.local().rev_list(*ends, "--", **options)
        )
        return listed.split() or [commit]

    async def following(self, commit: str, last: str) -> list[str]:
        """The branch's own commits after this one and up to `last`, oldest first."""
        if commit == last:
            return []
        done = await self._run("rev-list", "--first-parent", "--reverse", last, f"^{commit}", "--")
        return done.output.decode().split()

    async def removing(
        self, word: str, paths: Collection[str], last: str, since: str | None
    ) -> list[tuple[str, str]]:
        """The branch's commits that took out a line with this word, each with the one before it.

        The newest comes first. Only these paths are searched, and only after `since`.
        """
        found = await self._run(
            *("--literal-pathspecs", "log", "--first-parent", "--format=%x00%H %P", "--patch"),
            *("--unified=0", "--no-renames", "--no-ext-diff", "--no-textconv", "--ignore-missing"),
            "-G" + re.sub(r"[^\w-]", r"[\g<0>]", word),
            *([last, f"^{since}"] if since else [last]),
            *("--", *(path or "." for path in paths)),
        )
        if found.status:
            raise _failure("log", found)
        removed = re.compile(rf"^-.*(?<![\w.]){re.escape(word)}(?![\w.-])", re.MULTILINE)
        entries = (text.partition("\n") for text in os.fsdecode(found.output).split("\0"))
        commits = (ids.split() for ids, _, patch in entries if removed.search(patch))
        return [(ids[0], ids[1]) for ids in commits if len(ids) > 1]

    async def changing(
        self, paths: Collection[str], last: str, since: str | None
    ) -> list[tuple[str, str]]:
        """As `removing`, but all the commits that changed these paths."""
        found = await self._run(
            *("--literal-pathspecs", "log", "--first-parent", "--format=%H %P", "--ignore-missing"),
            *([last, f"^{since}"] if since else [last]),
            *("--", *paths),
        )
        if found.status:
            raise _failure("log", found)
        commits = map(str.split, found.output.decode().splitlines())
        return [(ids[0], ids[1]) for ids in commits if len(ids) > 1]

    async def has_original_of(self, commit: str, head: str) -> bool:
        """Whether a pull request's head has this commit as it was before a rebase.

        A rebase keeps the author, the author's time and the subject.
        """
        options = ("log", "-z", "--format=%ae %at %s", "--no-show-signature")
        own = await self._run(*options, "-1", commit, "--")
        theirs = await self._run(*options, f"-{_MOST_REBASED}", head, "--not", f"{commit}^@", "--")
        return not own.status and own.output.rstrip(b"\0") in theirs.output.split(b"\0")

    @property
    def _refs(self) -> Refs:
        return self._mirror.clone.refs() or Refs()

    async def _is_complete(self, commit: str) -> bool:
        """Whether the mirror has the commit's files too.

        A fetch that is under way may not have brought them yet.
        """
        if commit in self._refs.branches.values():
            return True
        done = await self._run("rev-list", "--quiet", "--objects", commit, "--not", "--all")
        return not done.status

    async def _first_marker(self, tree: str, path: str) -> Origin:
        text = (await self._run("cat-file", "blob", f"{tree}:{path}")).output
        marker = re.search(rb"^<{7} ", text, re.MULTILINE)
        return Origin(path, text.count(b"\n", 0, marker.start()) + 1 if marker else 0)

    def _tree_with(self, commit: str, entries: Iterable[str]) -> str:
        """The commit's tree with these lines of `update-index --index-info` applied."""
        git, lines = self._mirror.clone.local(), "".join(f"{entry}\0" for entry in entries)
        with tempfile.TemporaryDirectory() as folder, _file_of(os.fsencode(lines)) as file:
            env = {"GIT_INDEX_FILE": str(Path(folder, "index"))}
            git.read_tree(commit, env=env)
            git.update_index("-z", "--index-info", istream=file, env=env)
            return str(git.write_tree(env=env))

    def _commit(
        self, tree: str, parents: list[str], message: str, dates: Mapping[str, str] | None = None
    ) -> str:
        git, env = self._mirror.clone.local(), {**identity(_NAME, _EMAIL), **(dates or {})}
        with _file_of(message.encode()) as file:
            return str(git.commit_tree(tree, p=parents, no_gpg_sign=True, istream=file, env=env))

    async def _run(self, *argv: str) -> ProgramResult:
        return await self._mirror.git.run(self._mirror.clone.git_dir, *argv)

    async def _remote(self, argv: list[str], ref: str, address: Address | None = None) -> str:
        clone = self._mirror.clone
        address = address or clone.address
        done = await self._mirror.git.run(
            clone.git_dir, *argv, "--", address.url, ref, remote=address
        )
        if done.status:
            raise _failure(argv[0], done)
        return os.fsdecode(done.output).strip()


@contextlib.contextmanager
def _file_of(content: bytes) -> Iterator[IO[bytes]]:
    """For git's standard input, which GitPython takes only from a real file."""
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        yield file


def _failure(command: str, done: ProgramResult) -> TemporaryError:
    return TemporaryError(without_user(f"git {command} failed: {' '.join(done.errors.split())}"))
