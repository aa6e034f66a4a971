"""The installed command, on a real Gitea and a kube-apiserver with its controllers."""

import json
from pathlib import Path

import yaml

from tests.environments.rig import PREVIEW
from tests.environments.servers import is_going, label, namespace_of, start
from tests.support.processes import need
from tests.support.team import config_map
from tests.web.site import text_of

EXAMPLE = Path(__file__).parents[2] / "config/previews"
CLAIM = {
    "apiVersion": "v1",
    "kind": "PersistentVolumeClaim",
    "metadata": {"name": "data", "annotations": {"helm.sh/resource-policy": "keep"}},
    "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
}


def test_the_example_from_a_label_to_a_close_while_the_agent_is_down(team, cluster):
    settings = (EXAMPLE / "gitsync.yaml").read_text().replace("shop-pr", team.prefix)
    stacks = yaml.safe_load(settings)["stacks"]
    stacks["production"]["namespace"] = team.prefix
    folder = EXAMPLE / "repository"
    files = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.yaml")}
    main = start(team, files, stacks)
    team.status(main, "gitsync/sync", "success")

    def image(number):
        web = cluster.get(f"/apis/apps/v1/namespaces/{team.prefix}-{number}/deployments/web")
        return web["spec"]["template"]["spec"]["containers"][0]["image"]

    number, head, branch = team.propose({"deploy/data.json": json.dumps(CLAIM)})
    label(team, number)
    assert team.status(head, PREVIEW, "success")["target_url"] == "https://pr-1.example.com"
    assert image(number) == f"registry.example.com/shop/web:{head}"
    assert "https://pr-1.example.com" in team.project.run("status", "preview").out
    assert "Of infra #1" in text_of(team.project.http("GET", "/stacks/preview/1", token(team)))
    page = text_of(team.project.http("GET", "/pulls/infra/1", token(team)))
    assert "Its preview is preview/1" in page
    assert 'gitsync_stack_preview{stack="preview/1"} 1' in team.project.http("GET", "/metrics").text

    on_host = files["deploy/web.yaml"].replace(
        "      containers:", "      hostNetwork: true\n      containers:"
    )
    refused = team.repo.commit({"deploy/web.yaml": on_host, "policies/pods.yaml": None}, branch)
    team.status(refused, PREVIEW, "failure", "policy no-host-network")
    assert image(number).endswith(head)

    team.project.processes.kill(team.agent)
    team.repo.api("PATCH", f"/pulls/{number}", {"state": "closed"})
    team.agent = team.project.start()
    team.until(lambda: is_going(namespace_of(team, cluster, number)), "the namespace is deleted")

    fork = team.repo.fork(team.stranger)
    theirs = fork.commit({"deploy/a.yaml": config_map("a", step="1")}, "idea", start="main")
    other = team.repo.open_pull_request(f"{team.stranger.name}:idea", by=team.stranger)
    label(team, other)
    team.status(theirs, PREVIEW, "pending", f"/gitsync preview {theirs}")
    later = fork.commit({"deploy/a.yaml": config_map("a", step="2")}, "idea")
    team.repo.comment(other, f"/gitsync preview {later}", team.stranger)
    team.repo.comment(other, f"/gitsync preview {theirs}")
    team.status(theirs, PREVIEW, "success")
    team.status(later, PREVIEW, "pending", f"stays at {theirs[:12]}")
    assert image(other).endswith(theirs)

    team.repo.api("DELETE", f"/issues/{other}/labels/{team.label_id}")
    team.until(lambda: is_going(namespace_of(team, cluster, other)), "the namespace is deleted")
    team.until(lambda: not team.project.status("preview/1"), "the first has ended")
    assert not namespace_of(team, cluster, number)
    assert not team.status(theirs, PREVIEW, "success", "removed")["target_url"]
    assert team.history(main, "gitsync/sync")[-1]["status"] == "success"
    assert not team.history(head, "gitsync/sync")


def token(team):
    return (team.project.folder / ".gitsync/token").read_text().strip()


def test_a_chart_reads_and_takes_nothing_that_the_preview_did_not_make(team, cluster):
    need("helm")
    secret = {"metadata": {"name": "s"}, "stringData": {"a": "dummy-private"}}
    cluster.api("POST", "/api/v1/namespaces", {"metadata": {"name": f"{team.prefix}-1"}})
    for namespace in (team.prefix, f"{team.prefix}-1"):
        cluster.api("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)

    def chart(namespace):
        reading = (
            f'{{{{ if lookup "v1" "Secret" {namespace} "s" }}}}{{{{ fail "read" }}}}{{{{ end }}}}'
        )
        return {
            "deploy/Chart.yaml": "{apiVersion: v2, name: shop, version: 1.0.0}",
            "deploy/templates/a.yaml": f"{reading}\n{config_map('a', step='1')}",
        }

    preview = {"path": "deploy", "namespace": f"{team.prefix}-$pr", "pull_requests": {}}
    start(team, {"notes.md": "The chart is only in the pull request."}, {"preview": preview})
    number, head, branch = team.propose(chart(".Release.Namespace"))
    label(team, number)
    team.status(head, PREVIEW, "failure", "exists, and this preview did not make it")
    head = team.repo.commit(chart(f'"{team.prefix}"'), branch)
    team.status(head, PREVIEW, "failure", "outside")
    team.repo.api("PATCH", f"/pulls/{number}", {"state": "closed"})
    team.until(lambda: not team.project.status("preview/1"), "the stack ends")
    assert not is_going(namespace_of(team, cluster, number))
    as_a_lost_store_left_it = {"metadata": {"labels": {"gitsync/pull-request": "1"}}}
    cluster.api("PATCH", f"/api/v1/namespaces/{team.prefix}-1", as_a_lost_store_left_it)
    findings = team.project.http("POST", "/api/v1/doctor", json={}).text
    assert f"no preview of this agent has the namespace {team.prefix}-1," in findings
    assert not cluster.get(f"/api/v1/namespaces/{team.prefix}-1/configmaps/a")
