"""When an environment starts, moves and ends."""

import asyncio

import pytest

from gitsync.model.status import State
from gitsync.replicas.replica import Replica
from tests.environments.rig import PREVIEW, EnvironmentRig, thing
from tests.forges.fakes.azure import FakeAzure
from tests.forges.fakes.base import Reply
from tests.forges.fakes.bitbucket import FakeBitbucket
from tests.forges.fakes.gitlab import FakeGitLab
from tests.support.processes import eventually


async def test_it_follows_a_writers_label_and_pushes_and_links_once_healthy(rig):
    await rig.start()
    number, head = await rig.propose(thing("data", "Volume"))
    await rig.label(number, "bug")
    assert not rig.inside(number)

    rig.world.health["pr-1/web"] = "progressing"
    await rig.label(number, "bug", "Preview")
    assert rig.inside(number) == {"pr-1", "pr-1/web", "pr-1/data"}
    assert rig.world.spec("pr-1/web") == {"tag": head}
    assert not (await rig.shown(head, "pending", "waiting for it to be healthy"))["target_url"]

    second = await rig.push_to(number, {"deploy/data.json": None})
    assert rig.inside(number) == {"pr-1", "pr-1/web"}
    await rig.shown(head, "failure", "superseded")
    rig.world.set_health("pr-1/web", "healthy")
    assert (await rig.shown(second, "success"))["target_url"] == "https://pr-1.example.com"
    [status] = await rig.commands.status(["preview"])
    assert (status.name, status.preview.commit) == ("preview/1", second)

    await rig.label(number, "bug")
    removed = await rig.shown(second, "success", "removed: the pull request no longer has")
    assert not (rig.inside(number) or removed["target_url"])
    assert await rig.names() == ["prod"]
    assert (await rig.runs())[0].changed_by == "pull_request"
    await rig.label(number, "preview")
    await rig.shown(second, "success", "healthy")
    assert rig.inside(number) == {"pr-1", "pr-1/web"}


@pytest.mark.parametrize("rig", [FakeAzure, FakeBitbucket], indirect=True)
async def test_a_label_starts_and_ends_it_on_the_other_forges(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("extra"))
    assert rig.inside(number) == {"pr-1", "pr-1/web", "pr-1/extra"}
    await rig.label(number)
    assert not rig.inside(number)


async def test_a_strangers_needs_a_writers_comment_and_stays_at_that_commit(rig, clock):
    await rig.start()
    number, head = await rig.labelled(thing("extra", n=1), fork=True)
    await rig.shown(head, "pending", f"/gitsync preview {head}")
    await rig.say(number, f"/gitsync preview {head}", rig.forge.reader)
    await rig.say(number, f"/gitsync preview {head[:12]}")
    await rig.say(number, f"> /gitsync preview {head}")
    rig.forge.reword(rig.forge.say(number, "Thanks", rig.forge.writer), f"/gitsync preview {head}")
    await rig.poll()
    assert not rig.inside(number)

    await rig.say(number, f"/gitsync preview {head}")
    await rig.shown(head, "success")
    second = await rig.push_to(number, thing("extra", n=2))
    await rig.shown(second, "pending", f"stays at {head[:12]}")
    await rig.follow()
    await rig.poll()
    assert (rig.world.spec("pr-1/extra"), rig.world.spec("pr-1/web")) == ({"n": 1}, {"tag": head})
    await rig.say(number, f"/gitsync preview {second}")
    assert rig.world.spec("pr-1/extra") == {"n": 2}

    await rig.end(number)
    rig.forge.pulls[number].state = "open"
    await rig.poll()
    await rig.shown(second, "pending", "waiting for a writer")
    await rig.end(number)
    clock.shift(8 * 86400)
    await rig.poll()
    rig.forge.pulls[number].state = "open"
    await rig.poll()
    assert not rig.inside(number)


async def test_a_commit_that_does_not_exist_is_said_and_changes_nothing(rig):
    await rig.start()
    number, head = await rig.labelled(thing("extra"), fork=True)
    await rig.say(number, f"/gitsync preview {head}")
    await rig.say(number, f"/gitsync preview {'1' * 40}")
    await rig.shown(head, "pending", "111111111111 cannot be fetched")
    assert rig.world.spec("pr-1/web") == {"tag": head}


async def test_only_the_pull_request_itself_can_end_it(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("extra"))
    whole = rig.inside(number)
    rig.forge.open_pulls = list  # An empty page.
    await rig.poll()
    assert rig.inside(number) == whole

    pull = rig.forge.pulls.pop(number)  # And now a 404.
    await rig.poll()
    await rig.follow()
    await rig.poll()
    rig.forge.scripted += [Reply(403, {"message": "No"})] * 3
    await rig.poll()
    assert rig.inside(number) == whole

    rig.forge.scripted.clear()
    rig.forge.pulls[number] = pull
    await rig.end(number)
    assert not rig.inside(number)


async def test_a_deleted_pull_request_ends_it_and_a_lost_right_does_not(rig, clock):
    async def inside_after(seconds):
        clock.shift(seconds)
        await rig.poll()
        return bool(rig.inside(number))

    await rig.start()
    number, _ = await rig.labelled(thing("extra"))
    del rig.forge.pulls[number]
    assert await inside_after(0)
    rig.forge.scripted += [Reply(404, {"message": "Not Found"})] * 1000  # To every request.
    clock.shift(601)
    rig.reporter._environment_lifecycle._queue.add("infra")  # As its timer does.
    assert await inside_after(0)
    rig.forge.scripted.clear()
    assert [await inside_after(seconds) for seconds in (0, 300, 301)] == [True, True, False]


async def test_all_previews_of_a_deleted_pull_request_end_together(rig, clock):
    rig.stacks["second"] = rig.stacks["preview"] | {"namespace": "second-$pr"}
    await rig.start()
    number, _ = await rig.labelled(thing("extra"))
    assert {f"pr-{number}", f"second-{number}"} <= rig.world.objects.keys()
    del rig.forge.pulls[number]
    for seconds in (0, 601):
        clock.shift(seconds)
        await rig.poll()
    assert {f"pr-{number}", f"second-{number}"}.isdisjoint(rig.world.objects)


async def test_it_is_removed_after_a_restart_whatever_gates_its_definition_has(rig):
    await rig.start()
    keep = {"annotations": {"helm.sh/resource-policy": "keep"}}
    number, _ = await rig.labelled(thing("data", "Volume", keep, inside="pr-1"))
    await rig.close()
    rig.forge.pulls[number].state = "closed"
    freeze = {"kind": "deny", "cron": "* * * * *", "duration": "1h"}
    rig.stacks["preview"] |= {"approval": "manual", "windows": [freeze], "policies": "absent"}
    await rig.follow()
    await rig.poll()
    assert ("delete", "pr-1") in rig.world.writes
    assert await rig.names() == ["prod"]


async def test_the_ttl_ends_it_until_the_next_push(rig, clock):
    rig.options["ttl"] = "1h"
    await rig.start()
    number, head = await rig.labelled(thing("extra", n=1))
    await rig.shown(head, "success")
    clock.shift(3601)
    await rig.poll()
    await rig.shown(head, "success", "removed: its ttl of 1h has passed")
    await rig.follow()
    await rig.poll()
    assert not rig.inside(number)

    await rig.push_to(number, thing("extra", n=2))
    assert rig.inside(number)
    clock.shift(3601)
    await rig.poll()
    assert not rig.inside(number)
    await rig.label(number)
    await rig.label(number, "preview")
    assert rig.inside(number)

    del rig.forge.pulls[number]  # As an administrator deletes one.
    await rig.poll()
    assert rig.inside(number)
    clock.shift(3601)
    await rig.poll()
    assert not rig.inside(number)


async def test_past_the_limit_it_says_so_and_takes_the_next_free_place(rig):
    rig.options["limit"] = 1
    await rig.start()
    await rig.labelled(thing("of-a-stranger"), fork=True)
    first, _ = await rig.labelled(thing("a"))
    second, head = await rig.labelled(thing("b"))
    await rig.shown(head, "pending", "the limit of 1 preview is reached")
    assert rig.inside(first) and not rig.inside(second)
    await rig.end(first)
    await rig.shown(head, "success")
    assert rig.inside(second) and not rig.inside(first)


@pytest.mark.parametrize("is_only_stack", [False, True])
async def test_without_its_definition_it_stays_until_its_pull_request_ends(rig, is_only_stack):
    await rig.start()
    number, head = await rig.labelled(thing("extra"))
    rig.stacks = {} if is_only_stack else {"prod": rig.stacks["prod"]}
    rig.repositories["infra"]["poll"] = "200ms"
    await rig.follow()
    await rig.shown(head, "failure", "what defined this preview is gone")
    [status] = await rig.commands.status(["preview/1"])
    assert status.state is State.FAILED
    assert rig.inside(number) == {"pr-1", "pr-1/web", "pr-1/extra"}
    rig.forge.pulls[number].state = "closed"
    await eventually(lambda: not rig.inside(number), "it is removed", 15)


async def test_it_never_takes_the_name_of_a_stack_that_owns_something(rig):
    definition = rig.stacks.pop("preview")
    rig.stacks["preview/1"] = {"path": "deploy", "namespace": "old", "vars": {"tag": "old"}}
    await rig.start()
    rig.stacks = {"prod": rig.stacks["prod"], "preview": definition}
    await rig.follow()
    number, head = await rig.labelled(thing("extra"))
    await rig.shown(head, "failure", "another stack is called preview/1")
    await rig.end(number)
    assert rig.world.spec("old/web") == {"tag": "old"}


async def test_the_plan_and_the_preview_keep_their_own_statuses(rig):
    await rig.start()
    rig.world.health["pr-1/web"] = "progressing"
    number, head = await rig.labelled(thing("extra"))
    await rig.shows(head, "success")
    await rig.shown(head, "pending")
    assert set(rig.planned(number)) == {"prod"}
    await rig.end(number)
    await rig.shown(head, "failure")
    assert rig.posts(head)[-1]["state"] == "success"
    assert {status["context"] for status in rig.forge.posted if status["commit"] == head} == {
        PREVIEW,
        "gitsync/plan",
    }


@pytest.mark.parametrize("is_killed", [False, True])
async def test_it_is_removed_if_it_ends_during_its_first_apply(rig, is_killed):
    await rig.start()
    has_begun, may_go_on = asyncio.Event(), asyncio.Event()

    async def stall(_change):
        has_begun.set()
        await may_go_on.wait()

    rig.world.after_write = stall
    rig.open_labelled(thing("extra"))
    await rig.engine.sources.refresh("infra")
    await has_begun.wait()
    rig.forge.pulls[1].state = "closed"
    await rig.engine.sources.refresh("infra")
    await eventually(lambda: "preview/1" not in rig.agent.facade.stacks.desired, "it has ended")
    assert rig.inside(1)
    if is_killed:
        await rig.kill()
    may_go_on.set()
    if is_killed:
        await rig.follow()
    await eventually(lambda: not rig.inside(1), "it is removed", 15)


async def test_a_replica_that_lags_does_not_go_back_to_an_earlier_commit(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("extra", n=1))
    earlier = list(rig.engine.sources._environments.values())
    await rig.push_to(number, thing("extra", n=2))
    await rig.engine.sources.set_environments("infra", earlier)
    await rig.settle()
    assert rig.world.spec("pr-1/extra") == {"n": 2}


async def test_a_replica_reads_the_decisions_that_were_made_while_it_joined(
    rig, repo, database_url, tmp_path_factory, monkeypatch
):
    rig.top_level |= {"database": database_url, "key": "dummy-shared-key"}
    await rig.start()
    number, _ = await rig.labelled(thing("extra", n=1))
    second = EnvironmentRig(tmp_path_factory.mktemp("second"), repo, rig.forge)
    second.top_level, second.world = rig.top_level, rig.world
    join, heads = Replica.join, []

    async def join_after_a_push(replica, **options):
        heads.append(await rig.push_to(number, thing("extra", n=2)))
        await join(replica, **options)

    monkeypatch.setattr(Replica, "join", join_after_a_push)
    try:
        await second.open()
        assert [environment.commit for environment in second.reporter.environments.all] == heads
    finally:
        await second.close()


async def test_labelled_again_it_is_pending_until_its_former_namespace_is_gone(rig):
    await rig.start()
    number, head = await rig.labelled(thing("extra"))
    await rig.shown(head, "success", "healthy")  # One that is withdrawn before that does fail.
    has_begun, may_go_on = asyncio.Event(), asyncio.Event()

    async def stall(_change):
        has_begun.set()
        await may_go_on.wait()

    rig.world.after_write = stall
    rig.forge.pulls[number].labels = []
    await rig.engine.sources.refresh("infra")
    await has_begun.wait()
    rig.forge.pulls[number].labels = ["preview"]
    await rig.engine.sources.refresh("infra")
    await rig.shown(head, "pending", "its former preview is still being removed")
    may_go_on.set()
    await rig.shown(head, "success", "healthy")
    assert rig.inside(number) == {"pr-1", "pr-1/web", "pr-1/extra"}
    assert not [status for status in rig.posts(head, PREVIEW) if status["state"] == "failure"]


async def test_a_restored_backup_takes_none_back_and_brings_none_back(rig):
    await rig.start()
    moved, _ = await rig.labelled(thing("extra", n=1))
    closed, _ = await rig.labelled(thing("extra", n=2))
    await rig.back_up()
    await rig.follow()
    head = await rig.push_to(moved, thing("extra", n=3))
    await rig.end(closed)
    await rig.restore()
    pulls, rig.forge.pulls = rig.forge.pulls, {}  # So that it has only the backup's word.
    await rig.follow()
    await rig.poll()
    assert {status.state for status in await rig.commands.status(["preview"])} == {State.HELD}
    rig.forge.pulls = pulls
    await rig.poll()
    await rig.shown(head, "success", "healthy")
    await eventually(lambda: rig.agent.facade.stacks.is_retired("preview/2"), "it has ended")
    assert (rig.world.writes, await rig.names()) == ([], ["preview/1", "prod"])


@pytest.mark.parametrize("rig", [FakeGitLab], indirect=True)
async def test_on_gitlab_each_pipeline_gets_its_status(rig):
    await rig.start()
    number, _ = await rig.labelled(thing("extra"))
    for _ in range(2):
        pipeline = rig.forge.run_ci(number)
        await rig.poll()
        await eventually(
            lambda p=pipeline: rig.forge.jobs_in(p).get(PREVIEW) == "success", "it is posted", 15
        )
    await rig.label(number)
    assert not rig.inside(number)
