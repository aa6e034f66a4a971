"""When checks run and what they decide, in the real engine."""

import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gitsync.commands.previews import SourceOverride
from gitsync.model.checks import CheckReport
from gitsync.model.provider import Access
from gitsync.rules.checks.check import CheckSpec
from gitsync.rules.checks.runner import CheckCounter
from tests.rules.documents import check
from tests.rules.servers import Site
from tests.support.processes import eventually
from tests.support.rig import thing, things

DOWN = (503, {}, "")
UP = (200, {}, "")


@pytest.fixture
def web(rig, site):
    rig.top_level["check_hosts"] = [site.address]
    return check(http={"url": site.url}) | things("a", "x")


async def beats(site, count):
    seen = len(site.requests)
    await eventually(lambda: len(site.requests) >= seen + count, "the heartbeat goes on")


def healths(rig):
    """Each health that the stack is announced to have from now on."""
    seen, status_cache = [], rig.engine.status_cache
    status_cache.on_status.append(lambda name: seen.append(status_cache.status(name).health.value))
    return seen


async def test_sync_waits_for_checks_and_fails_after_their_retries(rig, site, web):
    site.pages["/"] = DOWN
    status = (await rig.apply(web, wait=True))["a"]
    assert (status.state, status.health, len(site.requests)) == ("failed", "degraded", 2)
    assert "Check/up fails: the answer is 503, and not 2xx" in status.message
    site.pages["/"] = UP
    await rig.open()
    status = (await rig.sync(wait=True))["a"]
    assert (status.state, status.health, status.checks[0].result) == (
        "synced",
        "healthy",
        "passing",
    )


async def test_a_heartbeat_is_quiet_until_its_result_changes(rig, site, web):
    rig.repo.commit(web)
    await rig.follow()
    await rig.until("a", health="healthy")
    await rig.settle()
    passes = []
    rig.engine.status_cache.on_pass.append(passes.append)
    await beats(site, 4)
    assert not passes
    site.pages["/"] = DOWN
    await rig.until("a", state="synced", health="degraded")
    site.pages["/"] = UP
    await rig.until("a", health="healthy")


async def test_no_result_outlives_its_revision_or_its_process(rig, site, web):
    rig.repo.commit(web)
    await rig.follow()
    await rig.until("a", health="healthy")
    site.pages["/"], seen = None, healths(rig)
    await rig.push(things("a", "x", n=2))  # It returns, so a hanging check holds no worker.
    assert set(seen) == {"progressing"} and rig.status("a").checks[0].result == "pending"
    site.pages["/"] = UP
    await rig.follow()
    await rig.until("a", health="healthy")
    site.pages["/"] = None
    await rig.follow()
    assert rig.status("a").health == "progressing"


async def test_a_failure_outlives_a_restart(rig, site, web):
    site.pages["/"] = DOWN
    await rig.apply(web, wait=True)
    site.pages["/"] = None
    await rig.follow()
    assert rig.status("a").state == "failed"


async def test_checks_wait_for_the_resources_and_stop_with_their_stack(rig, site, web):
    rig.world.health["x"] = "progressing"
    rig.repo.commit(web)
    await rig.follow()
    assert not site.requests and "once the resources" in rig.status("a").checks[0].message
    rig.world.set_health("x", "healthy")
    await rig.until("a", health="healthy")

    def is_beating():
        return any("_repeat" in task.get_coro().__qualname__ for task in asyncio.all_tasks())

    assert is_beating()
    await rig.push({"apps/a/check-up.yaml": None})
    assert not is_beating() and not rig.status("a").checks
    await rig.push(web)
    await rig.until("a", health="healthy")
    await rig.settle()
    del rig.engine.worker.memories["apps/a"]
    await eventually(lambda: not is_beating(), "the heartbeat has stopped")


async def test_the_checks_in_force_go_on_while_a_newer_commit_is_broken(rig, site, web):
    await rig.apply(web, wait=True)
    rig.repo.commit({"apps/a/check-up.yaml": "a: [", "apps/a/x.yaml": None})
    await rig.follow()
    await rig.until("a", state="failed", health="healthy")
    site.pages["/"] = DOWN
    await rig.until("a", health="degraded")


async def test_syncing_one_stack_tries_the_checks_of_its_dependency(rig, site, web):
    rig.stacks["late"] = {"path": "late", "target": "world", "depends_on": ["apps/a"]}
    await rig.apply(web | {"late/y.yaml": thing("y")}, wait=True)
    for n, page, state in ((2, UP, "synced"), (3, DOWN, "pending")):
        site.pages["/"] = page
        rig.repo.commit({"late/y.yaml": thing("y", {"n": n})})
        await rig.open()
        assert (await rig.sync("late", wait=True))["late"].state == state


async def test_an_expression_and_a_url_read_live_resources(rig, site):
    rig.top_level["check_hosts"] = [site.address]
    rig.configure(drift="report")
    files = {"apps/a/x.yaml": thing("x", {"at": site.address, "n": 1})}
    files |= check(http={"url": 'http://${gitsync: resources["Thing/x"].spec.at}/'})
    rig.repo.commit(files | check("count", expression='resources["Thing/x"].spec.n == 1'))
    await rig.follow()
    await rig.until("a", health="healthy")
    other = await Site().start()
    rig.world.edit("x", {"at": other.address, "n": 2})
    await eventually(lambda: {c.result for c in rig.status("a").checks} == {"failing"}, "failing")
    count, up = (check.message for check in rig.status("a").checks)
    assert "is false" in count and f"may not reach {other.address}" in up and not other.requests
    other.close()


async def test_new_live_values_need_the_checks_to_pass_again(rig, site, web):
    rig.stacks["base"] = {"path": "base", "target": "other"}
    rig.stacks["base"]["outputs"] = {"n": '${gitsync: resources["Thing/b"].spec.n}'}
    reader = {"apps/a/x.yaml": thing("x", {"n": "${gitsync: outputs.base.n}"})}
    rig.repo.commit(web | reader | {"base/b.yaml": thing("b", group="other")})
    await rig.follow()
    await rig.until("a", health="healthy")
    site.pages["/"] = None
    await rig.push({"base/b.yaml": thing("b", {"n": 2}, group="other")})
    await rig.until("a", health="progressing")


async def test_a_check_sends_no_secret(rig, site):
    rig.top_level["check_hosts"] = [site.address]
    secret = {"apps/a/s.yaml": thing("s", {"pin": "pin-4711"}, kind="Secret")}
    url = site.url + '/${gitsync: resources["Secret/s"].spec.pin}'
    status = (await rig.apply(secret | check(http={"url": url}), wait=True))["a"]
    assert "reads a secret" in status.message and not site.requests


async def test_a_plan_shows_checks_that_come_and_go_and_runs_none(rig, site, web):
    await rig.apply(things("a", "x"))
    before = rig.engine.status_cache.states["apps/a"].applied.digest
    rig.repo.commit(web)
    assert (await rig.plan())["a"].notes == ["adds Check/up"] and not site.requests
    await rig.sync(wait=True)
    rig.repo.commit({"apps/a/check-up.yaml": None})
    assert (await rig.plan())["a"].notes == ["removes Check/up"]
    await rig.sync()
    digest_of = rig.engine.planner.renders.digest_of
    as_stored_without_checks = digest_of(["default", None, [digest_of(json.loads(thing("x")))]])
    assert (
        rig.engine.status_cache.states["apps/a"].applied.digest
        == before
        == as_stored_without_checks
    )


async def test_validate_refuses_what_could_never_run(rig):
    rig.top_level["check_hosts"] = {"a.test": None, "b.test": {"stacks": "other"}}
    faults = [
        ({"http": {"url": "http://c.test/"}}, "may not reach c.test:80. Allow it under"),
        ({"http": {"url": "http://b.test/"}}, "may not reach b.test"),
        ({"http": {"url": "http://me:pw@a.test/"}}, "contains credentials"),
        ({"http": {"url": "a.test"}}, "URL is not valid"),
        ({"http": {"url": "http://a.test", "headers": {"Host": "c.test"}}}, "reach c.test"),
        ({"http": {"url": "http://a.test", "headers": {"Cookie": "x"}}}, "is a credential"),
        ({"http": {"url": "http://a.test", "method": "POST"}}, "'GET' or 'HEAD'"),
        ({"http": {"url": "http://a.test", "stats": 200}}, "Did you mean 'status'?"),
        ({"tcp": {"address": "a.test"}}, "has no port"),
        ({"dns": {"name": "a.test", "server": "c.test"}}, "may not reach c.test:53"),
        ({"dns": {"name": "c.test"}}, "may not reach c.test"),
        ({"prometheus": {"url": "https://c.test", "query": "up"}}, "may not reach c.test:443"),
        ({"expression": 'resources["Thing/z"].ok'}, "Thing/z, which this stack does not declare"),
        ({"expression": "resources.size() > 0"}, "computed reference"),
        ({"expression": "resources["}, "not valid CEL"),
        ({}, "give exactly one of"),
    ]
    for n, (spec, _) in enumerate(faults):
        rig.repo.write(check(stack=f"{n:02}", **spec))
    rig.repo.commit()
    await rig.open()
    previews = await rig.commands.preview([], Access.OFFLINE, SourceOverride())
    for (_, said), preview in zip(faults, previews, strict=True):
        message = preview.status.message
        assert "check-up.yaml:1: Check/up: " in message and said in message, message


@given(
    st.lists(st.booleans(), max_size=30), st.integers(0, 3), st.integers(1, 3), st.integers(1, 3)
)
def test_a_result_changes_only_past_its_threshold(attempts, retries, down, up):
    spec = CheckSpec(
        expression="true", retries=retries, failure_threshold=down, success_threshold=up
    )
    tally = CheckCounter(spec, CheckReport(name="c", result="pending"))
    for count, passed in enumerate(attempts, 1):
        before, seen = tally.report, attempts[:count]
        tally.note(None if passed else f"failure {count}")
        if before.result == "pending":
            fails = seen.count(False) > retries
        else:
            fails = seen[-down:] == [False] * down
        expected = "passing" if seen[-up:] == [True] * up else "failing" if fails else before.result
        assert tally.report.result == expected
        assert tally.report == before or expected != before.result or expected == "pending"


async def test_a_health_rule_holds_back_a_wave_and_decides_health(rig):
    rule = {"healthy": "resource.spec.phase == 'up'", "degraded": "resource.spec.phase == 'bad'"}
    rig.top_level["health_rules"] = [{"kind": "Db.world", "reason": "resource.spec.why", **rule}]
    rig.configure(drift="report")
    waiting = thing("y", marks={"gitsync/depends-on": "Db/db"})
    rig.repo.commit({"apps/a/db.yaml": thing("db", kind="Db"), "apps/a/y.yaml": waiting})
    await rig.follow()
    assert "no field `phase`" in rig.status("a").message and "y" not in rig.world.objects
    rig.world.edit("db", {"phase": "up"})
    await rig.until("a", health="healthy")
    assert "y" in rig.world.objects
    rig.world.edit("db", {"phase": "bad", "why": "the disk is full"})
    assert "Db/db: the disk is full" in (await rig.until("a", health="degraded")).message
