"""Planning: one function for validation, previews and passes. It writes and locks nothing."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from gitsync.config.schema import Stack
from gitsync.engine.planning.annotations import Phase
from gitsync.engine.planning.claims import Surveys
from gitsync.engine.planning.declarations import Declarations
from gitsync.engine.planning.declared import Declaration, Declared
from gitsync.engine.planning.late_values import LateValues
from gitsync.engine.planning.ownership import Holdings, Neighbours
from gitsync.engine.planning.steps import PlannedStep, StepPlanner
from gitsync.engine.ports import Expressions
from gitsync.engine.reading.catalog import View, Wanted
from gitsync.engine.reading.renders import Renders
from gitsync.engine.targets import Targets
from gitsync.guards.guard import Guard
from gitsync.model.change import Action, Cause, Change
from gitsync.model.cluster import Inspectable
from gitsync.model.errors import GitsyncError
from gitsync.model.plan import Plan, Ruling, Slot, Verdict, is_plain_repair, slot_of
from gitsync.model.provider import Access, Condition, Scope
from gitsync.model.references import Outputs
from gitsync.model.resource import Origin, Ref, Rendered, Resource
from gitsync.model.snapshot import WORKING_TREE
from gitsync.model.state import Owned, Rollout, StackState
from gitsync.store.stacks import Stacks

_DIGEST_LENGTH = 16


@dataclass(frozen=True)
class Request:
    stack: Stack
    revision: str
    rendered: Rendered
    view: View
    state: StackState
    rows: Sequence[Owned]
    access: Access
    is_stuck: Callable[[str], bool]
    is_paused: Callable[[str], bool]
    fresh_since: float | None = None
    withhold: Callable[[Change], bool] = lambda _change: False
    # For the revision in force while a newer one waits: it deletes nothing and takes nothing.
    enforcing: bool = False
    is_rollback: bool = False  # It runs no hooks, and waits at no gate.
    upstream: Sequence[Declared] = ()
    outputs: Mapping[str, Outputs] = field(default_factory=dict)  # Those known, by stack.
    wake_on: set[str] = field(default_factory=set)  # Filled in, also when planning fails.

    @property
    def was_healthy(self) -> bool:
        """Whether this content has been in force before, and healthy."""
        return any(s.first_healthy for s in self.state.trail if s.content == self.rendered.content)

    @property
    def scope(self) -> Scope:
        return Scope(self.stack.name, self.rendered.namespace, self.view.unmerged)


@dataclass(frozen=True)
class Schedule:
    """A plan, with the steps that carry it out."""

    request: Request
    plan: Plan
    declaration: Declaration
    holdings: Holdings
    rollout: Rollout | None
    steps: Sequence[PlannedStep]


@dataclass(frozen=True, slots=True)
class Objection(Verdict):
    """A verdict on some of a plan's changes, and not on the plan as a whole."""

    slots: frozenset[Slot] = frozenset()
    where: object = None  # Of a file that is at fault, whose text the reason may quote.


@dataclass(frozen=True)
class Planner:
    targets: Targets
    renders: Renders
    declarations: Declarations
    surveys: Surveys
    expressions: Expressions
    store: Stacks
    guards: Sequence[Guard]
    # Guards that need more than the plan.
    judges: list[Callable[[Schedule], Awaitable[Iterable[Verdict]]]] = field(default_factory=list)
    # Each gives a value that changes when the rules do that a judge reads from git for a stack.
    rule_marks: list[Callable[[View, str], Awaitable[object]]] = field(default_factory=list)
    # Each has its say on the health of the revision in force, given what is known so far.
    examiners: list[Callable[[Request, Condition], Awaitable[Condition]]] = field(
        default_factory=list
    )
    _ruled_by: dict[str, object] = field(default_factory=dict)

    async def rules_of(self, view: View, name: str) -> object:
        return [await mark(view, name) for mark in self.rule_marks]

    async def has_new_rules(self, view: View, name: str) -> bool:
        """Since this was last asked, which only the stack's pass may do."""
        rules = await self.rules_of(view, name)
        before, self._ruled_by[name] = self._ruled_by.get(name, rules), rules
        return rules != before

    async def render(
        self,
        wanted: Wanted,
        state: StackState,
        access: Access,
        *,
        owns_any: bool = False,
        view: View | None = None,
    ) -> Rendered:
        """Only a stack that has had something can be empty: a new one's path is likely wrong.

        With `view`, it is rendered as if the deletions that the view asks for were made.
        """
        leaving = partial(self._leaving, view, wanted.stack, access) if view else None
        rendered = await self.renders.get(wanted, access, leaving)
        if rendered.resources or rendered.stacks or rendered.checks or state.in_force or owns_any:
            return rendered
        path = wanted.stack.settings.path or "."
        if wanted.missing:
            where = f"{wanted.stack.repository} at {(wanted.revision or '')[:12]}"
            cause = f"{where} has no folder that matches {path}"
            remedy = "Check the stack's `path`, and push the folder."
            if wanted.revision == WORKING_TREE:
                remedy = "Give --dir the checkout's root, and check the stack's `path`."
            raise GitsyncError(cause, remedy=remedy)
        raise GitsyncError("it holds no resources", where=path, remedy="Add some, or `exclude` it.")

    async def plan(self, request: Request) -> Schedule:
        stack, offline = request.stack, request.access is Access.OFFLINE
        declaration = await self.declarations.get(
            stack, request.rendered, request.access, request.upstream
        )
        places = {} if offline else await self.targets.locate(stack.settings.target)
        holdings = Holdings.of(() if offline else request.rows, places)
        holdings.wake_on = request.wake_on
        rollout = _rollout(request, holdings)
        neighbours = Neighbours(
            stack,
            request.view,
            request.access,
            places,
            self.surveys,
            self.store,
            request.is_stuck,
            request.is_paused,
        )
        if request.enforcing:
            declaration = await self._still_ours(declaration, holdings, places, rollout)
        else:
            await neighbours.settle_arrivals(declaration, holdings)
            await neighbours.settle_departures(declaration, holdings)
        if rollout and len(holdings.incoming) * 2 > len(declaration.lasting):
            rollout.is_first = False  # A renamed stack is installed already.
        steps = []
        if not offline:
            step_planner = self.step_planner(request, holdings, rollout)
            steps = await step_planner.plan(step_planner.stages(declaration))
        plan = _plan(request, declaration, holdings, places, steps)
        verdicts = holdings.verdicts() + await neighbours.refuse_casualties(plan.changes, holdings)
        plan = replace(plan, verdicts=tuple(verdicts))
        plan = replace(plan, digest=self._digest(plan))
        for guard in self.guards:
            verdicts += await guard(stack, plan)
        schedule = Schedule(request, plan, declaration, holdings, rollout, steps)
        for judge in self.judges:
            verdicts += await judge(schedule)
        plan = replace(plan, verdicts=tuple(verdicts))
        return replace(schedule, plan=_without_objected(plan) if request.enforcing else plan)

    def late_values(self, request: Request, holdings: Holdings) -> LateValues:
        variables = request.rendered.variables
        return LateValues(
            self.targets, self.expressions, request.scope, variables, holdings, request.outputs
        )

    def step_planner(
        self, request: Request, holdings: Holdings, rollout: Rollout | None
    ) -> StepPlanner:
        rendered, state = request.rendered, request.state
        is_upstream = rendered.inputs == state.inputs and rendered.content != state.in_force
        planner = StepPlanner(
            targets=self.targets,
            late=self.late_values(request, holdings),
            digest_of=self.renders.digest_of,
            scope=request.scope,
            holdings=holdings,
            access=request.access,
            fresh_since=request.fresh_since,
            rollout=rollout,
            has_arrivals=holdings.has_arrivals,
            news=Cause.UPSTREAM if is_upstream else Cause.COMMIT,
            withhold=request.withhold,
            runs_hooks=not request.is_rollback,
        )
        planner.assume(request.upstream)
        return planner

    async def _leaving(
        self, view: View, stack: Stack, access: Access, refs: set[Ref]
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
            owner = view.wanted.get(row.stack)
            if not owner or row.protected or (access is Access.APPLY and row.stack != stack.name):
                continue
            claims = await self.surveys.claims(view, target, access)
            may_be_moving = any(name != stack.name for name in claims.broken)
            is_declared = key in claims.declaring
            if owner.stack.settings.prune and not (is_declared or may_be_moving):
                leaving.add(keys[key])
        return frozenset(leaving)

    async def _still_ours(
        self,
        declaration: Declaration,
        holdings: Holdings,
        places: Mapping[str, str],
        rollout: Rollout | None,
    ) -> Declaration:
        """Without what has moved to another stack since this revision came into force."""
        spots = {
            (places[target], key): one
            for (target, key), one in declaration.by_slot.items()
            if one.slot not in holdings.owned and not one.implied
        }
        lost = await self.store.owners(spots) if rollout and spots else spots
        gone = {spots[spot] for spot in lost}
        stages = tuple(
            replace(stage, members=tuple(one for one in stage.members if one not in gone))
            for stage in declaration.stages
        )
        by_slot = {slot: one for slot, one in declaration.by_slot.items() if one not in gone}
        return replace(declaration, by_slot=by_slot, stages=stages)

    def _digest(self, plan: Plan) -> str | None:
        """Plain repairs go ahead during a hold, so they would only make its digest restless."""
        everything = (*plan.changes, *plan.withheld)
        if not everything and not plan.verdicts:
            return None
        material = sorted(
            (
                [
                    *slot_of(change),
                    change.action,
                    change.instance,
                    (wait := plan.waiting.get(slot_of(change))) and wait.is_move,
                    sorted(casualty.key for casualty in change.takes),
                    sorted(
                        [f.path, self.renders.digest_of([f.before, f.after])] for f in change.fields
                    ),
                ]
                for change in [c for c in plan.changes if not is_plain_repair(c)] or everything
            ),
            key=str,
        )
        digest = self.renders.digest_of([plan.stack, plan.content, plan.places, material])
        return digest[:_DIGEST_LENGTH]


def _without_objected(plan: Plan) -> Plan:
    """Enforcing goes on whatever the verdicts, so what they object to must be left out."""
    objections = (v for v in plan.verdicts if isinstance(v, Objection) and v.ruling != Ruling.WARN)
    slots = {slot for objection in objections for slot in objection.slots}
    return replace(
        plan,
        changes=tuple(change for change in plan.changes if slot_of(change) not in slots),
        withheld=(*plan.withheld, *(c for c in plan.changes if slot_of(c) in slots)),
    )


def _rollout(request: Request, holdings: Holdings) -> Rollout | None:
    content, state = request.rendered.content, request.state
    if content in state.rollouts and not holdings.strays:
        return state.rollouts[content]
    is_new = content != state.in_force or (holdings.strays and not request.enforcing)
    is_first = bool(holdings.strays) or all(row.hook for row in request.rows)
    return Rollout(is_first=is_first) if is_new else None


def _failure_hooks(request: Request, declaration: Declaration) -> list[Change]:
    """They are no step of the plan, but where commits need approval, so do they."""
    is_new = request.rendered.content != request.state.in_force
    if request.stack.settings.approval == "none" or not is_new or request.is_rollback:
        return []
    return [
        Change(one.key, one.ref, Action.RUN, note="only if this revision fails", target=one.target)
        for stage in declaration.stages
        if stage.phase is Phase.FAILED
        for one in stage.members
    ]


def _plan(
    request: Request,
    declaration: Declaration,
    holdings: Holdings,
    places: Mapping[str, str],
    steps: Sequence[PlannedStep],
) -> Plan:
    everything = [change for step in steps for change in step.changes]
    everything += _failure_hooks(request, declaration)
    changes = tuple(change for change in everything if not request.withhold(change))
    changing = set(map(slot_of, changes))
    waits = {slot_of(c): holdings.waiting.get((c.target, c.subject)) for c in changes}
    parts = sum(step.step.size - 1 for step in steps if step.step.size)
    owned = sum(row.record.confirmed and not row.generated for row in holdings.owned.values())
    return Plan(
        stack=request.stack.name,
        revision=request.revision,
        content=request.rendered.content,
        places=places,
        changes=changes,
        withheld=tuple(change for change in everything if slot_of(change) not in changing),
        waiting={slot: wait for slot, wait in waits.items() if wait},
        deferred={
            slot: (holdings.owned[slot].record.ref, deferral)
            for step in steps
            for key, deferral in step.step.deferred.items()
            if (slot := (step.stage.target, key)) not in holdings.waiting
        },
        # What has moved away still counts, so a verdict does not depend on which stack ran first.
        size=max(owned, request.state.size) + parts,
        declared=len(declaration.lasting),
        is_rollback=request.is_rollback,
        notes=tuple(dict.fromkeys([*holdings.notes, *(n for s in steps for n in s.step.notes)])),
    )
