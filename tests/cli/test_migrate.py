"""`gitsync import --from` and `gitsync init`, with Argo CD's and Flux's own documents."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import yaml

from tests.cli.importing import application, commit, config_map, kustomization, put, remove, theirs
from tests.support.charts import ChartServer, chart
from tests.support.children import URL
from tests.support.processes import need

SHOP = "https://git.example.com/shop/deploy.git"  # Nothing is ever fetched from it.


def release(name, **spec):
    source = {"kind": "HelmRepository", "name": "charts"}
    wanted = {"spec": {"chart": "web", "version": "1.x", "sourceRef": source}}
    return theirs("HelmRelease", name, "shop", chart=wanted, **spec)


class Imported:
    def __init__(self, project, tool, source, out):
        self.project, self.file = project, out / "gitsync.yaml"
        result = project.run("import", "--from", tool, source, "--out", out, "--json")
        self.text = result.out + result.err + self.file.read_text()
        self.config = yaml.safe_load(self.file.read_text())
        self.stacks, self.result = self.config["stacks"], result.json
        self.to_supply = "\n".join(result.json["to_supply"])
        self.lost = {
            (note["object"].rpartition("/")[2], note["field"])
            for note in result.json["not_carried"]
        }

    def where(self, key, value):
        return {name for name, stack in self.stacks.items() if stack.get(key) == value}

    def data(self, *stacks):
        rendered = self.project.run("render", *stacks, "-c", self.file, "--json").json["resources"]
        return {manifest["metadata"]["name"]: manifest.get("data") for manifest in rendered}


@pytest.fixture
def charts():
    need("helm", "kustomize")
    server = ChartServer()
    server.publish()
    yield server
    server.close()


def root(path, tool, target="cluster", **more):
    return {"path": path, "target": target, "stacks_from": tool, "mode": "observe"} | more


def without_repository(stacks):
    return {n: {k: v for k, v in stack.items() if k != "repository"} for n, stack in stacks.items()}


def test_each_of_flux_s_clusters_gets_a_root_and_a_target(project, repo, charts, tmp_path):
    def overlay(name):
        patch = {"patch": json.dumps(release("web") | {"spec": {"values": {"tier": name}}})}
        return [{"resources": ["../base"], "patches": [patch]}]

    commit(
        repo,
        {
            "apps/base/kustomization.yaml": [{"resources": ["all.yaml"]}],
            "apps/base/all.yaml": [
                theirs("HelmRepository", "charts", "shop", url=charts.url, secretRef={"name": "s"}),
                release("web"),
            ],
            "apps/test/kustomization.yaml": overlay("test"),
            "apps/live/kustomization.yaml": overlay("live"),
            "more/team.yaml": [kustomization("team", "deploy", "shop", decryption={"a": "b"})],
            "more/shop.yaml": [theirs("GitRepository", "shop", url=SHOP)],
            "apps/live/unlisted/ks.yaml": [kustomization("unlisted", "apps/base")],
            "clusters/test/below/apps.yaml": [
                kustomization("apps", "./apps/test"),
                kustomization("more", "./more"),
                kustomization("bucket", ".", "b", "Bucket"),
            ],
            "clusters/live/flux-system/kustomization.yaml": [{"resources": ["gotk-sync.yaml"]}],
            "clusters/live/flux-system/gotk-sync.yaml": [
                theirs("GitRepository", "flux-system", url=URL, ref={"branch": "stable"}),
                kustomization("flux-system", "clusters/live"),
            ],
            "clusters/live/apps.yaml": [kustomization("apps", "./apps/live")],
        },
    )
    repo.git("branch", "stable")
    made = Imported(project, "flux", repo.path, tmp_path / "out")
    assert not charts.requests
    assert without_repository(made.stacks) == {
        "live": root("clusters/live", "flux", "live", branch="stable"),
        "test": root("clusters/test", "flux", "test")
        | {"grants": {"repositories": ["deploy"], "keys": ["deploy"]}}
        | {"sops": {"age_key": {"env": "SOPS_AGE_KEY"}}},
    }
    assert made.config["targets"] == {n: {"type": "kubernetes", "context": n} for n in made.stacks}
    assert list(made.config["repositories"].values()) == [
        {"url": str(repo.path), "aliases": [URL]},
        {"url": SHOP},
    ]
    assert list(made.result["failing"]) == ["test/bucket"]
    assert made.result["unchecked"] == ["live/web", "test/team", "test/web"]
    for word in (URL, charts.url, "SOPS_AGE_KEY", "repository deploy", "target live"):
        assert word in made.to_supply
    made.config["repositories"].pop("deploy"), made.stacks.pop("test")
    made.file.write_text(yaml.safe_dump(made.config))
    rendered = project.run("validate", "-c", made.file, "--json").stacks
    assert list(rendered) == ["live", "live/apps", "live/web"]


def test_init_finds_the_top_app_of_apps_and_the_other_stacks(project, repo, charts):
    template = application("set-{{path.basename}}", repo, "{{path}}")
    folders = {"git": {"repoURL": str(repo.path), "directories": [{"path": "teams/*"}]}}
    east = {"server": "https://east.example.com:6443", "namespace": "shop"}
    private = {"repoURL": SHOP.replace("//", "//me:dummy-password@"), "path": "deploy"}
    needed = [{"name": "a", "version": "1.0.0", "repository": f"https://{h}.example"} for h in "ab"]
    commit(
        repo,
        {
            "root.yaml": [application("root", repo, "argo")],
            "mkdocs.yml": "site_name: Shop",
            "argo/all.yaml": [
                application("east", repo, "overlay", destination=east),
                application("chart", repo, "chart"),
                application("shop", repo, source=private),
                application("remote", repo, source={"repoURL": charts.url, "chart": "web"}),
                application("plugin", repo, source={"plugin": {}}),
                theirs(
                    *("ApplicationSet", "teams", "argocd"),
                    generators=[folders],
                    template={key: template[key] for key in ("metadata", "spec")},
                ),
            ],
            "teams/red/app.yaml": [application("blue", repo, "blue")],
            "blue/map.yaml": [config_map("blue")],
            "plain/map.yaml": [config_map("top")],
            **chart(folder="chart", dependencies=needed),
            "overlay/kustomization.yaml": [{"resources": ["../base"]}],
            "base/kustomization.yaml": [
                {
                    "resources": ["https://files.example/crds.yaml"],
                    "helmCharts": [{"name": "c", "repo": "oci://c.example/charts"}],
                }
            ],
            "tests/data/app.yaml": [application("sample", repo, "absent")],
            "unnamed/map.yaml": [config_map("unnamed")],
            "network/main.tf": 'resource "terraform_data" "a" {}',
        },
    )
    done = project.run("init", repo.path, "--force", "--json")
    text = (project.folder / "gitsync.yaml").read_text()
    config = yaml.safe_load(text)
    grants = {"repositories": ["deploy"], "targets": ["east.example.com-6443"]}
    assert without_repository(config["stacks"]) == {
        "main": root(".", "argocd", exclude=["/mkdocs.yml", "/*/*"], grants=grants),
        "network": {"path": "network", "target": "tofu"},
        "tests/data": {"path": "tests/data", "target": "cluster", "mode": "observe"},
        "unnamed": {"path": "unnamed", "target": "cluster", "mode": "observe"},
    }
    assert config["targets"][grants["targets"][0]]["aliases"] == [east["server"]]
    assert config["repositories"]["infra"]["allowed_hosts"] == ["files.example"]
    own_host = charts.url.split("/")[2]
    assert config["chart_hosts"] == [own_host, "a.example", "b.example", "c.example"]
    assert list(done.json["failing"]) == ["main/plugin"] and "#   main/plugin: " in text
    assert done.json["unchecked"] == [f"main/{n}" for n in ("chart", "east", "remote", "shop")]
    assert not charts.requests and "dummy-password" not in text + done.out + done.err


def test_a_chart_s_values_files_are_a_choice(project, repo, tmp_path):
    need("helm")
    template = yaml.safe_dump(application("web", repo)) + "# {{ required `name` .Values.name }}"
    files = chart(templates={"web.yaml": template}, folder="envs")
    values = {f"envs/values-{name}.yaml": f"name: {name}" for name in ("dev", "prod")}
    commit(repo, {"plain/map.yaml": [config_map("top", a="b")], **files, **values})
    made = Imported(project, "argocd", repo.path, tmp_path / "out")
    assert made.stacks["envs"]["helm"] == {"values_files": ["values-dev.yaml"]}
    assert "values-dev.yaml, values-prod.yaml" in made.to_supply and not made.result["failing"]


def test_an_export_in_utf_16_is_found_beside_misshapen_documents(project, repo, tmp_path):
    exported = yaml.safe_dump(application("web", repo)).encode("utf-16")
    odd = [
        application("server", repo, destination={"server": "https://[x"}),
        application("nul", repo, source={"targetRevision": "a\0"}),
        application("address", repo, source={"repoURL": "https://[x"}),
        application("outside", repo, "../up"),
        application("odd", repo, "odd"),
        application("url", repo, "url"),
    ]
    repo.commit({"plain/map.yaml": json.dumps(config_map("top")), "argo/web.yaml": exported})
    assert list(Imported(project, "argocd", repo.path, tmp_path / "first").stacks) == ["argo"]
    wrong = chart(folder="url", dependencies=[{"repository": "https://[x"}])
    commit(repo, {"argo/odd.yaml": odd, **chart(folder="odd", dependencies=5), **wrong})
    failing = Imported(project, "argocd", repo.path, tmp_path / "out").result["failing"]
    assert failing.keys() >= {f"argo/{n}" for n in ("server", "address", "outside", "odd")}
    assert "argo/web" not in failing


@pytest.fixture
def live(project, cluster, namespace):
    """Puts documents into the cluster, which is the target `host`."""
    definitions = []

    def create(*documents):
        by_kind = {}
        for document in documents:
            document["metadata"]["namespace"] = namespace
            by_kind.setdefault(document["kind"], []).append(document)
        with ThreadPoolExecutor() as pool:  # The server holds a new kind's first write for 2 s.
            definitions.extend(pool.map(lambda some: put(cluster, *some), by_kind.values()))

    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
    project.configure(targets={"host": target})
    yield create
    for path in definitions:
        remove(cluster, path)


def test_applications_that_only_a_cluster_has_keep_their_sources_and_their_brakes(
    project, repo, live, namespace, charts
):
    hidden = {"auth": {"rootPassword": "dummy-1"}, "env": [{"name": "TOKEN", "value": "dummy-2"}]}
    typed = {"valuesObject": hidden | {"url": "db://me:dummy-3@db", "existingSecret": "db"}}
    helm = {"values": "a: 1\nb: x", "parameters": [{"name": "b", "value": "2"}]}
    remote = {"repoURL": charts.url, "chart": "web", "targetRevision": "1.0.0"}
    sources = [
        remote | {"helm": {"valueFiles": ["$git/values.yaml"]}},
        {"repoURL": str(repo.path), "ref": "git"},
    ]
    private = {"repoURL": charts.url.replace("//", "//me:dummy-password@") + "/gone.git"}
    middle, leaf = application("middle", repo, "middle"), application("leaf", repo, "leaf")
    tracked = application("auto", repo)
    tracked["metadata"]["labels"] = {"app.kubernetes.io/instance": "umbrella"}
    live(
        tracked,
        application("umbrella", repo, sources=[remote]),
        application("typed", repo, "chart", source={"helm": typed, "targetRevision": "v1"}),
        application("chart", repo, "chart", source={"helm": helm}),
        application("remote", repo, sources=sources),
        application("manual", repo, policy=None),
        application("gentle", repo, policy={"automated": {}}),
        application("windowed", repo, project="night"),
        theirs("AppProject", "night", syncWindows=[{"kind": "deny"}]),
        application("some", repo, source={"directory": {"include": "a.yaml"}}),
        application("pinned", repo, source={"targetRevision": "0" * 40}),
        application("private", repo, source=private),
        application("plugin", repo, source={"plugin": {}}),
        application("unknown", repo, sourceHydrator={"a": "b"}),
        *(application("parent", repo, "children"), middle, leaf),
    )
    commit(
        repo,
        {
            **chart(folder="chart"),
            "values.yaml": "c: from-git",
            "plain/map.yaml": [config_map("top", a="b")],
            "plain/below/map.yaml": [config_map("below")],
            "children/middle.yaml": [middle],
            "middle/leaf.yaml": [leaf],
            "leaf/map.yaml": [config_map("leaf", c="d")],
        },
    )
    repo.git("tag", "v1")
    made = Imported(project, "argocd", "host", repo.path)
    assert made.where("stacks_from", "argocd") == {"parent"}
    assert not made.stacks.keys() & {"middle", "leaf", "plugin", "unknown"}
    assert made.where("approval", "manual") == {"manual", "windowed"}
    assert made.where("prune", False) == {"manual", "gentle"}
    assert made.where("drift", "report") == {"manual", "gentle", "windowed"}
    assert made.where("mode", "observe") == {
        "typed",
        "some",
        "pinned",
        "private",
        "parent",
        "umbrella",
    }
    assert made.lost >= {
        *(("plugin", None), ("unknown", None), ("night", "spec.syncWindows")),
        ("some", "spec.source.directory.include"),
    }
    assert made.stacks["typed"]["tag"] == "v1" and "dummy-" not in made.text
    assert made.stacks["typed"]["helm"]["values"]["existingSecret"] == "db"
    repo.commit()
    assert made.data("auto", "chart", "remote", "parent") == {
        "top": {"a": "b"},
        "leaf": {"c": "d"},
        "chart-web": {"version": "1.0.0", "a": "1", "b": "2"},
        "remote-web": {"version": "1.0.0", "c": "from-git"},
    }


def test_kustomizations_that_only_a_cluster_has_keep_their_options_and_their_brakes(
    project, repo, live, cluster, namespace, charts, tmp_path
):
    def of_git(name, path="plain/built", **spec):
        return kustomization(name, path, "git", **spec)

    git = partial(theirs, "GitRepository", url=str(repo.path), ref={"branch": "main"})
    own, apps, source = of_git("own", "cluster"), of_git("apps", "apps"), git("git")
    live(
        *(source, own, apps, git("signed", verify={"mode": "HEAD"}), release("loose")),
        of_git(
            *("plain", "./plain"),
            postBuild={"substitute": {"REGION": "eu"}},
            commonMetadata={"labels": {"team": "shop"}},
            prune=False,
            timeout="1m30s",
            interval="1m0s",
            force=False,
        ),
        of_git("tenant", "tenant", serviceAccountName="deployer", dependsOn=[{"name": "apps"}]),
        of_git("stopped", suspend=True),
        of_git("moved", targetNamespace="elsewhere"),
        of_git("retagged", images=[{"name": "a", "newTag": "2"}]),
        of_git("orphan", dependsOn=[{"name": "bucket"}]),
        kustomization("signed", "plain/built", "signed"),
        kustomization("bucket", ".", "b", "Bucket"),
    )
    commit(
        repo,
        {
            ".sourceignore": "draft.yaml\n",
            "cluster/all.yaml": [source, own, apps],
            "apps/all.yaml": [
                theirs("HelmRepository", "charts", "shop", url=charts.url),
                release("web"),
            ],
            "plain/map.yaml": [config_map("plain", namespace, region="${REGION}")],
            "plain/draft.yaml": [config_map("draft", namespace)],
            "tenant/map.yaml": [config_map("tenant", namespace)],
            "plain/built/kustomization.yaml": [{"resources": ["map.yaml"]}],
            "plain/built/map.yaml": [config_map("built", namespace, region="${REGION}")],
        },
    )
    made = Imported(project, "flux", "host", tmp_path / "out")
    assert made.stacks.keys() - made.where("mode", "observe") == {"plain", "tenant"}
    assert made.where("mode", "observe") == {
        *("own", "stopped", "moved", "retagged", "signed", "orphan")
    }
    assert made.where("prune", False) == made.where("timeout", "1m30s") == {"plain"}
    assert made.stacks["tenant"]["depends_on"] == ["own"]
    account = made.config["targets"][made.stacks["tenant"]["target"]]["impersonate"]
    assert account == f"system:serviceaccount:{namespace}:deployer"
    assert made.lost >= {
        *(("loose", None), ("bucket", None), ("signed", "spec.verify"), ("retagged", "spec.images"))
    }
    assert made.data("own") == {"web-web": {"version": "1.0.0"}}
    project.run("sync", "plain", "-c", made.file)
    maps = cluster.get(f"/api/v1/namespaces/{namespace}/configmaps?labelSelector=team=shop")
    assert {item["metadata"]["name"]: item["data"] for item in maps["items"]} == {
        "plain": {"region": "eu"},
        "built": {"region": "eu"},
    }


@pytest.mark.parametrize("tool", ["argocd", "flux"])
def test_the_stacks_of_a_former_import_become_children_with_nothing_recreated(
    project, repo, cluster, namespace, charts, tool
):
    """The steps are those of CHANGELOG.md."""
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}}
    drawn = json.dumps(secret | {"stringData": {"password": "{{ randAlphaNum 20 }}"}})
    files = {f"plain/{n}.yaml": [config_map(n, namespace, a="b")] for n in ("kept", "dropped")}
    frozen = {"web": {"path": "plain", "namespace": namespace, "render": "documents"}}
    if tool == "argocd":
        destination = {"server": "https://kubernetes.default.svc", "namespace": namespace}
        files |= chart(templates={"secret.yaml": drawn}, folder="chart")
        files["prod/all.yaml"] = [
            application("web", repo, destination=destination),
            application("db", repo, "chart", destination=destination),
        ]
        helm = {"release": "db", "hooks": "argocd"}
        frozen["db"] = {"path": "chart", "namespace": namespace, "render": "helm", "helm": helm}
    else:
        charts.publish("web", "1.1.0", chart("web", "1.1.0", templates={"secret.yaml": drawn}))
        files["prod/all.yaml"] = [kustomization("web", "plain")]
        files["plain/db.yaml"] = [
            theirs("HelmRepository", "charts", namespace, url=charts.url),
            release("db") | {"metadata": {"name": "db", "namespace": namespace}},
        ]
        frozen["web"]["flux_helm_releases"] = "render"
    commit(repo, files)
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
    project.configure(targets={"cluster": target}, stacks=frozen, chart_hosts=[charts.host])
    project.run("sync")
    home = f"/api/v1/namespaces/{namespace}"

    def live():
        objects = (cluster.get(f"{home}/{path}") for path in ("configmaps/kept", "secrets/db"))
        return [(found["metadata"]["uid"], found["data"]) for found in objects]

    before = live()
    stacks = without_repository(Imported(project, tool, repo.path, project.folder / "new").stacks)
    project.configure(stacks=stacks)
    planned = project.run("plan", "--json").stacks.values()
    assert [change["action"] for stack in planned for change in stack["changes"]] == ["move"] * 3
    del stacks["prod"]["mode"]
    project.configure(stacks=stacks)
    project.run("sync")
    assert project.run("status", "--json").stacks.keys() == {"prod", "prod/db", "prod/web"}
    assert live() == before
    repo.commit({"plain/dropped.yaml": None})
    project.run("sync")
    assert not cluster.get(f"{home}/configmaps/dropped")
