"""Why a stack is where it is, in words."""

import pytest

from tests.support.rig import things


@pytest.fixture
async def web(rig):
    rig.first = rig.repo.commit(things("web", "a", "b") | things("db", "d"))
    return rig


async def said(rig, stack="apps/web"):
    return " ".join((await rig.get("/explanation", stack=stack))["sentences"])


async def test_a_failure_names_its_first_commit_its_author_and_the_retry(web):
    await web.follow()
    assert (await said(web)).startswith("It matches git and is healthy.")
    culprit = web.repo.commit({"apps/web/a.yaml": "{"}, "Tidy up")
    await web.engine.sources.refresh("infra")
    await web.until("web", state="failed")
    later = await web.push({"apps/web/a.yaml": "\n\n["})
    cause, step, *_ = (await web.get("/explanation", stack="apps/web"))["sentences"]
    assert cause.startswith("The sync failed: apps/web/a.yaml")
    assert step == f"Push a fix or revert {later[:8]}."
    assert f"It began with {culprit[:8]}, by test: Tidy up." in (text := await said(web))
    assert f"Git is at {later[:8]}, and the applied revision is {web.first[:8]}." in text
    assert "Failed since 2" in text and "gitsync " in text.rpartition("ago).")[2]
    await web.get("/explanation", stack="apps/db", token="team-token", status=400)


async def test_an_outage_blames_no_commit(web):
    await web.follow()
    web.world.is_down = True
    await web.sync()
    assert "the world is down" in (text := await said(web)) and "began" not in text


async def test_a_hold_a_pause_and_a_rollback_say_what_ends_them(web):
    await web.follow()
    await web.push(things("db", "d", n=2) | {"apps/web": None})
    assert (text := await said(web)).startswith("Its plan is held because it deletes all")
    assert "Read and approve the changes (2 to delete)" in text
    assert f"`gitsync approve apps/web {web.status('web').digest}`" in text
    await web.commands.pause(["apps/web"], "an incident", 7200)
    assert (text := await said(web)).startswith("tester paused it: an incident.")
    assert "(in 2h), or someone resumes it (`gitsync resume apps/web`)" in text
    await web.commands.rollback("apps/db", reason="slow")
    text = await said(web, "apps/db")
    assert text.startswith(f"tester rolled it back to {web.first[:8]}: slow.")
    assert "fix git and then resume it (`gitsync resume apps/db`)." in text
    web.world.set_health("d", "degraded")
    await web.until("db", phase="degraded")
    assert (await said(web, "apps/db")).startswith(
        "It is degraded: Thing/d: so it says. Push a fix and resume it"
    )


async def test_a_gate_says_that_it_opens_by_itself(web):
    await web.sync()
    web.configure(windows=[{"kind": "deny", "cron": "0 0 1 * *", "duration": "40d"}])
    await web.follow()
    await web.push(things("web", "a", n=2))
    assert (text := await said(web)).startswith("Its changes wait: ")
    assert "gitsync continues by itself" in text and "--break-glass" in text


async def test_drift_ill_health_and_a_stopped_agent(web):
    web.configure(drift="report")
    await web.follow()
    web.world.edit("a", {"n": 9})
    web.world.set_health("b", "degraded")
    await web.settle()
    found = await web.get("/explanation", stack="apps/web")
    undo = f"gitsync approve apps/web {web.status('web').digest}"
    assert found["sentences"][:3] == [
        "Someone changed Thing/a (spec.n) on the target, so it differs from git.",
        f"Undo the change (`{undo}`), or keep it by putting it into git.",
        "It is degraded: Thing/b: so it says.",
    ]
    assert [(resource["name"], resource["reason"]) for resource in found["ailing"]] == [
        ("b", "so it says")
    ]
    await web.open()
    assert "No agent is running" in await said(web)


async def test_a_failed_rollout_and_its_automatic_rollback(web):
    await web.follow()
    web.world.health["new"] = "degraded"
    bad = await web.push(things("web", "new"))
    assert (await said(web)).startswith(
        "The rollout failed: Thing/new: so it says. "
        f"Push a fix or revert {bad[:8]}, or roll back (`gitsync rollback apps/web`)."
    )
    web.configure(rollback="auto")
    await web.follow()
    await web.until("web", applied_revision=web.first)
    assert (await said(web)).startswith(
        "The rollout failed: Thing/new: so it says. Push a fix, or resume it (`gitsync resume "
        f"apps/web`) to try the same revision again. gitsync rolled it back to {web.first[:8]}. "
        f"It began with {bad[:8]}"
    )
