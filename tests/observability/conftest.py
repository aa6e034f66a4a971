import pytest

from tests.observability.rig import Inbox, Served


@pytest.fixture
async def rig(tmp_path, repo):
    rig = Served(tmp_path, repo)
    yield rig
    await rig.close()


@pytest.fixture
def inbox():
    with Inbox() as server:
        yield server
        server.shutdown()
