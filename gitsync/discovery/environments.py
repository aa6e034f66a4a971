"""Generates a stack for each pull request that was given an environment.

It asks no forge and fetches nothing, so that neither can delay a commit of another stack. What it
goes by is decided in `review/environments`.
"""

import asyncio
import re
from collections.abc import Iterator
from dataclasses import replace

from gitsync.config.environments import EnvironmentSettings
from gitsync.config.schema import EnvironmentBase, GitRef, Grants, Stack, StackSettings
from gitsync.discovery.desired import DesiredStack, FetchedEnvironment, Tip
from gitsync.discovery.folders import at_tip, filled
from gitsync.discovery.generator import GeneratorContext
from gitsync.model.environments import Environment, EnvironmentRule, StackPullRequest
from gitsync.model.errors import GitsyncError
from gitsync.model.state import StackState

_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_WITHOUT_DEFINITION = GitsyncError(
    "what defined this preview is gone, cannot be read, or no longer makes it",
    remedy="It stays at its commit, and is removed when its pull request ends.",
)


class PullRequestStacks:
    async def expand(
        self, stacks: list[DesiredStack], discovery: GeneratorContext
    ) -> list[DesiredStack]:
        """It runs last, as it also ends the environments that ApplicationSets have made."""
        permanent, found = list[DesiredStack](), list[DesiredStack]()
        for desired in stacks:
            if desired.stack.settings.pull_requests:
                found += await _of_definition(desired, discovery)
            else:
                (found if desired.stack.pull_request else permanent).append(desired)
        made = {desired.stack.name: desired for desired in _as_stored(found, discovery)}
        made |= {desired.stack.name: desired for desired in found}
        taken = {desired.stack.name for desired in permanent}
        return permanent + [
            desired
            for name, desired in made.items()
            if name not in taken and not _is_another_stack(discovery.known.get(name))
        ]


def running(rule: EnvironmentRule, discovery: GeneratorContext) -> list[FetchedEnvironment]:
    """Has the rule followed from now on, and gives those of its environments that are to run."""
    discovery.environment_rules.setdefault((rule.repository, rule.name), rule)
    return [
        fetched
        for (repository, name, _), fetched in discovery.environments.items()
        if (repository, name) == (rule.repository, rule.name) and fetched.snapshot
    ]


def variables_of(environment: Environment) -> dict[str, str]:
    return {"pr": str(environment.number), "commit": environment.commit}


async def as_environment(
    desired: DesiredStack, environment: Environment, options: EnvironmentSettings, base: Tip
) -> DesiredStack:
    """The stack, confined to its namespace and judged by the rules in `base`."""
    stack, settings = desired.stack, desired.stack.settings
    pull_request = StackPullRequest(
        repository=environment.rule.repository,
        rule=environment.rule.name,
        number=environment.number,
        commit=environment.commit,
        version=environment.version,
        link=environment.link,
        target=settings.target[0],
        namespace=settings.namespace,
        url=filled(options.url, variables_of(environment)),
        expires_at=environment.expires_at,
        corrects_drift=settings.drift == "correct",
        is_strangers=bool(environment.comment_time),
    )
    grants = Grants(namespaces=[settings.namespace], chart_logins=options.chart_logins)
    settings = settings.model_copy(update={"grants": grants, "pull_requests": None})
    stack = replace(stack, settings=settings, pull_request=pull_request)
    try:
        if not (desired.error or _NAMESPACE.fullmatch(settings.namespace)):
            remedy = "A namespace has up to 63 small letters, digits and dashes."
            raise GitsyncError(f"its namespace would be {settings.namespace!r}", remedy=remedy)
        stack = replace(stack, base=await asyncio.to_thread(_base, base, settings))
    except GitsyncError as error:
        desired = replace(desired, error=desired.error or error)
    return replace(desired, stack=stack)


def as_last_seen(
    name: str, state: StackState, environment: Environment, error: GitsyncError | None
) -> DesiredStack:
    """From its stored state alone. With an error it keeps what it has; without, it is removed.

    It has none of its definition's gates and policies, so none of them can hold its removal.
    """
    origin, former = state.origin, state.origin.pull_request
    assert former
    pull_request = replace(
        former,
        commit=environment.commit,
        version=environment.version,
        expires_at=environment.expires_at,
        has_ended=error is None,
    )
    values = {
        "repository": former.repository,
        "target": [former.target],
        "namespace": former.namespace,
        "grants": Grants(namespaces=[former.namespace]),
        "mode": "observe" if origin.observes or environment.rule.observes else "apply",
        "drift": "correct" if former.corrects_drift or error is None else "report",
    }
    settings = StackSettings(path=origin.path).model_copy(update=values)
    ref = GitRef("commit", environment.commit)
    stack = Stack(
        name, origin.definition, former.repository, ref, settings, pull_request=pull_request
    )
    return DesiredStack(stack, None, error, missing=error is None, undeclared=error is None)


async def _of_definition(
    definition: DesiredStack, discovery: GeneratorContext
) -> list[DesiredStack]:
    stack, options = definition.stack, definition.stack.settings.pull_requests
    base = definition.snapshot or definition.error
    assert options
    assert base
    rule = EnvironmentRule(
        name=stack.name,
        repository=stack.repository,
        labels=(options.label,),
        limit=options.limit,
        ttl=options.ttl,
        observes=stack.settings.mode == "observe",
    )
    found = []
    for environment, snapshot in running(rule, discovery):
        assert snapshot
        own = replace(
            stack,
            name=f"{stack.name}/{environment.number}",
            ref=GitRef("commit", environment.commit),
            settings=filled(stack.settings, variables_of(environment)),
        )
        desired = await asyncio.to_thread(at_tip, own, snapshot)
        if desired.missing:  # Else it would be an empty stack, and pass for healthy.
            cause = f"the pull request has no folder {own.settings.path}"
            remedy = "Rebase it, or check the stack's `path`."
            desired = DesiredStack(own, snapshot, GitsyncError(cause, remedy=remedy))
        found.append(await as_environment(desired, environment, options, base))
    return found


def _as_stored(found: list[DesiredStack], discovery: GeneratorContext) -> Iterator[DesiredStack]:
    """Each stored environment, for when no rule makes it.

    It is removed only if it has ended, or if its matrix now makes other stacks in its place.
    """
    made = {d.stack.pull_request.key for d in found if d.stack.pull_request and not d.error}
    for name, state in discovery.known.items():
        former = state.origin.pull_request
        if former is None or state.origin.retired or former.target not in discovery.providers:
            continue
        if fetched := discovery.environments.get(former.key):
            error = None if fetched.environment.ended or former.key in made else _WITHOUT_DEFINITION
            yield as_last_seen(name, state, fetched.environment, error)


def _is_another_stack(state: StackState | None) -> bool:
    """Whether its name is that of a dropped stack, whose resources a preview would delete."""
    if state is None or state.origin.pull_request or state.origin.retired:
        return False
    return bool(state.applied.digest or state.applied.rollouts)


def _base(tip: Tip, settings: StackSettings) -> EnvironmentBase:
    """Blocks."""
    if isinstance(tip, GitsyncError):
        raise tip.with_traceback(None)
    return EnvironmentBase(tip, tuple(tip.find(folder) for folder in settings.checks))
