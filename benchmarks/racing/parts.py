"""The parts of the benchmark. Each has its own cluster, and fills in its figures as it goes."""

import subprocess
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.racing import fleet, hanging, shared_base
from benchmarks.racing.arena import Arena, Contender, arena_for
from benchmarks.racing.argocd import ArgoCD
from benchmarks.racing.commit_floor import CommitFloor
from benchmarks.racing.contenders import Floor, Gitsync, Kubectl
from benchmarks.racing.network import distant_cluster, on_gitea
from benchmarks.racing.workload import Json, Shape, Workload, namespace
from tests.support.postgres import Postgres
from tests.support.processes import until

GROWTH = 10
_TIMER_SECONDS = 6
_TIMER_PASSES = 3
_COMMAND_RUNS = 9
_COLD_RUNS = 5

Entrant = Callable[[Arena], Contender]


@dataclass(frozen=True)
class Scale:
    stacks: int  # Of 50 objects, in the small case.
    rounds: int
    rest: float


def cold(enter: Entrant, scale: Scale, figures: Json, *, existing: bool = False) -> None:
    figures |= _cold_alone(enter, Workload(scale.stacks), existing=existing)


def cold_beside_floor(scale: Scale, figures: Json, *, existing: bool = False) -> None:
    """In turns, since a machine's speed drifts."""
    workload = Workload(scale.stacks)
    pairs = [
        [_cold_alone(enter, workload, existing=existing) for enter in (Gitsync, Floor)]
        for _ in range(_COLD_RUNS)
    ]
    for prefix, runs in zip(("", "floor_"), zip(*pairs, strict=True), strict=True):
        figures |= {prefix + name: median(run[name] for run in runs) for name in runs[0]}
        figures[f"{prefix}cold_each_s"] = [run["cold_s"] for run in runs]


def argocd(enter: Entrant, scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks)) as arena:
        _race(arena, enter(arena), scale, figures)
        _rest(arena, scale, figures)


def argocd_in_shape(shape: Shape, scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks, shape=shape)) as arena:
        _race(arena, _tuned(arena), scale, figures)


def in_shape(shape: Shape, scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks, shape=shape)) as arena:
        _race(arena, Gitsync(arena), scale, figures, CommitFloor(arena))


def distant(scale: Scale, figures: Json) -> None:
    """Git is on Gitea over HTTP, and the API server is a round trip of 30 ms away."""
    workload = Workload(scale.stacks)
    with arena_for(workload) as arena, distant_cluster(arena):
        figures["floor_cold_s"] = arena.time_cold(Floor(arena))
    with arena_for(workload) as arena, distant_cluster(arena), on_gitea(arena):
        _race(arena, Gitsync(arena), scale, figures, CommitFloor(arena))


def with_shared_base(scale: Scale, figures: Json) -> None:
    figures |= shared_base.measure(scale.stacks * GROWTH)


def gitsync(scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks)) as arena:
        agent = Gitsync(arena)
        _race(arena, agent, scale, figures, CommitFloor(arena))
        _rest(arena, scale, figures)
        _commands(agent, figures)
        _restart(arena, agent, figures)
        _timer(arena, agent, figures)
    cold_beside_floor(scale, figures)


def large(scale: Scale, figures: Json, *, stacks: int, apps: int) -> None:
    workload = Workload(scale.stacks * stacks, apps)
    figures["floor_cold_s"] = _cold_alone(Floor, workload)["cold_s"]
    before = _small_case(scale)
    with arena_for(workload) as arena:
        agent = Gitsync(arena)
        _race(arena, agent, scale, figures)
        _during_bulk(arena, agent, scale, figures)
    after = _small_case(scale)
    for name in ("cold_s", "commit_s", "repair_s", "commit_cpu_s"):
        figures[f"small_{name}"] = (before[name] + after[name]) / 2


def _small_case(scale: Scale) -> Json:
    """To compare a long run with, since a machine's speed drifts."""
    figures: Json = {}
    with arena_for(Workload(scale.stacks)) as arena:
        _race(arena, Gitsync(arena), scale, figures)
    return figures


def history(scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks, commits=10_000)) as arena:
        _race(arena, Gitsync(arena), scale, figures)


def unmanaged(scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks)) as arena:
        figures["unmanaged"] = count = GROWTH * arena.workload.size
        other = {"apiVersion": "v1", "kind": "ConfigMap", "data": {"text": "x" * 1000}}
        names = ({"name": f"other-{n}", "namespace": "default"} for n in range(count))
        arena.put([other | {"metadata": name} for name in names])
        _race(arena, Gitsync(arena), scale, figures)


def replicas(count: int, scale: Scale, figures: Json) -> None:
    with arena_for(Workload(scale.stacks)) as arena:
        postgres = Postgres(arena.processes)
        try:
            _race(arena, Gitsync(arena, count, postgres.new_database()), scale, figures)
        finally:
            postgres.stop()


def over_many_targets(count: int, scale: Scale, figures: Json) -> None:
    figures |= fleet.measure(count, 2 * scale.stacks)


def beside_hanging(serve: Callable, scale: Scale, figures: Json) -> None:
    figures |= hanging.beside(serve, scale.stacks, scale.rounds)


def _cold_alone(enter: Entrant, workload: Workload, *, existing: bool = False) -> Json:
    figures: Json = {}
    with arena_for(workload) as arena:
        if existing:
            arena.put(list(map(namespace, workload.names)))
        _cold(arena, enter(arena), figures)
    return figures


def _cold(arena: Arena, contender: Contender, figures: Json) -> None:
    figures |= {"objects": arena.workload.size, "stacks": arena.workload.stacks}
    figures["cold_s"] = arena.time_cold(contender)
    figures["cold_cpu_s"] = arena.usage.cpu_seconds()
    requests = arena.requests()
    figures["cold_requests"] = len(requests)
    figures["cold_dry_runs"] = sum(map(_is_dry_run, requests))


def _race(
    arena: Arena,
    contender: Contender,
    scale: Scale,
    figures: Json,
    floor: CommitFloor | None = None,
) -> None:
    """With a floor, that handles each commit after the contender has."""
    _cold(arena, contender, figures)
    arena.roll_out()
    arena.settle(contender)
    names = arena.workload.names
    steps = {
        "commit": lambda n: arena.time_commit(contender, names[n % len(names)]),
        # Other stacks than the commits', for Argo CD waits before it heals one that it just synced.
        "repair": lambda n: arena.time_repair(names[-1 - n % len(names)]),
    }
    floors = []
    for name, step in steps.items():
        arena.requests()
        seconds, requests, cpu = [], [], arena.usage.cpu_seconds()
        for n in range(scale.rounds):
            seconds.append(step(n))
            arena.settle()
            requests.append(len(arena.requests()))
            if floor and name == "commit":
                floors.append(floor.time_commit(names[n % len(names)]))
        figures[f"{name}_s"], figures[f"{name}_each_s"] = median(seconds), seconds
        figures[f"{name}_requests"] = max(requests)
        figures[f"{name}_cpu_s"] = (arena.usage.cpu_seconds() - cpu) / scale.rounds
    for part in floors[0] if floors else ():
        figures[f"floor_{part}"] = median(taken[part] for taken in floors)
    arena.settle(contender)
    _note_usage(arena, figures)


def _rest(arena: Arena, scale: Scale, figures: Json) -> None:
    arena.requests()
    cpu = arena.usage.cpu_seconds()
    time.sleep(scale.rest)
    figures["rest_s"], figures["rest_cpu_s"] = scale.rest, arena.usage.cpu_seconds() - cpu
    figures["rest_requests"] = sum(request["verb"] != "watch" for request in arena.requests())
    _note_usage(arena, figures)


def _note_usage(arena: Arena, figures: Json) -> None:
    usage = arena.usage
    figures |= {"cpu_s": usage.cpu_seconds(), "mib": usage.mib(), "peak_mib": usage.peak_mib}


def _commands(agent: Gitsync, figures: Json) -> None:
    commands = {
        "pip_help_s": ["pip", "--help"],
        "help_s": ["gitsync", "--help"],
        "status_s": ["gitsync", "status", "-c", agent.configs[0]],
    }
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(_COMMAND_RUNS):
        for name, argv in commands.items():
            began = time.monotonic()
            subprocess.run(argv, check=True, capture_output=True)
            seconds[name].append(time.monotonic() - began)
    figures |= {name: median(each) for name, each in seconds.items()}


def _restart(arena: Arena, agent: Gitsync, figures: Json) -> None:
    requests = _started_again(arena, agent)
    figures["restart_requests"] = len(requests)
    figures["restart_writes"] = sum(
        request["verb"] not in ("get", "list", "watch") for request in requests
    )


def _timer(arena: Arena, agent: Gitsync, figures: Json) -> None:
    _started_again(arena, agent, interval=f"{_TIMER_SECONDS}s")
    time.sleep(_TIMER_SECONDS * _TIMER_PASSES)
    requests = arena.requests()
    assert requests, "no timer pass was seen"
    figures["timer_requests"] = len(requests) / _TIMER_PASSES
    figures["timer_paths"] = Counter(
        request["requestURI"].partition("?")[0] for request in requests
    )


def _started_again(arena: Arena, agent: Gitsync, **of_stacks: str) -> list[Json]:
    agent.stop()
    agent.configure(**of_stacks)
    arena.settle()
    arena.requests()
    agent.start()
    first = until(arena.requests, "the agent asks the cluster")
    arena.settle(agent)
    return first + arena.requests()


def _during_bulk(arena: Arena, agent: Gitsync, scale: Scale, figures: Json) -> None:
    """One commit changes every Deployment but those of the stacks that are then timed."""
    workload, updated = arena.workload, arena.referee.updated
    bulk, timed = workload.names[: -2 * scale.rounds], workload.names[-2 * scale.rounds :]
    files = workload.files(bulk, release=2)
    arena.origin.commit(files)
    agent.pushed(bulk[0])
    until(lambda: updated, "the bulk sync begins", 120)
    commits, repairs = [], []
    for changed, edited in zip(timed[::2], timed[1::2], strict=True):
        if len(updated) == len(bulk) * workload.apps:
            break
        commits.append(arena.time_commit(agent, changed))
        repairs.append(arena.time_repair(edited))
        time.sleep(0.5)
    figures |= {"bulk_commit_s": median(commits), "bulk_commit_each_s": commits}
    figures |= {"bulk_repair_s": median(repairs), "bulk_repair_each_s": repairs}
    until(lambda: len(updated) == len(bulk) * workload.apps, "the bulk sync ends", 300)
    arena.usage.mib()
    figures["bulk_peak_mib"] = arena.usage.peak_mib


def _is_dry_run(request: Json) -> bool:
    return "dryRun=" in request["requestURI"]


_default, _tuned = partial(ArgoCD, tuned=False), partial(ArgoCD, tuned=True)

# Those that are compared most closely are neighbours.
PARTS: dict[str, Callable[[Scale, Json], None]] = {
    "argocd": partial(argocd, _default),
    "argocd-tuned": partial(argocd, _tuned),
    "gitsync": gitsync,
    "argocd-tuned-kustomize": partial(argocd_in_shape, "kustomize"),
    "gitsync-kustomize": partial(in_shape, "kustomize"),
    "argocd-tuned-helm": partial(argocd_in_shape, "helm"),
    "gitsync-helm": partial(in_shape, "helm"),
    "gitsync-distant": distant,
    "shared-base": with_shared_base,
    "many-stacks": partial(large, stacks=10 * GROWTH, apps=1),
    "large-stacks": partial(large, stacks=GROWTH, apps=16),
    "history": history,
    "unmanaged": unmanaged,
    "one-replica": partial(replicas, 1),
    "three-replicas": partial(replicas, 3),
    "fleet-one-replica": partial(over_many_targets, 1),
    "fleet-three-replicas": partial(over_many_targets, 3),
    **{
        f"hanging-{serve.__name__.replace('_', '-')}": partial(beside_hanging, serve)
        for serve in hanging.DEPENDENCIES
    },
    "gitsync-existing": partial(cold_beside_floor, existing=True),
    "argocd-tuned-existing": partial(cold, _tuned, existing=True),
    "argocd-existing": partial(cold, _default, existing=True),
    "kubectl": partial(cold, Kubectl),
    "kubectl-existing": partial(cold, Kubectl, existing=True),
}
