"""Bitbucket Cloud, which shortens commit ids, and has no ref or labels for a pull request."""

import json
import re
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import ClassVar

from gitsync.config.forge import ForgeAddress
from gitsync.config.schema import RepositorySettings
from gitsync.forges.api import Json, Query, Refused, basic, segment
from gitsync.forges.base import (
    NOBODY,
    TITLE_LIMIT,
    RestForge,
    StatusPlace,
    cannot_tell,
    fit,
    shortened,
)
from gitsync.model.forge import (
    Comment,
    PullRequest,
    PullRequestState,
    Status,
    StatusState,
    StatusSubject,
    User,
)

_FULL_PAGES: Query = {"pagelen": 100}
_PULL_PAGES: Query = {"pagelen": 50}
_KEY_LIMIT = 40
_RECENT_MERGES = 200
_COMMITS_KEPT = 4096
_BUILD_STATES = {"pending": "INPROGRESS", "success": "SUCCESSFUL", "failure": "FAILED"}
_STATES: dict[str, StatusState] = {"INPROGRESS": "pending", "SUCCESSFUL": "success"}
_PULL_STATES: dict[str, PullRequestState] = {"OPEN": "open", "MERGED": "merged"}
_LABEL = re.compile(r"\[([^\[\]]+)\]")


def _user_from(raw: Json) -> User:
    if not raw or not raw.get("uuid"):
        return NOBODY
    return User(raw["uuid"], raw.get("nickname") or raw["display_name"])


def _comment_from(raw: Json) -> Comment:
    created = datetime.fromisoformat(raw["created_on"])
    # The two times of a new comment are taken a moment apart.
    edited = datetime.fromisoformat(raw["updated_on"]) - created > timedelta(seconds=1)
    return Comment(str(raw["id"]), _user_from(raw["user"]), raw["content"]["raw"], created, edited)


def _labelled(title: str, labels: Sequence[str]) -> str:
    """The title, with `[label]` at its end for each that it lacks."""
    ending = "".join(f" [{label}]" for label in labels if f"[{label}]" not in title)
    return fit(title, max(TITLE_LIMIT - len(ending), 1)) + ending


def _is_beyond_token(refusal: Refused) -> bool:
    """Access tokens are shut out of some endpoints, at times with a 401."""
    return refusal.status == 403 or "not supported for this endpoint" in refusal.cause


def _repository_path(full_name: str) -> str:
    return "/repositories/" + "/".join(map(segment, full_name.split("/", 1)))


class Bitbucket(RestForge):
    # Bitbucket documents no limit. These are cautious.
    comment_limit = 32_000
    description_limit = 32_000
    renders_html = False

    _names_are_unique = False
    _backlog_limits: ClassVar[Mapping[float, int]] = {3600: 350}  # Of 1,000, reads included.

    def __init__(self, address: ForgeAddress, repository: RepositorySettings) -> None:
        super().__init__(address, repository)
        self._repo = _repository_path(address.repo)
        self._git_username = (
            "x-bitbucket-api-token-auth" if self._settings.email else "x-token-auth"
        )
        self._in_full: OrderedDict[tuple[str, str, str], str] = OrderedDict()

    async def _authorization(self) -> str:
        email = self._settings.email
        return basic(email, await self._token()) if email else await super()._authorization()

    async def _place_of(self, subject: StatusSubject) -> StatusPlace:
        """A pull request shows only the statuses that name its source branch."""
        place = await super()._place_of(subject)
        if subject.pull_request is None:
            return place
        raw = await self._read_pull(subject.pull_request)
        return replace(place, ref=raw["source"]["branch"]["name"])

    async def _statuses(self, place: StatusPlace) -> dict[str, Status]:
        path = f"{self._repo}/commit/{segment(place.commit)}/statuses"
        builds = [raw async for raw in self._api.paged(path, _FULL_PAGES, "values")]
        if place.pull_request:  # It shows no others, so ours is sent again.
            builds = [raw for raw in builds if raw.get("refname") == place.ref]
        found = (
            Status(
                raw.get("name") or raw["key"],
                _STATES.get(raw["state"], "failure"),
                raw.get("description") or "",
                raw.get("url"),
            )
            for raw in sorted(builds, key=lambda raw: raw["updated_on"])
        )
        return {status.context: status for status in found}

    async def _post_status(self, subject: StatusSubject, status: Status) -> None:
        page = f"https://bitbucket.org/{self._address.repo}/commits/{subject.commit}"
        await super()._post_status(subject, replace(status, link=status.link or page))  # Required.

    async def _send_status(self, place: StatusPlace, status: Status) -> None:
        build = {
            "key": shortened(status.context, _KEY_LIMIT),
            "name": status.context,
            "state": _BUILD_STATES[status.state],
            "description": status.description,
            "url": status.link,
        }
        if place.ref:
            build["refname"] = place.ref
        path = f"{self._repo}/commit/{segment(place.commit)}/statuses/build"
        await self._api.call("POST", path, build)

    def _pull_path(self, number: int) -> str:
        return f"{self._repo}/pullrequests/{number}"

    async def _pull(self, raw: Json) -> PullRequest:
        source, destination = raw["source"], raw["destination"]
        home = destination["repository"]["full_name"]
        origin = (source["repository"] or {}).get("full_name")  # None once a fork is deleted.
        state = _PULL_STATES.get(raw["state"], "closed")
        merge = raw["merge_commit"] if state == "merged" else None
        return PullRequest(
            number=raw["id"],
            title=raw["title"],
            author=_user_from(raw["author"]),
            state=state,
            link=raw["links"]["html"]["href"],
            head=await self._full_id(origin or home, source["commit"], raw["updated_on"]),
            head_branch=source["branch"]["name"],
            base_branch=destination["branch"]["name"],
            from_fork=origin != home,
            head_ref=f"refs/heads/{source['branch']['name']}",
            head_url=self._remote_of(origin) if origin and origin != home else None,
            merge_commit=await self._full_id(home, merge, raw["updated_on"]) or None,
            activity=f"{raw['updated_on']} {raw['comment_count']}",
            labels=tuple(_LABEL.findall(raw["title"])),
        )

    async def _full_id(self, repository: str, commit: Json, as_of: str) -> str:
        """Asked again when the pull request changes: two commits can be made to start alike."""
        if not commit:
            return ""
        key = repository, commit["hash"], as_of
        if key not in self._in_full:
            path = f"{_repository_path(repository)}/commit/{segment(commit['hash'])}"
            try:
                self._in_full[key] = (await self._api.get(path, {"fields": "hash"}))["hash"]
            except Refused as refusal:
                is_fork = _repository_path(repository).lower() != self._repo.lower()
                if refusal.status != 404 and not (is_fork and refusal.status == 403):
                    raise
                return ""
            if len(self._in_full) > _COMMITS_KEPT:
                self._in_full.popitem(last=False)
        return self._in_full[key]

    def _remote_of(self, full_name: str) -> str:
        """Built from our own URL, so that git's credentials go to no other host."""
        url = self._repository.url.rstrip("/")
        parent = url.rpartition("/")[0]
        host = parent[: max(parent.rfind("/"), parent.rfind(":")) + 1]
        return f"{host}{_repository_path(full_name).removeprefix('/repositories/')}.git"

    async def _open_pulls(self) -> AsyncIterator[PullRequest]:
        query = {"state": "OPEN", **_PULL_PAGES}
        async for raw in self._api.paged(f"{self._repo}/pullrequests", query, "values"):
            yield await self._pull(raw)

    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        wanted = f'state="DECLINED" AND source.branch.name={json.dumps(head, ensure_ascii=False)}'
        query = {"state": "DECLINED", "q": wanted, "sort": "-updated_on", **_PULL_PAGES}
        return self._api.paged(f"{self._repo}/pullrequests", query, "values")

    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        # The look-up by commit needs an add-on, and knows no squashed commit.
        wanted = (
            f'state="MERGED" AND destination.branch.name={json.dumps(branch, ensure_ascii=False)}'
        )
        query = {"state": "MERGED", "q": wanted, "sort": "-updated_on", **_PULL_PAGES}
        left = _RECENT_MERGES
        async for raw in self._api.paged(f"{self._repo}/pullrequests", query, "values"):
            if raw["merge_commit"] and commit.startswith(raw["merge_commit"]["hash"]):
                return [raw]
            if not (left := left - 1):
                break
        return []

    async def _create_pull(self, head: str, base: str, title: str, body: str) -> Json:
        wanted = {
            "title": title,
            "description": body,
            "source": {"branch": {"name": head}},
            "destination": {"branch": {"name": base}},
        }
        return await self._api.call("POST", f"{self._repo}/pullrequests", wanted)

    async def _edit_pull(self, number: int, title: str, body: str) -> None:
        raw = await self._read_pull(number)
        await self._update_pull(raw, _labelled(title, _LABEL.findall(raw["title"])), body)

    async def _add_labels(self, pull: PullRequest, labels: list[str]) -> None:
        raw = await self._read_pull(pull.number)
        await self._update_pull(raw, _labelled(raw["title"], labels), raw.get("description") or "")

    async def _update_pull(self, raw: Json, title: str, body: str) -> None:
        # An update that leaves the reviewers out removes them.
        kept = [{"uuid": reviewer["uuid"]} for reviewer in raw.get("reviewers") or ()]
        wanted = {"title": title, "description": body, "reviewers": kept}
        await self._api.call("PUT", self._pull_path(raw["id"]), wanted)

    async def _close_pull(self, number: int) -> None:
        await self._api.call("POST", f"{self._pull_path(number)}/decline")

    async def _comments(self, number: int) -> AsyncIterator[Comment]:
        path = f"{self._pull_path(number)}/comments"
        async for raw in self._api.paged(path, _FULL_PAGES, "values"):
            if not raw["deleted"] and not raw.get("pending"):
                yield _comment_from(raw)

    async def _add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._pull_path(number)}/comments"
        return _comment_from(await self._api.call("POST", path, {"content": {"raw": body}}))

    async def _edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None:
        path = f"{self._pull_path(number)}/comments/{segment(comment_id)}"
        current = await self._api.find("GET", path)
        if not current or current["deleted"]:
            return None
        return _comment_from(await self._api.call("PUT", path, {"content": {"raw": body}}))

    async def _whoami(self) -> User | None:
        if account := self._settings.account:
            return User(f"{{{account.strip('{}').lower()}}}", account)
        try:
            return _user_from(await self._api.get("/user"))
        except Refused as refusal:
            if not _is_beyond_token(refusal):
                raise
            return None

    async def _may_write(self, user: User) -> bool:
        workspace, name = map(segment, self._address.repo.split("/"))
        path = f"/workspaces/{workspace}/permissions/repositories/{name}"
        try:
            grants = await self._api.get(path, {"q": f"user.uuid={json.dumps(user.id)}"})
        except Refused as refusal:
            if not _is_beyond_token(refusal):
                raise
            why = "Bitbucket tells that only to an admin"
            raise cannot_tell(user, why, "Use the token of an admin of the repository") from None
        return any(
            grant["user"]["uuid"] == user.id and grant["permission"] in ("write", "admin")
            for grant in grants["values"]
        )
