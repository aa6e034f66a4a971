"""Resources that change stacks."""

import pytest

from tests.support.processes import eventually
from tests.support.rig import acts, instant_hook, thing, things

MOVE = {"apps/a/moved.yaml": None} | things("b", "moved")


@pytest.fixture
async def before(rig):
    await rig.apply(things("a", "moved", "stays") | things("b", "other"))
    rig.world.writes.clear()


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_a_move_keeps_the_object_in_either_order(rig, before, order):
    rig.repo.commit(MOVE)
    planned = await rig.plan()
    assert (acts(planned["a"]), acts(planned["b"])) == ([], [("move", "moved")])
    for name in order:
        await rig.open()
        await rig.sync(f"apps/{name}")
    assert rig.world.writes == []
    assert (await rig.owned("a"), await rig.owned("b")) == ({"stays"}, {"other", "moved"})


async def test_a_deletion_waits_while_another_stack_fails_to_render(rig, before):
    await rig.follow()
    await rig.push(MOVE | {"apps/b/bad.yaml": "{"} | things("a", "stays", n=2))
    status = rig.status("a")
    assert (status.state, acts(status)) == ("held", [("delete", "moved")])
    assert "apps/b fails to render" in status.message
    assert rig.world.writes == [("update", "stays")]
    await rig.push({"apps/b/bad.yaml": None})
    await rig.until("a", state="synced", notes=[])
    assert rig.world.writes == [("update", "stays")]


async def test_a_waiting_deletion_can_be_approved(rig, before):
    changes = {"apps/a/moved.yaml": None, "apps/b/bad.yaml": "{"} | things("a", "stays", n=2)
    await rig.approve((await rig.apply(changes))["a"])
    assert "moved" not in rig.world.objects


async def test_a_deletion_waits_for_a_stack_that_cannot_take_it_yet(rig, before):
    rig.world.rejected.add("invalid")
    result = await rig.apply(MOVE | things("b", "invalid"))
    assert result["a"].state == "held"
    assert "apps/b declares it" in result["a"].message
    assert rig.world.writes == []


async def test_a_renamed_folder_is_a_move_and_no_mass_deletion(rig, before):
    await rig.follow()
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.push()
    assert [(s.name, s.state) for s in await rig.commands.status(())] == [
        ("apps/b", "synced"),
        ("apps/c", "synced"),
    ]
    assert (rig.world.writes, await rig.owned("c")) == ([], {"moved", "stays"})


async def test_a_definition_renamed_in_the_config_is_a_move(rig, before):
    rig.stacks = {"services": rig.stacks["apps"]}
    await rig.open()
    await rig.sync()
    assert [status.name for status in await rig.commands.status(())] == ["services/a", "services/b"]
    assert rig.world.writes == []


async def test_a_move_between_two_names_of_one_place(rig):
    rig.providers["alias"] = rig.world.provider
    rig.stacks["far"] = {"path": "far", "target": "alias"}
    await rig.apply(things("a", "moved", "stays") | {"far/x.yaml": thing("x")})
    rig.repo.commit({"apps/a/moved.yaml": None, "far/moved.yaml": thing("moved")})
    await rig.open()
    await rig.sync("apps/a")
    assert acts((await rig.sync("far"))["far"]) == [("move", "moved")]


async def test_two_stacks_wanting_one_resource_is_an_error_naming_both(rig, before):
    result = await rig.apply(things("b", "stays", n=2) | things("c", "new") | things("d", "new"))
    assert "apps/b and apps/a both declare it" in result["b"].message
    assert {result[name].state for name in "bcd"} == {"failed"}
    assert (result["a"].state, rig.world.writes) == ("synced", [])


async def test_a_held_stack_does_not_repair_what_it_has_lost(rig):
    rig.repo.commit(things("a", "moved", "x", "y", "z", "w") | things("b", "other"))
    await rig.follow()
    removed = {f"apps/a/{name}.yaml": None for name in ("moved", "x", "y", "z")}
    await rig.push(removed | things("b", "moved", n=2))
    rig.world.edit("x", {"n": 9})
    await rig.settle()
    assert rig.status("a").state == "held"
    assert [rig.world.spec("moved"), rig.world.spec("x")] == [{"n": 2}, {"n": 1}]


async def test_a_stack_can_leave_its_glob_for_a_definition_of_its_own(rig):
    await rig.apply(things("a", "x") | things("b", "y"))
    rig.configure(exclude=["apps/a"])
    rig.stacks["apps/a"] = {"path": "apps/a", "target": "world"}
    await rig.open()
    assert (await rig.sync())["a"].state == "synced" and len(rig.world.writes) == 2


async def test_approving_both_ends_of_a_move_keeps_the_object(rig):
    data = thing("data", kind="Volume")
    await rig.apply(things("a", "stays") | things("b", "other") | {"apps/a/data.yaml": data})
    rig.configure(approval="manual")
    await rig.follow()
    await rig.push({"apps/a/data.yaml": None, "apps/b/data.yaml": data} | things("a", "stays", n=2))
    await rig.approve(rig.status("a"))
    await rig.settle()
    assert ("delete", "data") not in rig.world.writes
    await rig.approve(rig.status("b"))
    await rig.until("a", state="synced")
    assert (rig.world.spec("stays"), await rig.owned("b")) == ({"n": 2}, {"other", "data"})


async def test_a_waiting_deletion_of_data_says_that_data_would_be_lost(rig):
    data = thing("data", kind="Volume")
    await rig.apply(things("a", "stays") | things("b", "other") | {"apps/a/data.yaml": data})
    rig.world.rejected.add("invalid")
    moved = {"apps/a/data.yaml": None, "apps/b/data.yaml": data}
    status = (await rig.apply(moved | things("b", "invalid")))["a"]
    assert status.state == "held"
    assert "data would be lost" in status.message


async def test_a_renamed_folder_runs_no_install_hook(rig):
    seed = thing("seed", marks={"helm.sh/hook": "pre-install"}, kind="Hook")
    await rig.apply(things("a", "x") | {"apps/a/seed.yaml": seed})
    rig.world.writes.clear()
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.apply(None)
    assert rig.world.writes == []


async def test_a_renamed_folder_with_live_values_syncs_at_once(rig):
    reader = thing("reader", {"of": "${gitsync: resources['Thing/x'].status.id}"})
    await rig.apply(things("a", "x") | {"apps/a/reader.yaml": reader})
    rig.repo.git("mv", "apps/a", "apps/c")
    status = (await rig.apply(None))["c"]
    assert status.state == "synced", status.message


async def test_an_approval_of_a_guess_does_not_cover_a_known_move(rig):
    await rig.apply(things("a", "moved", "stays") | things("b", "other"))
    guess = (await rig.apply({"apps/a/moved.yaml": None, "apps/b/bad.yaml": "{"}))["a"]
    rig.world.rejected.add("invalid")
    known = (await rig.apply({"apps/b/bad.yaml": None} | things("b", "moved", "invalid")))["a"]
    assert known.digest != guess.digest


async def test_a_failed_rename_can_be_reverted(rig):
    await rig.apply(things("a", "x") | {"apps/a/data.yaml": thing("data", kind="Volume")})
    rig.world.refused.add("x")
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.apply(things("c", "x", n=2))
    rig.repo.git("revert", "--no-edit", "HEAD")
    result = await rig.sync()
    assert (result["a"].state, await rig.owned("a")) == ("synced", {"x", "data"})
    assert "delete" not in dict(rig.world.writes)


async def test_a_new_stack_that_inherits_one_resource_is_still_an_install(rig):
    await rig.apply(things("a", "moved", "stays"))
    seed = thing("seed", marks={"helm.sh/hook": "pre-install"}, kind="Hook")
    fresh = things("b", "moved", "p", "q", "r") | {"apps/b/seed.yaml": seed}
    await rig.apply({"apps/a/moved.yaml": None} | fresh)
    assert ("run", "seed") in rig.world.writes


async def test_the_digest_of_a_wait_beside_a_failure_hook_can_be_approved(rig):
    undo = {"apps/a/undo.yaml": instant_hook("undo", "failed")}
    await rig.apply(things("a", "x", "y", "z") | things("b", "other") | undo)
    rig.configure(approval="manual")
    await rig.open()
    held = (await rig.apply({"apps/a/x.yaml": None, "apps/b/bad.yaml": "{"}))["a"]
    waiting = await rig.approve(held)
    if waiting.state == "held":
        await rig.approve(waiting)
    assert "x" not in rig.world.objects


async def test_a_stack_that_a_person_rolled_back_keeps_what_it_owns(rig, before):
    await rig.apply(things("a", "stays", n=2))
    await rig.commands.rollback("apps/a")
    result = await rig.apply(MOVE | things("b", "moved", n=5))
    assert "gitsync resume apps/a" in result["b"].message and rig.world.spec("moved") == {"n": 1}
    await rig.commands.resume(["apps/a"])
    await rig.sync()
    assert rig.world.spec("moved") == {"n": 5}


async def test_what_waits_for_a_stack_that_cannot_take_it_is_made_again(rig, before):
    rig.world.rejected.add("invalid")
    await rig.apply(MOVE | things("b", "invalid"))
    rig.world.edit("moved", None)
    assert (await rig.sync())["a"].state == "held" and rig.world.spec("moved") == {"n": 1}


async def test_a_held_move_is_planned_again_after_its_giver_s_repair(rig, before):
    rig.stacks = {
        "apps/a": {"path": "apps/a", "target": "world"},
        "apps/b": {"path": "apps/b", "target": "world", "approval": "manual"},
    }
    await rig.follow()
    await rig.push(MOVE | things("b", "moved", n=5))
    digest = rig.status("b").digest
    rig.world.objects["moved"]["spec"] = {"n": 9}
    rig.world.listener.drifted("apps/b")  # A watch tells the stack that planned it last.
    await eventually(lambda: rig.world.spec("moved") == {"n": 1}, "the giver repairs it")
    await rig.settle()
    assert rig.status("b").digest == digest


@pytest.fixture
async def fleet(rig):
    """Two places of one type, each with a `shared` of its own. The second is down at the start."""
    rig.other.group = "world"
    rig.stacks["far"] = {"path": "far", "target": "other"}
    far = {f"far/{name}.yaml": thing(name) for name in ("shared", "stays")}
    await rig.apply(things("a", "shared", "moved", "gone", "stays", "too", "also") | far)
    rig.other.is_down = True
    await rig.follow()
    rig.world.writes.clear()


async def test_a_target_that_is_down_delays_no_deletion_of_what_it_has_or_lacks(rig, fleet):
    await rig.push({"apps/a/shared.yaml": None, "apps/a/gone.yaml": None})
    assert rig.status("a").state == "synced"
    assert sorted(rig.world.writes) == [("delete", "gone"), ("delete", "shared")]


async def test_deletions_wait_for_a_target_that_is_down_until_it_proves_to_be_another(rig, fleet):
    await rig.push(
        {"apps/a/moved.yaml": None, "far/moved.yaml": thing("moved"), "apps/a/gone.yaml": None}
    )
    assert (rig.status("a").state, rig.world.writes) == ("held", [])
    rig.other.is_down = False
    await rig.until("a", state="synced")
    await eventually(lambda: "moved" in rig.other.objects, "it is made there")
    assert sorted(rig.world.writes) == [("delete", "gone"), ("delete", "moved")]
