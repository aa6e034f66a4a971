"""Decides when a pull request's environment starts, moves to another commit, and ends."""

import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import structlog

from gitsync.config.values import format_duration
from gitsync.forges.api import Refused
from gitsync.model.environments import Environment, EnvironmentRule
from gitsync.model.errors import GitsyncError
from gitsync.model.forge import PullRequest, RateLimited
from gitsync.model.status import State
from gitsync.model.wording import counted
from gitsync.review.context import ForgeContext
from gitsync.review.environments.records import EnvironmentRecords
from gitsync.review.environments.requests import Permission, Permissions, is_selected
from gitsync.review.environments.status import EnvironmentStatuses, Unserved
from gitsync.system.work_queue import WorkQueue

log = structlog.get_logger()

_ENDED_KEPT_SECONDS = 7 * 86400
_DELETED_SECONDS = 600.0  # For how long a forge must deny that a pull request exists.


class EnvironmentLifecycle:
    """Only the replica that leads runs it. Everything follows from the forge and the records."""

    def __init__(
        self,
        context: ForgeContext,
        records: EnvironmentRecords,
        permissions: Permissions,
        statuses: EnvironmentStatuses,
    ) -> None:
        self._context = context
        self._records = records
        self._permissions = permissions
        self._statuses = statuses
        self._queue: WorkQueue[str] = WorkQueue("decide on previews", self._decide)
        self._listed: dict[int, PullRequest] | None = None
        self._rules: Mapping[str, EnvironmentRule] = {}
        self._unserved: dict[tuple[str, int], Unserved] = {}
        self._awaited: set[str] = set()  # Stacks that must be removed before they start again.
        self._missing_since: dict[int, float] = {}  # By pull request.
        self._subscriptions = ExitStack()

    def start(self) -> None:
        events = self._context.facade.events
        self._subscriptions.callback(events.on_environments(self._on_rules))
        self._subscriptions.callback(events.on_status(self._on_status))

    async def close(self) -> None:
        self._subscriptions.close()
        await self._queue.close()

    def note_listed(self, pulls: Mapping[int, PullRequest]) -> None:
        self._listed = dict(pulls)
        unlisted = {e.number for e in self._records.all if not e.ended} - pulls.keys()
        self._missing_since = {n: at for n, at in self._missing_since.items() if n in unlisted}
        self._permissions.forget_all_but(set(pulls))
        self._queue.add(self._context.repository)

    def _on_rules(self) -> None:
        repository = self._context.repository
        if self._context.facade.repositories.environment_rules(repository) != self._rules:
            self._queue.add(repository)

    def _on_status(self, name: str) -> None:
        if name in self._awaited and not self._is_being_removed(name):
            self._awaited.discard(name)
            self._queue.add(self._context.repository)

    async def _decide(self, repository: str) -> None:
        """Endings go first, as they make room. A failure leaves only its pull request as it is."""
        facade, listed = self._context.facade, self._listed
        rules = self._rules = facade.repositories.environment_rules(repository)
        if listed is None:
            return
        problem: GitsyncError | None = None
        existing = [(e.rule.name, e.number) for e in self._records.all]
        wanted = [(name, number) for name in rules for number in sorted(listed)]
        for step, keys in ((self._end_if_due, existing), (self._serve, wanted)):
            for name, number in keys:
                try:
                    await step(name, number, listed)
                except RateLimited:
                    raise
                except GitsyncError as error:
                    problem = error
        self._unserved = {key: self._unserved[key] for key in self._unserved.keys() & set(wanted)}
        self._statuses.note_unserved(self._unserved)
        self._set_timers(repository)
        if problem:
            raise problem

    def _set_timers(self, repository: str) -> None:
        facade = self._context.facade
        running = [environment for environment in self._records.all if not environment.ended]
        for environment in running:
            if (left := (environment.expires_at or 0) - time.time()) > 0:
                self._queue.add_after(repository, left)
        if running and repository not in facade.repositories.in_use:
            self._listed = {}  # Nothing polls it any more, so each is read by its number.
            self._queue.add_after(repository, facade.config.repositories[repository].poll)

    async def _end_if_due(self, name: str, number: int, listed: dict[int, PullRequest]) -> None:
        """A list may be stale or lack a page, so only the pull request itself can end it."""
        environment, pull = self._records.get(name, number), listed.get(number)
        assert environment
        rule = self._rules.get(name, environment.rule)  # The last one holds once it is gone.
        if environment.ended and not environment.has_expired:
            if pull is None and self._may_be_forgotten(environment):
                await self._records.forget(environment)
            return
        if rule != environment.rule:
            environment = await self._save(environment, rule=rule)
        is_late = time.time() >= (environment.expires_at or float("inf")) and not environment.ended
        if pull and not is_late and await is_selected(pull, rule):
            return
        try:
            pull = await self._read(number, listed)
        except Refused as refusal:
            if pull or refusal.status != 404:
                raise
            if is_late or environment.ended:
                await self._end(environment, _why_expired(rule))
            elif await self._was_deleted(number):
                await self._end(environment, "the pull request was deleted")
            return
        if not await is_selected(pull, rule):
            await self._end(environment, _why_unwanted(pull, rule))
        elif is_late and not (
            name in self._rules and await self._unused_permission(environment, pull)
        ):
            await self._end(environment, _why_expired(rule), has_expired=True)

    async def _was_deleted(self, number: int) -> bool:
        """A forge also answers 404 to a token that lacks a right, but then lists none either."""
        since = self._missing_since.pop(number, time.time())
        if any(pull.number == number for pull in await self._context.forge.pull_requests()):
            return False
        self._missing_since[number] = since  # Also once it is over, for its other previews.
        if (left := since + _DELETED_SECONDS - time.time()) > 0:
            self._queue.add_after(self._context.repository, left)
        return left <= 0

    async def _serve(self, name: str, number: int, listed: dict[int, PullRequest]) -> None:
        rule, pull = self._rules[name], listed.get(number)
        unserved = None
        if pull and await is_selected(pull, rule):
            unserved = await self._start_or_move(rule, pull, listed)
        self._unserved.pop((name, number), None)
        if unserved and not rule.observes:
            self._unserved[name, number] = unserved

    async def _start_or_move(
        self, rule: EnvironmentRule, pull: PullRequest, listed: dict[int, PullRequest]
    ) -> Unserved | None:
        """Runs the commit that the pull request may have. If that is not its head, says why."""
        environment = self._records.get(rule.name, pull.number)
        is_running = environment is not None and not environment.ended
        permission = await self._unused_permission(environment, pull)
        if permission and permission.comment_time is not None:
            try:  # A mistyped id must not replace the commit that runs.
                await self._context.branches.fetch_head(
                    permission.commit, pull.head_ref, pull.head_url
                )
            except GitsyncError as error:
                log.warning("cannot fetch a preview", pull_request=pull.number, error=str(error))
                words = f"{permission.commit[:12]} cannot be fetched: {error}"
                return Unserved(pull.head, words) if pull.head else None
        if permission and not is_running:
            if obstacle := self._obstacle_to_start(rule, environment):
                return Unserved(pull.head or permission.commit, f"waiting: {obstacle}")
            if environment and not await is_selected(await self._read(pull.number, listed), rule):
                return None  # The list is older than its end.
        if permission:
            environment, is_running = await self._accept(rule, pull, permission, environment), True
        if not pull.head or (environment and is_running and environment.commit == pull.head):
            return None
        if await self._permissions.of(pull) == Permission(pull.head):
            return None  # A writer's, which has expired.
        command = f"/{self._context.name} preview {pull.head}"
        stays = f"stays at {environment.commit[:12]}; " if environment and is_running else ""
        return Unserved(pull.head, f"{stays}waiting for a writer to comment {command}")

    def _obstacle_to_start(self, rule: EnvironmentRule, former: Environment | None) -> str | None:
        """Why it must wait: for room, or for its former namespace, which takes no new objects."""
        count = sum(e.rule.name == rule.name and not e.ended for e in self._records.all)
        if count >= rule.limit:
            return f"the limit of {counted(rule.limit, 'preview')} is reached"
        names = self._context.facade.stacks.by_environment().get(former.key) if former else None
        leaving = set(filter(self._is_being_removed, names or ()))
        self._awaited |= leaving
        return "its former preview is still being removed" if leaving else None

    def _is_being_removed(self, name: str) -> bool:
        """A removal that is paused, held or has failed is not waited for, but called off."""
        stacks = self._context.facade.stacks
        is_stuck = stacks.status(name).state in (State.PAUSED, State.HELD, State.FAILED)
        return name in stacks.desired_state.stacks and not (is_stuck or stacks.is_retired(name))

    async def _unused_permission(
        self, environment: Environment | None, pull: PullRequest
    ) -> Permission | None:
        """The pull request's permission to run a commit, unless the environment has used it.

        A writer's comment counts once, as a stranger can reopen a pull request for ever.
        """
        permission = await self._permissions.of(pull)
        if permission is None or environment is None:
            return permission
        if permission.comment_time is not None:
            return permission if permission.comment_time > environment.comment_time else None
        is_asked_again = environment.ended and not environment.has_expired
        return permission if is_asked_again or permission.commit != environment.commit else None

    async def _accept(
        self,
        rule: EnvironmentRule,
        pull: PullRequest,
        permission: Permission,
        former: Environment | None,
    ) -> Environment:
        environment = Environment(
            rule=rule,
            number=pull.number,
            link=pull.link,
            commit=permission.commit,
            head_ref=pull.head_ref,
            head_url=pull.head_url,
            title=pull.title,
            author=pull.author.name,
            branch=pull.head_branch,
            base_branch=pull.base_branch,
            labels=pull.labels,
            accepted_at=time.time(),
            comment_time=permission.comment_time or (former.comment_time if former else 0.0),
            version=former.version if former else 0,
        )
        log.info("previewing", of=rule.name, pull_request=pull.number, commit=permission.commit)
        return await self._save(environment)

    async def _end(self, environment: Environment, why: str, *, has_expired: bool = False) -> None:
        if not environment.ended:
            of, number = environment.rule.name, environment.number
            log.info("removing a preview", of=of, pull_request=number, reason=why)
        await self._save(environment, ended=why, ended_at=time.time(), has_expired=has_expired)

    async def _save(self, environment: Environment, **changes: Any) -> Environment:
        # By the clock too, as a stack's state outlasts the record that it was made from.
        version = max(environment.version + 1, time.time_ns() // 1_000_000)
        environment = replace(environment, version=version, **changes)
        await self._records.save(environment)
        return environment

    async def _read(self, number: int, listed: dict[int, PullRequest]) -> PullRequest:
        """Reads one pull request from the forge, and corrects the list with it."""
        pull = listed[number] = await self._context.forge.pull_request(number)
        self._missing_since.pop(number, None)
        return pull

    def _may_be_forgotten(self, environment: Environment) -> bool:
        if environment.comment_time:  # Else reopening it would use that comment a second time.
            return False
        is_old = time.time() > environment.ended_at + _ENDED_KEPT_SECONDS
        return is_old and environment.key not in self._context.facade.stacks.by_environment()


def _why_expired(rule: EnvironmentRule) -> str:
    return f"its ttl of {format_duration(rule.ttl or 0)} has passed"


def _why_unwanted(pull: PullRequest, rule: EnvironmentRule) -> str:
    if pull.state != "open":
        return f"the pull request was {pull.state}"
    if label := next((label for label in rule.labels if not pull.has_label(label)), None):
        return f"the pull request no longer has the label {label}"
    return "the pull request no longer passes the filters"
