"""The health of custom resources, from statuses written after their operators' API types."""

import time
from datetime import UTC, datetime

import pytest
import time_machine
from hypothesis import given
from hypothesis import strategies as st

from gitsync.model import secrets
from gitsync.model.provider import Health
from gitsync.providers.kubernetes.health import assess, built_in
from gitsync.providers.kubernetes.health.assessment import GRACE_SECONDS
from gitsync.providers.kubernetes.health.operators import operators, rule_for

WIDGET = "Widget.example.com"
ROUTE = "HTTPRoute.gateway.networking.k8s.io"
GATEWAY = "Gateway.gateway.networking.k8s.io"
RELEASE = "HelmRelease.helm.toolkit.fluxcd.io"
INSTANCE = "Instance.rds.aws.upbound.io"
POSTGRES = "Cluster.postgresql.cnpg.io"
SUBSCRIPTION = "Subscription.operators.coreos.com"


def conditions(*texts, **more):
    """From texts such as `Ready=False/Creating`, where `@1` adds an observed generation."""
    found = []
    for text in texts:
        text, _, generation = text.partition("@")
        text, _, reason = text.partition("/")
        name, _, status = text.partition("=")
        dated = {"observedGeneration": int(generation)} if generation else {}
        found.append({"type": name, "status": status or "True", "reason": reason} | dated | more)
    return {"conditions": found}


def parent(name, *texts):
    return {"parentRef": {"name": name}} | conditions(*texts)


def judged(kind, status, spec=None, *, has_status=True, **metadata):
    live = {"metadata": {"generation": 2} | metadata, "spec": spec or {}, "status": status}
    return assess(kind, live, has_status=has_status)


def stamp(seconds_ago=0):
    return f"{datetime.fromtimestamp(time.time() - seconds_ago, UTC):%Y-%m-%dT%H:%M:%SZ}"


def cases(**by_health):
    return [(case, health) for health, group in by_health.items() for case in group]


@pytest.mark.parametrize(
    ("status", "health"),
    cases(
        healthy=[
            conditions("Ready"),
            conditions("Available", "Degraded=False", "Progressing=False"),
            conditions("Available", "Progressing/NewReplicaSetAvailable"),
            conditions("Ready", "Active=False", "BackupSucceeded=False/Pending"),
            conditions("Ready", "NoErrors"),
            conditions("Ready@2", "Configured@1"),
            conditions("Succeeded", "Running=False/Finished", "CleanupCompleted=Unknown"),
            conditions("DashboardSynchronized"),
            conditions("Degraded=False"),
            conditions("Ready") | {"error": "long ago", "observedGeneration": "5d8f7c"},
            {"phase": "Running"},
            {"state": "ACTIVE"},
            {"health": {"status": "Healthy"}},
            {"ready": True},
            {"replicas": 2, "readyReplicas": 2},
            {"ingress": [conditions("Admitted")]},
            {"ancestors": [conditions("Accepted@2")]},
            {"id": "sg-123", "observedGeneration": 2},
        ],
        progressing=[
            conditions("Ready=False"),
            conditions("Ready=False/Creating"),
            conditions("Ready=Unknown"),
            conditions("Ready", "Reconciling"),
            conditions("Ready", "NodesUpgrading"),
            conditions("Available=False/PodsNotReady", "Synced"),
            conditions("Synced=False/WaitingForOwner"),
            conditions("Ready@1"),
            conditions("Ready=False/Failed@1"),
            conditions("Ready@2", "Synced@1"),
            conditions("Ready") | {"observedGeneration": 1},
            conditions("Ready") | {"observedGeneration": "1"},
            conditions("Ready") | {"phase": "Provisioning"},
            {"observedGeneration": -1},
            {"phase": "Failed", "observedGeneration": 1},
            {"phase": "NotReady"},
            {"state": "CREATE_IN_PROGRESS"},
            {"ready": False},
            {"phase": "Running", "replicas": 3, "readyReplicas": 1},
            {"racks": {"a": {"members": 3, "readyMembers": 2}}},
        ],
        degraded=[
            conditions("Stalled", "Reconciling"),
            conditions("Ready", "Degraded"),
            conditions("Ready", "Synced=False/ReconcileError"),
            conditions("Failed"),
            conditions("FetchFailed", "Ready=False"),
            conditions("InvalidSpec"),
            conditions("NotReady/KafkaException"),
            conditions("Ready=False/ErrGetKeyPair"),
            conditions("Ready=False/NoQuota", severity="Error"),
            conditions("Accepted=False/NotAllowedByListeners"),
            conditions("Available", "Progressing=False/ProgressDeadlineExceeded"),
            conditions("Complete/JobFailed"),
            {"phase": "Failed"},
            {"state": "ConfigError"},
            {"health": "red"},
            {"clusterStatus": "UPDATE_FAILED"},
            {"compliant": "Invalid"},
            {"failureMessage": "no capacity", "phase": "Running"},
            {"ancestors": [conditions("Accepted"), conditions("Accepted=False/Conflicted")]},
        ],
        unknown=[
            None,
            {},
            {"conditions": []},
            {"phase": "Purple"},
            {"phase": "Paused"},
            {"id": "a", "message": "see the log"},
            {"id": "a", "lastError": "refused"},
            {"id": "a", "attached": False},
            conditions("Initialized"),
            conditions("Running/Running"),
            conditions("Ready", "Paused"),
        ],
    ),
)
def test_conventions(status, health):
    found = judged(WIDGET, status)
    assert (found.health, found.unreported) == (health, health == "unknown")


@pytest.mark.parametrize(
    ("case", "health"),
    cases(
        healthy=[
            (
                "Application.argoproj.io",
                {"health": {"status": "Healthy"}, "sync": {"status": "Synced"}},
            ),
            ("Rollout.argoproj.io", {"phase": "Healthy"} | conditions("Completed=False")),
            ("Workflow.argoproj.io", {"phase": "Succeeded"}),
            ("Sensor.argoproj.io", conditions("Deployed")),
            (RELEASE, conditions("Ready@2", "Released@1") | {"observedGeneration": 2}),
            (
                "HelmRepository.source.toolkit.fluxcd.io",
                {"observedGeneration": -1},
                {"type": "oci"},
            ),
            ("Alert.notification.toolkit.fluxcd.io", {"observedGeneration": -1}),
            ("Canary.flagger.app", {"phase": "Initialized"}),
            (GATEWAY, conditions("Accepted", "Programmed")),
            ("ScaledObject.keda.sh", conditions("Ready", "Active=False", "Fallback=False")),
            ("ProviderConfig.aws.upbound.io", {"users": 3}),
            (INSTANCE, conditions("Ready", "Synced")),
            (POSTGRES, {"phase": "Cluster in healthy state"} | conditions("Ready")),
            (SUBSCRIPTION, {"state": "UpgradePending", "installedCSV": "a.v1"}),
            ("postgresql.acid.zalan.do", {"PostgresClusterStatus": "Running"}),
            ("PerconaXtraDBCluster.pxc.percona.com", {"state": "ready"} | conditions("error")),
            ("ServiceMonitor.monitoring.coreos.com", None),
            ("VirtualService.networking.istio.io", None),
            ("OpenTelemetryCollector.opentelemetry.io", {"scale": {"statusReplicas": "2/2"}}),
            (
                "FlinkDeployment.flink.apache.org",
                {"jobStatus": {"state": "SUSPENDED"}, "jobManagerDeploymentStatus": "MISSING"},
                {"job": {"state": "suspended"}},
            ),
            (WIDGET, conditions("Ready", "Available=False"), {"replicas": 0}),
        ],
        progressing=[
            ("Application.argoproj.io", {"health": {"status": "Missing"}}),
            (
                "Application.argoproj.io",
                {
                    "health": {"status": "Healthy"},
                    "sync": {"status": "Synced", "comparedTo": {"source": {"targetRevision": "1"}}},
                },
                {"source": {"targetRevision": "2"}},
            ),
            ("Rollout.argoproj.io", {"phase": "Paused"} | conditions("Available")),
            ("Workflow.argoproj.io", {"phase": "Running"}),
            ("HelmRepository.source.toolkit.fluxcd.io", {"observedGeneration": -1}),
            ("Canary.flagger.app", {"phase": "WaitingPromotion"}),
            (GATEWAY, conditions("Accepted")),
            (GATEWAY, conditions("Accepted", "Programmed=False/AddressNotAssigned")),
            (ROUTE, {"parents": [parent("a", "Accepted@1")]}),
            (ROUTE, {"parents": [parent("a", "Accepted"), parent("b", "ResolvedRefs")]}),
            (WIDGET, {"readyReplicas": 0}, {"replicas": 1}),
            ("Certificate.cert-manager.io", conditions("Ready=False/DoesNotExist", "Issuing")),
            (INSTANCE, conditions("Synced")),
            (INSTANCE, conditions("Synced=False/Error", message="cannot resolve references: vpc")),
            ("Provider.pkg.crossplane.io", conditions("Healthy=False/UnhealthyPackageRevision")),
            (POSTGRES, {"phase": "Failing over"}),
            (POSTGRES, {"phase": "A phase of a later version"}),
            (SUBSCRIPTION, {"state": "UpgradePending"}),
            ("Machine.cluster.x-k8s.io", {"phase": "Provisioned"}),
            ("MachineDeployment.cluster.x-k8s.io", {"phase": "Running"}, {"replicas": 3}),
            ("RabbitmqCluster.rabbitmq.com", conditions("ClusterAvailable", "ReconcileSuccess")),
            ("Prometheus.monitoring.coreos.com", conditions("Available=Degraded", "Reconciled")),
            ("OpenTelemetryCollector.opentelemetry.io", {"scale": {"statusReplicas": "1/2"}}),
        ],
        degraded=[
            (
                "Application.argoproj.io",
                {"health": {"status": "Healthy"}, "conditions": [{"type": "ComparisonError"}]},
            ),
            ("ApplicationSet.argoproj.io", conditions("ErrorOccurred", "ResourcesUpToDate=False")),
            ("Rollout.argoproj.io", {"phase": "Degraded"} | conditions("Available")),
            (RELEASE, conditions("Ready=False/RollbackSucceeded", "Released=False/UpgradeFailed")),
            (RELEASE, conditions("Ready=False/InstallFailed@2") | {"observedGeneration": -1}),
            (ROUTE, {"parents": [parent("a", "Accepted", "ResolvedRefs=False/BackendNotFound")]}),
            ("Issuer.cert-manager.io", conditions("Ready=False/NoSecret")),
            ("ExternalSecret.external-secrets.io", conditions("Ready=False/SecretSyncedError")),
            ("SealedSecret.bitnami.com", conditions("Synced=False")),
            ("ScaledObject.keda.sh", conditions("Ready", "Fallback")),
            ("Service.serving.knative.dev", conditions("Ready=False/RevisionMissing")),
            (POSTGRES, {"phase": "Unable to create required cluster objects"}),
            (SUBSCRIPTION, {"state": "AtLatestKnown"} | conditions("InstallPlanFailed")),
            ("Bucket.s3.services.k8s.aws", conditions("ACK.Terminal", "ACK.ResourceSynced=False")),
            ("Tenant.minio.min.io", {"currentState": "Tenant credentials are not set properly"}),
            ("CephCluster.ceph.rook.io", {"phase": "Ready", "ceph": {"health": "HEALTH_ERR"}}),
            ("VolumeSnapshot.snapshot.storage.k8s.io", {"error": {"message": "no driver"}}),
            (
                "ServiceMonitor.monitoring.coreos.com",
                {"bindings": [conditions("Accepted=False/InvalidConfiguration")]},
            ),
        ],
        unknown=[
            ("CephCluster.ceph.rook.io", {"phase": "Ready", "ceph": {"health": "HEALTH_WARN"}}),
            ("DataVolume.cdi.kubevirt.io", {"phase": "WaitForFirstConsumer"}),
            ("Backup.k8s.mariadb.com", conditions("Complete=False/CronJobScheduled")),
        ],
    ),
)
def test_known_kinds(case, health):
    assert judged(*case).health == health


def test_a_route_needs_each_parent_that_it_names_and_no_other():
    spec = {"parentRefs": [{"name": "a"}, {"name": "b"}]}
    left_over = parent("former", "Accepted=False/NoMatchingParent@1")
    parents = [parent("a", "Accepted@2"), left_over]
    assert judged(ROUTE, {"parents": parents}, spec).reason == "the parent b has not taken it"
    parents.append(parent("b", "Accepted@2"))
    assert judged(ROUTE, {"parents": parents}, spec).health == "healthy"


def test_a_failure_names_its_part_its_condition_and_the_reason_with_secrets_masked():
    secrets.remember("correct-horse-battery")
    message = "cannot use correct-horse-battery"
    listener = {"name": "https"} | conditions("ResolvedRefs=False/InvalidRef", message=message)
    found = judged(GATEWAY, conditions("Accepted", "Programmed") | {"listeners": [listener]})
    assert found.reason == (
        f"listener https: ResolvedRefs is False: InvalidRef: cannot use {secrets.MASK}"
    )
    status = {"phase": "Invalid cluster definition", "phaseReason": "no storage size"}
    assert judged(POSTGRES, status).reason == "phase is Invalid cluster definition: no storage size"


def test_a_kind_without_a_status_is_healthy_unless_its_operator_is_known_to_write_one():
    assert judged(WIDGET, None, has_status=False).health == "healthy"
    assert judged("Setting.aws.upbound.io", None, has_status=False).health == "healthy"
    assert judged("Application.argoproj.io", None, has_status=False).health == "progressing"


def writes(ours, theirs):
    return [
        {"manager": "gitsync", "time": stamp(ours), "fieldsV1": {"f:spec": {}}},
        {"manager": "operator", "time": stamp(theirs), "fieldsV1": {"f:status": {}}},
    ]


@pytest.mark.parametrize(
    ("make", "afterwards"),
    [
        (lambda: (None, {"creationTimestamp": stamp()}), "unknown"),
        (lambda: (conditions("Synced=False/Error", lastTransitionTime=stamp()), {}), "degraded"),
        (lambda: (conditions("Ready"), {"managedFields": writes(0, 60)}), "healthy"),
        (lambda: ({"phase": "Failed"}, {"managedFields": writes(0, 60)}), "degraded"),
    ],
)
def test_an_operator_has_a_grace_period_to_answer_or_to_retry(make, afterwards):
    with time_machine.travel(1_800_000_000, tick=False) as clock:
        status, metadata = make()
        found = judged(WIDGET, status, **metadata)
        assert (found.health, found.until) == ("progressing", time.time() + GRACE_SECONDS)
        assert found.reason
        clock.shift(GRACE_SECONDS)
        assert judged(WIDGET, status, **metadata).health == afterwards


def test_there_is_no_grace_period_for_a_status_that_is_current_or_a_clock_that_is_far_off():
    assert judged(WIDGET, conditions("Ready"), managedFields=writes(5, 1)).health == "healthy"
    assert judged(WIDGET, conditions("Ready@2"), managedFields=writes(0, 60)).health == "healthy"
    assert judged(WIDGET, None, creationTimestamp=stamp(-3600)).unreported


@pytest.mark.parametrize(("manager", "health"), [("gitsync", "unknown"), ("flux", "progressing")])
def test_only_a_pause_that_git_asks_for_ends_the_wait(manager, health):
    owners = [{"manager": manager, "fieldsV1": {"f:spec": {"f:suspend": {}}}}]
    found = judged(RELEASE, {"observedGeneration": -1}, {"suspend": True}, managedFields=owners)
    assert (found.health, found.is_ready) == (health, manager == "gitsync")


def listed_rules():
    """Each rule, with the name of a kind that it is for."""
    for operator in operators():
        for groups, rules in operator.groups.items():
            for kinds, rule in rules.items():
                for group in groups.split():
                    for kind in kinds.split():
                        yield f"{kind}.{group}".replace("*", "x"), rule


def test_every_listed_kind_is_reached_and_waits_for_its_operator_unless_it_is_silent():
    listed = list(listed_rules())
    assert len(listed) > 250
    for kind, rule in listed:
        assert rule_for(kind, has_status=True) is rule and not built_in.covers(kind), kind
        assert judged(kind, None).health == ("healthy" if rule.silent else "progressing"), kind
        assert judged(kind, None).until is None


def test_every_listed_field_is_in_the_status_or_the_spec():
    for kind, rule in listed_rules():
        read = [*rule.states, *rule.requires_fields, *rule.at_least, *rule.same, rule.message]
        wanted = [*rule.at_least.values(), *rule.same.values(), *rule.silent_when]
        assert all(path.startswith("status.") for path in read if path), kind
        assert all(path.startswith(("spec.", "status.")) for path in wanted), kind
        assert not (rule.silent and rule.requires), kind


KEYS = st.sampled_from(
    [
        *("conditions", "type", "status", "reason", "phase", "parents", "parentRef", "health"),
        *("observedGeneration", "replicas", "readyReplicas", "instances", "lastTransitionTime"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, -1, 2.5, "", "Ready", "True", "False", "²", "0001-01-01T00:00"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
)
SOME_KINDS = [WIDGET, ROUTE, "PostgresCluster.postgres-operator.crunchydata.com", "Pod"]


@given(st.sampled_from(SOME_KINDS), st.dictionaries(KEYS, VALUES) | VALUES, VALUES)
def test_no_status_can_break_the_judgement_or_pass_for_an_outage(kind, status, spec):
    found = judged(kind, status, spec)
    assert not found.is_unreadable
    assert found.reason or found.health is Health.HEALTHY


@pytest.mark.parametrize(
    ("kind", "status", "health"),
    [
        (WIDGET, {"ready": "False", "url": "x"}, "progressing"),
        (WIDGET, {"id": "1", "lastSyncResult": "error: connection refused"}, "degraded"),
        (WIDGET, {"id": "1", "result": "42"}, "healthy"),
        (WIDGET, {"replicas": 3}, "unknown"),
        (WIDGET, {"phase": "ImagePullBackOff"}, "degraded"),
        (WIDGET, {"phase": "Listening"}, "healthy"),
        (WIDGET, conditions("Deployed", "Irreconcilable"), "degraded"),
        (WIDGET, conditions("Ready", "ErrorBudgetAvailable"), "healthy"),
        (
            "KafkaConnector.kafka.strimzi.io",
            conditions("Ready") | {"connectorStatus": {"tasks": [{"state": "FAILED"}]}},
            "degraded",
        ),
        (
            "ConstraintTemplate.templates.gatekeeper.sh",
            {"created": True, "byPod": [{"errors": [{"code": "ingest_error"}]}]},
            "degraded",
        ),
        (
            POSTGRES,
            conditions("Ready", "ContinuousArchiving=False")
            | {"phase": "Cluster in healthy state"},
            "degraded",
        ),
    ],
)
def test_a_failure_is_read_in_text_and_beside_a_good_summary(kind, status, health):
    assert judged(kind, status).health == health
