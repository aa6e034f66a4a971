"""What an image's tag stands for, so that a promotion can tell whether it has moved."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from gitsync.config.schema import Config
from gitsync.model.errors import TemporaryError
from gitsync.model.images import Image
from gitsync.model.versions import Artifact
from gitsync.system.slots import remote_call

Answer = TypeVar("Answer")

_ANSWER_SECONDS = 4.0
_MOST_REMEMBERED = 1000

# By two digests. The answer never changes, and Docker Hub counts each question as pulls.
_same_images: dict[tuple[str, str], bool] = {}


async def digest_in_registry(config: Config, artifact: Artifact, tag: str) -> str:
    """The digest that the tag has now. Empty if `image_hosts` does not allow asking."""
    from gitsync.registry import oci

    hosts = oci.image_hosts(config.image_hosts)
    url = oci.repository_url(hosts, Image(artifact.place, artifact.name, tag))
    return await _in_time(artifact, oci.digest_of(hosts, url, tag)) if url else ""


async def is_same_image(config: Config, artifact: Artifact, digest: str, other: str) -> bool:
    """Whether two digests share an image for some platform.

    A node may give the digest of its own platform's image, or of another index that has it.
    """
    from gitsync.registry import oci

    hosts = oci.image_hosts(config.image_hosts)
    if (url := oci.repository_url(hosts, Image(artifact.place, artifact.name, ""))) is None:
        return False
    if (known := _same_images.get((digest, other))) is not None:
        return known
    ours, theirs = [
        {its, *await _in_time(artifact, oci.platform_digests(hosts, url, its))}
        for its in (digest, other)
    ]
    if len(_same_images) >= _MOST_REMEMBERED:
        _same_images.clear()
    return _same_images.setdefault((digest, other), bool(ours & theirs))


async def _in_time(artifact: Artifact, request: Awaitable[Answer]) -> Answer:
    try:
        with remote_call():
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await request
    except TimeoutError:
        raise TemporaryError(f"{artifact.place} did not answer") from None
