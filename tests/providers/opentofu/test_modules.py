"""Real OpenTofu, through the command line."""

import fcntl
import json
import os
import signal
import sys

import pytest

from tests.support.opentofu import requires
from tests.support.processes import until

MAIN = "infra/a/main.tf"
FAILS_AFTER_A = """resource "terraform_data" "z" {
  depends_on = [terraform_data.a]
  provisioner "local-exec" { command = "exit 7" }
}"""
# The agent, without its long wait for running passes before it interrupts them.
IMPATIENT = """
from gitsync.cli import main
from gitsync.controller.engine import Engine
Engine.close.__defaults__ = (0.1,)
main()
"""


def data(*names, value='"x"'):
    return "".join(f'resource "terraform_data" "{name}" {{ input = {value} }}\n' for name in names)


def backend(path):
    return f'terraform {{\n backend "local" {{ path = "{path}" }}\n}}\n'


def actions(status):
    return {change["name"]: change["action"] for change in status["changes"]}


def test_inputs_reach_the_plan_and_secrets_reach_nothing(tofu):
    code = """
    variable "password" { sensitive = true }
    variable "size" {}
    module "part" {
      source = "../../modules/part"
      size   = var.size
    }
    resource "random_password" "made" { length = 20 }
    resource "terraform_data" "echo" { input = var.password }
    resource "null_resource" "env" {
      provisioner "local-exec" { command = "env > $REPORT" }
    }
    output "echoed" { value = terraform_data.echo.output }
    """
    part = 'variable "size" {}\n' + data("inner", value="{ size = var.size }")
    files = {"modules/part/main.tf": part, "infra/a/prod.tfvars": "size = 1\n"}
    tofu.commit({MAIN: requires("random", "null") + code, **files})
    settings = {"opentofu": {"workspace": "prod", "var_files": ["prod.tfvars"]}}
    target = {"env": {"REPORT": str(tofu.folder / "env")}}
    tofu.configure(target, vars={"password": "first-password"}, **settings)
    assert set(actions(tofu.run("sync"))) >= {"made", "echo", "inner"}
    assert "first-password" not in tofu.result.out + tofu.result.err
    assert "GIT_AUTHOR_NAME" not in (tofu.folder / "env").read_text()

    tofu.commit({"modules/part/main.tf": part.replace("var.size", "var.size + 1")})
    tofu.configure(target, vars={"password": "tiny"}, **settings)
    changes = {change["name"]: change for change in tofu.run("sync")["changes"]}
    assert {"path": "input.size", "before": 1, "after": 2}.items() <= changes["inner"]["fields"][
        0
    ].items()
    assert changes["infra/a"]["fields"][0]["before"] == "(secret)"
    assert not any(word in tofu.result.out + tofu.result.err for word in ("first-password", "tiny"))
    assert len(list(tofu.state_file("prod").parent.glob("versions/*.tfstate"))) == 1


def test_an_output_reaches_another_stack_even_when_only_it_changes(tofu):
    spec = {"path": "name", "content": '${gitsync: outputs["infra/a"].name}'}
    file = {
        "apiVersion": "files.gitsync/v1",
        "kind": "File",
        "metadata": {"name": "n"},
        "spec": spec,
    }
    settings = tofu.project.settings
    tofu.project.configure(
        targets=settings["targets"] | {"host": {"type": "files", "root": "host"}},
        stacks={
            "infra": {"path": "infra/*", "target": "tofu"},
            "use": {"path": "use", "target": "host"},
        },
    )
    for name in ("one", "two"):
        tofu.commit({MAIN: f'output "name" {{ value = "{name}" }}', "use/n.json": json.dumps(file)})
        tofu.run("sync")
        assert (tofu.project.host / "name").read_text() == name


def test_an_approval_does_not_cover_another_value_of_a_variable(tofu):
    tofu.commit({MAIN: 'variable "v" { sensitive = true }\n' + data("a", value="var.v")})
    digests = set()
    for value in ("first-value", "other-value"):
        tofu.configure(approval="manual", vars={"v": value})
        digests.add(tofu.run("sync", code=3)["digest"])
    assert len(digests) == 2


def test_a_renamed_folder_moves_and_a_deleted_one_is_destroyed_once_approved(tofu):
    state = tofu.folder / "own.tfstate"
    code = backend(state) + data("a", "b")
    tofu.commit({MAIN: code, "README": ""})
    tofu.run("sync")
    ids = tofu.ids(state)
    tofu.commit({"infra/a": None, "infra/b/main.tf": code})
    assert set(actions(tofu.run("sync", stack="infra/b")).values()) == {"move"}
    assert tofu.ids(state) == ids

    tofu.commit({"infra/b": None})
    held = tofu.run("sync", code=3, stack="infra/b")
    assert (actions(held), tofu.ids(state)) == ({"a": "delete", "b": "delete"}, ids)
    tofu.approve(held)
    assert tofu.ids(state) == {}


def test_a_migrated_state_is_not_destroyed_through_its_old_copy(tofu):
    old, new = tofu.folder / "old.tfstate", tofu.folder / "new.tfstate"
    tofu.commit({MAIN: backend(old) + data("a")})
    tofu.run("sync")
    new.write_bytes(old.read_bytes())
    tofu.commit({MAIN: backend(new) + data("a")})
    assert "left as they are" in tofu.run("sync", code=3)["message"]
    tofu.run("sync", "--take-over")
    assert tofu.ids(old) == tofu.ids(new) != {}


def test_dangerous_plans_and_a_missing_state_are_held(tofu):
    tofu.configure({"holds_data": ["terraform_*"]})
    tofu.commit({MAIN: data("a", "b", "c")})
    tofu.run("sync")
    tofu.commit({MAIN: data("a")})
    message = tofu.run("sync", code=3)["message"]
    assert "2 of the stack's 3" in message and "data would be lost" in message

    tofu.commit({MAIN: data("a", "b", "c")})
    tofu.state_file().unlink()
    held = tofu.run("sync", code=3)
    assert held["state"] == "held" and "is missing" in held["message"]
    tofu.run("sync", "--take-over")
    assert len(tofu.ids()) == 3


def test_a_held_lock_and_a_failure_half_way_are_reported(tofu):
    tofu.configure({"lock_timeout": "100ms"})
    tofu.commit({MAIN: data("a") + FAILS_AFTER_A})
    failed = tofu.run("sync", code=1)
    assert f"{MAIN}:4" in failed["message"] and "exit status 7" in failed["message"]
    first = tofu.ids()["a"]

    tofu.commit({MAIN: data("a", "z")})
    with tofu.state_file().open("r+") as file:
        fcntl.lockf(file, fcntl.LOCK_EX)
        assert "force-unlock" in tofu.run("sync", code=1)["message"]
    assert actions(tofu.run("sync"))["z"] == "replace"
    assert tofu.ids()["a"] == first


def test_a_state_that_is_lost_after_a_failed_first_apply_is_missed(tofu):
    tofu.commit({MAIN: data("a") + FAILS_AFTER_A})
    tofu.run("sync", code=1)
    tofu.state_file().unlink()
    assert "listed 2 resources, is missing" in tofu.run("sync", code=3)["message"]


def test_a_copied_state_whose_first_apply_fails_still_spares_the_old_copy(tofu):
    old, new = tofu.folder / "old.tfstate", tofu.folder / "new.tfstate"
    tofu.commit({MAIN: backend(old) + data("a")})
    tofu.run("sync")
    new.write_bytes(old.read_bytes())
    tofu.commit({"infra/b/main.tf": backend(new) + data("a") + FAILS_AFTER_A})
    tofu.run("sync", "infra/b", code=1)
    tofu.commit({"infra/a": None})
    tofu.run("plan", "infra/a", code=None)
    assert "nothing is destroyed" in tofu.result.out


def start_slow_apply(tofu, then="true"):
    """The agent and the program's process id, once `a` is made and `slow` waits for a file."""
    wait = f"echo $PPID > {tofu.folder}/pid; until [ -e {tofu.folder}/go ]; do sleep 0.05; done"
    slow = f"""resource "terraform_data" "slow" {{
      depends_on = [terraform_data.a]
      provisioner "local-exec" {{ command = "{wait}; {then}" }}
    }}"""
    tofu.commit({MAIN: data("a") + slow})
    agent, pid = tofu.project.start((sys.executable, "-c", IMPATIENT)), tofu.folder / "pid"
    return agent, int(until(lambda: pid.exists() and pid.read_text(), "the apply is under way"))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_state_is_saved_and_unlocked_when_the_agent_ends_in_an_apply(tofu, ending):
    agent, _ = start_slow_apply(tofu)
    agent.send_signal(ending)
    agent.wait()
    lock = tofu.state_file().with_name(".terraform.tfstate.lock.info")
    until(lambda: not lock.exists(), "the program has saved and unlocked")
    first = tofu.ids()["a"]
    (tofu.folder / "go").touch()
    assert tofu.run("sync")["state"] == "synced"
    assert tofu.ids()["a"] == first


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_state_that_is_lost_after_an_interrupted_first_apply_is_missed(tofu, ending):
    agent, _ = start_slow_apply(tofu)
    agent.send_signal(ending)
    agent.wait()
    until(lambda: list(tofu.folder.glob(".gitsync/**/receipts/*")), "the program has ended")
    tofu.state_file().unlink()
    (tofu.folder / "go").touch()
    assert "is missing" in tofu.run("sync", code=3)["message"]


def test_a_pause_does_not_hide_the_failure_of_an_apply(tofu):
    start_slow_apply(tofu, then="exit 7")
    tofu.project.run("pause", "infra/a", "--reason", "a test")
    (tofu.folder / "go").touch()
    until(lambda: "exit status 7" in tofu.project.run("history").out, "history has the failure")


def test_a_killed_program_holds_the_stack(tofu):
    _, program = start_slow_apply(tofu)
    os.killpg(program, signal.SIGKILL)
    (tofu.folder / "go").touch()
    assert "killed in the middle" in tofu.project.wait_for("infra/a", state="held")["message"]
    assert tofu.run("sync", "--take-over")["state"] == "synced"


def test_drift_is_reported_on_the_timer_and_stays_reported(tofu):
    file = tofu.folder / "made"
    code = f'resource "local_file" "f" {{\n filename = "{file}"\n content = "x"\n}}'
    tofu.commit({MAIN: requires("local") + code})
    tofu.configure(interval="500ms")
    tofu.project.start()
    tofu.project.wait_for("infra/a", state="synced")
    file.unlink()
    tofu.project.wait_for("infra/a", state="drifted")
    revision = tofu.commit({"README": ""})
    assert tofu.project.wait_for("infra/a", applied_revision=revision)["state"] == "drifted"
    assert not file.exists()


def test_modules_that_cannot_be_used_safely_are_refused_offline(tofu):
    cases = {
        "cloud": ("terraform {\n cloud {}\n}", "infra/cloud/main.tf:2: `cloud` blocks"),
        "relative": (backend("here.tfstate"), "its state would be lost"),
        "outside": ('module "m" { source = "../../../x" }', "leaves the repository"),
        "absent": ('module "m" { source = "./x" }', "has no infra/absent/x"),
        "computed": (
            'terraform {\n backend "s3" { key = var.k }\n}',
            "the backend's key",
        ),
        "state": (data("a"), "never read from a checkout"),
    }
    files = {f"infra/{name}/main.tf": code for name, (code, _) in cases.items()}
    tofu.commit(files | {"infra/state/terraform.tfstate": "{}"})
    result = tofu.project.run("validate", code=1)
    for _, words in cases.values():
        assert words in " ".join((result.out + result.err).split())


def test_an_encrypted_state_works_and_stays_encrypted(tofu):
    encryption = """
    key_provider "pbkdf2" "k" {
      passphrase = "a passphrase for tests"
      iterations = 200000
    }
    method "aes_gcm" "m" { keys = key_provider.pbkdf2.k }
    state { method = method.aes_gcm.m }
    plan { method = method.aes_gcm.m }
    """
    tofu.configure({"env": {"TF_ENCRYPTION": encryption}})
    tofu.commit({MAIN: data("a", value='"readable"')})
    tofu.run("sync")
    assert tofu.run("sync")["changes"] == []
    assert "readable" not in tofu.state_file().read_text()


def test_an_import_block_adopts_and_a_syntax_error_leads_with_its_place(tofu):
    block = 'import {\n to = random_integer.n\n id = "7,1,9"\n}\n'
    module = requires("random") + 'resource "random_integer" "n" {\n min = 1\n max = 9\n}\n'
    tofu.commit({MAIN: module + block})
    assert list(actions(tofu.run("plan")).values()) == ["adopt"]
    assert list(actions(tofu.run("sync")).values()) == ["adopt"]
    assert tofu.ids() == {"n": "7"}
    tofu.commit({MAIN: data("a", value='"x" "y"')})
    assert f"{MAIN}:1" in tofu.run("plan", code=1)["message"][:50]


def test_a_fileset_outside_the_module_follows_its_folder(tofu):
    code = """resource "terraform_data" "team" {
      for_each = fileset("${path.module}/../../teams", "*.yaml")
      input    = file("${path.module}/../../teams/${each.key}")
    }"""
    tofu.commit({MAIN: code, "teams/red.yaml": "1"})
    assert actions(tofu.run("sync")) == {'team["red.yaml"]': "create"}
    tofu.commit({"teams/blue.yaml": "2"})
    assert actions(tofu.run("sync")) == {'team["blue.yaml"]': "create"}
