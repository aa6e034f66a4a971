"""Each message that docs/errors.md quotes is provoked, and must be printed as it is quoted."""

import json
import os
import re
import shutil
from pathlib import Path

import pytest

from gitsync.system.state_folder import StateFolder
from tests.support.git_servers import GitHttp
from tests.support.project import file_manifest

PAGE = (Path(__file__).parent.parent / "docs/errors.md").read_text()
NOBODY = "127.0.0.1:1"  # Nothing listens there.


def assert_printed(heading, results):
    """The first column of that section's table has the messages. `…` stands for any text."""
    printed = "".join(result.out + result.err for result in results)
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    messages = re.findall(r"^\| `(.+?)` \|", section, re.M)
    assert messages
    for message in messages:
        assert re.search(".*".join(map(re.escape, message.split("…"))), printed), (message, printed)


def document(version, kind, name, namespace=None, **fields):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    return json.dumps({"apiVersion": version, "kind": kind, "metadata": metadata, **fields})


def test_every_section_with_messages_is_tested():
    sections = [section for section in PAGE.split("\n## ") if "\n| `" in section]
    headings = [section.partition("\n")[0] for section in sections]
    assert headings == ["Settings and git", "Rendering", "Kubernetes", "Held and waiting stacks"]


@pytest.fixture
def git_server(repo):
    with GitHttp(repo.path.parent, token="right-token") as server:
        yield server


def test_settings_and_git(project, repo, git_server, monkeypatch):
    monkeypatch.delenv("GIT_TOKEN", raising=False)
    monkeypatch.delenv("GITSYNC_TOKEN", raising=False)
    repo.commit({"apps/web/a.json": file_manifest("a")})
    url = str(repo.path)

    private = f"{git_server.url}/{repo.path.name}"
    repositories = {
        "path": {"url": url},
        "branch": {"url": url, "branch": "master"},
        "down": {"url": f"http://{NOBODY}/infra.git"},
        "unset": {"url": private, "token": {"env": "GIT_TOKEN"}},
        "refused": {"url": private, "token": "dummy-token"},
    }

    results = [
        project.run("state", "backup", "backup", code=1),
        project.run("plan", "-c", "missing.yaml", code=2),
        project.run("status", "--server", f"http://{NOBODY}", code=2),
    ]
    project.configure(
        repositories={"infra": {"url": url, "token": "${GIT_TOKEN}"}},
        stacks={"apps": {"path": "apps/*", "namspace": "web"}, "mode": "observe"},
    )
    results.append(project.run("plan", code=2))
    stacks = {name: {"repository": name, "path": "apps/web/a.json"} for name in repositories}
    taken = git_server.url.removeprefix("http://")
    project.configure(repositories=repositories, stacks=stacks, listen=taken)
    results.append(plan := project.run("plan", code=1))
    assert "That is a file." in plan.out and "cannot fetch: " not in plan.out
    results.append(project.run("run", code=1))
    with StateFolder(project.folder / ".gitsync").held():
        results.append(project.run("run", code=1))
    assert "with --token-env" in project.run("init", private, "--force", code=1).err
    imported = project.run("import", "--from", "flux", private, "--force", code=1)
    assert "Clone it yourself" in imported.err
    monkeypatch.setenv("GIT_TOKEN", "right-token")
    assert "`forge.type`" in project.run("init", private, "--force", "--token-env", "GIT_TOKEN").out
    assert_printed("Settings and git", results)


def test_rendering(project, repo):
    release = {"chart": "web", "repository": f"https://{NOBODY}", "version": "1.x"}
    project.settings["stacks"]["apps"]["substitute"] = {"REGION": "eu"}
    project.configure()
    repo.commit(
        {
            "apps/values/values.yaml": "replicas: 2",
            "apps/syntax/a.yaml": "a: [",
            "apps/latin/a.yaml": "a: grün".encode("latin-1"),
            "apps/docs/README.md": "About",
            "apps/nested/base/kustomization.yaml": "resources: []",
            "apps/misnamed/chart.yml": "apiVersion: v2",
            "apps/chart/a.json": document("gitsync/v1", "HelmRelease", "web", spec=release),
            "apps/one/a.json": file_manifest("a"),
            "apps/two/a.json": file_manifest("a"),
            "apps/kind/a.json": document("v1", "ConfigMap", "a"),
            "apps/variable/a.json": file_manifest("b", "${ZONE}"),
            "apps/secret/a.json": json.dumps(
                json.loads(
                    file_manifest("c", "ENC[AES256_GCM,data:eA==,iv:eA==,tag:eA==,type:str]")
                )
                | {"sops": {"mac": "ENC[x]", "version": "3.9.0", "age": [{"recipient": "age1x"}]}}
            ),
            "apps/overlay/kustomization.yaml": "resources: [a.json]",
            "apps/overlay/a.json": file_manifest("d"),
        }
    )
    only_git = project.folder / "bin"
    only_git.mkdir()
    for program in ("git", "gitsync", "env"):
        (only_git / program).symlink_to(shutil.which(program))
    results = [project.run("sync", env={"PATH": str(only_git)}, code=1)]
    assert_printed("Rendering", results)
    assert "Rename the file to Chart.yaml." in results[0].out


def test_kubernetes(kube, repo, cluster, namespace):
    def sealed(value):
        return document("v1", "ConfigMap", "sealed", immutable=True, data={"a": value})

    repo.commit({"apps/immutable/a.json": sealed("1")})
    kube.run("sync")
    repo.commit(
        {
            "apps/immutable/a.json": sealed("2"),
            "apps/field/a.json": document("v1", "ConfigMap", "a", dta={}),
            "apps/number/a.json": document("v1", "ConfigMap", "b", data={"port": 8080}),
            "apps/wildcard/a.json": document("v1", "ConfigMap", "a", "$1"),
            "apps/kind/a.json": document("example.com/v1", "Widget", "a"),
            "apps/namespace/a.json": document("v1", "ConfigMap", "a", "absent"),
        }
    )
    results = [kube.run("sync", code=1)]
    assert "/b: .data.port: expected string, got 8080. Put the value in quotes." in results[0].out
    assert "$1 needs a wildcard" in results[0].out

    def plan(**target):
        kube.configure(targets={"cluster": {"type": "kubernetes", **target}})
        return kube.run("plan", "apps/immutable", code=1)

    kubeconfig = cluster.kubeconfig()
    results.append(plan(kubeconfig=str(kubeconfig), impersonate="nobody"))
    results.append(plan(kubeconfig=str(kubeconfig), namespaces=["other"]))
    results.append(plan(kubeconfig=str(kubeconfig), context="absent"))
    elsewhere = kube.folder / "elsewhere.yaml"
    elsewhere.write_text(re.sub(r"127\.0\.0\.1:\d+", NOBODY, kubeconfig.read_text()))
    results.append(plan(kubeconfig=str(elsewhere)))
    elsewhere.write_text(kubeconfig.read_text().replace('"token": "', '"token": "wrong-'))
    results.append(plan(kubeconfig=str(elsewhere)))
    kube.configure(targets={"cluster": {"type": "kubernetes"}})
    alone = {"PATH": os.environ["PATH"], "HOME": str(kube.folder)}
    results.append(kube.run("plan", "apps/immutable", env=alone, code=1))
    targets = {"cluster": kubeconfig, "refusing": elsewhere}
    kube.configure(
        targets={n: {"type": "kubernetes", "kubeconfig": str(k)} for n, k in targets.items()},
        stacks=kube.settings["stacks"]
        | {"taker": {"path": "taker", "target": "refusing", "namespace": namespace}},
    )
    repo.commit({"apps": None, "taker/a.json": sealed("1")})
    results.append(kube.run("sync", "apps/immutable", code=3))
    assert_printed("Kubernetes", results)


def test_held_and_waiting_stacks(project, repo):
    repo.commit(
        {f"apps/web/{name}.json": file_manifest(name) for name in "abc"}
        | {f"apps/api/{name}.json": file_manifest(name) for name in "de"}
        | {"apps/old/f.json": file_manifest("f")}
    )
    project.run("sync")
    repo.commit(dict.fromkeys(["apps/web/a.json", "apps/web/b.json", "apps/old/f.json"]))
    results = [project.run("sync", code=3), project.run("approve", "apps/web", "0" * 16, code=1)]
    repo.commit({"apps/api/d.json": None, "apps/broken/a.yaml": "a: ["})
    results.append(project.run("sync", code=1))
    project.configure(stacks={"web": {"path": "apps/web", "mode": "observe"}})
    project.run("sync", code=None)
    results.append(project.run("status"))
    shutil.rmtree(project.folder / ".gitsync")
    project.configure(stacks={"web": {"path": "apps/web"}})
    results.append(project.run("sync", code=3))
    project.run("sync", "--take-over")
    (project.folder / "other").mkdir()
    project.configure(targets={"host": {"type": "files", "root": "other"}})
    results.append(project.run("sync", code=3))
    assert_printed("Held and waiting stacks", results)
