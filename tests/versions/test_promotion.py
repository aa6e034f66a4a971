"""Which version has soaked, on the real engine with a target in memory and a clock that jumps."""

import pytest

from gitsync.model.updates import Version
from tests.support.charts import chart, release
from tests.support.rig import thing

STAGING, PROD = "apps/staging", "apps/prod"


class Shop:
    """Staging and production of one image, with a soak of ten minutes."""

    def __init__(self, rig, clock):
        self.rig, self.clock = rig, clock
        self.image = "registry.example.com/shop/web"
        self.update = {"from": STAGING, "soak": "10m", "stacks": [PROD]}

    def files(self, stack, tag, **spec):
        return {f"{stack}/web.yaml": thing(stack[5:], {"image": f"{self.image}:{tag}"} | spec)}

    async def start(self, staging="1.0", prod="1.0"):
        self.rig.top_level |= {"updates": {"web": {"image": self.image} | self.update}}
        self.rig.repo.commit(self.files(STAGING, staging) | self.files(PROD, prod))
        await self.rig.follow()

    async def release(self, tag, stack=STAGING, **spec):
        return await self.rig.push(self.files(stack, tag, **spec))

    async def wait(self, minutes):
        """With the reading of health that the agent's own timer makes each minute."""
        for _ in range(minutes):
            self.clock.shift(60)
            self.rig.engine.worker.health_changed(STAGING)
            await self.rig.settle()

    async def set_health(self, health):
        self.rig.world.set_health("staging", health)
        await self.rig.settle()

    async def promotion(self):
        return await self.rig.agent.facade.versions.promotable(self.settings)

    async def soaked(self):
        version = (await self.promotion()).version
        return version and str(version)

    async def rolled_back(self):
        found = await self.rig.agent.facade.versions.rolled_back(self.settings, [PROD])
        return sorted(map(str, found))

    @property
    def settings(self):
        return self.rig.engine.config.updates["web"]


@pytest.fixture
def shop(rig, clock):
    return Shop(rig, clock)


async def test_a_version_is_promoted_after_its_soak_through_unrelated_commits(shop):
    await shop.start()
    commit = await shop.release("1.1")
    await shop.wait(5)
    await shop.release("1.1", colour="blue")
    await shop.wait(4)

    promotion = await shop.promotion()
    assert (promotion.version, promotion.waiting) == (
        None,
        f"{STAGING} must run 1.1 in health for 10m",
    )
    await shop.wait(1)
    promotion = await shop.promotion()
    assert (promotion.version, promotion.waiting) == (Version("1.1"), "")
    assert promotion.evidence[0].startswith(
        f"{STAGING} ran 1.1 in health for 10m, from 2027-03-01 12:00"
    )
    assert commit[:12] in promotion.evidence[0]

    stored = shop.rig.engine.status_cache.states[STAGING]
    await shop.wait(2)
    assert shop.rig.engine.status_cache.states[STAGING] == stored


async def test_a_restart_keeps_the_soak_and_adds_nothing_to_it(shop):
    await shop.start("1.1")
    await shop.wait(6)
    await shop.rig.kill()
    shop.clock.shift(90)
    await shop.rig.follow()
    await shop.wait(3)
    assert await shop.soaked() is None
    await shop.wait(1)
    assert await shop.soaked() == "1.1"

    await shop.rig.open()
    assert "has not been checked since" in (await shop.promotion()).waiting
    assert await shop.soaked() is None
    await shop.rig.follow()
    assert await shop.soaked() == "1.1"


async def test_time_in_which_no_pass_looked_does_not_count(shop):
    await shop.start("1.1")
    shop.clock.shift(3600)
    await shop.wait(1)

    assert await shop.soaked() is None


async def test_a_failure_starts_the_soak_over_also_after_its_end(shop):
    await shop.start("1.1")
    for healthy_minutes in (9, 10):
        await shop.wait(healthy_minutes)
        await shop.set_health("degraded")
        await shop.wait(1)
        promotion = await shop.promotion()
        assert (promotion.version, promotion.waiting[-17:]) == (None, "and it is failing")
        assert promotion.unfit == {Version("1.1")}
        await shop.set_health("healthy")
    await shop.wait(9)
    assert await shop.soaked() is None
    await shop.wait(1)
    assert await shop.soaked() == "1.1"


@pytest.mark.parametrize(
    "obstacle", ["is not healthy yet", "is paused", "has drifted", "cannot be read"]
)
async def test_the_soak_stands_still_while_health_proves_nothing(shop, obstacle):
    rig = shop.rig
    rig.configure(drift="report", timeout="1h")
    await shop.start("1.1")

    async def set_obstacle(is_there):
        if obstacle == "is paused":
            await (
                rig.commands.pause([STAGING], "why", None)
                if is_there
                else rig.commands.resume([STAGING])
            )
        elif obstacle == "has drifted":
            rig.world.edit("staging", {"image": f"{shop.image}:{'1.0' if is_there else '1.1'}"})
        elif obstacle == "cannot be read":
            rig.world.set_health("staging", "unknown" if is_there else "healthy")
        else:
            rig.world.set_health("staging", "progressing" if is_there else "healthy")
        await rig.settle()

    await shop.wait(8)
    await set_obstacle(True)
    await shop.wait(3)
    assert (await shop.promotion()).waiting.endswith(f"and it {obstacle}")
    await set_obstacle(False)
    await shop.wait(1)
    assert await shop.soaked() is None
    await shop.wait(1)
    assert await shop.soaked() == "1.1"
    await set_obstacle(True)
    promotion = await shop.promotion()
    assert (promotion.version, promotion.waiting) == (
        None,
        f"1.1 has soaked, but {STAGING} {obstacle}",
    )


async def test_a_workload_without_pods_or_with_two_versions_proves_nothing(shop):
    shop.update["soak"] = "1m"
    await shop.start()
    await shop.release("1.1", replicas=0)
    await shop.wait(2)
    assert (await shop.promotion()).waiting.endswith("runs no Pod of it")

    await shop.release("1.1", canary={"image": f"{shop.image}:1.2"})
    await shop.wait(2)
    assert (await shop.promotion()).waiting.endswith("has several versions at once")
    assert await shop.soaked() is None


async def test_a_newer_version_ends_the_soak_of_the_one_before(shop):
    await shop.start("1.1")
    await shop.wait(10)
    await shop.release("1.2")
    await shop.wait(9)
    await shop.release("1.3")
    await shop.wait(9)

    promotion = await shop.promotion()
    assert (promotion.version, promotion.waiting) == (
        Version("1.1"),
        f"{STAGING} must run 1.3 in health for 10m",
    )
    await shop.wait(1)
    assert await shop.soaked() == "1.3"


async def test_what_staging_went_back_from_is_not_promoted(shop):
    shop.update["soak"] = "1m"
    await shop.start()
    for tag in ("1.1", "1.2"):
        await shop.release(tag)
        await shop.wait(1)
    await shop.rig.commands.rollback(STAGING, None, "slow")
    await shop.rig.settle()
    assert await shop.rolled_back() == ["1.2"]
    await shop.wait(1)
    assert await shop.soaked() == "1.1"

    await shop.rig.commands.resume([STAGING])
    await shop.rig.settle()
    assert (await shop.rolled_back(), await shop.soaked()) == ([], "1.1")
    await shop.release("1.0")
    assert (await shop.rolled_back(), await shop.soaked()) == (["1.1", "1.2"], None)


async def test_an_automatic_rollback_of_production_is_remembered(shop):
    rig = shop.rig
    rig.configure(rollback="auto")
    await shop.start()

    async def crash_the_new_one(_change):
        is_new = rig.world.spec("prod")["image"].endswith("1.1")
        rig.world.health["prod"] = "degraded" if is_new else "healthy"

    rig.world.after_write = crash_the_new_one
    await shop.release("1.1", PROD)
    await shop.release("1.2", PROD)
    await rig.follow()

    assert rig.world.spec("prod")["image"].endswith("1.2")
    assert await shop.rolled_back() == ["1.1"]


async def test_a_tag_that_moved_is_promoted_only_by_the_digest_that_ran(rig, registry):
    def push(version):
        kind = "application/vnd.oci.image.manifest.v1+json"
        registry.push(registry.public, "promoted", version)
        manifest = registry.api("GET", f"public/promoted/manifests/{version}", {"Accept": kind})
        as_tag = "PUT", "public/promoted/manifests/1.1", {"Content-Type": kind}
        return registry.api(*as_tag, content=manifest.content).headers["Docker-Content-Digest"]

    shop = Shop(rig, None)
    shop.image = f"{registry.host}/public/promoted"
    del shop.update["soak"]
    shop.rig.top_level["image_hosts"] = registry.hosts()
    ran = push("0.0.1")
    await shop.start("1.1")
    assert await shop.soaked() == f"1.1@{ran}"

    push("0.0.2")
    promotion = await shop.promotion()
    assert (promotion.version, promotion.unfit) == (None, {Version("1.1", ran)})
    assert promotion.waiting.startswith(f"the tag 1.1 has moved since {STAGING} began to run it")
    await shop.release(f"1.0@sha256:{'a' * 64}", PROD)
    assert await shop.soaked() == f"1.1@{ran}"


async def test_status_flags_a_version_that_staging_never_ran(shop):
    def flags():
        status = shop.rig.status("prod")
        assert status.has_untested_version == bool(status.notes)
        return status.notes

    await shop.start("1.1", "1.0")  # Staging may have run that before gitsync came.
    assert flags() == []
    await shop.release("1.2")
    await shop.release("1.1", PROD)
    assert flags() == []
    await shop.release("1.1.1", PROD)
    assert flags() == [
        f"untested: it has 1.1.1 of the image {shop.image}, which {STAGING} never ran in health"
    ]
    await shop.release("1.1.1")
    assert flags() == []


async def test_a_canary_leaves_the_version_that_soaked_alone_promotable(shop):
    shop.update["soak"] = "1m"
    await shop.start("1.1")
    await shop.wait(1)
    await shop.release("1.1", canary={"image": f"{shop.image}:1.2"})

    promotion = await shop.promotion()
    assert (promotion.version, promotion.unfit) == (Version("1.1"), frozenset())


async def test_each_stack_of_a_group_must_have_run_the_version(shop):
    shop.update = {"from": "apps", "stacks": [PROD]}
    shop.rig.repo.commit(shop.files("apps/staging-eu", "1.0"))
    await shop.start()
    await shop.release("1.1")
    assert await shop.soaked() == "1.0"

    await shop.release("1.1", "apps/staging-eu")
    assert await shop.soaked() == "1.1"


async def test_a_version_that_a_gate_holds_is_on_its_way(shop):
    await shop.start()
    await shop.rig.commands.pause([PROD], "why", None)
    await shop.release("1.1", PROD)

    [(staging, prod)] = (await shop.rig.agent.facade.versions.stages()).values()
    assert (staging.stack, staging.soak, staging.run.in_git) == (STAGING, 600, ())
    assert (prod.run.versions, prod.run.in_git) == ((Version("1.0"),), (Version("1.1"),))


async def test_a_charts_version_is_promoted_though_it_renders_the_same(rig, serve):
    def files(stack, version):
        [text] = release(repository=server.url, version=version).values()
        return {f"{stack}/release.json": text.replace('"r"', f'"{stack[5:]}"')}

    server, shop = serve(), Shop(rig, None)
    for version in ("1.0.0", "1.1.0"):
        server.publish(
            "web", version, chart("web", version, {"a.yaml": thing("{{.Release.Name}}")})
        )
    update = {"chart": "web", "repository": server.url, "from": STAGING, "stacks": [PROD]}
    rig.top_level = {"updates": {"web": update}, "chart_hosts": {server.host: {"plain_http": True}}}
    rig.repo.commit(files(STAGING, "1.0.0") | files(PROD, "1.0.0"))
    await rig.follow()
    await rig.push(files(STAGING, "1.1.0"))
    assert await shop.soaked() == "1.1.0"

    await rig.push({f"{STAGING}/broken.yaml": "{"})
    await rig.follow()
    assert (await shop.soaked(), await shop.rolled_back()) == ("1.1.0", [])
