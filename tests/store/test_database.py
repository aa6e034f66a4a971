import random
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData

from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Record
from gitsync.model.resource import Origin, Ref, Rendered, Resource
from gitsync.model.state import InventoryEntry
from gitsync.store import database as database_module
from gitsync.store.database import Database
from gitsync.store.stacks import Batch, Stacks
from gitsync.store.tables import metadata
from tests.support.processes import free_port


def test_the_migrations_make_the_schema_that_a_new_database_has(database):
    def described():
        reflected = MetaData()
        reflected.reflect(connection)
        return {
            name: {(c.name, str(c.type), c.nullable, c.primary_key) for c in table.columns}
            for name, table in reflected.tables.items()
        }

    with database.connected() as connection:
        new = described()
        metadata.drop_all(connection)
        connection.exec_driver_sql("DROP TABLE alembic_version")
        database_module._upgrade(connection)
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []
        assert described() == new


async def test_a_pin_as_deep_as_the_limit_reads_back(database):
    body = {"big": 2**63, "text": "é\x00"}
    for _ in range(199):
        body = {"a": body}
    body["kind"] = "Deep"
    pin = Rendered(
        (Resource(body, Origin("a.yaml", 3), ("a.b",)),), ("d",), "content", "default", {}
    )
    store = Stacks(database)
    await store.write(await store.acquire("a"), Batch(pin=pin))
    assert (await store.pinned("a", "content")).resources == pin.resources


async def test_a_row_changes_owner_only_by_a_move(database):
    store, location_key = Stacks(database), ("place", "key")

    async def claim(stack, **move):
        row = InventoryEntry("place", "target", stack, Record("key", Ref("v1", "X", None, "x")))
        written = await store.write(await store.acquire(stack), Batch({location_key: row}, **move))
        return written.owned_by_others

    assert [await claim("a"), await claim("b")] == [{}, {location_key: "a"}]
    assert await claim("b", taken_from={location_key: "a"}) == {}
    assert await store.owning() == {"b"}


async def test_a_stack_changes_only_rows_that_are_free_its_own_or_moving_to_it(database):
    store, dice, names = Stacks(database), random.Random(9), "abc"
    leases = {name: await store.acquire(name) for name in names}
    location_keys, expected = [("here", key) for key in "wxyz"], {}
    for turn in range(150):
        stack, batch, refused = dice.choice(names), Batch(), {}
        for location_key in dice.sample(location_keys, dice.randint(1, 3)):
            record = Record(
                location_key[1], Ref("v1", "Thing", None, location_key[1]), digest=str(turn)
            )
            row = dice.choice(
                [None, InventoryEntry("here", "target", stack, record, dice.random() < 0.5)]
            )
            batch.rows[location_key], batch.taken_from[location_key] = row, dice.choice(names)
            if (held := expected.get(location_key)) and held.stack not in (
                stack,
                batch.taken_from[location_key],
            ):
                refused[location_key] = held.stack
            else:
                expected[location_key] = row
        assert (await store.write(leases[stack], batch)).owned_by_others == refused
        found = {row.location_key: row for name in names for row in (await store.load(name)).owned}
        assert found == {location_key: row for location_key, row in expected.items() if row}


def test_the_key_and_token_are_private(database, folder):
    assert (folder.path.stat().st_mode & 0o777, folder.key_file.stat().st_mode & 0o777) == (
        0o700,
        0o600,
    )


def newer(folder):
    with closing(sqlite3.connect(folder.database)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")


@pytest.mark.parametrize(
    ("harm", "expected"),
    [
        (lambda folder: folder.key_file.unlink(), "key of this database is missing"),
        (lambda folder: folder.key_file.write_text("another"), "not this database's key"),
        (lambda folder: folder.database.write_text("garbage" * 999), "cannot open the database"),
        (newer, "a newer gitsync"),
    ],
)
def test_a_database_that_cannot_be_trusted_is_refused_untouched(folder, harm, expected):
    Database(folder).close()
    harm(folder)
    before = folder.database.read_bytes()
    with pytest.raises(GitsyncError, match=expected):
        Database(folder)
    assert folder.database.read_bytes() == before


def test_postgres_refuses_another_key_and_a_newer_format_untouched(folder, postgres, database_url):
    Database(folder, database_url, "one key").close()
    with pytest.raises(GitsyncError, match="same `key`"):
        Database(folder, database_url, "another key")
    postgres.query(database_url, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(GitsyncError, match="a newer gitsync"):
        Database(folder, database_url, "one key")
    assert postgres.query(database_url, "SELECT * FROM alembic_version") == [("9999",)]


@pytest.mark.parametrize(
    ("address", "expected"),
    [
        ("mysql://u:dummy-password@127.0.0.1/x", "not a PostgreSQL URL"),
        ("dummy-password", "not a PostgreSQL URL. Write it like postgresql://USER@HOST/NAME"),
        ("postgres://u:dummy-password@127.0.0.1:{port}/x", "the database x at 127.0.0.1"),
    ],
)
def test_a_wrong_address_is_named_without_its_password(folder, address, expected):
    with pytest.raises(GitsyncError, match=expected) as raised:
        Database(folder, address.format(port=free_port()))
    assert "dummy-password" not in str(raised.value)
