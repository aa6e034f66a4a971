"""`gitsync watch`, on a real folder."""

import re

from tests.support.processes import until
from tests.support.project import file_manifest


def test_saves_are_synced_and_half_saved_or_dangerous_ones_are_not(project, repo, processes):
    a, b, file = file_manifest("a"), file_manifest("b"), repo.path / "apps/web/all.yaml"
    repo.commit({"apps/other/o.yaml": file_manifest("o")})
    repo.write({"apps/web/all.yaml": f"{a}\n---\n{b}", "apps/web/c.yaml": file_manifest("c")})
    argv = ("gitsync", "watch", "--dir", repo.path, "apps/web")
    watcher = processes.start("watch", *argv, cwd=project.folder)

    def says(pattern):
        return until(lambda: re.search(pattern, processes.log("watch")), f"it says {pattern}")

    def files():
        return {path.name: path.read_text() for path in project.host.iterdir()}

    says("3 created")
    untouched = files()
    with file.open("w") as saving:
        print(a, file=saving, flush=True)
        says("all.yaml: it is still being written")
        assert files() == untouched
        saving.truncate(0)
    says("all.yaml: it is empty now")
    file.write_text(f"{a}\n---\n{b[:-9]}")
    says(r"failed .*all.yaml:\d")
    assert files() == untouched

    file.write_text(f"{a}\n---\n{file_manifest('b', 'new')}")
    says("1 updated")
    assert files() == {"a": "x\n", "b": "new", "c": "x\n"}
    file.unlink()
    says("held")
    assert files().keys() == {"a", "b", "c"}
    stacks = project.run("status", "--json").stacks
    assert list(stacks) == ["apps/web"]
    project.run("approve", "apps/web", stacks["apps/web"]["digest"])
    assert files().keys() == {"c"}
    watcher.terminate()
    assert watcher.wait() == 0
    assert "Traceback" not in processes.log("watch")


def test_it_is_refused_while_an_agent_runs(project, repo):
    repo.commit({"apps/web/a.yaml": file_manifest("a")})
    project.start()
    assert "using this state folder" in project.run("watch", "--dir", repo.path, code=1).err


def test_several_stacks_need_names(project, repo):
    repo.commit({f"apps/{name}/a.yaml": file_manifest(name) for name in ("dev", "prod")})
    assert "apps/dev, apps/prod" in project.run("watch", "--dir", repo.path, code=2).err
    assert not list(project.host.iterdir())


def test_the_only_stack_needs_no_name_and_status_says_what_is_in_force(project, repo, processes):
    repo.commit({"apps/dev/a.yaml": file_manifest("dev")})
    watcher = processes.start("watch", "gitsync", "watch", "--dir", repo.path, cwd=project.folder)
    until(lambda: "1 created" in processes.log("watch"), "it has synced")
    repo.write({"apps/prod/a.yaml": file_manifest("prod")})
    repo.write({"apps/dev/a.yaml": file_manifest("dev", "uncommitted")})
    until(lambda: "1 updated" in processes.log("watch"), "the save is synced")
    watcher.terminate()
    watcher.wait()
    assert [path.name for path in project.host.iterdir()] == ["dev"]
    said = " ".join(project.run("status", "apps/dev", code=None).out.split())
    assert "working folder" in said and "matches git" not in said
    project.run("sync")
    assert "matches git" in project.run("status", "apps/dev").out


def test_a_stack_that_was_not_named_keeps_its_resources(project, repo, processes):
    repo.commit(
        {
            f"apps/{name[:-1]}/{name}.yaml": file_manifest(name)
            for name in ("dev1", "prod1", "prod2")
        }
    )
    project.run("sync")
    argv = ("gitsync", "watch", "--dir", repo.path, "apps/dev")
    watcher = processes.start("watch", *argv, cwd=project.folder)
    until(lambda: "apps/dev" in processes.log("watch"), "it has synced")
    (repo.path / "apps/prod/prod1.yaml").rename(repo.path / "apps/dev/prod1.yaml")
    until(
        lambda: "apps/prod too" in " ".join(processes.log("watch").split()), "it refuses the move"
    )
    (repo.path / "apps/dev/prod1.yaml").unlink()
    repo.write({"apps/dev/dev1.yaml": file_manifest("dev1", "new")})
    until(lambda: "1 updated" in processes.log("watch"), "the next save is synced")
    watcher.terminate()
    watcher.wait()
    assert sorted(path.name for path in project.host.iterdir()) == ["dev1", "prod1", "prod2"]
