"""A bad commit changes nothing, and the revision in force stays enforced."""

import shutil

import pytest

from tests.support.processes import eventually
from tests.support.rig import ARGO, thing, things

BAD = {
    "broken YAML": ("a:\n b: 1\n  c: 2", "apps/a/bad.yaml:3"),
    "no resource": ("replicas: 3", "apps/a/bad.yaml:1"),
    "declared twice": (thing("two"), "apps/a/bad.yaml:1"),
    "no target": (thing("x", group="nowhere"), "no target serves nowhere/v1"),
    "rejected": (thing("invalid", marks={ARGO + "sync-wave": "5"}), "Thing/invalid is not valid"),
    "misspelt": (thing("x", marks={"gitsync/prnue": "false"}), "Did you mean gitsync/prune?"),
    "unsupported": (thing("x", marks={ARGO + "sync-options": "Prune=never"}), "Prune=never"),
    "cycle": (thing("x", marks={"gitsync/depends-on": "Thing/x"}), "Thing/x -> Thing/x"),
    "unknown name": (thing("x", marks={"gitsync/depends-on": "Thing/tow"}), "'Thing/two'"),
    "expression": (thing("x", {"n": "${gitsync: vars.nope}"}), "spec.n: the expression"),
    "generateName": (thing("x-", generated=True), "only a hook"),
}


@pytest.mark.parametrize("fault", BAD)
async def test_a_bad_stack_applies_nothing_and_others_carry_on(rig, fault):
    text, expected = BAD[fault]
    rig.world.rejected.add("invalid")
    good = rig.repo.commit(things("a", "one", "two", "three") | things("b", "other"))
    await rig.sync()
    rig.world.writes.clear()
    result = await rig.apply(
        {"apps/a/bad.yaml": text, "apps/a/one.yaml": None}
        | things("a", "two", n=2)
        | things("b", "other", n=2)
    )
    assert (result["a"].state, result["a"].applied_revision) == ("failed", good)
    assert expected in result["a"].message
    assert rig.world.writes == [("update", "other")]


async def test_a_later_commit_elsewhere_leaves_the_stack_failed(rig):
    rig.repo.commit(things("a", "one"))
    await rig.follow()
    await rig.push({"apps/a/bad.yaml": "{"})
    runs = len(await rig.runs())
    revision = await rig.push({"README.md": "hello"})
    assert (rig.status("a").state, rig.status("a").revision) == ("failed", revision)
    assert len(await rig.runs()) == runs


async def test_the_revision_in_force_outlives_a_force_push_and_the_mirror(rig):
    good = rig.repo.commit(things("a", "one"))
    await rig.sync()
    await rig.close()
    rig.repo.write(things("a", "one", n=2) | {"apps/a/bad.yaml": "{"})
    rig.repo.git("add", "-A")
    rig.repo.git("commit", "--amend", "-m", "Rewritten")
    shutil.rmtree(rig.folder / ".gitsync" / "mirrors")
    await rig.follow()
    rig.world.edit("one", None)
    await rig.settle()
    assert (rig.world.spec("one"), rig.status("a").applied_revision) == ({"n": 1}, good)
    assert rig.status("a").state == "failed"


async def test_drift_is_repaired_during_a_hold_and_the_digest_stays(rig):
    rig.configure(approval="manual")
    rig.repo.commit(things("a", "one", "two"))
    await rig.follow()
    await rig.approve(rig.status("a"))
    await rig.push(things("a", "two", n=2))
    digest = rig.status("a").digest
    for name in ("one", "two"):
        rig.world.edit(name, {"n": 9})
    await rig.settle()
    assert [rig.world.spec("one"), rig.world.spec("two")] == [{"n": 1}, {"n": 1}]
    await rig.until("a", state="held", digest=digest)


async def test_a_half_applied_revision_goes_forward_without_pruning(rig):
    rig.repo.commit(things("a", "app", "old", "rest"))
    await rig.follow()
    rig.world.refused.add("extra")
    half = await rig.push(things("a", "app", "extra", n=2) | {"apps/a/old.yaml": None})
    assert (rig.status("a").state, rig.status("a").applied_revision) == ("failed", half)
    await rig.push({"apps/a/bad.yaml": "{"})
    rig.world.refused.clear()
    rig.world.edit("app", {"n": 9})
    await rig.settle()
    assert [rig.world.spec("app"), rig.world.spec("extra")] == [{"n": 2}, {"n": 2}]
    assert "old" in rig.world.objects
    await rig.push({"apps/a/bad.yaml": None})
    assert "old" not in rig.world.objects


async def test_a_revision_whose_first_write_is_refused_is_not_in_force(rig):
    good = rig.repo.commit(things("a", "one"))
    await rig.follow()
    rig.world.refused.add("extra")
    await rig.push(things("a", "extra", "one", n=2))
    rig.world.edit("one", {"n": 9})
    await rig.settle()
    assert (rig.status("a").applied_revision, rig.world.spec("one")) == (good, {"n": 1})


async def test_a_new_stack_with_no_resources_or_no_folder_is_an_error(rig):
    rig.stacks |= {"typo": {"path": "ap/*", "target": "world"}}
    result = await rig.apply({"apps/a/README.md": "soon"})
    assert "has no resources" in result["a"].message
    assert "no folder that matches ap/*" in result["typo"].message
    assert {status.state for status in result.values()} == {"failed"}


async def test_a_deleted_branch_deletes_nothing(rig):
    rig.configure(branch="prod")
    rig.repo.commit(things("a", "one"))
    rig.repo.git("branch", "prod")
    await rig.sync()
    rig.repo.git("branch", "-D", "prod")
    rig.world.edit("one", {"n": 9})
    status = (await rig.sync())["a"]
    assert (status.state, rig.world.spec("one")) == ("failed", {"n": 1})
    assert "prod" in status.message


async def test_a_revision_finished_behind_a_broken_commit_is_pruned_after_the_revert(rig):
    await rig.apply(things("a", "x", "y", "z"))
    rig.world.refused.add("y")
    await rig.apply(things("a", "x", "y", n=2) | {"apps/a/z.yaml": None})
    rig.world.refused.clear()
    await rig.apply({"apps/a/bad.yaml": "{"})
    await rig.apply({"apps/a/bad.yaml": None})
    assert set(rig.world.objects) == {"x", "y"}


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
