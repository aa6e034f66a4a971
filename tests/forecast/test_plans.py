"""Where a forecast shows, what it costs, who may read it, and what a policy makes of it."""

import json
import re

import pytest

from tests.forecast.manifests import (
    RBAC,
    core,
    cpu,
    left_out,
    login,
    reading,
    service,
    settings,
    text,
    warnings,
    web,
)
from tests.providers.kubernetes.harness import manifest
from tests.support.children import kustomization, with_root
from tests.support.processes import until

POLICY = """\
apiVersion: gitsync/v1
kind: Policy
metadata: {name: will-start}
spec:
  require: "!forecast.exists(w, w.check == 'missing')"
  action: hold
"""
SHARED = core("ConfigMap", "shared", data={"host": "db"})
FORECAST_ONLY = {"pods", "nodes", "resourcequotas", "limitranges"}


@pytest.fixture
def kube(kube, cluster, namespace):
    until(lambda: cluster.get(f"{kube.inside}/serviceaccounts/default"), "Pods are admitted", 120)
    kube.no_login = (
        f"Deployment/{namespace}/web needs Secret/{namespace}/login, which does not exist"
    )
    return kube


def plan(project, *argv):
    return project.run("plan", "--json", *argv).stacks["apps/a"]


def grant(cluster, namespace, rules):
    """To the user `tenant`."""
    rbac = f"/apis/{RBAC}/namespaces/{namespace}"
    cluster.api("POST", f"{rbac}/roles", manifest(RBAC, "Role", "deploy", rules=rules))
    bound = {"roleRef": {"kind": "Role", "name": "deploy"}}
    bound["subjects"] = [{"kind": "User", "name": "tenant"}]
    cluster.api("POST", f"{rbac}/rolebindings", manifest(RBAC, "RoleBinding", "deploy", **bound))


def requests_during(cluster, action):
    """Each request's verb and resource, without watches."""
    skipped = len(cluster.agent_requests())
    action()
    events = cluster.agent_requests()[skipped:]
    return sorted(
        (event["verb"], event["objectRef"]["resource"])
        for event in events
        if "objectRef" in event and event["verb"] != "watch"
    )


def test_it_shows_first_and_neither_blocks_nor_is_in_the_digest(kube, repo, cluster, namespace):
    repo.commit({"apps/a/app.yaml": text(settings(), web(env=reading()))})
    assert kube.run("plan").out.splitlines()[1] == f"  forecast: {kube.no_login}"
    comment = kube.run("plan", "--markdown").out.splitlines()
    assert comment[0].endswith("2 to create; the forecast warns of 1 stack")
    assert comment[4] == f"> - `apps/a`: `{kube.no_login}`"
    warned = plan(kube)
    cluster.api("POST", f"{kube.inside}/secrets", login())
    quiet = plan(kube)
    assert (warnings(warned), warnings(quiet)) == ([kube.no_login], [])
    assert warned["digest"] == quiet["digest"]

    cluster.api("DELETE", f"{kube.inside}/secrets/login")
    asked = requests_during(cluster, lambda: kube.run("sync", "--no-wait"))
    assert cluster.get(f"/apis/apps/v1/namespaces/{namespace}/deployments/web")
    assert ("create", "pods") not in asked
    assert not {"nodes", "secrets", "resourcequotas"} & {resource for _, resource in asked}


def test_only_changed_workloads_cost_requests(kube, repo, cluster):
    def commit(level, changed):
        images = ["shop/web:2"] * changed + ["shop/web:1"] * (20 - changed)
        workloads = (web(name=f"w{n}", image=i, env=reading()) for n, i in enumerate(images))
        repo.commit({"apps/a/app.yaml": text(settings(level=level), *workloads)})

    def cost():
        asked = requests_during(cluster, lambda: kube.run("plan"))
        return [request for request in asked if request[1] in {*FORECAST_ONLY, "secrets"}]

    cluster.api("POST", f"{kube.inside}/secrets", login())
    commit("low", 0)
    kube.run("sync", "--no-wait")
    commit("high", 0)
    assert cost() == []
    commit("high", 3)
    once = [
        ("get", "secrets"),
        ("list", "limitranges"),
        ("list", "nodes"),
        ("list", "resourcequotas"),
    ]
    assert cost() == [("create", "pods")] * 3 + once
    assert not cluster.get(f"{kube.inside}/pods")["items"]


def test_a_policy_holds_on_it_until_the_cause_is_gone(kube, repo, cluster):
    kube.settings["stacks"]["apps"]["policies"] = ["policies"]
    kube.configure()
    repo.commit({"apps/a/app.yaml": text(web(env=reading())), "policies/a.yaml": POLICY})
    kube.run("validate")
    held = kube.run("sync", "--no-wait", "--json", code=3).stacks["apps/a"]
    assert held["state"] == "held" and "policy will-start: Deployment/" in held["message"]
    assert warnings(held) == [kube.no_login]
    cluster.api("POST", f"{kube.inside}/secrets", login())
    assert kube.run("sync", "--no-wait", "--json").stacks["apps/a"]["state"] == "synced"


def test_a_held_plan_and_a_scoped_token(kube, repo, cluster, namespace):
    """A token for one stack learns of its own namespace, and not what else is there by name."""
    elsewhere = cluster.new_namespace()
    kube.settings["stacks"]["apps"]["approval"] = "manual"
    kube.settings["repositories"]["infra"]["branch"] = "main"  # A checkout moves the default one.
    token = {"name": "team", "token": "dummy-token", "role": "operator", "stacks": ["apps/a"]}
    kube.configure(tokens=[token])
    pulls = {"imagePullSecrets": [{"name": "registry"}]}
    ledger = web(name="ledger", pod=pulls, env=reading("shared", "host", "configMap"))
    own = text(settings(), SHARED, login("registry"))
    repo.commit({"apps/a/app.yaml": own, "apps/b/app.yaml": text(ledger)})
    kube.start()
    for name in ("apps/a", "apps/b"):
        kube.run("approve", name, kube.wait_for(name, state="held")["digest"])
    payroll = web(name="payroll", env=reading("shared", "host", "configMap"))
    cluster.api("POST", f"/apis/apps/v1/namespaces/{namespace}/deployments", payroll)

    repo.commit({"apps/a/app.yaml": text(settings(), web(env=reading()))})
    in_use = f"ConfigMap/{namespace}/shared is deleted, and {{}} still use it"
    until(lambda: warnings(kube.status("apps/a")), "the held plan has its forecast")
    users = ("ledger (of the stack apps/b)", "payroll (of no stack)")
    named = in_use.format(", ".join(f"Deployment/{namespace}/{user}" for user in users))
    assert warnings(kube.status("apps/a"))[:2] == [kube.no_login, named]
    assert f"/{users[0]} still names it)" in kube.status("apps/a")["message"]
    [scoped] = kube.http("GET", "/api/v1/stacks", "dummy-token").json()["stacks"]
    unnamed = in_use.format("a resource of (another stack), a resource of no stack")
    assert warnings(scoped)[:2] == [kube.no_login, unnamed]
    assert "(a resource of (another stack) still names it)" in scoped["message"]
    assert "data-loss" in [verdict["rule"] for verdict in scoped["verdicts"]]
    page = kube.http("GET", "/stacks/apps/a", "dummy-token").text
    assert page.index("Forecast:") < page.index('class="change')
    history = kube.http("GET", "/api/v1/history", "dummy-token").text
    assert not re.search("payroll|ledger", json.dumps(scoped) + page + history)

    probe = web(env=reading(), pod={"priorityClassName": "urgent"})
    probe["metadata"]["namespace"] = elsewhere
    repo.git("checkout", "-qb", "probe")
    repo.commit({"apps/a/app.yaml": text(settings(), SHARED, login("registry"), probe)})
    repo.git("checkout", "-q", "main")

    def planned(token):
        asked = {"ref": "probe", "stacks": ["apps/a"]}
        return kube.http("POST", "/api/v1/plan", token, json=asked).json()["stacks"][0]

    assert len(warnings(planned(None))) == 2
    unknown = planned("dummy-token")
    cluster.api("POST", f"/api/v1/namespaces/{elsewhere}/secrets", login())
    assert planned("dummy-token") == unknown
    assert not warnings(unknown) and "(outside the token's scope)" in left_out(unknown)


def test_what_it_may_not_read_is_said_and_is_no_warning(kube, repo, cluster, namespace):
    grant(
        cluster, namespace, [{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["*"]}]
    )
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig("tenant"))}
    kube.configure(targets={"cluster": target})
    repo.commit({"apps/a/app.yaml": text(web(env=reading(), resources=cpu("5000")))})
    stack = plan(kube)
    assert not warnings(stack)
    gaps = f"Pod admission, Secret/{namespace}/login, nodes and 1 more (the target's user lacks the"
    assert gaps in left_out(stack)


def test_with_rights_only_to_read_it_goes_by_the_diff(kube, repo, cluster, namespace):
    """A key that someone else has added is in no diff, and stays."""
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list"]}]
    grant(cluster, namespace, rules)
    readers = [web(name=key, env=reading("settings", key, "configMap")) for key in ("a", "b")]
    path, applied = f"{kube.maps}/settings", "application/apply-patch+yaml"
    flux = "kustomize-controller"
    cluster.api(
        "PATCH", f"{path}?fieldManager={flux}", settings(a="1", c="1"), content_type=applied
    )
    cluster.api("PATCH", path, {"data": {"b": "1"}}, manager="an-operator")
    kube.settings["stacks"]["apps"]["mode"] = "observe"
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig("tenant"))}
    kube.configure(targets={"cluster": target})
    repo.commit({"apps/a/app.yaml": text(settings(c="1"), *readers)})
    lost = f"ConfigMap/{namespace}/settings loses the key a, and Deployment/{namespace}/a still"
    assert warnings(plan(kube)) == [f"{lost} uses it"]


def test_a_pod_is_not_cleared_by_a_security_level_that_the_plan_raises(kube, repo, namespace):
    level = {"pod-security.kubernetes.io/enforce": "restricted"}
    stricter = core("Namespace", namespace) | {"metadata": {"name": namespace, "labels": level}}
    repo.commit({"apps/a/app.yaml": text(stricter, web())})
    assert "Pod admission (the namespace's Pod security level changes too)" in left_out(plan(kube))


@pytest.mark.parametrize("confined", ["target", "grants"])
def test_a_confined_stack_reads_nothing_outside(kube, repo, cluster, namespace, confined):
    if confined == "target":
        kube.settings["targets"]["cluster"]["namespaces"] = [namespace]
    else:
        kube.settings["stacks"]["apps"]["grants"] = {"namespaces": [namespace]}
    kube.configure()
    repo.commit({"apps/a/settings.yaml": text(settings())})
    kube.run("sync")
    repo.commit({"apps/a/app.yaml": text(web(env=reading(), pod={"priorityClassName": "urgent"}))})
    found = []
    asked = requests_during(cluster, lambda: found.append(plan(kube)))
    assert warnings(found[0]) == [kube.no_login]
    assert "PriorityClass/urgent, nodes (" in left_out(found[0])
    assert not {"nodes", "priorityclasses"} & {resource for _, resource in asked}


def test_a_new_namespace_and_a_stack_that_comes_later(kube, repo, namespace):
    new = f"{namespace}-new"
    first = {"path": "apps/a", "namespace": new, "create_namespace": True}
    later = {"path": "apps/b", "namespace": new, "depends_on": ["a"]}
    kube.configure(stacks={"a": first, "b": later})
    malformed = web(name="odd", env=[None, {"valueFrom": 3}], resources=[], spec={"replicas": "x"})
    own = [web(env=reading()), service(app="web"), core("Service", "odd", spec=[]), malformed]
    repo.commit({"apps/a/app.yaml": text(*own), "apps/b/app.yaml": text(login())})
    stack = kube.run("plan", "--json", "a").stacks["a"]
    late = f"Deployment/{new}/web needs Secret/{new}/login, which the stack b"
    assert warnings(stack) == [f"{late} makes only after this one"]
    assert "Pod admission (the namespace is not there yet)" in left_out(stack)
    assert "internal error" not in left_out(stack)


def test_a_flux_child_comes_later_only_if_flux_waits_for_health(kube, repo, namespace):
    files, children = {}, []
    for name, waits in (("strict", True), ("lax", False)):
        files[f"{name}/a.yaml"] = text(web(name=name, env=reading(name)))
        files[f"{name}-secrets/a.yaml"] = text(login(name))
        children.append(kustomization(name, namespace, wait=waits))
        children.append(kustomization(f"{name}-secrets", namespace, dependsOn=[{"name": name}]))
    repo.commit(files | {"root/all.yaml": text(*children)})
    stacks = with_root(kube, "flux").run("plan", "--json").stacks
    [late] = warnings(stacks["prod/strict"])
    assert late.endswith("which the stack prod/strict-secrets makes only after this one")
    assert not warnings(stacks["prod/lax"])


def test_a_webhook_judges_the_pod_and_quotes_no_secret(kube, repo, webhooks, namespace):
    def check(pod):
        if not pod["metadata"].get("ownerReferences"):
            return "a Pod must have an owner"
        variables = pod["spec"]["containers"][0].get("env")
        return variables and f"no passwords in variables: {variables[0]['value']}"

    webhooks.validate("pods", check)
    careless = web(name="careless", env=[{"name": "DB_PASSWORD", "value": "hunter2hunter2"}])
    repo.commit({"apps/a/app.yaml": text(web(), careless)})
    stack = plan(kube)
    [refusal] = warnings(stack)
    assert refusal.startswith(f"Deployment/{namespace}/careless would have its Pods refused: admis")
    assert "no passwords in variables" in refusal and "hunter2" not in json.dumps(stack)

    webhooks.stop()
    stack = plan(kube)
    assert not warnings(stack) and "Pod admission (the cluster answered 500)" in left_out(stack)


def test_a_pull_request_gets_it_and_a_strangers_does_not(team, cluster, namespace):
    team.use_cluster(cluster, namespace)
    team.start({"apps/a/settings.yaml": text(settings())})
    files = {"apps/a/web.yaml": text(web(env=reading()))}
    number, head, _ = team.propose(files)
    team.status(head, "gitsync/plan", "success", "the forecast warns of 1 stack")
    assert f"needs Secret/{namespace}/login" in team.comment(number, "Forecast").splitlines()[4]
    token = (team.project.folder / ".gitsync/token").read_text().strip()
    assert "Forecast: Deployment/" in team.project.http("GET", f"/pulls/infra/{number}", token).text

    team.repo.fork(team.stranger).commit(files, "try", start="main")
    number = team.repo.open_pull_request(f"{team.stranger.name}:try", by=team.stranger)
    assert "login" not in team.comment(number, "valid, checked offline only")
