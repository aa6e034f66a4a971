import asyncio
import json

import pytest

from gitsync.config.updates import UpdateSettings
from gitsync.updates.webhooks import concerned
from tests.support.processes import eventually, free_port
from tests.updates.rig import workload


def more_updates(rig, count, image):
    names = [f"{image.rpartition('/')[2]}-{number}" for number in range(count)]
    rig.repo.commit({f"apps/{name}/a.yaml": workload(name, f"{image}:1.0.0") for name in names})
    updates = {name: rig.update | {"image": image, "stacks": [f"apps/{name}"]} for name in names}
    rig.top_level["updates"] |= updates
    return names


async def test_updates_of_one_image_share_a_listing_of_all_its_pages(rig):
    names = more_updates(rig, 3, rig.image)
    rig.registry.push(*(f"0.{minor}.0" for minor in range(8)), "1.1.0", "1.2.0\n# injected")
    rig.update["via"] = "commit"
    await rig.follow()
    for name in names:
        await rig.comes_to("proposed", "1.1.0", name)
    await rig.comes_to("current", "1.1.0")
    assert rig.registry.listings == ["shop/web"]


async def test_the_timer_finds_a_new_tag(rig):
    rig.update["interval"] = "200ms"
    await rig.follow()
    await rig.comes_to("current")
    rig.registry.push("1.1.0")
    await rig.comes_to("proposed")


async def test_a_host_that_limits_requests_is_left_alone_for_as_long_as_it_says(rig):
    rig.registry.push("1.0.0", image="shop/api")
    [other] = more_updates(rig, 1, f"{rig.registry.host}/shop/api")
    await rig.look("1.1.0")
    rig.registry.refusal = 429, {"Retry-After": "3600"}
    await rig.look()
    rig.registry.requests.clear()
    for name in ("web", other):
        assert "limits requests" in (await rig.look(name=name)).message
    assert not rig.registry.requests
    assert rig.pull.state == "open"


async def test_the_agent_asks_again_once_a_limit_has_passed(rig):
    rig.registry.refusal = 429, {"Retry-After": "1"}
    await rig.follow()
    await rig.comes_to("failed", "limits requests")
    rig.registry.refusal = None
    await rig.comes_to("current")


async def test_a_registry_that_is_down_or_hangs_is_shown_once_and_delays_nothing(rig):
    connections = []
    silent = await asyncio.start_server(lambda _, w: connections.append(w), "127.0.0.1", 0)
    down, hanging = (f"127.0.0.1:{p}" for p in (free_port(), silent.sockets[0].getsockname()[1]))
    rig.top_level["image_hosts"] |= dict.fromkeys((down, hanging), rig.host)
    failing = [name for image in "ab" for name in more_updates(rig, 2, f"{down}/{image}")]
    more_updates(rig, 3, f"{hanging}/c")
    rig.registry.push("1.1.0")
    await rig.follow()
    await eventually(lambda: connections, "the request hangs")
    await rig.comes_to("proposed")
    for name in failing:
        await rig.comes_to("failed", "cannot reach", name)
        assert (await rig.look(name=name)).state == "failed"
    assert await rig.problems() == [(f"registry {down}", "failed")]
    silent.close()
    for connection in connections:
        connection.close()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ({}, ["web", "api"]),
        ({"events": [{"action": "push", "target": {"repository": "shop/web"}}]}, ["web"]),
        ({"events": [{"action": "pull", "target": {"repository": "shop/web"}}]}, []),
        ({"type": "PULL_ARTIFACT", "event_data": {"repository": {"name": "web"}}}, []),
        ({"action": "published", "package": {"name": "API"}}, ["api"]),
        ({"repository": {"repo_name": "shop/webshop"}}, []),
        ({"events": 1, "image": "web"}, ["web"]),
    ],
)
def test_a_webhook_concerns_the_images_that_it_names(body, expected):
    updates = {
        name: UpdateSettings(image=f"r.example.com/shop/{name}", semver="1.x", stacks=["a"])
        for name in ("web", "api")
    }
    assert concerned(updates, json.dumps(body).encode()) == expected
