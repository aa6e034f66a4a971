"""Planning: one function for validation, previews and passes. It writes and locks nothing."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.config.schema import Stack
from gitsync.discovery.desired import DesiredStack, DesiredState, matches
from gitsync.discovery.renders import RenderCache
from gitsync.model.change import Action, Cause, Change
from gitsync.model.cluster import Inspectable
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.plan import Plan, TargetKey, is_plain_repair, some_of, target_key_of
from gitsync.model.provider import Access, Scope
from gitsync.model.resource import Origin, Ref, Rendered, Resource
from gitsync.model.snapshot import WORKING_TREE
from gitsync.model.state import (
    HelmEvent,
    Rollout,
    StackState,
)
from gitsync.plan.annotations import Phase
from gitsync.plan.branch_changes import changed_hooks, presume_owned, take_unverifiable_deletions
from gitsync.plan.claims import ClaimsCache
from gitsync.plan.declarations import Declarations
from gitsync.plan.declared import Declaration, Declared, Uninstall
from gitsync.plan.environments import without_losses_of_environments
from gitsync.plan.former_secrets import FormerSecrets, without_possible_secrets
from gitsync.plan.helm_releases import HelmReleases, release_in_words
from gitsync.plan.late_values import LateValues
from gitsync.plan.ownership import InventoryDiff, Ownership
from gitsync.plan.possible_moves import taken_elsewhere
from gitsync.plan.request import PlanRequest as PlanRequest
from gitsync.plan.steps import PlannedStep, StepPlanner
from gitsync.plan.targets import Targets
from gitsync.plan.uninstalls import Uninstalls
from gitsync.render.expressions import Expressions
from gitsync.store.stacks import Stacks

_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Schedule:
    """A plan, with the steps that carry it out."""

    request: PlanRequest
    plan: Plan
    declaration: Declaration
    inventory_diff: InventoryDiff
    rollout: Rollout | None
    steps: Sequence[PlannedStep]
    is_only_hooks: bool = False  # It runs hooks for failure, or deletes those that are spent.
    helm_releases: HelmReleases = field(default_factory=lambda: HelmReleases({}, ()))
    uninstalls: Sequence[Uninstall] = ()
    # The releases that stay remembered though the render lacks them. None: all of them.
    pending_releases: Collection[str] | None = None
    changes_delete_hooks: bool = False

    @property
    def wake_on(self) -> frozenset[str]:
        """The stacks whose next step may change the plan or its verdicts."""
        by_verdicts = (verdict.wake_on for verdict in self.plan.verdicts)
        return frozenset(self.inventory_diff.wake_on.union(*by_verdicts))


@dataclass(frozen=True)
class Planner:
    targets: Targets
    renders: RenderCache
    declarations: Declarations
    claims_cache: ClaimsCache
    expressions: Expressions
    store: Stacks
    watched: list[str] = field(default_factory=list)  # The patterns of a `gitsync watch`.
    former_secrets: FormerSecrets = field(default_factory=FormerSecrets)

    def is_left_alone(self, name: str) -> bool:
        """Uncommitted work takes nothing from a stack that was not named."""
        return bool(self.watched) and not any(matches(name, pattern) for pattern in self.watched)

    async def render(
        self,
        desired: DesiredStack,
        state: StackState,
        access: Access,
        *,
        owns_any: bool = False,
        desired_state: DesiredState | None = None,
    ) -> Rendered:
        """Only a stack that has had something can be empty: a new one's path is likely wrong.

        With `desired_state`, it is rendered as if the deletions that git asks for were made.
        """
        leaving = (
            partial(self._leaving, desired_state, desired.stack, access) if desired_state else None
        )
        rendered = await self.renders.get(desired, access, leaving)
        is_same_input = rendered.inputs == state.applied.inputs
        for name, awaited in rendered.awaited_values.items() if is_same_input else ():
            if name not in state.applied.awaiting_values:  # The revision in force stays, with it.
                cause = f"{awaited} is gone, and the release {name} reads it"
                raise TemporaryError(cause, remedy="Check what makes it.")
        if (
            rendered.resources
            or rendered.helm_releases
            or rendered.stacks
            or rendered.checks
            or rendered.tool_documents
            or rendered.left_alone
            or desired.stack.child  # Its folder is there, and the other tool takes an empty one.
            or state.applied.digest
            or owns_any
            or (
                desired.stack.settings.mode == "observe"
                and state.tip.digest
                and not desired.missing
            )
        ):
            return rendered
        path = desired.stack.settings.path or "."
        if desired.missing:
            where = f"{desired.stack.repository} at {(desired.revision or '')[:12]}"
            cause = f"{where} has no folder that matches {path}"
            remedy = "Check the stack's `path`, and push the folder."
            if desired.revision == WORKING_TREE:
                remedy = "Give --dir the checkout's root, and check the stack's `path`."
            if desired.snapshot and (entry := desired.snapshot.find(path)) and not entry.is_folder:
                remedy = "That is a file. Give its folder as the stack's `path`."
            raise GitsyncError(cause, remedy=remedy)
        raise GitsyncError(
            "it has no resources", where=path, remedy="Commit manifests to it, or `exclude` it."
        )

    async def plan(self, request: PlanRequest) -> Schedule:
        """No gate has seen it yet: what is shown or applied comes from `Gatekeeper.plan`."""
        stack, offline = request.stack, request.access is Access.OFFLINE
        declaration = await self.declarations.get(
            stack, request.rendered, request.access, request.upstream
        )
        places = {} if offline else await self.targets.locate(stack.settings.target)
        inventory_diff = InventoryDiff.of(() if offline else request.rows, places)
        if request.former:
            clusters = [
                target for target in places if isinstance(self.targets[target], Inspectable)
            ]
            presume_owned(request, declaration, inventory_diff, places, clusters)
        rollout = _rollout(request, inventory_diff)
        ownership = Ownership(
            stack,
            request.ownership_state,
            request.access,
            places,
            self.targets,
            self.claims_cache,
            self.store,
            request.is_stuck,
            request.is_paused,
            self.is_left_alone,
            request.is_stateless,
        )
        if request.is_repair:
            declaration = await self._to_repair(request, declaration, inventory_diff, places)
        else:
            await ownership.settle_arrivals(declaration, inventory_diff)
            # What a release would make is not known while it waits, so nothing may go.
            if not request.rendered.awaited_values:
                await ownership.settle_departures(
                    declaration, inventory_diff, request.rendered.left_alone
                )
        if rollout and len(inventory_diff.incoming) * 2 > len(declaration.lasting):
            rollout = replace(rollout, is_first=False)  # A renamed stack is installed already.
        former = request.state.applied.helm_releases
        releases = HelmReleases.of(request.rendered, declaration, self.renders.digest_of)
        releases = releases.with_hooks_of(former) if request.is_repair else releases
        if rollout and rollout is not request.state.applied.rollouts.get(request.rendered.digest):
            events = releases.events(declaration, inventory_diff, former)
            waiting = dict.fromkeys(request.rendered.awaited_values, HelmEvent.NONE)
            rollout = replace(rollout, helm_events=waiting | events)
            if not request.is_rollback:
                unfinished = {} if inventory_diff.orphans else request.state.applied.rollouts
                rollout = releases.with_runs(rollout, declaration, unfinished.values())
        other_hooks = releases.with_other_hooks(request.rendered, former)
        inventory_diff.notes += [
            f"it changes the delete hooks of {release_in_words(name)}" for name in other_hooks
        ]
        unverified = take_unverifiable_deletions(inventory_diff)
        steps = [] if offline else await self._steps(request, declaration, inventory_diff, rollout)
        if request.is_repair and (moved := await self._moved(request, inventory_diff, steps)):
            gone = {declared for key, declared in declaration.by_key.items() if key in moved}
            declaration = _without(declaration, gone)
            steps = await self._steps(request, declaration, inventory_diff, rollout)
        if rollout and not request.has_begun and _have_hooks_run(request, declaration, steps):
            events = dict.fromkeys(rollout.helm_events, HelmEvent.NONE)
            rollout = replace(rollout, only_deletes=True, helm_events=events, helm_runs={})
            steps = await self._steps(request, declaration, inventory_diff, rollout)
        uninstalls = Uninstalls(
            *(request, declaration, inventory_diff, list(places.values())),
            *(self.targets, self.declarations, self.claims_cache, self.store),
        )
        may_delete = not (offline or request.is_repair or request.rendered.awaited_values)
        if may_delete:
            await uninstalls.find(steps)
        if uninstalls.due:
            rollout = rollout or Rollout(only_deletes=True)
            steps = await self._steps(request, declaration, inventory_diff, rollout, uninstalls.due)
        plan = _plan(request, declaration, inventory_diff, places, steps, unverified)
        self.former_secrets.note(request, declaration, (*plan.changes, *plan.withheld))
        has_digest = plan.changes or plan.withheld or inventory_diff.orphans
        plan = replace(
            plan,
            digest=self.digest(plan) if has_digest else None,
            outputs_read=self._outputs_read(request, declaration),
        )
        return Schedule(
            *(request, plan, declaration, inventory_diff, rollout, steps),
            helm_releases=releases,
            uninstalls=uninstalls.due,
            pending_releases=uninstalls.pending if may_delete else None,
            changes_delete_hooks=bool(other_hooks),
        )

    async def _steps(
        self,
        request: PlanRequest,
        declaration: Declaration,
        inventory_diff: InventoryDiff,
        rollout: Rollout | None,
        uninstalls: Sequence[Uninstall] = (),
    ) -> list[PlannedStep]:
        step_planner = self._step_planner(request, inventory_diff, rollout)
        step_planner.hooks = declaration.upgrade_hooks if inventory_diff.remove else ()
        stages = step_planner.stages(declaration)
        if request.rendered.awaited_values:  # The stack's own last hooks are for all of it.
            stages = [s for s in stages if s.phase is not Phase.AFTER or s.helm_phase is not None]
        steps = await step_planner.plan(stages, uninstalls)
        for step in steps:
            step.changes = without_possible_secrets(step.changes, request, declaration)
            if not request.stack.pull_request and any(change.takes for change in step.changes):
                place = await self.targets[step.stage.target].locate()
                step.changes = [
                    await without_losses_of_environments(change, place, self.store)
                    for change in step.changes
                ]
        return steps

    async def plan_hooks(
        self,
        request: PlanRequest,
        declaration: Declaration,
        inventory_diff: InventoryDiff,
        failed: Rollout | None,
    ) -> Schedule:
        """Plans the hooks for a rollout that has `failed`, or else the deletion of spent hooks."""
        step_planner = replace(self._step_planner(request, inventory_diff, failed), is_cleanup=True)
        stages = step_planner.stages(declaration, failed=True) if failed else []
        steps = await step_planner.plan(stages)
        places = await self.targets.locate(request.stack.settings.target)
        changes = tuple(change for step in steps for change in step.changes)
        plan = Plan(request.stack.name, request.revision, request.rendered.digest, places, changes)
        return Schedule(request, plan, declaration, inventory_diff, None, steps, is_only_hooks=True)

    def late_values(self, request: PlanRequest, inventory_diff: InventoryDiff) -> LateValues:
        variables = request.rendered.variables
        return LateValues(
            self.targets,
            self.expressions,
            request.scope,
            variables,
            inventory_diff,
            request.outputs,
        )

    def _step_planner(
        self, request: PlanRequest, inventory_diff: InventoryDiff, rollout: Rollout | None
    ) -> StepPlanner:
        rendered, state = request.rendered, request.state
        is_upstream = request.is_new and rendered.inputs == state.applied.inputs
        planner = StepPlanner(
            targets=self.targets,
            late=self.late_values(request, inventory_diff),
            digest_of=self.renders.digest_of,
            scope=request.scope,
            inventory_diff=inventory_diff,
            access=request.access,
            fresh_since=request.fresh_since,
            rollout=rollout,
            has_arrivals=inventory_diff.has_arrivals,
            cause_of_new=Cause.UPSTREAM if is_upstream else Cause.COMMIT,
            withhold=request.withhold,
            runs_hooks=not request.is_rollback,
            observes=request.observes,
            has_run_before=request.is_rollback and request.was_healthy,
            former_secrets=self.former_secrets.of(request),
        )
        planner.assume(request.upstream)
        return planner

    async def _leaving(
        self, desired_state: DesiredState, stack: Stack, access: Access, refs: set[Ref]
    ) -> frozenset[Ref]:
        """Those of a cluster's objects that their owner no longer declares, and will delete.

        A pass counts only its own stack's: another's deletion may be held, or never approved.
        """
        target = next(t for t in stack.settings.target if isinstance(self.targets[t], Inspectable))
        place = await self.targets[target].locate()
        bodies = (
            {
                "apiVersion": ref.api_version,
                "kind": ref.kind,
                "metadata": {"name": ref.name, "namespace": ref.namespace},
            }
            for ref in refs
        )
        resources = [Resource(body, Origin(stack.settings.path)) for body in bodies]
        identities = await self.targets[target].identify(resources, Scope(""), access)
        keys = {identity.key: ref for identity, ref in zip(identities, refs, strict=True)}
        leaving = set()
        for (_, key), row in (await self.store.owners({(place, key) for key in keys})).items():
            owner = desired_state.stacks.get(row.stack)
            if not owner or row.protected or (access is Access.APPLY and row.stack != stack.name):
                continue
            claims = await self.claims_cache.claims(desired_state, target, access)
            may_be_moving = any(name != stack.name for name in claims.unknown)
            is_declared = key in claims.declaring
            if owner.stack.settings.prune and not (is_declared or may_be_moving):
                leaving.add(keys[key])
        return frozenset(leaving)

    async def _to_repair(
        self,
        request: PlanRequest,
        declaration: Declaration,
        inventory_diff: InventoryDiff,
        places: Mapping[str, str],
    ) -> Declaration:
        """Only what was asked for, and nothing that has moved to another stack since."""
        if request.only is not None:
            gone = {d for key, d in declaration.by_key.items() if key not in request.only}
        else:
            unowned = {
                (places[declared.target], declared.key): declared
                for declared in declaration.by_key.values()
                if declared.target_key not in inventory_diff.owned and not declared.implied
            }
            for target in {declared.target for declared in unowned.values()}:
                await self.targets.same_place(target)  # So that the store knows its other name.
            gone = {unowned[key] for key in await self.store.owners(unowned)} if unowned else set()
        return _without(declaration, gone)

    async def _moved(
        self, request: PlanRequest, inventory_diff: InventoryDiff, steps: Sequence[PlannedStep]
    ) -> set[TargetKey]:
        """What looks like drift, and is another stack's work through a target of its own."""
        changed = {target_key_of(change) for step in steps for change in step.changes}
        rows = {key: inventory_diff.owned[key] for key in changed & inventory_diff.owned.keys()}
        return await taken_elsewhere(self.targets, self.store, request.stack.name, rows)

    def _outputs_read(self, request: PlanRequest, declaration: Declaration) -> dict[TargetKey, str]:
        digests = {
            stack: self.renders.digest_of({name: output.value for name, output in outputs.items()})
            for stack, outputs in request.outputs.items()
        }
        return {
            target_key: " ".join(digests.get(stack, "") for stack in declared.stacks_read)
            for target_key, declared in declaration.by_key.items()
            if declared.stacks_read
        }

    def digest(self, plan: Plan) -> str:
        """Plain repairs go ahead during a hold, so they would only make its digest restless."""
        everything = (*plan.changes, *plan.withheld)
        material = sorted(
            (
                [
                    *target_key_of(change),
                    change.action,
                    change.instance,
                    (wait := plan.waiting.get(target_key_of(change))) and wait.is_move,
                    sorted(casualty.key for casualty in change.takes),
                    sorted(
                        [f.path, self.renders.digest_of([f.before, f.after])] for f in change.fields
                    ),
                ]
                for change in [c for c in plan.changes if not is_plain_repair(c)] or everything
            ),
            key=str,
        )
        digest = self.renders.digest_of([plan.stack, plan.render_digest, plan.places, material])
        return digest[:_DIGEST_LENGTH]


def _without(declaration: Declaration, gone: Collection[Declared]) -> Declaration:
    stages = tuple(
        replace(
            stage, members=tuple(declared for declared in stage.members if declared not in gone)
        )
        for stage in declaration.stages
    )
    by_key = {
        target_key: declared
        for target_key, declared in declaration.by_key.items()
        if declared not in gone
    }
    return replace(declaration, by_key=by_key, stages=stages)


def _rollout(request: PlanRequest, inventory_diff: InventoryDiff) -> Rollout | None:
    if request.only is not None:
        return None
    digest, state = request.rendered.digest, request.state
    if digest in state.applied.rollouts and not inventory_diff.orphans:
        return state.applied.rollouts[digest]
    is_new = digest != state.applied.digest or (inventory_diff.orphans and not request.is_repair)
    is_first = bool(inventory_diff.orphans) or all(row.hook for row in request.rows)
    return Rollout(is_first=is_first) if is_new else None


def _have_hooks_run(
    request: PlanRequest, declaration: Declaration, steps: Sequence[PlannedStep]
) -> bool:
    """Whether the plan has hooks, though someone else has applied all of this revision.

    That is Argo CD or Flux before a handover, or the agent for a plan that has no state.
    """
    changes = [change for step in steps for change in step.changes]
    lasting = [change for change in changes if change.action is not Action.RUN]
    if len(lasting) == len(changes) or not all(change.only_adopts for change in lasting):
        return False
    if request.is_stateless and changed_hooks(request, declaration):
        return False
    is_agents = request.is_stateless and not lasting and any(not row.hook for row in request.rows)
    return is_agents or any(change.is_from_other_tool for change in lasting)


def _failure_hooks(request: PlanRequest, declaration: Declaration) -> list[Change]:
    """They are no step of the plan, but where commits need approval, so do they."""
    if request.stack.settings.approval == "none" or not request.is_new or request.is_rollback:
        return []
    return [
        Change(
            declared.key,
            declared.ref,
            Action.RUN,
            note="only if this revision fails",
            target=declared.target,
        )
        for stage in declaration.stages
        if stage.phase is Phase.FAILED
        for declared in stage.members
    ]


def _plan(
    request: PlanRequest,
    declaration: Declaration,
    inventory_diff: InventoryDiff,
    places: Mapping[str, str],
    steps: Sequence[PlannedStep],
    unverified: Sequence[Change],
) -> Plan:
    everything = [change for step in steps for change in step.changes]
    everything += [*unverified, *_failure_hooks(request, declaration)]
    changes = tuple(change for change in everything if not request.withhold(change))
    changing = set(map(target_key_of, changes))
    waits = {target_key_of(c): inventory_diff.waiting.get((c.target, c.subject)) for c in changes}
    parts = sum(step.step.size - 1 for step in steps if step.step.size)
    owned = sum(row.record.confirmed and not row.generated for row in inventory_diff.owned.values())
    notes = [*inventory_diff.notes, *(note for step in steps for note in step.step.notes)]
    notes += request.rendered.notes
    awaited = tuple(
        f"{values}, which the release {name} reads"
        for name, values in request.rendered.awaited_values.items()
    )
    if awaited:
        notes.append(f"the rest, and any deletion, is planned once there is {some_of(awaited)}")
    return Plan(
        stack=request.stack.name,
        revision=request.revision,
        render_digest=request.rendered.digest,
        places=places,
        awaited=awaited,
        changes=changes,
        withheld=tuple(change for change in everything if target_key_of(change) not in changing),
        waiting={target_key: wait for target_key, wait in waits.items() if wait},
        deferred={
            target_key: (inventory_diff.owned[target_key].record.ref, deferral)
            for step in steps
            for key, deferral in step.step.deferred.items()
            if (target_key := (step.stage.target, key)) not in inventory_diff.waiting
        },
        # What has moved away still counts, so a verdict does not depend on which stack ran first.
        size=max(owned, request.state.applied.size) + parts,
        declared=len(declaration.lasting),
        notes=tuple(dict.fromkeys(notes)),
    )
