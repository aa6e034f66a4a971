"""`via: commit`, which also shows most plainly which version is chosen."""

import json

import pytest

from gitsync.model.errors import TemporaryError
from gitsync.source.branches import Branches
from gitsync.updates.records import UpdateRecords
from tests.support.charts import release
from tests.support.processes import need
from tests.updates.rig import digest, workload


@pytest.fixture
def rig(rig):
    rig.update["via"] = "commit"
    return rig


async def test_a_push_survives_a_race_and_meets_the_gates(rig, monkeypatch):
    await rig.sync()
    rig.configure(approval="manual")
    await rig.follow()
    await rig.comes_to("current")
    push, theirs = Branches.push, []

    async def overtaken(*arguments, **options):
        if len(theirs) < 2:
            theirs.append(rig.repo.commit({f"{len(theirs)}.md": "Somebody's work."}))
        await push(*arguments, **options)

    monkeypatch.setattr(Branches, "push", overtaken)
    assert (await rig.look("1.1.0")).state == "pushed"
    assert rig.repo.git("log", "-2", "--format=%H", "main~1").split() == theirs[::-1]
    assert rig.version() == "1.1.0"
    await rig.until("staging", state="held")
    assert not rig.forge.pulls


async def test_a_lost_database_fails_the_command_with_its_own_error(rig, monkeypatch):
    async def lost(*_, **__):
        raise TemporaryError("the database does not answer")

    monkeypatch.setattr(UpdateRecords, "change", lost)
    with pytest.raises(TemporaryError, match="the database does not answer"):
        await rig.look("1.1.0")


async def test_a_race_with_a_higher_version_is_not_won(rig, monkeypatch):
    push = Branches.push

    async def overtaken(*arguments, **options):
        rig.set("2.0.0")
        await push(*arguments, **options)

    monkeypatch.setattr(Branches, "push", overtaken)
    assert (await rig.look("1.1.0")).state == "current"
    assert rig.version() == "2.0.0"


async def test_a_refused_push_is_shown_once(rig):
    rig.repo.git("config", "receive.denyCurrentBranch", "refuse")
    for tag in ("1.1.0", "1.2.0"):
        status = await rig.look(tag)
        assert status.state == "failed" and "cannot push to main" in status.message
    assert (await rig.sync())["staging"].state == "synced"
    rig.repo.git("config", "receive.denyCurrentBranch", "updateInstead")
    assert (await rig.look()).state == "pushed"
    assert await rig.problems() == [("update web", "failed"), ("update web", "synced")]


async def test_only_the_stacks_that_are_behind_move(rig):
    rig.update["stacks"] = ["apps/*"]
    rig.set("1.5.0", "ahead")
    await rig.look("1.2.0")
    assert (rig.version(), rig.version(stack="ahead")) == ("1.2.0", "1.5.0")


async def test_a_tag_with_no_place_in_the_order_or_with_a_variant_is_left_alone(rig):
    rig.set("latest")
    status = await rig.look("1.2.0")
    assert status.state == "failed" and "may be a step back" in status.message
    assert rig.version() == "latest"

    rig.set("1.1.0-alpine")
    status = await rig.look("1.2.0-alpine")
    assert "`pattern: '(.*)-alpine'`" in status.message and rig.version() == "1.1.0-alpine"


async def test_a_version_that_was_reverted_while_no_agent_ran_is_skipped(rig):
    rig.set("1.2.0", "other")
    rig.set("1.0.0", "other")
    assert (await rig.look("1.2.0")).state == "pushed"  # Another stack's past does not count.
    await rig.close()
    rig.set("1.3.0")
    rig.repo.git("revert", "--no-edit", "HEAD")
    revert = rig.repo.git("rev-parse", "HEAD")
    status = await rig.look("1.2.5", "1.3.0")
    assert (status.state, rig.version()) == ("skipped", "1.2.0")
    assert revert[:12] in status.message

    assert (await rig.look("1.3.1")).state == "pushed"
    rig.repo.git("revert", "--no-edit", "HEAD")
    assert (await rig.look()).state == "skipped"


async def test_a_version_that_gitsync_rolled_back_goes_to_no_other_stack(rig):
    await rig.sync(wait=True)
    await rig.look("1.1.0")
    await rig.sync(wait=True)
    await rig.commands.rollback("apps/staging", None, "It crashes.")
    rig.update["stacks"] = ["apps/*"]
    rig.set("1.0.0", "other")
    await rig.open()
    status = await rig.look()
    assert (status.state, rig.version(stack="other")) == ("skipped", "1.0.0")


async def test_a_tag_is_followed_by_its_digest_but_never_back(rig):
    del rig.update["semver"]
    rig.update["tag"] = "stable"
    rig.set("stable")
    for content, state in [("a", "pushed"), ("a", "current"), ("b", "pushed"), ("a", "skipped")]:
        rig.registry.push("stable", content=content)
        assert (await rig.look()).state == state
    assert rig.version() == f"stable@{digest('b')}"


async def test_a_digest_in_the_file_moves_with_its_tag(rig):
    rig.set(f"1.0.0@{digest('1.0.0')}")
    await rig.look("1.1.0")
    assert rig.version() == f"1.1.0@{digest('1.1.0')}"


async def test_a_chart_of_an_index_is_updated(rig):
    need("helm")
    for version in ("1.0.0", "1.1.0", "2.0.0"):
        rig.registry.publish(version=version)
    del rig.update["image"]
    rig.update |= {"chart": "web", "repository": rig.registry.url}
    [text] = release(repository=rig.registry.url, version="1.0.0").values()
    rig.repo.commit({"apps/staging/web.yaml": text})
    assert (await rig.look()).state == "pushed"
    assert (
        json.loads(rig.repo.git("show", "main:apps/staging/web.yaml"))["spec"]["version"] == "1.1.0"
    )


async def test_a_dry_run_names_the_file_and_changes_nothing(rig):
    status = await rig.look("1.1.0", is_dry_run=True)
    assert (status.state, rig.version()) == ("available", "1.0.0")
    assert "apps/staging/web.yaml" in status.message
    assert [status.state for status in await rig.agent.updater.statuses()] == ["unchecked"]


@pytest.mark.parametrize(
    ("stack", "update", "expected"),
    [
        ({"tag": "v1"}, {}, "follows tag v1, where nothing can be committed"),
        ({}, {"stacks": ["apps/stagin"]}, "no stack matches apps/stagin"),
        ({}, {"semver": "3.x"}, "none of the 1 versions"),
    ],
)
async def test_an_update_that_cannot_work_says_why(rig, stack, update, expected):
    rig.repo.git("tag", "v1")
    rig.configure(**stack)
    rig.update |= update
    status = await rig.look()
    assert status.state == "failed" and expected in status.message


async def test_a_version_that_a_force_push_took_away_is_skipped(rig):
    await rig.look("1.1.0")
    await rig.open()
    rig.repo.git("reset", "--hard", "HEAD~1")
    assert ((await rig.look()).state, rig.version()) == ("skipped", "1.0.0")


async def test_a_revert_is_found_in_a_file_that_git_takes_for_binary(rig):
    for version in ("1.0.0", "1.1.0", "1.0.0"):
        text = workload("staging", f"{rig.image}:{version}")
        (rig.repo.path / "apps/staging/web.yaml").write_text(text, "utf-16")
        revert = rig.repo.commit()
    assert f"1.1.0 was reverted in {revert[:12]}" in (await rig.look("1.1.0")).message
