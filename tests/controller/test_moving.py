"""Resources that change stacks."""

import pytest

from tests.controller.rig import acts, thing, things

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
