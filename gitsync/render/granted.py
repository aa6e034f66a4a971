"""A cluster as a stack with `grants` may read it."""

from dataclasses import dataclass

from gitsync.config.schema import Grants
from gitsync.model.cluster import Capabilities, Forbidden, Inspectable
from gitsync.model.resource import Document, Ref


@dataclass(frozen=True)
class Granted:
    cluster: Inspectable
    grants: Grants

    async def capabilities(self, since: float) -> Capabilities:
        return await self.cluster.capabilities(since)

    async def look_up(self, ref: Ref, labels: str = "") -> Document | None:
        served = (await self.capabilities(0)).kinds.get(ref.api_version, ())
        kind = next((served_kind for served_kind in served if served_kind.kind == ref.kind), None)
        if kind is None:
            return None
        if (ref.api_version, ref.kind) == ("v1", "Namespace"):
            require_granted(self.grants, ref.name or None, ref)
        else:
            require_granted(self.grants, ref.namespace if kind.namespaced else None, ref)
        return await self.cluster.look_up(ref, labels)


def require_granted(grants: Grants | None, namespace: str | None, subject: object) -> None:
    if grants and not grants.allow(namespace):
        raise Forbidden(
            f"{subject} is outside the stack's namespaces",
            remedy=f"gitsync.yaml grants {', '.join(grants.namespaces)}.",
        )
