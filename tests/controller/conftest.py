from datetime import UTC, datetime

import pytest
import time_machine

from tests.controller.rig import Rig


@pytest.fixture
async def rig(tmp_path, repo):
    rig = Rig(tmp_path, repo)
    yield rig
    await rig.close()


@pytest.fixture
def clock():
    """Starts on a Monday at noon."""
    with time_machine.travel(datetime(2027, 3, 1, 12, tzinfo=UTC)) as traveller:
        yield traveller
