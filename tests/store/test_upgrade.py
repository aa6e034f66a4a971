"""Databases of earlier formats. test_released_state.py has the last release write one itself."""

import json
from contextlib import closing
from datetime import UTC, datetime

import pytest
from alembic.command import upgrade
from alembic.config import Config
from pydantic import TypeAdapter
from sqlalchemy import text

from gitsync.model.errors import GitsyncError
from gitsync.model.state import StackState
from gitsync.model.status import Run, RunFilter
from gitsync.status.stack_status import status_of
from gitsync.store import backends, database
from gitsync.store.database import Database
from gitsync.store.history import History
from gitsync.store.replicas import Replicas, renew
from gitsync.store.stacks import Stacks
from gitsync.store.vault import Vault
from gitsync.system.state_folder import StateFolder

BODY = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}}
REF = {"api_version": "v1", "kind": "ConfigMap", "namespace": "default", "name": "x"}
OUTCOME = {"state": "held", "message": "held: it deletes all", "digest": "d1", "changes": []}
STATE = {"definition": "apps", "revision": "c2", "applied_revision": "c1", "in_force": "content"}
PIN = {"digests": ["d"], "content": "content", "namespace": "default", "variables": {}}
RUN = {"stack": "a", "trigger": "commit", "started": "2026-12-01T00:00:00Z", "outcome": "synced"}
ROWS = {
    "stacks": {
        "name": "a",
        "epoch": 3,
        "state": STATE | {"outcome": OUTCOME, "condition": {"health": "healthy", "reason": ""}},
        "approval": {"digest": "d1", "actor": "ci"},
        "pause": {"reason": "wait", "actor": "ci", "until": None},
    },
    "resources": {
        "place": "p",
        "key": "k",
        "stack": "a",
        "target": "t",
        "protected": False,
        "hook": False,
        "generated": False,
        "record": {"key": "k", "ref": REF, "digest": "d", "memo": {}, "confirmed": True},
    },
    "pins": {
        "stack": "a",
        "content": "content",
        "rendered": PIN | {"resources": [{"body": BODY, "origin": {"file": "x.yaml"}}]},
    },
    "runs": {"stack": "a", "run": RUN | {"message": "1 created"}},
}


def write_as(version, engine, vault, rows):
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(database._MIGRATIONS))
        upgrade(config, version)
        for table, row in rows:
            sealed = {
                k: vault.seal(json.dumps(v).encode()) for k, v in row.items() if type(v) is dict
            }
            statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES (:{', :'.join(row)})"
            connection.execute(text(statement), row | sealed)
    engine.dispose()


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
async def test_the_runs_of_format_0004_are_shown_and_filtered_beside_new_ones(
    kind, tmp_path, request
):
    folder = StateFolder(tmp_path)
    address = request.getfixturevalue("database_url") if kind == "postgres" else None
    backend = database._postgres(address) if address else backends.Sqlite(folder.database)
    pause = RUN | {"trigger": "pause", "message": "paused: wait", "actor": "ana"}
    runs = [("runs", {"stack": "a", "run": run}) for run in (ROWS["runs"]["run"], pause)]
    rows = [*((table, row) for table, row in ROWS.items() if table != "runs"), *runs]
    write_as("0004", backend.engine, Vault(folder.secret(folder.key_file)), rows)

    with closing(Database(folder, address)) as opened:
        stored = await Stacks(opened).load("a")
        assert (stored.state.applied.revision, stored.pause.actor) == ("c1", "ci")
        history, today = History(opened, 9), datetime(2027, 1, 1, tzinfo=UTC)
        await history.add(Run(**pause | {"started": today, "actor": "ben"}))

        async def found(**only):
            return [
                run.caused_by for run in await history.newest(["a"], 9, None, RunFilter(**only))
            ]

        assert await found() == ["ben", "ana", "a fetch"]
        assert await found(triggers={"pause"}) == ["ben", "ana"]
        assert await found(person="ANA") == ["ana"]
        assert await found(since=today) == ["ben"]


async def test_a_running_replica_of_format_0004_is_stopped_before_its_stacks_are_taken(
    tmp_path, database_url
):
    folder = StateFolder(tmp_path)
    old = {"id": 7, "name": "old", "serves": True, "expires": "2999-01-01"}
    rows = [("replicas", old), ("stacks", ROWS["stacks"] | {"holder": 7})]
    engine = database._postgres(database_url).engine
    write_as("0004", engine, Vault(folder.secret(folder.key_file)), rows)

    with pytest.raises(GitsyncError, match="agents of an older gitsync are using this database"):
        Database(folder, database_url)  # As `gitsync plan` on a laptop opens it.
    with engine.begin() as connection:
        assert renew(connection, 7, 60)
    engine.dispose()

    with closing(Database(folder, database_url, is_agent=True)) as opened:
        assert not await opened.run(lambda connection: renew(connection, 7, 60))
        table = Replicas(opened)
        new = await table.join("new", True, 60)
        assert not await table.claim(new, ["a"])
        expire = text("UPDATE replicas SET expires = '2000-01-01' WHERE name = 'old'")
        await opened.run(lambda connection: connection.execute(expire))
        assert await table.claim(new, ["a"])


async def test_format_0002_opens_whole(tmp_path):
    folder = StateFolder(tmp_path)
    vault, engine = Vault(folder.secret(folder.key_file)), backends.Sqlite(folder.database).engine
    write_as("0002", engine, vault, ROWS.items())

    with closing(Database(folder)) as opened:
        store = Stacks(opened)
        stored = await store.load("a")
        status = status_of("a", stored.state, stored.pause, stored.rollback)
        assert (status.state, status.applied_revision, status.digest) == ("paused", "c1", "d1")
        assert (stored.approval.actor, stored.owned[0].record.ref.name) == ("ci", "x")
        assert (await store.pinned("a", "content")).resources[0].body == BODY
        assert (await History(opened, 9).newest(["a"], 9))[0].message == "1 created"
        assert (await store.acquire("a")).epoch == 4


def test_a_state_is_stored_flat_under_its_released_names():
    adapter = TypeAdapter(StackState)
    stored = {"trail": [{"content": "c", "first": "r"}], "revision": "new", "in_force": "c"}
    state = adapter.validate_python(stored)
    assert (state.releases[0].first, state.tip.revision) == ("r", "new")
    assert (state.applied.digest, state.applied.revision) == ("c", None)
    again = adapter.dump_python(state, mode="json")
    assert (again["trail"][0]["content"], again["in_force"], again["revision"]) == ("c", "c", "new")
    assert adapter.validate_python(again) == state
