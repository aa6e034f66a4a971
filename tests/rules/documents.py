import json

from gitsync.commands.previews import SourceOverride
from gitsync.model.provider import Access


def _document(kind, name, spec):
    metadata = {"name": name}
    return json.dumps(
        {"apiVersion": "gitsync/v1", "kind": kind, "metadata": metadata, "spec": spec}
    )


def policy(require, name="small", **spec):
    return {f"policies/{name}.yaml": _document("Policy", name, {"require": require, **spec})}


def check(name="up", stack="a", **spec):
    pace = {"interval": "100ms", "retries": 1, "failure_threshold": 2}
    return {f"apps/{stack}/check-{name}.yaml": _document("Check", name, pace | spec)}


async def preview(rig, access=Access.PREVIEW, **source_override):
    if rig.engine is None:
        await rig.open()
    [preview] = await rig.commands.preview(["apps/a"], access, SourceOverride(**source_override))
    return preview.status


async def proposed(rig, files):
    rig.repo.git("checkout", "-qB", "change", "main")
    rig.repo.commit(files)
    rig.repo.git("checkout", "-q", "main")
    return await preview(rig, ref="change")
