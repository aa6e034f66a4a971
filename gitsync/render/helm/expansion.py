"""Replaces a stack's HelmRelease documents with what their charts make."""

from collections.abc import Sequence
from dataclasses import replace

from gitsync.config.rendering import ChartHost
from gitsync.config.schema import Config
from gitsync.model.placing import about
from gitsync.model.protection import PRUNE
from gitsync.model.provider import Context
from gitsync.model.resource import Resource
from gitsync.render.helm.flux import FluxRelease, is_flux_release
from gitsync.render.helm.hosts import Hosts
from gitsync.render.helm.release import Release, is_release, release_of_document, release_of_folder
from gitsync.render.helm.rendering import Rendering, Stores
from gitsync.render.job import Job


class Helm:
    def __init__(self, config: Config, context: Context | None) -> None:
        self._config = config
        self._stores = Stores(context)

    async def render_folder(self, job: Job) -> list[Resource]:
        return _without_repeats(await self._render(job, release_of_folder(job), ()))

    async def expand(self, job: Job, declared: Sequence[Resource]) -> list[Resource]:
        renders_flux = job.stack.settings.flux_helm_releases == "render"
        resources: list[Resource] = []
        sources, namespaces = [], {}
        for one in declared:
            if is_release(one):
                release = release_of_document(job, one)
            elif renders_flux and is_flux_release(one):
                flux = FluxRelease(job, one, declared)
                release = await flux.read()
                sources.append(flux.source)
            else:
                resources.append(one)
                continue
            resources += await self._render(job, release, declared)
            if release.creates_namespace:
                namespaces[release.namespace] = _namespace(release)
        for one in resources:
            if one.ref.kind == "Namespace":
                namespaces.pop(one.ref.name, None)
        kept = [one for one in resources if not any(one is source for source in sources)]
        return _without_repeats([*namespaces.values(), *kept])

    async def _render(
        self, job: Job, release: Release, declared: Sequence[Resource]
    ) -> list[Resource]:
        repository = self._config.repositories.get(job.stack.repository)
        trusted = (
            {host.lower(): ChartHost() for host in repository.allowed_hosts} if repository else {}
        )
        hosts = Hosts(trusted | self._config.chart_hosts, job.offline, job.stack.settings.grants)
        with about(where=release.origin):
            return await Rendering(job, release, self._stores, hosts).run(declared)


def _namespace(release: Release) -> Resource:
    metadata = {"name": release.namespace, "annotations": {PRUNE: "false"}}
    body = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    return Resource(body, replace(release.origin, generated=True))


def _without_repeats(resources: list[Resource]) -> list[Resource]:
    """Charts that share a dependency each bring its CRDs."""
    definitions: dict[str, Resource] = {}
    kept = []
    for one in resources:
        is_definition = one.origin.chart and one.ref.kind == "CustomResourceDefinition"
        first = definitions.setdefault(one.ref.name, one) if is_definition else one
        if first is one or first.body != one.body:
            kept.append(one)
    return kept
