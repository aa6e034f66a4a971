"""A real Kubernetes control plane on loopback.

In `cluster` no Pod is ever made. In `moving_cluster`, Kubernetes' own controllers and scheduler run
with a stand-in node, so Deployments roll out, Jobs finish and claims bind. No operator runs in
either: a test patches the `/status` of a custom resource in its place.
"""

import collections
import contextlib
import http.client
import itertools
import json
import shutil
import ssl
import time
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.admission import Webhooks
from tests.support.node import Node
from tests.support.processes import GO_SERVER, Processes, free_port, need, until

# `admin` is the test itself. `agent` is the product, with every right; `tenant` is the product
# with only the rights that a test grants. Each one's token is "<name>-token".
USERS = {"admin": "system:masters", "agent": "system:masters", "tenant": "tenants"}

DELETION_CONTROLLERS = ("namespace", "garbagecollector", "serviceaccount")
WORKLOAD_CONTROLLERS = (
    *("deployment", "replicaset", "replicationcontroller", "statefulset", "daemonset"),
    *("job", "cronjob", "ttl-after-finished", "disruption", "horizontalpodautoscaling"),
    *("persistentvolume-binder", "pvc-protection", "pv-protection", "ephemeral-volume"),
    *("resourcequota", "clusterrole-aggregation", "root-ca-cert-publisher"),
)

_serial = itertools.count(1)
_REUSED_SECONDS = 30  # The server closes a connection that has been idle for 90.


class Cluster:
    """etcd, kube-apiserver, and the controllers that finish deletions. Stops with `processes`."""

    def __init__(self, processes, *, controllers=True):
        need("etcd", "kube-apiserver", "kube-controller-manager")
        self._processes = processes
        self.folder = processes.folder / f"cluster-{next(_serial)}"
        self.folder.mkdir()
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.certificate = self.folder / "apiserver.crt"
        self.client_authority = self.folder / "clients.crt"
        self._trust = None
        self._idle = collections.deque()  # Open connections, each with the time of its last use.
        self._write_settings()
        self._start_etcd()
        self.start()
        if controllers:
            self._run_client("kube-controller-manager", controllers=",".join(DELETION_CONTROLLERS))

    def start(self):
        """Starts the API server, at the same address and with the same data as before."""
        self._server = self._run(
            "kube-apiserver",
            etcd_servers=self._etcd_url,
            bind_address="127.0.0.1",
            advertise_address="127.0.0.1",
            secure_port=self.port,
            cert_dir=self.folder,
            endpoint_reconciler_type="none",
            authorization_mode="RBAC",
            allow_privileged="true",  # As in any real cluster. No container runs here.
            token_auth_file=self.folder / "tokens.csv",
            client_ca_file=self.client_authority,
            service_account_issuer="https://kubernetes.default.svc",
            service_account_key_file=self.folder / "signing.key",
            service_account_signing_key_file=self.folder / "signing.key",
            service_cluster_ip_range="10.96.0.0/16",
            enable_aggregator_routing="true",  # Else a webhook makes it dial a cluster IP.
            feature_gates="WatchList=false,SizeBasedListCostEstimate=false",  # Need a newer etcd.
            audit_policy_file=self.folder / "audit.json",
            audit_log_path=self.folder / "audit.log",
            audit_log_maxsize=1000,
        )
        until(self._ready, "kube-apiserver is ready", 120)

    def stop(self):
        """Kills the API server."""
        self._processes.kill(self._server)
        self._idle.clear()

    def rebuild(self):
        """Puts an empty cluster behind the same address and certificate."""
        self.stop()
        self._processes.kill(self._etcd)
        shutil.rmtree(self.folder / "etcd")
        self._start_etcd()
        self.start()

    def kubeconfig(self, user="agent", namespace="default"):
        path = self.folder / f"{user}.{namespace}.kubeconfig"
        server = {"server": self.url, "certificate-authority": str(self.certificate)}
        context = {"cluster": "test", "user": user, "namespace": namespace}
        content = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": context}],
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": f"{user}-token"}}],
        }
        path.write_text(json.dumps(content))
        return path

    def api(self, method, path, body=None, *, manager="kubectl-edit", content_type=None):
        """One request as `admin`: (status, JSON or text).

        PATCH is a merge patch. A write counts as a person's unless `manager` names a controller.
        """
        usual = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {
            "Authorization": "Bearer admin-token",
            "Content-Type": content_type or usual,
            "User-Agent": manager,
        }
        with self._reused_connection() as connection:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            reply = connection.getresponse()
            text = reply.read().decode()
        is_json = "json" in reply.getheader("Content-Type", "")
        return reply.status, json.loads(text) if is_json else text

    def get(self, path):
        """The object at a path, or None."""
        status, found = self.api("GET", path)
        assert status in (200, 404), found
        return found if status == 200 else None

    def watch(self, path):
        """The events of a watch request as `admin`, until the server ends it."""
        with contextlib.closing(self._connect(timeout=None)) as connection:
            connection.request("GET", path, headers={"Authorization": "Bearer admin-token"})
            with connection.getresponse() as reply:
                yield from (json.loads(line) for line in reply if line.endswith(b"\n"))

    def agent_requests(self):
        """The audit events of every finished request by `agent` or `tenant`, oldest first."""
        whole_lines = (self.folder / "audit.log").read_text().split("\n")[:-1]
        return [json.loads(line) for line in whole_lines]

    def new_namespace(self):
        name = f"test-{next(_serial)}"
        status, reply = self.api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})
        assert status == 201, reply
        return name

    @contextlib.contextmanager
    def _reused_connection(self):
        """A TLS handshake costs the server more than most requests do. Any thread may call it."""
        try:
            connection, used = self._idle.pop()
        except IndexError:
            connection, used = self._connect(timeout=60), 0
        if time.monotonic() - used > _REUSED_SECONDS:
            connection.close()  # The next request opens it again.
        try:
            yield connection
        except BaseException:
            connection.close()
            raise
        self._idle.append((connection, time.monotonic()))

    def _connect(self, timeout):
        trust = self._trust or ssl.create_default_context(cafile=self.certificate)
        self._trust = trust
        return http.client.HTTPSConnection("127.0.0.1", self.port, context=trust, timeout=timeout)

    def _ready(self):
        assert self._server.poll() is None, self._processes.log(self._log_name("kube-apiserver"))
        try:
            ready = self.api("GET", "/readyz")[0] == 200
            return ready and self.get("/api/v1/namespaces/default")
        except OSError:
            return False

    def _write_settings(self):
        tokens = (f"{name}-token,{name},{name},{group}\n" for name, group in USERS.items())
        # The audit log tells these apart by their uid.
        replicas = (f"replica-{n}-token,agent,replica-{n},system:masters\n" for n in range(9))
        (self.folder / "tokens.csv").write_text("".join([*tokens, *replicas]))
        audit = {
            "apiVersion": "audit.k8s.io/v1",
            "kind": "Policy",
            "omitStages": ["RequestReceived", "ResponseStarted"],
            "rules": [{"level": "Metadata", "users": ["agent", "tenant"]}],
        }
        (self.folder / "audit.json").write_text(json.dumps(audit))
        key = ec.generate_private_key(ec.SECP256R1())
        (self.folder / "signing.key").write_bytes(_pem(key))
        self._signer = key
        self.client_authority.write_bytes(self._certify(key, "clients", authority=True))

    def client_certificate(self, user="agent"):
        """(certificate, key) in PEM, for a user with every right."""
        key = ec.generate_private_key(ec.SECP256R1())
        return self._certify(key, f"{user},O=system:masters"), _pem(key)

    def _certify(self, key, subject, *, authority=False):
        now = datetime.now(UTC)
        certificate = (
            x509.CertificateBuilder()
            .issuer_name(x509.Name.from_rfc4514_string("CN=clients"))
            .subject_name(x509.Name.from_rfc4514_string(f"CN={subject}"))
            .public_key(key.public_key())
            .serial_number(x509.random_serial_number())
            .not_valid_before(now - timedelta(days=1))
            .not_valid_after(now + timedelta(days=1))
            .add_extension(x509.BasicConstraints(authority, None), critical=True)
            .sign(self._signer, hashes.SHA256())
        )
        return certificate.public_bytes(serialization.Encoding.PEM)

    def _start_etcd(self):
        self._etcd_url, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._etcd = self._run(
            "etcd",
            data_dir=self.folder / "etcd",
            unsafe_no_fsync="true",
            listen_client_urls=self._etcd_url,
            advertise_client_urls=self._etcd_url,
            listen_peer_urls=peers,
            initial_advertise_peer_urls=peers,
            initial_cluster=f"default={peers}",
        )

    def _run(self, program, **flags):
        arguments = (f"--{flag.replace('_', '-')}={value}" for flag, value in flags.items())
        return self._processes.start(self._log_name(program), program, *arguments, env=GO_SERVER)

    def _run_client(self, program, **flags):
        kubeconfig = self.kubeconfig("admin")
        return self._run(
            program, kubeconfig=kubeconfig, leader_elect="false", secure_port=0, **flags
        )

    def _log_name(self, program):
        return f"{self.folder.name}-{program}"


class MovingCluster(Cluster):
    """A cluster with the workload controllers, the scheduler and a stand-in `node`.

    The garbage collector learns of a new custom kind only every 30 seconds.
    """

    def __init__(self, processes):
        need("kube-scheduler")
        super().__init__(processes, controllers=False)
        self._run_client(
            "kube-controller-manager",
            controllers=",".join(DELETION_CONTROLLERS + WORKLOAD_CONTROLLERS),
            kube_api_qps=500,
            kube_api_burst=500,
        )
        self._run_client("kube-scheduler")
        self.node = Node(self)

    def new_namespace(self):
        """A namespace that admits Pods, which it does once it has its service account."""
        name = super().new_namespace()
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        until(lambda: self.get(account), "the controllers run", 120)
        return name


def _pem(key):
    return key.private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.TraditionalOpenSSL,
        serialization.NoEncryption(),
    )


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Shared by all tests: one that stops the server builds its own `Cluster(processes)`."""
    with Processes(tmp_path_factory.mktemp("kubernetes")) as processes:
        yield Cluster(processes)


@pytest.fixture
def namespace(cluster):
    return cluster.new_namespace()


@pytest.fixture(scope="session")
def moving_cluster(tmp_path_factory):
    """Shared by all tests that need workloads to run."""
    with Processes(tmp_path_factory.mktemp("moving-kubernetes")) as processes:
        started = MovingCluster(processes)
        yield started
        started.node.stop()


@pytest.fixture
def moving_namespace(moving_cluster):
    return moving_cluster.new_namespace()


@pytest.fixture
def webhooks(cluster, namespace):
    """Admission webhooks that cover the test's own namespace."""
    server = Webhooks(cluster, namespace)
    yield server
    server.remove()
