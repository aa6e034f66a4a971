"""`gitsync/plan` is pending for as long as its plan is known to be out of date."""

import pytest

from gitsync.model.errors import TemporaryError
from gitsync.review import plan_status
from tests.review.rig import policy
from tests.support.processes import eventually
from tests.support.rig import things


@pytest.fixture
async def green(rig, monkeypatch):
    """The number and head of a pull request whose plan has passed. The next plan hangs."""
    monkeypatch.setattr(plan_status, "GRACE_SECONDS", 0.05)
    rig.configure(policies=["rules"], drift="report")
    rig.commit(things("web", "a") | policy("true"))
    await rig.follow()
    number, head = await rig.propose(things("web", "b"))
    assert await rig.shows(head, "success") == "1 to create"
    rig.previews_may_run.clear()
    return number, head


async def move_the_base(rig):
    await rig.push(policy("resource.metadata.name != 'b'"))
    return "failure"


async def edit_the_target(rig):
    rig.world.edit("a", {"n": 9})
    return "success"


async def pause_the_stack(rig):
    await rig.commands.pause(["apps/web"], "an incident", None)
    return "success"


async def change_the_settings(rig):
    rig.configure(approval="manual")
    await rig.follow()
    return "success"


async def move_the_base_while_stopped(rig):
    await rig.close()
    rig.commit(policy("resource.metadata.name != 'b'"))
    await rig.follow()
    return "failure"


async def retarget_the_pull_request(rig):
    rig.forge.pulls[1].base = "unfollowed"
    await rig.engine.sources.refresh("infra")
    await rig.shows(rig.forge.pulls[1].heads[-1], "success")
    await eventually(lambda: not rig.planned(1), "it affects no stack")
    rig.forge.pulls[1].base = "main"
    await rig.engine.sources.refresh("infra")
    return "success"


@pytest.mark.parametrize(
    "change",
    [
        move_the_base,
        edit_the_target,
        pause_the_stack,
        change_the_settings,
        move_the_base_while_stopped,
        retarget_the_pull_request,
    ],
)
async def test_it_is_pending_until_it_is_planned_again(rig, green, change):
    _, head = green
    result = await change(rig)
    assert await rig.shows(head, "pending") == "planning"
    rig.previews_may_run.set()
    await rig.shows(head, result)


async def test_it_is_pending_though_the_forge_cannot_list_pull_requests(rig, green, monkeypatch):
    async def fail():
        raise TemporaryError("the forge answered 502")

    monkeypatch.setattr(rig.reporter.forge, "pull_requests", fail)
    await move_the_base(rig)
    await rig.shows(green[1], "pending")


async def test_a_plan_that_is_overtaken_while_it_runs_is_never_green(rig, green):
    await rig.push({"NOTES.md": "x"})
    await rig.shows(green[1], "pending")
    earlier = len(rig.posts(green[1]))
    await move_the_base(rig)
    rig.previews_may_run.set()
    await rig.shows(green[1], "failure")
    assert [post["state"] for post in rig.posts(green[1])[earlier:]] == ["failure"]


async def test_a_restart_that_changes_nothing_posts_nothing(rig, green):
    _, head = green
    before = rig.posts(head)
    await rig.follow()
    # This one is pending only after the grace period, which the other has then had too.
    _, other = await rig.propose(things("web", "c"))
    await rig.shows(other, "pending")
    assert rig.posts(head) == before


async def test_a_plan_that_is_made_again_within_the_grace_posts_nothing(rig, green, monkeypatch):
    number, head = green
    before = rig.posts(head)
    await rig.close()
    monkeypatch.setattr(plan_status, "GRACE_SECONDS", 60)
    rig.previews_may_run.set()
    await rig.follow()
    base = await rig.push({"NOTES.md": "x"})
    await eventually(lambda: rig.record(number).basis.base == base, "it is planned again")
    await rig.shows(base, "success", "gitsync/sync")
    assert rig.posts(head) == before


async def test_a_merge_leaves_the_result_that_allowed_it(rig, green):
    number, head = green
    await rig.push({"NOTES.md": "x"})
    await rig.shows(head, "pending")
    rig.repo.git("merge", "-q", "--squash", head)
    rig.forge.merge(number, "squash", rig.repo.commit(message="Squashed"))
    await rig.engine.sources.refresh("infra")
    await eventually(lambda: number not in rig.reporter.pull_requests._open, "it is not listed")
    rig.previews_may_run.set()
    await eventually(lambda: rig.record(number).state == "merged", "the merge is seen")
    assert await rig.shows(head, "success") == "1 to create"
