"""A change to a base that many overlays share: its pull request's plan, and then its commit."""

import time
from statistics import median

from benchmarks.racing.arena import Arena, arena_for
from benchmarks.racing.commit_floor import CommitFloor
from benchmarks.racing.contenders import Gitsync
from benchmarks.racing.network import on_gitea
from benchmarks.racing.usage import usage_of
from benchmarks.racing.workload import Json, Workload
from tests.support.gitea import GiteaRepository
from tests.support.processes import until

_APPS = 4
_ROUNDS = 3
_QUIET_CPU = 0.05  # Of one core.


def measure(overlays: int) -> Json:
    workload = Workload(overlays, _APPS, shape="kustomize")
    rounds = []
    with arena_for(workload) as arena, on_gitea(arena) as repository:
        agent = Gitsync(
            arena, more={"repositories": {"infra": repository.settings(repository.owner)}}
        )
        floor = CommitFloor(arena)
        arena.time_cold(agent)
        arena.put(_floors_deployments(workload, 1))
        _make_default_accounts(arena)
        for release in range(2, 2 + _ROUNDS):
            arena.roll_out()
            arena.settle(agent)
            _settle_forge()
            changed, branch = _floors_deployments(workload, release), f"release-{release}"
            taken = _time_plan(arena, agent, repository, release, branch)
            arena.settle()
            _settle_forge()
            planned = floor.time(workload.names, changed, branch, write=False)
            # Another image than was planned, so that no render of the pull request's is used again.
            taken |= _time_commit(arena, agent, release + _ROUNDS)
            arena.settle()
            _settle_forge()
            applied = floor.time(workload.names, changed)
            floors = {"floor_plan_s": planned["commit_s"], "floor_commit_s": applied["commit_s"]}
            rounds.append(taken | floors | {"floor_render_s": applied["render_s"]})
    medians = {name: median(taken[name] for taken in rounds) for name in rounds[0]}
    return {"stacks": overlays, "objects": workload.size, "rounds": rounds, **medians}


def _make_default_accounts(arena: Arena) -> None:
    """As a controller would. The API server waits over a second for one before it admits a Pod."""
    for name in arena.workload.names:
        path = f"/api/v1/namespaces/{name}/serviceaccounts"
        arena.referee.http.post(path, json={"metadata": {"name": "default"}}).raise_for_status()


def _time_plan(
    arena: Arena, agent: Gitsync, repository: GiteaRepository, release: int, branch: str
) -> Json:
    head = arena.origin.commit(arena.workload.released(release), branch)
    number = repository.open_pull_request(branch)

    def is_planned() -> bool:
        statuses = repository.api("GET", f"/commits/{head}/statuses")
        states = {status["status"] for status in statuses if status["context"] == "gitsync/plan"}
        assert states <= {"pending", "success"}, statuses
        return "success" in states

    def has_tried_all() -> bool:
        tried.extend(request for request in arena.requests() if request["verb"] == "patch")
        return len(tried) >= arena.workload.stacks

    tried: list[Json] = []
    arena.requests()
    cpu, began = _cpu_seconds(arena), time.monotonic()
    agent.pushed(arena.workload.names[0])
    # Gitea starts git to answer, so asking it all along would take a core from what is timed.
    until(has_tried_all, "every overlay has had its dry run", 300)
    until(is_planned, "the pull request is planned", 300, every=0.1)
    taken = {"plan_s": time.monotonic() - began} | _cpu_since(cpu, arena, "plan")
    repository.api("PATCH", f"/pulls/{number}", {"state": "closed"})
    agent.pushed(arena.workload.names[0])
    return taken


def _time_commit(arena: Arena, agent: Gitsync, release: int) -> Json:
    updated = arena.referee.updated
    updated.clear()
    arena.origin.commit(arena.workload.released(release))
    cpu, began = _cpu_seconds(arena), time.monotonic()
    agent.pushed(arena.workload.names[0])
    until(lambda: len(updated) == arena.workload.stacks, "every overlay has the image", 300)
    return {"commit_s": max(updated.values()) - began} | _cpu_since(cpu, arena, "commit")


def _cpu_seconds(arena: Arena) -> dict[str, float]:
    own = arena.usage.own_cpu_seconds()
    return {
        "agent": own,
        "programs": arena.usage.cpu_seconds() - own,
        "cluster": usage_of("kube-apiserver", "etcd").cpu_seconds(),
        "forge": usage_of("gitea").cpu_seconds(),
    }


def _cpu_since(before: dict[str, float], arena: Arena, work: str) -> Json:
    return {f"{work}_{who}_cpu_s": now - before[who] for who, now in _cpu_seconds(arena).items()}


def _settle_forge() -> None:
    """Waits until Gitea has stored the last commit's statuses, which takes longer than the sync."""
    forge = usage_of("gitea")

    def is_quiet() -> bool:
        before = forge.cpu_seconds()
        time.sleep(1)
        return forge.cpu_seconds() - before < _QUIET_CPU

    until(is_quiet, "Gitea comes to rest", 300)


def _floors_deployments(workload: Workload, release: int) -> list[Json]:
    """As many as the commit changes, and of the same size."""
    like = next(found for found in workload.objects() if found["kind"] == "Deployment")
    like["spec"]["template"]["spec"]["containers"][0]["image"] = f"example.com/floor:{release}"
    return [like | {"metadata": {"name": name, "namespace": "default"}} for name in workload.names]
