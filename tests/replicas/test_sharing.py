"""Engines in one process, each with its own state folder, on a real PostgreSQL."""

import asyncio
from collections import Counter

import pytest

from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.replicas import heartbeat, replica, sharding
from tests.support.counting import Counts, as_stored
from tests.support.processes import eventually
from tests.support.relay import Relay
from tests.support.rig import Rig, acts, stack_document, thing, things
from tests.support.world import World

NAMES = [f"s{number}" for number in range(8)]


def everything(n):
    return {path: text for name in NAMES for path, text in things(name, name, n=n).items()}


class Fleet:
    def __init__(self, folder, repo, url):
        self.folder, self.repo, self.url = folder, repo, url
        self.world, self.rigs = World("world"), []

    def new(self, url=None):
        (folder := self.folder / f"replica-{len(self.rigs)}").mkdir()
        rig = Rig(folder, self.repo)
        rig.world, rig.providers = self.world, {"world": self.world.provider}
        rig.top_level = {"database": url or self.url, "key": "dummy-shared-key"}
        self.rigs.append(rig)
        return rig

    async def pair(self, url=None):
        self.repo.commit(everything(1))
        first, second = self.new(url), self.new()
        await first.follow()
        await second.follow()
        await eventually(lambda: held(second) and len(held(first) | held(second)) == 8, "shared")
        await self.until_all(first, second)
        return first, second

    async def until_all(self, *rigs):
        for rig in rigs:
            for name in NAMES:
                await rig.until(name, state="synced", revision=self.repo.git("rev-parse", "HEAD"))


def held(rig):
    leases = rig.engine.worker.leases
    return {name.removeprefix("apps/") for name in leases.held if not leases.is_elsewhere(name)}


@pytest.fixture
async def fleet(tmp_path, repo, database_url):
    made = Fleet(tmp_path, repo, database_url)
    yield made
    for rig in made.rigs:
        await rig.close()


async def test_stacks_spread_out_and_a_cue_on_one_replica_reaches_all(fleet):
    first, second = await fleet.pair()
    assert held(first) and not held(first) & held(second)
    assert (first.agent.replica.leads, second.agent.replica.leads) == (True, False)
    fleet.repo.commit(everything(2))
    second.engine.sources.request_fetch("infra")
    await fleet.until_all(first, second)
    assert set(Counter(fleet.world.writes).values()) == {1}
    await first.close()
    await eventually(lambda: len(held(second)) == 8 and second.agent.replica.leads, "taken", 5)


async def test_any_replica_takes_any_command(fleet):
    first, second = await fleet.pair()
    name = min(held(second))
    fleet.world.objects[name]["spec"] = {"n": 9}
    assert acts((await first.sync())[name]) == [("update", name)]
    await first.apply({f"apps/{name}/v.yaml": thing("v", kind="Volume")})
    waiting = (await first.apply({f"apps/{name}/v.yaml": None}))[name]
    assert waiting.state == "held"
    assert (await first.approve(waiting)).state == "synced" and "v" not in fleet.world.objects
    await first.commands.pause([f"apps/{name}"], "wait", None)
    await second.apply(things(name, name, n=3))
    assert fleet.world.spec(name) == {"n": 1}
    await first.commands.resume([f"apps/{name}"])
    await eventually(lambda: fleet.world.spec(name) == {"n": 3}, "resumed")
    await first.until(name, state="synced")
    await first.commands.rollback(f"apps/{name}")
    assert fleet.world.spec(name) == {"n": 1}
    await first.commands.forget([f"apps/{name}"])
    await eventually(lambda: "forgotten" in second.status(name).message, "forgotten")
    assert not await second.owned(name)


async def test_a_replica_that_has_not_yet_heard_of_a_pause_steers_by_it(fleet, monkeypatch):
    first, second = await fleet.pair()
    monkeypatch.setattr(replica.Replica, "_adopt", lambda *_: None)
    await first.commands.pause(["apps/s0"], "a test", None)
    with pytest.raises(GitsyncError, match="is paused"):
        await second.commands.rollback("apps/s0", fleet.repo.git("rev-parse", "HEAD"))
    await second.commands.resume(["apps/s0"])
    assert (await first.engine.store.load("apps/s0")).pause is None


async def test_a_command_with_no_agent_of_its_own_asks_the_replicas_or_else_acts(fleet):
    fleet.repo.commit(everything(1))
    command = fleet.new()
    command.serves = False
    assert {status.state for status in (await command.sync()).values()} == {"synced"}
    await command.close()
    agent = fleet.new()
    await agent.follow()
    await fleet.until_all(agent)
    assert (await command.apply(everything(2)))["s0"].state == "synced"
    assert not held(command) and fleet.world.spec("s7") == {"n": 2}


async def test_dependencies_and_moves_cross_replicas(fleet):
    first, second = await fleet.pair()
    giver, taker = min(held(first)), min(held(second))
    await first.apply(things(giver, "moving"))
    identity = fleet.world.objects["moving"]["id"]
    fleet.repo.commit(things(taker, "moving") | {f"apps/{giver}/moving.yaml": None})
    await second.engine.sources.refresh("infra")
    await fleet.until_all(first, second)
    await eventually(lambda: fleet.world.objects["moving"]["id"] == identity, "the same object")
    assert "moving" in await first.owned(taker) and ("delete", "moving") not in fleet.world.writes


async def test_a_replica_that_cannot_fetch_does_not_take_a_stack_backwards(fleet):
    first, second = await fleet.pair()
    name = min(held(first))

    async def unreachable():
        raise TemporaryError("the remote is down")

    mirror = second.engine.sources.by_name["infra"]
    fetch, mirror.fetch = mirror.fetch, unreachable
    fleet.repo.commit(things(name, name, n=2))
    await first.sync(f"apps/{name}")
    await first.close()
    fleet.world.objects[name]["spec"] = {"n": 9}
    await second.commands.sync([f"apps/{name}"], wait=False, take_over=False)
    assert fleet.world.spec(name) == {"n": 2}
    mirror.fetch = fetch
    await second.sync()
    await fleet.until_all(second)
    assert fleet.world.spec(name) == {"n": 2}


async def test_a_replica_that_loses_its_database_stops_before_another_starts(
    fleet, postgres, monkeypatch
):
    monkeypatch.setattr(heartbeat, "_WRITING_SECONDS", 2.5)
    monkeypatch.setattr(heartbeat, "_BEAT_SECONDS", 0.2)
    for module in (heartbeat, replica):
        monkeypatch.setattr(module, "LEASE_SECONDS", 3.5)
    with Relay(postgres.port) as relay:
        first, second = await fleet.pair(postgres.url(fleet.url.rpartition("/")[2], relay.port))
        name, order = min(held(first)), []

        async def slow_write(_change):
            order.append("write")
            if len(order) == 1:
                relay.hang()
                try:
                    await asyncio.Future()
                finally:
                    order.append("given up")

        fleet.world.after_write = slow_write
        fleet.repo.commit(things(name, name, "later", n=2))
        first.engine.sources.request_fetch("infra")
        await second.engine.sources.refresh("infra")
        await eventually(lambda: "later" in fleet.world.objects and len(order) > 2, "taken over")
        assert order[:3] == ["write", "given up", "write"] and first.agent.replica.lapsed.is_set()
        await fleet.until_all(second)


async def test_every_replica_shows_what_one_has_fast_forwarded(fleet):
    fleet.world.is_watched = True
    first, second = await fleet.pair()
    counts = Counts(first), Counts(second)
    for name in ("a.md", "b.md"):
        fleet.repo.commit({name: ""})
        first.engine.sources.request_fetch("infra")
        await fleet.until_all(first, second)
    assert [count.passes for count in counts] == [[], []]

    stuck, former = min(held(first)), fleet.repo.git("rev-parse", "HEAD")
    never = asyncio.create_task(asyncio.sleep(60))
    first.engine.worker.queue.hold_back(f"apps/{stuck}", never)
    commit = fleet.repo.commit(things(stuck, stuck, n=2))
    first.engine.sources.request_fetch("infra")
    for name in set(NAMES) - {stuck}:
        await second.until(name, state="synced", applied_revision=commit)
    status = second.status(stuck)
    assert (status.state, status.applied_revision) == ("pending", former)
    never.cancel()
    await first.close()
    await fleet.until_all(second)
    assert await as_stored(second) == second.engine.status_cache.states


async def test_every_stack_is_held_while_the_replicas_have_different_targets(fleet):
    """As while a new gitsync.yaml has reached only one of them, or the other has refused it."""
    fleet.repo.commit(everything(1))
    first, second = fleet.new(), fleet.new()
    for rig, more in ((first, []), (second, ["s8", "s9"])):  # These would move s5.
        rig.providers = dict.fromkeys(NAMES + more, fleet.world.provider)
        rig.stacks = {f"apps/{name}": {"path": f"apps/{name}", "target": name} for name in NAMES}
        await rig.follow()
    await eventually(lambda: held(second) and len(held(first) | held(second)) == 8, "shared", 20)
    fleet.repo.commit(everything(2))
    second.engine.sources.request_fetch("infra")
    await fleet.until_all(first, second)


async def test_a_stack_that_each_replica_leaves_to_the_other_is_not_green(fleet, monkeypatch):
    monkeypatch.setattr(sharding, "UNHELD_SECONDS", 0, raising=False)
    fleet.repo.commit(things("a", "a") | things("b", "b"))
    first, second = fleet.new(), fleet.new()
    for rig, targets in ((first, "xy"), (second, "yx")):
        rig.providers = dict.fromkeys("xy", fleet.world.provider)
        pairs = zip("ab", targets, strict=True)
        rig.stacks = {f"apps/{n}": {"path": f"apps/{n}", "target": target} for n, target in pairs}
    await first.follow()
    for name in "ab":
        await first.until(name, state="synced", health="healthy")
    await second.follow()
    await eventually(lambda: len(held(first)) == 1, "one is given up")
    [kept], [left] = held(first), {"a", "b"} - held(first)
    for rig in (first, second):
        assert "no replica holds it" in (await rig.until(left, state="pending")).message
        assert rig.status(left).health == "unknown" and rig.status(kept).state == "synced"
    await second.close()
    await first.until(left, state="synced", health="healthy")


@pytest.mark.parametrize("is_announced", [True, False])
async def test_a_commit_that_changes_a_target_reaches_the_new_replica_without_a_poll(
    fleet, monkeypatch, is_announced
):
    def declaring(target):
        document = stack_document("a", path="a", target=target)
        return {"apps/a.yaml": document, "a/a.yaml": thing("a", {"on": target})}

    fleet.repo.commit(declaring("x"))
    rigs = fleet.new(), fleet.new()
    for rig in rigs:
        rig.providers = dict.fromkeys("xy", fleet.world.provider)
        grants = {"targets": ["x", "y"], "namespaces": ["*"]}
        rig.stacks = {"apps": {"path": "apps", "target": "x", "grants": grants}}
        await rig.follow()
    await eventually(lambda: all(r.engine.worker.leases._agents == {1, 2} for r in rigs), "joined")
    [giver] = await eventually(lambda: [rig for rig in rigs if "a" in held(rig)], "it is held")
    await giver.until("a", state="synced")
    if not is_announced:
        monkeypatch.setattr(sharding, "UNHELD_SECONDS", 0, raising=False)
        monkeypatch.setattr(replica.Replica, "_publish_fetch", lambda *_: None)
    commit = fleet.repo.commit(declaring("y"))
    await giver.engine.sources.refresh("infra")
    await giver.until("a", state="synced", applied_revision=commit)
    assert "a" not in held(giver) and fleet.world.spec("a") == {"on": "y"}
