import gc
import os
import sys
from pathlib import Path

import pytest
import structlog
from hypothesis import HealthCheck, settings

from gitsync.model import secrets
from tests.support.processes import GO_SERVER, NO_SERVERS, Processes
from tests.support.repository import Repository

# No test may reach the developer's own cluster, account or git settings.
for name in list(os.environ):
    if name.startswith(("GITSYNC_", "KUBERNETES_", "AWS_")) or name.lower().endswith("_proxy"):
        del os.environ[name]
# Or each of the many starts of the command would compile it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
LAB = Path(__file__).parent.parent / ".lab"
os.environ.update(
    PATH=os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"], str(LAB / "bin")]),
    KUBECONFIG=os.devnull,
    AWS_EC2_METADATA_DISABLED="true",
    CHECKPOINT_DISABLE="1",
    GIT_CONFIG_GLOBAL=os.devnull,
    GIT_CONFIG_NOSYSTEM="1",
    GIT_AUTHOR_NAME="test",
    GIT_AUTHOR_EMAIL="test@example.com",
    GIT_COMMITTER_NAME="test",
    GIT_COMMITTER_EMAIL="test@example.com",
)

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")

pytest_plugins = [
    f"tests.support.{name}"
    for name in (
        "aws",
        "children",
        "gitea",
        "kubernetes",
        "postgres",
        "project",
        "registry",
        "rendering",
        "rig",
        "team",
    )
]
SERVER_FIXTURES = {
    "aws_server",
    "cluster",
    "gitea",
    "moving_cluster",
    "page",
    "postgres",
    "registry",
}


def pytest_configure():
    """Saves processor time. Benchmarks import this module, and do not get these settings."""
    gc.set_threshold(50_000)  # As the command does.
    # The tests fill every core, so a Go program's extra threads would only spin and switch.
    os.environ.update(GO_SERVER, GOMAXPROCS="1")
    # By default structlog draws each frame's variables with rich, which can take many seconds.
    plain = structlog.dev.ConsoleRenderer(
        colors=False, exception_formatter=structlog.dev.plain_traceback
    )
    structlog.configure(processors=[*structlog.get_config()["processors"][:-1], plain])


def pytest_collection_finish():
    gc.freeze()  # The modules and the tests stay, and need not be scanned again.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the tests that name a server's fixture. One that starts its own is marked by hand."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
        if SERVER_FIXTURES.intersection(names):
            item.add_marker("servers")


@pytest.fixture(autouse=True, scope="session")
def one_authority(tmp_path_factory):
    """No test needs a public authority, and each HTTP client would load them all."""
    from tests.support.registry import Certificate

    os.environ["SSL_CERT_FILE"] = str(Certificate(tmp_path_factory.mktemp("authority")).file)


@pytest.fixture(autouse=True)
def servers_only_if_marked(request, monkeypatch):
    if not request.node.get_closest_marker("servers"):
        monkeypatch.setenv(NO_SERVERS, "1")


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests():
    secrets._register = secrets._Register()


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "repo")


@pytest.fixture
def processes(tmp_path):
    with Processes(tmp_path) as started:
        yield started
