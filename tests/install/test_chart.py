"""No kubelet runs here. The chart goes to a real API server, and the test then starts the agent as
its Pod would: with the chart's own settings, Secrets and service account token."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from gitsync.controller import engine
from gitsync.providers.kubernetes import owned
from gitsync.providers.opentofu import keeper
from tests.forecast import manifests
from tests.support.processes import need, until
from tests.support.project import Project

ROOT = Path(__file__).parents[2]
CHART = ROOT / "charts" / "gitsync"
DATABASE = {"database": {"env": "URL"}, "key": {"env": "KEY"}}


def helm(*argv, values=None, code=0):
    need("helm")
    done = subprocess.run(
        ["helm", *map(str, argv), "-f", "-"],
        input=json.dumps(values or {}),
        capture_output=True,
        text=True,
    )
    assert done.returncode == code, done.stderr
    return done.stdout or done.stderr


def config_map(name, value="1"):
    body = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}
    return json.dumps(body | {"data": {"value": value}})


class Pod(Project):
    def __init__(self, folder, repo, processes, cluster, namespace):
        folder.mkdir()
        super().__init__(folder, repo, processes)
        self.cluster, self.api = cluster, f"/api/v1/namespaces/{namespace}"
        self.deployment = f"/apis/apps/v1/namespaces/{namespace}/deployments/gitsync"
        spec = cluster.get(self.deployment)["spec"]["template"]["spec"]
        self.env = {"KUBECONFIG": str(self._kubeconfig(spec["serviceAccountName"]))}
        for source in spec["containers"][0].get("envFrom", ()):
            self.env |= self._secret(source["secretRef"]["name"])
        for source in spec["volumes"][0]["projected"]["sources"][1:]:
            for name, text in self._secret(source["secret"]["name"]).items():
                (folder / name).write_text(text)
        settings = json.loads(cluster.get(f"{self.api}/configmaps/gitsync")["data"]["gitsync.yaml"])
        assert (settings["listen"], settings["state"]) == ("0.0.0.0:8420", "/var/lib/gitsync/state")
        assert settings.pop("metrics_listen") == "0.0.0.0:8421"
        self.settings = settings | {"listen": self.settings["listen"], "state": ".gitsync"}
        self.configure()

    def _secret(self, name):
        data = self.cluster.get(f"{self.api}/secrets/{name}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _kubeconfig(self, account):
        _, reply = self.cluster.api("POST", f"{self.api}/serviceaccounts/{account}/token", {})
        content = json.loads(self.cluster.kubeconfig().read_text())
        content["users"][0]["user"] = {"token": reply["status"]["token"]}
        (path := self.folder / "kubeconfig").write_text(json.dumps(content))
        return path


def test_every_option_is_accepted_under_the_restricted_pod_security_standard(cluster, namespace):
    labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}", {"metadata": {"labels": labels}})
    values = {
        "replicas": 3,
        "config": DATABASE,
        "ingress": {"enabled": True, "host": "gitsync.example.com", "tlsSecret": "tls"},
        "serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
        "rbac": {"admin": True},
        "tolerations": [{"operator": "Exists"}],
        "podLabels": {"azure.workload.identity/use": "true", "app.kubernetes.io/name": "other"},
        "extraEnv": [{"name": "AWS_REGION", "value": "eu-west-1"}],
        "extraVolumes": [{"name": "providers", "configMap": {"name": "providers"}}],
        "extraVolumeMounts": [{"name": "providers", "mountPath": "/providers"}],
        **{key: ["one"] for key in ("envSecrets", "fileSecrets", "imagePullSecrets")},
    }
    helm("lint", "--strict", CHART, values=values)
    text = helm("template", "gitsync", CHART, "-n", namespace, values=values)
    documents = {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}
    monitor = documents.pop("ServiceMonitor")  # Its CRD is the Prometheus operator's.
    assert monitor["metadata"]["labels"]["release"] == "prometheus"
    assert {"Ingress", "PodDisruptionBudget"} <= documents.keys()
    assert "PersistentVolumeClaim" not in documents
    pod = documents["Deployment"]["spec"]["template"]
    assert pod["metadata"]["labels"]["azure.workload.identity/use"] == "true"
    [container] = pod["spec"]["containers"]
    added = [pod["spec"]["volumes"][-1:], container["volumeMounts"][-1:], container["env"][-1:]]
    assert added == [values[key] for key in ("extraVolumes", "extraVolumeMounts", "extraEnv")]
    kubectl = ["kubectl", f"--kubeconfig={cluster.kubeconfig('admin')}", "--warnings-as-errors"]
    done = subprocess.run(
        [*kubectl, f"--cache-dir={cluster.folder}", "apply", "--dry-run=server", "-f", "-"],
        input=yaml.safe_dump_all(documents.values()),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


def test_metrics_and_probes_use_a_port_that_the_ingress_does_not_expose():
    values = {"ingress": {"enabled": True, "host": "a"}, "serviceMonitor": {"enabled": True}}
    text = helm("template", "gitsync", CHART, values=values)
    specs = {d["kind"]: d.get("spec") or d.get("data") for d in yaml.safe_load_all(text)}
    [container] = specs["Deployment"]["template"]["spec"]["containers"]
    in_pod = {port["name"]: port["containerPort"] for port in container["ports"]}
    served = {port["name"]: in_pod[port["targetPort"]] for port in specs["Service"]["ports"]}
    metrics = int(json.loads(specs["ConfigMap"]["gitsync.yaml"])["metrics_listen"].split(":")[1])
    probes = [probe["httpGet"]["port"] for key, probe in container.items() if "Probe" in key]
    assert [in_pod[name] for name in probes] == [metrics] * 3
    assert served[specs["ServiceMonitor"]["endpoints"][0]["port"]] == metrics
    [path] = specs["Ingress"]["rules"][0]["http"]["paths"]
    assert served[path["backend"]["service"]["port"]["name"]] != metrics


@pytest.mark.parametrize(
    "values", [{}, {"terminationGracePeriodSeconds": None}], ids=["default", "reused values"]
)
def test_a_pod_and_the_unit_outwait_an_interrupted_opentofu_apply(values):
    documents = yaml.safe_load_all(helm("template", "gitsync", CHART, values=values))
    [pod] = (d["spec"]["template"]["spec"] for d in documents if d["kind"] == "Deployment")
    unit = re.search(r"TimeoutStopSec=(\d+)\n", (ROOT / "deploy/gitsync.service").read_text())
    needed = engine._GRACE_SECONDS + keeper.GRACE_SECONDS
    assert min(pod["terminationGracePeriodSeconds"], int(unit[1])) > needed


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"replicas": 2}, "needs config.database"),
        ({"config": {"database": "x"}}, "needs config.key"),
        ({"rbac": {"scope": "all"}}, "scope"),
        ({"replcias": 2}, "replcias"),
    ],
)
def test_wrong_values_are_refused(values, cause):
    assert cause in helm("template", "gitsync", CHART, values=values, code=1)


def test_an_agent_confined_to_a_namespace(tmp_path, repo, processes, cluster, namespace):
    home, other = cluster.new_namespace(), cluster.new_namespace()
    repo.commit({"mine/a.json": config_map("a"), "theirs/a.json": config_map("a")})
    stacks = {"mine": namespace, "theirs": other}
    config = {
        "repositories": {"infra": {"url": str(repo.path)}},
        "targets": {"cluster": {"type": "kubernetes"}},
        "stacks": {name: {"path": name, "namespace": place} for name, place in stacks.items()},
    }
    values = {"config": config, "rbac": {"scope": "namespaces", "namespaces": [namespace]}}
    admin = f"--kubeconfig={cluster.kubeconfig('admin')}"
    helm("install", "gitsync", CHART, "-n", home, admin, values=values)
    pod = Pod(tmp_path / "pod", repo, processes, cluster, home)
    pod.start(env=pod.env)
    pod.wait_for("mine", state="synced", health="healthy")
    assert "forbidden" in pod.wait_for("theirs", state="failed")["message"].lower()
    path = f"/api/v1/namespaces/{namespace}/configmaps/a"
    cluster.api("PATCH", path, {"data": {"value": "drifted"}})
    until(lambda: cluster.get(path)["data"]["value"] == "1", "drift is repaired")


@pytest.mark.parametrize("logs", [False, True])
def test_it_may_look_for_causes_but_reads_logs_only_if_asked(cluster, namespace, logs):
    rbac = {"scope": "namespaces", "rules": []} | ({"logs": True} if logs else {})
    admin = f"--kubeconfig={cluster.kubeconfig('admin')}"
    helm("install", "gitsync", CHART, "-n", namespace, admin, values={"rbac": rbac})

    def may(verb, resource, group="", subresource=""):
        asked = {"verb": verb, "group": group, "resource": resource, "subresource": subresource}
        user = f"system:serviceaccount:{namespace}:gitsync"
        spec = {"user": user, "resourceAttributes": asked | {"namespace": namespace}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return cluster.api("POST", reviews, {"spec": spec})[1]["status"]["allowed"]

    until(lambda: may("list", "pods"), "the role is in force")
    for kind in (*owned.WORKLOADS, owned.CLAIM, owned.EVENT):
        assert may("list", kind.plural, kind.group) and may("watch", kind.plural, kind.group)
        assert not may("delete", kind.plural, kind.group)
    assert may("get", "pods", subresource="log") is logs
    assert not may("create", "pods")


@pytest.mark.parametrize("rbac", [{"admin": True}, {"admin": True, "logs": True}])
def test_with_every_right_its_targets_allow_logs_only_if_asked(rbac):
    targets = {"here": {"type": "kubernetes"}, "own": {"type": "kubernetes", "logs": True}}
    values = {"rbac": rbac, "config": {"targets": targets | {"host": {"type": "files"}}}}
    printed = helm("template", CHART, "--show-only", "templates/config.yaml", values=values)
    written = json.loads(yaml.safe_load(printed)["data"]["gitsync.yaml"])["targets"]
    allowed = {name: target.get("logs") for name, target in written.items()}
    assert allowed == {"here": "logs" in rbac, "own": True, "host": None}


@pytest.mark.parametrize(
    ("rule", "is_granted"),
    [
        ({"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]}, True),
        ({"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get", "patch"]}, False),
        ({"apiGroups": ["example.com"], "resources": ["deployments"]}, False),
    ],
)
def test_it_may_create_pods_only_if_it_could_through_a_deployment(rule, is_granted):
    rendered = helm("template", "gitsync", CHART, values={"rbac": {"rules": [rule]}})
    [role] = (d for d in yaml.safe_load_all(rendered) if d and d["kind"] == "ClusterRole")
    creatable = {name for r in role["rules"] if "create" in r["verbs"] for name in r["resources"]}
    assert ("pods" in creatable) is is_granted


def test_its_default_rights_cover_the_forecast(kube, repo, cluster, namespace):
    admin = f"--kubeconfig={cluster.kubeconfig('admin')}"
    helm("install", "gitsync", CHART, "-n", namespace, admin)
    kube.settings["targets"]["cluster"]["impersonate"] = (
        f"system:serviceaccount:{namespace}:gitsync"
    )
    kube.configure()
    repo.commit({"apps/a/app.yaml": manifests.text(manifests.login("old"))})
    kube.run("sync")
    named = dict.fromkeys(("serviceAccountName", "priorityClassName", "runtimeClassName"), "none")
    claims = [
        {"metadata": {"name": "data"}, "spec": manifests.GIGABYTE | {"storageClassName": "a"}}
    ]
    workload = manifests.web(
        "StatefulSet", pod=named, spec={"volumeClaimTemplates": claims}, env=manifests.reading()
    )
    repo.commit({"apps/a/app.yaml": manifests.text(workload, manifests.service(app="other"))})
    stack = kube.run("plan", "--json", code=None).stacks["apps/a"]
    assert len(manifests.warnings(stack)) == 6
    assert "right" not in manifests.left_out(stack)


def test_bootstrap_and_then_it_manages_itself(
    tmp_path, project, repo, processes, cluster, namespace, monkeypatch
):
    need("helm")
    home = f"{namespace}-agent"
    repo.commit({"apps/web/a.json": config_map("a", "${gitsync: vars.who}")})
    repo.git("config", "receive.denyCurrentBranch", "updateInstead")
    (project.folder / "hook").write_text("dummy-hook-secret")
    monkeypatch.setenv("DOOR", "dummy-door-token")
    remote = {"url": str(repo.path), "poll": "200ms", "webhook_secret": {"file": "hook"}}
    apps = {"path": "apps/*", "namespace": namespace, "vars": {"who": "${gitsync: stack.name}"}}
    project.configure(
        repositories={"infra": remote},
        targets={"here": {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}},
        stacks={"apps": apps},
        tokens=[{"name": "ci", "token": "written out"}],
    )
    argv = ("bootstrap", "--image", "gitsync:1", "--namespace", home, "--json")
    assert "would be committed" in project.run(*argv, code=2).err
    project.configure(tokens=[{"name": "ci", "token": {"env": "DOOR"}}])
    commit = project.run(*argv).json["commit"]
    assert project.run(*argv).json["commit"] == commit == repo.git("rev-parse", "HEAD")
    assert "dummy-" not in repo.git("log", "-p")

    monkeypatch.delenv("DOOR")
    pod = Pod(tmp_path / "pod", repo, processes, cluster, home)
    assert list(pod.settings["targets"]) == ["here"]
    pod.start(env=pod.env)
    pod.wait_for("gitsync", state="synced", applied_revision=commit)
    pod.wait_for("apps/web", state="synced")
    assert (
        cluster.get(f"/api/v1/namespaces/{namespace}/configmaps/a")["data"]["value"] == "apps/web"
    )
    assert pod.http("GET", "/api/v1/stacks", token="dummy-door-token").is_success
    live = cluster.get(pod.deployment)
    assert (
        live["status"] == {}
        and json.loads(cluster.get(f"{pod.api}/configmaps/gitsync")["data"]["gitsync.yaml"])[
            "stacks"
        ]["apps"]
        == apps
    )

    installed = (repo.path / "gitsync/installed.yaml").read_text()
    careless = installed.replace("gitsync:1", "gitsync:2") + "rbac: {scope: none}\n"
    pod.wait_for("gitsync", applied_revision=repo.commit({"gitsync/installed.yaml": careless}))
    until(lambda: "gitsync:2" in json.dumps(cluster.get(pod.deployment)["spec"]), "it is upgraded")
    pod.wait_for("gitsync", revision=repo.commit({"gitsync": None}), state="held")
    rights = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings"
    assert cluster.get(pod.deployment) and cluster.get(f"{rights}/{home}-gitsync")


def test_the_dockerfile_and_the_unit_pass_their_linters(tmp_path):
    need("hadolint", "systemd-analyze")
    unit = (ROOT / "deploy/gitsync.service").read_text()
    (tmp_path / "gitsync.service").write_text(unit.replace("/opt/gitsync/bin/gitsync", "/bin/true"))
    for argv in (
        ["hadolint", ROOT / "Dockerfile"],
        ["systemd-analyze", "verify", tmp_path / "gitsync.service"],
    ):
        done = subprocess.run(argv, capture_output=True, text=True)
        assert (done.returncode, done.stdout + done.stderr) == (0, "")
