"""What all forges share of the Forge protocol. A forge's own module supplies its requests."""

import functools
import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, ParamSpec, TypeVar

import httpx

from gitsync.config.forge import ForgeAddress, ForgeSettings
from gitsync.config.schema import RepositorySettings
from gitsync.forges.api import ForgeApi, Json, Query
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import (
    Comment,
    GitCredentials,
    PullRequest,
    QueuedMerge,
    Status,
    StatusSubject,
    Unmasked,
    User,
    worst_status,
)

NOBODY = User("", "a deleted user")
TITLE_LIMIT = 255
_BURST_GAP_SECONDS = 5.0
_RECENTLY_CLOSED = 100

_P = ParamSpec("_P")
_T = TypeVar("_T")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_NOT_FOR_A_LINE = re.compile("[\x00-\x1f\x7f-\x9f\U00010000-\U0010ffff]")


def _checks_reply_shape(
    method: Callable[_P, Coroutine[Any, Any, _T]],
) -> Callable[_P, Coroutine[Any, Any, _T]]:
    """A reply of another shape, from a proxy or a wrong address, is an error and not a crash."""

    @functools.wraps(method)
    async def checked(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        try:
            return await method(*args, **kwargs)
        except (LookupError, TypeError, AttributeError, ValueError, httpx.InvalidURL) as error:
            raise TemporaryError(
                f"the forge's reply is not as its API describes ({type(error).__name__})",
                where=method.__name__.replace("_", " "),
                remedy="Check `forge.type` and `forge.api_url`.",
            ) from error

    return checked


def shortened(name: str, limit: int) -> str:
    """A name within the limit, still apart from others that start alike."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 13]}-{hashlib.sha256(name.encode()).hexdigest()[:12]}"


def cannot_tell(user: User, why: str, remedy: str) -> GitsyncError:
    return GitsyncError(
        f"cannot tell whether {user.name} may write: {why}",
        remedy=f"{remedy}, or add {user.id!r} to `forge.writers`.",
    )


@dataclass(frozen=True)
class StatusPlace:
    """Where the forge keeps a subject's statuses. For a pull request, that may take requests."""

    commit: str
    ref: str | None = None
    pull_request: int | None = None
    pipeline: int | None = None  # On GitLab.
    iteration: int | None = None  # On Azure DevOps.


@dataclass(frozen=True)
class _Burst:
    """The statuses of the commit that was last posted to."""

    subject: StatusSubject
    statuses: dict[str, Status]
    handled: set[Status]  # A repeat is checked again: the forge may have lost or moved it.
    ends: float  # By time.monotonic().


class RestForge(ABC):
    comment_limit: int
    description_limit: int
    renders_html = True

    _headers: ClassVar[Mapping[str, str]] = {}
    _query: ClassVar[Query] = {}
    _git_username = "gitsync"
    _context_limit = 255
    _summary_limit = 255  # Of a status's description.
    _link_limit = 2000
    _names_are_unique = True
    # Writes within a number of seconds, after which a backlog waits. Below the forge's own limits.
    _backlog_limits: ClassVar[Mapping[float, int]] = {}

    def __init__(self, address: ForgeAddress, repository: RepositorySettings) -> None:
        self._address = address
        self._repository = repository
        self._settings = repository.forge or ForgeSettings()
        self._api = self._new_api()
        self._burst: _Burst | None = None
        self._identity: tuple[str, User | None] | None = None

    @_checks_reply_shape
    async def post_status(self, subject: StatusSubject, status: Status) -> None:
        link = status.link or ""
        usable = len(link) <= self._link_limit and secrets.mask(link) == link
        fitted = Status(
            shortened(status.context, self._context_limit),
            status.state,
            fit_line(status.description, self._summary_limit),
            link if link and usable else None,
        )
        await self._post_status(subject, fitted)

    @_checks_reply_shape
    async def statuses(self, subject: StatusSubject) -> dict[str, Status]:
        found = await self._statuses(await self._place_of(subject))
        for check in await self._check_runs(subject):
            same_name = found.get(check.context, check)
            found[check.context] = worst_status([same_name, check])
        return found

    def backlog_delay(self) -> float:
        limits = self._backlog_limits.items()
        return max((self._api.delay_to_stay_below(n, seconds) for seconds, n in limits), default=0)

    @_checks_reply_shape
    async def queued_merges(self, tips: Mapping[str, str]) -> list[QueuedMerge]:
        return await self._queued_merges(tips)

    @_checks_reply_shape
    async def pull_requests(self) -> list[PullRequest]:
        # One that is opened between two pages pushes another onto both.
        found = {pull.number: pull async for pull in self._open_pulls()}
        return [found[number] for number in sorted(found)]

    @_checks_reply_shape
    async def pull_request(self, number: int) -> PullRequest:
        return await self._pull(await self._read_pull(number))

    @_checks_reply_shape
    async def closed_pull_requests(self, head: str, base: str) -> list[PullRequest]:
        found, left, wanted = [], _RECENTLY_CLOSED, ("closed", head, base, False)
        async for raw in self._closed_pulls(head):
            pull = await self._pull(raw)
            if (pull.state, pull.head_branch, pull.base_branch, pull.from_fork) == wanted:
                found.append(pull)
            if not (left := left - 1):
                break
        return sorted(found, key=lambda pull: pull.number)

    @_checks_reply_shape
    async def merged_pull_request(self, commit: str, branch: str) -> PullRequest | None:
        for raw in await self._pulls_around(commit, branch):
            pull = await self._pull(raw)
            if (pull.state, pull.merge_commit, pull.base_branch) == ("merged", commit, branch):
                return pull
        return None

    @_checks_reply_shape
    async def open_pull_request(self, head: str, base: str, title: str, body: str) -> PullRequest:
        for pull in await self.pull_requests():
            if (pull.head_branch, pull.base_branch, pull.from_fork) == (head, base, False):
                return pull
        title, body = fit_line(title, TITLE_LIMIT), self._markdown(body, self.description_limit)
        return await self._pull(await self._create_pull(head, base, title, body))

    @_checks_reply_shape
    async def edit_pull_request(self, number: int, title: str, body: str) -> None:
        title, body = fit_line(title, TITLE_LIMIT), self._markdown(body, self.description_limit)
        await self._edit_pull(number, title, body)

    @_checks_reply_shape
    async def add_labels(self, number: int, labels: Sequence[str]) -> None:
        if not labels:
            return
        pull = await self.pull_request(number)
        if missing := [label for label in dict.fromkeys(labels) if not pull.has_label(label)]:
            await self._add_labels(pull, missing)

    @_checks_reply_shape
    async def close_pull_request(self, number: int) -> None:
        if (await self.pull_request(number)).state == "open":
            await self._close_pull(number)

    @_checks_reply_shape
    async def comments(self, number: int) -> list[Comment]:
        found = {comment.id: comment async for comment in self._comments(number)}
        return sorted(found.values(), key=lambda comment: comment.created)

    @_checks_reply_shape
    async def add_comment(self, number: int, body: str) -> Comment:
        return await self._add_comment(number, self._markdown(body, self.comment_limit))

    @_checks_reply_shape
    async def edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None:
        body = self._markdown(body, self.comment_limit)
        return await self._edit_comment(number, comment_id, body)

    @_checks_reply_shape
    async def whoami(self) -> User | None:
        token = await self._token()  # A new one may be another account's.
        if not self._identity or self._identity[0] != token:
            self._identity = token, await self._whoami()
        return self._identity[1]

    @_checks_reply_shape
    async def may_write(self, user: User) -> bool:
        if not user.id:
            return False
        by_name = self._names_are_unique and not user.name.isdigit()  # Or it passes for an id.
        names = [user.id, user.name] if by_name else [user.id]
        listed = {writer.lower() for writer in self._settings.writers}
        return any(name.lower() in listed for name in names) or await self._may_write(user)

    @_checks_reply_shape
    async def git_credentials(self) -> GitCredentials:
        own = self._repository.token
        token = own.reveal() if own else await self._token()
        return GitCredentials(self._repository.username or self._git_username, token)

    async def close(self) -> None:
        await self._api.close()

    def _new_api(self, renew_credentials: Callable[[], None] | None = None) -> ForgeApi:
        root, ca_file = self._address.api_url, self._repository.ca_file
        return ForgeApi(
            root, self._authorization, ca_file, self._headers, self._query, renew_credentials
        )

    async def _token(self) -> str:
        secret = self._settings.token or self._repository.token
        assert secret, "connect() makes no forge without credentials"
        return secret.reveal()

    async def _authorization(self) -> str:
        return f"Bearer {await self._token()}"

    def _markdown(self, body: str, limit: int) -> str:
        return fit(body, limit)

    async def _post_status(self, subject: StatusSubject, status: Status) -> None:
        """Reads the commit's statuses once for a burst of posts, or the cost would be quadratic."""
        burst, self._burst = self._burst, None  # After a failure, the post may or may not be there.
        is_running = burst and burst.subject == subject and time.monotonic() < burst.ends
        place = None  # Not kept for the burst, as a new pipeline may start at any time.
        if burst and is_running and status not in burst.handled:
            statuses, handled = burst.statuses, burst.handled
        else:
            place = await self._place_of(subject)
            statuses, handled = await self._statuses(place), set()
        if statuses.get(status.context) != status:
            await self._send_status(place or await self._place_of(subject), status)
            statuses[status.context] = status
        handled.add(status)
        self._burst = _Burst(subject, statuses, handled, time.monotonic() + _BURST_GAP_SECONDS)

    async def _place_of(self, subject: StatusSubject) -> StatusPlace:
        return StatusPlace(subject.commit, subject.branch, subject.pull_request)

    async def _read_pull(self, number: int) -> Json:
        return await self._api.get(self._pull_path(number))

    async def _check_runs(self, subject: StatusSubject) -> list[Status]:
        return []

    async def _queued_merges(self, tips: Mapping[str, str]) -> list[QueuedMerge]:
        return []

    @abstractmethod
    async def _send_status(self, place: StatusPlace, status: Status) -> None: ...

    @abstractmethod
    async def _statuses(self, place: StatusPlace) -> dict[str, Status]: ...

    @abstractmethod
    def _pull_path(self, number: int) -> str: ...

    @abstractmethod
    async def _pull(self, raw: Json) -> PullRequest: ...

    @abstractmethod
    def _open_pulls(self) -> AsyncIterator[PullRequest]: ...

    @abstractmethod
    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        """Newest first. Those of other branches, and merged ones, may be among them."""

    @abstractmethod
    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        """Pull requests among which is the one merged as this commit, if there is one."""

    @abstractmethod
    async def _create_pull(self, head: str, base: str, title: str, body: str) -> Json: ...

    @abstractmethod
    async def _edit_pull(self, number: int, title: str, body: str) -> None: ...

    @abstractmethod
    async def _add_labels(self, pull: PullRequest, labels: list[str]) -> None: ...

    @abstractmethod
    async def _close_pull(self, number: int) -> None: ...

    @abstractmethod
    def _comments(self, number: int) -> AsyncIterator[Comment]: ...

    @abstractmethod
    async def _add_comment(self, number: int, body: str) -> Comment: ...

    @abstractmethod
    async def _edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None: ...

    @abstractmethod
    async def _whoami(self) -> User | None: ...

    @abstractmethod
    async def _may_write(self, user: User) -> bool: ...


def masked(text: str) -> str:
    return text if isinstance(text, Unmasked) else secrets.mask(text)


def fit(text: str, limit: int) -> str:
    """At most `limit` UTF-16 code units, ending in an ellipsis if it was cut."""
    text = _UNSTORABLE.sub("\ufffd", masked(text))
    units = text.encode("utf-16-le")
    if len(units) <= 2 * limit:
        return text
    return units[: 2 * (limit - 1)].decode("utf-16-le", errors="ignore") + "…"


def fit_line(text: str, limit: int) -> str:
    """As `fit`, on one line and without emoji, which GitHub and some databases refuse."""
    return fit(" ".join(_NOT_FOR_A_LINE.sub(" ", secrets.mask(text)).split()), limit)
