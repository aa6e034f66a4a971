"""GitLab, whose statuses are jobs of a pipeline and whose comments can be commands."""

import re
import time
from collections.abc import AsyncIterator, Mapping
from dataclasses import replace
from datetime import datetime

from gitsync.config.forge import ForgeAddress
from gitsync.config.schema import RepositorySettings
from gitsync.forges.api import Json, Query, Refused, segment
from gitsync.forges.base import NOBODY, RestForge, StatusPlace, fit, masked
from gitsync.forges.gitlab_pipelines import Pipelines
from gitsync.model.errors import TemporaryError
from gitsync.model.forge import (
    Comment,
    PullRequest,
    PullRequestState,
    QueuedMerge,
    Status,
    StatusState,
    StatusSubject,
    Unmasked,
    User,
)

_FULL_PAGES: Query = {"per_page": 100}
_DEVELOPER = 30
_NO_TRAINS_SECONDS = 3600.0  # The free tier has none, and is not asked at each fetch.
_FINISHED: dict[str, StatusState] = {
    "success": "success",
    "failed": "failure",
    "canceled": "failure",
    "skipped": "failure",
}
_ENDED: dict[str, PullRequestState] = {"merged": "merged", "closed": "closed"}
_QUICK_ACTION = re.compile(r"(?:\A\s*|[\r\n])(?=/)")


def _user_from(raw: Json) -> User:
    return User(str(raw["id"]), raw["username"]) if raw else NOBODY


def _comment_from(raw: Json) -> Comment:
    created = datetime.fromisoformat(raw["created_at"])
    edited = raw["updated_at"] != raw["created_at"]
    return Comment(str(raw["id"]), _user_from(raw["author"]), raw["body"], created, edited)


def _pipeline_fields(place: StatusPlace) -> dict[str, str | int]:
    fields: dict[str, str | int | None] = {"ref": place.ref, "pipeline_id": place.pipeline}
    return {name: value for name, value in fields.items() if value}


class GitLab(RestForge):
    comment_limit = 1_000_000
    description_limit = 1_000_000

    _git_username = "oauth2"
    _link_limit = 255

    def __init__(self, address: ForgeAddress, repository: RepositorySettings) -> None:
        super().__init__(address, repository)
        self._project = f"/projects/{segment(address.repo)}"
        self._pipelines = Pipelines(self._api, self._project)
        self._ask_for_trains_at = 0.0

    def _markdown(self, body: str, limit: int) -> str:
        # GitLab would run a line such as /merge with our rights. A zero-width space stops it.
        return fit(Unmasked(_QUICK_ACTION.sub("\\g<0>\u200b", masked(body))), limit)

    async def _place_of(self, subject: StatusSubject) -> StatusPlace:
        """A merge request's status joins CI's pipeline, which may run on a trial merge."""
        if subject.pull_request is None:
            return await super()._place_of(subject)
        raw = await self._read_pull(subject.pull_request)
        if pipeline := await self._pipelines.of_commit(raw, subject.commit):
            return StatusPlace(pipeline["sha"], pipeline["ref"], pipeline=pipeline["id"])
        # A fork's branch may be called main, and must not pass for the project's own.
        pull = await self._pull(raw)
        return StatusPlace(subject.commit, pull.head_ref if pull.from_fork else pull.head_branch)

    async def _queued_merges(self, tips: Mapping[str, str]) -> list[QueuedMerge]:
        if time.monotonic() < self._ask_for_trains_at:
            return []
        query = {"scope": "active", **_FULL_PAGES}
        try:
            cars = [raw async for raw in self._api.paged(f"{self._project}/merge_trains", query)]
        except Refused as refusal:
            if refusal.status not in (403, 404):
                raise
            self._ask_for_trains_at = time.monotonic() + _NO_TRAINS_SECONDS
            return []
        return [
            QueuedMerge(number, pipeline["sha"], pipeline["ref"], car["target_branch"])
            for car in cars
            for number, pipeline in [(car["merge_request"]["iid"], car["pipeline"])]
            if pipeline and pipeline["ref"] == f"refs/merge-requests/{number}/train"
        ]

    async def _statuses(self, place: StatusPlace) -> dict[str, Status]:
        path = f"{self._project}/repository/commits/{segment(place.commit)}/statuses"
        query = {**_pipeline_fields(place), **_FULL_PAGES}
        jobs = [raw async for raw in self._api.paged(path, query)]
        return {
            raw["name"]: Status(
                raw["name"],
                _FINISHED.get(raw["status"], "pending"),
                raw["description"] or "",
                raw["target_url"] or None,
            )
            for raw in sorted(jobs, key=lambda raw: raw["id"])
        }

    async def _send_status(self, place: StatusPlace, status: Status) -> None:
        commit, job = place.commit, _pipeline_fields(place)
        job |= {"name": status.context, "description": status.description}
        job |= {"target_url": status.link} if status.link else {}
        if status.state != "pending":
            await self._move(commit, job, "failed" if status.state == "failure" else "success")
            return
        # A job takes a new description only with a new state, and never goes back.
        for state in ("pending", "running"):
            try:
                await self._move(commit, job, state)
                return
            except Refused as refusal:
                if "Cannot transition" not in refusal.cause:
                    raise
        await self._move(commit, job, "canceled")
        await self._move(commit, job, "pending")

    async def _move(self, commit: str, job: Json, state: str) -> None:
        path = f"{self._project}/statuses/{segment(commit)}"
        try:
            await self._api.call("POST", path, job | {"state": state})
        except Refused as refusal:
            if refusal.status == 409:  # Someone else is updating the commit's pipeline.
                raise TemporaryError(refusal.cause, where=refusal.where) from None
            if refusal.status == 403:
                refusal.remedy = "Use a token with the api scope that may merge to this branch."
            raise

    def _pull_path(self, number: int) -> str:
        return f"{self._project}/merge_requests/{number}"

    async def _pull(self, raw: Json) -> PullRequest:
        state = _ENDED.get(raw["state"], "open")
        # A fast-forward makes no merge commit, and without a squash no commit at all.
        landed = raw["merge_commit_sha"] or raw["squash_commit_sha"] or raw["sha"]
        return PullRequest(
            number=raw["iid"],
            title=raw["title"],
            author=_user_from(raw["author"]),
            state=state,
            link=raw["web_url"],
            head=raw["sha"] or "",
            head_branch=raw["source_branch"],
            base_branch=raw["target_branch"],
            from_fork=raw["source_project_id"] != raw["target_project_id"],
            head_ref=f"refs/merge-requests/{raw['iid']}/head",
            merge_commit=landed if state == "merged" else None,
            activity=f"{raw['updated_at']} {raw['user_notes_count']}",
            labels=tuple(raw["labels"]),
        )

    async def _open_pulls(self) -> AsyncIterator[PullRequest]:
        query = {"state": "opened", **_FULL_PAGES}
        listed = [raw async for raw in self._api.paged(f"{self._project}/merge_requests", query)]
        newest = await self._pipelines.newest_by_ref() if listed else {}
        for raw in listed:
            pull = await self._pull(raw)
            refs = (pull.head_branch, pull.head_ref, f"refs/merge-requests/{pull.number}/merge")
            yield replace(pull, pipeline=max(newest.get(ref, 0) for ref in refs) or None)

    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        query = {"state": "closed", "source_branch": head, **_FULL_PAGES}
        return self._api.paged(f"{self._project}/merge_requests", query)

    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        path = f"{self._project}/repository/commits/{segment(commit)}/merge_requests"
        return [raw async for raw in self._api.paged(path, _FULL_PAGES)]

    async def _create_pull(self, head: str, base: str, title: str, body: str) -> Json:
        wanted = {"source_branch": head, "target_branch": base, "title": title, "description": body}
        return await self._api.call("POST", f"{self._project}/merge_requests", wanted)

    async def _edit_pull(self, number: int, title: str, body: str) -> None:
        await self._api.call("PUT", self._pull_path(number), {"title": title, "description": body})

    async def _add_labels(self, pull: PullRequest, labels: list[str]) -> None:
        await self._api.call("PUT", self._pull_path(pull.number), {"add_labels": ",".join(labels)})

    async def _close_pull(self, number: int) -> None:
        await self._api.call("PUT", self._pull_path(number), {"state_event": "close"})

    async def _comments(self, number: int) -> AsyncIterator[Comment]:
        query = {"sort": "asc", **_FULL_PAGES}
        async for raw in self._api.paged(f"{self._pull_path(number)}/notes", query):
            if not raw["system"]:
                yield _comment_from(raw)

    async def _add_comment(self, number: int, body: str) -> Comment:
        path = f"{self._pull_path(number)}/notes"
        return _comment_from(await self._api.call("POST", path, {"body": body}))

    async def _edit_comment(self, number: int, comment_id: str, body: str) -> Comment | None:
        path = f"{self._pull_path(number)}/notes/{segment(comment_id)}"
        raw = await self._api.find("PUT", path, {"body": body})
        return _comment_from(raw) if raw else None

    async def _whoami(self) -> User | None:
        return _user_from(await self._api.get("/user"))

    async def _may_write(self, user: User) -> bool:
        member = await self._api.find("GET", f"{self._project}/members/all/{segment(user.id)}")
        if not member or member.get("membership_state", "active") != "active":
            return False
        return bool(member["state"] == "active" and member["access_level"] >= _DEVELOPER)
