"""The API that GitHub designed and Gitea follows."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import ClassVar

from gitsync.forges.api import Json, Query, segment
from gitsync.forges.base import NOBODY, RestForge, StatusPlace
from gitsync.model.forge import (
    Comment,
    PullRequest,
    PullRequestState,
    Status,
    StatusState,
    User,
)

_STATES: dict[str, StatusState] = {"pending": "pending", "success": "success"}


def status_from(raw: Json) -> Status:
    state = _STATES.get(raw.get("state") or raw["status"], "failure")
    return Status(raw["context"], state, raw["description"] or "", raw["target_url"] or None)


def user_from(raw: Json) -> User:
    # Gitea gives authors that are no account, such as imported ones, an id below 1.
    if not raw or raw["id"] <= 0:
        return NOBODY
    return User(raw["login"], raw["login"], is_app=raw.get("type") == "Bot")


def _comment_from(raw: Json) -> Comment:
    author = NOBODY if raw.get("original_author") else user_from(raw["user"])
    created = datetime.fromisoformat(raw["created_at"])
    edited = raw["updated_at"] != raw["created_at"]
    return Comment(str(raw["id"]), author, raw["body"] or "", created, edited)


class HubForge(RestForge):
    _full_pages: ClassVar[Query]

    @property
    def _repo(self) -> str:
        return "/repos/" + "/".join(map(segment, self._address.repo.split("/")))

    async def _send_status(self, place: StatusPlace, status: Status) -> None:
        body = {"context": status.context, "state": status.state, "description": status.description}
        link = {"target_url": status.link} if status.link else {}
        await self._api.call("POST", f"{self._repo}/statuses/{segment(place.commit)}", body | link)

    def _pull_path(self, number: int) -> str:
        return f"{self._repo}/pulls/{number}"

    async def _pull(self, raw: Json) -> PullRequest:
        head, base = raw["head"], raw["base"]
        state: PullRequestState = "open" if raw["state"] == "open" else "closed"
        if raw["merged_at"]:
            state = "merged"
        return PullRequest(
            number=raw["number"],
            title=raw["title"],
            author=user_from(raw["user"]),
            state=state,
            link=raw["html_url"],
            head=head["sha"],
            head_branch=head["ref"],
            base_branch=base["ref"],
            # Gitea lets any reader push a pull request that has no branch, and so no label.
            from_fork=not (head["repo"] and head["label"])
            or head["repo"]["id"] != base["repo"]["id"],
            head_ref=f"refs/pull/{raw['number']}/head",
            # Before the merge, GitHub shows a trial merge here.
            merge_commit=raw["merge_commit_sha"] if state == "merged" else None,
            activity=f"{raw['updated_at']} {raw.get('comments', '')}",
            labels=tuple(label["name"] for label in raw["labels"] or ()),
        )

    async def _open_pulls(self) -> AsyncIterator[PullRequest]:
        query = {"state": "open", **self._full_pages}
        async for raw in self._api.paged(f"{self._repo}/pulls", query):
            yield await self._pull(raw)

    async def _create_pull(self, head: str, base: str, title: str, body: str) -> Json:
        wanted = {"head": head, "base": base, "title": title, "body": body}
        return await self._api.call("POST", f"{self._repo}/pulls", wanted)

    async def _edit_pull(self, number: int, title: str, body: str) -> None:
        await self._api.call("PATCH", self._pull_path(number), {"title": title, "body": body})

    async def _add_labels(self, pull: PullRequest, labels: list[str]) -> None:
        path = f"{self._repo}/issues/{pull.number}/labels"
        await self._api.call("POST", path, {"labels": await self._label_keys(labels)})

    async def _label_keys(self, labels: list[str]) -> list[Json]:
        """How a request names these labels."""
        return list(labels)

    async def _close_pull(self, number: int) -> None:
        await self._api.call("PATCH", self._pull_path(number), {"state": "closed"})

    async def _comments(self, number: int) -> AsyncIterator[Comment]:
        async for raw in self._api.paged(
            f"{self._repo}/issues/{number}/comments", self._full_pages
        ):
            yield _comment_from(raw)

    async def _add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._repo}/issues/{number}/comments"
        return _comment_from(await self._api.call("POST", path, {"body": body}))

    async def _edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None:
        path = f"{self._repo}/issues/comments/{segment(comment_id)}"
        raw = await self._api.find("PATCH", path, {"body": body})
        return _comment_from(raw) if raw else None

    async def _whoami(self) -> User | None:
        return user_from(await self._api.get("/user"))

    async def _may_write(self, user: User) -> bool:
        path = f"{self._repo}/collaborators/{segment(user.id)}/permission"
        found = await self._api.find("GET", path)
        return bool(found) and found["permission"] in ("write", "admin", "owner")
