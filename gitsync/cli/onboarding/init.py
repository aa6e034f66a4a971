"""`gitsync init`: finds the stacks of a repository by rendering its folders."""

import os
import posixpath
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gitsync.cli.onboarding.survey import Survey
from gitsync.cli.process import run_until_signal
from gitsync.config.forge import locate_forge
from gitsync.config.schema import Config, GitRef, RepositorySettings, Stack, StackSettings
from gitsync.migrate.draft import Draft
from gitsync.migrate.folders import (
    MANIFEST,
    InputReader,
    Inputs,
    holds_resources,
    is_kustomization,
    listing,
)
from gitsync.migrate.repositories import LocalCheckout
from gitsync.migrate.root_modules import module_folders
from gitsync.model import opentofu
from gitsync.model.children import TOOL_NAMES
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.provider import Access
from gitsync.model.resource import Document, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.model.writing import to_yaml
from gitsync.providers.kubernetes.kubeconfig import load_profile
from gitsync.render.kustomization import KUSTOMIZATION_FILES
from gitsync.render.pipeline import RenderPipeline
from gitsync.source.bases import BaseMirrors
from gitsync.source.mirror import Mirror

_REPOSITORY = "infra"
_PROGRAM_INPUT = re.compile(r"^Chart\.yaml$|\.(tf|tofu)(\.json)?$")
_TARGET_OF_GROUP = {"files.gitsync": "host", opentofu.GROUP: "tofu"}
_HEADER = "# Look with `gitsync plan` before the first `gitsync sync` or `gitsync run`.\n"


@dataclass
class _Candidate:
    path: str
    exclude: list[str] = field(default_factory=list)  # YAML and JSON files that are no resources.
    resources: list[Resource] = field(default_factory=list)

    @property
    def targets(self) -> list[str]:
        groups = {resource.ref.group for resource in self.resources} - {"gitsync"}
        return sorted({_TARGET_OF_GROUP.get(group, "cluster") for group in groups}) or ["cluster"]

    @property
    def files_read(self) -> set[str]:
        modules = (resource for resource in self.resources if resource.ref.group == opentofu.GROUP)
        called = (path for resource in modules for path in resource.body["spec"].get("files", ()))
        return {*(resource.origin.file for resource in self.resources), *called}

    def charts(self, *, inflated: bool) -> set[str]:
        """The names and versions of the charts that it is, or that its `helmCharts` name."""
        origins = (resource.origin for resource in self.resources)
        if inflated:
            return {o.chart for o in origins if posixpath.basename(o.file) in KUSTOMIZATION_FILES}
        return {o.chart for o in origins if o.file.startswith(f"{self.path}/templates/")} - {""}


def write_config(
    config: Path, url: str, branch: str | None, token_env: str | None, root: Path, *, force: bool
) -> tuple[dict[str, Any], list[str]]:
    """What it found, and the lines that say what is left to do."""
    if config.exists() and not force:
        raise UsageError("it exists already", where=config, remedy="Overwrite it with --force.")
    folder = config.parent.absolute()
    given: dict[str, Any] = {
        "url": os.path.relpath(url, folder) if Path(url).exists() else url,
        **({"branch": branch} if branch else {}),
        **({"token": {"env": token_env}} if token_env else {}),
    }
    try:
        settings = RepositorySettings.model_validate(given, context={"folder": folder})
    except ValidationError as error:
        raise UsageError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    context = _current_context()
    cluster = {"type": "kubernetes", **({"context": context} if context else {})}
    draft = Draft(repositories={_REPOSITORY: given | {"url": settings.url}})
    try:
        kept, left_out = run_until_signal(_survey(settings, draft, cluster))
    except GitsyncError as error:
        if "`token`" in error.remedy:  # There is no gitsync.yaml to look for that key in.
            error.remedy = (
                "Export a token that may read it, and name that variable with --token-env."
            )
        raise
    if not (kept or draft.stacks):
        reasons = "".join(f"\n  {path}: {reason}" for path, reason in left_out.items())
        raise GitsyncError(f"found no stack: commit a folder of manifests first{reasons}")
    known = {
        "cluster": cluster,
        "tofu": {"type": "opentofu"},
        "host": {
            "type": "files",
            "root": str(root) if root.is_absolute() else os.path.relpath(root, folder),
        },
    }
    document, report = draft.document(), draft.report()
    if settings.url.startswith("http") and not locate_forge(settings.url, None):
        report.append(
            "For plans on pull requests, set the repository's `forge.type`, such as gitlab."
        )
    repository = draft.repositories[_REPOSITORY] | given
    document["repositories"] = document["repositories"] | {_REPOSITORY: repository}
    document["targets"] |= {name: known[name] for candidate in kept for name in candidate.targets}
    document["stacks"] = _definitions(kept, document["stacks"])
    comments = "".join(f"# {ascii(line)[1:-1]}\n" for line in report) + "".join(
        f"# Left out {path!r}: {ascii(reason)[1:-1]}\n" for path, reason in left_out.items()
    )
    try:
        config.write_text(_HEADER + to_yaml([document]) + comments, encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write it: {error.strerror}", where=config) from None
    return {
        "config": str(config),
        "stacks": list(document["stacks"]),
        "left_out": left_out,
        "context": context if "cluster" in document["targets"] else None,
        "to_supply": draft.to_supply,
        "failing": draft.failing,
        "unchecked": draft.unchecked,
    }, report


def _current_context() -> str | None:
    """The current context of kubectl.

    It is written down, so that a later `use-context` does not move the stacks.
    """
    try:
        return load_profile(None, None).context
    except GitsyncError:
        return None  # `plan` says what is missing.


async def _survey(
    settings: RepositorySettings, draft: Draft, cluster: Document
) -> tuple[list[_Candidate], dict[str, str]]:
    """Adds Argo CD's and Flux's roots to the draft. Returns the other stacks, and what is none."""
    left_out: dict[str, str] = {}
    with tempfile.TemporaryDirectory(prefix="gitsync-init-") as scratch:
        mirror = Mirror(_REPOSITORY, settings, Path(scratch) / "mirror")
        bases = BaseMirrors(settings, Path(scratch) / "bases")
        renderer = RenderPipeline(
            Config(repositories={_REPOSITORY: settings}), bases={_REPOSITORY: bases}
        )
        try:
            await mirror.fetch()
            snapshot = await mirror.resolve(settings.ref or GitRef())
            modules = module_folders(snapshot)
            survey = Survey(draft, _REPOSITORY, mirror.resolve, InputReader(snapshot), cluster)
            covered = await _add_roots(survey, settings.url)
            candidates = [
                candidate
                for candidate in _candidates(snapshot, "")
                if not covered.covers(candidate.path)
                or any(
                    name.endswith(opentofu.CODE_SUFFIXES)
                    for name in snapshot.children(candidate.path)
                )
            ]
            inside_others = modules.with_backend - {candidate.path for candidate in candidates}
            candidates += map(_Candidate, sorted(inside_others))
            left_out |= {path or ".": why for path, why in sorted(modules.not_roots.items())}
            for candidate in (found for found in candidates if found.path not in modules.not_roots):
                options = StackSettings(path=candidate.path, exclude=candidate.exclude)
                stack = Stack(candidate.path, candidate.path, _REPOSITORY, GitRef(), options)
                try:
                    resources, *_ = await renderer.render(snapshot, stack, Access.OFFLINE)
                    _require_guessable_target(resources)
                    candidate.resources = resources
                except GitsyncError as error:
                    left_out[candidate.path or "."] = str(error)
        finally:
            await mirror.close()
            await bases.close()
    rendered = [candidate for candidate in candidates if candidate.resources]
    return _without_overlaps(rendered, modules.with_backend, left_out), left_out


async def _add_roots(survey: Survey, url: str) -> Inputs:
    """Returns what their documents cover. Those name a local clone by its origin."""
    repository, covered = survey.draft.repositories[_REPOSITORY], Inputs()
    if origin := Path(url).is_dir() and (await LocalCheckout.around(Path(url))).origin:
        repository["aliases"] = [origin]
    for tool in TOOL_NAMES:
        covered.add(await survey.add_roots(tool))
    if not survey.draft.stacks:
        repository.pop("aliases", None)
    return covered


def _require_guessable_target(resources: list[Resource]) -> None:
    for ref in (resource.ref for resource in resources):
        if (ref.group, ref.kind) == ("gitsync", "Policy"):
            raise GitsyncError("it contains policies", remedy="Name it in a stack's `policies`.")
        if ref.group.endswith(".gitsync") and ref.group not in _TARGET_OF_GROUP:
            remedy = "Add one to gitsync.yaml, and a stack for this folder."
            raise GitsyncError(f"{ref.api_version} needs a target with settings", remedy=remedy)


def _candidates(snapshot: Snapshot, path: str) -> Iterator[_Candidate]:
    files, folders = ([*map(posixpath.basename, paths)] for paths in listing(snapshot, path))
    if any(_PROGRAM_INPUT.search(name) for name in files):
        yield _Candidate(path)
        return
    below = [
        candidate
        for name in folders
        for candidate in _candidates(snapshot, posixpath.join(path, name))
    ]
    manifests = [name for name in files if MANIFEST.search(name)]
    if any(name in KUSTOMIZATION_FILES for name in files):
        yield _Candidate(path)
        yield from (candidate for candidate in below if is_kustomization(snapshot, candidate.path))
        return
    if any(holds_resources(snapshot, posixpath.join(path, name)) for name in manifests):
        others = [
            name for name in manifests if not holds_resources(snapshot, posixpath.join(path, name))
        ]
        yield _Candidate(path, [*others, *(f"{name}/**" for name in folders)])
    yield from below


def _without_overlaps(
    candidates: list[_Candidate], with_state: set[str], left_out: dict[str, str]
) -> list[_Candidate]:
    """Drops the bases of others, and all but the first of those that want the same resource."""
    readers: dict[str, list[str]] = {}
    for candidate in candidates:
        for file in candidate.files_read:
            readers.setdefault(file, []).append(candidate.path)
    # Of the folders that read one file, the base is the one that holds it most closely.
    bases = {
        max(
            (path for path in paths if file.startswith(posixpath.join(path, ""))),
            key=len,
            default=None,
        )
        for file, paths in readers.items()
        if len(paths) > 1
    }
    bases -= with_state  # A root module may read, or hold, the files of another.
    inflated = {title for candidate in candidates for title in candidate.charts(inflated=True)}
    bases |= {c.path for c in candidates if c.charts(inflated=False) & inflated}
    left_out |= dict.fromkeys(sorted(filter(None, bases)), "it is a base of another folder")
    kept: list[_Candidate] = []
    declared_by: dict[str, str] = {}
    for candidate in (candidate for candidate in candidates if candidate.path not in bases):
        refs = [str(resource.ref) for resource in candidate.resources]
        if clash := next((ref for ref in refs if ref in declared_by), None):
            left_out[candidate.path] = f"{declared_by[clash]} declares {clash} too"
        else:
            declared_by |= dict.fromkeys(refs, candidate.path or ".")
            kept.append(candidate)
    return kept


def _as_name(folder: str) -> str:
    """A stack name for a folder. It is never empty, or it would name the whole group."""
    if not folder.isascii():  # Spelled as in a domain name, so that no two become the same.
        folder = f"xn--{folder.encode('punycode').decode()}"
    return re.sub(r"[^A-Za-z0-9._-]+", "-", folder).strip("._-") or "folder"


def _definitions(candidates: list[_Candidate], roots: Document) -> Document:
    """Beside roots, a cluster's stacks only observe: documents not seen here may apply them."""
    definitions = dict(roots)
    for candidate in candidates:
        name = "/".join(map(_as_name, candidate.path.split("/"))) if candidate.path else "main"
        while name in definitions:
            name += "-2"
        definitions[name] = {
            "repository": _REPOSITORY,
            "path": candidate.path or ".",
            "target": candidate.targets[0] if len(candidate.targets) == 1 else candidate.targets,
            **({"exclude": candidate.exclude} if candidate.exclude else {}),
            **({"mode": "observe"} if roots and "cluster" in candidate.targets else {}),
        }
    return definitions
