"""What all parts of the review share for one repository."""

from dataclasses import dataclass
from urllib.parse import quote, urlencode

import structlog

from gitsync.commands.caller import Caller
from gitsync.commands.facade import Facade
from gitsync.discovery.desired import DesiredStack
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.model.forge import Forge
from gitsync.source.branches import Branches
from gitsync.source.mirror import Mirror
from gitsync.store.database import Database

log = structlog.get_logger()


@dataclass(frozen=True)
class ForgeContext:
    repository: str
    forge: Forge
    mirror: Mirror
    branches: Branches
    facade: Facade
    database: Database

    @property
    def name(self) -> str:
        """The agent's name, which starts its status contexts, commands and branches."""
        return self.facade.config.name

    @property
    def plan_status_name(self) -> str:
        return f"{self.name}/plan"

    @property
    def preview_status_name(self) -> str:
        return f"{self.name}/preview"

    @property
    def stacks(self) -> dict[str, DesiredStack]:
        return self.facade.stacks.of_repository(self.repository)

    def stack_link(self, name: str | None) -> str | None:
        """The link to a stack's page, or without a name to this repository's stacks."""
        query = urlencode({"repository": self.repository})
        return self._page(f"/stacks/{quote(name)}" if name else f"/?{query}")

    def pull_link(self, number: int) -> str | None:
        return self._page(f"/pulls/{self.repository}/{number}")

    def _page(self, path: str) -> str | None:
        """The URL of a page. None unless gitsync.yaml has `url`."""
        url = self.facade.config.url
        return url.rstrip("/") + path if url else None

    async def approve(self, stack: str, digest: str, actor: str) -> None:
        """Approves a held plan. An approval that no longer fits the plan is dropped."""
        try:
            await self.facade.commands(Caller(actor, stack.__eq__)).approve(stack, digest)
        except TemporaryError:
            raise
        except GitsyncError as error:
            log.warning("the approval no longer fits", stack=stack, actor=actor, error=str(error))

    def digest(self, data: object) -> str:
        return self.facade.planning.digest(data)
