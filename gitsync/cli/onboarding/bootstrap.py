"""`gitsync bootstrap`: commits the agent's own installation, and applies it once."""

import asyncio
import base64
import copy
import os
import re
import tempfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import gitsync
from gitsync.cli.onboarding.reinstalling import edited, merged_values
from gitsync.cli.output.printing import Json
from gitsync.cli.process import run_until_signal
from gitsync.config.load import Loaded, load_config
from gitsync.config.schema import GitRef, Stack, StackSettings
from gitsync.config.secret_files import secrets_and_paths
from gitsync.config.values import Secret
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import format_path
from gitsync.model.masking import remember_secrets
from gitsync.model.opentofu import CREDENTIAL
from gitsync.model.references import has_expression
from gitsync.model.resource import Document, Origin, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.model.trees import leaves
from gitsync.model.wording import did_you_mean
from gitsync.model.writing import to_yaml
from gitsync.providers.kubernetes.applying import seed
from gitsync.providers.kubernetes.kubeconfig import load_profile
from gitsync.providers.kubernetes.settings import KubernetesSettings
from gitsync.render.own_settings import OWN_STACK, check_own_settings
from gitsync.render.scratch import write_files
from gitsync.render.walk import StackFolder
from gitsync.source.branches import Branches
from gitsync.source.mirror import Mirror
from gitsync.system.programs import run_program

NAME = OWN_STACK  # Of the stack, the release and the objects.
_CHART = Path(gitsync.__file__).with_name("chart")
_VALUES = "installed.yaml"
_LAST = ".last-bootstrap.yaml"
_LAST_HEADER = b"# What `gitsync bootstrap` was last given, so that it can tell what has changed.\n"
_INSTEAD = "It would be committed. Write it as {env: NAME} or {file: NAME}."
_LOGIN = ("kubeconfig", "context")
_OF_THIS_MACHINE = ("listen", "metrics_listen", "state")


def install(
    config: Path,
    image: str,
    namespace: str,
    path: str,
    repository: str | None,
    target: str | None,
    values: Path | None,
) -> Json:
    loaded = load_config(config)
    if not all(re.fullmatch(r"\w[\w.-]*", part) for part in path.split("/")):
        raise UsageError("--path must be a folder of the repository, like ops/gitsync")
    clusters = [
        name
        for name, target_settings in loaded.config.targets.items()
        if target_settings.type == "kubernetes"
    ]
    repository = _the_one("repository", repository, list(loaded.config.repositories))
    target = _the_one("target", target, clusters)
    work = _Bootstrap(loaded, image, namespace, path, repository, target, values)
    return run_until_signal(work.run())


@dataclass(frozen=True)
class _Bootstrap:
    loaded: Loaded
    image: str
    namespace: str
    path: str
    repository: str
    target: str
    more_values: Path | None

    async def run(self) -> Json:
        """Commits the installation, and then applies it.

        It is safe to repeat, and what runs is never ahead of what is committed.
        """
        settings = self.loaded.targets[self.target].settings
        assert isinstance(settings, KubernetesSettings)
        secrets = self._secrets()
        values = self._values(secrets)
        context = load_profile(settings.kubeconfig, settings.context).context
        with tempfile.TemporaryDirectory() as scratch:
            repository = self.loaded.config.repositories[self.repository]
            mirror = Mirror(self.repository, repository, Path(scratch) / "mirror")
            try:
                await mirror.fetch()
                tip = await mirror.resolve(repository.ref or GitRef())
                files = await asyncio.to_thread(self._files, tip, values, context)
                resources = await self._rendered(files, Path(scratch) / "chart")
                commit = await self._push(mirror, repository.ref or GitRef(), tip, files)
            finally:
                await mirror.close()
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        first = [Resource(body, Origin(NAME)) for body in (namespace, *secrets.values())]
        remember_secrets(first)
        await seed(settings, self.target, [*first, *resources])
        applied = [str(resource.ref) for resource in (*first, *resources)]
        return {"commit": commit, "context": context, "applied": applied}

    def _config(self) -> Document:
        """gitsync.yaml as the agent will have it: on its own cluster, with itself as a stack."""
        config, path = self.loaded.config, self.loaded.path
        data: Document = copy.deepcopy(parse(path.read_bytes(), str(path), settings=True)[0].value)
        if NAME in config.stacks:
            raise UsageError(f"a stack is called {NAME} already", where=path, remedy="Rename it.")
        _refuse_credentials_for_opentofu(data, path)
        for key in _OF_THIS_MACHINE:
            data.pop(key, None)
        login = [data["targets"][self.target].get(key) for key in _LOGIN]
        for target in data["targets"].values():  # Others may reach the same cluster.
            if [target.get(key) for key in _LOGIN] == login:
                for key in _LOGIN:
                    target.pop(key, None)
        for name, repository in config.repositories.items():
            data["repositories"][name]["url"] = repository.url
        own = {"repository": self.repository, "path": self.path, "target": self.target}
        own |= {"namespace": self.namespace}
        helm = {"release": NAME, "values_files": [_VALUES]}
        self._exclude_own_folder(data.get("stacks") or {})
        data["stacks"] = {**(data.get("stacks") or {}), NAME: {**own, "helm": helm}}
        return data

    def _secrets(self) -> dict[str, Document]:
        """The secret values, by their key in the chart. They go to the cluster, never to git."""
        config, folder = self.loaded.config, self.loaded.path.parent
        targets = [
            target_type.settings
            for name, target_type in self.loaded.targets.items()
            if name != self.target
        ]
        ours = config.model_copy(update={"state": None})
        env: dict[str, bytes] = {}
        files: dict[str, bytes] = {}
        for found in secrets_and_paths([ours, *targets]):
            if isinstance(found, Secret) and found.text:
                raise UsageError("a secret is written out", where=self.loaded.path, remedy=_INSTEAD)
            if isinstance(found, Secret) and found.env:
                env[found.env] = found.reveal().encode()
            file = found.file if isinstance(found, Secret) else found
            if file and (isinstance(found, Secret) or file.is_file()):
                if Path(os.path.normpath(file)).parent != Path(os.path.normpath(folder)):
                    remedy = "Put it beside gitsync.yaml, and name it without a folder."
                    raise UsageError("the agent would not find this", where=file, remedy=remedy)
                if isinstance(found, Secret):
                    found.reveal()
                files[file.name] = file.read_bytes()
        return {
            f"{kind}Secrets": {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": f"{NAME}-{kind}", "namespace": self.namespace},
                "data": {name: base64.b64encode(value).decode() for name, value in data.items()},
            }
            for kind, data in (("env", env), ("file", files))
            if data
        }

    def _values(self, secrets: dict[str, Document]) -> Document:
        more: Any = {}
        if file := self.more_values:
            documents = parse(file.read_bytes(), str(file))
            more = documents[0].value if documents else {}
        if not isinstance(more, dict) or more.keys() & {"image", "config"}:
            remedy = "Give the chart's values, without `image` and `config`."
            raise UsageError("these values cannot be used", where=file, remedy=remedy)
        ours = {}
        for key, secret in secrets.items():
            if not isinstance(given := more.get(key) or [], list):
                raise UsageError(f"`{key}` is not a list of names", where=file)
            ours[key] = [*given, secret["metadata"]["name"]]
        return {"image": self.image, **more, **ours, "config": self._config()}

    def _files(self, tip: Snapshot, values: Document, context: str | None) -> dict[str, bytes]:
        """The installation's folder, by path within it. What is committed there already stays."""
        if tip.find(self.path) is None:
            files = {
                str(file.relative_to(_CHART)): file.read_bytes()
                for file in sorted(_CHART.rglob("*"))
                if file.is_file()
            }
            return files | {_VALUES: _as_yaml(values), _LAST: _record(values, context)}
        folder = StackFolder(tip, self.path, ())
        files = {
            folder.relative(path): tip.read(path) for path, _ in folder.files(hidden_folders=True)
        }
        if _VALUES not in files:
            raise GitsyncError(
                f"{self.path} contains something else", remedy="Choose another --path."
            )
        where = f"{self.path}/{_VALUES}"
        committed = _mapping_in(files[_VALUES], where)
        last = _mapping_in(files.get(_LAST, b""), f"{self.path}/{_LAST}")
        self._refuse_other_context(last.get("context"), context)
        # With no record of the last run, only the image is known to be meant as a change.
        base = last.get("values") or values | {"image": committed.get("image")}
        values = base | values  # Leaving out --values takes nothing away.
        if (merged := merged_values(base, values, committed, where)) != committed:
            files[_VALUES] = edited(files[_VALUES], committed, merged, where)
        if not last or base != values:
            files[_LAST] = _record(values, context)
        return files

    def _refuse_other_context(self, last: str | None, context: str | None) -> None:
        """Refuses to install on another cluster than last time.

        A second agent there would apply every stack to it.
        """
        is_named = getattr(self.loaded.targets[self.target].settings, "context", None)
        if last not in (None, context) and not is_named:
            raise UsageError(
                f"the agent was installed with the context {last}, but {context} is current",
                where=self.loaded.path,
                remedy=f"Set the `context` of the target {self.target}.",
            )

    async def _rendered(self, files: dict[str, bytes], chart: Path) -> list[Resource]:
        write_files(chart, files, self.path)
        argv = ["helm", "template", NAME, str(chart), f"--namespace={self.namespace}", "-f", "-"]
        done = await run_program(argv, timeout=60, stdin=files[_VALUES], how_to_get="Install Helm.")
        if done.status:
            raise GitsyncError(f"the chart does not render: {done.errors}")
        resources = [Resource(parsed.value, Origin(NAME)) for parsed in parse(done.output, NAME)]
        settings = StackSettings(path=self.path, namespace=self.namespace)
        await check_own_settings(Stack(NAME, NAME, self.repository, GitRef(), settings), resources)
        return resources

    async def _push(
        self, mirror: Mirror, ref: GitRef, tip: Snapshot, files: dict[str, bytes]
    ) -> str:
        branches = Branches(mirror)
        if (branch := await branches.name_of(ref)) is None:
            raise UsageError(f"{self.repository} follows a tag", remedy="Let it follow a branch.")
        placed = {f"{self.path}/{name}": content for name, content in files.items()}
        commit = await branches.commit(tip.revision, placed, f"Install gitsync as {self.image}\n")
        if not await branches.differences(tip.revision, commit, within=[self.path]):
            return tip.revision
        await branches.push(branch, commit, replacing=tip.revision)
        return commit

    def _exclude_own_folder(self, stacks: Document) -> None:
        """Keeps a stack such as `path: "*"` or `path: .` from reading the installation."""
        own = self.path.split("/")
        for name, stack in self.loaded.config.stacks.items():
            parts = [part for part in stack.path.split("/") if part]
            overlaps = all(map(fnmatchcase, own, parts))
            if stack.repository != self.repository or not overlaps:
                continue
            if len(parts) >= len(own) and not re.search(r"[*?]", stack.path):
                cause = f"the stack {name} is in {self.path}"
                raise UsageError(cause, where=self.loaded.path, remedy="Choose another --path.")
            pattern = f"/{self.path}/**" if len(parts) > len(own) else f"/{self.path}"
            holder, key = (stacks, name) if name in stacks else _entry_of_each(stacks, name)
            exclude = list(dict.fromkeys([*stack.exclude, pattern]))
            holder[key] = (holder[key] or {}) | {"exclude": exclude}


def _entry_of_each(stacks: Document, name: str) -> tuple[Document, str]:
    """The mapping and the key under which an entry of `each` defines this stack."""
    return next(
        (stack["each"], entry)
        for definition, stack in stacks.items()
        for entry in (stack or {}).get("each") or ()
        if f"{definition}/{entry}" == name
    )


def _as_yaml(values: Document) -> bytes:
    return to_yaml([values]).encode()


def _record(values: Document, context: str | None) -> bytes:
    return _LAST_HEADER + _as_yaml({"context": context, "values": values})


def _mapping_in(content: bytes, where: str) -> Document:
    documents = parse(content, where)
    found = documents[0].value if documents else {}
    if not isinstance(found, dict):
        raise GitsyncError("it must hold a mapping", where=where, remedy="Fix it in git.")
    return found


def _refuse_credentials_for_opentofu(config: Document, file: Path) -> None:
    """These keys take plain text, and only a value's name says that it is a secret."""
    remedies = {"env": _INSTEAD, "backend_config": "It would be committed. Use the target's `env`."}
    for path, value in leaves(config):
        *_, section, name = "", *path
        is_text = isinstance(value, str) and not has_expression(value)
        if section in remedies and is_text and CREDENTIAL.search(str(name)):
            cause = f"a secret is written out in {format_path(path)}"
            raise UsageError(cause, where=file, remedy=remedies[str(section)])


def _the_one(what: str, given: str | None, choices: list[str]) -> str:
    if given in choices or (given is None and len(choices) == 1):
        return given or choices[0]
    raise UsageError(f"name the {what} with --{what}", remedy=did_you_mean(given or "", choices))
