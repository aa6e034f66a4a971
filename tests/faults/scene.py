"""ConfigMaps that come, change, move and go at random, and what must hold of them in a cluster."""

import itertools
import json
import random
import time

import httpx

from tests.support.processes import until
from tests.support.team import deployment

STACKS = ("a", "b", "c", "d")
CONFIG_MAPS = "resource.kind == 'ConfigMap'"


def config_map(name, value, **metadata):
    metadata = metadata or {"name": name}
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}
    return json.dumps(body | {"data": {"value": str(value)}})


class Scene:
    """No name is used twice, so a deletion is right only for a name that has left git."""

    def __init__(self, project, cluster, seed, kubeconfig=None):
        self.project, self.cluster, self.chance = project, cluster, random.Random(seed)
        self.namespace = cluster.new_namespace()
        self.path = f"/api/v1/namespaces/{self.namespace}/configmaps"
        self.declared, self.removed, self.uids = {}, set(), {}
        self.commits = self.moves = self.drifts = 0
        self.publish = lambda: None
        self._numbers = itertools.count()
        target = {"type": "kubernetes", "kubeconfig": str(kubeconfig or cluster.kubeconfig())}
        stack = {"path": "apps/*", "namespace": self.namespace}
        project.configure(targets={"cluster": target}, stacks={"apps": stack})
        cluster.api("POST", self.path, json.loads(config_map("bystander", 0)))
        self.declared = {f"m{next(self._numbers)}": (stack, 0) for stack in STACKS * 6}
        self._commit({})

    def commit(self):
        """One resource leaves, one comes, one moves and four change."""
        before, chance = dict(self.declared), self.chance
        gone, moved, *changed = chance.sample(sorted(before), 6)
        self.removed.add(gone)
        self.declared[f"m{next(self._numbers)}"] = self.declared.pop(gone)
        fewest = sorted(STACKS, key=[stack for stack, _ in before.values()].count)
        self.declared[moved] = (next(s for s in fewest if s != before[moved][0]), self.commits)
        self.declared |= {name: (before[name][0], self.commits) for name in changed}
        self.moves += 1
        return self._commit(before)

    def _commit(self, before):
        for name, (stack, _) in before.items():
            (self.project.repo.path / f"apps/{stack}/{name}.json").unlink()
        files = {f"apps/{s}/{n}.json": config_map(n, v) for n, (s, v) in self.declared.items()}
        marks = {"gitsync/hook": "after"}
        files["apps/a/hook.json"] = config_map("", 0, generateName="hook-", annotations=marks)
        self.head = self.project.repo.commit(files | self.other_files())
        self.commits += 1
        self.publish()
        return self.head

    def other_files(self):
        return {}

    def drift(self, among=None):
        name = self.chance.choice(sorted(among or self.declared))
        self.cluster.api("PATCH", f"{self.path}/{name}", {"data": {"value": "drifted"}})
        self.drifts += 1
        return name

    def live(self):
        """Values by name. Nothing that was seen before may have been made anew."""
        found = {live["metadata"]["name"]: live for live in self.cluster.get(self.path)["items"]}
        found.pop("kube-root-ca.crt", None)  # A controller's.
        if any("hook-" in name for name in found):  # A much later revision may get its name again.
            self.uids = {n: uid for n, uid in self.uids.items() if n in found or "hook-" not in n}
        for name, live in found.items():
            uid = live["metadata"]["uid"]
            assert self.uids.setdefault(name, uid) == uid, f"{name} was recreated"
        lost = {n for n in self.uids.keys() - found.keys() - self.removed if "hook-" not in n}
        assert not lost, f"wrongly deleted: {lost}\n{self.project.log[-4000:]}"
        return {name: live["data"]["value"] for name, live in found.items()}

    def is_applied(self):
        desired = {name: str(value) for name, (_, value) in self.declared.items()}
        live = {name: value for name, value in self.live().items() if "hook-" not in name}
        return live == desired | {"bystander": "0"}

    def let_write(self, count):
        """Returns after that many changes in the cluster, or when no more seem to come."""
        before, end = self.live().items(), time.monotonic() + 2

        def is_over():
            changed = {name for name, _ in before ^ self.live().items()}
            return len(changed) >= count or time.monotonic() > end

        until(is_over, "it writes")

    def statuses(self):
        """Empty while the agent cannot say."""
        try:
            reply = self.project.http("GET", "/api/v1/stacks")
        except httpx.TransportError:
            return []
        return reply.json()["stacks"] if reply.is_success else []

    def is_green(self):
        shown = [(status["state"], status["applied_revision"]) for status in self.statuses()]
        return shown == [("synced", self.head)] * len(STACKS)

    def converge(self, seconds=90):
        """Many commits taken at once may delete most of a stack, which a person would approve."""

        def is_there():
            for status in self.statuses():
                if status["state"] == "held" and "To delete now" not in status["message"]:
                    body = {"stack": status["name"], "digest": status["digest"]}
                    self.project.http("POST", "/api/v1/approve", json=body)
            return self.is_green() and self.is_applied()

        try:
            until(is_there, "it converges", seconds)
        except AssertionError as error:
            said = [(status["state"], status["message"]) for status in self.statuses()]
            seen = f"{said}\n{self.declared}\n{self.live()}\n{self.project.log[-4000:]}"
            raise AssertionError(f"{error}: {seen}") from None

    def writes(self):
        """(verb, name) of what the API server's audit log says that the agent changed."""
        return [
            (event["verb"], event["objectRef"].get("name", ""))
            for event in self.cluster.agent_requests()
            if event["verb"] in ("create", "update", "patch", "delete")
            and self.path in event["requestURI"]
            and "dryRun" not in event["requestURI"]
        ]

    def audit(self):
        """Nothing was wrongly deleted, and nothing is duplicated or orphaned."""
        deleted = {name for verb, name in self.writes() if verb == "delete"}
        assert {name for name in deleted if "hook-" not in name} <= self.removed
        assert "bystander" not in {name for _, name in self.writes()}
        until(lambda: sum("hook-" in name for name in self.live()) <= 1, "old hooks are gone", 20)
        reply = self.project.http("GET", "/api/v1/query", params={"expression": CONFIG_MAPS})
        owned = [(resource["name"], resource["stack"]) for resource in reply.json()["resources"]]
        assert sorted(row for row in owned if "hook-" not in row[0]) == sorted(
            (name, f"apps/{stack}") for name, (stack, _) in self.declared.items()
        )
        assert "Traceback" not in self.project.log, self.project.log[-6000:]


class SceneWithRollouts(Scene):
    """For a cluster with controllers. Each commit also gives one stack's Deployment a new image."""

    def __init__(self, project, cluster, seed):
        self.images, self.deployment_uids = dict.fromkeys(STACKS, "example.com/app:0"), {}
        super().__init__(project, cluster, seed)

    def other_files(self):
        self.images[self.chance.choice(STACKS)] = f"example.com/app:{self.commits}"
        return {
            f"apps/{stack}/deployment.yaml": deployment(stack, 1, image)
            for stack, image in self.images.items()
        }

    def is_applied(self):
        listed = self.cluster.get(f"/apis/apps/v1/namespaces/{self.namespace}/deployments")["items"]
        uids = {live["metadata"]["name"]: live["metadata"]["uid"] for live in listed}
        assert self.deployment_uids.items() <= uids.items(), "a Deployment was deleted"
        self.deployment_uids = uids
        images = {live["metadata"]["name"]: _image_of(live["spec"]["template"]) for live in listed}
        return super().is_applied() and images == self.images

    def is_green(self):
        """If the agent calls every stack healthy, the new images' Pods must be ready."""
        shown = [(s["state"], s["health"], s["applied_revision"]) for s in self.statuses()]
        if shown != [("synced", "healthy", self.head)] * len(STACKS):
            return False
        pods = self.cluster.get(f"/api/v1/namespaces/{self.namespace}/pods")["items"]
        running = {_image_of(pod) for pod in pods if pod["status"]["phase"] == "Running"}
        assert set(self.images.values()) <= running, "it is green too soon"
        return True


def _image_of(pod):
    return pod["spec"]["containers"][0]["image"]
