"""Reads a stack's folder with its renderer, and takes the result through the later steps."""

import time
from collections.abc import Mapping

import structlog

from gitsync.config.schema import Config, Stack, StackSettings
from gitsync.model.cluster import Inspectable, LiveReads
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.provider import Access, Context, Provider
from gitsync.model.resource import RenderOutput, Resource
from gitsync.model.snapshot import Snapshot
from gitsync.render.bases import RemoteBases
from gitsync.render.cluster import ClusterView
from gitsync.render.compositions import compose
from gitsync.render.documents import with_checks
from gitsync.render.envelope import check_count
from gitsync.render.environment_limits import refuse_new_unpinned, refuse_other_deployers
from gitsync.render.environments import environment_resources
from gitsync.render.files import inline_from
from gitsync.render.helm.renderer import expand_releases
from gitsync.render.job import Job, Probe, Renderer, Shared
from gitsync.render.own_settings import check_own_settings
from gitsync.render.patches import patched
from gitsync.render.read_limits import guarded
from gitsync.render.renderers import RENDERERS, renderer_for
from gitsync.render.sops import Decryptor
from gitsync.render.substitution import substitute
from gitsync.render.tool_documents import separated
from gitsync.system.slots import in_thread, remote_call

log = structlog.get_logger()

_OF_LATER_STEPS = ("patches", "components", "substitute", "substitute_from")


class RenderPipeline:
    def __init__(
        self,
        config: Config,
        providers: Mapping[str, Provider] | None = None,
        context: Context | None = None,
        bases: Mapping[str, RemoteBases] | None = None,
    ) -> None:
        self._providers = providers or {}
        self._shared = Shared(config, context, bases or {})
        self._probes: dict[tuple[str, Access], list[Probe]] = {}

    async def render(
        self, snapshot: Snapshot, stack: Stack, access: Access, reads: LiveReads | None = None
    ) -> RenderOutput:
        """The result depends on the stack's settings, on what is asked of `snapshot`, and on what
        `has_moved` watches."""
        settings, offline = stack.settings, access is Access.OFFLINE
        decryptor = Decryptor(settings.sops, offline=offline)
        cluster = None if offline else self._cluster_of(stack)
        reads = reads or LiveReads()
        if stack.parent:  # Its document has chosen the commit.
            snapshot = guarded(snapshot, stack.repository, stack, reads)
        job = Job(snapshot, stack, access, decryptor, cluster, self._shared, reads)
        parts = separated(await _resources(job), stack)
        resources = parts.resources
        if stack.pull_request:
            resources = await in_thread(environment_resources, job, parts)
            refuse_other_deployers(resources if settings.mode == "apply" else ())
            await refuse_new_unpinned(job, _resources)
        elif settings.checks:
            resources = await in_thread(with_checks, job, resources)
        check_count(len(resources), settings.path)
        if any(resource.origin.chart for resource in resources):
            look_up = job.look_up if cluster else None
            await check_own_settings(stack, resources, look_up, is_preview=access is Access.PREVIEW)
        self._probes[stack.name, access] = job.probes
        output = RenderOutput(resources, job.expanded, tuple(job.helm_releases), job.awaited_values)
        return output._replace(
            tool_documents=parts.documents,
            left_alone=parts.left_alone,
            notes=(*job.notes, *parts.notes),
            charts=tuple(job.charts),
        )

    async def has_moved(self, stack: Stack, access: Access) -> bool:
        """Whether something outside git has changed that the stack's last render used."""
        since = time.monotonic()
        for probe in self._probes.get((stack.name, access), ()):
            try:
                with remote_call():
                    if await probe(since):
                        return True
            except TemporaryError as error:
                log.warning("cannot check for upstream changes", stack=stack.name, error=str(error))
            except GitsyncError:
                return True  # The render will meet it too, and report it.
        return False

    def _cluster_of(self, stack: Stack) -> Inspectable | None:
        providers: list[object] = [self._providers.get(name) for name in stack.settings.target]
        cluster = next((found for found in providers if isinstance(found, Inspectable)), None)
        return ClusterView(cluster, stack.settings.grants, stack.pull_request) if cluster else None


async def _resources(job: Job) -> list[Resource]:
    stack = job.stack
    if stack.child:
        from gitsync.render.tool_stacks import render_child

        return await _transformed(job, await render_child(job))
    names = await in_thread(lambda: job.folder.names()) if stack.settings.render == "auto" else []
    renderer = renderer_for(stack.settings, names)
    _refuse_unused_settings(stack, renderer)
    if stack.tool:
        from gitsync.render.tool_stacks import render_root

        return await _transformed(job, await render_root(job, renderer))
    resources = await renderer.render(job)
    return await _transformed(job, resources) if renderer.gives_manifests else resources


async def _transformed(job: Job, resources: list[Resource]) -> list[Resource]:
    settings = job.stack.settings
    resources = await patched(
        job, resources, settings.patches, settings.path, components=settings.components
    )
    resources = await substitute(job, resources)
    if settings.compositions or _has_kind(resources, "Composition"):
        resources = await in_thread(compose, job, resources)
    if _has_kind(resources, "HelmRelease"):
        resources = await expand_releases(job, resources)
    if not _has_kind(resources, "File"):
        return resources
    return await in_thread(
        lambda: [inline_from(resource, job.snapshot, job.decryptor) for resource in resources]
    )


def _has_kind(resources: list[Resource], kind: str) -> bool:
    return any(resource.body["kind"] == kind for resource in resources)


def _refuse_unused_settings(stack: Stack, renderer: Renderer) -> None:
    unused = [] if renderer.gives_manifests else list(_OF_LATER_STEPS)
    if not stack.captures:  # One glob may match charts and other folders alike.
        unused += [key for other in RENDERERS if other is not renderer for key in other.settings]
    for key in stack.settings.model_fields_set.intersection(unused):
        default = StackSettings.model_fields[key].get_default(call_default_factory=True)
        if getattr(stack.settings, key) != default:
            raise GitsyncError(
                f"the stack's `{key}` has no effect, because the folder is read as {renderer.name}",
                where=stack.settings.path or ".",
                remedy="Remove it from gitsync.yaml, or check the stack's `path`.",
            )
