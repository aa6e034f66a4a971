"""What a chart generates stays, until it would be wrong. Real Helm, on a real API server."""

import base64
import hashlib
import json
import shutil
import subprocess
import time

import bcrypt
import pytest
import time_machine
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from gitsync.model import limits
from gitsync.model.provider import Access
from gitsync.providers.kubernetes import KubernetesProvider
from gitsync.render.helm.program import HelmRun
from tests.support.charts import archive, chart
from tests.support.processes import eventually, need
from tests.support.rig import Rig, acts

DAY = 86400
RSA_KEYS = """
{{- $ca := genCA "ca" 365 }}
{{- $leaf := genSignedCert "web" nil (list .Values.host) 30 $ca }}
"""
QUICK_KEYS = """
{{- $ca := genCAWithKey "ca" 365 (genPrivateKey "ecdsa") }}
{{- $leaf := genSignedCertWithKey "web" nil (list .Values.host) 30 $ca (genPrivateKey "ecdsa") }}
"""
CERTIFICATES = """
apiVersion: v1
kind: Secret
metadata: {name: tls}
stringData:
  crt: {{ $leaf.Cert | quote }}
  key: {{ $leaf.Key | quote }}
  password: {{ randAlphaNum 16 | quote }}
  signing: {{ genPrivateKey "ed25519" | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: trust}
data:
  caBundle: {{ $ca.Cert | b64enc }}
  {{- if .Values.json }}
  json: {{ dict "ca" $ca.Cert | toJson | quote }}
  {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: reader
  annotations: {checksum/tls: {{ $leaf.Cert | sha256sum | quote }}}
"""
TLS = QUICK_KEYS + CERTIFICATES
DERIVED = """
{{- $made := randAlphaNum 16 }}{{ $salt := randAlphaNum 8 }}
apiVersion: v1
kind: Secret
metadata: {name: auth}
stringData:
  made: {{ $made | quote }}
  of_made: {{ bcrypt $made | quote }}
  config: 'password = "{{ $made }}!"'
  of_config: {{ printf "%s!" $made | bcrypt | quote }}
  of_given: {{ htpasswd .Values.user .Values.password | quote }}
  basic: {{ printf "%s:%s" .Values.user $made | b64enc | quote }}
  salted: {{ $salt }}${{ printf "%s%s" $salt .Values.password | sha256sum }}
  sealed: {{ encryptAES $made .Values.password | quote }}
"""
# Apart from DERIVED: no guess finds its password, and each other value would be one more guess.
COMPOSED = """
apiVersion: v1
kind: Secret
metadata: {name: composed}
stringData:
  made: {{ randAlphaNum 16 | quote }}
  hash: {{ printf "%s!" .Values.password | bcrypt | quote }}
"""
RESTART = """
apiVersion: v1
kind: PodTemplate
metadata: {name: web}
template:
  metadata: {annotations: {rollme: {{ randAlphaNum 8 | quote }}}}
  spec: {containers: [{name: web, image: web}]}
"""


class Release(Rig):
    def __init__(self, folder, repo, cluster, namespace):
        super().__init__(folder, repo)
        self.cluster, self.objects = cluster, f"/api/v1/namespaces/{namespace}"
        self.providers = {"cluster": KubernetesProvider}
        target = {"type": "kubernetes", "kubeconfig": str(cluster.kubeconfig())}
        self.top_level = {"targets": {"cluster": target}}
        self.configure(target="cluster", namespace=namespace)

    def commit(self, template, **values):
        files = chart(folder="apps/a", templates={"a.yaml": template})
        self.repo.commit(files | {"apps/a/values.yaml": json.dumps(values)})

    async def upgrade(self, template, **values):
        """The names of what it wrote. Afterwards, a new process must have nothing to do."""
        self.commit(template, **values)
        status = (await self.sync())["a"]
        assert status.state == "synced", status.message
        await self.open()
        assert acts((await self.sync())["a"]) == []
        return sorted(name for _, name in acts(status))

    def secret(self, name):
        data = self.cluster.get(f"{self.objects}/secrets/{name}")["data"]
        return {key: base64.b64decode(text) for key, text in data.items()}

    def checked_leaf(self):
        """The live certificate, which must fit its key and every copy of its CA."""
        tls, trust = (
            self.secret("tls"),
            self.cluster.get(f"{self.objects}/configmaps/trust")["data"],
        )
        leaf, bundle = (
            x509.load_pem_x509_certificate(tls["crt"]),
            base64.b64decode(trust["caBundle"]),
        )
        leaf.verify_directly_issued_by(x509.load_pem_x509_certificate(bundle))
        assert leaf.public_key() == load_pem_private_key(tls["key"], None).public_key()
        assert "json" not in trust or json.loads(trust["json"])["ca"] == bundle.decode()
        return leaf


@pytest.fixture
async def release(tmp_path, repo, cluster, namespace):
    need("helm")
    made = Release(tmp_path, repo, cluster, namespace)
    yield made
    await made.close()


def passwords(release):
    return [release.secret("tls")[key] for key in ("password", "signing")]


async def test_a_certificate_follows_its_names_with_its_key_and_authority(release):
    await release.upgrade(TLS, host="old.test")
    first, kept = release.checked_leaf(), passwords(release)
    assert await release.upgrade(TLS, host="old.test", unrelated=1) == []

    other = {"data": {"caBundle": base64.b64encode(release.secret("tls")["crt"]).decode()}}
    release.cluster.api("PATCH", f"{release.objects}/configmaps/trust", other)
    await release.sync()
    assert release.checked_leaf() == first

    assert await release.upgrade(TLS, host="new.test", json=True) == ["reader", "tls", "trust"]
    names = release.checked_leaf().extensions.get_extension_for_class(x509.SubjectAlternativeName)
    assert names.value.get_values_for_type(x509.DNSName) == ["new.test"]
    assert passwords(release) == kept


async def test_a_running_agent_renews_a_certificate_before_it_expires(release):
    release.commit(TLS, host="web.test")
    release.configure(interval="500ms")
    await release.follow()
    first, kept = release.checked_leaf(), passwords(release)
    with time_machine.travel(time.time() + 19 * DAY) as clock:
        assert acts((await release.sync())["a"]) == []
        old = release.secret("tls")
        clock.shift(2 * DAY)
        await eventually(lambda: release.secret("tls") != old, "the certificate is renewed")
        await release.settle()
        assert acts((await release.sync())["a"]) == []
    assert release.checked_leaf() != first
    assert passwords(release) == kept


async def test_right_values_are_adopted_with_no_memory_of_them(release, repo, namespace, tmp_path):
    template = f"{RSA_KEYS}{CERTIFICATES}---{DERIVED}---{COMPOSED}---{RESTART}"
    release.commit(template, host="web.test", user="me", password="first")
    subprocess.run(
        [shutil.which("helm"), "install", "a", repo.path / "apps/a", "-n", namespace],
        env={"KUBECONFIG": str(release.cluster.kubeconfig("admin")), "HOME": str(tmp_path)},
        check=True,
    )
    assert [change.fields for change in (await release.sync())["a"].changes if change.fields] == []


async def test_hashes_follow_their_inputs_and_the_random_password_stays(release):
    template = f"{DERIVED}---{RESTART}"
    await release.upgrade(template, user="me", password="first")
    before = release.secret("auth")
    assert "web" in await release.upgrade(template, user="me", password="first", unrelated=1)
    assert release.secret("auth") == before

    await release.upgrade(template, user="you", password="second")
    after = release.secret("auth")
    assert (after["made"], after["of_made"]) == (before["made"], before["of_made"])
    assert bcrypt.checkpw(b"second", after["of_given"].removeprefix(b"you:"))
    assert bcrypt.checkpw(before["made"] + b"!", after["of_config"])
    assert base64.b64decode(after["basic"]) == b"you:" + before["made"]
    salt, digest = after["salted"].split(b"$")
    assert digest.decode() == hashlib.sha256(salt + b"second").hexdigest()
    sealed, key = base64.b64decode(after["sealed"]), before["made"].ljust(32, b"\0")
    openssl = ["openssl", "enc", "-d", "-aes-256-cbc", "-K", key.hex(), "-iv", sealed[:16].hex()]
    assert subprocess.run(openssl, input=sealed[16:], capture_output=True).stdout == b"second"

    await release.close()  # A running agent would undo the edit.
    edit = {"stringData": {"made": "set-by-hand"}}
    release.cluster.api("PATCH", f"{release.objects}/secrets/auth", edit)
    await release.sync()
    assert bcrypt.checkpw(b"set-by-hand", release.secret("auth")["of_made"])


async def test_a_hash_of_an_unknown_password_follows_it_too(release):
    for password in ("first", "second"):
        await release.upgrade(COMPOSED, password=password)
    assert bcrypt.checkpw(b"second!", release.secret("composed")["hash"])


async def test_a_password_follows_its_generator_but_is_not_lost_unasked(release):
    template = """
apiVersion: v1
kind: Secret
metadata: {name: db}
stringData:
  file: {{ printf "key=%s\\nx=1" (randAlphaNum (int .Values.length)) | quote }}
  either: {{ .Values.given | default (randAlphaNum 16) | quote }}
"""
    await release.upgrade(template, length=8, given="leaked-password")
    first = release.secret("db")
    assert await release.upgrade(template, length=8) == ["db"]
    second = release.secret("db")
    assert (second["file"], len(second["either"])) == (first["file"], 16)

    release.commit(template, length=32)
    await release.sync()
    await release.open()
    held = (await release.sync())["a"]
    assert (held.state, release.secret("db")) == ("held", second)
    await release.approve(held)
    await release.close()
    third = release.secret("db")
    assert (len(third["file"]), third["either"]) == (len("key=\nx=1") + 32, second["either"])

    release.commit(template, length=32, given="from-git")
    assert (await release.sync())["a"].state == "held"
    release.commit(template, length=64)
    assert (await release.sync())["a"].state == "held"
    assert release.secret("db") == third


async def test_a_valid_hash_of_a_fixed_password_restarts_nothing(release):
    template = """
{{- $auth := htpasswd "me" "in-the-template" }}
apiVersion: v1
kind: Secret
metadata: {name: auth, annotations: {checksum/auth: {{ sha256sum $auth | quote }}}}
stringData: {auth: {{ quote $auth }}}
"""
    await release.upgrade(template)
    assert await release.upgrade(template, unrelated=1) == []
    await release.close()
    shutil.rmtree(release.folder / ".gitsync/renders")
    assert acts((await release.sync())["a"]) == []


async def test_values_that_no_commit_holds_are_marked(release):
    template = """
{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
{{- $cert := genSelfSignedCertWithKey "db" nil nil 30 (genPrivateKey "ecdsa") }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  kept: {{ dig "data" "kept" (randAlphaNum 16 | b64enc) $old }}
  random: {{ randAlphaNum 16 | b64enc }}
  given: {{ .Values.password | b64enc }}
  crt: {{ $cert.Cert | b64enc }}
  key: {{ $cert.Key | b64enc }}
"""
    await release.upgrade(template, password="from-git")
    wanted = release.engine.sources.desired_state.stacks["apps/a"]
    [secret] = (await release.engine.planner.renders.get(wanted, Access.APPLY)).resources
    assert secret.generated_paths == ("data.kept", "data.random")


@pytest.mark.parametrize(("call", "runs"), [("randInt 0 1", 8), ("len (keys .Values)", 2)])
async def test_a_choice_among_few_values_is_sampled_more_often(render, monkeypatch, call, runs):
    template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: '{{ CALL }}'}}"
    dependency = archive(chart("inner", templates={"a.yaml": template.replace("CALL", call)}))
    started, resources = [], HelmRun.resources
    monkeypatch.setattr(HelmRun, "resources", lambda *given: started.append(1) or resources(*given))
    await render(chart(folder="app") | {"app/charts/inner-1.0.0.tgz": dependency})
    assert len(started) == runs


async def test_so_is_one_that_the_releases_values_make(render, monkeypatch):
    template = (
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {a: '{{ tpl .Values.a . }}'}}"
    )
    spec = {"chart": "../web", "values": {"a": "{{ randInt 0 1 }}"}}
    release = {"apiVersion": "gitsync/v1", "kind": "HelmRelease", "metadata": {"name": "r"}}
    started, resources = [], HelmRun.resources
    monkeypatch.setattr(HelmRun, "resources", lambda *given: started.append(1) or resources(*given))
    files = chart(folder="web", templates={"a.yaml": template})
    await render(files | {"app/r.json": json.dumps(release | {"spec": spec})})
    assert len(started) == 8


@pytest.mark.parametrize(
    ("data", "limit"),
    [
        # No guess explains a digest, so each is tried against every pair of other values.
        (
            "{{ range until 400 }}\n  k{{ . }}: {{ randAlpha 9 | sha256sum }}{{ end }}",
            "BUDGET_SECONDS",
        ),
        # Few kinds of word in a long line are the worst case for a comparison.
        ('\n  k: "{{ range until 950 }}{{ randNumeric 1 }} {{ end }}"', "EVALUATION_SECONDS"),
    ],
)
async def test_comparing_random_values_stops_at_the_limit(release, monkeypatch, data, limit):
    monkeypatch.setattr(limits, limit, 0.02)
    release.commit("apiVersion: v1\nkind: Secret\nmetadata: {name: s}\nstringData:" + data)
    status = (await release.sync())["a"]
    assert status.state == "failed" and "random" in status.message
    assert "the limit of 0.02 s of CPU" in status.message
