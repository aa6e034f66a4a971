"""What `bootstrap` refuses before it touches git. tests/install has the whole of it."""

import pytest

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
