"""Charts through the installed command, on a real API server."""

import base64
import json
import os
import shutil
import subprocess

import pytest

from tests.support.charts import chart
from tests.support.processes import need

RANDOM = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "kept" }}
apiVersion: v1
kind: Secret
metadata: {name: kept}
data:
  password: {{ dig "data" "password" (randAlphaNum 16 | b64enc) $old }}
---
apiVersion: v1
kind: Secret
metadata: {name: bare}
stringData:
  password: {{ randAlphaNum 16 | quote }}
  url: db://me:{{ randAlphaNum 16 }}@{{ .Values.host }}/db
  authority: {{ (genCA "ca" 1).Cert | quote }}
"""
CHECKSUM = """
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reader
  annotations:
    checksum/secret: {{ include (print .Template.BasePath "/a.yaml") . | sha256sum }}
"""
INDIRECT = """
{{- define "version" }}{{ (index .top .top.Values.key).KubeVersion.Version }}{{ end }}
apiVersion: v1
kind: ConfigMap
metadata: {name: indirect}
data:
  version: {{ include "version" (dict "top" $) }}
"""
HOOKS = """
{{- range list "pre-install" "pre-upgrade" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ . }}
  annotations: {helm.sh/hook: {{ . }}, helm.sh/hook-delete-policy: hook-succeeded}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: main}
data: {host: "{{ .Values.host }}", upgrade: "{{ .Release.IsUpgrade }}"}
"""


@pytest.fixture
def shop(project, cluster, namespace):
    need("helm")
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
    stack = {"path": "shop", "namespace": namespace}
    project.configure(targets={"cluster": target}, stacks={"shop": stack})
    return project


@pytest.fixture
def data(cluster, namespace):
    def data(plural, name):
        found = cluster.get(f"/api/v1/namespaces/{namespace}/{plural}/{name}")["data"]
        decode = (lambda text: base64.b64decode(text).decode()) if plural == "secrets" else str
        return {key: decode(text) for key, text in found.items()}

    return data


def changes(result):
    return [(change["action"], change["name"]) for change in result.stacks["shop"]["changes"]]


def test_random_values_never_rotate(shop, repo, data, cluster, namespace):
    files = chart(folder="shop", templates={"a.yaml": RANDOM, "b.yaml": CHECKSUM})
    repo.commit(files | {"shop/values.yaml": "host: first"})
    shop.settings["stacks"]["shop"]["approval"] = "manual"
    shop.configure()
    held = shop.run("sync", "--json", code=3)
    shop.run("approve", "shop", held.stacks["shop"]["digest"])
    del shop.settings["stacks"]["shop"]["approval"]
    shop.run("sync")
    shop.configure()
    kept, bare = data("secrets", "kept"), data("secrets", "bare")
    assert changes(shop.run("sync", "--json")) == []
    repo.commit({"shop/values.yaml": "host: second"})
    result = shop.run("sync", "--json")
    assert sorted(changes(result)) == [("update", "bare"), ("update", "reader")]
    assert data("secrets", "kept") == kept
    assert data("secrets", "bare") == bare | {"url": bare["url"].replace("@first", "@second")}
    assert bare["password"] not in held.out + result.out
    edit = {"stringData": {"password": "set-by-hand"}}
    cluster.api("PATCH", f"/api/v1/namespaces/{namespace}/secrets/bare", edit)
    shop.run("sync")
    assert data("secrets", "bare")["password"] == "set-by-hand"


def test_a_salted_hash_follows_its_password(shop, repo):
    template = "{apiVersion: v1, kind: Secret, metadata: {name: auth}, stringData: {a: '%s'}}"
    files = chart(folder="shop", templates={"a.yaml": template % '{{ htpasswd "me" .Values.a }}'})
    repo.commit(files | {"shop/values.yaml": "a: first"})
    shop.run("sync")
    assert changes(shop.run("plan", "--json")) == []
    repo.commit({"shop/values.yaml": "a: second"})
    assert changes(shop.run("plan", "--json")) == [("update", "auth")]


def test_each_hook_runs_at_its_own_moment(shop, repo, data):
    repo.commit(chart(folder="shop", templates={"a.yaml": HOOKS}))
    install = [("run", "pre-install"), ("delete", "pre-install"), ("create", "main")]
    assert changes(shop.run("sync", "--json")) == install
    assert changes(shop.run("sync", "--json")) == []
    repo.commit({"shop/values.yaml": "host: second"})
    upgrade = [("run", "pre-upgrade"), ("delete", "pre-upgrade"), ("update", "main")]
    assert changes(shop.run("sync", "--json")) == upgrade
    assert data("configmaps", "main")["upgrade"] == "true"


def test_a_release_of_helms_is_adopted_as_it_is(shop, repo, cluster, namespace, data, tmp_path):
    files = chart(folder="shop", templates={"a.yaml": RANDOM, "b.yaml": HOOKS})
    repo.commit(files | {"shop/values.yaml": "host: first"})
    subprocess.run(
        [shutil.which("helm"), "install", "shop", repo.path / "shop", "-n", namespace],
        env={"KUBECONFIG": str(cluster.kubeconfig("admin")), "HOME": str(tmp_path)},
        check=True,
    )
    before = data("secrets", "kept"), data("secrets", "bare")
    done = changes(shop.run("sync", "--json"))
    assert done[:2] == [("run", "pre-upgrade"), ("delete", "pre-upgrade")]
    assert sorted(done[2:]) == [("adopt", "bare"), ("adopt", "kept"), ("adopt", "main")]
    assert (data("secrets", "kept"), data("secrets", "bare")) == before
    assert changes(shop.run("plan", "--json")) == []


def test_the_chart_sees_the_real_cluster_within_the_targets_namespaces(
    shop, repo, cluster, namespace, data
):
    template = """
apiVersion: v1
kind: ConfigMap
metadata: {name: seen}
data:
  version: {{ .Capabilities.KubeVersion.Version }}
  apis: "{{ .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
    {{ .Capabilities.APIVersions.Has "extensions/v1beta1" }}"
  pin: x{{ dig "data" "pin" "" (lookup "v1" "Secret" .Values.from "pin") | b64dec }}
"""
    secret = {"metadata": {"name": "pin"}, "stringData": {"pin": "q7z"}}
    cluster.api("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
    shop.settings["targets"]["cluster"]["namespaces"] = [namespace]
    shop.settings["stacks"]["indirect"] = {"path": "indirect", "namespace": namespace}
    shop.configure()
    files = chart(folder="shop", templates={"a.yaml": template})
    files |= chart(folder="indirect", templates={"a.yaml": INDIRECT})
    files["indirect/values.yaml"] = "key: Capabilities"
    repo.commit(files | {"shop/values.yaml": f"from: {namespace}"})
    assert "q7z" not in shop.run("sync", "--json").out
    version = cluster.get("/version")["gitVersion"]
    assert data("configmaps", "seen") == {"version": version, "apis": "true false", "pin": "xq7z"}
    assert data("configmaps", "indirect") == {"version": version}
    repo.commit({"shop/values.yaml": "from: kube-system"})
    assert "outside the target's namespaces" in shop.run("plan", "--json", code=1).out
    del shop.settings["targets"]["cluster"]["namespaces"]
    shop.settings["stacks"]["shop"]["grants"] = {"namespaces": [namespace]}
    shop.configure()
    assert "outside the stack's namespaces" in shop.run("plan", "--json", code=1).out


def test_the_agent_follows_a_range_and_a_secret_and_otherwise_leaves_helm_alone(
    shop, repo, cluster, namespace, data, serve, tmp_path
):
    server = serve()
    server.publish("web", "1.0.0")
    secrets = f"/api/v1/namespaces/{namespace}/secrets"
    cluster.api(
        "POST", secrets, {"metadata": {"name": "v"}, "stringData": {"values.yaml": "a: q7z"}}
    )
    spec = {"chart": "web", "repository": server.url, "version": "1.x"}
    spec["values_from"] = [{"kind": "Secret", "name": "v"}]
    release = {"apiVersion": "gitsync/v1", "kind": "HelmRelease", "metadata": {"name": "r"}}
    repo.commit({"shop/r.json": json.dumps(release | {"spec": spec})})
    starts, wrapper = tmp_path / "starts", tmp_path / "bin" / "helm"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\necho >> {starts}\nexec {shutil.which("helm")} "$@"\n')
    wrapper.chmod(0o755)
    shop.configure(chart_hosts=[server.host])
    shop.start(env={"PATH": f"{wrapper.parent}{os.pathsep}{os.environ['PATH']}"})
    shop.wait_for("shop", state="synced")
    count = starts.read_text()
    repo.commit({"README": "elsewhere"})
    assert changes(shop.run("sync", "--json")) == []
    assert starts.read_text() == count

    server.publish("web", "1.1.0")
    cluster.api("PATCH", f"{secrets}/v", {"stringData": {"values.yaml": "a: z9q"}})
    [change] = shop.run("plan", "--json").stacks["shop"]["changes"]
    assert change["cause"] == "upstream"
    assert {field["path"]: (field["before"], field["after"]) for field in change["fields"]} == {
        "data.a": ("(secret)", "(secret)"),
        "data.version": ("1.0.0", "1.1.0"),
    }
    shop.run("sync")
    assert data("configmaps", "r-web") == {"a": "z9q", "version": "1.1.0"}
    assert "web 1.1.0" in json.dumps(shop.status("shop"))


WEIGHED = """
{{- range $name, $weight := dict "a-late" "5" "b-early" "-5" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  annotations: {helm.sh/hook: pre-install, helm.sh/hook-weight: "{{ $weight }}"}
{{- end }}
---
apiVersion: v1
kind: Pod
metadata: {name: probe, annotations: {helm.sh/hook: test}}
spec:
  automountServiceAccountToken: false
  restartPolicy: Never
  containers: [{name: probe, image: "slow:{{ .Values.probe | default 1 }}"}]
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: main}, data: {host: "{{ .Values.host }}"}}
"""


def test_weights_tests_kept_objects_and_values_from_the_cluster(
    shop, repo, moving_cluster, moving_namespace
):
    cluster, namespace = moving_cluster, moving_namespace
    shop.settings["targets"]["cluster"]["kubeconfig"] = str(cluster.kubeconfig())
    shop.settings["stacks"]["shop"]["namespace"] = namespace
    kept = "{apiVersion: v1, kind: ConfigMap, metadata: {name: kept, annotations: {%s: keep}}}"
    templates = {"a.yaml": WEIGHED, "b.yaml": kept % "helm.sh/resource-policy"}
    repo.commit(chart(folder="shop", templates=templates))
    here = f"/api/v1/namespaces/{namespace}"
    values = {"metadata": {"name": "values"}, "data": {"values.yaml": "host: from-the-cluster"}}
    cluster.api("POST", f"{here}/configmaps", values)
    source = {"kind": "ConfigMap", "name": "values"}
    shop.settings["stacks"]["shop"]["helm"] = {"tests": True, "values_from": [source]}
    shop.configure()
    done = changes(shop.run("sync", "--no-wait", "--json", code=3))
    assert [name for action, name in done if action == "run"] == ["b-early", "a-late", "probe"]
    assert cluster.get(f"{here}/configmaps/main")["data"] == {"host": "from-the-cluster"}
    cluster.node.fail(namespace, "slow:1")
    shop.start()
    assert "a hook failed: Pod" in shop.wait_for("shop", state="failed")["message"]
    revision = repo.commit({"shop/templates/b.yaml": None, "shop/values.yaml": "probe: 2"})
    shop.wait_for("shop", applied_revision=revision, state="syncing", health="progressing")
    cluster.node.finish_starting(namespace, "slow:2")
    shop.wait_for("shop", state="synced", health="healthy")
    assert cluster.get(f"{here}/configmaps/kept")


def test_a_password_that_a_chart_makes_only_once_stays(shop, repo, data, cluster, namespace):
    once = """
{{- if CONDITION }}
apiVersion: v1
kind: Secret
metadata: {name: NAME, annotations: {MARKS}}
stringData: {password: {{ randAlphaNum 16 | quote }}}
{{- end }}
"""
    absent = 'not (lookup "v1" "Secret" .Release.Namespace "NAME")'
    hook = "helm.sh/hook: 'pre-install,pre-upgrade'"
    ways = {"a": (".Release.IsInstall", hook), "b": (absent, hook), "c": (absent, "")}
    templates = {
        f"{name}.yaml": once.replace("CONDITION", when)
        .replace("NAME", name)
        .replace("MARKS", marks)
        for name, (when, marks) in ways.items()
    }
    templates |= {"map.yaml": HOOKS.split("---")[-1], "kept.yaml": RANDOM.split("---")[0]}
    repo.commit(chart(folder="shop", templates=templates))
    shop.run("sync")
    first = [data("secrets", name) for name in (*ways, "kept")]
    repo.commit({"shop/values.yaml": "host: second"})
    assert changes(shop.run("sync", "--json")) == [("update", "main")]
    cluster.api("DELETE", f"/api/v1/namespaces/{namespace}/secrets/kept")
    shop.run("sync")
    assert [data("secrets", name) for name in (*ways, "kept")] == first
