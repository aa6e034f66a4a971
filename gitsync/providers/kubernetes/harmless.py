"""The kinds that are known to keep nothing of their own.

Their finalizers only undo what their controller would do again, and the Secrets that they own are
copies or can be issued anew. A kind that is missing here costs one approval, so add only what the
operator's own documentation shows to be so. A target's `stateless` adds more.
"""

from fnmatch import fnmatchcase

from gitsync.model.resource import Ref

# Globs of kinds, by API group.
_BUILT_IN = {
    "": "ConfigMap Endpoints LimitRange Pod PodTemplate ReplicationController ResourceQuota "
    "Secret Service ServiceAccount",
    "admissionregistration.k8s.io": "*",
    "apiregistration.k8s.io": "*",
    "apps": "*",
    "autoscaling": "*",
    "batch": "*",
    "coordination.k8s.io": "*",
    "discovery.k8s.io": "*",
    "flowcontrol.apiserver.k8s.io": "*",
    "networking.k8s.io": "Ingress IngressClass NetworkPolicy",
    "node.k8s.io": "*",
    "policy": "*",
    "rbac.authorization.k8s.io": "*",
    "scheduling.k8s.io": "*",
    "storage.k8s.io": "CSIDriver StorageClass VolumeAttributesClass",
}
_CUSTOM = {
    # Routes.
    "apisix.apache.org": "*",
    "cloud.google.com": "BackendConfig",
    "configuration.konghq.com": "Kong*Plugin KongIngress KongUpstreamPolicy TCPIngress UDPIngress",
    "elbv2.k8s.aws": "IngressClassParams TargetGroupBinding",
    "externaldns.k8s.io": "DNSEndpoint",
    "gateway.envoyproxy.io": "*",
    "gateway.networking.k8s.io": "*",
    "getambassador.io": "*",
    "k8s.nginx.org": "*",
    "networking.gke.io": "FrontendConfig ManagedCertificate *Policy ServiceNetworkEndpointGroup",
    "networking.istio.io": "*",
    "projectcontour.io": "HTTPProxy TLSCertificateDelegation",
    "route.openshift.io": "Route",
    "traefik.containo.us": "*",
    "traefik.io": "*",
    # Certificates, and Secrets whose source is elsewhere.
    "acme.cert-manager.io": "*",
    "bitnami.com": "SealedSecret",
    "cert-manager.io": "*",
    "external-secrets.io": "ClusterExternalSecret ExternalSecret *SecretStore",
    "isindir.github.com": "SopsSecret",
    "onepassword.com": "OnePasswordItem",
    "secrets-store.csi.x-k8s.io": "*",
    "secrets.hashicorp.com": "VaultAuth VaultConnection VaultPKISecret VaultStaticSecret",
    "trust.cert-manager.io": "Bundle",
    # Policies.
    "cilium.io": "Cilium*NetworkPolicy",
    "constraints.gatekeeper.sh": "*",
    "kyverno.io": "ClusterPolicy Policy PolicyException",
    "mutations.gatekeeper.sh": "*",
    "policy.linkerd.io": "*",
    "projectcalico.org": "*NetworkPolicy *NetworkSet",
    "security.istio.io": "*",
    # Monitoring.
    "grafana.integreatly.org": "GrafanaAlertRuleGroup GrafanaDashboard GrafanaDatasource",
    "monitoring.coreos.com": "AlertmanagerConfig *Monitor Probe PrometheusRule ScrapeConfig",
    "opentelemetry.io": "Instrumentation OpenTelemetryCollector",
    "operator.victoriametrics.com": "VMAlertmanagerConfig VMProbe VMRule VM*Scrape VMScrapeConfig",
    "telemetry.istio.io": "*",
    # Workloads, their scaling and their runs.
    "argoproj.io": "AnalysisRun *AnalysisTemplate Experiment Rollout *Workflow *WorkflowTemplate",
    "autoscaling.k8s.io": "VerticalPodAutoscaler",
    "flagger.app": "*",
    "keda.sh": "*",
    "kueue.x-k8s.io": "Workload",
    **dict.fromkeys(("autoscaling.internal.knative.dev", "caching.internal.knative.dev"), "*"),
    **dict.fromkeys(("networking.internal.knative.dev", "serving.knative.dev"), "*"),
    "tekton.dev": "*",
    "triggers.tekton.dev": "*",
    # Flux's kinds that apply nothing themselves.
    "image.toolkit.fluxcd.io": "*",
    "notification.toolkit.fluxcd.io": "*",
    "source.toolkit.fluxcd.io": "*",
}


def is_harmless_built_in(ref: Ref) -> bool:
    return _is_listed(ref, _BUILT_IN)


def is_harmless_custom(ref: Ref) -> bool:
    return _is_listed(ref, _CUSTOM)


def _is_listed(ref: Ref, kinds: dict[str, str]) -> bool:
    return any(fnmatchcase(ref.kind, pattern) for pattern in kinds.get(ref.group, "").split())
