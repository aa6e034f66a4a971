"""The keys of gitsync.yaml. A target's keys belong to its provider."""

import json
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import unquote, urlsplit

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from gitsync.config.alerts import AlertSettings
from gitsync.config.children import ChildSettings
from gitsync.config.environments import PullRequestSettings
from gitsync.config.forge import CompleteForgeSettings
from gitsync.config.gates import GateSettings
from gitsync.config.rendering import ChartSources, OpenTofuSettings, RenderSettings
from gitsync.config.rules import RuleSettings, StackRuleSettings
from gitsync.config.updates import UpdateSettings
from gitsync.config.values import (
    ConfigPath,
    Duration,
    Names,
    Secret,
    Settings,
    VersionRange,
    config_folder,
)
from gitsync.config.web import WebSettings
from gitsync.model import secrets
from gitsync.model.accounts import base_target
from gitsync.model.children import Child, Tool
from gitsync.model.environments import StackPullRequest
from gitsync.model.provider import Output
from gitsync.model.resource import Resource
from gitsync.model.snapshot import Entry, Snapshot
from gitsync.model.urls import repository_key


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", text):
        raise ValueError("a name takes letters, digits, '.', '_' and '-'")
    return text


def _stack_name(text: str) -> str:
    return "/".join(map(_name, text.split("/")))


def _repository_path(text: str) -> str:
    path = posixpath.normpath(text.replace("\\", "/").lstrip("/"))
    if path.split("/")[0] == "..":
        raise ValueError("the path leaves the repository. Write it from the repository's root")
    return "" if path == "." else path


def _address(value: Any) -> tuple[str, int]:
    found = re.fullmatch(r"\[?(.*?)\]?:(\d{1,5})", str(value))
    if not found or int(found[2]) > 65535:
        raise ValueError("not an address. Write HOST:PORT, like 127.0.0.1:8420")
    return found[1] or "0.0.0.0", int(found[2])


Address = Annotated[tuple[str, int], BeforeValidator(_address)]
Name = Annotated[str, AfterValidator(_name)]
RepositoryPath = Annotated[str, AfterValidator(_repository_path)]


@dataclass(frozen=True)
class GitRef:
    """What to follow. `default` is the remote's own default branch."""

    kind: Literal["default", "branch", "tag", "semver", "commit"] = "default"
    value: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.value}" if self.value else "the default branch"


class FollowsRef(Settings):
    branch: str | None = None
    tag: str | None = None
    semver: VersionRange | None = None

    @model_validator(mode="after")
    def _one_ref(self) -> Self:
        if sum(map(bool, (self.branch, self.tag, self.semver))) > 1:
            raise ValueError("give only one of branch, tag and semver")
        return self

    @property
    def ref(self) -> GitRef | None:
        if self.branch:
            return GitRef("branch", self.branch)
        if self.tag:
            return GitRef("tag", self.tag)
        return GitRef("semver", self.semver) if self.semver else None


class RepositorySettings(FollowsRef):
    url: str
    poll: Duration = 60.0
    token: Secret | None = None
    username: str | None = None  # Sent with the token; the default suits the forge.
    ca_file: ConfigPath | None = None
    ssh_key: Secret | None = None
    known_hosts: ConfigPath | None = None
    webhook_secret: Secret | None = None
    forge: CompleteForgeSettings | None = None
    # Hosts beside the repository's own that submodules and remote bases may come from.
    allowed_hosts: Names = Field(default_factory=list)
    aliases: Names = Field(default_factory=list)  # Other addresses by which documents name it.

    @field_validator("token", mode="before")
    @classmethod
    def _not_a_shell_variable(cls, token: Any) -> Any:
        if isinstance(token, str) and re.fullmatch(r"\$\{\w+\}|\$[A-Z_]*TOKEN[A-Z_]*", token):
            raise ValueError("variables are not expanded in gitsync.yaml. Write {env: NAME}")
        return token

    @field_validator("url")
    @classmethod
    def _usable_url(cls, url: str, info: ValidationInfo) -> str:
        if "://" not in url:
            is_scp = re.match(r"[^/-][^/]*:", url)
            return url if is_scp else str(config_folder(info) / Path(url).expanduser())
        parts = urlsplit(url)
        if parts.password:
            secrets.remember(unquote(parts.password))
            raise ValueError("the URL contains a password. Move it to `token`")
        if parts.scheme not in ("https", "http", "ssh", "file"):
            raise ValueError("use an https, ssh or file:// URL, or a local path")
        return url


class TargetSettings(Settings):
    model_config = ConfigDict(extra="allow")

    type: Annotated[str, AfterValidator(str.lower)]
    stateless: Names = Field(default_factory=list)  # Globs of kinds whose deletion needs no hold.


class Grants(Settings):
    """Lets a stack's documents declare more stacks, and confines them and itself."""

    repositories: Names = Field(default_factory=list)  # Default: the stack's own; so for targets.
    targets: Names = Field(default_factory=list)
    namespaces: Names = Field(min_length=1)  # Globs. "*" includes what is in no namespace.
    # The keys of `chart_hosts` whose logins they may use, as globs. It is kept out of the repr,
    # which is a part of each render's stored digest.
    chart_logins: Names = Field(default_factory=list, repr=False)
    # Under `stacks_from`: the other repositories whose children get the stack's SOPS keys.
    keys: Names = Field(default_factory=list, repr=False)

    def allow_login(self, host: str) -> bool:
        return any(fnmatchcase(host, pattern.lower()) for pattern in self.chart_logins)

    def allow(self, namespace: str | None) -> bool:
        if namespace is None:
            return "*" in self.namespaces
        return any(fnmatchcase(namespace, pattern) for pattern in self.namespaces)


class StackSettings(FollowsRef, RenderSettings, StackRuleSettings, GateSettings):
    repository: str | None = None  # May be left out where there is only one; so may `target`.
    path: RepositoryPath
    target: Names = Field(default_factory=list)
    namespace: str = "default"
    create_namespace: bool = False
    mode: Literal["apply", "observe"] = "apply"
    interval: Duration = 300.0
    drift: Literal["correct", "report", "propose"] = "correct"
    prune: bool = True
    timeout: Duration = 300.0
    approval: Literal["none", "manual", "reviewed"] = "none"
    depends_on: Names = Field(default_factory=list)
    vars: dict[str, Any] = Field(default_factory=dict)
    grants: Grants | None = None
    outputs: dict[str, Any] = Field(default_factory=dict)
    each: dict[Name, dict[str, Any] | None] = Field(default_factory=dict)  # Spent by the loader.
    opentofu: OpenTofuSettings = OpenTofuSettings()
    stacks_from: Tool | None = Field(default=None, repr=False)
    children: dict[str, ChildSettings] = Field(default_factory=dict, repr=False)  # By glob.
    installs_tool: bool = Field(default=False, repr=False)  # Applies Argo CD's or Flux's own parts.
    pull_requests: PullRequestSettings | None = Field(default=None, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _children_may_use_any_namespace(cls, data: Any) -> Any:
        """Granting one more repository must not confine what was not confined."""
        if not (isinstance(data, dict) and isinstance(tool := data.get("stacks_from"), str)):
            return data
        data = data | {"stacks_from": tool.lower()}
        grants = data.get("grants")
        is_open = isinstance(grants, dict) and "namespaces" not in grants
        return data | {"grants": data["grants"] | {"namespaces": ["*"]}} if is_open else data


class TokenSettings(Settings):
    name: str
    token: Secret
    role: Literal["viewer", "operator"] = "viewer"
    stacks: Names = Field(default_factory=lambda: ["**"])


class Config(ChartSources, RuleSettings, WebSettings, AlertSettings):
    # Filled in as stacks apply: each output's text by `STACK.NAME`, for secrets that name one.
    _published: dict[str, str] = PrivateAttr(default_factory=dict)
    _outputs_used: dict[str, list[str]] = PrivateAttr(default_factory=dict)  # By target.

    name: Name = "gitsync"
    state: ConfigPath = Field(default=Path(".gitsync"), validate_default=True)
    database: Secret | None = None  # PostgreSQL, for replicas.
    key: Secret | None = None  # Default: the state folder's own.
    listen: Address = ("127.0.0.1", 8420)
    metrics_listen: Address | None = None  # With it, /metrics on `listen` needs a token.
    url: str | None = None
    history: int = Field(default=100, ge=1)  # Runs kept for each stack.
    tokens: list[TokenSettings] = Field(default_factory=list)
    repositories: dict[Name, RepositorySettings] = Field(default_factory=dict)
    targets: dict[Name, TargetSettings] = Field(default_factory=dict)
    stacks: dict[Annotated[str, AfterValidator(_stack_name)], StackSettings] = Field(
        default_factory=dict
    )
    updates: dict[Name, UpdateSettings] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _separate_ports(self) -> Self:
        if self.metrics_listen == self.listen and self.listen[1]:
            raise ValueError("metrics_listen is the same address as listen. Give it another port")
        return self

    def repositories_at(self, url: str) -> list[str]:
        """Those that have this URL, in any spelling, or among their `aliases`."""
        key = repository_key(url)
        return [
            name
            for name, repository in self.repositories.items()
            if key in map(repository_key, (repository.url, *repository.aliases))
        ]

    def wire_outputs(self, published: dict[str, str], used: dict[str, list[str]]) -> None:
        self._published, self._outputs_used = published, used

    def publish(self, stack: str, outputs: Mapping[str, Output]) -> None:
        for name, output in outputs.items():
            text = output.value if isinstance(output.value, str) else json.dumps(output.value)
            self._published[f"{stack}.{name}"] = text
            is_credential = any(f"{stack}.{name}" in used for used in self._outputs_used.values())
            if output.secret or is_credential:
                secrets.remember(text)

    def suppliers_of(self, target: str) -> list[str]:
        """The stacks whose outputs are this target's credentials."""
        return [name.rpartition(".")[0] for name in self._outputs_used.get(base_target(target), ())]


@dataclass(frozen=True)
class EnvironmentBase:
    """The commit whose policies and checks judge a preview environment, in place of its own."""

    snapshot: Snapshot = field(compare=False)
    checks: tuple[Entry | None, ...]  # Its `checks` folders, so that their change renders again.


@dataclass(frozen=True)
class Stack:
    """One folder of a definition, with `$1`, `$2` and the repository's defaults filled in."""

    name: str
    definition: str  # Its key under `stacks`.
    repository: str
    ref: GitRef
    settings: StackSettings  # `path` is the folder itself, and no longer a glob.
    captures: tuple[str, ...] = ()  # What the wildcards matched.
    parent: str = ""  # The stack whose document declares it.
    # What is stored of that document, so that the stack is known while its parent is broken.
    spec: dict[str, Any] | None = field(default=None, compare=False)
    document: Resource | None = None  # A tenant's `Stack`, unless it is gone or cannot be read.
    child: Child | None = None  # Set if the document is Argo CD's or Flux's.
    pull_request: StackPullRequest | None = None  # Set if it is a preview environment.
    base: EnvironmentBase | None = None  # Likewise, unless it has an error or is being removed.

    @property
    def ancestors(self) -> tuple[str, ...]:
        """The stack of gitsync.yaml first, and its parent last."""
        return self.child.ancestors if self.child else (self.parent,) * bool(self.parent)

    @property
    def root(self) -> str:
        """The stack of gitsync.yaml that it is, or descends from."""
        return next(iter(self.ancestors), self.name)

    @property
    def repositories(self) -> set[str]:
        """Its own, and those of a child's other sources."""
        sources = filter(None, self.child.sources if self.child else ())
        return {self.repository, *(source.repository for source in sources)}

    @property
    def tool(self) -> Tool | None:
        """The tool whose documents in its render become stacks."""
        return self.child.tool if self.child else self.settings.stacks_from

    @property
    def login_grants(self) -> Grants | None:
        """What limits the logins that it may use. Granting another repository limits only that."""
        grants, is_foreign = self.settings.grants, self.child and self.child.is_foreign
        if is_foreign:
            return grants or Grants(namespaces=["*"])
        return None if self.tool and grants and grants.namespaces == ["*"] else grants
