"""An OpenTofu folder as one resource, which holds all that an apply or a destroy needs."""

import base64
import posixpath
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from gitsync.config.schema import Stack
from gitsync.model import limits
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.fields import format_path
from gitsync.model.opentofu import API_VERSION, CODE_SUFFIXES, CREDENTIAL, STATE_ADDRESS
from gitsync.model.resource import Document, Origin, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.render.job import Job, Renderer, beside
from gitsync.render.path_texts import UNKNOWN, WHOLE_REPOSITORY
from gitsync.render.walk import StackFolder
from gitsync.system.slots import in_thread

if TYPE_CHECKING:
    from gitsync.render.hcl_paths import Read
    from gitsync.render.hcl_syntax import Block

Environments = Sequence[Mapping[str, Any]]  # The `env` of each of the stack's targets.

_LEFT_BY_THE_PROGRAM = ("**/.terraform", "**/*.tfstate.backup")


async def _render(job: Job) -> list[Resource]:
    targets = filter(None, map(job.shared.config.targets.get, job.stack.settings.target))
    envs = [(target.model_extra or {}).get("env") or {} for target in targets]
    return await in_thread(render_opentofu, job.snapshot, job.stack, envs)


RENDERER = Renderer(
    "opentofu",
    detect=lambda names: any(name.endswith(CODE_SUFFIXES) for name in names),
    render=_render,
    gives_manifests=False,
)


def render_opentofu(snapshot: Snapshot, stack: Stack, envs: Environments = ()) -> list[Resource]:
    root, settings = stack.settings.path, stack.settings.opentofu
    files = _Files(snapshot)
    files.add(root, stack.settings.exclude)
    if not files.code_in(root):
        raise GitsyncError(
            "it has no .tf or .tofu files",
            where=root or ".",
            remedy="Add some. To destroy what the module made, remove the whole folder.",
        )
    blocks = files.blocks_in(root)
    var_files = [files.add_named(root, name, "opentofu.var_files") for name in settings.var_files]
    _evaluate_early(blocks, files, stack, var_files, envs)
    folders = _add_local_modules(files, root, blocks)
    for name in settings.include:
        files.add_named(root, name, "opentofu.include")
    _add_files_sought(files, stack, folders, var_files, envs)
    _refuse_unusable(files, root, var_files)
    sensitive = [
        block.label
        for block in blocks
        if block.type == "variable" and any(map(block.literals.get, ("sensitive", "ephemeral")))
    ]
    spec = {
        "root": root,
        "workspace": settings.workspace,
        "backend": _backend(blocks),
        "backend_config": settings.backend_config,
        "state": settings.state or stack.name,
        "vars": stack.settings.vars,
        "sensitive_vars": sensitive,
        "var_files": var_files,
        "executables": sorted(files.executables),
        # Encoded, so that nothing in them is taken for an expression of ours.
        "files": {path: base64.b64encode(data).decode() for path, data in files.content.items()},
    }
    body = {
        "apiVersion": API_VERSION,
        "kind": "Module",
        "metadata": {"name": stack.name},
        "spec": spec,
    }
    hidden = [("spec", "vars", name) for name in sensitive if name in stack.settings.vars]
    hidden += [
        ("spec", "backend_config", name)
        for name, value in settings.backend_config.items()
        if isinstance(value, str) and CREDENTIAL.search(name)
    ]
    return [Resource(body, Origin(root or ".", generated=True), tuple(map(format_path, hidden)))]


class _Files:
    """What is gathered of the repository, by path from its root."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self._size = 0
        self.content: dict[str, bytes] = {}
        self.executables: set[str] = set()

    def add(self, start: str, exclude: Sequence[str] = ()) -> None:
        folder = StackFolder(self.snapshot, start, [*exclude, *_LEFT_BY_THE_PROGRAM])
        for path, entry in folder.files(hidden_folders=True):
            if path in self.content:
                continue
            self.content[path] = self.snapshot.read(path)
            self._size += len(self.content[path])
            if entry.executable:
                self.executables.add(path)
            if self._size > limits.MANIFEST_BYTES:
                raise GitsyncError(
                    f"the module's files are over {limits.MANIFEST_BYTES // limits.MIB} MiB",
                    where=path,
                    remedy="Leave out what it does not read with `exclude`.",
                )

    def add_all_or_none(self, paths: Iterable[str]) -> None:
        count, size = len(self.content), self._size
        try:
            for path in paths:
                self.add(path)
        except GitsyncError:
            for path in list(self.content)[count:]:
                del self.content[path]
            self._size = size
            self.executables &= self.content.keys()
            raise

    def add_named(self, folder: str, name: str, where: str) -> str:
        path = beside(folder, name, where)
        if self.snapshot.find(path) is None:
            remedy = f"Add it, or fix the path, which starts at {folder or 'the root'}."
            raise GitsyncError(f"the repository has no {path}", where=where, remedy=remedy)
        self.add(path)
        return path

    def code_in(self, folder: str) -> list[str]:
        """In the order that they take effect: override files last."""
        paths = [
            path
            for path in self.content
            if posixpath.dirname(path) == folder
            and path.endswith(CODE_SUFFIXES)
            and not posixpath.basename(path).startswith(".")
        ]
        shadowed = {".tf".join(path.rsplit(".tofu", 1)) for path in paths if _is_tofu(path)}
        return sorted(set(paths) - shadowed, key=lambda path: (_is_override(path), path))

    def automatic_var_files(self, folder: str) -> list[str]:
        """Those that the program loads by itself, in its order."""
        names = [posixpath.basename(p) for p in self.content if posixpath.dirname(p) == folder]
        first = [name for name in names if name.removesuffix(".json") == "terraform.tfvars"]
        later = [name for name in names if name.removesuffix(".json").endswith(".auto.tfvars")]
        return [posixpath.join(folder, name) for name in (*sorted(first), *sorted(later))]

    def blocks_in(self, folder: str) -> list["Block"]:
        from gitsync.render.hcl_syntax import read_blocks  # Other stacks do not pay for the parser.

        return [b for path in self.code_in(folder) for b in read_blocks(self.content[path], path)]


def _is_tofu(path: str) -> bool:
    return path.removesuffix(".json").endswith(".tofu")


def _is_override(path: str) -> bool:
    stem = posixpath.basename(path).removesuffix(".json").rpartition(".")[0]
    return f"_{stem}".endswith("_override")


def _evaluate_early(
    blocks: list["Block"], files: _Files, stack: Stack, var_files: list[str], envs: Environments
) -> None:
    """Adds to the root module's literals what variables make of its state's address and sources.

    The program works these out before `init`. gitsync needs them earlier still, to name the state
    and to gather the files.
    """
    from gitsync.render.hcl_paths import ModuleCode

    root, needed = stack.settings.path, []
    for block in blocks:
        names = {"module": ("source",), "backend": STATE_ADDRESS.get(block.label, ())}
        given = stack.settings.opentofu.backend_config if block.type == "backend" else {}
        wanted = (name for name in names.get(block.type, ()) if name not in given)
        needed += [(block, name) for name in wanted if name in block.computed]
    if not needed:
        return
    code = ModuleCode(root, files.content)
    for path in files.code_in(root):
        code.add_code(path, files.content[path])

    def override(add: Callable[..., None], *arguments: object) -> None:
        add(later := ModuleCode(root, files.content), *arguments)
        code.override(later)

    for env in envs:
        override(ModuleCode.add_environment, env)
    for path in [*files.automatic_var_files(root), *var_files]:
        override(ModuleCode.add_var_file, path, files.content.get(path, b""))
    override(ModuleCode.add_vars, stack.settings.vars)
    for block, name in needed:
        if (value := code.only_value(block.computed[name], block.file)) is not None:
            block.literals[name] = value


def _add_local_modules(files: _Files, root: str, blocks: list["Block"]) -> set[str]:
    """Returns the folders of all modules, the root's too."""
    seen, ahead = {root}, [(root, blocks)]
    while ahead:
        folder, blocks = ahead.pop()
        for block in blocks:
            source = str(block.literals.get("source"))
            if block.type == "module" and source.startswith(("./", "../")):
                path = files.add_named(folder, source, block.where)
                if path not in seen:
                    seen.add(path)
                    ahead.append((path, files.blocks_in(path)))
    return seen


def _add_files_sought(
    files: _Files, stack: Stack, folders: set[str], var_files: list[str], envs: Environments
) -> None:
    """Adds what the module looks for outside its folder, and would otherwise take for absent."""
    from gitsync.render.hcl_paths import ModuleCode

    code = ModuleCode(stack.settings.path, files.content)
    code.add_vars(stack.settings.vars)
    for env in envs:
        code.add_environment(env)
    sources = {path for folder in folders for path in files.code_in(folder)}
    for path, content in files.content.items():
        if path in sources:
            code.add_code(path, content)
        elif path in var_files or path.endswith((".tfvars", ".tfvars.json")):
            code.add_var_file(path, content)
    done: set[Read] = set()
    # A file that was added may hold more paths.
    while reads := [read for read in dict.fromkeys(code.reads()) if read not in done]:
        done.update(reads)
        for read in reads:
            _add_matches(files, stack, read)


def _add_matches(files: _Files, stack: Stack, read: "Read") -> None:
    from gitsync.render.hcl_paths import files_matching

    if stack.settings.opentofu.include and read.pattern == WHOLE_REPOSITORY:
        return  # Nothing of the path is known, so `include` says what is meant.
    try:
        files.add_all_or_none(files_matching(files.snapshot, read, stack.settings.path))
    except TemporaryError:
        raise
    except GitsyncError as error:
        # Where the path is only known in part, `include` says what is meant.
        if not (stack.settings.opentofu.include and (read.is_guess or UNKNOWN in read.pattern)):
            raise GitsyncError(
                f"cannot gather what it may read outside its folder: {error.cause}",
                where=read.where,
                remedy="Write the path as plain text, or name the files in opentofu.include.",
            ) from None


def _refuse_unusable(files: _Files, root: str, var_files: list[str]) -> None:
    loaded = {*var_files, *files.automatic_var_files(root)}
    for path, content in files.content.items():
        inside = posixpath.relpath(path, root or ".")
        if inside.split("/")[0] in ("terraform.tfstate", "terraform.tfstate.d"):
            raise GitsyncError(
                "state is never read from a checkout, so all that it lists would be made again",
                where=path,
                remedy="Move it to a backend (`tofu init -migrate-state`), and remove the file.",
            )
        if path in loaded and b"ENC[AES256_GCM," in content:
            raise GitsyncError(
                "a var file that is encrypted with SOPS is not supported",
                where=path,
                remedy="Pass the values as TF_VAR_ variables in the target's `env`.",
            )


def _backend(blocks: list["Block"]) -> Document | None:
    found = [block for block in blocks if block.type in ("backend", "cloud")]
    if not found:
        return None
    block = found[-1]
    if block.label in ("cloud", "remote"):
        raise GitsyncError(
            "`cloud` blocks and the `remote` backend run plans elsewhere, which is not supported",
            where=block.where,
            remedy="Use a backend that only stores state, such as s3, gcs, azurerm, pg or http.",
        )
    return {"type": block.label, "literals": block.literals, "computed": [*block.computed]}
