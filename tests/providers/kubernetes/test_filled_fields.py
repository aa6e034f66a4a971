"""Fields that the server or an injector fills: what leaves git goes, and what is theirs stays."""

import base64

import pytest

from gitsync.model.errors import GitsyncError
from tests.providers.kubernetes.harness import actions, deployment, fields, manifest, secret

WEBHOOKS = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations"


def with_account(**names):
    body = deployment()
    body["spec"]["template"]["spec"] |= names
    return body


def webhook_configuration(name, bundle, annotations=None, names=("a", "b")):
    """It has no rules, so it is never called."""
    client = {"url": "https://127.0.0.1:1/", **({"caBundle": bundle} if bundle else {})}
    common = {"admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": client}
    return manifest(
        "admissionregistration.k8s.io/v1",
        "ValidatingWebhookConfiguration",
        name,
        annotations,
        webhooks=[{"name": f"{name}.example.com", **common} for name in names],
    )


@pytest.fixture
def authorities(cluster):
    files = (cluster.certificate, cluster.client_authority)
    return [base64.b64encode(file.read_bytes()).decode() for file in files]


def inject(cluster, name, bundle, manager):
    live = cluster.get(f"{WEBHOOKS}/{name}")
    for webhook in live["webhooks"]:
        webhook["clientConfig"]["caBundle"] = bundle
    assert cluster.api("PUT", f"{WEBHOOKS}/{name}", live, manager=manager)[0] == 200


def bundles(cluster, name):
    return [
        w["clientConfig"].get("caBundle") for w in cluster.get(f"{WEBHOOKS}/{name}")["webhooks"]
    ]


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"serviceAccountName": "old"}, {}, None),
        ({"serviceAccount": "old"}, {}, None),
        ({"serviceAccount": "old"}, {"serviceAccount": "new"}, "new"),
        ({"serviceAccountName": "old"}, {"serviceAccount": "new"}, "new"),
    ],
)
async def test_an_account_follows_git_under_either_name(
    stack, cluster, api_path, before, after, expected
):
    await stack.sync(with_account(**before))
    step = await stack.sync(with_account(**after))
    assert fields(step)["spec.template.spec.serviceAccountName"] == ("old", expected)
    pod = cluster.get(api_path)["spec"]["template"]["spec"]
    assert pod.get("serviceAccountName") == pod.get("serviceAccount") == expected
    for record in stack.records.values():
        record.memo.pop("managed")  # So that the next plan asks the server, and not the cache.
    assert (await stack.plan(with_account(**after))).changes == []


@pytest.mark.parametrize(("manager", "expected"), [("kubectl-set", None), ("operator", "theirs")])
async def test_an_account_that_git_never_had(stack, cluster, api_path, manager, expected):
    await stack.sync(deployment())
    change = {"spec": {"template": {"spec": {"serviceAccountName": "theirs"}}}}
    cluster.api("PATCH", api_path, change, manager=manager)
    await stack.sync(deployment("app:2"))
    assert cluster.get(api_path)["spec"]["template"]["spec"].get("serviceAccountName") == expected


async def test_a_service_does_not_silently_stay_headless(stack):
    def service(annotations=None, **spec):
        return manifest("v1", "Service", "db", annotations, spec={"ports": [{"port": 1}], **spec})

    await stack.sync(service(clusterIP="None"))
    with pytest.raises(GitsyncError, match=r"headless Service.*gitsync/replace"):
        await stack.plan(service())
    assert actions(await stack.sync(service({"gitsync/replace": "true"}))) == [("replace", "db")]


@pytest.mark.parametrize(
    ("declared", "manager"),
    [("Cg==", "cainjector"), ("Cg==", "kubectl-patch"), (None, "kubectl-patch")],
)
async def test_an_injected_authority_stays(
    stack, cluster, namespace, authorities, declared, manager
):
    await stack.sync(body := webhook_configuration(namespace, declared))
    inject(cluster, namespace, authorities[0], manager)
    assert (await stack.sync(body)).changes == []
    await stack.sync(webhook_configuration(namespace, declared, names=["b"]))
    assert bundles(cluster, namespace) == authorities[:1]


@pytest.mark.parametrize("annotations", [None, {"cert-manager.io/inject-ca-from": "a/b"}])
async def test_an_authority_in_git_is_enforced_unless_git_asks_for_an_injector(
    stack, cluster, namespace, authorities, annotations
):
    await stack.sync(body := webhook_configuration(namespace, authorities[0], annotations))
    inject(cluster, namespace, authorities[1], "cainjector")
    await stack.sync(body)
    assert bundles(cluster, namespace) == [authorities[bool(annotations)]] * 2


async def test_an_authority_that_leaves_git_goes(stack, cluster, namespace, authorities):
    await stack.sync(webhook_configuration(namespace, authorities[0]))
    await stack.sync(webhook_configuration(namespace, None))
    assert bundles(cluster, namespace) == [None, None]


async def test_what_an_operator_writes_over_an_empty_secret_value_stays(stack, cluster, namespace):
    await stack.sync(secret(certificate=""))
    path = f"/api/v1/namespaces/{namespace}/secrets/login"
    cluster.api("PATCH", path, {"stringData": {"certificate": "dummy-value"}}, manager="operator")
    assert (await stack.sync(secret(certificate=""))).changes == []
    assert cluster.get(path)["data"]["certificate"]
