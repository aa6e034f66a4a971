"""Moves between two targets that are one cluster, though gitsync cannot know that beforehand."""

import json
import shutil

import pytest

from tests.providers.kubernetes.harness import config_map
from tests.providers.kubernetes.test_rights import grant
from tests.support.kubernetes import Cluster
from tests.support.processes import until
from tests.support.relay import Relay


def declared(stack, name, **data):
    return {f"{stack}/{name}.json": json.dumps(config_map(name, **data))}


@pytest.fixture
def start(project, repo, namespace):
    """Starts the stacks `old`, which has `moved`, and `new`, each on a target of its own."""

    def start(files=None, settings=None, **kubeconfigs):
        targets = {n: {"type": "kubernetes", "kubeconfig": str(k)} for n, k in kubeconfigs.items()}
        stacks = {name: {"path": name, "target": name, "namespace": namespace} for name in targets}
        stacks["new"] |= settings or {}
        project.configure(targets=targets, stacks=stacks)
        if files:
            repo.commit(files)
        repo.commit(declared("old", "old") | declared("old", "moved") | declared("new", "new"))
        agent = project.start()
        project.wait_for("old", state="synced")
        return agent

    return start


def through(relay, cluster, path):
    text = cluster.kubeconfig("tenant").read_text()
    path.write_text(text.replace(f":{cluster.port}", f":{relay.port}"))
    return path


@pytest.fixture
def relay(cluster):
    with Relay(cluster.port) as relay:
        yield relay


@pytest.fixture
def tenant_at_another_url(cluster, namespace, relay, tmp_path):
    grant(cluster, namespace, "tenant", "configmaps")
    return through(relay, cluster, tmp_path / "relayed")


def chart(stack):
    return {f"{stack}/Chart.yaml": "apiVersion: v2\nname: shop\nversion: 1.0.0\n"}


def template(stack, name, **data):
    return {f"{stack}/templates/{name}.yaml": json.dumps(config_map(name, **data))}


MOVE = {"old/moved.json": None} | declared("new", "moved", a="2")


@pytest.mark.parametrize("by_url", ["old", "new"])
@pytest.mark.parametrize("is_taker_late", [True, False])
def test_a_target_that_is_known_only_by_its_url(
    project, repo, cluster, maps, start, tenant_at_another_url, by_url, is_taker_late
):
    start(**dict.fromkeys(("old", "new"), cluster.kubeconfig()) | {by_url: tenant_at_another_url})
    project.wait_for("new", state="synced")
    uid = cluster.get(f"{maps}/moved")["metadata"]["uid"]
    if is_taker_late:
        project.run("pause", "new", "--reason", "to be late")
    commit = repo.commit(MOVE)
    if is_taker_late:
        [note] = project.wait_for("old", state="synced", applied_revision=commit)["notes"]
        assert note.endswith("/moved: moving to the stack new")
        project.run("resume", "new")
    for name in ("new", "old"):
        project.wait_for(name, state="synced", applied_revision=commit)
    project.run("sync")
    live = cluster.get(f"{maps}/moved")
    assert (live["metadata"]["uid"], live["data"]) == (uid, {"a": "2"})
    assert live["metadata"]["annotations"]["gitsync/stack"] == "new"


def test_an_object_that_both_stacks_had_stays_when_its_last_writer_drops_it(
    project, repo, cluster, maps, start, tenant_at_another_url
):
    start(old=tenant_at_another_url, new=cluster.kubeconfig())
    uid = cluster.get(f"{maps}/moved")["metadata"]["uid"]
    project.run("pause", "old", "--reason", "to let the other write")
    project.wait_for("new", state="synced", applied_revision=repo.commit(declared("new", "moved")))
    project.run("pause", "new", "--reason", "to let the other write")
    project.run("resume", "old")
    project.run("sync", "old")
    assert cluster.get(f"{maps}/moved")["metadata"]["annotations"]["gitsync/stack"] == "old"
    project.wait_for("old", state="synced", applied_revision=repo.commit({"old/moved.json": None}))
    assert cluster.get(f"{maps}/moved")["metadata"]["uid"] == uid


def test_two_clusters_that_are_known_only_by_their_urls_delete_apart(
    project, repo, cluster, namespace, maps, start, processes
):
    second = Cluster(processes)
    second.api("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    for each in (cluster, second):
        grant(each, namespace, "tenant", "configmaps")
    start(
        declared("old", "stays"), old=cluster.kubeconfig("tenant"), new=second.kubeconfig("tenant")
    )
    project.wait_for("new", state="synced", applied_revision=repo.commit(declared("new", "moved")))
    project.run("pause", "new", "--reason", "to show that nothing waits for it")
    project.wait_for("old", state="synced", applied_revision=repo.commit({"old/moved.json": None}))
    assert [each.api("GET", f"{maps}/moved")[0] for each in (cluster, second)] == [404, 200]
    commit = repo.commit({"old/old.json": None} | declared("new", "old"))
    project.wait_for("old", state="synced", applied_revision=commit)
    assert cluster.get(f"{maps}/old") is None  # Though `new` has yet to apply its own.


def test_a_broken_stack_with_a_namesake_on_a_cluster_that_is_down_holds_nothing(
    project, repo, cluster, namespace, maps, start, processes, tmp_path
):
    second = Cluster(processes)
    second.api("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    grant(second, namespace, "tenant", "configmaps")
    with Relay(second.port) as relay:
        kubeconfig = through(relay, second, tmp_path / "new")
        start(declared("new", "moved"), old=cluster.kubeconfig(), new=kubeconfig)
        project.wait_for("new", state="synced")
    commit = repo.commit({"old/moved.json": None, "new/typo.yaml": "a: ["})
    project.wait_for("old", state="synced", applied_revision=commit)
    assert [each.api("GET", f"{maps}/moved")[0] for each in (cluster, second)] == [404, 200]


def test_a_new_target_whose_token_is_wrong_at_first(project, repo, cluster, maps, start, tmp_path):
    right = cluster.kubeconfig().read_text()
    (kubeconfig := tmp_path / "new").write_text(right.replace("agent-token", "mistyped"))
    start(old=cluster.kubeconfig(), new=kubeconfig)
    uid = cluster.get(f"{maps}/moved")["metadata"]["uid"]
    commit = repo.commit(MOVE)
    assert "the stack new has yet to apply" in project.wait_for("old", state="held")["message"]
    kubeconfig.write_text(right)
    for name in ("new", "old"):
        project.wait_for(name, state="synced", applied_revision=commit)
    live = cluster.get(f"{maps}/moved")
    assert (live["metadata"]["uid"], live["data"]) == (uid, {"a": "2"})


TYPO = {"new/a-typo.yaml": "a: ["}
BASE = {
    "new/kustomization.yaml": "resources: [../base]",
    "base/kustomization.yaml": "resources: [moved.json, missing.json]",
}
IN_UTF_16 = {"new/moved.json": MOVE["new/moved.json"].encode("utf-16")}


@pytest.mark.parametrize(
    ("settings", "files", "reason"),
    [
        ({"mode": "observe"}, MOVE, "the stack new declares ConfigMap/"),
        ({}, MOVE | TYPO, "new fails to render"),
        ({}, IN_UTF_16 | TYPO, "new fails to render"),
        ({}, declared("base", "moved") | BASE, "new fails to render"),
    ],
    ids=["observes", "broken", "broken, in UTF-16", "broken base"],
)
@pytest.mark.parametrize("target", ["refused", "forbidden"])
def test_neither_the_new_target_nor_its_stack_can_tell(
    project, repo, cluster, maps, start, relay, tmp_path, target, settings, files, reason
):
    kubeconfig = through(relay, cluster, tmp_path / "new")  # Its user has no rights.
    if target == "refused":
        kubeconfig.write_text(kubeconfig.read_text().replace("tenant-token", "mistyped"))
    start(declared("old", "new-2"), settings, old=cluster.kubeconfig(), new=kubeconfig)
    uid = cluster.get(f"{maps}/moved")["metadata"]["uid"]
    commit = repo.commit({"old/new-2.json": None} | TYPO)
    project.wait_for("old", state="synced", applied_revision=commit)
    assert cluster.get(f"{maps}/new-2") is None  # No file of the broken stack names it.
    repo.commit(dict.fromkeys(TYPO) | {"old/moved.json": None} | files)
    held = project.wait_for("old", state="held")
    assert reason in held["message"]
    assert cluster.get(f"{maps}/moved")["metadata"]["uid"] == uid
    project.run("approve", "old", held["digest"])
    project.wait_for("old", state="synced")
    assert cluster.get(f"{maps}/moved") is None


def test_the_new_stack_depends_on_the_old_one(
    project, repo, cluster, maps, start, tenant_at_another_url
):
    start(settings={"depends_on": ["old"]}, old=cluster.kubeconfig(), new=tenant_at_another_url)
    uid = cluster.get(f"{maps}/moved")["metadata"]["uid"]
    project.wait_for("new", state="synced", applied_revision=repo.commit(MOVE))
    live = cluster.get(f"{maps}/moved")
    assert (live["metadata"]["uid"], live["data"]) == (uid, {"a": "2"})


@pytest.mark.parametrize(
    ("settings", "files", "reason"),
    [
        ({"mode": "observe"}, {}, "the stack new declares it, and has not taken it over"),
        ({}, {"new/typo.yaml": "a: ["}, "new fails to render, and may be where it moved to"),
    ],
)
def test_the_new_stack_cannot_take_it(
    project, repo, cluster, maps, start, tenant_at_another_url, settings, files, reason
):
    start(settings=settings, old=cluster.kubeconfig(), new=tenant_at_another_url)
    repo.commit(MOVE | files)
    held = project.wait_for("old", state="held")
    assert reason in held["message"]
    assert cluster.get(f"{maps}/moved")
    project.run("approve", "old", held["digest"])
    project.wait_for("old", state="synced")
    assert cluster.get(f"{maps}/moved") is None


def looks_up(name):
    """A template that cannot be rendered for its cluster unless that answers."""
    lookup = f'{{{{ lookup "v1" "ConfigMap" .Release.Namespace "{name}" | len }}}}'
    return {"new/templates/asks.yaml": json.dumps(config_map("asks", a="@")).replace("@", lookup)}


@pytest.mark.parametrize("hangs", [True, False])
def test_a_chart_s_target_stops_answering(
    project, repo, cluster, maps, start, relay, tenant_at_another_url, hangs
):
    files = chart("new") | looks_up("first") | declared("old", "gone")
    start(files, old=cluster.kubeconfig(), new=tenant_at_another_url)
    project.wait_for("new", state="synced")
    relay.hang() if hangs else relay.__exit__()
    commit = repo.commit({"old/gone.json": None} | looks_up("second"))
    until(lambda: not cluster.get(f"{maps}/gone"), "an ordinary deletion", seconds=9)
    project.wait_for("old", state="synced", applied_revision=commit)
    repo.commit({"old/moved.json": None} | template("new", "moved"))
    assert "the stack new has yet to apply" in project.wait_for("old", state="held")["message"]
    assert cluster.get(f"{maps}/moved")


def test_a_stack_that_is_held_does_not_write_back_what_has_moved(
    project, repo, cluster, namespace, maps, start, tenant_at_another_url
):
    files = declared("old", "x") | declared("old", "y") | declared("old", "z")
    start(files, old=cluster.kubeconfig(), new=tenant_at_another_url)
    commit = repo.commit(MOVE | dict.fromkeys(files))
    project.wait_for("new", state="synced", applied_revision=commit)
    project.wait_for("old", state="held")
    cluster.api("DELETE", f"{maps}/old")
    until(lambda: cluster.get(f"{maps}/old"), "it repairs what is still its own")
    writers = [
        request["user"]["username"]
        for request in cluster.agent_requests()
        if request["verb"] == "patch" and "dryRun" not in request["requestURI"]
        if request["requestURI"].startswith(f"{maps}/moved?")
    ]
    assert writers == ["agent", "tenant"]


def test_a_release_that_moves_in_part_runs_no_delete_hook(
    project, repo, cluster, maps, start, tenant_at_another_url
):
    hook = config_map("farewell")
    hook["metadata"]["annotations"] = {"helm.sh/hook": "pre-delete"}
    release = template("old", "main") | template("old", "extra")
    release |= chart("old") | {"old/templates/hook.yaml": json.dumps(hook)}
    start(release, old=cluster.kubeconfig(), new=tenant_at_another_url)
    uid = cluster.get(f"{maps}/main")["metadata"]["uid"]
    for name in ("old", "new"):
        project.run("pause", name, "--reason", "to read the plan")
    commit = repo.commit(dict.fromkeys(release) | declared("new", "main"))
    assert "/main is moving to another stack" in project.run("plan", "old", code=None).out
    project.run("resume", "old")
    project.wait_for("old", state="synced", applied_revision=commit)
    project.run("resume", "new")
    project.wait_for("new", state="synced", applied_revision=commit)
    project.run("sync")
    assert cluster.get(f"{maps}/main")["metadata"]["uid"] == uid
    assert [cluster.get(f"{maps}/{name}") for name in ("extra", "farewell")] == [None, None]


def test_a_namespace_does_not_take_along_what_has_moved(
    project, repo, cluster, namespace, start, tenant_at_another_url
):
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}
    start(
        {"old/space.json": json.dumps(space)}, old=cluster.kubeconfig(), new=tenant_at_another_url
    )
    commit = repo.commit(MOVE)
    project.wait_for("new", state="synced", applied_revision=commit)
    project.run("sync")
    repo.commit({"old/space.json": None, "old/old.json": None})
    project.run("sync", code=None)
    refused = project.status("old")
    assert refused["state"] == "failed"
    assert f"ConfigMap/{namespace}/moved (of the stack new)" in refused["message"]


def test_a_plan_with_no_state_presumes_no_move_to_a_target_that_it_cannot_reach(
    project, repo, cluster, namespace, start, tmp_path
):
    wrong = cluster.kubeconfig().read_text().replace("agent-token", "mistyped")
    (kubeconfig := tmp_path / "new").write_text(wrong)
    agent = start(declared("new", "moved"), old=cluster.kubeconfig(), new=kubeconfig)
    project.processes.kill(agent)
    shutil.rmtree(project.folder / ".gitsync")
    repo.commit({"old/moved.json": None})
    planned = project.run("plan", "old", "--json", code=None).stacks["old"]
    assert (planned["state"], planned["changes"][0]["action"]) == ("pending", "delete")
    assert "the stack new declares" in planned["notes"][0]
