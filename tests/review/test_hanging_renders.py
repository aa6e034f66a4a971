"""A render that waits for a server delays only the pull requests that concern its stack."""

import asyncio

import pytest

from gitsync.render.pipeline import RenderPipeline
from gitsync.system.slots import remote_call
from tests.support.processes import eventually
from tests.support.rig import things


@pytest.fixture
async def host_answers(rig, monkeypatch):
    """Until this is set, apps/slow hangs, having read one shared file and not yet another."""
    render, hangs, answers = RenderPipeline.render, asyncio.Event(), asyncio.Event()

    async def hanging(renderer, snapshot, stack, *rest):
        if stack.name == "apps/slow":
            snapshot.read("shared/early")
            hangs.set()
            with remote_call():
                await answers.wait()
            snapshot.read("shared/late")
        return await render(renderer, snapshot, stack, *rest)

    shared = {"shared/early": "1", "shared/late": "1"}
    rig.commit(things("web", "a", "b") | things("slow", "s") | shared)
    await rig.follow()
    monkeypatch.setattr(RenderPipeline, "render", hanging)
    rig.commit(things("slow", "s", n=2))
    await rig.engine.sources.refresh("infra")
    await hangs.wait()
    yield answers
    answers.set()  # Or closing the agent would give the pass its whole grace period.


async def test_other_pull_requests_are_planned_meanwhile(rig, host_answers):
    _, head = await rig.propose({"README.md": "x"})
    assert await rig.shows(head, "success") == "no stack is affected"
    _, head = await rig.propose(things("web", "c"))
    assert await rig.shows(head, "success") == "1 to create"
    _, head = await rig.propose(things("web", "d"), fork=True)
    await rig.shows(head, "success")


async def test_a_deletion_waits_until_the_render_shows_that_it_is_no_move(rig, host_answers):
    number, head = await rig.propose({"apps/web/b.yaml": None})
    await rig.shows(head, "success")

    def waits():
        return "may be where it moved to" in repr(rig.planned(number)["apps/web"])

    assert waits()
    host_answers.set()
    await eventually(lambda: not waits(), "it is planned again")


async def test_a_change_to_the_stack_is_not_green_before_it_renders(rig, host_answers):
    changes = ({"apps/slow/bad.yaml": "a: 1\n b: 2\n"}, {"shared/early": None})
    heads = [(await rig.propose(files))[1] for files in changes]
    _, unrelated = await rig.propose({"README.md": "x"})
    await rig.shows(unrelated, "success")
    host_answers.set()
    for head in heads:
        await rig.shows(head, "failure")
        assert "success" not in {status["state"] for status in rig.posts(head)}


async def test_a_file_that_it_turns_out_to_read_is_judged_then(rig, host_answers):
    _, head = await rig.propose({"shared/late": None})
    await rig.shows(head, "success")
    host_answers.set()
    await rig.shows(head, "failure")
