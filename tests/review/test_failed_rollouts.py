"""The comment that a merged pull request gets when its rollout fails."""

import pytest

from gitsync.model.provider import Health
from tests.support.processes import eventually
from tests.support.rig import instant_hook, things


@pytest.fixture
async def shop(rig):
    rig.commit(things("web", "a") | things("db", "d"))
    await rig.follow()
    return rig


async def merge(rig, files):
    number, head = await rig.propose(files)
    await rig.shows(head, "success")
    rig.repo.git("merge", "-q", "--squash", head)
    commit = rig.forge.merge(number, "squash", rig.repo.commit(message="Squashed"))
    await rig.engine.sources.refresh("infra")
    return number, commit


def notices(rig, number):
    return [note.body for note in rig.forge.pulls[number].notes if "rollout failed" in note.body]


async def told(rig, number, words):
    await eventually(lambda: any(words in text for text in notices(rig, number)), words, 20)
    [text] = notices(rig, number)
    return text


async def test_one_comment_names_each_stack_that_fails_also_across_restarts(shop):
    shop.world.health |= {"new": Health.DEGRADED, "slow": Health.PROGRESSING}
    number, _ = await merge(shop, things("web", "new") | things("db", "slow"))
    text = await told(shop, number, "Thing/new: so it says")
    assert "`apps/web`" in text and "apps/db" not in text
    await shop.follow()
    shop.world.set_health("slow", "degraded")
    assert "Thing/new" in await told(shop, number, "Thing/slow: so it says")
    for name in ("new", "slow"):
        shop.world.set_health(name, "healthy")
    await eventually(lambda: notices(shop, number)[0].count("healthy since") == 2, "both recover")
    assert "Push a fix" not in notices(shop, number)[0]
    shop.world.set_health("new", "degraded")
    assert (await told(shop, number, "Push a fix")).count("healthy since") == 1


async def test_a_lost_reply_makes_no_second_comment(shop):
    shop.world.health["new"] = Health.DEGRADED
    forge = shop.reporter.failed_rollouts._context.forge
    add_comment = forge.add_comment

    async def lossy(number, text):
        shop.forge.lose_next_write = "rollout failed" in text
        return await add_comment(number, text)

    forge.add_comment = lossy
    number, _ = await merge(shop, things("web", "new"))
    stored = shop.reporter.failed_rollouts._stored
    await eventually(lambda: any(n.is_posted for n in stored.all.values()), "it is done", 20)
    assert len(notices(shop, number)) == 1


async def test_a_failed_hook_and_an_automatic_rollback_are_told(shop):
    shop.world.health |= {"migrate": Health.DEGRADED, "new": Health.DEGRADED}
    number, _ = await merge(shop, {"apps/db/h.yaml": instant_hook("migrate", "before")})
    assert "a hook failed: Hook/migrate" in await told(shop, number, "apps/db")
    shop.configure(rollback="auto")
    await shop.follow()
    good = shop.status("web").applied_revision
    number, _ = await merge(shop, things("web", "new"))
    assert "Thing/new: so it says" in await told(shop, number, "apps/web")
    await shop.until("web", applied_revision=good)


async def test_trouble_that_it_did_not_bring_gets_no_comment(shop, clock):
    innocent, commit = await merge(shop, things("web", "a", n=2))
    await shop.shows(commit, "success", "gitsync/sync")
    clock.shift(3600)
    shop.world.set_health("a", "degraded")
    await shop.until("web", health="degraded")
    shop.world.health["new"] = Health.DEGRADED
    guilty, _ = await merge(shop, things("db", "new"))
    assert "apps/web" not in await told(shop, guilty, "apps/db")
    assert not notices(shop, innocent)


async def test_a_refused_write_is_told_and_not_to_the_next_pull_request(shop):
    shop.world.refused.add("new")
    number, _ = await merge(shop, things("web", "new"))
    assert "Thing/new" in await told(shop, number, "apps/web")
    shop.world.refused.clear()
    await shop.sync()
    await told(shop, number, "healthy since")
    shop.world.health["sick"] = Health.DEGRADED
    guilty, _ = await merge(shop, things("web", "sick"))
    await told(shop, guilty, "Thing/sick")
    innocent, commit = await merge(shop, things("web", "a", n=2))
    await shop.shows(commit, "failure", "gitsync/sync")
    assert shop.status("web").blame.pull_request.number == guilty
    assert not notices(shop, innocent)


async def test_a_fast_forward_is_told_though_it_was_fetched_before_the_forge_recorded_it(shop):
    shop.world.health["new"] = Health.DEGRADED
    shop.repo.git("checkout", "-qb", "two")
    shop.repo.commit(things("web", "new"))
    head = shop.forge.commit("two", shop.repo.commit({"notes.md": "Words"}))
    shop.repo.git("checkout", "-q", "main")
    number = shop.forge.propose("two", shop.forge.writer)
    await shop.engine.sources.refresh("infra")
    await shop.shows(head, "success")
    shop.repo.git("merge", "-q", "--ff-only", head)
    await shop.engine.sources.refresh("infra")
    await eventually(lambda: shop.record(number).basis.base == head, "it is planned again", 20)
    shop.forge.merge(number, "rebase", head)
    await told(shop, number, "Thing/new")
