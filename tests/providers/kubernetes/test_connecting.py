import asyncio
import base64
import json
import os
import shutil
import sys
import tempfile

import pytest

from gitsync.model import secrets
from gitsync.model.errors import GitsyncError, TemporaryError
from gitsync.providers.kubernetes import kubeconfig
from gitsync.providers.kubernetes.login import Authenticator
from gitsync.providers.kubernetes.settings import KubernetesSettings
from tests.providers.kubernetes.harness import Stack, config_map
from tests.support.processes import free_port

TOKEN = {"token": "agent-token"}
LOCATED = "kubernetes:uid:"


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture
def configure(cluster, tmp_path):
    def configure(user=TOKEN, server=None, name="config"):
        config = json.loads(cluster.kubeconfig().read_text())
        config["users"][0]["user"] = user
        config["clusters"][0]["cluster"] |= server or {}
        (tmp_path / name).write_text(json.dumps(config))
        return tmp_path / name

    return configure


async def test_a_client_key_is_masked_and_leaves_no_file(
    connect, configure, cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    certificate, key = cluster.client_certificate()
    user = {"client-certificate-data": encoded(certificate), "client-key-data": encoded(key)}
    assert (await connect(configure(user)).locate()).startswith(LOCATED)
    assert [path.name for path in tmp_path.iterdir()] == ["config"]
    assert secrets.mask(key.decode().splitlines()[1]) == secrets.MASK


async def test_a_token_file_is_read_again_when_refused(connect, configure, tmp_path):
    (tmp_path / "token").write_text("expired-token\n")
    provider = connect(configure({"tokenFile": "token"}))
    with pytest.raises(GitsyncError, match="does not accept the credentials"):
        await provider.locate()
    (tmp_path / "token").write_text("agent-token\n")
    assert (await provider.locate()).startswith(LOCATED)
    assert secrets.mask("expired-token agent-token") == f"{secrets.MASK} {secrets.MASK}"


async def test_an_exec_plugin_runs_once(connect, configure, tmp_path, namespace):
    (tmp_path / "plugin.py").write_text(
        "import json, os, sys\n"
        "request = json.loads(os.environ['KUBERNETES_EXEC_INFO'])\n"
        "print(request['spec']['cluster']['server'], file=open(sys.argv[1], 'a'))\n"
        "status = {'token': os.environ['WHO'], 'expirationTimestamp': '2999-01-01T00:00:00Z'}\n"
        "print(json.dumps(request | {'status': status}))\n"
    )
    plugin = {
        "apiVersion": "client.authentication.k8s.io/v1",
        "command": sys.executable,
        "args": [str(tmp_path / "plugin.py"), str(tmp_path / "runs")],
        "env": [{"name": "WHO", "value": "agent-token"}],
        "provideClusterInfo": True,
    }
    await Stack(connect(configure({"exec": plugin})), namespace).sync(config_map())
    assert (tmp_path / "runs").read_text().count("https://127.0.0.1") == 1


async def test_the_first_file_of_a_list_wins(connect, configure, tmp_path, monkeypatch):
    files = [tmp_path / "absent", configure(), configure({"token": "wrong-token"}, name="second")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert (await connect(None).locate()).startswith(LOCATED)


async def test_in_cluster_credentials(connect, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    with pytest.raises(GitsyncError, match="found no kubeconfig"):
        await connect(None).locate()
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    (tmp_path / "token").write_text("agent-token")
    shutil.copy(cluster.certificate, tmp_path / "ca.crt")
    assert (await connect(None).locate()).startswith(LOCATED)


@pytest.mark.parametrize(
    "server",
    [
        {"tls-server-name": "kubernetes.default"},
        {"certificate-authority": None, "insecure-skip-tls-verify": True},
    ],
)
async def test_tls_settings(connect, configure, server):
    assert (await connect(configure(server=server)).locate()).startswith(LOCATED)


async def test_a_proxy_carries_the_requests(connect, configure, cluster):
    asked = []

    async def relay(source, sink):
        while data := await source.read(65536):
            sink.write(data)
        sink.close()

    async def tunnel(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).split()[0])
        upstream = await asyncio.open_connection("127.0.0.1", cluster.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(relay(reader, upstream[1]), relay(upstream[0], writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        url = f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        provider = connect(configure(server={"proxy-url": url}))
        assert (await provider.locate()).startswith(LOCATED)
        await provider.close()
    assert asked == [b"CONNECT"]


@pytest.mark.parametrize(
    ("user", "server", "words"),
    [
        ({"token": "wrong-token"}, {}, "does not accept the credentials. Check the user"),
        ({"token": "wrong\ntoken"}, {}, "line break"),
        ({"tokenFile": "absent"}, {}, "cannot read the file that tokenFile names"),
        ({"client-key-data": encoded(b"wrong-token")}, {}, "not a matching"),
        ({"exec": {"command": "./absent", "installHint": "Get it."}}, {}, "absent.*Get it"),
        ({"exec": {"command": "echo", "args": ["wrong-token"]}}, {}, "printed no ExecCredential"),
        ({"auth-provider": {"name": "oidc"}}, {}, "Use an `exec` plugin"),
        (TOKEN, {"certificate-authority": None}, "not trusted"),
        (TOKEN, {"tls-server-name": "other.test"}, "not trusted"),
        (TOKEN, {"server": f"https://127.0.0.1:{free_port()}"}, "cannot reach.*cluster is up"),
        (TOKEN, {"server": ""}, "not a URL"),
        (TOKEN, {"server": f"https://:wrong-token@127.0.0.1:{free_port()}"}, "not a URL"),
        (TOKEN, {"proxy-url": "http://me:wrong-token@127.0.0.1:99999"}, "cannot reach"),
        (TOKEN | {"as": "someone", "as-groups": 5}, {}, "`as-groups` is not a list"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
async def test_a_failure_says_what_to_do(connect, configure, user, server, words):
    with pytest.raises(GitsyncError, match=words) as caught:
        await connect(configure(user, server)).locate()
    assert "wrong-token" not in caught.value.cause


async def test_an_unknown_context_lists_the_known(connect, configure):
    with pytest.raises(GitsyncError, match=r"no context 'prod'.*one of: test"):
        await connect(configure(), context="prod").locate()


async def test_a_broken_kubeconfig_is_not_quoted(connect, tmp_path):
    (tmp_path / "config").write_text("users:\n- token: hunter2: x\n")
    with pytest.raises(GitsyncError, match=r"config:2: not valid YAML\. Correct it\.$"):
        await connect(tmp_path / "config").locate()


async def test_a_kubeconfig_may_be_an_output_that_changes(configure):
    published = {}
    context = {"published": published, "outputs used": []}
    settings = KubernetesSettings.model_validate({"kubeconfig": {"output": "a.b"}}, context=context)
    authenticator = Authenticator(settings)
    with pytest.raises(TemporaryError, match="does not exist yet"):
        await authenticator.login()
    for token in ("first-token", "second-token"):
        published["a.b"] = configure({"token": token}, {"certificate-authority": ""}).read_text()
        assert ("Authorization", f"Bearer {token}") in (await authenticator.login()).headers
    published["a.b"] = configure(
        {"exec": {"command": "x"}}, {"certificate-authority": ""}
    ).read_text()
    with pytest.raises(GitsyncError, match="may not use `exec`"):
        await authenticator.login()


def test_a_kubeconfig_may_come_from_the_environment(project, repo, cluster, namespace):
    target = {"type": "kubernetes", "kubeconfig": {"env": "CONTENT"}}
    project.configure(targets={"c": target}, stacks={"a": {"path": "a", "namespace": namespace}})
    repo.commit({"a/a.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}"})
    project.run("sync", env=os.environ | {"CONTENT": cluster.kubeconfig().read_text()})
    assert cluster.get(f"/api/v1/namespaces/{namespace}/configmaps/a")
