import pytest

from gitsync.render.bases import RemoteBase, parse_base
from tests.support.git_servers import GitHttp
from tests.support.processes import need
from tests.support.project import file_manifest
from tests.support.repository import Repository

HOST = "https://git.example.com"


@pytest.mark.parametrize(
    ("text", "url", "ref", "path"),
    [
        (f"{HOST}/a/b/c//deploy/web?ref=v1&timeout=9", f"{HOST}/a/b/c", "v1", "deploy/web"),
        (f"git::{HOST}/a/b/c.git/deploy", f"{HOST}/a/b/c.git", None, "deploy"),
        (f"{HOST}/org/project/_git/lib/deploy", f"{HOST}/org/project/_git/lib", None, "deploy"),
        ("github.com/a/b/deploy?version=env/prod", "https://github.com/a/b", "env/prod", "deploy"),
        ("git@git.example.com:a/b", "git@git.example.com:a/b", None, ""),
    ],
)
def test_a_base_is_a_repository_a_ref_and_a_folder(text, url, ref, path):
    assert parse_base(text) == (RemoteBase(url, ref), path)


@pytest.mark.parametrize("text", ["../base", "a/b/c", f"{HOST}/a/b/install.yaml"])
def test_what_is_no_base(text):
    assert parse_base(text) is None


def test_a_base_is_fetched_only_from_an_allowed_host_and_is_followed(project, repo, tmp_path):
    need("kustomize")
    library = Repository(tmp_path / "served/ops/lib")
    kustomization = "web/kustomization.yaml"
    library.commit({kustomization: "resources: [a.yaml]", "web/a.yaml": file_manifest("a")})
    requests = []
    with GitHttp(tmp_path / "served") as server:
        server.on_request = lambda: requests.append(1)
        origin = "/".join(server.url.split("/")[:3])
        repo.commit({f"apps/{kustomization}": f"resources:\n- {origin}/ops/lib//web?ref=main"})
        refusal = project.run("sync", code=1).out
        assert "kustomization.yaml:2" in refusal and "`allowed_hosts`" in refusal
        assert not requests
        project.settings["repositories"]["infra"]["allowed_hosts"] = ["127.0.0.1"]
        project.settings["stacks"]["apps"]["interval"] = "300ms"
        project.configure()
        project.start()
        project.wait_for("apps/web", state="synced")
        moved = library.commit({"web/a.yaml": file_manifest("a", "new")})
        project.wait_for("apps/web", state="synced", charts=[f"{origin}/ops/lib {moved}"])
        assert (project.host / "a").read_text() == "new"
        [run] = project.http("GET", "/api/v1/history?limit=1").json()["runs"]
        assert run["changes"][0]["cause"] == "upstream"
        library.commit({kustomization: f"resources: [../../../apps/{kustomization}]"})
        assert "leaves the repository" in project.wait_for("apps/web", state="failed")["message"]
