"""Deletions and clean-ups among real controllers, through the installed command."""

import json

import pytest

from tests.providers.kubernetes.harness import config_map, deployment, job, manifest, secret
from tests.support.processes import need, until

USES_BOTH = {"envFrom": [{"configMapRef": {"name": "conf"}}, {"secretRef": {"name": "keys"}}]}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CHART = {"apps/a/Chart.yaml": "apiVersion: v2\nname: app\nversion: 1.0.0\n"}


def files(**bodies):
    return {f"apps/a/{name}.json": body and json.dumps(body) for name, body in bodies.items()}


def filler(count):
    """So that what a test deletes is not most of the stack."""
    return files(**{f"filler{n}": config_map(f"filler-{n}") for n in range(count)})


def generators(value, image="app:1"):
    text = (
        "resources: [web.json]\n"
        f"configMapGenerator: [{{name: conf, literals: [LEVEL={value}]}}]\n"
        f"secretGenerator: [{{name: keys, literals: [KEY=dummy-{value}]}}]\n"
    )
    return {"apps/a/kustomization.yaml": text, **files(web=deployment(image, container=USES_BOTH))}


def expiring_job(image="app:1", annotations=None, ttl=0):
    body = job(image, annotations)
    body["spec"] |= {"ttlSecondsAfterFinished": ttl, "backoffLimit": 0}
    return body


@pytest.fixture
def kube(project, moving_cluster, moving_namespace):
    cluster, namespace = moving_cluster, moving_namespace
    project.settings["stacks"]["apps"] |= {"target": "cluster", "namespace": namespace}
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
    project.configure(targets={"cluster": target})
    project.cluster, project.node, project.namespace = cluster, cluster.node, namespace
    project.core = f"/api/v1/namespaces/{namespace}"
    project.job = f"/apis/batch/v1/namespaces/{namespace}/jobs/migrate"
    return project


def sync(kube, *options, code=0):
    return kube.run("sync", "--json", *options, code=code).stacks["apps/a"]


def names(kube, plural):
    found = (
        item["metadata"]["name"] for item in kube.cluster.get(f"{kube.core}/{plural}")["items"]
    )
    return sorted(set(found) - {"kube-root-ca.crt", "default"})


def jobs_created(kube):
    return sum(
        event["verb"] == "patch" and "dryRun" not in event["requestURI"]
        for event in kube.cluster.agent_requests()
        if event["requestURI"].startswith(kube.job)
    )


def test_generated_config_stays_until_the_last_old_pod_is_gone(kube, repo):
    need("kustomize")
    repo.commit(generators("one"))
    kube.start()
    kube.wait_for("apps/a", state="synced", health="healthy")
    old = names(kube, "configmaps") + names(kube, "secrets")

    def has_old():
        return set(old) <= {*names(kube, "configmaps"), *names(kube, "secrets")}

    with kube.node.keeping_terminating_pods(kube.namespace):
        revision = repo.commit(generators("two", "slow:2"))
        kube.wait_for("apps/a", applied_revision=revision, state="synced", health="progressing")
        assert sync(kube, "--no-wait")["changes"] == [] and has_old()
        kube.node.finish_starting(kube.namespace, "slow:2")
        kube.wait_for("apps/a", health="healthy")
        assert "old Pods" in sync(kube, "--no-wait")["notes"][0] and has_old()
    kube.wait_for("apps/a", state="synced", notes=[])
    left = names(kube, "configmaps") + names(kube, "secrets")
    assert len(left) == 2 and not set(old) & set(left)


def test_sync_waits_for_the_pruning_that_one_approval_covers(kube, repo):
    need("kustomize")
    kube.settings["stacks"]["apps"]["approval"] = "manual"
    kube.configure()
    for value in ("one", "two"):
        repo.commit(generators(value))
        held = sync(kube, code=3)
        assert [verdict["rule"] for verdict in held["verdicts"]] == ["approval"]
        kube.run("approve", "apps/a", held["digest"])
        assert sync(kube)["health"] == "healthy"
    assert len(names(kube, "configmaps")) == len(names(kube, "secrets")) == 1


def test_a_removed_workloads_account_and_rights_outlast_its_pods(kube, repo):
    rbac = "rbac.authorization.k8s.io"
    web = deployment()
    web["spec"]["template"]["spec"]["serviceAccountName"] = "web"
    going = {
        "web": web,
        "account": manifest("v1", "ServiceAccount", "web"),
        "role": manifest(f"{rbac}/v1", "Role", "web"),
        "binding": manifest(
            f"{rbac}/v1",
            "RoleBinding",
            "web",
            roleRef={"apiGroup": rbac, "kind": "Role", "name": "web"},
            subjects=[{"kind": "ServiceAccount", "name": "web"}],
        ),
    }
    repo.commit(filler(4) | files(**going))
    sync(kube)
    role = f"/apis/{rbac}/v1/namespaces/{kube.namespace}/roles/web"

    def looks_at_pods():
        pods = f"{kube.core}/pods?"
        return sum(event["requestURI"].startswith(pods) for event in kube.cluster.agent_requests())

    with kube.node.keeping_terminating_pods(kube.namespace):
        repo.commit(files(**dict.fromkeys(going)))
        status = sync(kube, "--no-wait")
        assert [change["kind"] for change in status["changes"]] == ["Deployment"]
        assert len(status["notes"]) == 3
        before = looks_at_pods()
        waiting = kube.processes.start("sync", "gitsync", "sync", cwd=kube.folder)
        until(lambda: looks_at_pods() >= before + 2, "`sync` has looked again")
        assert waiting.poll() is None and kube.cluster.get(role)
    assert waiting.wait(60) == 0
    assert names(kube, "serviceaccounts") == [] and kube.cluster.get(role) is None


def test_a_cascade_may_not_take_a_declared_claim(kube, repo):
    claim = manifest("v1", "PersistentVolumeClaim", "data", spec=CLAIM)
    repo.commit(filler(2) | files(owner=config_map("owner"), claim=claim))
    sync(kube)
    uid = kube.cluster.get(f"{kube.core}/configmaps/owner")["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}
    for path in ("persistentvolumeclaims/data", "configmaps/filler-0"):
        kube.cluster.api("PATCH", f"{kube.core}/{path}", {"metadata": {"ownerReferences": [owner]}})
    repo.commit(files(owner=None))
    refused = sync(kube, code=1)
    assert refused["message"].startswith("refused") and refused["digest"] is None
    assert "/data (of the stack" in refused["message"] and "/filler-0 (of" in refused["message"]
    assert "owner" in names(kube, "configmaps")


def test_a_charts_generated_password_is_held_and_survives_a_revert(kube, repo):
    need("helm")
    template = (
        "{{ if .Values.create }}\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\n"
        "stringData: {key: {{ randAlphaNum 24 | quote }}}\n{{ end }}\n"
    )
    templates = {"db.yaml": template, "c.yaml": json.dumps(config_map())}
    chart = CHART | {f"apps/a/templates/{name}": text for name, text in templates.items()}
    repo.commit(chart | {"apps/a/values.yaml": "create: true"})
    sync(kube)
    before = kube.cluster.get(f"{kube.core}/secrets/db")["data"]
    repo.commit({"apps/a/values.yaml": "create: false"})
    assert "no commit has its key key" in sync(kube, code=3)["message"]
    repo.git("revert", "--no-edit", "HEAD")
    sync(kube)
    assert kube.cluster.get(f"{kube.core}/secrets/db")["data"] == before


def test_hooks_clean_up_after_themselves_unheld(kube, repo):
    spent = {"gitsync/hook": "before", "helm.sh/hook-delete-policy": "hook-succeeded"}
    login = secret(user="shop")
    login["metadata"]["annotations"] = spent
    for image in ("app:1", "app:2"):
        hook = job(image, spent)
        hook["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "login"}]
        repo.commit(files(hook=hook, login=login, settings=config_map()))
        assert sync(kube)["state"] == "synced"
        assert names(kube, "secrets") == [] and kube.cluster.get(kube.job) is None


def test_a_namespace_that_stays_terminating_is_named_with_what_blocks_it(kube, repo):
    space = f"{kube.namespace}-own"
    kube.settings["stacks"]["apps"]["timeout"] = "1s"
    kube.configure()
    repo.commit(filler(2) | files(space=manifest("v1", "Namespace", space)))
    sync(kube)
    maps = f"/api/v1/namespaces/{space}/configmaps"
    stuck = {"metadata": {"name": "stuck", "finalizers": ["example.com/forever"]}}
    stuck["metadata"] |= {"labels": {"gitsync/store": "a"}, "annotations": {"gitsync/stack": "b"}}
    kube.cluster.api("POST", maps, stuck)
    repo.commit(files(space=None))
    approved = kube.run("approve", "apps/a", sync(kube, code=3)["digest"], "--json")
    assert approved.stacks["apps/a"]["state"] == "syncing"
    kube.start()
    blocker = f"ConfigMap/{space}/stuck (of the stack b) has the finalizer example.com/forever"
    until(lambda: blocker in kube.status("apps/a")["message"], "the blocker is named")
    assert kube.status("apps/a")["state"] == "failed"
    kube.cluster.api("PATCH", f"{maps}/stuck", {"metadata": {"finalizers": None}})
    kube.wait_for("apps/a", state="synced", notes=[])
    assert kube.cluster.get(f"/api/v1/namespaces/{space}") is None


@pytest.mark.parametrize(("image", "health"), [("app:1", "healthy"), ("crash:1", "degraded")])
@pytest.mark.parametrize("is_watched", [True, False])
def test_a_job_that_its_ttl_removed_stays_finished(kube, repo, image, health, is_watched):
    code, slow = int(health != "healthy"), f"slow-{image}"
    repo.commit(files(job=expiring_job(image if is_watched else slow.replace("crash", "app"))))
    sync(kube, *([] if is_watched else ["--no-wait"]), code=code * is_watched)
    (kube.node.fail if code else kube.node.finish_starting)(kube.namespace, "slow-app:1")
    until(lambda: kube.cluster.get(kube.job) is None, "the TTL removes the Job")
    if is_watched:
        kube.cluster.api("DELETE", f"{kube.core}/events")
    assert sync(kube, code=code)["health"] == health
    assert jobs_created(kube) == 1


def test_a_job_that_went_unseen_is_neither_run_again_nor_called_healthy(kube, repo):
    repo.commit(files(job=expiring_job("slow:1")))
    sync(kube, "--no-wait")
    kube.node.finish_starting(kube.namespace, "slow:1")
    until(lambda: kube.cluster.get(kube.job) is None, "the TTL removes the Job")
    kube.cluster.api("DELETE", f"{kube.core}/events")
    status = sync(kube)
    assert status["health"] == "unknown" and "before gitsync saw" in status["message"]
    relabelled = expiring_job("slow:1", {"version": "2"}, ttl=1)
    repo.commit(files(job=relabelled))
    sync(kube)
    assert jobs_created(kube) == 1
    repo.commit(files(job=expiring_job("app:2")))
    assert sync(kube)["health"] == "healthy" and jobs_created(kube) == 2


@pytest.mark.parametrize(("ttl", "is_watched"), [(0, True), (600, False)])
def test_a_job_that_is_deleted_unfinished_is_made_again(kube, repo, ttl, is_watched):
    repo.commit(files(job=expiring_job("slow:1", ttl=ttl)))
    sync(kube, "--no-wait")
    if is_watched:
        kube.start()
        sync(kube, "--no-wait")
    kube.cluster.api("DELETE", f"{kube.job}?propagationPolicy=Background")
    sync(kube, "--no-wait")
    assert jobs_created(kube) == 2


def test_a_hook_that_finished_and_went_between_two_syncs_lets_the_rest_go_on(kube, repo):
    hook = expiring_job("slow:1", {"gitsync/hook": "before"})
    repo.commit(files(hook=hook, settings=config_map()))
    assert sync(kube, "--no-wait", code=3)["state"] == "syncing"
    kube.node.finish_starting(kube.namespace, "slow:1")
    until(lambda: kube.cluster.get(kube.job) is None, "the TTL removes the Job")
    assert sync(kube)["health"] == "healthy"
    assert names(kube, "configmaps") == ["settings"] and jobs_created(kube) == 1


@pytest.mark.parametrize("fate", ["deleted", "moved", "required"])
def test_a_plan_shows_what_deleting_values_does_to_their_readers(kube, repo, fate):
    source = {"kind": "ConfigMap", "name": "vars", "optional": fate != "required"}
    common = {"repository": "infra", "target": "cluster", "namespace": kube.namespace}
    stacks = {"apps/a": {"path": "apps/a", "substitute_from": [source]}, "other": {"path": "other"}}
    kube.configure(stacks={name: common | stack for name, stack in stacks.items()})
    values = config_map("vars", TAG="v7")
    reader = config_map("reader", tag="${TAG:=latest}")
    repo.commit(filler(1) | files(values=values, reader=reader))
    repo.commit({"other/c.json": json.dumps(config_map("other"))})
    sync(kube)
    moved = {"other/vars.json": json.dumps(values)} if fate == "moved" else {}
    repo.commit(files(values=None) | moved)
    code = int(fate == "required")
    planned = kube.run("plan", "--json", code=code).stacks["apps/a"]
    expected = [("update", "reader"), ("delete", "vars")] * (fate == "deleted")
    assert [(change["action"], change["name"]) for change in planned["changes"]] == expected
    assert ("would be deleted while it is still read" in planned["message"]) == bool(code)
    sync(kube, code=code)
    tag = kube.cluster.get(f"{kube.core}/configmaps/reader")["data"]["tag"]
    assert tag == ("latest" if fate == "deleted" else "v7")
    assert ("vars" in names(kube, "configmaps")) == (fate != "deleted")
    assert sync(kube, code=code)["done"] == 0


def test_an_approved_deletion_is_not_held_again_after_the_next_approval(kube, repo):
    need("kustomize")
    kube.settings["stacks"]["apps"]["approval"] = "manual"
    kube.configure()
    for value, image in (("one", "app:1"), ("two", "slow:2"), ("three", "app:3")):
        repo.commit(generators(value, image))
        kube.run("approve", "apps/a", sync(kube, "--no-wait", code=3)["digest"])
        sync(kube, *["--no-wait"] * (value == "two"))
    assert len(names(kube, "configmaps")) == len(names(kube, "secrets")) == 1


def test_a_secret_that_a_hook_will_need_again_is_held(kube, repo):
    hook = job(annotations={"gitsync/hook": "after"})
    hook["spec"]["template"]["spec"]["imagePullSecrets"] = [{"name": "login"}]
    repo.commit(filler(1) | files(hook=hook, login=secret(user="shop")))
    sync(kube)
    repo.commit(files(login=None))
    assert "migrate still names it" in sync(kube, code=3)["message"]


def test_a_job_stays_finished_when_someone_else_gives_it_a_ttl(kube, repo):
    repo.commit(files(job=job()))
    kube.start()
    kube.wait_for("apps/a", state="synced", health="healthy")
    kube.cluster.api("PATCH", kube.job, {"spec": {"ttlSecondsAfterFinished": 0}}, manager="policy")
    until(lambda: kube.cluster.get(kube.job) is None, "the TTL removes the Job")
    assert sync(kube)["health"] == "healthy" and jobs_created(kube) == 1


def test_a_rollback_does_not_run_an_earlier_migration_again(kube, repo):
    second = job() | {"metadata": {"name": "second"}}
    for migration in (job(), second):
        repo.commit(filler(1) | files(job=migration))
        sync(kube)
    kube.run("rollback", "apps/a")
    status = kube.run("status", "--json").stacks["apps/a"]
    assert status["rollback"]["done"] and status["health"] == "healthy"
    assert jobs_created(kube) == 1
