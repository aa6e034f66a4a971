"""Runs git for all that reaches a remote, with that repository's credentials and no others."""

import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from gitsync.config.schema import RepositorySettings
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError
from gitsync.model.forge import Forge, GitCredentials
from gitsync.source.address import Address
from gitsync.system.programs import ProgramResult, run_program
from gitsync.system.slots import remote_call

HOW_TO_GET = "Install git 2.38 or newer, and put it on PATH."
TIMEOUT = 900.0  # A first fetch may be large. A stalled one is ended much sooner, by git itself.

# Git's other variables could name another repository, or trace credentials into a file.
_INHERITED = {
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_CONFIG_SYSTEM",
    "GIT_EXEC_PATH",
    "GIT_SSL_CAINFO",
    "GIT_SSL_CAPATH",
}
_CONFIG = (
    ("core.askPass", ""),
    ("core.fsmonitor", "false"),
    ("core.hooksPath", os.devnull),
    ("gc.autoDetach", "false"),
    ("http.lowSpeedLimit", "1"),
    ("http.lowSpeedTime", "60"),
    ("maintenance.auto", "false"),
)
# Unlike an extra header, a helper is asked for one host only, so a redirect cannot take the token.
_HELPER = (
    '!f() { test "$1" != get || printf "username=%s\\npassword=%s\\n"'
    ' "$GITSYNC_GIT_USERNAME" "$GITSYNC_GIT_TOKEN"; }; f'
)
_SSH_OPTIONS = (
    "BatchMode=yes",
    "StrictHostKeyChecking=yes",
    "UpdateHostKeys=no",
    "ConnectTimeout=20",
    "ServerAliveInterval=20",
)


def environment(*config: tuple[str, str]) -> dict[str, str]:
    """For a git that has no credentials, reaches no remote and never prompts."""
    env = {
        name: value
        for name, value in os.environ.items()
        if name in _INHERITED or not name.startswith(("GIT_", "SSH_ASKPASS"))
    }
    pairs = (*_CONFIG, *config)
    for index, (key, value) in enumerate(pairs):
        env |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return env | {
        "GIT_ALLOW_PROTOCOL": "none",
        "GIT_CONFIG_COUNT": str(len(pairs)),
        "GIT_NO_REPLACE_OBJECTS": "1",
        "GIT_TERMINAL_PROMPT": "0",
        "LC_ALL": "C",
    }


class GitRunner:
    def __init__(self, settings: RepositorySettings, forge: Forge | None) -> None:
        self._settings = settings
        self._forge = forge  # It knows its own user name, and can renew an App's token.

    async def run(
        self,
        git_dir: Path,
        *argv: str,
        remote: Address | None = None,
        env: Mapping[str, str] | None = None,
    ) -> ProgramResult:
        """Run a git command. Only with `remote` can it connect, and then with credentials."""
        with contextlib.ExitStack() as cleanup:
            if remote:
                cleanup.enter_context(remote_call())
            base = await self._environment_for(remote, cleanup) if remote else environment()
            return await run_program(
                ["git", f"--git-dir={git_dir}", *argv],
                timeout=TIMEOUT,
                env={**base, **(env or {})},
                ends_with_agent=remote is not None,
                how_to_get=HOW_TO_GET,
            )

    async def _environment_for(
        self, remote: Address, cleanup: contextlib.ExitStack
    ) -> dict[str, str]:
        if remote.protocol == "file":
            return environment() | {"GIT_ALLOW_PROTOCOL": "file"}
        if remote.protocol == "ssh":
            return environment() | {
                "GIT_ALLOW_PROTOCOL": "ssh",
                "GIT_SSH_COMMAND": shlex.join(self._ssh_command(cleanup)),
                "GIT_SSH_VARIANT": "ssh",
            }
        credentials = await self._credentials()
        env = self._with_token(credentials) if credentials else environment()
        if self._settings.ca_file:
            env["GIT_SSL_CAINFO"] = str(_existing(self._settings.ca_file, "ca_file"))
        return env | {"GIT_ALLOW_PROTOCOL": f"https:{remote.protocol}"}

    async def _credentials(self) -> GitCredentials | None:
        settings = self._settings
        # A token that is for the API alone is not given to git.
        if self._forge and (settings.token or (settings.forge and settings.forge.app)):
            return await self._forge.git_credentials()
        if not settings.token:
            return None
        is_bitbucket = Address.parse(settings.url).host == "bitbucket.org"
        usual = "x-token-auth" if is_bitbucket else "x-access-token"
        return GitCredentials(settings.username or usual, settings.token.reveal())

    def _with_token(self, credentials: GitCredentials) -> dict[str, str]:
        own = Address.parse(self._settings.url)
        username, token = credentials.username, credentials.token
        if not token.isprintable():
            raise GitsyncError("the token is not one line of text", remedy="Check `token`.")
        secrets.remember(f"{username}:{token}")
        # The empty helper drops this machine's own, which might store the token.
        helpers = [("credential.helper", "")]
        if own.protocol != "file":
            helpers.append((f"credential.{own.web_origin}.helper", _HELPER))
        return environment(*helpers) | {
            "GITSYNC_GIT_USERNAME": username,
            "GITSYNC_GIT_TOKEN": token,
        }

    def _ssh_command(self, cleanup: contextlib.ExitStack) -> list[str]:
        options = list(_SSH_OPTIONS)
        if self._settings.known_hosts:
            path = str(_existing(self._settings.known_hosts, "known_hosts")).replace("%", "%%")
            options += [f'UserKnownHostsFile="{path}"', f"GlobalKnownHostsFile={os.devnull}"]
        if self._settings.ssh_key:
            path = cleanup.enter_context(_key_file(self._settings.ssh_key.reveal()))
            options += [f'IdentityFile="{path}"', "IdentitiesOnly=yes", "IdentityAgent=none"]
        return ["ssh", *(f"-o{option}" for option in options)]


def _existing(path: Path, key: str) -> Path:
    if not os.access(path, os.R_OK):
        raise GitsyncError("cannot read this file", where=path, remedy=f"Check `{key}`.")
    return path


@contextlib.contextmanager
def _key_file(key: str) -> Iterator[str]:
    """A copy as ssh insists on: private, and with a last newline."""
    descriptors = Path(f"/proc/{os.getpid()}/fd")
    # A file without a name cannot be left behind by a kill.
    nameless = descriptors.is_dir()
    with (tempfile.TemporaryFile if nameless else tempfile.NamedTemporaryFile)() as file:
        file.write("".join(f"{line}\n" for line in key.splitlines()).encode())
        file.flush()
        yield str(descriptors / str(file.fileno())) if nameless else file.name
