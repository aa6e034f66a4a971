"""Secrets and credentials as real servers and programs quote them back."""

import json
import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gitsync.model import secrets
from tests.support.opentofu import tofu_target
from tests.support.planted import planted, traces_of
from tests.support.project import file_manifest
from tests.support.sops import AgeKey


def job(image, **env):
    variables = [{"name": name, "value": value} for name, value in env.items()]
    pod = {
        "restartPolicy": "Never",
        "containers": [{"name": "a", "image": image, "env": variables}],
    }
    spec = {"suspend": True, "template": {"spec": pod}}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "migrate"}, "spec": spec}


def on_cluster(project, cluster, namespace, **stack):
    project.settings["stacks"]["apps"] |= {"target": "cluster", "namespace": namespace, **stack}
    project.configure(
        targets={"cluster": {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}}
    )


@settings(max_examples=25)
@given(st.lists(planted, min_size=2, max_size=2))
def test_the_api_servers_refusals_give_away_no_planted_secret(cluster, namespace, values):
    first, second = values
    jobs = f"/apis/batch/v1/namespaces/{namespace}/jobs"
    cluster.api("POST", jobs, job("app:1", A="plain"))
    labelled = {"metadata": {"name": "a", "labels": {"a": f"!{first}", second: "a"}}}
    refusals = [
        cluster.api("PATCH", f"{jobs}/migrate", job("app:2", A=first, B=json.dumps([second]))),
        cluster.api("POST", f"/api/v1/namespaces/{namespace}/configmaps", labelled),
    ]
    secrets._register = secrets._Register()
    for value in values:
        secrets.remember(value)
    for status, reply in refusals:
        assert status == 422 and traces_of(reply["message"])
        assert not traces_of(secrets.mask(reply["message"]))


def test_a_refused_job_shows_neither_a_decrypted_value_nor_a_literal_password(
    project, repo, cluster, namespace
):
    key = AgeKey(project.folder / "age.key")
    on_cluster(project, cluster, namespace, sops=key.settings)

    def commit(image):
        sealed, plain = job(image, A="a&b<Zq7>", B="Zq7x"), job(image, DB_PASSWORD="Zq7 & more")
        plain["metadata"]["name"] = "plain"
        sealed = key.encrypt(json.dumps(sealed), only="^value$")
        repo.commit({"apps/a/job.yaml": sealed, "apps/b/job.json": json.dumps(plain)})

    commit("app:1")
    project.run("sync", "--no-wait")
    commit("app:2")
    commands = ["plan", "plan --markdown", "sync --no-wait", "status --json", "history --json"]
    for command in (*commands, "events --json", "render apps"):
        done = project.run(*command.split(), code=None)
        assert re.search(r"immutable|Invalid value|\(secret\)", done.out + done.err), command
        assert not traces_of(done.out + done.err), command


def test_a_validator_quotes_short_secrets_of_its_own_stack_only_as_masks(project, repo):
    key = AgeKey(project.folder / "age.key")
    sealed = {
        f"apps/a/{name}.yaml": key.encrypt(file_manifest(name, value), only="^content$")
        for name, value in (("pin", "abcd"), ("flag", "1"))
    }
    repo.commit(sealed | {"apps/b/f.yaml": file_manifest("other")})
    project.settings["stacks"]["apps"]["sops"] = key.settings
    validate = ["sh", "-c", "echo bad word abcd, 1 of 12 >&2; exit 1"]
    project.settings["targets"]["host"]["commands"] = [{"validate": validate}]
    project.configure()
    stacks = project.run("sync", "--json", code=1).stacks
    assert "exited with 1: bad word (secret), (secret) of 12" in stacks["apps/a"]["message"]
    assert "exited with 1: bad word abcd, 1 of 12" in stacks["apps/b"]["message"]


def test_an_approval_is_for_the_masked_value_that_was_live(project, repo, cluster, namespace):
    on_cluster(project, cluster, namespace, approval="manual")
    maps = f"/api/v1/namespaces/{namespace}/configmaps"
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
    repo.commit({"apps/a/map.json": json.dumps(body | {"data": {"password": "from-git"}})})
    cluster.api("POST", maps, body)
    plans = []
    for value in ("first", "second"):
        cluster.api("PATCH", f"{maps}/a", {"data": {"password": value}})
        plans.append(project.run("plan", "--json", code=None).stacks["apps/a"])
    assert plans[0]["changes"] == plans[1]["changes"]
    assert plans[0]["changes"][0]["fields"][0]["before"] == secrets.MASK
    assert "is not the digest" in project.run("approve", "apps/a", plans[0]["digest"], code=1).err


def test_credentials_in_a_module_and_in_a_host_file(project, repo):
    variables = [{"name": "MODE", "value": "fast"}, {"name": "API_TOKEN", "value": "Zq7-a"}]
    values = {"password": "Zq7-b", "environment": variables, "containers": json.dumps(variables)}
    module = {"resource": {"terraform_data": {"a": {"input": values}}}}
    module["output"] = {"url": {"value": "db://me:Zq7-c@db"}}
    (project.host / "app.conf").write_text("size = 1\ntoken = Zq7-d\n")
    manifest = file_manifest("app.conf", "size = 2\ntoken = Zq7-e\n")
    repo.commit({"infra/main.tf.json": json.dumps(module), "host/f.yaml": manifest})
    project.configure(
        targets=project.settings["targets"] | {"tofu": tofu_target(project.folder)},
        stacks={
            "infra": {"path": "infra", "target": "tofu"},
            "host": {"path": "host", "target": "host"},
        },
    )
    plan = project.run("plan").out
    assert all(words in plan for words in ("fast", "API_TOKEN", "size = 2", "db://me:(secret)@db"))
    commands = (
        "sync --json",
        "history --json",
        "status --json",
        "query true -o l=live -o r=resource",
    )
    said = [project.run(*command.split(), code=None).out for command in commands]
    assert all(said) and not traces_of(plan + "".join(said))
