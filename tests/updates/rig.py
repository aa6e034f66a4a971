"""Updates in the test's own loop: real git, stand-ins for a forge and a registry, and a target in
memory."""

import glob
import hashlib
import json
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tests.support.charts import ChartServer
from tests.support.processes import eventually
from tests.support.rig import Rig

PAGE = 3  # So small that a few tags need paging.


def digest(text):
    return f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def workload(name, image):
    return f"""\
apiVersion: world/v1
kind: Thing
metadata:
  name: {name}
spec:
  containers:
    - image: {image}  # The storefront.
"""


class FakeRegistry(ChartServer):
    """Has the tags of images, as well as an index of charts."""

    def __init__(self, page=PAGE):
        super().__init__()
        self.images, self.refusal, self._page = {}, None, page
        self.listings = []  # The image of each listing that began.

    def push(self, *tags, image="shop/web", content=None):
        self.images.setdefault(image, {}).update({tag: digest(content or tag) for tag in tags})

    def answer(self, target, authorization):
        url = urlsplit(target)
        if self.refusal:
            return *self.refusal, b""
        if not url.path.startswith("/v2/"):
            return super().answer(target, authorization)
        image, kind, name = url.path.removeprefix("/v2/").rsplit("/", 2)
        tags = self.images.get(image, {})
        if kind == "manifests" and name in tags:
            return 200, {"Docker-Content-Digest": tags[name]}, b""
        if kind == "manifests" or image not in self.images:
            return 404, {}, b""
        [last] = parse_qs(url.query).get("last", [""])
        self.listings += [image] * (not last)
        left = sorted(tag for tag in tags if tag > last)
        page, has_more = left[: self._page], len(left) > self._page
        link = {"Link": f'<{url.path}?last={page[-1]}>; rel="next"'} if has_more else {}
        return 200, link, json.dumps({"name": image, "tags": page}).encode()


class UpdateRig(Rig):
    """The update `web` keeps the stack apps/staging at the newest 1.x."""

    def __init__(self, folder, repo, forge, registry):
        super().__init__(folder, repo)
        self.forge, self.registry = forge, registry
        self.image = f"{registry.host}/shop/web"
        self.update = {"image": self.image, "semver": "1.x", "stacks": ["apps/staging"]}
        self.repositories["infra"] = forge.settings() | {"url": str(repo.path), "poll": "1h"}
        self.host = {"plain_http": True}
        self.top_level = {"updates": {"web": self.update}} | {
            key: {registry.host: self.host} for key in ("image_hosts", "chart_hosts")
        }
        repo.git("config", "receive.denyCurrentBranch", "updateInstead")
        registry.push("1.0.0")
        self.set("1.0.0")
        answer = forge.answer

        def with_branches(request):
            heads = repo.path / ".git/refs/heads"  # Running git for each request would be slow.
            for path in map(Path, glob.glob(f"{heads}/**", recursive=True)):  # noqa: PTH207
                try:
                    branch, commit = str(path.relative_to(heads)), path.read_text().strip()
                except OSError:  # It is a folder, or has just been deleted.
                    continue
                if path.suffix != ".lock" and forge.tips.get(branch) != commit:
                    forge.commit(branch, commit)
            return answer(request)

        forge.answer = with_branches

    def set(self, version, stack="staging"):
        """A person's commit."""
        return self.repo.commit(
            {f"apps/{stack}/web.yaml": workload(stack, f"{self.image}:{version}")}
        )

    def version(self, ref="main", stack="staging"):
        text = self.repo.git("show", f"{ref}:apps/{stack}/web.yaml")
        return text.partition(f"{self.image}:")[2].split()[0]

    async def look(self, *tags, name="web", **options):
        """Pushes these tags, and does as `gitsync update` does."""
        self.registry.push(*tags)
        if self.engine is None:
            await self.open()
        [status] = await self.agent.updater.check_now([name], **options)
        return status

    async def follow(self):
        await super().follow()
        self.agent.reporters["infra"].follow()
        self.agent.updater.follow()

    async def close(self):
        if self.engine:
            await self.agent.updater.step_down()
            await self.agent.reporters["infra"].stop_following()
        await super().close()

    async def comes_to(self, state, saying="", name="web"):
        def stored():
            return self.agent.updater._records.get(name).status

        def holds():
            return (status := stored()) and status.state == state and saying in status.message

        try:
            await eventually(holds, f"{name} is {state}: {saying}", 20)
        except AssertionError as error:
            raise AssertionError(f"{error}: {stored()}") from None
        return stored()

    @property
    def pull(self):
        [pull] = self.forge.open_pulls()
        return pull

    @property
    def branches(self):
        return self.repo.git("branch", "--format=%(refname:short)").split()

    def commit_on(self, branch, files):
        self.repo.git("checkout", "-q", branch)
        commit = self.repo.commit(files)
        self.repo.git("checkout", "-q", "main")
        return commit

    def merge(self):
        pull = self.pull
        self.repo.git("merge", "-q", "--squash", pull.branch)
        return self.forge.merge(pull.number, "squash", self.repo.commit())

    async def problems(self):
        """The subject and the state of each event about the agent itself."""
        await self.agent.observability.events.flush()
        page = await self.agent.observability.events.store.page(0, 1000, lambda stack: not stack)
        return [(event.subject, event.state) for event in page.events if event.type == "agent"]


def state_of(project, name):
    updates = project.http("GET", "/api/v1/updates").json()["updates"]
    return next(update for update in updates if update["name"] == name)


def pulls(team, state="open"):
    return team.repo.api("GET", f"/pulls?state={state}")
