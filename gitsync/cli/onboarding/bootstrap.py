"""`gitsync bootstrap`: commits the agent's own installation, and applies it once."""

import asyncio
import base64
import copy
import os
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gitsync
from gitsync.cli.output.data import Json
from gitsync.cli.process import run_until_signal
from gitsync.config.load import Loaded, load_config
from gitsync.config.schema import GitRef
from gitsync.config.secret_files import secrets_and_paths
from gitsync.config.values import Secret
from gitsync.model.documents import parse
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import format_path
from gitsync.model.masking import remember_secrets
from gitsync.model.opentofu import CREDENTIAL
from gitsync.model.references import has_expression
from gitsync.model.resource import Document, Origin, Resource
from gitsync.model.trees import leaves
from gitsync.model.wording import did_you_mean
from gitsync.model.writing import to_yaml
from gitsync.providers.kubernetes.seeding import seed
from gitsync.providers.kubernetes.settings import KubernetesSettings
from gitsync.source.branches import Branches
from gitsync.source.mirror import Mirror
from gitsync.system.programs import run_program

NAME = "gitsync"  # Of the stack, the release and the objects.
_CHART = Path(gitsync.__file__).with_name("chart")
_VALUES = "installed.yaml"
_INSTEAD = "It would be committed. Write it as {env: NAME} or {file: NAME}."
_OF_THIS_MACHINE = ("listen", "state")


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
    clusters = [name for name, one in loaded.config.targets.items() if one.type == "kubernetes"]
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
        """Safe to repeat. Git comes first: what runs is never ahead of what is committed."""
        settings = self.loaded.targets[self.target].settings
        assert isinstance(settings, KubernetesSettings)
        secrets = self._secrets()
        values = self._values(secrets)
        resources = await self._rendered(values)
        commit = await self._commit(values)
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}
        first = [Resource(body, Origin(NAME)) for body in (namespace, *secrets.values())]
        remember_secrets(first)
        await seed(settings, self.target, [*first, *resources])
        return {"commit": commit, "applied": [str(one.ref) for one in (*first, *resources)]}

    def _config(self) -> Document:
        """gitsync.yaml as the agent will have it: on its own cluster, with itself as a stack."""
        config, path = self.loaded.config, self.loaded.path
        data: Document = copy.deepcopy(parse(path.read_bytes(), str(path), settings=True)[0].value)
        if NAME in config.stacks:
            raise UsageError(f"a stack is called {NAME} already", where=path, remedy="Rename it.")
        _refuse_credentials_for_opentofu(data, path)
        for key in _OF_THIS_MACHINE:
            data.pop(key, None)
        for key in ("kubeconfig", "context"):
            data["targets"][self.target].pop(key, None)
        for name, repository in config.repositories.items():
            data["repositories"][name]["url"] = repository.url
        own = {"repository": self.repository, "path": self.path, "target": self.target}
        own |= {"namespace": self.namespace}
        helm = {"release": NAME, "values_files": [_VALUES]}
        data["stacks"] = {**(data.get("stacks") or {}), NAME: {**own, "helm": helm}}
        return data

    def _secrets(self) -> dict[str, Document]:
        """By the chart's key for them. They go to the cluster, and never to git."""
        config, folder = self.loaded.config, self.loaded.path.parent
        targets = [one.settings for name, one in self.loaded.targets.items() if name != self.target]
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

    def _values(self, secrets: dict[str, Document]) -> bytes:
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
        return to_yaml([{"image": self.image, **more, **ours, "config": self._config()}]).encode()

    async def _rendered(self, values: bytes) -> list[Resource]:
        argv = ["helm", "template", NAME, str(_CHART), f"--namespace={self.namespace}", "-f", "-"]
        done = await run_program(argv, timeout=60, stdin=values, how_to_get="Install Helm.")
        if done.status:
            raise GitsyncError(f"the chart does not render: {done.errors}")
        return [Resource(one.value, Origin(NAME)) for one in parse(done.output, NAME)]

    async def _commit(self, values: bytes) -> str:
        settings = self.loaded.config.repositories[self.repository]
        files = {
            f"{self.path}/{file.relative_to(_CHART)}": file.read_bytes()
            for file in sorted(_CHART.rglob("*"))
            if file.is_file()
        } | {f"{self.path}/{_VALUES}": values}
        with tempfile.TemporaryDirectory() as folder:
            mirror = Mirror(self.repository, settings, Path(folder))
            try:
                await mirror.fetch()
                return await self._push(mirror, settings.ref or GitRef(), files)
            finally:
                await mirror.close()

    async def _push(self, mirror: Mirror, ref: GitRef, files: dict[str, bytes]) -> str:
        branches, tip = Branches(mirror), await mirror.resolve(ref)
        if (branch := await branches.name_of(ref)) is None:
            raise UsageError(f"{self.repository} follows a tag", remedy="Let it follow a branch.")
        is_taken = await asyncio.to_thread(
            lambda: tip.find(self.path) and not tip.find(f"{self.path}/{_VALUES}")
        )
        if is_taken:
            raise GitsyncError(f"{self.path} holds something else", remedy="Choose another --path.")
        commit = await branches.commit(tip.revision, files, f"Install gitsync as {self.image}\n")
        if not await branches.differences(tip.revision, commit, within=[self.path]):
            return tip.revision
        await branches.push(branch, commit, replacing=tip.revision)
        return commit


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
