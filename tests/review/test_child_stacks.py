"""Pull requests and commit statuses of the stacks that Argo CD's documents declare."""

import pytest

from gitsync.model.provider import Health
from tests.support.children import URL, application, argo, documents
from tests.support.repository import Repository
from tests.support.rig import thing


@pytest.fixture
def argocd(rig):
    rig.repositories["infra"]["aliases"] = [URL]
    root = {"repository": "infra", "path": "root", "target": "world", "stacks_from": "argocd"}
    rig.stacks = {"prod": root}
    return rig


def web(source=None, **spec):
    return {"root/web.yaml": documents(application("web", "shop", source, **spec))}


async def test_a_pull_request_that_adds_a_document_and_its_folder_is_planned(argocd):
    argocd.commit({"root/a.json": thing("a")})
    await argocd.follow()
    number, head = await argocd.propose(web() | {"web/b.json": thing("b")})
    await argocd.shows(head, "success")
    [change] = argocd.planned(number)["prod/web"].changes
    assert change.action == "create"
    assert "prod/web" not in argocd.engine.sources.desired_state.stacks


async def test_a_pull_request_is_judged_by_the_projects_of_its_base(argocd):
    def project(namespace):
        spec = {"sourceRepos": ["*"], "destinations": [{"name": "*", "namespace": namespace}]}
        spec["clusterResourceWhitelist"] = [{"group": "*", "kind": "*"}]
        return {"root/project.yaml": documents(argo("AppProject", "team", spec))}

    argocd.commit(project("other") | {"web/b.json": thing("b")})
    await argocd.follow()
    _, head = await argocd.propose(project("*") | web(project="team"))
    assert "AppProject team does not permit" in await argocd.shows(head, "failure")


@pytest.fixture
def theirs(argocd, tmp_path):
    theirs = Repository(tmp_path / "theirs")
    theirs.commit({"web/b.json": thing("b")})
    argocd.repositories["theirs"] = {"url": str(theirs.path), "poll": "1h"}
    argocd.stacks["prod"]["grants"] = {"repositories": ["theirs"]}
    return theirs


@pytest.mark.parametrize(("before", "after"), [("progressing", "healthy"), ("healthy", "degraded")])
async def test_a_child_of_another_repository_changes_its_health_after_a_restart(
    argocd, theirs, before, after
):
    argocd.stacks["slow"] = {"repository": "infra", "path": "slow", "target": "world"}
    argocd.world.health = {"a": Health.PROGRESSING, "b": Health(before)}
    commit = argocd.commit(web({"repoURL": str(theirs.path)}) | {"slow/a.json": thing("a")})
    await argocd.follow()
    await argocd.settle()
    await argocd.shows(commit, "pending", "gitsync/sync")
    await argocd.close()
    await argocd.open()
    await argocd.follow()
    await argocd.settle()
    argocd.world.set_health("b", after)
    await argocd.settle()
    argocd.world.set_health("a", "healthy")
    verdict = "success" if after == "healthy" else "failure"
    await argocd.shows(commit, verdict, "gitsync/sync")
    assert {post["state"] for post in argocd.posts(commit, "gitsync/sync")} == {"pending", verdict}


async def test_a_commit_is_red_if_it_breaks_a_child_of_another_repository(argocd, theirs):
    first = argocd.commit(web({"repoURL": str(theirs.path)}))
    await argocd.follow()
    await argocd.shows(first, "success", "gitsync/sync")
    second = await argocd.push(web({"repoURL": str(theirs.path), "path": "absent"}))
    assert "prod/web" in await argocd.shows(second, "failure", "gitsync/sync")
    assert "success" not in [status["state"] for status in argocd.posts(second, "gitsync/sync")]


async def test_a_commit_renders_only_the_children_that_it_changes(argocd, monkeypatch):
    def all_with(first_path):
        apps = [application(f"app{n}", "shop") for n in range(1, 20)]
        return documents(application("app0", "shop", {"path": first_path}), *apps)

    folders = {f"app{n}/a.json": thing(f"a{n}") for n in range(20)} | {
        "new/a.json": thing("a0", {"n": 2})
    }
    argocd.commit(folders | {"root/apps.yaml": all_with("app0")})
    await argocd.follow()
    rendered = []
    argocd.engine.planner.renders.on_render.append(rendered.append)
    await argocd.push(
        {"root/apps.yaml": "# Every line moves.\n" + all_with("new"), "app7/b.json": thing("b")}
    )
    assert sorted(rendered) == ["prod", "prod/app0", "prod/app7"]
