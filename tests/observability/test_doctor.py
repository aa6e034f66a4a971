"""The self-test."""

import shutil

from tests.support.processes import free_port, need
from tests.support.rig import things


async def examined(rig, **body):
    await rig.open()
    findings = (await rig.post("/doctor", **body))["findings"]
    assert all(
        finding["remedy"] for finding in findings if finding["result"] in ("warning", "failed")
    )
    return {f"{f['subject']} {f['name']}": f"{f['result']}: {f['message']}" for f in findings}


async def test_each_fault_is_found_with_a_remedy(rig, monkeypatch):
    nowhere, programs = f"http://127.0.0.1:{free_port()}", rig.folder / "bin"
    programs.mkdir()
    (programs / "git").symlink_to(shutil.which("git"))
    (programs / "kustomize").write_text("#!/bin/sh\necho v4.5.7\n")
    (programs / "kustomize").chmod(0o755)
    (rig.folder / "taken").touch()
    rig.repo.commit({"apps/chart/Chart.yaml": "", "apps/base/kustomization.yaml": ""})
    monkeypatch.setenv("PATH", str(programs))
    here = {"url": str(rig.repo.path)}
    rig.repositories = {"gone": {"url": "gone"}, "branch": here | {"branch": "x"}, "typo": here}
    rig.configure(repository="infra")
    for name in rig.repositories:
        rig.stacks[name] = {"repository": name, "path": "absent", "target": "world"}
    rig.targets = {
        "host": {"type": "files", "root": "taken/below"},
        "nginx": {"type": "files", "root": "x", "commands": [{"reload": ["nginx"]}]},
        "tofu": {"type": "opentofu"},
        "api": {"type": "http", "base_url": nowhere},
        "cluster": {"type": "kubernetes", "kubeconfig": "absent.yaml"},
    }
    rig.top_level["alerts"] = {
        "chat": {"url": "carrier-pigeon://its-token"},
        "unset": {"url": {"env": "NOT_SET"}},
        "hook": {"webhook": nowhere, "secret": "signing key"},
    }
    found = await examined(rig, test_alerts=True)
    for name, (result, words) in {
        "repository infra": ("ok", "2 stacks"),
        "repository gone": ("failed", ""),
        "repository branch": ("failed", "branch x"),
        "repository typo": ("warning", "no folder matches absent"),
        "target host": ("failed", "not a folder that can be written"),
        "target nginx": ("failed", "nginx is not on PATH"),
        "target tofu": ("failed", "not installed"),
        "target api": ("failed", "no answer"),
        "target cluster": ("failed", "absent.yaml"),
        "program git": ("ok", "version 2."),
        "program helm": ("failed", "needed by apps/chart"),
        "program kustomize": ("failed", "4.5.7 is too old; needed by apps/base"),
        "program sops": ("skipped", "not installed; no stack that was read needs it"),
        "alert chat": ("failed", "Apprise"),
        "alert unset": ("failed", "NOT_SET"),
        "alert hook": ("failed", "no answer"),
    }.items():
        assert found[name].startswith(result) and words in found[name], (name, found[name])
    assert "its-token" not in str(found)
    for token in ("viewer-token", "team-token"):
        await rig.post("/doctor", token=token, status=403)


async def test_real_programs_a_real_forge_and_a_wrong_token(rig, gitea, inbox):
    need("helm", "kustomize", "sops", "tofu")
    owner = gitea.user()
    remote = gitea.repository(owner)
    settings = remote.settings(owner)
    rig.repo.commit(things("web", "a"))
    rig.configure(repository="infra")
    rig.repositories = {
        "good": settings | {"webhook_secret": "a webhook secret"},
        "polled": settings,
        "bad": settings | {"token": "not the token"},
    }
    api = {"type": "http", "base_url": f"{gitea.url}/api/v1"}
    rig.targets = {
        "tofu": {"type": "opentofu"},
        "api": api | {"token": settings["token"]},
        "refused": api | {"base_url": api["base_url"] + "/user", "token": "not the token"},
    }
    rig.top_level["alerts"] = {"chat": {"url": f"json://{inbox.address}/chat"}}
    found = await examined(rig, test_alerts=True)
    failed = {name for name, said in found.items() if said.startswith("failed")}
    assert failed == {"repository bad", "forge bad", "target refused"}, found
    assert found["forge good"].startswith(f"ok: signed in as {owner.name}")
    assert found["forge polled"].startswith("warning") and found["program sops"].startswith("ok")
    assert inbox.titles("/chat") == ["A test from gitsync"]


async def test_a_warning_hides_no_failure_and_a_crash_no_other_finding(rig, monkeypatch):
    async def crash(_):
        raise KeyError("a value of the provider's")

    rig.repo.commit(things("web", "a"))
    rig.stacks["typo"] = {"path": "absent", "target": "world"}
    rig.stacks["x-branch"] = {"path": "apps/web", "target": "world", "branch": "x"}
    rig.top_level["alerts"] = {"hook": {"webhook": "http://127.0.0.1:99999", "secret": "a key"}}
    await rig.open()
    monkeypatch.setattr(type(rig.engine.planner.targets["world"]), "locate", crash)
    found = await examined(rig)
    assert found["repository infra"].startswith("failed") and "branch x" in str(found)
    assert found["target world"] == "failed: internal error: KeyError"
    assert found["alert hook"] == "failed: `webhook` is not a URL"


async def test_a_git_that_cannot_plan_pull_requests_is_a_warning(rig, tmp_path, monkeypatch):
    (old := tmp_path / "old-git").mkdir()
    script = f'[ "$1" = --version ] && echo git version 2.34.1 || exec {shutil.which("git")} "$@"'
    (old / "git").write_text(f"#!/bin/sh\n{script}\n")
    (old / "git").chmod(0o755)
    monkeypatch.setenv("PATH", str(old), prepend=":")
    found = (await examined(rig))["program git"]
    assert found.startswith("warning") and "2.34.1 can sync, but cannot plan pull requests" in found
