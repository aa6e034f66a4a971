"""One forge's trouble is its own, and a long life or a long backlog costs no more than its size."""

import asyncio
import threading

import pytest

from gitsync.model.forge import Status, StatusSubject
from gitsync.review.outbox import OutboxEntry
from tests.forges.fakes.base import Reply
from tests.forges.fakes.github import FakeGitHub
from tests.support.processes import eventually
from tests.support.repository import Repository
from tests.support.rig import thing, things


class HangingGitHub(FakeGitHub):
    def __init__(self):
        self.answers, self.is_asked = threading.Event(), False
        super().__init__()

    def answer(self, request):
        self.is_asked = True
        self.answers.wait()
        return super().answer(request)


@pytest.fixture
def slow(rig, tmp_path):
    """A second repository on the same target, with more stacks than a lane has room for."""
    repo = Repository(tmp_path / "slow")
    with HangingGitHub() as forge:
        forge.commit("main", repo.commit({f"s{n}/t.json": thing(f"s{n}") for n in range(20)}))
        rig.repositories["slow"] = forge.settings() | {"url": str(repo.path), "poll": "1h"}
        rig.stacks["slow"] = {"repository": "slow", "path": "*", "target": "world"}
        rig.configure(repository="infra")
        yield forge
        forge.answers.set()


@pytest.mark.parametrize("gate", [{"require_statuses": ["ci"]}, {"approval": "reviewed"}], ids=str)
async def test_a_hanging_forge_delays_no_other_repository(rig, slow, gate, monkeypatch):
    monkeypatch.setattr("gitsync.forges.api.TIMEOUT", 600)
    monkeypatch.setattr("gitsync.review.reviewed._TIMEOUT_SECONDS", 600)
    rig.stacks["slow"] |= gate
    rig.configure(require_statuses=["ci"])
    rig.commit(things("web", "a"))
    await rig.open()
    await rig.engine.follow()
    rig.reporter.follow()
    await eventually(lambda: slow.is_asked, "the slow forge is asked")

    commit = rig.commit(things("web", "a", n=2))
    passed = {"context": "ci", "state": "success", "description": "", "target_url": None}
    rig.forge.record(commit, passed)
    await rig.engine.sources.refresh("infra")
    await rig.shows(commit, "success", "gitsync/sync")
    _, head = await rig.propose(things("web", "b"))
    await rig.shows(head, "success")
    assert set(rig.world.objects) == {"a"} and not slow.requests


async def test_a_command_does_not_wait_for_the_fetch_of_another_repository(rig, slow, monkeypatch):
    slow.answers.set()
    rig.configure(approval="manual")
    rig.commit(things("web", "a"))
    await rig.follow()
    monkeypatch.setattr("gitsync.commands.caller._OTHER_FETCHES_SECONDS", 0)
    fetched = asyncio.Event()
    monkeypatch.setattr(rig.engine.sources.by_name["slow"], "fetch", fetched.wait)
    rig.commit(things("web", "a", n=2))
    async with asyncio.timeout(20):
        [held] = await rig.commands.sync(["apps/web"], wait=False, take_over=False)
        assert (await rig.approve(held)).state == "synced"
    assert rig.world.spec("a") == {"n": 2}

    own = asyncio.create_task(rig.commands.sync(["slow/s1"], wait=False, take_over=False))
    await rig.commands.sync(["apps/web"], wait=False, take_over=False)
    assert not own.done()
    fetched.set()
    await own


async def test_a_backlog_costs_one_request_a_status_and_the_summary_goes_first(rig):
    await rig.open()
    outbox, subject = rig.reporter.outbox, StatusSubject(rig.forge.tips["main"])
    names = [*(f"gitsync/sync/s{n}" for n in range(50)), "gitsync/sync"]
    await outbox.put(OutboxEntry(subject, Status(name, "success")) for name in names)
    await eventually(lambda: not outbox.backlog, "all are sent")
    assert [status["context"] for status in rig.forge.posted] == [names[-1], *names[:-1]]
    assert len(rig.forge.requests) < 2 * len(names)


async def test_a_status_that_is_refused_holds_up_no_other(rig):
    await rig.open()
    outbox, subject = rig.reporter.outbox, StatusSubject(rig.forge.tips["main"])
    rig.forge.scripted.append(Reply(422, {"message": "No"}))
    await outbox.put(OutboxEntry(subject, Status(name, "success")) for name in "abc")
    await eventually(lambda: not outbox.backlog, "all are sent")
    assert [status["context"] for status in rig.forge.posted] == ["b", "c", "a"]


async def test_nothing_is_kept_of_stacks_that_came_and_went(rig):
    rig.commit(things("web", "a"))
    await rig.follow()
    for name in ("x", "y", "z"):
        await rig.shows(await rig.push(things(name, name)), "success", "gitsync/sync")
        commit = await rig.push({f"apps/{name}": None})
        await rig.approve(await rig.until(name, state="held"))
        await rig.shows(commit, "success", "gitsync/sync")
    number, head = await rig.propose(things("unmerged", "u"))
    await rig.shows(head, "success")
    await rig.shows(await rig.push(things("web", "a", n=2)), "success", "gitsync/sync")
    rig.forge.pulls[number].state = "closed"
    await rig.engine.sources.refresh("infra")
    await eventually(lambda: rig.record(number).state == "closed", "it is closed")
    updates = rig.reporter.pull_requests._queue
    await eventually(lambda: updates.is_idle(number), "the update that closed it has ended")

    assert set(rig.reporter._statuses._seen) == {"apps/web"}
    assert set(rig.agent.observability._recorder._last_states) == {"apps/web"}
    assert not rig.reporter.pull_requests._attempts and not rig.reporter.outbox.pending()
    assert not any("apps/unmerged" in key for key in rig.engine.planner.renders._entries)


async def test_only_so_many_commits_are_remembered_as_no_merge(rig, monkeypatch):
    monkeypatch.setattr("gitsync.review.records._UNMERGED_KEPT", 3)
    rig.configure(approval="reviewed")
    for n in range(6):
        rig.commit(things("web", "a", n=n))
    assert "not the merge of a pull request" in (await rig.sync())["web"].message
    assert len(rig.reporter.pull_requests.records._unmerged) == 3


async def test_a_commands_last_statuses_do_not_wait_for_another_forge(rig, slow, monkeypatch):
    monkeypatch.setattr("gitsync.review.commit_statuses._DEBOUNCE_SECONDS", 600)
    monkeypatch.setattr("gitsync.review.reporter._COMMAND_FLUSH_SECONDS", 600)
    monkeypatch.setattr("gitsync.forges.api.TIMEOUT", 600)
    commit = rig.commit(things("web", "a"))
    await rig.sync()
    closing = asyncio.create_task(rig.close())
    await rig.shows(commit, "success", "gitsync/sync")
    assert not closing.done()
    slow.answers.set()
    await closing
