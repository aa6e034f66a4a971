"""Gitea and Forgejo."""

from collections.abc import AsyncIterator, Awaitable
from dataclasses import replace
from typing import ClassVar

from gitsync.forges.api import MOST_PAGES, Json, Query, Refused, segment, too_many_pages
from gitsync.forges.base import StatusPlace, cannot_tell
from gitsync.forges.hub import HubForge, status_from
from gitsync.model.forge import PullRequest, Status, User

_NEW_LABEL_COLOR = "#ededed"


def _writes_code(team: Json) -> bool:
    if team["permission"] in ("admin", "owner"):
        return True
    return (team.get("units_map") or {}).get("repo.code") in ("write", "admin", "owner")


class Gitea(HubForge):
    # Gitea sets no limit. These keep its pages readable.
    comment_limit = 131_072
    description_limit = 131_072

    _full_pages: ClassVar[Query] = {"limit": 50}

    async def _statuses(self, place: StatusPlace) -> dict[str, Status]:
        # Gitea cuts this list into pages without always linking them.
        path = f"{self._repo}/commits/{segment(place.commit)}/status"
        found: dict[str, Status] = {}
        for page in range(1, MOST_PAGES):
            reply = await self._api.get(path, {**self._full_pages, "page": page})
            listed = {raw["context"]: status_from(raw) for raw in reply["statuses"] or ()}
            if listed.keys() <= found.keys():
                return found
            found |= listed
        raise too_many_pages(path)

    async def _pull(self, raw: Json) -> PullRequest:
        pull = await super()._pull(raw)
        # Once the branch is deleted, only the label still names it.
        gone = pull.head_branch == pull.head_ref
        return replace(pull, head_branch=raw["head"]["label"]) if gone else pull

    async def _label_keys(self, labels: list[str]) -> list[Json]:
        """Their ids. Gitea passes over a name that it does not know, and creates no label."""
        organization = f"/orgs/{segment(self._address.repo.split('/')[0])}"
        ids: dict[str, int] = {}
        for owner in (organization, self._repo):
            try:
                async for raw in self._api.paged(f"{owner}/labels", self._full_pages):
                    ids[raw["name"].casefold()] = raw["id"]
            except Refused as refusal:  # A person's repository, or a token without that scope.
                if owner != organization or refusal.status not in (403, 404):
                    raise
        for label in labels:
            if label.casefold() not in ids:
                wanted = {"name": label, "color": _NEW_LABEL_COLOR}
                made = await self._api.call("POST", f"{self._repo}/labels", wanted)
                ids[label.casefold()] = made["id"]
        return [ids[label.casefold()] for label in labels]

    def _closed_pulls(self, head: str) -> AsyncIterator[Json]:
        query = {"state": "closed", "sort": "recentupdate"}  # It has no filter by branch.
        return self._api.paged(f"{self._repo}/pulls", {**query, **self._full_pages})

    async def _pulls_around(self, commit: str, branch: str) -> list[Json]:
        raw = await self._api.find("GET", f"{self._repo}/commits/{segment(commit)}/pull")
        return [raw] if raw else []

    async def _may_write(self, user: User) -> bool:
        # Only an admin is told a user's permission, and that leaves out what a team grants.
        granted = await _unless_hidden(super()._may_write(user))
        if granted:
            return True
        # Every writer can be assigned. So can members of teams that only read, and no one else.
        assignable = {raw["login"] for raw in await self._api.get(f"{self._repo}/assignees")}
        if user.id not in assignable:
            return False
        if (await self._api.get(self._repo))["owner"]["login"] in assignable:
            return True  # A person's repository, which has no teams.
        verdict = await _unless_hidden(self._writes_in_organization(user, granted))
        if verdict is None:
            remedy = "Add the token's user to their team, or make it an owner of the organization"
            raise cannot_tell(user, "Gitea hides the members of other teams", remedy)
        return verdict

    async def _writes_in_organization(self, user: User, granted: bool | None) -> bool | None:
        """For a user who can be assigned. None where Gitea shows too little to tell."""
        teams = [team async for team in self._api.paged(f"{self._repo}/teams", {})]
        writing = [team for team in teams if _writes_code(team)]
        if teams and len(writing) == len(teams):
            return True
        name, organization = segment(user.id), segment(self._address.repo.split("/")[0])
        if (await self._api.get(f"/users/{name}/orgs/{organization}/permissions"))["is_owner"]:
            return True
        # An outsider is shown no team, and only the members who chose to be public.
        us, members = await self.whoami(), f"/orgs/{organization}/members"
        if not us or not await self._exists(f"{members}/{segment(us.id)}"):
            return None
        if not await self._exists(f"{members}/{name}"):
            return True  # In no team, so a collaborator who writes.
        memberships = [
            await _unless_hidden(self._exists(f"/teams/{segment(team['id'])}/members/{name}"))
            for team in writing
            if team["permission"] != "owner"
        ]
        return any(memberships) or (None if None in memberships else granted)

    async def _exists(self, path: str) -> bool:
        try:
            await self._api.get(path)
        except Refused as refusal:
            if refusal.status != 404:
                raise
            return False
        return True


async def _unless_hidden(answer: Awaitable[bool | None]) -> bool | None:
    try:
        return await answer
    except Refused as refusal:
        if refusal.status != 403:
            raise
        return None
