"""Gathers a chart and its dependencies, so that Helm has nothing to fetch or to follow."""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, TemporaryError, about
from gitsync.model.resource import Document, UsedChart
from gitsync.registry.hosts import Hosts
from gitsync.render.helm import versions
from gitsync.render.helm.archives import Files, UnpackBudget, pack, unpack
from gitsync.render.helm.helmignore import Helmignore
from gitsync.render.helm.hosts import fetching
from gitsync.render.helm.registries import ChartRequest, Registries
from gitsync.render.job import Job, beside
from gitsync.render.sops_format import format_of
from gitsync.render.trees import as_yaml
from gitsync.render.walk import StackFolder
from gitsync.system.slots import in_thread, remote_call

_DEEPEST = 10
_HELMS_OWN = (
    *("values.yaml", "values.schema.json", ".helmignore"),
    *("Chart.lock", "requirements.yaml", "requirements.lock"),
)
_SCHEMA = re.compile(r"(charts/[^/]+/)*values\.schema\.json")
# What Helm loads by itself. Any other file matters only to a template that asks for it.
_LOADED = re.compile(
    r"(charts/[^/]+/)*(templates/.+|crds/.+|charts/[^/]+|(Chart|values|requirements)\.[^/]+)"
)
_CRD_NAME = re.compile(rb"""name["']?:\s*+["']?([a-z0-9-]++\.[a-z0-9.-]+)""")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_BUILT_IN_DRAFT = r"https?://json-schema\.org/(draft-0[467]/|draft/20(19-09|20-12)/)?schema#?"


@dataclass(frozen=True, repr=False)
class Chart:
    files: Files
    title: str  # Its name and version, and those of the dependencies that were fetched.
    folder: str | None  # In the repository.

    def mentions(self, pattern: bytes) -> bool:
        """Whether a file matches this regular expression, in packed dependencies too. Blocks."""
        return any(re.search(pattern, content) for _, content in self.unpacked())

    def crd_names(self) -> frozenset[str]:
        """The CRDs that files in `crds/` name, found without parsing those large files. Blocks."""
        return frozenset(
            name.decode()
            for path, content in self.unpacked()
            if re.match(r"(charts/[^/]+/)*crds/", path)
            for name in _CRD_NAME.findall(content)
        )

    def unpacked(self) -> Iterator[tuple[str, bytes]]:
        """Each file. Those of a packed dependency have their paths within it. Blocks."""
        ahead, budget = list(self.files.items()), UnpackBudget()
        while ahead:
            path, content = ahead.pop()
            if re.fullmatch(r"(charts/[^/]+/)*charts/[^/]+\.tgz", path):
                ahead += unpack(content, budget, path).items()
            else:
                yield path, content

    def as_built(self, version: str) -> "Chart":
        """With this version, if that is its own with a build after the `+`."""
        base, _, build = version.removeprefix("v").partition("+")
        if not build or base != _plain_version(self.files, self.title):
            return self
        return replace(self, files=_with_build(self.files, build, self.title))

    def digest(self) -> str:
        each = [(path, hashlib.sha256(data).hexdigest()) for path, data in self.files.items()]
        return hashlib.sha256(ascii(sorted(each)).encode()).hexdigest()


class ChartLoader:
    """Loads one chart and its dependencies, from git or from registries."""

    def __init__(self, job: Job, registries: Registries, hosts: Hosts) -> None:
        self._job = job
        self._registries = registries
        self._hosts = hosts
        self._budget = UnpackBudget()
        self._fetched: list[str] = []

    async def local(self, folder: str, exclude: Sequence[str] = ()) -> Chart:
        """Helm applies `.helmignore`. That is done here too only if the whole folder is refused."""
        try:
            return await self._local(folder, exclude, is_whole=True)
        except TemporaryError:
            raise
        except GitsyncError:
            self._budget, self._fetched = UnpackBudget(), []
            return await self._local(folder, exclude, is_whole=False)

    async def _local(self, folder: str, exclude: Sequence[str], *, is_whole: bool) -> Chart:
        files = await self._with_dependencies(folder, exclude, (), is_whole=is_whole)
        title = " with ".join(filter(None, (_title(files, folder), ", ".join(self._fetched))))
        return Chart(await in_thread(self._checked, files, folder), title, folder)

    async def remote(self, wanted: ChartRequest, *, with_digest: bool = False) -> Chart:
        """`with_digest` adds a part of its manifest's digest to its version, as Flux does."""
        files = await self._fetch(wanted, with_digest=with_digest)
        checked = await in_thread(self._checked, files, wanted.name)
        return Chart(checked, _title(files, wanted.name), None)

    async def _fetch(self, wanted: ChartRequest, *, with_digest: bool = False) -> Files:
        with fetching(self._job, self._hosts, wanted) as hosts:
            return await self._fetch_from(hosts, wanted, with_digest)

    async def _fetch_from(self, hosts: Hosts, wanted: ChartRequest, with_digest: bool) -> Files:
        registries, began = self._registries, self._job.began
        with remote_call():
            version = await registries.resolve(hosts, wanted, began)

        async def has_newer(since: float) -> bool:
            return await registries.resolve(hosts, wanted, since) != version

        self._job.probes.append(has_newer)
        resolved = replace(wanted, version=version)
        with remote_call():
            archive = await registries.archive(hosts, resolved, began)
            digest = await registries.manifest_digest(hosts, resolved) if with_digest else ""
        files = await in_thread(unpack, archive, self._budget, f"{wanted.name} {version}")
        if version.startswith("sha256:"):
            own = (await in_thread(_metadata, files, wanted.name))["version"]
            self._note_used(wanted, own, version if wanted.is_pinned else "")
        else:
            self._note_used(wanted, version)
        return await in_thread(_with_build, files, digest[:12], wanted.name) if digest else files

    def _note_used(self, wanted: ChartRequest, version: str, digest: str = "") -> None:
        repository = wanted.repository.partition("?")[0]  # A query may hold a signature.
        self._job.charts.append(UsedChart(repository, wanted.name, version, digest))

    async def _with_dependencies(
        self, folder: str, exclude: Sequence[str], above: tuple[str, ...], *, is_whole: bool = False
    ) -> Files:
        where = f"{folder}/Chart.yaml".lstrip("/")
        if folder in above or len(above) > _DEEPEST:
            cause = f"charts depend on each other: {' -> '.join((*above, folder))}"
            raise GitsyncError(cause, where=where, remedy="Remove one dependency.")
        files = await in_thread(self._read, folder, exclude, is_whole)
        needed = _dependencies(files, ("Chart.yaml", "requirements.yaml"), folder)
        locked = _dependencies(files, ("Chart.lock", "requirements.lock"), folder)
        with about(where=where):
            present = await in_thread(self._vendored, files, needed, folder)
            for number, dependency in enumerate(needed):
                if copy := next((have for have in present if _serves(have, dependency)), None):
                    self._note_used(dependency, copy["version"])
                else:
                    found = await self._dependency(dependency, locked, (*above, folder))
                    present.append(_metadata(found, dependency.name))
                    if not _serves(present[-1], dependency):
                        wanted = f"{dependency.name} {dependency.version}"
                        cause = f"the dependency {wanted} is {_title(found, '')}"
                        raise GitsyncError(cause, remedy="Correct its name or version.")
                    files[f"charts/dependency-{number}.tgz"] = await in_thread(pack, found)
        return files

    async def _dependency(
        self, dependency: ChartRequest, locked: list[ChartRequest], above: tuple[str, ...]
    ) -> Files:
        if dependency.repository.startswith("file://") and not dependency.repository.startswith(
            "file:///"
        ):
            folder = beside(above[-1], dependency.repository.removeprefix("file://"), None)
            return await self._with_dependencies(folder, (), above)
        if not dependency.repository.startswith(("https://", "http://", "oci://")):
            raise GitsyncError(
                f"the dependency {dependency.name} {dependency.version} is not in charts/, "
                "and has no usable URL",
                remedy="Give its `repository` as https://…, oci://… or a relative file://… path.",
            )
        pins = (
            p for p in locked if (p.name, p.repository) == (dependency.name, dependency.repository)
        )
        found = await self._fetch(
            next((p for p in pins if versions.fits(p.version, dependency.version)), dependency)
        )
        self._fetched.append(_title(found, dependency.name))
        return found

    def _read(self, folder: str, exclude: Sequence[str], is_whole: bool) -> Files:
        snapshot = self._job.snapshot
        if snapshot.find(f"{folder}/Chart.yaml".lstrip("/")) is None:
            raise GitsyncError(
                "it has no Chart.yaml", where=folder or ".", remedy="Check the path."
            )
        walk = StackFolder(snapshot, folder, exclude)
        rules = posixpath.join(folder, ".helmignore")
        ignored = Helmignore(snapshot.read(rules) if not is_whole and snapshot.find(rules) else b"")
        found = walk.files(hidden_folders=True, skip=None if is_whole else ignored.drops)
        paths = [path for path, _ in found]
        # `exclude: [values.yaml]`, meant for plain folders, would turn a chart's parts off.
        charts = [posixpath.dirname(p) for p in paths if posixpath.basename(p) == "Chart.yaml"]
        own = (posixpath.join(chart, name) for chart in charts for name in _HELMS_OWN if exclude)
        paths += [path for path in own if path not in paths and snapshot.find(path)]
        files, unreadable = {}, None
        for path in paths:
            try:
                content = files[walk.relative(path)] = snapshot.read(path)
            except GitsyncError as error:  # Such as a logo that is stored with Git LFS.
                if is_whole or isinstance(error, TemporaryError):
                    raise
                if _LOADED.fullmatch(walk.relative(path)):
                    raise
                unreadable = unreadable or error
            else:
                self._budget.spend(len(content), folder)
        if unreadable and Chart(files, "", folder).mentions(rb'[."]Files\b'):
            raise unreadable
        return files

    def _vendored(self, files: Files, needed: list[ChartRequest], folder: str) -> list[Document]:
        """Drops a copy that Chart.yaml has moved on from, which Helm would render regardless."""
        present = []
        for path in [p for p in files if re.fullmatch(r"charts/[^/]+(\.tgz|/Chart\.yaml)", p)]:
            where = f"{folder}/{path}"
            is_packed = path.endswith(".tgz")
            inner = (
                unpack(files[path], UnpackBudget(), where)
                if is_packed
                else {"Chart.yaml": files[path]}
            )
            metadata = _metadata(inner, where)
            named = [dependency for dependency in needed if dependency.name == metadata["name"]]
            if not named or any(_serves(metadata, dependency) for dependency in named):
                present.append(metadata)
                continue
            for stale in [p for p in files if p.startswith(path.removesuffix("Chart.yaml"))]:
                del files[stale]
        return present

    def _checked(self, files: Files, where: str, depth: int = 0) -> Files:
        if depth > _DEEPEST or any("\\" in path for path in files):
            cause = "the chart nests archives too deeply, or has a \\ in a file's name"
            raise GitsyncError(cause, where=where, remedy="Package it again.")
        checked = dict(files)
        for path, content in files.items():
            if _SCHEMA.fullmatch(path) and content.strip():
                checked[path] = _self_contained(content, f"{where}/{path}")
            elif _is_dependency_values(path, depth) and format_of(content, path):
                cause = "a dependency's own values may not be encrypted"
                remedy = "List the file under `values_files`, with its keys below the chart's name."
                raise GitsyncError(cause, where=f"{where}/{path}", remedy=remedy)
            elif re.fullmatch(r"(charts/[^/]+/)*charts/[^/]+\.tgz", path):
                inner = unpack(content, self._budget, f"{where}/{path}")
                checked[path] = pack(self._checked(inner, f"{where}/{path}", depth + 1))
        return checked


def _is_dependency_values(path: str, depth: int) -> bool:
    is_values = re.fullmatch(r"(charts/[^/]+/)*values\.yaml", path)
    return bool(is_values and (depth or "/" in path))


def _self_contained(schema: bytes, where: str) -> bytes:
    """Removes references to URLs and files from a values schema, as Helm would follow them."""

    def leads_out(key: str, value: Any) -> bool:
        if key == "$schema" and isinstance(value, str):
            return not re.fullmatch(_BUILT_IN_DRAFT, value)
        return key in _REFERENCES and isinstance(value, str) and not value.startswith("#")

    try:
        kept = json.loads(
            schema, object_hook=lambda o: {k: o[k] for k in o if not leads_out(k, o[k])}
        )
    except (ValueError, RecursionError):
        raise GitsyncError("not valid JSON", where=where, remedy="Correct it.") from None
    return json.dumps(kept).encode()


def _mapping(files: Files, name: str, where: str) -> Document:
    """Reads a YAML file with every value as text, since `version: 1.10` is not a number."""
    content = files.get(name, b"")
    parse(content, f"{where}/{name}".lstrip("/"), last_key_wins=True)
    found = next(iter(yaml.load_all(content, yaml.CBaseLoader)), None)
    return found if isinstance(found, dict) else {}


def _metadata(files: Files, where: str) -> Document:
    metadata = _mapping(files, "Chart.yaml", where)
    if not all(isinstance(metadata.get(key), str) for key in ("name", "version")):
        raise GitsyncError("Chart.yaml needs a name and a version", where=where, remedy="Add them.")
    return metadata


def _plain_version(files: Files, where: str) -> str:
    """As Flux writes it before a build: with no `v`, and with all three numbers."""
    version: str = _metadata(files, where)["version"].removeprefix("v").partition("+")[0]
    numbers, dash, prerelease = version.partition("-")
    return numbers + ".0" * (2 - numbers.count(".")) + dash + prerelease


def _with_build(files: Files, build: str, where: str) -> Files:
    """With this after the `+` of the chart's version."""
    version = _plain_version(files, where)
    metadata = parse(files["Chart.yaml"], where, last_key_wins=True)[0].value
    return files | {"Chart.yaml": as_yaml([metadata | {"version": f"{version}+{build}"}])}


def _title(files: Files, where: str) -> str:
    return "{name} {version}".format_map(_metadata(files, where))


def _serves(metadata: Document, wanted: ChartRequest) -> bool:
    return metadata["name"] == wanted.name and (
        not wanted.version or versions.fits(metadata["version"], wanted.version)
    )


def _dependencies(files: Files, names: tuple[str, ...], where: str) -> list[ChartRequest]:
    return [
        ChartRequest(*(str(dependency.get(key, "")) for key in ("repository", "name", "version")))
        for name in names
        for dependency in _mapping(files, name, where).get("dependencies") or ()
        if isinstance(dependency, dict)
    ]
