"""Sequences in which two features meet."""

import asyncio
import json

import pytest

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError
from tests.controller.rig import ARGO, thing, things
from tests.support.processes import eventually


def hook(name, when, **marks):
    return thing(name, marks={"gitsync/hook": when, **marks}, kind="Hook")


def stack_document(name, **spec):
    body = {"apiVersion": "gitsync/v1", "kind": "Stack", "metadata": {"name": name}, "spec": spec}
    return json.dumps(body)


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


async def test_a_stack_killed_half_way_does_not_show_as_synced(rig):
    rig.repo.commit(things("a", "x", "y"))
    await rig.follow()
    reached = asyncio.Event()

    async def stall(_change):
        reached.set()
        await asyncio.Event().wait()

    rig.world.after_write = stall
    rig.repo.commit(things("a", "x", "y", n=2))
    await rig.engine.sources.refresh("infra")
    await reached.wait()
    await rig.kill()
    await rig.open()
    [status] = await rig.commands.status(())
    assert rig.world.spec("y") == {"n": 1}
    assert status.state != "synced"


async def test_a_dependency_that_is_gone_does_not_block_a_repair(rig):
    rig.stacks["web"] = {"path": "web", "target": "world", "depends_on": ["apps/a"]}
    await rig.apply(things("a", "x") | {"web/site.yaml": thing("site")})
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.apply(None)
    await rig.apply({"README.md": "later"})
    rig.world.edit("site", {"n": 9})
    await rig.sync()
    assert rig.world.spec("site") == {"n": 1}


async def test_a_stack_that_turns_to_observing_is_not_degraded(rig):
    await rig.apply(things("a", "x"))
    rig.configure(mode="observe", timeout="100ms")
    await rig.open()
    status = (await rig.sync(wait=True))["a"]
    assert (status.state, status.health) == ("synced", "unknown"), status.message


@pytest.mark.parametrize("beside", ["a waiting deletion", "a reader"])
async def test_a_repair_that_never_lasts_ends_its_pass(rig, beside):
    reader = thing("reader", {"of": "${gitsync: resources['Thing/x'].status.id}"})
    files = things("a", "x", "y", "z") | things("b", "other")
    await rig.apply(files | ({"apps/a/reader.yaml": reader} if beside == "a reader" else {}))
    if beside == "a waiting deletion":
        await rig.apply({"apps/a/y.yaml": None, "apps/b/bad.yaml": "{"})
    rig.world.writes.clear()
    rig.world.listener = None

    async def undo(_change):
        if len(rig.world.writes) < 50:
            rig.world.edit("x", {"n": 9})

    rig.world.edit("x", {"n": 9})
    rig.world.after_write = undo
    await rig.sync("apps/a")
    assert len(rig.world.writes) < 10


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


async def test_a_failure_hook_needs_approval_like_all_else(rig):
    await rig.apply(things("a", "x"))
    rig.configure(approval="manual")
    await rig.open()
    rig.world.health["x"] = "degraded"
    await rig.apply({"apps/a/undo.yaml": hook("undo", "failed")})
    assert "undo" not in rig.world.objects


async def test_taking_over_a_new_place_keeps_the_order_of_stacks(rig):
    rig.stacks["web"] = {"path": "web", "target": "world", "depends_on": ["apps/a"]}
    await rig.apply(things("a", "database") | {"web/site.yaml": thing("site")})
    rig.world.place, rig.world.objects = "world-2", {}
    rig.world.health["database"] = "progressing"
    await rig.open()
    await rig.sync(take_over=True)
    assert set(rig.world.objects) == {"database"}


async def test_a_declared_stack_that_changes_target_and_content_is_held(rig):
    rig.other.group = "world"
    rig.stacks = {"teams": {"path": "teams", "target": "world"}}
    rig.stacks["teams"]["grants"] = {"targets": ["world", "other"], "namespaces": ["*"]}
    await rig.apply({"teams/a.yaml": stack_document("a", path="apps/a")} | things("a", "x"))
    moved = {"teams/a.yaml": stack_document("a", path="apps/a", target="other")}
    status = (await rig.apply(moved | things("a", "x", n=2)))["teams/a"]
    assert status.state == "held", status.message


async def test_stacks_of_a_vanished_parent_stay_approvable(rig):
    grants = {"namespaces": ["*"]}
    rig.stacks = {"teams": {"path": "teams/*", "target": "world", "grants": grants}}
    await rig.apply({"teams/t/a.yaml": stack_document("a", path="apps/a")} | things("a", "x"))
    assert set(rig.world.objects) == {"x"}
    held = (await rig.apply({"teams/t/a.yaml": None}))["teams/t/a"]
    await rig.apply({"README.md": "later"})
    await rig.approve(held)
    assert rig.world.objects == {}


async def test_approved_drift_updates_what_reads_it(rig):
    rig.configure(drift="report")
    reader = thing("reader", {"of": "${gitsync: resources['Thing/x'].status.id}"})
    await rig.apply(things("a", "x") | {"apps/a/reader.yaml": reader})
    rig.world.listener = None
    rig.world.edit("x", None)
    status = (await rig.sync())["a"]
    assert status.state == "drifted", status.message
    await rig.approve(status)
    assert rig.world.spec("reader") == {"of": f"id-{rig.world.objects['x']['id']}"}


async def test_a_repair_during_a_broken_commit_updates_what_reads_it(rig):
    reader = thing("reader", {"of": "${gitsync: resources['Thing/x'].status.id}"})
    await rig.apply(things("a", "x") | {"apps/a/reader.yaml": reader})
    rig.world.listener = None
    rig.world.edit("x", None)
    await rig.apply({"apps/a/bad.yaml": "{"})
    assert rig.world.spec("reader") == {"of": f"id-{rig.world.objects['x']['id']}"}


async def test_a_hook_that_succeeded_is_not_repeated_by_retries(rig):
    marks = {f"{ARGO}hook": "Sync", f"{ARGO}hook-delete-policy": "HookSucceeded"}
    rig.world.refused.add("x")
    rig.repo.commit(things("a", "x") | {"apps/a/a.yaml": thing("migrate", marks=marks)})
    await rig.follow()
    rig.world.refused.clear()
    await rig.until("a", state="synced")
    assert rig.world.writes.count(("run", "migrate")) == 1


async def test_forgetting_a_declared_stack_touches_nothing(rig):
    rig.repo.commit(things("a", "x") | {"apps/a/h.yaml": hook("migrate", "before")})
    await rig.follow()
    rig.world.writes.clear()
    await rig.commands.forget(["apps/a"])
    await rig.push({"README.md": "later"})
    assert rig.world.writes == []


async def test_the_timer_outlives_a_database_fault(rig):
    rig.configure(interval="300ms")
    rig.repo.commit(things("a", "x"))
    await rig.follow()
    load = rig.engine.store.load

    async def fail_once(_name):
        rig.engine.store.load = load
        rig.world.listener.drifted("apps/a")
        raise GitsyncError("the database failed")

    rig.engine.store.load = fail_once
    await eventually(lambda: rig.engine.store.load == load, "the timer fires")
    await rig.settle()
    rig.world.objects["x"]["spec"] = {"n": 9}
    await eventually(lambda: rig.world.spec("x") == {"n": 1}, "the timer repairs it")


async def test_an_observed_dependency_in_sync_lets_a_stack_by(rig):
    rig.world.put("x", {"n": 1})
    rig.configure(mode="observe")
    rig.stacks["web"] = {"path": "web", "target": "world", "depends_on": ["apps/a"]}
    result = await rig.apply(things("a", "x") | {"web/site.yaml": thing("site")})
    assert result["web"].state == "synced", result["web"].message


async def test_an_approval_of_a_guess_does_not_cover_a_known_move(rig):
    await rig.apply(things("a", "moved", "stays") | things("b", "other"))
    guess = (await rig.apply({"apps/a/moved.yaml": None, "apps/b/bad.yaml": "{"}))["a"]
    rig.world.rejected.add("invalid")
    known = (await rig.apply({"apps/b/bad.yaml": None} | things("b", "moved", "invalid")))["a"]
    assert known.digest != guess.digest


async def test_secrets_in_force_are_masked_after_a_restart(rig, monkeypatch):
    body = json.loads(thing("s", kind="Secret")) | {"stringData": {"key": "correct horse"}}
    await rig.apply({"apps/a/s.yaml": json.dumps(body)})
    rig.repo.commit({"apps/a/s.yaml": "{"})
    monkeypatch.setattr(secrets, "_register", secrets._Register())
    await rig.open()

    async def quote(_change):
        raise GitsyncError("the value correct horse is refused")

    rig.world.before_write = quote
    rig.world.edit("s", None)
    [note] = (await rig.sync())["a"].notes
    assert "is refused" in note and "correct horse" not in note


async def test_a_plan_does_not_call_a_failed_hook_in_sync(rig):
    await rig.apply(
        things("a", "x")
        | {"apps/a/h.yaml": thing("check", marks={"gitsync/hook": "after"}, kind="Job")}
    )
    rig.world.set_health("check", "degraded")
    await rig.until("a", state="failed")
    assert (await rig.plan())["a"].state != "synced"


async def test_a_revision_finished_behind_a_broken_commit_is_pruned_after_the_revert(rig):
    await rig.apply(things("a", "x", "y", "z"))
    rig.world.refused.add("y")
    await rig.apply(things("a", "x", "y", n=2) | {"apps/a/z.yaml": None})
    rig.world.refused.clear()
    await rig.apply({"apps/a/bad.yaml": "{"})
    await rig.apply({"apps/a/bad.yaml": None})
    assert set(rig.world.objects) == {"x", "y"}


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


async def test_an_output_that_never_becomes_healthy_fails_the_reader(rig):
    outputs = {"n": "${gitsync: resources['Thing/db'].spec.n}"}
    rig.stacks["db"] = {"path": "db", "target": "world", "outputs": outputs}
    web = thing("web", {"n": "${gitsync: outputs['db'].n}"})
    await rig.apply({"db/db.yaml": thing("db"), "apps/a/web.yaml": web}, wait=True)
    rig.world.health["web"] = "degraded"
    status = (await rig.apply({"db/db.yaml": thing("db", {"n": 2})}, wait=True))["a"]
    assert (rig.world.spec("web"), status.state) == ({"n": 2}, "failed")


async def test_what_was_never_made_does_not_hide_a_mass_deletion(rig):
    await rig.apply(things("a", "p", "q", "r", "s"))
    planned = things("a", *(f"new{n}" for n in range(8)))
    rig.world.refused.add("new1")
    await rig.apply(planned)
    status = (await rig.apply(dict.fromkeys(planned | things("a", "p", "q", "r"))))["a"]
    assert (status.state, "p" in rig.world.objects) == ("held", True)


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


async def test_a_commit_elsewhere_costs_a_reader_nothing(rig):
    outputs = {"n": "${gitsync: resources['Thing/db'].spec.n}"}
    rig.stacks["db"] = {"path": "db", "target": "world", "outputs": outputs}
    web = thing("web", {"n": "${gitsync: outputs['db'].n}"})
    rig.repo.commit({"db/db.yaml": thing("db"), "apps/a/web.yaml": web})
    await rig.follow()
    plans = rig.world.plans
    await rig.push({"README.md": "later"})
    assert rig.world.plans == plans


async def test_a_failed_rename_can_be_reverted(rig):
    await rig.apply(things("a", "x") | {"apps/a/data.yaml": thing("data", kind="Volume")})
    rig.world.refused.add("x")
    rig.repo.git("mv", "apps/a", "apps/c")
    await rig.apply(things("c", "x", n=2))
    rig.repo.git("revert", "--no-edit", "HEAD")
    result = await rig.sync()
    assert (result["a"].state, await rig.owned("a")) == ("synced", {"x", "data"})
    assert "delete" not in dict(rig.world.writes)


async def test_waves_go_on_behind_a_broken_commit(rig):
    late = thing("late", marks={f"{ARGO}sync-wave": "1"})
    rig.world.health["x"] = "progressing"
    rig.repo.commit(things("a", "x") | {"apps/a/late.yaml": late})
    await rig.follow()
    await rig.push({"apps/a/bad.yaml": "{"})
    rig.world.set_health("x", "healthy")
    await eventually(lambda: "late" in rig.world.objects, "it goes on")


async def test_a_refused_commit_does_not_undo_reported_drift_after_its_revert(rig):
    rig.configure(drift="report")
    await rig.apply(things("a", "x", "y"))
    rig.world.edit("x", {"n": 9})
    rig.world.refused.add("x")
    await rig.apply(things("a", "x", n=2))
    rig.world.refused.clear()
    await rig.apply(things("a", "x") | things("a", "y", n=2))
    assert rig.world.spec("x") == {"n": 9}


async def test_a_new_stack_that_inherits_one_resource_is_still_an_install(rig):
    await rig.apply(things("a", "moved", "stays"))
    seed = thing("seed", marks={"helm.sh/hook": "pre-install"}, kind="Hook")
    fresh = things("b", "moved", "p", "q", "r") | {"apps/b/seed.yaml": seed}
    await rig.apply({"apps/a/moved.yaml": None} | fresh)
    assert ("run", "seed") in rig.world.writes


async def test_the_digest_of_a_wait_beside_a_failure_hook_can_be_approved(rig):
    undo = {"apps/a/undo.yaml": hook("undo", "failed")}
    await rig.apply(things("a", "x", "y", "z") | things("b", "other") | undo)
    rig.configure(approval="manual")
    await rig.open()
    held = (await rig.apply({"apps/a/x.yaml": None, "apps/b/bad.yaml": "{"}))["a"]
    waiting = await rig.approve(held)
    if waiting.state == "held":
        await rig.approve(waiting)
    assert "x" not in rig.world.objects
