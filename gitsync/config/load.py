"""Reads gitsync.yaml, and turns each fault into a message with its line."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import distribution, entry_points
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from gitsync.config.faults import faults_of, line_at
from gitsync.config.forge import has_credentials, locate_forge
from gitsync.config.schema import Config, StackSettings
from gitsync.model.documents import Steps, parse
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.fields import format_path
from gitsync.model.wording import did_you_mean

Model = TypeVar("Model", bound=BaseModel)

_PROVIDERS = "gitsync.providers"
_REF_KEYS = {"branch", "tag", "semver"}


@dataclass(frozen=True)
class TargetType:
    """A target's provider class, and its settings in that class's model."""

    provider: Any
    settings: BaseModel
    outputs_used: list[str]  # Each `STACK.NAME` among its secrets.


@dataclass(frozen=True)
class Loaded:
    config: Config
    targets: dict[str, TargetType]
    path: Path


def load_config(path: Path, content: bytes | None = None) -> Loaded:
    """Reads and checks gitsync.yaml. With `content`, the file itself is not read."""
    file = _ConfigFile(path, content)
    config = file.validate(Config, file.data, ())
    targets = {name: _target(file, config, name) for name in config.targets}
    providers = {name: target.provider for name, target in targets.items()}
    definitions = dict(_fanned_out(file, config))
    config = config.model_copy(
        update={"stacks": {n: stack_settings for n, (stack_settings, _) in definitions.items()}}
    )
    stacks = {
        name: with_defaults(_complete(file, config, name, at), providers)
        for name, (_, at) in definitions.items()
    }
    config = config.model_copy(update={"stacks": stacks})
    for name, (_, at) in definitions.items():
        _check_pull_requests(file, config, name, at)
    for name in config.updates:
        _check_update(file, config, name)
    config.wire_outputs(
        file.published, {name: target_type.outputs_used for name, target_type in targets.items()}
    )
    return Loaded(config, targets, path.absolute())


class _ConfigFile:
    def __init__(self, path: Path, content: bytes | None) -> None:
        self._path = path
        self.published: dict[str, str] = {}
        self.outputs_used: list[str] = []  # By what was validated last.
        try:
            content = path.read_bytes() if content is None else content
            documents = parse(content, str(path), settings=True)
        except OSError as error:
            remedy = "Name it with -c FILE, or write one with `gitsync init`."
            raise UsageError(
                f"cannot read it: {error.strerror}", where=path, remedy=remedy
            ) from None
        except GitsyncError as error:
            raise UsageError(error.cause, where=error.where, remedy=error.remedy) from None
        if not documents:
            raise UsageError("it is empty", where=path, remedy="Write one with `gitsync init`.")
        if len(documents) > 1:
            where = f"{path}:{documents[1].line}"
            raise UsageError("a second document starts here", where=where, remedy="Join the two.")
        self.data, self._lines = documents[0].value, documents[0].lines

    def validate(self, model: type[Model], data: Any, at: Steps) -> Model:
        self.outputs_used = []
        context = {
            "folder": self._path.parent,
            "published": self.published,
            "outputs used": self.outputs_used,
        }
        try:
            return model.model_validate(data, context=context)
        except ValidationError as error:
            messages = (
                str(self.error(at + f.steps, f.cause, f.remedy)) for f in faults_of(model, error)
            )
            raise UsageError("\n".join(messages)) from None

    def error(self, at: Steps, cause: str, remedy: str = "") -> UsageError:
        line = line_at(self._lines, at, 1)
        subject = f"{format_path(at)}: " if at else ""
        return UsageError(subject + cause, where=f"{self._path}:{line}", remedy=remedy)


def _target(file: _ConfigFile, config: Config, name: str) -> TargetType:
    target = config.targets[name]
    providers = distribution("gitsync-agent").entry_points.select(group=_PROVIDERS)
    if target.type not in providers.names:  # Only then, as this reads every installed package.
        providers = entry_points(group=_PROVIDERS)
    if target.type not in providers.names:
        remedy = did_you_mean(target.type, providers.names)
        raise file.error(("targets", name, "type"), f"unknown type {target.type!r}", remedy)
    provider = providers[target.type].load()
    settings = file.validate(provider.Settings, target.model_extra, ("targets", name))
    return TargetType(provider, settings, file.outputs_used)


def _fanned_out(
    file: _ConfigFile, config: Config
) -> Iterator[tuple[str, tuple[StackSettings, Steps]]]:
    """Each definition with its place in the file. `each` makes one definition of every entry."""
    for name, stack in config.stacks.items():
        if not stack.each:
            yield name, (stack, ("stacks", name))
        for entry, overrides in stack.each.items():
            at = ("stacks", name, "each", entry)
            if f"{name}/{entry}" in config.stacks or "each" in (overrides or {}):
                raise file.error(at, "this stack is defined twice, or nests `each`", "Keep one.")
            shared = {k: v for k, v in file.data["stacks"][name].items() if k != "each"}
            if _REF_KEYS & (overrides or {}).keys():
                shared = {key: value for key, value in shared.items() if key not in _REF_KEYS}
            settings = file.validate(StackSettings, _merged(shared, overrides or {}), at)
            yield f"{name}/{entry}", (settings, at)


def _merged(shared: Any, own: Any) -> Any:
    """Merges mappings, except a secret's, which names one source. All else is replaced."""
    if not (isinstance(shared, dict) and isinstance(own, dict)) or _is_secret(shared, own):
        return own
    return shared | {key: _merged(shared.get(key), value) for key, value in own.items()}


def _is_secret(*mappings: dict[str, Any]) -> bool:
    return all(
        len(mapping) == 1 and mapping.keys() <= {"env", "file", "output"} for mapping in mappings
    )


def _complete(file: _ConfigFile, config: Config, name: str, at: Steps) -> StackSettings:
    """Checks what a stack names, and fills in a sole repository or target."""
    stack = config.stacks[name]

    def known(key: str, given: list[str], choices: Iterable[str]) -> list[str]:
        valid = list(choices)
        if not given and len(valid) != 1:
            raise file.error(at, f"names no {key}", did_you_mean("", valid))
        for named in given:
            if named not in valid and not (key == "target" and re.search(r"\$(\d|pr\b)", named)):
                raise file.error(
                    (*at, key),
                    f"no {key} is called {named!r}",
                    did_you_mean(named, valid),
                )
        return list(dict.fromkeys(given)) or valid

    for key in ("children", "installs_tool"):
        if getattr(stack, key) and not stack.stacks_from:
            remedy = "Add `stacks_from: argocd` or `stacks_from: flux`."
            raise file.error((*at, key), "it has no effect without `stacks_from`", remedy)
    if "**" in stack.path:
        raise file.error(
            (*at, "path"), "** would nest stacks in stacks", "Use one * for each level."
        )
    for wanted in stack.depends_on:
        if not _may_name_a_stack(config, wanted):
            remedy = did_you_mean(wanted, config.stacks)
            raise file.error((*at, "depends_on"), f"no stack is called {wanted!r}", remedy)
    grantable = dict.fromkeys(("repositories", "keys"), config.repositories.keys())
    for key, valid in (grantable | {"targets": config.targets.keys()}).items():
        for granted in getattr(stack.grants, key, ()):
            if granted not in valid and not re.search(r"\$\d", granted):
                raise file.error(
                    (*at, "grants", key), f"{granted!r} is unknown", did_you_mean(granted, valid)
                )
    repository = known("repository", list(filter(None, [stack.repository])), config.repositories)
    target = known("target", stack.target, config.targets)
    return stack.model_copy(update={"repository": repository[0], "target": target})


def _may_name_a_stack(config: Config, wanted: str) -> bool:
    """Which stacks a definition makes is known only once git is read."""
    return bool(re.search(r"[*?$]", wanted)) or any(
        f"{wanted}/".startswith(f"{other}/") or other.startswith(f"{wanted}/")
        for other in config.stacks
    )


def _check_update(file: _ConfigFile, config: Config, name: str) -> None:
    """Checks the stacks and the host that an update names."""
    update, at = config.updates[name], ("updates", name)
    named = [("stacks", stack) for stack in update.stacks]
    if source := update.from_stack:
        named.append(("from", source))
        if re.search(r"[*?]", source):
            raise file.error((*at, "from"), "it takes no glob", "Name one stack.")
        if source in update.stacks:
            cause = f"{source} is also among its `stacks`"
            raise file.error((*at, "from"), cause, "Name the stack that runs a version first.")
    for key, stack in named:
        if not _may_name_a_stack(config, stack):
            remedy = did_you_mean(stack, config.stacks)
            raise file.error((*at, key), f"no stack is called {stack!r}", remedy)
    if source:  # It takes its versions from that stack, and need not ask a registry.
        return
    key, setting = ("image", "image_hosts") if update.image else ("repository", "chart_hosts")
    if update.host_entry(getattr(config, setting)) is None:
        remedy = f"If you trust it, add it to `{setting}`."
        raise file.error((*at, key), f"the host {update.host} may not be asked", remedy)


def _check_pull_requests(file: _ConfigFile, config: Config, name: str, at: Steps) -> None:
    stack = config.stacks[name]
    promoted_from = [stack.promote.stack or ""] if stack.promote else []
    for key, patterns in (("depends_on", stack.depends_on), ("promote", promoted_from)):
        for other, settings in config.stacks.items():
            if settings.pull_requests and any(f"{p}/".startswith(f"{other}/") for p in patterns):
                raise file.error((*at, key), f"no stack may wait for the previews of {other}")
    if not stack.pull_requests:
        return
    for key, is_refused in {
        "stacks_from": stack.stacks_from,
        "grants": stack.grants,
        "promote": stack.promote,
        "waves": stack.waves,
        "approval": stack.approval == "reviewed",
        "drift": stack.drift == "propose",
        "rollback": stack.rollback == "auto",
        "prune": not stack.prune,
        "create_namespace": "create_namespace" in stack.model_fields_set
        and not stack.create_namespace,
    }.items():
        if is_refused:
            raise file.error((*at, key), "this does not go with `pull_requests`", "Remove it.")
    if re.search(r"[*?]", stack.path):
        cause = "with `pull_requests` it may have no wildcard"
        raise file.error((*at, "path"), cause, "Use `each` for several folders.")
    if not re.search(r"\$pr\b", stack.namespace):
        cause = "each preview needs a namespace of its own"
        raise file.error((*at, "namespace"), cause, "Write it like shop-pr-$pr.")
    types = {config.targets[target].type for target in stack.target if target in config.targets}
    if len(stack.target) > 1 or types - {"kubernetes"}:
        cause = "previews are only for Kubernetes"
        raise file.error((*at, "target"), cause, "Give one target of that type.")
    repository = config.repositories[stack.repository or ""]
    if not (
        locate_forge(repository.url, repository.forge)
        and has_credentials(repository.token, repository.forge)
    ):
        cause = f"gitsync cannot read the pull requests of {stack.repository}"
        raise file.error((*at, "pull_requests"), cause, "Give it a `forge` and a `token`.")


def with_defaults(stack: StackSettings, providers: Mapping[str, object]) -> StackSettings:
    """A type of target may have its own defaults for its stacks, in `cls.stack_defaults`."""
    ours = (providers.get(name) for name in stack.target)
    defaults = {
        k: v for provider in ours for k, v in getattr(provider, "stack_defaults", {}).items()
    }
    return stack.model_copy(
        update={key: value for key, value in defaults.items() if key not in stack.model_fields_set}
    )
