"""Makes the commit that would turn a stack's drift into the truth, and proves that it does."""

import asyncio
from dataclasses import dataclass, field

from gitsync.discovery.desired import DesiredStack
from gitsync.model.change import Change
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import Plan, Ruling, TargetKey, some_of, target_key_of
from gitsync.model.resource import Rendered, Resource
from gitsync.model.status import ChangeReport
from gitsync.review.context import ForgeContext
from gitsync.review.diffs import diff_lines
from gitsync.review.markdown import MarkdownBuilder
from gitsync.review.merge_impact import Base, MergeImpacts
from gitsync.review.write_back import DriftEdits


@dataclass
class DriftCommit:
    proposed: list[Change]
    refused: list[tuple[Change, str]] = field(default_factory=list)
    commit: str | None = None
    files: dict[str, bytes] = field(default_factory=dict)

    def refuse(self, reasons: dict[TargetKey, str]) -> None:
        self.refused += [
            (c, reasons[target_key_of(c)]) for c in self.proposed if target_key_of(c) in reasons
        ]
        self.proposed = [change for change in self.proposed if target_key_of(change) not in reasons]


def title_of(stack: str) -> str:
    """The pull request's title. It is kept plain, as some forges act on `#1` and `@name` in one."""
    plain = "".join(c if c.isalnum() or c in "/._-" else "_" for c in stack)
    return f"Keep the live changes to {plain}"


async def make_drift_commit(
    context: ForgeContext,
    impacts: MergeImpacts,
    base: Base,
    desired: DesiredStack,
    plan: Plan,
    rendered: Rendered,
) -> DriftCommit:
    declared = await context.facade.planning.declarations(desired.stack, rendered)
    resources = {target_key: declaration.resource for target_key, declaration in declared.items()}
    result = DriftCommit(list(plan.withheld))
    while True:
        draft = DriftEdits(base.snapshot, desired.stack.settings.path, {})
        result.refuse(await asyncio.to_thread(_write, draft, result.proposed, resources))
        if not result.proposed:
            return result
        message = f"{title_of(plan.stack)}\n\nThese values were changed on the target.\n"
        commit = await context.branches.commit(base.snapshot.revision, draft.files, message)
        if not (
            side_effects := await _side_effects(
                context, impacts, base, commit, plan, result.proposed
            )
        ):
            result.commit, result.files = commit, draft.files
            return result
        result.refuse(side_effects)


def describe(context: ForgeContext, stack: str, result: DriftCommit) -> str:
    page = MarkdownBuilder(context.forge.description_limit, html=context.forge.renders_html)
    page.add(f"The target of {page.code(stack)} no longer matches git.")
    page.add(
        "- **Merge** to keep the live values.",
        "- **Close** to revert the target to git, for all that is listed here.",
    )
    if result.refused:
        lines = [f"- {page.code(str(c.ref))}: {page.code(why)}" for c, why in result.refused]
        page.add("Also drifted, but not written back:", "", *page.some(lines, 10, "- "))
    page.fenced(diff_lines(map(_towards_live, result.proposed)), "diff")
    return page.text(*["✂️ **Cut to fit.** `gitsync status` shows the rest."] * page.is_cut)


def _towards_live(change: Change) -> ChangeReport:
    report = ChangeReport.of(change)
    fields = [
        f.model_copy(update={"before": f.after, "after": f.before, "by": None})
        for f in report.fields
    ]
    authors = sorted({f.by for f in report.fields if f.by})
    note = f"changed by {some_of(authors)}" if authors else None
    return report.model_copy(update={"fields": fields, "note": note})


def _write(
    draft: DriftEdits, changes: list[Change], resources: dict[TargetKey, Resource]
) -> dict[TargetKey, str]:
    reasons = {}
    for change in changes:
        try:
            if (resource := resources.get(target_key_of(change))) is None:
                raise GitsyncError("git does not declare it")
            draft.write_back(change, resource, [other.ref for other in resources.values()])
        except TemporaryError:
            raise
        except GitsyncError as error:
            reasons[target_key_of(change)] = str(error)
    return reasons


async def _side_effects(
    context: ForgeContext,
    impacts: MergeImpacts,
    base: Base,
    commit: str,
    old: Plan,
    proposed: list[Change],
) -> dict[TargetKey, str]:
    """Plans the commit, and says which edits must be dropped.

    Merging it must change neither these resources nor any other.
    """
    target_keys = set(map(target_key_of, proposed))
    impact = await impacts.of_change(base, await context.mirror.snapshot(commit))
    names = list(dict.fromkeys([old.stack, *impact.affected]))
    ours, *others = await context.facade.planning.preview(impact.after, names)
    if ours.plan is None or ours.plan.reasons(Ruling.DENY):
        return dict.fromkeys(target_keys, f"the edit would fail: {ours.status.message}")
    if touched := [p.status.name for p in others if p.plan is None or p.plan.changes]:
        return dict.fromkeys(target_keys, f"its source is shared with {some_of(touched)}")
    left = [c for c in (*ours.plan.changes, *ours.plan.withheld) if target_key_of(c) in target_keys]
    if not left and ours.plan.changes:
        return dict.fromkeys(target_keys, f"the edit would also change {ours.plan.changes[0].ref}")
    return {target_key_of(change): _overridden(change) for change in left}


def _overridden(change: Change) -> str:
    paths = some_of((field_change.path for field_change in change.fields), 3)
    return f"editing its source does not give the live {paths or 'value'}"
