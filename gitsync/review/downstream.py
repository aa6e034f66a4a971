"""Finds the stacks that a change reaches through outputs, live objects or `depends_on`."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Sequence

from gitsync.commands.planning import PlanPreviews, Preview
from gitsync.discovery.desired import DesiredStack, DesiredState, matches
from gitsync.model.change import Action, Cause
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import some_of
from gitsync.model.resource import Ref
from gitsync.system.tasks import for_each

_RENDERS_AT_ONCE = 8


async def reads_of(
    planning: PlanPreviews, desired_state: DesiredState
) -> tuple[dict[str, set[str]], dict[str, Collection[Ref]]]:
    """By stack: the stacks whose outputs it uses, and the live objects that it reads."""
    outputs, objects = {}, {}

    async def render(desired: DesiredStack) -> None:
        with contextlib.suppress(GitsyncError):  # Its own status says why.
            objects[desired.stack.name] = await planning.objects_read(desired)
            outputs[desired.stack.name] = set(await planning.outputs_read(desired))

    await for_each(desired_state.stacks.values(), render, at_once=_RENDERS_AT_ONCE)
    return dict(sorted(outputs.items())), dict(sorted(objects.items()))


def readers_of(stacks: set[str], outputs_read: dict[str, set[str]]) -> set[str]:
    """The stacks that use these ones' outputs, however indirectly."""
    direct = defaultdict(list)
    for reader, suppliers in outputs_read.items():
        for supplier in suppliers:
            direct[supplier].append(reader)
    readers, unvisited = set[str](), list(stacks)
    while unvisited:
        found = set(direct[unvisited.pop()]) - readers
        readers |= found
        unvisited += found
    return readers


def consequences(
    after: DesiredState, previews: Sequence[Preview], objects_read: dict[str, Collection[Ref]]
) -> dict[str, list[str]]:
    """Notes for the stacks that these plans reach by another way than git or outputs."""
    # By group, kind, namespace and name. A list is read with an empty name.
    writes = defaultdict(list)
    for preview in previews:
        for change in preview.plan.changes if preview.plan else ():
            if change.cause is not Cause.DRIFT and change.action is not Action.RUN:
                ref = change.ref
                for place in {(ref.namespace, ref.name), (ref.namespace, ""), (None, "")}:
                    writes[ref.group, ref.kind, *place].append((preview.status.name, change))
    removed = [p.status.name for p in previews if after.stacks[p.status.name].is_leaving]
    notes = defaultdict(list)
    for name, desired in after.stacks.items():
        settings = desired.stack.settings
        written = {
            str(change.ref)
            for ref in objects_read.get(name, ())
            for writer, change in writes.get(
                (ref.group, ref.kind, ref.namespace or None, ref.name), ()
            )
            if writer != name and change.target in settings.target
        }
        if written:
            notes[name].append(
                f"it reads {some_of(sorted(written))} from the cluster, which this pull request "
                "changes. What follows from new values is known only after the merge"
            )
        for pattern in settings.depends_on if removed and not desired.is_leaving else ():
            if any(matches(other, pattern) for other in removed) and not any(
                matches(other, pattern) for other, d in after.stacks.items() if not d.is_leaving
            ):
                notes[name].append(
                    f"it depends on {pattern}, which this pull request removes, "
                    "and will fail until its `depends_on` is changed"
                )
    return notes
