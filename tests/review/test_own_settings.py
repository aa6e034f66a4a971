"""A pull request that changes the agent's own settings, on a real Gitea and kube-apiserver."""

from pathlib import Path

import yaml

import gitsync
from tests.support.processes import need

CHART = Path(gitsync.__file__).with_name("chart")


def test_a_misspelt_variable_fails_the_plan(team, cluster, namespace):
    need("helm")
    team.use_cluster(cluster, namespace)
    files = {
        f"apps/agent/{file.relative_to(CHART)}": file.read_text()
        for file in CHART.rglob("*")
        if file.is_file()
    }
    defaults = yaml.safe_load(files["apps/agent/values.yaml"])

    def values(variable):
        config = {
            "repositories": {"infra": {"url": "http://127.0.0.1:1/infra.git"}},
            "targets": {"here": {"type": "kubernetes"}},
            "stacks": {"apps": {"path": "apps/*"}},
            "tokens": [{"name": "ci", "token": {"env": variable}}],
        }
        own = {"config": config, "envSecrets": ["doors"], "rbac": {"scope": "none"}}
        return {"apps/agent/values.yaml": yaml.safe_dump(defaults | own)}

    secret = {"metadata": {"name": "doors"}, "stringData": {"CI": "dummy-a", "NEXT": "dummy-b"}}
    cluster.api("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
    team.start(files | values("CI"))
    number, head, branch = team.propose(values("NXET"))
    team.status(head, "gitsync/plan", "failure")
    team.comment(number, "the variable NXET")
    team.status(team.repo.commit(values("NEXT"), branch), "gitsync/plan", "success")
