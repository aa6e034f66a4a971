"""GitHub and GitHub Enterprise, with a token or as an App."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Mapping
from typing import ClassVar

import structlog

from gitsync.config.forge import ForgeAddress, GitHubAppSettings
from gitsync.config.schema import RepositorySettings
from gitsync.forges.api import ForgeApi, Json, Query, Refused, segment
from gitsync.forges.base import StatusPlace
from gitsync.forges.hub import HubForge, status_from
from gitsync.model import secrets
from gitsync.model.errors import GitsyncError
from gitsync.model.forge import QueuedMerge, Status, StatusState, StatusSubject, User

log = structlog.get_logger()

# A token lasts an hour. What is left when it is renewed is for a long fetch that began with it.
_RENEW_AFTER = 45 * 60
_QUEUE_BRANCH = re.compile(r"gh-readonly-queue/(?P<base>.+)/pr-(?P<number>\d{1,9})-[0-9a-f]+")


class _Installation:
    """An App's short-lived token for one repository."""

    def __init__(self, app: GitHubAppSettings, api: ForgeApi, repo_path: str) -> None:
        self._app = app
        self._api = api
        self._repo_path = repo_path
        self._renewing = asyncio.Lock()
        self._token = ""
        self._renew_at = 0.0

    async def token(self) -> str:
        async with self._renewing:
            # By the wall clock, which runs on while the machine sleeps.
            if (now := time.time()) >= self._renew_at:
                self._token = await self._new_token()
                self._renew_at = now + _RENEW_AFTER
            return self._token

    def discard(self) -> None:
        self._renew_at = 0.0

    async def close(self) -> None:
        await self._api.close()

    async def login(self) -> str:
        return f"{(await self._as_app('GET', '/app'))['slug']}[bot]"

    async def _new_token(self) -> str:
        installation = await self._as_app("GET", f"{self._repo_path}/installation")
        path = f"/app/installations/{segment(installation['id'])}/access_tokens"
        token: str = (await self._as_app("POST", path))["token"]
        secrets.remember(token)
        return token

    async def _as_app(self, method: str, path: str) -> Json:
        proof = await asyncio.to_thread(self._signed_claim)
        try:
            return await self._api.call(method, path, authorization=f"Bearer {proof}")
        except Refused as refusal:
            refusal.remedy = (
                "Check `forge.app`, this machine's clock, "
                "and that the App is installed on the repository."
            )
            raise

    def _signed_claim(self) -> str:
        import jwt

        now = int(time.time())
        # GitHub allows ten minutes. A minute off each end allows for clocks that differ.
        claim = {"iss": str(self._app.id), "iat": now - 60, "exp": now + 9 * 60}
        try:
            signed = jwt.encode(claim, self._app.private_key.reveal(), "RS256")
        except (jwt.PyJWTError, ValueError, TypeError, AttributeError):
            raise GitsyncError(
                "`forge.app.private_key` is not an RSA private key",
                remedy="Use the .pem file that GitHub generated for the App.",
            ) from None
        secrets.remember(signed)
        return signed


def _state_of_run(raw: Json) -> StatusState:
    """A skipped run has not passed: Actions also skips a job because one that it needs failed."""
    if raw["status"] != "completed":
        return "pending"
    return "success" if raw["conclusion"] == "success" else "failure"


class GitHub(HubForge):
    comment_limit = 65_536
    description_limit = 65_536

    _headers: ClassVar[Mapping[str, str]] = {
        "accept": "application/vnd.github+json",
        "x-github-api-version": "2022-11-28",  # Later ones lack a pull request's merge commit.
    }
    _backlog_limits: ClassVar[Mapping[float, int]] = {60: 55, 3600: 350}  # Of 80 and 500.
    _full_pages: ClassVar[Query] = {"per_page": 100}
    _git_username = "x-access-token"
    _summary_limit = 140

    def __init__(self, address: ForgeAddress, repository: RepositorySettings) -> None:
        super().__init__(address, repository)
        self._has_warned_of_checks = False
        app = self._settings.app
        # With its own queue and rate limit, so that git never waits behind comments for a token.
        self._installation = _Installation(app, self._new_api(), self._repo) if app else None
        if self._installation:
            self._api = self._new_api(renew_credentials=self._installation.discard)

    async def close(self) -> None:
        await super().close()
        if self._installation:
            await self._installation.close()

    async def _token(self) -> str:
        return await self._installation.token() if self._installation else await super()._token()

    async def _statuses(self, place: StatusPlace) -> dict[str, Status]:
        path = f"{self._repo}/commits/{segment(place.commit)}/status"
        newest = self._api.paged(path, self._full_pages, "statuses")
        return {raw["context"]: status_from(raw) async for raw in newest}

    async def _check_runs(self, subject: StatusSubject) -> list[Status]:
        path = f"{self._repo}/commits/{segment(subject.commit)}/check-runs"
        runs = self._api.paged(path, {"filter": "latest", **self._full_pages}, "check_runs")
        try:
            return [Status(raw["name"], _state_of_run(raw)) async for raw in runs]
        except Refused as refusal:
            if refusal.status not in (403, 404):
                raise
        if not self._has_warned_of_checks:
            self._has_warned_of_checks = True
            said = "the token may not read checks, so only commit statuses count"
            log.warning(said, repository=self._address.repo)
        return []

    async def _queued_merges(self, tips: Mapping[str, str]) -> list[QueuedMerge]:
        return [
            QueuedMerge(int(found["number"]), commit, f"refs/heads/{branch}", found["base"])
            for branch, commit in tips.items()
            if (found := _QUEUE_BRANCH.fullmatch(branch))
        ]

    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        query = {"state": "closed", "head": f"{self._address.repo.split('/')[0]}:{head}"}
        return self._api.paged(f"{self._repo}/pulls", {**query, **self._full_pages})

    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        path = f"{self._repo}/commits/{segment(commit)}/pulls"
        return [raw async for raw in self._api.paged(path, self._full_pages)]

    async def _whoami(self) -> User | None:
        if self._installation:
            login = await self._installation.login()
            return User(login, login)
        try:
            return await super()._whoami()
        except Refused as refusal:
            if refusal.status != 403:
                raise
        # An installation's token that was made elsewhere, as in Actions, is told only this way.
        url = self._address.api_url.removesuffix("/v3") + "/graphql"
        reply = await self._api.call("POST", url, {"query": "{viewer{login}}"})
        if not reply.get("data"):
            return None
        login = reply["data"]["viewer"]["login"].removesuffix("[bot]") + "[bot]"
        return User(login, login)
