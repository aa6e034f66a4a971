"""What each run says of who caused it, and what it keeps."""

import base64
import json
from datetime import UTC, datetime, timedelta

import pytest

from gitsync.commands.caller import Caller
from gitsync.commands.commands import Commands
from gitsync.model.status import RunFilter
from tests.support.rig import thing, things


@pytest.fixture
async def shop(rig):
    rig.first = rig.repo.commit(things("web", "a", "b") | things("db", "d"), "Begin")
    await rig.follow()
    return rig


def by(rig, name):
    return Commands(rig.engine, Caller(name))


async def last_run(rig):
    await rig.settle()
    return (await rig.commands.history(["apps/web"], 1))[0]


async def test_a_resume_a_sync_and_a_rollback_name_who_asked_for_their_writes(shop):
    await by(shop, "ana").pause(["apps/web"], "an incident", None)
    waiting = await shop.push(things("web", "a", n=2))
    await by(shop, "ben").resume(["apps/web"])
    run = await last_run(shop)
    assert (run.trigger, run.actor, run.message) == ("resume", "ben", "1 updated; in sync")
    assert run.caused_by.startswith(f"a resume by ben, for {waiting[:8]}")

    await by(shop, "cy").rollback("apps/web")
    run = await last_run(shop)
    assert (run.caused_by, run.revision, len(run.changes)) == ("a rollback by cy", shop.first, 1)
    await by(shop, "dee").resume(["apps/web"])
    run = await last_run(shop)
    assert (run.trigger, run.actor, len(run.changes)) == ("resume", "dee", 1)

    shop.world.objects["a"]["spec"] = {"n": 9}  # Unseen by the watch.
    await by(shop, "eve").sync(["apps/web"], wait=False, take_over=False)
    assert (await last_run(shop)).caused_by == "a sync by eve"
    shop.world.edit("a", {"n": 9})
    assert (await last_run(shop)).caused_by == "a change on the target"


@pytest.mark.parametrize("restarts", [False, True])
async def test_the_end_of_a_pause_is_nobodys_doing(shop, clock, restarts):
    await shop.commands.pause(["apps/web"], "an incident", 3600)
    await shop.push(things("web", "a", n=2))
    clock.shift(3601)
    await shop.follow() if restarts else shop.engine.worker.wake("apps/web")
    run = await last_run(shop)
    assert (run.trigger, run.actor, len(run.changes)) == ("expiry", None, 1)
    shop.world.edit("a", {"n": 9})
    assert (await last_run(shop)).trigger == "drift"


async def test_a_hold_its_approval_and_the_deletion_keep_what_they_were_about(shop):
    password = base64.b64encode(b"dummy-hidden-value").decode()
    secret = json.loads(thing("s", kind="Secret")) | {"data": {"key": password}}
    login = thing("b", {"size": "large", "db_password": "dummy-undeclared-9f3"})
    await shop.push({"apps/web/s.yaml": json.dumps(secret), "apps/web/b.yaml": login})
    removed = await shop.push({"apps/web": None})
    digest = shop.status("web").digest
    await by(shop, "ana").approve("apps/web", digest)
    await shop.settle()
    await shop.open()
    deletion, approval, hold, *_ = await shop.commands.history(["apps/web"], 9)
    assert (hold.outcome, hold.digest, hold.blame.commit) == ("held", digest, removed)
    assert "deletes all" in hold.verdicts[0].reason
    assert (approval.actor, approval.digest, len(approval.pending)) == ("ana", digest, 3)
    assert (deletion.approval.actor, deletion.approval.digest) == ("ana", digest)
    for changes in (hold.pending, deletion.changes):
        content = {c.name: {f.path: f.before for f in c.fields} for c in changes}
        assert content["b"] == {"spec.size": "large", "spec.db_password": "(secret)"}
        assert content["s"]["data.key"] == "(secret)"


async def test_a_deletion_that_is_not_held_keeps_its_content_too(shop):
    await shop.push(things("web", "c", "d2", n=7))
    await shop.push({"apps/web/c.yaml": None})
    [change] = (await last_run(shop)).changes
    assert [(field.path, field.before) for field in change.fields] == [("spec.n", 7)]


async def test_reported_drift_is_kept_and_since_is_when_the_state_began(shop, clock):
    shop.configure(drift="report")
    await shop.follow()
    shop.world.edit("a", {"n": 9})
    [change] = (await last_run(shop)).pending
    assert (change.cause, change.fields[0].before) == ("drift", 9)
    since = shop.status("web").since
    clock.shift(3600)
    await shop.push(things("db", "d", n=2))
    shop.world.set_health("b", "degraded")
    assert (await shop.until("web", health="degraded")).since == since
    await shop.commands.pause(["apps/web"], "an incident", None)
    assert shop.status("web").since - since >= timedelta(hours=1)


async def test_filters_find_one_pause_among_many_runs(shop, clock):
    await by(shop, "Ana").pause(["apps/db"], "an incident", None)
    clock.shift(3600)
    for n in range(2, 6):
        await shop.push(things("web", "a", n=n))

    async def found(limit=2, **only):
        runs = await shop.engine.history.newest(
            ["apps/web", "apps/db"], limit, None, RunFilter(**only)
        )
        return [run.trigger for run in runs]

    recently = datetime.now(UTC) - timedelta(minutes=30)
    assert await found(person="an") == await found(triggers={"pause"}) == ["pause"]
    assert await found(9, since=recently) == ["commit"] * 4
    assert await found(1, until=recently) == ["pause"]
    assert await found(person="ana", since=recently) == []
