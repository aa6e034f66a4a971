import pytest

from tests.controller.conftest import rig  # noqa: F401
from tests.rules.servers import Site


@pytest.fixture
async def site():
    site = await Site().start()
    yield site
    site.close()
