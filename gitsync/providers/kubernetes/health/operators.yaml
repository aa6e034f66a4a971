# The kinds of widely used operators, and how each one's status differs from the conventions that
# gitsync reads on any custom resource (docs/health.md). The names follow the operators' API types
# and CRDs. A kind that is listed here is progressing until its operator has reported on it.
#
# Under `groups` come API groups, then kinds. Both are globs with spaces between, and the first
# that fits is used. A lone "*" stands for every kind of the group that has a status. `{}` says that
# the conventions are enough. Otherwise:
#
#   silent            It is never given a status, or only a bad one. Without one it is healthy.
#   silent_when       The same, where a field has the given value.
#   requires          Conditions that must be there, and True.
#   requires_fields   Fields that must be there.
#   ignores           Globs of conditions that are not read.
#   fails_when_false  Conditions for which False means "failed" rather than "not yet".
#   fails_when_true   Conditions that name a fault, though their name does not show it.
#   retried           Globs of reasons or messages that sound like failure, but are a normal wait.
#   states            The fields that hold its state, read instead of the usual ones. Each has globs
#                     of its `degraded`, `progressing`, `unknown` and `healthy` values. Any other
#                     value goes by its words, or is progressing.
#   at_least          A count, and the count that it must reach.
#   same              A field, if it is there, and the field that it must have caught up with.
#   message           The field that explains a state, if it is not `message`, `reason` or `description`.
#
# In a field's path, `*` stands for each item of a list or a map.

# Delivery

- name: Argo CD, Rollouts, Workflows and Events
  groups:
    argoproj.io:
      Application:
        states:
          status.health.status: {progressing: [Missing]}
          status.sync.status: {unknown: [OutOfSync]}
          status.operationState.phase: {progressing: [Running]}
        same:
          status.sync.comparedTo.source.targetRevision: spec.source.targetRevision
        message: status.operationState.message
      ApplicationSet:
        requires: [ResourcesUpToDate]
        fails_when_true: [ErrorOccurred]
      Rollout:
        states:  # A canary that pauses between its steps has not finished.
          status.phase: {progressing: [Paused]}
          status.pauseConditions.*.reason: {progressing: ["*"]}
        ignores: [Completed, Healthy, Paused, ReplicaFailure]
        # What the phase sums up, for versions before 1.0, which have none.
        at_least: {status.updatedReplicas: spec.replicas, status.availableReplicas: spec.replicas}
        same:
          status.stableRS: status.currentPodHash
          status.canary.stableRS: status.currentPodHash
          status.blueGreen.activeSelector: status.currentPodHash
      AnalysisRun Experiment Workflow:
        states: {status.phase: {degraded: [Inconclusive], progressing: [Running]}}
        ignores: ["*"]
      EventBus EventSource Sensor: {requires: [Deployed]}
      AppProject CronWorkflow *Template WorkflowEventBinding: {silent: true}
      ArgoCD: {states: {status.phase: {}}}

- name: Flux and the Flux Operator
  groups:
    source.toolkit.fluxcd.io:
      HelmRepository: {silent_when: {spec.type: oci}}
      Bucket GitRepository HelmChart OCIRepository: {requires: [Ready]}
    kustomize.toolkit.fluxcd.io:
      Kustomization: {requires: [Ready]}
    helm.toolkit.fluxcd.io:
      HelmRelease: {requires: [Ready], fails_when_false: [Released], fails_when_true: [Remediated]}
    image.toolkit.fluxcd.io:
      ImagePolicy ImageRepository ImageUpdateAutomation: {requires: [Ready]}
    notification.toolkit.fluxcd.io:
      Receiver: {requires: [Ready]}
      Alert Provider: {silent: true}
    fluxcd.controlplane.io:
      FluxInstance ResourceSet ResourceSetInputProvider: {requires: [Ready]}

- name: Flagger
  groups:
    flagger.app:
      Canary: {states: {status.phase: {healthy: [Initialized, Succeeded]}}}
      AlertProvider MetricTemplate: {silent: true}

- name: Operator Lifecycle Manager
  groups:
    operators.coreos.com:
      Subscription:
        # An upgrade that awaits approval leaves the installed version running.
        requires_fields: [status.installedCSV]
        states:
          status.state: {healthy: [AtLatestKnown, UpgradeAvailable, UpgradePending]}
          status.conditions.*.reason: {progressing: [Installing], healthy: ["*"]}
        ignores: [CatalogSourcesUnhealthy]  # It is about every catalog, used or not.
      ClusterServiceVersion:
        states: {status.phase: {progressing: [InstallReady]}}
        ignores: ["*"]  # A history of its phases.
      InstallPlan: {states: {status.phase: {}}}
      CatalogSource:
        # A registry is unreachable while its Pod starts.
        states: {status.connectionState.lastObservedState: {progressing: [TRANSIENT_FAILURE]}}
      OperatorGroup:
        silent: true
        fails_when_true: [MultipleOperatorGroup, OperatorGroupServiceAccount]
    olm.operatorframework.io:
      ClusterExtension: {requires: [Installed]}
      ClusterCatalog: {requires: [Serving]}

- name: Tekton
  groups:
    tekton.dev:
      PipelineRun TaskRun: {requires: [Succeeded], fails_when_false: [Succeeded]}

# Networking

- name: Gateway API
  groups:
    gateway.networking.k8s.io gateway.networking.x-k8s.io:
      Gateway ListenerSet XListenerSet: {requires: [Accepted, Programmed]}
      GatewayClass: {requires: [Accepted]}
      GRPCRoute HTTPRoute TCPRoute TLSRoute UDPRoute BackendTLSPolicy: {}
      ReferenceGrant: {silent: true}

- name: Envoy Gateway
  groups:
    gateway.envoyproxy.io:
      BackendTrafficPolicy ClientTrafficPolicy EnvoyExtensionPolicy SecurityPolicy: {}
      EnvoyProxy: {silent: true}

- name: Istio
  groups:
    networking.istio.io security.istio.io telemetry.istio.io extensions.istio.io:
      "*": {silent: true}

- name: Cilium, MetalLB and the AWS Load Balancer Controller
  groups:
    cilium.io metallb.io elbv2.k8s.aws:
      "*": {silent: true}

- name: Contour
  groups:
    projectcontour.io:
      HTTPProxy: {states: {status.currentStatus: {degraded: [orphaned]}}}
      TLSCertificateDelegation: {silent: true}

- name: Kong
  groups:
    configuration.konghq.com:
      # Their CRDs default a pending condition, which the controller does not update.
      KongClusterPlugin KongPlugin: {silent: true, ignores: [Programmed]}

- name: Gloo Edge
  groups:
    gateway.solo.io gloo.solo.io enterprise.gloo.solo.io:
      ? AuthConfig Gateway MatchableHttpGateway Proxy RouteOption RouteTable Settings Upstream
        UpstreamGroup VirtualHostOption VirtualService
      : states:
          # Older versions write the number of the state, and one status for all namespaces.
          status.statuses.*.state: &gloo {degraded: [Warning, "2", "3"], healthy: ["1"]}
          status.state: *gloo
        message: status.statuses.*.reason

- name: ExternalDNS and GKE's networking
  groups:
    externaldns.k8s.io:
      DNSEndpoint: {silent: true}
    cloud.google.com:
      BackendConfig: {silent: true}
    networking.gke.io:
      FrontendConfig: {silent: true}
      # It takes up to an hour, and only begins once the Ingress that names it is served.
      ManagedCertificate: {states: {status.certificateStatus: {unknown: [Provisioning]}}}

# Certificates, secrets and policy

- name: cert-manager and trust-manager
  groups:
    cert-manager.io:
      # These are reasons to issue it anew. If that fails, Issuing says so.
      Certificate: {requires: [Ready], retried: [Expired, InvalidCertificate*, InvalidKeyPair]}
      CertificateRequest: {requires: [Ready]}
      ClusterIssuer Issuer: {requires: [Ready], fails_when_false: [Ready]}
    acme.cert-manager.io:
      Challenge Order: {states: {status.state: {progressing: [ready]}}}
    trust.cert-manager.io:
      Bundle: {requires: [Synced]}

- name: External Secrets
  groups:
    external-secrets.io:
      ClusterExternalSecret ClusterPushSecret ClusterSecretStore ExternalSecret PushSecret SecretStore:
        requires: [Ready]
        fails_when_false: [Ready]
    generators.external-secrets.io:
      "*": {silent: true}

- name: Sealed Secrets
  groups:
    bitnami.com:
      SealedSecret: {requires: [Synced], fails_when_false: [Synced]}

- name: Secrets Store CSI Driver
  groups:
    secrets-store.csi.x-k8s.io:
      SecretProviderClass: {silent: true}

- name: Keycloak
  groups:
    k8s.keycloak.org:
      Keycloak: {requires: [Ready]}
      KeycloakRealmImport: {requires: [Done]}

- name: Kyverno and Gatekeeper
  groups:
    kyverno.io:
      ClusterPolicy Policy: {}
      CleanupPolicy ClusterCleanupPolicy: {silent: true}
    templates.gatekeeper.sh:
      ConstraintTemplate:
        states:
          status.created: {healthy: ["true"]}
          status.byPod.*.errors.*.code: {degraded: ["*"]}
    constraints.gatekeeper.sh:
      "*": {states: {status.byPod.*.enforced: {healthy: ["true"]}}}

# Clouds and clusters

- name: Crossplane, with its own and Upbound's providers
  groups:
    pkg.crossplane.io:
      Configuration Function Provider:
        requires: [Installed, Healthy]
        retried: [UnhealthyPackageRevision]  # Said while the package's Pod starts.
      "*Revision": {}
      "*Config": {silent: true}
    apiextensions.crossplane.io:
      CompositeResourceDefinition: {requires: [Established]}
      Composition CompositionRevision EnvironmentConfig ManagedResourceActivationPolicy: {silent: true}
    "*.crossplane.io *.upbound.io":
      ProviderConfig ClusterProviderConfig ProviderConfigUsage StoreConfig: {silent: true}
      "*":
        requires: [Ready]
        fails_when_false: [LastAsyncOperation]
        retried: ["cannot resolve references*"]  # What it refers to is still being made.

- name: AWS Controllers for Kubernetes
  groups:
    "*.services.k8s.aws":
      "*":
        requires: [ACK.ResourceSynced]
        fails_when_true: [ACK.Terminal]

- name: Config Connector
  groups:
    core.cnrm.cloud.google.com:
      ConfigConnector ConfigConnectorContext: {message: status.errors}
    customize.core.cnrm.cloud.google.com:
      "*": {message: status.errors}
    "*.cnrm.cloud.google.com":
      "*": {requires: [Ready]}

- name: Cluster API
  groups:
    cluster.x-k8s.io:
      Cluster: {states: {status.phase: {}}, message: status.failureMessage}
      Machine MachinePool:
        # Scaling, unlike ScalingUp and ScalingDown, is the work of an external autoscaler.
        states: {status.phase: {progressing: [Provisioned], healthy: [Scaling]}}
        message: status.failureMessage
      MachineDeployment:
        states: {status.phase: {}}
        at_least: {status.readyReplicas: spec.replicas}
      MachineSet: {at_least: {status.readyReplicas: spec.replicas}}
      MachineHealthCheck:
        at_least: {status.currentHealthy: status.expectedMachines}
        requires: [RemediationAllowed]
      ClusterClass: {silent: true}
    controlplane.cluster.x-k8s.io bootstrap.cluster.x-k8s.io infrastructure.cluster.x-k8s.io:
      "*Template *Identity": {silent: true}
      "*ControlPlane *Cluster *Machine *MachinePool KubeadmConfig": {}
    addons.cluster.x-k8s.io:
      # It has no condition while it selects no cluster.
      ClusterResourceSet: {states: {status.observedGeneration: {healthy: ["*"]}}}
      HelmChartProxy: {requires: [Ready]}

- name: Karpenter
  groups:
    karpenter.sh karpenter.k8s.aws karpenter.azure.com:
      AKSNodeClass EC2NodeClass NodeClaim NodePool: {requires: [Ready]}

- name: KubeVirt
  groups:
    kubevirt.io:
      VirtualMachine:
        states: {status.printableStatus: {}}
        ignores: [Ready]  # False for one that is meant to be off.
    cdi.kubevirt.io:
      DataVolume:
        states: {status.phase: {unknown: [WaitForFirstConsumer, PendingPopulation]}}
        ignores: [Bound, Ready, Running]

# Scaling and serving

- name: KEDA
  groups:
    keda.sh:
      ScaledJob ScaledObject: {requires: [Ready], fails_when_true: [Fallback]}
      ClusterTriggerAuthentication TriggerAuthentication: {silent: true}

- name: Vertical Pod Autoscaler
  groups:
    autoscaling.k8s.io:
      VerticalPodAutoscaler: {silent: true}

- name: Knative and KServe
  groups:
    # In Knative's conventions, Unknown is "not yet" and False is a failure.
    serving.knative.dev:
      Configuration DomainMapping Revision Route Service:
        requires: [Ready]
        fails_when_false: [Ready]
    serving.kserve.io:
      InferenceService:
        requires: [Ready]
        states: {status.modelStatus.transitionStatus: {healthy: [UpToDate]}}
      "*ServingRuntime": {silent: true}
    # These are also False while the Deployments behind them start.
    ? eventing.knative.dev flows.knative.dev messaging.knative.dev sinks.knative.dev
      sources.knative.dev operator.knative.dev
    : "*": {requires: [Ready]}

- name: Spark and Flink
  groups:
    sparkoperator.k8s.io:
      SparkApplication:
        states: {status.applicationState.state: {}}
        message: status.applicationState.errorMessage
      ScheduledSparkApplication: {states: {status.scheduleState: {healthy: [Scheduled]}}}
    flink.apache.org:
      FlinkDeployment FlinkSessionJob:
        states:
          status.jobStatus.state: {progressing: [CREATED]}
          status.jobManagerDeploymentStatus: {}
          status.lifecycleState: {degraded: [ROLLED_BACK], progressing: [CREATED, DEPLOYED]}
        message: status.error

# Databases

- name: CloudNativePG
  groups:
    postgresql.cnpg.io:
      Cluster:
        states:
          status.phase:
            degraded: ["Cluster cannot *", "Unable to *"]
            progressing: [Failing over]
            unknown: [Cluster upgrade delayed]
        fails_when_false: [ContinuousArchiving]  # There is no backup, and its disk fills up.
        message: status.phaseReason
      Backup: {states: {status.phase: {progressing: [running]}}, message: status.error}
      Database Publication Subscription:
        states: {status.applied: {degraded: ["false"], healthy: ["true"]}}
      Pooler ScheduledBackup: {silent: true}

- name: Zalando's and Crunchy's PostgreSQL operators
  groups:
    acid.zalan.do:
      postgresql: {states: {status.PostgresClusterStatus: {}}}
      OperatorConfiguration PostgresTeam: {silent: true}
    postgres-operator.crunchydata.com:
      PostgresCluster:
        at_least:
          status.instances.*.readyReplicas: spec.instances.*.replicas
          status.instances.*.updatedReplicas: spec.instances.*.replicas

- name: Percona's operators
  groups:
    pg.percona.com ps.percona.com psmdb.percona.com pxc.percona.com:
      Percona*Backup Percona*Restore:
        states: {status.state: {progressing: [Running, running]}}
        message: status.error
      PerconaPGCluster PerconaServerMongoDB PerconaServerMySQL PerconaXtraDBCluster:
        states: {status.state: {}}
        ignores: ["*"]  # A history of its states.

- name: MariaDB, MySQL and TiDB
  groups:
    k8s.mariadb.com:
      Backup SqlJob:
        # On a schedule it is not Complete until its first run, nor during any other.
        states:
          status.conditions.*.reason:
            progressing: [JobRunning]
            unknown: [CronJobScheduled, CronJobRunning, CronJobFailed]
            healthy: [CronJob*]
        ignores: [Complete]
      "*": {}
    mysql.oracle.com:
      InnoDBCluster:
        states:
          status.cluster.status:
            degraded: [NO_QUORUM*, OFFLINE*, SPLIT_BRAIN*]
            progressing: [ONLINE_*]
    pingcap.com:
      TidbCluster: {requires: [Ready]}

- name: MongoDB, ClickHouse, Cassandra and ScyllaDB
  groups:
    mongodbcommunity.mongodb.com:
      MongoDBCommunity: {states: {status.phase: {}}}
    clickhouse.altinity.com clickhouse-keeper.altinity.com:
      ClickHouseInstallation ClickHouseKeeperInstallation:
        states: {status.status: {}}
        message: status.error
      "*Template *Configuration": {silent: true}
    cassandra.datastax.com:
      CassandraDatacenter: {requires: [Ready]}
    scylla.scylladb.com:
      ScyllaCluster: {requires: [Available]}

- name: Redis and Dragonfly
  groups:
    redis.redis.opstreelabs.in:
      RedisCluster: {states: {status.state: {}}}
    app.redislabs.com:
      RedisEnterpriseCluster: {states: {status.state: {}, status.specStatus: {}}}
      RedisEnterpriseDatabase: {states: {status.status: {}, status.specStatus: {}}}
    dragonflydb.io:
      Dragonfly: {states: {status.phase: {progressing: ["*reated"]}}}

- name: Elastic Cloud on Kubernetes
  groups:
    "*.k8s.elastic.co":
      Elasticsearch:
        # A cluster of one node is yellow for good, as it has nowhere to put replicas.
        states: {status.health: {progressing: [red], unknown: [yellow]}, status.phase: {}}
        at_least: {status.availableNodes: spec.nodeSets.*.count}
        ignores: ["*"]
      Agent ApmServer Beat ElasticMapsServer EnterpriseSearch Kibana Logstash:
        states: {status.health: {progressing: [red]}}  # Red until the first Pod is ready.

# Queues

- name: Strimzi
  groups:
    kafka.strimzi.io:
      KafkaNodePool: {silent: true}
      KafkaRebalance: {}
      KafkaConnector:
        requires: [Ready]
        states:  # Older versions stay Ready beside a task that has failed.
          status.connectorStatus.tasks.*.state: {healthy: [PAUSED, STOPPED]}
      Kafka KafkaBridge KafkaConnect KafkaMirrorMaker KafkaMirrorMaker2 KafkaTopic KafkaUser:
        requires: [Ready]

- name: RabbitMQ
  groups:
    rabbitmq.com:
      RabbitmqCluster: {requires: [AllReplicasReady, ClusterAvailable, ReconcileSuccess]}
      "*": {requires: [Ready]}

- name: NATS, Redpanda and Confluent
  groups:
    jetstream.nats.io:
      Consumer KeyValue ObjectStore Stream: {requires: [Ready]}
    cluster.redpanda.com:
      Redpanda Schema Topic User: {}
    platform.confluent.io:
      Connect ControlCenter Kafka KafkaRestProxy KRaftController KsqlDB SchemaRegistry Zookeeper:
        states: {status.phase: {}}
        ignores: ["*"]
      Connector:
        states:
          status.state: {}
          status.connectorState: {}
          status.failedTasksCount: {degraded: ["[1-9]*"], healthy: ["0"]}
      ClusterLink ConfluentRolebinding KafkaTopic Schema: {}

# Storage

- name: Rook
  groups:
    ceph.rook.io:
      CephCluster:
        states:
          status.phase: {}
          status.state: {}
          status.ceph.health: {unknown: [HEALTH_WARN]}  # It serves data, with a warning.
        ignores: ["*"]
      ? CephBlockPool CephBlockPoolRadosNamespace CephClient CephFilesystem CephNFS CephObjectRealm
        CephFilesystemSubVolumeGroup CephObjectStore CephObjectStoreUser CephObjectZone
        CephObjectZoneGroup
      : states: {status.phase: {progressing: [Created]}}
        ignores: ["*"]
    objectbucket.io:
      ObjectBucketClaim: {states: {status.phase: {}}}

- name: MinIO
  groups:
    minio.min.io:
      Tenant:
        states:
          status.currentState:
            degraded:
              - Another MinIO Tenant already exists*
              - Different versions across MinIO Pools
              - Pool Decommissioning Not Allowed
              - Statefulset not controlled by operator
              - Tenant credentials are not set properly
            healthy: [Initialized]
          status.healthStatus: {progressing: [red]}  # Red until its drives are online.
        message: status.healthMessage

- name: Volume snapshots, Longhorn and Velero
  groups:
    snapshot.storage.k8s.io:
      VolumeSnapshot VolumeSnapshotContent: {}
      VolumeSnapshotClass: {silent: true}
    longhorn.io:
      Volume:
        states: {status.state: {healthy: [attached, detached]}, status.robustness: {healthy: [unknown]}}
        ignores: ["*"]
      RecurringJob Setting: {silent: true}
    velero.io:
      Backup Restore: {states: {status.phase: {}}, message: status.failureReason}
      BackupStorageLocation: {states: {status.phase: {degraded: [Unavailable]}}}
      Schedule: {states: {status.phase: {}}, message: status.validationErrors}
      VolumeSnapshotLocation: {silent: true}

# Monitoring

- name: Prometheus Operator
  groups:
    monitoring.coreos.com:
      Alertmanager Prometheus PrometheusAgent ThanosRuler: {requires: [Available]}
      AlertmanagerConfig PodMonitor Probe PrometheusRule ScrapeConfig ServiceMonitor: {silent: true}

- name: VictoriaMetrics
  groups:
    operator.victoriametrics.com:
      VLCluster VLSingle VMAgent VMAlert VMAlertmanager VMAuth VMCluster VMSingle:
        # Older versions have the last two.
        states: {status.updateStatus: {}, status.clusterStatus: {}, status.status: {}}
        ignores: ["*"]
      "*": {silent: true}

- name: Grafana, Loki and Tempo
  groups:
    grafana.integreatly.org:
      Grafana:
        states: {status.stageStatus: {}, status.stage: {healthy: [complete]}}
        message: status.lastMessage
      GrafanaAlertRuleGroup GrafanaContactPoint GrafanaDashboard GrafanaDatasource GrafanaFolder:
        fails_when_true: [FolderUIDMismatch, NoMatchingFolder, NoMatchingInstance]
        states:  # Before it had conditions.
          status.NoMatchingInstances: {degraded: ["true"], healthy: ["false"]}
          status.lastMessage: {degraded: ["*"]}
          status.lastResync: {healthy: ["*"]}
    loki.grafana.com tempo.grafana.com:
      LokiStack TempoMonolithic TempoStack: {requires: [Ready]}

- name: OpenTelemetry and Jaeger
  groups:
    opentelemetry.io:
      OpenTelemetryCollector:
        # As a sidecar it has no replicas of its own, and reports only its version.
        states: {status.scale.statusReplicas: {}, status.version: {healthy: ["*"]}}
      Instrumentation: {silent: true}
    jaegertracing.io:
      Jaeger: {states: {status.phase: {}}}
