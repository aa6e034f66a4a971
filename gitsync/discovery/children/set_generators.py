"""Runs the generators of an ApplicationSet. Each gives a list of sets of parameters.

For Go templates a set is nested. For the first template style it is flat, with dots in its names.
"""

import json
import posixpath
import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from gitsync.discovery.children.bounds import IN_CLUSTER, Bounds
from gitsync.discovery.children.requests import refs_of_revision
from gitsync.model import limits
from gitsync.model.accounts import IsCluster
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError
from gitsync.model.fields import FieldPath, format_path, value_at
from gitsync.model.globs import Globs, flat_glob
from gitsync.model.resource import Document, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.model.trees import leaves, merged
from gitsync.render.argocd.application_set import (
    ClusterGenerator,
    Generator,
    GitGenerator,
    LabelSelector,
    ListGenerator,
    MatrixGenerator,
    MergeGenerator,
    PathPattern,
    PullRequestGenerator,
)
from gitsync.render.read_limits import require_may_generate
from gitsync.render.trees import validated
from gitsync.system.slots import in_thread

_DEEPEST = 8  # Steps from `spec`. It lets a matrix or a merge hold one more, as Argo CD does.
_CLUSTER_SECRET = {"argocd.argoproj.io/secret-type": "cluster"}

# Given a `pullRequest` generator and its place in `spec`: its sets of parameters.
PullRequests = Callable[[PullRequestGenerator, FieldPath], Awaitable[list[Document]]]


@dataclass(frozen=True)
class Generators:
    document: Resource
    bounds: Bounds
    is_nested: bool
    # Given a value and sets of parameters: the value with its templates run, for each set.
    filled: Callable[[Any, Sequence[Document]], Awaitable[list[Any]]]
    pull_requests: PullRequests

    async def run(self, given: Document, at: FieldPath) -> tuple[list[Document], Document]:
        """Its sets of parameters, and its own part of the template."""
        generator = validated(Generator, given, "a generator", None, at=("spec", *at))
        if len(generator.given) != 1 or len(at) > _DEEPEST:
            cause = f"spec.{format_path(at)} is nested too deeply, or is not exactly one generator"
            remedy = "Use one of list, clusters, git, pullRequest, matrix and merge."
            raise GitsyncError(cause, remedy=remedy)
        match options := generator.given[0]:
            case ListGenerator():
                sets = self._listed(options)
            case ClusterGenerator():
                sets = await self._clusters(options)
            case GitGenerator():
                sets = await self._git(options)
            case PullRequestGenerator():
                sets = list(map(self._shaped, await self.pull_requests(options, at)))
                sets = await self._with_values(sets, options.values)
            case MatrixGenerator():
                sets = await self._matrix(options, (*at, "matrix", "generators"))
            case _:
                assert isinstance(options, MergeGenerator)
                sets = await self._merge(options, (*at, "merge", "generators"))
        _check_count(len(sets))
        selected = [found for found in sets if generator.selector.selects(_flat(found))]
        return selected, options.template

    def _listed(self, options: ListGenerator) -> list[Document]:
        elements = list(options.elements)
        for parsed in parse(options.elements_yaml.encode(), "elementsYaml", last_key_wins=True):
            given = {"elements": parsed.value}
            elements += validated(ListGenerator, given, "elementsYaml", None, at=()).elements
        return list(map(self._shaped, elements))

    async def _clusters(self, options: ClusterGenerator) -> list[Document]:
        """The stack's own target, as Argo CD's own cluster, and those that it is granted."""
        bounds, selector, sets = self.bounds, options.selector, []
        for target in bounds.targets:
            if not isinstance(bounds.context.providers.get(target), IsCluster):
                continue
            cluster, is_own = await bounds.cluster(target), target == bounds.own_target
            urls = [*(alias for alias in cluster.aliases if "://" in alias), cluster.server]
            name, server = IN_CLUSTER if is_own else (target, urls[0] or target)
            name = next((alias for alias in cluster.aliases if "://" not in alias), name)
            # Argo CD's own cluster has no Secret, and so no label, unless someone gave it one.
            has_secret = cluster.labels or cluster.annotations or not is_own
            labels = {**_CLUSTER_SECRET, **cluster.labels} if has_secret else {}
            if selector == LabelSelector() or (has_secret and selector.selects(labels)):
                found = {"name": name, "nameNormalized": _normalized(name), "server": server}
                metadata = {"labels": labels, "annotations": dict(cluster.annotations)}
                sets.append(self._shaped({**found, "project": "", "metadata": metadata}))
        sets = await self._with_values(sets, options.values)
        return [{"clusters": sets}] if options.flat_list else sets

    async def _git(self, options: GitGenerator) -> list[Document]:
        repository = self.bounds.repository_at(options.repo_url)
        _, tip = await self.bounds.followed(repository, refs_of_revision(options.revision))
        if isinstance(tip, GitsyncError):
            raise tip.with_traceback(None)
        if bool(options.directories) == bool(options.files):
            raise GitsyncError("a git generator takes directories or files", remedy="Give one.")
        require_may_generate(self.bounds.root, self.document, tip)

        def read() -> list[Document]:
            if options.directories:
                paths = _directories(tip, options.directories)
                return [self._of_path(path, None, options) for path in paths]
            return [
                self._shaped(content) | self._of_path(*posixpath.split(file), options)
                for file in _files(tip, options.files)
                for content in _mappings_in(tip, file)
            ]

        return await self._with_values(await in_thread(read), options.values)

    def _of_path(self, folder: str, file: str | None, options: GitGenerator) -> Document:
        folder, prefix = folder or ".", options.path_param_prefix
        name, segments = posixpath.basename(folder), folder.split("/")
        parts = {"basename": name, "basenameNormalized": _normalized(name)}
        parts |= {"filename": file, "filenameNormalized": _normalized(file)} if file else {}
        if self.is_nested:
            nested = {"path": {"path": folder, "segments": segments, **parts}}
            return {prefix: nested} if prefix else nested
        path = f"{prefix}.path" if prefix else "path"
        by_position = {f"{path}[{number}]": segment for number, segment in enumerate(segments)}
        return {path: folder} | by_position | {f"{path}.{key}": text for key, text in parts.items()}

    async def _matrix(self, options: MatrixGenerator, at: FieldPath) -> list[Document]:
        """Each set of the first with each of the second, which may use the first's parameters."""
        firsts, _ = await self.run(options.generators[0], (*at, 0))
        given, own_values = _without_values(options.generators[1])
        by_generator: dict[str, list[Document]] = {}
        sets: list[Document] = []
        for first, second in zip(firsts, await self.filled(given, firsts), strict=True):
            if (key := json.dumps(second)) not in by_generator:
                by_generator[key], _ = await self.run(second, (*at, 1))
            _check_count(len(sets) + len(by_generator[key]))
            for other in by_generator[key]:
                if not self.is_nested and any(first.get(k, v) != v for k, v in other.items()):
                    cause = "the generators of a matrix give one parameter two values"
                    raise GitsyncError(cause, remedy="Rename one, or use pathParamPrefix.")
                sets.append(merged(other, first))
        return await self._with_values(sets, own_values)

    async def _merge(self, options: MergeGenerator, at: FieldPath) -> list[Document]:
        """The sets of the first, each overridden by those of the others with the same keys."""
        base: dict[str, Document] = {}
        for number, generator in enumerate(options.generators):
            sets, _ = await self.run(generator, (*at, number))
            by_key = {json.dumps([_at(s, key) for key in options.merge_keys]): s for s in sets}
            if len(by_key) < len(sets):
                cause = "a generator of a merge has two sets with the same mergeKeys"
                raise GitsyncError(cause, remedy="Add a key that tells them apart.")
            base = {k: merged(s, by_key.get(k, {})) for k, s in base.items()} if number else by_key
        return list(base.values())

    async def _with_values(self, sets: list[Document], values: Document) -> list[Document]:
        if not values:
            return sets
        pairs = zip(sets, await self.filled(values, sets), strict=True)
        return [merged(found, self._shaped({"values": filled})) for found, filled in pairs]

    def _shaped(self, parameters: Document) -> Document:
        return parameters if self.is_nested else _flat(parameters)


def _without_values(generator: Document) -> tuple[Document, Document]:
    """A generator and its `values`, which may use its own parameters and so are filled in last."""
    for kind in ("git", "clusters", "pullRequest"):
        if isinstance(values := value_at(generator, (kind, "values")), dict):
            return generator | {kind: generator[kind] | {"values": {}}}, values
    return generator, {}


def _flat(parameters: Document) -> dict[str, str]:
    return {".".join(map(str, path)): _as_go_prints(leaf) for path, leaf in leaves(parameters)}


def _as_go_prints(leaf: Any) -> str:
    """Argo CD reads every number as a float, so it writes a million as 1e+06."""
    if isinstance(leaf, bool):
        return str(leaf).lower()
    if not isinstance(leaf, int | float):
        return "<nil>" if leaf is None else str(leaf)
    number = Decimal(repr(float(Decimal(leaf)))).normalize()
    if not number.is_finite() or -4 <= number.adjusted() < 6:
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03}"


def _at(parameters: Document, key: str) -> Any:
    return parameters.get(key, value_at(parameters, tuple(key.split("."))))


def _normalized(name: str) -> str:
    return re.sub(r"[^a-z0-9.-]", "-", name.lower())[:253].strip("-.")


def _check_count(count: int) -> None:
    if count > limits.CHILD_STACKS:
        cause = f"its generators give more than the limit of {limits.CHILD_STACKS:,} Applications"
        raise GitsyncError(cause, remedy="Split it.")


def _directories(snapshot: Snapshot, patterns: Sequence[PathPattern]) -> list[str]:
    found: dict[bool, set[str]] = {True: set(), False: set()}
    for pattern in patterns:
        paths = [""]
        for name in pattern.path.split("/"):  # As in Argo CD, `./apps/*` and `apps/*/` match none.
            fits = Globs([name], extended=False).match
            below = (entry for path in paths for entry in _entries(snapshot, path))
            paths = [
                path
                for path, is_folder in below
                if is_folder and fits(last := posixpath.basename(path)) and not last.startswith(".")
            ]
        found[pattern.exclude].update(paths)
    return sorted(found[False] - found[True])


def _files(snapshot: Snapshot, patterns: Sequence[PathPattern]) -> list[str]:
    """As `git ls-files` matches them, where `*` also crosses a slash."""
    found: dict[bool, set[str]] = {True: set(), False: set()}
    for pattern in patterns:
        text = posixpath.normpath(pattern.path)
        fits, top = flat_glob(text), posixpath.dirname(re.split(r"[*?\[{]", text)[0])
        folders = [top] if (entry := snapshot.find(top)) and entry.is_folder else []
        while folders:
            for path, is_folder in _entries(snapshot, folders.pop()):
                if is_folder:
                    folders.append(path)
                elif fits(path):
                    found[pattern.exclude].add(path)
    return sorted(found[False] - found[True])


def _entries(snapshot: Snapshot, folder: str) -> Iterator[tuple[str, bool]]:
    """Each path in it, and whether that is a folder. A link to a folder is not followed."""
    for name in snapshot.children(folder):
        path = posixpath.join(folder, name)
        limits.spend(limits.BYTES_PER_NODE)
        if (entry := snapshot.find(path)) and not (entry.is_folder and entry.real_path != path):
            yield path, entry.is_folder


def _mappings_in(snapshot: Snapshot, file: str) -> list[Document]:
    """A file has one set of parameters or a list of them. An empty one has one that is empty."""
    values = [parsed.value for parsed in parse(snapshot.read(file), file, last_key_wins=True)]
    value: Any = next(iter(values), {})
    mappings = value if isinstance(value, list) else [value]
    if not all(isinstance(mapping, dict) for mapping in mappings):
        raise GitsyncError("it is not a mapping", where=file, remedy="Write key: value.")
    return mappings
