"""Tests what gitsync depends on, and says how to mend what fails. It writes to no target."""

import asyncio
import contextlib
import os
import re
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from secrets import token_hex

import structlog
from sqlalchemy import select

from gitsync.commands.facade import Facade
from gitsync.config.forge import locate_forge
from gitsync.config.schema import TokenSettings
from gitsync.config.secret_files import secrets_and_paths
from gitsync.config.values import Secret
from gitsync.discovery.desired import DesiredStack
from gitsync.forges import connect
from gitsync.model.cluster import Forbidden, Inspectable
from gitsync.model.environments import NAMESPACE_LABEL
from gitsync.model.errors import GitsyncError
from gitsync.model.findings import Finding
from gitsync.model.plan import some_of
from gitsync.model.resource import Ref
from gitsync.model.updates import UpdateReports, UpdateState, UpdateStatus
from gitsync.model.wording import counted
from gitsync.observability.alerts import senders
from gitsync.render.renderers import programs_for
from gitsync.store.database import Database
from gitsync.system.programs import run_program
from gitsync.system.tasks import cancel_all

log = structlog.get_logger()

_TIMEOUT_SECONDS = 45.0
_LEAST_FREE = 200 * 2**20
_OFFLINE = {"CHECKPOINT_DISABLE": "1"}  # Or Terraform would ask whether there is a newer one.
# The arguments that print its version, the oldest that will do, and where to get it.
_PROGRAMS = {
    "git": (["--version"], (2, 31), "https://git-scm.com"),
    "helm": (["version", "--short"], (3, 0), "https://helm.sh"),
    "kustomize": (["version"], (5, 0), "https://kustomize.io"),
    "sops": (["--disable-version-check", "--version"], (3, 10), "https://getsops.io"),
}
_GIT_THAT_MERGES = (2, 38)  # It can merge without a working tree.

Test = Callable[[], Awaitable[str]]


class _Warning(GitsyncError):
    """gitsync works, but less well than it could."""


class _Skipped(GitsyncError):
    pass


class Doctor:
    def __init__(
        self,
        facade: Facade,
        database: Database,
        targets: Mapping[str, object],
        updates: UpdateReports,
    ) -> None:
        """`targets` are settings, by name."""
        self._facade = facade
        self._config = facade.config
        self._store = database
        self._targets = targets
        self._updates = updates
        self._dry_run: asyncio.Task[list[UpdateStatus]] | None = None

    async def examine(self, *, send_alerts: bool) -> list[Finding]:
        config = self._config
        # Which programs are needed is known only once the repositories are read.
        first = await _run_all(
            ("repository", n, partial(self._git, n)) for n in config.repositories
        )
        try:
            return [*first, *await _run_all(self._tests(send_alerts))]
        finally:
            await cancel_all(filter(None, [self._dry_run]))

    def _tests(self, send_alerts: bool) -> Iterator[tuple[str, str, Test]]:
        config = self._config
        for name, repository in config.repositories.items():
            if locate_forge(repository.url, repository.forge):
                yield "forge", name, partial(self._forge, name)
        yield from (("target", name, partial(self._target, name)) for name in config.targets)
        yield from (("program", name, partial(self._program, name)) for name in _PROGRAMS)
        yield from (
            ("token", token_settings.name, partial(_token, token_settings))
            for token_settings in config.tokens
        )
        yield from (
            ("alert", name, partial(self._alert, name, send_alerts)) for name in config.alerts
        )
        yield from (("update", name, partial(self._update, name)) for name in config.updates)
        yield "state", "database", self._database
        yield "state", "folder", self._folder

    async def _git(self, name: str) -> str:
        repositories, settings = self._facade.repositories, self._config.repositories[name]
        _read_secrets(settings)
        await repositories.test_fetch(name)
        if name not in repositories.in_use:
            raise _Warning(
                "it can be fetched, but no stack uses it", remedy="Remove it, or add one."
            )
        stacks = self._facade.stacks.of_repository(name).values()
        for definition in repositories.definitions(name):
            if isinstance(tip := repositories.tip(definition), GitsyncError):
                raise tip
        for definition in repositories.definitions(
            name
        ):  # Only now: a warning must hide no failure.
            if not self._config.stacks[definition].pull_requests and not any(
                desired.stack.definition == definition and not desired.missing for desired in stacks
            ):
                path = self._config.stacks[definition].path
                cause = f"no folder matches {path}, the path of the stack {definition}"
                raise _Warning(cause, remedy="Check `path` and the branch.")
        return f"fetched; {counted(len(stacks), 'stack')}"

    async def _forge(self, name: str) -> str:
        settings = self._config.repositories[name]
        if (forge := connect(settings)) is None:
            cause = "there is no token for it, so no statuses or plans are posted"
            raise _Warning(cause, remedy="Give the repository a `token`.")
        try:
            user, pulls = await forge.whoami(), await forge.pull_requests()
        finally:
            await forge.close()
        said = f"signed in{f' as {user.name}' if user else ''}; open pull requests: {len(pulls)}"
        if not settings.webhook_secret:
            remedy = f"Set `webhook_secret`, and point a webhook at /webhooks/{name}."
            raise _Warning(f"{said}; commits are found only by polling", remedy=remedy)
        return said

    async def _target(self, name: str) -> str:
        provider, kind = self._facade.resources.provider(name), self._config.targets[name].type
        _read_secrets(self._targets[name])
        place = await provider.locate()
        if isinstance(provider, Inspectable):
            version = (await provider.capabilities(time.monotonic())).version
            await self._warn_of_unknown_previews(provider)
            return f"reached Kubernetes {version.get('gitVersion', '')}"
        if kind in _BY_TYPE:
            return await _BY_TYPE[kind](self._targets[name])
        return f"located at {place}"

    async def _warn_of_unknown_previews(self, cluster: Inspectable) -> None:
        """Nothing else would tell of those that were made after a backup, or by a lost store."""
        if not any(s.pull_requests or s.stacks_from for s in self._config.stacks.values()):
            return
        listed = None
        with contextlib.suppress(Forbidden):
            listed = await cluster.look_up(Ref("v1", "Namespace", None, ""), NAMESPACE_LABEL)
        listing = self._facade.stacks
        stacks = (d.stack for name, d in listing.desired.items() if not listing.is_retired(name))
        known = {stack.pull_request.namespace for stack in stacks if stack.pull_request}
        live = (item["metadata"] for item in (listed or {}).get("items") or ())
        if unknown := {found["name"] for found in live if "deletionTimestamp" not in found} - known:
            cause = f"no preview of this agent has the namespace {some_of(sorted(unknown))}"
            raise _Warning(
                f"{cause}, so nothing removes it",
                remedy="Unless it is another agent's, delete it with kubectl.",
            )

    async def _program(self, name: str) -> str:
        arguments, oldest, home = _PROGRAMS[name]
        stacks = list(self._facade.stacks.desired.values())
        users = await asyncio.to_thread(
            lambda: [desired.stack.name for desired in stacks if name in _programs_of(desired)]
        )
        remedy = f"Install {name} {oldest[0]}.{oldest[1]} or later ({home}), and put it on PATH."
        try:
            version = await _version(name, arguments)
            if (numbers := tuple(map(int, version.split(".")[:2]))) < oldest:
                raise GitsyncError(f"version {version} is too old")
        except GitsyncError as error:
            if not users and name != "git":
                raise _Skipped(f"{error.cause}; no stack that was read needs it") from None
            needed = f"; needed by {some_of(users, 3)}" if users else ""
            raise GitsyncError(error.cause + needed, remedy=remedy) from None
        if name == "git" and numbers < _GIT_THAT_MERGES:
            cause = f"version {version} can sync, but cannot plan pull requests"
            raise _Warning(cause, remedy="Install git 2.38 or newer.")
        return f"version {version}"

    async def _alert(self, name: str, send: bool) -> str:
        receiver = self._config.alerts[name]
        _read_secrets(receiver)
        what = await senders.check(receiver)
        if not send:
            return f"{what}; --test-alerts would try it"
        alert = senders.Alert(
            id=token_hex(12),
            event="test",
            time=datetime.now(UTC),
            agent=self._config.name,
            title=f"A test from {self._config.name}",
            message=f"The alerts of `{name}` arrive here.",
        )
        await senders.send(receiver, [alert])
        return f"{what} took a test alert"

    async def _update(self, name: str) -> str:
        """One dry run serves all, so that each image is listed once."""
        self._dry_run = self._dry_run or asyncio.create_task(
            self._updates.check_now(list(self._config.updates), is_dry_run=True)
        )
        [found] = (status for status in await asyncio.shield(self._dry_run) if status.name == name)
        if found.state is UpdateState.AVAILABLE:  # A dry run cannot tell that a push is refused.
            [last] = (status for status in await self._updates.statuses() if status.name == name)
            if last.state is UpdateState.FAILED:
                remedy = f"Once that is fixed, run `gitsync update {name}`."
                raise _Warning(f"its last try failed: {last.message}", remedy=remedy)
        if found.state is UpdateState.FAILED:
            raise GitsyncError(
                found.message, remedy=f"Try it with `gitsync update {name} --dry-run`."
            )
        return found.message

    async def _database(self) -> str:
        dialect = await self._store.run(lambda c: c.scalar(select(1)) and c.dialect.name)
        return f"{dialect} answers"

    async def _folder(self) -> str:
        folder = self._config.state
        _require_writable(folder)
        free = shutil.disk_usage(folder).free
        said = f"{free / 2**30:.1f} GiB free"
        if free < _LEAST_FREE:
            raise _Warning(f"only {said}", remedy="Make room, or move `state`.")
        return said


async def _run_all(tests: Iterator[tuple[str, str, Test]]) -> list[Finding]:
    return await asyncio.gather(*(_run(*test) for test in tests))


async def _run(subject: str, name: str, test: Test) -> Finding:
    found = partial(Finding, subject=subject, name=name)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return found(result="ok", message=await test())
    except TimeoutError:
        remedy = "Check its address, and the network between here and there."
        return found(result="failed", message=f"no answer in {_TIMEOUT_SECONDS:g}s", remedy=remedy)
    except _Skipped as error:
        return found(result="skipped", message=error.cause)
    except GitsyncError as error:
        where = f"{error.where}: " * (error.where not in (None, f"{subject} {name}"))
        return found(
            result="warning" if isinstance(error, _Warning) else "failed",
            message=where + error.cause,
            remedy=error.remedy or "Check its settings in gitsync.yaml, and that it is running.",
        )
    except Exception as error:  # Of a provider or a plugin. It must not cost the other findings.
        log.exception("a test crashed", subject=subject, name=name)
        message = f"internal error: {type(error).__name__}"
        return found(result="failed", message=message, remedy="The log says more.")


async def _token(token: TokenSettings) -> str:
    token.token.as_it_is()
    return f"{token.role} of {', '.join(token.stacks)}"


async def _files(settings: object) -> str:
    from gitsync.providers.files.settings import FilesSettings

    assert isinstance(settings, FilesSettings)
    _require_writable(settings.root)
    for argv in (argv for rule in settings.commands for argv in (rule.check, rule.reload) if argv):
        if "/" not in argv[0] and not shutil.which(argv[0]):
            remedy = "Install it, or correct the target's `commands`."
            raise GitsyncError(f"the program {argv[0]} is not on PATH", remedy=remedy)
    return f"{settings.root} can be written"


async def _opentofu(settings: object) -> str:
    from gitsync.providers.opentofu.settings import OpenTofuTarget

    assert isinstance(settings, OpenTofuTarget)
    if settings.cli_config and not settings.cli_config.is_file():
        remedy = "Fix the target's `cli_config`."
        raise GitsyncError("no such file", where=settings.cli_config, remedy=remedy)
    try:
        return f"{Path(settings.program).name} {await _version(settings.program, ['version'])}"
    except GitsyncError as error:
        remedy = "Get it from https://opentofu.org, or name it in the target's `program`."
        raise GitsyncError(f"{settings.program}: {error.cause}", remedy=remedy) from None


async def _http(settings: object) -> str:
    from gitsync.providers.http.client import HttpClient
    from gitsync.providers.http.settings import HttpSettings

    assert isinstance(settings, HttpSettings)
    client = HttpClient(settings)
    try:
        await client.probe()
    finally:
        await client.close()
    return f"{settings.base_url} answers, and does not refuse the credentials"


# Their `locate` contacts nothing.
_BY_TYPE = {"files": _files, "opentofu": _opentofu, "http": _http}


def _read_secrets(settings: object) -> None:
    """The agent goes on with a file's last good value, which its next start will not have."""
    for found in secrets_and_paths(settings):
        if isinstance(found, Secret):
            found.as_it_is()


def _require_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))  # noqa: PTH110
    if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
        remedy = "Give gitsync's user the right, or choose another folder."
        raise GitsyncError("not a folder that can be written", where=nearest, remedy=remedy)


async def _version(program: str, arguments: list[str]) -> str:
    if not shutil.which(program):
        raise GitsyncError("it is not installed")
    done = await run_program([program, *arguments], timeout=20, env={**os.environ, **_OFFLINE})
    found = re.search(r"\d+\.\d+(\.\d+)?", done.output.decode(errors="replace"))
    if done.status or not found:
        raise GitsyncError(f"it does not tell its version: {done.errors[:200] or 'no output'}")
    return found[0]


def _programs_of(desired: DesiredStack) -> set[str]:
    settings, names = desired.stack.settings, list[str]()
    if settings.render == "auto" and desired.snapshot and not (desired.missing or desired.error):
        with contextlib.suppress(GitsyncError):
            names = desired.snapshot.children(settings.path)
    return programs_for(settings, names)
