import asyncio
import itertools

import pytest

from gitsync.source.branches import Branches
from gitsync.updates import check
from gitsync.updates.records import UpdateRecords
from tests.forges.fakes.azure import FakeAzure
from tests.forges.fakes.base import Reply
from tests.forges.fakes.bitbucket import FakeBitbucket
from tests.forges.fakes.gitlab import FakeGitLab
from tests.support.processes import eventually
from tests.updates.rig import workload

BRANCH = "gitsync/update/web"


@pytest.mark.parametrize(
    "forge_type", [FakeAzure, FakeBitbucket, FakeGitLab], ids=lambda kind: kind.type
)
async def test_one_pull_request_is_renewed_until_it_is_closed_or_merged(rig):
    """The other tests here are on GitHub's stand-in."""
    rig.update["labels"] = ["preview"]
    assert (await rig.look("0.9.0", "2.0.0")).state == "current"
    status = await rig.look("1.1.0")
    assert (status.state, status.wanted, status.pull_request) == ("proposed", "1.1.0", 1)
    assert (await rig.agent.reporters["infra"].forge.pull_request(1)).labels == ("preview",)

    assert (await rig.look("1.2.0")).pull_request == 1
    assert "Update web to 1.2.0 in apps/staging" in rig.pull.title
    assert "1.1.0" not in rig.pull.body
    assert rig.repo.git("diff", "--shortstat", "main", BRANCH).endswith("1 deletion(-)")
    assert (rig.version(BRANCH), rig.version()) == ("1.2.0", "1.0.0")

    rig.pull.state = "closed"
    assert (await rig.look()).state == "declined"
    await rig.open()
    assert (await rig.look()).state == "declined"
    assert len(rig.forge.pulls) == 1

    assert (await rig.look("1.3.0")).pull_request == 2
    rig.merge()
    status = await rig.look()
    assert (status.state, status.current, rig.branches) == ("current", ["1.3.0"], ["main"])


async def test_nothing_is_written_while_nothing_changes(rig):
    await rig.look("1.1.0")
    head, record = rig.repo.git("rev-parse", BRANCH), rig.agent.updater._records.get("web")
    rig.repo.commit({"README.md": "Elsewhere."})
    rig.forge.requests.clear()
    await rig.open()
    await rig.look()
    assert rig.repo.git("rev-parse", BRANCH) == head
    assert not [r for r in rig.forge.requests if r.method != "GET" and "/pulls" in r.path]
    assert rig.agent.updater._records.get("web") == record


async def test_a_persons_commits_are_kept(rig):
    await rig.look("1.1.0")
    theirs = rig.commit_on(BRANCH, {"NOTES.md": "Needs a migration."})
    await rig.look("1.2.0")
    await rig.look("1.3.0")  # Now the head is ours again.
    assert rig.version(BRANCH) == "1.3.0"
    assert rig.repo.git("rev-parse", f"{BRANCH}~2") == theirs

    rig.pull.state = "closed"
    await rig.look("1.4.0")
    assert (rig.pull.branch, rig.version(rig.pull.branch)) == (f"{BRANCH}.2", "1.4.0")
    assert rig.repo.git("rev-parse", f"{BRANCH}~2") == theirs


async def test_a_commit_that_arrives_during_a_renewal_is_kept(rig, monkeypatch):
    await rig.look("1.1.0")
    push, theirs = Branches.push, []

    async def overtaken(*arguments, **options):
        theirs[:] = theirs or [rig.commit_on(BRANCH, {"NOTES.md": "Just in time."})]
        await push(*arguments, **options)

    monkeypatch.setattr(Branches, "push", overtaken)
    assert (await rig.look("1.2.0")).state == "proposed"
    assert [rig.repo.git("rev-parse", f"{BRANCH}~1")] == theirs


async def test_closing_during_a_renewal_declines_only_what_was_shown(rig, monkeypatch):
    await rig.look("1.1.0")
    push = Branches.push

    async def closed_first(*arguments, **options):
        rig.forge.pulls[1].state = "closed"
        await push(*arguments, **options)

    monkeypatch.setattr(Branches, "push", closed_first)
    status = await rig.look("1.2.0")
    assert (status.wanted, status.pull_request) == ("1.2.0", 2)


async def test_a_reopened_pull_request_is_renewed(rig):
    await rig.look("1.1.0")
    rig.pull.state = "closed"
    await rig.look()
    rig.forge.pulls[1].state = "open"
    assert (await rig.look()).state == "proposed"
    assert (await rig.look("1.2.0")).pull_request == 1


async def test_a_conflict_with_the_base_is_resolved(rig):
    await rig.look("1.2.0")
    base = rig.set("1.1.0")
    assert (await rig.look()).pull_request == 1
    assert rig.repo.git("rev-parse", f"{BRANCH}~1") == base


async def test_a_needless_pull_request_is_withdrawn_but_not_during_its_merge(rig, monkeypatch):
    await rig.look("1.1.0")
    await rig.follow()
    await rig.comes_to("proposed")
    rig.set("1.1.0")
    await rig.engine.sources.refresh("infra")
    await rig.comes_to("current")
    assert rig.pull.state == "open"

    monkeypatch.setattr(check, "MERGE_SECONDS", 0.2)
    await rig.agent.updater.list_soon(["web"])
    await rig.push({"README.md": "Later."})
    await eventually(lambda: rig.branches == ["main"], "its branch is deleted")
    assert rig.forge.pulls[1].state == "closed"
    assert "withdrawn" in rig.forge.pulls[1].body


async def test_the_agent_notices_a_close_and_an_update_that_is_removed(rig):
    rig.registry.push("1.1.0")
    await rig.follow()
    await rig.comes_to("proposed")
    rig.pull.state = "closed"
    await rig.engine.sources.refresh("infra")
    await rig.comes_to("declined")
    await rig.look("1.2.0")

    rig.top_level["updates"] = {}
    await rig.follow()
    await eventually(lambda: rig.branches == ["main"], "its branch is deleted")
    assert not rig.forge.open_pulls()


async def test_a_lost_reply_opens_no_second_pull_request(rig):
    create = rig.forge.create

    def unanswered(*arguments, **options):
        rig.forge.lose_next_write = True
        return create(*arguments, **options)

    rig.forge.create = unanswered
    assert (await rig.look("1.1.0")).state == "failed"
    assert (await rig.look("1.2.0")).pull_request == 1
    assert "1.2.0" in rig.pull.title


async def test_a_kill_before_any_record_is_stored_leaves_one_right_pull_request(rig, monkeypatch):
    """Each round opens a pull request and renews it, and is killed one write later in both."""
    change, minors, left = UpdateRecords.change, itertools.count(1), [None]

    async def mortal(records, name, **fields):
        if left[0] is not None and records.get(name).model_copy(update=fields) != records.get(name):
            if not left[0]:
                raise asyncio.CancelledError
            left[0] -= 1
        await change(records, name, **fields)

    monkeypatch.setattr(UpdateRecords, "change", mortal)
    rig.update["labels"] = ["preview"]
    for number, writes in enumerate(range(4), 1):
        for version in (f"1.{next(minors)}.0" for _ in range(2)):
            left[0] = writes
            with pytest.raises((Exception, asyncio.CancelledError)):
                await rig.look(version)
            left[0] = None
            await rig.open()
            assert (await rig.look()).pull_request == number
            assert version == rig.version(rig.pull.branch)
            assert version in rig.pull.title and version in rig.pull.body
        assert (await rig.agent.reporters["infra"].forge.pull_request(number)).labels
        rig.merge()
        await rig.look()


async def test_a_version_that_cannot_be_proven_edits_nothing(rig):
    rig.repo.commit(
        {"apps/staging/web.yaml": None, "shared.yaml": workload("a", f"{rig.image}:1.0.0")}
    )
    for stack in ("staging", "prod"):
        (rig.repo.path / "apps" / stack).mkdir(parents=True, exist_ok=True)
        (rig.repo.path / "apps" / stack / "web.yaml").symlink_to("../../shared.yaml")
    rig.repo.commit()
    status = await rig.look("1.1.0")
    assert status.state == "failed" and "apps/prod" in status.message
    assert (rig.branches, rig.forge.pulls) == (["main"], {})


async def test_a_forge_that_refuses_costs_one_push(rig, monkeypatch):
    pushes, push = [], Branches.push

    async def counted(*arguments, **options):
        pushes.append(await push(*arguments, **options))

    monkeypatch.setattr(Branches, "push", counted)

    def refused(*arguments, **options):
        raise Reply(403, {"message": "Not allowed"})

    create, rig.forge.create = rig.forge.create, refused
    assert (await rig.look("1.1.0")).state == "failed"
    rig.forge.create = create
    rig.repo.commit()  # A commit made on top of this one would be another.
    assert (await rig.look()).state == "proposed"
    assert len(pushes) == 1


async def test_a_deleted_pull_request_counts_as_closed(rig):
    await rig.look("1.1.0")
    rig.forge.pulls.clear()
    assert (await rig.look()).state == "declined"
    assert (await rig.look("1.2.0")).state == "proposed"


async def test_the_forge_tells_of_a_close_that_the_database_lacks(rig):
    await rig.look("1.1.0")
    await rig.agent.updater._checks["web"].pull.withdraw("Not a person's refusal.")
    assert (await rig.look()).pull_request == 2
    rig.pull.state = "closed"
    records = rig.agent.updater._records
    unopened = records.get("web").proposal.model_copy(
        update={"number": None, "link": None, "is_described": False}
    )
    for proposal in (unopened, None):  # After a kill, and with a new database.
        await records.change("web", proposal=proposal, declined=[])
        status = await rig.look()
        assert (status.state, status.pull_request, len(rig.forge.pulls)) == ("declined", 2, 2)
    rig.forge.pulls[2].state = "open"
    assert (await rig.look("1.2.0")).pull_request == 2


async def test_it_tells_of_the_version_that_a_branch_with_a_persons_commits_has(rig):
    await rig.look("1.1.0", "1.2.0")
    rig.commit_on(BRANCH, {"NOTES.md": "Needs a migration."})
    del rig.registry.images["shop/web"]["1.2.0"]
    await rig.look()
    assert "to 1.1.0" in rig.pull.title and rig.version(BRANCH) == "1.1.0"

    theirs = rig.commit_on(
        BRANCH, {"apps/staging/web.yaml": workload("staging", f"{rig.image}:2.0.0")}
    )
    status = await rig.look("1.3.0")
    assert status.state == "failed" and "gives apps/staging 2.0.0, and not 1.3.0" in status.message
    assert "1.3.0" not in rig.pull.title and rig.repo.git("rev-parse", BRANCH) == theirs
