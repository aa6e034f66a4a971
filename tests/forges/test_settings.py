import subprocess
import sys

import pytest
from pydantic import ValidationError

from gitsync import forges
from gitsync.config.forge import locate_forge
from gitsync.config.schema import RepositorySettings

AZURE = "azure https://dev.azure.com/org/My%20Project/_apis infra"


def repository(url, forge=None, **more):
    return RepositorySettings.model_validate({"url": url, "forge": forge, **more})


@pytest.mark.parametrize(
    ("url", "forge", "expected"),
    [
        ("https://github.com/o/r.git", None, "github https://api.github.com o/r"),
        ("git@GitHub.com:o/r", None, "github https://api.github.com o/r"),
        ("ssh://git@ssh.github.com:443/o/r.git", None, "github https://api.github.com o/r"),
        ("https://acme.ghe.com/o/r/", None, "github https://api.acme.ghe.com o/r"),
        ("git@gitlab.com:g/sub/r.git", None, "gitlab https://gitlab.com/api/v4 g/sub/r"),
        ("https://codeberg.org/o/r", None, "forgejo https://codeberg.org/api/v1 o/r"),
        ("https://me@bitbucket.org/o/r.git", None, "bitbucket https://api.bitbucket.org/2.0 o/r"),
        ("https://org@dev.azure.com/org/My%20Project/_git/infra", None, AZURE),
        ("git@ssh.dev.azure.com:v3/org/My%20Project/infra", None, AZURE),
        ("org@vs-ssh.visualstudio.com:v3/org/My%20Project/infra", None, AZURE),
        ("https://dev.azure.com/org/_git/r", None, "azure https://dev.azure.com/org/r/_apis r"),
        ("https://o.visualstudio.com/p/_git/r", None, "azure https://o.visualstudio.com/p/_apis r"),
        ("https://h/tfs/c/p/_git/r", {"type": "azure"}, "azure https://h/tfs/c/p/_apis r"),
        ("ssh://git@h:2222/o/r.git", {"type": "github"}, "github https://h/api/v3 o/r"),
        ("http://h:3000/git/o/r.git", {"type": "gitea"}, "gitea http://h:3000/git/api/v1 o/r"),
        (
            "https://h/lab/g/r.git",
            {"type": "gitlab", "api_url": "https://h/lab/api/v4/"},
            "gitlab https://h/lab/api/v4 g/r",
        ),
        ("/srv/r", {"type": "gitea", "api_url": "http://h", "repo": "o/r"}, "gitea http://h o/r"),
    ],
)
def test_the_forge_is_inferred_from_the_url(url, forge, expected):
    found = locate_forge(url, repository(url, forge).forge)
    assert f"{found.type} {found.api_url} {found.repo}" == expected


@pytest.mark.parametrize(
    "url",
    ["/srv/r", "file:///srv/r", "https://github.com.example.com/o/r", "https://github.com/o"],
)
def test_other_urls_have_no_forge(url):
    assert forges.connect(repository(url, token="dummy-token")) is None


def test_a_forge_needs_credentials_and_can_be_turned_off():
    url = "http://127.0.0.1:1/o/r"
    assert forges.connect(repository(url, {"type": "gitea"})) is None
    assert forges.forge_type(repository(url, {"type": "gitea"})) == "gitea"
    assert forges.connect(repository(url, {"type": "gitea", "token": {"env": "UNSET"}}))
    assert forges.forge_type(repository("https://github.com/o/r", {"type": "none"})) is None


@pytest.mark.parametrize(
    ("url", "forge", "message"),
    [
        ("https://h/o/r", {"repo": "o/r"}, "Set `type`"),
        ("/srv/r", {"type": "gitea"}, "`api_url` and `repo`"),
        ("https://h/scm/o/r", {"type": "bitbucket"}, "`api_url`"),
        ("https://h/o/r", {"type": "gitea", "repo": "r"}, "OWNER/NAME"),
        ("https://h/o/r", {"type": "gitea", "repo": "../r"}, "OWNER/NAME"),
        ("https://h/o/r", {"type": "gitea", "api_url": "h/api"}, "not an API address"),
        ("https://h/o/r", {"type": "gitea", "api_url": "https://a:b@h"}, "contains credentials"),
        ("https://h/c/p/_git/r", {"type": "azure", "api_url": "https://h/c"}, "PROJECT/_apis"),
        (
            "https://h/o/r",
            {"type": "gitea", "app": {"id": 1, "private_key": "k"}},
            "only for github",
        ),
    ],
)
def test_an_incomplete_setting_is_an_error_at_its_key(url, forge, message):
    with pytest.raises(ValidationError, match=message) as refused:
        repository(url, forge)
    assert [error["loc"][0] for error in refused.value.errors()] == ["forge"]


def test_checking_webhooks_loads_no_http_client():
    code = "import sys, gitsync.forges.webhooks; print({'httpx', 'jwt'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
