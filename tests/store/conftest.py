from contextlib import closing

import pytest

from gitsync.store.database import Database
from gitsync.system.state_folder import StateFolder


@pytest.fixture
def folder(tmp_path):
    return StateFolder(tmp_path / "state")


@pytest.fixture(params=["sqlite", "postgres"])
def database(folder, request):
    address = request.getfixturevalue("database_url") if request.param == "postgres" else None
    with closing(Database(folder, address)) as opened:
        yield opened
