"""A repository's `forge:` setting, and what its URL tells where that is silent."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import quote, unquote, urlsplit

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from gitsync.config.values import Names, Secret, Settings
from gitsync.model import secrets

ForgeType = Literal["github", "gitlab", "gitea", "forgejo", "bitbucket", "azure"]

_PUBLIC_HOSTS: dict[str, ForgeType] = {
    r"github\.com|[^.]+\.ghe\.com": "github",
    r"gitlab\.com": "gitlab",
    r"gitea\.com": "gitea",
    r"codeberg\.org": "forgejo",
    r"bitbucket\.org": "bitbucket",
    r"dev\.azure\.com|[^.]+\.visualstudio\.com": "azure",
}
_OTHER_NAMES = {
    "www.github.com": "github.com",
    "ssh.github.com": "github.com",
    "altssh.gitlab.com": "gitlab.com",
    "altssh.bitbucket.org": "bitbucket.org",
    "ssh.dev.azure.com": "dev.azure.com",
    "vs-ssh.visualstudio.com": "dev.azure.com",
}
_REPO_FORMS = {"gitlab": (r"\d+|[^/]+(/[^/]+)+", "GROUP/NAME"), "azure": (r"[^/]+", "NAME")}


class GitHubAppSettings(Settings):
    id: int | str  # The App ID, or its client ID.
    private_key: Secret


class ForgeSettings(Settings):
    type: ForgeType | Literal["none"] | None = None
    api_url: str | None = None
    repo: str | None = None
    token: Secret | None = None  # For the API, where the repository's own is only for git.
    app: GitHubAppSettings | None = None
    email: str | None = None  # The owner of a Bitbucket API token.
    account: str | None = None  # The UUID behind a Bitbucket access token.
    writers: Names = Field(default_factory=list)  # Count as writers without asking the forge.

    @field_validator("api_url")
    @classmethod
    def _usable_api_url(cls, url: str) -> str:
        parts = urlsplit(url)
        if "@" in parts.netloc:
            secrets.remember(unquote(parts.password or parts.username or ""))
            raise ValueError("the URL contains credentials. Move them to `token`")
        if parts.scheme not in ("https", "http") or not parts.hostname or parts.port == 0:
            raise ValueError("not an API address. Write it like https://git.example.com/api/v1")
        if parts.query or parts.fragment:
            raise ValueError("give the root of the API, without ? or #")
        return url.rstrip("/")


@dataclass(frozen=True)
class ForgeAddress:
    type: ForgeType
    api_url: str
    repo: str


def locate_forge(url: str, given: ForgeSettings | None) -> ForgeAddress | None:
    """Where a repository's forge is, if it has one. Raises ValueError if `given` is incomplete."""
    origin, host, path = _split_remote(url)
    known = (kind for pattern, kind in _PUBLIC_HOSTS.items() if re.fullmatch(pattern, host))
    settings = given or ForgeSettings()
    kind = settings.type or next(known, None)
    if kind == "none" or (kind is None and given is None):
        return None
    if kind is None:
        raise ValueError(
            "the URL does not tell which forge this is. "
            "Set `type` to github, gitlab, gitea, forgejo, bitbucket or azure"
        )
    api_url, repo = _infer(kind, origin, host, path, settings.api_url) if path else ("", "")
    address = ForgeAddress(kind, settings.api_url or api_url, settings.repo or repo)
    problem = _problem_with(address, settings)
    if problem and given:
        raise ValueError(problem)
    return None if problem else address


def has_credentials(token: Secret | None, given: ForgeSettings | None) -> bool:
    return bool(token or (given and (given.token or given.app)))


def _split_remote(url: str) -> tuple[str, str, list[str]]:
    """The web origin, host and path segments of a git remote. All empty for a local one."""
    scp = None if "://" in url else re.fullmatch(r"([^/:]+):/?(.*)", url)
    parts = urlsplit(f"ssh://{scp[1]}/{scp[2]}" if scp else url)
    if not parts.hostname or parts.scheme == "file":
        return "", "", []
    host = _OTHER_NAMES.get(parts.hostname, parts.hostname)
    origin = f"https://[{host}]" if ":" in host else f"https://{host}"  # An SSH port is no guide.
    if parts.scheme != "ssh" and host == parts.hostname:
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    path = parts.path.rstrip("/").removesuffix(".git")
    return origin, host, [unquote(segment) for segment in path.split("/") if segment]


def _infer(
    kind: ForgeType, origin: str, host: str, path: list[str], api_url: str | None
) -> tuple[str, str]:
    """The API's root and the repository's name there. Either is empty if it cannot be told."""
    owner_and_name = "/".join(path[-2:])
    match kind:
        case "github" if host == "github.com" or host.endswith(".ghe.com"):
            return f"https://api.{host}", owner_and_name
        case "github":
            return f"{origin}/api/v3", owner_and_name
        case "gitlab":
            # Groups nest, so only `api_url` can show that GitLab is served below a path.
            below = urlsplit(api_url or "").path.removesuffix("/api/v4").lstrip("/")
            return f"{origin}/api/v4", "/".join(path).removeprefix(f"{below}/")
        case "gitea" | "forgejo":
            return _join(origin, *path[:-2], "api", "v1"), owner_and_name
        case "bitbucket":
            return (
                "https://api.bitbucket.org/2.0" if host == "bitbucket.org" else "",
                owner_and_name,
            )
        case "azure" if path[0] == "v3" and len(path) == 4:
            return _join(origin, *path[1:3], "_apis"), path[-1]
        case "azure" if "_git" in path[:-1]:
            project = path[: path.index("_git")]
            # A repository that is named after its project may leave the project out.
            if project in ([], ["DefaultCollection"]) or (host, len(project)) == (
                "dev.azure.com",
                1,
            ):
                project.append(path[-1])
            return _join(origin, *project, "_apis"), path[-1]
    return "", ""


def _join(origin: str, *segments: str) -> str:
    return "/".join([origin, *(quote(segment, safe="") for segment in segments)])


def _problem_with(address: ForgeAddress, settings: ForgeSettings) -> str | None:
    if missing := [f"`{key}`" for key in ("api_url", "repo") if not getattr(address, key)]:
        return f"the repository's URL does not tell the forge's {' and '.join(missing)}. Add that"
    pattern, form = _REPO_FORMS.get(address.type, (r"[^/]+/[^/]+", "OWNER/NAME"))
    if not re.fullmatch(pattern, address.repo) or {".", ".."} & set(address.repo.split("/")):
        return f"for {address.type}, write `repo` as {form}"
    if address.type == "azure" and not re.search(r"[^/]/[^/]+/_apis$", address.api_url):
        return "for azure, write `api_url` like https://dev.azure.com/ORGANIZATION/PROJECT/_apis"
    for key, kind in (("app", "github"), ("email", "bitbucket"), ("account", "bitbucket")):
        if getattr(settings, key) and address.type != kind:
            return f"`{key}` is only for {kind}. Remove it"
    if settings.app and settings.token:
        return "give only one of `app` and `token`"
    return None


def _complete(settings: ForgeSettings, info: ValidationInfo) -> ForgeSettings:
    if "url" in info.data:  # Otherwise the URL has an error of its own.
        locate_forge(info.data["url"], settings)
    return settings


CompleteForgeSettings = Annotated[ForgeSettings, AfterValidator(_complete)]
