"""What becomes of the pull request of an update with `from`."""

import httpx
import pytest

from gitsync.config.schema import TokenSettings
from gitsync.config.values import Secret
from gitsync.model.provider import Health


@pytest.fixture
async def promoting(rig):
    """apps/staging has run 1.1.0 in health, and apps/prod has a pull request for it."""
    del rig.update["semver"]
    rig.update |= {"from": "apps/staging", "stacks": ["apps/prod"]}
    rig.set("1.0.0", "prod")
    rig.registry.push("1.1.0", "1.2.0")
    await rig.follow()
    rig.set("1.1.0")
    await rig.push()
    await rig.comes_to("proposed", "1.1.0")
    return rig


async def test_it_outlasts_a_restart_and_is_renewed(promoting):
    rig = promoting
    assert "apps/staging ran 1.1.0" in rig.pull.body
    await rig.open()
    assert (await rig.look()).pull_request == 1
    rig.set("1.2.0")
    await rig.follow()
    assert (await rig.comes_to("proposed", "1.2.0")).pull_request == 1
    assert rig.pull.title == "Update web to 1.2.0 in apps/prod"
    assert rig.version(rig.pull.branch, "prod") == "1.2.0"
    assert not rig.registry.listings


async def test_a_token_is_not_told_what_a_hidden_from_stack_runs(promoting):
    async def told():
        token = TokenSettings(name="prod", token=Secret(text="dummy"), stacks=["apps/prod"])
        transport = httpx.ASGITransport(rig.agent.app(in_process=False, only_token=token))
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
            reply = await client.get("/api/v1/updates", headers={"Authorization": "Bearer dummy"})
        return reply.json()["updates"][0]["message"]

    rig = promoting
    rig.world.set_health("staging", Health.PROGRESSING)
    rig.set("1.2.0")
    await rig.push()
    await rig.comes_to("proposed", "must run 1.2.0")
    assert await told() == "1.1.0 is in pull request 1"
    rig.merge()
    await rig.push()
    await rig.comes_to("waiting", "must run 1.2.0")
    assert await told() == "(another stack) has no newer version to promote yet"


async def test_it_is_withdrawn_when_the_from_stack_is_reverted(promoting):
    rig = promoting
    rig.configure(approval="manual")  # So the revert is in git, and not yet in force.
    rig.set("1.0.0")
    await rig.follow()
    await rig.comes_to("skipped", "was reverted in apps/staging")
    assert not rig.forge.open_pulls()


async def test_it_is_withdrawn_when_the_version_fails_after_its_soak(promoting):
    rig = promoting
    rig.world.set_health("staging", Health.DEGRADED)
    await rig.sync()
    await rig.comes_to("waiting")
    assert "withdrawn" in rig.forge.pulls[1].body and not rig.forge.open_pulls()


async def test_tags_without_an_order_go_by_when_they_came(rig):
    """The glob takes in the `from` stack, too."""
    del rig.update["semver"]
    rig.update |= {"from": "apps/staging", "stacks": ["apps/*"]}
    rig.registry.push("c0ffee", "beef", "fade")
    rig.set("c0ffee")
    rig.set("dead", "prod")
    await rig.follow()
    await rig.comes_to("proposed", "c0ffee")

    rig.set("hotfix", "prod")
    await rig.push()
    assert (await rig.look()).state == "current" and not rig.forge.open_pulls()
    rig.set("beef")
    await rig.push()
    await rig.comes_to("proposed", "beef")

    rig.world.set_health("staging", Health.PROGRESSING)
    rig.set("fade")
    rig.set("fade", "prod")  # By hand, before it is healthy in staging.
    await rig.push()
    assert (await rig.look()).state == "waiting" and not rig.forge.open_pulls()
