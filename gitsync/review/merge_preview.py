"""Plans a commit as if it were on its branch, for just the stacks that it affects."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from gitsync.commands.planning import Preview
from gitsync.discovery.desired import DesiredState
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import PullRequest, QueuedMerge
from gitsync.model.provider import Access
from gitsync.model.snapshot import Snapshot, is_documentation
from gitsync.review.context import ForgeContext
from gitsync.review.downstream import consequences, readers_of, reads_of
from gitsync.review.merge_impact import Base, MergeImpact, MergeImpacts
from gitsync.review.records import PlanBasis
from gitsync.review.report import Report, StackReport
from gitsync.review.shown import ShownPlan, shown_of
from gitsync.source.branches import Conflict
from gitsync.system.slots import Slots

_AT_ONCE = 4


@dataclass(frozen=True)
class MergePreview:
    report: Report
    basis: PlanBasis
    shown: dict[str, ShownPlan] = field(default_factory=dict)
    is_in_base: bool = False  # Merging it would change no file.


class MergePreviews:
    def __init__(self, context: ForgeContext) -> None:
        self.impacts = MergeImpacts(context)
        self._context = context
        self._facade = context.facade
        self._planning = context.facade.planning
        config = context.facade.config
        roots = (settings for settings in config.stacks.values() if settings.stacks_from)
        # The repr of a stack's settings leaves these out.
        of_children = [repr(vars(root)) + repr(root.grants and vars(root.grants)) for root in roots]
        self._settings = context.digest("".join([repr(config), *of_children]))
        # By trust and step: neither strangers nor slow targets may delay a quick answer.
        self._slots: dict[tuple[bool, str], Slots] = defaultdict(lambda: Slots(_AT_ONCE))

    def is_current(self, basis: PlanBasis) -> bool:
        """Whether nothing that the agent knows of has changed under a plan."""
        return (
            basis.settings == self._settings
            and not self.has_base_moved(basis)
            and all(self.fingerprint(name) == then for name, then in basis.stacks.items())
        )

    def has_base_moved(self, basis: PlanBasis) -> bool:
        if not basis.refs:
            return False
        tip = self.impacts.tip(basis.refs)
        return isinstance(tip, GitsyncError) or tip.revision != basis.base

    def fingerprint(self, stack: str) -> str:
        """Changes when a plan of the stack may: a commit is applied, or drift comes or goes."""
        view, status = self._facade.stacks.view(stack), self._facade.stacks.last_status(stack)
        steering = [bool(status.pause), bool(status.rollback)]
        applied = [view.digest, view.applied_digest, repr(sorted(status.outputs.items()))]
        return self._context.digest([applied, view.outcome.state, view.outcome.digest, steering])

    async def of_pull_request(
        self, pull: PullRequest | QueuedMerge, base: Base | None, *, is_live: bool
    ) -> MergePreview:
        basis = PlanBasis(head=pull.head, branch=pull.base_branch, settings=self._settings)
        report = Report(commit=pull.head, is_live=is_live)
        if base is None:
            return MergePreview(report, basis)
        basis.refs, basis.base = base.refs, base.snapshot.revision
        # What a stack that does not render would read is known only once it does.
        self._note_stacks(basis, filter(self.impacts.is_unrendered, self._context.stacks))
        async with self._slots[is_live, "merge"].hold():
            try:
                merged = await self._merged(pull, base, is_live)
            except TemporaryError:
                raise
            except GitsyncError as error:
                places = error.places if isinstance(error, Conflict) else []
                lines = [f"{place}: {error.cause}" for place in places] or [error.cause]
                report.failure = "\n".join([*lines, error.remedy])
                return MergePreview(report, basis)
            if merged.find("") == base.snapshot.find(""):
                return MergePreview(report, basis, is_in_base=True)
            impact = await self.impacts.of_change(
                base,
                merged,
                on_hanging=lambda name: self._note_stacks(basis, [name]),
                is_strangers=not is_live,
            )
        preview = MergePreview(report, basis)
        if impact.affected:
            try:
                async with self._slots[is_live, "plan"].hold():
                    await (self._plan_live if is_live else self._validate)(impact, preview)
            finally:
                self._planning.forget_unmerged(impact.after)
        return preview

    async def _validate(self, impact: MergeImpact, result: MergePreview) -> None:
        """A `Stack` document could point at any granted repository, and learn its file names."""
        stacks, repository = impact.after.stacks, self._context.repository
        names = [n for n in impact.affected if stacks[n].stack.repository == repository]
        for preview in await self._planning.preview(impact.after, names, Access.OFFLINE):
            if report := await self._report(impact, preview, Access.OFFLINE):
                result.report.stacks.append(report)

    async def _plan_live(self, impact: MergeImpact, result: MergePreview) -> None:
        """Plans the affected stacks, and then those that use what they produce."""
        after, affected = impact.after, impact.affected
        outputs_read, objects_read = await reads_of(self._planning, after)
        readers = readers_of(impact.edited, outputs_read)
        names = sorted({*affected, *readers})
        suppliers = [supplier for name in names for supplier in outputs_read.get(name, ())]
        self._note_stacks(result.basis, [*names, *suppliers])
        previews = await self._planning.preview(after, names)
        notes = consequences(after, previews, objects_read)
        others = sorted(notes.keys() - set(names))
        self._note_stacks(result.basis, others)
        previews += await self._planning.preview(after, others)
        for preview in previews:
            name, plan = preview.status.name, preview.plan
            if not (name in affected or name in notes or plan is None or plan.changes):
                continue
            is_reader = name in readers or name in notes
            report = await self._report(impact, preview, Access.PREVIEW, is_reader=is_reader)
            if report is None:
                continue
            report.notes += notes.get(name, [])
            result.report.stacks.append(report)
            if plan:
                stack = after.stacks[name].stack
                result.shown[name] = await shown_of(self._context, stack, plan, preview.rendered)
            elif report.failure and preview.rendered is None:
                await self._planning.forget_failed_render(after.stacks[name])

    async def _report(
        self, impact: MergeImpact, preview: Preview, access: Access, *, is_reader: bool = False
    ) -> StackReport | None:
        """A failure that the base has too is not the change's, if the stack itself is the same."""

        def report_of(preview: Preview, desired_state: DesiredState) -> StackReport:
            if access is Access.OFFLINE:
                return StackReport.of_validation(preview, desired_state)
            return StackReport.of(preview, self._facade, desired_state, is_merged=False)

        name, report = preview.status.name, report_of(preview, impact.after)
        if not (report.failure and await self._is_same(impact, preview, access)):
            return report
        if not (is_reader or name in impact.rejudged):
            return None
        [on_base] = await self._planning.preview(impact.before, [name], access)
        if report_of(on_base, impact.before).failure != report.failure:
            return report
        note = f"not planned, as it fails on the base branch too: {report.failure}"
        return StackReport(name=name, notes=[note])

    async def _is_same(self, impact: MergeImpact, preview: Preview, access: Access) -> bool:
        """Whether the stack declares the same with the change as without it."""
        name = preview.status.name
        old, new = impact.before.stacks.get(name), impact.after.stacks[name]
        if name not in impact.edited:
            return True
        if not old or old.stack != new.stack or old.missing or new.missing:
            return False
        try:
            rendered = await self._planning.render(old, access)
            return preview.rendered is not None and preview.rendered.digest == rendered.digest
        except GitsyncError:
            if preview.rendered or old.stack.settings.render == "verbatim" or not old.snapshot:
                return False
        # It renders with neither commit, so only the names of the changed files can tell.
        read = [""]
        with contextlib.suppress(GitsyncError):
            read = await self._planning.paths_read(old.stack, old.snapshot)
        paths = await self._context.branches.differences(impact.base, impact.commit, read)
        return all(map(is_documentation, paths))

    def _note_stacks(self, basis: PlanBasis, names: Iterable[str]) -> None:
        """Before they are planned, so that a change meanwhile makes the plan stale."""
        basis.stacks = {name: self.fingerprint(name) for name in names} | basis.stacks

    async def _merged(self, pull: PullRequest | QueuedMerge, base: Base, is_live: bool) -> Snapshot:
        branches, mirror = self._context.branches, self._context.mirror
        await branches.fetch_head(pull.head, pull.head_ref, pull.head_url)
        commit = await branches.merge(base.snapshot.revision, pull.head)
        if is_live:
            return await mirror.snapshot(commit)
        return await mirror.untrusted_snapshot(commit, base.snapshot.revision)
