"""Reads which versions of an update's image or chart the stacks render to."""

from collections.abc import Mapping, Sequence

from gitsync.config.updates import UpdateSettings
from gitsync.discovery.desired import DesiredState
from gitsync.discovery.renders import RenderCache
from gitsync.model.provider import Access
from gitsync.model.resource import Rendered
from gitsync.model.updates import Version
from gitsync.system.slots import in_thread
from gitsync.versions.markers import MarkedTag, marked_tags
from gitsync.versions.mentions import artifact_of, mentions, versions_in


async def versions_given(
    renders: RenderCache, state: DesiredState, names: Sequence[str], update: UpdateSettings
) -> dict[str, set[Version]]:
    """By stack, the versions of the update's image or chart that it renders to."""
    rendered, artifact = await renders_of(renders, state, names), artifact_of(update)
    marked = await marked_only(renders, state, rendered, update)
    given = {name: versions_in(render, artifact) for name, render in rendered.items()}
    given |= {name: {tag.version for tag in tags} for name, tags in marked.items()}
    return {name: given.get(name, set()) for name in names}


async def renders_of(
    renders: RenderCache, state: DesiredState, names: Sequence[str]
) -> dict[str, Rendered]:
    """The renders of the named stacks that exist, already searched for images and charts."""
    found = {
        n: await renders.get(state.stacks[n], Access.PREVIEW) for n in names if n in state.stacks
    }
    await in_thread(lambda: list(map(mentions, found.values())))
    return found


async def marked_only(
    renders: RenderCache,
    state: DesiredState,
    rendered: Mapping[str, Rendered],
    update: UpdateSettings,
) -> dict[str, list[MarkedTag]]:
    """The tags at Flux's markers, for each stack whose render does not name the image."""
    artifact = artifact_of(update)
    found = {
        name: await marked_tags(renders, state.stacks[name], render, update)
        for name, render in rendered.items()
        if not mentions(render, artifact)
    }
    return {name: tags for name, tags in found.items() if tags}
