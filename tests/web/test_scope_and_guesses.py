"""What a limited token is not told, the port for metrics, and wrong tokens in a row."""

import asyncio
import json
from types import SimpleNamespace

import pytest

from gitsync.server import token_throttle
from gitsync.server.scope import ScopeFilter
from gitsync.server.token_throttle import FREE_FAILURES, LONGEST_DELAY_SECONDS, TokenThrottle
from tests.support.processes import free_port, until
from tests.support.project import file_manifest
from tests.web.site import TOKENS, fetch, files

ROUTES = ("stacks", "history", "events", "explanation?stack=apps/web", "events/stream?limit=100")
PAGES = ("/", "/stacks/apps/web", "/runs", "/steer/sync/apps/web")
POSTS = ("plan", "plan/markdown", "validate", "graph", "sync")


async def all_replies(client):
    gets = [*(f"/api/v1/{route}" for route in ROUTES), *PAGES]
    replies = {url: (await fetch(client, "GET", url))[1] for url in gets}
    for route in POSTS:
        body = {"stacks": ["apps/web"]} | ({"wait": False} if route == "sync" else {})
        replies[route] = (await client.post(f"/api/v1/{route}", json=body)).text
    return replies


@pytest.mark.parametrize(
    ("changed", "depends_on"),
    [
        ({"apps/payroll/salaries.yaml": "kind: [broken"}, ["apps/payroll"]),
        (files("payroll", a="the same file\n"), []),
        (
            {"apps/web/a.yaml": file_manifest("a", "${gitsync: outputs['apps/payrol'].a}")},
            [],
        ),
    ],
    ids=["it waits", "both declare it", "did you mean"],
)
async def test_a_stacks_own_messages_name_no_stack_outside_the_scope(site, changed, depends_on):
    site.repo.commit(changed, "Edit apps/payroll")
    stacks = {"apps/web": {"path": "apps/web", "depends_on": depends_on}}
    await site.start(stacks=stacks | {"apps/payroll": {"path": "apps/payroll"}})
    assert "apps/payroll" in site.status("web").message
    replies = await all_replies(site.bearer("web"))
    assert [url for url, text in replies.items() if "payroll" in text] == []
    for url in ("/api/v1/stacks", "/api/v1/events/stream?limit=100", "/stacks/apps/web"):
        assert "(another stack)" in replies[url]
    assert "/stacks/apps/web" not in (await site.bearer("web").get("/?q=payroll")).text
    assert "apps/payroll" in (await site.bearer("admin").get("/api/v1/stacks?stack=apps/web")).text


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("waiting for db, cluster, shop.", "waiting for (another stack), shop."),
        ("moving to the stack teams/red", "moving to (another stack)"),
        ("teams/red/f.yaml:3: bad", "(another stack):3: bad"),
        ("delete Secret/a/b (of the stack db).", "delete a resource of (another stack)."),
        ("(Pod/a/b (of the stack forgotten))", "(a resource of (another stack))"),
        ("(Pod/a/b (of no stack))", "(a resource of no stack)"),
        ("waiting for gitsync", "waiting for (another stack)"),
        ("restart the db stack", "restart the (another stack) stack"),
        ("Deployment/db, db-2 and db.yaml break the cluster's rule: gitsync approve shop 1", None),
    ],
)
def test_only_the_names_of_stacks_are_hidden(message, shown):
    names = dict.fromkeys(("shop", "db", "cluster", "gitsync", "teams/red"))
    stacks = SimpleNamespace(desired=names, stored=())
    reply = {"message": message, "name": "db", "fields": [{"after": {"message": "db"}}]}
    assert ScopeFilter(stacks, "shop".__eq__).shown(reply) == reply | {"message": shown or message}


async def test_metrics_move_to_their_own_port_which_serves_nothing_else(site):
    await site.start()
    assert "apps/payroll" in (await site.client().get("/metrics")).text
    address = f"127.0.0.1:{free_port()}"
    await site.start(metrics_listen=address)
    monitor = site.client(base_url=f"http://{address}")
    assert "apps/payroll" in (await monitor.get("/metrics")).text
    assert (await monitor.get("/readyz")).is_success
    admin = site.bearer("admin")
    for path in ("/", "/sign-in", "/api/v1/stacks"):
        assert (await monitor.get(path, headers=admin.headers)).status_code == 404
    clients = (site.client(), site.bearer("web"), site.bearer("watcher"))
    assert [(await client.get("/metrics")).status_code for client in clients] == [401, 403, 200]


async def test_wrong_tokens_wait_at_every_door_and_a_right_one_still_gets_in(site, monkeypatch):
    await site.start(metrics_listen=f"127.0.0.1:{free_port()}")
    waiting, over = asyncio.Queue(), asyncio.Event()

    async def sleep(seconds):
        waiting.put_nowait(seconds)
        await over.wait()

    monkeypatch.setattr(token_throttle, "asyncio", SimpleNamespace(sleep=sleep))
    regular, guesser = site.bearer("admin"), site.bearer("wrong")
    assert (await regular.get("/api/v1/stacks")).is_success
    for _ in range(FREE_FAILURES):
        assert (await guesser.get("/api/v1/stacks")).status_code == 401
    attempts = asyncio.gather(
        guesser.get("/api/v1/stacks"),
        guesser.get("/metrics"),
        site.client().post("/sign-in", data={"token": "wrong"}),
        site.bearer("watcher").get("/api/v1/stacks"),
    )
    for _ in range(4):
        assert await asyncio.wait_for(waiting.get(), 20) > 0
    assert json.loads((await regular.get("/api/v1/stacks")).text)["stacks"]
    over.set()
    assert [reply.status_code for reply in await attempts] == [401, 401, 401, 200]


def test_the_delay_grows_to_a_limit_ends_after_a_quiet_time_and_needs_bounded_memory(monkeypatch):
    guesses = TokenThrottle()
    delays = [guesses.delay_for(f"address {n}", None) for n in range(5000)]
    assert delays[4:9] == [0, 0.25, 0.5, 1, 2] and max(delays) == LONGEST_DELAY_SECONDS
    assert {guesses.delay_for(f"address {n}", "ci") for n in range(5000)} == {2}
    assert guesses.delay_for("address 4999", "ci") == 0 and len(guesses._admitted) < 5000
    assert guesses.delay_for("address 4999", None) == 2  # A right token resets nothing.
    monkeypatch.setattr(token_throttle, "QUIET_SECONDS", -1)
    assert guesses.delay_for("address 1", None) == 0


def test_a_namespaces_deletion_names_no_resource_of_another_stack(
    project, repo, cluster, namespace
):
    def manifest(kind, **metadata):
        return json.dumps({"apiVersion": "v1", "kind": kind, "metadata": metadata})

    def is_hidden_once_said(words):
        until(lambda: words in project.status("apps/web")["message"], words)
        for path in ("/api/v1/stacks", "/api/v1/history", "/stacks/apps/web"):
            text = project.http("GET", path, "dummy-web-token").text
            assert "a resource of (another stack)" in text
            assert "salaries" not in text and "payroll" not in text, path

    home, keep = f"{namespace}-home", manifest("ConfigMap", name="keep", namespace=namespace)
    repo.commit({"apps/web/ns.json": manifest("Namespace", name=home), "apps/web/keep.json": keep})
    project.settings["stacks"]["apps"]["target"] = "cluster"
    project.configure(
        tokens=TOKENS,
        targets={"cluster": {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}},
    )
    project.start()
    project.wait_for("apps/web", state="synced")
    salaries = manifest("ConfigMap", name="salaries", namespace=home)
    repo.commit({"apps/payroll/a.json": salaries})
    project.wait_for("apps/payroll", state="synced")
    repo.commit({"apps/web/ns.json": None})
    is_hidden_once_said(f"would also delete ConfigMap/{home}/salaries")
    repo.commit({"apps/payroll/a.json": None})
    is_hidden_once_said(f"with it goes ConfigMap/{home}/salaries")


async def test_a_hidden_stack_is_answered_like_one_that_does_not_exist(site):
    await site.start()
    client = await site.signed_in("web")
    for url in ("/api/v1/stacks?stack={}", "/api/v1/history?stack={}", "/stacks/{}"):
        hidden, missing = [
            await client.get(url.format(n)) for n in ("apps/payroll", "apps/payrolx")
        ]
        assert hidden.status_code >= 400
        assert hidden.text == missing.text.replace("payrolx", "payroll")
