import json
import time

import httpx
import pytest

from gitsync.server.switch import Switch
from tests.support.opentofu import tofu_target
from tests.support.processes import until
from tests.support.project import file_manifest
from tests.support.relay import Relay
from tests.support.sops import AgeKey


def agent_events(project):
    return json.dumps(project.http("GET", "/api/v1/events").json())


def test_the_agent_takes_up_new_settings_and_outlives_bad_ones(project, repo):
    """Laid out as Kubernetes mounts a ConfigMap and a Secret: behind a link that is swapped."""
    folder, versions = project.folder, iter(range(9))

    def mount(config, **secrets):
        (new := folder / f"..{next(versions)}").mkdir()
        for name, text in {"gitsync.yaml": config, **secrets}.items():
            (new / name).write_text(text)
        (folder / "..new").symlink_to(new.name)
        (folder / "..new").replace(folder / "..data")

    repo.commit({"apps/a/f.json": file_manifest("a"), "more/f.json": file_manifest("b")})
    settings = project.settings | {"tokens": [{"name": "ci", "token": {"file": "door"}}]}
    settings["repositories"]["infra"]["webhook_secret"] = {"file": "hook"}
    mount(json.dumps(settings), hook="dummy-hook", door="dummy-door")
    for name in ("gitsync.yaml", "hook", "door"):
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(f"..data/{name}")
    agent = project.start()
    project.wait_for("apps/a", state="synced")

    mount(json.dumps(settings | {"stakcs": {}}), hook="", door="")
    until(lambda: "Did you mean 'stacks'" in agent_events(project), "the bad file is reported")
    until(lambda: "last value is still used" in agent_events(project), "the bad secret too")
    hook = {"X-Gitlab-Token": "dummy-hook"}
    assert project.http("POST", "/webhooks/infra", headers=hook).status_code == 202
    assert project.http("GET", "/api/v1/stacks", token="dummy-door").status_code == 401

    settings["stacks"]["more"] = {"path": "more"}
    mount(json.dumps(settings), hook="dummy-hook-2", door="dummy-door-2")
    project.wait_for("more", state="synced")
    assert project.http("POST", "/webhooks/infra", headers=hook).status_code == 401
    assert project.http("GET", "/api/v1/stacks", token="dummy-door-2").is_success
    assert agent.poll() is None and not project.run("status").err


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_new_settings_hold_while_a_long_apply_finishes(project, repo, request, store):
    running, runs = project.folder / "running", project.folder / "runs"
    script = f"echo run >> {runs}; touch {running}; while test -e {running}; do sleep 0.1; done"
    module = {
        "resource": {"terraform_data": {"x": {"provisioner": {"local-exec": {"command": script}}}}}
    }
    backend = {"terraform": {"backend": {"local": {"path": str(project.folder / "tfstate")}}}}
    if store == "postgres":
        project.settings["database"] = url = request.getfixturevalue("database_url")
        backend = {"terraform": {"backend": {"pg": {"conn_str": f"{url}?sslmode=disable"}}}}
    repo.commit(
        {f"apps/a/{name}.json": file_manifest(name) for name in "abc"}
        | {"db/main.tf.json": json.dumps(module | backend)}
    )
    project.settings["targets"]["tofu"] = tofu_target(project.folder)
    project.settings["stacks"]["db"] = {"path": "db", "target": "tofu"}
    project.configure(tokens=[{"name": "leaver", "token": "dummy-leaver"}])
    project.start()
    try:
        project.wait_for("apps/a", state="synced")
        until(running.exists, "the apply has begun")
        for reloads, prune in enumerate((True, False), 1):
            project.settings["stacks"]["apps"]["prune"] = prune
            project.configure(tokens=[])
            until(lambda n=reloads: project.log.count("is read again") == n, "it is reloaded")
        assert project.http("GET", "/api/v1/stacks", token="dummy-leaver").status_code == 401
        commit = repo.commit({"apps/a/a.json": None, "apps/a/d.json": file_manifest("d")})
        project.wait_for("apps/a", applied_revision=commit)
        assert sorted(file.name for file in project.host.iterdir()) == list("abcd")
        assert project.status("db")["state"] == "syncing"
    finally:
        running.unlink(missing_ok=True)
    project.wait_for("db", state="synced", applied_revision=commit)
    history = project.http("GET", "/api/v1/history").json()["runs"]
    assert sum(len(run["changes"]) for run in history if run["stack"] == "db") == 1
    assert runs.read_text() == "run\n"
    if store == "postgres":  # It kept its place, so no other replica's share has moved.
        assert request.getfixturevalue("postgres").query(url, "SELECT id FROM replicas") == [(1,)]
    assert "abandoned" not in project.log and "Traceback" not in project.log


async def test_healthz_fails_once_the_service_has_stopped_checking_on_its_agent():
    switch = Switch()
    transport = httpx.ASGITransport(switch)
    async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1") as client:
        switch.supervised_at = time.monotonic()
        assert (await client.get("/healthz")).status_code == 200
        switch.supervised_at -= 3600
        assert (await client.get("/healthz")).status_code == 503


def test_a_stack_recovers_once_the_key_that_it_lacked_is_in_place(project, repo):
    old, new = (AgeKey(project.folder / name) for name in ("key", "next-key"))
    project.settings["stacks"]["apps"]["sops"] = old.settings
    project.configure()
    repo.commit({"apps/a/f.yaml": new.encrypt(file_manifest("a", "dummy-1"), only="^content$")})
    project.start()
    project.wait_for("apps/a", state="failed")
    (project.folder / "next-key").replace(project.folder / "key")
    project.wait_for("apps/a", state="synced")


def test_an_agent_joins_again_once_its_database_is_back(project, repo, postgres, database_url):
    repo.commit({"apps/a/f.json": file_manifest("a", "1")})
    with Relay(postgres.port) as relay:
        project.configure(database=postgres.url(database_url.rpartition("/")[2], relay.port))
        project.start()
        project.wait_for("apps/a", state="synced")
        relay.hang()
        commit = repo.commit({"apps/a/f.json": file_manifest("a", "2")})
        until(lambda: project.http("GET", "/readyz").status_code == 503, "it is not ready")
        assert project.http("GET", "/healthz").is_success
        assert (project.host / "a").read_text() == "1"
        relay.drop_connections()
        relay.flow()
        until(lambda: project.http("GET", "/readyz").is_success, "it is ready again")
        project.wait_for("apps/a", state="synced", applied_revision=commit)
        assert "Traceback" not in project.log and "dummy-database-password" not in project.log
