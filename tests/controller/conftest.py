import pytest

from tests.controller.rig import Rig


@pytest.fixture
async def rig(tmp_path, repo):
    rig = Rig(tmp_path, repo)
    yield rig
    await rig.close()
