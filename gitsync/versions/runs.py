"""Updates a stack's record of the versions that it has run, and of their soak. It does no I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gitsync.model.updates import Version
from gitsync.model.versions import Artifact, VersionRun

_RUNS_KEPT = 30  # For each image or chart, and as many again that were rolled back.


@dataclass(frozen=True)
class Reading:
    """What one pass saw of a stack's health."""

    at: float
    obstacle: str = ""  # Why it does not count as healthy.
    has_failed: bool = False  # Then the soak starts over. Any other obstacle only stops its clock.
    healthy_seconds: float = 0.0  # Since the reading before, if that was healthy too.
    checks: tuple[str, ...] = ()
    has_unreported: bool = False
    has_seen_pod: bool | None = None


def run_in_force(runs: Sequence[VersionRun], artifact: Artifact) -> VersionRun | None:
    return next((run for run in runs if run.artifact == artifact and not run.ended), None)


def rolled_back(runs: Sequence[VersionRun], artifact: Artifact) -> set[Version]:
    ours = [run for run in runs if run.artifact == artifact]
    undone = {version for run in ours if run.is_rolled_back for version in run.versions}
    return undone - {version for run in ours if not run.ended for version in run.versions}


def succeeded_by(
    runs: Sequence[VersionRun], new: VersionRun, *, is_rollback: bool
) -> list[VersionRun]:
    """One artifact's runs, once another version is in force.

    Going back to an earlier version undoes all since, whether by a rollback or by a commit. Going
    on to one that was undone, as after `resume`, undoes nothing.
    """
    again = next((run for run in runs if run.versions == new.versions), None)
    undone_from = len(runs) - 1 if is_rollback else len(runs)
    if again and not again.is_rolled_back:
        undone_from = runs.index(again)
    earlier = [
        replace(ended(run, new.began), is_rolled_back=run.is_rolled_back or index >= undone_from)
        for index, run in enumerate(runs)
        if run is not again
    ]
    kept = [
        run
        for is_rolled_back in (False, True)
        for run in [r for r in earlier if r.is_rolled_back == is_rolled_back][-_RUNS_KEPT:]
    ]
    new = replace(new, is_first=not runs, was_healthy=bool(again and again.was_healthy))
    return [*(run for run in earlier if run in kept), new]


def ended(run: VersionRun, at: float) -> VersionRun:
    return run if run.ended else replace(run, ended=at, obstacle="", in_git=(), render="")


def with_reading(run: VersionRun, reading: Reading, soak: float | None) -> VersionRun:
    """The run after one more health reading.

    `soak` is the longest that any update asks of the stack. The count stops there, so that a
    healthy stack's state need not be stored again.
    """
    run = replace(run, was_healthy=run.was_healthy or not reading.obstacle)
    if soak is None or reading.has_failed:
        obstacle = "" if soak is None else reading.obstacle
        return replace(run, healthy_since=None, healthy_for=0.0, checks=(), obstacle=obstacle)
    if reading.obstacle:
        return replace(run, obstacle=reading.obstacle)
    looks = [seen for seen in (run.has_seen_pod, reading.has_seen_pod) if seen is not None]
    is_going_on = run.healthy_since is not None and not run.obstacle and run.healthy_for < soak
    return replace(
        run,
        obstacle="",
        healthy_since=run.healthy_since or reading.at,
        healthy_for=run.healthy_for + (reading.healthy_seconds if is_going_on else 0.0),
        checks=reading.checks,
        has_unreported=reading.has_unreported,
        has_seen_pod=max(looks, default=None),
    )
