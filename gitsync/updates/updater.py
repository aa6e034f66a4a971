"""The loop of updates. A listing, a commit, a soak or a pull request's end queues an update's name.

Each image or chart repository is listed on one timer, whichever updates name it.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Mapping

import structlog

from gitsync.commands.facade import Facade
from gitsync.discovery.desired import matches
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.updates import UpdateStatus
from gitsync.store.database import Database
from gitsync.system.backoff import Backoff
from gitsync.system.slots import Slots
from gitsync.system.tasks import cancel_all
from gitsync.system.work_queue import WorkQueue
from gitsync.updates.check import UpdateCheck
from gitsync.updates.listings import Listings, Unlisted, Watched
from gitsync.updates.pull_request import UpdatePullRequest
from gitsync.updates.records import UpdateRecords
from gitsync.updates.repository import Repository, target_stacks
from gitsync.updates.requests import Requests

log = structlog.get_logger()

_FIRST_RETRY_SECONDS = 10.0
_WEBHOOK_GAP_SECONDS = 2.0  # However many webhooks come, an image is listed no more often.


class Updater:
    def __init__(
        self,
        facade: Facade,
        database: Database,
        repositories: Mapping[str, Repository],
        on_problem: Callable[[str, str | None], Awaitable[None]],
    ) -> None:
        """`on_problem` gets a subject and its problem when that begins, and None when it ends."""
        self._facade = facade
        self._updates = facade.config.updates
        self._database = database
        self._repositories = repositories
        self._on_problem = on_problem
        self._listings = Listings(facade.config)
        self._records = UpdateRecords(database)
        self._requests = Requests(database)
        self._checks = {
            name: UpdateCheck(name, facade, self._listings, self._records, repositories)
            for name in self._updates
        }
        self._watched = {n: Watched.of(u) for n, u in self._updates.items() if not u.from_stack}
        self._watchers: dict[Watched, list[str]] = defaultdict(list)
        for name, watched in self._watched.items():
            self._watchers[watched].append(name)
        self._slots = Slots(2, 32)
        self._list_queue: WorkQueue[Watched] = WorkQueue("list versions", self._list)
        self._queue: WorkQueue[str] = WorkQueue(
            "check an update", self._reconcile, slots_for=lambda _: self._slots
        )
        self._request_queue: WorkQueue[str | None] = WorkQueue("answer a replica", self._answer)
        self._commands: set[asyncio.Task[list[UpdateStatus]]] = set()
        self._failures: dict[object, int] = defaultdict(int)  # In a row, by name or by `Watched`.
        self._reported: dict[str, bool] = {}
        self._is_leading = self._is_following = self._has_stopped = False

    @property
    def listing_counts(self) -> Mapping[str, int]:
        """How often this process has asked a registry, by result."""
        return self._listings.counts

    async def lead(self) -> None:
        """Starts to write, which one process does at a time."""
        if self._is_leading:
            return
        await self._records.load(writes=True)
        self._is_leading = True
        if self._database.is_shared:
            self.note_requests()
        if self._is_following:
            self.follow()

    def follow(self) -> None:
        """Starts the timers. Call it once the engine's loop is running."""
        self._is_following = True
        if not self._is_leading:
            return
        if self._updates:
            self._facade.events.on_repository_change(self._on_repository_change)
            self._facade.events.on_status(self._on_status)
        for watched in self._watchers:
            self._list_queue.add(watched)
        for name in {*self._updates, *self._records.all} - self._watched.keys():
            self._queue.add(name)

    async def step_down(self) -> None:
        self._is_leading, self._has_stopped = False, True
        await self._request_queue.close()
        await cancel_all(self._commands)
        await self._list_queue.close()
        await self._queue.close()

    def stacks(self, name: str) -> list[str]:
        """The names of the stacks that an update edits, or its globs while they match none."""
        update = self._updates[name]
        stacks = target_stacks(self._facade, update)
        return [desired.stack.name for desired in stacks] or update.stacks

    async def statuses(self) -> list[UpdateStatus]:
        """As the last check left each update. Any replica answers."""
        records = self._records if self._is_leading or not self._updates else await self._copy()
        statuses = []
        for name, update in sorted(self._updates.items()):
            status = records.get(name).status
            about = {"subject": update.subject, "from_stack": update.from_stack}
            if status is None or status.model_dump(include=set(about)) != about:
                status = UpdateStatus.model_validate({"name": name, **about})
                status.stacks = self.stacks(name)
            statuses.append(status)
        return statuses

    async def check_now(self, names: list[str], *, is_dry_run: bool = False) -> list[UpdateStatus]:
        """Fetches, asks the registries, and unless it is a dry run writes what is due."""
        if is_dry_run:
            return await self._check_all(names, await self._copy())
        if not self._is_leading and self._database.is_shared:
            answer = await self._requests.ask(
                names, unless=lambda: self._is_leading or self._has_stopped
            )
            if answer is not None:
                return answer
        if self._is_leading:  # In a task of its own, so that it ends when the lead does.
            task = asyncio.create_task(self._check_all(names, None))
            self._commands.add(task)
            task.add_done_callback(self._commands.discard)
            await asyncio.wait([task])
            if not task.cancelled():
                return task.result()
        raise TemporaryError("the agent is stopping", remedy="Ask again.")

    async def list_soon(self, names: Collection[str]) -> None:
        """Has these updates' registries listed soon, as after a webhook."""
        if not self._is_leading:
            if names and self._database.is_shared:
                await self._requests.note_webhook(sorted(names))
            return
        if not self._is_following:  # It serves one command.
            return
        now = time.monotonic()
        for watched in {self._watched[name] for name in names if name in self._watched}:
            known = self._listings.known.get(watched)
            wait = known.began + _WEBHOOK_GAP_SECONDS - now if known else 0.0
            self._list_queue.add_after(watched, max(wait, 0.0))

    def note_open_pull_requests(self, repository: str, numbers: set[int]) -> None:
        self._repositories[repository].open_pulls = numbers
        for name, check in self._checks.items() if self._is_leading else ():
            if check.pull.may_have_changed:
                self._add(name)

    def note_requests(self) -> None:
        """Another replica has stored a request."""
        if self._is_leading:
            self._request_queue.add(None)

    def _on_repository_change(self, _repository: str) -> None:
        for name in self._updates:
            self._add(name)

    def _on_status(self, stack: str) -> None:
        is_rolled_back = self._facade.stacks.view(stack).rollback is not None
        for name, update in self._updates.items():
            is_source = update.from_stack and matches(stack, update.from_stack)
            if is_source or (is_rolled_back and self._checks[name].pull.open):
                self._add(name)

    def _add(self, name: str) -> None:
        """An update whose first listing is still under way is queued when that ends."""
        watched = self._watched.get(name)
        if self._is_following and (watched is None or watched in self._listings.known):
            self._queue.add(name)

    async def _list(self, watched: Watched) -> None:
        names = self._watchers[watched]
        wait = min(self._updates[name].interval for name in names)
        listing = await self._listings.get(watched, since=time.monotonic())
        for name in names:
            self._queue.add(name)
        await self._report_host(watched.host)
        if limited_for := self._listings.limited_for(watched.host):
            wait = limited_for
        else:
            wait = self._wait_after(watched, listing.error, wait)
        self._list_queue.add_after(watched, wait)

    async def _reconcile(self, name: str) -> None:
        if name not in self._updates:
            pull = UpdatePullRequest(name, self._facade, self._records, self._repositories)
            await pull.read(writes=True)
            await pull.withdraw("it is no longer in gitsync.yaml")
            await self._records.forget(name)
            await self._report(f"update {name}", None)
            return
        await self._check(name)

    async def _check(self, name: str, *, is_asked: bool = False) -> UpdateStatus:
        checked = await self._checks[name].run(is_asked=is_asked)
        error, interval = checked.error, self._updates[name].interval
        if not isinstance(error, Unlisted):
            await self._report(f"update {name}", str(error) if error else None)
        if self._is_following:
            wait = self._wait_after(name, error, interval)
            if wait < interval or name not in self._watched:  # Else its next listing queues it.
                self._queue.add_after(name, wait)
            if checked.again_in is not None:
                self._queue.add_after(name, checked.again_in)
        return checked.status

    def _wait_after(self, key: object, error: GitsyncError | None, interval: float) -> float:
        if not isinstance(error, TemporaryError):
            self._failures.pop(key, None)
            return interval
        self._failures[key] += 1
        return min(Backoff(_FIRST_RETRY_SECONDS, 2 * interval).delay(self._failures[key]), interval)

    async def _check_all(self, names: list[str], copy: UpdateRecords | None) -> list[UpdateStatus]:
        """With a copy of the records, it is a dry run."""
        began = time.monotonic()
        await self._facade.repositories.fetch(*{r for n in names for r in self._repositories_of(n)})

        async def check_one(name: str) -> UpdateStatus:
            if watched := self._watched.get(name):
                await self._listings.get(watched, since=began)
            async with self._slots.hold():
                if copy:
                    parts = (self._facade, self._listings, copy, self._repositories)
                    check = UpdateCheck(name, *parts, is_dry_run=True)
                    return (await check.run(is_asked=True)).status
                if watched:
                    await self._report_host(watched.host)
                return await self._check(name, is_asked=True)

        tasks = [asyncio.create_task(check_one(name)) for name in names]
        try:  # A TaskGroup would hide an error, such as a lost database, in an ExceptionGroup.
            return await asyncio.gather(*tasks)
        finally:
            await cancel_all(tasks)

    def _repositories_of(self, name: str) -> list[str]:
        """The repositories to fetch: all, unless a running agent knows the update's stacks."""
        stacks = target_stacks(self._facade, self._updates[name]) if self._is_following else []
        return [desired.stack.repository for desired in stacks] or self._facade.repositories.in_use

    async def _answer(self, key: str | None) -> None:
        """Serves one stored request. Without a key, it queues each that has no answer yet."""
        requests = await self._requests.unanswered()
        if key is None:
            for waiting in filter(self._request_queue.is_idle, requests):
                self._request_queue.add(waiting)
        elif request := requests.get(key):
            names = [name for name in request.names if name in self._updates]
            if request.is_webhook:
                await self.list_soon(names)
                await self._requests.remove(key)
            else:
                await self._requests.answer(key, request, await self.check_now(names))

    async def _copy(self) -> UpdateRecords:
        records = UpdateRecords(self._database)
        await records.load(writes=False)
        return records

    async def _report_host(self, host: str) -> None:
        """One problem for a registry, however many of its images cannot be listed."""
        listings = (found for key, found in self._listings.known.items() if key.host == host)
        error = next((listing.error for listing in listings if listing.error), None)
        await self._report(f"registry {host}", str(error) if error else None)

    async def _report(self, subject: str, problem: str | None) -> None:
        if self._reported.get(subject) != bool(problem):
            self._reported[subject] = bool(problem)
            if problem:
                log.warning(problem, subject=subject)
            await self._on_problem(subject, problem)
