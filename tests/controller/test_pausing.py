"""A pause stops every write, and covers the stacks that appear meanwhile."""

import pytest

from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.model.errors import GitsyncError
from tests.support.processes import eventually
from tests.support.releases import versions
from tests.support.rig import acts, things


async def test_a_pause_stops_a_pass_midway_and_survives_a_restart(rig):
    await rig.apply(things("a", "one", "two"))

    async def pause(_change):
        rig.world.after_write = None
        await rig.commands.pause(["apps/a"], "incident", None)

    rig.world.after_write = pause
    assert (await rig.apply(things("a", "one", "two", n=2)))["a"].state == "paused"
    await rig.follow()
    assert (rig.world.spec("two"), acts(rig.status("a"))) == ({"n": 1}, [("update", "two")])
    assert "paused by tester: incident" in rig.status("a").message
    await rig.commands.resume(["apps/a"])
    await rig.until("a", state="synced")
    assert rig.world.spec("two") == {"n": 2}


async def test_a_pause_can_end_by_itself(rig):
    rig.repo.commit(things("a", "one"))
    await rig.follow()
    await rig.commands.pause(["apps/a"], "a moment", 0.3)
    rig.world.edit("one", {"n": 9})
    await eventually(lambda: rig.world.spec("one") == {"n": 1}, "repaired after the pause")


async def test_a_pause_of_all_stops_a_stack_that_a_commit_adds(rig):
    await rig.apply(things("a", "x"))
    await rig.commands.pause(["*"], "an incident", None)
    await rig.open()
    added = (await rig.apply(things("b", "y")))["b"]
    assert "paused by tester: an incident" in added.message and "y" not in rig.world.objects
    await rig.commands.resume(["apps/b"])
    assert (await rig.sync())["b"].state == "synced"
    await rig.commands.resume(["*"])
    assert (await rig.apply(things("c", "z")))["c"].state == "synced"


async def test_a_pause_covers_no_new_stack_beyond_its_patterns_or_its_token(rig):
    await rig.apply(things("a", "x") | things("shop", "y"))
    await rig.commands.pause(["apps/a"], "one", None)
    shop = Caller("shop", lambda name: name.startswith("apps/shop"), ("apps/shop*",))
    await Commands(rig.engine, shop).pause(["*"], "ours", None)
    after = await rig.apply(things("b", "z") | things("shop-2", "w"))
    assert (after["b"].state, after["shop-2"].state) == ("synced", "paused")


async def test_ending_a_pause_does_not_end_the_rollback_before_it(rig):
    await versions(rig, 1, 2)
    await rig.commands.rollback("apps/a")
    await rig.commands.pause(["*"], "maintenance", None)
    await rig.commands.resume(["*"])
    assert "rolled back" in (await rig.sync())["a"].message and rig.world.spec("x") == {"n": 1}


async def test_a_paused_stack_keeps_what_it_owns(rig):
    await rig.apply(things("a", "moved", "stays") | things("b", "other"))
    await rig.commands.pause(["apps/a"], "incident", None)
    rig.world.edit("moved", {"n": 9})
    await rig.apply({"apps/a/moved.yaml": None} | things("b", "moved"))
    assert rig.world.spec("moved") == {"n": 9}


async def test_a_renamed_folder_stays_paused(rig):
    await rig.apply(things("a", "x"))
    await rig.commands.pause(["apps/a"], "incident", None)
    rig.world.edit("x", {"n": 9})
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.apply(None)
    assert rig.world.spec("x") == {"n": 9}


async def test_a_paused_stack_stores_no_approval(rig):
    files = things("a", "x", "y")
    await rig.apply(files)
    held = (await rig.apply(dict.fromkeys(files)))["a"]
    await rig.commands.pause(["apps/a"], "wait", None)
    with pytest.raises(GitsyncError, match="is paused"):
        await rig.approve(held)
    await rig.apply(files)
    await rig.commands.resume(["apps/a"])
    assert (await rig.apply(dict.fromkeys(files)))["a"].state == "held"
