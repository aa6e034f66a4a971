"""Which version each stack of an update runs, and whether the stack before it has run that."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping

from gitsync.config.schema import Config
from gitsync.model.updates import Version
from gitsync.model.versions import Artifact, Stage, VersionRun
from gitsync.versions.mentions import artifact_of
from gitsync.versions.promotion import States, runs_of_sources, soaks_of
from gitsync.versions.roles import is_target, sources_of, targets_of
from gitsync.versions.runs import run_in_force


def stages(config: Config, states: States, names: Collection[str]) -> dict[Artifact, list[Stage]]:
    """For each image and chart: the stacks that its versions pass through, in that order.

    A stack that a glob matches is left out unless it has the image or chart.
    """
    sources: dict[Artifact, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for update in config.updates.values():
        artifact, given = artifact_of(update), {*update.stacks, update.from_stack}
        having = [
            name
            for name in (*sources_of(update, names), *targets_of(update, names))
            if name in given or (name in states and run_in_force(states[name].versions, artifact))
        ]
        for name in having:
            earlier = sources_of(update, having) if is_target(update, name) else ()
            sources[artifact][name].update(earlier)
    return {
        artifact: [
            Stage(
                name,
                run_in_force(states[name].versions, artifact) if name in states else None,
                max(soaks_of(config, name).get(artifact, ()), default=None),
                untested_versions(config, states, name).get(artifact, ""),
            )
            for name in _in_order(sources[artifact])
        ]
        for artifact in sorted(sources, key=str)
    }


def untested_versions(config: Config, states: States, stack: str) -> dict[Artifact, str]:
    """A note for each version in force that never ran healthily in its update's `from` stack."""
    runs, found = states[stack].versions if stack in states else (), {}
    for update in config.updates.values() if runs else ():
        if not (update.from_stack and is_target(update, stack)):
            continue
        theirs = [run for its in runs_of_sources(update, states).values() for run in its]
        if theirs and (ours := run_in_force(runs, artifact_of(update))):
            for version in ours.versions:
                if _is_untested(version, ours, theirs):
                    found[ours.artifact] = (
                        f"untested: it has {version.short} of {ours.artifact}, "
                        f"which {update.from_stack} never ran in health"
                    )
    return found


def _in_order(sources: Mapping[str, set[str]]) -> list[str]:
    """Each stack after those that it takes versions from, as far as they form no cycle."""
    ordered: list[str] = []
    while left := sorted(sources.keys() - set(ordered)):
        ordered += [name for name in left if sources[name] <= set(ordered)] or left
    return ordered


def _is_untested(version: Version, ours: VersionRun, theirs: list[VersionRun]) -> bool:
    ran = (
        v for run in theirs if run.was_healthy for v in filter(None, (run.version, *run.versions))
    )
    if any(map(version.matches, ran)):
        return False
    # What it had before the records begin may have run there, unless it is ahead of them all.
    if ours.is_first or ours.began < min(run.began for run in theirs):
        others = [_numbers(v.tag) for run in theirs for v in run.versions]
        return all(others) and _numbers(version.tag) > max(others)
    return True


def _numbers(tag: str) -> tuple[int, ...]:
    """Empty unless it starts as a semantic version does."""
    found = re.match(r"v?(\d+(?:\.\d+)+)", tag)
    return tuple(map(int, found[1].split("."))) if found else ()
