"""The agent, with a working folder in place of one repository."""

import asyncio
import contextlib
from collections.abc import Sequence
from pathlib import Path

from gitsync.agent import Agent, opened
from gitsync.cli.output import text
from gitsync.cli.output.printing import print_json_line, show
from gitsync.cli.process import remark, start_logs, until_stopped
from gitsync.cli.watch.saves import Saves
from gitsync.cli.watch.working_folder import WorkingFolder
from gitsync.commands.caller import Caller
from gitsync.commands.stacks import select_repository
from gitsync.config.load import Loaded, load_config
from gitsync.config.schema import Config, TokenSettings
from gitsync.config.values import Secret
from gitsync.model.errors import GitsyncError, UsageError
from gitsync.model.plan import some_of
from gitsync.model.status import StackStatus
from gitsync.server.serving import serving
from gitsync.system.state_folder import Announcement, config_digest


def watch_folder(
    config: Path, folder: Path, patterns: Sequence[str], repository: str | None, *, as_json: bool
) -> None:
    start_logs("warning")
    loaded = load_config(config)
    if loaded.config.database:
        remedy = "Use a gitsync.yaml without it, for targets of your own."
        raise UsageError(
            "replicas would sync git and not this folder: `database` is set", remedy=remedy
        )
    in_use = {stack_settings.repository or "" for stack_settings in loaded.config.stacks.values()}
    name = select_repository(loaded.config, in_use, patterns, repository)
    until_stopped(_watch(loaded, name, WorkingFolder(folder), patterns, as_json))


async def _watch(
    loaded: Loaded, repository: str, folder: WorkingFolder, patterns: Sequence[str], as_json: bool
) -> None:
    saves = Saves(folder.path, loaded.config.state)
    async with contextlib.AsyncExitStack() as closing:
        agent = await closing.enter_async_context(
            opened(loaded, writes=True, in_place_of={repository: folder})
        )
        closing.enter_context(saves.observed())
        await asyncio.to_thread(folder.advance, is_quiet=True)
        patterns = patterns or await _the_only_stack(agent, repository)
        # For `status`, `approve` and `pause`. They must not bring the folder to other stacks.
        reach = list(patterns)
        agent.facade.commands(Caller("watch")).confine_to(reach)
        token = TokenSettings(
            name="operator", token=Secret(text=agent.token), role="operator", stacks=reach
        )
        app = agent.app(in_process=False, only_token=token)
        url = await closing.enter_async_context(serving(app, Config(listen="127.0.0.1:0")))
        closing.enter_context(agent.folder.announced(Announcement(url, config_digest(loaded.path))))
        session = _Session(agent, repository, patterns, as_json)
        remark(f"Watching {folder.path}. Ctrl-C stops, and leaves all in place.")
        await session.sync()
        obstacle = None
        while True:
            is_quiet = await saves.next()
            try:
                if await asyncio.to_thread(folder.advance, is_quiet=is_quiet):
                    await session.sync()
                obstacle = None
            except GitsyncError as error:
                if obstacle != (obstacle := str(error)):
                    remark(f"Not synced: {error}")


async def _the_only_stack(agent: Agent, repository: str) -> list[str]:
    """The name of the repository's single stack.

    By name, so that a folder which appears later is not synced.
    """
    await agent.facade.repositories.fetch(repository)
    names = list(agent.facade.stacks.of_repository(repository))
    if len(names) != 1:
        raise UsageError(
            "name the stacks that should get uncommitted work",
            remedy=f"The stacks are {some_of(names) or '(none)'}. '*' names them all.",
        )
    return names


class _Session:
    """Prints what each save did, and what becomes of a stack between saves."""

    def __init__(
        self, agent: Agent, repository: str, patterns: Sequence[str], as_json: bool
    ) -> None:
        self._facade = agent.facade
        self._repository = repository
        self._patterns = patterns
        self._as_json = as_json
        self._commands = agent.facade.commands(Caller("watch", self._is_ours))
        self._shown: dict[str, tuple[str, str]] = {}
        self._is_syncing = False
        agent.facade.events.on_status(self._between_saves)

    async def sync(self) -> None:
        """Syncs without waiting for health, as the next save may be the fix."""
        self._is_syncing = True
        try:
            self._show(await self._commands.sync(self._patterns, wait=False, take_over=False))
        finally:
            self._is_syncing = False

    def _is_ours(self, name: str) -> bool:
        desired = self._facade.stacks.desired.get(name)
        return bool(desired and desired.stack.repository == self._repository)

    def _between_saves(self, name: str) -> None:
        status = self._facade.stacks.last_status(name)
        if not self._is_syncing and self._shown.get(name) not in (None, _gist(status)):
            self._show([status])

    def _show(self, statuses: Sequence[StackStatus]) -> None:
        self._shown |= {status.name: _gist(status) for status in statuses}
        stacks = [status.model_dump(mode="json") for status in statuses]
        if self._as_json:
            print_json_line({"stacks": stacks})
        else:
            show(text.stacks_in_full(stacks))


def _gist(status: StackStatus) -> tuple[str, str]:
    return status.state, status.health
