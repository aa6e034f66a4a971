"""`gitsync plan` where the agent's state is not: with none at all, or by sending it a folder."""

import base64
import gzip
import io
import json
import os
import subprocess
import tarfile

import pytest

from gitsync.model import limits
from gitsync.model.errors import UsageError
from gitsync.model.trees import merged
from gitsync.source.upload import Upload, packed
from tests.support.charts import chart
from tests.support.children import URL, application, argo, config_map, documents, with_root
from tests.support.git_servers import GitHttp
from tests.support.opentofu import tofu_target
from tests.support.other_tools import apply_as, collection, read_only_kubeconfig
from tests.support.project import Project, file_manifest
from tests.support.repository import Repository
from tests.support.sops import AgeKey

HOOK = merged(config_map("hook"), {"metadata": {"annotations": {"gitsync/hook": "before"}}})
READS_PIN = '${gitsync: resources["Secret/pin"].data.pin}'


def elsewhere(project, name="ci", **settings):
    """The same gitsync.yaml, in a folder that has no state."""
    (project.folder / name).mkdir()
    other = Project(project.folder / name, project.repo, project.processes)
    other.configure(**project.settings | settings)
    return other


def changes(result):
    return {
        name: [(change["action"], change["name"]) for change in stack["changes"]]
        for name, stack in result.stacks.items()
    }


def maps(**files):
    return {f"apps/{path.replace('_', '/')}.yaml": documents(*of) for path, of in files.items()}


@pytest.fixture
def deployed(kube, repo, namespace):
    """Three stacks, named after the namespace, that an agent has applied."""
    kube.configure(stacks={namespace: kube.settings["stacks"]["apps"]})
    web = [config_map("a", n="1"), config_map("b"), config_map("c"), config_map("d"), HOOK]
    repo.commit(maps(web_all=web, old_all=[config_map("old")], to_all=[config_map("e")]))
    kube.run("sync")
    return kube


def test_a_plan_with_no_state_is_the_agents_own(deployed, repo, cluster, namespace, request):
    target = {"type": "kubernetes", "kubeconfig": read_only_kubeconfig(cluster, request)}
    ci, reader = elsewhere(deployed), elsewhere(deployed, "reader", targets={"cluster": target})
    copy = {"metadata": {"name": "copy"}}
    marks = cluster.get(f"{deployed.maps}/a")["metadata"]
    copy["metadata"] |= {key: marks[key] for key in ("labels", "annotations")}
    cluster.api("POST", deployed.maps, copy, manager="some-controller")
    assert {s["message"] for s in ci.run("plan", "--json", "--exit-code").stacks.values()} == {
        "in sync"
    }

    web = [config_map("a", n="2"), config_map("d"), config_map("new"), HOOK]
    repo.commit(maps(web_all=web, to_all=[config_map("e"), config_map("c")]) | {"apps/old": None})
    planned, own = ci.run("plan", "--json"), deployed.run("plan", "--json")
    assert changes(planned) == changes(own) == changes(reader.run("plan", "--json"))
    assert changes(planned) == {
        f"{namespace}/old": [("delete", "old")],
        f"{namespace}/to": [("move", "c")],
        f"{namespace}/web": [("run", "hook"), ("update", "a"), ("create", "new"), ("delete", "b")],
    }
    old = planned.stacks[f"{namespace}/old"]
    assert (old["state"], old["digest"], old["notes"]) == ("held", None, [])
    assert "take-over" not in planned.out and "None" not in old["message"]
    assert "gitsync sync --take-over" in ci.run("sync", code=3).out
    assert cluster.get(f"{deployed.maps}/b")


def test_a_plan_with_no_state_shows_a_folders_changed_hook(deployed, repo, namespace):
    web = [config_map("a", n="1"), config_map("b"), config_map("c"), config_map("d")]
    repo.write(maps(web_all=[*web, HOOK | {"data": {"n": "2"}}]))
    planned = changes(elsewhere(deployed).run("plan", "--json", "--dir", repo.path))
    assert planned == {f"{namespace}/{n}": [] for n in ("old", "to")} | {
        f"{namespace}/web": [("run", "hook")]
    }


def test_a_plan_with_no_state_says_what_it_may_not_list(deployed, cluster, namespace):
    rbac = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}"
    rules = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]
    cluster.api("POST", f"{rbac}/roles", {"metadata": {"name": "maps"}, "rules": rules})
    binding = {"metadata": {"name": "maps"}, "roleRef": {"kind": "Role", "name": "maps"}}
    subjects = [{"kind": "User", "name": "tenant"}]
    cluster.api("POST", f"{rbac}/rolebindings", binding | {"subjects": subjects})
    deployed.repo.commit({"apps/old": None})
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig("tenant"))}
    planned = elsewhere(deployed, targets={"cluster": target}).run(
        "plan", "--json", f"{namespace}/old"
    )
    assert changes(planned) == {f"{namespace}/old": [("delete", "old")]}
    assert "may be missing: its user cannot list" in planned.stacks[f"{namespace}/old"]["notes"][1]


def test_another_agents_stack_of_the_same_name_is_not_taken_as_ours(deployed, cluster, namespace):
    stack = deployed.settings["stacks"][namespace] | {"namespace": cluster.new_namespace()}
    planned = changes(elsewhere(deployed, stacks={namespace: stack}).run("plan", "--json"))
    assert {action for some in planned.values() for action, _ in some} == {"create", "run"}


def test_the_followed_branch_says_which_agent_a_plan_with_no_state_is_for(
    deployed, repo, namespace
):
    settings = {"stacks": {namespace: deployed.settings["stacks"][namespace] | {"path": "our/*"}}}
    repo.commit({"our/web/all.yaml": documents(config_map("ours"))})
    ci = elsewhere(deployed, **settings)
    guessed = ci.run("plan", "--json").stacks[f"{namespace}/web"]
    assert "may be the plan of another agent" in guessed["notes"][-1]

    elsewhere(deployed, "second", **settings).run("sync")
    repo.write({"our/web/more.yaml": documents(config_map("b"), config_map("c"))})
    planned = ci.run("plan", "--json", "--dir", repo.path)
    assert list(planned.stacks) == [f"{namespace}/web"]
    assert "delete" not in {action for action, _ in changes(planned)[f"{namespace}/web"]}
    assert "may be the plan of another agent" not in planned.out


def shown_fields(stack):
    return [(field["path"], field["before"]) for c in stack["changes"] for field in c["fields"]]


def test_a_secret_that_a_change_removes_is_hidden_with_no_state(kube, repo, tmp_path):
    key = AgeKey(tmp_path / "age.key")
    kube.settings["stacks"]["apps"]["sops"] = key.settings
    kube.configure()
    sealed = key.encrypt(documents(config_map("a", door="4711", n="1")), only="^door$")
    repo.commit({"apps/web/a.yaml": sealed})
    kube.run("sync")
    repo.write({"apps/web/a.yaml": documents(config_map("a", n="2"))})
    planned = elsewhere(kube).run("plan", "--json", "--dir", repo.path).stacks["apps/web"]
    assert sorted(shown_fields(planned)) == [("data.door", "(secret)"), ("data.n", "1")]


def test_a_secret_that_a_merged_commit_removed_is_hidden_with_no_state(kube, repo, tmp_path):
    key, stack = AgeKey(tmp_path / "age.key"), dict(kube.settings["stacks"]["apps"])
    kube.settings["stacks"]["apps"]["sops"] = key.settings
    kube.configure()
    labelled = merged(config_map("a", door="4711"), {"metadata": {"labels": {"tier": "old"}}})
    repo.commit({"apps/web/a.yaml": key.encrypt(documents(labelled), only="^door$")})
    kube.run("sync")
    repo.commit({"apps/web/a.yaml": documents(config_map("a", door="open"))})
    planned = elsewhere(kube, stacks={"apps": stack}).run("plan", "--json")
    assert sorted(shown_fields(planned.stacks["apps/web"])) == [
        ("data.door", "(secret)"),
        ("metadata.labels.tier", "old"),
    ]
    assert "an earlier commit may have kept them secret" in planned.out


@pytest.mark.parametrize("mode", ["observe", "apply"])
def test_a_secret_that_only_another_tool_has_seen_is_hidden(
    kube, repo, cluster, namespace, tmp_path, mode
):
    apply_as("kustomize-controller", cluster, namespace, config_map("a", door="4711"))
    repo.commit({"apps/web/a.yaml": documents(config_map("a", door="open"))})
    kube.settings["stacks"]["apps"] |= {"sops": AgeKey(tmp_path / "age.key").settings, "mode": mode}
    kube.configure()
    for command in ("plan", "sync"):
        assert "4711" not in kube.run(command, "--json", code=None).out
    assert "4711" not in kube.run("history", "--json", "apps/web").out


def test_an_observing_stack_remembers_that_it_had_secrets(kube, repo, cluster, namespace):
    pin = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "pin"}}
    pin |= {"stringData": {"pin": "4711"}}
    for body in (pin, config_map("a", door="NDcxMQ==")):
        apply_as("kustomize-controller", cluster, namespace, body)
    kube.settings["stacks"]["apps"]["mode"] = "observe"
    kube.configure()
    repo.commit({"apps/web/a.yaml": documents(pin, config_map("a", door=READS_PIN))})
    kube.run("sync")
    other_pin = pin | {"stringData": {"pin": "0815"}}
    repo.write({"apps/web/a.yaml": documents(other_pin, config_map("a", door=READS_PIN))})
    previewed = changes(kube.run("plan", "--json", "--dir", repo.path))
    assert previewed == {"apps/web": [("update", "pin"), ("update", "a")]}
    repo.commit({"apps/web/a.yaml": documents(config_map("a", door="open"))})
    planned = kube.run("plan", "--json").stacks["apps/web"]
    assert shown_fields(planned) == [("data.door", "(secret)")]


def test_a_host_files_former_secret_is_hidden_with_no_state(project, repo, tmp_path):
    key = AgeKey(tmp_path / "age.key")
    project.settings["stacks"]["apps"]["sops"] = key.settings
    project.configure()
    repo.commit({"apps/web/a.yaml": key.encrypt(file_manifest("a", "4711"), only="^content$")})
    project.run("sync")
    (project.host / "a").chmod(0o644)  # A private file is never shown.
    repo.write({"apps/web/a.yaml": file_manifest("a", "open")})
    ci = elsewhere(project, targets={"host": {"type": "files", "root": str(project.host)}})
    planned = ci.run("plan", "--json", "--dir", repo.path).stacks["apps/web"]
    assert shown_fields(planned) == [("spec.content", "(secret)")]


def test_a_secret_that_a_change_removes_is_hidden_while_observing(
    kube, repo, cluster, namespace, tmp_path
):
    key = AgeKey(tmp_path / "age.key")
    kube.settings["stacks"]["apps"] |= {"sops": key.settings, "mode": "observe"}
    kube.configure()
    body = config_map("a", door="4711")
    apply_as("kustomize-controller", cluster, namespace, body)
    repo.commit({"apps/web/a.yaml": key.encrypt(documents(body), only="^door$")})
    repo.write({"apps/web/a.yaml": documents(config_map("a", door="open"))})
    planned = kube.run("plan", "--json", "--dir", repo.path).stacks["apps/web"]
    assert shown_fields(planned) == [("data.door", "(secret)")]

    kube.start()
    kube.wait_for("apps/web", state="synced")
    repo.commit()
    for command in ("sync", "plan"):
        merged_in = kube.run(command, "--json", code=None).stacks["apps/web"]
        assert shown_fields(merged_in) == [("data.door", "(secret)")]


def test_an_agent_runs_an_uploaded_module_only_if_it_plans_pull_requests(project, repo):
    repo.commit({"README": ""})
    targets = {
        "no": tofu_target(project.folder),
        "yes": tofu_target(project.folder, plan_pull_requests=True),
    }
    project.configure(
        targets=targets, stacks={n: {"path": n, "target": n, "mode": "observe"} for n in targets}
    )
    project.start()
    repo.write({f"{name}/main.tf": 'resource "terraform_data" "b" {}' for name in targets})
    planned = project.run("plan", "--json", "--dir", repo.path, code=None).stacks
    assert "plan_pull_requests" in json.dumps(planned["no"]) and "terraform_data" not in json.dumps(
        planned["no"]
    )
    assert [change["name"] for change in planned["yes"]["changes"]] == ["b"]


def test_a_plan_with_no_state_says_that_a_host_cannot_list_deletions(project, repo):
    repo.commit({f"apps/web/{name}.yaml": file_manifest(name) for name in "abc"})
    project.run("sync")
    repo.write({"apps/web/a.yaml": file_manifest("a", "y\n"), "apps/web/b.yaml": None})
    ci = elsewhere(project, targets={"host": {"type": "files", "root": str(project.host)}})
    planned = ci.run("plan", "--json", "--dir", repo.path)
    assert changes(planned) == {"apps/web": [("update", "a"), ("delete", "b")]}
    assert planned.stacks["apps/web"]["notes"] == [
        "with no state here, deletions on the target host may be missing: "
        "it cannot list what an agent owns",
    ]
    assert "take-over" not in planned.out


POLICY = {
    "apiVersion": "gitsync/v1",
    "kind": "Policy",
    "metadata": {"name": "no-secrets"},
    "spec": {"require": "resource.metadata.name != 'secret'", "message": "not that one"},
}


def test_an_agent_plans_a_folder_that_it_is_sent_by_the_rules_of_its_branch(project, repo):
    files = {f"apps/web/{name}.yaml": file_manifest(name) for name in "abc"}
    repo.commit(files | {"policies/a.json": json.dumps(POLICY), ".gitignore": "ignored.yaml"})
    project.settings["stacks"]["apps"]["policies"] = ["policies"]
    project.configure()
    project.start()
    project.wait_for("apps/web", state="synced")
    repo.write({"apps/web/b.yaml": None, "apps/new/n.yaml": file_manifest("n")})
    repo.write({"apps/web/ignored.yaml": "not: [yaml"})
    token = (project.folder / ".gitsync" / "token").read_text().strip()
    remotely = ("plan", "--json", "--dir", repo.path, "--server", project.url, "-c", "absent.yaml")
    planned = project.run(*remotely, env=os.environ | {"GITSYNC_TOKEN": token})
    assert changes(planned) == {"apps/new": [("create", "n")], "apps/web": [("delete", "b")]}
    assert planned.stacks["apps/web"]["digest"] and (project.host / "b").exists()
    assert list(project.run("status", "--json").stacks) == ["apps/web"]

    repo.write({"apps/web/s.yaml": file_manifest("secret"), "policies/a.json": "# None."})
    assert "not that one" in project.run("plan", "--dir", repo.path, code=1).out

    (project.folder / "private.yaml").write_text(file_manifest("private"))
    (repo.path / "apps/new/link.yaml").symlink_to(project.folder / "private.yaml")
    assert "leaves the repository" in project.run("plan", "--dir", repo.path, code=1).out
    garbage = {"archive": base64.b64encode(b"not an archive").decode()}
    assert project.http("POST", "/api/v1/plan", json=garbage).status_code == 400


def test_a_limited_token_cannot_read_other_objects_by_sending_files(kube, repo, cluster, namespace):
    def reading(name):
        found = f'(lookup "v1" "ConfigMap" "{namespace}" "{name}")'
        text = f"{{{{ {found}.data | toJson | upper | quote }}}}"
        template = documents(config_map("reader", read="TEXT")).replace('"TEXT"', "TEXT")
        return chart(templates={"map.yaml": template.replace("TEXT", text)}, folder="apps/chart")

    def plan(stack, token="dummy-team", code=0):
        argv = ("plan", stack, "--json", "--dir", repo.path, "--server", kube.url)
        return kube.run(*argv, env=os.environ | {"GITSYNC_TOKEN": token}, code=code)

    for name in ("shared", "private"):
        body = config_map(name, word=f"{name}-word")
        cluster.api("POST", collection(body, namespace), body)
    team = {"token": "dummy-team", "role": "operator", "stacks": ["apps/web", "apps/chart"]}
    everything = {"name": "all", "token": "dummy-all", "role": "operator"}
    kube.configure(tokens=[team | {"name": "team"}, everything])
    others = maps(web_all=[config_map("a", n="1")], other_all=[config_map("b", word="other-word")])
    repo.commit(others | reading("shared"))
    kube.start()
    for name in ("web", "chart", "other"):
        kube.wait_for(f"apps/{name}", state="synced")

    repo.write(maps(web_all=[config_map("a", n="2"), config_map("new")]))
    repo.write({"apps/chart/templates/more.yaml": documents(config_map("more"))})
    assert changes(plan("apps/*")) == {
        "apps/chart": [("create", "more")],
        "apps/web": [("update", "a"), ("create", "new")],
    }

    for name in ("private", "b"):
        repo.write(maps(web_all=[config_map(name, word="x")], other_all=[config_map("c")]))
        said = plan("apps/web", code=1).out
        assert "exists outside this token's stacks" in said and "-word" not in said

    repo.write(maps(web_all=[config_map("a", n='${gitsync: outputs["apps/other"].word}')]))
    assert "reads outputs outside" in plan("apps/web", code=1).out

    repo.write(reading("private"))
    said = plan("apps/chart", code=1).out
    assert "private, which is outside this token's stacks" in said and "PRIVATE" not in said
    assert "PRIVATE-WORD" in plan("apps/chart", token="dummy-all").out


def test_a_limited_token_cannot_read_other_files_or_charts(kube, repo, namespace, tmp_path, serve):
    def plan(stack, code=0):
        argv = ("plan", stack, "--json", "--dir", repo.path, "--server", kube.url)
        return kube.run(*argv, env=os.environ | {"GITSYNC_TOKEN": "dummy-team"}, code=code)

    def based_on(name, folder="base", stack="web"):
        url = f"{site.url}/{name}/.git//{folder}"
        return {f"{stack}/kustomization.yaml": f"resources: [{url}]"}

    def child(name, **source):
        return {f"root/{name}.yaml": documents(application(name, namespace, source))}

    def pinned(name, path, *value_files):
        helm = {"helm": {"valueFiles": value_files}} if value_files else {}
        return child(name, path=path, targetRevision=commit, **helm)

    def of_chart(stack, name, version="1.0.0"):
        return child(stack, repoURL=charts.url, chart=name, targetRevision=version, path=None)

    def generated(name):
        files = {"repoURL": URL, "revision": commit, "files": [{"path": "ledger/*.yaml"}]}
        made = application(name, namespace, {"path": "empty"})
        template = {"metadata": {"name": name}, "spec": made["spec"]}
        spec = {"generators": [{"git": files}], "template": template}
        return {"root/set.yaml": documents(argo("ApplicationSet", "set", spec))}

    charts = serve(login="reader:dummy-password")
    for name, version in (("shared", "1.0.0"), ("shared", "1.1.0"), ("private", "1.0.0")):
        charts.publish(name, version, chart(name, version) | {"values.yaml": f"a: {name}-word"})
    for name in ("shared", "private"):
        files = {f"{folder}/kustomization.yaml": "resources: [a.yaml]" for folder in ("base", "b")}
        files["base/a.yaml"] = documents(config_map(name, word=f"{name}-word"))
        files["b/a.yaml"] = documents(config_map("b", word="b-word"))
        Repository(tmp_path / name).commit(files)
    team = {"name": "team", "token": "dummy-team", "role": "operator", "stacks": ["prod/web*"]}
    login = {charts.host: {"username": "reader", "password": "dummy-password"}}
    with GitHttp(tmp_path, "dummy-git-token") as site:
        kube.settings["repositories"]["infra"] |= {"url": f"{site.url}/repo/.git"}
        kube.settings["repositories"]["infra"] |= {"token": "dummy-git-token"}
        with_root(kube, "argocd").configure(tokens=[team], chart_hosts=login)
        children = documents(*(application(name, namespace) for name in ("web", "ledger")))
        files = based_on("shared") | {"root/all.yaml": children} | of_chart("web-chart", "shared")
        files |= chart(folder="echo") | {"echo/own.yaml": "a: b", "empty/README": ""}
        for name in ("ledger", "unused"):
            files[f"{name}/a.yaml"] = documents(config_map(name, word=f"{name}-word"))
        commit = repo.commit(files)
        repo.commit(generated("made"))
        kube.start()
        for name in ("web", "web-chart"):
            kube.wait_for(f"prod/{name}", state="synced")

        repo.write(pinned("web-2", "unused") | pinned("web-3", "echo", "own.yaml"))
        repo.write({path: f"{text}\nnameSuffix: -b" for path, text in based_on("shared").items()})
        repo.write(of_chart("web-chart", "shared", "1.1.0"))
        assert changes(plan("prod/*")) == {
            "prod/web": [("create", "shared-b"), ("delete", "shared")],
            "prod/web-2": [("create", "unused")],
            "prod/web-3": [("create", "web-3-web")],
            "prod/web-chart": [("update", "web-chart-shared")],
        }
        repo.write(based_on("private") | of_chart("web-chart", "private"))
        repo.write(pinned("web-2", "ledger") | pinned("web-3", "echo", "../ledger/a.yaml"))
        repo.write(child("web-4") | based_on("shared", "b", "web-4"))
        repo.write({"ledger/b.yaml": documents(application("web-5", namespace, {"path": "echo"}))})
        said = plan("prod/*", code=1)
        causes = {
            "web": "no login was sent",
            "web-chart": "no login was sent",
            "web-2": "reads ledger from infra, outside",
            "web-3": "reads files of infra that are outside",
            "web-4": "shared/.git that are outside",
            "web-5": "the stack that would declare it is outside",
        }
        messages = {name: said.stacks[f"prod/{name}"]["message"] for name in causes}
        assert {n: text for n, text in messages.items() if causes[n] not in text} == {}
        assert "-word" not in said.out

        repo.write(generated("web-{{data.word}}"))
        said = plan("prod/*", code=1)
        assert "its generator reads what was not uploaded" in said.out and "-word" not in said.out


def test_an_upload_has_the_ids_that_git_gives_its_files(repo):
    repo.commit({"a/b.yaml": "b", "a.b": "x", "a-b/deep/ü" + "n" * 120: "", "run": "#!/bin/sh"})
    (repo.path / "run").chmod(0o755)
    (repo.path / "link").symlink_to("a/b.yaml")
    repo.commit()
    tree = subprocess.check_output(["git", "rev-parse", "HEAD^{tree}"], cwd=repo.path, text=True)
    snapshot = Upload(packed(repo.path)).snapshot
    assert (snapshot.find("").id, snapshot.read("link")) == (tree.strip(), b"b")


def archive_of(*names, size=0, type=tarfile.REGTYPE):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size, member.type = size, type
            archive.addfile(member, io.BytesIO(bytes(size)))
    return gzip.compress(buffer.getvalue())


@pytest.mark.parametrize(
    ("archive", "cause"),
    [
        (archive_of("../a"), "not a path in a repository"),
        (archive_of("/etc/a"), "not a path in a repository"),
        (archive_of("a", "a/b"), "two entries"),
        (archive_of("a", type=tarfile.LNKTYPE), "neither a file nor a link"),
        (archive_of("a/" * 100 + "a"), "over 100 folders deep"),
        (archive_of("a/b/c", "d/e/f"), "over 5 files and folders"),
        (archive_of("a", size=2 * limits.MIB), "over 1 MiB"),
        (archive_of("a", "b")[:-10], "cut short"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_faulty_or_large_upload_is_refused(monkeypatch, archive, cause):
    monkeypatch.setattr(limits, "UPLOAD_FILES", 5)
    monkeypatch.setattr(limits, "UPLOAD_BYTES", limits.MIB)
    with pytest.raises(UsageError, match=cause):
        Upload(archive)
