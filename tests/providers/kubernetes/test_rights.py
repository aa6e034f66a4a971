import json

import pytest
from pydantic import ValidationError

from gitsync.model.errors import GitsyncError
from gitsync.model.provider import Health
from gitsync.providers.kubernetes import KubernetesProvider
from tests.providers.kubernetes.harness import (
    Heard,
    Stack,
    actions,
    config_map,
    manifest,
    namespace_object,
    secret,
)
from tests.support.processes import eventually, until


def grant(cluster, namespace, user, *resources):
    rbac, name = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}", {"name": "sync"}
    rules = [{"apiGroups": [""], "resources": resources, "verbs": ["*"]}]
    cluster.api("POST", f"{rbac}/roles", {"metadata": name, "rules": rules})
    binding = {"roleRef": {"kind": "Role", **name}, "subjects": [{"kind": "User", "name": user}]}
    cluster.api("POST", f"{rbac}/rolebindings", {"metadata": name, **binding})
    asked = {"namespace": namespace, "verb": "get", "resource": resources[0]}
    review = {"spec": {"user": user, "resourceAttributes": asked}}
    path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
    until(lambda: cluster.api("POST", path, review)[1]["status"]["allowed"], "the grant")


@pytest.mark.parametrize("confined", [True, False])
async def test_rights_in_one_namespace_are_enough(connect, cluster, namespace, maps, confined):
    grant(cluster, namespace, "tenant", "configmaps")
    provider = connect(cluster.kubeconfig("tenant"), namespaces=[namespace] if confined else None)
    stack, heard = Stack(provider, namespace), Heard()
    provider.watch(heard)
    assert await provider.locate() == await connect(cluster.kubeconfig("tenant")).locate()
    await stack.sync(config_map(a="1"))
    assert ((await stack.health()).health, heard.drift) == (Health.HEALTHY, [])
    cluster.api("PATCH", f"{maps}/settings", {"data": {"a": "2"}})
    await eventually(lambda: heard.drift, "drift")
    assert actions(await stack.sync(config_map(a="1"))) == [("update", "settings")]
    assert actions(await stack.sync()) == [("delete", "settings")]


async def test_impersonation_limits_the_agent(connect, cluster, namespace):
    user = f"system:serviceaccount:{namespace}:deployer"
    grant(cluster, namespace, user, "configmaps")
    stack = Stack(connect(cluster.kubeconfig(), impersonate=user), namespace)
    await stack.sync(config_map())
    with pytest.raises(GitsyncError, match=f"{user}.* cannot .*Grant that right"):
        await stack.plan(config_map(), secret(a="b"))


async def test_a_namespace_that_cannot_be_searched_is_held(connect, cluster, namespace):
    grant(cluster, namespace, "tenant", "namespaces", "configmaps")
    stack = Stack(connect(cluster.kubeconfig("tenant"), namespaces=[namespace]), namespace)
    await stack.sync(namespace_object(namespace))
    assert not (await stack.plan(namespace_object(namespace))).changes
    assert "cannot list" in (await stack.plan()).changes[0].hold


@pytest.mark.parametrize(
    "body",
    [
        config_map() | {"metadata": {"name": "settings", "namespace": "kube-system"}},
        namespace_object("other"),
        manifest("rbac.authorization.k8s.io/v1", "ClusterRole", "admin")
        | {"metadata": {"name": "admin", "namespace": "default"}},
    ],
)
async def test_confinement_refuses_what_lies_outside(connect, cluster, body):
    stack = Stack(connect(cluster.kubeconfig(), namespaces=["default"]), "default")
    with pytest.raises(GitsyncError, match="outside the target's namespaces"):
        await stack.plan(body)


async def test_confinement_also_binds_deletions(stack, connect, cluster, namespace, maps):
    await stack.sync(config_map())
    stack.provider = connect(cluster.kubeconfig(), store=f"store-{namespace}", namespaces="default")
    assert not (await stack.sync()).changes
    assert cluster.get(f"{maps}/settings")


@pytest.mark.parametrize(
    "setting", [{"namespaces": []}, {"namespaces": "A/b"}, {"impersonate": ""}]
)
def test_a_limit_that_would_mean_nothing_is_refused(setting):
    with pytest.raises(ValidationError):
        KubernetesProvider.Settings(**setting)


def test_an_object_moves_between_a_target_that_may_identify_the_cluster_and_one_that_may_not(
    project, repo, cluster, namespace, maps
):
    def files(*stacks, **data):
        moving = json.dumps(config_map(**data))
        return {f"{name}/a.json": moving if name in stacks else None for name in targets}

    grant(cluster, namespace, "tenant", "configmaps")
    targets = {
        user: {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig(user))}
        for user in ("tenant", "agent")
    }
    stacks = {name: {"path": name, "target": name, "namespace": namespace} for name in targets}
    project.configure(targets=targets, stacks=stacks)
    staying = {f"{n}/b.json": json.dumps(manifest("v1", "ConfigMap", n)) for n in targets}
    repo.commit(staying | {"tenant/a.json": json.dumps(config_map())})
    project.start()
    project.wait_for("tenant", state="synced")
    uid = cluster.get(f"{maps}/settings")["metadata"]["uid"]
    for taker, giver in (("agent", "tenant"), ("tenant", "agent")):
        commit = repo.commit(files(taker))
        project.wait_for(taker, state="synced", applied_revision=commit)
        project.wait_for(giver, state="synced", applied_revision=commit, notes=[])
        assert cluster.get(f"{maps}/settings")["metadata"]["uid"] == uid
        runs = project.http("GET", f"/api/v1/history?stack={taker}").text
        assert f"from the stack {giver}" in runs
    repo.commit(files(*targets))
    assert "both declare it" in project.wait_for("agent", state="failed")["message"]


async def test_a_stack_keeps_its_objects_when_it_changes_between_those(
    rig, cluster, namespace, maps
):
    grant(cluster, namespace, "tenant", "configmaps")
    rig.providers = dict.fromkeys(("tenant", "agent"), KubernetesProvider)
    rig.top_level["targets"] = {
        user: {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig(user))}
        for user in rig.providers
    }
    rig.configure(target="tenant", namespace=namespace)
    await rig.apply({"apps/a/a.json": json.dumps(config_map())})
    uid = cluster.get(f"{maps}/settings")["metadata"]["uid"]
    rig.configure(target="agent")
    await rig.open()
    assert (await rig.sync())["a"].state == "held"
    assert (await rig.sync(take_over=True))["a"].state == "synced"
    assert [row.target for row in (await rig.engine.store.load("apps/a")).owned] == ["agent"]
    assert cluster.get(f"{maps}/settings")["metadata"]["uid"] == uid
