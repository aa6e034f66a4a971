"""Azure DevOps, Services and Server."""

import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime
from typing import ClassVar

from gitsync.forges.api import MOST_PAGES, Json, Query, Refused, basic, segment, too_many_pages
from gitsync.forges.base import NOBODY, RestForge, StatusPlace, cannot_tell
from gitsync.model.errors import TemporaryError
from gitsync.model.forge import (
    Comment,
    PullRequest,
    PullRequestState,
    Status,
    StatusState,
    StatusSubject,
    User,
)

_PAGE = 100
_HEADS = "refs/heads/"
_GIT_SECURITY_NAMESPACE = "2e9eb7ed-3c0a-47d4-87c1-0ffdd275fd87"
_CONTRIBUTE = 4
_SENT_STATES = {"pending": "pending", "success": "succeeded", "failure": "failed"}
_STATES: dict[str, StatusState] = {"succeeded": "success", "failed": "failure", "error": "failure"}
_PULL_STATES: dict[str, PullRequestState] = {"active": "open", "completed": "merged"}


def _user_from(raw: Json) -> User:
    # Anyone can choose a display name, so that never stands in for the unique one.
    return User(raw["id"], raw.get("uniqueName") or raw["id"]) if raw else NOBODY


def _comment_from(thread: str | int, raw: Json) -> Comment:
    published = raw["publishedDate"]
    return Comment(
        f"{thread}/{raw['id']}",
        _user_from(raw["author"]),
        raw.get("content") or "",
        datetime.fromisoformat(published),
        edited=raw.get("lastContentUpdatedDate", raw["lastUpdatedDate"]) != published,
    )


def _status_from(raw: Json) -> Status:
    context = "/".join(filter(None, (raw["context"].get("genre"), raw["context"]["name"])))
    state = _STATES.get(raw.get("state"), "pending")
    return Status(context, state, raw.get("description") or "", raw.get("targetUrl") or None)


class AzureDevOps(RestForge):
    comment_limit = 150_000
    description_limit = 4_000

    # Without this header, wrong credentials get a sign-in page in place of a 401.
    _headers: ClassVar[Mapping[str, str]] = {"x-tfs-fedauthredirect": "Suppress"}
    _query: ClassVar[Query] = {"api-version": "7.1"}
    _context_limit = 128

    @property
    def _repo(self) -> str:
        return f"/git/repositories/{segment(self._address.repo)}"

    @property
    def _organization(self) -> str:
        return self._address.api_url.rsplit("/", 2)[0]

    async def _authorization(self) -> str:
        return basic("", await self._token())

    async def _each(self, path: str, query: Query, size: str, skip: str) -> AsyncIterator[Json]:
        for page in range(MOST_PAGES):
            items = (await self._api.get(path, {**query, size: _PAGE, skip: page * _PAGE}))["value"]
            for item in items:
                yield item
            if len(items) < _PAGE:
                return
        raise too_many_pages(path)

    async def _iteration(self, number: int, commit: str) -> int:
        """The push that made the commit the head. Pinned to it, a status vouches for no other."""
        path = f"{self._pull_path(number)}/iterations"
        pushes = (await self._api.get(path))["value"]
        ids: list[int] = [
            push["id"] for push in pushes if push["sourceRefCommit"]["commitId"] == commit
        ]
        if not ids:
            raise TemporaryError(f"pull request {number} does not show the commit {commit} yet")
        return max(ids)

    async def _place_of(self, subject: StatusSubject) -> StatusPlace:
        place = await super()._place_of(subject)
        if subject.pull_request is None:
            return place
        return replace(place, iteration=await self._iteration(subject.pull_request, subject.commit))

    async def _statuses(self, place: StatusPlace) -> dict[str, Status]:
        if place.pull_request is None:
            path = f"{self._repo}/commits/{segment(place.commit)}/statuses"
            posted = [raw async for raw in self._each(path, {"latestOnly": "true"}, "top", "skip")]
        else:
            reply = await self._api.get(f"{self._pull_path(place.pull_request)}/statuses")
            posted = [raw for raw in reply["value"] if raw.get("iterationId") == place.iteration]
        found = map(_status_from, sorted(posted, key=lambda raw: raw["id"]))
        return {status.context: status for status in found}

    async def _send_status(self, place: StatusPlace, status: Status) -> None:
        genre, _, name = status.context.rpartition("/")
        body: Json = {
            "context": {"genre": genre or None, "name": name},
            "state": _SENT_STATES[status.state],
            "description": status.description,
            "targetUrl": status.link,
        }
        path = f"{self._repo}/commits/{segment(place.commit)}"
        if place.pull_request is not None:  # Branch policies read only the pull request's own.
            path = self._pull_path(place.pull_request)
            body["iterationId"] = place.iteration
        await self._api.call("POST", f"{path}/statuses", body)

    def _pull_path(self, number: int) -> str:
        return f"{self._repo}/pullrequests/{number}"

    async def _pull(self, raw: Json) -> PullRequest:
        number, source, fork = raw["pullRequestId"], raw["sourceRefName"], raw.get("forkSource")
        state = _PULL_STATES.get(raw["status"], "closed")
        # A fork's branch is not in this repository, but the trial merge has its head for a parent.
        elsewhere = fork and source.startswith(_HEADS)
        project = self._address.api_url.removesuffix("/_apis")
        merge = raw.get("lastMergeCommit") or {}
        return PullRequest(
            number=number,
            title=raw["title"],
            author=_user_from(raw["createdBy"]),
            state=state,
            link=f"{project}/_git/{segment(self._address.repo)}/pullrequest/{number}",
            head=(raw.get("lastMergeSourceCommit") or {}).get("commitId", ""),
            head_branch=((fork or {}).get("name") or source).removeprefix(_HEADS),
            base_branch=raw["targetRefName"].removeprefix(_HEADS),
            from_fork=bool(fork) or not source.startswith(_HEADS),
            head_ref=f"refs/pull/{number}/merge" if elsewhere else source,
            merge_commit=merge.get("commitId") if state == "merged" else None,
            labels=tuple(tag["name"] for tag in raw.get("labels") or () if tag.get("active", True)),
        )

    async def _read_pull(self, number: int) -> Json:
        """Only the list of pull requests has their labels, which Azure's pages call tags."""
        raw = await super()._read_pull(number)
        return raw | {"labels": (await self._api.get(f"{self._pull_path(number)}/labels"))["value"]}

    async def _open_pulls(self) -> AsyncIterator[PullRequest]:
        query = {"searchCriteria.status": "active"}
        async for raw in self._each(f"{self._repo}/pullrequests", query, "$top", "$skip"):
            yield await self._pull(raw)

    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        query = {
            "searchCriteria.status": "abandoned",
            "searchCriteria.sourceRefName": _HEADS + head,
        }
        return self._each(f"{self._repo}/pullrequests", query, "$top", "$skip")

    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        asked = {"queries": [{"type": "lastMergeCommit", "items": [commit]}]}
        reply = await self._api.call("POST", f"{self._repo}/pullrequestquery", asked)
        found = [raw for result in reply["results"] for raw in result.get(commit, ())]
        # The query gives only an outline of each.
        return [await self._api.get(self._pull_path(raw["pullRequestId"])) for raw in found]

    async def _create_pull(self, head: str, base: str, title: str, body: str) -> Json:
        refs = {"sourceRefName": _HEADS + head, "targetRefName": _HEADS + base}
        wanted = {"title": title, "description": body, **refs}
        return await self._api.call("POST", f"{self._repo}/pullrequests", wanted)

    async def _edit_pull(self, number: int, title: str, body: str) -> None:
        await self._api.call(
            "PATCH", self._pull_path(number), {"title": title, "description": body}
        )

    async def _add_labels(self, pull: PullRequest, labels: list[str]) -> None:
        for label in labels:
            await self._api.call("POST", f"{self._pull_path(pull.number)}/labels", {"name": label})

    async def _close_pull(self, number: int) -> None:
        await self._api.call("PATCH", self._pull_path(number), {"status": "abandoned"})

    async def _comments(self, number: int) -> AsyncIterator[Comment]:
        for thread in (await self._api.get(f"{self._pull_path(number)}/threads"))["value"]:
            for raw in () if thread.get("isDeleted") else thread["comments"]:
                if not raw.get("isDeleted") and raw.get("commentType") != "system":
                    yield _comment_from(thread["id"], raw)

    async def _add_comment(self, number: int, body: str) -> Comment:
        # An active thread would block the merge where comments must be resolved.
        wanted = {"comments": [{"content": body, "commentType": "text"}], "status": "closed"}
        thread = await self._api.call("POST", f"{self._pull_path(number)}/threads", wanted)
        return _comment_from(thread["id"], thread["comments"][0])

    async def _edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None:
        thread, _, comment = comment_id.partition("/")
        path = f"{self._pull_path(number)}/threads/{segment(thread)}/comments/{segment(comment)}"
        current = await self._api.find("GET", path)
        if not current or current.get("isDeleted"):
            return None
        return _comment_from(thread, await self._api.call("PATCH", path, {"content": body}))

    async def _whoami(self) -> User | None:
        url = f"{self._organization}/_apis/connectionData"
        us = (await self._api.get(url, {"api-version": "7.1-preview"}))["authenticatedUser"]
        return User(us["id"], us.get("providerDisplayName") or us["id"])

    async def _may_write(self, user: User) -> bool:
        try:
            rights = await self._effective_rights(user)
        except Refused as refusal:
            if refusal.status not in (401, 403):  # A missing scope is a 401 here.
                raise
            remedy = "Give the token the scopes Identity (read) and Security (manage)"
            raise cannot_tell(user, refusal.cause, remedy) from None
        allowed = any(entry.get("effectiveAllow", 0) & _CONTRIBUTE for entry in rights)
        return allowed and not any(entry.get("effectiveDeny", 0) & _CONTRIBUTE for entry in rights)

    async def _effective_rights(self, user: User) -> list[Json]:
        """The user's rights on the repository, with those of groups and the project counted in."""
        url = f"{identity_service(self._organization)}/_apis/identities"
        identities = (await self._api.get(url, {"identityIds": user.id}))["value"]
        if len(identities) != 1 or not identities[0] or not identities[0].get("isActive"):
            return []
        descriptor = identities[0]["descriptor"]
        repository = await self._api.get(self._repo)
        query = {
            "token": f"repoV2/{repository['project']['id']}/{repository['id']}",
            "descriptors": descriptor,
            "includeExtendedInfo": "true",
        }
        url = f"{self._organization}/_apis/accesscontrollists/{_GIT_SECURITY_NAMESPACE}"
        return [
            entry.get("extendedInfo") or {}
            for rules in (await self._api.get(url, query))["value"]
            for holder, entry in rules["acesDictionary"].items()
            if holder.lower() == descriptor.lower()
        ]


def identity_service(organization: str) -> str:
    """The hosted service keeps identities on a host of their own."""
    if old_style := re.fullmatch(r"https://([^./]+)\.visualstudio\.com(/[^/]*)?", organization):
        return f"https://{old_style[1]}.vssps.visualstudio.com"
    return re.sub(r"^https://dev\.azure\.com/", "https://vssps.dev.azure.com/", organization)
