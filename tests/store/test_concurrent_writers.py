"""Replicas that write to a real PostgreSQL at the same time."""

import asyncio
from contextlib import closing

import pytest
from sqlalchemy import text

from gitsync.model.provider import Record
from gitsync.model.resource import Ref
from gitsync.model.state import InventoryEntry, Pause
from gitsync.store.database import RECORDS, Database
from gitsync.store.replicas import Replicas
from gitsync.store.stacks import Batch, Stacks, changed, ensure
from tests.support.processes import eventually

WAITING = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"
PAUSE = Pause(actor="tester", reason="a test", since=0)


@pytest.fixture
def ours(folder, database_url):
    with closing(Database(folder, database_url)) as opened:
        yield opened


@pytest.fixture
def theirs(folder, database_url, ours):
    with closing(Database(folder, database_url)) as opened:
        yield opened


async def test_a_write_waits_only_for_its_own_stack(ours, theirs, postgres, database_url):
    store = Stacks(ours)
    leases = {name: await store.acquire(name) for name in "ab"}
    with theirs.connected(locks=["stack a", RECORDS]):
        publishing = asyncio.create_task(Replicas(ours).publish("topic", "value"))
        await eventually(lambda: postgres.query(database_url, WAITING) == [(1,)], "it waits")
        await asyncio.wait_for(store.write(leases["b"], Batch()), 5)
        writing = asyncio.create_task(store.write(leases["a"], Batch()))
        await eventually(lambda: postgres.query(database_url, WAITING) == [(2,)], "both wait")
    await asyncio.gather(publishing, writing)


async def test_a_lease_changes_hands_only_between_writes(ours, theirs, postgres, database_url):
    member = await Replicas(ours).join("replica", True, 60)
    with theirs.connected(locks=["stack a"]):
        claiming = asyncio.create_task(Replicas(ours).claim(member, ["a"]))
        await eventually(lambda: postgres.query(database_url, WAITING) == [(1,)], "it waits")
    assert [lease.stack for lease in await claiming] == ["a"]


def owning(stack):
    records = (Record(key, Ref("v1", "ConfigMap", "shop", key)) for key in "xy")
    return {("p", r.key): InventoryEntry("p", "t", stack, r, False, False, False) for r in records}


async def test_a_move_that_deadlocks_with_its_giver_is_tried_again(
    ours, theirs, postgres, database_url
):
    store = Stacks(ours)
    await store.write(await store.acquire("giver"), Batch(owning("giver")))
    lease, rows = await store.acquire("taker"), owning("taker")
    touch = text("UPDATE resources SET target = 't' WHERE key = :key")
    with theirs.connected(locks=["stack giver"]) as giver:
        giver.exec_driver_sql("SET LOCAL deadlock_timeout = '1min'; SET LOCAL lock_timeout = 0")
        giver.execute(touch, {"key": "y"})
        taking = asyncio.create_task(store.write(lease, Batch(rows, dict.fromkeys(rows, "giver"))))
        waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
        await eventually(lambda: postgres.query(database_url, waiting) == [(1,)], "it waits")
        giver.execute(touch, {"key": "x"})
    assert not (await taking).owned_by_others
    assert await store.owning() == {"taker"}


async def test_so_is_one_whose_giver_is_slow(folder, theirs, postgres, database_url, monkeypatch):
    monkeypatch.setattr("gitsync.store.postgres.LOCK_TIMEOUT_SECONDS", 0.5)
    waiting = "SELECT waitstart FROM pg_locks WHERE NOT granted AND waitstart IS NOT NULL"
    with closing(Database(folder, database_url)) as impatient:
        store, waits = Stacks(impatient), set()
        await store.write(await store.acquire("giver"), Batch(owning("giver")))
        lease, rows = await store.acquire("taker"), owning("taker")

        def has_timed_out():
            waits.update(postgres.query(database_url, waiting))
            return taking.done() or len(waits) > 1

        with theirs.connected(locks=["stack giver"]) as giver:
            giver.execute(text("UPDATE resources SET target = 't'"))
            batch = Batch(rows, dict.fromkeys(rows, "giver"))
            taking = asyncio.create_task(store.write(lease, batch))
            await eventually(has_timed_out, "its first wait has ended")
        assert not (await taking).owned_by_others
        assert await store.owning() == {"taker"}


async def test_each_change_is_read_once_in_whichever_order_they_commit(ours, theirs):
    async def news():
        nonlocal seen
        shared = await Replicas(ours).read(seen)
        seen = shared.snapshot
        return set(shared.stacks)

    seen = None
    await Stacks(ours).set_pause("old", PAUSE)
    assert await news() == {"old"}
    with theirs.connected(locks=["stack first"]) as slow:
        ensure(slow, "first")
        changed(theirs, slow, "first", pause=theirs.pack(PAUSE))
        await Stacks(ours).set_pause("second", PAUSE)
        assert [await news(), await news()] == [{"second"}, set()]
    assert [await news(), await news()] == [{"first"}, set()]
    seen = f"{2**40}:{2**40}:"  # From a server that was further on.
    assert await news() == {"old", "first", "second"}
