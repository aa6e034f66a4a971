"""The installed command, without an agent, on host files."""

import json

import pytest

from tests.support.processes import need
from tests.support.project import file_manifest

CONTRACT = {
    "name",
    "revision",
    "applied_revision",
    "state",
    "health",
    "message",
    "digest",
    "changes",
}


@pytest.fixture(autouse=True)
def installed_for_the_whole_story(project, request):
    """Starting the installed command costs a second, which one long test can pay for all."""
    project.forks = "story" not in request.node.name


def files(stack, *names, content="x\n"):
    return {f"apps/{stack}/{name}.yaml": file_manifest(name, content) for name in names}


def test_plan_sync_status_and_history_tell_one_story(project, repo):
    repo.commit(files("web", "motd"))
    assert project.run("status", "--json").stacks["apps"]["state"] == "pending"
    project.run("sync")
    revision = repo.commit(files("web", "motd", content="y\n"))
    planned = project.run("plan", "--json", "--exit-code", code=3).stacks["apps/web"]
    assert planned.keys() >= CONTRACT
    assert (planned["state"], planned["message"]) == ("pending", "1 to update")
    assert (project.host / "motd").read_text() == "x\n"
    [change] = project.run("sync", "apps/w*", "--json").stacks["apps/web"]["changes"]
    assert change == planned["changes"][0]
    assert {
        key: change[key] for key in ("action", "target", "kind", "name", "cause", "verified")
    } == {
        "action": "update",
        "target": "host",
        "kind": "File",
        "name": "motd",
        "cause": "commit",
        "verified": True,
    }
    status = project.run("status", "--json").stacks["apps/web"]
    assert (status["state"], status["applied_revision"], status["changes"]) == (
        "synced",
        revision,
        [],
    )
    assert "1 updated" in project.run("history", "-n", "1").out
    project.run("plan", "--exit-code")


def test_a_hold_exits_3_until_it_is_approved(project, repo):
    repo.commit(files("web", "a", "b") | files("db", "c"))
    project.run("sync")
    repo.commit({"apps/web": None})
    held = project.run("sync", "--json", code=3).stacks["apps/web"]
    assert "- delete File/a" in project.run("status", "apps/web").out
    assert "not the digest" in project.run("approve", "apps/web", "0000", code=1).err
    assert "2 deleted" in project.run("approve", "apps/web", held["digest"]).out
    assert [path.name for path in project.host.iterdir()] == ["c"]


def test_a_failed_stack_exits_1_in_the_same_shape(project, repo):
    repo.commit(files("web", "a") | {"apps/bad/x.yaml": "a:\n\tb"})
    for command in ("plan", "sync"):
        stacks = project.run(command, "--json", code=1).stacks
        assert stacks["apps/bad"].keys() >= CONTRACT
        assert stacks["apps/bad"]["message"].startswith("apps/bad/x.yaml:2: not valid YAML")
    assert (project.host / "a").exists()
    assert "failed" in project.run("status").out


def test_a_ref_and_uncommitted_work_can_be_previewed(project, repo):
    repo.commit(files("web", "a"))
    assert "checkout's root" in project.run("plan", "--dir", repo.path / "apps", code=1).out
    project.run("sync")
    repo.git("checkout", "-qb", "idea")
    repo.commit(files("web", "b"))
    repo.git("checkout", "-q", "main")
    repo.write(files("new", "c"))
    assert "+ create File/b" in project.run("plan", "--ref", "idea").out
    assert "+ create File/c" in project.run("plan", "--dir", repo.path).out
    assert "idae" in project.run("plan", "--ref", "idae", code=1).err
    assert list(project.run("status", "--json").stacks) == ["apps/web"]


def test_validate_and_render_need_no_target_and_show_no_secret(project, repo):
    project.configure(targets={"host": {"type": "kubernetes", "kubeconfig": "absent"}})
    secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData: {pin: '12', on: x}\n"
    repo.commit({"apps/web/s.yaml": secret, "apps/web/c.yaml": secret.replace("Secret", "Thing")})
    repo.commit({"apps/web/c.yaml": "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: 'y'}"})
    assert project.run("validate").out == "apps/web  valid  2 resources\n"
    rendered = project.run("render", "apps/web").out
    assert 'name: "y"' in rendered and "pin: (secret)" in rendered
    repo.write({"apps/web/again.yaml": secret})
    assert "declared twice" in project.run("validate", "--dir", repo.path, code=1).out


@pytest.mark.parametrize(
    ("argv", "expected"),
    [
        (["sync", "apps/wbe"], "Did you mean 'apps/web'?"),
        (["sync", "-c", "absent.yaml"], "gitsync init"),
        (["diff"], "Did you mean 'plan'?"),
        (["pause", "--reason", "x"], "--all"),
        (["pause", "--all", "--reason", "x", "--for", "soon"], "not a duration"),
        (["status", "--server", "http://127.0.0.1:1"], "GITSYNC_TOKEN"),
    ],
)
def test_wrong_usage_exits_2(project, repo, argv, expected):
    repo.commit(files("web", "a"))
    assert expected in project.run(*argv, code=2).err


def test_text_from_git_cannot_drive_the_terminal(project, repo, monkeypatch):
    repo.commit(files("web", "a", content="\x1b[2J[bold]x[/bold]\nmore\n"))
    shown = project.run("plan").out
    assert "\x1b" not in shown and "+\\x1b[2J[bold]x[/bold]" in shown
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    assert "\x1b[32m        +\\x1b[2J[bold]x[/bold]" in project.run("plan").out
    project.run("sync")
    assert "\x1b[32msynced" in project.run("history").out


def test_an_overwritten_file_can_be_read_back(project, repo):
    (project.host / "motd").write_text("was here first")
    repo.commit(files("web", "motd"))
    project.run("sync")
    [backup] = project.run("backups", "host", "--json").json["backups"]
    assert project.run("backups", "host", backup["id"]).out == "was here first"


def test_the_demo_applies_repairs_plans_and_holds(project):
    shown = project.run("demo", "--json").json
    started, committed, repaired, held, approval, applied = reversed(shown["runs"])
    assert [run["trigger"] for run in (started, committed, repaired)] == [
        "start",
        "commit",
        "drift",
    ]
    assert held["outcome"] == "held" and not held["changes"]
    assert f"/gitsync approve {held['digest']}" in shown["comment"]
    assert "- delete File/report.cron" in shown["comment"]
    assert approval["is_action"]
    assert sorted(change["action"] for change in applied["changes"]) == ["delete"] * 2 + ["update"]


def test_the_demo_shows_that_a_hold_deletes_nothing_until_it_is_approved(project):
    done = project.run("demo")
    assert [line for line in done.out.splitlines() if line.startswith("Files on")] == [
        "Files on the target: app.conf, site/recipients.txt, site/report.cron",
        "Files on the target: app.conf",
    ]
    assert "### gitsync plan: 1 to update, 2 to delete; 1 stack held" in done.out


def test_init_writes_a_config_that_syncs(project, repo):
    repo.commit(
        files("web", "a")
        | {"apps/web/values.yaml": "size: 1", "apps/web/sub/b.yaml": file_manifest("b")}
    )
    assert "--force" in project.run("init", repo.path, code=2).err
    project.run("init", repo.path, "--force")
    project.run("sync")
    assert sorted(path.name for path in project.host.iterdir()) == ["a", "b"]


def test_init_finds_root_modules_and_says_what_it_cannot_place(project, repo):
    def document(version, kind):
        return json.dumps({"apiVersion": version, "kind": kind, "metadata": {"name": "a"}})

    repo.commit(
        {
            "envs/prod/main.tf": 'module "net" {\n  source = "../../modules/net"\n}\n',
            "modules/net/main.tf": 'output "id" {\n  value = 1\n}\n',
            "envs/refused/main.tf": "terraform {\n cloud {}\n}\n"
            'module "m" { source = "../../modules/m" }\n'
            'module "v" { source = "../../versions/${var.v}" }\n',
            "modules/m/main.tf": 'resource "terraform_data" "a" {}\n',
            "versions/v1/main.tf": 'resource "terraform_data" "a" {}\n',
            "cloud/queue.yaml": document("aws.gitsync/v1", "AWS::SQS::Queue"),
            "rules/rule.yaml": document("gitsync/v1", "Policy"),
        }
    )
    found = project.run("init", repo.path, "--force", "--json").json
    assert found["stacks"] == ["envs/prod"]
    assert "needs a target" in found["left_out"]["cloud"]
    assert "`policies`" in found["left_out"]["rules"]
    assert found["left_out"]["envs/refused"]
    for name in ("modules/net", "modules/m", "versions/v1"):
        assert found["left_out"][name] == "it is a module that another calls"
    project.run("validate")


def test_init_takes_one_overlay_and_no_base(project, repo):
    need("kustomize")
    manifest = json.dumps({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}})
    overlay = "resources: [../../base]\n"
    repo.commit(
        {
            "base/kustomization.yaml": "resources: [c.yaml]",
            "base/c.yaml": manifest,
            "overlays/dev/kustomization.yaml": overlay,
            "overlays/prod/kustomization.yaml": overlay,
        }
    )
    found = project.run("init", repo.path, "--force", "--json").json
    assert (found["stacks"], list(found["left_out"])) == (
        ["overlays/dev"],
        ["base", "overlays/prod"],
    )
    project.run("validate")
