"""Renders a folder of plain YAML and JSON."""

import posixpath

from gitsync.model.documents import parse_lazily
from gitsync.model.errors import GitsyncError
from gitsync.model.resource import Origin, Resource
from gitsync.model.trees import leaves
from gitsync.render.envelope import check_count, resources_in
from gitsync.render.job import Job, beside
from gitsync.render.kustomization import KUSTOMIZATION_FILES
from gitsync.render.sops import Decryptor, Opened
from gitsync.render.sops_format import format_of
from gitsync.render.tracing import with_secrets
from gitsync.render.walk import StackFolder

# A file's resources, by its path and the id of its content.
ByFile = dict[tuple[str, str], list[Resource]]

_SUFFIXES = (".yaml", ".yml", ".json")


def render_documents(folder: StackFolder, earlier: ByFile, decryptor: Decryptor) -> ByFile:
    """Files that are as they were in `earlier` are not parsed again."""
    manifests = []
    for path, entry in folder.files(hidden_folders=False):
        _refuse_other_formats(path)
        if path.lower().endswith(_SUFFIXES):
            manifests.append((path, entry.id))
    rendered: ByFile = {}
    count = 0
    for key in manifests:
        rendered[key] = earlier.get(key) or _read(folder, key[0], count, decryptor)
        count += len(rendered[key])
        check_count(count, folder.path)
    return rendered


def documents_in(job: Job, folder: str, setting: str) -> list[Resource]:
    """Of a folder that one of the stack's settings names."""
    path = beside("", folder, "gitsync.yaml")
    if job.snapshot.find(path) is None:
        remedy = f"Correct the stack's `{setting}`: its paths start at the repository's root."
        raise GitsyncError("no such folder", where=folder, remedy=remedy)
    by_file = render_documents(StackFolder(job.snapshot, path, ()), {}, job.decryptor)
    return [resource for some in by_file.values() for resource in some]


def _read(folder: StackFolder, path: str, count: int, decryptor: Decryptor) -> list[Resource]:
    resources: list[Resource] = []
    content = folder.snapshot.read(path)
    if format_of(content, path):
        return [
            resource
            for opened in decryptor.documents(content, path)
            for resource in _of(opened, path)
        ]
    for parsed in parse_lazily(content, path):
        resources += resources_in(parsed.value, Origin(path, parsed.line, parsed.index))
        check_count(count + len(resources), folder.path)
    return resources


def _of(opened: Opened, path: str) -> list[Resource]:
    """Generated, so that nothing is written back into an encrypted file."""
    parsed = opened.parsed
    resources = list(resources_in(parsed.value, Origin(path, parsed.line, parsed.index, True)))
    if [resource.body for resource in resources] == [parsed.value]:
        return [with_secrets(resources[0], sorted(opened.secret, key=str))]
    return [with_secrets(item, [at for at, _ in leaves(item.body)]) for item in resources]


def _refuse_other_formats(path: str) -> None:
    folder, name = posixpath.split(path)
    if name in KUSTOMIZATION_FILES or name == "Chart.yaml":
        what = "a Helm chart" if name == "Chart.yaml" else "a kustomization"
        raise GitsyncError(
            f"{what} among files that are read as plain documents",
            where=path,
            remedy=f"Make {folder or 'the root'} the `path` of a stack with `render: auto`, "
            "or list it under this stack's `exclude`.",
        )
