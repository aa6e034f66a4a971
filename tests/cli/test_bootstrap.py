"""What `init` and `bootstrap` write and refuse. tests/install runs the installed agent."""

import json

import pytest
import yaml

from tests.support.processes import need
from tests.support.project import file_manifest

CLUSTER = {"type": "kubernetes", "kubeconfig": "absent"}


@pytest.mark.parametrize(
    ("tofu", "stack"),
    [
        ({"env": {"AWS_SECRET_ACCESS_KEY": "dummy-key"}}, {}),
        ({}, {"opentofu": {"backend_config": {"password": "dummy-key"}}}),
    ],
)
def test_a_credential_for_opentofu_is_not_committed(project, repo, tofu, stack):
    repo.commit({"apps/a/main.tf": ""})
    repo.git("config", "receive.denyCurrentBranch", "updateInstead")
    project.configure(
        targets={"here": CLUSTER, "tofu": {"type": "opentofu", **tofu}},
        stacks={"apps": {"path": "apps/*", "target": "tofu", **stack}},
    )
    said = project.run("bootstrap", "--image", "gitsync:1", code=None).err
    assert "dummy-key" not in repo.git("log", "-p") + said and "would be committed" in said


def test_values_of_the_wrong_shape_are_wrong_usage(project):
    (project.folder / "values.yaml").write_text("fileSecrets: 7")
    (project.folder / "door").write_text("dummy-token")
    tokens = [{"name": "ci", "token": {"file": "door"}}]
    project.configure(targets={"host": CLUSTER}, tokens=tokens)
    argv = ("bootstrap", "--image", "gitsync:1", "--values", "values.yaml")
    assert "`fileSecrets` is not a list" in project.run(*argv, code=2).err


class Installation:
    def __init__(self, project, cluster, home):
        self.project, self.repo, self.cluster, self.home = project, project.repo, cluster, home
        self.file = self.repo.path / "gitsync/installed.yaml"

    def bootstrap(self, *more, image="gitsync:1", code=0):
        argv = ("bootstrap", "--image", image, "--namespace", self.home, *more)
        return self.project.run(*argv, code=code)

    @property
    def values(self):
        return yaml.safe_load(self.file.read_text())

    def commit(self, config=None, **values):
        values = self.values | values | {"config": self.values["config"] | (config or {})}
        return self.repo.commit({"gitsync/installed.yaml": yaml.safe_dump(values)})

    def as_the_agent(self, *argv, code=0):
        """Runs a command on the settings that are live in the cluster."""
        live = self.cluster.get(f"/api/v1/namespaces/{self.home}/configmaps/gitsync")
        settings = json.loads(live["data"]["gitsync.yaml"]) | {"state": "agent-state"}
        (self.project.folder / "agent.yaml").write_text(json.dumps(settings))
        return self.project.run(*argv, "-c", "agent.yaml", "--json", code=code)


@pytest.fixture
def installation(project, repo, cluster, namespace):
    need("helm")
    manifest = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
    repo.commit({"apps/web/a.json": json.dumps(manifest)})
    repo.git("config", "receive.denyCurrentBranch", "updateInstead")
    target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
    project.configure(targets={"here": target}, stacks={"apps": {"path": "apps/*"}})
    return Installation(project, cluster, f"{namespace}-agent")


def test_a_typo_in_the_agents_own_settings_is_refused(installation):
    installation.bootstrap()
    installation.as_the_agent("validate")
    installation.commit({"stacks": {"apps": {"path": "apps/*", "intervall": "1m"}}})
    for said in (
        installation.as_the_agent("validate", code=1).out,
        installation.bootstrap(code=1).err,
    ):
        assert "could not start" in said and "intervall" in said


def test_a_secret_that_the_agents_pod_would_lack_is_refused(
    installation, project, repo, cluster, monkeypatch
):
    monkeypatch.setenv("KUBECONFIG", str(cluster.kubeconfig()))
    (project.folder / "door").write_text("dummy-token")
    project.configure(tokens=[{"name": "ci", "token": {"file": "door"}}])
    installation.bootstrap()
    tokens = [*installation.values["config"]["tokens"], {"name": "b", "token": {"env": "NEW"}}]
    tls = {"cert_file": "tls.crt", "key_file": "/in/the/image"}
    installation.commit({"tokens": tokens, "key": {"file": "nope"}, "tls": tls})
    said = installation.as_the_agent("plan", "gitsync", code=1).stacks["gitsync"]["message"]
    assert all(name in said for name in ("NEW", "/etc/gitsync/nope", "/etc/gitsync/tls.crt"))
    assert "door" not in said and "image" not in said

    installation.commit({"key": None, "tls": None}, envSecrets=["more"])
    installation.as_the_agent("validate")
    assert (
        "NEW"
        not in installation.as_the_agent("plan", "gitsync", code=None).stacks["gitsync"]["message"]
    )
    said = installation.as_the_agent("sync", "--no-wait", "gitsync", code=1).out
    assert "the variable NEW" in said  # No stack has brought the Secret.

    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "more"}}
    for key, code in (("TYPO", 1), ("NEW", 0)):
        text = yaml.safe_dump(secret | {"stringData": {key: "dummy-token"}})
        repo.commit({"gitsync/templates/more.yaml": text})
        installation.as_the_agent("validate", code=code)


def test_init_gives_a_folder_in_any_script_a_name_of_its_own(project, repo):
    repo.commit({f"apps/{name}/a.yaml": file_manifest(name) for name in ("web", "商店", "仓库")})
    names = project.run("init", repo.path, "--force", "--json").json["stacks"]
    assert len(names) == 3 and all(name.startswith("apps/") for name in names)
    project.run("validate")


def test_bootstrap_again_keeps_what_was_committed(installation, project, repo):
    installation.bootstrap()
    commit = installation.commit({"name": "committed"}, image="gitsync:2", nodeSelector={"a": "b"})
    installation.bootstrap()
    assert repo.git("rev-parse", "HEAD") == commit
    live = installation.cluster.get(
        f"/apis/apps/v1/namespaces/{installation.home}/deployments/gitsync"
    )
    assert live["spec"]["template"]["spec"]["containers"][0]["image"] == "gitsync:2"

    project.configure(
        stacks={"apps": {"path": "apps/*", "interval": "9m", "vars": {"a": "${gitsync: 1}"}}}
    )
    commented = installation.file.read_text().replace("gitsync:2", "gitsync:2  # Pinned.")
    repo.commit({"gitsync/installed.yaml": f"# Ask ops first.\n{commented}"})
    installation.bootstrap(image="gitsync:3")
    assert all(comment in installation.file.read_text() for comment in ("# Ask ops", "# Pinned."))
    values = installation.values
    assert (values["image"], values["nodeSelector"]) == ("gitsync:3", {"a": "b"})
    assert (values["config"]["name"], values["config"]["stacks"]["apps"]["interval"]) == (
        "committed",
        "9m",
    )

    project.configure(name="local")
    assert "config.name has been changed both" in installation.bootstrap(code=2).err
    repo.commit({"gitsync/.last-bootstrap.yaml": None})
    installation.bootstrap(image="gitsync:3")
    assert installation.values == values


@pytest.mark.parametrize(
    ("stack", "names"),
    [
        ({"path": "*"}, ["all/apps"]),
        ({"path": "*/*"}, ["all/apps/web"]),
        ({"path": ".", "each": {"a": None}}, ["all/a"]),
    ],
)
def test_the_agents_folder_is_part_of_no_other_stack(installation, project, stack, names):
    project.configure(stacks={"all": stack})
    installation.bootstrap()
    assert list(installation.as_the_agent("validate").stacks) == [*names, "gitsync"]


def test_init_and_bootstrap_stay_with_their_context(
    installation, project, repo, cluster, monkeypatch
):
    kubeconfig, file = (
        yaml.safe_load(cluster.kubeconfig().read_text()),
        project.folder / "kubeconfig",
    )
    first = kubeconfig["current-context"]
    file.write_text(json.dumps(kubeconfig))
    monkeypatch.setenv("KUBECONFIG", str(file))
    project.run("init", repo.path, "-c", "new.yaml")
    assert (
        yaml.safe_load((project.folder / "new.yaml").read_text())["targets"]["cluster"]["context"]
        == first
    )

    project.configure(targets={"here": {"type": "kubernetes"}})
    installation.bootstrap()
    contexts = [kubeconfig["contexts"][0] | {"name": "other"}]
    file.write_text(json.dumps(kubeconfig | {"contexts": contexts, "current-context": "other"}))
    assert f"installed with the context {first}" in installation.bootstrap(code=2).err
