"""Decides which version may be promoted, from the versions that the `from` stacks have run."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gitsync.config.schema import Config
from gitsync.config.updates import UpdateSettings
from gitsync.config.values import format_duration
from gitsync.model.state import StackState
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact, Promotion, VersionRun
from gitsync.status.cache import StatusCache
from gitsync.status.outcomes import moment
from gitsync.versions.mentions import artifact_of
from gitsync.versions.roles import is_source, is_target, sources_of, targets_of
from gitsync.versions.runs import run_in_force

States = Mapping[str, StackState]


def soaks_of(config: Config, stack: str) -> dict[Artifact, list[float]]:
    """The images and charts whose versions are recorded for a stack, each with its soak times."""
    soaks: dict[Artifact, list[float]] = {}
    for update in config.updates.values():
        if is_target(update, stack):
            soaks.setdefault(artifact_of(update), [])
        elif is_source(update, stack):
            soaks.setdefault(artifact_of(update), []).append(update.soak)
    return soaks


def soaked_version(update: UpdateSettings, cache: StatusCache) -> Promotion:
    """The version that soaked last. One that was replaced before its soak ended never counts."""
    if not (by_stack := runs_of_sources(update, cache.states)):
        waiting = f"{update.from_stack} has applied nothing that uses {artifact_of(update)}"
        return Promotion(waiting=waiting)
    promotion = _last_soaked(by_stack, update.soak, cache)
    runs = (run for its in by_stack.values() for run in its if not run.has_soaked(update.soak))
    # One that ran beside another, as a canary does, may have soaked alone before.
    unfit = {version for run in runs if run.version for version in run.versions}
    if promoted := promotion.version:
        unfit = {version for version in unfit if not promoted.matches(version)}
        later = frozenset(_later_than(promoted, update, by_stack, cache.states))
        promotion = replace(promotion, later=later)
    return replace(promotion, unfit=frozenset(unfit))


def _later_than(
    version: Version,
    update: UpdateSettings,
    by_stack: Mapping[str, list[VersionRun]],
    states: States,
) -> Iterator[Version]:
    """The versions that came after this one: to a `from` stack, or as a hotfix to a target."""
    theirs = [run for runs in by_stack.values() for run in runs]
    began = min(run.began for run in theirs if run.version and run.version.matches(version))
    earlier = [its for run in theirs if run.began <= began for its in run.versions]
    artifact = artifact_of(update)
    ours = (run_in_force(states[name].versions, artifact) for name in targets_of(update, states))
    for run in (*theirs, *(run for run in ours if run and not run.is_first)):
        if run.began > began and not run.is_rolled_back:
            yield from (its for its in run.versions if not any(map(its.matches, earlier)))


def _last_soaked(
    by_stack: Mapping[str, list[VersionRun]], soak: float, cache: StatusCache
) -> Promotion:
    waiting = Promotion()
    for name, runs in by_stack.items():
        current, obstacle = runs[-1], _obstacle(name, runs[-1], cache)
        if current.has_soaked(soak) and not obstacle:
            continue
        waiting = _waiting_for(name, current, soak, obstacle)
        if current.has_soaked(soak) or cache.is_paused(name) or _is_rolling_back(name, cache):
            return waiting  # An older version must not take the place of this one meanwhile.
    soaked = [
        [run for run in runs if run.has_soaked(soak) and not run.is_rolled_back and run.version]
        for runs in by_stack.values()
    ]
    for run in reversed(soaked[0]):
        alike = [next((r for r in runs if _is_same(r, run)), None) for runs in soaked]
        found = {name: its for name, its in zip(by_stack, alike, strict=True) if its}
        if len(found) == len(by_stack):
            evidence = [line for name, its in found.items() for line in _evidence(name, its, soak)]
            return replace(waiting, version=run.version, evidence=evidence)
    return (
        waiting
        if waiting.waiting
        else Promotion(waiting="its `from` stacks run different versions")
    )


def runs_of_sources(update: UpdateSettings, states: States) -> dict[str, list[VersionRun]]:
    """For each `from` stack that has the image or chart in force: its runs, the current last."""
    artifact = artifact_of(update)
    return {
        name: [run for run in states[name].versions if run.artifact == artifact]
        for name in sources_of(update, states)
        if run_in_force(states[name].versions, artifact) and not states[name].origin.retired
    }


def _obstacle(name: str, run: VersionRun, cache: StatusCache) -> str:
    """Why the soak does not count right now, as words that follow the stack's name."""
    if cache.is_paused(name):
        return "is paused"
    if _is_rolling_back(name, cache):
        return "is being rolled back"
    return run.obstacle if name in cache.checked else "has not been checked since gitsync started"


def _is_rolling_back(name: str, cache: StatusCache) -> bool:
    rollback = cache.rollbacks.get(name)
    return bool(rollback and not rollback.is_done(cache.states[name]))


def _waiting_for(name: str, run: VersionRun, soak: float, obstacle: str) -> Promotion:
    versions = " and ".join(version.short for version in run.versions)
    if run.has_soaked(soak):
        return Promotion(waiting=f"{versions} has soaked, but {name} {obstacle}")
    waiting = f"{name} must run {versions} in health" + f" for {format_duration(soak)}" * bool(soak)
    if obstacle:
        return Promotion(waiting=f"{waiting}, and it {obstacle}")
    return Promotion(waiting=waiting, until=time.time() + max(soak - run.healthy_for, 1.0))


def _is_same(run: VersionRun, other: VersionRun) -> bool:
    return bool(run.version and other.version and run.version.matches(other.version))


def _evidence(name: str, run: VersionRun, soak: float) -> Iterator[str]:
    """Sentences for the pull request. They do not change with time, so it needs no edits."""
    version = run.version.short if run.version else ""
    length = f" for {format_duration(soak)}" if soak else ""
    lacks_pods = run.has_seen_pod is False
    yield (
        f"{name} {'had' if lacks_pods else 'ran'} {version} in health{length}, from "
        f"{moment(run.healthy_since):%Y-%m-%d %H:%M:%S} UTC. "
        f"It came with the commit {run.revision[:12]}."
    )
    yield (
        f"Checks that passed there: {', '.join(run.checks)}."
        if run.checks
        else f"{name} has no checks."
    )
    if lacks_pods:
        yield f"No Pod with that version was seen in {name}."
    if run.has_unreported:
        yield f"Some resources of {name} report no health."
